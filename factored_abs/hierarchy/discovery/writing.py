"""A proposal as a ``hierarchy`` block. Tasks that differ only in their objects share one declaration."""

from __future__ import annotations

import itertools
import re
import textwrap
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial

from factored_abs.hierarchy.discovery.actions import Menu
from factored_abs.hierarchy.discovery.effects import ActionEffects
from factored_abs.hierarchy.discovery.guards import Guards
from factored_abs.hierarchy.discovery.subtasks import Binding, Child, Subtask, leaves_below
from factored_abs.hierarchy.discovery.wording import (
    Call,
    Object,
    Wording,
    filled,
    parameter_names,
    template,
)
from factored_abs.hierarchy.graph import Leaf
from factored_abs.model import build
from factored_abs.model.expr import INT, Expr, Type, Variable
from factored_abs.model.hierarchy import NOOP
from factored_abs.model.mdp import Model
from factored_abs.symbolic.encoder import among
from factored_abs.words import fresh

_WIDTH = 78
_PRIZE_FOR_A_PENALTY = -0.001
"""A prize is on the scale of one step's reward, and the penalty of a ``goal`` on that of a thousand."""
_MOST_WORDS_IN_A_NAME = 6
_Family = tuple[Type, dict[int, Subtask]]
"""The tasks that bindings pick by the values of one type."""


def flat_text(model: Model, menu: Menu, comment: str) -> str:
    """The hierarchy of one task, which calls noop and every action of the menu."""
    wording = Wording(model)
    calls = wording.children([wording.action(action) for action in (*menu.basic, *menu.concurrent, {})])
    body = _plain(f"subtasks = {{ {', '.join(calls)} }};")
    return _block(model, comment, [_task(fresh("root", {*model.origin.fluents}), "", body)])


def hierarchy_text(model: Model, root: Subtask, effects: ActionEffects, guards: Guards) -> str:
    """Without guards, an action that no task calls is listed next to the most similar one that is called."""
    comment = "Proposed by factored-abs discover, for this instance and these starts."
    return _block(model, comment, _Writer(model, root, effects, guards).declarations[::-1])


class _Writer:
    def __init__(self, model: Model, root: Subtask, effects: ActionEffects, guards: Guards) -> None:
        self._wording, self._prize = Wording(model), effects.graph.goal_penalty * _PRIZE_FOR_A_PENALTY
        self._taken, self._guards, self._encoder = {NOOP, *model.origin.fluents}, guards, effects.encoder
        self._guests = {} if guards else _guests(leaves_below([root]), effects.actions)
        self._calls: dict[Subtask | Binding, Call] = {}
        self.declarations: list[str] = []
        """Children come before their callers."""
        heights: dict[Subtask | Binding, int] = {}
        _measure(root, heights)
        for height in sorted(set(heights.values())):
            level = [child for child, its_height in heights.items() if its_height == height]
            self._declare_bound([child for child in level if isinstance(child, Binding)])
            self._declare(
                [child for child in level if isinstance(child, Subtask) and child not in self._calls]
            )

    def _declare(self, tasks: Sequence[Subtask]) -> None:
        alike: dict[tuple[str, str, str], dict[Subtask, tuple[Object, ...]]] = {}
        for task in tasks:
            body, objects = template(self._body([task], partial(self._condition, task)))
            alike.setdefault((task.stem, task.purpose, body), {})[task] = objects
        declarations = []
        for (stem, purpose, body), members in alike.items():
            columns = list(zip(*members.values(), strict=True))
            used: set[str] = set()
            varying = [column for column in dict.fromkeys(columns) if len(set(column)) > 1]
            names = dict(reversed([*zip(columns, parameter_names(body), strict=True)]))
            parameters = {column: fresh(f"?{names[column]}", used) for column in varying}
            is_ambiguous = not parameters and sum(key[0] == stem for key in alike) > 1
            name = fresh(stem + self._suffix(next(iter(members))) if is_ambiguous else stem, self._taken)
            for row, task in enumerate(members):
                self._calls[task] = Call(name, tuple(column[row] for column in parameters))
            head = Call(name, tuple(f"{word} : {column[0].type}" for column, word in parameters.items()))
            words = (parameters.get(column, column[0].label) for column in columns)
            declarations.append(_task(str(head), purpose, filled(body, words)))
        self.declarations += declarations[::-1]

    def _condition(self, task: Subtask, part: Callable[[Subtask], Expr]) -> str:
        return self._wording.text(part(task))

    def _suffix(self, task: Subtask) -> str:
        """The words of a short target, to distinguish tasks that would have the same name."""
        words = re.findall("[A-Za-z0-9]+", _plain(self._wording.text(task.target)))
        return "".join(f"-{word}" for word in words) if len(words) <= _MOST_WORDS_IN_A_NAME else ""

    def _declare_bound(self, bindings: Sequence[Binding]) -> None:
        """Bindings that agree on what each value means share one task."""
        families: list[tuple[_Family, list[Binding]]] = []
        for binding in bindings:
            for (type, tasks), members in families:
                pairs = {*tasks.items(), *binding.tasks.items()}
                if (
                    type is binding.variable.type
                    and len(pairs) == len(dict(pairs))
                    and _are_alike(dict(pairs))
                ):
                    tasks.update(binding.tasks)
                    members.append(binding)
                    break
            else:
                families.append(((binding.variable.type, dict(binding.tasks)), [binding]))
        for family, members in families:
            name = self._declare_family(*family)
            for binding in members:
                self._calls[binding] = Call(name, (self._wording.text(binding.variable),))

    def _declare_family(self, type: Type, tasks: Mapping[int, Subtask]) -> str:
        def switch(part: Callable[[Subtask], Expr]) -> str:
            cases = [f"case {type.spell(v)} : {self._condition(tasks[v], part)}" for v in sorted(tasks)]
            cases += ["default : true"] * (len(tasks) < len(type.labels))
            return f"switch (?{type.name}) {{\n    " + ",\n    ".join(cases) + "\n}"

        first = next(iter(tasks.values()))
        name = fresh(first.stem, self._taken)
        for value, task in tasks.items():
            self._calls[task] = Call(name, (Object(type.name, type.spell(value)),))
        body = _plain(self._body([*tasks.values()], switch))
        self.declarations.append(_task(f"{name}(?{type.name} : {type.name})", first.purpose, body))
        return name

    def _body(self, tasks: Sequence[Subtask], say: Callable[[Callable[[Subtask], Expr]], str]) -> str:
        """The lines that some tasks with the same children share. ``say`` words a condition of theirs."""
        calls = [call for child in tasks[0].children for call in self._called(child)]
        calls = self._counting(calls, tasks[0].children) or [Call(NOOP)]
        children = self._wording.children(calls)
        if any(" if (" in child for child in children):
            lines = ["subtasks = {", ",\n".join(f"    {child}" for child in children), "};"]
        else:
            lines = [f"subtasks = {{ {', '.join(children)} }};"]
        if any(task.terminates is not build.FALSE for task in tasks):
            lines.append(f"terminates = {say(lambda task: task.terminates)};")
        if any(task.may_dawdle for task in tasks):
            lines.append(f"pseudo-reward = {self._prize:g} * ({say(lambda task: task.target)});")
        elif any(task.may_fail for task in tasks):
            lines.append(f"goal = {say(lambda task: task.target)};")
        return "\n".join(lines)

    def _called(self, child: Child) -> list[Call]:
        if not isinstance(child, Leaf):
            return [self._calls[child]]
        guards = {leaf: self._guards.get(leaf, build.TRUE) for leaf in (child, *self._guests.get(child, ()))}
        return [
            self._wording.guarded(self._wording.action(leaf.action), guard)
            for leaf, guard in guards.items()
            if guard is not build.FALSE
        ]

    def _counting(self, calls: Sequence[Call], children: Sequence[Child]) -> list[Call]:
        """The calls, with one for all those that pass a task the value that a counter has."""
        counted: dict[tuple[Call, Variable], dict[Call, int]] = {}
        for child in children:
            if isinstance(child, Subtask) and child.count:
                (counter, value), call = child.count, self._calls[child]
                name = self._wording.text(counter)
                passing = tuple(name if a == Object(INT.name, str(value)) else a for a in call.arguments)
                counted.setdefault((call._replace(arguments=passing), counter), {})[call] = value
        shared: dict[Call, Call] = {}
        for (passing_call, counter), members in counted.items():
            if len(members) > 1:
                within = among(counter, sorted(members.values()), self._encoder.values(counter) or ())
                shared |= dict.fromkeys(members, self._wording.guarded(passing_call, within))
        return [shared.get(call, call) for call in calls]


def _are_alike(tasks: Mapping[int, Subtask]) -> bool:
    return len({task.children for task in tasks.values()}) == 1


def _measure(child: Child, heights: dict[Subtask | Binding, int]) -> int:
    """How many levels of tasks lie at and below a child. A binding is level with its tasks."""
    if isinstance(child, Leaf):
        return 0
    if child not in heights:
        heights[child] = max(_measure(c, heights) for c in child.children) + isinstance(child, Subtask)
    return heights[child]


def _guests(called: Sequence[Leaf], actions: Sequence[Leaf]) -> dict[Leaf, list[Leaf]]:
    def likeness(guest: Leaf, host: Leaf) -> int:
        pairs = itertools.product(guest.action, host.action)
        return sum(
            1 + sum(map(str.__eq__, a.arguments, b.arguments)) for a, b in pairs if a.fluent == b.fluent
        )

    guests: dict[Leaf, list[Leaf]] = {}
    for guest in itertools.filterfalse(set(called).__contains__, actions):
        scores = [likeness(guest, host) for host in called]
        guests.setdefault(called[scores.index(max(scores))], []).append(guest)
    return guests


def _plain(text: str) -> str:
    return filled(text, (found.label for found in template(text)[1]))


def _task(head: str, purpose: str, body: str) -> str:
    lines = [*_comment(purpose, 1), f"    task {head} {{", *_wrapped(body.split("\n"), 2), "    };"]
    return "\n".join(lines)


def _block(model: Model, comment: str, tasks: Sequence[str]) -> str:
    if model.starts.given is None:
        starts = _comment("With no starts given here, runs begin in the instance's init-state.", 1)
    else:
        condition = Wording(model).text(model.starts.given)
        starts = _wrapped([f"starts = {_plain(condition)};"], 1)
    head = [*_comment(comment, 0), "hierarchy discovered {", f"    domain = {model.domain};", *starts]
    return "\n".join([*head, "", *tasks, "}", ""])


def _comment(text: str, depth: int) -> list[str]:
    margin = "    " * depth + "// "
    return textwrap.wrap(
        text.replace("`", ""), _WIDTH, initial_indent=margin, subsequent_indent=margin, break_on_hyphens=False
    )


def _wrapped(lines: Iterable[str], depth: int) -> list[str]:
    margin = "    " * depth
    pieces = []
    for line in lines:
        hanging = margin + " " * (4 + len(line) - len(line.lstrip()))
        pieces += textwrap.wrap(
            line,
            _WIDTH,
            initial_indent=margin,
            subsequent_indent=hanging,
            break_long_words=False,
            break_on_hyphens=False,
        )
    return pieces
