"""Where each variable's value sits in a bit-packed key."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from factored_abs.arrays import Ints, Keys
from factored_abs.explicit.kernels import keys as kernels
from factored_abs.model.expr import REAL, Variable
from factored_abs.model.mdp import Model

ANY_INTEGER = range(-(2**52), 2**52)
"""Stands in for the range of an integer with no known bounds. Floats count exactly within it."""
ANY_REAL = range(2**64)
"""Stands in for the range of a real, whose field is a whole word that holds the bits of its float."""


class Field(NamedTuple):
    """``bits`` bits of one word, which hold a value minus ``low``."""

    word: int
    shift: int
    bits: int
    low: int

    @property
    def mask(self) -> np.uint64:
        return np.uint64(((1 << self.bits) - 1) << self.shift)

    def read(self, keys: Keys) -> Ints:
        return ((keys[:, self.word] & self.mask) >> np.uint64(self.shift)).view(np.int64) + self.low


class RealField(Field):
    """A whole word, which holds the bits of a float."""


def place(ranges: Iterable[range], after: Sequence[Field] = ()) -> list[Field]:
    """A field for each range, following the given ones. No field spans two words."""
    word, used = (after[-1].word, after[-1].shift + after[-1].bits) if after else (0, 0)
    fields = []
    for values in ranges:
        bits = max(1, (values.stop - values.start - 1).bit_length())
        if used + bits > 64:
            word, used = word + 1, 0
        fields.append((RealField if values == ANY_REAL else Field)(word, used, bits, values.start))
        used += bits
    return fields


def words(fields: Iterable[Field]) -> int:
    return 1 + max((field.word for field in fields), default=0)


def mask_of(fields: Iterable[Field], width: int) -> Keys:
    """A key of ``width`` words in which just these fields' bits are set."""
    mask = np.zeros(width, np.uint64)
    for field in fields:
        mask[field.word] |= field.mask
    return mask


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
        return cls(
            {v: model.values_of(v) or (ANY_REAL if v.type is REAL else ANY_INTEGER) for v in variables}
        )

    def pack(self, values: Ints) -> Keys:
        """One key for each row of values, which must lie in their ranges."""
        keys = np.zeros((len(values), self.width), np.uint64)
        kernels.pack(np.ascontiguousarray(values, np.int64), self._fields, keys)
        return keys

    def unpack(self, keys: Keys) -> Ints:
        values = np.empty((len(keys), len(self.variables)), np.int64)
        kernels.unpack(np.ascontiguousarray(keys), self._fields, values)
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
        kernels.gather(np.ascontiguousarray(source), rows.astype(np.int64, copy=False), first, keys)
    return keys
