"""Constructors for the expression graph. They fold constants, so substituting is also evaluating.

>>> rain, wet = Variable("rain"), Variable("wet")
>>> soaked = any_of([wet, all_of([rain, negate(wet)])])
>>> substitute(soaked, {wet: FALSE})
rain
>>> evaluate(add([rain, constant(2)]), {rain: 1})
3
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import lru_cache
from typing import Any

from factored_abs.model import functions
from factored_abs.model.expr import BOOL, INT, REAL, Draw, Expr, Op, Type, Variable, intern, walk

_CONSTANT = Op.CONSTANT
LARGEST_EXACT_INT = 2**53


def constant(number: float, type: Type | None = None) -> Expr:
    """A number, of the type of its Python value unless one is given."""
    if type is None:
        type = BOOL if isinstance(number, bool) else INT if isinstance(number, int) else REAL
    if type is not REAL and abs(number) <= LARGEST_EXACT_INT:
        return intern(_CONSTANT, type, (), int(number))
    return intern(_CONSTANT, REAL, (), float(number) if number == number else math.nan)


FALSE, TRUE, ZERO, ONE, MINUS_ONE = map(constant, (False, True, 0, 1, -1))


@lru_cache(maxsize=64)
def constants_of(type: Type) -> list[Expr]:
    """Each object or enum value of a type."""
    return [constant(index, type) for index in range(len(type.labels))]


def negate(condition: Expr) -> Expr:
    if condition.op is _CONSTANT:
        return FALSE if condition.tag else TRUE
    return condition.args[0] if condition.op is Op.NOT else intern(Op.NOT, BOOL, (condition,))


def all_of(conditions: Iterable[Expr]) -> Expr:
    """The conjunction. It reads no further than the first false."""
    return _connect(Op.AND, conditions, neutral=TRUE, decisive=FALSE)


def any_of(conditions: Iterable[Expr]) -> Expr:
    """The disjunction. It reads no further than the first true."""
    return _connect(Op.OR, conditions, neutral=FALSE, decisive=TRUE)


def implies(premise: Expr, conclusion: Expr) -> Expr:
    return any_of((negate(premise), conclusion))


def equal(left: Expr, right: Expr) -> Expr:
    if left.op is _CONSTANT:
        if right.op is _CONSTANT:
            return TRUE if left.tag == right.tag else FALSE
        left, right = right, left
    if left is right:
        return TRUE
    if left.type is BOOL and right.op is _CONSTANT:
        return left if right.tag == 1 else negate(left) if right.tag == 0 else FALSE
    return intern(Op.EQUAL, BOOL, (left, right))


def less(left: Expr, right: Expr) -> Expr:
    if left.op is _CONSTANT and right.op is _CONSTANT:
        return TRUE if left.tag < right.tag else FALSE
    return intern(Op.LESS, BOOL, (left, right))


def less_equal(left: Expr, right: Expr) -> Expr:
    if left.op is _CONSTANT and right.op is _CONSTANT:
        return TRUE if left.tag <= right.tag else FALSE
    return intern(Op.LESS_EQUAL, BOOL, (left, right))


def add(terms: Iterable[Expr]) -> Expr:
    """The sum; a constant term comes last."""
    total, rest = 0, []
    for term in terms:
        if term.op is _CONSTANT:
            total += term.tag
        else:
            rest.append(term)
    if total != 0 or not rest:
        rest.append(constant(total))
    return rest[0] if len(rest) == 1 else intern(Op.ADD, _number_type(rest), tuple(rest))


def multiply(factors: Iterable[Expr]) -> Expr:
    """The product; a constant factor comes first. It reads no further than the first zero."""
    product, rest = ONE, []
    for factor in factors:
        if factor.op is not _CONSTANT:
            rest.append(factor)
        elif factor.tag == 0:
            return ZERO
        else:
            product = constant(product.tag * factor.tag)
    if product.tag != 1 or not rest:
        rest.insert(0, product)
    return rest[0] if len(rest) == 1 else intern(Op.MULTIPLY, _number_type(rest), tuple(rest))


def minus(term: Expr) -> Expr:
    return multiply((MINUS_ONE, *term.args) if term.op is Op.MULTIPLY else (MINUS_ONE, term))


def subtract(left: Expr, right: Expr) -> Expr:
    return add((left, minus(right)))


def divide(numerator: Expr, denominator: Expr) -> Expr:
    if denominator.op is _CONSTANT:
        if numerator.op is _CONSTANT:
            return constant(functions.quotient(numerator.tag, denominator.tag), REAL)
        if denominator.tag == 1:
            return numerator
    return intern(Op.DIVIDE, REAL, (numerator, denominator))


def if_else(condition: Expr, then: Expr, otherwise: Expr) -> Expr:
    if condition.op is _CONSTANT:
        return then if condition.tag else otherwise
    if then is otherwise:
        return then
    if then.type is BOOL and otherwise.type is BOOL:
        if then.op is _CONSTANT:
            return any_of((condition, otherwise)) if then.tag else all_of((negate(condition), otherwise))
        if otherwise.op is _CONSTANT:
            return implies(condition, then) if otherwise.tag else all_of((condition, then))
    return intern(Op.IF, _common_type((then, otherwise)), (condition, then, otherwise))


def select(index: Expr, options: Sequence[Expr]) -> Expr:
    """The option at an object's or enum value's index: a ``switch``, or a fluent used as an argument."""
    if index.op is _CONSTANT:
        return options[int(index.tag)]
    if all(option is options[0] for option in options):
        return options[0]
    return intern(Op.SELECT, _common_type(options), (index, *options))


def call(function: str, arguments: Sequence[Expr]) -> Expr:
    """A function of one or two arguments, by its RDDL name."""
    type = INT if functions.is_integral(function, _number_type(arguments) is INT) else REAL
    if all(argument.op is _CONSTANT for argument in arguments):
        return constant(functions.evaluate(function, *(argument.tag for argument in arguments)), type)
    return intern(Op.CALL, type, tuple(arguments), function)


def extreme(function: str, values: Iterable[Expr]) -> Expr:
    """The ``min`` or ``max`` of some values, as a balanced tree."""
    level = list(dict.fromkeys(values))
    while len(level) > 1:
        pairs = [level[start : start + 2] for start in range(0, len(level), 2)]
        level = [call(function, pair) if len(pair) == 2 else pair[0] for pair in pairs]
    return level[0] if level else constant(math.inf if function == "min" else -math.inf)


def bernoulli(probability: Expr, draw: Draw) -> Expr:
    if probability.type is BOOL:
        return probability
    if probability.op is _CONSTANT and probability.tag in (0, 1):
        return TRUE if probability.tag else FALSE
    return intern(Op.BERNOULLI, BOOL, (probability,), draw)


def discrete(type: Type, probabilities: Sequence[Expr], draw: Draw) -> Expr:
    """A draw of a value of ``type``, with one probability for each."""
    possible = [value for value, probability in enumerate(probabilities) if not _is(probability, 0)]
    if len(possible) == 1 and _is(probabilities[possible[0]], 1):
        return constant(possible[0], type)
    return intern(Op.DISCRETE, type, tuple(probabilities), draw)


def sample(type: Type, arguments: Sequence[Expr], draw: Draw) -> Expr:
    """A draw from a distribution that has no finite table."""
    return intern(Op.SAMPLE, type, tuple(arguments), draw)


def operands(root: Expr, connective: Op) -> list[Expr]:
    """The distinct parts that ``AND`` or ``OR`` joins into the root, however they are bracketed."""
    seen: dict[Expr, None] = {}
    stack = [root]
    while stack:
        if (node := stack.pop()) not in seen:
            seen[node] = None
            stack.extend(reversed(node.args) if node.op is connective else ())
    return [node for node in seen if node.op is not connective]


def rebuild(node: Expr, args: Sequence[Expr]) -> Expr:
    """The node's operator, and its draw if it is one, on other arguments."""
    match node.op:
        case Op.AND:
            return all_of(args)
        case Op.OR:
            return any_of(args)
        case Op.NOT:
            return negate(*args)
        case Op.IF:
            return if_else(*args)
        case Op.ADD:
            return add(args)
        case Op.MULTIPLY:
            return multiply(args)
        case Op.EQUAL:
            return equal(*args)
        case Op.LESS:
            return less(*args)
        case Op.LESS_EQUAL:
            return less_equal(*args)
        case Op.DIVIDE:
            return divide(*args)
        case Op.SELECT:
            return select(args[0], args[1:])
        case Op.CALL:
            return call(node.tag, args)
        case Op.BERNOULLI:
            return bernoulli(args[0], node.tag)
        case Op.DISCRETE:
            return discrete(node.type, args, node.tag)
        case Op.SAMPLE:
            return sample(node.type, args, node.tag)
        case Op.CONSTANT | Op.VARIABLE:
            return node


def rewriter(change: Callable[[Expr], Expr]) -> Callable[[Expr], Expr]:
    """Applies ``change`` to every node once, after its arguments. Expressions keep their sharing."""
    result: dict[Expr, Expr] = {}

    def rewrite(root: Expr) -> Expr:
        for node in walk((root,), known=result):
            result[node] = change(rebuild(node, [result[arg] for arg in node.args]))
        return result[root]

    return rewrite


class Substitution:
    """Replaces nodes, usually variables, all at once. Expressions put through one keep their sharing."""

    def __init__(self, replacements: Mapping[Any, Expr]) -> None:
        self._result: dict[Expr, Expr] = dict(replacements)

    @classmethod
    def of_values(cls, values: Mapping[Variable, float]) -> Substitution:
        return cls({variable: constant(value, variable.type) for variable, value in values.items()})

    def add(self, node: Expr, replacement: Expr) -> None:
        """Replace one more node, in whatever has not been put through yet."""
        self._result[node] = replacement

    def __call__(self, root: Expr) -> Expr:
        result = self._result
        for node in walk((root,), known=result):
            args = tuple([result[arg] for arg in node.args])
            result[node] = node if args == node.args else rebuild(node, args)
        return result[root]


def substitute(root: Expr, replacements: Mapping[Any, Expr]) -> Expr:
    return Substitution(replacements)(root)


def evaluate(root: Expr, values: Mapping[Variable, float]) -> float:
    """The value of an expression with no draw, given every variable that it reads."""
    result = Substitution.of_values({variable: values[variable] for variable in root.reads})(root)
    assert result.op is _CONSTANT
    number: float = result.tag
    return number


def _connect(op: Op, conditions: Iterable[Expr], neutral: Expr, decisive: Expr) -> Expr:
    rest: dict[Expr, None] = {}
    for condition in conditions:
        if condition is decisive:
            return decisive
        if condition is not neutral:
            rest[condition] = None
    return intern(op, BOOL, tuple(rest)) if len(rest) > 1 else next(iter(rest), neutral)


def _is(node: Expr, number: float) -> bool:
    return node.op is _CONSTANT and node.tag == number


def _number_type(operands: Iterable[Expr]) -> Type:
    return REAL if any(operand.type is REAL for operand in operands) else INT


def _common_type(options: Sequence[Expr]) -> Type:
    first = options[0].type
    return first if all(option.type is first for option in options) else _number_type(options)
