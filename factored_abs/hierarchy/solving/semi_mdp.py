"""The best child in each new state of a task, given what its children do.

At discount 1 the choice is among policies that end, as the caller is waiting. A goal comes before any
reward: where it can be reached with probability 1 only the choices that keep it so are made, and elsewhere
only those that make missing it least likely. Ties go to the first child, unless that would loop for ever.
"""

from __future__ import annotations

from dataclasses import replace
from functools import cached_property

import numpy as np

from factored_abs.arrays import Bools, Floats, Ints
from factored_abs.dp.graph import STOP, ChoiceGraph
from factored_abs.dp.greedy import near_best
from factored_abs.dp.implicit import graph_of, iteration_on
from factored_abs.dp.improvement import UnboundedError
from factored_abs.dp.undiscounted import almost_sure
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
        size = len(self.running)
        places = np.full(choices.operator.shape[1] + 1, size)  # The spare one makes sure of a last state.
        places[self.running] = np.arange(size)
        rows, operator = choices.operator.lump(places)
        lumped, offsets = (
            replace(choices, rows=rows[choices.rows], operator=operator),
            offsets_of(np.append(counts, 0)),
        )
        self._graph = graph_of(lumped.as_mdp(offsets, choices.rewards, discount=discount))
        self._outside = np.arange(size + 1) == size

    def avoiding(self, states: Bools) -> Choices:
        """The most choices that can be made for ever without meeting one of the states."""
        allowed = ~self._may_meet(states) & ~states[self.choices.states]
        return self.choices.among(self._structure.largest_closed(allowed, self._outside))

    def best(self, outside: Floats, risks: Floats | None = None, steps: Floats | None = None) -> Ints:
        """A choice for each running state. A task with a goal gives the ``risks``.

        Given the ``steps`` that each choice takes or leaves to other states, ties go to the quickest.
        """
        graph, allowed = self._graph, np.ones(len(self.choices.states), np.bool_)
        if risks is not None:
            allowed = self._safe(risks)
            if (unsure := ~graph.states_with(allowed)[graph.owners]).any():
                allowed |= unsure & self._optimal(-self._expected(risks), allowed | unsure, unit=1.0)
        tied = self._optimal(self.choices.rewards + self._expected(outside), allowed)
        if steps is not None:
            tied = self._optimal(-steps, tied)
        first = graph.first(tied)
        if self._discount < 1 and risks is None:
            return first[:-1]
        ends = np.isfinite(self._structure.distances(graph.chosen(first), self._outside))
        heading = self._structure.attractor(tied, ends)
        return np.where(ends | (heading == STOP), first, heading)[:-1]

    def values(self, policy: Ints, *outsides: Floats) -> list[Floats]:
        """The running states' values under a policy, for each set of outside values."""
        return self.totals(policy, *(self.choices.rewards + self._expected(o) for o in outsides))

    def risks(self, policy: Ints, risks: Floats) -> Floats:
        """The running states' risks under the best policy."""
        found = np.maximum(self.totals(policy, self._expected(risks))[0], _LEAST_RISK)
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
            optimal, values = iteration_on(graph, earned, self._outside).optimise(proper)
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
        safe = ~self._may_meet(risks > 0) & self._may_meet(np.ones(len(risks), np.bool_))
        return almost_sure(self._structure, safe, self._outside, may_end=False)

    def _may_meet(self, states: Bools) -> Bools:
        return self.choices.expect(states) > 0

    def _expected(self, outside: Floats) -> Floats:
        return self._discount * self.choices.expect(outside)

    def totals(self, policy: Ints, *rewards: Floats) -> list[Floats]:
        """What a policy collects in the running states, for each set of rewards of the choices."""
        chain = iteration_on(self._graph, self.choices.rewards, self._outside).chain(np.append(policy, STOP))
        return [chain.totals(np.append(some[policy], 0.0))[:-1] for some in rewards]

    @cached_property
    def _structure(self) -> ChoiceGraph:
        """For what can happen, which a discount of 0 would hide."""
        return self._graph if self._discount else graph_of(replace(self._graph.mdp, discount=1.0))
