"""Explicit MDPs that are derived from another."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from factored_abs.abstraction.grouping import offsets_by
from factored_abs.arrays import Floats, Ints
from factored_abs.explicit import segments
from factored_abs.explicit.mdp import ExplicitMDP
from factored_abs.explicit.operators.operator import Operator, SparseOperator

if TYPE_CHECKING:
    from scipy.sparse import csr_array

Rows = tuple[Ints, Ints, Floats]
"""A sparse matrix as a kernel takes it."""


def rows_of(matrix: csr_array) -> Rows:
    return matrix.indptr.astype(np.int64), matrix.indices.astype(np.int32), matrix.data


def without_zeros(matrix: csr_array) -> csr_array:
    matrix.eliminate_zeros()
    return matrix


def table_like(
    mdp: ExplicitMDP,
    offsets: Ints,
    actions: Ints,
    rewards: Floats,
    rows: Ints,
    operator: Operator,
    start: Floats,
) -> ExplicitMDP:
    """A plain table with the horizon and discount of ``mdp``, and each state's ``start`` probability."""
    starts, blank = np.flatnonzero(start), SparseOperator.gathering(rows[:0], len(start))
    table = ExplicitMDP.from_arrays(offsets, actions, rewards, blank, starts, start[starts])
    return replace(
        table, rows=rows.astype(np.int32), operator=operator, horizon=mdp.horizon, discount=mdp.discount
    )


def restricted(mdp: ExplicitMDP, choices: Ints) -> ExplicitMDP:
    """The MDP with only these choices, which are in order of state."""
    offsets = offsets_by(segments.owners(mdp.offsets)[choices], mdp.size)
    actions, rewards, rows = mdp.actions[choices], mdp.rewards[choices], mdp.rows[choices]
    return replace(mdp, offsets=offsets, actions=actions, rewards=rewards, rows=rows)


def renamed(mdp: ExplicitMDP, actions: Ints) -> tuple[ExplicitMDP, Ints]:
    """The MDP with these actions for its choices, and the choice that each new one stands for."""
    keys = segments.owners(mdp.offsets) * (int(actions.max(initial=0)) + 1) + actions
    origins = np.unique(keys, return_index=True)[1]
    return replace(restricted(mdp, origins), actions=actions[origins].astype(np.int32)), origins


def reachable_part(mdp: ExplicitMDP) -> ExplicitMDP:
    """The MDP without the choices of the states that the starts cannot lead to."""
    from scipy.sparse import csr_array
    from scipy.sparse.csgraph import dijkstra

    owners, entries = segments.owners(mdp.offsets), mdp.matrix().tocoo()
    graph = csr_array((entries.data, (owners[entries.row], entries.col)), shape=(mdp.size, mdp.size))
    reached = np.isfinite(dijkstra(without_zeros(graph), indices=mdp.starts, unweighted=True, min_only=True))
    return restricted(mdp, np.flatnonzero(reached[owners]))


def choices_in(mdp: ExplicitMDP, states: Ints) -> tuple[Ints, Ints]:
    """The choices of some states, as segments."""
    return segments.spans(mdp.offsets[states], mdp.offsets[states + 1])
