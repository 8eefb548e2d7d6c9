"""Products of independent distributions, one for each variable, packed into keys.

A *product* is a state's key with a second field for each variable that can be random. That field is zero
where the variable is certain, and its value then stands in the usual place. Otherwise it numbers the
variable's *local distribution*. Equal products have equal keys, however many outcomes they stand for.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np

from factored_abs.arrays import Floats, Ints, Keys
from factored_abs.explicit import segments
from factored_abs.explicit.kernels import products as kernels
from factored_abs.explicit.layout import Field, Layout, as_array, mask_of, place, words
from factored_abs.explicit.table import KeyTable
from factored_abs.limits import reserve
from factored_abs.model.expr import REAL, Variable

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
        size = 0 if variable.type is REAL else len(self.layout.ranges[variable])
        count = kernels.normalise(outputs, values, probabilities, places, size, keys, records, record_of)
        if count < 0:
            return -1 - count
        if count:
            kernels.mark_records(keys, places, self.tables[variable].add(records[:count]), record_of)
        return -1

    def local(self, variable: Variable) -> tuple[Ints, Floats]:
        """The values, as in the variable's field, and the probabilities of its local distributions."""
        records = self.tables[variable].keys
        return records[:, 0::2].view(np.int64), records[:, 1::2].view(np.float64)

    def sizes(self, keys: Keys, variables: Sequence[Variable] | None = None) -> Floats:
        """How many outcomes each product has on the given variables, by default on all."""
        sizes = np.empty(len(keys))
        kernels.count_outcomes(keys, *self._pool(variables), sizes)
        return sizes

    def expand(
        self, keys: Keys, variables: Sequence[Variable] | None = None, sizes: Floats | None = None
    ) -> tuple[Ints, Keys, Floats]:
        """Each product's outcomes on the given variables, as segments: offsets, keys and probabilities."""
        sizes = self.sizes(keys, variables) if sizes is None else sizes
        total = sizes.sum()
        if total > _WORTH_RESERVING:
            reserve(total * 16 * (self.width + 1), f"listing {total:,.0f} outcomes")
        offsets = segments.offsets_of(sizes.astype(np.int64))
        outcomes, probabilities = np.empty((offsets[-1], self.width), np.uint64), np.empty(offsets[-1])
        kernels.expand(keys, *self._pool(variables), offsets, outcomes, probabilities)
        return offsets, outcomes, probabilities

    def as_states(self, keys: Keys) -> Keys:
        """Products in which every variable is certain, as the keys of states."""
        return keys[:, : self.layout.width]

    def mask(self, fields: Sequence[Field]) -> Keys:
        return mask_of(fields, self.width)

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
