"""Qualitative analysis of an explicit MDP: closed sub-MDPs, attractors and end components.

Sets of states and sets of choices are boolean arrays.
"""

from __future__ import annotations

from functools import cached_property

import numpy as np
from scipy.sparse import csr_array

from factored_abs.arrays import Bools, Floats, Ints
from factored_abs.dp import greedy
from factored_abs.explicit import segments
from factored_abs.explicit.mdp import ExplicitMDP
from factored_abs.jit import kernel
from factored_abs.limits import checkpoint, reserve

STOP = -1
"""In a policy, which gives each state a choice: the episode ends here, at no reward."""
_LEAST_END_PROBABILITY = 1e-9


class ChoiceGraph:
    """The MDP's discount counts as a probability that the episode ends."""

    def __init__(self, mdp: ExplicitMDP) -> None:
        reserve(60 * len(mdp.rows) + 200 * mdp.size, "policy iteration")
        self.mdp, self.size, self.offsets = mdp, mdp.size, mdp.offsets
        self.owners = segments.owners(mdp.offsets)
        self.may_end: Bools = (self.expect(np.ones(mdp.size)) < 1 - _LEAST_END_PROBABILITY) | (
            mdp.discount < 1
        )
        """The choices whose probabilities sum to less than 1, so that they may end the episode."""

    def expect(self, values: Floats) -> Floats:
        return self.mdp.discount * self.mdp.expect(values)

    @cached_property
    def matrix(self) -> csr_array:
        matrix = self.mdp.matrix()
        matrix.data = matrix.data * self.mdp.discount
        matrix.eliminate_zeros()
        return matrix

    @cached_property
    def loops(self) -> Bools:
        """The choices that only lead back to their own state."""
        loops: Bools = (np.diff(self.matrix.indptr) == 1) & ~self.may_end
        loops[loops] = self.matrix.indices[self.matrix.indptr[:-1][loops]] == self.owners[loops]
        return loops

    def states_with(self, choices: Bools) -> Bools:
        states = np.zeros(self.size, np.bool_)
        states[self.owners[choices]] = True
        return states

    def chosen(self, policy: Ints) -> Bools:
        choices = np.zeros(len(self.owners), np.bool_)
        choices[policy[policy != STOP]] = True
        return choices

    def first(self, choices: Bools) -> Ints:
        """The policy that takes each state's first of these choices, and stops where it has none."""
        return greedy.first(self.offsets, choices)

    def steps(self, policy: Ints) -> csr_array:
        """The policy's transition matrix."""
        acting = policy != STOP
        rows = self.matrix[policy[acting]]
        offsets = rows.indptr[np.append(0, acting.cumsum())]
        return csr_array((rows.data, rows.indices, offsets), shape=(self.size, self.size))

    def best(self, scores: Floats) -> tuple[Floats, Ints]:
        """Each state's highest score of a choice, and the first choice that has it."""
        highest = greedy.highest(self.offsets, scores, empty=-np.inf)
        return highest, self.first(scores == highest[self.owners])

    def largest_closed(self, choices: Bools, may_stop: Bools | None = None) -> Bools:
        """The largest closed sub-MDP: its choices lead only to its own states and to ``may_stop``."""
        counts = np.bincount(self.owners[choices], minlength=self.size) + (
            0 if may_stop is None else may_stop
        )
        remaining = choices.copy()
        _remove_leaving(*self._predecessors, self.owners, counts, remaining)
        return remaining

    def distances(self, choices: Bools, targets: Bools) -> Floats:
        """The fewest steps in which these choices may reach a target, or infinity."""
        distances = np.where(targets, 0.0, np.inf)
        _search(*self._predecessors, self.owners, choices, distances)
        return distances

    def attractor(self, choices: Bools, targets: Bools) -> Ints:
        """The attractor policy: it may reach a target wherever these choices may, and else stops."""
        distances = self.distances(choices, targets)
        policy = np.full(self.size, STOP)
        _closest_choices(self.owners, *self.rows, choices, distances, policy)
        return policy

    def end_components_with(self, wanted: Bools, choices: Bools) -> Bools:
        """A subset of the choices that holds each end component with a wanted choice; empty if none."""
        choices = self.largest_closed(choices & ~self.may_end)
        if (choices & wanted).any():
            choices = self.end_components(choices)[0]
        return choices & (choices & wanted).any()

    def end_components(self, choices: Bools) -> tuple[Bools, Ints]:
        """The choices of the maximal end components, and each state's component."""
        from scipy.sparse.csgraph import connected_components

        # A self-loop is always an end component. Leaving it out lets one pass remove more states.
        inner = self.largest_closed(choices & ~self.may_end & ~self.loops)
        labels: Ints = np.arange(self.size)
        while inner.any():
            checkpoint("finding cycles")
            numbers = np.flatnonzero(inner)
            rows = self.matrix[numbers]
            entries = numbers[segments.owners(rows.indptr)]
            sources = self.owners[entries]
            edges = csr_array((rows.data, (sources, rows.indices)), shape=(self.size, self.size))
            labels = connected_components(edges, connection="strong")[1]
            leaving = entries[labels[sources] != labels[rows.indices]]
            if not len(leaving):
                return inner | (choices & self.loops), labels
            inner[leaving] = False
            inner = self.largest_closed(inner)
        return choices & self.loops, np.arange(self.size)

    @cached_property
    def rows(self) -> tuple[Ints, Ints, Floats]:
        return unsigned_rows(self.matrix)

    @cached_property
    def _predecessors(self) -> tuple[Ints, Ints]:
        """For each state, as segments, the choices that may lead to it."""
        columns = self.matrix.tocsc()
        return columns.indptr.astype(np.int64), columns.indices.astype(np.int32)


def unsigned_rows(matrix: csr_array) -> tuple[Ints, Ints, Floats]:
    """Offsets, targets and probabilities for a kernel, where an unsigned index needs no test for its sign."""
    return matrix.indptr.astype(np.uint64), matrix.indices.astype(np.uint32), matrix.data


@kernel
def _remove_leaving(offsets: Ints, predecessors: Ints, owners: Ints, counts: Ints, remaining: Bools) -> None:
    """Remove the choices that may lead to a state whose count is zero, which lowers other counts.

    For S states and C choices: ``offsets`` (S + 1,) cuts ``predecessors`` by state, ``counts`` is (S,),
    and ``owners`` and ``remaining`` are (C,).
    """
    emptied = [state for state in range(len(counts)) if counts[state] == 0]
    while emptied:
        state = emptied.pop()
        for choice in predecessors[offsets[state] : offsets[state + 1]]:
            if remaining[choice]:
                remaining[choice] = False
                counts[owners[choice]] -= 1
                if counts[owners[choice]] == 0:
                    emptied.append(owners[choice])


@kernel
def _search(offsets: Ints, predecessors: Ints, owners: Ints, allowed: Bools, distances: Floats) -> None:
    """Breadth first and backwards, from the states at distance zero.

    ``offsets`` (S + 1,) cuts ``predecessors`` by state. ``owners``, ``allowed``: (C,). ``distances``: (S,).
    """
    queue = [state for state in range(len(distances)) if distances[state] == 0]
    for state in queue:
        for choice in predecessors[offsets[state] : offsets[state + 1]]:
            if allowed[choice] and distances[owners[choice]] == np.inf:
                distances[owners[choice]] = distances[state] + 1
                queue.append(owners[choice])


@kernel
def _closest_choices(
    owners: Ints,
    rows: Ints,
    targets: Ints,
    probabilities: Floats,
    allowed: Bools,
    distances: Floats,
    policy: Ints,
) -> None:
    """Of the choices that may get closer, take the one that gets closest on average.

    ``rows`` (C + 1,) cuts ``targets`` and ``probabilities`` by choice. ``owners``, ``allowed``: (C,).
    ``distances``, ``policy``: (S,).
    """
    lowest = np.inf
    for choice, state in enumerate(owners):
        nearest, mean = np.inf, 0.0
        for entry in range(rows[choice], rows[choice + 1]):
            nearest = min(nearest, distances[targets[entry]])
            mean += probabilities[entry] * min(distances[targets[entry]], len(distances))
        if allowed[choice] and nearest < distances[state] and (policy[state] == STOP or mean < lowest):
            policy[state], lowest = choice, mean
