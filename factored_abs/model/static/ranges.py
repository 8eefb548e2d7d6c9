"""Ranges for numeric variables, by abstract interpretation over intervals.

The ranges hold the starts, and every step from inside them stays inside, provided that its state is legal
and not terminal and its action applicable. So they hold the first value that breaks an invariant too.
They ignore the horizon. A variable is followed value by value while that is cheap, which also sees through
``stock - sold`` where ``sold <= stock``, and after that in pieces that end where a comparison flips.
If many large expressions make even that too costly, all variables are bounded together, more coarsely.
"""

from __future__ import annotations

import itertools
import math
from collections import Counter, deque
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property

from factored_abs.budget import Budget, OverBudgetError
from factored_abs.model import build
from factored_abs.model.expr import BOOL, INT, Expr, Op, Variable, walk
from factored_abs.model.mdp import Model
from factored_abs.model.static.narrowing import Bounds, Box, Evaluation, hull, narrow

_NODES_FOR_SINGLE_VALUES = 20_000
_MAX_SINGLE_VALUES = 256
_MAX_CUTS = 32
_WIDEST_DECLARED_RANGE = 256
_NODES_FOR_A_MODEL, _VISITS_TO_A_NODE = 100_000, 60
_PATIENCE = 4
"""How often a bound may grow before it is widened."""
_MOST_ROUNDS = 16
_UNBOUNDED = (-math.inf, math.inf)
_DOING = "bounding the integers"


class Ranges(Mapping[Variable, range]):
    """The ranges of a model's bounded integers, found when first asked for. ``starts`` widens the model's."""

    def __init__(self, model: Model, starts: Box | None = None) -> None:
        self._model, self._starts = model, starts or {}

    @cached_property
    def _found(self) -> dict[Variable, range]:
        return finite_ranges(_integer_bounds(self._model, self._starts))

    def __getitem__(self, variable: Variable) -> range:
        return self._found[variable]

    def __iter__(self) -> Iterator[Variable]:
        return iter(self._found)

    def __len__(self) -> int:
        return len(self._found)


def finite_ranges(box: Box) -> dict[Variable, range]:
    return {
        variable: range(int(low), int(high) + 1)
        for variable, (low, high) in sorted(box.items())
        if variable.type is INT and max(-low, high) < build.LARGEST_EXACT_INT
    }


def with_legal_ranges(model: Model) -> Model:
    """The model with integers that range over all that the invariants allow, reachable or not.

    An integer that they bound loosely, or not at all, keeps the range that can be reached.
    """
    integers = [variable for variable in model.variables if variable.type is INT]
    box = integers and narrow(dict.fromkeys(integers, _UNBOUNDED), model.legal)
    declared = {v: r for v, r in finite_ranges(box or {}).items() if 0 < len(r) <= _WIDEST_DECLARED_RANGE}
    if not declared:
        return model
    ranges = Ranges(model, box_of(declared))
    bounded = (variable for variable in (*integers, *model.actions) if variable in model.ranges)
    return replace(model, ranges=ranges) if all(variable in ranges for variable in bounded) else model


def box_of(ranges: Mapping[Variable, range]) -> dict[Variable, Bounds]:
    return {variable: (values.start, values.stop - 1) for variable, values in ranges.items()}


def within(box: Box) -> list[Expr]:
    """The conditions that say that each variable lies in the box."""
    ends = [(v, build.constant(low), build.constant(high)) for v, (low, high) in box.items()]
    return [build.less_equal(*sides) for v, low, high in ends for sides in ((low, v), (v, high))]


def start_bounds(model: Model, variables: Sequence[Variable]) -> dict[Variable, Bounds]:
    """Bounds on start values. They hold the written ones too, which the starts of a reduced model read."""
    written, values = box_of(model.starts.ranges), model.start_values
    at_start = Evaluation(written, *(values[variable] for variable in variables))
    return {v: hull(filter(None, (at_start.bounds(values[v]), written.get(v)))) for v in variables}


def _integer_bounds(model: Model, starts: Box) -> Box:
    integers = [variable for variable in model.variables if variable.type is INT]
    actions = [action for action in model.actions if action.type is INT]
    if not integers and not actions:
        return {}
    conditions = [
        *build.operands(build.all_of((model.legal, model.applicable)), Op.AND),
        *map(build.negate, build.operands(model.terminal, Op.OR)),
    ]
    guard, initial = build.all_of(conditions), {**start_bounds(model, integers), **starts}
    updates = {variable: model.transitions[variable] for variable in integers}
    size = sum(1 for _ in walk([guard, *updates.values()]))
    try:
        budget = Budget(_NODES_FOR_A_MODEL + _VISITS_TO_A_NODE * size, _DOING)
        reached = _one_by_one(updates, conditions, initial, budget)
    except OverBudgetError:
        reached = _together(model, initial, guard, size)
    # No state passes the limit on integers, so `sell <= stock` bounds the action even if the stock grows.
    active = narrow({variable: _within_limit(bounds) for variable, bounds in reached.items()}, guard)
    for action in actions:
        idle = (action.default, action.default)
        bounds = idle if active is None else hull((idle, active.get(action, _UNBOUNDED)))
        reached[action] = _within_limit(bounds) if all(map(math.isfinite, bounds)) else bounds
    return reached


def _within_limit(bounds: Bounds) -> Bounds:
    limit = build.LARGEST_EXACT_INT - 1
    return max(bounds[0], -limit), min(bounds[1], limit)


def interval_fixpoint(
    model: Model,
    initial: Box,
    budget: Budget,
    *,
    given: Box,
    guard: Expr = build.TRUE,
    patience: int = _PATIENCE,
    horizon: int | None = None,
    cost: int = 1,
) -> dict[Variable, Bounds]:
    """Bounds that hold the variables of ``initial`` in every run from there, or for ``horizon`` steps.

    Every step satisfies ``guard``, and starts within ``given``. Without a horizon, a bound that still grows
    after ``patience`` steps is widened to the given one, which each can be only once. A node
    costs the budget ``cost`` in each step.
    """
    updates = {variable: model.transitions[variable] for variable in initial}
    size, box = sum(1 for _ in walk([guard, *updates.values()])), dict(initial)
    for steps in itertools.count() if horizon is None else range(horizon):
        budget.spend(cost * size)
        if (active := narrow({**given, **box}, guard)) is None:
            return box
        step = Evaluation(active, *updates.values())
        image = {variable: hull((initial[variable], step.bounds(node))) for variable, node in updates.items()}
        if horizon is None and steps >= patience:
            wider = {v: _widened(box[v], image[v], given.get(v, _UNBOUNDED)) for v in box}
        else:
            wider = {v: hull((box[v], image[v])) for v in box}
        if wider == box:
            return image  # One more step is tighter still, and finds a number that is clipped.
        box = wider
    return box


def _together(model: Model, initial: Box, guard: Expr, size: int) -> dict[Variable, Bounds]:
    try:
        return interval_fixpoint(model, initial, Budget(_MOST_ROUNDS * size, _DOING), given={}, guard=guard)
    except OverBudgetError:
        anywhere = dict.fromkeys(initial, _UNBOUNDED)
        active = narrow(anywhere, guard) or anywhere
        step = Evaluation(active, *(model.transitions[variable] for variable in initial))
        return {v: hull((start, step.bounds(model.transitions[v]))) for v, start in initial.items()}


def _widened(old: Bounds, new: Bounds, limit: Bounds = _UNBOUNDED) -> Bounds:
    return hull((old, (limit[0] if new[0] < old[0] else old[0], limit[1] if new[1] > old[1] else old[1])))


def _one_by_one(
    updates: Mapping[Variable, Expr], conditions: Sequence[Expr], initial: Box, budget: Budget
) -> dict[Variable, Bounds]:
    """It ends because a variable that keeps growing is given up as unbounded on that side."""
    reached = dict(initial)
    about: dict[Variable, list[Expr]] = {}
    for condition in conditions:
        for variable in condition.reads:
            if variable.type is INT:
                about.setdefault(variable, []).append(condition)
    followers: dict[Variable, list[_Dynamics]] = {variable: [] for variable in updates}
    queue: deque[_Dynamics] = deque()
    for variable, update in updates.items():
        guard = build.all_of(c for read in sorted({variable, *update.reads}) for c in about.get(read, ()))
        queue.append(_Dynamics(variable, update, guard, budget, _NODES_FOR_SINGLE_VALUES // len(updates)))
        for read in (guard.reads | update.reads) - {variable}:
            followers.get(read, []).append(queue[-1])
    waiting, growths = set(queue), Counter[Variable]()
    while queue:
        waiting.remove(dynamics := queue.popleft())
        variable = dynamics.variable
        old, new = reached[variable], dynamics.closure(reached)
        if new != old:
            growths[variable] += 1
            if growths[variable] > 2 * _PATIENCE:
                new = dynamics.closure({**reached, variable: _widened(old, new)})
            reached[variable] = new
            queue.extend(follower for follower in followers[variable] if follower not in waiting)
            waiting.update(followers[variable])
    return reached


class _Dynamics:
    """One integer's next value, and the part of what holds at every step that bears on it."""

    def __init__(self, variable: Variable, update: Expr, guard: Expr, budget: Budget, share: int) -> None:
        self.variable, self._update, self._guard, self._budget = variable, update, guard, budget
        self._nodes = list(walk((update, guard)))
        self._others = [node for node in self._nodes if isinstance(node, Variable) and node is not variable]
        self._single_values = min(_MAX_SINGLE_VALUES, share // len(self._nodes))
        budget.spend(len(self._nodes))

    def closure(self, reached: Box) -> Bounds:
        """Bounds that hold the variable's present ones, and that no step leaves while the others stay."""
        box = {other: reached[other] for other in self._others if other in reached}
        bounds = reached[self.variable]
        if self.variable not in self._update.reads | self._guard.reads:
            return hull(filter(None, (bounds, self._image(box))))
        middle = min(max(0, bounds[0]), bounds[1])
        done = {1: middle - 1, -1: -middle}  # How far, counted in each direction, the steps have been tried.
        singles, creeps = self._single_values, 0
        cuts: list[float] | None = None
        while open_sides := [
            (side, end) for side, end in ((1, bounds[1]), (-1, -bounds[0])) if done[side] < end
        ]:
            side, end = min(open_sides, key=lambda pair: done[pair[0]])
            first = last = done[side] + 1
            if (singles := singles - 1) < 0:
                cuts = self._cuts(box) if cuts is None else cuts
                cut = min((edge for c in cuts if (edge := side * c - 0.5) >= first), default=math.inf)
                last = cut if creeps >= _PATIENCE else min(cut, end)
                creeps = 0 if last == cut else creeps + 1
            done[side] = last
            piece = (first, last) if side == 1 else (-last, -first)
            bounds = hull(filter(None, (bounds, self._image({**box, self.variable: piece}))))
        return bounds

    def _image(self, box: Box) -> Bounds | None:
        self._budget.spend(len(self._nodes))
        active = narrow(box, self._guard)
        return None if active is None else Evaluation(active, self._update).bounds(self._update)

    def _cuts(self, box: Box) -> list[float]:
        """Points, halfway between integers, past which the update or the guard may behave otherwise."""
        evaluation = Evaluation(box, self._update, self._guard)
        limits = []
        for node in self._nodes:
            if node.type is not BOOL:
                limits.append(evaluation.bounds(node))
            elif node.op in (Op.LESS, Op.LESS_EQUAL, Op.EQUAL):
                needs = (evaluation.requires(node, (truth, truth)) or {} for truth in (0, 1))
                limits[:0] = [need[self.variable] for need in needs if self.variable in need]
        ends = [end for bounds in limits for end in bounds if abs(end) < build.LARGEST_EXACT_INT / 4]
        return list(dict.fromkeys(math.floor(end) + half for end in ends for half in (-0.5, 0.5)))[:_MAX_CUTS]
