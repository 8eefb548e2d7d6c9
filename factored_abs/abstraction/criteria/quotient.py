"""The MDP over the blocks of a bisimulation, with its matrix, for the criteria that compare probabilities."""

from __future__ import annotations

import numpy as np

from factored_abs.abstraction.budget import STORING, afford
from factored_abs.abstraction.partition import Partition
from factored_abs.abstraction.tables import choices_in, table_like
from factored_abs.explicit.mdp import ExplicitMDP
from factored_abs.explicit.operator import SparseOperator, reserve_matrix
from factored_abs.options import option

_USUAL_VISITS = 25


def quotient_of(mdp: ExplicitMDP, bisimulation: Partition, criterion: str) -> ExplicitMDP:
    """Its operator has a row for each choice."""
    states = bisimulation.representatives
    offsets, choices = choices_in(mdp, states)
    rows, operator = mdp.lump(bisimulation.blocks)
    entries = operator.entries * max(1, len(choices) / max(1, operator.shape[0]))
    need = f"the probabilities between {len(states):,} classes of bisimilar states, {entries:.2g} of them"
    afford(_USUAL_VISITS * STORING * entries, criterion, need, f"q-star with {option('epsilon')}")
    reserve_matrix(3 * entries)
    matrix = operator.matrix()[rows[choices]]
    matrix.eliminate_zeros()
    start = np.bincount(bisimulation.blocks[mdp.starts], mdp.start_weights, len(states)).astype(np.float64)
    chosen = mdp.actions[choices], mdp.rewards[choices], np.arange(len(choices))
    return table_like(mdp, offsets, *chosen, SparseOperator.of(matrix), start)
