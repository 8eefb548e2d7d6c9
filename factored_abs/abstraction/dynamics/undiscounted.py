"""Abstract values with no horizon and no discount, where value iteration need not converge.

Once the planner's picks are fixed, or if it sides with nature, one player is left with an MDP over the
blocks, which is solved exactly. If that player can go on gaining for ever, the bound is infinite. The
pessimist's picks come from strategy iteration at a discount just below 1, where every strategy has a value.
The lower bound is what those picks guarantee at discount 1, so it holds however they were found.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
from scipy.sparse import block_array, csr_array, vstack
from scipy.sparse.csgraph import dijkstra

from factored_abs.abstraction.aggregation import Abstraction
from factored_abs.abstraction.concepts import optimistic, pessimistic
from factored_abs.abstraction.dynamics.intervals import Intervals
from factored_abs.abstraction.dynamics.sets import Dynamics, Game, Solved
from factored_abs.abstraction.grouping import grouped
from factored_abs.arrays import Bools, Floats, Ints
from factored_abs.explicit import segments
from factored_abs.explicit.mdp import ExplicitMDP
from factored_abs.limits import checkpoint
from factored_abs.solvers.dp.dispatch import optimise
from factored_abs.solvers.dp.undiscounted import EndlessError

_PATIENT = 1 - 1e-6
_SWEEPS_A_ROUND = 50
"""Between evaluations, so that good news travels more than one block a round."""
_COST_OF_SOLVING = 300
_GAIN = 1e-11
"""A smaller share of a value is rounding."""


def solve_pessimistic(dynamics: Dynamics) -> Solved:
    """The plan earns the value. The blocks' values are those of the discount below 1."""
    values, tried = np.zeros(dynamics.abstraction.size), set[bytes]()
    while True:
        for _ in range(_SWEEPS_A_ROUND):
            checkpoint("solving the abstraction")
            values, picks = dynamics.backup(pessimistic, _PATIENT * values)
        nature = _Player(dynamics, picks)
        before, values = values, -nature.values(_PATIENT)
        if picks.tobytes() in tried or (tried and not _exceeds(values, before).any()):
            return Solved(-nature.total(), 0.0, values, dynamics.plan([picks]))
        tried.add(picks.tobytes())


def solve_optimistic(dynamics: Dynamics) -> Solved:
    """Starting below 1 also finds the corners of intervals that idle, which at 1 would merely tie."""
    optimist = _Player(dynamics, None)
    values = optimist.values(_PATIENT)
    _, picks = dynamics.backup(optimistic, _PATIENT * values)
    return Solved(optimist.total(), 0.0, values, dynamics.plan([picks]))


def drawn_members(abstraction: Abstraction) -> ExplicitMDP:
    """The projected family as an MDP: each block draws a member, and then come the members themselves."""
    lumping, size = abstraction.lumping, abstraction.size
    weights = abstraction.shared(Game).member_weights
    draws = csr_array((weights, np.arange(len(weights)), lumping.members))
    return _table(
        abstraction,
        _Options(
            np.append(np.arange(size), size + segments.owners(lumping.offsets)),
            np.append(np.zeros(size), lumping.rewards),
            block_array(
                [[None, draws], [abstraction.block_probabilities()[lumping.rows], None]], format="csr"
            ),
        ),
    )


@dataclass(frozen=True, eq=False)
class _Options:
    """The choices of an MDP, in any order."""

    states: Ints
    rewards: Floats
    matrix: csr_array

    def __getitem__(self, some: Ints | Bools) -> _Options:
        return _Options(self.states[some], self.rewards[some], self.matrix[some])

    def __add__(self, more: _Options) -> _Options:
        matrix = vstack([self.matrix, more.matrix], format="csr")
        return _Options(np.append(self.states, more.states), np.append(self.rewards, more.rewards), matrix)


class _Player:
    """Nature against the planner's picks, for whom losses are gains; or with no picks, the two together."""

    def __init__(self, dynamics: Dynamics, picks: Ints | None) -> None:
        self._dynamics, self._picks, self._sign = dynamics, picks, 1.0 if picks is None else -1.0
        self._abstraction, lumping = dynamics.abstraction, dynamics.lumping
        members, choices = segments.owners(lumping.offsets), np.arange(len(lumping.rows))
        if picks is not None:
            choices = choices[
                choices == (lumping.offsets[:-1] + dynamics.lift(picks)[lumping.states])[members]
            ]
        self._options = _Options(
            segments.owners(lumping.members)[members[choices]],
            self._sign * lumping.rewards[choices],
            self._abstraction.block_probabilities()[lumping.rows[choices]],
        )
        self._in_play = np.ones(self._abstraction.size, np.bool_)

    def total(self) -> float:
        """From the starts. An endless gain counts only in a block that they can lead to."""
        starts, entries = np.flatnonzero(self._abstraction.starts), self._options.matrix.tocoo()
        edges = entries.data, (self._options.states[entries.row], entries.col)
        graph = csr_array(edges, shape=(self._abstraction.size,) * 2)
        self._in_play = np.isfinite(dijkstra(graph, indices=starts, unweighted=True, min_only=True))
        try:
            return float(self.values(1.0)[starts] @ self._abstraction.starts[starts])
        except EndlessError:
            return np.inf

    def values(self, discount: float) -> Floats:
        """Intervals have too many corners to list, so those that would gain are added until none does."""
        while True:
            options = self._options[self._in_play[self._options.states]]
            self._abstraction.budget.spend(
                _COST_OF_SOLVING * options.matrix.nnz, "more rounds of strategy iteration"
            )
            values = optimise(replace(_table(self._abstraction, options), discount=discount)).values
            if not isinstance(self._dynamics, Intervals):
                return values
            corners = self._corners(self._dynamics, values)
            promised = corners.rewards + discount * (corners.matrix @ values)
            held = np.full(len(values), -np.inf)
            np.maximum.at(held, options.states, options.rewards + discount * (options.matrix @ values))
            gaining = self._in_play[corners.states] & _exceeds(promised, held[corners.states])
            if not gaining.any():
                return values
            self._options += corners[gaining]

    def _corners(self, intervals: Intervals, values: Floats) -> _Options:
        """The best for each pair that may be played."""
        probabilities = intervals.probabilities_favouring(np.argsort(-values))
        if self._picks is None:
            return _Options(intervals.blocks, intervals.mdp.highest_rewards, probabilities)
        corners = _Options(intervals.blocks, -intervals.mdp.lowest_rewards, probabilities)
        return corners[intervals.picked(self._picks)]


def _exceeds(values: Floats, others: Floats) -> Bools:
    return (values > others) & ~np.isclose(values, others, rtol=_GAIN, atol=0)


def _table(abstraction: Abstraction, options: _Options) -> ExplicitMDP:
    offsets, order = grouped(options.states, options.matrix.shape[1])
    options, starts = options[order], np.flatnonzero(abstraction.starts)
    actions = np.arange(len(order)) - offsets[options.states]
    return ExplicitMDP.from_arrays(
        offsets, actions, options.rewards, options.matrix, starts, abstraction.starts[starts]
    )
