"""Backward induction over any Bellman operator, which is exact for a finite horizon."""

from __future__ import annotations

from collections.abc import Callable, Iterator

import numpy as np

from factored_abs.arrays import Floats, Ints
from factored_abs.limits import progress

Backup = Callable[[Floats, int], tuple[Floats, Ints]]
"""Takes the values with t - 1 steps left, and t. Gives the values with t left, and the picks behind them."""


def stages(
    backup: Backup, size: int, horizon: int, *, stationary_from: int = 1, doing: str = "solving"
) -> Iterator[tuple[Floats, Ints]]:
    """The values and the picks with 1, 2, ... steps left. The last also hold for any more steps.

    It stops early at a fixed point, but not before ``stationary_from`` steps: from there on, the operator
    must not depend on t.
    """
    values = np.zeros(size)
    with progress(doing, horizon) as advance:
        for steps_left in range(1, horizon + 1):
            later, (values, picks) = values, backup(values, steps_left)
            yield values, picks
            if steps_left >= stationary_from and _same(values, later):
                return
            advance(1)


def backward_induction(
    backup: Backup, size: int, horizon: int, *, stationary_from: int = 1, doing: str = "solving"
) -> tuple[Floats, list[Ints]]:
    """The last values of ``stages``, and all its picks, which are not negative. Equal picks share an array.

    >>> values, picks = backward_induction(lambda later, t: (1 + later / 2, np.zeros(1, int)), 1, 3)
    >>> values.tolist(), len(picks), picks[0] is picks[2]
    ([1.75], 3, True)
    """
    values, policy = np.zeros(size), list[Ints]()
    for stage in stages(backup, size, horizon, stationary_from=stationary_from, doing=doing):
        values, picks = stage
        is_repeated = policy and _same(policy[-1], picks)
        policy.append(policy[-1] if is_repeated else picks.astype(np.min_scalar_type(picks.max(initial=0))))
    return values, policy


def _same(one: Floats | Ints, other: Floats | Ints) -> bool:
    """A sample nearly always shows a difference, which spares a pass over both."""
    return np.array_equal(one[::1021], other[::1021]) and np.array_equal(one, other)
