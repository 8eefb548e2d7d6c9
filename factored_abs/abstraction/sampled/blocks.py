"""The blocks that samples have met, as a trie with a level for each feature.

A state whose own block was never met takes the nearest value that was, one feature after another. So every
state has a block, and the first features count most.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from factored_abs.arrays import Floats, Ints
from factored_abs.jit import kernel


class Coded(NamedTuple):
    """A feature's distinct values in order, and each case's place among them."""

    values: Floats
    codes: Ints

    @classmethod
    def of(cls, column: Floats) -> Coded:
        low, high = column.min(), column.max()
        if high - low < len(column) and ((whole := (column - low).astype(np.int32)) == column - low).all():
            values, codes = ranked(whole, int(high - low) + 1)
            return cls(values + low, codes.astype(np.min_scalar_type(len(values))))
        return cls(*np.unique(column, return_inverse=True))


class Level(NamedTuple):
    """Node n of the level above has the children ``offsets[n]:offsets[n + 1]``, sorted by value."""

    offsets: Ints
    values: Floats

    @classmethod
    def splitting(cls, nodes: Ints, size: int, feature: Coded) -> tuple[Level, Ints]:
        """The level that a feature makes below ``size`` nodes, and the child of each case."""
        width = len(feature.values)
        keys, children = ranked(nodes * np.int64(width) + feature.codes, size * width)
        return cls(keys.searchsorted(np.arange(size + 1) * width), feature.values[keys % width]), children

    def descend(self, nodes: Ints, column: Floats) -> Ints:
        return _nearest_children(self.offsets, self.values, nodes, column)


def trie(cells: Floats) -> list[Level]:
    """From a row for each feature and a column for each block. The blocks are in lexicographic order."""
    levels: list[Level] = []
    nodes: Ints = np.zeros(cells.shape[1], np.int32)
    for row in cells:
        level, nodes = Level.splitting(nodes, len(levels[-1].values) if levels else 1, Coded.of(row))
        levels.append(level)
    return levels


def nearest_blocks(levels: Iterable[Level], seen: Floats) -> Ints:
    """``seen`` has a row for each feature and a column for each case."""
    nodes: Ints = np.zeros(seen.shape[1], np.int32)
    for level, column in zip(levels, seen, strict=True):
        nodes = level.descend(nodes, column)
    return nodes


def ranked(keys: Ints, size: int) -> tuple[Ints, Ints]:
    """The distinct keys, which lie below ``size``, in order, and the place of each key among them."""
    if size > 8 * len(keys):
        distinct, places = np.unique(keys, return_inverse=True)
        return distinct, places.astype(np.int32)
    is_met = np.zeros(size, np.bool_)
    is_met[keys] = True
    return np.flatnonzero(is_met), (np.cumsum(is_met, dtype=np.int32) - 1).take(keys)


@kernel
def _nearest_children(offsets: Ints, values: Floats, nodes: Ints, column: Floats) -> Ints:
    """offsets (nodes + 1); values (children); nodes and column (cases)."""
    children = np.empty(len(nodes), np.int32)
    for case in range(len(nodes)):
        low, high, twice = offsets[nodes[case]], offsets[nodes[case] + 1] - 1, 2 * column[case]
        while high - low > 1:
            middle = (low + high) >> 1
            low, high = (middle + 1, high) if twice > values[middle] + values[middle + 1] else (low, middle)
        children[case] = low + (high - low) * (twice > values[low] + values[high])
    return children
