"""Real actions, restricted to a few evenly spaced values."""

from __future__ import annotations

import math
from dataclasses import replace

from factored_abs.errors import InputError
from factored_abs.model import build
from factored_abs.model.expr import REAL, Expr, Op, Role, Type, Variable
from factored_abs.model.mdp import Model, Rule, conjuncts
from factored_abs.model.static.implied import action_box, implied_bounds
from factored_abs.model.static.intervals import Interval, Intervals, whole_interval
from factored_abs.options import option
from factored_abs.reductions.passes.rewriting import without_idle_rules
from factored_abs.reductions.reduction import Guarantee, Reduction

_MOST_LEVELS = 1000
_INSIDE = 1e-9
"""How far a level stays from a bound that is not legal itself, as a share of the range."""


def levelled(model: Model, levels: int | None) -> Model:
    """The model in which each real action takes so many values, from its least to its greatest in the state.

    Where ``max_actions`` can bind, an action also keeps its default. With no levels or no real action, this
    is the model itself.
    """
    if levels is not None and not 2 <= levels <= _MOST_LEVELS:
        raise InputError(f"{option('levels')} must be between 2 and {_MOST_LEVELS:,}, not {levels}")
    if levels is None or not any(action.type is REAL for action in model.actions):
        return model
    is_limited, rules = model.binding_limit is not None, conjuncts(model.preconditions)
    implied, box = set[Expr](), _bounds(model)
    made, decoding, ordered = dict[Variable, Variable](), dict[Variable, Expr](), list[Rule]()
    for action in (action for action in model.actions if action.type is REAL):
        (low, high), own = box[action], [rule for rule in rules if action in rule.condition.reads]
        plain = {rule: end for rule in own if (end := _plain_bound(action, rule.condition, model))}
        others = [rule.condition for rule in own if rule not in plain]
        values = _spaced(low, high, levels, *(_is_attained(action, side, others, box) for side in (0, 1)))
        default = _place_of_default(action, values)
        if is_limited and not _is_default(action, values[default]):
            default, values = len(values), [*values, build.constant(action.default, REAL)]
        else:
            implied.update(rule.condition for rule in plain)
            # A bound that is NaN leaves no action legal, but does not show in the ends.
            ordered += [Rule(build.less_equal(x, x), rule.position) for rule, x in plain.items() if x.args]
            width = build.subtract(high, low)
            is_proper = build.less_equal(low, high), build.less(width, build.constant(math.inf))
            ordered.append(Rule(build.all_of(is_proper), action.position))
        made[action] = Variable(
            action.fluent,
            action.arguments,
            parameters=action.parameters,
            type=Type(f"level of {action.fluent}", _labels(values)),
            role=Role.ACTION,
            default=default,
            position=action.position,
        )
        decoding[action] = build.select(made[action], values)
    smaller = replace(
        model.open_ended(),
        actions=tuple(made.get(action, action) for action in model.actions),
        preconditions=(*(rule for rule in rules if rule.condition not in implied), *ordered),
    )
    smaller = without_idle_rules(smaller.rewrite(build.Substitution(decoding)))
    return Reduction(
        model, smaller, guarantee=Guarantee.LOWER_BOUND, decoding=decoding, hides_states=True
    ).model


def _bounds(model: Model) -> dict[Variable, Interval]:
    """Of each action, as expressions of the state."""
    box: dict[Variable, Interval] = {
        action: (build.constant(low, action.type), build.constant(high, action.type))
        for action, (low, high) in action_box(model).items()
    }
    # The second round sees the bounds that other actions have only in terms of the state.
    for _ in range(2):
        box = implied_bounds(model.applicable, box)
        if all(end.op is Op.CONSTANT for ends in box.values() for end in ends):
            break
    at_start = build.Substitution.of_values(model.starts.fixed)
    for action in (action for action in model.actions if action.type is REAL):
        sides = zip(("a lower", "an upper"), map(at_start, box[action]), (-math.inf, math.inf), strict=True)
        if lacking := [side for side, end, infinity in sides if end.tag == infinity]:
            raise InputError(
                f"the real action '{action}' lacks {' and '.join(lacking)} bound, so it has no evenly spaced "
                "levels; give both bounds in action-preconditions",
                action.position,
            )
    return box


def _plain_bound(action: Variable, condition: Expr, model: Model) -> Expr | None:
    """The function of the state, if the condition is that the bare action is at most or at least that."""
    if condition.op is not Op.LESS_EQUAL or action not in condition.args:
        return None
    end = condition.args[condition.args[0] is action]
    return end if end.reads <= model.transitions.keys() else None


def _is_attained(action: Variable, side: int, conditions: list[Expr], box: dict[Variable, Interval]) -> Expr:
    """Whether the least (0) or greatest (1) value may be legal. A strict or rounded bound is not."""
    tests, whole = [], whole_interval(REAL)
    for condition in conditions:
        own = {variable: box[variable] for variable in condition.reads if variable in box}
        if implied_bounds(condition, own | {action: whole}, [action])[action][side].tag != whole[side].tag:
            tests.append(Intervals(own | {action: (box[action][side],) * 2})(condition)[1])
    return build.all_of(tests)


def _spaced(low: Expr, high: Expr, count: int, has_low: Expr, has_high: Expr) -> list[Expr]:
    def between(parts: float) -> Expr:
        terms = (
            build.multiply([build.constant(float(n)), end]) for n, end in ((last - parts, low), (parts, high))
        )
        value = build.divide(build.add(terms), build.constant(float(last)))
        return build.extreme("max", [low, build.extreme("min", [value, high])])

    last = count - 1
    ends = (
        build.if_else(has_low, low, between(_INSIDE * last)),
        build.if_else(has_high, high, between((1 - _INSIDE) * last)),
    )
    return [ends[0], *map(between, range(1, last)), ends[1]]


def _labels(values: list[Expr]) -> tuple[str, ...]:
    """The numbers themselves, unless they depend on the state or coincide."""
    numbers = tuple(dict.fromkeys(str(float(x.tag)) for x in values if x.op is Op.CONSTANT))
    return numbers if len(numbers) == len(values) else tuple(f"@level{k}" for k in range(len(values)))


def _place_of_default(action: Variable, values: list[Expr]) -> int:
    """The nearest of the constant values, or the first."""
    distances = [abs(x.tag - action.default) if x.op is Op.CONSTANT else math.inf for x in values]
    return distances.index(min(distances))


def _is_default(action: Variable, value: Expr) -> bool:
    return value.op is Op.CONSTANT and value.tag == action.default
