"""Flat Q-learning, plain MAXQ-Q and MAXQ-Q with the abstractions, compared over many runs."""

from __future__ import annotations

import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import cast

import numpy as np

from factored_abs.arrays import Floats, Ints
from factored_abs.errors import LimitError
from factored_abs.hierarchy.conditions.prover import Prover
from factored_abs.hierarchy.conditions.tables import Condition
from factored_abs.hierarchy.grounding import STEPS_IN_A_PENALTY
from factored_abs.hierarchy.learning.policy import Entry, LearnedPolicy
from factored_abs.hierarchy.learning.runs import Learner, TablesTooLargeError
from factored_abs.hierarchy.learning.schedules import ABSTRACTED, AGGREGATED, FLAT, LEARNERS, MAXQ, Schedule
from factored_abs.hierarchy.learning.scheme import Scheme
from factored_abs.hierarchy.pruned import exogenous_share, pruned_first, with_exogenous_rewards
from factored_abs.hierarchy.solving.ending import is_timed, solved_tasks
from factored_abs.hierarchy.solving.tasks import EndlessTaskError
from factored_abs.limits import progress
from factored_abs.model.expr import Expr
from factored_abs.model.mdp import Model
from factored_abs.model.static.intervals import Intervals
from factored_abs.options import option
from factored_abs.policies.policy import Policy
from factored_abs.reductions.reduction import Reduction
from factored_abs.result import Result
from factored_abs.solvers.solution import Solution


@dataclass(frozen=True, eq=False)
class Curve:
    """What one learner earned while it learned."""

    entries: int
    """Of its tables, as the MAXQ report counts them."""
    visited: int
    """The most of those that one run read."""
    schedule: Schedule
    steps: Ints
    returns: Floats
    """A row for each run: the mean return of the episodes that end in the stretch up to each of ``steps``."""

    @property
    def mean(self) -> Floats:
        return np.asarray(self.returns.mean(axis=0))

    @property
    def spread(self) -> Floats:
        """The standard deviation between runs."""
        return np.asarray(self.returns.std(axis=0, ddof=min(1, len(self.returns) - 1)))

    @property
    def band(self) -> Floats:
        """Two rows, between which the middle 80% of the runs lie."""
        return np.quantile(self.returns, [0.1, 0.9], axis=0)

    @property
    def final(self) -> float:
        """The mean return over the last tenth of the steps."""
        return float(self.mean[-max(1, len(self.steps) // 10) :].mean())

    def reaches(self, level: float) -> int | None:
        """The steps after which the mean first reaches a level, if it does."""
        return next(iter(self.steps[self.mean >= level].tolist()), None)


@dataclass(frozen=True, eq=False)
class Learning(Result):
    """By learner, ``flat``, ``maxq``, ``abstracted`` or ``aggregated``: curves, and what one run learned.

    >>> import factored_abs as fa
    >>> learning = fa.learn(fa.load("taxi"), steps=50_000, runs=2)
    >>> abs(learning.curves["abstracted"].final - learning.target) < 0.5
    True
    """

    model: Model
    curves: Mapping[str, Curve]
    learned: Mapping[str, LearnedPolicy]
    """The policy of each learner's first run, before any lifting."""
    skipped: Mapping[str, str]
    """Why each learner that was asked for has no curve."""
    target: float | None
    """The recursively optimal value, unless it takes too long to find."""
    conditions: frozenset[Condition]
    steps: int
    runs: int
    seed: int
    horizon: int | None
    """At which episodes were cut off, as they are with no hierarchy, or with a root that need not end."""

    verb = "learn"

    @cached_property
    def policies(self) -> dict[str, Policy]:
        """The greedy policy of each learner's first run, in the model as written."""
        return {
            name: policy.lifted(Reduction.behind(policy.model)) if policy.model.reduction else policy
            for name, policy in self.learned.items()
        }

    @cached_property
    def solutions(self) -> dict[str, Solution]:
        """Those policies, with the values that they truly earn. The learners' estimates are in ``tables``."""
        return {name: Solution(policy, method=f"learning ({name})") for name, policy in self.policies.items()}

    @cached_property
    def tables(self) -> dict[str, dict[str, list[Entry]]]:
        """The tables of each learner's first run, by name, as pairs of a key and a value."""
        return {name: policy.tables for name, policy in self.learned.items()}

    @property
    def near_target(self) -> float | None:
        """The return at which a learner counts as having arrived: a fifth of the target's size below it."""
        return None if self.target is None else self.target - abs(self.target) / 5


@dataclass(frozen=True, eq=False)
class Experiment:
    """Some learners on one model. ``features`` are what ``aggregated`` sees, each with a name."""

    model: Model
    learners: Collection[str]
    conditions: frozenset[Condition]
    features: Mapping[Expr, str]
    steps: int
    runs: int
    seed: int
    effort: float = 1e7
    """How many outcomes may be listed to find the recursively optimal value."""

    @cached_property
    def _prover(self) -> Prover | None:
        wanted = self.model.origin.hierarchy or {MAXQ, ABSTRACTED}.intersection(self.learners)
        return Prover(self.model) if wanted else None

    @cached_property
    def _pruned(self) -> Prover | None:
        """For the abstracted learner, and for the value that it aims at."""
        if self._prover and self.conditions and not self.model.reduction:
            return Prover(pruned_first(self.model))
        return self._prover

    @property
    def task_names(self) -> list[str]:
        tasks = self._prover.graph.tasks if self._prover else ()
        return list(dict.fromkeys(task.declaration.name for task in tasks)) or ["root"]

    def run(self, schedules: Mapping[str, Schedule]) -> Learning:
        (target, goal_scales, horizon), curves, learned, skipped = self._solve(), {}, {}, {}
        for name in filter(self.learners.__contains__, LEARNERS):
            scheme, entries = self._scheme(name, goal_scales)
            scheme = replace(scheme, horizon=scheme.horizon or horizon)
            learner = Learner(scheme, schedules[name], self.steps, self.seed)
            try:
                curves[name], learned[name] = self._curve(name, learner, entries)
            except TablesTooLargeError as error:
                skipped[name] = str(error)
        if not curves:
            advice = f"lower {option('steps')} or raise {option('memory_limit')}"
            raise LimitError(f"no learner fits in memory: {next(reversed(skipped.values()))}; {advice}")
        settings = self.conditions, self.steps, self.runs, self.seed, scheme.horizon
        return Learning(self.model, curves, learned, skipped, target, *settings)

    def _scheme(self, name: str, goal_scales: Mapping[str, float]) -> tuple[Scheme, int]:
        """The scheme, and the number of entries in its tables."""
        prover, model = self._pruned if name == ABSTRACTED else self._prover, self.model
        if prover and name in (MAXQ, ABSTRACTED):
            tables = prover.tables(self.conditions if name == ABSTRACTED else frozenset())
            most = max(goal_scales.values())
            scales = [goal_scales.get(task.name, most) for task in tables.graph.tasks]
            return Scheme.of(tables, scales), tables.entries
        everything: Mapping[Expr, str] = {variable: variable.name for variable in model.variables}
        features = self.features if name == AGGREGATED else everything
        scheme = Scheme.flat(model, prover.graph if prover else None, features)
        if prover and name == FLAT:
            return scheme, prover.flat_entries
        return scheme, math.prod(_count_values(model, node) for node in features) * len(scheme.leaves)

    def _curve(self, name: str, learner: Learner, entries: int) -> tuple[Curve, LearnedPolicy]:
        returns, visited = list[Floats](), 0
        with progress(f"learning ({name})", self.runs * self.steps) as advance:
            for run in learner.runs(self.runs, advance):
                if not returns:
                    policy = LearnedPolicy.of(run)
                returns.append(run.curve)
                visited = max(visited, run.visited)
        points = len(returns[0])
        ends = -(-np.arange(1, points + 1) * self.steps // points)
        share = exogenous_share(learner.scheme.model, learner.scheme.horizon).mean
        return Curve(entries, visited, learner.schedule, ends, np.array(returns) + share), policy

    def _solve(self) -> tuple[float | None, dict[str, float], int | None]:
        """The recursively optimal value, by how much each task's penalty for missing its goal must grow, and
        the horizon if the root need not end.

        Solving also refuses a task that cannot end. Where it takes too long, the proofs do that, and the
        penalty outweighs all that a run can earn.
        """
        if not (prover := self._pruned):
            return None, {}, None
        try:
            solver, penalty = solved_tasks(prover, prover.relevant, self.effort), prover.graph.goal_penalty
        except EndlessTaskError:
            if (whole := with_exogenous_rewards(prover.model)) is None:
                raise
            vars(self)["_pruned"] = Prover(whole)
            return self._solve()
        except LimitError:
            scale = max(1, 2 * self.steps / STEPS_IN_A_PENALTY)
            return None, {prover.graph.root.name: scale}, self.model.horizon if is_timed(prover) else None
        value = solver.value() + exogenous_share(prover.model, solver.horizon).mean
        scales = sorted((task.goal_scale(penalty), task.name) for task in solver.tasks)
        return (
            value,
            {name: scale for scale, name in scales},
            solver.horizon,
        )  # Of copies, the largest counts.


def _count_values(model: Model, feature: Expr) -> int:
    """An upper bound, which is ``math.inf`` for an integer with no known bounds."""
    low, high = Intervals.declared(model, feature.reads)(feature)
    return int(size) if (size := high.tag - low.tag + 1) < math.inf else cast(int, math.inf)
