"""What a condition implies about the ranges of its variables.

Intervals are computed upwards, and what the condition requires is then pushed down to the variables, as in
the HC4 algorithm of constraint programming. No assignment that satisfies the condition is ever cut off.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence

from factored_abs.model import build
from factored_abs.model.expr import REAL, Expr, Op, Variable, walk
from factored_abs.model.static.intervals import Intervals, whole_interval

Bounds = tuple[float, float]
Box = Mapping[Variable, Bounds]
"""A variable that is absent may take any value of its type."""

_ROUNDS = 4
_MAX_DEPTH = 40
_MAX_REQUIREMENTS_OF_A_NODE = 8
_ROUNDING_SLACK = 1e-9
_HOLDS, _FAILS = (1, 1), (0, 0)


def narrow(box: Box, condition: Expr) -> Box | None:
    """A box inside this one that holds all its solutions of the condition; ``None`` if there are none."""
    for _ in range(_ROUNDS):
        changes = Evaluation(box, condition).requires(condition, _HOLDS)
        if not changes:
            return None if changes is None else box
        box = {**box, **changes}
    return box


def hull(parts: Iterable[Bounds]) -> Bounds:
    lows, highs = zip(*parts, strict=True)
    return min(lows), max(highs)


class Evaluation:
    """The bounds, within a box, of the nodes below some roots."""

    def __init__(self, box: Box, *roots: Expr) -> None:
        def ends(variable: Variable) -> tuple[Expr, Expr]:
            if variable not in box:
                return whole_interval(variable.type)
            return build.constant(box[variable][0], variable.type), build.constant(
                box[variable][1], variable.type
            )

        reads = roots[0].reads if len(roots) == 1 else (n for n in walk(roots) if isinstance(n, Variable))
        self._intervals = Intervals({variable: ends(variable) for variable in reads})
        self._required: dict[Expr, dict[Bounds, Box | None]] = {}

    def bounds(self, node: Expr) -> Bounds:
        low, high = (end.tag for end in self._intervals(node))
        return (low, high) if low <= high else (-math.inf, math.inf)  # NaN says nothing.

    def requires(self, node: Expr, wanted: Bounds, depth: int = 0) -> Box | None:
        """The variables that must shrink for the node to lie within ``wanted``; ``None`` if it cannot."""
        low, high = known = self.bounds(node)
        least, greatest = wanted if node.type is REAL else _integers(wanted)
        low, high = wanted = max(low, least), min(high, greatest)
        if low > high:
            return None
        if wanted == known:
            return {}
        if isinstance(node, Variable):
            return {node: wanted}
        results = self._required.setdefault(node, {})
        if wanted not in results and depth < _MAX_DEPTH and len(results) < _MAX_REQUIREMENTS_OF_A_NODE:
            results[wanted] = _join(
                _meet(self.requires(arg, bounds, depth + 1) for arg, bounds in way)
                for way in self._ways(node, low, high)
            )
        return results.get(wanted, {})

    def _ways(self, node: Expr, low: float, high: float) -> Sequence[Sequence[tuple[Expr, Bounds]]]:
        """Alternative demands on the node's arguments, of which one is met if it lies within the bounds."""
        args, wanted = node.args, (low, high)
        match node.op:
            case Op.NOT:
                return [[(args[0], (1 - high, 1 - low))]]
            case Op.AND | Op.OR:
                demands = [(arg, wanted) for arg in args]
                return [demands] if (node.op is Op.AND) == (low == 1) else [[demand] for demand in demands]
            case Op.LESS | Op.LESS_EQUAL:
                left, right = args if low == 1 else args[::-1]
                return [self._ordered(left, right, strictly=(node.op is Op.LESS) == (low == 1))]
            case Op.EQUAL if low == 1:
                return [[(args[0], self.bounds(args[1])), (args[1], self.bounds(args[0]))]]
            case Op.EQUAL:
                return [self._ordered(left, right, strictly=True) for left, right in (args, args[::-1])]
            case Op.IF:
                return [[(args[0], _HOLDS), (args[1], wanted)], [(args[0], _FAILS), (args[2], wanted)]]
            case Op.SELECT:
                return [[(args[0], (index, index)), (arg, wanted)] for index, arg in enumerate(args[1:])]
            case Op.ADD:
                lows, highs = zip(*map(self.bounds, args), strict=True)
                others = zip(args, _other_sums(lows, -math.inf), _other_sums(highs, math.inf), strict=True)
                # Reals round in proportion to the largest term, however small their sum is.
                if node.type is REAL:
                    noise = len(args) * math.ulp(sum(map(abs, filter(math.isfinite, (*lows, *highs)))))
                    low, high = low - noise, high + noise
                return [[(arg, _outward(low - most, high - least)) for arg, least, most in others]]
            case Op.MULTIPLY if len(args) == 2 and _is_scale(args[0]):
                return [[(args[1], _outward(*sorted([low / args[0].tag, high / args[0].tag])))]]
            case Op.DIVIDE if _is_scale(args[1]):
                return [[(args[0], _outward(*sorted([low * args[1].tag, high * args[1].tag])))]]
            case Op.CALL if node.tag in ("abs", "min", "max"):
                each = {"abs": (-high, high), "min": (low, math.inf), "max": (-math.inf, high)}[node.tag]
                return [[(arg, each) for arg in args]]
        return [[]]

    def _ordered(self, left: Expr, right: Expr, strictly: bool) -> list[tuple[Expr, Bounds]]:
        gap = strictly and REAL not in (left.type, right.type)
        return [
            (left, (-math.inf, self.bounds(right)[1] - gap)),
            (right, (self.bounds(left)[0] + gap, math.inf)),
        ]


def _meet(boxes: Iterable[Box | None]) -> Box | None:
    result: dict[Variable, Bounds] = {}
    for box in boxes:
        if box is None:
            return None
        for variable, (low, high) in box.items():
            least, greatest = result.get(variable, (low, high))
            low, high = result[variable] = max(low, least), min(high, greatest)
            if low > high:
                return None
    return result


def _join(boxes: Iterable[Box | None]) -> Box | None:
    result: Box | None = None
    for box in boxes:
        if box is not None:
            result = box if result is None else {v: hull((result[v], box[v])) for v in result if v in box}
            if not result:
                break
    return result


def _other_sums(ends: Sequence[float], infinity: float) -> list[float]:
    """For each end, the sum of all the others."""
    finite = [end if math.isfinite(end) else 0 for end in ends]
    total, infinite = sum(finite), sum(not math.isfinite(end) for end in ends)
    return [
        infinity if infinite > (not math.isfinite(end)) else total - own
        for end, own in zip(ends, finite, strict=True)
    ]


def _is_scale(node: Expr) -> bool:
    return node.op is Op.CONSTANT and 0 < abs(node.tag) < math.inf


def _outward(low: float, high: float) -> Bounds:
    """Undoing arithmetic on reals rounds, perhaps inwards."""
    if low == math.inf or high == -math.inf or not low <= high:
        return -math.inf, math.inf
    return low - _ROUNDING_SLACK * (1 + abs(low)), high + _ROUNDING_SLACK * (1 + abs(high))


def _integers(bounds: Bounds) -> Bounds:
    low, high = bounds
    return math.ceil(low) if math.isfinite(low) else low, math.floor(high) if math.isfinite(high) else high
