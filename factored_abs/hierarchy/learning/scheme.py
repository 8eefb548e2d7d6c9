"""What a learner sees and stores, and that as arrays for the kernel.

Flat Q-learning is the MAXQ-Q of a root that calls every action, and whose actions have no tables.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from factored_abs.arrays import Ints
from factored_abs.explicit.assembler import Code
from factored_abs.explicit.evaluator import columns
from factored_abs.explicit.layout import ANY_INTEGER, place, words
from factored_abs.explicit.sampler import Sampler
from factored_abs.explicit.segments import offsets_of
from factored_abs.hierarchy.conditions.tables import Table, Tables
from factored_abs.hierarchy.graph import Call, Leaf, Option, Task, TaskGraph
from factored_abs.hierarchy.learning.memory import Graph, Programs
from factored_abs.hierarchy.solving.moves import acting
from factored_abs.model import build
from factored_abs.model.expr import BOOL, Expr, Variable


@dataclass(frozen=True, eq=False)
class Scheme:
    graph: TaskGraph
    variables: tuple[Variable, ...]
    """Those that are simulated: all that any table or task reads."""
    keys: Mapping[Call | Leaf, Sequence[Expr]]
    zeros: Mapping[Call | Leaf, Expr]
    """Where a table has no entry, because its value is known to be 0."""

    @classmethod
    def of(cls, tables: Tables) -> Self:
        every: list[tuple[Call | Leaf, Table]] = [*tables.completions.items(), *tables.values.items()]
        relevant = tables.kept[tables.graph.root]
        suffices = all(part.reads <= {*relevant} for table in tables.values.values() for part in table.key)
        return cls(
            tables.graph,
            relevant if suffices else tables.graph.model.variables,
            {owner: table.key for owner, table in every},
            {owner: table.zero.condition for owner, table in every},
        )

    @classmethod
    def flat(cls, graph: TaskGraph) -> Self:
        root, variables = graph.root, graph.model.variables
        calls = [
            Call(leaf.name, root.children[0].declaration, (Option(build.TRUE, leaf),))
            for leaf in graph.leaves
        ]
        return cls(
            replace(graph, tasks=(replace(root, pseudo_reward=build.ZERO, children=calls),)),
            variables,
            {**dict.fromkeys(calls, variables), **dict.fromkeys(graph.leaves, ())},
            {**dict.fromkeys(calls, build.FALSE), **dict.fromkeys(graph.leaves, build.TRUE)},
        )

    @cached_property
    def groups(self) -> list[str]:
        """The tasks as declared. The bindings of one share a temperature."""
        return list(dict.fromkeys(task.declaration.name for task in self.graph.tasks))

    @cached_property
    def compiled(self) -> tuple[Graph, Programs]:
        """A program for each leaf's step, and a last one for what the learner asks of a state."""
        tasks, leaves = self.graph.tasks, self.graph.leaves
        calls = [call for task in tasks for call in task.children]
        owners: list[Call | Leaf] = [*calls, *leaves]
        parts = list(dict.fromkeys(part for owner in owners for part in self.keys[owner]))
        fields = dict(zip(parts, place(map(self._values_of, parts)), strict=True))
        masks = np.zeros((len(owners), words(fields.values())), np.uint64)
        for table, owner in enumerate(owners):
            for part in self.keys[owner]:
                masks[table, fields[part].word] |= fields[part].mask
        nodes: list[Task | Leaf] = [*tasks, *leaves]
        numbers = {node: number for number, node in enumerate(nodes)}
        facts = [
            *(self.zeros[owner] for owner in owners),
            *(_target(call, numbers) for call in calls),
            *(fact for task in tasks for fact in (task.ends, task.pseudo_reward)),
        ]
        samplers = [Sampler(acting(leaf, self.variables)) for leaf in leaves]
        codes = [sampler.code for sampler in samplers]
        codes.append(Code(columns(self.variables), facts, list(fields.items()), masks.shape[1]))
        graph = Graph(
            offsets_of(np.array([len(task.children) for task in tasks])),
            np.array([self.groups.index(task.declaration.name) for task in tasks]),
            masks,
        )
        return graph, _programs(codes, [*(len(sampler.uniforms) for sampler in samplers), 0])

    def _values_of(self, part: Expr) -> range:
        if isinstance(part, Variable):
            return self.graph.model.values_of(part) or ANY_INTEGER
        return range(2) if part.type is BOOL else ANY_INTEGER


def _target(call: Call, numbers: Mapping[Task | Leaf, int]) -> Expr:
    """The number of the node that a call runs, or -1 where it cannot be chosen."""
    target = build.MINUS_ONE
    for option in call.options:
        chosen = build.all_of((option.when, option.target.available))
        target = build.if_else(chosen, build.constant(numbers[option.target]), target)
    return target


def _programs(codes: Sequence[Code], draws: Sequence[int]) -> Programs:
    kinds = list(zip(*(code.arrays for code in codes), strict=True))
    offsets: Ints = np.column_stack([offsets_of(np.array([*map(len, kind)])) for kind in kinds])
    registers = np.max([code.registers for code in codes], axis=0)
    lines, tables, fields, constants = map(np.concatenate, kinds)
    return Programs(lines, tables, fields, constants, offsets, np.array(draws), registers)
