"""Interval arithmetic on the expression graph.

The ends of an interval are expressions themselves. With constant ends for every variable they fold to
numbers; with variables left alone they give a test that a kernel can run on many states at once.
"""

from __future__ import annotations

import itertools
import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from functools import reduce
from typing import Any

from factored_abs.model import build
from factored_abs.model.expr import BOOL, INT, REAL, Expr, Op, Type, Variable, walk
from factored_abs.model.mdp import Model

Interval = tuple[Expr, Expr]

_UNBOUNDED = (build.constant(-math.inf), build.constant(math.inf))
_COMPARISONS = (Op.EQUAL, Op.LESS, Op.LESS_EQUAL)
_INCREASING = frozenset({"min", "max", "floor", "ceil", "round", "sgn", "exp", "tanh", "atan", "sinh"})
_SUPPORTS = {
    **dict.fromkeys(("Beta", "Kumaraswamy"), build.ONE),
    **dict.fromkeys(("Exponential", "Weibull", "Gamma", "ChiSquare", "Pareto", "Gompertz"), _UNBOUNDED[1]),
}
"""The greatest value of each real distribution whose least is 0."""


class Intervals:
    """The least and greatest value of expressions while some variables, and all draws, range freely."""

    def __init__(self, ranges: Mapping[Any, Interval]) -> None:
        self._known: dict[Expr, Interval] = dict(ranges)
        self._partial: set[Expr] = set()
        """The nodes with something below them that may give NaN, if only in a branch that is not taken."""

    @classmethod
    def declared(cls, model: Model, variables: Iterable[Variable]) -> Intervals:
        """Where these variables may take any value of their ``declared_interval``."""
        return cls({variable: declared_interval(model, variable) for variable in variables})

    def __call__(self, root: Expr) -> Interval:
        known = self._known
        if root in known:
            return known[root]
        for node in walk((root,), known=known):
            parts = [known[arg] for arg in node.args]
            is_partial = node.op is Op.DIVIDE or (node.op is Op.CALL and node.tag not in _INCREASING)
            is_partial |= node.op is Op.CONSTANT and not math.isfinite(node.tag)
            if node.type is not BOOL and (is_partial or not self._partial.isdisjoint(node.args)):
                self._partial.add(node)
            # One branch that is NaN makes both ends NaN, whatever values the others have.
            exact = not node.random and all(low is high and not build.is_nan(low) for low, high in parts)
            if exact:
                value = build.rebuild(node, [low for low, _ in parts])
                known[node] = (value, value)
            else:
                low, high = _combine(node, parts)
                if node.op is Op.MULTIPLY and node.type is REAL:
                    low, high = self._signed(node, low, high)
                if node.op in _COMPARISONS and not self._partial.isdisjoint(node.args):
                    # An end that is NaN fails every comparison, but rules nothing out.
                    ends = [end for part in parts for end in part]
                    high = build.any_of([high, *(build.negate(build.less_equal(end, end)) for end in ends)])
                known[node] = (low, high)
        return known[root]

    def _signed(self, node: Expr, low: Expr, high: Expr) -> Interval:
        """A factor that comes twice in a product leaves the sign to the others."""
        factors = [factor for arg in node.args for factor in (arg.args if arg.op is Op.MULTIPLY else (arg,))]
        if len(set(factors)) == len(factors):
            return low, high
        positive, negative = build.TRUE, build.FALSE
        for least, most in (self(factor) for factor, count in Counter(factors).items() if count % 2):
            keeps, flips = build.less_equal(build.ZERO, least), build.less_equal(most, build.ZERO)
            positive, negative = (
                build.any_of([build.all_of([positive, keeps]), build.all_of([negative, flips])]),
                build.any_of([build.all_of([negative, keeps]), build.all_of([positive, flips])]),
            )
        return (
            build.if_else(positive, _greatest([build.ZERO, low]), low),
            build.if_else(negative, _least([build.ZERO, high]), high),
        )


def declared_interval(model: Model, variable: Variable) -> Interval:
    """All that a variable's type, or its known range, allows."""
    if variable in model.ranges:
        values = model.ranges[variable]
        return build.constant(values.start), build.constant(values.stop - 1)
    return whole_interval(variable.type)


def whole_interval(type: Type) -> Interval:
    if type is BOOL:
        return build.FALSE, build.TRUE
    if type.labels:
        return build.constant(0, type), build.constant(len(type.labels) - 1, type)
    return _UNBOUNDED


def _combine(node: Expr, parts: Sequence[Interval]) -> Interval:
    lows, highs = [low for low, _ in parts], [high for _, high in parts]
    match node.op:
        case Op.AND | Op.OR | Op.ADD:
            return build.rebuild(node, lows), build.rebuild(node, highs)
        case Op.CALL if node.tag in _INCREASING:
            return build.rebuild(node, lows), build.rebuild(node, highs)
        case Op.NOT:
            return build.negate(highs[0]), build.negate(lows[0])
        case Op.LESS | Op.LESS_EQUAL:
            return build.rebuild(node, (highs[0], lows[1])), build.rebuild(node, (lows[0], highs[1]))
        case Op.EQUAL:
            surely = build.all_of(map(build.less_equal, highs, lows[::-1]))
            return surely, build.all_of(map(build.less_equal, lows, highs[::-1]))
        case Op.MULTIPLY:
            return reduce(product, parts)
        case Op.DIVIDE:
            return quotient(parts[0], parts[1])
        case Op.IF | Op.SELECT if lows[0] is highs[0]:
            return build.rebuild(node, lows), build.rebuild(node, highs)
        case Op.IF:
            low, high = _hull(parts[1:])
            return (
                build.if_else(lows[0], lows[1], build.if_else(highs[0], low, lows[2])),
                build.if_else(lows[0], highs[1], build.if_else(highs[0], high, highs[2])),
            )
        case Op.SELECT if lows[0].op is Op.CONSTANT and highs[0].op is Op.CONSTANT:
            return _hull(parts[1:][int(lows[0].tag) : int(highs[0].tag) + 1])
        case Op.SELECT:
            return _hull(parts[1:])
        case Op.SAMPLE if node.type is INT:
            return build.ZERO, highs[0] if node.tag.distribution == "Binomial" else _UNBOUNDED[1]
        case Op.SAMPLE if node.tag.distribution == "Uniform":
            return _hull(parts)
        case Op.SAMPLE if node.tag.distribution in _SUPPORTS:
            return build.ZERO, _SUPPORTS[node.tag.distribution]
        case Op.CALL:
            return _function(node.tag, parts)
        case _:
            return whole_interval(node.type)


def _function(name: str, parts: Sequence[Interval]) -> Interval:
    low, high = parts[-1]
    if name == "abs":
        return _greatest([build.ZERO, low, build.minus(high)]), _greatest([build.minus(low), high])
    if name == "pow":
        if low is high and low.op is Op.CONSTANT and low.tag > 0 and low.tag % 2 == 0:
            parts = [_function("abs", parts[:1]), parts[1]]
        # Over a base that is not negative, a power is monotone in each argument.
        corners = [build.call("pow", corner) for corner in itertools.product(*parts)]
        is_monotone = build.less_equal(build.ZERO, parts[0][0])
        least = build.if_else(is_monotone, _least(corners), _UNBOUNDED[0])
        return least, build.if_else(is_monotone, _greatest(corners), _UNBOUNDED[1])
    if name == "sqrt":
        is_defined = build.less_equal(build.ZERO, low)
        least = build.if_else(is_defined, build.call(name, [low]), _UNBOUNDED[0])
        return least, build.if_else(is_defined, build.call(name, [high]), _UNBOUNDED[1])
    if name in ("sin", "cos"):
        return build.MINUS_ONE, build.ONE
    if name == "mod":
        return _least([build.ZERO, build.add((low, build.ONE))]), _greatest(
            [build.ZERO, build.add((high, build.MINUS_ONE))]
        )
    if name == "div":
        is_whole = all(end.op is Op.CONSTANT and end.type is INT for ends in parts for end in ends)
        if is_whole and low.tag * high.tag > 0:  # A quotient of floats would round large integers.
            return _hull([(build.call("div", corner),) * 2 for corner in itertools.product(*parts)])
        least, greatest = quotient(parts[0], parts[1])
        return build.call("floor", [least]), build.call("floor", [greatest])
    return _UNBOUNDED


def product(left: Interval, right: Interval) -> Interval:
    if all(end.type is BOOL for end in (*left, *right)):
        return build.all_of((left[0], right[0])), build.all_of((left[1], right[1]))
    corners = [build.multiply((a, b)) for a in left for b in right]
    return _least(corners), _greatest(corners)


def quotient(numerator: Interval, denominator: Interval) -> Interval:
    low, high = denominator
    one_sign = build.any_of((build.less(build.ZERO, low), build.less(high, build.ZERO)))
    bounded = build.all_of((one_sign, build.any_of(map(_is_finite, (denominator, numerator)))))
    corners = [build.divide(a, b) for a in numerator for b in denominator]
    return (
        build.if_else(bounded, _least(corners), _UNBOUNDED[0]),
        build.if_else(bounded, _greatest(corners), _UNBOUNDED[1]),
    )


def _is_finite(interval: Interval) -> Expr:
    return build.all_of((build.less(_UNBOUNDED[0], interval[0]), build.less(interval[1], _UNBOUNDED[1])))


def _hull(parts: Sequence[Interval]) -> Interval:
    return _least([low for low, _ in parts]), _greatest([high for _, high in parts])


def _least(values: Sequence[Expr]) -> Expr:
    return build.all_of(values) if all(v.type is BOOL for v in values) else build.extreme("min", values)


def _greatest(values: Sequence[Expr]) -> Expr:
    return build.any_of(values) if all(v.type is BOOL for v in values) else build.extreme("max", values)


def extremes(model: Model, node: Expr) -> tuple[float, float]:
    """Two numbers that an expression lies between, in any state and under any action."""
    low, high = Intervals.declared(model, node.reads)(node)
    return (-math.inf if math.isnan(low.tag) else low.tag), (math.inf if math.isnan(high.tag) else high.tag)
