"""``factored_abs.analyze``."""

from __future__ import annotations

from collections.abc import Iterable

from factored_abs.frontends.rddl.problem import Problem
from factored_abs.model.finite import require_problem
from factored_abs.reductions.explain.relevance import LiftedRelevance, Relevance, relevance


def analyze(
    problem: Problem, *, why: str | Iterable[str] = (), symbolic: str | Iterable[str] = (), prune: bool = True
) -> Relevance | LiftedRelevance:
    """Find which state variables do not matter, and give a reason for each verdict.

    ``why`` names variables, ground or lifted, whose chain of reasons the report should show. ``symbolic``
    names non-fluents to leave open, to learn for which of their values a variable drops out. Without an
    instance, or with one that is too large to ground, the verdicts are about the lifted domain.

    >>> import factored_abs as fa
    >>> result = fa.analyze(fa.load("taxi"))
    >>> result.kept, result.irrelevant
    (4, [])
    >>> result.variables[0].reason
    'the reward reads it'
    """
    require_problem(problem)
    return relevance(problem, _names(why), _names(symbolic), prune)


def _names(given: str | Iterable[str]) -> list[str]:
    return [given] if isinstance(given, str) else list(given)
