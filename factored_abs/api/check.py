"""``factored_abs.check``."""

from __future__ import annotations

from factored_abs.api.given import ModelLike, as_model
from factored_abs.frontends.rddl.problem import Problem
from factored_abs.frontends.rddl.summary import summarise_problem
from factored_abs.model.summary import Summary, summarise
from factored_abs.reductions.faults import require_sound


def check(problem: ModelLike) -> Summary:
    """Ground a loaded model, and count its variables. One that is too large to ground is only counted.

    A start that breaks an invariant is an error, and so is a constant invalid probability that a run meets.

    >>> import factored_abs as fa
    >>> summary = fa.check(fa.load("taxi"))
    >>> summary.state_variables, summary.action_variables
    (4, 6)
    """
    summary = summarise_problem(problem) if isinstance(problem, Problem) else summarise(as_model(problem))
    if summary.instance and not summary.not_grounded:
        require_sound(as_model(problem))
    return summary
