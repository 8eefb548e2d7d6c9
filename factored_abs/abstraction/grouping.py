"""Gives equal things equal numbers, counting from 0 in the order in which they first come."""

from __future__ import annotations

import numpy as np

from factored_abs.arrays import Floats, Ints, Keys
from factored_abs.explicit import segments
from factored_abs.explicit.table import KeyTable, first_places
from factored_abs.jit import kernel

_NOISY_BITS = 12


def number(*columns: Ints | Floats) -> Ints:
    """Number the rows of some columns.

    >>> number(np.array([7, 3, 7, 7]), np.array([0.5, 0.5, 0.5, 2.0])).tolist()
    [0, 1, 0, 2]
    """
    return KeyTable(len(columns)).add(keys_of(*columns))


def number_segments(labels: Ints, offsets: Ints, *columns: Ints | Floats) -> Ints:
    """Number the segments, which are equal if they have one label and the same elements in each column.

    >>> number_segments(np.zeros(3, int), np.array([0, 2, 3, 5]), np.array([4, 5, 4, 4, 5])).tolist()
    [0, 1, 0]
    """
    offsets = np.ascontiguousarray(offsets, np.int64)
    for column in columns:
        slots = np.full(2 << len(labels).bit_length(), -1, np.int32)
        labels = _refine(np.ascontiguousarray(labels, np.int32), offsets, _words(column), slots)
    return labels


def firsts(numbers: Ints) -> Ints:
    """Where each number first comes, given that they come in order."""
    return first_places(numbers, 0)


def offsets_by(numbers: Ints, count: int) -> Ints:
    """The segments that the numbers below ``count`` fill once they are sorted."""
    return segments.offsets_of(np.bincount(numbers, minlength=count))


def grouped(numbers: Ints, count: int) -> tuple[Ints, Ints]:
    """The places that hold each number below ``count``, as segments: offsets and places."""
    offsets = offsets_by(numbers, count)
    return offsets, _counting_sort(np.ascontiguousarray(numbers, np.int64), offsets.copy())


def rounded(values: Floats) -> Floats:
    """To 12 digits or so, which makes most sums that differ only in their order equal.

    >>> bool(np.ptp(rounded(np.array([0.1 + 0.2, 0.3]))))
    False
    """
    bits = _words(values) + np.uint64(1 << _NOISY_BITS - 1)
    return (bits >> np.uint64(_NOISY_BITS) << np.uint64(_NOISY_BITS)).view(np.float64)


def keys_of(*columns: Ints | Floats) -> Keys:
    """The rows of some columns, as a ``KeyTable`` takes them."""
    return np.stack([_words(column) for column in columns], axis=1)


def _words(column: Ints | Floats) -> Keys:
    if column.dtype.kind == "f":
        return np.add(column, 0.0, dtype=np.float64).view(np.uint64)  # Minus zero is zero.
    return np.ascontiguousarray(column, np.int64).view(np.uint64)


@kernel
def _counting_sort(numbers: Ints, free: Ints) -> Ints:
    """The places of ``numbers`` in order. ``free`` (count + 1) says where each number's segment begins."""
    places = np.empty(len(numbers), np.int64)
    for place, key in enumerate(numbers):
        places[free[key]] = place
        free[key] += 1
    return places


@kernel
def _refine(labels: Ints, offsets: Ints, words: Keys, slots: Ints) -> Ints:
    """``labels`` is (segments), ``offsets`` cuts ``words``, and ``slots`` is an empty hash table."""
    numbers, count = np.empty(len(labels), np.int32), 0
    for segment in range(len(labels)):
        start, length = offsets[segment], offsets[segment + 1] - offsets[segment]
        mixed = np.uint64(labels[segment]) * np.uint64(0xD6E8FEB86659FD93)
        for place in range(start, start + length):
            mixed = (mixed ^ mixed >> np.uint64(29) ^ words[place]) * np.uint64(0x9E3779B97F4A7C15)
        mixed = (mixed ^ mixed >> np.uint64(32)) * np.uint64(0x9E3779B97F4A7C15)
        slot = np.int64(mixed >> np.uint64(32)) & len(slots) - 1
        while slots[slot] >= 0:
            other = slots[slot]
            if labels[other] == labels[segment] and offsets[other + 1] - offsets[other] == length:
                same = 0
                while same < length and words[start + same] == words[offsets[other] + same]:
                    same += 1
                if same == length:
                    break
            slot = slot + 1 & len(slots) - 1
        if slots[slot] < 0:
            slots[slot], numbers[segment] = segment, count
            count += 1
        numbers[segment] = numbers[slots[slot]]
    return numbers
