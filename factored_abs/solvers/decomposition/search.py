"""Spends a budget of time on larger and larger clusters, for the upper bound and for the policy."""

from __future__ import annotations

import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import count

import numpy as np

from factored_abs.arrays import Floats
from factored_abs.errors import LimitError
from factored_abs.limits import clock, limits, progress
from factored_abs.model import build
from factored_abs.model.mdp import Model
from factored_abs.model.static.concurrency import joint_action_count, with_implied_limit
from factored_abs.policies.baselines import Noop, Random
from factored_abs.policies.greedy import FactoredQ, GreedyPolicy
from factored_abs.policies.policy import Policy
from factored_abs.projection.extremes import ReturnRange, confined
from factored_abs.projection.relaxation import Relaxation
from factored_abs.reductions.reduction import Reduction
from factored_abs.solvers.decomposition.dual import DualDecomposition
from factored_abs.solvers.decomposition.lookahead import Lookahead
from factored_abs.solvers.decomposition.patterns import Cluster, PatternSelector
from factored_abs.solvers.decomposition.projection import project
from factored_abs.solvers.decomposition.racing import PolicyRace
from factored_abs.solvers.decomposition.visits import Visits

_MOST_STEPS, _UNDISCOUNTED_STEPS = 1000, 200
_NEGLIGIBLE_WEIGHT = 1e-4
_ROWS_IN_ALL, _FEWEST_ROWS, _MOST_ROWS = 1 << 20, 1 << 6, 1 << 13
_FEWEST_ADJUSTMENTS = 150
_ADJUSTMENTS_BETWEEN_CERTIFICATES = 15
_SECONDS_FOR_A_ROW = 1.2e-8
"""In one step of one adjustment: a guess, until it has been measured."""
_SHARE_FOR_MULTIPLIERS = 0.55
_MANY_ACTIONS = 1 << 14


@dataclass(frozen=True)
class Effort:
    """Where each part of the work stops, however much time is left."""

    cluster_costs: Sequence[float] = (1, *(32 * 3**power for power in range(9)))
    """The limits on one cluster's work in a step that are tried, in rows, from the smallest."""
    adjustments: int = 1500
    """Of the multipliers, in one round."""
    fits: Sequence[int] = (64, 64, 128, 128, 256, 256, 512, 512, 1024)
    """The new episodes for each fit of a round."""
    episodes: int = 1 << 20
    """That value the incumbent."""


class AnytimeSearch:
    """``upper`` and the race's incumbent are valid at every moment, in the original of the reduction."""

    def __init__(self, reduction: Reduction, returns: ReturnRange, effort: Effort) -> None:
        """``returns`` is the original's, since a random policy takes dominated actions too."""
        written, model = reduction.original, confined(reduction.model)
        self._reduction, self._written, self._model, self._steps = reduction, written, model, _steps(model)
        self._effort, self._returns = effort, returns if reduction.model is written else ReturnRange(model)
        self.race = PolicyRace(written, returns, self._steps, effort.episodes)
        self.upper = min(returns.ceiling, self._returns.ceiling)
        self.clusters: Sequence[Cluster] = ()
        """Those that gave the upper bound."""
        self.entries = 0
        """How many states those have."""
        self._pace = _SECONDS_FOR_A_ROW

    @cached_property
    def _patterns(self) -> PatternSelector:
        rows = min(max(_ROWS_IN_ALL // (1 + len(self._model.variables)), _FEWEST_ROWS), _MOST_ROWS)
        return PatternSelector(Relaxation(with_implied_limit(self._model), rows))

    def try_baselines(self, seconds: float) -> None:
        model = self._written
        sizes = tuple(len(model.values_of(action) or ()) for action in model.actions)
        is_slow = joint_action_count(sizes, with_implied_limit(model).max_actions) > _MANY_ACTIONS

        def enter(policy: Policy, name: str, is_slow: bool) -> None:
            most = (4 if self.race.incumbent else 15) * seconds if is_slow else None
            with suppress(LimitError), limits(seconds=most):
                self.race.challenge(policy, name, seconds)

        idle = build.Substitution.of_values({action: action.default for action in model.actions})
        if is_always_legal := idle(model.applicable) is build.TRUE:
            enter(Noop(model), "no-op", is_slow=False)
        enter(Random(model), "random", is_slow)
        if not is_always_legal:  # No simulation can show that no-op is legal in every reachable state.
            lazy = GreedyPolicy(model, FactoredQ.constant(model), np.zeros((1, 1), np.float32))
            enter(lazy, "no-op where legal", is_slow)

    def improve(self, seconds: float) -> None:
        """One round, on the largest clusters whose multipliers can converge in its time."""
        deadline = clock.now() + seconds
        relaxation = self._patterns.relaxation
        clusters = self._affordable(seconds * _SHARE_FOR_MULTIPLIERS)
        projections = [project(relaxation, cluster) for cluster in clusters]
        dual = DualDecomposition(projections, self._steps)
        values = self._tighten(dual, clusters, (deadline - clock.now()) * _SHARE_FOR_MULTIPLIERS)
        lookahead = Lookahead(self._reduction, relaxation, projections, self._steps)
        policy = lookahead.greedy(values)
        self.race.challenge(policy, "greedy on the bound's values", (deadline - clock.now()) / 10)
        self._fit(lookahead, deadline)
        self.race.confirm(seconds / 20)

    def _affordable(self, seconds: float) -> list[Cluster]:
        most_cost = seconds / (_FEWEST_ADJUSTMENTS * self._steps * self._pace)
        chosen = self._patterns.clusters(self._effort.cluster_costs[0])
        for budget in self._effort.cluster_costs[1:]:
            if self._patterns.cost(larger := self._patterns.clusters(budget)) > most_cost:
                break
            chosen = larger
        return chosen

    def _tighten(self, dual: DualDecomposition, clusters: Sequence[Cluster], seconds: float) -> list[Floats]:
        """Lower the bound for so long, and give the values at the last multipliers."""
        rest = self._returns.after(self._steps)[1] if self._patterns.relaxation.is_bounded else math.inf

        def certify() -> list[Floats]:
            bound, values = dual.certify()
            if bound + rest < self.upper:
                self.upper, self.clusters = bound + rest, clusters
                self.entries = sum(len(projection.start) for projection in dual.projections)
            return values

        values, began, spent = certify(), clock.now(), []
        with progress("optimising multipliers") as advance:
            for turn in count():
                now = clock.now()
                cooled = max(turn / self._effort.adjustments, (now - began) / max(seconds, 1e-9))
                if cooled >= 1 or not dual.is_coupled:
                    break
                dual.adjust(cooled)
                spent.append(clock.now() - now)
                if turn % _ADJUSTMENTS_BETWEEN_CERTIFICATES == 0:
                    certify()
                advance(1)
        if len(spent) > 1:  # The first may have loaded kernels.
            self._pace = float(np.mean(spent[1:])) / (self._patterns.cost(clusters) * self._steps)
        return certify() if spent else values

    def _fit(self, lookahead: Lookahead, deadline: float) -> None:
        """Fit values where the incumbent goes, then also where the fitted policy goes, and so on."""
        if self.race.incumbent is None:
            return
        policy, visits = self.race.incumbent.policy, Visits(lookahead)
        for episodes in self._effort.fits:
            began = clock.now()
            self.race.watch(partial(visits.exploring, policy), episodes)
            if not visits.by_step:
                return
            policy = lookahead.fitted(visits.near(self._steps))
            self.race.challenge(policy, "greedy on fitted values", (clock.now() - began) / 2)
            if 2.3 * (clock.now() - began) + began > deadline:
                return


def _steps(model: Model) -> int:
    """How many steps are planned. Later ones are bounded by the greatest reward."""
    if model.discount == 1:
        return min(model.horizon or _UNDISCOUNTED_STEPS, _MOST_STEPS)
    weighty = math.ceil(math.log(_NEGLIGIBLE_WEIGHT, model.discount)) if model.discount else 1
    return min(model.horizon or _MOST_STEPS, weighty, _MOST_STEPS)
