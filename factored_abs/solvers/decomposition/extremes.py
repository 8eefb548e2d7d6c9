"""The least and the most that any episode can earn, by interval arithmetic."""

from __future__ import annotations

import math
from dataclasses import replace

from factored_abs.budget import Budget
from factored_abs.model import build
from factored_abs.model.expr import Expr
from factored_abs.model.intervals import Intervals, declared_interval
from factored_abs.model.mdp import Model
from factored_abs.model.ranges import box_of, interval_fixpoint, start_bounds

_MOST_ROUNDS = 1000


def extremes(model: Model, node: Expr) -> tuple[float, float]:
    """Two numbers that an expression lies between, in any state and under any action."""
    low, high = Intervals({variable: declared_interval(model, variable) for variable in node.reads})(node)
    return (-math.inf if math.isnan(low.tag) else low.tag), (math.inf if math.isnan(high.tag) else high.tag)


def return_range(model: Model, skipped: int = 0) -> tuple[float, float]:
    """What the steps after the first ``skipped`` can add to a return, at least and at most."""
    low, high = extremes(model, model.reward)
    if model.terminations:
        low, high = min(low, 0), max(high, 0)
    last, discount = math.inf if model.horizon is None else model.horizon, model.discount
    weight = last - skipped if discount == 1 else (discount**skipped - discount**last) / (1 - discount)
    return (low * weight if low and weight else 0.0), (high * weight if high and weight else 0.0)


def confined(model: Model) -> Model:
    """The model with a range for each integer that cannot stray far before the horizon."""
    loose = [variable for variable in model.variables if model.values_of(variable) is None]
    if not loose or model.horizon is None or model.horizon > _MOST_ROUNDS:
        return model
    budget, initial = Budget(doing="bounding integers"), start_bounds(model, loose)
    bounds = interval_fixpoint(model, initial, budget, given=box_of(model.ranges), horizon=model.horizon)
    ranges = {
        variable: range(math.floor(low), math.ceil(high) + 1)
        for variable, (low, high) in bounds.items()
        if abs(low) + abs(high) < build.LARGEST_EXACT_INT
    }
    return replace(model, ranges={**model.ranges, **ranges})
