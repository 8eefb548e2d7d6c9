"""The textbook closure: the ancestors, in the DBN, of what matters."""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

from factored_abs.model.expr import Expr, Variable, walk
from factored_abs.model.mdp import Model


def closure(transitions: Mapping[Variable, Expr], roots: Iterable[Expr]) -> dict[Variable, Variable | None]:
    """The variables of any role that the roots can ever depend on, nearest first, in linear time.

    Each maps to a variable that reads it on a shortest way to a root, or to ``None`` if a root reads it.

    >>> rain, wet, mud = Variable("rain"), Variable("wet"), Variable("mud")
    >>> closure({rain: rain, wet: rain, mud: wet}, [wet])
    {wet: None, rain: wet}
    """
    readers: dict[Variable, Variable | None] = {}
    seen: set[Expr] = set()
    queue: deque[tuple[Variable | None, Expr]] = deque((None, root) for root in roots)
    while queue:
        reader, root = queue.popleft()
        for node in walk((root,), known=seen):
            seen.add(node)
            if isinstance(node, Variable):
                readers[node] = reader
                if node in transitions:
                    queue.append((node, transitions[node]))
    return readers


def outputs(model: Model) -> list[Expr]:
    """What matters for its own sake. Invariants do, since breaking one must stay an error."""
    return [model.reward, model.terminal, model.applicable, *model.observations.values(), model.legal]


def restricted(model: Model, keep: Iterable[Variable]) -> Model:
    """The model with only these state variables, which must be closed under parents."""
    kept = set(keep)
    return replace(model, transitions={v: node for v, node in model.transitions.items() if v in kept})


def cycles(successors: Mapping[Variable, Iterable[Variable]]) -> list[list[Variable]]:
    """The strongly connected components of two or more of the keys, each after those that it leads to.

    >>> rain, wet, mud = Variable("rain"), Variable("wet"), Variable("mud")
    >>> cycles({rain: [wet], wet: [mud], mud: [wet]})
    [[wet, mud]]
    """
    found: list[list[Variable]] = []
    path: list[Variable] = []
    places: dict[Variable, float] = {}
    starts: list[int] = []  # Where on the path each component may begin (Gabow's algorithm).
    stack: list[tuple[int, Iterator[Variable]]] = [(-1, iter(successors))]
    while stack:
        for variable in stack[-1][1]:
            if variable in successors and variable not in places:
                places[variable] = place = len(path)
                path.append(variable)
                starts.append(place)
                stack.append((place, iter(successors[variable])))
                break
            while variable in places and starts and starts[-1] > places[variable]:
                starts.pop()
        else:
            place = stack.pop()[0]
            if starts and starts[-1] == place:
                found.append(path[starts.pop() :])
                places |= dict.fromkeys(found[-1], math.inf)
                del path[place:]
    return [sorted(members) for members in found if len(members) > 1]


def components(sets: Sequence[Collection[Variable]]) -> list[list[int]]:
    """The indices of the sets, in groups that have no variable in common.

    >>> rain, wet = Variable("rain"), Variable("wet")
    >>> components([{rain}, set(), {wet}, {rain, wet}])
    [[0, 2, 3], [1]]
    """
    holders: dict[Variable, list[int]] = {}
    for index, variables in enumerate(sets):
        for variable in variables:
            holders.setdefault(variable, []).append(index)
    groups, placed = [], set()
    for first in range(len(sets)):
        if first not in placed:
            group = [first]
            placed.add(first)
            for index in group:
                linked = {other for v in sets[index] for other in holders.pop(v, ())} - placed
                group.extend(linked)
                placed |= linked
            groups.append(sorted(group))
    return groups
