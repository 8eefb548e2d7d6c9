"""The uncertainty sets whose elements are the members of a block."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np

from factored_abs.abstraction.aggregation import Abstraction
from factored_abs.abstraction.concepts import Concept, Outcomes
from factored_abs.abstraction.dynamics.iteration import iterate
from factored_abs.abstraction.plans import Memoryless
from factored_abs.abstraction.tables import table_like
from factored_abs.arrays import Floats, Ints
from factored_abs.dp.greedy import greedy
from factored_abs.dp.optimum import Optimum
from factored_abs.explicit import segments
from factored_abs.explicit.mdp import ExplicitMDP
from factored_abs.explicit.operators.operator import Composition, SparseOperator
from factored_abs.jit import kernel


@dataclass(frozen=True, eq=False)
class Solved:
    """The value from the starts, within ``error``; each block's value; and the greedy policy."""

    value: float
    error: float
    values: Floats
    plan: Memoryless


class Dynamics(ABC):
    """The set from which nature picks what a block does, as a Bellman operator on the values of blocks."""

    def __init__(self, abstraction: Abstraction) -> None:
        self.abstraction, self.lumping = abstraction, abstraction.lumping
        self._solved: dict[Concept, Solved] = {}

    def __getstate__(self) -> dict[str, Any]:
        """The cache is keyed by functions, which need not be picklable."""
        return vars(self) | {"_solved": {}}

    @abstractmethod
    def backup(self, concept: Concept, values: Floats) -> tuple[Floats, Ints]:
        """The values of the blocks with one more step left, and the planner's picks."""

    @abstractmethod
    def lift(self, picks: Ints) -> Ints:
        """The choice that each state makes under those picks, counted from its first."""

    def solve(self, concept: Concept) -> Solved:
        if concept not in self._solved:
            starts = self.abstraction.starts
            values, error, picks = iterate(partial(self.backup, concept), starts, self.abstraction)
            self._solved[concept] = Solved(float(starts @ values), error, values, self.plan(picks))
        return self._solved[concept]

    def plan(self, picks: Sequence[Ints]) -> Memoryless:
        """From the planner's picks with 1, 2, ... steps left."""
        return Memoryless(self.abstraction.mdp, picks, self.lift)

    @cached_property
    def member_weights(self) -> Floats:
        return np.bincount(self.lumping.member_of, self.abstraction.weights).astype(np.float64)

    def _q_values(self, rewards: Floats, rows: Ints, values: Floats) -> Floats:
        return _add_means(rewards, rows, self.lumping.operator.expect(self.abstraction.mdp.discount * values))


class Game(Dynamics):
    """Nature picks a member first and the planner sees it, so the policy reads the ground state."""

    def backup(self, concept: Concept, values: Floats) -> tuple[Floats, Ints]:
        lumping = self.lumping
        best, picks = greedy(lumping.offsets, self._q_values(lumping.rewards, lumping.rows, values))
        return concept(_Listed(best, lumping.members, lambda: self.member_weights)), picks

    def lift(self, picks: Ints) -> Ints:
        return picks[self.lumping.member_of]

    def weighted(self) -> ExplicitMDP:
        """The MDP over the members, in which nature draws the next block's member by weight."""
        lumping, weights = self.lumping, self.member_weights
        draws = SparseOperator(lumping.members, np.arange(len(weights)), weights, len(weights))
        start = self.abstraction.starts[segments.owners(lumping.members)] * weights
        choices = lumping.offsets, lumping.actions, lumping.rewards, lumping.rows
        return table_like(self.abstraction.mdp, *choices, Composition(lumping.operator, draws), start)

    def picks_from(self, optimum: Optimum) -> Ints:
        return optimum.picks[0]


class Members(Dynamics):
    """The planner commits to an action, and then nature picks a member, afresh at each step.

    A *pair* is a block with an action that some member has. Block b has the pairs ``offsets[b]:offsets[b +
    1]``, in order of action, and pair p has the members' ``choices[options[p]:options[p + 1]]``.
    """

    def __init__(self, abstraction: Abstraction) -> None:
        super().__init__(abstraction)
        lumping = self.lumping
        self.offsets, self.options, self.choices, self.members = _by_pair(
            lumping.members, lumping.offsets, lumping.actions.astype(np.int32)
        )
        self.blocks = segments.owners(self.offsets)
        self.actions = lumping.actions[self.choices[self.options[:-1]]]
        self.rewards, self.rows = lumping.rewards[self.choices], lumping.rows[self.choices]
        self.common = np.diff(self.options) == np.diff(lumping.members)[self.blocks]
        """For each pair, whether its action is legal in every member."""
        self.barrier = np.where(self.common, 0.0, -np.inf)

    def option_values(self, values: Floats) -> Floats:
        """q(s, a) for each member of each pair."""
        return self._q_values(self.rewards, self.rows, values)

    def outcomes(self, values: Floats) -> Outcomes:
        """The uncertainty set of each pair. A subclass may put another in its place."""
        return _Listed(self.option_values(values), self.options, lambda: self._option_weights, self.barrier)

    def backup(self, concept: Concept, values: Floats) -> tuple[Floats, Ints]:
        return greedy(self.offsets, concept(self.outcomes(values)))

    def lift(self, picks: Ints) -> Ints:
        """A member that lacks its block's action, as it may under optimism, takes its own first."""
        pairs = self.picked(picks)
        _, options = segments.spans(self.options[pairs], self.options[pairs + 1])
        members, lifted = self.members[options], np.zeros(len(self.lumping.states), np.int32)
        lifted[members] = self.choices[options] - self.lumping.offsets[members]
        return lifted[self.lumping.member_of]

    def picked(self, picks: Ints) -> Ints:
        """The pair of each block that has not ended."""
        return (self.offsets[:-1] + picks)[np.diff(self.offsets) > 0]

    def weighted(self) -> ExplicitMDP:
        """The MDP over the blocks, in which nature draws the member by weight. It has the common pairs."""
        operator, pairs = self.lumping.operator, np.flatnonzero(self.common)
        mixtures = SparseOperator(self.options, self.rows, self._option_weights, operator.shape[0])
        rewards = _means(self.rewards, self.options, self._option_weights)[pairs]
        choices = pairs.searchsorted(self.offsets), self.actions[pairs], rewards, pairs
        return table_like(
            self.abstraction.mdp, *choices, Composition(mixtures, operator), self.abstraction.starts
        )

    def picks_from(self, optimum: Optimum) -> Ints:
        """The planner's picks, given a stationary optimum of ``weighted``."""
        pairs: Ints = np.append(optimum.mdp.rows, -1)[optimum.choices()]
        return np.asarray(np.maximum(pairs - self.offsets[:-1], 0))

    @cached_property
    def _option_weights(self) -> Floats:
        return self.member_weights[self.members]


@dataclass(frozen=True, eq=False)
class _Listed:
    """Outcomes that are listed one by one, a segment for each of nature's turns."""

    values: Floats
    offsets: Ints
    weights: Callable[[], Floats]
    barrier: Floats | float = 0.0

    @property
    def worst(self) -> Floats:
        return extremes(self.values, self.offsets, -1.0) + self.barrier

    @property
    def mean(self) -> Floats:
        return _means(self.values, self.offsets, self.weights()) + self.barrier

    @property
    def best(self) -> Floats:
        return extremes(self.values, self.offsets, 1.0)


@kernel
def _by_pair(members: Ints, offsets: Ints, actions: Ints) -> tuple[Ints, Ints, Ints, Ints]:
    """Sort each block's choices by action, as ``Members`` holds them.

    Takes ``members`` (blocks + 1), ``offsets`` (members + 1) and ``actions`` (choices). Gives the offsets of
    pairs (blocks + 1) and of options (pairs + 1), and each option's choice and member (choices).
    """
    pairs, options = np.zeros(len(members), np.int64), np.zeros(len(actions) + 1, np.int64)
    choices, owners = np.empty(len(actions), np.int32), np.empty(len(actions), np.int32)
    counts = np.zeros(actions.max() + 1 if len(actions) else 0, np.int64)
    free, present = counts.copy(), counts.copy()
    for block in range(len(members) - 1):
        found = 0
        for action in actions[offsets[members[block]] : offsets[members[block + 1]]]:
            if not counts[action]:
                present[found] = action
                found += 1
            counts[action] += 1
        pairs[block + 1] = pairs[block] + found
        for pair, action in enumerate(np.sort(present[:found]), pairs[block]):
            free[action], options[pair + 1] = options[pair], options[pair] + counts[action]
            counts[action] = 0
        for member in range(members[block], members[block + 1]):
            for choice in range(offsets[member], offsets[member + 1]):
                choices[free[actions[choice]]], owners[free[actions[choice]]] = choice, member
                free[actions[choice]] += 1
    return pairs, options[: pairs[-1] + 1].copy(), choices, owners


@kernel
def extremes(values: Floats, offsets: Ints, sign: float) -> Floats:
    """Each segment's highest value, or with a negative sign its lowest. ``offsets`` is (segments + 1)."""
    found = np.empty(len(offsets) - 1)
    for segment in range(len(found)):
        highest = -np.inf
        for place in range(offsets[segment], offsets[segment + 1]):
            highest = max(highest, sign * values[place])
        found[segment] = sign * highest
    return found


@kernel
def _means(values: Floats, offsets: Ints, weights: Floats) -> Floats:
    """Each segment's weighted sum. ``values`` and ``weights`` have one shape."""
    means = np.zeros(len(offsets) - 1)
    for segment in range(len(means)):
        for place in range(offsets[segment], offsets[segment + 1]):
            means[segment] += weights[place] * values[place]
    return means


@kernel
def _add_means(rewards: Floats, rows: Ints, means: Floats) -> Floats:
    """``rewards + means[rows]`` in one pass; ``rewards`` and ``rows`` are (choices)."""
    q_values = np.empty(len(rows))
    for choice in range(len(rows)):
        q_values[choice] = rewards[choice] + means[rows[choice]]
    return q_values
