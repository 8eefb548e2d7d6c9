"""``factored_abs.modify``."""

from __future__ import annotations

from dataclasses import replace
from typing import TypeVar, cast

from factored_abs.api.given import as_model
from factored_abs.api.load import Assignments, Objects, overrides_of, warn
from factored_abs.errors import InputError, Position, Source
from factored_abs.frontends.rddl.checking import instance
from factored_abs.frontends.rddl.load import Overrides
from factored_abs.frontends.rddl.problem import Problem
from factored_abs.model.expr import BOOL
from factored_abs.model.mdp import Model, Starts
from factored_abs.model.starts import started, starts_where
from factored_abs.options import option, source_name

_Given = TypeVar("_Given", bound=Problem | Model)


def modify(
    problem: _Given,
    *,
    objects: Objects | None = None,
    non_fluents: Assignments = (),
    init_state: Assignments = (),
    starts: str | None = None,
    horizon: float | None = None,
    discount: float | None = None,
) -> _Given:
    """A changed copy of a loaded problem or of a model. The keywords are those of ``load``.

    A ``Model`` is ground, so it has no objects or non-fluents to change.

    >>> import factored_abs as fa
    >>> taxi = fa.load("taxi")
    >>> there = {"taxi-x": "x0", "taxi-y": "y0", "passenger": "@aboard", "destination": "@red"}
    >>> fa.solve(fa.modify(taxi, init_state=there)).action
    {'dropoff': True}
    """
    changes = overrides_of(
        non_fluents, objects, init_state, horizon=horizon, discount=discount, starts=starts
    )
    if isinstance(problem, Problem):
        changed = problem.changed(changes)
        warn(changed, known=problem.program.warnings)
        return cast(_Given, changed)
    return cast(_Given, _changed(as_model(problem), changes))


def _changed(model: Model, changes: Overrides) -> Model:
    if changes.objects or changes.non_fluents:
        raise InputError("a Model is ground, so it has no objects or non-fluents; modify what load returned")
    if model.table:
        raise InputError("a plain table cannot be modified; make another with from_arrays")
    if model.reduction:
        raise InputError(
            "a reduction is proved for one start, horizon and discount; "
            "modify the model as written, and reduce that"
        )
    if changes.horizon is not None:
        model = replace(model, horizon=instance.finite(instance.HORIZON.checked(changes.horizon)))
    if changes.discount is not None:
        model = replace(model, discount=float(instance.DISCOUNT.checked(changes.discount)))
    if changes.starts is not None:
        position = Position(Source(source_name("starts"), changes.starts), 0)
        condition = model.origin.expression(position.source)
        if condition.type is not BOOL:
            raise InputError(f"a start condition must be bool, but this is {condition.type.name}", position)
        return started(model, starts_where(model.variables, condition, model.invariants, position))
    if changes.init_state:
        values = dict(model.starts.fixed)
        for text in changes.init_state:
            values |= model.origin.values(Source(source_name("init_state"), text))
        if free := [variable for variable in model.variables if variable not in values]:
            raise InputError(
                f"'{free[0]}' has several start values, so {option('init_state')} must give it one"
            )
        return started(model, Starts(model.variables, {v: values[v] for v in model.variables}))
    return model
