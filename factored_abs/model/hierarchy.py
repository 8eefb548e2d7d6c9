"""A MAXQ hierarchy as declared, in terms of a ground model and of no front end.

Tasks keep their parameters, and formulas are ground on demand, so only the bindings that some caller
produces cost anything.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from factored_abs.errors import InputError, Position
from factored_abs.limits import checkpoint
from factored_abs.model.build import constants_of
from factored_abs.model.expr import Expr, Type

NOOP = "noop"
MOST_BINDINGS = 1_000_000
Bindings = Mapping[str, Expr]
"""A node of its type for each parameter."""


@dataclass(frozen=True, eq=False)
class Formula:
    """An expression of the state and of a task's parameters."""

    position: Position
    ground: Callable[[Bindings], Expr]


@dataclass(frozen=True, eq=False)
class Callee:
    """A task, an action fluent or ``noop``, with its arguments."""

    position: Position
    name: str
    arguments: tuple[Formula | None, ...]
    """``None`` stands for every value."""
    types: tuple[Type, ...]
    """The types of the arguments."""
    has_value: bool = False
    """Whether the last argument is the value that the action fluent is set to."""


@dataclass(frozen=True, eq=False)
class Subtask:
    """A child as its caller lists it. It has several callees if it is a joint action."""

    position: Position
    callees: tuple[Callee, ...]
    each: Mapping[str, Type]
    """It stands for one child for each binding of these parameters."""
    condition: Formula | None
    """Where it may be chosen."""

    @property
    def name(self) -> str:
        return joint_name([callee.name for callee in self.callees])

    def bindings(self) -> Iterator[Bindings]:
        """Each choice of objects for ``each``."""
        columns = [constants_of(type) for type in self.each.values()]
        if math.prod(map(len, columns)) > MOST_BINDINGS:
            raise InputError(f"this 'each_' ranges over more than {MOST_BINDINGS:,} choices", self.position)
        for objects in itertools.product(*columns):
            checkpoint("grounding the hierarchy")
            yield dict(zip(self.each, objects, strict=True))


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


def joint_name(parts: Sequence[str]) -> str:
    """The child that takes these actions in one step, as it is written."""
    return f"{{{', '.join(parts)}}}" if len(parts) > 1 else parts[0] if parts else NOOP
