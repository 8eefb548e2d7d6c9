"""The greedy choice among scores that are cut into segments by ``offsets``, one segment for each state."""

from __future__ import annotations

import numpy as np

from factored_abs.arrays import Bools, Floats, Ints
from factored_abs.jit import kernel

TIE = 1e-12
"""Scores are tied if they differ by less than this share of their size, whatever the unit of reward."""


def highest(offsets: Ints, scores: Floats, empty: float = 0.0) -> Floats:
    """Each state's highest score, or ``empty`` where it has none."""
    best, filled = np.full(len(offsets) - 1, empty), offsets[:-1] < offsets[1:]
    best[filled] = np.maximum.reduceat(scores, offsets[:-1][filled])
    return best


def near_best(offsets: Ints, scores: Floats, tie: float = TIE, sizes: Floats | float = 0.0) -> Bools:
    """Which scores are tied with the highest of their state.

    Where a score is a sum whose terms may cancel, ``sizes`` gives the size of those terms.
    """
    best = highest(offsets, scores).repeat(np.diff(offsets))
    scale = np.maximum(np.abs(best), sizes)
    return np.asarray(scores >= best - tie * np.where(np.isfinite(scale), scale, 0))


def first(offsets: Ints, chosen: Bools) -> Ints:
    """The place, among all, of each state's first chosen score, or -1."""
    places = np.append(np.flatnonzero(chosen), len(chosen))
    firsts = places[places.searchsorted(offsets[:-1])]
    return np.where(firsts < offsets[1:], firsts, -1)


@kernel
def greedy(offsets: Ints, scores: Floats) -> tuple[Floats, Ints]:
    """Each state's highest score, and the first that ties with it, counted from the state's first.

    ``offsets`` is (states + 1). A state without scores gets zero for both, as in ``backup``.
    """
    best, picks = np.zeros(len(offsets) - 1), np.zeros(len(offsets) - 1, np.int32)
    for state in range(len(best)):
        start, stop = offsets[state], offsets[state + 1]
        if start < stop:
            top, pick = -np.inf, start
            for place in range(start, stop):
                top = max(top, scores[place])
            while scores[pick] < top - TIE * abs(top):
                pick += 1
            best[state], picks[state] = top, pick - start
    return best, picks
