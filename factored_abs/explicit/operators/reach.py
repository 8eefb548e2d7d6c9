"""Finds the states that products can lead to, without listing each product's outcomes.

Only a product's support matters here, and few supports are distinct. They are expanded a few variables at
a time, and a partly expanded support that has been met before is dropped.
"""

from __future__ import annotations

import math

import numpy as np

from factored_abs.arrays import Floats, Ints, Keys
from factored_abs.explicit import segments
from factored_abs.explicit.kernels import keys as kernels
from factored_abs.explicit.operators.products import Products
from factored_abs.explicit.table import KeyTable, first_places
from factored_abs.limits import checkpoint
from factored_abs.model.expr import Variable

_FEW_OUTCOMES = 8
_VARIABLES_AT_ONCE = 3
_SLICE = 1 << 18


class Reach:
    """Adds to ``states`` every outcome of the products that it is given."""

    def __init__(self, products: Products, states: KeyTable) -> None:
        self._products, self._states = products, states
        self._all_states = math.prod(values.stop - values.start for values in products.layout.ranges.values())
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
            self._add_states(self._products.expand(keys, sizes=sizes)[1])
        else:
            self._add_states(self._products.expand(keys[few], sizes=sizes[few])[1])
            self._expand_from(self._supports(keys[~few]), 0)

    def _add_states(self, keys: Keys) -> None:
        self._states.add(self._products.as_states(keys))

    def _expand_from(self, keys: Keys, stage: int) -> None:
        if stage == len(self._stages):
            return self._add_states(keys)
        seen, variables = self._seen[stage], self._stages[stage]
        known = len(seen)
        seen.add(keys)
        fresh = seen.keys[known:]
        sizes = self._products.sizes(fresh, variables)
        for part in segments.slices(segments.offsets_of(sizes.astype(np.int64)), _SLICE):
            checkpoint(f"exploring, at {len(self._states):,} states")
            self._expand_from(self._products.expand(fresh[part], variables, sizes[part])[1], stage + 1)
        return None

    def _supports(self, keys: Keys) -> Keys:
        """Replace each local distribution by the first one that has the same possible values."""
        for variable, field in self._products.pending.items():
            if len(self._representatives.get(variable, ())) <= len(self._products.tables[variable]):
                values, _ = self._products.local(variable)
                numbers = KeyTable(values.shape[1]).add(values.view(np.uint64))
                self._representatives[variable] = np.append(0, first_places(numbers, 0)[numbers] + 1)
            kernels.recode(keys, field.word, field.shift, field.bits, self._representatives[variable])
        return keys
