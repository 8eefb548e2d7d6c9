"""``factored_abs.check``."""

from __future__ import annotations

from factored_abs.api.given import ModelLike, as_model
from factored_abs.frontends.rddl.problem import Problem
from factored_abs.frontends.rddl.summary import summarise_problem
from factored_abs.model.summary import Summary, summarise


def check(problem: ModelLike) -> Summary:
    """Ground a loaded model, and count its variables. One that is too large to ground is only counted.

    >>> import factored_abs as fa
    >>> summary = fa.check(fa.load("taxi"))
    >>> summary.state_variables, summary.action_variables
    (4, 6)
    """
    return summarise_problem(problem) if isinstance(problem, Problem) else summarise(as_model(problem))
