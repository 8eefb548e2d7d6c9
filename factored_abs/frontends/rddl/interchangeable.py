"""Finds the objects that a program cannot tell apart.

RDDL speaks of objects through quantifiers, so swapping two of them maps the model onto itself unless an
expression names one, a tie is broken by their order, or the swap changes a non-fluent.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

from factored_abs.frontends.rddl.program import Kind, Program
from factored_abs.frontends.rddl.syntax import Aggregate, Discrete, Expression, Label, Switch, subexpressions
from factored_abs.model.values import Value

MOST_OBJECTS = 512
"""Of one type; they are compared in pairs."""

_Fact = tuple[str, tuple[str, ...]]


def interchangeable(program: Program) -> Iterator[Sequence[str]]:
    """The sets of two or more objects that may be permuted freely."""
    roots = [
        *(definition.body for definition in program.definitions.values()),
        program.reward,
        *program.preconditions,
        *program.invariants,
        *program.terminations,
    ]
    nodes = [node for root in roots for node in subexpressions(root)]
    named = {label.name for node in nodes for label in _labels(node)}
    ordered = {
        node.bindings[0].type
        for node in nodes
        if isinstance(node, Aggregate) and node.operator in ("argmin", "argmax")
    }
    stored = {f.range for f in program.fluents.values() if f.kind not in (Kind.INTERMEDIATE, Kind.DERIVED)}
    # An object of a subtype belongs to several types, and a swap within one of them would miss the others.
    related = {*program.supertypes, *program.supertypes.values()}
    for type, objects in program.types.items():
        if type not in ordered | stored | related and len(objects) <= MOST_OBJECTS:
            classes = _classes(program, type, [name for name in objects if name not in named])
            yield from (members for members in classes if len(members) > 1)


def _labels(node: Expression) -> list[Label]:
    """The objects that the node itself names."""
    match node:
        case Label():
            return [node]
        case Switch(cases=listed) | Discrete(probabilities=listed):
            return [label for label, _ in listed]
    return []


def _classes(program: Program, type: str, objects: Sequence[str]) -> list[list[str]]:
    facts: dict[str, dict[_Fact, Value]] = defaultdict(dict)
    for name, table in program.facts.items():
        fluent = program.fluents[name]
        if fluent.kind is Kind.NON_FLUENT and type in fluent.parameters:
            for arguments, value in table.items():
                for argument in arguments if value != fluent.default else ():
                    facts[argument][name, arguments] = value

    def alike(one: str, other: str) -> bool:
        swap: Mapping[str, str] = {one: other, other: one}
        return len(facts[one]) == len(facts[other]) and all(
            facts[other].get((name, tuple(swap.get(a, a) for a in arguments))) == value
            for (name, arguments), value in facts[one].items()
        )

    # Swaps that keep the facts generate a group, so being alike is an equivalence.
    classes: list[list[str]] = []
    for name in objects:
        home = next((members for members in classes if alike(members[0], name)), None)
        if home is None:
            classes.append([name])
        else:
            home.append(name)
    return classes
