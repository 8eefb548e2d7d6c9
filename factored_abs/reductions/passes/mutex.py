"""Mutex groups: booleans of which at most one is true, so that one variable can store them.

Groundings of one fluent that agree on some arguments are tried by induction, which needs no reachable states
and so works on large models. Other groups are read off the reachable states.
"""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

from factored_abs.model import build
from factored_abs.model.expr import BOOL, Draw, Expr, Type, Variable, walk
from factored_abs.model.static.closure import restricted
from factored_abs.reductions.passes.merging import MutexGroup, merged
from factored_abs.reductions.reduction import Reduction
from factored_abs.symbolic.bdd import MOST_VALUES, Diagram, balanced
from factored_abs.symbolic.context import Context
from factored_abs.symbolic.pieces import shared_nodes
from factored_abs.symbolic.space import Constraint
from factored_abs.words import grouped

_LARGEST_GROUP = MOST_VALUES - 1
_LARGE_GROUP = 64
_NODES_FOR_A_MEMBER = 40
_EFFORT_FOR_A_GROUP = 12_000_000


def merge_groundings(context: Context) -> Reduction | None:
    groups, taken, shared = [], set[Variable](), set(shared_nodes(context.model))
    for members in _candidates(_flags(context, context.model.variables)):
        if 1 < len(members) <= _LARGEST_GROUP and taken.isdisjoint(members):
            with context.encoder.attempt(_EFFORT_FOR_A_GROUP):
                if (group := _by_induction(context, members, shared)) is not None:
                    groups.append(group)
                    taken.update(members)
    return merged(context.model, groups, list(map(_fact, groups))) if groups else None


def merge_exclusive(context: Context) -> Reduction | None:
    groups: list[MutexGroup] = []
    for part in context.reachable.parts:
        with context.encoder.attempt():
            groups += _cliques(context, part)
    return merged(context.model, groups, context.reachable_facts()) if groups else None


def _flags(context: Context, variables: Sequence[Variable]) -> list[Variable]:
    return [variable for variable in variables if variable.type is BOOL and variable not in context.protected]


def _candidates(flags: Sequence[Variable]) -> Iterator[list[Variable]]:
    """Larger groups first."""
    for groundings in grouped(flags, lambda variable: variable.fluent).values():
        places = range(len(groundings[0].arguments))
        for shared in (chosen for count in places for chosen in itertools.combinations(places, count)):
            groups = defaultdict(list)
            for variable in groundings:
                groups[tuple([variable.arguments[place] for place in shared])].append(variable)
            yield from groups.values()


def _by_induction(context: Context, members: Sequence[Variable], shared: set[Expr]) -> MutexGroup | None:
    if sum(context.model.start_values[member] is build.TRUE for member in members) > 1:
        return None
    encoder = context.encoder
    now = [encoder.truth(member) for member in members]
    starts, exclusive, some = context.starts_of(members), encoder.at_most(1, now), encoder.any(now)
    if (starts & ~exclusive).satisfiable():
        return None
    starts_with_one = not (starts & ~some).satisfiable()
    if len(members) > _LARGE_GROUP:
        context = _Numbered(context, members)
        encoder, shared = context.encoder, set(shared_nodes(context.model))
        exclusive, some = encoder.true, ~encoder.cases_of(context.number)[0]
    nodes, seen = [context.model.transitions[member] for member in members], set(shared)
    reads = [node for node in walk([*members, *nodes]) if isinstance(node, Variable)]
    before = encoder.checked(exclusive & context.stepping.on(context.scope(reads)))
    possible, certain = [], []
    for node in nodes:
        # Quantifying each member's own draws first keeps the diagrams linear in the size of the group.
        seen.update(own := list(walk([node], known=seen)))
        draws = encoder.draws(part.tag for part in own if isinstance(part.tag, Draw))
        possible.append(encoder.truth(node).exists(draws))
        certain.append(encoder.truth(node).forall(draws))
        if len(members) <= _LARGE_GROUP:
            possible[-1], certain[-1] = before & possible[-1], before & certain[-1]
        if len(possible) == 2 and (possible[0] & possible[1] & before).satisfiable():
            return None

    def either(left: Diagram | None, right: Diagram | None) -> Diagram | None:
        """``None`` once two members can come to hold together."""
        if left is None or right is None or (left & right & before).satisfiable():
            return None
        return encoder.checked(left | right)

    parts: list[Diagram | None] = [*possible]
    if (anyone := balanced(either, parts)) is None:
        return None
    surely = anyone if certain == possible else encoder.any(certain)
    return MutexGroup(members, exhaustive=starts_with_one and not (before & some & ~surely).satisfiable())


class _Numbered(Context):
    """The next values of some booleans, where at most one holds and a ``number`` says which.

    A diagram then reads a few bits, where it would read every member.
    """

    copies = 500

    def __init__(self, context: Context, members: Sequence[Variable]) -> None:
        self.number = Variable("number", type=Type("number", tuple(map(str, range(len(members) + 1)))))
        tests = (build.equal(self.number, value) for value in build.constants_of(self.number.type)[1:])
        own = replace(
            restricted(context.model, members), reward=build.ZERO, observations={}, intermediates={}
        )
        numbered = own.rewrite(build.Substitution(dict(zip(members, tests, strict=True))))
        super().__init__(numbered, frozenset(), 0)
        self.budget = context.budget
        self.budget.spend(_NODES_FOR_A_MEMBER * self.size)

    @property
    def largest(self) -> int:
        return super().largest + _NODES_FOR_A_MEMBER * len(self.model.variables)


def _fact(group: MutexGroup) -> Expr:
    return (build.equal if group.exhaustive else build.less_equal)(build.add(group.literals), build.ONE)


def _cliques(context: Context, part: Constraint) -> Iterator[MutexGroup]:
    encoder, size = context.encoder, part.diagram.node_count()
    left = _flags(context, part.variables)
    while left:
        members = [left.pop(0)]
        covered = part.diagram & encoder.truth(members[0])
        for other in left:
            encoder.spend(size // 8 + 8)
            if not (covered & encoder.truth(other)).satisfiable():
                members.append(other)
                covered |= part.diagram & encoder.truth(other)
        if members[1:]:
            left = [variable for variable in left if variable not in members]
            yield MutexGroup(members, exhaustive=covered == part.diagram)
