"""``factored_abs.modify``."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import TypeVar, cast

from factored_abs.api.given import as_model
from factored_abs.api.load import Assignments, Objects, overrides_of, warn
from factored_abs.errors import InputError, Position, Source
from factored_abs.frontends.rddl.load import Overrides
from factored_abs.frontends.rddl.problem import Problem
from factored_abs.frontends.shared import settings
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

    A ``Model`` is ground, so it has no objects or non-fluents to change. A pruned model is pruned again.
    A plain table takes a horizon, a discount and a start, and an approximation the first two.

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
    if model.reduction:
        return _reduced(model, changes)
    model = _with_objective(model, changes)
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
        starts = Starts(model.variables, {v: values[v] for v in model.variables})
        return _table_from(model, starts) if model.table else started(model, starts)
    return model


def _with_objective(model: Model, changes: Overrides) -> Model:
    if changes.horizon is not None:
        model = replace(model, horizon=settings.finite(settings.HORIZON.checked(changes.horizon)))
    if changes.discount is not None:
        model = replace(model, discount=float(settings.DISCOUNT.checked(changes.discount)))
    return model


def _table_from(model: Model, starts: Starts) -> Model:
    import numpy as np

    assert model.table is not None
    table = replace(model.table, starts=np.array([*starts.fixed.values()]), start_weights=np.ones(1))
    return replace(model, starts=starts, table=table)


def _reduced(model: Model, changes: Overrides) -> Model:
    """What a reduction proved rests on the starts, horizon and discount: it is proved again, or given up."""
    from factored_abs.reductions.pruning import prune
    from factored_abs.reductions.reduction import Guarantee, Reduction

    way = Reduction.behind(model)
    written, is_exact = way.original, way.guarantee.implies(Guarantee.OPTIMAL)
    if is_exact and not model.table:
        kept = [variable for variable in model.variables if variable in written.transitions]
        return prune(_changed(written, changes), way.guarantee, kept, within_horizon=True).model
    changed = _with_objective(model, changes)
    is_longer = (changed.horizon or math.inf) > (model.horizon or math.inf)
    if changes.starts is not None or changes.init_state:
        obstacle = "this reduced model has only the states that its own starts reach"
    elif is_longer and (way.lasts or (model.table and not is_exact)):
        obstacle = "this reduced model may lack the states that lie beyond its horizon"
    elif _is_subtask(model):
        obstacle = "the rewards of a subtask rest on the horizon and the discount"
    else:
        return replace(
            way, original=_with_objective(written, changes), model=changed, guarantee=Guarantee.NONE, loss=0.0
        ).model
    raise InputError(f"{obstacle}; modify the model as written, and reduce that")


def _is_subtask(model: Model) -> bool:
    """Or a reduction of one. Only there does a factored model lose the hierarchy of the one before it."""
    if (step := model.reduction) is None:
        return False
    has_lost = step.original.origin.hierarchy and not (step.model.origin.hierarchy or model.table)
    return bool(has_lost) or _is_subtask(step.original)
