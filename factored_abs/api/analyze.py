"""``factored_abs.analyze``."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace
from functools import partial

from factored_abs.api.given import ModelLike, as_model
from factored_abs.errors import InputError, LimitError
from factored_abs.frontends.rddl.lifted import lifted_relevance, why_not_grounded
from factored_abs.frontends.rddl.problem import Problem
from factored_abs.options import option
from factored_abs.reductions.explain.lifted import LiftedRelevance
from factored_abs.reductions.explain.relevance import Relevance, relevance
from factored_abs.reductions.pruning import Pass
from factored_abs.words import as_list


def analyze(
    problem: ModelLike,
    *,
    why: str | Iterable[str] = (),
    symbolic: str | Iterable[str] = (),
    prune: bool = True,
    passes: Iterable[Pass] = (),
    max_loss: float | None = None,
) -> Relevance | LiftedRelevance:
    """Find which state variables do not matter, and give a reason for each verdict.

    ``why`` names variables, ground or lifted, whose chain of reasons the report should show. ``symbolic``
    names non-fluents to leave open, to learn for which of their values a variable drops out. Without an
    instance, or with one that is too large to ground, the verdicts are about the lifted domain.
    ``passes`` are your own, and run first: each maps a ``Model`` to a ``Reduction`` or ``None``.
    ``max_loss`` also drops variables whose neglect is proved to cost at most that much in all.

    >>> import factored_abs as fa
    >>> result = fa.analyze(fa.load("taxi"))
    >>> result.kept, result.irrelevant
    (4, [])
    >>> result.variables[0].reason
    'the reward reads it'
    """
    why, symbolic = as_list(why), as_list(symbolic)
    passes = list(passes)
    if passes and not prune:
        raise InputError("passes are part of pruning, so they cannot run without it")
    if max_loss is not None:
        if max_loss < 0:
            raise InputError(f"{option('max_loss')} must be at least 0, not {max_loss:g}")
        from factored_abs.projection.negligible import neglect  # It imports numba.

        approximate = partial(neglect, max_loss=max_loss)
        return replace(
            relevance(as_model(problem), why, symbolic, prune, passes, approximate), max_loss=max_loss
        )
    if isinstance(problem, Problem) and not passes:
        if problem.program.instance is None:
            if symbolic:
                raise InputError(f"{option('symbolic')} needs an instance; add the file that holds one")
            return lifted_relevance(problem.program, why, None)
        if reason := why_not_grounded(problem):
            if symbolic:
                raise LimitError(f"{reason}; use an instance with fewer objects")
            return lifted_relevance(problem.program, why, reason)
    return relevance(as_model(problem), why, symbolic, prune, passes)
