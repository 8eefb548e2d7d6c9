"""Value iteration on any abstract Bellman operator.

With a horizon it is exact. Without one, an operator that is monotone, and that rises by discount * c when
all values rise by c, has its fixed point between v + k min(d) and v + k max(d), where d is the change that
the last backup made to v and k = discount / (1 - discount). The last backup's policy earns the lower end.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import repeat
from typing import TypeVar

import numpy as np

from factored_abs.abstraction.budget import SkippedError
from factored_abs.arrays import Floats, Ints
from factored_abs.limits import progress
from factored_abs.options import option

Backup = Callable[[Floats], tuple[Floats, Ints]]
"""From the values of blocks to those with one more step left, and the picks that attain them."""

_Step = TypeVar("_Step")
_PRECISION = 1e-11
_MOST_SWEEPS = 200_000


@dataclass(frozen=True, eq=False)
class Iterate:
    values: Floats
    """Of each block, with the whole horizon to go."""
    error: float
    """No value is further than this from the operator's own."""
    picks: Sequence[Ints]
    """With 1, 2, ... steps left. The last also holds for any more."""


def iterate(backup: Backup, blocks: int, horizon: int | None, discount: float) -> Iterate:
    if horizon is not None:
        return _induction(backup, blocks, horizon)
    if discount == 1:
        raise SkippedError(
            f"with no horizon and no discount it need not converge; "
            f"give `{option('horizon')}` or `{option('discount')}`"
        )
    values, width = np.zeros(blocks), np.inf
    with progress("solving the abstraction") as advance:
        for _ in range(_MOST_SWEEPS):
            earlier, picks = backup(values)
            change = (earlier - values) * (discount / (1 - discount))
            values, before, width = earlier, width, float(np.ptp(change))
            # The width shrinks at every sweep, until rounding takes over.
            if width <= _PRECISION * np.abs(values).max() or width >= before:
                break
            advance(1)
    return Iterate(values + (change.min() + change.max()) / 2, width / 2, [picks])


def for_ever(steps: Iterator[_Step]) -> Iterator[_Step]:
    """Steps that stop at a fixed point, and then the last of them again and again."""
    for last in steps:
        yield last
    yield from repeat(last)


def _induction(backup: Backup, blocks: int, horizon: int) -> Iterate:
    values = np.zeros(blocks)
    steps: list[Ints] = []
    with progress("solving the abstraction", horizon) as advance:
        for _ in range(horizon):
            earlier, picks = backup(values)
            steps.append(steps[-1] if steps and np.array_equal(steps[-1], picks) else _narrowed(picks))
            if np.array_equal(earlier, values):  # A fixed point: more steps change nothing.
                break
            values = earlier
            advance(1)
    return Iterate(values, 0.0, steps)


def _narrowed(picks: Ints) -> Ints:
    return picks.astype(np.min_scalar_type(picks.max(initial=0)))
