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
"""A next value is worked out case by case only if the cases are at most this many times its size."""
_LONGEST_CHAIN = 128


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
        return self.first(self.literals_given(members))

    def literals_given(self, members: Mapping[Variable, Expr]) -> dict[int, Expr]:
        return {
            place: members[member] if literal is member else build.negate(members[member])
            for place, (member, literal) in enumerate(zip(self.members, self.literals, strict=True))
        }

    def first(self, literals: Mapping[int, Expr]) -> Expr:
        """The group's value, given its literals by their places. One that is missing is false."""
        cases = [(test, self.values[i]) for i, test in sorted(literals.items()) if test is not build.FALSE]
        if len(cases) > _LONGEST_CHAIN:
            # Each link of a chain would have as many cases as there are links after it.
            values = build.constants_of(self.variable.type)[::-1]
            ranks = [build.multiply([build.constant(len(values) - v.tag), test]) for test, v in cases]
            return build.select(build.extreme("max", ranks), [values[-1], *values])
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
    nothing = group.decoded(build.constant(-1, group.variable.type))
    # A shared node must stay one node, or its readers would no longer be correlated.
    below = {node: node for node in walk(transitions[m] for m in group.members) if node in shared}
    at_rest = build.Substitution({**below, **nothing})
    literals = group.literals_given(transitions)
    resting = {place: rest for place, node in literals.items() if (rest := at_rest(node)) is not build.FALSE}
    affected = _readers(group.members, list(walk(literals.values(), known=below)))
    if len(resting) > _MOST_READERS or affected is None or not any(affected.values()):
        return group.encoded(transitions)

    places = defaultdict(list)
    for place, node in literals.items():
        places[node].append(place)
    options = [] if group.exhaustive else [group.first(resting)]
    for member in group.members:
        given: dict[Expr, Expr] = {member: build.negate(nothing[member])}
        for node in affected[member][1:]:
            given[node] = build.rebuild(node, [given.get(arg) or at_rest(arg) for arg in node.args])
        options.append(
            group.first(resting | {place: given[node] for node in given for place in places[node]})
        )
    return build.select(group.variable, [_with_own_draws(option, below) for option in options])


def _readers(members: Sequence[Variable], nodes: Sequence[Expr]) -> dict[Variable, list[Expr]] | None:
    """For each member, the nodes at or above it in their order. ``None`` if they are too many."""
    order, parents = {node: place for place, node in enumerate(nodes)}, defaultdict(list)
    for node in nodes:
        for arg in node.args:
            parents[arg].append(node)
    found, left = {}, _MOST_READERS * sum(len(node.args) for node in nodes)
    for member in members:
        above: set[Expr] = {member} if member in order else set()
        pending = list(above)
        for node in pending:
            pending += (fresh := {*parents[node]} - above)
            above |= fresh
        if (left := left - sum(len(node.args) for node in above)) < 0:
            return None
        found[member] = sorted(above, key=order.__getitem__)
    return found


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
