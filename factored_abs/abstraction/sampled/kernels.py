"""Kernels that average samples by block, and solve the result."""

from __future__ import annotations

import numpy as np

from factored_abs.arrays import Bools, Floats, Ints
from factored_abs.jit import kernel

ENDED = -1
"""In place of a terminal state."""
_TIE = 1e-9

Table = tuple[Floats, Ints, Ints, Floats]
"""Mean rewards (blocks, actions), which are -inf for what is not allowed, and a sparse row for each:
offsets (blocks * actions + 1), targets and probabilities."""


@kernel
def average(
    order: Ints,
    ends: Ints,
    weights: Floats,
    legal: Bools,
    rewards: Floats,
    successors: Ints,
    blocks: Ints,
    strict: bool,
) -> Table:
    """The weighted MDP.

    ``ends`` (blocks) cuts ``order`` (samples); ``weights`` (samples); ``blocks`` (states); the others are
    (samples, actions).
    """
    size, actions = len(ends), rewards.shape[1]
    means, offsets = np.full((size, actions), -np.inf), np.zeros(size * actions + 1, np.int64)
    targets, probabilities = np.empty(rewards.size, np.uint32), np.empty(rewards.size)
    places, filled = np.full(size, -1, np.int64), 0
    for block in range(size):
        members = order[ends[block - 1] if block else 0 : ends[block]]
        total = 0.0
        for sample in members:
            total += weights[sample]
        for action in range(actions):
            first, mean, allowed = filled, 0.0, 0
            for sample in members:
                share = weights[sample] / total
                mean += share * rewards[sample, action]
                allowed += legal[sample, action]
                if successors[sample, action] != ENDED:
                    target = blocks[successors[sample, action]]
                    if places[target] < first:
                        places[target], targets[filled], probabilities[filled] = filled, target, 0.0
                        filled += 1
                    probabilities[places[target]] += share
            if action == 0 or allowed >= (len(members) if strict else 1):
                means[block, action] = mean
            else:
                for entry in range(first, filled):
                    places[targets[entry]] = -1
                filled = first
            offsets[block * actions + action + 1] = filled
    return means, offsets, targets, probabilities


@kernel
def induct(
    rewards: Floats,
    offsets: Ints,
    targets: Ints,
    probabilities: Floats,
    owners: Ints,
    weights: Floats,
    steps: int,
    discount: float,
) -> tuple[Ints, Floats, Floats]:
    """Backward induction on a ``Table``, in which blocks with the same owner must take the same action.

    ``owners`` and ``weights`` are (blocks). It returns the picks (steps, owners), and the blocks' values
    with all and with half the steps left. A tie goes to the action for one step fewer, so that a policy does
    not put off what it can do now.
    """
    (size, actions), count = rewards.shape, owners.max() + 1
    picks, values = np.zeros((steps, count), np.uint8), np.zeros(size)
    midway, q, totals = values, np.empty((size, actions)), np.empty((count, actions))
    for step in range(steps):
        later, values = discount * values, np.empty(size)
        totals[:] = 0
        for block in range(size):
            for action in range(actions):
                row, total = block * actions + action, rewards[block, action]
                for entry in range(np.uint64(offsets[row]), np.uint64(offsets[row + 1])):
                    total += probabilities[entry] * later[targets[entry]]
                q[block, action] = total = q[block, 0] if total == -np.inf else total
                totals[owners[block], action] += weights[block] * total
        for owner in range(count):
            best, before = 0, picks[step - 1, owner] if step else 0
            for action in range(1, actions):
                best = action if totals[owner, action] > totals[owner, best] else best
            is_tied = totals[owner, before] >= totals[owner, best] - _TIE * abs(totals[owner, best])
            picks[step, owner] = before if is_tied else best
        for block in range(size):
            values[block] = q[block, picks[step, owners[block]]]
        if step == steps // 2:
            midway = values
    return picks, values, midway
