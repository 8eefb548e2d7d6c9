"""The least and the most that any episode can earn, by interval arithmetic."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from factored_abs.budget import Budget
from factored_abs.model import build
from factored_abs.model.discounting import duration
from factored_abs.model.mdp import Model
from factored_abs.model.static.concurrency import with_implied_limit
from factored_abs.model.static.intervals import Intervals, extremes
from factored_abs.model.static.narrowing import Box, Evaluation, narrow
from factored_abs.model.static.ranges import box_of, interval_fixpoint, start_bounds
from factored_abs.model.static.terms import terms

_MOST_ROUNDS = 1000
_ROUNDING = 1e-12


class ReturnRange:
    """Bounds on the return of every episode under every policy, rounded outwards."""

    def __init__(self, model: Model) -> None:
        low, high = _reward_range(with_implied_limit(model))
        # A real has no range but what the rules give it wherever a step is taken.
        if model.has_reals and (
            box := narrow(box_of(model.ranges), build.all_of([model.legal, model.applicable]))
        ):
            least, most = Evaluation(box, model.reward).bounds(model.reward)
            low, high = max(low, least), min(high, most)
        self._model, self._rewards = model, (min(low, 0), max(high, 0)) if model.terminations else (low, high)
        self.floor, self.ceiling = self.after(0)

    def after(self, skipped: int) -> tuple[float, float]:
        """What the steps after the first ``skipped`` can add, at least and at most."""
        return self.between(skipped, self._model.horizon or math.inf)

    def between(self, skipped: float, horizon: float) -> tuple[float, float]:
        """The same, with another horizon."""
        steps, discount = horizon - skipped, self._model.discount
        weight = discount**skipped * duration(discount, steps)

        def total(reward: float, outwards: float) -> float:
            if not reward or not weight:
                return 0.0
            product = float(reward * weight)
            is_exact = discount == 1 and reward % 1 == 0 and abs(product) < build.LARGEST_EXACT_INT
            return product if is_exact or math.isinf(product) else product + outwards * abs(product)

        return total(self._rewards[0], -_ROUNDING), total(self._rewards[1], _ROUNDING)


def _reward_range(model: Model) -> tuple[float, float]:
    """Under a limit on concurrent actions, only the terms that read a few of them leave their idle range."""
    (low, high), most = extremes(model, model.reward), model.max_actions
    acting = sorted(model.reward.reads.intersection(model.actions))
    if most is None or len(acting) <= most or not math.isfinite(high - low):
        return low, high
    idle = build.Substitution.of_values({action: action.default for action in acting})
    parts, places = terms(model.reward), {action: place for place, action in enumerate(acting)}
    intervals = Intervals.declared(model, model.reward.reads)
    ends = np.array(
        [[end.tag for end in (*intervals(part), *intervals(idle(part)))] for part in parts], float
    )
    if not np.isfinite(ends).all():
        return low, high
    moves = np.zeros((len(acting), 2))
    for part, own in zip(parts, np.abs(ends[:, :2] - ends[:, 2:]), strict=True):
        moves[[places[variable] for variable in part.reads if variable in places]] += own
    down, up = np.sort(moves, axis=0)[len(acting) - most :].sum(axis=0)
    size = (1 + most) * np.abs(ends).sum()
    margin = 0.0 if size < build.LARGEST_EXACT_INT and not (ends % 1).any() else _ROUNDING * size
    least, greatest = ends[:, 2:].sum(axis=0)
    return max(low, float(least - down - margin)), min(high, float(greatest + up + margin))


def confined(model: Model, starts: Box | None = None) -> Model:
    """The model with a range for each integer that cannot stray far before the horizon.

    Runs begin within ``starts``, or else at the model's own.
    """
    loose = [variable for variable in model.variables if model.values_of(variable) is None]
    if not loose or model.horizon is None or model.horizon > _MOST_ROUNDS:
        return model
    budget = Budget(doing="bounding integers")
    initial = {variable: starts[variable] for variable in loose} if starts else start_bounds(model, loose)
    bounds = interval_fixpoint(model, initial, budget, given=box_of(model.ranges), horizon=model.horizon)
    ranges = {
        variable: range(math.floor(low), math.ceil(high) + 1)
        for variable, (low, high) in bounds.items()
        if abs(low) + abs(high) < build.LARGEST_EXACT_INT
    }
    return replace(model, ranges={**model.ranges, **ranges})
