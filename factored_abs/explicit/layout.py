"""Where each variable's value sits in a bit-packed key."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from factored_abs.arrays import Ints, Keys
from factored_abs.jit import kernel
from factored_abs.model.expr import Variable
from factored_abs.model.mdp import Model

ANY_INTEGER = range(-(2**52), 2**52)
"""Stands in for the range of an integer with no known bounds. Floats count exactly within it."""


class Field(NamedTuple):
    """``bits`` bits of one word, which hold a value less ``low``."""

    word: int
    shift: int
    bits: int
    low: int

    @property
    def mask(self) -> np.uint64:
        return np.uint64(((1 << self.bits) - 1) << self.shift)

    def read(self, keys: Keys) -> Ints:
        return ((keys[:, self.word] & self.mask) >> np.uint64(self.shift)).view(np.int64) + self.low


def place(ranges: Iterable[range], after: Sequence[Field] = ()) -> list[Field]:
    """A field for each range, following the given ones. No field spans two words."""
    word, used = (after[-1].word, after[-1].shift + after[-1].bits) if after else (0, 0)
    fields = []
    for values in ranges:
        bits = max(1, (values.stop - values.start - 1).bit_length())
        if used + bits > 64:
            word, used = word + 1, 0
        fields.append(Field(word, used, bits, values.start))
        used += bits
    return fields


def words(fields: Iterable[Field]) -> int:
    return 1 + max((field.word for field in fields), default=0)


def as_array(fields: Iterable[Field]) -> Ints:
    """Fields as a kernel takes them: a row of word, shift, bits and low for each."""
    return np.array(list(fields), np.int64).reshape(-1, 4)


class Layout:
    """Packs the values of some variables into keys of ``width`` words."""

    def __init__(self, ranges: Mapping[Variable, range]) -> None:
        self.ranges = dict(ranges)
        self.variables = tuple(ranges)
        self.fields = dict(zip(ranges, place(ranges.values()), strict=True))
        self.width = words(self.fields.values())
        self._fields = as_array(self.fields.values())

    @classmethod
    def of(cls, model: Model, variables: Iterable[Variable]) -> Layout:
        return cls({variable: model.values_of(variable) or ANY_INTEGER for variable in variables})

    def pack(self, values: Ints) -> Keys:
        """One key for each row of values, which must lie in their ranges."""
        keys = np.zeros((len(values), self.width), np.uint64)
        _pack(np.ascontiguousarray(values, np.int64), self._fields, keys)
        return keys

    def unpack(self, keys: Keys) -> Ints:
        values = np.empty((len(keys), len(self.variables)), np.int64)
        _unpack(np.ascontiguousarray(keys), self._fields, values)
        return values


def side_by_side(layouts: Iterable[Layout]) -> dict[Variable, Field]:
    """The fields of a key made by joining one key of each layout."""
    fields, offset = {}, 0
    for layout in layouts:
        fields.update(
            {name: field._replace(word=field.word + offset) for name, field in layout.fields.items()}
        )
        offset += layout.width
    return fields


def joined(left: Keys, left_rows: Ints, right: Keys, right_rows: Ints) -> Keys:
    """The named rows of two arrays of keys, side by side."""
    keys = np.empty((len(left_rows), left.shape[1] + right.shape[1]), np.uint64)
    for source, rows, first in ((left, left_rows, 0), (right, right_rows, left.shape[1])):
        _gather(np.ascontiguousarray(source), rows.astype(np.int64, copy=False), first, keys)
    return keys


@kernel
def _gather(source: Keys, rows: Ints, first: int, keys: Keys) -> None:
    for word in range(source.shape[1]):
        for row in range(len(rows)):
            keys[row, first + word] = source[rows[row], word]


@kernel
def _pack(values: Ints, fields: Ints, keys: Keys) -> None:
    for row in range(len(values)):
        for column in range(len(fields)):
            word, shift, low = fields[column, 0], fields[column, 1], fields[column, 3]
            keys[row, word] |= np.uint64(values[row, column] - low) << np.uint64(shift)


@kernel
def _unpack(keys: Keys, fields: Ints, values: Ints) -> None:
    for row in range(len(keys)):
        for column in range(len(fields)):
            word, shift, bits = fields[column, 0], fields[column, 1], fields[column, 2]
            values[row, column] = (np.int64(keys[row, word]) >> shift & (1 << bits) - 1) + fields[column, 3]
