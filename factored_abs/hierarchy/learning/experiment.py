"""Flat Q-learning, plain MAXQ-Q and MAXQ-Q with the abstractions, compared over many runs."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Set
from dataclasses import dataclass

import numpy as np

from factored_abs.arrays import Floats, Ints
from factored_abs.errors import LimitError
from factored_abs.hierarchy.conditions.checks import Kind, check
from factored_abs.hierarchy.conditions.prover import Prover
from factored_abs.hierarchy.conditions.tables import Condition
from factored_abs.hierarchy.learning.runs import Learner, TablesTooLargeError
from factored_abs.hierarchy.learning.schedules import LEARNERS, Schedule
from factored_abs.hierarchy.learning.scheme import Scheme
from factored_abs.hierarchy.solving.tasks import Solver, endless_error
from factored_abs.limits import progress
from factored_abs.model.mdp import Model
from factored_abs.model.naming import spell
from factored_abs.options import option
from factored_abs.result import Result

_EFFORT_TO_SOLVE = 1e7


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
    """Learning curves by learner: ``flat``, ``maxq`` (with no abstraction) and ``abstracted``.

    >>> import factored_abs as fa
    >>> learning = fa.learn(fa.load("taxi"), steps=50_000, runs=2)
    >>> abs(learning.curves["abstracted"].final - learning.target) < 0.5
    True
    """

    model: Model
    curves: Mapping[str, Curve]
    skipped: Mapping[str, str]
    """Why each learner that was asked for has no curve."""
    target: float | None
    """The recursively optimal value, unless it takes too long to find."""
    conditions: frozenset[Condition]
    steps: int
    runs: int
    seed: int

    verb = "learn"

    @property
    def near_target(self) -> float | None:
        """The return at which a learner counts as having arrived: a fifth of the target's size below it."""
        return None if self.target is None else self.target - abs(self.target) / 5


def compare(
    prover: Prover,
    schedules: Mapping[str, Schedule],
    learners: Collection[str],
    conditions: Set[Condition],
    *,
    steps: int,
    runs: int,
    seed: int,
) -> Learning:
    target, curves, skipped = _target(prover), {}, {}
    for name in filter(learners.__contains__, LEARNERS):
        scheme, entries = _scheme(prover, name, conditions)
        try:
            curves[name] = _curve(name, Learner(scheme, schedules[name], steps, seed), entries, runs)
        except TablesTooLargeError as error:
            skipped[name] = str(error)
    if not curves:
        reason = next(reversed(skipped.values()))
        raise LimitError(
            f"no learner fits in memory: {reason}; lower {option('steps')} or raise {option('memory_limit')}"
        )
    return Learning(prover.model, curves, skipped, target, frozenset(conditions), steps, runs, seed)


def _scheme(prover: Prover, name: str, conditions: Set[Condition]) -> tuple[Scheme, int]:
    if name == "flat":
        return Scheme.flat(prover.graph), prover.flat_entries
    tables = prover.tables(conditions if name == "abstracted" else frozenset())
    return Scheme.of(tables), tables.entries


def _curve(name: str, learner: Learner, entries: int, runs: int) -> Curve:
    steps, returns, visited = learner.setting.steps, [], 0
    with progress(f"learning ({name})", runs * steps) as advance:
        for run in learner.runs(runs, advance):
            returns.append(run.curve)
            visited = max(visited, run.visited)
    points = len(returns[0])
    ends = -(-np.arange(1, points + 1) * steps // points)
    return Curve(entries, visited, learner.schedule, ends, np.array(returns))


def _target(prover: Prover) -> float | None:
    """Solving also refuses a task that cannot end. Where it takes too long, the proofs must do that."""
    try:
        return Solver(prover.graph, prover.relevant, _EFFORT_TO_SOLVE).value()
    except LimitError:
        if prover.model.discount == 1:
            _require_endings(prover)
        return None


def _require_endings(prover: Prover) -> None:
    hierarchy = prover.model.origin.hierarchy
    assert hierarchy
    for fault in check(prover, hierarchy):
        if fault.kind is Kind.CANNOT_END and not fault.harmless:
            task = next(task for task in prover.graph.tasks if task.name == fault.subject)
            raise endless_error(task, "cannot end", "{" + spell(fault.state or {}) + "}")
