"""Breadth-first search over a few variables, in which one move may be a whole child task."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np
from scipy.sparse import csr_array

from factored_abs.arrays import Bools, Floats, Ints
from factored_abs.budget import Budget
from factored_abs.errors import LimitError
from factored_abs.explicit.layout import ANY_INTEGER, ANY_REAL
from factored_abs.explicit.segments import offsets_of
from factored_abs.explicit.states import StateSet
from factored_abs.limits import reserve

_OUTCOMES_AT_ONCE = 1 << 18
_BYTES_AN_OUTCOME = 64
_BYTES_A_STATE = 512
_EFFORT_OF_A_MOVE = 50
_MOST_BATCHES_UNBOUNDED = 10_000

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


class Move(Protocol):
    """Running one action or task to its end."""

    is_primitive: bool

    def __call__(self, states: Ints) -> Outcomes: ...


@dataclass(frozen=True)
class Choices:
    """Pairs of a state and a move, sorted by state and then by move."""

    states: Ints
    moves: Ints
    rewards: Floats
    weights: csr_array
    """A row for each pair and a column for each state."""

    def among(self, kept: Bools) -> Choices:
        return Choices(self.states[kept], self.moves[kept], self.rewards[kept], self.weights[kept])


def search(
    states: StateSet,
    first: int,
    moves: Sequence[Move],
    allowed: Callable[[Ints], Bools],
    budget: Budget,
    doing: str,
) -> Choices:
    """Make each allowed move in each state from ``first`` on, adding the states that are found.

    Actions are exhausted before any task is tried, so that tasks are asked about few, large batches.
    """
    kinds = [[k for k, move in enumerate(moves) if move.is_primitive is kind] for kind in (True, False)]
    fronts = [_Front(kind, first) for kind in kinds if kind] or [_Front([], first)]
    found, listed, reserved, batches = [_NOTHING], 0, 0, 0
    while front := next((front for front in fronts if front.done < len(states)), None):
        batch = states.values(slice(front.done, front.done + front.pace))
        menu, outcomes = allowed(batch), 0
        for number in np.compress(menu[:, front.moves].any(axis=0), front.moves):
            rows = np.flatnonzero(menu[:, number])
            rewards, offsets, ends, weights = moves[number](batch[rows])
            numbers, counts = np.full(len(rows), number), offsets[1:] - offsets[:-1]
            found.append((front.done + rows, numbers, rewards, counts, states.add(ends), weights))
            outcomes += len(weights)
            budget.spend(len(weights) + _EFFORT_OF_A_MOVE, f"{doing} takes too long")
        front.advance(len(batch), outcomes)
        if (batches := batches + 1) == _MOST_BATCHES_UNBOUNDED:
            _require_bounds(states, doing)
        if (listed := listed + outcomes) > reserved + _OUTCOMES_AT_ONCE:
            reserved, size = listed, _BYTES_AN_OUTCOME * listed + _BYTES_A_STATE * len(states)
            reserve(size, f"{doing} in {len(states):,} or more states")
    return _sorted(found, len(states))


def _require_bounds(states: StateSet, doing: str) -> None:
    """An unbounded counter adds few states in each batch, so the memory limit would stop it too late."""
    for variable, values in states.layout.ranges.items():
        if values in (ANY_INTEGER, ANY_REAL):
            raise LimitError(
                f"{doing} still finds new states after {len(states):,}, and the number '{variable}' has no "
                f"known bounds; cap it, as in {variable}' = min[..., 100]"
            )


def _sorted(found: Sequence[_Found], states: int) -> Choices:
    owners, numbers, rewards, counts, columns, weights = map(np.concatenate, zip(*found, strict=True))
    order = np.lexsort((numbers, owners))
    matrix = csr_array((weights, columns, offsets_of(counts)), (len(owners), states))[order]
    matrix.sum_duplicates()
    return Choices(owners[order], numbers[order], rewards[order], matrix)


@dataclass
class _Front:
    """How far the search has come with one kind of move."""

    moves: list[int]
    done: int
    pace: int = 64

    def advance(self, states: int, outcomes: int) -> None:
        self.done += states
        self.pace = max(1, min(64 * self.pace, _OUTCOMES_AT_ONCE * states // max(states, outcomes)))
