"""From a ``hierarchy`` block to ground tasks and leaves, before interruption is taken into account.

A binding exists if a caller produces it in a legal state where that caller is not terminated.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Mapping, Sequence

from factored_abs.errors import InputError
from factored_abs.hierarchy.graph import Call, Leaf, Option, Task, TaskGraph
from factored_abs.limits import checkpoint
from factored_abs.model import build
from factored_abs.model.display import show
from factored_abs.model.expr import Expr, Op, Variable
from factored_abs.model.hierarchy import NOOP, Bindings, Formula, Hierarchy, Subtask
from factored_abs.model.hierarchy import Task as DeclaredTask
from factored_abs.model.intervals import Intervals, declared_interval
from factored_abs.model.mdp import Model, Rule
from factored_abs.model.validity import inexact_integer, may_overflow, tabulator
from factored_abs.model.values import ground_name
from factored_abs.symbolic.space import StateSpace

MOST_LEVELS = 50
MOST_CALLS = 100_000
STEPS_IN_A_PENALTY = 1000
_PENALTY_IF_UNBOUNDED = -1e6
_Labels = tuple[str, ...]


def ground_tasks(model: Model, space: StateSpace) -> TaskGraph:
    hierarchy = model.origin.hierarchy
    if hierarchy is None and model.written.origin.hierarchy:
        raise InputError("a subtask has no hierarchy of its own; pass the model that it came from")
    if hierarchy is None:
        raise InputError(
            f"domain '{model.domain}' has no hierarchy; add a file with a 'hierarchy' block, "
            "or let 'discover' propose one"
        )
    _require_shallow(hierarchy)
    return _Grounding(model, hierarchy, space).graph()


def ground_leaf(
    name: str, action: Mapping[Variable, float], model: Model, space: StateSpace | None = None
) -> Leaf:
    """The leaf that sets some action variables, and leaves the others at their defaults."""
    alone = model.rewrite(model.taking(action))
    roots = [*alone.outputs, *(rule.condition for rule in alone.preconditions)]
    return Leaf(name, action, alone.rewrite(space.simplifier(roots)) if space else alone)


def largest_reward(model: Model) -> float:
    """A bound on the size of one step's reward."""
    intervals = Intervals({v: declared_interval(model, v) for v in model.reward.reads})
    return float(max(abs(end.tag) for end in intervals(model.reward)))


class _Grounding:
    def __init__(self, model: Model, hierarchy: Hierarchy, space: StateSpace) -> None:
        self._model, self._hierarchy, self._space = model, hierarchy, space
        self._tasks: dict[str, dict[_Labels, Task]] = {name: {} for name in hierarchy.tasks}
        self._leaves: dict[str, Leaf] = {}
        self._actions = {action.name: action for action in model.actions}
        self._penalty, self._calls = _goal_penalty(model), 0

    def graph(self) -> TaskGraph:
        self._task(next(iter(self._tasks)), ())
        tasks: list[Task] = []
        for bindings in self._tasks.values():  # Callers come first, so all bindings are known by then.
            for task in bindings.values():
                task.children.extend(
                    c for child in task.declaration.subtasks for c in self._expand(task, child)
                )
                tasks.append(task)
        leaves = sorted(self._leaves.values(), key=lambda leaf: [action.index for action in leaf.action])
        return TaskGraph(self._model, tuple(tasks), tuple(leaves), self._penalty)

    def _scope(self, declaration: DeclaredTask, labels: _Labels) -> Bindings:
        bound = zip(declaration.parameters.items(), labels, strict=True)
        return {name: build.constant(type.labels.index(label), type) for (name, type), label in bound}

    def _expression(self, formula: Formula, scope: Bindings) -> Expr:
        ground = self._model.own(formula.ground(scope), formula.position)
        if may_overflow(self._model, [ground]):
            ground = tabulator(self._model)(ground)
            if may_overflow(self._model, [ground]):
                raise inexact_integer(Rule(ground, formula.position), "within the ranges of its variables")
        return self._space.simplifier([ground])(ground)

    def _task(self, name: str, labels: _Labels) -> Task:
        if labels not in self._tasks[name]:
            declared = self._hierarchy.tasks[name]
            scope = self._scope(declared, labels)
            terminates, goal, score = (
                self._expression(node, scope) if node else None
                for node in (declared.terminates, declared.goal, declared.pseudo_reward)
            )
            if goal:
                score = build.if_else(goal, build.ZERO, build.constant(self._penalty))
            if score is None or (score.op is Op.CONSTANT and score.tag == 0):
                score = build.ZERO
            self._tasks[name][labels] = Task(declared, labels, terminates or build.FALSE, score)
        return self._tasks[name][labels]

    def _leaf(self, child: Subtask, labels: _Labels) -> Leaf:
        name, model = ground_name(child.name, labels), self._model
        if name not in self._leaves:
            checkpoint("grounding the hierarchy")
            if child.name != NOOP and name not in self._actions:
                fault = f"the reduced model does not have the action '{name}'"
                raise InputError(f"{fault}; use the model as written", child.position)
            chosen = [] if child.name == NOOP else [self._actions[name]]
            action = {variable: 1 - variable.default for variable in chosen}
            self._leaves[name] = ground_leaf(name, action, model, self._space)
        return self._leaves[name]

    def _expand(self, caller: Task, child: Subtask) -> list[Call]:
        """One call, or one for each choice of objects for the stars."""
        scope, types = self._scope(caller.declaration, caller.arguments), child.types
        choices = [
            [self._expression(argument, scope)] if argument else build.constants_of(type)
            for argument, type in zip(child.arguments, types, strict=True)
        ]
        self._charge(math.prod(map(len, choices)), child)
        return [self._call(caller, child, arguments) for arguments in itertools.product(*choices)]

    def _call(self, caller: Task, child: Subtask, arguments: Sequence[Expr]) -> Call:
        name = ground_name(child.name, tuple(show(argument, self._model) for argument in arguments))
        question = f"which arguments `{caller.name}` can give to `{name}`"
        bindings: list[tuple[_Labels, Expr]] = [((), build.TRUE)]
        for argument in arguments:
            values = [argument] if argument.op is Op.CONSTANT else build.constants_of(argument.type)
            self._charge(len(bindings) * (len(values) - 1), child)
            longer = (
                ((*labels, repr(value)), build.all_of((when, build.equal(argument, value))))
                for labels, when in bindings
                for value in values
            )
            bindings = [
                pair for pair in longer if self._space.is_possible(question, caller.available, pair[1])
            ]
        if not arguments and not self._space.is_possible(question, caller.available):
            bindings = []
        is_task = child.name in self._tasks
        options = (
            Option(when, self._task(child.name, labels) if is_task else self._leaf(child, labels))
            for labels, when in bindings
        )
        return Call(name, child, tuple(options))

    def _charge(self, calls: int, child: Subtask) -> None:
        self._calls += calls
        if self._calls > MOST_CALLS:
            raise InputError(
                f"this gives the hierarchy more than {MOST_CALLS:,} ground calls", child.position
            )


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
