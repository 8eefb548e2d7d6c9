"""The core of every breadth-first search over explicit states: the frontier, and the size of batches.

A search numbers its states as it finds them, in a ``StateSet`` or a ``KeyTable``. So the queue is a range
of numbers, and expanding a layer is adding its successors to that set.
"""

from __future__ import annotations

from collections.abc import Iterator, Sized
from dataclasses import dataclass
from typing import NamedTuple

from factored_abs.errors import LimitError
from factored_abs.model.mdp import Model


class DepthLimit(NamedTuple):
    """Refuses a search that is this many ``steps`` deep, if a variable of the model has no known bounds.

    A clock adds one state a step, and would take hours to reach the memory limit.
    """

    model: Model
    steps: int
    doing: str
    more_advice: str = ""

    def check(self, depth: int) -> None:
        for variable in self.model.variables if depth == self.steps else ():
            if self.model.values_of(variable) is None:
                raise LimitError(
                    f"{self.doing} still finds new states after {depth:,} steps, and the number '{variable}' "
                    f"has no known bounds; cap it, as in {variable}' = min[..., 100]{self.more_advice}"
                )


@dataclass
class Frontier:
    """The states that are ``found`` and not yet ``expanded``. Iterating takes them layer by layer.

    >>> found = [1]
    >>> for layer in Frontier(found):
    ...     print(found[layer])
    ...     found += [child for n in found[layer] for child in (2 * n, 2 * n + 1) if child < 6]
    [1]
    [2, 3]
    [4, 5]
    """

    found: Sized
    expanded: int = 0
    limit: DepthLimit | None = None
    depth: int = 0
    """How many layers have been taken."""

    def __len__(self) -> int:
        return len(self.found) - self.expanded

    def __iter__(self) -> Iterator[slice]:
        while self:
            yield self.pop()

    def pop(self) -> slice:
        """The numbers of all its states, which count as expanded from now on."""
        if self.limit:
            self.limit.check(self.depth)
        layer = slice(self.expanded, len(self.found))
        self.expanded, self.depth = layer.stop, self.depth + 1
        return layer


@dataclass
class Batches:
    """Cuts work into batches that each make about ``target`` results, going by the last batch."""

    target: int
    size: int = 16
    growth: int = 8
    """The most by which the size is multiplied from one batch to the next."""

    def of(self, start: int, stop: int) -> Iterator[slice]:
        while start < stop:
            batch = slice(start, min(start + self.size, stop))
            yield batch
            start = batch.stop

    def record(self, taken: int, made: int) -> None:
        self.size = max(1, min(self.growth * self.size, self.target * taken // max(taken, made)))
