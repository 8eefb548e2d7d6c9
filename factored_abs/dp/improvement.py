"""Policy iteration over the *proper* policies: those that end the episode with probability 1.

Suppose that a proper policy is changed only where another choice is strictly better. If the new policy
can stay in some set of states for ever, it gains there on average, so the optimum is unbounded. If not,
it is proper and no worse anywhere. Once no choice is better by more than d, no proper policy can beat the
values by more than d for each step that it takes. The iteration goes on until d is mere rounding.
"""

from __future__ import annotations

from itertools import count

import numpy as np

from factored_abs.arrays import Bools, Floats, Ints
from factored_abs.dp.chain import NEGLIGIBLE, ROUNDING, AnyChain, Chain
from factored_abs.dp.graph import STOP, ChoiceGraph
from factored_abs.jit import kernel
from factored_abs.limits import checkpoint, progress

BALANCED = 1e-10
"""A cycle's rewards cancel if their sum is below this share of their sizes."""
_SWEEPS = 60
_QUIET_SWEEPS = 8
_ROUNDS_BEFORE_HEADING = 2
_HEADING_DISCOUNT = 1 - 1e-9


class UnboundedError(Exception):
    """A policy can come back to ``state`` for ever, and gains on average each time."""

    def __init__(self, state: int) -> None:
        self.state = state


class PolicyIteration:
    """A choice whose reward is minus infinity is never made. ``may_stop`` marks where ``STOP`` may be."""

    def __init__(self, graph: ChoiceGraph, rewards: Floats, may_stop: Bools) -> None:
        self.graph, self.rewards, self.may_stop = graph, rewards, may_stop
        self._margin = 4 * ROUNDING

    def optimise(self, policy: Ints, guess: Floats | None = None) -> tuple[Ints, Floats]:
        """The best proper policy and its values, from any proper policy."""
        values = self._evaluate(policy, guess)
        with progress("improving the policy") as advance:
            for rounds in count():
                proposal, estimate = policy.copy(), values.copy()
                if heading := rounds == _ROUNDS_BEFORE_HEADING:
                    self._head_for_best(proposal, estimate)
                self._improve(proposal, estimate)
                proposal = self._made_proper(proposal, policy)
                if np.array_equal(proposal, policy) and not heading:
                    break
                earlier, policy, values = values, proposal, self._evaluate(proposal, estimate)
                if (values - earlier).sum() <= 0:  # Rounding is breaking ties, and could do so for ever.
                    self._margin *= 2
                advance(1)
        return policy, values

    def advantages(self, values: Floats) -> Floats:
        """Each choice's Q-value less its state's value."""
        return np.asarray(self.rewards + self.graph.expect(values) - values[self.graph.owners])

    def chain(self, policy: Ints, discount: float = 1.0) -> AnyChain:
        return Chain(discount * self.graph.steps(policy))

    def _earnings(self, policy: Ints) -> Floats:
        return np.append(self.rewards, 0.0)[policy]

    def _evaluate(self, policy: Ints, guess: Floats | None) -> Floats:
        values = self.chain(policy).totals(self._earnings(policy), guess)
        return np.where(policy == STOP, 0.0, values)

    def _improve(self, policy: Ints, values: Floats) -> None:
        """Gauss-Seidel sweeps in both directions, which propagate a gain further than one backup does."""
        graph, floor = self.graph, NEGLIGIBLE * np.abs(values).max()
        problem = graph.offsets, *graph.rows, self.rewards, self.may_stop
        last = 0
        for sweep in range(_SWEEPS):
            checkpoint("improving the policy")
            if _sweep(*problem, sweep % 2 == 0, self._margin, floor, policy, values):
                last = sweep + _QUIET_SWEEPS
            elif sweep >= last:
                break

    def _head_for_best(self, policy: Ints, values: Floats) -> None:
        """Switch to the attractor of the best state wherever that earns more.

        Along a long stochastic chain, a gain shrinks below rounding before the sweeps carry it far.
        """
        allowed = np.isfinite(self.rewards)
        heading = self.graph.attractor(allowed, values == values.max())
        heading = np.where(heading == STOP, policy, heading)
        earned = self.chain(heading, _HEADING_DISCOUNT).totals(self._earnings(heading), precision=1e-12)
        better = earned > values + NEGLIGIBLE * np.abs(values)
        policy[better], values[better] = heading[better], earned[better]

    def _made_proper(self, policy: Ints, proper: Ints) -> Ints:
        """Undo the changes that close a cycle without gain, which only rounding or an attractor makes."""
        graph = self.graph
        while not graph.may_end.all():
            chosen = graph.chosen(policy)
            exits = (policy == STOP) | graph.states_with(chosen & graph.may_end)
            trapped = np.isinf(graph.distances(chosen, exits))
            if not trapped.any():
                break
            repeated, labels = graph.end_components(chosen & trapped[graph.owners])
            recurrent = graph.states_with(repeated)
            if (self.rewards[repeated] > 0).any():
                self._refuse_gain(np.where(recurrent, policy, STOP), labels)
            policy = np.where(recurrent, proper, policy)
        return policy

    def _refuse_gain(self, policy: Ints, labels: Ints) -> None:
        """Total the rewards of one round trip in each recurrent class, from its first state and back."""
        rewards = self._earnings(policy)
        if len(gainers := np.flatnonzero((rewards > 0) & ~np.isin(labels, labels[rewards < 0]))):
            raise UnboundedError(int(gainers[0]))
        anchors = np.unique(labels, return_index=True)[1]
        matrix = self.graph.steps(policy)
        matrix.data[np.isin(matrix.indices, anchors)] = 0
        trip = Chain(matrix)
        gains = trip.totals(rewards)[anchors] > BALANCED * trip.totals(np.abs(rewards))[anchors]
        if len(gainers := anchors[gains & (policy[anchors] != STOP)]):
            raise UnboundedError(int(gainers[0]))


@kernel
def _sweep(
    offsets: Ints,
    rows: Ints,
    targets: Ints,
    probabilities: Floats,
    rewards: Floats,
    may_stop: Bools,
    downward: bool,
    margin: float,
    floor: float,
    policy: Ints,
    values: Floats,
) -> int:
    """Back up each state in turn, and count the changes. A new choice must win by the relative margin.

    For S states and C choices: ``offsets`` (S + 1,) cuts the choices by state, and ``rows`` (C + 1,) cuts
    ``targets`` and ``probabilities`` by choice. ``rewards``: (C,). ``may_stop``, ``policy``,
    ``values``: (S,).
    """
    changes = 0
    for visit in range(len(values)):
        state = len(values) - 1 - visit if downward else visit
        current, highest, best = 0.0, -np.inf, STOP
        for choice in range(offsets[state], offsets[state + 1]):
            q = rewards[choice]
            for entry in range(rows[choice], rows[choice + 1]):
                q += probabilities[entry] * values[targets[entry]]
            if choice == policy[state]:
                current = q
            if q > highest:
                highest, best = q, choice
        noise = 0.0 if best == STOP else margin * (abs(highest) + abs(rewards[best]) + floor)
        if may_stop[state] and highest <= noise:
            current, best = 0.0, STOP
        elif highest > current + noise:
            current = highest
        else:
            best = policy[state]
        changes += best != policy[state]
        policy[state], values[state] = best, current
    return changes
