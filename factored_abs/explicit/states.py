"""A numbered set of states, stored as packed keys."""

from __future__ import annotations

import numpy as np

from factored_abs.arrays import Ints
from factored_abs.explicit.layout import Layout
from factored_abs.explicit.table import KeyTable
from factored_abs.model.expr import Variable
from factored_abs.model.mdp import Model
from factored_abs.model.naming import describe
from factored_abs.model.rows import valuation


class StateSet:
    """States go in and out as arrays with a row for each state and a column for each variable."""

    def __init__(self, layout: Layout) -> None:
        self.layout = layout
        self.variables = layout.variables
        self.table = KeyTable(layout.width)

    @classmethod
    def of(cls, model: Model) -> StateSet:
        return cls(Layout.of(model, model.variables))

    def __len__(self) -> int:
        return len(self.table)

    def add(self, states: Ints) -> Ints:
        """The index of each state; a new one gets the next index."""
        return self.table.add(self.layout.pack(states))

    def find(self, states: Ints) -> Ints:
        """The index of each state, or -1."""
        keys = self.layout.pack(states)
        fits = (self.layout.unpack(keys) == states).all(axis=1)
        return np.where(fits, self.table.find(keys), -1)

    def values(self, indices: Ints | slice = slice(None)) -> Ints:
        return self.layout.unpack(self.table.keys[indices])

    def column(self, variable: Variable) -> Ints:
        return self.layout.fields[variable].read(self.table.keys)

    def describe(self, index: int) -> str:
        """One state as RDDL facts, for a message."""
        return describe(valuation(self.variables, self.values(slice(index, index + 1))[0]))
