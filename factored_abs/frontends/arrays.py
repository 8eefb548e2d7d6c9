"""Reads an MDP from arrays, or from the table of a Gymnasium toy-text environment."""

from __future__ import annotations

import math
from collections.abc import Callable
from numbers import Real
from typing import Any, NamedTuple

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
_PASSIVE_WRAPPERS = frozenset(
    {"Wrapper", "OrderEnforcing", "PassiveEnvChecker", "Autoreset", "RecordEpisodeStatistics"}
    | {"RenderCollection", "RecordVideo", "HumanRendering"}
)
"""Gymnasium's classes whose ``step`` and ``reset`` leave an episode as it is."""


def from_arrays(
    transitions: Any,
    rewards: Any,
    *,
    first_axis: str | None = None,
    discount: float = 1.0,
    horizon: float | None = None,
    starts: ArrayLike | int = 0,
    terminal: ArrayLike | int = (),
) -> Model:
    """A model that is a plain table, for ``solve``, ``abstract``, ``simulate`` and ``export``.

    With S states and A actions, ``rewards[s, a]`` is the mean reward, or minus infinity for an illegal
    action. ``transitions`` is an array ``[s, a, next]``, a matrix with the row ``s * A + a``, or a list of
    one matrix ``[s, next]`` for each action. ``rewards`` may also take those forms. ``first_axis`` says
    whether "state" or "action" comes first, which a list of dense matrices cannot show when S = A.
    ``starts`` is a state, a list of states, or an array of S floats with the probability of each.
    ``terminal`` is a list of states, or a mask.

    >>> import factored_abs as fa
    >>> stay_or_swap = [[[1, 0], [0, 1]], [[0, 1], [1, 0]]]
    >>> solution = fa.solve(fa.from_arrays(stay_or_swap, [[0, 0], [1, 0]], discount=0.5))
    >>> solution.values.round(6).tolist(), solution.actions().tolist()
    ([1.0, 2.0], [1, 0])
    """
    if first_axis not in (None, "state", "action"):
        raise InputError(f"first_axis must be 'state' or 'action', not {first_axis!r}")
    matrix = _matrix(transitions, "transitions", first_axis)
    size, count = matrix.shape[1], matrix.shape[0] // matrix.shape[1]
    by_action = _is_sparse_list(transitions) and size == count
    table = _mean_rewards(rewards, matrix, first_axis or ("action" if by_action else None))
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
        _distributions(matrix[pairs], pairs, count),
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
    last. ``TimeLimit`` and ``TransformReward`` are applied; other wrappers that change the MDP are refused.

    >>> import factored_abs as fa
    >>> coin = {0: {0: [(0.5, 0, 0, False), (0.5, 1, 1, True)]}, 1: {0: [(1.0, 1, 0, True)]}}
    >>> fa.solve(fa.from_gymnasium(coin, horizon=2)).value
    0.75
    """
    wrappers = _Wrappers([], [])
    if hasattr(source, "unwrapped"):
        if not hasattr(source.unwrapped, "P"):
            raise InputError(f"{source.unwrapped} has no table P, as the toy-text environments have")
        if getattr(source.unwrapped, "fickle_passenger", False):
            raise InputError("the table P leaves out the fickle passenger; use the bundled taxi-fickle")
        wrappers = _wrappers(source)
        horizon = min(wrappers.time_limits, default=None) if horizon is None else horizon
        starts = getattr(source.unwrapped, "initial_state_distrib", None) if starts is None else starts
        source = source.unwrapped.P
    states, actions, probabilities, targets, rewards, done = _outcomes(source)
    for transform in wrappers.reward_transforms:
        rewards = _transformed(rewards, transform)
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


class _Wrappers(NamedTuple):
    time_limits: list[int]
    reward_transforms: list[Callable[[float], Any]]
    """The innermost is first."""


def _wrappers(env: Any) -> _Wrappers:
    found = _Wrappers([], [])
    while env is not env.unwrapped:
        changes = {_definer(env, "step"), _definer(env, "reset")} - _PASSIVE_WRAPPERS
        if changes == {"TimeLimit"}:
            found.time_limits.append(env._max_episode_steps)  # It has no public name without a spec.
        elif changes == {"RewardWrapper"} and _definer(env, "reward") == "TransformReward":
            found.reward_transforms.insert(0, env.reward)
        elif changes:
            raise InputError(
                f"the wrapper {type(env).__name__} may change what the table P says; pass env.unwrapped to "
                "leave the wrappers out, or build the changed table for from_arrays"
            )
        env = env.env
    return found


def _definer(wrapper: Any, method: str) -> str:
    """The name of Gymnasium's class that the method comes from, or the full name of any other."""
    owner = next(kind for kind in type(wrapper).__mro__ if method in vars(kind))
    return (
        owner.__name__
        if owner.__module__.startswith("gymnasium.")
        else f"{owner.__module__}.{owner.__name__}"
    )


def _transformed(rewards: Floats, transform: Callable[[float], Any]) -> Floats:
    distinct, places = np.unique(rewards, return_inverse=True)
    once, again = ([float(transform(reward)) for reward in distinct.tolist()] for _ in range(2))
    if not np.array_equal(once, again, equal_nan=True):
        raise InputError("the function of TransformReward gives different results for one reward")
    return np.array(once)[places]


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


def _matrix(given: Any, name: str, first_axis: str | None) -> sparse.csr_array:
    """Numbers for each state, action and next state, with the row ``s * A + a``."""
    is_list, shape = isinstance(given, list | tuple), tuple[int, ...]()
    rows: Any
    if _is_sparse_list(given):
        blocks = [sparse.csr_array(_sparse_or_dense(each, name)) for each in given]
        if len({block.shape for block in blocks}) > 1:
            raise InputError(f"the matrices of {name} must all have one shape")
        shape, rows, first_axis = (
            (len(blocks), *blocks[0].shape),
            sparse.vstack(blocks),
            first_axis or "action",
        )
    else:
        rows = _sparse_or_dense(given, name)
        shape = rows.shape
    size = shape[-1] if shape and all(shape) else 0
    if size and len(shape) == 2 and shape[0] % size == 0:
        if first_axis == "action":
            raise InputError(
                f"as one matrix, {name} has the row state * actions + action; leave out first_axis"
            )
        return sparse.csr_array(rows, dtype=np.float64, copy=True)
    if len(shape) == 3 and is_list and first_axis is None:
        if shape[0] == shape[1] == size and not np.array_equal(rows, rows.swapaxes(0, 1)):
            raise InputError(
                f"with {size} states and {size} actions, this list of {name} can be read in two ways; give "
                "first_axis='action' if it has a matrix [state, next] for each action, or first_axis='state' "
                "if it is [state][action][next]"
            )
        first_axis = "state" if shape[0] == size else "action"
    if not size or len(shape) != 3 or shape[first_axis == "action"] != size:
        swapped = len(shape) == 3 and shape[first_axis != "action"] == size
        hint = "; swap its first two axes, or change first_axis" if swapped else ""
        axes = "actions, states" if first_axis == "action" else "states, actions"
        raise InputError(
            f"{name} must have the shape ({axes}, states) or (states * actions, states), not {shape}{hint}"
        )
    matrix = sparse.csr_array(rows.reshape(-1, size), dtype=np.float64)
    return (
        matrix[np.arange(matrix.shape[0]).reshape(-1, size).T.ravel()] if first_axis == "action" else matrix
    )


def _sparse_or_dense(given: Any, name: str) -> Any:
    return given if sparse.issparse(given) else _numbers(given, name)


def _is_sparse_list(given: Any) -> bool:
    return isinstance(given, list | tuple) and any(map(sparse.issparse, given))


def _mean_rewards(given: Any, transitions: sparse.csr_array, first_axis: str | None) -> Floats:
    """For each state and action, from those means or from a reward for each next state."""
    pairs, size = transitions.shape
    wanted = (size, pairs // size)
    if not _is_sparse_list(given):
        array = _sparse_or_dense(given, "rewards")
        if array.shape == wanted:
            return np.asarray(array if isinstance(array, np.ndarray) else array.toarray(), np.float64)
        if array.ndim != 3 and array.shape != transitions.shape:
            raise InputError(
                f"for these transitions, rewards need the shape (states, actions) = {wanted}, or a number "
                f"for each next state too, not {array.shape}"
            )
        first_axis = first_axis if array.ndim == 3 else None
    rewards = _matrix(given, "rewards", first_axis)
    if rewards.shape != transitions.shape:
        raise InputError(f"for these transitions, rewards must be for {size} states and {wanted[1]} actions")
    steps = transitions.tocoo()
    rows, columns, probabilities = (part[steps.data > 0] for part in (steps.row, steps.col, steps.data))
    paid = rewards[rows, columns] if len(rows) else np.empty(0)
    totals = np.bincount(rows, probabilities, pairs)
    means = np.bincount(rows, probabilities * paid, pairs) / np.where(totals > 0, totals, 1)
    means[(totals == 0) & (rewards.sum(axis=1) == -np.inf)] = -np.inf
    return means.reshape(wanted)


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
