"""Keeps a draw with invalid parameters an error, whatever is pruned.

Most draws are proved valid, by intervals or else by diagrams. Each other one gets a *monitor*: a boolean
state variable that repeats the draw wherever a step meets it with invalid parameters, and an invariant that
it stays false. The passes keep what an unproved invariant needs, and drop the monitor if they prove it.
"""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import cache

from factored_abs.budget import Budget, OverBudgetError
from factored_abs.errors import Position
from factored_abs.model import build
from factored_abs.model.expr import BOOL, REAL, Expr, Op, Variable, intern, walk
from factored_abs.model.mdp import Model, Rule
from factored_abs.model.static.closure import closure
from factored_abs.model.static.intervals import Intervals, whole_interval
from factored_abs.model.static.narrowing import narrow
from factored_abs.model.static.ranges import interval_fixpoint, start_bounds
from factored_abs.model.static.validity import draws_met, is_valid
from factored_abs.reductions.reduction import Reduction
from factored_abs.symbolic.context import Context
from factored_abs.symbolic.encoder import Undecided

_MONITOR = "invalid-draw"
_EFFORT = 4_000_000
_EFFORT_FOR_A_DRAW = _EFFORT_FOR_REALS = 200_000
_PARTIAL_FUNCTIONS = frozenset({"acos", "asin", "fmod", "gamma", "ln", "lngamma", "log", "pow", "sqrt"})


def monitors(model: Model) -> list[Variable]:
    return [v for v in model.variables if v.fluent.startswith(_MONITOR) and not v.arguments]


def monitor_draws(model: Model) -> Reduction:
    """The model with a monitor for each distribution in the text that is not proved valid."""
    monitored = {variable.position for variable in monitors(model)}
    is_proved = valid_by_intervals(model)
    met = draws_met(model, lambda draw: draw.tag.position not in monitored and not is_proved(draw))
    # Where a draw is met can take a huge diagram, so first try to do without it.
    doubtful = _not_ruled_out(model, {draw: build.negate(is_valid(draw)) for draw in met})
    faults = {draw: build.all_of([met[draw], build.negate(is_valid(draw))]) for draw in doubtful}
    repeats: dict[Position | None, list[Expr]] = defaultdict(list)
    for draw in _not_ruled_out(model, faults):
        again = intern(draw.op, draw.type, draw.args, replace(draw.tag))
        if draw.op is Op.SAMPLE:  # An invalid draw that the solvers can list stands in for it.
            again = build.bernoulli(build.MINUS_ONE, again.tag)
        outcome = again if again.type is BOOL else build.less(build.ZERO, again)
        repeats[draw.tag.position].append(build.all_of([faults[draw], outcome]))
    if not repeats:
        return Reduction(model, model)
    added = {
        Variable(f"{_MONITOR}-{number}", position=position): build.any_of(each)
        for number, (position, each) in enumerate(repeats.items(), len(monitored) + 1)
    }
    rules = (Rule(build.negate(monitor), monitor.position) for monitor in added)
    larger = replace(
        model, transitions={**model.transitions, **added}, invariants=(*model.invariants, *rules)
    )
    return Reduction(model, larger, encoding=dict.fromkeys(added, build.FALSE))


def is_surely_met(model: Model, condition: Expr) -> bool:
    """Whether it is proved that some run, within the horizon, takes a step in which the condition holds."""
    context, rules = Context(model, frozenset(), _EFFORT), [rule.condition for rule in model.rules]
    needed = closure(model.transitions, [condition, *rules, model.starts.condition])
    transitions = {variable: node for variable, node in model.transitions.items() if variable in needed}
    with suppress(Undecided):
        encoder = context.encoder
        if not all(map(encoder.is_exact, [condition, *rules, model.starts.condition])):
            return False
        stepping = context.stepping.on(context.scope([*transitions, *model.actions]))
        holds, reached = stepping & encoder.truth(condition), context.starts_of(list(transitions))
        if (holds & reached).satisfiable():
            return True
        if all(map(encoder.is_exact, [*transitions, *transitions.values()])):
            image = encoder.image(transitions, [stepping])
            for _ in range(1, model.horizon) if model.horizon else itertools.count():
                before, reached = reached, encoder.checked(reached | image(reached))
                if reached == before or (holds & reached).satisfiable():
                    return reached != before
    return False


def valid_by_intervals(model: Model) -> Callable[[Expr], bool]:
    """A test for draws whose parameters are valid in every state that a run can be in."""
    bounds = Intervals.declared(model, (*model.variables, *model.actions))
    defined: set[Expr] = set()

    @cache
    def in_runs() -> Intervals:
        """Reals have no declared range, so follow those that the parameters of continuous draws read."""
        tests = (is_valid(node) for node in walk(model.outputs) if node.op is Op.SAMPLE)
        reals = [v for v in closure(model.transitions, tests) if v.type is REAL and v in model.transitions]
        given = {v: (r[0], r[-1]) for v in (*model.variables, *model.actions) if (r := model.values_of(v))}
        box = dict(narrow(given, guard := build.all_of([model.legal, model.applicable])) or given)
        with suppress(OverBudgetError):
            budget = Budget(_EFFORT_FOR_REALS, "bounding the reals")
            box |= interval_fixpoint(model, start_bounds(model, reals), budget, given=given, guard=guard)
        ends = {
            v: (build.constant(low, v.type), build.constant(high, v.type)) for v, (low, high) in box.items()
        }
        return Intervals({v: whole_interval(v.type) for v in (*model.variables, *model.actions)} | ends)

    def may_be_nan(node: Expr) -> bool:
        """An interval does not show it once ``min`` and ``max`` have clipped the number."""
        if node.op is Op.DIVIDE or (node.op is Op.CALL and node.tag in ("div", "mod")):
            return bounds(build.equal(node.args[1], build.ZERO))[1] is not build.FALSE
        if node.op is Op.CALL and node.tag in _PARTIAL_FUNCTIONS:
            is_positive = bounds(build.less_equal(build.ZERO, node.args[0]))[0] is build.TRUE
            return not (node.tag == "pow" and is_positive)
        return build.is_nan(node)

    def is_proved(draw: Expr) -> bool:
        valid, is_sample = is_valid(draw), draw.op is Op.SAMPLE
        if bounds(valid)[0] is not build.TRUE and not (is_sample and in_runs()(valid)[0] is build.TRUE):
            return False
        for node in walk([valid] if is_sample else draw.args, known=defined):
            if may_be_nan(node):
                return False
            defined.add(node)
        return True

    return is_proved


def _not_ruled_out(model: Model, faults: Mapping[Expr, Expr]) -> list[Expr]:
    """The draws whose fault may hold in a legal state under an allowed action."""
    context, left = Context(model, frozenset(), _EFFORT), dict(faults)
    with suppress(Undecided):
        for draw, fault in faults.items():
            with context.encoder.attempt(_EFFORT_FOR_A_DRAW):
                holds = context.encoder.truth(fault)
                if holds.satisfiable():
                    holds &= context.stepping.on(context.scope(fault.reads))
                if not holds.satisfiable():
                    del left[draw]
    return list(left)
