"""The additive decomposition of the reward: terms that each read few variables."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from itertools import product

from factored_abs.limits import checkpoint
from factored_abs.model import build
from factored_abs.model.expr import BOOL, Expr, Op, walk

_MOST_PARTS = 20_000
"""Distributing a weight over a shared sum copies it, which could go on exponentially."""
_MOST_PRODUCTS = 4096
_LARGE = 2.0**13
_MOST_FACTORS, _FACTORS_FOR_A_NODE = 20_000, 20

_Polynomial = dict[tuple[Expr, ...], float]
"""The coefficient of each product of factors."""


def terms(
    total: Expr,
    splits: Callable[[Expr, Expr], bool] = lambda weight, node: False,
    keeps: Callable[[Expr], bool] = lambda node: False,
) -> list[Expr]:
    """Terms that add up to ``total``. Sums are opened however they are bracketed and scaled, unless kept.

    A product, a quotient, a conditional, or a sum under a weight that is no constant, is distributed over
    its parts if ``splits(weight, node)`` says so.

    >>> from factored_abs.model.expr import Variable
    >>> rain, wet, late = Variable("rain"), Variable("wet"), Variable("late")
    >>> reward = build.add([rain, build.multiply([rain, build.add([wet, late])])])
    >>> len(terms(reward)), len(terms(reward, lambda weight, node: True))
    (2, 3)
    """
    found, opened, pending, left = [], set(), [(build.ONE, total)], _MOST_PARTS
    while pending:
        checkpoint("splitting the reward")
        weight, node = pending.pop()
        is_linear = _is_scaled(node) or (node.op is Op.ADD and node not in opened)
        if weight.op is Op.CONSTANT and is_linear and not keeps(node):
            opened.add(node)
            parts = _parts(node)
        elif left > 0 and _is_composite(node) and splits(weight, node):
            parts = _parts(node)
            left -= len(parts)
        else:
            found.append(build.multiply([weight, node]))
            continue
        pending += [(build.multiply([weight, factor]), part) for factor, part in reversed(parts)]
    return found


def monomials(total: Expr, size: Callable[[Expr], float] = lambda factor: 1) -> list[Expr]:
    """Products that add up to ``total``, with what its branches have in common taken out of them.

    ``size`` bounds a factor's magnitude. A sum whose large terms may cancel is not multiplied out with
    another large factor, since rounding the products would lose their difference.

    >>> from factored_abs.model.expr import Variable
    >>> rain, wet, late = Variable("rain"), Variable("wet"), Variable("late")
    >>> reward = build.if_else(late, build.add([rain, wet]), build.add([rain, build.ONE]))
    >>> [sorted(term.reads) for term in monomials(reward)]
    [[rain], [wet, late], [late]]
    """
    expansion = _Expansion(_MOST_FACTORS + _FACTORS_FOR_A_NODE * sum(1 for _ in walk([total])), size)
    whole = expansion.sum(map(expansion.of, terms(total)))
    return [_monomial(factors, coefficient) for factors, coefficient in whole.items()]


class _Expansion:
    """Multiplies out sums, products and conditionals. What is too large to expand stays one factor."""

    def __init__(self, most_factors: int, size: Callable[[Expr], float]) -> None:
        self._size = size
        self._known: dict[Expr, _Polynomial] = {}
        self._ranks: dict[Expr, int] = {}
        self._left = most_factors

    def __contains__(self, node: object) -> bool:
        """Whether a walk stops at the node."""
        is_open = isinstance(node, Expr) and node.type is not BOOL and not node.type.labels
        return not is_open or node in self._known

    def of(self, root: Expr) -> _Polynomial:
        for node in walk([root], known=self):
            expanded = self._expand(node) if self._left > 0 and node.args else None
            is_usable = expanded is not None and all(map(math.isfinite, expanded.values()))
            self._known[node] = expanded if expanded is not None and is_usable else _atom(node)
            self._left -= sum(map(len, expanded or ()))
        return self._get(root)

    def sum(self, parts: Iterable[_Polynomial]) -> _Polynomial:
        """Like products are added up, and ``c * x + ~c * x`` becomes ``x``."""
        total: _Polynomial = {}
        pending = [entry for part in parts for entry in part.items()][::-1]
        while pending:
            factors, coefficient = pending.pop()
            if not (coefficient := total.get(factors, 0) + coefficient):
                total.pop(factors, None)
                continue
            total[factors] = coefficient
            for place, factor in enumerate(factors):
                if factor.type is BOOL and (opposite := build.negate(factor)) in self._ranks:
                    rest = factors[:place] + factors[place + 1 :]
                    if total.get(twin := self._sorted([*rest, opposite])) == coefficient:
                        del total[factors], total[twin]
                        pending.append((rest, coefficient))
                        break
        return total

    def _get(self, node: Expr) -> _Polynomial:
        self._ranks.setdefault(node, len(self._ranks))
        return self._known[node] if node in self._known else _atom(node)

    def _expand(self, node: Expr) -> _Polynomial | None:
        args, parts = node.args, list(map(self._get, node.args))
        match node.op:
            case Op.ADD:
                return self.sum(parts)
            case Op.MULTIPLY:
                large = [a.op is not Op.CONSTANT and self._large_terms(parts[i]) for i, a in enumerate(args)]
                if sum(map(bool, large)) > 1:
                    parts = [_atom(arg) if large[i] > 1 else parts[i] for i, arg in enumerate(args)]
                if any(map(self._may_be_undefined, parts)):  # A sum that is zero hides that.
                    parts = [
                        _atom(arg) if len(part) > 1 and not self._may_be_undefined(part) else part
                        for arg, part in zip(args, parts, strict=True)
                    ]
                if math.prod(map(len, parts)) > _MOST_PRODUCTS:
                    longest = max(range(len(parts)), key=lambda place: len(parts[place]))
                    parts = [parts[i] if i == longest else _atom(arg) for i, arg in enumerate(args)]
                return self._product(parts)
            case Op.DIVIDE if args[1].op is Op.CONSTANT and args[1].tag:
                return {factors: coefficient / args[1].tag for factors, coefficient in parts[0].items()}
            case Op.DIVIDE if parts[0]:  # Each term keeps its quotient, so that 0 / 0 stays a fault.
                quotients = ((build.divide(_monomial(f, 1), args[1]), c) for f, c in parts[0].items())
                return self.sum({(quotient,): coefficient} for quotient, coefficient in quotients)
            case Op.IF:
                return self._branches([args[0], build.negate(args[0])], parts[1:])
            case Op.SELECT:
                values = (build.constant(index, args[0].type) for index in range(len(args) - 1))
                return self._branches([build.equal(args[0], value) for value in values], parts[1:])
        return None

    def _may_be_undefined(self, part: _Polynomial) -> bool:
        return any(f.op in (Op.DIVIDE, Op.CALL) and self._size(f) == math.inf for own in part for f in own)

    def _large_terms(self, part: _Polynomial) -> int:
        return sum(abs(c) * math.prod(map(self._size, factors)) > _LARGE for factors, c in part.items())

    def _branches(self, guards: Sequence[Expr], options: Sequence[_Polynomial]) -> _Polynomial:
        """Exactly one of the guards holds."""
        common = {f: c for f, c in options[0].items() if all(option.get(f) == c for option in options)}
        rests = ({f: c for f, c in option.items() if f not in common} for option in options)
        guarded = (self._product([_atom(guard), rest]) for guard, rest in zip(guards, rests, strict=True))
        return _added([common, *guarded])

    def _product(self, parts: Sequence[_Polynomial]) -> _Polynomial:
        return _added(
            {self._sorted([f for factors, _ in picks for f in factors]): math.prod(c for _, c in picks)}
            for picks in product(*(part.items() for part in parts))
        )

    def _sorted(self, factors: Sequence[Expr]) -> tuple[Expr, ...]:
        """Conditions come first, since a factor of zero hides the faults of those after it."""
        ranks = self._ranks
        return tuple(sorted(factors, key=lambda f: (f.type is not BOOL, ranks.setdefault(f, len(ranks)))))


def _added(parts: Iterable[_Polynomial]) -> _Polynomial:
    total: _Polynomial = {}
    for part in parts:
        for factors, coefficient in part.items():
            total[factors] = total.get(factors, 0) + coefficient
    return {factors: coefficient for factors, coefficient in total.items() if coefficient}


def _atom(node: Expr) -> _Polynomial:
    if node.op is Op.CONSTANT and math.isfinite(node.tag):
        return {(): node.tag} if node.tag else {}
    return {(node,): 1}


def _monomial(factors: Sequence[Expr], coefficient: float) -> Expr:
    return build.multiply([build.constant(coefficient), *factors])


def _is_scaled(node: Expr) -> bool:
    is_pair = node.op is Op.MULTIPLY and len(node.args) == 2
    return is_pair and node.args[0].op is Op.CONSTANT and math.isfinite(node.args[0].tag)


def _is_composite(node: Expr) -> bool:
    return node.op in (Op.ADD, Op.MULTIPLY, Op.DIVIDE, Op.IF) and node.type is not BOOL


def _parts(node: Expr) -> list[tuple[Expr, Expr]]:
    """Weights and parts whose products add up to the node. Of a product, the widest factor is the part."""
    args = node.args
    match node.op:
        case Op.ADD:
            return [(build.ONE, arg) for arg in args]
        case Op.MULTIPLY if _is_scaled(node):
            return [(args[0], args[1])]
        case Op.MULTIPLY:
            place = max(range(len(args)), key=lambda i: (len(args[i].reads), bool(args[i].args)))
            return [(build.multiply([*args[:place], *args[place + 1 :]]), args[place])]
        case Op.DIVIDE:
            return [(build.divide(build.ONE, args[1]), args[0])]
        case _:
            return [(args[0], args[1]), (build.negate(args[0]), args[2])]
