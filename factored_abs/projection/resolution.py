"""How finely a projection sees what it drops: which variables it lists, and which it only bounds.

Intervals treat each use of a dropped variable apart. So one that several kept variables or a rule reads is
listed, if that is affordable: each assignment of those is a *case*, which nature picks before the action.
An expectation is linear in the probability of each draw. So if few draws are left with an uncertain one,
nature need only pick an end for each, after the action: that is a *corner*.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import Self

from factored_abs.model import build
from factored_abs.model.expr import Expr, Op, Role, Variable, walk
from factored_abs.model.mdp import Model, Rule
from factored_abs.model.static.closure import restricted
from factored_abs.model.static.concurrency import joint_action_count, with_implied_limit
from factored_abs.model.static.intervals import Interval, Intervals
from factored_abs.model.static.polarity import without_idle_actions
from factored_abs.words import grouped

_ROWS = 100_000
"""Cases and corners may multiply the pairs of a block and an action up to about this many."""
_USUAL_BLOCKS, _USUAL_ACTIONS = 1024, 64
_FEWEST_CASES, _MOST_CASES, _MOST_CORNERS = 4, 4096, 64
_MOST_OF_A_KIND = 8
"""Of more variables that are read equally often, listing only a few would gain little."""


@dataclass(frozen=True, eq=False)
class Resolution:
    """``model`` has the kept variables alone, though its expressions read others."""

    model: Model
    useful: Expr
    """Where this fails, an action does no better on the kept variables than one with fewer changes."""
    cased: tuple[Variable, ...]
    unlisted: tuple[Variable, ...]
    cases: int
    """The most that cases times corners may be."""

    @classmethod
    def of(cls, whole: Model, kept: Collection[Variable], cases: int | None, every_action: bool) -> Self:
        model = with_implied_limit(replace(restricted(whole, kept), observations={}, intermediates={}))
        frozen = replace(model, transitions={v: model.transitions.get(v, v) for v in whole.variables})
        rules = () if every_action else without_idle_actions(frozen).preconditions[len(model.preconditions) :]
        conditions = {rule.condition for rule in rules}
        idle = {action: build.FALSE for action in model.actions if build.negate(action) in conditions}
        fix = build.Substitution(idle)
        if idle:
            model = replace(model.rewrite(fix), actions=tuple(a for a in model.actions if a not in idle))
        useful = build.all_of(fix(rule.condition) for rule in rules)
        read = set(walk([*model.outputs, *(rule.condition for rule in model.rules), useful]))
        dropped = [v for v in whole.variables if v in read and v not in model.transitions]
        cases = cases or _affordable(model)
        cased = _worth_listing(model, dropped, cases)
        return cls(model, useful, tuple(sorted(cased)), tuple(v for v in dropped if v not in cased), cases)

    def intervals(self) -> Intervals:
        return Intervals.declared(self.model, self.unlisted)

    def with_corners(self) -> tuple[Model, list[Variable]]:
        """The model with a boolean that picks the end of each uncertain probability, if there are few."""
        draws = uncertain_draws(self.model, self.unlisted)
        room = min(_MOST_CORNERS, self.cases // _size(self.model, self.cased))
        if not 0 < len(draws) < room.bit_length():
            return self.model, []
        corners, intervals = (
            {draw: Variable("corner", role=Role.AUXILIARY) for draw in draws},
            self.intervals(),
        )
        ends = {d: build.bernoulli(end_of(intervals(d.args[0]), c), d.tag) for d, c in corners.items()}
        return self.model.rewrite(build.Substitution(ends)), [*corners.values()]

    def acting(self, intervals: Intervals) -> Model:
        """A model whose legal actions, in a block and a case, are all that may be legal and useful there."""
        possible = intervals(build.all_of([self.model.applicable, self.useful]))[1]
        seen = (*self.model.variables, *self.cased)
        return replace(self.model, transitions={v: v for v in seen}, preconditions=(Rule(possible),))


def uncertain_draws(model: Model, variables: Collection[Variable]) -> list[Expr]:
    """The Bernoulli draws whose probability reads one of the variables, and no other draw."""
    draws = (node for node in walk(root for root in model.outputs if root.random) if node.op is Op.BERNOULLI)
    return [draw for draw in draws if not draw.args[0].random and not draw.reads.isdisjoint(variables)]


def end_of(probability: Interval, is_high: Expr) -> Expr:
    """One end, within [0, 1]. Any probability in an interval is a mixture of the two."""
    low, high = probability
    return build.if_else(
        is_high, at_most(high, build.ONE), build.if_else(build.less(build.ZERO, low), low, build.ZERO)
    )


def at_most(value: Expr, ceiling: Expr) -> Expr:
    """Unlike ``min``, it gives the ceiling where the value is not a number."""
    return build.if_else(build.less(value, ceiling), value, ceiling)


def _size(model: Model, variables: Collection[Variable]) -> int:
    return math.prod(len(model.values_of(variable) or range(1 << 52)) for variable in variables)


def _affordable(model: Model) -> int:
    sizes = tuple(sorted(len(model.values_of(action) or ()) for action in model.actions))
    actions = min(joint_action_count(sizes, model.max_actions), _USUAL_ACTIONS)
    pairs = min(_size(model, model.variables), _USUAL_BLOCKS) * max(actions, 1)
    return min(max(_ROWS // pairs, _FEWEST_CASES), _MOST_CASES)


def _worth_listing(model: Model, dropped: Sequence[Variable], cases: int) -> set[Variable]:
    if _size(model, dropped) <= cases:
        return set(dropped)
    uses = Counter(read for node in model.transitions.values() for read in node.reads)
    uses.update([*model.applicable.reads, *model.terminal.reads] * 2)
    shared = sorted((variable for variable in dropped if uses[variable] > 1), key=lambda v: -uses[v])
    cased: set[Variable] = set()
    for alike in grouped(shared, uses.__getitem__).values():
        is_taken = len(alike) <= _MOST_OF_A_KIND or _size(model, [*cased, *alike]) <= cases
        for variable in alike if is_taken else ():
            if _size(model, [*cased, variable]) <= cases:
                cased.add(variable)
    return cased
