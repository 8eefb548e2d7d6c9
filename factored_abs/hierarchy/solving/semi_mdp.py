"""The best child in each new state of a task, given what its children do.

At discount 1 the choice is among policies that end, as the caller is waiting. Ties go to the first child,
except where that would go round for ever at no cost.
"""

from __future__ import annotations

import numpy as np
from scipy.sparse import csr_array

from factored_abs.arrays import Bools, Floats, Ints
from factored_abs.explicit.mdp import ExplicitMDP
from factored_abs.explicit.segments import offsets_of
from factored_abs.hierarchy.solving.search import Choices
from factored_abs.solvers.dp.chain import ROUNDING, Chain
from factored_abs.solvers.dp.graph import STOP, ChoiceGraph
from factored_abs.solvers.dp.improvement import PolicyIteration, UnboundedError

TIE = 1e-9
"""A child within this much of the best is as good."""


class EndlessError(Exception):
    def __init__(self, state: int, fault: str) -> None:
        self.state, self.fault = state, fault


class SemiMDP:
    """The states that have choices, and a last one for all others. To go there earns the other's value."""

    def __init__(self, choices: Choices, discount: float) -> None:
        self._choices, self._discount = choices, discount
        self.running, counts = np.unique(choices.states, return_counts=True)
        weights, size = choices.weights, len(self.running)
        places = np.full(weights.shape[1], size)
        places[self.running] = np.arange(size)
        matrix = csr_array(
            (weights.data, places[weights.indices], weights.indptr), (weights.shape[0], size + 1), copy=True
        )
        matrix.sum_duplicates()
        offsets, starts = offsets_of(np.append(counts, 0)), np.array([size])
        self._graph = ChoiceGraph(
            ExplicitMDP.from_arrays(
                offsets, choices.moves, choices.rewards, matrix, starts, discount=discount
            )
        )
        self._outside = np.arange(size + 1) == size

    def best(self, outside: Floats) -> Ints:
        """A choice for each running state. ``outside`` has the other states' values, and 0 for these."""
        graph, rewards = self._graph, self._rewards(outside)
        proper = self._ending(np.ones(len(rewards), np.bool_), self._outside)
        if (trapped := (proper == STOP) & ~self._outside).any():
            raise EndlessError(self.running[trapped.argmax()], "cannot end")
        try:
            optimal, values = PolicyIteration(graph, rewards, self._outside).optimise(proper)
        except UnboundedError as cycle:
            raise EndlessError(self.running[cycle.state], "gains by never ending") from None
        q_values = rewards + graph.expect(values)
        highest = graph.best(q_values)[0][graph.owners]
        tied = (q_values >= highest - TIE - 8 * ROUNDING * np.abs(highest)) | graph.chosen(optimal)
        first = graph.first(tied)
        ends = self._outside | (self._ending(graph.chosen(first), self._outside) != STOP)
        return np.where(ends, first, self._ending(tied, ends))[:-1]

    def evaluate(self, policy: Ints, *outsides: Floats) -> list[Floats]:
        """The running states' values under a policy, for each set of outside values."""
        chain = Chain(self._graph.matrix[policy][:, :-1])
        return [chain.totals(self._rewards(outside)[policy]) for outside in outsides]

    def _rewards(self, outside: Floats) -> Floats:
        rewards: Floats = self._choices.rewards + self._discount * (self._choices.weights @ outside)
        return rewards

    def _ending(self, allowed: Bools, targets: Bools) -> Ints:
        """Allowed choices that head for the targets, or ``STOP``. With a discount, any choices will do."""
        return self._graph.first(allowed) if self._discount < 1 else self._graph.attractor(allowed, targets)
