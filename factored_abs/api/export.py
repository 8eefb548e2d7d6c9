"""``factored_abs.export``."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from factored_abs.api.given import ModelLike, as_model
from factored_abs.errors import InputError, near_miss
from factored_abs.explicit.finite import require_finite
from factored_abs.files import PathLike, replacing, write_text
from factored_abs.interop.export import Export, Written
from factored_abs.interop.rddl.export import write_rddl
from factored_abs.model.mdp import Model
from factored_abs.reductions import pruning
from factored_abs.reductions.reduction import Guarantee
from factored_abs.report.output import extension

if TYPE_CHECKING:
    from factored_abs.interop.explicit import Writer

_FACTORED = (".rddl", ".dot", ".svg")
_LISTED = (".drn", ".umb", ".npz", ".pomdp")
_FAMILIES = {"weighted": _LISTED, "interval": (".drn", ".umb")}
"""The formats that can hold each family's model."""


def export(
    problem: ModelLike,
    path: PathLike,
    *more: PathLike,
    prune: bool = True,
    family: str | None = None,
    **blocks: Any,
) -> Export:
    """Write a model for other tools, in the format that each path's extension picks.

    With ``keep``, ``by``, ``criterion`` or another option of ``abstract``, or with a ``family``, it is the
    abstract model: "weighted", which is the default, or "interval".

    >>> import factored_abs as fa, tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     result = fa.export(fa.load("taxi"), f"{folder}/taxi.drn", keep="passenger", family="interval")
    >>> print(result.files[0].formulas["lower"])
    R{"lower"}max=? [C<=200]
    """
    model = as_model(problem)
    if family is not None and family not in _FAMILIES:
        hint = near_miss(family, _FAMILIES)
        raise InputError(f"the families that can be exported are weighted and interval, not '{family}'{hint}")
    family = family or ("weighted" if blocks else None)
    jobs = [(Path(each), extension(each, _FACTORED + _LISTED)) for each in (path, *more)]
    fitting = _FAMILIES[family] if family else _LISTED if model.table else _FACTORED + _LISTED
    for target, suffix in jobs:
        if suffix not in fitting:
            what = f"the {family} abstraction" if family else "a plain table"
            raise InputError(f"cannot write {target}: {what} can be written as {' '.join(fitting)}")
    return Export(model.name, tuple(_write(model, jobs, prune, family, blocks)))


def _write(
    model: Model,
    jobs: Sequence[tuple[Path, str]],
    prune: bool,
    family: str | None,
    blocks: Mapping[str, Any],
) -> Iterator[Written]:
    explicit, listing = None, {"listed": True} if any(suffix == ".pomdp" for _, suffix in jobs) else {}
    for path, suffix in jobs:
        if suffix == ".rddl":
            yield Written(path, write_rddl(model, path, prune))
        elif suffix in _FACTORED:
            yield _write_network(model, path, suffix, prune)
        else:
            explicit = explicit or _explicit(model, prune, family, {**listing, **blocks})
            yield getattr(explicit, suffix[1:])(path)


def _explicit(model: Model, prune: bool, family: str | None, blocks: Mapping[str, Any]) -> Writer:
    from factored_abs.abstraction.sampled.selection import Selection
    from factored_abs.abstraction.unlisted import UnlistedComparison
    from factored_abs.api.abstract import abstract
    from factored_abs.interop.explicit import Explicit, Unlisted

    if family:
        # A file has no place for a share of the value, so it holds the whole reward.
        comparison = abstract(model, families=(), check=False, prune=prune, deciding=False, **blocks)
        if isinstance(comparison, Selection):
            return _explicit(model, prune, family, {"keep": comparison.kept, "task": comparison.task})
        if isinstance(comparison, UnlistedComparison):
            return Unlisted(comparison, family)
        return Explicit(comparison.abstraction.ground, comparison, family)
    require_finite(model)
    return Explicit.of(model, prune)


def _write_network(written: Model, path: Path, suffix: str, prune: bool) -> Written:
    from factored_abs.report.figures.network import Network

    model = pruning.prune(written, Guarantee.OPTIMAL).model if prune else written
    if suffix == ".dot":
        write_text(path, Network(model).dot())
    else:
        with replacing(path) as file:
            Network(model).save(file, "svg")
    return Written(
        path, f"the DBN of {len(model.variables):,} state variables, from {len(written.variables):,}"
    )
