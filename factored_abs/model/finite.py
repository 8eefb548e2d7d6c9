"""The solvers need finitely many states, actions and outcomes, and a state that the agent sees."""

from __future__ import annotations

from factored_abs.errors import InputError, LimitError
from factored_abs.frontends.rddl.problem import Problem
from factored_abs.frontends.rddl.program import Kind
from factored_abs.model.build import LARGEST_EXACT_INT
from factored_abs.model.expr import Op, walk

_ADVICE = "only 'check', 'analyze' and 'maxq' take such a model"


def require_problem(given: object) -> None:
    """Refuse what is often passed in a problem's place, such as a file's name or a plain table."""
    if not isinstance(given, Problem):
        raise InputError(f"this takes what factored_abs.load returns, not a {type(given).__name__}")


def require_finite(problem: Problem) -> None:
    """Refuse a model that is real-valued or partially observed, at the first construct that makes it so."""
    require_problem(problem)
    for fluent in problem.program.fluents.values():
        if fluent.kind is Kind.OBSERVATION:
            fault = f"the observ-fluent '{fluent.name}' makes the model partially observed"
            raise InputError(f"{fault}; {_ADVICE}", fluent.position)
        if fluent.range == "real" and fluent.kind in (Kind.STATE, Kind.ACTION):
            raise InputError(f"the {fluent.kind} '{fluent.name}' is real-valued; {_ADVICE}", fluent.position)
    model = problem.model
    for node in walk(root for root in model.outputs if root.random):
        if node.op is Op.SAMPLE:
            fault = f"this {node.tag.distribution} draw has too many outcomes to list"
            raise InputError(f"{fault}; {_ADVICE}", node.tag.position)
    for variable, start in model.starts.fixed.items():
        if abs(start) >= LARGEST_EXACT_INT // 2 and model.values_of(variable) is None:
            raise LimitError(f"the integer '{variable}' starts past the limit of 2^52; bound it")
    for action in model.actions:
        if model.values_of(action) is None:
            fault = f"the integer action '{action.name}' lacks a lower or an upper bound"
            raise InputError(f"{fault}; give both in action-preconditions", action.position)
