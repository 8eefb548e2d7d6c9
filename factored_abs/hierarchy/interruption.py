"""Which tasks can be cut short from above, and in which states each one runs.

A task that ignored an ancestor's end would be solved for steps that it never takes. So a child inherits
each ending of its caller that one of its steps can bring about while leaving it unterminated, and callers
that pass on different endings get different copies. Where nothing can interrupt, nothing is copied.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace

from factored_abs.errors import Position
from factored_abs.hierarchy.graph import Ending, Option, Task, TaskGraph
from factored_abs.model import build
from factored_abs.model.expr import Expr, Op
from factored_abs.symbolic.space import StateSpace

_Site = tuple[Task, int, Option]
"""A copy of a caller, the place of a child among its children, and one option of that child."""


def with_interruptions(
    plain: TaskGraph, space: StateSpace, reachable: Expr, above: Sequence[Ending] | None = None
) -> tuple[TaskGraph, Mapping[Task, Expr]]:
    """The graph with its copies, and for each task a condition that holds whenever it runs.

    ``reachable`` holds in every state that any actions can reach, so the graph still holds after a mistake.
    ``above`` has what interrupts the root, which by default is the episode's end.
    """
    episode = [
        end for rule in plain.model.terminations for end in _parts(rule.condition, None, rule.position)
    ]
    root = replace(plain.root, interruptions=tuple(episode if above is None else above), children=[])
    running = {root: build.negate(root.ends)}
    originals = {root: plain.root}
    sites: dict[Task, list[_Site]] = {task: [] for task in plain.tasks}
    targets: dict[_Site, Task] = {}
    for task in plain.tasks:
        is_root = task is plain.root
        for copy in [root] if is_root else _copies(task, sites[task], running, reachable, space, targets):
            originals[copy] = task
            for place, call in enumerate(task.children):
                for option in call.options:
                    if isinstance(option.target, Task):
                        sites[option.target].append((copy, place, option))
    for copy, task in originals.items():
        for place, call in enumerate(task.children):
            options = (Option(o.when, targets.get((copy, place, o), o.target)) for o in call.options)
            copy.children.append(replace(call, options=tuple(options)))
    return replace(plain, tasks=tuple(originals)), running


def endings(task: Task) -> list[Ending]:
    """Every reason for which the task stops, its own first."""
    written = task.declaration.terminates
    return [*_parts(task.terminates, task.name, written.position if written else None), *task.interruptions]


def _parts(condition: Expr, task: str | None, position: Position | None) -> list[Ending]:
    parts = build.operands(condition, Op.OR)
    return [Ending(part, task, position) for part in parts if part is not build.FALSE]


def _copies(
    task: Task,
    sites: list[_Site],
    running: dict[Task, Expr],
    reachable: Expr,
    space: StateSpace,
    targets: dict[_Site, Task],
) -> list[Task]:
    """The copies that the sites need. It enters them in ``running`` and ``targets``."""
    copies: dict[frozenset[Expr], Task] = {}
    contexts: dict[Task, list[Expr]] = {}
    for site in sites:
        caller, _, option = site
        question = f"whether `{caller.name}` can call `{task.name}`"
        if space.is_possible(question, running[caller], option.when, task.available):
            inherited = _inherited(caller, (running[caller], reachable), option, task, space)
            conditions = frozenset(ending.condition for ending in inherited)
            targets[site] = copies.setdefault(conditions, replace(task, interruptions=inherited, children=[]))
            contexts.setdefault(targets[site], []).append(build.all_of((running[caller], option.throughout)))
    found = list(copies.values()) or [replace(task, children=[])]
    for site in sites:
        targets.setdefault(site, found[0])  # A call that is never made needs no copy of its own.
    for copy in found:
        running[copy] = build.all_of((build.any_of(contexts.get(copy, ())), copy.available))
    return found


def _inherited(
    caller: Task, given: tuple[Expr, ...], option: Option, task: Task, space: StateSpace
) -> tuple[Ending, ...]:
    inherited: list[Ending] = []
    stops, steps = task.terminates, option.steps
    for ending in endings(caller):
        whose = f"`{ending.task}`" if ending.task else "the episode"
        question = f"whether the end of {whose} can interrupt `{task.name}`"
        unnoticed = build.all_of((ending.condition, build.negate(stops)))
        if any(
            space.is_possible(question, *given, guard, leaf.after(unnoticed))
            for leaf, guard in steps.items()
            if not leaf.changes.isdisjoint(ending.condition.reads)
        ):
            inherited.append(ending)
            stops = build.any_of((stops, ending.condition))
    return tuple(inherited)
