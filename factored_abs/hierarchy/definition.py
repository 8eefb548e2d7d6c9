"""A ground task as plain data: all that a solver, a learner or a saved policy needs to know of it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

from factored_abs.errors import Position
from factored_abs.hierarchy.graph import Leaf, Task, TaskGraph
from factored_abs.model import build
from factored_abs.model.expr import Expr, Variable


@dataclass(frozen=True, eq=False)
class TaskDefinition:
    """A call has one option for each binding of its arguments. Options are listed call by call."""

    name: str
    variables: tuple[Variable, ...]
    """Those that its policy may read."""
    calls: Sequence[int]
    """How many options each call has."""
    children: Sequence[int]
    """The node that each option runs. Tasks are numbered first, callers before children, and then leaves."""
    allowed: Sequence[Expr]
    """Where the running task may choose each option."""
    ends: Expr
    pseudo_reward: Expr = build.ZERO
    has_goal: bool = False
    """If so, the task misses its goal where the pseudo-reward is not zero."""
    position: Position | None = None

    @property
    def declared_name(self) -> str:
        return self.name.partition("(")[0]

    def parts(self) -> tuple[dict[str, Any], tuple[Expr, ...]]:
        """JSON values and expressions, for a saved policy."""
        plain = {key: getattr(self, key) for key in ("name", "calls", "children", "has_goal")}
        return plain, (self.ends, self.pseudo_reward, *self.allowed, *self.variables)

    @classmethod
    def from_parts(cls, plain: Mapping[str, Any], expressions: Sequence[Any]) -> Self:
        name, calls, children = plain["name"], plain["calls"], plain["children"]
        ends, pseudo_reward, *rest = expressions
        allowed, variables = rest[: len(children)], tuple(rest[len(children) :])
        return cls(name, variables, calls, children, allowed, ends, pseudo_reward, plain["has_goal"])


def definitions(graph: TaskGraph, kept: Mapping[Task, Sequence[Variable]]) -> list[TaskDefinition]:
    nodes: list[Task | Leaf] = [*graph.tasks, *graph.leaves]
    numbers = {node: number for number, node in enumerate(nodes)}
    return [
        TaskDefinition(
            task.name,
            tuple(kept[task]),
            [len(call.options) for call in task.children],
            [numbers[option.target] for option in task.options],
            [build.all_of((option.when, option.target.available)) for option in task.options],
            task.ends,
            task.pseudo_reward,
            task.declaration.goal is not None,
            task.position,
        )
        for task in graph.tasks
    ]
