"""Solving a hierarchy from end to end, and measuring what it loses where the flat problem is small."""

from __future__ import annotations

import math
import time
from collections.abc import Container, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from factored_abs.arrays import Ints
from factored_abs.errors import InputError, LimitError, Position
from factored_abs.hierarchy.conditions.legality import breach
from factored_abs.hierarchy.conditions.prover import Prover
from factored_abs.hierarchy.conditions.tables import Condition, parse_conditions
from factored_abs.hierarchy.pruned import exogenous_share, pruned_first, unpruned, with_exogenous_rewards
from factored_abs.hierarchy.solving.ending import WORTH_A_FUNNEL, solved_tasks
from factored_abs.hierarchy.solving.policy import Explanation, HierarchicalPolicy
from factored_abs.hierarchy.solving.rules import task_rules
from factored_abs.hierarchy.solving.tasks import EndlessTaskError, RecursiveSolver
from factored_abs.hierarchy.stack import STRANDED
from factored_abs.model.build import FALSE, ZERO, negate
from factored_abs.model.mdp import Model
from factored_abs.model.naming import describe
from factored_abs.policies.baselines import Random
from factored_abs.policies.evaluation.simulation import Simulator
from factored_abs.policies.evaluation.values import Estimate, Evaluation, ValueFunction
from factored_abs.policies.explanation.rules import PolicyRules
from factored_abs.policies.explanation.timing import beyond_limits
from factored_abs.policies.policy import DeterministicController
from factored_abs.reductions.draws import monitor_draws, monitors
from factored_abs.solvers.exact import solve_exactly
from factored_abs.solvers.solution import Solution

MOST_FLAT_STATES = 50_000
"""Past this many reachable states, the flat optimum is not worked out."""
_TRIAL_EPISODES, _TRIAL_STEPS = 100, 1000
_NO_LOSS, _CANCELLATION = 1e-9, 1e-13
"""Shares of the value, and of the largest value of any state, below which a difference is rounding."""


@dataclass(frozen=True)
class TaskSize:
    """The variables that a task reads, and in how many of their states it was solved."""

    name: str
    variables: tuple[str, ...]
    states: int


@dataclass(frozen=True)
class FlatOptimum:
    """The optimal value with no hierarchy, within ``error``, or else why it is not known."""

    value: float | None
    obstacle: str = ""
    error: float = 0.0

    def loss(self, value: float) -> float | None:
        if self.value is None:
            return None
        return self.value - value if abs(self.value - value) > _NO_LOSS * abs(value) + self.error else 0.0


@dataclass(frozen=True, eq=False, kw_only=True)
class RecursiveSolution(Solution):
    """The recursively optimal policy: each task is optimal, given its children.

    ``policy_value`` is what it earns in the model as written, and ``loss`` is measured there. ``value`` is
    what it earns until the root ends: with no horizon, unless the root is planned by the steps left.

    >>> import factored_abs as fa
    >>> solution = fa.solve(fa.load("two-rooms"), method="maxq")
    >>> round(solution.value, 3), round(solution.loss, 3)
    (-7.571, 0.286)
    """

    policy: HierarchicalPolicy = field(kw_only=False)
    tasks: tuple[TaskSize, ...]
    """Those that are called."""
    optimal: FlatOptimum
    conditions: frozenset[Condition]
    ends_early: bool = False
    """Whether the root may end while the episode goes on."""
    draws_checked: bool = True
    """False if an invalid probability could not be ruled out for a variable that no task reads."""

    verb = "recursive"

    @property
    def states(self) -> int:
        """How many the solver stored, over all tasks."""
        return sum(task.states for task in self.tasks)

    @property
    def loss(self) -> float | None:
        """How far ``policy_value`` is below the flat optimum, if that is known."""
        return self.optimal.loss(self.policy_value)

    @property
    def explanation(self) -> Explanation:
        """Of the first decision of ``run``."""
        own = self.unlifted
        return own.policy.explain(own.run[0].state) if own.run else Explanation(())

    @cached_property
    def task_rules(self) -> list[tuple[str, PolicyRules]]:
        """For each ground task that the policy calls, rules that give the child which it chooses.

        >>> import factored_abs as fa
        >>> task, rules = fa.solve(fa.load("taxi"), method="maxq").task_rules[0]
        >>> task, sorted((rule.condition, *rule.action) for rule in rules.rules)
        ('root', [('passenger == @aboard', 'put'), ('passenger ~= @aboard', 'get')])
        """
        own = self.unlifted
        return beyond_limits(lambda: task_rules(own.policy, own.visits, own.run))

    def stalled_task(self, steps: int) -> str | None:
        """The lowest subtask that should end, but runs throughout the second half of a run of so many steps.

        The run ignores the horizon, as the subtasks do. Only with a discount may they choose never to end.
        """
        policy = self.unlifted.policy
        if policy.model.discount == 1 or policy.horizon is not None or not policy.memory_size:
            return None
        stacks: list[Ints] = []
        with suppress(InputError, LimitError):  # Past the horizon, the model need not be valid.
            simulator = Simulator(replace(policy.model, horizon=steps), policy)
            control, run = simulator.stepping(1, np.random.default_rng(0))
            assert isinstance(control, DeterministicController)
            stacks = [control.memory[0].copy() for _ in run]
        if len(stacks) < steps:
            return None
        is_constant = np.logical_and.accumulate((np.array(stacks[steps // 2 :]) == stacks[-1]).all(axis=0))
        tasks = [policy.tasks[number] for number in stacks[-1][is_constant].tolist() if number > 0]
        return next((task.name for task in reversed(tasks) if task.ends is not policy.finished), None)

    def _own_values(self) -> ValueFunction:
        return _RecursiveValues(self.policy)


class _RecursiveValues(Evaluation):
    """With no horizon, V is in the root's table."""

    def __init__(self, policy: HierarchicalPolicy) -> None:
        super().__init__(policy.model, policy)
        self._hierarchical = policy

    def state_value(self, state: Ints, steps_left: int | None) -> float:
        policy = self._hierarchical.covering(state)
        if steps_left is None and not policy.deciding:
            pick, value, _ = policy.look_up(0, state)[:, 0]
            if pick != STRANDED:
                return float(value)
        return super().state_value(state, steps_left)


def solve_recursively(model: Model, conditions: str | Iterable[str] | None = None) -> RecursiveSolution:
    began = time.perf_counter()
    chosen = parse_conditions(conditions)
    prover = Prover(pruned_first(model) if chosen else unpruned(model))
    funnelled = WORTH_A_FUNNEL if Condition.RESULT in chosen else math.inf
    try:
        solver = solved_tasks(prover, prover.kept(chosen), funnelled=funnelled)
    except EndlessTaskError:
        if (whole := with_exogenous_rewards(prover.model)) is None:
            raise
        prover = Prover(whole)
        solver = solved_tasks(prover, prover.kept(chosen), funnelled=funnelled)
    return replace(recursive_solution(prover, solver, chosen), seconds=time.perf_counter() - began)


def recursive_solution(
    prover: Prover, solver: RecursiveSolver, chosen: frozenset[Condition], optimal: FlatOptimum | None = None
) -> RecursiveSolution:
    """Of solved tasks. The flat optimum is worked out unless it is given."""
    share, policy = exogenous_share(prover.model, solver.horizon), HierarchicalPolicy.of(solver)
    value, root = solver.value() + share.mean, prover.graph.root
    is_whole = prover.model.horizon is None or (solver.horizon is not None and root.terminates is FALSE)
    _require_legal_runs(prover, solver)
    draws_checked = _check_draws(policy.model)
    return RecursiveSolution(
        policy,
        value=value,
        earned=Estimate(value, share.stderr) if is_whole else _earned_apart(prover.model, policy),
        method="maxq",
        tasks=tuple(
            TaskSize(task.name, tuple(variable.name for variable in task.states.variables), len(task.states))
            for task in policy.tables
            if len(task.states)
        ),
        optimal=optimal or flat_optimum(policy.model),
        conditions=chosen,
        ends_early=prover.space.is_possible(
            "whether the root ends early", root.terminates, negate(prover.model.terminal)
        ),
        draws_checked=draws_checked,
    )


def _earned_apart(pruned: Model, policy: HierarchicalPolicy) -> Estimate | None:
    """If the tables leave some rewards out, those are added to what the policy earns without them."""
    if not policy.deciding:
        return None
    own = Evaluation(replace(policy.model, reward=pruned.reward), policy).at_start()
    return own.plus(exogenous_share(pruned, pruned.horizon))


def _require_legal_runs(prover: Prover, solver: RecursiveSolver) -> None:
    """A plan by the steps left has checked what the root keeps, and may ignore what follows the horizon."""
    if found := breach(prover, () if solver.horizon is None else solver.tasks[0].model.variables):
        leaf, state = found.leaf, describe(found.state)
        cause = f"'{leaf.name}' in the state {state} can break" if leaf else "the start state breaks"
        raise InputError(f"{cause} this state invariant", found.rule.position)


def _check_draws(model: Model) -> bool:
    """No task needs to read the variable that an invalid probability is drawn for, so look for one here.

    Where the states are too many to list, random runs search for one, and the result is false.
    """
    monitored = monitor_draws(model).model
    positions = {monitor.position for monitor in monitors(monitored)}
    if not positions:
        return True
    with _raising_only_at(positions), suppress(LimitError):
        solve_exactly(replace(monitored, reward=ZERO, horizon=None), most_states=MOST_FLAT_STATES)
        return True
    with _raising_only_at(positions), suppress(LimitError):
        Simulator(replace(model, horizon=_TRIAL_STEPS), Random(model)).simulate(_TRIAL_EPISODES, 0)
    return False


@contextmanager
def _raising_only_at(positions: Container[Position | None]) -> Iterator[None]:
    """Other faults may lie in runs that the hierarchy never takes."""
    try:
        yield
    except InputError as error:
        if error.diagnostics[0].position in positions:
            raise


def flat_optimum(model: Model) -> FlatOptimum:
    """Under the model's own horizon."""
    try:
        exact = solve_exactly(model, most_states=MOST_FLAT_STATES)
    except LimitError:
        return FlatOptimum(None, "the flat problem is too large")
    except InputError as error:
        return FlatOptimum(None, error.diagnostics[0].message.partition(";")[0])
    return FlatOptimum(exact.value, error=exact.error + _CANCELLATION * float(np.abs(exact.values).max()))
