"""Explicit MDPs that are derived from another."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from factored_abs.arrays import Floats, Ints
from factored_abs.explicit import segments
from factored_abs.explicit.mdp import ExplicitMDP
from factored_abs.explicit.operator import Operator, SparseOperator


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
    offsets = segments.offsets_of(np.bincount(segments.owners(mdp.offsets)[choices], minlength=mdp.size))
    return replace(
        mdp,
        offsets=offsets,
        actions=mdp.actions[choices],
        rewards=mdp.rewards[choices],
        rows=mdp.rows[choices],
    )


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
    graph.eliminate_zeros()
    reached = np.isfinite(dijkstra(graph, indices=mdp.starts, unweighted=True, min_only=True))
    return restricted(mdp, np.flatnonzero(reached[owners]))


def choices_in(mdp: ExplicitMDP, states: Ints) -> tuple[Ints, Ints]:
    """The choices of some states, as segments."""
    return segments.spans(mdp.offsets[states], mdp.offsets[states + 1])
