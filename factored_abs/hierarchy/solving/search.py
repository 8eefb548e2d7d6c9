"""Breadth-first search over a few variables, in which one move may be a whole child task."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Protocol

import numpy as np
from scipy.sparse import csr_array

from factored_abs.arrays import Bools, Floats, Ints
from factored_abs.budget import Budget
from factored_abs.explicit.mdp import ExplicitMDP
from factored_abs.explicit.operators.operator import Operator, SparseOperator
from factored_abs.explicit.search import Batches, DepthLimit, Frontier
from factored_abs.explicit.segments import offsets_of, spans
from factored_abs.explicit.states import StateSet
from factored_abs.limits import reserve

_OUTCOMES_AT_ONCE = 1 << 18
_BYTES_AN_OUTCOME = 64
_BYTES_A_STATE = 512
_EFFORT_OF_A_MOVE = 50

_Found = tuple[Ints, Ints, Floats, Ints, Ints, Floats]
"""Each pair's state, move, reward and number of outcomes; each outcome's state and weight."""
_NONE = np.empty(0, np.int32)
_NOTHING: _Found = (_NONE, _NONE, np.empty(0), _NONE, _NONE, np.empty(0))


class Outcomes(NamedTuple):
    """For each of some states, the discounted reward of a move, and a segment of the states it ends in."""

    rewards: Floats
    offsets: Ints
    states: Ints
    weights: Floats
    """Probabilities, discounted for each step but the first."""

    def of(self, rows: Ints) -> Outcomes:
        """Those of some of the states, in that order."""
        offsets, picked = spans(self.offsets[rows], self.offsets[rows + 1])
        return Outcomes(self.rewards[rows], offsets, self.states[picked], self.weights[picked])


class Move(Protocol):
    """Running one action or task to its end."""

    @property
    def is_primitive(self) -> bool: ...

    def __call__(self, states: Ints) -> Outcomes: ...


@dataclass(frozen=True)
class Choices:
    """Pairs of a state and a move, sorted by state and then by move."""

    states: Ints
    moves: Ints
    rewards: Floats
    rows: Ints
    """For each pair, the row of ``operator`` that has the weight of each state."""
    operator: Operator

    def among(self, kept: Bools) -> Choices:
        return Choices(
            self.states[kept], self.moves[kept], self.rewards[kept], self.rows[kept], self.operator
        )

    def expect(self, values: Floats | Bools) -> Floats:
        """For each pair, the weighted sum of the states' values."""
        return self.operator.expect(np.asarray(values, np.float64))[self.rows]

    def as_mdp(self, offsets: Ints, rewards: Floats, **objective: Any) -> ExplicitMDP:
        """``offsets`` cuts the pairs by the operator's states. It takes a ``horizon`` and a ``discount``."""
        unset = SparseOperator.gathering(_NONE, 0)
        mdp = ExplicitMDP.from_arrays(offsets, self.moves, rewards, unset, _NONE, np.empty(0), **objective)
        return replace(mdp, rows=self.rows, operator=self.operator)


def search(
    states: StateSet,
    first: int,
    moves: Sequence[Move],
    allowed: Callable[[Ints], Bools],
    budget: Budget,
    limit: DepthLimit,
    layers: list[int] | None = None,
) -> Choices:
    """Make each allowed move in each state from ``first`` on, adding the states that are found.

    Actions are exhausted before any task is tried, so that tasks are asked about few, large batches.
    Given ``layers``, it stops at the limit's depth, and appends the number of states after each layer.
    """
    kinds = [[k for k, move in enumerate(moves) if move.is_primitive is kind] for kind in (True, False)]
    queues = [
        (
            Frontier(states, first, limit if layers is None else None),
            Batches(_OUTCOMES_AT_ONCE, size=64, growth=64),
            kind,
        )
        for kind in [*filter(None, kinds)] or [[]]
    ]
    found, listed, reserved = [_NOTHING], 0, 0
    while queue := next((queue for queue in queues if queue[0]), None):
        frontier, batches, kind = queue
        layer = frontier.pop()
        for part in batches.of(layer.start, layer.stop):
            batch, before = states.values(part), listed
            menu = allowed(batch)
            for number in np.compress(menu[:, kind].any(axis=0), kind):
                rows = np.flatnonzero(menu[:, number])
                rewards, offsets, ends, weights = moves[number](batch[rows])
                numbers, counts = np.full(len(rows), number), offsets[1:] - offsets[:-1]
                found.append((part.start + rows, numbers, rewards, counts, states.add(ends), weights))
                listed += len(weights)
                budget.spend(len(weights) + _EFFORT_OF_A_MOVE, f"{limit.doing} takes too long")
            batches.record(len(batch), listed - before)
            if listed > reserved + _OUTCOMES_AT_ONCE:
                reserved, size = listed, _BYTES_AN_OUTCOME * listed + _BYTES_A_STATE * len(states)
                reserve(size, f"{limit.doing} in {len(states):,} or more states")
        if layers is not None:
            layers.append(len(states))
            if frontier.depth == limit.steps:
                break
    owners, numbers, rewards, counts, columns, weights = map(np.concatenate, zip(*found, strict=True))
    order = np.lexsort((numbers, owners))
    matrix = csr_array((weights, columns, offsets_of(counts)), (len(owners), len(states)))[order]
    matrix.sum_duplicates()
    pairs = np.arange(len(order), dtype=np.int32)
    return Choices(owners[order], numbers[order], rewards[order], pairs, SparseOperator.of(matrix))
