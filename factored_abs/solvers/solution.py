"""Exact solving from end to end: prune, explore, optimise, and lift the policy to the model as written."""

from __future__ import annotations

import math
import time
from dataclasses import dataclass
from functools import cached_property

from factored_abs.explicit.explore import explore, faults_as_written
from factored_abs.model import build
from factored_abs.model.mdp import Model
from factored_abs.model.values import Value
from factored_abs.policies.policy import Policy
from factored_abs.policies.rules import PolicyRules, policy_rules
from factored_abs.policies.simulation import Moment, Simulator
from factored_abs.policies.table import TablePolicy
from factored_abs.reductions.findings import Fact
from factored_abs.reductions.reduction import Reduction
from factored_abs.reductions.shrinking import shrink
from factored_abs.result import Result
from factored_abs.solvers.dp.dispatch import optimise


@dataclass(frozen=True, eq=False)
class Solution(Result):
    """The optimal value, within ``error``, and a policy that earns it.

    >>> import factored_abs as fa
    >>> solution = fa.solve(fa.load("taxi"))
    >>> round(solution.value, 2), solution.error
    (7.93, 0.0)
    """

    value: float
    error: float
    policy: TablePolicy
    action: dict[str, Value] | None
    """The action fluents to set at the start, if there is just one start and it is not terminal."""
    states: int
    """How many the solver stored."""
    choices: int
    """How many pairs of a state and an action it stored."""
    counted: tuple[tuple[str, ...], ...]
    """The sets of interchangeable objects that it counted and did not tell apart."""
    method: str
    seconds: float

    verb = "solve"

    @cached_property
    def rules(self) -> PolicyRules:
        return policy_rules(self.policy)

    @cached_property
    def run(self) -> tuple[Moment, ...]:
        """The first steps of one episode under the policy."""
        return Simulator(self.policy.model, self.policy).sample_run(seed=0)


def solve_exactly(model: Model, *, prune: bool = True, most_states: float = math.inf) -> Solution:
    began = time.perf_counter()
    small = shrink(model) if prune else Reduction(model, model)
    with faults_as_written(model, model.horizon, then=optimise):
        mdp = explore(small.model, depth=model.horizon, best_only=True, most_states=most_states)
        optimum = optimise(mdp)
    policy = TablePolicy.of(small, mdp, optimum.picks)
    return Solution(
        value=optimum.value,
        error=optimum.error,
        policy=policy,
        action=start_action(policy),
        states=mdp.size,
        choices=len(mdp.rewards),
        counted=tuple(found.variable.arguments for found in small.findings if found.fact is Fact.COUNTED),
        method=optimum.method,
        seconds=time.perf_counter() - began,
    )


def start_action(policy: Policy) -> dict[str, Value] | None:
    """What the policy does first, if there is just one start and a step is taken from it."""
    model = policy.model
    over = build.any_of([model.terminal, policy.finished])
    if not model.starts.is_single or build.evaluate(over, model.starts.fixed):
        return None
    return policy.action()
