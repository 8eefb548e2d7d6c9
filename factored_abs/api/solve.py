"""``factored_abs.solve``."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, Literal, overload

from factored_abs.api.given import ModelLike, as_model
from factored_abs.errors import InputError, LimitError, near_miss
from factored_abs.explicit.mdp import ExplicitMDP
from factored_abs.model.finite import require_finite
from factored_abs.options import option

if TYPE_CHECKING:
    from factored_abs.hierarchy.solving.solution import RecursiveSolution
    from factored_abs.solvers.decomposition.solution import Bounds
    from factored_abs.solvers.solution import Solution
    from factored_abs.solvers.tabular import TableSolution

METHODS = ("exact", "maxq", "bounds")
Conditions = str | Iterable[str] | None


@overload
def solve(problem: ModelLike, method: Literal["exact"] = ..., *, prune: bool = ...) -> Solution: ...
@overload
def solve(
    problem: ModelLike, method: Literal["maxq"], *, prune: bool = ..., conditions: Conditions = ...
) -> RecursiveSolution: ...
@overload
def solve(problem: ModelLike, method: Literal["bounds"], *, prune: bool = ...) -> Bounds: ...
@overload
def solve(problem: ExplicitMDP) -> TableSolution: ...
def solve(
    problem: ModelLike | ExplicitMDP,
    method: str = "exact",
    *,
    prune: bool = True,
    conditions: Conditions = None,
) -> Any:
    """Find a policy and its value: the optimal one, or with "maxq" the hierarchy's recursively optimal one.

    "bounds" answers for a model of any size, with a good policy and bounds on the optimum. It takes the
    time limit that is in force as its budget, or else 30 seconds.

    >>> import factored_abs as fa
    >>> round(fa.solve(fa.load("taxi")).value, 2)
    7.93
    """
    if method not in METHODS:
        raise InputError(
            f"the method must be one of {', '.join(METHODS)}, not '{method}'{near_miss(method, METHODS)}"
        )
    if conditions is not None and method != "maxq":
        raise InputError(f"{option('conditions')} goes with {option('method', 'maxq')}")
    if isinstance(problem, ExplicitMDP):
        from factored_abs.solvers.tabular import solve_table

        if method != "exact":
            raise InputError(f"a plain table has no variables for the method '{method}' to work on")
        return solve_table(problem)
    require_finite(model := as_model(problem))
    if method == "maxq":
        from factored_abs.hierarchy.solving.solution import solve_recursively

        return solve_recursively(model, conditions if prune else "none")
    if method == "bounds":
        from factored_abs.solvers.decomposition.solution import solve_with_bounds

        return solve_with_bounds(model, prune=prune)
    from factored_abs.solvers.solution import solve_exactly

    try:
        return solve_exactly(model, prune=prune)
    except LimitError as error:
        raise LimitError(
            f"{error}; {option('method', 'bounds')} gives a policy and bounds at any size"
        ) from error
