"""Reads an MDP from arrays, or from the table of a Gymnasium toy-text environment."""

from __future__ import annotations

import math
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse
from scipy.sparse.csgraph import dijkstra

from factored_abs.arrays import Bools, Floats, Ints
from factored_abs.errors import InputError
from factored_abs.explicit import segments
from factored_abs.explicit.mdp import ExplicitMDP
from factored_abs.explicit.tabular import table_model
from factored_abs.model.mdp import Model

_SUM_TOLERANCE = 1e-6
"""Allows for probabilities that were once 32-bit floats."""


def from_arrays(
    transitions: Any,
    rewards: ArrayLike,
    *,
    discount: float = 1.0,
    horizon: float | None = None,
    starts: ArrayLike | int = 0,
    terminal: ArrayLike | int = (),
) -> Model:
    """A table that ``solve``, ``abstract``, ``simulate`` and ``export`` take in place of a problem.

    With S states and A actions, ``rewards[s, a]`` is the mean reward, or minus infinity for an illegal
    action. ``transitions`` is an array ``[s, a, next]``, a matrix with the row ``s * A + a``, or a list of
    one sparse matrix ``[s, next]`` for each action. ``starts`` is a state, a list of states, or an array of
    S floats with the probability of each. ``terminal`` is a list of states, or a mask.

    >>> import factored_abs as fa
    >>> stay_or_swap = [[[1, 0], [0, 1]], [[0, 1], [1, 0]]]
    >>> solution = fa.solve(fa.from_arrays(stay_or_swap, [[0, 0], [1, 0]], discount=0.5))
    >>> solution.values.round(6).tolist(), solution.actions().tolist()
    ([1.0, 2.0], [1, 0])
    """
    table = _numbers(rewards, "rewards")
    if table.ndim != 2 or not table.size:
        raise InputError(f"rewards must have the shape (states, actions), not {table.shape}")
    size, count = table.shape
    ended = _mask(terminal, size, "terminal")
    legal = (table != -np.inf) & ~ended[:, None]
    if (faulty := legal & ~np.isfinite(table)).any():
        raise InputError(f"the reward of {_pair(int(faulty.argmax()), count)} is {table[faulty][0]}")
    if (stuck := ~legal.any(axis=1) & ~ended).any():
        raise InputError(f"state {stuck.argmax()} has no legal action, and is not listed as terminal")
    pairs, weights = np.flatnonzero(legal), _start_probabilities(starts, size)
    mdp = ExplicitMDP.from_arrays(
        segments.offsets_of(legal.sum(axis=1)),
        pairs % count,
        table[legal],
        _distributions(_matrix(transitions, size, count)[pairs], pairs, count),
        np.flatnonzero(weights),
        weights[weights > 0],
        horizon=_horizon(horizon),
        discount=_discount(discount),
    )
    return table_model(mdp)


def from_gymnasium(
    source: Any, *, discount: float = 1.0, horizon: float | None = None, starts: ArrayLike | int | None = None
) -> Model:
    """As ``from_arrays``, from a toy-text environment or its table ``P``.

    ``P[s][a]`` lists outcomes ``(probability, next state, reward, terminated)``. An environment also supplies
    its starts, and its time limit as the horizon (``math.inf`` for none). A state in which episodes end
    becomes terminal. If an episode can also go on from it, those that end go to one more state, numbered
    last.

    >>> import factored_abs as fa
    >>> coin = {0: {0: [(0.5, 0, 0, False), (0.5, 1, 1, True)]}, 1: {0: [(1.0, 1, 0, True)]}}
    >>> fa.solve(fa.from_gymnasium(coin, horizon=2)).value
    0.75
    """
    if hasattr(source, "unwrapped"):
        if not hasattr(source.unwrapped, "P"):
            raise InputError(f"{source.unwrapped} has no table P, as the toy-text environments have")
        if getattr(source.unwrapped, "fickle_passenger", False):
            raise InputError("the table P leaves out the fickle passenger; use the bundled taxi-fickle")
        horizon = getattr(source.spec, "max_episode_steps", None) if horizon is None else horizon
        starts = getattr(source.unwrapped, "initial_state_distrib", None) if starts is None else starts
        source = source.unwrapped.P
    states, actions, probabilities, targets, rewards, done = _outcomes(source)
    size, count = len(source), int(actions.max()) + 1
    weights = _start_probabilities(0 if starts is None else starts, size)
    going_on = sparse.csr_array((probabilities[~done], (states[~done], targets[~done])), shape=(size, size))
    running = np.isfinite(dijkstra(abs(going_on), indices=np.flatnonzero(weights), min_only=True))
    targets = np.where(done & running[targets], size, targets)
    size = max(size, int(targets.max()) + 1)
    pairs = states * count + actions
    listed = np.bincount(pairs, minlength=size * count) > 0
    return from_arrays(
        sparse.csr_array((probabilities, (pairs, targets)), shape=(size * count, size)),
        np.where(listed, np.bincount(pairs, probabilities * rewards, size * count), -np.inf).reshape(
            size, count
        ),
        discount=discount,
        horizon=horizon,
        starts=np.pad(weights, (0, size - len(weights))),
        terminal=np.union1d(targets[done], np.setdiff1d(np.arange(size), states)),
    )


def _outcomes(table: Any) -> tuple[Ints, Ints, Floats, Ints, Floats, Bools]:
    """The columns of a toy-text table, with a row for each outcome that can occur."""
    try:
        rows = [
            (state, action, probability, target, reward, done)
            for state in range(len(table))
            for action, outcomes in _items(table[state])
            for probability, target, reward, done in outcomes
            if probability != 0
        ]
        states, actions, probabilities, targets, rewards, done = np.array(rows, np.float64).T
    except (TypeError, ValueError, LookupError) as error:
        raise InputError(
            "a toy-text table has, for each state from 0 and each action, a list P[state][action] of "
            "(probability, next state, reward, terminated)"
        ) from error
    if (faulty := (actions < 0) | (actions % 1 != 0) | ~np.isin(targets, np.arange(len(table)))).any():
        state, action, _, target, *_ = rows[faulty.argmax()]
        raise InputError(
            f"P[{state}][{action}] leads to {target}, but actions count from 0, and states from 0 to "
            f"{len(table) - 1}"
        )
    return (
        states.astype(np.int64),
        actions.astype(np.int64),
        probabilities,
        targets.astype(int),
        rewards,
        done != 0,
    )


def _items(actions: Any) -> Any:
    return actions.items() if hasattr(actions, "items") else enumerate(actions)


def _matrix(transitions: Any, size: int, count: int) -> sparse.csr_array:
    """With the row ``s * count + a``."""
    if isinstance(transitions, list | tuple) and transitions and all(map(sparse.issparse, transitions)):
        if [each.shape for each in transitions] != [(size, size)] * count:
            raise InputError(f"going by rewards, there must be {count} matrices of the shape {(size, size)}")
        by_action = sparse.csr_array(sparse.vstack(transitions), dtype=np.float64)
        return by_action[np.arange(size * count).reshape(count, size).T.ravel()]
    array: Any = transitions if sparse.issparse(transitions) else _numbers(transitions, "transitions")
    if array.shape not in ((size, count, size), (size * count, size)):
        hint = "; swap its first two axes" if array.shape == (count, size, size) else ""
        raise InputError(
            f"going by rewards, transitions must have the shape (states, actions, states) = "
            f"{(size, count, size)} or {(size * count, size)}, not {array.shape}{hint}"
        )
    return sparse.csr_array(array.reshape(size * count, size), dtype=np.float64)


def _distributions(rows: sparse.csr_array, pairs: Ints, count: int) -> sparse.csr_array:
    """The rows, checked, and scaled to sum to 1 exactly."""
    rows.sum_duplicates()
    rows.eliminate_zeros()
    owners = segments.owners(rows.indptr)
    if (faulty := ~(rows.data > 0)).any():
        at = faulty.argmax()
        place = f"from {_pair(pairs[owners[at]], count)} to state {rows.indices[at]}"
        raise InputError(f"the probability {place} is {rows.data[at]:g}")
    totals = np.bincount(owners, rows.data, len(pairs))
    if (faulty := abs(totals - 1) > _SUM_TOLERANCE).any():
        hint = "" if totals[faulty][0] else "; an illegal action has the reward -inf"
        pair = _pair(pairs[faulty][0], count)
        raise InputError(f"the probabilities of {pair} sum to {totals[faulty][0]:.10g}, not 1{hint}")
    rows.data /= totals[owners]
    return rows


def _start_probabilities(starts: ArrayLike, size: int) -> Floats:
    probabilities = _numbers(starts, "starts")
    if np.asarray(starts).dtype.kind != "f":
        if (
            size > 2 and probabilities.shape == (size,) and probabilities.sum() == 1
        ):  # One probability of 1, as integers.
            return _start_probabilities(probabilities, size)
        chosen = _mask(starts, size, "starts")
        if not chosen.any():
            raise InputError("starts must hold a state")
        return chosen / float(chosen.sum())
    if (
        probabilities.shape != (size,)
        or not (probabilities >= 0).all()
        or abs(probabilities.sum() - 1) > _SUM_TOLERANCE
    ):
        raise InputError(f"starts must be states, or {size:,} probabilities that sum to 1")
    return probabilities / float(probabilities.sum())


def _mask(states: ArrayLike, size: int, name: str) -> Bools:
    """From a mask, a state or a list of states."""
    numbers = _numbers(states, name)
    if np.asarray(states).dtype == bool and numbers.shape == (size,):
        return numbers.astype(bool)
    known = np.isin(numbers, np.arange(size)).all() and len(np.unique(numbers)) == numbers.size
    if not known or np.asarray(states).dtype == bool:
        raise InputError(f"{name} must list distinct states from 0 to {size - 1}, or be {size:,} booleans")
    return np.isin(np.arange(size), numbers)


def _numbers(values: ArrayLike, name: str) -> Floats:
    try:
        return np.asarray(values, np.float64)
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} must be an array of numbers, with rows of one length") from error


def _horizon(horizon: float | None) -> int | None:
    if horizon is None or horizon == math.inf:
        return None
    if not isinstance(horizon, Real) or not (horizon >= 1 and horizon % 1 == 0):
        raise InputError(f"the horizon must be a whole number of steps from 1, not {horizon!r}")
    return int(horizon)


def _discount(discount: float) -> float:
    if not isinstance(discount, Real) or not 0 <= discount <= 1:
        raise InputError(f"the discount must be from 0 to 1, not {discount!r}")
    return float(discount)


def _pair(pair: int, count: int) -> str:
    return f"state {pair // count} under action {pair % count}"
