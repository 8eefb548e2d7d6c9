"""Hands the pruned model back as an RDDL file with the same optimal value."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from factored_abs.errors import InputError
from factored_abs.files import write_text
from factored_abs.interop.rddl.text import rddl_text
from factored_abs.model import build
from factored_abs.model.display import show
from factored_abs.model.expr import Variable
from factored_abs.model.mdp import Model
from factored_abs.options import option
from factored_abs.reductions import pruning
from factored_abs.reductions.explain.verdicts import verdicts
from factored_abs.reductions.reduction import Guarantee, Reduction
from factored_abs.symbolic.encoder import Encoder, Undecided
from factored_abs.symbolic.starts import require_legal_start, require_starts, sample_starts

_MOST_SHOWN = 12


def write_rddl(given: Model, path: Path, prune: bool) -> str:
    require_starts(given)
    start = _only_start(given)
    require_legal_start(given, _values(given, start))
    pruned = pruning.prune(given, Guarantee.OPTIMAL) if prune else None
    model = pruned.model if pruned else given
    content = (
        f"{len(model.variables):,} state and {len(model.actions):,} action variables, "
        f"from {len(given.variables):,} and {len(given.actions):,}"
    )
    notes = [
        f"The instance {given.name} of {given.domain}, exported by factored-abs.",
        f"It keeps {content}.",
        "It has the optimal value of the reduced model that was exported. The original is the one as written."
        if given.reduction
        else "It has the original's optimal value, and a policy for it acts in the original.",
        *([f"That holds for a horizon of up to {given.horizon}."] if Reduction.behind(given).lasts else ()),
        *(_dropped(pruned) if pruned else ()),
    ]
    write_text(path, rddl_text(model, _values(model, start), notes))
    return content


def _values(model: Model, start: Mapping[Variable, float]) -> dict[Variable, float]:
    """The model's state at a start, which gives values to the variables of its starts."""
    at_start = build.Substitution.of_values(start)
    return {variable: at_start(node).tag for variable, node in model.start_values.items()}


def _only_start(model: Model) -> Mapping[Variable, float]:
    starts = model.starts
    if starts.is_single:
        return starts.fixed
    free = [variable for variable in starts.variables if variable not in starts.fixed]
    encoder = Encoder(replace(model, ranges=starts.ranges), [starts.condition, *free])
    with suppress(Undecided):
        allowed = encoder.truth(starts.condition)
        if encoder.is_exact(starts.condition) and encoder.count(allowed, free) == 1:
            return {**starts.fixed, **dict(zip(free, *encoder.assignments(allowed, free), strict=True))}
    raise InputError(
        "an RDDL instance has one start state, and this condition allows several; "
        f"pick one by giving every state variable a value, as in {option('starts', _some_start(model))}",
        starts.position,
    )


def _some_start(model: Model) -> str:
    """A start state as a condition."""
    from numpy.random import default_rng

    (values,) = sample_starts(model, 1, default_rng(0)).tolist()
    tests = [
        show(build.equal(variable, build.constant(value, variable.type)))
        for variable, value in zip(model.variables[:_MOST_SHOWN], values, strict=False)
    ]
    return " ^ ".join(tests + ["..."] * (len(values) > _MOST_SHOWN))


def _dropped(pruned: pruning.Pruning) -> Iterator[str]:
    reasons = {v: verdict.kind.value for v, verdict in verdicts(pruned).items() if not verdict.relevant}
    for title, variables in (
        ("State variables dropped:", pruned.original.variables),
        ("Actions dropped, which stay at their defaults:", pruned.original.actions),
    ):
        if lines := [*_by_fluent(variables, reasons)]:
            yield from ("", title, *lines)


def _by_fluent(variables: Sequence[Variable], reasons: Mapping[Variable, str]) -> Iterator[str]:
    names: dict[str, dict[str | None, list[str]]] = {}
    for variable in variables:
        names.setdefault(variable.fluent, {}).setdefault(reasons.get(variable), []).append(variable.name)
    for fluent, by_reason in names.items():
        for reason in filter(None, by_reason):
            these = by_reason[reason]
            others = [name for group in by_reason.values() if group is not these for name in group]
            listed = ", ".join(these)
            if len(these) > 2 * len(others) + 1:
                listed = f"every {fluent}" + (f" but {', '.join(others)}" if others else "")
            yield f"  {reason}: {listed}"
