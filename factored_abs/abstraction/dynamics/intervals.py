"""The bounded-parameter MDP of Givan, Leach and Dean: an interval for each reward and each probability.

Nature may combine the reward of one member with each next block's probability from another, so its set holds
that of ``Members``, and the bounds are never tighter. In return the model no longer mentions any member.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from factored_abs.abstraction.aggregation import Abstraction
from factored_abs.abstraction.budget import STORING
from factored_abs.abstraction.concepts import Outcomes
from factored_abs.abstraction.dynamics.sets import Members, extremes
from factored_abs.abstraction.grouping import firsts, grouped, number, offsets_by
from factored_abs.abstraction.tables import rows_of
from factored_abs.arrays import Bools, Floats, Ints
from factored_abs.budget import Budget
from factored_abs.explicit import segments
from factored_abs.explicit.operators.operator import SparseOperator
from factored_abs.jit import kernel
from factored_abs.limits import reserve

if TYPE_CHECKING:
    from scipy.sparse import csr_array

_RARE, _OUTWARDS = 1e-6, 2.0**-48
_DUST = 1e-14
"""What rounding may leave of the probability to hand out. It must not make a block reachable."""


@dataclass(frozen=True, eq=False)
class IntervalMDP:
    """Block b has the pairs ``offsets[b]:offsets[b + 1]``; pair p has ``branches[p]:branches[p + 1]``."""

    offsets: Ints
    actions: Ints
    common: Bools
    """Whether a pair's action is legal in every member. The pessimistic policy may use no other."""
    lowest_rewards: Floats
    highest_rewards: Floats
    branches: Ints
    targets: Ints
    lowest_probabilities: Floats
    highest_probabilities: Floats


def interval_mdp(abstraction: Abstraction) -> IntervalMDP:
    members, operator = abstraction.shared(Members), abstraction.lumping.operator
    pairs = segments.owners(members.options)
    distinct = firsts(number(pairs, members.rows))
    pairs, rows = pairs[distinct], members.rows[distinct]
    entries = operator.entries * max(1, len(rows) / max(1, operator.shape[0]))
    need = f"the probabilities between blocks, {entries:.2g} of them"
    abstraction.budget.prepay(STORING * entries, need)
    reserve(64 * entries, need)
    lowest, highest = (extremes(members.rewards, members.options, sign) for sign in (-1.0, 1.0))
    options, matrix = offsets_by(pairs, len(members.actions)), rows_of(operator.matrix()[rows])
    branches = _envelopes(options, *matrix, abstraction.size)
    return IntervalMDP(members.offsets, members.actions, members.common, lowest, highest, *branches)


class IntervalOperator:
    """The extreme expectations of an interval MDP with ``size`` states. It charges for two solves."""

    def __init__(self, mdp: IntervalMDP, size: int, budget: Budget, horizon: int | None) -> None:
        self.mdp, self.budget, self._horizon = mdp, budget, horizon
        self._spend(2 * (horizon or 0))
        pairs = segments.owners(mdp.branches)
        low, high = mdp.lowest_probabilities, mdp.highest_probabilities
        # A rare outcome is lost in 1 - p, though it may be worth much. So its pair is rounded outwards.
        margin = _OUTWARDS * np.isin(pairs, pairs[(low < high) & (high < _RARE)])
        low, high = low * (1 - margin), high * (1 + margin)
        self._floor = SparseOperator(mdp.branches, mdp.targets, low, size)
        self._spare = np.maximum(0, 1 - self._floor.expect(np.ones(size)))
        wide = np.flatnonzero(high > low)
        offsets, order = grouped(mdp.targets[wide], size)
        self._by_target = offsets, pairs[wide[order]], (high - low)[wide[order]]

    def favouring(self, order: Ints, values: Floats) -> Floats:
        """Each pair's mean next value, if all probability above the lower limits is given in order."""
        if self._horizon is None:  # How many sweeps it takes is not known beforehand.
            self._spend(1)
        extra, _ = _hand_out(np.ascontiguousarray(order), *self._by_target, self._spare.copy(), values)
        return self._floor.expect(values) + extra

    def probabilities_favouring(self, order: Ints) -> csr_array:
        """Each pair's probabilities, when they are handed out in that way."""
        from scipy.sparse import csc_array, csr_array

        offsets, pairs, _ = self._by_target
        _, given = _hand_out(order, *self._by_target, self._spare.copy(), np.zeros(len(order)))
        given[given < _DUST] = 0
        return csr_array(self._floor.matrix() + csc_array((given, pairs, offsets), self._floor.shape))

    def _spend(self, sweeps: int) -> None:
        size = len(self.mdp.targets)
        self.budget.prepay(4 * sweeps * size, f"many sweeps over {size:,} intervals")


class Intervals(Members):
    """Nature picks any reward and any distribution that lie within the members' extremes."""

    def __init__(self, abstraction: Abstraction) -> None:
        super().__init__(abstraction)
        self.mdp = abstraction.shared(interval_mdp)
        self._operator = IntervalOperator(
            self.mdp, abstraction.size, abstraction.budget, abstraction.mdp.horizon
        )

    def outcomes(self, values: Floats) -> Outcomes:
        return _Box(self, values, super().outcomes)

    def favouring(self, order: Ints, values: Floats) -> Floats:
        """As the operator's, discounted, and charged to the family that is running."""
        self._operator.budget = self.abstraction.budget
        return self.abstraction.mdp.discount * self._operator.favouring(order, values)

    def probabilities_favouring(self, order: Ints) -> csr_array:
        return self._operator.probabilities_favouring(order)


@dataclass(frozen=True, eq=False)
class _Box:
    intervals: Intervals
    values: Floats
    listed: Callable[[Floats], Outcomes]

    @property
    def worst(self) -> Floats:
        later = self.intervals.favouring(np.argsort(self.values), self.values)
        return self.intervals.mdp.lowest_rewards + later + self.intervals.barrier

    @property
    def mean(self) -> Floats:
        return self.listed(self.values).mean

    @property
    def best(self) -> Floats:
        later = self.intervals.favouring(np.argsort(-self.values), self.values)
        return self.intervals.mdp.highest_rewards + later


@kernel
def _envelopes(
    options: Ints, offsets: Ints, targets: Ints, probabilities: Floats, blocks: int
) -> tuple[Ints, Ints, Floats, Floats]:
    """For each run of rows, the lowest and the highest probability of each target that one of them has.

    ``options`` (pairs + 1) cuts the rows of a sparse matrix into runs. The result is the offsets of branches
    (pairs + 1), and each branch's target and two limits.
    """
    branches, found = np.zeros(len(options), np.int64), np.empty(len(targets), np.int32)
    lowest, highest, rows = np.empty(len(targets)), np.empty(len(targets)), np.empty(len(targets), np.int32)
    places, count = np.full(blocks, -1), 0
    for pair in range(len(options) - 1):
        for entry in range(offsets[options[pair]], offsets[options[pair + 1]]):
            target, probability = targets[entry], probabilities[entry]
            if places[target] < branches[pair]:
                places[target], found[count], rows[count] = count, target, 0
                lowest[count] = highest[count] = probability
                count += 1
            at = places[target]
            lowest[at], highest[at] = min(lowest[at], probability), max(highest[at], probability)
            rows[at] += 1
        for at in range(branches[pair], count):
            if rows[at] < options[pair + 1] - options[pair]:
                lowest[at] = 0.0
        branches[pair + 1] = count
    return branches, found[:count].copy(), lowest[:count].copy(), highest[:count].copy()


@kernel
def _hand_out(
    order: Ints, offsets: Ints, pairs: Ints, widths: Floats, spare: Floats, values: Floats
) -> tuple[Floats, Floats]:
    """What each pair gains and each branch is given. Going by target lets all pairs share one sort.

    ``order`` and ``values`` are (blocks), and ``spare`` is (pairs). ``offsets`` (blocks + 1) cuts ``pairs``
    and ``widths``, which are (branches), by target.
    """
    extra, given = np.zeros(len(spare)), np.empty(len(widths))
    for target in order:
        for branch in range(offsets[target], offsets[target + 1]):
            given[branch] = min(widths[branch], spare[pairs[branch]])
            spare[pairs[branch]] -= given[branch]
            extra[pairs[branch]] += given[branch] * values[target]
    return extra, given
