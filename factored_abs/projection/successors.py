"""Distributions over the next block, as one acyclic diagram that shares their common parts.

A node draws one variable's next value, and has a child for each value. Nodes that have set the same values,
and have the same marginals left to draw, are one. So the work of a backup follows the number of distinct
partial outcomes, and not rows times blocks. Where a probability is an interval, nature chooses at each node.
It then sees the earlier outcomes, which only makes it stronger, so the bounds stay sound.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from factored_abs.arrays import Floats, Ints, Keys
from factored_abs.budget import Budget
from factored_abs.explicit import segments
from factored_abs.explicit.states import StateSet
from factored_abs.explicit.table import KeyTable, distinct, first_places
from factored_abs.jit import kernel
from factored_abs.limits import reserve
from factored_abs.projection.marginals import Marginals

_MIXTURE = np.uint64(2**64 - 1)
_HALF = np.uint64(32)
_BYTES_AN_EDGE = 100
_WORTH_RESERVING = 1 << 18


class Envelope(NamedTuple):
    """Sparse rows over the blocks, with the two ends of each probability."""

    offsets: Ints
    targets: Ints
    low: Floats
    high: Floats


@dataclass(frozen=True, eq=False)
class Diagram:
    """The first ``size`` nodes are the blocks. Each later one comes after its children.

    Inner node i has ``children[offsets[i]:offsets[i + 1]]``, whose ``limits`` begin at ``firsts[i]``.
    """

    size: int
    offsets: Ints
    children: Ints
    firsts: Ints
    limits: Floats

    def extreme_means(self, values: Floats, sign: float) -> Floats:
        """Each node's highest expectation of the blocks' values, or with a negative sign its lowest."""
        means = np.empty(self.size + len(self.firsts))
        means[: self.size] = sign * values
        _highest_means(self.offsets, self.children, self.firsts, self.limits, means)
        return sign * means

    def paths(self) -> Floats:
        """How many ways lead from each node to a block."""
        counting = Diagram(self.size, self.offsets, self.children, self.firsts, np.ones_like(self.limits))
        return counting.extreme_means(np.ones(self.size), 1.0)

    def envelope(self, groups: Ints, nodes: Ints) -> Envelope:
        """For each run of nodes that ``groups`` cuts, the extremes of each block's probability."""
        paths = np.bincount(segments.owners(groups), self.paths()[nodes], len(groups) - 1)
        room = int(np.minimum(paths, self.size).sum())
        if room > _WORTH_RESERVING:
            reserve(20 * room, f"{room:,} probabilities between blocks")
        diagram = self.offsets, self.children, self.firsts, self.limits
        return Envelope(*_envelope(*diagram, self.size, groups, nodes.astype(np.int64), room))


class Successors:
    """Builds a diagram, and adds to ``blocks`` those that it leads to."""

    def __init__(self, blocks: StateSet, marginals: Marginals, budget: Budget) -> None:
        self.blocks, self._marginals, self._budget = blocks, marginals, budget
        self._fields = np.array([*blocks.layout.fields.values()], np.int64).reshape(-1, 4)
        self._lists = KeyTable(2)
        """Linked lists, numbered from 1: a variable's place with its marginal, and the rest of the list."""
        self._nodes = KeyTable(1 + blocks.layout.width)
        """The list that is left to draw, and the values so far."""
        self._children: list[Ints] = [np.empty(0, np.int32)]
        self._mixtures: list[tuple[Ints, Floats]] = []

    def products(self, numbers: Ints) -> Ints:
        """A node for each column of ``numbers`` (variables, rows), which are independent marginals."""
        marginals, known = self._marginals, len(self._nodes)
        keys = np.zeros((numbers.shape[1], self._nodes.keys.shape[1]), np.uint64)
        is_certain = np.diff(marginals.offsets) == 1
        for place in reversed(range(len(numbers))):
            certain = is_certain[own := numbers[place]]
            word, shift, _, low = self._fields[place]
            keys[:, 1 + word] |= ((marginals.values[marginals.offsets[own]] - low) * certain << shift).view(
                np.uint64
            )
            if len(drawn := np.flatnonzero(~certain)):
                heads = own[drawn].astype(np.uint64) | np.uint64(place) << _HALF
                keys[drawn, 0] = self._lists.add(np.column_stack([heads, keys[drawn, 0]])) + 1
        nodes = self._nodes.add(keys)
        while known < len(self._nodes):
            fresh, known = self._nodes.keys[known:], len(self._nodes)
            self.blocks.table.add(fresh[fresh[:, 0] == 0, 1:])
            self._expand(fresh[fresh[:, 0] != 0])
        return nodes

    def mixtures(self, offsets: Ints, nodes: Ints, limits: Floats) -> Ints:
        """A node for each run of ``nodes``, which draws one of them. No run is empty."""
        counts, owners = np.diff(offsets), segments.owners(offsets)
        padded = np.zeros((len(counts), counts.max(), 3))
        padded[owners, np.arange(len(nodes)) - offsets[owners]] = np.column_stack([nodes, limits])
        numbers = distinct(padded.reshape(len(counts), -1).view(np.uint64))[1]
        firsts = first_places(numbers, 0)
        chosen = segments.spans(offsets[firsts], offsets[firsts + 1])[1]
        self._budget.spend(len(chosen), "the transitions between blocks")
        self._children.append(nodes[chosen])
        self._mixtures.append((counts[firsts], limits[chosen]))
        keys = np.zeros((len(firsts), self._nodes.keys.shape[1]), np.uint64)
        keys[:, 0], keys[:, 1] = _MIXTURE, len(self._nodes) + np.arange(len(firsts))
        return self._nodes.add(keys)[numbers]

    def finish(self, size: int) -> tuple[Diagram, Ints]:
        """The diagram over ``size`` blocks, at least those found, and each node's number in it."""
        keys, marginals = self._nodes.keys, self._marginals
        is_leaf, is_mixture = keys[:, 0] == 0, keys[:, 0] == _MIXTURE
        drawing = np.flatnonzero(~is_leaf & ~is_mixture)
        places, own, _ = self._heads(keys[drawing])
        counts, firsts, levels = np.zeros((3, len(keys)), np.int64)
        counts[drawing], firsts[drawing] = np.diff(marginals.offsets)[own], marginals.offsets[own]
        if self._mixtures:
            counts[is_mixture] = np.concatenate([lengths for lengths, _ in self._mixtures])
            firsts[is_mixture] = len(marginals.limits) + segments.offsets_of(counts[is_mixture])[:-1]
        levels[drawing], levels[is_leaf] = -1 - places, -1 - len(self._fields)
        order = levels.astype(np.min_scalar_type(levels.min(initial=-1))).argsort(kind="stable")[
            is_leaf.sum() :
        ]
        numbers = np.empty(len(keys), np.int32)
        numbers[is_leaf], numbers[order] = (
            self.blocks.table.find(keys[is_leaf, 1:]),
            size + np.arange(len(order)),
        )
        starts = segments.offsets_of(counts)
        offsets, edges = segments.spans(starts[order], starts[order + 1])
        limits = np.vstack([marginals.limits, *(limits for _, limits in self._mixtures)])
        return Diagram(
            size, offsets, numbers[np.concatenate(self._children)[edges]], firsts[order], limits
        ), numbers

    def _heads(self, keys: Keys) -> tuple[Ints, Ints, Keys]:
        """The place of the variable that each node draws, its marginal, and the list that is then left."""
        heads, tails = self._lists.keys.take(keys[:, 0].view(np.int64) - 1, axis=0).T
        return (heads >> _HALF).view(np.int64), heads.astype(np.uint32).astype(np.int64), tails

    def _expand(self, keys: Keys) -> None:
        places, own, tails = self._heads(keys)
        counts = np.diff(self._marginals.offsets)[own]
        self._budget.spend(edges := int(counts.sum()), "the transitions between blocks")
        if edges > _WORTH_RESERVING:
            reserve(edges * (_BYTES_AN_EDGE + keys.nbytes // len(keys)), "the transitions between blocks")
        entries, children = self._marginals.entries(own)[1], keys.repeat(counts, axis=0)
        words, shifts, _, lows = self._fields.take(places.repeat(counts), axis=0).T
        children[:, 0] = tails.repeat(counts)
        children[np.arange(edges), 1 + words] |= (self._marginals.values[entries] - lows << shifts).view(
            np.uint64
        )
        self._children.append(self._nodes.add(children))


@kernel
def _highest_means(offsets: Ints, children: Ints, firsts: Ints, limits: Floats, means: Floats) -> None:
    """Fill in ``means`` (blocks + inner nodes) past the blocks. The arrays are those of ``Diagram``.

    Each child gets its least probability, and the rest goes to the best children first.
    """
    size = len(means) - len(firsts)
    for node in range(len(firsts)):
        start, stop, shift = offsets[node], offsets[node + 1], firsts[node] - offsets[node]
        total, spare, bar, is_first = 0.0, 1.0, np.inf, True
        for edge in range(start, stop):
            low = limits[edge + shift, 0]
            if low > 0:
                total += low * means[children[edge]]
                spare -= low
        while spare > 0:
            best, room = -np.inf, 0.0
            for edge in range(start, stop):
                width = limits[edge + shift, 1] - limits[edge + shift, 0]
                value = means[children[edge]]
                if width > 0 and value >= best and (is_first or value < bar):
                    best, room = value, width + (room if value == best else 0.0)
            if room == 0:
                break
            total += min(room, spare) * best
            spare, bar, is_first = spare - room, best, False
        means[size + node] = total


@kernel
def _envelope(
    offsets: Ints,
    children: Ints,
    firsts: Ints,
    limits: Floats,
    size: int,
    groups: Ints,
    nodes: Ints,
    room: int,
) -> tuple[Ints, Ints, Floats, Floats]:
    """Follows every path from each of ``nodes``. It gives an ``Envelope`` of at most ``room`` entries."""
    rows, targets = np.zeros(len(groups), np.int64), np.empty(room, np.int32)
    lowest, highest = np.empty(room), np.empty(room)
    places, last_root, roots = np.full(size, -1), np.full(size, -1), np.zeros(size, np.int64)
    sums, touched = np.zeros((size, 2)), np.empty(size, np.int64)
    stack, products = np.empty(len(children) + 1, np.int32), np.empty((len(children) + 1, 2))
    count = 0
    for group in range(len(groups) - 1):
        for root in range(groups[group], groups[group + 1]):
            stack[0], products[0, 0], products[0, 1], top, reached = nodes[root], 1.0, 1.0, 1, 0
            while top:
                top -= 1
                node, low, high = stack[top], products[top, 0], products[top, 1]
                if node < size:
                    if last_root[node] != root:
                        last_root[node], sums[node, 0], sums[node, 1], touched[reached] = root, 0.0, 0.0, node
                        reached += 1
                    sums[node, 0] += low
                    sums[node, 1] += high
                    continue
                start, shift = offsets[node - size], firsts[node - size] - offsets[node - size]
                for edge in range(offsets[node - size + 1] - 1, start - 1, -1):
                    stack[top] = children[edge]
                    products[top, 0] = low * limits[edge + shift, 0]
                    products[top, 1] = high * limits[edge + shift, 1]
                    top += 1
            for block in touched[:reached]:
                if places[block] < rows[group]:
                    places[block], targets[count], roots[block] = count, block, 0
                    lowest[count], highest[count] = 1.0, 0.0
                    count += 1
                at = places[block]
                lowest[at] = min(lowest[at], sums[block, 0])
                highest[at] = max(highest[at], min(sums[block, 1], 1.0))
                roots[block] += 1
        for at in range(rows[group], count):
            if roots[targets[at]] < groups[group + 1] - groups[group]:
                lowest[at] = 0.0
        rows[group + 1] = count
    return rows, targets[:count], lowest[:count], highest[:count]
