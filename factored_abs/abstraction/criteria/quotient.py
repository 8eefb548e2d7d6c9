"""The MDP over the blocks of a bisimulation, with its matrix, for the criteria that compare probabilities."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

from factored_abs.abstraction.budget import STORING
from factored_abs.abstraction.criteria.cost import afford
from factored_abs.abstraction.criteria.equality import by_legal_actions
from factored_abs.abstraction.criteria.optimal import choices_in
from factored_abs.abstraction.partition import Partition
from factored_abs.arrays import Floats, Ints
from factored_abs.explicit.mdp import ExplicitMDP
from factored_abs.explicit.operator import SparseOperator, reserve_matrix
from factored_abs.options import option

if TYPE_CHECKING:
    from scipy.sparse import csr_array

_USUAL_VISITS = 25


@dataclass(frozen=True, eq=False)
class Quotient:
    """Its states have choices as in an ``ExplicitMDP``."""

    offsets: Ints
    actions: Ints
    rewards: Floats
    matrix: csr_array
    """With a row for each choice."""
    legal: Ints
    """A number for each state's set of legal actions."""

    @classmethod
    def of(cls, mdp: ExplicitMDP, bisimulation: Partition, criterion: str) -> Quotient:
        states = bisimulation.representatives
        offsets, choices = choices_in(mdp, states)
        rows, operator = mdp.lump(bisimulation.blocks)
        entries = operator.entries * max(1, len(choices) / max(1, operator.shape[0]))
        need = f"the probabilities between {len(states):,} classes of bisimilar states, {entries:.2g} of them"
        afford(_USUAL_VISITS * STORING * entries, criterion, need, f"q-star with {option('epsilon')}")
        reserve_matrix(3 * entries)
        matrix = operator.matrix()[rows[choices]]
        matrix.eliminate_zeros()
        return cls(offsets, mdp.actions[choices], mdp.rewards[choices], matrix, by_legal_actions(mdp)[states])

    def lumped(self, blocks: Ints) -> csr_array:
        """Each choice's probability of each of some coarser blocks."""
        return SparseOperator.of(self.matrix).lump(blocks)[1].matrix()
