"""A hash table that numbers distinct keys in the order in which they first come."""

from __future__ import annotations

from typing import Any

import numpy as np
from llvmlite import ir
from numba.core import cgutils, types
from numba.extending import intrinsic

from factored_abs.arrays import Ints, Keys
from factored_abs.errors import LimitError
from factored_abs.jit import kernel, lean_kernel
from factored_abs.limits import reserve

MOST_KEYS = 2**31 - 1
_WORTH_RESERVING = 1 << 16
_BLOCK = 64


class KeyTable:
    def __init__(self, width: int) -> None:
        self._keys = np.empty((16, width), np.uint64)
        self._slots = np.full(32, -1, np.int32)
        self._size = 0

    def __len__(self) -> int:
        return self._size

    @property
    def keys(self) -> Keys:
        size = self._size
        return self._keys[:size]

    def add(self, keys: Keys) -> Ints:
        """The number of each key; a new key gets the next one."""
        keys = np.ascontiguousarray(keys)
        numbers, done = np.empty(len(keys), np.int32), 0
        while True:
            done, self._size = _look_up(self._slots, self._keys, self._size, keys, done, True, numbers)
            if done == len(keys):
                return numbers
            self._grow()

    def find(self, keys: Keys) -> Ints:
        """The number of each key, or -1."""
        numbers = np.empty(len(keys), np.int32)
        _look_up(self._slots, self._keys, self._size, np.ascontiguousarray(keys), 0, False, numbers)
        return numbers

    def _grow(self) -> None:
        capacity = len(self._keys) * (4 if self._size < 1 << 20 else 2)
        if capacity > MOST_KEYS:
            raise LimitError(f"more than {self._size:,} states or rows cannot be numbered")
        if capacity > _WORTH_RESERVING:
            reserve(self._keys.nbytes + 8 * capacity, f"storing over {self._size:,} states or rows")
        self._slots = np.full(2 * capacity, -1, np.int32)
        larger = np.empty((capacity, self._keys.shape[1]), np.uint64)
        _look_up(self._slots, larger, 0, self._keys, 0, True, np.empty(self._size, np.int32))
        self._keys = larger  # Only now, since another thread may be reading ``keys``.


def distinct(keys: Keys) -> tuple[Keys, Ints]:
    """The distinct keys, and the place of each key among them."""
    table = KeyTable(keys.shape[1])
    numbers = table.add(keys)
    return table.keys, numbers


def first_places(numbers: Ints, known: int) -> Ints:
    """Where each number from ``known`` on first occurs in what ``KeyTable.add`` returned."""
    highest = np.maximum.accumulate(np.append(known - 1, numbers))
    return np.flatnonzero(highest[1:] > highest[:-1])


def _define_prefetch(context: Any, array: Any, index: Any) -> Any:
    """Start loading the element at a flat index into the cache."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        data = context.make_array(signature.args[0])(context, builder, args[0]).data
        address = builder.bitcast(builder.gep(data, [args[1]]), cgutils.voidptr_t)
        type = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, *[cgutils.int32_t] * 3])
        prefetch = cgutils.get_or_insert_function(builder.module, type, "llvm.prefetch.p0")
        builder.call(prefetch, [address, *map(cgutils.int32_t, (0, 3, 1))])

    return types.void(array, types.int64), generate


_prefetch: Any = intrinsic(_define_prefetch)


@lean_kernel
def home(keys: Keys, row: int) -> int:
    """The hash of a key."""
    mixed = np.uint64(0)
    for word in range(keys.shape[1]):
        mixed = (mixed ^ keys[row, word]) * np.uint64(0x9E3779B97F4A7C15)
        mixed ^= mixed >> np.uint64(32)
    return int(np.int64(mixed * np.uint64(0xD6E8FEB86659FD93) >> np.uint64(31)))


@lean_kernel
def same_key(keys: Keys, row: int, others: Keys, other: int) -> bool:
    difference = np.uint64(0)
    for word in range(keys.shape[1]):
        difference |= keys[row, word] ^ others[other, word]
    return bool(difference == 0)


@kernel
def _look_up(
    slots: Ints, stored: Keys, size: int, keys: Keys, first: int, insert: bool, numbers: Ints
) -> tuple[int, int]:
    """Probe linearly from key ``first`` on. Returns how far it got before the table filled, and the size."""
    width, last_slot = keys.shape[1], len(slots) - 1
    homes = np.empty(_BLOCK, np.int64)
    for start in range(first, len(keys), _BLOCK):
        count = min(_BLOCK, len(keys) - start)
        # A large table misses the cache twice for each key; asking for a block at once overlaps the waits.
        for i in range(count):
            homes[i] = home(keys, start + i) & last_slot
            _prefetch(slots, homes[i])
        if size > 1 << 14:
            for i in range(count):
                _prefetch(stored, max(0, slots[homes[i]]) * width)
        for i in range(count):
            row, slot = start + i, homes[i]
            while slots[slot] >= 0 and not same_key(stored, slots[slot], keys, row):
                slot = (slot + 1) & last_slot
            if insert and slots[slot] < 0:
                if size == len(stored):
                    return row, size
                for word in range(width):
                    stored[size, word] = keys[row, word]
                slots[slot] = size
                size += 1
            numbers[row] = slots[slot]
    return len(keys), size
