"""Products of independent distributions, one for each variable, packed into keys.

A *product* is a state's key with a second field for each variable that can be random. That field is zero
where the variable is certain, and its value then stands in the usual place. Otherwise it numbers the
variable's *local distribution*. Equal products have equal keys, however many outcomes they stand for.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence

import numpy as np

from factored_abs.arrays import Floats, Ints, Keys
from factored_abs.explicit import segments
from factored_abs.explicit.layout import Field, Layout, as_array, place, words
from factored_abs.explicit.table import KeyTable
from factored_abs.jit import kernel, lean_kernel
from factored_abs.limits import reserve
from factored_abs.model.expr import Variable

_WORTH_RESERVING = 1 << 20


class Products:
    """The local distributions met so far, and what can be done with keys that refer to them.

    A local distribution is a record of (value, probability) pairs in order of value, padded with zeros.
    Values are stored as in their field, and probabilities as the bits of a float.
    """

    def __init__(
        self, layout: Layout, slots: Mapping[Variable, int], variety: Mapping[Variable, int]
    ) -> None:
        """A random variable has at most ``slots`` outcomes, and at most ``variety`` local distributions."""
        self.layout, self.slots, self.variety = layout, slots, variety
        self.random = tuple(slots)
        pending = place((range(variety[v] + 1) for v in self.random), after=list(layout.fields.values()))
        self.pending = dict(zip(self.random, pending, strict=True))
        self.width = words([*layout.fields.values(), *pending])
        self.tables = {variable: KeyTable(2 * count) for variable, count in slots.items()}
        self._places = {v: as_array([layout.fields[v], self.pending[v]]) for v in self.random}
        self._pool_sizes: list[int] | None = None

    def write(
        self, keys: Keys, variable: Variable, outputs: Floats, values: Ints, probabilities: Ints
    ) -> int:
        """Put a variable's distribution into each key, from the named rows of ``outputs``.

        Returns the first key whose distribution is invalid, or -1.
        """
        places = self._places[variable]
        records, record_of = np.empty((len(keys), 2 * len(values)), np.uint64), np.empty(len(keys), np.int32)
        size = len(self.layout.ranges[variable])
        count = _normalise(outputs, values, probabilities, places, size, keys, records, record_of)
        if count < 0:
            return -1 - count
        if count:
            _mark(keys, places, self.tables[variable].add(records[:count]), record_of)
        return -1

    def local(self, variable: Variable) -> tuple[Ints, Floats]:
        """The values, less their lowest, and the probabilities of each local distribution of a variable."""
        records = self.tables[variable].keys
        return records[:, 0::2].view(np.int64), records[:, 1::2].view(np.float64)

    def sizes(self, keys: Keys, variables: Sequence[Variable] | None = None) -> Floats:
        """How many outcomes each product has on the given variables, by default on all."""
        sizes = np.empty(len(keys))
        _count(keys, *self._pool(variables), sizes)
        return sizes

    def expand(self, keys: Keys, variables: Sequence[Variable] | None = None) -> tuple[Ints, Keys, Floats]:
        """The outcomes of each product on the given variables, as segments: offsets, keys and
        probabilities.
        """
        sizes = self.sizes(keys, variables)
        total = sizes.sum()
        if total > _WORTH_RESERVING:
            reserve(total * 16 * (self.width + 1), f"listing {total:,.0f} outcomes")
        offsets = segments.offsets_of(sizes.astype(np.int64))
        outcomes, probabilities = np.empty((offsets[-1], self.width), np.uint64), np.empty(offsets[-1])
        _expand(keys, *self._pool(variables), offsets, outcomes, probabilities)
        return offsets, outcomes, probabilities

    def as_states(self, keys: Keys) -> Keys:
        """Products in which every variable is certain, as the keys of states."""
        return keys[:, : self.layout.width]

    def mask(self, fields: Sequence[Field]) -> Keys:
        """A key in which just these fields' bits are set."""
        mask = np.zeros(self.width, np.uint64)
        for field in fields:
            mask[field.word] |= field.mask
        return mask

    def _pool(self, variables: Sequence[Variable] | None) -> tuple[Ints, Keys]:
        """All records end to end, and for each variable its two fields, its first word and its slots."""
        sizes = [len(table) for table in self.tables.values()]
        if sizes != self._pool_sizes:
            records = [table.keys.ravel() for table in self.tables.values()]
            starts = np.cumsum([0, *map(len, records)])
            self._records = np.concatenate([np.empty(0, np.uint64), *records])
            self._guide = {
                v: [*self._places[v].ravel(), start, self.slots[v]]
                for v, start in zip(self.random, starts, strict=False)
            }
            self._guides: dict[tuple[Variable, ...], Ints] = {}
            self._pool_sizes = sizes
        chosen = self.random if variables is None else tuple(variables)
        if chosen not in self._guides:
            rows = [self._guide[variable] for variable in chosen if len(self.tables[variable])]
            self._guides[chosen] = np.array(rows, np.int64).reshape(-1, 10)
        return self._guides[chosen], self._records


@kernel
def _normalise(
    outputs: Floats,
    values: Ints,
    probabilities: Ints,
    places: Ints,
    size: int,
    keys: Keys,
    records: Keys,
    record_of: Ints,
) -> int:
    """Write certain values into the keys, and the other distributions as records. Returns how many."""
    word, shift, low = places[0, 0], np.uint64(places[0, 1]), places[0, 3]
    weights = records.view(np.float64)
    # Neighbouring lanes are mostly one state's actions, which leave most distributions as they are.
    changed = np.zeros(len(keys), np.bool_)
    changed[:1] = True
    for part in range(2 * len(values)):
        output = probabilities[part // 2] if part % 2 else values[part // 2]
        earlier, later, flags = outputs[output, :-1], outputs[output, 1:], changed[1:]
        for lane in range(len(flags)):
            flags[lane] |= earlier[lane] != later[lane]
    count, record, certain = 0, -1, np.uint64(0)
    for lane in range(len(keys)):
        if not changed[lane]:
            record_of[lane] = record
            keys[lane, word] |= certain
            continue
        used = 0
        for column in range(records.shape[1]):
            records[count, column] = 0
        for slot in range(len(values)):
            probability, number = outputs[probabilities[slot], lane], outputs[values[slot], lane] - low
            if probability == 0:
                continue
            if math.isnan(probability) or not 0 <= number < size:
                return -1 - lane
            value, at = np.uint64(number), used
            while at > 0 and records[count, at - 2] >= value:
                at -= 2
            if at == used or records[count, at] != value:
                for column in range(used - 1, at - 1, -1):
                    records[count, column + 2] = records[count, column]
                records[count, at], records[count, at + 1] = value, np.uint64(0)
                used += 2
            weights[count, at + 1] += probability
        if used > 2:
            record, certain = count, np.uint64(0)
            count += 1
        else:
            record, certain = -1, records[count, 0] << shift
        record_of[lane] = record
        keys[lane, word] |= certain
    return count


@kernel
def _mark(keys: Keys, places: Ints, numbers: Ints, record_of: Ints) -> None:
    word, shift = places[1, 0], np.uint64(places[1, 1])
    for lane in range(len(keys)):
        if record_of[lane] >= 0:
            keys[lane, word] |= np.uint64(numbers[record_of[lane]] + 1) << shift


@kernel
def _count(keys: Keys, guide: Ints, records: Keys, sizes: Floats) -> None:
    sizes[:] = 1.0
    for variable in range(len(guide)):
        word, shift, bits = guide[variable, 4], guide[variable, 5], guide[variable, 6]
        first, slots = guide[variable, 8], guide[variable, 9]
        for row in range(len(keys)):
            code = np.int64(keys[row, word]) >> shift & (1 << bits) - 1
            if code:
                sizes[row] *= _outcomes(records, first + (code - 1) * 2 * slots, slots)


@lean_kernel
def _outcomes(records: Keys, start: int, slots: int) -> int:
    """How many outcomes the record at ``start`` has."""
    count = 2
    for slot in range(2, slots):
        count += records[start + 2 * slot + 1] != 0
    return count


@kernel
def _expand(
    keys: Keys, guide: Ints, records: Keys, offsets: Ints, outcomes: Keys, probabilities: Floats
) -> None:
    weights = records.view(np.float64)
    for row in range(len(keys)):
        first, size = offsets[row], 1
        for word in range(keys.shape[1]):
            outcomes[first, word] = keys[row, word]
        probabilities[first] = 1.0
        for variable in range(len(guide)):
            code = (
                np.int64(keys[row, guide[variable, 4]]) >> guide[variable, 5] & (1 << guide[variable, 6]) - 1
            )
            if not code:
                continue
            start = guide[variable, 8] + (code - 1) * 2 * guide[variable, 9]
            count = _outcomes(records, start, guide[variable, 9])
            settled = ~np.uint64((1 << guide[variable, 6]) - 1 << guide[variable, 5])
            # The last copy first, since the first one overwrites the outcomes that all are made from.
            for copy in range(count - 1, -1, -1):
                value = records[start + 2 * copy] << np.uint64(guide[variable, 1])
                for source in range(first, first + size):
                    target = source + copy * size
                    for word in range(keys.shape[1]):
                        outcomes[target, word] = outcomes[source, word]
                    outcomes[target, guide[variable, 4]] &= settled
                    outcomes[target, guide[variable, 0]] |= value
                    probabilities[target] = probabilities[source] * weights[start + 2 * copy + 1]
            size *= count
