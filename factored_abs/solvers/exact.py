"""Exact solving from end to end: reduce, list, optimise. The optimal V and Q follow on demand."""

from __future__ import annotations

import math
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from factored_abs.arrays import Floats, Ints
from factored_abs.dp.optimum import Optimum
from factored_abs.dp.stages import StageValues
from factored_abs.errors import LimitError
from factored_abs.model import build
from factored_abs.model.expr import Variable
from factored_abs.model.mdp import Model
from factored_abs.policies.evaluation.lookahead import Lookahead, RelevantLookahead
from factored_abs.policies.evaluation.values import Estimate, ValueFunction
from factored_abs.policies.lifting import Lifting, StateIndex
from factored_abs.policies.planning import PlanningProblem, detour
from factored_abs.policies.rules import PolicyRules, policy_rules
from factored_abs.policies.table import TablePolicy
from factored_abs.reductions.batches import is_small
from factored_abs.reductions.findings import Fact
from factored_abs.reductions.independence import Structure
from factored_abs.reductions.reduction import Guarantee, Reduction
from factored_abs.reductions.shrinking import listing_trial, shrink
from factored_abs.solvers.solution import Solution


@dataclass(frozen=True, eq=False, kw_only=True)
class ExactSolution(Solution):
    """The optimal value, within ``error``, and a policy that earns it.

    >>> import factored_abs as fa
    >>> solution = fa.solve(fa.load("taxi"))
    >>> round(solution.value, 2), solution.error
    (7.93, 0.0)
    """

    error: float
    states: int
    """How many the solver stored."""
    choices: int
    """How many pairs of a state and an action it stored."""
    counted: tuple[tuple[str, ...], ...]
    """The sets of interchangeable objects that it counted and did not tell apart."""
    solved: Solved

    verb = "solve"

    @cached_property
    def rules(self) -> PolicyRules:
        return policy_rules(self.solved.policy)

    @property
    def values(self) -> Floats:
        """Of each stored state, with the whole horizon to go. A plain table's are stored in order."""
        return self.solved.whole_values

    def actions(self, steps_left: int | None = None) -> Ints:
        """The number of the best action in each stored state, or -1 where it is terminal."""
        table = self.solved.policy
        actions, acting = np.full(self.states, -1), np.flatnonzero(np.diff(table.offsets))
        actions[acting] = table.action_numbers(acting, steps_left)
        return actions

    def _own_values(self) -> ValueFunction:
        return _OptimalValues(self.solved)


PartSolver = Callable[[Model, float], ExactSolution]
"""Solves a large part, within a limit on its states."""


def solve_exactly(model: Model, *, prune: bool = True, most_states: float = math.inf) -> ExactSolution:
    """A model that splits, as it is or once it is pruned, is solved in parts."""
    began = time.perf_counter()
    if prune and not model.table:
        solution = _in_parts(model, solve_pruned, most_states) or solve_pruned(model, most_states)
    else:
        solution = solution_of(PlanningProblem(Reduction(model, model), model.horizon), most_states)
    return replace(solution, seconds=time.perf_counter() - began)


def solve_pruned(model: Model, most_states: float) -> ExactSolution:
    """In parts, if what pruning leaves is large and splits."""
    if solution := _if_few_states(model, most_states):
        return solution
    small = shrink(model)
    if not is_small(small.model) and (solution := _in_parts(small.model, solve_whole, most_states)):
        return replace(solution.lifted(small), counted=_counted(small) + solution.counted)
    return solution_of(PlanningProblem(small, model.horizon), most_states)


def solve_whole(model: Model, most_states: float) -> ExactSolution:
    return solution_of(PlanningProblem(shrink(model), model.horizon), most_states)


def _if_few_states(model: Model, most_states: float) -> ExactSolution | None:
    """A time limit that ends the trial ends the next step too."""
    if trial := listing_trial(model):
        with suppress(LimitError):
            return solution_of(PlanningProblem(trial[0], model.horizon), min(most_states, trial[1]))
    return None


def _in_parts(model: Model, solver: PartSolver, most_states: float) -> ExactSolution | None:
    if (pieces := Structure(model).pieces()) is None:
        return None
    from factored_abs.solvers.parts import solve_in_parts  # It builds on this module.

    return solve_in_parts(model, *pieces, solver, most_states)


def _counted(reduction: Reduction) -> tuple[tuple[str, ...], ...]:
    return tuple(found.variable.arguments for found in reduction.findings if found.fact is Fact.COUNTED)


def solution_of(problem: PlanningProblem, most_states: float = math.inf) -> ExactSolution:
    solved = Solved.of(problem, optimum := problem.solve(most_states))
    return ExactSolution(
        solved.policy,
        value=optimum.value,
        lower=optimum.value,
        upper=optimum.value,
        earned=Estimate(optimum.value),
        error=optimum.error,
        states=optimum.mdp.size,
        choices=len(optimum.mdp.rewards),
        counted=_counted(problem.reduction),
        solved=solved,
        method=optimum.method,
    )


@dataclass(frozen=True, eq=False)
class Solved:
    """The optimum of a planning problem, without the transitions, which take most of the memory.

    They are listed again if values for another number of steps are asked for.
    """

    problem: PlanningProblem
    policy: TablePolicy
    whole_values: Floats
    """Of each stored state, with the whole horizon to go."""

    @classmethod
    def of(cls, problem: PlanningProblem, optimum: Optimum) -> Solved:
        reduction = problem.reduction
        hides = reduction.hides_states or Reduction.behind(reduction.original).hides_states
        policy = replace(TablePolicy.of(reduction, optimum.mdp, optimum.picks), replans=hides)
        return cls(problem, policy, optimum.values)

    @property
    def reduction(self) -> Reduction:
        return self.policy.index.reduction

    def values(self, states: Ints, steps_left: int | None) -> Floats:
        """Of original states. NaN where the listing lacks one, or does not go far enough."""
        return self._at(self.policy.index.find(states, steps_left), steps_left)

    def q_values(self, state: Ints, actions: Ints, steps_left: int | None) -> Floats:
        """Of an original state whose value it holds. NaN for an action that may lead to a hidden state."""

        def later(features: Ints) -> Floats:
            if steps_left == 1:
                return np.zeros(len(features))
            holds = features[:, -1] >= (steps_left - 1 if steps_left and self.reduction.lasts else 1)
            indices = np.where(holds, self.policy.index.states.find(features[:, :-1]), -1)
            return self._at(indices, steps_left and steps_left - 1)

        return self._lookahead.q_values(state, actions, later)

    def _at(self, indices: Ints, steps_left: int | None) -> Floats:
        values, held = np.full(len(indices), np.nan), self.policy.is_timely(indices, steps_left)
        if steps_left == self.problem.horizon:
            values[held] = self.whole_values[indices[held]]
        elif steps_left is not None and held.any():
            relisted = self._stages.mdp.states.find(self.policy.index.states.values(indices[held]))
            values[held] = self._stages(steps_left)[relisted]
        return values

    @cached_property
    def _lookahead(self) -> Lookahead:
        """Lists the next reduced state, and how long the reduction lasts there: 0 if an assumption fails."""
        reduction = self.reduction
        assumed = build.all_of(reduction.assumptions if reduction.hides_states else ())
        lasts = build.if_else(assumed, reduction.lasts, build.ZERO) if reduction.lasts else assumed
        features = dict(zip(reduction.model.variables, reduction.state, strict=True))
        return Lookahead(reduction.original, features | {Variable("lasts", type=lasts.type): lasts})

    @cached_property
    def _stages(self) -> StageValues:
        return StageValues(self.problem.listed())


class _OptimalValues(ValueFunction):
    """Looks values up in what was solved, and solves from states that are missing there."""

    def __init__(self, solved: Solved) -> None:
        self.model, self._solved = solved.reduction.original, [solved]

    def state_value(self, state: Ints, steps_left: int | None) -> float:
        return float(self._values(state, steps_left)[0])

    def q_values(self, state: Ints, steps_left: int | None) -> tuple[Ints, Floats]:
        lookahead, actions = self._lookahead, self._lookahead.legal_actions(state)
        self._values(state, steps_left)
        solved = next(each for each in self._solved if not np.isnan(each.values(state, steps_left)[0]))
        values = solved.q_values(state, actions, steps_left)
        if (hidden := np.isnan(values)).any():
            steps = steps_left and steps_left - 1
            values[hidden] = lookahead.q_values(
                state,
                actions[hidden],
                lambda features: self._values(lookahead.states(features, state), steps),
            )
        return actions, values

    def lifted(self, lifting: Lifting) -> ValueFunction:
        """Where the optimum is kept, these are the original's values, also for dropped actions."""
        if not lifting.reduction.guarantee.implies(Guarantee.OPTIMAL):
            return super().lifted(lifting)
        first = self._solved[0]
        index = StateIndex(lifting.reduction.then(first.reduction), first.policy.index.states)
        policy = replace(first.policy, model=index.reduction.original, index=index)
        return _OptimalValues(replace(first, policy=policy))

    def _values(self, states: Ints, steps_left: int | None) -> Floats:
        values, missing = np.empty(len(states)), np.ones(len(states), np.bool_)
        for solved in self._solved:
            values[missing] = solved.values(states[missing], steps_left)
            if not (missing := np.isnan(values)).any():
                return values
        index = self._solved[0].policy.index
        if ((indices := index.find(states[missing], steps_left)) >= 0).all():
            # They are only too near the horizon, so the reduction holds for them.
            problem = PlanningProblem(index.reduction, steps_left, index.states.values(np.unique(indices)))
        else:
            problem = detour(self.model, states[missing], steps_left)
        self._solved.append(solved := Solved.of(problem, problem.solve()))
        values[missing] = solved.whole_values[solved.policy.index(states[missing])]
        return values

    @cached_property
    def _lookahead(self) -> RelevantLookahead:
        return RelevantLookahead(self.model)
