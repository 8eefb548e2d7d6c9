"""Comparisons whose outcome is fixed by the bounds of a number that has too many values for a BDD."""

from __future__ import annotations

from factored_abs.model import build
from factored_abs.model.expr import INT, REAL, Op, walk
from factored_abs.model.static.narrowing import Evaluation
from factored_abs.model.static.ranges import box_of, interval_fixpoint, start_bounds, within
from factored_abs.reductions.passes.rewriting import without_idle_rules
from factored_abs.reductions.reduction import Reduction
from factored_abs.symbolic.context import Context

_COMPARISONS = (Op.EQUAL, Op.LESS, Op.LESS_EQUAL)
_COST_OF_A_NODE = 40


def settle_comparisons(context: Context) -> Reduction | None:
    model = context.model
    numbers = {v for v in model.variables if v.type in (INT, REAL) and not context.encoder.values(v)}
    nodes = walk([*model.outputs, *(rule.condition for rule in model.rules)]) if numbers else ()
    tests = [node for node in nodes if node.op in _COMPARISONS and not numbers.isdisjoint(node.reads)]
    if not tests:
        return None
    budget, given = context.encoder.budget, box_of(model.ranges)
    extents = interval_fixpoint(
        model, start_bounds(model, sorted(numbers)), budget, given=given, patience=0, cost=_COST_OF_A_NODE
    )
    bounds = Evaluation(given | extents, *tests).bounds
    settled = {
        test: build.constant(bool(low)) for test in tests for low, high in [bounds(test)] if low == high
    }
    if not settled:
        return None
    smaller = without_idle_rules(model.rewrite(build.Substitution(settled)))
    return Reduction(model, smaller, assumptions=within(extents))
