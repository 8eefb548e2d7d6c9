"""A checked RDDL program: a domain with its non-fluents, instance and hierarchy, still lifted."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum

from factored_abs.errors import Diagnostic, Position
from factored_abs.frontends.rddl.syntax import Binding, Expression
from factored_abs.model.values import Value


class Kind(StrEnum):
    NON_FLUENT = "non-fluent"
    STATE = "state-fluent"
    ACTION = "action-fluent"
    INTERMEDIATE = "interm-fluent"
    DERIVED = "derived-fluent"
    OBSERVATION = "observ-fluent"


@dataclass(frozen=True, eq=False)
class Fluent:
    position: Position
    name: str
    kind: Kind
    parameters: tuple[str, ...]
    """The names of the parameters' types."""
    range: str
    """``bool``, ``int``, ``real`` or the name of a type."""
    default: Value | None


@dataclass(frozen=True, eq=False)
class Definition:
    """One line of ``cpfs``."""

    position: Position
    parameters: tuple[str, ...]
    body: Expression


@dataclass(frozen=True, eq=False)
class Callee:
    """A task, an action fluent or ``noop``, with its arguments. ``None`` stands for ``*``."""

    position: Position
    name: str
    arguments: tuple[Expression | None, ...]
    value: tuple[Expression | None, ...] = ()
    """What follows ``=``, if anything does."""


@dataclass(frozen=True, eq=False)
class Subtask:
    """A child as its caller lists it. It has several callees if it is a joint action."""

    position: Position
    each: tuple[Binding, ...]
    callees: tuple[Callee, ...]
    condition: Expression | None = None


@dataclass(frozen=True, eq=False)
class Task:
    position: Position
    name: str
    parameters: tuple[Binding, ...]
    subtasks: tuple[Subtask, ...]
    terminates: Expression | None
    goal: Expression | None
    pseudo_reward: Expression | None


@dataclass(frozen=True, eq=False)
class Hierarchy:
    position: Position
    name: str
    tasks: Mapping[str, Task]
    """Callers come before their children, so the root is first."""


@dataclass(frozen=True, eq=False)
class Program:
    """Everything that the files and the overriding options say, with names and types checked."""

    domain: str
    instance: str | None
    """``None`` for a domain alone, whose object types are then empty."""
    types: Mapping[str, tuple[str, ...]]
    """The objects or enum values of each type, in declaration order. Those of its subtypes come last."""
    fluents: Mapping[str, Fluent]
    reward: Expression
    supertypes: Mapping[str, str] = field(default_factory=dict)
    """The direct supertype of each type that has one."""
    definitions: Mapping[str, Definition] = field(default_factory=dict)
    """By unprimed name; each comes after those that it reads in the same step."""
    preconditions: tuple[Expression, ...] = ()
    """``action-preconditions`` and ``state-action-constraints``."""
    invariants: tuple[Expression, ...] = ()
    terminations: tuple[Expression, ...] = ()
    facts: Mapping[str, Mapping[tuple[str, ...], Value]] = field(default_factory=dict)
    """Non-fluent values and the initial state, by fluent and arguments. The rest is at its default."""
    starts: Expression | None = None
    """The condition that replaces the initial state, from the option or else the hierarchy."""
    max_actions: int | None = None
    horizon: int | None = None
    """``None`` for no horizon."""
    discount: float = 1.0
    hierarchy: Hierarchy | None = None
    warnings: tuple[Diagnostic, ...] = ()
    written_facts: Mapping[str, Mapping[tuple[str, ...], Value]] | None = None
    """The facts before an option changed the initial state, which like ``starts`` keeps the fingerprint."""
