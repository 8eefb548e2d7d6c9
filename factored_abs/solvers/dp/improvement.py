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
from factored_abs.jit import kernel
from factored_abs.limits import checkpoint, progress
from factored_abs.solvers.dp.chain import NEGLIGIBLE, ROUNDING, AnyChain, Chain
from factored_abs.solvers.dp.graph import STOP, ChoiceGraph

BALANCED = 1e-10
"""A cycle's rewards cancel if their sum is below this share of their sizes."""
_SWEEPS = 60
_QUIET_SWEEPS = 8
_ROUNDS_BEFORE_LEAP = 2
_LEAP_DISCOUNT = 1 - 1e-9


class UnboundedError(Exception):
    """A policy can come back to ``state`` for ever, and gains on average each time."""

    def __init__(self, state: int) -> None:
        self.state = state


class PolicyIteration:
    """A choice whose reward is minus infinity is never made. The policy may stop in the ``havens``."""

    def __init__(self, graph: ChoiceGraph, rewards: Floats, havens: Bools) -> None:
        self.graph, self.rewards, self.havens = graph, rewards, havens
        self._margin = 4 * ROUNDING

    def optimise(self, policy: Ints, guess: Floats | None = None) -> tuple[Ints, Floats]:
        """The best proper policy and its values, from any proper policy."""
        values = self._evaluate(policy, guess)
        with progress("improving the policy") as advance:
            for rounds in count():
                proposal, hoped = policy.copy(), values.copy()
                if leaping := rounds == _ROUNDS_BEFORE_LEAP:
                    self._leap(proposal, hoped)
                self._improve(proposal, hoped)
                proposal = self._made_proper(proposal, policy)
                if np.array_equal(proposal, policy) and not leaping:
                    break
                earlier, policy, values = values, proposal, self._evaluate(proposal, hoped)
                if (values - earlier).sum() <= 0:  # Rounding is breaking ties, and could do so for ever.
                    self._margin *= 2
                advance(1)
        return policy, values

    def advantages(self, values: Floats) -> Floats:
        """How much more each choice promises than its state's value."""
        return np.asarray(self.rewards + self.graph.expect(values) - values[self.graph.owners])

    def chain(self, policy: Ints, discount: float = 1.0) -> AnyChain:
        return Chain(discount * self.graph.steps(policy))

    def _earnings(self, policy: Ints) -> Floats:
        return np.append(self.rewards, 0.0)[policy]

    def _evaluate(self, policy: Ints, guess: Floats | None) -> Floats:
        values = self.chain(policy).totals(self._earnings(policy), guess)
        return np.where(policy == STOP, 0.0, values)

    def _improve(self, policy: Ints, values: Floats) -> None:
        """Sweep down and up in place, which carries good news much further than one step."""
        graph, floor = self.graph, NEGLIGIBLE * np.abs(values).max()
        problem = graph.offsets, *graph.rows, self.rewards, self.havens
        last = 0
        for sweep in range(_SWEEPS):
            checkpoint("improving the policy")
            if _sweep(*problem, sweep % 2 == 0, self._margin, floor, policy, values):
                last = sweep + _QUIET_SWEEPS
            elif sweep >= last:
                break

    def _leap(self, policy: Ints, values: Floats) -> None:
        """Head for the best state wherever that is better. Down a long, slippery corridor, news fades."""
        allowed = np.isfinite(self.rewards)
        heading = self.graph.toward(allowed, values == values.max())
        heading = np.where(heading == STOP, policy, heading)
        promised = self.chain(heading, _LEAP_DISCOUNT).totals(self._earnings(heading), precision=1e-12)
        better = promised > values + NEGLIGIBLE * np.abs(values)
        policy[better], values[better] = heading[better], promised[better]

    def _made_proper(self, policy: Ints, proper: Ints) -> Ints:
        """Undo the changes that close a cycle without gain, which only rounding or a leap can make."""
        graph = self.graph
        while not graph.leaks.all():
            chosen = graph.chosen(policy)
            exits = (policy == STOP) | graph.states_with(chosen & graph.leaks)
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
        homes = np.unique(labels, return_index=True)[1]
        matrix = self.graph.steps(policy)
        matrix.data[np.isin(matrix.indices, homes)] = 0
        trip = Chain(matrix)
        gains = trip.totals(rewards)[homes] > BALANCED * trip.totals(np.abs(rewards))[homes]
        if len(gainers := homes[gains & (policy[homes] != STOP)]):
            raise UnboundedError(int(gainers[0]))


@kernel
def _sweep(
    offsets: Ints,
    rows: Ints,
    targets: Ints,
    probabilities: Floats,
    rewards: Floats,
    havens: Bools,
    downward: bool,
    margin: float,
    floor: float,
    policy: Ints,
    values: Floats,
) -> int:
    """Back up each state in turn, and count the changes. A new choice must win by the relative margin."""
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
        if havens[state] and highest <= noise:
            current, best = 0.0, STOP
        elif highest > current + noise:
            current = highest
        else:
            best = policy[state]
        changes += best != policy[state]
        policy[state], values[state] = best, current
    return changes
