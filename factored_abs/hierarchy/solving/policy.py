"""The recursively optimal policy. Each task is a table over its own variables."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np

from factored_abs.arrays import Bools, Floats, Ints
from factored_abs.dp.optimum import for_steps_left
from factored_abs.errors import InputError
from factored_abs.explicit.layout import Layout
from factored_abs.explicit.states import StateSet
from factored_abs.hierarchy.conditions.prover import Prover
from factored_abs.hierarchy.definition import TaskDefinition
from factored_abs.hierarchy.grounding import ground_leaf
from factored_abs.hierarchy.pruned import is_deciding, pruned_around, pruning_of
from factored_abs.hierarchy.solving.table import TaskTable, TimedTable
from factored_abs.hierarchy.solving.tasks import RecursiveSolver
from factored_abs.hierarchy.stack import ENDED, STRANDED, StackPolicy
from factored_abs.model import build
from factored_abs.model.mdp import Model
from factored_abs.model.naming import describe, numbered_state
from factored_abs.model.rows import valuation
from factored_abs.model.values import Value
from factored_abs.reductions.reduction import Reduction
from factored_abs.symbolic.space import StateSpace

_COLUMNS = ("picks", "values", "completions")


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
        noise = 1e-12 * max(abs(term.value) for term in self.terms)
        values = [*(term.value for term in self.terms), self.value]
        *numbers, total = (f"{value if abs(value) > noise else 0:g}" for value in values)
        return f"{names} = {' + '.join(numbers).replace('+ -', '- ')} = {total}"

    __repr__ = __str__


@dataclass(frozen=True, eq=False, repr=False)
class HierarchicalPolicy(StackPolicy):
    """A child runs until it ends. A state that is not in the tables is solved when it is first met.

    >>> import factored_abs as fa
    >>> policy = fa.solve(fa.load("taxi"), method="maxq").policy
    >>> policy.explain({"taxi-y": "y1", "taxi-x": "x0", "passenger": "@red", "destination": "@blue"})
    V(north) + C(navigate(@red), north) + C(get, navigate(@red)) + C(root, get) = -1 + 0 - 1 + 13 = 11
    """

    tables: Sequence[TaskTable]
    """For each task, the states to which the starts can lead it."""
    pruned: bool | None
    """Whether the tasks were proved on a pruned model. ``None`` if the file did not define the tasks."""
    deciding: bool = False
    """Whether the tables leave out the rewards that no policy changes."""

    kind = "maxq"

    @classmethod
    def of(cls, solver: RecursiveSolver) -> Self:
        fields = cls.fields_for(solver.model, [task.definition for task in solver.tasks], solver.leaves)
        return cls(*fields, solver.tables, fields[0] is not solver.model, is_deciding(solver.model))

    @property
    def horizon(self) -> int | None:
        """For how many steps the root is planned, if its choices depend on the steps left."""
        return root.horizon if isinstance(root := self.tables[0], TimedTable) else None

    @property
    def is_stationary(self) -> bool:
        return self.horizon is None

    def explain(self, state: Mapping[str, Value] | None = None) -> Explanation:
        """The value of a state, split down the call stack, as if an episode began there.

        A variable that is not named is as in the start state or, with several starts, at its default.
        """
        row = np.array([numbered_state(self.model, state or {})], np.int64)
        if (policy := self.covering(row)) is not self:
            return policy.explain(state)
        names = [*(task.name for task in self.tasks), *self.leaves]
        node, terms, rest = 0, [], 0.0
        while node < len(self.tasks):
            task, (pick, value, completion) = self.tasks[node], self.look_up(node, row)[:, 0].tolist()
            if pick == ENDED:
                return Explanation(())
            if pick == STRANDED:
                raise InputError(f"the state has no value: '{task.name}' is not sure to end from it")
            node, rest = task.children[int(pick)], value - completion
            terms.append(Term(task.name, names[node], completion))
        return Explanation((Term(names[node], None, rest), *reversed(terms)))

    def covering(self, states: Ints) -> HierarchicalPolicy:
        """This policy, unless pruning ruled one of the states out. Then one that is solved without it."""
        policy = self._unpruned if self._is_ruled_out(states).any() and self._unpruned else self
        policy.require_possible(states)
        return policy

    def decide(self, memory: Ints, states: Ints, steps_left: int | None) -> tuple[Ints, Ints]:
        """An episode that began in a state that pruning ruled out has the tasks on its stack negated."""
        outside = self._is_ruled_out(states) | (memory < 0).any(axis=1)
        if not (outside.any() and (other := self._unpruned)):
            return super().decide(memory, states, steps_left)
        actions, following = np.empty((len(states), len(self.model.actions)), np.int64), np.zeros_like(memory)
        if (inside := ~outside).any():
            actions[inside], following[inside] = super().decide(memory[inside], states[inside], steps_left)
        width = min(self.memory_size, other.memory_size)
        stacks = np.zeros((np.count_nonzero(outside), other.memory_size), np.int64)
        stacks[:, :width] = np.maximum(-memory[outside, :width], 0)
        actions[outside], later = other.decide(stacks, states[outside], steps_left)
        following[outside, :width] = -later[:, :width]
        return actions, following

    def _is_ruled_out(self, states: Ints) -> Bools:
        if not self.pruned:
            return np.zeros(len(states), np.bool_)
        return np.asarray(self._evaluate(states, self.assumption)[:, 0] == 0)

    @cached_property
    def _unpruned(self) -> HierarchicalPolicy | None:
        """The policy of the model's own hierarchy, if that has these tasks. It has solved nothing yet."""
        if self.model.origin.hierarchy is None:
            return None
        prover = Prover(self.model)
        if not {task.name for task in self.tasks} <= {task.name for task in prover.graph.tasks}:
            return None
        return self.of(RecursiveSolver.of(prover.graph, prover.relevant, strict=False, horizon=self.horizon))

    def choose(self, task: int, states: Ints, steps_left: int | None) -> Ints:
        picks = self.look_up(task, states, steps_left)[0].astype(np.int64)
        return np.asarray(np.array([*self.tasks[task].children, STRANDED, ENDED])[picks])

    def look_up(self, task: int, states: Ints, steps_left: int | None = None) -> Floats:
        """A task's picks, values and completions: a row for each of these, and a column for each state."""
        if task == 0 and self.horizon is not None:
            return self._look_up_timed(states, min(steps_left or self.horizon, self.horizon))
        table, found = self.tables[task], np.empty((len(_COLUMNS), len(states)))
        places = table.locate(self.project(states, table.states.variables))
        found[:, places >= 0] = [getattr(table, column)[places[places >= 0]] for column in _COLUMNS]
        if len(new := states[places < 0]):
            with self._solving(new) as solver:
                table = solver.tasks[task]
                solved = table.locate(self.project(new, table.states.variables))
            found[:, places < 0] = [getattr(table, column)[solved] for column in _COLUMNS]
        return found

    def _look_up_timed(self, states: Ints, steps_left: int) -> Floats:
        """From the first plan that holds for each state, after planning from those for which none does."""
        found, waiting = np.empty((len(_COLUMNS), len(states))), np.arange(len(states))
        plans: list[TimedTable] = vars(self).setdefault("_plans", [self.tables[0]])
        for plan in plans:
            places = plan.locate(self.project(states[waiting], plan.states.variables))
            held = places >= 0
            held[held] = plan.holds_for[places[held]] >= steps_left
            columns = for_steps_left(plan.schedule, steps_left), plan.values, plan.completions
            found[:, waiting[held]] = [column[places[held]] for column in columns]
            if not len(waiting := waiting[~held]):
                break
            if plan is plans[-1]:
                with self._solving(states[waiting]) as solver:
                    root = solver.tasks[0]
                    starts = np.unique(self.project(states[waiting], root.states.variables), axis=0)
                    plans.append(root.planned(starts, steps_left)[0])
        return found

    @contextmanager
    def _solving(self, states: Ints) -> Iterator[RecursiveSolver]:
        """A solver for states that the tables lack. An error spoils it, so it is kept only on success."""
        solver: RecursiveSolver = vars(self).pop("_solver", None) or self._new_solver(states[0])
        # A file may be opened with other starts, and then the solver assumes more than the tables did.
        self.require_possible(states, reachable=pruning_of(solver.model).assumption)
        yield solver
        vars(self)["_solver"] = solver

    def _new_solver(self, missing: Ints) -> RecursiveSolver:
        model = self.model
        if self.pruned is None:
            if solver := self._solver_of_model():
                return solver
            state = describe(valuation(model.variables, missing))
            raise InputError(
                f"the policy has no action for the state {state}: its file is from an earlier version, "
                "and lacks the tasks' conditions; load the model with the same hierarchy, or solve again"
            )
        if self.pruned:
            model = pruned_around(model, self.tasks[0].variables, deciding=self.deciding)
        space = StateSpace.of_legal_states(model)
        settings = (zip(self.model.actions, row, strict=True) for row in self.actions.tolist())
        actions = ({v: value for v, value in setting if value != v.default} for setting in settings)
        leaves = [ground_leaf(*pair, model, space) for pair in zip(self.leaves, actions, strict=True)]
        return RecursiveSolver(model, self.tasks, leaves, strict=False, horizon=self.horizon)

    def _solver_of_model(self) -> RecursiveSolver | None:
        """That of the model's own hierarchy, if it has the same tasks and gives the stored values."""
        if self.model.origin.hierarchy is None:
            return None
        prover, stored = Prover(self.model), self.tables[0]
        solver = RecursiveSolver.of(prover.graph, prover.relevant, strict=False)
        root, variables = solver.tasks[0], stored.states.variables
        if (
            [(task.name, task.definition.children) for task in solver.tasks]
            != [(task.name, task.children) for task in self.tasks]
            or [leaf.name for leaf in solver.leaves] != self.leaves
            or not {*root.states.variables} <= {*variables}
        ):
            return None
        places = root.locate(stored.states.values()[:, [*map(variables.index, root.states.variables)]])
        return solver if np.allclose(root.values[places], stored.values) else None

    def parts(self) -> Mapping[str, Any]:
        parts = {**super().parts(), "pruned": self.pruned, "deciding": self.deciding}
        parts["ranges"] = [[[r.start, r.stop] for r in t.states.layout.ranges.values()] for t in self.tables]
        for number, table in enumerate(self.tables):
            parts[f"states_{number}"] = table.states.table.keys
            parts |= {f"{column}_{number}": getattr(table, column) for column in _COLUMNS}
        if isinstance(root := self.tables[0], TimedTable):
            distinct = {id(picks): picks for picks in root.schedule}
            numbers = {identity: number for number, identity in enumerate(distinct)}
            parts |= {
                "horizon": root.horizon,
                "holds_for": root.holds_for,
                "schedule": np.stack([*distinct.values()]),
            }
            parts["schedule_by_step"] = [numbers[id(picks)] for picks in root.schedule]
        return parts

    @classmethod
    def from_parts(cls, model: Model, parts: Mapping[str, Any]) -> Self:
        parts = parts if "definitions" in parts else _migrated(model, parts)
        fields, tables = cls.fields_from(model, parts), []
        for number, (task, ranges) in enumerate(zip(fields[1], parts["ranges"], strict=True)):
            states = StateSet(Layout({v: range(*r) for v, r in zip(task.variables, ranges, strict=True)}))
            states.table.add(parts[f"states_{number}"].reshape(-1, states.layout.width))
            tables.append(TaskTable(task.name, states, *(parts[f"{c}_{number}"] for c in _COLUMNS)))
        if "schedule" in parts:
            distinct = list(parts["schedule"])
            schedule = [distinct[number] for number in parts["schedule_by_step"]]
            tables[0] = TimedTable(
                **vars(tables[0]), horizon=parts["horizon"], schedule=schedule, holds_for=parts["holds_for"]
            )
        return cls(*fields, tables, parts["pruned"], parts.get("deciding", False))


def _migrated(model: Model, parts: Mapping[str, Any]) -> Mapping[str, Any]:
    """A file of version 1 has each task's table and children, and of its conditions only the root's end."""
    variables = {variable.name: variable for variable in model.variables}
    tasks = [
        TaskDefinition(
            task["name"],
            tuple(variables[name] for name, _, _ in task["ranges"]),
            calls=[],
            children=task["children"],
            allowed=[build.FALSE] * len(task["children"]),
            ends=build.FALSE if number else parts["root_ends"][0],
        )
        for number, task in enumerate(parts["tasks"])
    ]
    bare = HierarchicalPolicy(
        model, tasks, parts["leaves"], parts["actions"], Reduction(model, model).assumption, [], None
    )
    ranges = [[ends for _, *ends in task["ranges"]] for task in parts["tasks"]]
    return {**parts, **StackPolicy.parts(bare), "pruned": None, "ranges": ranges}
