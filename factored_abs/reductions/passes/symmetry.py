"""Counting abstraction: interchangeable objects become one variable, how many are in each local state.

Twenty identical machines, each up or down, make 21 states instead of a million. The smaller model keeps
the objects sorted by local state, so its actions address ranks, and ``decoding`` turns them back.
It keeps the optimal value.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import combinations_with_replacement

from factored_abs.model import build
from factored_abs.model.expr import Expr, Type, Variable
from factored_abs.model.mdp import Model
from factored_abs.reductions.findings import Fact, Finding
from factored_abs.reductions.passes.automorphisms import Attributes, interchangeable
from factored_abs.reductions.reduction import Guarantee, Reduction

_MOST_MULTISETS = 512
_MOST_CODES = 4096
_MOST_PARTLY_RANDOM = 5
"""An object with both random and certain variables doubles the outcomes that must be kept apart."""


def count_objects(model: Model) -> Reduction:
    """Merge each set of interchangeable objects whose state variables are a few booleans."""
    counted = Reduction(model, model)
    for members, is_counted in object_sets(model):
        counted = counted.then(_count(counted.model, members)) if is_counted else counted
    return counted


def object_sets(model: Model) -> Iterator[tuple[Mapping[str, Attributes], bool]]:
    """Each set of interchangeable objects, and whether it is counted."""
    taken: set[Variable] = set()
    for members in interchangeable(model):
        variables = [variable for own in members.values() for variable in own.values()]
        is_counted = taken.isdisjoint(variables) and _is_countable(model, list(members.values()))
        taken.update(variables if is_counted else ())
        yield members, is_counted


def _is_countable(model: Model, members: Sequence[Attributes]) -> bool:
    states = [[v for v in member.values() if v in model.transitions] for member in members]
    size, local_states = len(members), 2 ** min(len(states[0]), 8)
    partly_random = any(len({model.transitions[v].random for v in own}) > 1 for own in states)
    return (
        math.comb(size + local_states - 1, size) <= _MOST_MULTISETS
        and size * (size + 1) ** (local_states - 2) < _MOST_CODES
        and not (partly_random and size > _MOST_PARTLY_RANDOM)
    )


def _count(original: Model, members: Mapping[str, Attributes]) -> Reduction:
    model, first = original, next(iter(members.values()))
    state_roles = [role for role, variable in first.items() if variable in model.transitions]
    states = [[member[role] for role in state_roles] for member in members.values()]
    multisets = list(combinations_with_replacement(range(2 ** len(state_roles)), len(members)))
    labels = tuple(_label(multiset, [v.fluent for v in states[0]]) for multiset in multisets)
    count = Variable("count", tuple(members), type=Type("counts", labels), position=states[0][0].position)

    truths = (build.FALSE, build.TRUE)
    in_rank_order = {
        variable: build.select(count, [truths[multiset[rank] >> bit & 1] for multiset in multisets])
        for rank, own in enumerate(states)
        for bit, variable in enumerate(own)
    }
    model = model.rewrite(build.Substitution(in_rank_order))
    transitions = {v: following for v, following in model.transitions.items() if v not in in_rank_order}
    transitions[count] = _counts(count, multisets, [[model.transitions[v] for v in own] for own in states])

    decoding: dict[Variable, Expr] = {}
    ranks = _ranks([_local_state(own) for own in states], 2 ** len(state_roles))
    for role in (role for role, variable in first.items() if variable in model.actions):
        actions = [member[role] for member in members.values()]
        decoding |= {action: build.select(rank, actions) for action, rank in zip(actions, ranks, strict=True)}
    return Reduction(
        original,
        replace(model, transitions=transitions),
        guarantee=Guarantee.OPTIMAL,
        encoding={count: _counts(count, multisets, states)},
        decoding=decoding,
        findings=[Finding(count, Fact.COUNTED, count)],
    )


def _local_state(bits: Iterable[Expr]) -> Expr:
    return build.add(build.multiply([build.constant(1 << place), bit]) for place, bit in enumerate(bits))


def _counts(count: Variable, multisets: Sequence[tuple[int, ...]], objects: Sequence[Sequence[Expr]]) -> Expr:
    """The value of ``count``. It reads each bit once, so that independent draws stay independent."""
    # A code holds the number of objects in each local state but the first, as the digits of a sum.
    digits = [0, *((len(objects) + 1) ** place for place in range(multisets[-1][0]))]
    values = {sum(digits[local] for local in multiset): value for value, multiset in enumerate(multisets)}
    weights = [build.constant(digit) for digit in digits]
    code = build.add(build.select(_local_state(bits), weights) for bits in objects)
    return build.select(code, [build.constant(values.get(i, 0), count.type) for i in range(max(values) + 1)])


def _ranks(local_states: Sequence[Expr], size: int) -> list[Expr]:
    """Each object's place in a stable counting sort of its local state, which is below ``size``."""
    values = [build.constant(value) for value in range(size)]
    free = [build.add(build.less(own, value) for own in local_states) for value in values]
    ranks = []
    for own in local_states:
        ranks.append(build.select(own, free))
        free = [
            build.add([place, build.equal(own, value)]) for place, value in zip(free, values, strict=True)
        ]
    return ranks


def _label(multiset: Sequence[int], fluents: Sequence[str]) -> str:
    """Such as ``[2 up, 1 up+busy]``; objects for which nothing holds go unsaid."""
    parts = (
        f"{multiset.count(local)} " + "+".join(name for bit, name in enumerate(fluents) if local >> bit & 1)
        for local in sorted(set(multiset) - {0})
    )
    return f"[{', '.join(parts) or 'none'}]"
