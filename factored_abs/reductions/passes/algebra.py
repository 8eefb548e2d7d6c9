"""What cancels out where diagrams cannot see it: among real numbers, and in long sums.

An expression is a polynomial with exact coefficients in its *atoms*, the nodes that are no arithmetic and no
logic. An atom that the polynomial lacks can be set to zero. And in a tree of independent draws, two branches
of one shape have one distribution, whatever they draw from.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from fractions import Fraction

from factored_abs.model import build
from factored_abs.model.expr import BOOL, REAL, Draw, Expr, Op, Role, walk

_MOST_MONOMIALS = 16
"""A product with more is an atom. A sum may be of any length."""
_COST_OF_A_MONOMIAL = 4

_Monomial = frozenset[tuple[Expr, int]]
"""Atoms, each numbered from zero as often as it is a factor. A boolean is its own square."""
_Polynomial = Mapping[_Monomial, Fraction | int]
_ONE: _Polynomial = {frozenset(): 1}


class Algebra:
    """Rewrites trees of independent draws, and tells ``spend`` how much work that is.

    Only in a ``continuous`` model may real state be cancelled: where states are listed, rounding counts.
    """

    def __init__(self, spend: Callable[[int], None], continuous: bool) -> None:
        self._spend, self._continuous = spend, continuous
        self._simpler: dict[Expr, Expr] = {}
        self._expansions: dict[Expr, tuple[_Polynomial, set[Expr]]] = {}
        """A node's polynomial, and the atoms that went into it."""
        self._shapes: dict[Expr, int] = {}
        self._numbers: dict[Hashable, int] = {}

    def simplified(self, tree: Expr) -> Expr:
        for node in walk([tree], known=self._simpler):
            simpler = self._one_branch(build.rebuild(node, [self._simpler[arg] for arg in node.args]))
            # A finite model may compare a sum of fractions, and then its rounding decides.
            may_cancel = simpler.type is not REAL or (
                self._continuous
                and any(v.type is REAL and v.role is not Role.AUXILIARY for v in simpler.reads)
            )
            self._simpler[node] = self.cancelled(simpler) if may_cancel else simpler
        return self._simpler[tree]

    def cancelled(self, root: Expr) -> Expr:
        """The expression without the variables that its polynomial does not read."""
        for node in walk([root], known=self._expansions):
            self._expansions[node] = self._expand(node)
        polynomial, atoms = self._expansions[root]
        left = {atom for monomial in polynomial for atom, _ in monomial}
        if left == atoms:
            return root
        read = {variable for atom in left for variable in atom.reads}
        zeros = {atom: build.constant(0, atom.type) for atom in atoms - left if not atom.reads <= read}
        return build.substitute(root, zeros)

    def _expand(self, node: Expr) -> tuple[_Polynomial, set[Expr]]:
        parts = [self._expansions[arg] for arg in node.args]
        polynomial = None if node.type.labels else _polynomial(node, [part for part, _ in parts])
        self._spend(_COST_OF_A_MONOMIAL * (1 + sum(len(part) + len(atoms) for part, atoms in parts)))
        if polynomial is None:
            return {frozenset([(node, 0)]): 1}, {node}
        return polynomial, set().union(*(atoms for _, atoms in parts))

    def _one_branch(self, node: Expr) -> Expr:
        if node.op in (Op.IF, Op.SELECT) and len({self._shape(branch) for branch in node.args[1:]}) == 1:
            return node.args[1]
        return node

    def _shape(self, root: Expr) -> int:
        """A number that is the same for trees which differ only in the identity of their draws."""
        for node in walk([root], known=self._shapes):
            tag = node.tag.distribution if isinstance(node.tag, Draw) else node.tag
            args = [self._shapes[arg] for arg in node.args]
            in_order = sorted(args) if node.op in (Op.AND, Op.OR) else args
            key = (node.op, node.type, tag, *in_order) if node.random else node
            self._shapes[node] = self._numbers.setdefault(key, len(self._numbers))
        return self._shapes[root]


def _polynomial(node: Expr, args: Sequence[_Polynomial]) -> _Polynomial | None:
    """``None`` for an atom."""
    match node.op:
        case Op.CONSTANT if math.isfinite(node.tag):
            return _sum([{frozenset(): Fraction(repr(node.tag)) if node.type is REAL else node.tag}])
        case Op.ADD:
            return _sum(args)
        case Op.NOT:
            return _complement(args[0])
        case Op.AND | Op.MULTIPLY:
            return _product(args)
        case Op.OR:
            neither = _product(map(_complement, args))
            return None if neither is None else _complement(neither)
        case Op.IF:
            then, otherwise = _product(args[:2]), _product([_complement(args[0]), args[2]])
            return None if then is None or otherwise is None else _sum([then, otherwise])
        case _:
            return None


def _sum(terms: Iterable[_Polynomial]) -> _Polynomial:
    total: dict[_Monomial, Fraction | int] = defaultdict(int)
    for term in terms:
        for monomial, weight in term.items():
            total[monomial] += weight
    return {monomial: weight for monomial, weight in total.items() if weight}


def _complement(truth: _Polynomial) -> _Polynomial:
    return _sum([_ONE, {monomial: -weight for monomial, weight in truth.items()}])


def _product(factors: Iterable[_Polynomial]) -> _Polynomial | None:
    product = _ONE
    for factor in factors:
        if min(len(product), len(factor)) > 1 and len(product) * len(factor) > _MOST_MONOMIALS:
            return None
        product = _sum(
            {_times(one, other): a * b} for one, a in product.items() for other, b in factor.items()
        )
        if any(len(monomial) > _MOST_MONOMIALS for monomial in product):
            return None
    return product


def _times(one: _Monomial, other: _Monomial) -> _Monomial:
    powers = {atom: count + 1 for atom, count in sorted(one, key=lambda factor: factor[1])}
    return one | {(atom, 0 if atom.type is BOOL else count + powers.get(atom, 0)) for atom, count in other}
