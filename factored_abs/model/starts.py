"""Start states given by a condition, and what a model derives from its starts."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from factored_abs.errors import InputError, Position
from factored_abs.model import build
from factored_abs.model.binomial import expand_binomials
from factored_abs.model.expr import INT, REAL, Expr, Variable
from factored_abs.model.mdp import Model, Rule, Starts
from factored_abs.model.static.narrowing import narrow
from factored_abs.model.static.ranges import Ranges, finite_ranges


def started(model: Model, starts: Starts) -> Model:
    """A model as written, with these starts, the ranges that follow, and its binomials expanded."""
    unexpanded = model.origin.unexpanded
    model = replace(
        unexpanded or model,
        starts=starts,
        ranges={},
        horizon=model.horizon,
        discount=model.discount,
        origin=model.origin,
    )
    model = replace(model, ranges=Ranges(model))
    return expand_binomials(model) if unexpanded else model


def starts_where(
    variables: tuple[Variable, ...], condition: Expr, invariants: Sequence[Rule], position: Position | None
) -> Starts:
    """The legal states that satisfy the condition. There must be finitely many."""
    given = condition
    condition = build.all_of([given, *(rule.condition for rule in invariants)])
    box = narrow({}, condition)
    fixed = {v: box[v][0] for v in variables if box and v in box and box[v][0] == box[v][1]}
    condition = build.Substitution.of_values(fixed)(condition)
    if box is None or condition is build.FALSE:
        raise InputError("no legal state satisfies this condition on the starts", position)
    ranges = finite_ranges({v: box[v] for v in variables if v in box and v not in fixed})
    for variable in variables:
        if variable.type is REAL and variable not in fixed:
            raise InputError(f"the starts must give the real '{variable.name}' one value", position)
        if variable.type is INT and variable not in fixed and variable not in ranges:
            raise InputError(
                f"the starts leave the integer '{variable.name}' unbounded; "
                "bound it on both sides here, or in state-invariants",
                position,
            )
    return Starts(variables, fixed, condition, position, ranges, given=given)
