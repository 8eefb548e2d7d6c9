"""Stores interchangeable objects as one variable: how many of them are in each local state.

Twenty identical machines, each up or down, make 21 states instead of a million. The smaller model keeps
the objects sorted by local state, so its actions address ranks, and ``decoding`` turns them back.
It keeps the optimal value.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import combinations_with_replacement

from factored_abs.model import build
from factored_abs.model.expr import BOOL, Expr, Op, Role, Type, Variable
from factored_abs.model.mdp import Model
from factored_abs.reductions.findings import Fact, Finding
from factored_abs.reductions.reduction import Guarantee, Reduction

MOST_CENSUSES = 512
_MOST_CODES = 4096
_MOST_PARTLY_RANDOM = 5
"""An object with both random and certain variables doubles the outcomes that must be kept apart."""

_BLANK = Variable("blank", role=Role.AUXILIARY)
_Belongings = Mapping[tuple[str, ...], Variable]
"""An object's variables, by their fluent and their arguments with a blank for the object."""


def count_objects(earlier: Reduction) -> Reduction:
    """Merge each set of interchangeable objects whose variables are booleans that pruning left alone."""
    pruned = earlier.model
    # What pruning proved must still hold once objects are permuted, which only simple facts can show.
    facts = build.operands(earlier.assumption, Op.AND)
    pinned: dict[Variable, set[Expr]] = defaultdict(set)
    for fact in facts:
        for variable in fact.reads if len(fact.reads) == 1 else ():
            pinned[variable].add(build.substitute(fact, {variable: _BLANK}))
    entangled = [*earlier.encoding.values(), *(fact for fact in facts if len(fact.reads) > 1)]
    taken = set(earlier.encoding).union(*(node.reads for node in entangled))
    owned: dict[str, list[Variable]] = defaultdict(list)
    for variable in (*earlier.original.variables, *pruned.actions):
        for argument in variable.arguments:
            owned[argument].append(variable)
    counted = Reduction(pruned, pruned)
    for objects in () if earlier.original.reduction else pruned.origin.interchangeable():
        alike: dict[frozenset[object], dict[str, _Belongings]] = defaultdict(dict)
        for name in objects:
            if taken.isdisjoint(owned[name]) and all(_is_own(v, objects) for v in owned[name]):
                kept = {
                    _blanked(v, name): v
                    for v in owned[name]
                    if v in pruned.transitions or v in pruned.actions
                }
                known = [(_blanked(v, name), fact) for v in owned[name] for fact in pinned[v]]
                alike[frozenset([*kept, *known])][name] = kept
        for members in alike.values():
            if _is_countable(pruned, list(members.values())):
                counted = counted.then(_count(counted.model, members))
                taken.update(variable for name in members for variable in owned[name])
    return counted


def _is_own(variable: Variable, objects: Sequence[str]) -> bool:
    """Whether it belongs to one of the objects only, and is no relation between them."""
    return sum(argument in objects for argument in variable.arguments) == 1


def _blanked(variable: Variable, name: str) -> tuple[str, ...]:
    return (variable.fluent, *("" if argument == name else argument for argument in variable.arguments))


def _is_countable(model: Model, members: Sequence[_Belongings]) -> bool:
    states = [[v for v in member.values() if v in model.transitions] for member in members]
    size, local_states = len(members), 2 ** min(len(states[0]), 8)
    partly_random = any(len({model.transitions[v].random for v in own}) > 1 for own in states)
    return (
        min(size, local_states) > 1
        and all(variable.type is BOOL for variable in states[0])
        and math.comb(size + local_states - 1, size) <= MOST_CENSUSES
        and size * (size + 1) ** (local_states - 2) < _MOST_CODES
        and not (partly_random and size > _MOST_PARTLY_RANDOM)
    )


def _count(original: Model, members: Mapping[str, _Belongings]) -> Reduction:
    model, first = original, next(iter(members.values()))
    state_roles = [role for role, variable in first.items() if variable in model.transitions]
    states = [[member[role] for role in state_roles] for member in members.values()]
    censuses = list(combinations_with_replacement(range(2 ** len(state_roles)), len(members)))
    labels = tuple(_label(census, [role[0] for role in state_roles]) for census in censuses)
    count = Variable("count", tuple(members), type=Type("census", labels), position=states[0][0].position)

    in_rank_order = {
        variable: build.select(count, [build.constant(bool(census[rank] >> bit & 1)) for census in censuses])
        for rank, own in enumerate(states)
        for bit, variable in enumerate(own)
    }
    model = model.rewrite(build.Substitution(in_rank_order))
    transitions = {v: following for v, following in model.transitions.items() if v not in in_rank_order}
    transitions[count] = _census(count, censuses, [[model.transitions[v] for v in own] for own in states])

    decoding: dict[Variable, Expr] = {}
    ranks = _ranks([_local_state(own) for own in states])
    for role in (role for role in first if role not in state_roles):
        actions = [member[role] for member in members.values()]
        decoding |= {action: build.select(rank, actions) for action, rank in zip(actions, ranks, strict=True)}
    return Reduction(
        original,
        replace(model, transitions=transitions),
        guarantee=Guarantee.OPTIMAL,
        encoding={count: _census(count, censuses, states)},
        decoding=decoding,
        findings=[Finding(count, Fact.COUNTED, count)],
    )


def _local_state(bits: Iterable[Expr]) -> Expr:
    return build.add(build.multiply([build.constant(1 << place), bit]) for place, bit in enumerate(bits))


def _census(count: Variable, censuses: Sequence[tuple[int, ...]], objects: Sequence[Sequence[Expr]]) -> Expr:
    """The value of ``count``. It reads each bit once, so that independent draws stay independent."""
    # A code holds the number of objects in each local state but the first, as the digits of a sum.
    digits = [0, *((len(objects) + 1) ** place for place in range(censuses[-1][0]))]
    values = {sum(digits[local] for local in census): value for value, census in enumerate(censuses)}
    weights = [build.constant(digit) for digit in digits]
    code = build.add(build.select(_local_state(bits), weights) for bits in objects)
    return build.select(code, [build.constant(values.get(i, 0), count.type) for i in range(max(values) + 1)])


def _ranks(local_states: Sequence[Expr]) -> list[Expr]:
    """Each object's place in a stable sort."""
    return [
        build.add(
            (build.less_equal if other < place else build.less)(rival, own)
            for other, rival in enumerate(local_states)
            if other != place
        )
        for place, own in enumerate(local_states)
    ]


def _label(census: Sequence[int], fluents: Sequence[str]) -> str:
    """Such as ``[2 up, 1 up+busy]``; objects for which nothing holds go unsaid."""
    parts = (
        f"{census.count(local)} " + "+".join(name for bit, name in enumerate(fluents) if local >> bit & 1)
        for local in sorted(set(census) - {0})
    )
    return f"[{', '.join(parts) or 'none'}]"
