"""First-order estimates of what more features would add to some blocks, without solving anything.

Under the blocks' values each sample has a Q-value for each action. Features are promising if they explain
how these vary within a block, or if the best action changes with them. Each half of the samples is checked
against the other, so that noise explains nothing.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from factored_abs.abstraction.sampled.blocks import ranked
from factored_abs.abstraction.sampled.samples import Chosen, Plan, Samples
from factored_abs.arrays import Floats, Ints
from factored_abs.jit import kernel


class Promise(NamedTuple):
    """For one step, in the mean over the samples."""

    blocks: int
    variance: float
    """Of the Q-values, as far as it is explained."""
    gain: float
    """From choosing the action anew in each smaller block."""


class Screen:
    """For the blocks of ``chosen``, whose solution is ``plan``."""

    def __init__(self, samples: Samples, chosen: Chosen, plan: Plan, discount: float) -> None:
        self._samples, (self._size, self._blocks, _) = samples, samples.grouping(chosen)
        q = samples.rewards + discount * samples.spread(chosen, plan.midway)[samples.successors]
        self._halves = np.random.default_rng(0).integers(2, size=len(q))
        sums, masses = _sums(self._blocks, self._size, self._halves, samples.weights, q)
        self._means = sums.sum(axis=1) / masses.sum(axis=1)[:, None]
        self._residuals = q - self._means[self._blocks]
        self._nothing = self._measure(())

    def __call__(self, more: Chosen) -> Promise:
        blocks, variance, gain = self._measure(more)
        return Promise(blocks, variance - self._nothing.variance, gain - self._nothing.gain)

    def _measure(self, more: Chosen) -> Promise:
        size, blocks = self._size, self._blocks
        for values, codes in map(self._samples.sampled, more):
            keys, blocks = ranked(blocks * np.int64(len(values)) + codes, size * len(values))
            size = len(keys)
        parents = np.empty(size, np.int32)
        parents[blocks] = self._blocks
        sums, masses = _sums(blocks, size, self._halves, self._samples.weights, self._residuals)
        return Promise(size, *_cross_validate(sums, masses, self._means, parents))


@kernel
def _sums(blocks: Ints, size: int, halves: Ints, weights: Floats, values: Floats) -> tuple[Floats, Floats]:
    """The weighted sums (blocks, 2, actions) of values (samples, actions), and the weights' (blocks, 2)."""
    sums, masses = np.zeros((size, 2, values.shape[1])), np.zeros((size, 2))
    for sample in range(len(blocks)):
        block, half, weight = np.uint64(blocks[sample]), np.uint64(halves[sample]), weights[sample]
        masses[block, half] += weight
        for action in range(values.shape[1]):
            sums[block, half, action] += weight * values[sample, action]
    return sums, masses


@kernel
def _cross_validate(sums: Floats, masses: Floats, means: Floats, parents: Ints) -> tuple[float, float]:
    """The variance and the gain, from the ``_sums`` of residuals around means (coarser blocks, actions)."""
    variance, gain, actions = 0.0, 0.0, sums.shape[2]
    for block in range(len(sums)):
        if masses[block, 0] > 0 and masses[block, 1] > 0:
            q, mass = means[parents[block]], masses[block, 0] + masses[block, 1]
            old = int(np.argmax(q))
            for half in range(2):
                own, other = 1 / masses[block, half], 1 / masses[block, 1 - half]
                new, highest = old, q[old] + own * sums[block, half, old]
                for action in range(actions):
                    residual = own * sums[block, half, action]
                    variance += mass / 2 * residual * other * sums[block, 1 - half, action] / actions
                    if q[action] + residual > highest:
                        new, highest = action, q[action] + residual
                change = sums[block, 1 - half, new] - sums[block, 1 - half, old]
                gain += mass / 2 * (q[new] - q[old] + other * change)
    return variance, gain
