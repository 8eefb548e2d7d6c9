"""Ground conditions and calls as RDDL, with their objects marked so that they can become parameters."""

from __future__ import annotations

import math
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from factored_abs.model import build
from factored_abs.model.display import Printer
from factored_abs.model.expr import BOOL, INT, Expr, Op, Type, Variable, walk
from factored_abs.model.hierarchy import joint_name
from factored_abs.model.mdp import Model
from factored_abs.words import fresh

_MARK = re.compile("<<([^ ]+) ([^ ]+?)>>")
_QUANTIFIERS = {Op.AND: "forall", Op.OR: "exists", Op.ADD: "sum"}
_STAR = "*"


class Object(NamedTuple):
    type: str
    label: str

    def __str__(self) -> str:
        return _STAR if self.label == _STAR else f"<<{self.type} {self.label}>>"


class Call(NamedTuple):
    name: str
    arguments: tuple[Object | str, ...] = ()
    tail: str = ""
    """Its value and its condition."""

    def __str__(self) -> str:
        arguments = f"({', '.join(map(str, self.arguments))})" if self.arguments else ""
        return f"{self.name}{arguments}{self.tail}"


def template(text: str) -> tuple[str, tuple[Object, ...]]:
    """The text with only the type left of each marked object, and those objects."""
    objects = tuple(Object(*found) for found in _MARK.findall(text))
    return _MARK.sub(r"<<\1 _>>", text), objects


def filled(text: str, words: Iterable[str]) -> str:
    """The text with these words for its marked objects."""
    remaining = iter(words)
    return _MARK.sub(lambda _: next(remaining), text)


def parameter_names(text: str) -> list[str]:
    """What to call each marked object of a text: its type or, for an int, the variable before it."""
    return [
        (re.findall(r"[A-Za-z][\w-]*", _MARK.sub("", text[: mark.start()])) or ["n"])[-1]
        if mark[1] == INT.name
        else mark[1]
        for mark in _MARK.finditer(text)
    ]


class Wording(Printer):
    def __init__(self, model: Model) -> None:
        self._sizes = {type.name: len(type.labels) for type in model.origin.types}
        self.names: dict[Expr, str] = {}

    def value(self, type: Type, number: float) -> str:
        return (
            str(Object(type.name, type.spell(number))) if type.labels or type is INT else type.spell(number)
        )

    def text(self, condition: Expr) -> str:
        for node in walk([condition], known=self.names):
            if isinstance(node, Variable):
                self.names[node] = str(self.call(node))
            elif node.op in _QUANTIFIERS and (quantified := self._quantified(node)):
                self.names[node] = quantified
        return self.names.get(condition) or "".join(self.words(condition))

    def call(self, variable: Variable) -> Call:
        types = [type.name for type in variable.parameters]
        return Call(variable.fluent, tuple(map(Object, types, variable.arguments)))

    def action(self, action: Mapping[Variable, float]) -> Call:
        parts = [
            self.call(variable)._replace(
                tail=f" = {self.value(variable.type, value)}" * (variable.type is not BOOL)
            )
            for variable, value in action.items()
        ]
        return parts[0] if len(parts) == 1 else Call(joint_name([str(part) for part in parts]))

    def guarded(self, call: Call, condition: Expr) -> Call:
        return (
            call
            if condition is build.TRUE
            else call._replace(tail=f"{call.tail} if ({self.text(condition)})")
        )

    def children(self, calls: Sequence[Call]) -> list[str]:
        """The calls, with a ``*`` or an ``each_`` for those that are alike and have every object."""
        alike: dict[str, dict[Call, tuple[Object, ...]]] = {}
        for call in (starred := self.starred(calls)):
            text, objects = template(str(call))
            alike.setdefault(text, {})[call] = objects
        written = {call: str(call) for call in starred}
        for text, members in alike.items():
            columns = list(zip(*members.values(), strict=True))
            varying = [column for column in dict.fromkeys(columns) if len(set(column)) > 1]
            if varying and len(members) == math.prod(self._size(column[0]) for column in varying):
                used: set[str] = set()
                names = {column: fresh(f"?this-{column[0].type}", used) for column in varying}
                each = ", ".join(f"{name} : {column[0].type}" for column, name in names.items())
                body = filled(text, (names.get(column, str(column[0])) for column in columns))
                written |= dict.fromkeys(members, f"each_{{{each}}} {body}")
        return list(dict.fromkeys(written.values()))

    def starred(self, calls: Sequence[Call]) -> list[Call]:
        """The calls, with one ``*`` for those that differ in one place and have every object there."""
        found = list(dict.fromkeys(calls))
        for place in reversed(range(max((len(call.arguments) for call in found), default=0))):
            groups: dict[Call, list[Call]] = {}
            for call in found:
                groups.setdefault(_with_star(call, place), []).append(call)
            found = [
                call
                for star, group in groups.items()
                for call in (
                    [star] if len(group) > 1 and len(group) == self._size(star.arguments[place]) else group
                )
            ]
        return found

    def _size(self, argument: Object | str) -> int:
        return self._sizes.get(argument.type, 0) if isinstance(argument, Object) else 0

    def _quantified(self, node: Expr) -> str | None:
        """A conjunction, disjunction or sum of one fluent over whole types, as a quantifier."""
        parts = node.args if node.op is Op.ADD else build.operands(node, node.op)
        negated = all(part.op is Op.NOT for part in parts)
        atoms = [part.args[0] if negated else part for part in parts]
        calls = [self.call(atom) for atom in atoms if isinstance(atom, Variable) and atom.type is BOOL]
        if len(set(calls)) < max(len(atoms), 3) or len(stars := self.starred(calls)) > 1:
            return None
        bound = {
            place: argument.type
            for place, argument in enumerate(stars[0].arguments)
            if isinstance(argument, Object) and argument.label == _STAR
        }
        names = {place: "?" + "ijklmn"[number % 6] * (1 + number // 6) for number, place in enumerate(bound)}
        body = Call(stars[0].name, tuple(names.get(place, a) for place, a in enumerate(stars[0].arguments)))
        bindings = ", ".join(f"{names[place]} : {type}" for place, type in bound.items())
        return f"[{_QUANTIFIERS[node.op]}_{{{bindings}}} {'~' * negated}{body}]"


def _with_star(call: Call, place: int) -> Call:
    arguments = (
        Object(argument.type, _STAR) if index == place and isinstance(argument, Object) else argument
        for index, argument in enumerate(call.arguments)
    )
    return call._replace(arguments=tuple(arguments))
