"""The families without memory on a projection, which is built from the DBN and lists no ground state."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import csr_array

from factored_abs.abstraction.budget import STORING, SkippedError, allowance
from factored_abs.abstraction.dynamics.intervals import IntervalMDP, IntervalOperator
from factored_abs.arrays import Floats, Ints
from factored_abs.budget import Budget
from factored_abs.explicit import segments
from factored_abs.explicit.mdp import ExplicitMDP
from factored_abs.explicit.table import distinct
from factored_abs.model.expr import Variable
from factored_abs.options import option
from factored_abs.projection.bounds import Nature, Operators, Solved, gap, solve
from factored_abs.projection.legality import Obstacle, obstacle
from factored_abs.projection.projection import Projection
from factored_abs.reductions.reduction import Reduction

_COST_OF_A_PATH = 4


class Shift(NamedTuple):
    """What the exogenous reward terms add under every policy: an estimate, and proved bounds."""

    value: float = 0.0
    lower: float = 0.0
    upper: float = 0.0


class Figures(NamedTuple):
    """A family's picks, and its numbers by the names that a row has for them."""

    solved: Solved
    numbers: Mapping[str, Any]


@dataclass(frozen=True, eq=False)
class Projected:
    """The blocks of ``reduction.original``, as a projection of ``reduction.model``."""

    reduction: Reduction
    kept: Sequence[Variable]
    projection: Projection
    shift: Shift

    def robust(self, budget: Budget) -> Figures:
        return self._bracket(self._pessimistic, self._optimistic.value)

    def game(self, budget: Budget) -> Figures:
        is_seen = bool(self.projection.resolution.cased)
        solved = solve(self.projection, Nature.WORST, sees_member=True) if is_seen else self._pessimistic
        return self._bracket(solved, self._optimistic.value)

    def weighted(self, budget: Budget) -> Figures:
        return self._estimate(self._neutral)

    def projected(self, budget: Budget) -> Figures:
        is_seen = bool(self.projection.resolution.cased)
        return self._estimate(
            solve(self._averaged, Nature.MEAN, sees_member=True) if is_seen else self._neutral
        )

    def interval(self, budget: Budget) -> Figures:
        projection, mdp = self.projection, self.interval_mdp(budget)
        operator = IntervalOperator(mdp, projection.size, budget, projection.model.horizon)
        low, high = (
            each.solve(partial(_interval_backup, each, operator))
            for each in (Operators(projection, Nature.WORST), Operators(projection, Nature.BEST))
        )
        return self._bracket(low, high.value)

    @cached_property
    def obstacle(self) -> Obstacle | None:
        """Why some block has no action that is legal throughout it, if one has none."""
        return obstacle(self.reduction.original, self.projection)

    def weighted_mdp(self) -> ExplicitMDP:
        """Its states are the blocks, and if an episode can end, one more state for that."""
        projection = self._averaged
        pairs, size, weights = projection.pairs, projection.size, Operators(projection, Nature.MEAN).weights
        if self.obstacle:
            raise self.obstacle.as_error()
        means = csr_array(
            (weights[pairs.choices], pairs.choices, pairs.options), (len(pairs.actions), len(weights))
        )
        means = means[common := np.flatnonzero(pairs.common)]
        nodes, places = np.unique(projection.nodes, return_inverse=True)
        ends, targets, probabilities, _ = projection.diagram.envelope(np.arange(len(nodes) + 1), nodes)
        mixtures = csr_array((means.data, places[means.indices], means.indptr), (len(common), len(nodes)))
        matrix = mixtures @ csr_array((probabilities, targets, ends), (len(nodes), size))
        if len(ending := np.flatnonzero(projection.may_end[segments.owners(pairs.offsets)[common]])):
            shares = np.maximum(1 - means.sum(axis=1)[ending], 0)
            matrix += csr_array((shares, (ending, np.full(len(ending), size - 1))), matrix.shape)
        choices = (
            common.searchsorted(pairs.offsets),
            pairs.actions[common],
            np.asarray(means @ projection.rewards[:, 0]),
        )
        starts, model = np.flatnonzero(projection.starts), projection.resolution.model
        mdp = ExplicitMDP.from_arrays(
            *choices,
            csr_array(matrix),
            starts,
            projection.starts[starts],
            horizon=model.horizon,
            discount=model.discount,
        )
        return replace(mdp, action_variables=model.actions, joint_actions=projection.joint_actions)

    def interval_mdp(self, budget: Budget | None = None) -> IntervalMDP:
        """On the same states. Where nature may end the episode, that is one more outcome, with no reward."""
        projection, pairs, budget = self.projection, self.projection.pairs, budget or allowance()
        spans, rows = segments.spans(projection.rows[pairs.choices], projection.rows[pairs.choices + 1])
        options, may_end = spans[pairs.options], projection.may_end.repeat(np.diff(pairs.offsets))
        lowest, highest = (
            nature.or_ending(nature.among(options, ends[rows]), may_end)
            for nature, ends in zip((Nature.WORST, Nature.BEST), projection.rewards.T, strict=True)
        )
        owners = np.append(segments.owners(options), ending := np.flatnonzero(may_end))
        nodes = np.append(projection.nodes[rows], np.full(len(ending), projection.size - 1))
        keys = np.sort(distinct((owners << 32 | nodes).view(np.uint64)[:, None])[0][:, 0].view(np.int64))
        groups, nodes = (keys >> 32).searchsorted(np.arange(len(options))), keys & 0xFFFFFFFF
        paths = projection.diagram.paths()[nodes]
        entries = np.minimum(np.bincount(keys >> 32, paths), projection.size).sum()
        need = f"the probabilities between blocks, {entries:.2g} of them"
        budget.prepay(_COST_OF_A_PATH * paths.sum() + STORING * entries, need)
        return IntervalMDP(
            pairs.offsets,
            pairs.actions,
            pairs.common,
            lowest,
            highest,
            *projection.diagram.envelope(groups, nodes),
        )

    @cached_property
    def _pessimistic(self) -> Solved:
        return solve(self.projection, Nature.WORST)

    @cached_property
    def _optimistic(self) -> Solved:
        return solve(self.projection, Nature.BEST)

    @cached_property
    def _averaged(self) -> Projection:
        return self.projection.averaged()

    @cached_property
    def _neutral(self) -> Solved:
        return solve(self._averaged, Nature.MEAN)

    def _bracket(self, low: Solved, upper: float) -> Figures:
        """The exogenous terms add the same to every policy, so they add nothing to the loss."""
        bounds = {"lower": low.value + self.shift.lower, "upper": max(upper, low.value) + self.shift.upper}
        return Figures(low, bounds | {"certified_loss": gap(low.value, upper)})

    def _estimate(self, solved: Solved) -> Figures:
        if not math.isfinite(solved.value):
            raise SkippedError(
                f"its total reward does not converge; give `{option('horizon')}` or `{option('discount')}`"
            )
        return Figures(solved, {"value": solved.value + self.shift.value})


FAMILIES: Mapping[str, Callable[[Projected, Budget], Figures]] = {
    family.__name__: family
    for family in (
        Projected.robust,
        Projected.game,
        Projected.weighted,
        Projected.projected,
        Projected.interval,
    )
}
"""The cheapest come first."""


def _interval_backup(
    operators: Operators, intervals: IntervalOperator, values: Floats
) -> tuple[Floats, Ints]:
    projection, nature, mdp = operators.projection, operators.nature, intervals.mdp
    later = projection.model.discount * intervals.favouring(np.argsort(-nature * values), values)
    q_values = later + (mdp.highest_rewards if nature is Nature.BEST else mdp.lowest_rewards)
    best, picks = operators.committed(q_values)
    if nature is Nature.BEST:
        best = nature.among(mdp.offsets, q_values)
    elif (stuck := projection.stuck).any():
        # A pair's value covers only the members that list its action, so each takes one of its own.
        best = np.where(stuck, nature.among(mdp.offsets, q_values), best)
        own = operators.seeing(q_values[operators.pair_of])[1]
        picks = np.where(stuck[segments.owners(projection.members)], own, picks)
    return operators.completed(best), picks
