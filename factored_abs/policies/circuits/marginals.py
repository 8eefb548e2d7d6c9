"""The mean and the distribution of an expression, as circuits over the marginals of independent variables.

An operator's distribution follows from those of its arguments if they share no uncertain variable or draw.
Where they share one, the expression is conditioned on it (Shannon expansion). If that takes too much work,
the arguments are treated as independent, which is still exact when all the variables are certain.
"""

from __future__ import annotations

import math
import operator
from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from functools import partial, reduce
from typing import TypeVar

import numpy as np

from factored_abs.budget import Budget, OverBudgetError
from factored_abs.model import build, functions
from factored_abs.model.expr import BOOL, Draw, Expr, Op, Variable, walk
from factored_abs.policies.circuits.gates import ONE, ZERO, Gates, Wire

Distribution = Mapping[float, Wire]
"""The probability of each value."""
_Result = TypeVar("_Result", Wire, Distribution)

MOST_VALUES = 64
"""A distribution over more is spread on a grid."""
_COMPARISONS = (Op.EQUAL, Op.LESS, Op.LESS_EQUAL)


class _TooEntangledError(Exception):
    """Conditioning has used up its allowance."""


class Marginals:
    """``allowance`` is the number of nodes that conditioning may still rewrite. Its user tops it up."""

    def __init__(
        self, gates: Gates, inputs: Mapping[Variable, Distribution], uncertain: Collection[Variable]
    ) -> None:
        self._gates, self._uncertain = gates, uncertain
        self._distributions: dict[Expr, Distribution] = dict(inputs.items())
        self._means: dict[Expr, Wire] = {}
        self._sources: dict[Expr, frozenset[int]] = {}
        self._numbers: dict[Expr | Draw, int] = {}
        self._attempt: Budget | None = None
        self.allowance = math.inf

    def mean(self, node: Expr) -> Wire:
        if node.op is Op.CONSTANT:
            return self._gates.constant(node.tag)
        if node not in self._means:
            found = self._conditioned(node, self.mean, self._gates.mix) if node.op is not Op.ADD else None
            self._means[node] = self._independent_mean(node) if found is None else found
        return self._means[node]

    def distribution(self, node: Expr) -> Distribution:
        if node.op is Op.CONSTANT:
            return {node.tag: ONE}
        if node not in self._distributions:
            if node.type is BOOL:
                found = {0.0: self._gates.complement(true := self.mean(node)), 1.0: true}
            else:
                found = dict(self._conditioned(node, self.distribution, self._mix) or self._independent(node))
            self._distributions[node] = found
        return self._distributions[node]

    def isolate(self, node: Expr) -> None:
        """Treat it as independent of what it reads. Call this before asking for anything that contains it."""
        self.distribution(node)
        if self._sources_of(node):
            self._sources[node] = frozenset([self._numbers.setdefault(node, len(self._numbers))])

    def on_grid(self, distribution: Distribution, grid: Sequence[float]) -> Distribution:
        """A value between two points is shared between them, so as to keep the mean."""
        shares: dict[float, list[Wire]] = {point: [] for point in grid}
        for value, p in distribution.items():
            above = bisect_right(grid, value)
            low, high = grid[max(above - 1, 0)], grid[min(above, len(grid) - 1)]
            share = (value - low) / (high - low) if high > low else 0
            shares[low].append(self._gates.times(self._gates.constant(1 - share), p))
            shares[high].append(self._gates.times(self._gates.constant(share), p))
        return {point: self._gates.total(parts) for point, parts in shares.items()}

    def _independent_mean(self, node: Expr) -> Wire:
        gates, args = self._gates, node.args
        match node.op:
            case Op.NOT:
                return gates.complement(self.mean(args[0]))
            case Op.AND | Op.MULTIPLY:
                return reduce(gates.times, map(self.mean, self._groups(node)))
            case Op.OR:
                return reduce(lambda low, p: gates.choose(p, low, ONE), map(self.mean, self._groups(node)))
            case Op.ADD:
                return gates.total([self.mean(arg) for arg in args])
            case Op.IF | Op.SELECT:
                return gates.mix((p, self.mean(option)) for p, option in self._options(node))
            case Op.BERNOULLI:
                return self.mean(args[0])
            case Op.DIVIDE if args[0] is not build.ONE and args[0].op is not Op.CONSTANT:
                return gates.times(self.mean(build.divide(build.ONE, args[1])), self.mean(args[0]))
            case Op.VARIABLE | Op.DISCRETE:
                outcomes = self._distributions.get(node) or self._independent(node)
                return gates.mix((p, gates.constant(value)) for value, p in outcomes.items())
        return self._expectation(node, self._arguments(node))

    def _expectation(self, node: Expr, arguments: Sequence[Distribution], *values: float) -> Wire:
        """The mean of an operator on independent arguments, of which the first have these values."""
        if len(values) == len(arguments):
            return self._gates.constant(_apply(node, *values))
        outcomes = arguments[len(values)].items()
        return self._gates.mix(
            (p, self._expectation(node, arguments, *values, value)) for value, p in outcomes
        )

    def _independent(self, node: Expr) -> Distribution:
        match node.op:
            case Op.IF | Op.SELECT:
                return self._mix((p, self.distribution(option)) for p, option in self._options(node))
            case Op.DISCRETE:
                return {value: self.mean(arg) for value, arg in enumerate(node.args)}
            case Op.ADD | Op.MULTIPLY:
                combine = operator.add if node.op is Op.ADD else functions.product
                return reduce(partial(self._pair, combine), map(self.distribution, self._groups(node)))
            case Op.SAMPLE:
                raise OverBudgetError
        first, *rest = self._arguments(node)
        return (
            self._pair(partial(_apply, node), first, *rest)
            if rest
            else self._map(partial(_apply, node), first)
        )

    def _arguments(self, node: Expr) -> list[Distribution]:
        """A count that is compared with a constant is followed only until it passes that."""
        if node.op is Op.SAMPLE:
            raise OverBudgetError
        if node.op in _COMPARISONS:
            for step in (1, -1):
                count, bound = node.args[::step]
                is_count = count.op is Op.ADD and all(term.type is BOOL for term in count.args)
                if is_count and bound.op is Op.CONSTANT:
                    add = partial(self._pair, lambda x, y, most=bound.tag + 1: min(x + y, most))
                    return [reduce(add, map(self.distribution, self._groups(count))), {bound.tag: ONE}][
                        ::step
                    ]
        return [self.distribution(arg) for arg in node.args]

    def _options(self, node: Expr) -> list[tuple[Wire, Expr]]:
        options = node.args[:0:-1] if node.op is Op.IF else node.args[1:]
        return [(p, options[int(index)]) for index, p in self.distribution(node.args[0]).items()]

    def _pair(self, combine: Callable[..., float], left: Distribution, right: Distribution) -> Distribution:
        return self._mix((p, self._map(partial(_flipped, combine, y), left)) for y, p in right.items())

    def _map(self, function: Callable[[float], float], distribution: Distribution) -> Distribution:
        parts = defaultdict(list)
        for value, p in distribution.items():
            parts[result if math.isfinite(result := function(value)) else 0].append(p)
        return {value: self._gates.total(own) if len(parts) > 1 else ONE for value, own in parts.items()}

    def _mix(self, outcomes: Iterable[tuple[Wire, Distribution]]) -> Distribution:
        pairs = list(outcomes)
        values = sorted({value for _, distribution in pairs for value in distribution})
        if len(values) > MOST_VALUES:
            values = np.linspace(values[0], values[-1], MOST_VALUES // 2).tolist()
            pairs = [(p, self.on_grid(distribution, values)) for p, distribution in pairs]
        return {value: self._gates.mix((p, own.get(value, ZERO)) for p, own in pairs) for value in values}

    def _groups(self, node: Expr) -> Sequence[Expr]:
        """Parts of an associative operator that share nothing, or else its arguments."""
        shared = self._shared(node)
        parts: list[Expr] = []
        tied: list[tuple[frozenset[int], list[Expr]]] = []
        for arg in node.args if shared else ():
            if own := frozenset(source for source in self._sources[arg] if source in shared):
                met = [group for group in tied if group[0] & own]
                tied = [group for group in tied if not group[0] & own]
                tied.append((own.union(*(s for s, _ in met)), [*(a for _, args in met for a in args), arg]))
            else:
                parts.append(arg)
        parts += [build.rebuild(node, args) for _, args in tied]
        return parts if len(parts) > 1 else node.args

    def _conditioned(
        self,
        node: Expr,
        find: Callable[[Expr], _Result],
        mix: Callable[[list[tuple[Wire, _Result]]], _Result],
    ) -> _Result | None:
        """By cases on what the arguments share. None if they share nothing, or if that is too much work."""
        if len(node.args) < 2 or self.allowance < 1 or not (shared := self._shared(node)):
            return None
        if node.op in (Op.AND, Op.OR, Op.ADD, Op.MULTIPLY) and self._groups(node) is not node.args:
            return None
        source = max(shared, key=lambda source: (shared[source], -source))
        if self._attempt:
            return mix([(p, find(case)) for p, case in self._cases(node, source, self._attempt)])
        attempt = self._attempt = Budget(self.allowance / 2, error=_TooEntangledError, stride=math.inf)
        try:
            with suppress(_TooEntangledError):
                return self._conditioned(node, find, mix)
            return None
        finally:
            self._attempt, self.allowance = None, self.allowance - attempt.spent

    def _cases(self, root: Expr, source: int, budget: Budget) -> list[tuple[Wire, Expr]]:
        """The root for each value of the source, or of a node above it that alone reads its own sources."""
        path = list(walk([root], known=_Without(self._sources, source)))
        readers = defaultdict(list)
        for node in path:
            for arg in node.args:
                readers[arg].append(node)
        leaves = [node for node in path if self._number(node) == source]
        pivot = leaves[0]
        while len(readers[pivot]) == 1:
            pivot = readers[pivot][0]

        def cases(pivots: Sequence[Expr]) -> list[tuple[Wire, Expr]]:
            found = []
            for value, p in self.distribution(pivots[0]).items():
                budget.spend(sum(1 + len(node.args) / 4 for node in path))
                new = dict.fromkeys(pivots, build.constant(value, pivots[0].type))
                for node in path:
                    if node not in new:
                        new[node] = build.rebuild(node, [new.get(arg, arg) for arg in node.args])
                found.append((p, new[root]))
            return found

        if pivot is not leaves[0] and pivot is not root:
            found = cases([pivot])
            if all(self._sources[pivot].isdisjoint(self._sources_of(case)) for _, case in found):
                return found
        return cases(leaves)

    def _shared(self, node: Expr) -> dict[int, int]:
        """For each source that ties arguments together, how many of them read it."""
        if node.op is Op.DISCRETE or not self._sources_of(node):
            return {}
        counts = Counter(source for arg in node.args for source in self._sources[arg])
        is_choice = node.op in (
            Op.IF,
            Op.SELECT,
        )  # Only one option counts, so they may share with each other.
        return {s: counts[s] for s in (self._sources[node.args[0]] if is_choice else counts) if counts[s] > 1}

    def _sources_of(self, root: Expr) -> frozenset[int]:
        """The uncertain variables and the draws that it reads, numbered so that arguments come first."""
        for node in () if root in self._sources else walk([root], known=self._sources):
            if node in self._uncertain or isinstance(node.tag, Draw):
                self._numbers.setdefault(node.tag or node, len(self._numbers))
            own = () if (number := self._number(node)) is None else (number,)
            self._sources[node] = frozenset(own).union(*map(self._sources.__getitem__, node.args))
        return self._sources[root]

    def _number(self, node: Expr) -> int | None:
        return self._numbers.get(node.tag or node)


class _Without:
    """The nodes that do not read a source."""

    def __init__(self, sources: Mapping[Expr, frozenset[int]], source: int) -> None:
        self._sources, self._source = sources, source

    def __contains__(self, node: object) -> bool:
        return isinstance(node, Expr) and self._source not in self._sources[node]


def _apply(node: Expr, *values: float) -> float:
    match node.op:
        case Op.CALL:
            return functions.evaluate(node.tag, *values)
        case Op.DIVIDE:
            return functions.quotient(*values)
        case Op.EQUAL:
            return values[0] == values[1]
        case Op.LESS:
            return values[0] < values[1]
    return values[0] <= values[1]


def _flipped(function: Callable[..., float], right: float, left: float) -> float:
    return function(left, right)
