"""The Bellman operators of a projection, and the bounds on the optimum that they prove.

The order of play is that of the listed families. In the *robust* operator the planner commits to an action
for the block, and then nature picks the member. In the *game* nature picks the member first. Where no action
is proved legal throughout a block, the planner sees the member; and where none is in a member either, nature
picks the action too, so that the value holds for whichever legal one the policy takes.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property

import numpy as np

from factored_abs.arrays import Bools, Floats, Ints
from factored_abs.dp.greedy import greedy, highest
from factored_abs.dp.iteration import Backup, value_iteration
from factored_abs.explicit import segments
from factored_abs.limits import checkpoint
from factored_abs.policies.blocks import BlockPolicy
from factored_abs.policies.policy import actions_as_written
from factored_abs.projection.projection import Projection
from factored_abs.reductions.reduction import Reduction

_NOISE = 1e-12
_MOST_SWEEPS, _WORK_FOR_SWEEPS = 200_000, 1e9
_MOST_UNDISCOUNTED_SWEEPS, _MOST_DRIFTING = 20_000, 1000
_SLACK = 1e-10


class Nature(IntEnum):
    """Which member and outcome nature picks."""

    WORST = -1
    MEAN = 0
    BEST = 1

    def among(self, offsets: Ints, values: Floats) -> Floats:
        """Its pick from each segment, or zero from an empty one."""
        if len(offsets) - 1 == len(values) and (offsets[1:] > offsets[:-1]).all():
            return values
        if self is Nature.MEAN:
            counts = np.diff(offsets)
            return np.bincount(segments.owners(offsets), values, len(counts)) / np.maximum(counts, 1)
        return self.value * highest(offsets, self.value * values)

    def or_ending(self, values: Floats, shares: Floats | Bools) -> Floats:
        """The values of going on, where these shares of the states may be terminal."""
        if self is Nature.MEAN:
            return np.asarray(values * (1.0 - shares))
        return np.where((shares > 0) & (self.value * values < 0), 0.0, values)


@dataclass(frozen=True, eq=False)
class Solved:
    """The value from the starts, which is a bound unless nature takes the mean, and the planner's picks."""

    projection: Projection
    value: float
    picks: Sequence[Ints]
    """With 1, 2, ... steps left, each member's row of ``joint_actions``."""
    values: Floats
    error: float
    """The most by which a block's value is off."""

    def policy(self, reduction: Reduction | None = None) -> BlockPolicy:
        """It acts in the projected model, or in the original of a reduction that kept its actions."""
        projection, picks = self.projection, np.array(self.picks)
        model, encoding = (reduction.original, reduction.encoding) if reduction else (projection.model, {})
        owners, seen = segments.owners(projection.members), projection.blocks.variables
        keys, firsts = projection.blocks.values()[owners], np.unique(projection.members[owners])
        if not len(owners):
            keys, picks = projection.blocks.values()[:1], np.zeros((1, 1), np.int64)
        elif (picks == picks[:, projection.members[owners]]).all():
            keys, picks = keys[firsts], picks[:, firsts]
        else:
            keys, seen = np.hstack([keys, projection.cases]), (*seen, *projection.resolution.cased)
        used, picks = np.unique(picks, return_inverse=True)
        actions = actions_as_written(
            model, projection.resolution.model.actions, projection.joint_actions[used]
        )
        features = tuple(encoding.get(variable, variable) for variable in seen)
        return BlockPolicy(model, features, keys, actions, picks.astype(np.min_scalar_type(len(used))))


class Operators:
    """The backups of a projection under one kind of nature. Each gives the blocks' values and the picks."""

    def __init__(self, projection: Projection, nature: Nature) -> None:
        self.projection, self.nature = projection, nature
        self._rewards = np.ascontiguousarray(projection.rewards[:, int(nature is Nature.BEST)])
        self._void = projection.void
        self._owners = segments.owners(projection.members)
        self._actions = np.append(projection.actions, 0)
        deciders = segments.owners(projection.choices)
        allowed = projection.is_legal | (nature is Nature.BEST)
        decided = np.bincount(deciders, allowed, len(self._owners)) > 0
        self._undecided = np.flatnonzero(~decided & (np.diff(projection.choices) > 0))
        self._barred = np.flatnonzero(~allowed & decided[deciders])

    def q_values(self, values: Floats) -> Floats:
        """Of each choice."""
        projection, discount = self.projection, self.projection.model.discount
        later = projection.diagram.extreme_means(
            discount * values if discount else 0 * projection.starts, self.nature or 1
        )
        return self.nature.among(projection.rows, self._rewards + later[projection.nodes])

    def game(self, values: Floats) -> tuple[Floats, Ints]:
        best, picks = self.seeing(self.q_values(values))
        return self.completed(best), picks

    def robust(self, values: Floats) -> tuple[Floats, Ints]:
        projection, q_values = self.projection, self.q_values(values)
        best, picks = self.committed(self.pair_values(q_values))
        if (stuck := projection.stuck).any():
            seeing, own = self.seeing(q_values)
            best, picks = np.where(stuck, seeing, best), np.where(stuck[self._owners], own, picks)
        return self.completed(best), picks

    def pair_values(self, q_values: Floats) -> Floats:
        """What nature makes of each pair of a block and an action. It may also end the episode."""
        projection, pairs = self.projection, self.projection.pairs
        if self.nature is Nature.MEAN:
            return np.bincount(self.pair_of, self.weights * q_values, len(pairs.actions)).astype(np.float64)
        values = self.nature.among(pairs.options, q_values[pairs.choices])
        return self.nature.or_ending(values, projection.may_end.repeat(np.diff(pairs.offsets)))

    def committed(self, pair_values: Floats) -> tuple[Floats, Ints]:
        """The value of each block's best common action, and that action for each member."""
        pairs = self.projection.pairs
        offsets, common = self._common
        best, picks = greedy(offsets, pair_values[common])
        return best, np.append(pairs.actions[common], 0)[offsets[:-1] + picks][self._owners]

    def completed(self, values: Floats) -> Floats:
        """No run enters a void block, so any value is sound. It gets the one that nature likes least."""
        if 0 < len(self._void) < len(values):
            others = np.delete(values, self._void)
            values[self._void] = (others.max, others.mean, others.min)[self.nature + 1]()
        return values

    @cached_property
    def weights(self) -> Floats:
        """For each choice, the share of its block's states that lie in its member and are not terminal."""
        projection = self.projection
        shares = (1 - projection.ends[:, 1]) / np.diff(projection.members)[self._owners]
        return shares.repeat(np.diff(projection.choices))

    def solve(self, backup: Backup) -> Solved:
        projection = self.projection
        if projection.model.horizon is None and not np.isfinite(self._rewards).all():
            return Solved(
                projection,
                self._unbounded,
                [backup(0 * projection.starts)[1]],
                0 * projection.starts,
                math.inf,
            )
        work = 1 + len(projection.diagram.children) + 10 * len(projection.nodes)
        sweeps = int(min(_MOST_SWEEPS, max(100, _WORK_FOR_SWEEPS / work)))
        if projection.model.horizon is None and projection.model.discount == 1:
            return self._solve_undiscounted(backup, min(sweeps, _MOST_UNDISCOUNTED_SWEEPS))
        model = projection.model
        values, error, picks = value_iteration(
            backup, projection.starts, model.horizon, model.discount, sweeps
        )
        return Solved(projection, self.at_start(values) + self.nature * error, picks, values, error)

    @property
    def _unbounded(self) -> float:
        return self.nature * math.inf if self.nature else math.nan

    def at_start(self, values: Floats) -> float:
        starts = np.flatnonzero(self.projection.starts)
        return float(values[starts] @ self.projection.starts[starts])

    def _solve_undiscounted(self, backup: Backup, sweeps: int) -> Solved:
        """Each step is charged a little, in nature's favour.

        At values that a backup changes by less than that charge, every true step gains on them. So they
        bound the total of an episode that ends, and one that never ends gains without limit.
        """
        projection, slack = self.projection, _SLACK * np.abs(self._rewards).max(initial=_NOISE)
        values, running = 0 * projection.starts, np.diff(projection.pairs.offsets) > 0
        drifting = 0
        for _ in range(sweeps):
            checkpoint("solving the projection")
            earlier, picks = backup(values)
            earlier = earlier + self.nature * slack * running
            if (change := np.abs(earlier - values).max()) < slack / 2:
                return Solved(projection, self.at_start(values), [picks], values, slack * sweeps)
            moves = (earlier - values)[running]
            values, drifting = earlier, drifting + (change < 2 * slack)
            # Only the charge moves the values, around a loop that pays nothing.
            if drifting > _MOST_DRIFTING:
                break
            # If no episode ends, values that all move one way do so for ever.
            if not projection.model.terminations and (
                (moves > 2 * slack).all() or (moves < -2 * slack).all()
            ):
                break
        never_gains = self.nature and (self.nature * self._rewards <= 0).all()
        return Solved(projection, 0.0 if never_gains else self._unbounded, [picks], values, math.inf)

    def seeing(self, q_values: Floats) -> tuple[Floats, Ints]:
        """The value of each block if the planner sees the member, and each member's action."""
        projection, nature = self.projection, self.nature
        offsets, allowed = self._allowed
        best, picks = greedy(offsets, q_values[allowed] if len(self._barred) else q_values)
        if len(self._undecided):
            best[self._undecided] = nature.among(projection.choices, q_values)[self._undecided]
        actions = self._actions[np.append(allowed, -1)[offsets[:-1] + picks]]
        return nature.among(projection.members, nature.or_ending(best, projection.ends[:, 1])), actions

    @cached_property
    def _allowed(self) -> tuple[Ints, Ints]:
        """The choices among which the planner picks in each member: their offsets, and their numbers."""
        allowed = np.delete(np.arange(len(self.projection.actions)), self._barred)
        return allowed.searchsorted(self.projection.choices), allowed

    @cached_property
    def _common(self) -> tuple[Ints, Ints]:
        common = np.flatnonzero(self.projection.pairs.common)
        return common.searchsorted(self.projection.pairs.offsets), common

    @cached_property
    def pair_of(self) -> Ints:
        pairs = self.projection.pairs
        return segments.owners(pairs.options)[pairs.choices.argsort()]


def solve(projection: Projection, nature: Nature, *, sees_member: bool = False) -> Solved:
    """The robust operator, or the game's. When nature takes the best, the two are the same."""
    operators = Operators(projection, nature)
    return operators.solve(operators.game if sees_member or nature is Nature.BEST else operators.robust)


def gap(lower: float, upper: float) -> float:
    """Zero if the bounds differ only by rounding."""
    return 0.0 if math.isclose(lower, upper, rel_tol=_NOISE) else max(0.0, upper - lower)


@dataclass(frozen=True, eq=False)
class Certificate:
    """The optimum is at most ``upper``, and ``policy`` earns at least ``lower``."""

    pessimistic: Solved
    upper: float

    @property
    def lower(self) -> float:
        return self.pessimistic.value

    @property
    def loss(self) -> float:
        return gap(self.lower, self.upper)

    @cached_property
    def policy(self) -> BlockPolicy:
        return self.pessimistic.policy()


def certify(projection: Projection) -> Certificate:
    """The robust bounds.

    >>> import factored_abs as fa
    >>> taxi = fa.load("taxi").model
    >>> round(certify(Projection.of(taxi, taxi.variables)).lower, 2)
    7.93
    """
    return Certificate(solve(projection, Nature.WORST), solve(projection, Nature.BEST).value)
