"""Checks the ``types``, ``objects`` and ``pvariables`` sections, which give a model its vocabulary."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TypeVar

from factored_abs.frontends.rddl.checking.faults import Faults
from factored_abs.frontends.rddl.checking.selection import Selection
from factored_abs.frontends.rddl.checking.vocabulary import Vocabulary, bare
from factored_abs.frontends.rddl.parsing.blocks import FluentLine, TypeLine
from factored_abs.frontends.rddl.parsing.tokens import Word
from factored_abs.frontends.rddl.program import Fluent, Kind
from factored_abs.frontends.rddl.signatures import NUMBERS, RESERVED

Line = TypeVar("Line", TypeLine, FluentLine)


def declare(selection: Selection, faults: Faults) -> Vocabulary:
    declared = _by_name(selection.domain.lines("types"), "type", faults)
    listed = _by_name([line for block in selection.data for line in block.lines("objects")], "type", faults)
    object_types = [name for name, line in declared.items() if line.members is None]
    types = {name: _members(line, listed.get(name), faults) for name, line in declared.items()}
    fluents: dict[str, Fluent] = {}
    vocabulary = Vocabulary(types, fluents, faults)
    vocabulary.open_types = {name for name in object_types if name not in listed}
    for name, line in _by_name(selection.domain.lines("pvariables"), "fluent", faults).items():
        fluents[name] = _fluent(line, vocabulary)

    strays = [line.name for name, line in listed.items() if name not in object_types]
    for name, position in strays:
        faults.once(f"the domain has no object type '{name}'", position, name, object_types)
    if selection.instance and not strays:
        for name in (name for name in object_types if name not in listed):
            message = f"no objects of type '{name}' are listed; add objects {{ {name} : {{...}}; }};"
            faults.error(message, selection.data[0].name.position)
    return vocabulary


def _by_name(lines: Iterable[Line], noun: str, faults: Faults) -> dict[str, Line]:
    found: dict[str, Line] = {}
    for line in lines:
        name, position = line.name
        if name in found:
            faults.error(f"{noun} '{name}' is already declared at {found[name].name.position}", position)
        elif name in (NUMBERS if noun == "type" else RESERVED):
            faults.error(f"'{name}' is a reserved word and cannot name a {noun}", position)
        else:
            found[name] = line
    return found


def _members(declared: TypeLine, listed: TypeLine | None, faults: Faults) -> tuple[str, ...]:
    """Enum values are spelled with an ``@`` and objects without, however they were written."""
    is_enum = declared.members is not None
    words: tuple[Word, ...] = (listed.members if listed and not is_enum else declared.members) or ()
    if is_enum and not words:
        faults.error(f"enum type '{declared.name.text}' has no values", declared.name.position)
    labels: dict[str, None] = {}
    for text, position in words:
        label = "@" * is_enum + bare(text)
        if label in labels:
            faults.error(f"'{text}' is listed twice in type {declared.name.text}", position)
        labels[label] = None
    return tuple(labels)


def _fluent(line: FluentLine, vocabulary: Vocabulary) -> Fluent:
    (name, position), kind = line.name, Kind(line.kind.text)
    parameters = tuple(vocabulary.type(*word) for word in line.parameters)
    range = vocabulary.type(*line.range, also=NUMBERS)
    default = vocabulary.value(*line.default, name, range) if line.default else None
    if kind is Kind.ACTION and default is None:
        vocabulary.faults.error(
            f"action-fluent '{name}' needs a default: its value when it is not set", position
        )
    if vocabulary.types.get(range) == () and range not in vocabulary.open_types:
        vocabulary.faults.error(
            f"'{name}' can have no value, since type {range} is empty", line.range.position
        )
    return Fluent(position, name, kind, parameters, range, default)
