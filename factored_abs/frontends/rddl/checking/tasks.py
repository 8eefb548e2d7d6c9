"""Checks a ``hierarchy`` block: its calls, its conditions, and that its tasks form a graph with one root."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from graphlib import CycleError, TopologicalSorter

from factored_abs.frontends.rddl.checking.checker import Checker
from factored_abs.frontends.rddl.checking.faults import Faults, suggestion
from factored_abs.frontends.rddl.checking.scope import Scope, of_state
from factored_abs.frontends.rddl.checking.vocabulary import UNKNOWN
from factored_abs.frontends.rddl.parsing.blocks import Block
from factored_abs.frontends.rddl.program import Callee, Hierarchy, Kind, Subtask, Task
from factored_abs.frontends.rddl.syntax import Binding, Expression
from factored_abs.model.hierarchy import NOOP

Children = Mapping[str, Sequence[str]]
"""The parameter types of all that a task may call."""


def check_hierarchy(block: Block, checker: Checker) -> Hierarchy:
    faults, vocabulary = checker.faults, checker.vocabulary
    actions = {name: f.parameters for name, f in vocabulary.fluents.items() if f.kind is Kind.ACTION}
    children: dict[str, Sequence[str]] = {NOOP: (), **actions}
    declared: dict[str, Block] = {}
    known = {"int", *vocabulary.types}
    for task in block.tasks:
        name, position = task.name
        if name in children:
            faults.error(f"'{name}' already names {'a task' if name in declared else 'an action'}", position)
        else:
            declared[name] = task
            children[name] = [p.type if p.type in known else UNKNOWN for p in task.parameters]
    if not block.tasks:
        faults.error(f"hierarchy '{block.name.text}' has no task", block.name.position)
    tasks = {name: _task(task, children, checker) for name, task in declared.items()}
    if len(declared) == len(block.tasks) and all(
        c.name in children for t in tasks.values() for c in _callees(t)
    ):
        tasks = _from_root(tasks, faults)
    return Hierarchy(block.name.position, block.name.text, tasks)


def _task(block: Block, children: Children, checker: Checker) -> Task:
    name, position = block.name
    scope = _parameters(block.parameters, checker)

    def formula(word: str, type: str) -> Expression | None:
        node = block.setting(word)
        return checker.check(node, type, replace(scope, reader=f"'{word}'")) if node else None

    subtasks = tuple(_subtask(child, children, scope, checker) for child in block.setting("subtasks") or ())
    if not subtasks:
        checker.faults.error(f"task '{name}' has no subtasks", position)
    goal, pseudo_reward = formula("goal", "bool"), formula("pseudo-reward", "real")
    if goal and pseudo_reward:
        checker.faults.error(f"task '{name}' may have a 'goal' or a 'pseudo-reward', but not both", position)
    return Task(
        position, name, block.parameters, subtasks, formula("terminates", "bool"), goal, pseudo_reward
    )


def _parameters(bindings: Sequence[Binding], checker: Checker) -> Scope:
    """Unlike a quantifier, a task may take an int."""
    names = [binding.parameter for binding in bindings]
    counters = {b.parameter: "int" for b in bindings if b.type == "int" and names.count(b.parameter) == 1}
    others = (binding for binding in bindings if binding.parameter not in counters)
    return checker.bind(others, replace(of_state("a task"), parameters=counters))


def _subtask(child: Subtask, children: Children, scope: Scope, checker: Checker) -> Subtask:
    scope, fluents = checker.bind(child.each, scope), checker.vocabulary.fluents
    for callee in child.callees if len(child.callees) > 1 else ():
        if callee.name in children and callee.name not in fluents:
            message = f"a joint action holds action fluents only, and '{callee.name}' is not one"
            checker.faults.error(message, callee.position)
    callees = tuple(_callee(callee, children, scope, checker) for callee in child.callees)
    guard = replace(scope, reader="the condition of a child")
    condition = child.condition and checker.check(child.condition, "bool", guard)
    return replace(child, callees=callees, condition=condition)


def _callee(callee: Callee, children: Children, scope: Scope, checker: Checker) -> Callee:
    name, fluent = callee.name, checker.vocabulary.fluents.get(callee.name)
    error = partial(checker.faults.error, position=callee.position)
    if name not in children:
        advice = f"; it is declared {fluent.kind}" if fluent else suggestion(name, children)
        error(f"'{name}' is neither a task nor an action{advice}")
        return callee
    range = fluent.range if fluent and fluent.kind is Kind.ACTION else None
    if range == "real":
        error(f"only an action of a finite type can be a subtask, but '{name}' is real")
    elif range is None and callee.value:
        error(f"only an action fluent takes a value, and '{name}' is not one")
    elif range not in (None, "bool", UNKNOWN) and not callee.value:
        error(f"the action '{name}' is {range}, so it needs a value: write '= VALUE', or '= *' for each one")
    types = checker.arity(name, children[name], len(callee.arguments), callee.position)
    arguments = []
    for number, (argument, type) in enumerate(zip(callee.arguments, types, strict=True), start=1):
        place = f"argument {number} of '{name}'"
        if argument is None and type == "int":
            error(f"{place} is an int, so it cannot be '*'")
        arguments.append(argument and checker.check(argument, type, scope, place))
    value = (v and checker.check(v, range or UNKNOWN, scope, f"the value of '{name}'") for v in callee.value)
    return replace(callee, arguments=tuple(arguments), value=tuple(value))


def _callees(task: Task) -> list[Callee]:
    return [callee for child in task.subtasks for callee in child.callees]


def _from_root(tasks: dict[str, Task], faults: Faults) -> dict[str, Task]:
    """The tasks with callers first."""
    callers: dict[str, list[str]] = {name: [] for name in tasks}
    for task in tasks.values():
        for child in (child for child in _callees(task) if child.name in tasks):
            callers[child.name].append(task.name)
    try:
        order = list(TopologicalSorter(callers).static_order())
    except CycleError as error:
        cycle = error.args[1]
        call = next(child for child in _callees(tasks[cycle[-2]]) if child.name == cycle[0])
        faults.error(f"task '{cycle[0]}' calls itself, in a cycle: {' calls '.join(cycle)}", call.position)
        return tasks
    roots = [task for name, task in tasks.items() if not callers[name]]
    for task in roots[1:]:
        faults.error(
            f"no task calls '{task.name}', so it is a second root beside '{roots[0].name}'", task.position
        )
    if len(roots) == 1 and roots[0].parameters:
        faults.error(f"the root task '{roots[0].name}' has no caller, so no parameters", roots[0].position)
    return {name: tasks[name] for name in order}
