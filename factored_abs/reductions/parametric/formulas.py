"""Sufficient conditions on symbols: a choice of systems of equations, kept short enough to read.

Dropping an alternative only makes a condition stronger, so every limit here is sound.
"""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, TypeAlias

import sympy  # type: ignore[import-untyped]
from sympy.core.function import AppliedUndef  # type: ignore[import-untyped]
from sympy.printing.str import StrPrinter  # type: ignore[import-untyped]

from factored_abs.model import build, functions
from factored_abs.model.display import show
from factored_abs.model.expr import BOOL, Expr, Op, Role, Variable, walk

_MAX_ALTERNATIVES = 8
_MAX_MONOMIALS = 500
_MAX_EQUATIONS_TO_REDUCE = 8
_DIGITS = 15
"""Constants that agree this far count as equal, so that 1 - 0.7 is 0.3."""


@dataclass(frozen=True)
class Case:
    """A boolean or enum expression over the symbols has this value."""

    test: Expr
    value: int


Requirement: TypeAlias = Case | sympy.Expr
"""A sympy expression is required to be zero."""
Alternative = frozenset[Requirement]
Formula = frozenset[Alternative]
"""It holds if all the requirements of one alternative do."""

ALWAYS: Formula = frozenset({frozenset()})
NEVER: Formula = frozenset()


def requiring(*requirements: Requirement) -> Formula:
    return frozenset({frozenset(requirements)})


def either(formulas: Iterable[Formula]) -> Formula:
    alternatives = {alternative for formula in formulas for alternative in formula}
    while (shorter := set(_without_idle_cases(alternatives))) - alternatives:
        alternatives |= shorter
    weakest = [one for one in alternatives if not any(other < one for other in alternatives)]
    if len(weakest) > _MAX_ALTERNATIVES:
        weakest.sort(key=_reading_order)
    return frozenset(weakest[:_MAX_ALTERNATIVES])


def both(formulas: Iterable[Formula]) -> Formula:
    """The conjunction. It reads no further than the first that never holds."""
    result = ALWAYS
    for formula in formulas:
        merged = (one | other for one in result for other in formula)
        if not (result := either([frozenset(filter(_has_consistent_cases, merged))])):
            break
    return result


def _has_consistent_cases(alternative: Alternative) -> bool:
    tests = [case.test for case in alternative if isinstance(case, Case)]
    return len(tests) == len(set(tests))


def _without_idle_cases(alternatives: set[Alternative]) -> Iterable[Alternative]:
    """An alternative needs no case if the test's other values would do as well."""
    for one in alternatives:
        for case in one:
            if isinstance(case, Case):
                rest = one - {case}
                values = range(len(case.test.type.labels) or 2)
                if all(any(other <= rest | {Case(case.test, v)} for other in alternatives) for v in values):
                    yield rest


class Algebra:
    """Translates arithmetic to sympy. A function is opaque, but for a small whole power."""

    def __init__(self) -> None:
        self._terms: dict[Expr, sympy.Expr] = {}
        self._monomials: dict[Expr, int] = {}
        self._defaults: dict[sympy.Symbol, sympy.Expr] = {}

    def identical(self, left: Expr, right: Expr) -> Formula:
        """When two terms are equal for every value of the variables in them that are no symbols."""
        difference = self._term(left) - self._term(right)
        if self._monomials[left] + self._monomials[right] > _MAX_MONOMIALS:
            return NEVER
        if difference.has(sympy.nan, sympy.zoo):
            return NEVER
        coefficients: dict[sympy.Expr, list[sympy.Expr]] = {}
        for monomial in sympy.Add.make_args(sympy.expand(difference.as_numer_denom()[0])):
            unknown = sympy.Mul(*(f for f in sympy.Mul.make_args(monomial) if f.has(sympy.Dummy)))
            coefficient = monomial / unknown
            coefficients.setdefault(unknown, []).append(coefficient)
        return both(_vanishes(sympy.Add(*parts)) for parts in coefficients.values())

    def holds_by_default(self, formula: Formula) -> bool:
        """Whether the condition is met, but for rounding, when each symbol has its default."""

        def holds(requirement: Requirement) -> bool:
            if isinstance(requirement, Case):
                values = {symbol: symbol.default for symbol in requirement.test.reads}
                return build.evaluate(requirement.test, values) == requirement.value
            return bool(requirement.xreplace(self._defaults).replace(_is_call, _evaluated) == 0)

        return any(all(map(holds, alternative)) for alternative in formula)

    def _term(self, root: Expr) -> sympy.Expr:
        for node in walk((root,), known=self._terms):
            sizes = [self._monomials[arg] for arg in node.args]
            self._terms[node] = self._translate(node, [self._terms[arg] for arg in node.args])
            size = sum(sizes) if node.op is Op.ADD else math.prod(sizes)
            if node.op is Op.CALL and node.tag == "pow":
                size **= 4
            self._monomials[node] = min(size, _MAX_MONOMIALS)
        return self._terms[root]

    def _translate(self, node: Expr, args: list[sympy.Expr]) -> sympy.Expr:
        match node.op:
            case Op.CONSTANT:
                return _rational(node.tag)
            case Op.VARIABLE if isinstance(node, Variable) and node.role is Role.SYMBOL:
                symbol = sympy.Symbol(node.name, real=True)
                self._defaults[symbol] = _rational(node.default)
                return symbol
            case Op.VARIABLE:
                return sympy.Dummy()
            case Op.ADD:
                return sympy.Add(*args)
            case Op.MULTIPLY:
                return sympy.Mul(*args)
            case Op.DIVIDE:
                return args[0] / args[1]
            case Op.CALL if node.tag == "pow" and args[1] in range(5):
                return args[0] ** args[1]
        return sympy.Function(node.tag)(*args)


def _is_call(term: sympy.Expr) -> bool:
    return isinstance(term, AppliedUndef)


def _evaluated(call: sympy.Expr) -> sympy.Expr:
    return _rational(functions.evaluate(call.func.__name__, *map(float, call.args)))


def _rational(number: float) -> sympy.Expr:
    if isinstance(number, int):
        return sympy.Integer(number)
    return sympy.Rational(f"{number:.{_DIGITS}g}") if math.isfinite(number) else sympy.nan


def _vanishes(polynomial: sympy.Expr) -> Formula:
    """A product is zero if a factor is."""
    if polynomial == 0:
        return ALWAYS
    if not polynomial.free_symbols:
        return NEVER
    factors = [factor for factor, _ in sympy.factor_list(polynomial)[1]]
    return either(requiring(f) for f in factors if f.is_zero is not False)


def simplified(formula: Formula) -> Formula:
    """The same condition, without equations or alternatives that add nothing."""
    alternatives = sorted(either(map(_reduced, formula)), key=_reading_order)
    for one in alternatives[::-1]:
        if any(other is not one and _implies(one, other) for other in alternatives):
            alternatives.remove(one)
    return frozenset(alternatives)


def _parts(alternative: Alternative) -> tuple[Alternative, list[sympy.Expr]]:
    cases = frozenset(case for case in alternative if isinstance(case, Case))
    return cases, sorted(alternative - cases, key=_spell)


def _reduced(alternative: Alternative) -> Formula:
    cases, equations = _parts(alternative)
    if 1 < len(equations) <= _MAX_EQUATIONS_TO_REDUCE:
        equations = sympy.groebner(equations, order="grevlex").exprs
    return both([requiring(*cases), *map(_vanishes, equations)])


def _implies(premise: Alternative, conclusion: Alternative) -> bool:
    (_, known), (cases, wanted) = _parts(premise), _parts(conclusion - premise)
    if cases or not 0 < len(known) <= _MAX_EQUATIONS_TO_REDUCE:
        return False
    return all(sympy.reduced(equation, known, order="grevlex")[1] == 0 for equation in wanted)


def _reading_order(alternative: Alternative) -> tuple[int, list[str]]:
    return len(alternative), sorted(map(_spell, alternative))


def spell(formula: Formula) -> str:
    alternatives = [texts for _, texts in sorted(map(_reading_order, formula))]
    texts = [" and ".join(one) or "true" for one in alternatives]
    return (", or " if any(len(one) > 1 for one in alternatives) else " or ").join(texts)


def _spell(requirement: Requirement) -> str:
    if isinstance(requirement, Case):
        return _spell_case(requirement)
    constant, rest = requirement.as_coeff_Add()
    if not rest.is_Add:
        scale, rest = rest.as_coeff_Mul()
        return f"{_Rddl().doprint(rest)} = {_Rddl().doprint(-constant / scale)}"
    terms = rest.as_ordered_terms()
    scale = terms[0].as_coeff_Mul()[0]
    left = sympy.Add(*(term / scale for term in terms if term.as_coeff_Mul()[0] / scale > 0))
    return f"{_Rddl().doprint(left)} = {_Rddl().doprint(sympy.expand(left - requirement / scale))}"


def _spell_case(case: Case) -> str:
    test = case.test
    if test.type is not BOOL or not test.args:
        return f"{show(test)} = {test.type.spell(case.value)}"
    if test.op is Op.EQUAL:
        return (" = " if case.value else " ~= ").join(map(show, test.args))
    left, right = test.args
    strict = (test.op is Op.LESS) == bool(case.value)
    sign = "<" if bool(case.value) != (left.op is Op.CONSTANT) else ">"
    left, right = (right, left) if left.op is Op.CONSTANT else (left, right)
    return f"{show(left)} {sign}{'' if strict else '='} {show(right)}"


class _Rddl(StrPrinter):  # type: ignore[misc]
    def _print_Rational(self, number: Any) -> str:  # noqa: N802
        decimal = f"{float(number):.{_DIGITS}g}"
        return decimal if sympy.Rational(decimal) == number else f"{number.p}/{number.q}"

    def _print_Function(self, call: Any) -> str:  # noqa: N802
        return f"{call.func.__name__}[{self.stringify(call.args, ', ')}]"
