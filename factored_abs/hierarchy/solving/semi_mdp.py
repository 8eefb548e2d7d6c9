"""The best child in each new state of a task, given what its children do.

At discount 1 the choice is among policies that end, as the caller is waiting. A goal comes before any
reward: where it can be reached with probability 1 only the choices that keep it so are made, and elsewhere
only those that make missing it least likely. Ties go to the first child, unless that would loop for ever.
"""

from __future__ import annotations

from dataclasses import replace
from functools import cached_property

import numpy as np
from scipy.sparse import csr_array

from factored_abs.arrays import Bools, Floats, Ints
from factored_abs.dp.chain import Chain
from factored_abs.dp.graph import STOP, ChoiceGraph
from factored_abs.dp.greedy import near_best
from factored_abs.dp.improvement import PolicyIteration, UnboundedError
from factored_abs.dp.undiscounted import almost_sure
from factored_abs.explicit.mdp import ExplicitMDP
from factored_abs.explicit.segments import offsets_of
from factored_abs.hierarchy.solving.search import Choices

_LEAST_RISK = 1e-300
_NOTABLE_RISK = 1e-3


class EndlessError(Exception):
    """``state`` shows the fault, and none of ``states`` is safe from it."""

    def __init__(self, state: int, fault: str, states: Ints) -> None:
        self.state, self.fault, self.states = state, fault, states


class SemiMDP:
    """The states that have choices, and a last one for all others. To go there earns the other's value.

    An argument ``outside`` or ``risks`` has an entry for every state of the task, which is 0 for those that
    have choices. A *risk* is the discounted probability of missing the goal, and is 0 only if it is sure.
    """

    def __init__(self, choices: Choices, discount: float) -> None:
        self.choices, self._discount = choices, discount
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

    def avoiding(self, states: Bools) -> Choices:
        """The most choices that can be made for ever without meeting one of the states."""
        allowed = ~self._may_meet(states) & ~states[self.choices.states]
        return self.choices.among(self._structure.largest_closed(allowed, self._outside))

    def best(self, outside: Floats, risks: Floats | None = None) -> Ints:
        """A choice for each running state. A task with a goal gives the ``risks``."""
        graph, allowed = self._graph, np.ones(len(self.choices.states), np.bool_)
        if risks is not None:
            allowed = self._safe(risks)
            if (unsure := ~graph.states_with(allowed)[graph.owners]).any():
                allowed |= unsure & self._optimal(-self._expected(risks), allowed | unsure, unit=1.0)
        tied = self._optimal(self.choices.rewards + self._expected(outside), allowed)
        first = graph.first(tied)
        if self._discount < 1 and risks is None:
            return first[:-1]
        ends = np.isfinite(self._structure.distances(graph.chosen(first), self._outside))
        heading = self._structure.attractor(tied, ends)
        return np.where(ends | (heading == STOP), first, heading)[:-1]

    def values(self, policy: Ints, *outsides: Floats) -> list[Floats]:
        """The running states' values under a policy, for each set of outside values."""
        chain = self._chain(policy)
        return [chain.totals((self.choices.rewards + self._expected(o))[policy]) for o in outsides]

    def risks(self, policy: Ints, risks: Floats) -> Floats:
        """The running states' risks under the best policy."""
        found = np.maximum(self._chain(policy).totals(self._expected(risks)[policy]), _LEAST_RISK)
        return np.where(self._safe(risks)[policy], 0.0, found)

    def sufficient_penalty(self, values: Floats, risks: Floats) -> float:
        """The least charge for missing the goal at which no riskier choice pays. All states are solved."""
        states = self.choices.states
        gains = self.choices.rewards + self._expected(values) - values[states]
        added = self._expected(risks) - risks[states]
        counted = added > np.where(risks[states] > 0, _NOTABLE_RISK, np.sqrt(_LEAST_RISK))
        return float((gains[counted] / added[counted]).max(initial=0))

    def _optimal(self, rewards: Floats, allowed: Bools, unit: float = 0.0) -> Bools:
        """The allowed choices that tie with the best. Differences count against at least ``unit``."""
        graph = self._graph
        proper = graph.first(allowed) if self._discount < 1 else graph.attractor(allowed, self._outside)
        if len(trapped := self.running[(proper == STOP)[:-1]]):
            raise EndlessError(trapped[0], "cannot end", trapped)
        earned = np.where(allowed, rewards, -np.inf)
        try:
            optimal, values = PolicyIteration(graph, earned, self._outside).optimise(proper)
        except UnboundedError as cycle:
            tempted = np.isfinite(graph.distances(allowed, np.arange(graph.size) == cycle.state))
            fault = "gains by never ending"
            raise EndlessError(self.running[cycle.state], fault, self.running[tempted[:-1]]) from None
        q_values = earned + graph.expect(values)
        # A child's own reward is known to fewer digits than a sum is: it may come from a linear solve.
        own = unit or 100 * np.minimum(np.abs(self.choices.rewards), np.abs(q_values))
        sizes = np.abs(rewards) + graph.expect(np.abs(values)) + own
        return allowed & near_best(graph.offsets, q_values, sizes=sizes) | graph.chosen(optimal)

    def _safe(self, risks: Floats) -> Bools:
        """The choices after which the goal can still be reached with probability 1."""
        safe = ~self._may_meet(risks > 0) & (np.diff(self.choices.weights.indptr) > 0)
        return almost_sure(self._structure, safe, self._outside, may_end=False)

    def _may_meet(self, states: Bools) -> Bools:
        return np.asarray(self.choices.weights @ states.astype(float) > 0)

    def _expected(self, outside: Floats) -> Floats:
        return np.asarray(self._discount * (self.choices.weights @ outside))

    def _chain(self, policy: Ints) -> Chain:
        return Chain(self._graph.matrix[policy][:, :-1])

    @cached_property
    def _structure(self) -> ChoiceGraph:
        """For what can happen, which a discount of 0 would hide."""
        return self._graph if self._discount else ChoiceGraph(replace(self._graph.mdp, discount=1.0))
