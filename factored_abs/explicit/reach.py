"""Finds the states that products can lead to, without listing each product's outcomes.

Only a product's support matters here, and few supports are distinct. They are expanded a few variables at
a time, and a partly expanded support that has been met before is dropped.
"""

from __future__ import annotations

import math

import numpy as np

from factored_abs.arrays import Floats, Ints, Keys
from factored_abs.explicit import segments
from factored_abs.explicit.products import Products
from factored_abs.explicit.table import KeyTable, first_places
from factored_abs.jit import kernel
from factored_abs.limits import checkpoint
from factored_abs.model.expr import Variable

_FEW_OUTCOMES = 8
_VARIABLES_AT_ONCE = 3
_SLICE = 1 << 18


class Reach:
    """Adds to ``states`` every outcome of the products that it is given."""

    def __init__(self, products: Products, states: KeyTable) -> None:
        self._products, self._states = products, states
        self._all_states = math.prod(map(len, products.layout.ranges.values()))
        random = products.random
        self._stages = [random[i : i + _VARIABLES_AT_ONCE] for i in range(0, len(random), _VARIABLES_AT_ONCE)]
        self._seen = [KeyTable(products.width) for _ in self._stages]
        self._representatives: dict[Variable, Ints] = {}

    def add(self, keys: Keys, sizes: Floats) -> None:
        """``sizes`` are the products' numbers of outcomes."""
        if len(self._states) == self._all_states:
            return
        few = sizes <= _FEW_OUTCOMES
        if few.all():
            self._arrive(self._products.expand(keys)[1])
        else:
            self._arrive(self._products.expand(keys[few])[1])
            self._spread(self._supports(keys[~few]), 0)

    def _arrive(self, keys: Keys) -> None:
        self._states.add(self._products.as_states(keys))

    def _spread(self, keys: Keys, stage: int) -> None:
        if stage == len(self._stages):
            return self._arrive(keys)
        seen, variables = self._seen[stage], self._stages[stage]
        known = len(seen)
        seen.add(keys)
        fresh = seen.keys[known:]
        offsets = segments.offsets_of(self._products.sizes(fresh, variables).astype(np.int64))
        for part in segments.slices(offsets, _SLICE):
            checkpoint(f"exploring, at {len(self._states):,} states")
            self._spread(self._products.expand(fresh[part], variables)[1], stage + 1)
        return None

    def _supports(self, keys: Keys) -> Keys:
        """Replace each local distribution by the first one that has the same possible values."""
        for variable, field in self._products.pending.items():
            if len(self._representatives.get(variable, ())) <= len(self._products.tables[variable]):
                values, _ = self._products.local(variable)
                numbers = KeyTable(values.shape[1]).add(values.view(np.uint64))
                self._representatives[variable] = np.append(0, first_places(numbers, 0)[numbers] + 1)
            _recode(keys, field.word, field.shift, field.bits, self._representatives[variable])
        return keys


@kernel
def _recode(keys: Keys, word: int, shift: int, bits: int, codes: Ints) -> None:
    for row in range(len(keys)):
        code = np.int64(keys[row, word]) >> shift & (1 << bits) - 1
        keys[row, word] ^= np.uint64(code ^ codes[code]) << np.uint64(shift)
