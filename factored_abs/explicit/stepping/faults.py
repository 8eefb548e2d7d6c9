"""Located errors for faults of a model that show only in some state.

Kernels only detect such a fault. These functions evaluate that one state again, to name its cause.
"""

from __future__ import annotations

import math
from collections.abc import Mapping

import numpy as np

from factored_abs.arrays import Ints
from factored_abs.errors import InputError, LimitError, NoActionFoundError, PolicyError, Position
from factored_abs.explicit.layout import ANY_INTEGER
from factored_abs.model import build
from factored_abs.model.expr import REAL, Expr, Op, intern
from factored_abs.model.mdp import Model, Rule
from factored_abs.model.naming import describe, named_action, spell
from factored_abs.model.rows import as_numbers, default_row, valuation
from factored_abs.model.static.intervals import Intervals
from factored_abs.model.static.validity import draws_met, inexact_integer, invalid_draw, is_valid, overflows
from factored_abs.options import option
from factored_abs.reductions.reduction import Guarantee

_USUAL_CAUSES = "look for a division by 0, or a function outside its domain"
_DIVERGED = 1e12


def illegal_state(model: Model, state: Ints) -> InputError:
    values = valuation(model.variables, state)
    broken = next(rule for rule in model.invariants if not build.evaluate(rule.condition, values))
    return InputError(f"this invariant fails in the reachable state {describe(values)}", broken.position)


def no_legal_action(model: Model, state: Ints) -> InputError | LimitError:
    """Blames a precondition that nothing can meet, or else one that forbids doing nothing."""
    values = valuation(model.variables, state)
    idle = values | {action: action.default for action in model.actions}
    hopeless = _hopeless(model, state)
    broken = (rule for rule in model.preconditions if not build.evaluate(rule.condition, idle))
    rule = next(iter(hopeless), None) or next(broken, None)
    if rule is None:  # They fail only in floats.
        return invalid_step(model, state, np.array(default_row(model.actions), np.int64))
    if _has_levels(model):
        shown = f"the reachable state {describe(values)}" if values else "a reachable state"
        fault = f"no action is legal on these levels in {shown}: none meets this precondition"
        return PolicyError(f"{fault}; other {option('levels')} may help", rule.position)
    involved = ", ".join(dict.fromkeys(f"'{a.fluent}'" for a in model.actions if a in rule.condition.reads))
    return InputError(
        f"no action is legal in the reachable state {describe(values)}: "
        f"this precondition{f' on {involved}' if involved else ''} cannot be met"
        f"{'' if hopeless else ' together with the other limits on actions'}",
        rule.position,
    )


def _has_levels(model: Model) -> bool:
    step = model.reduction
    return step is not None and (step.guarantee is Guarantee.LOWER_BOUND or _has_levels(step.original))


def no_action_found(model: Model, state: Ints) -> InputError | LimitError:
    """For a search among infinitely many actions, which proves nothing by failing."""
    if _hopeless(model, state):
        return no_legal_action(model, state)
    shown = describe(valuation(model.variables, state))
    return NoActionFoundError(
        f"no legal action was found within the preconditions' bounds in the state {shown}"
    )


def _hopeless(model: Model, state: Ints) -> list[Rule]:
    in_state = build.Substitution.of_values(valuation(model.variables, state))
    best_case = Intervals.declared(model, model.actions)
    return [rule for rule in model.preconditions if best_case(in_state(rule.condition))[1] is build.FALSE]


def illegal_action(model: Model, state: Ints, action: Ints) -> InputError | LimitError:
    if model.table:
        return InputError(f"the action {action[0]} is not legal in the state {state[0]}")
    values = valuation(model.variables, state) | valuation(model.actions, action)
    broken = next((rule for rule in model.preconditions if not build.evaluate(rule.condition, values)), None)
    if broken is None:  # It fails only in floats.
        return invalid_step(model, state, action)
    return InputError(f"this precondition fails {_place(model, state, action)}", broken.position)


def invalid_outcome(
    model: Model, state: Ints, action: Ints, drawn: Mapping[Expr, float]
) -> InputError | LimitError:
    """As ``invalid_step``, where the value of each draw is known."""
    outcomes = {draw: build.constant(number, draw.type) for draw, number in drawn.items()}
    values = valuation(model.variables, state) | valuation(model.actions, action)
    given = build.Substitution({v: build.constant(x, v.type) for v, x in values.items()} | outcomes)
    for draw, met in draws_met(model).items():
        if given(met) is build.TRUE:
            settled = intern(draw.op, draw.type, tuple(map(given, draw.args)), draw.tag)
            if is_valid(settled) is build.FALSE:
                return invalid_draw(settled, _place(model, state, action))
            if draw.op is Op.SAMPLE and not math.isfinite(drawn[draw]):
                shown = f"{draw.tag.distribution}({', '.join(f'{arg.tag:.10g}' for arg in settled.args)})"
                fault = f"the draw from {shown} is not finite {_place(model, state, action)}"
                return _not_finite(model, state, fault, draw.tag.position)
    return invalid_step(model.rewrite(build.Substitution(outcomes)), state, action)


def invalid_step(model: Model, state: Ints, action: Ints) -> InputError | LimitError:
    """For an invalid probability, an integer that is too large, or a reward that is not finite."""
    place = _place(model, state, action)
    values = valuation(model.variables, state) | valuation(model.actions, action)
    given = build.Substitution.of_values(values)
    step, bounds = model.rewrite(given), Intervals({})
    draws = [draw for draw, met in draws_met(step).items() if bounds(met)[1] is not build.FALSE]
    for draw in draws:
        if is_valid(draw) is build.FALSE:
            return invalid_draw(draw, place)
    for variable, following in step.transitions.items():
        ends = [end.tag for end in bounds(following)]
        if not all(map(math.isfinite, ends)):
            fault = f"the next value of '{variable}' is not finite {place}"
            return _not_finite(model, state, fault, variable.position)
        if variable.type is not REAL and not all(ANY_INTEGER.start <= end < ANY_INTEGER.stop for end in ends):
            return LimitError(
                f"the integer '{variable}' passes the limit of 2^52 {place}; "
                f"bound it, or lower {option('horizon')}"
            )
    for overflow in overflows(model):
        if bounds(given(overflow.condition))[1] is not build.FALSE:
            return inexact_integer(overflow, place)
    for draw in draws:
        if bounds(is_valid(draw))[0] is not build.TRUE:
            return InputError(
                f"{draw.tag.distribution} can get an invalid probability {place}", draw.tag.position
            )
    return _not_finite(model, state, f"the reward is not finite {place}", model.reward_position)


def _not_finite(model: Model, state: Ints, fault: str, position: Position | None) -> InputError:
    if np.abs(as_numbers(model.variables, state[None])).max(initial=0) > _DIVERGED:
        return PolicyError(f"{fault}; the state has diverged", position)
    return InputError(f"{fault}; {_USUAL_CAUSES}", position)


def _place(model: Model, state: Ints, action: Ints) -> str:
    chosen = spell(named_action(model, action))
    return f"in the state {describe(valuation(model.variables, state))} under the action {{{chosen}}}"
