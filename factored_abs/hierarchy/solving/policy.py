"""A policy that follows a call stack down to an action. Each task is a table over its own variables."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np

from factored_abs.arrays import Floats, Ints
from factored_abs.errors import InputError
from factored_abs.explicit.layout import Layout
from factored_abs.explicit.states import StateSet
from factored_abs.model.expr import Expr
from factored_abs.model.mdp import Model, describe
from factored_abs.model.naming import numbered_state
from factored_abs.model.values import Value
from factored_abs.options import option
from factored_abs.policies.policy import Controller, Policy

ENDED = -1
_COLUMNS = ("picks", "values", "completions")


@dataclass(eq=False, repr=False)
class TaskPolicy:
    """One task's decisions, with an entry of each array for each of its states."""

    name: str
    children: Sequence[int]
    """Numbers of nodes: the tasks come first, and then the actions."""
    states: StateSet
    picks: Ints
    """A place in ``children``, or ``ENDED``."""
    values: Floats
    """V(task, state)."""
    completions: Floats
    """C(task, state, the child that is picked)."""

    def locate(self, states: Ints) -> Ints:
        """The index of each state."""
        places = self.states.find(states)
        if (places < 0).any():
            state = describe(dict(zip(self.states.variables, states[places.argmin()], strict=True)))
            raise InputError(
                f"the policy has no action for the state {state}: no start leads '{self.name}' there, "
                f"so solve with {option('starts')}"
            )
        return places


class Term(NamedTuple):
    """What a task earns after its child returns, or with no child, what an action earns."""

    task: str
    child: str | None
    value: float

    @property
    def name(self) -> str:
        return f"C({self.task}, {self.child})" if self.child else f"V({self.task})"


@dataclass(frozen=True)
class Explanation:
    """A decision as the sum V + C + C + ..., from the action up to the root. No terms once it has ended."""

    terms: tuple[Term, ...]

    @property
    def value(self) -> float:
        return sum(term.value for term in self.terms)

    def __str__(self) -> str:
        if not self.terms:
            return "the root task has ended, and is worth 0"
        names = " + ".join(term.name for term in self.terms)
        numbers = " + ".join(f"{round(term.value, 9) + 0:g}" for term in self.terms).replace("+ -", "- ")
        return f"{names} = {numbers} = {round(self.value, 9) + 0:g}"

    __repr__ = __str__


@dataclass(frozen=True, eq=False, repr=False)
class HierarchicalPolicy(Policy):
    """A child runs until it ends, so the policy remembers a call stack for each episode.

    >>> import factored_abs as fa
    >>> policy = fa.solve(fa.load("taxi"), method="maxq").policy
    >>> policy.explain({"taxi-y": "y1", "taxi-x": "x0", "passenger": "@red", "destination": "@blue"})
    V(north) + C(navigate(@red), north) + C(get, navigate(@red)) + C(root, get) = -1 + 0 - 1 + 13 = 11
    """

    model: Model
    tasks: Sequence[TaskPolicy]
    """The root is first."""
    leaves: Sequence[str]
    actions: Ints
    """A joint action for each leaf."""
    root_ends: Expr

    kind = "maxq"

    @property
    def finished(self) -> Expr:
        return self.root_ends

    def explain(self, state: Mapping[str, Value] | None = None) -> Explanation:
        """The value of a state, split down the call stack, as if an episode began there.

        A variable that is not named is as in the start state or, with several starts, at its default.
        """
        row = np.array([numbered_state(self.model, state or {})], np.int64)
        names = [*(task.name for task in self.tasks), *self.leaves]
        node, terms, rest = 0, [], 0.0
        while node < len(self.tasks):
            task = self.tasks[node]
            (place,) = task.locate(row[:, self._columns[node]])
            if task.picks[place] == ENDED:
                return Explanation(())
            node = task.children[task.picks[place]]
            terms.append(Term(task.name, names[node], float(task.completions[place])))
            rest = float(task.values[place] - task.completions[place])
        return Explanation((Term(names[node], None, rest), *reversed(terms)))

    def controller(self, episodes: int, rng: np.random.Generator) -> Controller:
        stacks, depths = np.zeros((episodes, self._height), np.int32), np.zeros(episodes, np.int32)

        def act(running: Ints, states: Ints, steps_left: int | None) -> Ints:
            undecided = np.arange(len(running))
            while len(undecided):
                waiting = running[undecided]
                nodes = self._next_nodes(stacks[waiting, depths[waiting]], states[undecided])
                if ((nodes == ENDED) & (depths[waiting] == 0)).any():
                    raise InputError(f"the policy has no action once '{self.tasks[0].name}' has ended")
                depths[waiting] += np.where(nodes == ENDED, -1, 1)
                stacks[waiting[nodes != ENDED], depths[waiting[nodes != ENDED]]] = nodes[nodes != ENDED]
                undecided = undecided[nodes < len(self.tasks)]
            leaves = stacks[running, depths[running]] - len(self.tasks)
            depths[running] -= 1
            return self.actions.take(leaves, axis=0)

        return act

    def _next_nodes(self, tops: Ints, states: Ints) -> Ints:
        """What the task on top of each stack calls, or ``ENDED``."""
        nodes = np.empty_like(tops)
        for number in np.unique(tops):
            task, rows = self.tasks[number], np.flatnonzero(tops == number)
            places = task.locate(states[np.ix_(rows, self._columns[number])])
            nodes[rows] = np.array([*task.children, ENDED])[task.picks[places]]
        return nodes

    @cached_property
    def _columns(self) -> list[Ints]:
        column = {variable: place for place, variable in enumerate(self.model.variables)}
        return [np.array([column[v] for v in task.states.variables], np.int64) for task in self.tasks]

    @cached_property
    def _height(self) -> int:
        """The most nodes that a stack can hold."""
        heights = [1] * (len(self.tasks) + len(self.leaves))
        for number, task in reversed(list(enumerate(self.tasks))):
            heights[number] = 1 + max((heights[child] for child in task.children), default=0)
        return heights[0]

    def parts(self) -> Mapping[str, Any]:
        parts: dict[str, Any] = {"leaves": list(self.leaves), "actions": self.actions, "tasks": []}
        for number, task in enumerate(self.tasks):
            ranges = [[v.name, values.start, values.stop] for v, values in task.states.layout.ranges.items()]
            parts["tasks"].append({"name": task.name, "children": list(task.children), "ranges": ranges})
            parts[f"states_{number}"] = task.states.table.keys[: len(task.picks)]
            parts |= {f"{column}_{number}": getattr(task, column) for column in _COLUMNS}
        return parts | {"root_ends": (self.root_ends,)}

    @classmethod
    def from_parts(cls, model: Model, parts: Mapping[str, Any]) -> Self:
        variables = {variable.name: variable for variable in model.variables}
        tasks = []
        for number, task in enumerate(parts["tasks"]):
            states = StateSet(Layout({variables[name]: range(*ends) for name, *ends in task["ranges"]}))
            states.table.add(parts[f"states_{number}"].reshape(-1, states.layout.width))
            columns = [parts[f"{column}_{number}"] for column in _COLUMNS]
            tasks.append(TaskPolicy(task["name"], task["children"], states, *columns))
        return cls(model, tasks, parts["leaves"], parts["actions"], *parts["root_ends"])
