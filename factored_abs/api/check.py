"""``factored_abs.check``."""

from __future__ import annotations

from factored_abs.frontends.rddl.problem import Problem
from factored_abs.frontends.rddl.summary import Summary, summarise
from factored_abs.model.finite import require_problem


def check(problem: Problem) -> Summary:
    """Ground a loaded model, and count its variables. One that is too large to ground is only counted.

    >>> import factored_abs as fa
    >>> summary = fa.check(fa.load("taxi"))
    >>> summary.state_variables, summary.action_variables
    (4, 6)
    """
    require_problem(problem)
    return summarise(problem)
