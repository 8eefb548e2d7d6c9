"""Mutex groups: booleans of which at most one is true, so that one variable can store them.

Groundings of one fluent that agree on some arguments are tried by induction, which needs no reachable states
and so works on large models. Other groups are read off the reachable states.
"""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Iterator, Sequence

from factored_abs.model import build
from factored_abs.model.expr import BOOL, Draw, Expr, Variable, walk
from factored_abs.reductions.passes.merging import MutexGroup, merged
from factored_abs.reductions.reduction import Reduction
from factored_abs.symbolic.context import Context
from factored_abs.symbolic.pieces import shared_nodes
from factored_abs.symbolic.space import Constraint

_LARGEST_GROUP = 2_000
_EFFORT_FOR_A_GROUP = 6_000_000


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
    fluents = defaultdict(list)
    for variable in flags:
        fluents[variable.fluent].append(variable)
    for groundings in fluents.values():
        places = range(len(groundings[0].arguments))
        for shared in (chosen for count in places for chosen in itertools.combinations(places, count)):
            groups = defaultdict(list)
            for variable in groundings:
                groups[tuple([variable.arguments[place] for place in shared])].append(variable)
            yield from groups.values()


def _by_induction(context: Context, members: Sequence[Variable], shared: set[Expr]) -> MutexGroup | None:
    if sum(context.model.start_values[member] is build.TRUE for member in members) > 1:
        return None
    encoder, transitions = context.encoder, context.model.transitions
    now = [encoder.truth(member) for member in members]
    starts, exclusive, some = context.starts_of(members), encoder.at_most(1, now), encoder.any(now)
    if (starts & ~exclusive).satisfiable():
        return None
    scope = context.scope(context.reads([*members, *(transitions[member] for member in members)]))
    before = encoder.checked(exclusive & context.stepping.on(scope))
    possible = certain = encoder.false
    for member in members:
        # Quantifying each member's own draws first keeps the diagrams linear in the size of the group.
        node = transitions[member]
        own = encoder.draws(part.tag for part in walk([node], known=shared) if isinstance(part.tag, Draw))
        may, must = encoder.truth(node).exists(own), encoder.truth(node).forall(own)
        if (possible & may).satisfiable():
            return None
        possible, certain = encoder.checked(possible | (before & may)), certain | (before & must)
    return MutexGroup(members, exhaustive=not ((starts & ~some) | (before & some & ~certain)).satisfiable())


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
