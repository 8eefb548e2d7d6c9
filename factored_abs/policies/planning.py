"""Exact planning in a reduced model, from its starts or from states that an earlier plan lacks."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from factored_abs.arrays import Ints
from factored_abs.dp.dispatch import optimise
from factored_abs.dp.optimum import Optimum
from factored_abs.explicit.explore import explore, faults_as_written
from factored_abs.model import build
from factored_abs.model.expr import INT, REAL
from factored_abs.model.mdp import Model, Starts
from factored_abs.model.ranges import Ranges
from factored_abs.model.rows import bounding_box, valuation
from factored_abs.reductions.reduction import Reduction
from factored_abs.reductions.shrinking import shrink


def plan(
    reduction: Reduction, horizon: int | None, starts: Ints | None = None, most_states: float = math.inf
) -> Optimum:
    """List and optimise the reduced model, from its own starts or from these states of it."""
    model = replace(reduction.model, horizon=horizon)
    weighted = None if starts is None else (starts, np.full(len(starts), 1 / len(starts)))
    with faults_as_written(reduction.original, horizon, then=optimise):
        mdp = explore(model, depth=horizon, starts=weighted, best_only=True, most_states=most_states)
        return optimise(mdp)


def plan_from(model: Model, states: Ints, horizon: int | None) -> tuple[Reduction, Optimum]:
    """Reduce and solve anew with these states as its starts, since what pruning proves depends on those.

    They must be legal, and within the model's ranges.
    """
    states = np.unique(states, axis=0)
    ends = bounding_box(model.variables, states)
    if any(v.type is REAL and low < high for v, (low, high) in ends.items()):
        whole = Reduction(model, model)  # Pruning needs starts that fix each real.
        return whole, plan(whole, horizon, states)
    fixed = {variable: low for variable, (low, high) in ends.items() if low == high}
    among = build.any_of(
        build.all_of(
            build.equal(variable, build.constant(value, variable.type))
            for variable, value in valuation(model.variables, state).items()
            if variable not in fixed
        )
        for state in states.tolist()
    )
    ranges = {
        v: range(int(low), int(high) + 1) for v, (low, high) in ends.items() if v.type is INT and low < high
    }
    moved = replace(model, starts=Starts(model.variables, fixed, among, ranges=ranges), horizon=horizon)
    if model.reduction:  # Its ranges may hold for its own starts only. Those of its actions must stay.
        actions = {action: model.ranges[action] for action in model.actions if action in model.ranges}
        moved = replace(moved, ranges={**Ranges(moved), **actions})
    return (small := shrink(moved)), plan(small, horizon)
