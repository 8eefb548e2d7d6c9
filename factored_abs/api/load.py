"""From files, bundled names or text to a ``Problem``, which every verb takes."""

from __future__ import annotations

import os
import warnings
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from factored_abs.api.bundled import bundled
from factored_abs.errors import Diagnostic, InputError, Source, near_miss
from factored_abs.files import PathLike, read_source
from factored_abs.frontends.rddl.load import Overrides
from factored_abs.frontends.rddl.problem import Problem
from factored_abs.model.values import Value, spell_value
from factored_abs.words import as_list

Assignments = Mapping[str, Value] | Sequence[str]
Objects = Mapping[str, Iterable[str]]


class RDDLWarning(UserWarning):
    """A model says something that its author probably did not mean. ``load`` warns with it.

    >>> import factored_abs as fa, warnings
    >>> with warnings.catch_warnings(action="error", category=fa.RDDLWarning):
    ...     taxi = fa.load("taxi")
    """


def load(
    *models: PathLike,
    text: str | None = None,
    instance: str | None = None,
    horizon: float | None = None,
    discount: float | None = None,
    non_fluents: Assignments = (),
    starts: str | None = None,
    objects: Objects | None = None,
    init_state: Assignments = (),
) -> Problem:
    """Read and check a model. It is grounded later, when a verb needs that.

    Each of ``models`` is an RDDL file or the name of a bundled model, and ``text`` is RDDL itself.
    Together they hold a domain, an instance and perhaps a hierarchy. An instance or a hierarchy given
    beside a bundled model replaces the bundled one. If they hold several instances, ``instance`` names
    the one to use.

    ``horizon`` (``math.inf`` for none) and ``discount`` replace the instance's. ``non_fluents`` replaces
    values, as in ``{"COST(a)": 2.5}``. ``starts`` is an RDDL condition: the start is then uniform over the
    legal states that satisfy it. ``init_state`` instead changes values in the instance's ``init-state``, and
    makes that the only start. ``objects`` replaces the objects of some types, as in ``{"room": ["a", "b"]}``,
    and drops the facts about those that are gone.

    >>> problem = load("taxi", horizon=50, starts="passenger == @aboard")
    >>> problem.program.horizon
    50
    """
    problem = read(
        models,
        text,
        instance=instance,
        horizon=horizon,
        discount=discount,
        non_fluents=non_fluents,
        starts=starts,
        objects=objects,
        init_state=init_state,
    )
    warn(problem)
    return problem


def warn(problem: Problem, known: Iterable[Diagnostic] = ()) -> None:
    """Issue the warnings that are not ``known``, at the line that called the public function."""
    issued = set(map(str, known))
    for text in map(str, problem.program.warnings):
        if text not in issued:
            warnings.warn(text, RDDLWarning, stacklevel=4)  # Past the check of the arguments.


def read(models: Sequence[PathLike], text: str | None = None, **changes: Any) -> Problem:
    """As ``load``, leaving the warnings in the program for the caller to show."""
    known = bundled()
    names = [model for model in models if _is_bundled(model, known)]
    sources = [read_source(model) for model in models if model not in names]
    if text is not None:
        sources.append(Source("<text>", text.removeprefix("\ufeff").replace("\r\n", "\n")))
    fallbacks = [Source(f"{name}.rddl", read_source(known[str(name)]).text) for name in dict.fromkeys(names)]
    return Problem.read(sources, overrides_of(**changes), fallbacks)


def overrides_of(
    non_fluents: Assignments = (), objects: Objects | None = None, init_state: Assignments = (), **rest: Any
) -> Overrides:
    """The keywords of ``load``, as the front end takes them."""
    listed = {type: tuple(map(str, names)) for type, names in (objects or {}).items()}
    facts, state = _assignments(non_fluents), _assignments(init_state)
    return Overrides(non_fluents=facts, objects=listed, init_state=state, **rest)


def _is_bundled(model: PathLike, known: Iterable[str]) -> bool:
    """A file comes before a bundled model of its name. A bare word that is neither is a fault."""
    if not isinstance(model, str) or os.path.isfile(model):  # noqa: PTH113 (Path raises for a long name)
        return False
    if "{" in model and not os.path.exists(model):  # noqa: PTH110
        raise InputError("this is not the name of a file; pass RDDL itself as load(text=...)")
    if model not in known and model.replace("-", "_").isidentifier() and not os.path.exists(model):  # noqa: PTH110
        hint = near_miss(model, known) or f"; the bundled ones are {', '.join(known)}"
        raise InputError(f"'{model}' is neither a file nor a bundled model{hint}")
    return model in known


def _assignments(given: Assignments) -> tuple[str, ...]:
    if not isinstance(given, Mapping):
        return tuple(as_list(given))
    return tuple(f"{name}={spell_value(value)}" for name, value in given.items())
