"""Abstract values with no horizon and no discount, where value iteration need not converge.

Once the planner's picks are fixed, or if it sides with nature, one player is left with an MDP over the
blocks, which is solved exactly. If that player can go on gaining for ever, the bound is infinite. The
pessimist's picks come from strategy iteration at a discount just below 1, where every strategy has a value.
The lower bound is what those picks guarantee at discount 1, so it holds however they were found.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np
from scipy.sparse import csr_array, vstack

from factored_abs.abstraction.aggregation import Abstraction
from factored_abs.abstraction.budget import STORING
from factored_abs.abstraction.concepts import optimistic, pessimistic
from factored_abs.abstraction.dynamics.intervals import Intervals
from factored_abs.abstraction.dynamics.sets import Dynamics, Solved, extremes
from factored_abs.abstraction.grouping import grouped
from factored_abs.abstraction.tables import reachable_part, table_like, without_zeros
from factored_abs.arrays import Bools, Floats, Ints
from factored_abs.dp.dispatch import optimise
from factored_abs.dp.undiscounted import NoFiniteTotalError
from factored_abs.explicit import segments
from factored_abs.explicit.mdp import ExplicitMDP
from factored_abs.explicit.operators.operator import SparseOperator
from factored_abs.limits import checkpoint

NEARLY_ONE = 1 - 1e-6
_SWEEPS_A_ROUND = 50
"""Between evaluations, so that an improvement spreads by more than one block a round."""
_COST_OF_SOLVING = 300
_GAIN = 1e-11
"""A smaller share of a value is rounding."""


def solve_pessimistic(dynamics: Dynamics) -> Solved:
    """The plan earns the value. The blocks' values are those of the discount below 1."""
    values, tried = np.zeros(dynamics.abstraction.size), set[bytes]()
    while True:
        for _ in range(_SWEEPS_A_ROUND):
            checkpoint("solving the abstraction")
            values, picks = dynamics.backup(pessimistic, NEARLY_ONE * values)
        nature = _Player(dynamics, picks)
        before, values = values, -nature.values(NEARLY_ONE)
        if picks.tobytes() in tried or (tried and not _exceeds(values, before).any()):
            return Solved(-nature.total(), 0.0, values, dynamics.plan([picks]))
        tried.add(picks.tobytes())


def solve_optimistic(dynamics: Dynamics) -> Solved:
    """A discount below 1 also finds the corners of intervals that form zero-reward cycles, which tie at 1."""
    optimist = _Player(dynamics, None)
    values = optimist.values(NEARLY_ONE)
    _, picks = dynamics.backup(optimistic, NEARLY_ONE * values)
    return Solved(optimist.total(), 0.0, values, dynamics.plan([picks]))


class _Player:
    """The MDP of nature, which maximises the loss under the planner's picks. With no picks, that of the
    planner and nature together, who maximise the reward.
    """

    def __init__(self, dynamics: Dynamics, picks: Ints | None) -> None:
        self._dynamics, self._picks, self._abstraction = dynamics, picks, dynamics.abstraction
        lumping, sign = dynamics.lumping, 1.0 if picks is None else -1.0
        choices = np.arange(len(lumping.rows))
        if picks is not None:
            running = np.diff(lumping.offsets) > 0
            choices = (lumping.offsets[:-1] + dynamics.lift(picks)[lumping.states])[running]
        blocks = segments.owners(lumping.members)[segments.owners(lumping.offsets)[choices]]
        entries = lumping.operator.entries
        need = f"the matrix of probabilities between blocks, of {entries:.2g} entries"
        self._abstraction.budget.require(STORING * entries, need)
        matrix = self._abstraction.shared(_block_matrix)[lumping.rows[choices]]
        self._mdp = self._table(blocks, sign * lumping.rewards[choices], matrix)

    def total(self) -> float:
        """From the starts. An unbounded gain counts only in a block that they can lead to."""
        self._mdp = reachable_part(self._mdp)
        try:
            return self._mdp.at_start(self.values(1.0))
        except NoFiniteTotalError:
            return np.inf

    def values(self, discount: float) -> Floats:
        """Intervals have too many corners to list, so those that would gain are added until none does."""
        while True:
            mdp, intervals = replace(self._mdp, discount=discount), self._dynamics
            self._abstraction.budget.prepay(
                _COST_OF_SOLVING * mdp.operator.entries, "more rounds of strategy iteration"
            )
            values = optimise(mdp).values
            if not isinstance(intervals, Intervals):
                return values
            pairs = np.arange(len(intervals.blocks)) if self._picks is None else intervals.picked(self._picks)
            rewards = intervals.mdp.highest_rewards if self._picks is None else -intervals.mdp.lowest_rewards
            corners = intervals.probabilities_favouring(np.argsort(-values))
            promised = rewards + discount * (corners @ values)
            held = extremes(mdp.q_values(values), mdp.offsets, 1.0)[intervals.blocks]
            gaining = _exceeds(promised, held) & (np.diff(mdp.offsets) > 0)[intervals.blocks]
            if not len(pairs := pairs[gaining[pairs]]):
                return values
            self._mdp = self._table(
                np.append(segments.owners(mdp.offsets), intervals.blocks[pairs]),
                np.append(mdp.rewards, rewards[pairs]),
                vstack([mdp.matrix(), corners[pairs]], format="csr"),
            )

    def _table(self, blocks: Ints, rewards: Floats, matrix: csr_array) -> ExplicitMDP:
        """The MDP whose choices these are, in any order."""
        offsets, order = grouped(blocks, self._abstraction.size)
        rows = np.arange(len(order))
        choices = offsets, rows - offsets[blocks[order]], rewards[order], rows
        return table_like(
            self._abstraction.mdp, *choices, SparseOperator.of(matrix[order]), self._abstraction.starts
        )


def _block_matrix(abstraction: Abstraction) -> csr_array:
    return without_zeros(abstraction.lumping.operator.matrix())


def _exceeds(values: Floats, others: Floats) -> Bools:
    return (values > others) & ~np.isclose(values, others, rtol=_GAIN, atol=0)
