"""Value iteration on an abstract Bellman operator."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import repeat
from typing import TypeVar

from factored_abs.abstraction.aggregation import Abstraction
from factored_abs.abstraction.budget import SkippedError
from factored_abs.arrays import Floats, Ints
from factored_abs.dp.iteration import Backup, value_iteration
from factored_abs.options import option

_Step = TypeVar("_Step")


def iterate(backup: Backup, starts: Floats, abstraction: Abstraction) -> tuple[Floats, float, Sequence[Ints]]:
    """The blocks' values, the most by which any is off, and the picks with 1, 2, ... steps left."""
    horizon, discount = abstraction.mdp.horizon, abstraction.mdp.discount
    if horizon is None and discount == 1:
        raise SkippedError(
            f"with no horizon and no discount it need not converge; "
            f"give `{option('horizon')}` or `{option('discount')}`"
        )
    return value_iteration(backup, starts, horizon, discount, abstraction.most_sweeps)


def for_ever(steps: Iterator[_Step]) -> Iterator[_Step]:
    """Steps that stop at a fixed point, and then the last of them again and again."""
    for last in steps:
        yield last
    yield from repeat(last)
