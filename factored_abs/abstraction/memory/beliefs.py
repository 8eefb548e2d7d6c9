"""The abstract POMDP of Bai, Srivastava and Russell, in which the agent observes the block.

A *belief* is a distribution over the states of one block. Its optimal value is the most that any policy
can earn that sees only blocks. An action may be taken only if it is legal wherever the agent may be.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import csr_array, vstack

from factored_abs.abstraction.aggregation import Abstraction
from factored_abs.abstraction.budget import STORING, TooCostlyError, sweeps
from factored_abs.abstraction.grouping import firsts, grouped, keys_of, number, rounded
from factored_abs.abstraction.plans import Memoryless, WithMemory
from factored_abs.abstraction.tables import choices_in, table_like
from factored_abs.arrays import Floats, Ints
from factored_abs.explicit import segments
from factored_abs.explicit.mdp import ExplicitMDP
from factored_abs.explicit.operators.operator import SparseOperator
from factored_abs.explicit.table import first_places
from factored_abs.limits import reserve
from factored_abs.policies.controller import FiniteStateController

_MULTIPLYING, _A_BELIEF, _A_LAYER = 4, 1000, 500_000
"""Costs: of a term of a product of sparse matrices, of naming a belief, and of a round of library calls."""
_WORTH_RESERVING = 1 << 18
_MOST_ENTRIES = 25_000_000
"""Of all the beliefs of a belief MDP, which then take over a gigabyte."""


class Options(NamedTuple):
    """The actions that some beliefs may take, in order of belief and then of action."""

    owners: Ints
    actions: Ints
    choices: csr_array
    """For each option, the probability of each ground choice."""


class Observations(NamedTuple):
    """The blocks that some distributions over states may show, and the belief that each then leaves."""

    owners: Ints
    blocks: Ints
    probabilities: Floats
    beliefs: csr_array


class Filter:
    """Bayes' rule on many beliefs at once, each a row of a sparse matrix over the states."""

    def __init__(self, abstraction: Abstraction, capacity: float = math.inf) -> None:
        """The beliefs that it finds may have ``capacity`` entries between them."""
        self._capacity = capacity
        self.abstraction, self.mdp, self.matrix = abstraction, abstraction.mdp, abstraction.transitions()

    def start(self) -> Observations:
        weights, starts = self.mdp.start_weights, self.mdp.starts
        return self._observe(csr_array((weights, (0 * starts, starts)), shape=(1, self.mdp.size)))

    def options(self, beliefs: csr_array) -> Options:
        mdp, states = self.mdp, beliefs.indices
        self._make_room((mdp.offsets[states + 1] - mdp.offsets[states]).sum(), beliefs)
        offsets, choices = choices_in(mdp, states)
        entries = segments.owners(offsets)
        owners, actions = segments.owners(beliefs.indptr)[entries], mdp.actions[choices]
        pairs = number(owners, actions)
        first = firsts(pairs)
        legal = first[np.bincount(pairs) == np.diff(beliefs.indptr)[owners[first]]]
        legal = legal[np.lexsort((actions[legal], owners[legal]))]
        every = csr_array((beliefs.data[entries], (pairs, choices)), shape=(len(first), len(mdp.actions)))
        return Options(owners[legal], actions[legal], every[pairs[legal]])

    def step(self, choices: csr_array) -> Observations:
        """What may be seen after each row of ``Options.choices``."""
        rows, shape = self.mdp.rows[choices.indices], (choices.shape[0], self.matrix.shape[0])
        mixtures = csr_array((choices.data, rows, choices.indptr), shape=shape)
        terms = float((self.matrix.indptr[rows + 1] - self.matrix.indptr[rows]).sum())
        stored = min(terms, choices.shape[0] * self.mdp.size)
        self._make_room(stored, choices, _MULTIPLYING * terms)
        following = mixtures @ self.matrix
        following.sort_indices()
        self._capacity -= following.nnz
        return self._observe(following)

    def _observe(self, distributions: csr_array) -> Observations:
        owners, blocks = segments.owners(distributions.indptr), self.abstraction.blocks[distributions.indices]
        seen = number(owners, blocks)
        first, probabilities = firsts(seen), np.bincount(seen, distributions.data).astype(np.float64)
        offsets, order = grouped(seen, len(first))
        arrays = (distributions.data / probabilities[seen])[order], distributions.indices[order], offsets
        beliefs = csr_array(arrays, (len(first), self.mdp.size))
        return Observations(owners[first], blocks[first], probabilities, beliefs)

    def _make_room(self, entries: float, rows: csr_array, arithmetic: float = 0) -> None:
        need = f"{rows.shape[0]:,} or more beliefs at one step"
        if entries > self._capacity:
            raise TooCostlyError(need)
        self.abstraction.budget.prepay(3 * STORING * entries + arithmetic + _A_LAYER, need)
        if entries > _WORTH_RESERVING:
            reserve(80 * entries, "updating beliefs")


Naming = Callable[[int, Ints, Ints, Observations], Ints]
"""Numbers the nodes that observations lead to, in order of first appearance over all calls. It is given
the steps taken, and for each observation the node and the action before it, which at first are -1."""


class EqualBeliefs:
    """Histories share a node if they leave the same belief."""

    def __init__(self) -> None:
        self._nodes: dict[bytes, int] = {}

    def __call__(self, time: int, nodes: Ints, actions: Ints, seen: Observations) -> Ints:
        return self.number(seen.beliefs)

    def number(self, beliefs: csr_array) -> Ints:
        keys = keys_of(beliefs.indices, rounded(beliefs.data))
        text, ends = keys.tobytes(), (beliefs.indptr.astype(np.int64) * 2 * keys.itemsize).tolist()
        numbers = (self._nodes.setdefault(text[a:b], len(self._nodes)) for a, b in pairwise(ends))
        return np.fromiter(numbers, np.int32, beliefs.shape[0])


@dataclass(frozen=True, eq=False)
class BeliefMDP:
    """An ordinary MDP over the nodes that can be reached within the horizon."""

    abstraction: Abstraction
    mdp: ExplicitMDP
    blocks: Ints
    """Of each node."""
    beliefs: csr_array
    """For each node, the belief of the first history to reach it."""

    @classmethod
    def of(cls, abstraction: Abstraction, naming: Naming) -> BeliefMDP:
        bayes, ground = Filter(abstraction, _MOST_ENTRIES), abstraction.mdp
        start = seen = bayes.start()
        nothing = np.full(len(start.blocks), -1)
        starts = numbers = naming(0, nothing, nothing, start)
        layers: list[tuple[Any, ...]] = []
        known = 0
        while len(layers) != ground.horizon and len(fresh := first_places(numbers, known)):
            beliefs, blocks = seen.beliefs[fresh], seen.blocks[fresh]
            options = bayes.options(beliefs)
            # What follows the last step is never needed, and would be most of the work.
            last = len(layers) + 1 == ground.horizon
            seen = bayes.step(options.choices[:0] if last else options.choices)
            cost = len(seen.blocks) * (_A_BELIEF + sweeps(ground))
            abstraction.budget.prepay(cost, f"{len(seen.blocks):,} or more beliefs at one step")
            before = known + options.owners[seen.owners], options.actions[seen.owners]
            numbers = naming(len(layers) + 1, *before, seen)
            counts = np.bincount(options.owners, minlength=len(fresh))
            branches = np.bincount(seen.owners, minlength=len(options.owners))
            rewards = options.choices @ ground.rewards
            layers.append(
                (beliefs, blocks, counts, options.actions, rewards, branches, numbers, seen.probabilities)
            )
            known += len(fresh)
        all_beliefs, *columns = zip(*layers, strict=True)
        blocks, counts, actions, rewards, branches, targets, probabilities = map(np.concatenate, columns)
        operator = SparseOperator(segments.offsets_of(branches), targets, probabilities, known)
        origin = np.bincount(starts, start.probabilities, known).astype(np.float64)
        choices = segments.offsets_of(counts), actions, rewards, np.arange(len(actions))
        mdp = table_like(ground, *choices, operator, origin)
        return cls(abstraction, mdp, blocks, csr_array(vstack(all_beliefs, format="csr")))

    def remembering(self, plan: Memoryless) -> WithMemory:
        """A plan for ``mdp`` as a controller. It remembers its last choice, and observes the block."""
        mdp, matrix = self.mdp, self.mdp.operator.matrix()
        nodes = np.append(mdp.starts, matrix.indices)
        memories = np.append(np.zeros_like(mdp.starts), 1 + segments.owners(matrix.indptr))
        situations = np.column_stack([memories, self.blocks[nodes]])
        options = mdp.offsets, mdp.actions, 1 + mdp.rows, plan.picks
        return WithMemory(FiniteStateController(self.abstraction.blocks, situations, nodes, *options), plan)
