"""Approximate irrelevance: the variables that can be dropped at a proved loss.

It keeps one variable after another, the most influential first, until the projection's bounds are close
enough, and then tries to do without each. If the projections grow too large first, it drops the variables
whose shifts add up to little enough, by the simulation lemma (Kearns and Singh 2002), which solves nothing.
"""

from __future__ import annotations

import math
from bisect import bisect
from collections import defaultdict
from collections.abc import Collection
from contextlib import suppress
from dataclasses import replace
from itertools import accumulate

from factored_abs.errors import LimitError
from factored_abs.limits import seconds_left
from factored_abs.model import build
from factored_abs.model.expr import INT, Variable
from factored_abs.model.functions import product
from factored_abs.model.mdp import Model
from factored_abs.model.static.closure import closure, outputs, restricted
from factored_abs.model.static.intervals import extremes
from factored_abs.projection import nominal
from factored_abs.projection.bounds import certify, gap
from factored_abs.projection.extremes import confined
from factored_abs.projection.projection import Projection
from factored_abs.projection.shifts import Shifts
from factored_abs.reductions.explain.neglect import Neglect
from factored_abs.reductions.independence import Structure
from factored_abs.reductions.reduction import Guarantee, Reduction

_EFFORT = 1_000_000
"""For each projection."""
_CASES = 64
_ONE_AT_A_TIME, _MOST_RETRIED = 8, 24
_LARGE = 1e100


def neglect(model: Model, max_loss: float, effort: float = _EFFORT) -> Neglect:
    """A model with few variables, whose optimal policies lose at most ``max_loss``. At worst the identity."""
    if model.table or model.observations or model.is_continuous:
        return Neglect(Reduction(model, model))
    structure = Structure(model, every_term=True)
    deciding = structure.deciding
    search = _Search(deciding.model, max_loss, effort)
    found = search.by_projections() or search.by_shifts()
    if found is None:
        return Neglect(deciding if structure.value_only else Reduction(model, model))
    kept = found.reduction.model.transitions
    shifts: dict[Variable, dict[Variable | None, float]] = defaultdict(dict)
    for target in (None, *kept):
        for variable, shift in search.shifts.of(target).items():
            if variable not in kept:
                shifts[variable][target] = shift
    if deciding.model is model:
        return replace(found, shifts=dict(shifts))
    # The exogenous terms change no decision, but with them the smaller model's value is nearer the true one.
    smaller = found.reduction.model
    exogenous = nominal.fixing(replace(model, reward=build.add(structure.exogenous_terms)), kept).reward
    smaller = replace(smaller, reward=build.add([smaller.reward, exogenous]))
    return Neglect(deciding.then(replace(found.reduction, model=smaller)), dict(shifts))


class _Search:
    def __init__(self, model: Model, max_loss: float, effort: float) -> None:
        self._model, self._max_loss, self._effort = model, max_loss, effort
        bounded = confined(model)
        self.shifts = Shifts(bounded)
        rules = model.applicable.reads | model.terminal.reads
        self._required = [variable for variable in model.variables if variable in rules]
        ends = [*extremes(bounded, model.reward), *[0] * bool(model.terminations)]
        horizon, discount = model.horizon or math.inf, model.discount
        self._span = max(ends) - min(ends)
        self._steps = min(horizon, 1 / (1 - discount) if discount < 1 else math.inf)
        """At least the sum of the discounts of all steps."""
        self._delay = min(
            horizon * (horizon - 1) / 2, discount / (1 - discount) ** 2 if discount < 1 else math.inf
        )
        """At least the sum of t times the discount of step t."""

    def by_projections(self) -> Neglect | None:
        most = min(product(self._steps, self._span), _LARGE)
        weights, found = dict.fromkeys(self._required, most), None
        while influence := self._influence(weights):
            try:
                if found := self._certified(weights):
                    break
            except LimitError:
                if seconds_left() <= 0:
                    raise
                return None
            for variable in sorted(influence, key=lambda v: -influence[v])[
                : 1 + len(weights) // _ONE_AT_A_TIME
            ]:
                weights[variable] = min(product(self._steps, influence[variable]), most)
        kept = set(weights)
        optional = [variable for variable in reversed(weights) if variable not in self._required]
        for variable in sorted(optional, key=weights.__getitem__)[:_MOST_RETRIED]:
            with suppress(LimitError):
                if variable in kept and (smaller := self._certified(kept - {variable})):
                    found, kept = smaller, set(smaller.reduction.model.variables)
        return found

    def by_shifts(self) -> Neglect | None:
        """Every policy's value moves by at most the sum of the costs, so an optimal one loses twice that."""
        model, costs, kept = self._model, defaultdict[Variable, float](float), set(self._required)
        if model.invariants:  # Holding a variable still might break them, as it might an integer's range.
            return None
        fresh: list[Variable | None] = [None, *self._required]
        while fresh:
            for target in fresh:
                later = math.inf if target and target.type is INT else product(self._delay, self._span)
                for variable, shift in self.shifts.of(target).items():
                    costs[variable] += 2 * product(later if target else self._steps, shift)
            order = sorted((variable for variable in costs if variable not in kept), key=costs.__getitem__)
            totals = [*accumulate((costs[variable] for variable in order), initial=0.0)]
            costly = order[bisect(totals, self._max_loss) - 1 :]
            kept.update(costly)
            fresh = [*costly]
        return Neglect(self._reduction(nominal.fixing(model, kept), totals[-1])) if order else None

    def _influence(self, weights: dict[Variable, float]) -> dict[Variable, float]:
        """For each other variable that the kept ones or the reward read, a guess at its cost in a step."""
        influence = defaultdict[Variable, float](float)
        for target, weight in [(None, 1.0), *weights.items()]:
            for variable, shift in self.shifts.of(target).items():
                if variable not in weights:
                    influence[variable] += product(weight, shift)
        return influence

    def _certified(self, kept: Collection[Variable]) -> Neglect | None:
        model, effort = self._model, self._effort
        projection = Projection.of(model, kept, cases=_CASES, effort=effort, every_action=True)
        bounds = certify(projection)
        if not bounds.loss <= self._max_loss:
            return None
        lower, best = -math.inf, None
        for candidate in nominal.candidates(model, kept):
            if (earned := nominal.guaranteed(projection, candidate)) > lower:
                lower, best = earned, candidate
            if gap(lower, bounds.lower) <= 1e-9 * abs(bounds.lower):
                break
        if best is None or (loss := gap(lower, bounds.upper)) > self._max_loss:
            return None
        return Neglect(self._reduction(best, loss), bounds=(lower, max(lower, bounds.upper)))

    def _reduction(self, smaller: Model, loss: float) -> Reduction:
        """Without the variables that only dropped ones read. The original reaches states that it does not."""
        needed = closure(smaller.transitions, outputs(smaller))
        return Reduction(
            self._model,
            restricted(smaller, needed),
            guarantee=Guarantee.BOUNDED,
            loss=loss,
            hides_states=True,
        )
