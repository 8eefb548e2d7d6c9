"""The most by which one variable can shift a next value's distribution, or the expected reward.

One backward pass over an expression bounds its slope in every node, as reverse-mode differentiation does. So
the time is linear however many variables it reads. Two labels that differ are 1 apart.
"""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from functools import reduce

from factored_abs.model import build
from factored_abs.model.distributions import Distribution, step_distribution
from factored_abs.model.expr import BOOL, REAL, Expr, Op, Variable, walk
from factored_abs.model.functions import product
from factored_abs.model.mdp import Model
from factored_abs.model.static.intervals import Intervals, declared_interval, whole_interval

Shift = dict[Variable, float]
"""For each state variable, the most that changing it alone can change something. None is zero."""


class Shifts:
    """Of one step of a model, from any state and under any action."""

    def __init__(self, model: Model) -> None:
        self._model = model
        self._step = step_distribution(model.transitions, model.reward, checked=False, normalised=False)
        self._latents = {latent: each for layer in self._step.latents for latent, each in layer.items()}
        self._intervals = Intervals(
            {variable: declared_interval(model, variable) for variable in (*model.variables, *model.actions)}
            | {latent: whole_interval(latent.type) for latent in self._latents}
        )
        self._known: dict[Variable | None, Shift] = {}

    def of(self, target: Variable | None) -> Shift:
        """Of the target's next value, in total variation; or for ``None``, of the expected reward."""
        if target not in self._known:
            slopes = self._distance(self._step.marginals[target]) if target else [(self._step.reward, 1.0)]
            most = 1.0 if target else self._width(self._step.reward)
            self._known[target] = {
                v: min(shift, most) for v, shift in self._backward(slopes).items() if shift
            }
        return self._known[target]

    def _distance(self, outcomes: Distribution) -> list[tuple[Expr, float]]:
        """The slopes of the total variation: half of each probability, and each value by its probability."""
        if len(outcomes) == 2 and all(value.op is Op.CONSTANT for value, _ in outcomes):
            return [(outcomes[1].probability, 1.0)]
        return [
            slope
            for value, probability in outcomes
            for slope in [
                (probability, 0.5),
                (value, math.inf if value.type is REAL else min(1, self._size(probability))),
            ]
        ]

    def _backward(self, roots: Sequence[tuple[Expr, float]]) -> Shift:
        slopes, found = defaultdict[Expr, float](float), defaultdict[Variable, float](float)
        for node, slope in roots:
            slopes[node] += slope
        for node in reversed(self._order([node for node, _ in roots])):
            if not (slope := slopes[node]) or node.op is Op.CONSTANT:
                continue
            if isinstance(node, Variable) and node not in self._latents:
                found[node] += product(slope, self._width(node))
            elif (factors := self._slopes(node)) is not None:
                for arg, factor in factors:
                    slopes[arg] += product(slope, factor)
            else:  # It may jump across its whole range.
                jump = product(slope, self._width(node))
                for variable in node.reads:
                    if variable in self._latents:
                        slopes[variable] += jump
                    else:
                        found[variable] += jump
        return {
            variable: found[variable] for variable in sorted(found) if variable in self._model.transitions
        }

    def _order(self, roots: Sequence[Expr]) -> list[Expr]:
        """Arguments first, where those of a latent are its probabilities."""
        latents = [node for node in walk(roots) if node in self._latents]
        for latent in latents:
            read = walk(probability for _, probability in self._latents[latent])
            latents += [node for node in read if node in self._latents and node not in latents]
        before = (node for z in sorted(latents) for node in (*(p for _, p in self._latents[z]), z))
        return list(walk([*before, *roots]))

    def _slopes(self, node: Expr) -> Iterable[tuple[Expr, float]] | None:
        """For each argument, how far the node can move for one unit of it. None if there is no such bound."""
        args = node.args
        match node.op:
            case Op.VARIABLE:
                assert isinstance(node, Variable)
                return self._distance(self._latents[node])
            case Op.IF | Op.SELECT if node.type.labels or not any(arg.type.labels for arg in args[1:]):
                return [(args[0], self._spread(node)), *((arg, 1.0) for arg in args[1:])]
            case Op.NOT | Op.AND | Op.OR | Op.EQUAL | Op.LESS | Op.LESS_EQUAL:
                return None if any(arg.type is REAL for arg in args) else [(arg, 1.0) for arg in args]
            case _ if any(arg.type.labels for arg in args):
                return None
            case Op.ADD:
                return [(arg, 1.0) for arg in args]
            case Op.CALL if node.tag in ("min", "max", "abs", "sin", "cos", "tanh", "atan"):
                return [(arg, 1.0) for arg in args]
            case Op.CALL if node.tag == "exp":
                return [(args[0], self._size(node))]
            case Op.MULTIPLY:
                sizes = [*map(self._size, args)]
                return [(arg, reduce(product, sizes[:i] + sizes[i + 1 :], 1.0)) for i, arg in enumerate(args)]
            case Op.DIVIDE:
                low, high = self._ends(args[1])
                if (least := max(low, -high)) > 0:
                    return [(args[0], 1 / least), (args[1], self._size(args[0]) / least / least)]
        return None

    def _spread(self, node: Expr) -> float:
        """The most by which two options of a conditional differ. The terms that all have cancel."""
        if node.type is BOOL or node.type.labels:
            return 1.0
        sums = [Counter(option.args if option.op is Op.ADD else [option]) for option in node.args[1:]]
        common = reduce(Counter.__and__, sums)
        lows, highs = zip(*(self._ends(build.add((own - common).elements())) for own in sums), strict=True)
        return float(max(highs) - min(lows))

    def _ends(self, node: Expr) -> tuple[float, float]:
        low, high = (float(end.tag) for end in self._intervals(node))
        return (low, high) if math.isfinite(low) and math.isfinite(high) else (-math.inf, math.inf)

    def _size(self, node: Expr) -> float:
        return max(map(abs, self._ends(node)))

    def _width(self, node: Expr) -> float:
        low, high = self._ends(node)
        return min(high - low, 1.0) if node.type.labels else high - low
