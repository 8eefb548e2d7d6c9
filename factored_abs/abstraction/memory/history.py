"""Aggregates recent history, and not just the state: a *window* is the last k blocks and actions.

The ground MDP is extended with the window, and two extended states share a block if they have the same
window and the same block. That is an abstraction like any other, so every family applies to it. Nature is
left with the states that are consistent with the window, so the robust and game bounds tighten as k grows.
"""

from __future__ import annotations

import numpy as np

from factored_abs.abstraction.aggregation import Abstraction
from factored_abs.abstraction.budget import STORING, sweeps
from factored_abs.abstraction.ground import Ground
from factored_abs.abstraction.grouping import keys_of
from factored_abs.abstraction.partition import Partition
from factored_abs.abstraction.plans import Memoryless, WithMemory
from factored_abs.abstraction.tables import choices_in, table_like
from factored_abs.arrays import Ints
from factored_abs.explicit import segments
from factored_abs.explicit.mdp import ExplicitMDP
from factored_abs.explicit.operators.operator import SparseOperator
from factored_abs.explicit.search import Frontier
from factored_abs.explicit.table import KeyTable
from factored_abs.limits import checkpoint
from factored_abs.policies.controller import FiniteStateController

_ENTRIES_AT_ONCE = 1 << 18
_PASSES = 4  # Over the extended MDP at each step: two bounds, and the evaluation of a policy.


class Windows:
    """``extended`` is the abstraction of the MDP whose states are pairs of a window and a ground state."""

    def __init__(self, abstraction: Abstraction, length: int) -> None:
        self.base = abstraction
        self._length = length = min(length, abstraction.mdp.horizon or length)
        self._windows, self._states = KeyTable(2 * length), KeyTable(2)
        self._windows.add(np.full((1, 2 * length), -1).view(np.uint64))
        self.mdp, self._following = self._explore()
        windows, self.states = self._states.keys.view(np.int64).T
        partition = Partition.by(windows, abstraction.blocks[self.states])
        self.extended = Abstraction(Ground(self.mdp), partition, lambda _: abstraction.weights[self.states])
        self.extended.budget = abstraction.budget

    def remembering(self, plan: Memoryless) -> WithMemory:
        """A plan for the extended MDP as a controller. It remembers the window, and observes the state."""
        mdp, situations = self.mdp, self._states.keys.view(np.int64)
        options = mdp.offsets, mdp.actions, self._following[mdp.rows], plan.picks
        states, nodes = np.arange(self.base.mdp.size), np.arange(mdp.size)
        return WithMemory(FiniteStateController(states, situations, nodes, *options), plan)

    def _advance(self, extended: Ints, choices: Ints) -> Ints:
        """The window that follows when these extended states make these ground choices."""
        windows, states = self._states.keys[extended].view(np.int64).T
        latest = keys_of(self.base.blocks[states], self.base.mdp.actions[choices])
        return self._windows.add(np.hstack([self._windows.keys[windows, 2:], latest]))

    def _explore(self) -> tuple[ExplicitMDP, Ints]:
        """The MDP, and each row's next window. A row is a ground row together with a next window."""
        mdp, matrix, rows = self.base.mdp, self.base.transitions(), KeyTable(2)
        starts = self._states.add(keys_of(np.zeros_like(mdp.starts), mdp.starts))
        chosen, chosen_rows, targets, entries = [], [], [], []
        for layer in Frontier(self._states):
            states = self._states.keys[layer, 1].view(np.int64)
            self._spend((mdp.offsets[states + 1] - mdp.offsets[states]).sum(), 2 + 4 * self._length)
            offsets, choices = choices_in(mdp, states)
            following, known = self._advance(layer.start + segments.owners(offsets), choices), len(rows)
            chosen.append(choices)
            chosen_rows.append(rows.add(keys_of(following, mdp.rows[choices])))
            windows, fresh = rows.keys[known:].view(np.int64).T
            lengths = matrix.indptr[fresh + 1] - matrix.indptr[fresh]
            self._spend(lengths.sum(), 1)
            for part in segments.slices(segments.offsets_of(lengths), _ENTRIES_AT_ONCE):
                checkpoint("listing windows of history")
                _, places = segments.spans(matrix.indptr[fresh[part]], matrix.indptr[fresh[part] + 1])
                arrivals = keys_of(np.repeat(windows[part], lengths[part]), matrix.indices[places])
                targets.append(self._states.add(arrivals))
                entries.append(matrix.data[places])
        states, choices = self._states.keys[:, 1].view(np.int64), np.concatenate(chosen)
        operator = SparseOperator(
            segments.offsets_of(np.diff(matrix.indptr)[rows.keys[:, 1]]),
            np.concatenate([np.empty(0, np.int32), *targets]),
            np.concatenate([np.empty(0), *entries]),
            len(states),
        )
        start = np.bincount(starts, mdp.start_weights, len(states)).astype(np.float64)
        offsets = segments.offsets_of(np.diff(mdp.offsets)[states])
        columns = offsets, mdp.actions[choices], mdp.rewards[choices], np.concatenate(chosen_rows)
        return table_like(mdp, *columns, operator, start), rows.keys[:, 0].astype(np.int32)

    def _spend(self, count: int, words: int) -> None:
        steps = sweeps(self.base.mdp)
        need = f"{steps:,.0f} sweeps over {len(self._states):,} or more pairs of a state and a window"
        self.base.budget.prepay(count * (STORING * words + _PASSES * steps), need)
