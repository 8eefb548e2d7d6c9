"""The ground task graph: each task under each binding, down to single actions.

A task stops as soon as a task above it, or the episode, ends. Where that can happen in the middle of
its work, the graph holds a copy of the task that knows it. So no task has to look up the call stack:
from a state in which its callers run, it runs until ``ends`` holds.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property

from factored_abs.errors import Position
from factored_abs.model import build, hierarchy
from factored_abs.model.expr import Expr, Op, Variable
from factored_abs.model.mdp import Model
from factored_abs.model.values import ground_name


@dataclass(frozen=True, eq=False, repr=False)
class Leaf:
    """One joint action."""

    name: str
    action: Mapping[Variable, float]
    """The action variables that leave their defaults, with their values: none for ``noop``."""
    model: Model
    """The model with the action put in, so that its expressions read the state only."""

    @property
    def sets_too_many(self) -> bool:
        return self.model.max_actions is not None and len(self.action) > self.model.max_actions

    @property
    def available(self) -> Expr:
        return build.FALSE if self.sets_too_many else self.model.applicable

    @cached_property
    def changes(self) -> frozenset[Variable]:
        """The variables that it may change."""
        return frozenset(v for v, value in self.model.transitions.items() if value is not v)

    @cached_property
    def after(self) -> build.Substitution:
        """From an expression of the state to its value after this action."""
        return build.Substitution(self.model.transitions)

    def __repr__(self) -> str:
        return self.name


@dataclass(frozen=True)
class Option:
    """What a call runs in the states where its condition holds and its arguments have one value."""

    when: Expr
    target: Task | Leaf

    @property
    def throughout(self) -> Expr:
        """What is still known of ``when`` at every step that the target takes."""
        if isinstance(self.target, Leaf):
            return self.when
        parts = build.operands(self.when, Op.AND)
        return build.all_of(part for part in parts if part.reads.isdisjoint(self.target.changes))

    @property
    def steps(self) -> Mapping[Leaf, Expr]:
        """Each leaf that may be taken while the option runs, with a condition that holds whenever it is."""
        target, known = self.target, self.throughout
        steps = {target: target.available} if isinstance(target, Leaf) else target.steps
        return {leaf: build.all_of((known, guard)) for leaf, guard in steps.items()}


@dataclass(frozen=True, eq=False, repr=False)
class Call:
    """One child of one task. Its options exclude each other, and cover the states where it may be chosen."""

    name: str
    """Such as ``navigate(passenger)``, with the caller's parameters and ``*`` filled in."""
    declaration: hierarchy.Subtask
    options: tuple[Option, ...]
    condition: Expr = build.TRUE
    """What follows its ``if``. It is part of each option's ``when``, and is tested at the call only."""

    @cached_property
    def available(self) -> Expr:
        """Whether a running caller can choose it."""
        return build.any_of(build.all_of((option.when, option.target.available)) for option in self.options)

    def __repr__(self) -> str:
        return self.name


@dataclass(frozen=True)
class Ending:
    """A reason to stop: (part of) the ``terminates`` of the named task, or with no name, of the episode."""

    condition: Expr
    task: str | None
    position: Position | None


@dataclass(frozen=True, eq=False, repr=False)
class Task:
    """A task under one binding of its parameters. Copies that differ in ``interruptions`` share a name."""

    declaration: hierarchy.Task
    arguments: tuple[str, ...]
    terminates: Expr
    pseudo_reward: Expr
    """Scores the state in which the task ends, for whatever reason. ``build.ZERO`` if there is none."""
    interruptions: tuple[Ending, ...] = ()
    """The endings above it that a step of this task can bring about without terminating it."""
    children: list[Call] = field(default_factory=list)
    """In the order that breaks ties."""

    @cached_property
    def name(self) -> str:
        return ground_name(self.declaration.name, self.arguments)

    @property
    def position(self) -> Position:
        return self.declaration.position

    @cached_property
    def ends(self) -> Expr:
        return build.any_of([self.terminates, *(ending.condition for ending in self.interruptions)])

    @property
    def available(self) -> Expr:
        return build.negate(self.terminates)

    @property
    def options(self) -> list[Option]:
        return [option for call in self.children for option in call.options]

    @cached_property
    def steps(self) -> Mapping[Leaf, Expr]:
        """Each leaf below, with a condition that holds whenever the task takes it."""
        guards: dict[Leaf, list[Expr]] = {}
        for option in self.options:
            for leaf, guard in option.steps.items():
                guards.setdefault(leaf, []).append(guard)
        runs = build.negate(self.ends)
        return {leaf: build.all_of((runs, build.any_of(some))) for leaf, some in guards.items()}

    @cached_property
    def changes(self) -> frozenset[Variable]:
        """The variables that may change while it runs."""
        return frozenset().union(*(leaf.changes for leaf in self.steps))

    def __repr__(self) -> str:
        return self.name


@dataclass(frozen=True, eq=False)
class TaskGraph:
    """The ground tasks of a model's hierarchy, and the actions at its leaves."""

    model: Model
    tasks: tuple[Task, ...]
    """Callers come before their children."""
    leaves: tuple[Leaf, ...]
    goal_penalty: float
    """The pseudo-reward, a negative number, for ending where a ``goal`` does not hold."""

    @property
    def root(self) -> Task:
        return self.tasks[0]
