"""Exact solving from end to end: reduce, list, optimise. The optimal V and Q follow on demand."""

from __future__ import annotations

import math
import time
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from factored_abs.arrays import Floats, Ints
from factored_abs.dp.optimum import Optimum
from factored_abs.dp.stages import StageValues
from factored_abs.model import build
from factored_abs.model.expr import Variable
from factored_abs.model.mdp import Model
from factored_abs.policies.evaluation.lookahead import Lookahead
from factored_abs.policies.evaluation.values import Estimate, ValueFunction
from factored_abs.policies.lifting import Lifting
from factored_abs.policies.planning import plan, plan_from
from factored_abs.policies.rules import PolicyRules, policy_rules
from factored_abs.policies.table import TablePolicy
from factored_abs.reductions.findings import Fact
from factored_abs.reductions.reduction import Guarantee, Reduction
from factored_abs.reductions.shrinking import shrink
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
        return self.solved.optimum.values

    def actions(self, steps_left: int | None = None) -> Ints:
        """The number of the best action in each stored state, or -1 where it is terminal."""
        optimum = self.solved.optimum
        return np.append(optimum.mdp.actions, -1)[optimum.choices(steps_left)]

    def _own_values(self) -> ValueFunction:
        return _OptimalValues(self.solved)


def solve_exactly(model: Model, *, prune: bool = True, most_states: float = math.inf) -> ExactSolution:
    began = time.perf_counter()
    small = shrink(model) if prune and not model.table else Reduction(model, model)
    solved = Solved(small, optimum := plan(small, model.horizon, most_states=most_states))
    return ExactSolution(
        solved.policy,
        value=optimum.value,
        lower=optimum.value,
        upper=optimum.value,
        earned=Estimate(optimum.value),
        error=optimum.error,
        states=optimum.mdp.size,
        choices=len(optimum.mdp.rewards),
        counted=tuple(found.variable.arguments for found in small.findings if found.fact is Fact.COUNTED),
        solved=solved,
        method=optimum.method,
        seconds=time.perf_counter() - began,
    )


@dataclass(frozen=True, eq=False)
class Solved:
    """The optimum over the listed states of ``reduction.model``."""

    reduction: Reduction
    optimum: Optimum

    @cached_property
    def policy(self) -> TablePolicy:
        reduction = self.reduction
        hides = reduction.hides_states or Reduction.behind(reduction.original).hides_states
        return replace(TablePolicy.of(reduction, self.optimum.mdp, self.optimum.picks), replans=hides)

    def values(self, indices: Ints, steps_left: int | None) -> Floats:
        """Of listed states. NaN for the index -1, and where the listing does not go far enough."""
        held = self.policy.is_timely(indices, steps_left)
        if not held.any() or (steps_left is None and self.optimum.mdp.horizon is not None):
            return np.full(len(indices), np.nan)
        return np.where(held, self._stages(steps_left)[indices], np.nan)

    def q_values(self, state: Ints, actions: Ints, steps_left: int | None) -> Floats:
        """Of an original state whose value it holds. NaN for an action that may lead to a hidden state."""
        parts, mdp = [], self.optimum.mdp
        for outcomes in self._lookahead(state.repeat(len(actions), axis=0), actions):
            later = np.zeros(len(outcomes.features))
            if steps_left != 1:
                indices = np.where(outcomes.features[:, -1], mdp.states.find(outcomes.features[:, :-1]), -1)
                later = self.values(indices, steps_left and steps_left - 1)
            parts.append(outcomes.q_values(later, mdp.discount))
        return np.concatenate(parts)

    @cached_property
    def _lookahead(self) -> Lookahead:
        """Lists the next reduced state, and whether the assumptions hold. Only hidden states break them."""
        reduction = self.reduction
        assumed = build.all_of(reduction.assumptions if reduction.hides_states else ())
        features = dict(zip(reduction.model.variables, reduction.state, strict=True))
        return Lookahead(reduction.original, features | {Variable("assumed"): assumed})

    @cached_property
    def _stages(self) -> StageValues:
        return StageValues(self.optimum)


class _OptimalValues(ValueFunction):
    """Looks values up in what was solved, and solves from states that are missing there."""

    def __init__(self, solved: Solved) -> None:
        self.model, self._solved = solved.reduction.original, [solved]

    def state_value(self, state: Ints, steps_left: int | None) -> float:
        return float(self._values(state, steps_left)[0])

    def q_values(self, state: Ints, steps_left: int | None) -> tuple[Ints, Floats]:
        lookahead, columns = self._relevant
        actions = lookahead.legal_actions(state)
        self._values(state, steps_left)
        solved = next(each for each in self._solved if not np.isnan(_look_up(each, state, steps_left)[0]))
        values = solved.q_values(state, actions, steps_left)
        if (hidden := np.isnan(values)).any():
            parts = []
            for outcomes in lookahead(state.repeat(hidden.sum(), axis=0), actions[hidden]):
                following = state.repeat(len(outcomes.features), axis=0)
                following[:, columns] = outcomes.features
                later = self._values(following, steps_left and steps_left - 1)
                parts.append(outcomes.q_values(later, self.model.discount))
            values[hidden] = np.concatenate(parts)
        return actions, values

    def lifted(self, lifting: Lifting) -> ValueFunction:
        """Where the optimum is kept, these are the original's values, also for dropped actions."""
        if not lifting.reduction.guarantee.implies(Guarantee.OPTIMAL):
            return super().lifted(lifting)
        first = self._solved[0]
        return _OptimalValues(Solved(lifting.reduction.then(first.reduction), first.optimum))

    def _values(self, states: Ints, steps_left: int | None) -> Floats:
        values = np.full(len(states), np.nan)
        for solved in self._solved:
            missing = np.isnan(values)
            values[missing] = _look_up(solved, states[missing], steps_left)
            if not np.isnan(values).any():
                return values
        missing, first = np.isnan(values), self._solved[0]
        indices = first.policy.index.find(states[missing])
        if (indices >= 0).all():  # They are only too near the horizon, so the reduction holds for them.
            starts = first.optimum.mdp.states.values(np.unique(indices))
            solved = Solved(first.reduction, plan(first.reduction, steps_left, starts))
        else:
            solved = Solved(*plan_from(self.model, states[missing], steps_left))
        self._solved.append(solved)
        values[missing] = solved.values(solved.policy.index(states[missing]), steps_left)
        return values

    @cached_property
    def _relevant(self) -> tuple[Lookahead, list[int]]:
        return Lookahead.of_relevant(self.model)


def _look_up(solved: Solved, states: Ints, steps_left: int | None) -> Floats:
    return solved.values(solved.policy.index.find(states), steps_left)
