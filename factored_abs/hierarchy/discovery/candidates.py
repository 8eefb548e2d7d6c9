"""Judging candidates. Each is loaded from its text, so its figures are those that a user's copy would get."""

from __future__ import annotations

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

from factored_abs.errors import InputError, LimitError, Source
from factored_abs.hierarchy.conditions.checks import Kind, check
from factored_abs.hierarchy.conditions.prover import Prover
from factored_abs.hierarchy.conditions.tables import ALL_CONDITIONS
from factored_abs.hierarchy.solving.ending import solved_tasks
from factored_abs.hierarchy.solving.solution import FlatOptimum, recursive_solution
from factored_abs.limits import checkpoint
from factored_abs.model.expr import Draw, walk
from factored_abs.model.mdp import Model
from factored_abs.symbolic.space import EFFORT

_COUNTING_EFFORT = EFFORT // 5
_SOLVING_EFFORT = 2_000_000
_MOST_IDLE_DRAWS = 14
_NEGLIGIBLE_RISK = 1e-12
_TOLERANCES = (0.0, 0.01, 0.05, 0.25)
"""Shares of the best value. The first that any candidate is within decides, and then the fewest entries."""


@dataclass(frozen=True)
class Candidate:
    idea: str
    text: str
    entries: int
    value: float | None = None
    policy_value: float | None = None
    loss: float | None = None
    flaw: str = ""
    """Why it cannot be used, if it cannot."""


def loaded(model: Model, text: str) -> Model:
    hierarchy = model.origin.read_hierarchy(Source("<discovered>", text))
    return replace(model, origin=replace(model.origin, hierarchy=hierarchy))


def count_entries(model: Model, text: str) -> tuple[int, bool]:
    """What can be proved quickly, and whether the reachable states were found."""
    prover = Prover(loaded(model, text), _COUNTING_EFFORT)
    decisions = prover.space.attempt(
        None, partial(prover.decisions, prover.relevant[prover.graph.root]), None
    )
    return prover.tables(ALL_CONDITIONS).entries, decisions is not None


def judged(model: Model, candidate: Candidate, optimal: FlatOptimum) -> Candidate:
    """The candidate with its flaw, or else with its value and loss, unless it is too large to solve."""
    model = loaded(model, candidate.text)
    prover, origin = Prover(model), model.origin
    assert origin.hierarchy is not None
    tasks = origin.hierarchy.tasks
    for fault in check(prover, origin.hierarchy):
        is_about_an_action = (
            fault.kind is not Kind.BROKEN_INVARIANT and fault.subject.partition("(")[0] not in tasks
        )
        if not fault.harmless and not is_about_an_action:  # To leave an action out costs only value.
            return replace(candidate, flaw=f"has the fault '{fault.kind}' in `{fault.subject}`")
    if _idle_draws(prover) > _MOST_IDLE_DRAWS:
        return candidate
    try:
        solver = solved_tasks(prover, prover.relevant, _SOLVING_EFFORT)
        solution = recursive_solution(prover, solver, ALL_CONDITIONS, optimal)
        earned = solution.policy_value
    except InputError as error:
        cause = re.split(";|,? (?:from|in) the ", error.diagnostics[0].message)[0]
        return replace(candidate, flaw=f"cannot be solved, as {cause}")
    except LimitError:
        checkpoint("solving a candidate")  # The user's own limits still stop the search.
        return candidate
    if model.horizon is None and solver.risk() > _NEGLIGIBLE_RISK:  # Its value would omit that cost.
        return replace(candidate, flaw="may fall into a dead end, where no run ever ends")
    return replace(candidate, value=solution.value, policy_value=earned, loss=solution.loss)


def _idle_draws(prover: Prover) -> int:
    """How many draws that matter are made whatever is done. The solver lists all their joint outcomes."""
    model, idle = prover.model, prover.model.taking({})
    values = [idle(model.transitions[variable]) for variable in prover.relevant[prover.graph.root]]
    return sum(isinstance(node.tag, Draw) for node in walk(values))


def choose(candidates: Sequence[Candidate], attainable: FlatOptimum, flat: int) -> Candidate | None:
    """Of flawless candidates, smallest first. The best value found stands in for an unknown optimum.

    None may lose a larger share of the value than it saves of the ``flat`` entries.
    """
    values = {c: c.policy_value for c in candidates if c.policy_value is not None}
    best = max(values.values(), default=-math.inf) if attainable.value is None else attainable.value
    for tolerance in _TOLERANCES:
        for candidate, value in values.items():
            share = min(tolerance, 1 - candidate.entries / flat)
            if (replace(attainable, value=best).loss(value) or 0) <= share * abs(best):
                return candidate
    return next((candidate for candidate in candidates if candidate not in values), None)
