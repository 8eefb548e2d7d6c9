"""Comparisons that a number can never flip, for numbers with too many values for diagrams.

Suppose that each stays at its start, and give up every bound that a step can pass. What is left holds in
every reachable state, and so does what one more step makes of it, which finds a number that is clipped.
"""

from __future__ import annotations

import math
from collections.abc import Mapping

from factored_abs.model import build
from factored_abs.model.expr import INT, REAL, Op, Variable, walk
from factored_abs.model.intervals import Interval, Intervals, declared_interval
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
    declared = {v: declared_interval(model, v) for v in (*model.variables, *model.actions)}
    extents = _extents(context, sorted(numbers), declared)
    bounds = Intervals(declared | extents)
    settled = {test: bounds(test)[0] for test in tests if bounds(test)[0] is bounds(test)[1]}
    if not settled:
        return None
    facts = (
        build.less_equal(*sides) for v, (low, high) in extents.items() for sides in ((low, v), (v, high))
    )
    return Reduction(
        model, without_idle_rules(model.rewrite(build.Substitution(settled))), assumptions=list(facts)
    )


def _extents(
    context: Context, numbers: list[Variable], declared: dict[Variable, Interval]
) -> dict[Variable, Interval]:
    starts = {v: node for v in numbers if (node := context.model.start_values[v]).op is Op.CONSTANT}

    def after_a_step(extents: Mapping[Variable, Interval]) -> dict[Variable, Interval]:
        context.encoder.spend(_COST_OF_A_NODE * context.size)
        bounds = Intervals({**declared, **extents})
        step = {v: bounds(context.model.transitions[v]) for v in starts}
        return {v: declared[v] if any(math.isnan(end.tag) for end in step[v]) else step[v] for v in step}

    extents = {variable: (start, start) for variable, start in starts.items()}
    while True:
        step = after_a_step(extents)
        wider = {v: _wider(extents[v], step[v], declared[v]) for v in starts}
        if wider == extents:
            return {v: _wider((start, start), step[v], step[v]) for v, start in starts.items()}
        extents = wider


def _wider(extent: Interval, following: Interval, fallback: Interval) -> Interval:
    """The extent, with the fallback's end wherever a step can pass its own."""
    return (
        extent[0] if extent[0].tag <= following[0].tag else fallback[0],
        extent[1] if following[1].tag <= extent[1].tag else fallback[1],
    )
