"""What a learner sees and stores, and that as arrays for the kernel.

Flat Q-learning is the MAXQ-Q of a root that calls every action, and whose actions have no tables.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice
from typing import Any, Self

import numpy as np

from factored_abs.arrays import Ints
from factored_abs.errors import LimitError
from factored_abs.explicit.layout import ANY_INTEGER, Field, mask_of, place, words
from factored_abs.explicit.segments import offsets_of, owners
from factored_abs.explicit.stepping.actions import LegalActions
from factored_abs.explicit.stepping.assembler import Code
from factored_abs.explicit.stepping.evaluator import columns
from factored_abs.explicit.stepping.sampler import Sampler
from factored_abs.explicit.tabular import TableDynamics, TableRows
from factored_abs.hierarchy.conditions.tables import Tables, table_name
from factored_abs.hierarchy.definition import TaskDefinition, definitions
from factored_abs.hierarchy.explanation import wording
from factored_abs.hierarchy.graph import Leaf, Task, TaskGraph
from factored_abs.hierarchy.grounding import ground_leaf
from factored_abs.hierarchy.learning.memory import Graph, Programs
from factored_abs.hierarchy.solving.moves import acting
from factored_abs.model import build
from factored_abs.model.expr import BOOL, Expr, Op, Variable
from factored_abs.model.hierarchy import NOOP
from factored_abs.model.mdp import Model, Rule
from factored_abs.model.naming import named
from factored_abs.model.values import spell_value

MOST_ACTIONS = 4096
"""Of a flat learner with no hierarchy, which compiles a program for each joint action."""


@dataclass(frozen=True, eq=False)
class TableLayout:
    """The keys of a learner's tables: first one table for each call, and then one for each leaf."""

    names: Sequence[str]
    keys: Sequence[Sequence[int]]
    """The places in ``features`` of the parts of each table's key."""
    zeros: Sequence[Expr]
    """Where each table has no entry, because its value is known to be 0."""
    features: Sequence[Expr]
    feature_names: Sequence[str]
    ranges: Sequence[Sequence[int]]
    """The start and stop of each feature's values."""

    @classmethod
    def of(
        cls,
        model: Model,
        tables: Iterable[tuple[str, Sequence[Expr], Expr]],
        titles: Mapping[Expr, str],
    ) -> Self:
        """From the name, key and zero of each table. ``titles`` names the features that are no variables."""
        names, keys, zeros = zip(*tables, strict=True)
        features = list(dict.fromkeys(part for key in keys for part in key))
        places = {part: number for number, part in enumerate(features)}
        return cls(
            list(names),
            [[places[part] for part in key] for key in keys],
            zeros,
            features,
            [titles.get(part) or repr(part) for part in features],
            [[(values := _values_of(model, part)).start, values.stop] for part in features],
        )

    @cached_property
    def fields(self) -> list[Field]:
        return place(range(*ends) for ends in self.ranges)

    def compile(
        self, variables: Sequence[Variable], tasks: Sequence[TaskDefinition], steps: Sequence[Sampler] = ()
    ) -> tuple[Graph, Programs]:
        """A program for each of the leaves' ``steps``, and a last one for what is asked of a state."""
        width = words(self.fields)
        masks = np.array([mask_of(map(self.fields.__getitem__, key), width) for key in self.keys], np.uint64)
        facts = [
            *self.zeros,
            *(target for task in tasks for target in _targets(task)),
            *(fact for task in tasks for fact in (task.ends, task.pseudo_reward)),
        ]
        view = Code(columns(variables), facts, [*zip(self.features, self.fields, strict=True)], width)
        groups = declared_names(tasks)
        graph = Graph(
            offsets_of(np.array([len(task.calls) for task in tasks])),
            np.array([groups.index(task.declared_name) for task in tasks]),
            masks,
        )
        return graph, _programs([*(s.code for s in steps), view], [*(len(s.uniforms) for s in steps), 0])

    def parts(self) -> dict[str, Any]:
        plain = {key: getattr(self, key) for key in ("names", "keys", "feature_names", "ranges")}
        return {"layout": plain, "zeros": tuple(self.zeros), "features": tuple(self.features)}

    @classmethod
    def from_parts(cls, parts: Mapping[str, Any]) -> Self:
        return cls(**parts["layout"], zeros=parts["zeros"], features=parts["features"])


@dataclass(frozen=True, eq=False)
class Scheme:
    """A learner's task graph and tables."""

    model: Model
    variables: tuple[Variable, ...]
    """Those that are simulated: all that any table or task reads."""
    tasks: Sequence[TaskDefinition]
    leaves: Sequence[Leaf]
    layout: TableLayout
    horizon: int | None = None
    """Episodes are cut off after this many steps."""
    reachable: Sequence[Expr] = ()
    """Where each task can have to choose, if its tables are proved only there."""

    @classmethod
    def of(cls, tables: Tables, goal_scales: Sequence[float] | None = None) -> Self:
        """MAXQ-Q with these tables. The penalty for missing each task's goal is multiplied by its scale."""
        graph, relevant = tables.graph, tables.kept[tables.graph.root]
        every = [
            *((table_name(t, call), tables.completions[call]) for t in graph.tasks for call in t.children),
            *((table_name(leaf), tables.values[leaf]) for leaf in graph.leaves),
        ]
        titles = {
            p: wording.words(t.stored.space, p, leaf.model)
            for leaf, t in tables.values.items()
            for p in t.key
        }
        layout = TableLayout.of(graph.model, ((name, t.key, t.zero.condition) for name, t in every), titles)
        tasks = definitions(graph, tables.kept)
        for number, scale in enumerate(goal_scales or ()):
            if (task := tasks[number]).has_goal:
                scaled = build.multiply([build.constant(scale), task.pseudo_reward])
                tasks[number] = replace(task, pseudo_reward=scaled)
        suffices = all(part.reads <= {*relevant} for part in layout.features)
        encoder = every[0][1].stored.space.encoder
        reachable = [
            encoder.expression(tables.reachable[task])
            if any(isinstance(o.target, Task) for o in task.options)
            else build.TRUE
            for task in (graph.tasks if tables.reachable else ())
        ]
        variables = relevant if suffices else graph.model.variables
        return cls(graph.model, variables, tasks, graph.leaves, layout, reachable=reachable)

    @classmethod
    def flat(cls, model: Model, graph: TaskGraph | None, features: Mapping[Expr, str]) -> Self:
        """Q-learning on some named features, over the hierarchy's actions or else over all joint actions."""
        leaves = graph.leaves if graph else _table_actions(model) if model.table else _joint_actions(model)
        root = TaskDefinition(
            graph.root.name if graph else "root",
            model.variables,
            calls=[1] * len(leaves),
            children=list(range(1, 1 + len(leaves))),
            allowed=[leaf.available for leaf in leaves],
            ends=graph.root.ends if graph else model.terminal,
            position=graph.root.position if graph else None,
        )
        tables = [
            *((f"Q({leaf.name})", list(features), build.FALSE) for leaf in leaves),
            *((table_name(leaf), [], build.TRUE) for leaf in leaves),
        ]
        layout = TableLayout.of(model, tables, features)
        return cls(model, model.variables, [root], leaves, layout, None if graph else model.horizon)

    @cached_property
    def groups(self) -> list[str]:
        return declared_names(self.tasks)

    @cached_property
    def compiled(self) -> tuple[Graph, Programs]:
        if self.model.table:
            graph, programs = self.layout.compile(self.variables, self.tasks)
            return graph, programs._replace(rows=TableDynamics(self.model.table).rows)
        steps = [Sampler(acting(leaf, self.variables)) for leaf in self.leaves]
        tasks = list(self.tasks)
        for number, where in enumerate(self.reachable):
            # A caller also learns from the states that its child passes, and must skip the unreachable ones.
            allowed = [build.all_of((when, where)) for when in tasks[number].allowed]
            tasks[number] = replace(tasks[number], allowed=allowed)
        return self.layout.compile(self.variables, tasks, steps)


def declared_names(tasks: Sequence[TaskDefinition]) -> list[str]:
    """The bindings of one declared task share a temperature."""
    return list(dict.fromkeys(task.declared_name for task in tasks))


def _values_of(model: Model, part: Expr) -> range:
    if isinstance(part, Variable):
        return model.values_of(part) or ANY_INTEGER
    return range(2) if part.type is BOOL else ANY_INTEGER


def _joint_actions(model: Model) -> list[Leaf]:
    """A leaf for each joint action that the preconditions on actions alone allow."""
    parts = build.operands(model.applicable, Op.AND)
    rules = tuple(Rule(part) for part in parts if part.reads.isdisjoint(model.variables))
    legal = LegalActions(replace(model, transitions={}, preconditions=rules))
    if len(numbers := legal(np.empty((1, 0), np.int64))[1]) > MOST_ACTIONS:
        raise LimitError(f"Q-learning takes at most {MOST_ACTIONS:,} joint actions, not {len(numbers):,}")
    leaves = []
    for row in legal.joint_actions[numbers].tolist():
        action = {v: value for v, value in zip(model.actions, row, strict=True) if value != v.default}
        facts = (name if v is True else f"{name} = {spell_value(v)}" for name, v in named(action).items())
        leaves.append(ground_leaf(", ".join(facts) or NOOP, action, model))
    return leaves


def _table_actions(model: Model) -> list[Leaf]:
    """A leaf for each action of a plain table. Its model says only where it is legal."""
    assert model.table is not None
    table, (state,), (action,) = model.table, model.variables, model.actions
    legal = np.zeros((len(table.joint_actions), table.size), np.bool_)
    legal[table.actions, owners(table.offsets)] = True
    rules = (
        Rule(build.select(state, [build.TRUE if x else build.FALSE for x in row])) for row in legal.tolist()
    )
    return [
        Leaf(f"{action.name} = {number}", {action: number}, replace(model, preconditions=(rule,)))
        for number, rule in enumerate(rules)
    ]


def _targets(task: TaskDefinition) -> Iterable[Expr]:
    """For each call, the number of the node that it runs, or -1 where it cannot be chosen."""
    options = zip(task.allowed, task.children, strict=True)
    for count in task.calls:
        target = build.MINUS_ONE
        for allowed, child in islice(options, count):
            target = build.if_else(allowed, build.constant(child), target)
        yield target


def _programs(codes: Sequence[Code], draws: Sequence[int]) -> Programs:
    kinds = list(zip(*(code.arrays for code in codes), strict=True))
    offsets: Ints = np.column_stack([offsets_of(np.array([*map(len, kind)])) for kind in kinds])
    registers = np.max([code.registers for code in codes], axis=0)
    lines, tables, fields, constants = map(np.concatenate, kinds)
    return Programs(lines, tables, fields, constants, offsets, np.array(draws), registers, TableRows())
