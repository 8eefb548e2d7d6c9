"""Stores a mutex group as one enum variable, which says which of them is the first to hold."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from factored_abs.model import build
from factored_abs.model.expr import Draw, Expr, Type, Variable, intern, walk
from factored_abs.model.mdp import Model
from factored_abs.reductions.findings import Fact, Finding
from factored_abs.reductions.passes.rewriting import substituted
from factored_abs.reductions.reduction import Reduction
from factored_abs.symbolic.pieces import shared_nodes

NONE = "@none"
"""The first value of a group that is not exhaustive."""
_MOST_READERS = 32
"""How many of its group may read a member, on average, for the next value to be worked out case by case."""


@dataclass(frozen=True)
class MutexGroup:
    """A mutex group, and the enum variable that stores it."""

    literals: Sequence[Expr]
    """Boolean variables or their negations."""
    exhaustive: bool = False
    """Whether one of them always holds."""

    @cached_property
    def members(self) -> list[Variable]:
        return [min(literal.reads) for literal in self.literals]

    @cached_property
    def variable(self) -> Variable:
        first = self.members[0]
        columns = zip(*(member.arguments for member in self.members), strict=False)
        shared = tuple(column[0] for column in columns if len(set(column)) == 1)
        fluents = list(dict.fromkeys(member.fluent for member in self.members))
        fluent = "which-" + "-or-".join(fluents if len(fluents) <= 2 else [first.fluent, "other"])
        labels = [NONE] * (not self.exhaustive) + list(map(_label, self.literals))
        if len(set(labels)) < len(labels):
            labels = [f"{label}-{index}" for index, label in enumerate(labels)]
        type = Type("-".join([fluent, *shared, "t"]), tuple(labels))
        return Variable(fluent, shared, type=type, position=first.position)

    @cached_property
    def values(self) -> list[Expr]:
        """The value that stands for each literal."""
        return build.constants_of(self.variable.type)[not self.exhaustive :]

    def decoded(self, value: Expr) -> dict[Variable, Expr]:
        """The members, given the group's value."""
        tests = (build.equal(value, own) for own in self.values)
        return {
            member: test if literal is member else build.negate(test)
            for member, literal, test in zip(self.members, self.literals, tests, strict=True)
        }

    def encoded(self, members: Mapping[Variable, Expr]) -> Expr:
        """The group's value, given its members'. Each is read once."""
        cases = [
            (members[member] if literal is member else build.negate(members[member]), value)
            for member, literal, value in zip(self.members, self.literals, self.values, strict=True)
        ]
        cases = [case for case in cases if case[0] is not build.FALSE]
        result = cases.pop()[1] if self.exhaustive and cases else build.constant(0, self.variable.type)
        for test, value in reversed(cases):
            result = build.if_else(test, value, result)
        return result


def merged(model: Model, groups: Sequence[MutexGroup], assumptions: Sequence[Expr] = ()) -> Reduction:
    shared = {node: node for node in shared_nodes(model)}
    transitions = dict(model.transitions)
    decoding: dict[Variable, Expr] = {}
    for group in groups:
        transitions[group.variable] = _next_value(group, model.transitions, shared)
        decoding |= group.decoded(group.variable)
    return Reduction(
        model,
        substituted(replace(model, transitions=transitions), decoding),
        encoding={group.variable: group.encoded({m: m for m in group.members}) for group in groups},
        assumptions=assumptions,
        findings=[Finding(member, Fact.GROUPED, node) for member, node in decoding.items()],
    )


def _label(literal: Expr) -> str:
    """
    >>> _label(build.negate(Variable("lit", ("hall", "@red"))))
    '@not-lit-hall-red'
    """
    member = min(literal.reads)
    words = ["not"] * (literal is not member) + [member.fluent, *member.arguments]
    return "@" + "-".join(words).replace("@", "")


def _next_value(group: MutexGroup, transitions: Mapping[Variable, Expr], shared: Mapping[Expr, Expr]) -> Expr:
    """A ``switch`` on the group's value, in each case of which few members are left that can come to hold."""
    members = set(group.members)
    readers = defaultdict(list)
    for member in group.members:
        for read in transitions[member].reads & members:
            readers[read].append(member)
    if not 0 < sum(map(len, readers.values())) <= _MOST_READERS * len(members):
        return group.encoded(transitions)

    nothing = group.decoded(build.constant(-1, group.variable.type))
    # A shared node must stay one node, or its readers would no longer be correlated.
    below = {node: node for node in walk(transitions[m] for m in group.members) if node in shared}
    at_rest = build.Substitution({**below, **nothing})
    resting = {member: at_rest(transitions[member]) for member in group.members}
    options = [] if group.exhaustive else [group.encoded(resting)]
    for member in group.members:
        given = build.Substitution({**below, **nothing, member: build.negate(nothing[member])})
        options.append(
            group.encoded(resting | {other: given(transitions[other]) for other in readers[member]})
        )
    return build.select(group.variable, [_with_own_draws(option, below) for option in options])


def _with_own_draws(option: Expr, shared: Iterable[Expr]) -> Expr:
    """One case is taken at a time, so each may have its own draws. Then none of them counts as shared."""
    if not option.random:
        return option
    copies = {node: node for node in shared}
    for node in walk([option], known=copies):
        tag = replace(node.tag) if isinstance(node.tag, Draw) else node.tag
        args = tuple([copies[arg] for arg in node.args])
        copies[node] = intern(node.op, node.type, args, tag) if node.random else node
    return copies[option]
