"""The coarsest bisimulation, and the coarsest homomorphism, by refining signatures.

Two transition rows give each block the same probability just when they have the same mean for all values of
the blocks. So a round draws one random value for each block and calls the operator once, and no matrix is
needed. That never splits what belongs together. It can miss a tiny difference, so the result is then checked,
entry by entry, and refined further if it fails.
"""

from __future__ import annotations

from collections.abc import Callable
from itertools import count

import numpy as np

from factored_abs.abstraction.criteria.equality import NOISE, PROBABILITY_NOISE, levels, reward_noise
from factored_abs.abstraction.ground import Ground
from factored_abs.abstraction.grouping import firsts, number, number_segments
from factored_abs.abstraction.partition import Partition
from factored_abs.abstraction.tables import rows_of, without_zeros
from factored_abs.arrays import Bools, Floats, Ints
from factored_abs.explicit import segments
from factored_abs.explicit.mdp import ExplicitMDP
from factored_abs.explicit.operators.operator import Operator
from factored_abs.jit import kernel, lean_kernel
from factored_abs.limits import memory_left, progress

Split = Callable[[Ints, Ints], Ints]
"""From the blocks, and the kind of each row of the operator, to finer blocks."""

_MOST_ENTRIES = 3e7
"""By default, no more probabilities between blocks are listed to check the result."""
_BYTES_AN_ENTRY = 80
_STEEP_PROBES, _STEEPNESS = 6, 60.0
_ROUNDS_BETWEEN_SEARCHES, _CHEAP_MATRIX = 24, 4
_PROBED = (
    "There are too many probabilities between blocks to list, so they were compared through random sums. "
    "A difference below about 1e-10 may have gone unseen."
)


def bisimulation(ground: Ground, most_entries: float = _MOST_ENTRIES) -> Partition:
    """States share a block if each action pays the same in them, and leads to each block as often."""
    mdp = ground.mdp
    rewards = levels(mdp.rewards, reward_noise(mdp.rewards))
    blocks = number_segments(np.zeros(mdp.size, np.int32), mdp.offsets, mdp.actions, rewards)
    refiner = _Refiner(
        mdp, blocks, lambda blocks, kinds: number_segments(blocks, mdp.offsets, kinds[mdp.rows])
    )
    return Partition(refiner.stable(most_entries), notes=refiner.notes)


def homomorphism(ground: Ground, most_entries: float = _MOST_ENTRIES) -> Partition:
    """The same once each state has renamed its actions: states need only have the same *set* of effects."""
    mdp = ground.mdp
    rewards = levels(mdp.rewards, reward_noise(mdp.rewards))
    cases = number(rewards, mdp.rows)
    first = firsts(cases)

    def effects(kinds: Ints) -> tuple[Ints, Ints, Ints]:
        return _sets(mdp.offsets, cases, number(rewards[first], kinds[mdp.rows[first]]))

    def split(blocks: Ints, kinds: Ints) -> Ints:
        return number_segments(blocks, *effects(kinds)[:2])

    blocks = split(np.zeros(mdp.size, np.int32), np.zeros(mdp.operator.shape[0], np.int32))
    refiner = _Refiner(mdp, blocks, split)
    return Partition(refiner.stable(most_entries), renaming=effects(refiner.kinds)[2], notes=refiner.notes)


class _Refiner:
    """Rows of one *kind* have not yet been told apart. Kinds and blocks only ever split, so this ends."""

    def __init__(self, mdp: ExplicitMDP, blocks: Ints, split: Split) -> None:
        self._mdp, self._blocks, self._split = mdp, blocks, split
        self.kinds: Ints = np.zeros(mdp.operator.shape[0], np.int32)
        self._rng = np.random.default_rng(0)
        self.notes: tuple[str, ...] = ()

    def stable(self, most_entries: float) -> Ints:
        operator = self._mdp.operator
        with progress("refining the blocks") as advance:
            for rounds in count(1):
                before = self._blocks
                self._probe(steepness=1.0, noise=NOISE)
                if not self._splits():
                    self._check(most_entries)
                    if not self._splits():
                        break
                is_due = rounds % _ROUNDS_BETWEEN_SEARCHES == 0
                if is_due and operator.entries <= _CHEAP_MATRIX * operator.cost:
                    self._split_by_distance(before)
                advance(1)
        return self._blocks

    def _splits(self) -> bool:
        before = self._blocks.max()
        self._blocks = self._split(self._blocks, self.kinds)
        return bool(self._blocks.max() > before)

    def _probe(self, steepness: float, noise: float) -> None:
        """The values are positive, so nothing cancels. Steep ones let a rare block outweigh the rest."""
        mdp, sizes = self._mdp, np.bincount(self._blocks)
        # A state that is alone in its block is settled. Rows that only such states use get a kind each.
        compared = np.zeros(len(self.kinds), np.bool_)
        compared[mdp.rows[np.repeat(sizes[self._blocks] > 1, np.diff(mdp.offsets))]] = True
        kinds: Ints = np.arange(len(compared), dtype=np.int32)
        if compared.any():
            values = np.exp(steepness * self._rng.random(len(sizes)))[self._blocks]
            means = mdp.operator.expect(values)[compared]
            numbers = levels(means, noise * means, self.kinds[compared])
            kinds[compared] = kinds[compared][firsts(numbers)][numbers]
            kinds = (np.cumsum(kinds == np.arange(len(kinds)), dtype=np.int32) - 1)[kinds]
        self.kinds = kinds

    def _check(self, most_entries: float) -> None:
        """Compare the rows of each kind entry by entry, unless there are too many probabilities."""
        self.notes = ()
        if self.kinds.max(initial=-1) + 1 == len(self.kinds):
            return
        rows, operator = self._mdp.operator.lump(self._blocks)
        if operator.entries > min(most_entries, memory_left() / _BYTES_AN_ENTRY):
            self.notes = (_PROBED,)
            for _ in range(_STEEP_PROBES):
                self._probe(_STEEPNESS, PROBABILITY_NOISE)
            return
        cases = number(self.kinds, rows)
        first = firsts(cases)
        self.kinds = number(self.kinds, _compared(operator, rows[first], self.kinds[first])[cases])

    def _split_by_distance(self, before: Ints) -> None:
        """Split by distance, since a long chain of states would take a round for each of them.

        Bisimilar states are equally far from any set of blocks, such as the small ones just split off.
        """
        from scipy.sparse import block_array, csr_array
        from scipy.sparse.csgraph import dijkstra

        mdp, blocks = self._mdp, self._blocks
        fresh = np.flatnonzero(2 * np.bincount(blocks)[blocks] <= np.bincount(before)[before])
        uses = csr_array((np.ones(len(mdp.rows)), mdp.rows, mdp.offsets), (mdp.size, len(self.kinds)))
        backwards = block_array([[None, mdp.operator.matrix().T], [uses.T, None]], format="csr")
        backwards.eliminate_zeros()
        distances = dijkstra(backwards.astype(np.float64), indices=fresh, unweighted=True, min_only=True)
        self._blocks = number(blocks, distances[: mdp.size])


def _compared(operator: Operator, rows: Ints, kinds: Ints) -> Ints:
    """Numbers that tell unequal rows of one kind apart."""
    numbers, leaders = np.zeros(len(rows), np.int32), rows[firsts(kinds)][kinds]
    if np.array_equal(rows, leaders):
        return numbers
    matrix = without_zeros(operator.matrix())
    differs = _differ(*rows_of(matrix), rows, leaders)
    mixed = np.flatnonzero(np.bincount(kinds, differs)[kinds])
    matrix = matrix[rows[mixed]]
    places = number(kinds[mixed][segments.owners(matrix.indptr)], matrix.indices)
    probabilities = levels(matrix.data, PROBABILITY_NOISE * matrix.data, places)
    numbers[mixed] = number_segments(kinds[mixed], matrix.indptr, probabilities)
    return numbers


@kernel
def _differ(offsets: Ints, targets: Ints, probabilities: Floats, rows: Ints, others: Ints) -> Bools:
    """Whether each of ``rows`` of a sparse matrix differs from that of ``others``, which has its shape."""
    differs = np.zeros(len(rows), np.bool_)
    for pair in range(len(rows)):
        start, stop = offsets[rows[pair]], offsets[rows[pair] + 1]
        shift = offsets[others[pair]] - start
        differs[pair] = offsets[others[pair] + 1] != stop + shift
        for i in range(start, start if differs[pair] else stop):
            if (
                targets[i] != targets[i + shift]
                or abs(probabilities[i] - probabilities[i + shift]) > PROBABILITY_NOISE * probabilities[i]
            ):
                differs[pair] = True
    return differs


@kernel
def _sets(offsets: Ints, cases: Ints, effects: Ints) -> tuple[Ints, Ints, Ints]:
    """Each state's distinct effects in order, as segments, and the place among them of each choice's.

    ``offsets`` is (states + 1), and ``cases`` (choices) index ``effects``.
    """
    ends, distinct = np.zeros(len(offsets), np.int64), np.empty(len(cases), np.int64)
    places, place_of = np.empty(len(cases), np.int32), np.full(len(effects), -1, np.int64)
    for state in range(len(offsets) - 1):
        start = stop = ends[state]
        for choice in range(offsets[state], offsets[state + 1]):
            effect = effects[cases[choice]]
            if place_of[effect] < start:
                place_of[effect], distinct[stop] = stop, effect
                stop += 1
        _sort(distinct, start, stop)
        for place in range(start, stop):
            place_of[distinct[place]] = place
        for choice in range(offsets[state], offsets[state + 1]):
            places[choice] = place_of[effects[cases[choice]]] - start
        ends[state + 1] = stop
    return ends, distinct[: ends[-1]], places


@lean_kernel
def _sort(items: Ints, start: int, stop: int) -> None:
    """By Shell's method, since numba's own sort allocates at each call."""
    gap = stop - start
    while gap > 1:
        gap = 1 if gap < 12 else gap // 3
        for place in range(start + gap, stop):
            item, at = items[place], place
            while at - gap >= start and items[at - gap] > item:
                items[at] = items[at - gap]
                at -= gap
            items[at] = item
