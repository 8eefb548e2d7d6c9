"""When two computed numbers count as equal.

Rounding to a grid splits equal numbers that straddle a line, and a tolerance alone merges unequal ones
through a chain of neighbours. So numbers are sorted and cut at the gaps, and a run too wide is cut again.
"""

from __future__ import annotations

import numpy as np

from factored_abs.abstraction.grouping import firsts, number, number_segments
from factored_abs.arrays import Floats, Ints
from factored_abs.explicit.mdp import ExplicitMDP

NOISE = 1e-12
"""The most that rounding moves a sum, as a share of the sizes of its terms."""
PROBABILITY_NOISE = 5e-11
"""A small probability has few correct digits if it is one minus a large one."""
WIDEST = 10
"""Numbers that count as equal span at most this many times their noise."""
_SUMMED = 1e-14
"""The most that rounding moves a reward, as a share of the largest."""
_CANCELLED, _USUAL_REWARD, _RESIDUE_BITS = 1e-15, 1e3, 4


def levels(values: Floats, noise: Floats, within: Ints | None = None) -> Ints:
    """Number the values. Those of one number are within ten times their noise, and equal in ``within``.

    >>> levels(np.array([0.1 + 0.2, 0.4, 0.3]), np.full(3, 1e-12)).tolist()
    [0, 1, 0]
    """
    within = np.zeros(len(values), np.int32) if within is None else within
    copies = number(within, values)
    distinct = firsts(copies)
    if len(distinct) <= within.max(initial=0) + 1 and np.array_equal(copies, within):
        return copies
    order = np.lexsort((values[distinct], within[distinct]))
    ranked, allowed = distinct[order], np.zeros(len(distinct))
    np.maximum.at(allowed, copies, noise)
    runs = np.empty(len(order), np.int32)
    runs[order] = _runs(values[ranked], allowed[order], within[ranked])
    return number(runs)[copies]


def reward_noise(rewards: Floats) -> Floats:
    """How far rounding may have moved each reward. A whole number is exact.

    Where terms cancel, as in 0.1 + 0.2 - 0.3, the residue has only a few significant bits, and is about the
    last bit of some other reward. It counts as zero, and any other tiny reward does not.
    """
    sizes = np.abs(rewards)
    largest = sizes.max(initial=0)
    noise = np.where(sizes == np.floor(sizes), 0.0, np.minimum(NOISE * sizes, _SUMMED * largest))
    tiny = np.flatnonzero((sizes > 0) & (sizes <= _CANCELLED * min(largest, _USUAL_REWARD)))
    if len(tiny):
        least = np.delete(sizes, tiny)[np.delete(sizes, tiny) > 0].min()
        short = np.frexp(sizes[tiny])[0] * 2**_RESIDUE_BITS % 1 == 0
        residues = tiny[short & (sizes[tiny] >= np.spacing(least) / 2**_RESIDUE_BITS)]
        noise[residues] = sizes[residues]
    return noise


def by_legal_actions(mdp: ExplicitMDP) -> Ints:
    """The coarsest blocks that any criterion allows."""
    return number_segments(np.zeros(mdp.size, np.int32), mdp.offsets, mdp.actions)


def _runs(values: Floats, noise: Floats, groups: Ints) -> Ints:
    """The run of each of some values that are distinct and ascending in each group."""
    with np.errstate(invalid="ignore"):  # Two groups may meet at an infinite value.
        gaps = np.diff(values, prepend=-np.inf)
        gaps[np.isnan(gaps) | (np.diff(groups, prepend=-1) != 0)] = np.inf
        bridged = np.maximum(noise, np.roll(noise, 1))
        while True:
            cuts = gaps > bridged
            starts, runs = np.flatnonzero(cuts), np.cumsum(cuts) - 1
            spans = np.maximum.reduceat(values, starts) - values[starts]
            wide = spans > WIDEST * np.maximum.reduceat(noise, starts)
            if not wide.any():
                return runs
            bridged[wide[runs]] /= 2
