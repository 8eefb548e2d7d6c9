"""Solving a hierarchy whose tasks may be unable to end.

At discount 1 a subtask has to end, and so has the root unless there is a horizon. The solver finds out by
listing states, so where that takes long, the proofs are asked first.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from functools import cache, partial

from factored_abs.errors import LimitError
from factored_abs.hierarchy.conditions.checks import Kind, dead_ends
from factored_abs.hierarchy.conditions.prover import Prover
from factored_abs.hierarchy.graph import Task
from factored_abs.hierarchy.solving.tasks import (
    EndlessTaskError,
    RecursiveSolver,
    StrandedError,
    endless_error,
)
from factored_abs.limits import checkpoint
from factored_abs.model import build
from factored_abs.model.expr import Variable
from factored_abs.model.naming import spell

WORTH_A_FUNNEL = 2048


def solved_tasks(
    prover: Prover,
    kept: Mapping[Task, Sequence[Variable]],
    effort: float = math.inf,
    *,
    funnelled: float = WORTH_A_FUNNEL,
) -> RecursiveSolver:
    """Solved from the starts. Its ``horizon`` is set if the root is planned by the steps left.

    Where a child is called in ``funnelled`` states at once, it is worth proving it a funnel.
    """
    model, root = prover.model, prover.graph.root
    may_run_on = model.discount == 1 and model.horizon is not None
    if not (may_run_on and root.ends is build.FALSE):
        try:
            return _solved(prover, kept, effort, funnelled, None)
        except EndlessTaskError as error:
            if not (may_run_on and error.task == root.name):
                raise
    return _solved(prover, kept, effort, funnelled, model.horizon)


def is_timed(prover: Prover) -> bool:
    """Whether the proofs alone show that only the horizon may end the root."""
    model = prover.model
    if model.discount < 1 or model.horizon is None:
        return False
    return prover.graph.root.ends is build.FALSE or any(fault.needs_horizon for fault in dead_ends(prover))


def _solved(
    prover: Prover,
    kept: Mapping[Task, Sequence[Variable]],
    effort: float,
    funnelled: float,
    horizon: int | None,
) -> RecursiveSolver:
    bound = {task.name: task for task in prover.graph.tasks[horizon is not None :]}

    @cache
    def require_endings(*, has_failed: bool = False) -> None:
        for fault in dead_ends(prover) if prover.model.discount == 1 else ():
            is_met = fault.needs_horizon or not (fault.harmless or (fault.doubtful and not has_failed))
            if fault.kind is Kind.CANNOT_END and is_met and fault.subject in bound:
                raise endless_error(bound[fault.subject], "cannot end", "{" + spell(fault.state or {}) + "}")

    def funnels(number: int, place: int, states: int) -> Sequence[Variable] | None:
        task = prover.graph.tasks[number]
        is_worth = states >= funnelled and prover.model.discount == 1
        return prover.exit_key(task, task.options[place], tuple(kept[task])) if is_worth else None

    make = partial(
        RecursiveSolver.of,
        prover.graph,
        kept,
        effort,
        horizon=horizon,
        doubt=require_endings,
        funnels=funnels,
    )
    try:
        try:
            (solver := make()).value()
        except StrandedError:
            (solver := make(most_outcomes=math.inf)).value()
    except LimitError:
        checkpoint("solving the hierarchy")
        require_endings(has_failed=True)
        raise
    solver.funnels = None  # It may now be asked about states that no run reaches.
    return solver
