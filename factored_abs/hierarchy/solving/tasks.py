"""Each task as a small semi-MDP of its own, solved in the states where it is called.

Which states those are depends on where its siblings end, and that on their policies. So solving is on
demand: asked about new states, a task searches from them, which asks its children in turn, and solves
the states that are new. The old ones are closed under its choices, so their values stand.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from factored_abs.arrays import Bools, Floats, Ints
from factored_abs.budget import Budget
from factored_abs.errors import InputError, LimitError
from factored_abs.explicit.evaluator import Evaluator
from factored_abs.explicit.search import DepthLimit
from factored_abs.explicit.states import StateSet
from factored_abs.hierarchy.conditions.relevance import any_next_value
from factored_abs.hierarchy.definition import TaskDefinition, definitions
from factored_abs.hierarchy.graph import Leaf, Task, TaskGraph
from factored_abs.hierarchy.solving.moves import ActionMove, FramedMove, Legality, TaskMove, restrict
from factored_abs.hierarchy.solving.search import Choices, Move, search
from factored_abs.hierarchy.solving.semi_mdp import EndlessError, SemiMDP
from factored_abs.hierarchy.solving.table import TaskTable
from factored_abs.hierarchy.stack import ENDED, STRANDED
from factored_abs.model.closure import closure
from factored_abs.model.expr import Variable
from factored_abs.model.mdp import Model
from factored_abs.model.naming import describe
from factored_abs.model.rows import valuation
from factored_abs.options import option
from factored_abs.symbolic.starts import start_distribution


class RecursiveSolver:
    """The tasks of a hierarchy, each over the variables that it keeps, and the moves between them.

    ``effort`` bounds the outcomes that it may list, and ``most_steps`` how far it follows an unbounded
    number. A task that can get stuck, cannot end or gains for ever is an error if it is ``strict``.
    Otherwise the task avoids such states, and is ``STRANDED`` in them.
    """

    def __init__(
        self,
        model: Model,
        tasks: Sequence[TaskDefinition],
        leaves: Sequence[Leaf],
        effort: float = math.inf,
        *,
        strict: bool = True,
        most_steps: int = 10_000,
    ) -> None:
        self.model, self.leaves, self.strict, self.most_steps = model, leaves, strict, most_steps
        self.budget = Budget(effort, "solving the hierarchy", LimitError)
        self._below = {len(tasks) + number: {leaf: None} for number, leaf in enumerate(leaves)}
        closed: dict[int, TaskDefinition] = {}
        for number, task in reversed(list(enumerate(tasks))):
            below = self._below[number] = {leaf: None for c in task.children for leaf in self._below[c]}
            inherited = (v for child in task.children if child in closed for v in closed[child].variables)
            roots = [*task.variables, *inherited, *(leaf.model.reward for leaf in below)]
            # A saved task's variables may not be closed under the leaves as they are simplified today.
            needed = closure(any_next_value(below), roots)
            extra = sorted(needed.keys() - task.variables)
            closed[number] = replace(task, variables=(*task.variables, *extra))
        self.tasks = [TaskSolver(self, closed[number]) for number in range(len(tasks))]
        self._moves: dict[tuple[int, tuple[Variable, ...]], Move] = {}

    @classmethod
    def of(
        cls, graph: TaskGraph, kept: Mapping[Task, Sequence[Variable]], *args: float, **options: Any
    ) -> Self:
        """With the further arguments of the constructor."""
        return cls(graph.model, definitions(graph, kept), graph.leaves, *args, **options)

    def value(self) -> float:
        """The root's value, averaged over the starts."""
        places, weights = self.starts(0)
        return float(self.tasks[0].values[places] @ weights)

    def risk(self) -> float:
        """The discounted probability that the root misses its goal, averaged over the starts."""
        places, weights = self.starts(0)
        return float(self.tasks[0].risks[places] @ weights)

    def starts(self, number: int) -> tuple[Ints, Floats]:
        """Solve a task in the model's starts, and give their indices and probabilities."""
        task = self.tasks[number]
        starts, weights = start_distribution(restrict(self.model, task.states.variables))
        return task.locate(starts), weights

    def move(self, number: int, variables: tuple[Variable, ...]) -> Move:
        """What a node does to variables that are closed under its actions and hold all that it reads."""
        if (number, variables) not in self._moves:
            self._moves[number, variables] = self._new_move(number, variables)
        return self._moves[number, variables]

    def _new_move(self, number: int, variables: tuple[Variable, ...]) -> Move:
        if number >= len(self.tasks):
            return ActionMove(self.leaves[number - len(self.tasks)], variables)
        involved = self._involved(number, variables)
        if involved != variables:
            return FramedMove(self.move(number, involved), [*map(variables.index, involved)])
        task = self.tasks[number]
        moves = [self.move(child, variables) for child in task.definition.children]
        return TaskMove(task, restrict(self.model, variables), moves, self.budget, self.most_steps)

    def _involved(self, number: int, variables: tuple[Variable, ...]) -> tuple[Variable, ...]:
        """Those of the variables that a task reads or changes, or that its changes depend on."""
        involved = set(self.tasks[number].states.variables)
        for leaf in self._below[number]:
            for variable in leaf.changes.intersection(variables):
                involved |= {variable, *leaf.model.transitions[variable].reads}
        return tuple(variable for variable in variables if variable in involved)


class TaskSolver(TaskTable):
    """A task's table, which grows to cover whichever states it is asked about. An error spoils it."""

    def __init__(self, solver: RecursiveSolver, task: TaskDefinition) -> None:
        self.definition, self._solver, self._model = task, solver, restrict(solver.model, task.variables)
        nothing = np.empty(0)
        super().__init__(task.name, StateSet.of(self._model), np.empty(0, np.int32), nothing, nothing)
        self.guided = nothing
        """The values by which children are picked. They include a pseudo-reward, but no goal."""
        self.risks = nothing
        """As in ``SemiMDP``."""
        self._sufficient_penalty = 0.0

    def goal_scale(self, penalty: float) -> float:
        """By how much a penalty for missing the goal must grow to outweigh the rewards, as the goal does."""
        return max(1.0, 2 * self._sufficient_penalty / abs(penalty))

    def locate(self, states: Ints) -> Ints:
        places = self.states.find(states)
        if (places < 0).any():
            places = self.states.add(states)
            self._solve_new_states()
        return places

    def _solve_new_states(self) -> None:
        task, first, solver = self.definition, len(self.picks), self._solver
        moves = [solver.move(child, task.variables) for child in task.children]
        limit = DepthLimit(self._model, solver.most_steps, f"solving '{self.name}'")
        choices = search(self.states, first, moves, self._callable, solver.budget, limit)
        fresh = np.arange(first, len(self.states))
        ended = fresh[self._facts(self.states.values(fresh))[:, 0] != 0]
        self.picks = np.append(self.picks, np.full(len(fresh), STRANDED, np.int32))
        self.values, self.completions, self.guided, self.risks = (
            np.append(old, np.zeros(len(fresh)))
            for old in (self.values, self.completions, self.guided, self.risks)
        )
        self.picks[ended], scores = ENDED, self._scores(self.states.values(ended))
        if task.has_goal:
            self.risks[ended] = scores != 0
        else:
            self.guided[ended] = scores
        stranded = self.picks == STRANDED
        stranded[choices.states] = False
        while len(choices.states):
            if stranded.any():
                choices = SemiMDP(choices, self._model.discount).avoiding(stranded)
            try:
                return self._choose(choices)
            except EndlessError as endless:
                if solver.strict:
                    raise endless_error(task, endless.fault, self.states.describe(endless.state)) from None
                stranded[endless.states] = True
        return None

    def _choose(self, choices: Choices) -> None:
        if not len(choices.states):
            return
        problem, has_goal = SemiMDP(choices, self._model.discount), self.definition.has_goal
        best, running = problem.best(self.guided, self.risks if has_goal else None), problem.running
        self.values[running], self.guided[running] = problem.values(best, self.values, self.guided)
        self.picks[running] = choices.moves[best]
        self.completions[running] = self.values[running] - choices.rewards[best]
        if has_goal:
            self.risks[running] = problem.risks(best, self.risks)
            needed = problem.sufficient_penalty(self.values, self.risks)
            self._sufficient_penalty = max(self._sufficient_penalty, needed)

    def _callable(self, states: Ints) -> Bools:
        """Which options the task has in each state: none where it has ended."""
        self._legality.require(states)
        facts, tasks = self._facts(states) != 0, self._solver.tasks
        running = ~facts[:, 0]
        options = facts[:, 1:] & running[:, None]
        if not self._solver.strict:
            for child, column in zip(self.definition.children, options.T, strict=True):
                if child < len(tasks) and column.any():
                    read = [*map(self._model.variables.index, tasks[child].states.variables)]
                    places = tasks[child].locate(states[column][:, read])
                    column[column.copy()] = tasks[child].picks[places] >= 0
        elif (stuck := running & ~options.any(axis=1)).any():
            raise stuck_error(self.definition, self._describe(states[stuck.argmax()]))
        return np.asarray(options)

    def _scores(self, states: Ints) -> Floats:
        scores = self._pseudo_reward(states)[:, 0]
        if not np.isfinite(scores).all():
            state = self._describe(states[np.isfinite(scores).argmin()])
            fault = f"the pseudo-reward of '{self.name}' is not finite in the state {state}"
            raise InputError(fault, self.definition.position)
        return scores

    def _describe(self, state: Ints) -> str:
        return describe(valuation(self._model.variables, state))

    @cached_property
    def _legality(self) -> Legality:
        return Legality(self._model)

    @cached_property
    def _facts(self) -> Evaluator:
        return Evaluator(self._model.variables, [self.definition.ends, *self.definition.allowed])

    @cached_property
    def _pseudo_reward(self) -> Evaluator:
        return Evaluator(self._model.variables, [self.definition.pseudo_reward])


def endless_error(task: Task | TaskDefinition, fault: str, state: str) -> InputError:
    return InputError(
        f"the task '{task.name}' {fault} from the state {state}; "
        f"at discount 1 every task must end, so change the hierarchy or give a {option('discount')} below 1",
        task.position,
    )


def stuck_error(task: TaskDefinition, state: str) -> InputError:
    return InputError(
        f"the task '{task.name}' has not ended, but can call none of its children, in the state {state}",
        task.position,
    )
