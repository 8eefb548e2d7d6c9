"""Solving a hierarchy from end to end, and measuring what it loses where the flat problem is small."""

from __future__ import annotations

import time
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from factored_abs.errors import InputError, LimitError
from factored_abs.hierarchy.conditions.legality import breach
from factored_abs.hierarchy.conditions.prover import Prover
from factored_abs.hierarchy.conditions.tables import Condition, parse_conditions
from factored_abs.hierarchy.graph import TaskGraph
from factored_abs.hierarchy.solving.policy import Explanation, HierarchicalPolicy
from factored_abs.hierarchy.solving.tasks import Solver
from factored_abs.model.build import ZERO
from factored_abs.model.mdp import Model, describe
from factored_abs.model.values import Value
from factored_abs.policies.simulation import Moment, Simulator
from factored_abs.reductions.draws import monitor_draws, monitors
from factored_abs.result import Result
from factored_abs.solvers.exact import solve_exactly
from factored_abs.solvers.solution import start_action

MOST_FLAT_STATES = 50_000
"""Past this many reachable states, the flat optimum is not worked out."""
_ROUNDING = 1e-9


@dataclass(frozen=True)
class TaskSize:
    name: str
    variables: tuple[str, ...]
    states: int


@dataclass(frozen=True)
class FlatOptimum:
    """The optimal value with no hierarchy and no horizon, or else why it is not known."""

    value: float | None
    obstacle: str = ""

    def loss(self, value: float) -> float | None:
        if self.value is None:
            return None
        return self.value - value if abs(self.value - value) > _ROUNDING * max(1, abs(value)) else 0.0


@dataclass(frozen=True, eq=False)
class RecursiveSolution(Result):
    """The recursively optimal policy and its value: each task is optimal, given its children.

    >>> import factored_abs as fa
    >>> solution = fa.solve(fa.load("two-rooms"), method="maxq")
    >>> round(solution.value, 3), round(solution.loss, 3)
    (-7.571, 0.286)
    """

    value: float
    policy: HierarchicalPolicy
    action: dict[str, Value] | None
    """The action fluents to set at the start, if there is just one start and the root runs there."""
    tasks: tuple[TaskSize, ...]
    """Those that are called."""
    optimal: FlatOptimum
    conditions: frozenset[Condition]
    seconds: float

    verb = "recursive"

    @property
    def states(self) -> int:
        """How many the solver stored, over all tasks."""
        return sum(task.states for task in self.tasks)

    @property
    def loss(self) -> float | None:
        """How far the value is below the flat optimum, if that is known."""
        return self.optimal.loss(self.value)

    @cached_property
    def run(self) -> tuple[Moment, ...]:
        """The first steps of one episode under the policy."""
        return Simulator(self.policy.model, self.policy).sample_run(seed=0)

    @property
    def explanation(self) -> Explanation:
        """Of the first decision of ``run``."""
        return self.policy.explain(self.run[0].state) if self.run else Explanation(())


def solve_recursively(model: Model, conditions: str | Iterable[str] | None = None) -> RecursiveSolution:
    began = time.perf_counter()
    chosen, prover = parse_conditions(conditions), Prover(model)
    graph = prover.graph
    solver = Solver(graph, prover.kept(chosen))
    value = solver.value()
    _require_legal_runs(prover)
    _require_valid_draws(graph.model)
    policy = _policy(graph, solver)
    return RecursiveSolution(
        value=value,
        policy=policy,
        action=start_action(policy),
        tasks=tuple(
            TaskSize(task.name, tuple(variable.name for variable in task.states.variables), len(task.states))
            for task in solver.tasks
            if len(task.states)
        ),
        optimal=flat_optimum(graph.model),
        conditions=chosen,
        seconds=time.perf_counter() - began,
    )


def _require_legal_runs(prover: Prover) -> None:
    if found := breach(prover):
        leaf, state = found.leaf, describe(found.state)
        cause = f"'{leaf.name}' in the state {state} can break" if leaf else "the start state breaks"
        raise InputError(f"{cause} this state invariant", found.rule.position)


def _require_valid_draws(model: Model) -> None:
    """No task needs to read the variable that an invalid probability is drawn for, so look for one here."""
    monitored = monitor_draws(model).model
    if positions := {monitor.position for monitor in monitors(monitored)}:
        try:
            with suppress(LimitError):
                solve_exactly(replace(monitored, reward=ZERO, horizon=None), most_states=MOST_FLAT_STATES)
        except InputError as error:
            if error.diagnostics[0].position in positions:
                raise


def flat_optimum(model: Model) -> FlatOptimum:
    try:
        return FlatOptimum(solve_exactly(replace(model, horizon=None), most_states=MOST_FLAT_STATES).value)
    except LimitError:
        return FlatOptimum(None, "the flat problem is too large")
    except InputError as error:
        return FlatOptimum(None, error.diagnostics[0].message.partition(";")[0])


def _policy(graph: TaskGraph, solver: Solver) -> HierarchicalPolicy:
    model = graph.model
    actions = [[leaf.action.get(v, v.default) for v in model.actions] for leaf in graph.leaves]
    names = [leaf.name for leaf in graph.leaves]
    return HierarchicalPolicy(model, solver.tasks, names, np.array(actions, np.int64), graph.root.ends)
