"""The solvers need finitely many states, actions and outcomes, and a state that the agent sees."""

from __future__ import annotations

from factored_abs.errors import InputError, LimitError
from factored_abs.model.build import LARGEST_EXACT_INT
from factored_abs.model.expr import REAL, Op, walk
from factored_abs.model.mdp import Model

_ADVICE = "only 'check', 'analyze' and 'maxq' take such a model"


def require_finite(model: Model) -> None:
    """Refuse a model that is real-valued or partially observed, at the first construct that makes it so."""
    if model.table:
        return
    declared = model.origin.declaration
    for observation in model.observations:
        fault = f"the observ-fluent '{observation.fluent}' makes the model partially observed"
        raise InputError(f"{fault}; {_ADVICE}", declared(observation))
    for variable in sorted((*model.variables, *model.actions)):
        if variable.type is REAL:
            fault = f"the {variable.role.name.lower()}-fluent '{variable.fluent}' is real-valued"
            raise InputError(f"{fault}; {_ADVICE}", declared(variable))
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
