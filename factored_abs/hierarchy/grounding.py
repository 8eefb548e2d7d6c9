"""From a ``hierarchy`` block to ground tasks and leaves, before interruption is taken into account.

A binding exists if a caller produces it in a legal state where that caller is not terminated.
"""

from __future__ import annotations

import itertools
import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from factored_abs.errors import InputError, Position
from factored_abs.hierarchy.graph import Call, Leaf, Option, Task, TaskGraph
from factored_abs.limits import checkpoint
from factored_abs.model import build
from factored_abs.model.display import show
from factored_abs.model.expr import BOOL, INT, Expr, Op, Type, Variable
from factored_abs.model.hierarchy import NOOP, Bindings, Callee, Formula, Hierarchy, Subtask, joint_name
from factored_abs.model.mdp import Model, Rule
from factored_abs.model.static.intervals import Intervals
from factored_abs.model.static.validity import inexact_integer, may_overflow, tabulator
from factored_abs.model.values import ground_name
from factored_abs.symbolic.space import StateSpace

MOST_LEVELS = 50
MOST_CALLS = 100_000
STEPS_IN_A_PENALTY = 1000
_PENALTY_IF_UNBOUNDED = -1e6
_Arguments = tuple[Expr, ...]


def ground_tasks(model: Model, space: StateSpace) -> TaskGraph:
    hierarchy = model.origin.hierarchy
    if hierarchy is None and model.written.origin.hierarchy:
        raise InputError(
            "a subtask has no hierarchy of its own; pass the model that it came from, "
            "or let 'discover' propose one"
        )
    if hierarchy is None:
        raise InputError(
            f"domain '{model.domain}' has no hierarchy; add a file with a 'hierarchy' block, "
            "or let 'discover' propose one"
        )
    _require_shallow(hierarchy)
    return _Grounding(model, hierarchy, space).graph()


def action_name(action: Mapping[Variable, float]) -> str:
    """A joint action as a child in ``subtasks``."""
    parts = (v.name if v.type is BOOL else f"{v.name} = {v.type.spell(action[v])}" for v in sorted(action))
    return joint_name(list(parts))


def ground_leaf(
    name: str, action: Mapping[Variable, float], model: Model, space: StateSpace | None = None
) -> Leaf:
    """The leaf that sets some action variables, and leaves the others at their defaults."""
    alone = model.rewrite(model.taking(action))
    roots = [*alone.outputs, *(rule.condition for rule in alone.preconditions)]
    return Leaf(name, action, alone.rewrite(space.simplifier(roots)) if space else alone)


def largest_reward(model: Model) -> float:
    """A bound on the size of one step's reward."""
    if model.table:
        return float(abs(model.table.rewards).max(initial=0))
    intervals = Intervals.declared(model, model.reward.reads)
    return float(max(abs(end.tag) for end in intervals(model.reward)))


class _Grounding:
    def __init__(self, model: Model, hierarchy: Hierarchy, space: StateSpace) -> None:
        self._model, self._hierarchy, self._space = model, hierarchy, space
        self._tasks: dict[str, dict[_Arguments, Task]] = {name: {} for name in hierarchy.tasks}
        self._leaves: dict[str, Leaf] = {}
        self._actions = {action.name: action for action in model.actions}
        self._penalty, self._calls = _goal_penalty(model), 0

    def graph(self) -> TaskGraph:
        self._task(next(iter(self._tasks)), ())
        tasks: list[Task] = []
        for bindings in self._tasks.values():  # Callers come first, so all bindings are known by then.
            for arguments, task in bindings.items():
                scope = dict(zip(task.declaration.parameters, arguments, strict=True))
                calls = [c for child in task.declaration.subtasks for c in self._expand(task, child, scope)]
                task.children.extend(self._told_apart(calls))
                tasks.append(task)
        leaves = sorted(
            self._leaves.values(), key=lambda leaf: [(v.index, n) for v, n in leaf.action.items()]
        )
        return TaskGraph(self._model, tuple(tasks), tuple(leaves), self._penalty)

    def _expression(self, formula: Formula, scope: Bindings) -> Expr:
        ground = self._model.own(formula.ground(scope), formula.position)
        if may_overflow(self._model, [ground]):
            ground = tabulator(self._model)(ground)
            if may_overflow(self._model, [ground]):
                raise inexact_integer(Rule(ground, formula.position), "within the ranges of its variables")
        return self._space.simplifier([ground])(ground)

    def _task(self, name: str, arguments: _Arguments) -> Task:
        if arguments not in self._tasks[name]:
            declared = self._hierarchy.tasks[name]
            scope = dict(zip(declared.parameters, arguments, strict=True))
            terminates, goal, score = (
                self._expression(node, scope) if node else None
                for node in (declared.terminates, declared.goal, declared.pseudo_reward)
            )
            if goal:
                score = build.if_else(goal, build.ZERO, build.constant(self._penalty))
            if score is None or (score.op is Op.CONSTANT and score.tag == 0):
                score = build.ZERO
            labels = tuple(map(repr, arguments))
            self._tasks[name][arguments] = Task(declared, labels, terminates or build.FALSE, score)
        return self._tasks[name][arguments]

    def _action(self, callee: Callee, arguments: Sequence[Expr]) -> Variable:
        name = ground_name(callee.name, tuple(map(repr, arguments)))
        if name not in self._actions:
            fault = f"the reduced model does not have the action '{name}'"
            raise InputError(f"{fault}; use the model as written", callee.position)
        return self._actions[name]

    def _leaf(self, child: Subtask, arguments: _Arguments) -> Leaf:
        values: dict[Variable, float] = {}
        for callee, own, value in _split(child, arguments):
            if callee.name != NOOP:
                variable = self._action(callee, own)
                number = value.tag if value else 1 - variable.default
                if values.setdefault(variable, number) != number:
                    raise InputError(f"this joint action gives '{variable.name}' two values", callee.position)
        action = {v: values[v] for v in sorted(values) if values[v] != v.default}
        if (name := action_name(action)) not in self._leaves:
            checkpoint("grounding the hierarchy")
            self._leaves[name] = ground_leaf(name, action, self._model, self._space)
        return self._leaves[name]

    def _expand(self, caller: Task, child: Subtask, outer: Bindings) -> Iterator[Call]:
        """A call for each binding of ``each_`` and of the stars, unless its condition holds in no state."""
        for each in child.bindings():
            scope = {**outer, **each}
            condition = self._expression(child.condition, scope) if child.condition else build.TRUE
            if condition is build.TRUE or self._may_hold(condition):
                choices = [some for callee in child.callees for some in self._choices(callee, scope)]
                self._charge(math.prod(map(len, choices)), child)
                for arguments in itertools.product(*choices):
                    yield self._call(caller, child, arguments, condition)

    def _may_hold(self, condition: Expr) -> bool:
        space = self._space
        return condition is not build.FALSE and space.attempt(
            None, lambda: space.where(condition).satisfiable(), True
        )

    def _choices(self, callee: Callee, scope: Bindings) -> Iterator[Sequence[Expr]]:
        """For each argument, its expression, or every value for a star."""
        for argument, type in zip(callee.arguments, callee.types, strict=True):
            if argument:
                yield [self._expression(argument, scope)]
            elif type is INT:
                actions = (action for action in self._model.actions if action.fluent == callee.name)
                yield self._values(type, callee.position, *actions)
            else:
                yield self._values(type, callee.position)

    def _values(self, type: Type, position: Position, *nodes: Expr) -> Sequence[Expr]:
        """Every value of a finite type; for an int, those within the bounds of the nodes."""
        if type is not INT:
            return [build.FALSE, build.TRUE] if type is BOOL else build.constants_of(type)
        model = self._space.model
        intervals = Intervals.declared(model, (v for node in nodes for v in node.reads))
        ends = [end.tag for node in nodes for end in intervals(node)] or [0]
        if not max(ends) - min(ends) < MOST_CALLS:
            advice = "bound it in state-invariants or action-preconditions"
            raise InputError(
                f"this int is not known to have at most {MOST_CALLS:,} values; {advice}", position
            )
        return [build.constant(number, INT) for number in range(int(min(ends)), int(max(ends)) + 1)]

    def _call(self, caller: Task, child: Subtask, arguments: _Arguments, condition: Expr) -> Call:
        name = self._name(child, arguments)
        question = f"which arguments `{caller.name}` can give to `{name}`"
        bindings: list[tuple[_Arguments, Expr]] = [((), condition)]
        types = [type for callee in child.callees for type in callee.types]
        for argument, type in zip(arguments, types, strict=True):
            if argument.op is Op.CONSTANT:
                values: Sequence[Expr] = [build.constant(argument.tag, type)]
            else:
                values = self._values(type, child.position, argument)
            self._charge(len(bindings) * (len(values) - 1), child)
            longer = (
                ((*bound, value), build.all_of((when, build.equal(argument, value))))
                for bound, when in bindings
                for value in values
            )
            bindings = [
                pair for pair in longer if self._space.is_possible(question, caller.available, pair[1])
            ]
        if not arguments and not self._space.is_possible(question, caller.available, condition):
            bindings = []
        is_task = child.name in self._tasks
        options = (
            Option(when, self._task(child.name, bound) if is_task else self._leaf(child, bound))
            for bound, when in bindings
        )
        return Call(name, child, tuple(options), condition)

    def _name(self, child: Subtask, arguments: _Arguments) -> str:
        parts = []
        for callee, own, value in _split(child, arguments):
            name = ground_name(callee.name, tuple(show(argument, self._model) for argument in own))
            parts.append(f"{name} = {show(value, self._model)}" if value else name)
        return joint_name(parts)

    def _told_apart(self, calls: Sequence[Call]) -> Iterator[Call]:
        """A child that is listed under several conditions has them in its names."""
        counts = Counter(call.name for call in calls)
        for call in calls:
            if counts[call.name] > 1 and call.condition is not build.TRUE:
                yield replace(call, name=f"{call.name} if ({show(call.condition, self._model)})")
            else:
                yield call

    def _charge(self, calls: int, child: Subtask) -> None:
        self._calls += calls
        if self._calls > MOST_CALLS:
            raise InputError(
                f"this gives the hierarchy more than {MOST_CALLS:,} ground calls", child.position
            )


def _split(child: Subtask, arguments: _Arguments) -> Iterator[tuple[Callee, _Arguments, Expr | None]]:
    """Each callee with its share of the arguments, and its value if it is given one."""
    rest = iter(arguments)
    for callee in child.callees:
        own = tuple(itertools.islice(rest, len(callee.arguments) - callee.has_value))
        yield callee, own, next(rest) if callee.has_value else None


def _goal_penalty(model: Model) -> float:
    """The first power of ten that outweighs a thousand of the largest rewards."""
    largest = max(1, largest_reward(model))
    if not largest < build.LARGEST_EXACT_INT:
        return _PENALTY_IF_UNBOUNDED
    return -(10.0 ** math.ceil(math.log10(STEPS_IN_A_PENALTY * largest)))


def _require_shallow(hierarchy: Hierarchy) -> None:
    levels: dict[str, int] = {}
    for name, task in hierarchy.tasks.items():
        level = levels.get(name, 1)
        if level > MOST_LEVELS:
            raise InputError(f"task '{name}' lies more than {MOST_LEVELS} calls deep", task.position)
        levels.update({child.name: max(levels.get(child.name, 0), level + 1) for child in task.subtasks})
