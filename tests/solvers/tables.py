"""Plain MDPs for testing the solvers that have no horizon."""

from dataclasses import replace
from random import Random

import numpy as np
import pytest
from scipy.sparse import csr_array

from factored_abs.dp import implicit
from factored_abs.dp.dispatch import optimise
from factored_abs.explicit.mdp import ExplicitMDP
from factored_abs.explicit.operators.operator import Composition, SparseOperator


def random_table(seed, rewards, most_states=7):
    """As in ``tests.oracle.tabular``, with terminal states, loops and rows that lack probability."""
    rng = Random(seed)
    states = range(rng.randint(1, most_states))

    def choice():
        probabilities = rng.choice([[1], [1], [1], [0.5, 0.5], [0.9, 0.1], [0.3, 0.3, 0.4], [0.75]])[
            : len(states)
        ]
        return rng.choice(rewards), dict(
            zip(rng.sample(states, len(probabilities)), probabilities, strict=True)
        )

    return {state: {a: choice() for a in range(rng.choice([0, 1, 1, 2, 2, 2, 3]))} for state in states}


def flatten(table, discount=1.0):
    """A table whose states and actions are numbered from 0, which is the start."""
    choices = [choice for state in table for choice in table[state].values()]
    matrix = np.zeros((len(choices), len(table)))
    for row, (_, probabilities) in zip(matrix, choices, strict=True):
        row[list(probabilities)] = list(probabilities.values())
    offsets = np.cumsum([0, *map(len, table.values())])
    actions = [action for state in table for action in table[state]]
    rewards = [reward for reward, _ in choices]
    return ExplicitMDP.from_arrays(offsets, actions, rewards, csr_array(matrix), [0], discount=discount)


def optimise_without_matrix(mdp):
    """As if the matrix were too large."""
    identity = SparseOperator.gathering(np.arange(mdp.size), mdp.size)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(implicit, "_BYTES_AN_ENTRY", np.inf)
        patch.setattr(implicit, "_SMALL_MATRIX", 0)
        return optimise(replace(mdp, operator=Composition(mdp.operator, identity)))


def followed(table, optimum):
    """The table with only the choices that the optimum's policy makes."""
    (picks,) = optimum.picks
    return {state: {0: table[state][picks[state]]} if table[state] else {} for state in table}


def grid(width, height=1, *, slip=0.0, step=-1.0, prize=0.0, discount=1.0):
    """From one corner to the other, which is terminal. A move that slips goes in a random direction."""
    size = width * height
    x, y = np.divmod(np.arange(size - 1), height)
    moves = [(-1, 0), (1, 0), (0, -1), (0, 1)][: 4 if height > 1 else 2]
    cells = np.stack([(x + i).clip(0, width - 1) * height + (y + j).clip(0, height - 1) for i, j in moves], 1)
    count = len(moves)
    probabilities = np.tile((1 - slip) * np.eye(count) + slip / count, (size - 1, 1))
    targets = np.repeat(cells, count, axis=0)
    rows = np.arange(0, targets.size + 1, count)
    matrix = csr_array((probabilities.ravel(), targets.ravel(), rows), shape=(len(targets), size))
    matrix.eliminate_zeros()
    rewards = step + prize * (matrix @ (np.arange(size) == size - 1))
    offsets = count * np.minimum(np.arange(size + 1), size - 1)
    actions = np.tile(np.arange(count), size - 1)
    return ExplicitMDP.from_arrays(offsets, actions, rewards, matrix, [0], discount=discount)


def scattered(states, actions, successors, *, discount, seed=0):
    """Random rewards, and random next states. At discount 1, one state in a hundred is terminal."""
    rng = np.random.default_rng(seed)
    acting = states if discount < 1 else states - states // 100
    choices = acting * actions
    probabilities = rng.dirichlet(np.ones(successors), choices).ravel()
    targets = rng.integers(states, size=choices * successors, dtype=np.int32)
    rows = np.arange(0, len(targets) + 1, successors, dtype=np.int32)
    matrix = csr_array((probabilities, targets, rows), shape=(choices, states))
    matrix.sum_duplicates()
    offsets = actions * np.minimum(np.arange(states + 1), acting)
    numbers = np.tile(np.arange(actions), acting)
    return ExplicitMDP.from_arrays(offsets, numbers, -rng.random(choices), matrix, [0], discount=discount)
