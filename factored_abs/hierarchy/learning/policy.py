"""The greedy policy of a learner's tables."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np

from factored_abs.arrays import Floats, Ints, Keys
from factored_abs.hierarchy.learning import memory
from factored_abs.hierarchy.learning.runs import Run
from factored_abs.hierarchy.learning.scheme import TableLayout
from factored_abs.hierarchy.stack import STRANDED, StackPolicy
from factored_abs.model.expr import Variable
from factored_abs.model.mdp import Model
from factored_abs.model.values import Value

Entry = tuple[dict[str, Value], float]


@dataclass(frozen=True, eq=False, repr=False)
class LearnedPolicy(StackPolicy):
    """Each task calls the best child that it may call. An entry that the learner never read counts as 0.

    >>> import factored_abs as fa
    >>> policy = fa.learn(fa.load("taxi"), runs=1, learners="abstracted").policies["abstracted"]
    >>> policy.action({"taxi-y": "y0", "taxi-x": "x0", "passenger": "@red"})
    {'pickup': True}
    """

    layout: TableLayout
    keys: Keys
    """A row for each entry: the number of its table, and then its packed key."""
    values: Floats
    """A row for each entry: its value without and with the pseudo-reward."""

    kind = "learned"

    @classmethod
    def of(cls, run: Run) -> Self:
        scheme, entries, used = run.learner.scheme, run.memory.entries, slice(1, 1 + run.visited)
        fields = cls.fields_for(scheme.model, scheme.tasks, scheme.leaves)
        return cls(*fields, scheme.layout, entries.keys[used].copy(), entries.values[used].copy())

    @property
    def tables(self) -> dict[str, list[Entry]]:
        """Each table that has entries, as pairs of a key and a value. A task's later copies are primed."""
        layout, found = self.layout, dict[str, list[Entry]]()
        for table in np.unique(self.keys[:, 0]).tolist():
            rows, key = self.keys[:, 0] == table, layout.keys[table]
            columns = {part: layout.fields[part].read(self.keys[rows, 1:]).tolist() for part in key}
            name = layout.names[table] + "'" * layout.names[:table].count(layout.names[table])
            found[name] = [
                (
                    {layout.feature_names[p]: layout.features[p].type.decode(columns[p][row]) for p in key},
                    value,
                )
                for row, value in enumerate(self.values[rows, memory.TRUE_VALUE].tolist())
            ]
        return found

    @property
    def reads(self) -> Collection[Variable]:
        return {*super().reads}.union(*(feature.reads for feature in self.layout.features))

    def choose(self, task: int, states: Ints, steps_left: int | None) -> Ints:
        nodes = np.empty(len(states), np.int64)
        memory.choose(self._memory, task, np.ascontiguousarray(states, np.int64).view(np.uint64), nodes)
        return np.where(nodes < 0, STRANDED, nodes)

    @cached_property
    def _memory(self) -> memory.Memory:
        compiled = self.layout.compile(self.model.variables, self.tasks)
        restored = memory.new_memory(*compiled, len(self.model.variables), 1 << len(self.keys).bit_length())
        memory.restore(restored, self.keys[:, 0].astype(np.int64), self.keys[:, 1:].copy(), self.values)
        return restored

    def parts(self) -> Mapping[str, Any]:
        return {**super().parts(), **self.layout.parts(), "keys": self.keys, "values": self.values}

    @classmethod
    def from_parts(cls, model: Model, parts: Mapping[str, Any]) -> Self:
        fields, layout = cls.fields_from(model, parts), TableLayout.from_parts(parts)
        return cls(*fields, layout, parts["keys"], parts["values"])
