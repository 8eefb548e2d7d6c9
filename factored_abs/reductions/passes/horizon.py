"""Values that no run reaches within the horizon.

Each variable's values are followed step by step from the starts, apart from those of the others. A variable
that would still take new ones after the last step is *held* at those that it has. That changes no step
within the horizon, and the other passes then find what only the missing values needed.

The model that results is wrong later on, so the reduction says for how many steps it ``lasts`` in each state.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from factored_abs.model import build
from factored_abs.model.expr import INT, REAL, Expr, Op, Role, Variable, walk
from factored_abs.model.static.closure import closure, outputs
from factored_abs.model.static.narrowing import Evaluation
from factored_abs.model.static.ranges import box_of, finite_ranges, start_bounds, within
from factored_abs.reductions.findings import Fact, Finding
from factored_abs.reductions.reduction import Reduction
from factored_abs.symbolic.bdd import MOST_VALUES
from factored_abs.symbolic.context import Context
from factored_abs.symbolic.encoder import Diagram, among

_Values = Sequence[float]
"""In ascending order: each value of an enum, and the least and the greatest of any other variable."""
_EFFORT, _EFFORT_FOR_A_NODE = 1_000_000, 100
_COST_OF_INTERVALS, _NODES_FOR_A_UNIT = 300, 64


def hold_at_horizon(context: Context) -> Reduction | None:
    model = context.model
    if model.horizon is None:
        return None
    # No step starts from the last state, so only the rules read it.
    depth = model.horizon - (not model.invariants and not model.terminations)
    if _most_growth(context) <= depth:
        return None  # Each step adds a value, or none ever does again.
    with context.encoder.attempt(_EFFORT + _EFFORT_FOR_A_NODE * context.size):
        spread = _Spread(context)
        pending: Iterable[Variable] = model.variables
        for step in range(1, depth + 1):
            if not (pending := spread.advance(pending, step)):
                return None
        if any(spread.clipped(v, spread.image(v)) != spread.values[v] for v in pending):
            return _held(context, spread, model.horizon)
    return None


def _most_growth(context: Context) -> float:
    """How many values the variables can gain. Wide numbers count only if their size can decide something."""
    model = context.model
    sizes = {variable: len(model.values_of(variable) or ()) for variable in model.variables}
    wide = {variable for variable, size in sizes.items() if not 0 < size <= MOST_VALUES}
    if wide:
        # In a number's own update, a test can make only other variables irrelevant.
        updates = (node for v, node in model.transitions.items() if v not in wide or _reads_others(v, node))
        nodes = walk([*updates, *outputs(model)])
        tests = [node for node in nodes if node.args and node.op not in (Op.ADD, Op.MULTIPLY, Op.IF)]
        if not closure(model.transitions, tests).keys().isdisjoint(wide):
            return math.inf
    return sum(size - 1 for size in sizes.values() if 0 < size <= MOST_VALUES)


def _reads_others(variable: Variable, following: Expr) -> bool:
    return any(read is not variable and read.role is Role.STATE for read in following.reads)


def _held(context: Context, spread: _Spread, horizon: int) -> Reduction:
    """Integers at the ends of their ranges are held too, since a range may rest on those that are."""
    model, values = context.model, spread.values
    images = {variable: spread.image(variable) for variable in model.variables}
    held = {v: _clamped(v, model.transitions[v], values[v], image) for v, image in images.items()}
    moving = [variable for variable, node in held.items() if node is not model.transitions[variable]]
    clocks = [v for v in closure(model.transitions, moving) if v in values]
    age = build.extreme("max", (_age(variable, spread.history[variable], horizon) for variable in clocks))
    ranges = finite_ranges({v: (own[0], own[-1]) for v, own in values.items()})
    findings = []
    for variable in moving:
        own, every = values[variable], context.encoder.values(variable)
        taken = [int(value) for value in own] if variable.type.labels else ranges.get(variable, ())
        if every and 0 < len(taken) < len(every):
            findings.append(Finding(variable, Fact.CONFINED, among(variable, taken, every), taken=taken))
    return Reduction(
        model,
        replace(model, transitions=held, ranges={**model.ranges, **ranges}),
        hides_states=True,
        lasts=build.subtract(build.constant(horizon), age),
        findings=findings,
    )


def _clamped(variable: Variable, following: Expr, values: _Values, image: _Values) -> Expr:
    """The next value, or one of ``values`` if it is none of them."""
    ends = [build.constant(value, variable.type) for value in (values[0], values[-1])]
    if image == values:
        return following
    if values[0] == values[-1]:
        return ends[0]
    if variable.type.labels:
        kept = set(values)
        options = build.constants_of(variable.type)
        return build.select(following, [option if option.tag in kept else ends[0] for option in options])
    if image[0] < values[0]:
        following = build.call("max", [following, ends[0]])
    return build.call("min", [following, ends[1]]) if image[-1] > values[-1] else following


def _age(variable: Variable, history: Mapping[int, _Values], horizon: int) -> Expr:
    """The first step at which the variable may have the value that it has, or else the horizon."""
    if variable.type.labels:
        first = {value: step for step in reversed(list(history)) for value in history[step]}
        values = range(len(variable.type.labels))
        return build.select(variable, [build.constant(first.get(value, horizon)) for value in values])
    waits = []
    for step, until in zip(history, [*history, horizon][1:], strict=True):
        is_early = build.all_of(within({variable: (history[step][0], history[step][-1])}))
        waits.append(build.multiply([build.constant(until - step), build.negate(is_early)]))
    return build.add(waits)


class _Spread:
    """The ``values`` that each variable may have taken so far. Each step's hold those of the step before."""

    def __init__(self, context: Context) -> None:
        self._context, self._encoder, model = context, context.encoder, context.model
        self.values: dict[Variable, _Values] = {}
        self.history: dict[Variable, dict[int, _Values]] = defaultdict(dict)
        """By the steps at which they grew."""
        self._where: dict[Variable, Diagram] = {}
        """For the finite variables that still lack a value."""
        self._readers: dict[Variable, list[Variable]] = defaultdict(list)
        self._ranges = box_of(model.ranges)
        for variable, (low, high) in start_bounds(model, model.variables).items():
            first = tuple(range(int(low), int(high) + 1)) if variable.type.labels else (low, high)
            self._grow(variable, first, 0)
            for read in context.reads([model.transitions[variable]]):
                self._readers[read].append(variable)

    def advance(self, pending: Iterable[Variable], step: int) -> list[Variable]:
        """Take a step in which only these may grow. Gives those that may in the next."""
        images = {v: self.clipped(v, self.image(v)) for v in pending if self._may_grow(v)}
        grown = [variable for variable, image in images.items() if image != self.values[variable]]
        for variable in grown:
            self._grow(variable, images[variable], step)
        readers = dict.fromkeys(reader for variable in grown for reader in self._readers[variable])
        return list(filter(self._may_grow, readers))

    def image(self, variable: Variable) -> _Values:
        """Its values, with those that one more step may give it."""
        context, encoder, own = self._context, self._encoder, self.values[variable]
        following, is_number = context.model.transitions[variable], variable.type in (INT, REAL)
        reads = context.reads([following])
        cases = encoder.cases(following) if encoder.values(variable) else None
        if cases is None or (is_number and not encoder.is_exact(following)):
            encoder.spend(_COST_OF_INTERVALS)
            box = {v: self._ranges[v] for v in reads if v in self._ranges}
            box |= {v: (self.values[v][0], self.values[v][-1]) for v in reads if v in self.values}
            new: _Values = Evaluation(box, following).bounds(following)
            new = range(int(new[0]), int(new[1]) + 1) if variable.type.labels else new
        else:
            steps = context.stepping.on(context.scope(reads))
            steps &= encoder.all(self._where[v] for v in sorted(reads) if v in self._where)
            encoder.spend(len(cases) * (2 + steps.node_count() // _NODES_FOR_A_UNIT))
            new = [value for value, where in cases.items() if (where & steps).satisfiable()]
        every = tuple(sorted({*own, *new}))
        return every if variable.type.labels else (every[0], every[-1])

    def clipped(self, variable: Variable, values: _Values) -> _Values:
        """An integer stays within its range, though its parents' values, taken apart, may not show it."""
        if variable not in self._ranges:
            return values
        (low, high), own = self._ranges[variable], self.values[variable]
        return max(values[0], min(low, own[0])), min(values[1], max(high, own[1]))

    def _may_grow(self, variable: Variable) -> bool:
        return variable in self._where or not self._encoder.values(variable)

    def _grow(self, variable: Variable, values: _Values, step: int) -> None:
        before = self.values.get(variable, ())
        self.values[variable] = self.history[variable][step] = values
        where = self._where.pop(variable, self._encoder.false)
        if self._encoder.values(variable):
            cases = self._encoder.cases_of(variable)
            new = {*_listed(variable, values)}.difference(_listed(variable, before))
            where |= self._encoder.any(cases[value] for value in sorted(new) if value in cases)
            if not where.valid():
                self._where[variable] = where


def _listed(variable: Variable, values: _Values) -> _Values:
    return values if variable.type.labels or not values else range(int(values[0]), int(values[1]) + 1)
