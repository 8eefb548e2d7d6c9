"""A MAXQ hierarchy as declared, in terms of a ground model and of no front end.

Tasks keep their parameters, and formulas are ground on demand, so only the bindings that some caller
produces cost anything.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass

from factored_abs.errors import Position
from factored_abs.model.expr import Expr, Type

NOOP = "noop"
Bindings = Mapping[str, Expr]
"""A node of its type for each parameter."""


@dataclass(frozen=True, eq=False)
class Formula:
    """An expression of the state and of a task's parameters."""

    position: Position
    ground: Callable[[Bindings], Expr]


@dataclass(frozen=True, eq=False)
class Subtask:
    """A child as its caller lists it: a task, an action fluent or ``noop``."""

    position: Position
    name: str
    arguments: tuple[Formula | None, ...]
    """``None`` stands for every value."""
    types: tuple[Type, ...]
    """The types of the arguments."""


@dataclass(frozen=True, eq=False)
class Task:
    """A task as declared. It has at most one of ``goal`` and ``pseudo_reward``."""

    position: Position
    name: str
    parameters: Mapping[str, Type]
    subtasks: tuple[Subtask, ...]
    terminates: Formula | None
    goal: Formula | None
    pseudo_reward: Formula | None


@dataclass(frozen=True, eq=False)
class Hierarchy:
    """Tasks by name. Callers come before their children, so the root is first."""

    position: Position
    name: str
    tasks: Mapping[str, Task]
