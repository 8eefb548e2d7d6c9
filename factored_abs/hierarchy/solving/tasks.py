"""Each task as a small semi-MDP of its own, solved in the states where it is called.

Which states those are depends on where its siblings end, and that on their policies. So solving is on
demand: asked about new states, a task searches from them, which asks its children in turn, and solves
the states that are new. The old ones are closed under its choices, so their values stand.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from functools import cached_property

import numpy as np

from factored_abs.arrays import Bools, Floats, Ints
from factored_abs.errors import InputError
from factored_abs.explicit.evaluator import Evaluator
from factored_abs.explicit.states import StateSet
from factored_abs.hierarchy.graph import Leaf, Task, TaskGraph
from factored_abs.hierarchy.solving.moves import ActionMove, FramedMove, Legality, TaskMove, restrict
from factored_abs.hierarchy.solving.policy import ENDED, TaskPolicy
from factored_abs.hierarchy.solving.search import Move, Searcher
from factored_abs.hierarchy.solving.semi_mdp import EndlessError, SemiMDP
from factored_abs.model import build
from factored_abs.model.expr import Variable
from factored_abs.model.mdp import describe
from factored_abs.options import option
from factored_abs.symbolic.starts import start_distribution


class Solver:
    """The tasks of a graph, each over the variables that it keeps, and the moves between them."""

    def __init__(
        self, graph: TaskGraph, kept: Mapping[Task, Sequence[Variable]], effort: float = math.inf
    ) -> None:
        self.model, self.search = graph.model, Searcher(effort)
        self.nodes: list[Task | Leaf] = [*graph.tasks, *graph.leaves]
        self.numbers = {node: number for number, node in enumerate(self.nodes)}
        self.tasks = [TaskSolver(self, task, kept[task]) for task in graph.tasks]
        self._moves: dict[tuple[int, tuple[Variable, ...]], Move] = {}

    def value(self) -> float:
        """The root's value, averaged over the starts."""
        places, weights = self._starts
        return float(self.tasks[0].values[places] @ weights)

    def pseudo_reward(self) -> float:
        """What the root can expect of its own pseudo-reward, averaged over the starts."""
        (places, weights), root = self._starts, self.tasks[0]
        return float((root.guided - root.values)[places] @ weights)

    @cached_property
    def _starts(self) -> tuple[Ints, Floats]:
        root = self.tasks[0]
        starts, weights = start_distribution(restrict(self.model, root.states.variables))
        return root.locate(starts), weights

    def move(self, number: int, variables: tuple[Variable, ...]) -> Move:
        """What a node does to variables that are closed under its actions and hold all that it reads."""
        if (number, variables) not in self._moves:
            self._moves[number, variables] = self._new_move(number, variables)
        return self._moves[number, variables]

    def _new_move(self, number: int, variables: tuple[Variable, ...]) -> Move:
        node = self.nodes[number]
        if isinstance(node, Leaf):
            return ActionMove(node, variables)
        involved = self._involved(number, variables)
        if involved != variables:
            return FramedMove(self.move(number, involved), [*map(variables.index, involved)])
        task = self.tasks[number]
        moves = [self.move(child, variables) for child in task.children]
        return TaskMove(task, restrict(self.model, variables), moves, self.search)

    def _involved(self, number: int, variables: tuple[Variable, ...]) -> tuple[Variable, ...]:
        """Those of the variables that a task reads or changes, or that its changes depend on."""
        task = self.tasks[number]
        involved = set(task.states.variables)
        for leaf in task.task.steps:
            for variable in leaf.changes.intersection(variables):
                involved |= {variable, *leaf.model.transitions[variable].reads}
        return tuple(variable for variable in variables if variable in involved)


class TaskSolver(TaskPolicy):
    """A task's policy that grows to cover whichever states it is asked about."""

    def __init__(self, solver: Solver, task: Task, variables: Sequence[Variable]) -> None:
        self.task, self._solver, self._model = task, solver, restrict(solver.model, variables)
        self._options = [option for call in task.children for option in call.options]
        children = [solver.numbers[option.target] for option in self._options]
        nothing = np.empty(0)
        super().__init__(
            task.name, children, StateSet.of(self._model), np.empty(0, np.int32), nothing, nothing
        )
        self.guided = nothing
        """The values with the pseudo-reward, by which children are picked."""

    def locate(self, states: Ints) -> Ints:
        places = self.states.find(states)
        unsolved = (places < 0) | (places >= len(self.picks))
        if unsolved.any():
            self._require_possible(states[unsolved])
            places = self.states.add(states)
            self._solve_new_states()
        return places

    def _solve_new_states(self) -> None:
        first = len(self.picks)
        moves = [self._solver.move(child, self._model.variables) for child in self.children]
        choices = self._solver.search(self.states, first, moves, self._callable, f"solving '{self.name}'")
        fresh = len(self.states) - first
        ended = np.setdiff1d(np.arange(first, len(self.states)), choices.states)
        picks = np.append(self.picks, np.full(fresh, ENDED, np.int32))
        values, completions, guided = (
            np.append(old, np.zeros(fresh)) for old in (self.values, self.completions, self.guided)
        )
        guided[ended] = self._scores(self.states.values(ended))
        if len(choices.states):
            problem = SemiMDP(choices, self._model.discount)
            try:
                best = problem.best(guided)
            except EndlessError as endless:
                raise endless_error(self.task, endless.fault, self.states.describe(endless.state)) from None
            running = problem.running
            values[running], guided[running] = problem.evaluate(best, values, guided)
            picks[running] = choices.moves[best]
            completions[running] = values[running] - choices.rewards[best]
        self.picks, self.values, self.completions, self.guided = picks, values, completions, guided

    def _callable(self, states: Ints) -> Bools:
        """Which options the task has in each state: none where it has ended."""
        self._legality.require(states)
        facts = self._facts(states) != 0
        running, options = ~facts[:, 0], facts[:, 1:]
        stuck = running & ~options.any(axis=1)
        if stuck.any():
            raise stuck_error(self.task, self._describe(states[stuck.argmax()]))
        return np.asarray(options & running[:, None])

    def _scores(self, states: Ints) -> Floats:
        scores = self._pseudo_reward(states)[:, 0]
        if not np.isfinite(scores).all():
            state = self._describe(states[np.isfinite(scores).argmin()])
            raise InputError(
                f"the pseudo-reward of '{self.name}' is not finite in the state {state}", self.task.position
            )
        return scores

    def _require_possible(self, states: Ints) -> None:
        self._legality.require(states)
        layout = self.states.layout
        fits = (layout.unpack(layout.pack(states)) == states).all(axis=1)
        if not fits.all():
            raise InputError(f"no run of the model has the state {self._describe(states[fits.argmin()])}")

    def _describe(self, state: Ints) -> str:
        return describe(dict(zip(self._model.variables, state, strict=True)))

    @cached_property
    def _legality(self) -> Legality:
        return Legality(self._model)

    @cached_property
    def _facts(self) -> Evaluator:
        options = (build.all_of((option.when, option.target.available)) for option in self._options)
        return Evaluator(self._model.variables, [self.task.ends, *options])

    @cached_property
    def _pseudo_reward(self) -> Evaluator:
        return Evaluator(self._model.variables, [self.task.pseudo_reward])


def endless_error(task: Task, fault: str, state: str) -> InputError:
    return InputError(
        f"the task '{task.name}' {fault} from the state {state}; "
        f"at discount 1 every task must end, so change the hierarchy or give a {option('discount')} below 1",
        task.position,
    )


def stuck_error(task: Task, state: str) -> InputError:
    return InputError(
        f"the task '{task.name}' has not ended, but can call none of its children, in the state {state}",
        task.position,
    )
