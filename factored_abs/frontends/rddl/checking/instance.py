"""Checks an instance: its non-fluents, initial state, horizon, discount and limit on actions."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterable
from numbers import Real
from typing import NamedTuple

from factored_abs.errors import InputError, Position
from factored_abs.frontends.rddl.checking.faults import Faults
from factored_abs.frontends.rddl.checking.vocabulary import UNKNOWN, Vocabulary, bare
from factored_abs.frontends.rddl.checking.wording import wrong_arity
from factored_abs.frontends.rddl.parsing import tokens
from factored_abs.frontends.rddl.parsing.blocks import Block, FactLine
from factored_abs.frontends.rddl.program import Fluent, Kind
from factored_abs.frontends.rddl.syntax import Expression
from factored_abs.model.values import Value, ground_name

Facts = dict[str, dict[tuple[str, ...], Value]]


def check_facts(lines: Iterable[FactLine], kind: Kind, vocabulary: Vocabulary) -> Facts:
    """The values that these lines give to fluents of one kind. Lines may repeat, but not disagree."""
    facts: Facts = {}
    fluents = {name: fluent for name, fluent in vocabulary.fluents.items() if fluent.kind is kind}
    for line in lines:
        name = line.match["name"]
        if name not in fluents:
            other = vocabulary.fluents.get(name)
            message = (
                f"'{name}' is declared {other.kind}, not {kind}" if other else f"unknown {kind} '{name}'"
            )
            vocabulary.faults.once(message, line.position(), name, () if other else fluents)
        elif (arguments := _arguments(line, fluents[name], vocabulary)) is not None:
            value = _value(line, fluents[name], vocabulary)
            earlier = facts.setdefault(name, {}).setdefault(arguments, value)
            if earlier != value:
                message = f"'{ground_name(name, arguments)}' was already given another value"
                vocabulary.faults.error(message, line.position())
    return facts


def _arguments(line: FactLine, fluent: Fluent, vocabulary: Vocabulary) -> tuple[str, ...] | None:
    words = line.arguments()
    if len(words) != len(fluent.parameters):
        vocabulary.faults.once(wrong_arity(fluent.name, fluent.parameters, len(words)), line.position())
        return None
    return tuple(
        vocabulary.members.get(type, {}).get(bare(word))
        or vocabulary.member(word, type, line.argument_position(index))
        for index, (word, type) in enumerate(zip(words, fluent.parameters, strict=True))
    )


def _value(line: FactLine, fluent: Fluent, vocabulary: Vocabulary) -> Value:
    text, negated = line.match["value"], line.match["negated"]
    if text and negated:
        vocabulary.faults.error(f"'~{fluent.name}' already says false, so it takes no value", line.position())
    if text:
        return vocabulary.value(text, line.position("value"), fluent.name, fluent.range)
    if fluent.range not in ("bool", UNKNOWN):
        vocabulary.faults.once(f"'{fluent.name}' is {fluent.range}, so it needs '= VALUE'", line.position())
    return not negated


def require_values(facts: Facts, kind: Kind, vocabulary: Vocabulary, position: Position) -> None:
    """A fluent without a default needs a value for each choice of objects."""
    for name, fluent in vocabulary.fluents.items():
        if fluent.kind is kind and fluent.default is None:
            groundings = itertools.product(*(vocabulary.types[type] for type in fluent.parameters))
            missing = next((objects for objects in groundings if objects not in facts.get(name, {})), None)
            if missing is not None:
                message = f"'{ground_name(name, missing)}' is given no value, and '{name}' has no default"
                vocabulary.faults.error(message, position)


class Setting(NamedTuple):
    """A numeric setting of an instance, such as its horizon."""

    name: str
    wanted: str
    allows: Callable[[float], bool]
    default: float
    """The value for a domain alone."""
    required: bool = True

    def read(self, instance: Block | None, override: float | None, faults: Faults) -> float:
        """The override, or else what the instance says."""
        word = instance and instance.setting(self.name)
        if override is not None:
            value, text, position = override, str(override), None
        elif isinstance(word, Expression):  # horizon = terminate-when (...)
            return math.inf
        elif word:
            text, position = word
            value = tokens.constant(text, position) if tokens.is_constant(text) else math.nan
        else:
            if instance and self.required:
                faults.error(f"instance '{instance.name.text}' has no '{self.name}'", instance.name.position)
            return self.default
        if not isinstance(value, bool) and self.allows(value):
            return value
        faults.error(f"the {self.name} must be {self.wanted}, not '{text}'", position)
        return self.default

    def checked(self, value: object, position: Position | None = None) -> float:
        """A value that was given in Python."""
        if isinstance(value, Real) and not isinstance(value, bool) and self.allows(float(value)):
            return float(value)
        raise InputError(f"the {self.name} must be {self.wanted}, not {value!r}", position)


def finite(count: float) -> int | None:
    return None if count == math.inf else int(count)


def _is_count(value: float) -> bool:
    return value == math.inf or (0 <= value < tokens.LARGEST_INT and value == int(value))


def _is_horizon(steps: float) -> bool:
    return steps == math.inf or (1 <= steps <= LONGEST_HORIZON and _is_count(steps))


LONGEST_HORIZON = 10_000_000
HORIZON = Setting(
    "horizon", f"a whole number from 1 to {LONGEST_HORIZON:,}, or pos-inf", _is_horizon, math.inf
)
DISCOUNT = Setting("discount", "between 0 and 1", lambda value: 0 <= value <= 1, 1.0)
MAX_ACTIONS = Setting("max-nondef-actions", "a whole number or pos-inf", _is_count, math.inf, required=False)
