"""Models without some variables, and the most that their optimal policies can lose in the original."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace
from functools import partial
from itertools import islice, product

import numpy as np

from factored_abs.arrays import Bools, Floats, Ints, Keys
from factored_abs.dp.greedy import near_best
from factored_abs.explicit import segments
from factored_abs.explicit.table import KeyTable
from factored_abs.limits import checkpoint
from factored_abs.model import build
from factored_abs.model.expr import Expr, Op, Variable
from factored_abs.model.mdp import Model, Rule
from factored_abs.model.static.closure import restricted
from factored_abs.model.static.intervals import Intervals, declared_interval
from factored_abs.projection.bounds import Nature, Operators
from factored_abs.projection.projection import Projection
from factored_abs.projection.resolution import end_of, uncertain_draws

_TIE = 1e-9
_MOST_CORNERS = 8


def fixing(model: Model, kept: Collection[Variable], values: Mapping[Expr, Expr] = {}) -> Model:
    """The model on the kept variables. Each other is held at its start value, or as ``values`` say."""
    dropped = {variable for variable in model.variables if variable not in kept}
    held = {
        v: x if x.op is Op.CONSTANT else _within_range(model, v)
        for v, x in model.start_values.items()
        if v in dropped
    }
    invariants = tuple(
        Rule(build.all_of(parts), rule.position)
        for rule in model.invariants
        if (
            parts := [
                part for part in build.operands(rule.condition, Op.AND) if part.reads.isdisjoint(dropped)
            ]
        )
    )
    smaller = replace(restricted(model, kept), invariants=invariants, intermediates={})
    return smaller.rewrite(build.Substitution({**held, **values}))


def candidates(model: Model, kept: Collection[Variable]) -> Iterator[Model]:
    """Ways to do without the other variables: first each uncertain probability at one of its ends."""
    ranges = {v: declared_interval(model, v) for v in model.variables if v not in kept}
    intervals, draws = Intervals(ranges), uncertain_draws(restricted(model, kept), ranges)
    uncertain = [*dict.fromkeys(draw.args[0] for draw in draws)]
    sides = [(side,) * len(uncertain) for side in (build.TRUE, build.FALSE)]
    sides += islice(product((build.TRUE, build.FALSE), repeat=len(uncertain)), _MOST_CORNERS)
    for corner in dict.fromkeys(sides):
        ends = {p: _folded(end_of(intervals(p), side)) for p, side in zip(uncertain, corner, strict=True)}
        yield fixing(model, kept, {d: build.bernoulli(ends[d.args[0]], d.tag) for d in draws})
    for side in (0, 1):
        yield fixing(
            model, kept, {v: ends[side] for v, ends in ranges.items() if math.isfinite(ends[side].tag)}
        )


def guaranteed(projection: Projection, nominal: Model) -> float:
    """What any optimal policy of the nominal model earns at least, in the projected one.

    The projection has every action, and its preconditions and termination read only kept variables.
    """
    own = projection.on_same_blocks(nominal)
    if (pairs := _matching(projection, own)) is None:
        return -math.inf
    planning, judging = Operators(own, Nature.BEST), Operators(projection, Nature.WORST)

    def optimal(values: Floats, error: float = 0.0) -> tuple[Floats, Bools]:
        q_values = planning.q_values(values)
        is_optimal = near_best(own.choices, q_values, _TIE, np.abs(values).max() + 2 * error / _TIE)
        return planning.game(values)[0], is_optimal[pairs]

    def backup(is_optimal: Bools, values: Floats) -> tuple[Floats, Ints]:
        chosen = np.flatnonzero(is_optimal)
        worst = judging.pair_values(judging.q_values(values))[chosen]
        return judging.completed(
            Nature.WORST.among(chosen.searchsorted(projection.pairs.offsets), worst)
        ), np.zeros(0, np.int64)

    if projection.model.horizon is None:
        plan = planning.solve(planning.game)
        if plan.error == math.inf:
            return -math.inf
        return judging.solve(partial(backup, optimal(plan.values, plan.error)[1])).value
    planned, earned = np.zeros(own.size), np.zeros(projection.size)
    for _ in range(projection.model.horizon):
        checkpoint("bounding the loss")
        planned, is_optimal = optimal(planned)
        earned = backup(is_optimal, earned)[0]
    return judging.at_start(earned)


def _matching(projection: Projection, own: Projection) -> Ints | None:
    """Each pair's choice in the nominal model, unless that takes a step that the projection rules out."""
    blocks = projection.blocks.find(own.blocks.values())
    if (blocks < 0).any() or np.isin(blocks, projection.void).any() or len(own.void):
        return None
    if projection.expanded < len(projection.blocks) and not projection.model.legal.reads <= {
        *own.blocks.variables
    }:
        return None  # It might reach a block sooner, and the last ones have no values.
    table = KeyTable(1 + own.joint_actions.shape[1])
    table.add(_pair_keys(own, blocks))
    pairs = table.find(_pair_keys(projection, np.arange(projection.size)))
    is_whole = len(pairs) == len(table) and (pairs >= 0).all() and projection.pairs.common.all()
    return own.pairs.choices[pairs] if is_whole and np.isfinite(own.rewards).all() else None


def _pair_keys(projection: Projection, blocks: Ints) -> Keys:
    pairs = projection.pairs
    owners = blocks[segments.owners(pairs.offsets)].astype(np.int64)
    return np.column_stack([owners, projection.joint_actions[pairs.actions]]).view(np.uint64)


def _within_range(model: Model, variable: Variable) -> Expr:
    values = model.values_of(variable) or model.starts.ranges.get(variable)
    return build.constant(values.start if values else variable.default, variable.type)


def _folded(probability: Expr) -> Expr:
    """The constants of each sum as one, since hundreds may be left of the dropped variables."""

    def fold(node: Expr) -> Expr:
        return (
            build.add(sorted(node.args, key=lambda arg: arg.op is not Op.CONSTANT))
            if node.op is Op.ADD
            else node
        )

    return build.rewriter(fold)(probability)
