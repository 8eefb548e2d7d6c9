"""Variables that never leave their start value.

Suppose that none does, and fold constants. A variable whose next value is then not its start value may
change, and so may whatever was folded because of it. Each node changes status at most once, so this ends
with the largest set of variables that keep each other constant.
"""

from __future__ import annotations

import heapq
from collections import defaultdict
from collections.abc import Mapping

from factored_abs.model import build
from factored_abs.model.expr import Expr, Op, Variable, walk
from factored_abs.reductions.findings import Fact, Finding
from factored_abs.reductions.passes.rewriting import substituted
from factored_abs.reductions.reduction import Reduction
from factored_abs.symbolic.context import Context

_DECISIVE = {Op.AND: build.FALSE, Op.OR: build.TRUE}


def fold_constants(context: Context) -> Reduction | None:
    model = context.model
    starts = {
        variable: node for variable, node in context.model.start_values.items() if node.op is Op.CONSTANT
    }
    constants = _constants(model.transitions, starts)
    values = {v: node for v, node in constants.items() if v not in context.protected}
    if not values:
        return None
    # A protected constant stays in the model, but the others may be constant only while it is.
    return Reduction(
        model,
        substituted(model, values),
        assumptions=list(map(build.equal, constants, constants.values())),
        findings=[Finding(v, Fact.CONSTANT, c) for v, c in values.items()],
    )


def _constants(transitions: Mapping[Variable, Expr], starts: Mapping[Variable, Expr]) -> dict[Variable, Expr]:
    nodes = list(walk([*starts, *(transitions[variable] for variable in starts)]))
    folded: dict[Expr, Expr] = dict(starts.items())
    readers: dict[Expr, list[int]] = defaultdict(list)
    decided_by: dict[Expr, Expr] = {}

    def fold(node: Expr) -> Expr:
        if decided_by.get(node) in folded:
            return folded[node]
        args = [folded.get(arg, arg) for arg in node.args]
        if (decisive := _DECISIVE.get(node.op)) in args:
            # One argument settles it, so a long quantifier need not be read again as the others change.
            decided_by[node] = node.args[~args[::-1].index(decisive)]
            return decisive
        return node if tuple(args) == node.args else build.rebuild(node, args)

    for index, node in enumerate(nodes):
        if node not in starts and (value := fold(node)).op is Op.CONSTANT:
            folded[node] = value
            for arg in node.args:
                readers[arg].append(index)
    owners: dict[Expr, list[Variable]] = defaultdict(list)
    for variable in starts:
        owners[transitions[variable]].append(variable)

    changing = [v for v, start in starts.items() if folded.get(transitions[v], v).tag != start.tag]
    while changing:
        stale = sorted({i for variable in changing if folded.pop(variable, None) for i in readers[variable]})
        changing, last = [owner for variable in changing for owner in owners.pop(variable, ())], None
        while stale:
            node = nodes[heapq.heappop(stale)]
            if node is not last and node in folded and fold(last := node).op is not Op.CONSTANT:
                del folded[node]
                changing += owners.pop(node, ())
                for index in readers[node]:
                    heapq.heappush(stale, index)
    return {variable: value for variable, value in starts.items() if variable in folded}
