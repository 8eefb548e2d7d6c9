"""A criterion says which states may share a block, and gives a partition."""

from __future__ import annotations

from collections.abc import Callable, Container, Mapping
from dataclasses import KW_ONLY, dataclass, field
from functools import cached_property, partial
from itertools import count
from typing import Any

import numpy as np

from factored_abs.abstraction.ground import Ground
from factored_abs.abstraction.grouping import firsts, number
from factored_abs.arrays import Floats, Ints
from factored_abs.errors import InputError
from factored_abs.model.expr import Expr, Variable


@dataclass(frozen=True, eq=False)
class Partition:
    """The block of each state. Blocks are numbered from 0 in the order of their first states.

    >>> Partition(np.array([0, 1, 0])).sizes.tolist()
    [2, 1]
    """

    blocks: Ints
    _: KW_ONLY
    kept: tuple[Variable, ...] | None = None
    """Set if two states share a block just when they agree on these variables."""
    renaming: Ints | None = None
    """For each choice the abstract action that it stands for, if that is not its own action.

    Choices of one state that share an abstract action must be equivalent: only the first is used.
    """
    describe: Callable[[int], str] | None = None
    """An RDDL condition that holds of a block's states and of no other reachable one."""
    notes: tuple[str, ...] = ()
    """Sentences for the report, such as what the criterion guarantees."""
    facts: Mapping[str, Any] = field(default_factory=dict)
    """More keys for the JSON report, such as a bound that the criterion proves."""

    @classmethod
    def by(cls, *labels: Ints | Floats, **details: Any) -> Partition:
        """States share a block if they have the same value in each array.

        >>> Partition.by(np.array([5, 2, 5])).blocks.tolist()
        [0, 1, 0]
        """
        columns: list[Any] = [np.asarray(column) for column in labels]
        if any(column.ndim != 1 for column in columns):
            raise InputError(
                "each array must hold one label for each state; pass a table's columns one by one"
            )
        coded = (c if c.dtype.kind in "biuf" else np.unique(c, return_inverse=True)[1] for c in columns)
        return cls(number(*coded), **details)

    @cached_property
    def size(self) -> int:
        return int(self.blocks.max()) + 1

    @cached_property
    def sizes(self) -> Ints:
        return np.bincount(self.blocks)

    @cached_property
    def representatives(self) -> Ints:
        """The first state of each block."""
        return firsts(self.blocks)


@dataclass(frozen=True)
class Criterion:
    """A way to partition states, with the name that the report gives it.

    >>> by_value = Criterion("value", lambda ground: Partition.by(ground.optimum.values.round()))
    """

    name: str
    partition: Callable[[Ground], Partition]
    reads: tuple[Expr, ...] = ()
    """What it asks of a state, which pruning must leave in the model."""


def name_of(function: Callable[..., object], taken: Container[str] = ()) -> str:
    """What the report calls a user's criterion or family: its name, numbered if that is taken.

    >>> name_of(partial(round, ndigits=2)), name_of(lambda: 0, taken=["lambda"])
    ('round', 'lambda 2')
    """
    function = function.func if isinstance(function, partial) else function
    name = getattr(function, "__name__", type(function).__name__).strip("<>")
    return name if name not in taken else next(f"{name} {n}" for n in count(2) if f"{name} {n}" not in taken)
