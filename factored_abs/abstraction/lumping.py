"""The ground MDP as seen through blocks: each choice's reward, and its probability of each next block.

Every family but those with memory needs no more than this. States that look alike through the blocks are
stored once, so a backup costs as much as there are distinct *members*, however many states they stand for.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from factored_abs.abstraction.grouping import firsts, grouped, number, number_segments
from factored_abs.abstraction.tables import choices_in
from factored_abs.arrays import Floats, Ints
from factored_abs.explicit import segments
from factored_abs.explicit.mdp import ExplicitMDP
from factored_abs.explicit.operators.operator import Operator, SparseOperator

# A lumped operator is written out, to merge its equal rows, if that takes no more than a few backups.
_BACKUPS_TO_MERGE, _FEW_ENTRIES = 4, 1 << 18


@dataclass(frozen=True, eq=False)
class Lumping:
    """Block b has the members ``members[b]:members[b + 1]``. Their choices lead to blocks, not members."""

    members: Ints
    member_of: Ints
    """For each state."""
    states: Ints
    """For each member, the first state that it stands for."""
    offsets: Ints
    actions: Ints
    rewards: Floats
    rows: Ints
    operator: Operator
    """On the values of blocks."""

    @classmethod
    def of(cls, mdp: ExplicitMDP, blocks: Ints) -> Lumping:
        rows, operator = _merge_rows(*mdp.lump(blocks))
        kinds = number_segments(blocks, mdp.offsets, rows, mdp.rewards, mdp.actions)
        states = firsts(kinds)
        members, order = grouped(blocks[states], int(blocks.max()) + 1)
        states = states[order]
        offsets, choices = choices_in(mdp, states)
        chosen = mdp.actions[choices], mdp.rewards[choices], rows[choices].astype(np.int32)
        return cls(members, np.argsort(order)[kinds], states, offsets, *chosen, operator)


def with_common_actions(mdp: ExplicitMDP, blocks: Ints) -> Ints:
    """Split each block in which no action is legal throughout.

    The states that have ended go apart, for an agent always knows that. If the others still share no
    action, they are split by their sets of legal actions.
    """
    ended = np.diff(mdp.offsets) == 0
    blocks = number(blocks, ended)
    kinds = number_segments(blocks, mdp.offsets, mdp.actions)
    states = firsts(kinds)
    offsets, choices = choices_in(mdp, states)
    owners = blocks[states][segments.owners(offsets)]
    pairs = number(owners, mdp.actions[choices])
    everywhere = np.bincount(pairs)[pairs] == np.bincount(blocks[states])[owners]
    shares = np.bincount(owners[everywhere], minlength=int(blocks.max()) + 1) > 0
    return number(blocks, np.where(shares[blocks], -1, kinds))


def _merge_rows(rows: Ints, operator: Operator) -> tuple[Ints, Operator]:
    if not len(rows) or operator.entries > _BACKUPS_TO_MERGE * operator.cost + _FEW_ENTRIES:
        return rows, operator
    matrix = operator.matrix()
    numbers = number_segments(np.zeros(matrix.shape[0], np.int32), matrix.indptr, matrix.indices, matrix.data)
    return numbers[rows], SparseOperator.of(matrix[firsts(numbers)])
