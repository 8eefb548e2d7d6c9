"""Spends a budget of time on larger and larger clusters, for the upper bound and for the policy."""

from __future__ import annotations

import math
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property, partial
from itertools import count

import numpy as np

from factored_abs.arrays import Floats
from factored_abs.errors import InputError, LimitError
from factored_abs.limits import clock, limits, progress
from factored_abs.model.concurrency import joint_action_count, with_implied_limit
from factored_abs.model.mdp import Model
from factored_abs.policies.baselines import Noop, Random
from factored_abs.reductions.reduction import Reduction
from factored_abs.solvers.decomposition.dual import Market
from factored_abs.solvers.decomposition.extremes import confined, return_range
from factored_abs.solvers.decomposition.lookahead import Lookahead
from factored_abs.solvers.decomposition.patterns import Cluster, Covering
from factored_abs.solvers.decomposition.projection import project
from factored_abs.solvers.decomposition.racing import Contest
from factored_abs.solvers.decomposition.relaxation import Relaxation
from factored_abs.solvers.decomposition.visits import Visits

_MOST_STEPS, _UNDISCOUNTED_STEPS = 1000, 200
_NEGLIGIBLE_WEIGHT = 1e-4
_ROWS_IN_ALL, _FEWEST_ROWS, _MOST_ROWS = 1 << 20, 1 << 6, 1 << 13
_BUDGETS = [1, *(32 * 3**power for power in range(9))]
"""For one cluster."""
_FEWEST_ADJUSTMENTS, _MOST_ADJUSTMENTS = 150, 1500
_ADJUSTMENTS_BETWEEN_CERTIFICATES = 15
_SECONDS_FOR_A_ROW = 1.2e-8
"""In one step of one adjustment: a guess, until it has been measured."""
_SHARE_FOR_PRICES = 0.55
_MANY_ACTIONS = 1 << 14
_EPISODES_IN_A_FIT = (64, 64, 128, 128, 256, 256, 512, 512, 1024)


class Search:
    """``upper`` and the contest's champion are valid at every moment."""

    def __init__(self, reduction: Reduction) -> None:
        written, model = reduction.original, confined(reduction.model)
        self._reduction, self._written, self._model, self._steps = reduction, written, model, _steps(model)
        self.contest = Contest(written, self._steps)
        self.upper = return_range(model)[1]
        self.clusters: Sequence[Cluster] = ()
        """Those that gave the upper bound."""
        self.entries = 0
        """How many states those have."""
        self._pace = _SECONDS_FOR_A_ROW

    @cached_property
    def _covering(self) -> Covering:
        rows = min(max(_ROWS_IN_ALL // (1 + len(self._model.variables)), _FEWEST_ROWS), _MOST_ROWS)
        return Covering(Relaxation(with_implied_limit(self._model), rows))

    def try_baselines(self, seconds: float) -> None:
        model = self._written
        with suppress(InputError):  # Doing nothing may not be allowed.
            self.contest.challenge(Noop(model), "no-op", 0)
        sizes = tuple(len(model.values_of(action) or ()) for action in model.actions)
        is_slow = joint_action_count(sizes, with_implied_limit(model).max_actions) > _MANY_ACTIONS
        with (
            suppress(LimitError),
            limits(seconds=(4 if self.contest.champion else 15) * seconds if is_slow else None),
        ):
            self.contest.challenge(Random(model), "random", seconds)

    def improve(self, seconds: float) -> None:
        """One round, on the largest clusters whose prices can settle in its time."""
        deadline = clock.now() + seconds
        relaxation = self._covering.relaxation
        clusters = self._affordable(seconds * _SHARE_FOR_PRICES)
        projections = [project(relaxation, cluster) for cluster in clusters]
        market = Market(projections, self._steps)
        values = self._trade(market, clusters, (deadline - clock.now()) * _SHARE_FOR_PRICES)
        lookahead = Lookahead(self._reduction, relaxation, projections, self._steps)
        policy = lookahead.greedy(values)
        self.contest.challenge(policy, "greedy on the bound's values", (deadline - clock.now()) / 10)
        self._fit(lookahead, deadline)
        self.contest.confirm(seconds / 20)

    def _affordable(self, seconds: float) -> list[Cluster]:
        most_cost = seconds / (_FEWEST_ADJUSTMENTS * self._steps * self._pace)
        chosen = self._covering.clusters(_BUDGETS[0])
        for budget in _BUDGETS[1:]:
            if self._covering.cost(larger := self._covering.clusters(budget)) > most_cost:
                break
            chosen = larger
        return chosen

    def _trade(self, market: Market, clusters: Sequence[Cluster], seconds: float) -> list[Floats]:
        """Lower the bound for so long, and give the values at the last prices."""
        rest = return_range(self._model, self._steps)[1] if self._covering.relaxation.is_bounded else math.inf

        def certify() -> list[Floats]:
            bound, values = market.certify()
            if bound + rest < self.upper:
                self.upper, self.clusters = bound + rest, clusters
                self.entries = sum(len(projection.start) for projection in market.projections)
            return values

        values, began, spent = certify(), clock.now(), []
        with progress("adjusting prices") as advance:
            for turn in count():
                now = clock.now()
                cooled = max(turn / _MOST_ADJUSTMENTS, (now - began) / max(seconds, 1e-9))
                if cooled >= 1 or not market.has_goods:
                    break
                market.adjust(cooled)
                spent.append(clock.now() - now)
                if turn % _ADJUSTMENTS_BETWEEN_CERTIFICATES == 0:
                    certify()
                advance(1)
        if len(spent) > 1:  # The first may have loaded kernels.
            self._pace = float(np.mean(spent[1:])) / (self._covering.cost(clusters) * self._steps)
        return certify() if spent else values

    def _fit(self, lookahead: Lookahead, deadline: float) -> None:
        """Fit values where the champion goes, then also where the fitted policy goes, and so on."""
        if self.contest.champion is None:
            return
        policy, visits = self.contest.champion.policy, Visits(lookahead)
        for episodes in _EPISODES_IN_A_FIT:
            began = clock.now()
            self.contest.watch(partial(visits.exploring, policy), episodes)
            if not visits.by_step:
                return
            policy = lookahead.fitted(visits.near(self._steps))
            self.contest.challenge(policy, "greedy on fitted values", (clock.now() - began) / 2)
            if 2.3 * (clock.now() - began) + began > deadline:
                return


def _steps(model: Model) -> int:
    """How many steps are planned. Later ones are bounded by the greatest reward."""
    if model.discount == 1:
        return min(model.horizon or _UNDISCOUNTED_STEPS, _MOST_STEPS)
    weighty = math.ceil(math.log(_NEGLIGIBLE_WEIGHT, model.discount)) if model.discount else 1
    return min(model.horizon or _MOST_STEPS, weighty, _MOST_STEPS)
