"""The fast variables, the actions that move them, and the places at which slower things happen.

This is HEXQ's idea: a variable that can change in most states lies below those that seldom can. A door
that blocks the way closes a cycle in the DBN, so frequency orders what strongly connected components cannot.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property

from factored_abs.hierarchy.discovery.effects import ActionEffects, fluent_of
from factored_abs.hierarchy.discovery.ends import Ends
from factored_abs.hierarchy.graph import Leaf
from factored_abs.model import build
from factored_abs.model.expr import Expr, Variable
from factored_abs.model.static.closure import components
from factored_abs.symbolic.encoder import Diagram, Undecided

_MOST_CONTEXTS = 32
_MOST_SINGLE_PLACES = 8
_LEAST_GAP = 1.25
_SLOWEST_MOVE = 0.15
"""How frequent a move must be, against the most frequent."""


class Movement:
    """Some actions, and the *position*: the variables that they move back and forth."""

    def __init__(self, effects: ActionEffects, moves: Sequence[Leaf]) -> None:
        self.effects, self.encoder, self.moves = effects, effects.encoder, moves
        self.changed = sorted({variable for leaf in moves for variable in effects.changes[leaf]})
        both_ways = self._fluents_that_go(up=True) & self._fluents_that_go(up=False)
        self.position = [variable for variable in self.changed if variable.fluent in both_ways]

    @cached_property
    def places(self) -> Diagram:
        return self.encoder.project(self.effects.reached, self.position)

    def needs(self, wanted: Diagram) -> list[tuple[Diagram, list[Diagram]]]:
        """Each context of the other variables, with the places to go to for one of the wanted states."""
        encoder = self.encoder
        found: list[tuple[Diagram, list[Diagram]]] = []
        others = [variable for variable in encoder.support(wanted) if variable not in self.position]
        left = encoder.project(wanted & self.effects.running, others)
        while left.satisfiable():
            if len(found) == _MOST_CONTEXTS:
                raise Undecided
            example = encoder.assignment(encoder.witness(left, others) or {})
            places = self.places & encoder.exists(wanted & example, others)
            context = left & ~encoder.exists(self.places & (wanted ^ places), self.position)
            visited = encoder.project(wanted & context & self.effects.running, self.position)
            found.append((context, self._apart(visited, places)))
            left &= ~context
        return found

    def landmarks(self, ends: Ends) -> Iterator[Diagram]:
        """The places where just to arrive, or to stay, reaches the goal, pays or changes a slow variable."""
        goal = ends.goal
        for variable, states in self.effects.drifts.items():
            if variable not in self.position and variable not in ends.dead.reads:  # A pit is no target.
                yield from (place for _, places in self.needs(states) for place in places)
        arrivals = self._arrivals(lambda leaf: build.all_of([build.negate(goal), leaf.after(goal)]))
        yield from self._apart(arrivals, arrivals)
        yield from self._singles(self._arrivals(lambda leaf: build.less(build.ZERO, leaf.model.reward)))
        for variable in self.changed:
            if variable not in self.position:
                yield from self._triggers(variable)

    def _triggers(self, variable: Variable) -> list[Diagram]:
        """Where a move changes a variable. If at one place only, the change itself is the target."""
        effects = self.effects
        places = self._singles(
            self._arrivals(lambda leaf: build.negate(build.equal(leaf.after(variable), variable)))
        )
        steps = self.encoder.any(
            effects.changes[leaf].get(variable, self.encoder.false) for leaf in self.moves
        )
        changed = ~self.encoder.project(steps & effects.running, [variable])
        return [changed] if len(places) == 1 and changed.satisfiable() else places

    def _arrivals(self, step: Callable[[Leaf], Expr]) -> Diagram:
        """The places in which some kind of step can end."""
        encoder, found = self.encoder, self.encoder.false
        for leaf in self.moves:
            if (
                steps := self.effects.running & encoder.truth(leaf.available) & encoder.truth(step(leaf))
            ).satisfiable():
                found |= encoder.image({v: leaf.after(v) for v in self.position}, [steps])(encoder.true)
        return found

    def _apart(self, visited: Diagram, region: Diagram) -> list[Diagram]:
        """A few places are one target each, so that the caller, who knows what comes next, picks one."""
        return (
            [] if region == self.places or not visited.satisfiable() else self._singles(visited) or [region]
        )

    def _singles(self, places: Diagram) -> list[Diagram]:
        """Each of the places, or none if they are many."""
        if self.encoder.count(places, self.position) > _MOST_SINGLE_PLACES:
            return []
        rows = self.encoder.assignments(places, self.position)
        return [self.encoder.assignment(dict(zip(self.position, row, strict=True))) for row in rows]

    def _fluents_that_go(self, up: bool) -> set[str]:
        def goes(leaf: Leaf, variable: Variable) -> bool:
            after, cases = self.encoder.cases(leaf.after(variable)) or {}, self.encoder.cases_of(variable)
            steps, passed = self.effects.running & self.effects.changes[leaf][variable], self.encoder.false
            for value in sorted(cases, reverse=not up):
                if value in after and (passed & after[value] & steps).satisfiable():
                    return True
                passed |= cases[value]
            return False

        found: set[str] = set()
        for leaf in self.moves:
            found.update(
                v.fluent for v in self.effects.changes[leaf] if v.fluent not in found and goes(leaf, v)
            )
        return found


def movements(effects: ActionEffects, actions: Sequence[Leaf]) -> Iterator[Movement]:
    """Ways to split the actions into moves and the rest, with the widest gap in frequency first.

    Actions stay together if they change a common variable or, in a second try, if they share a name.
    """
    by_effect = [[actions[i] for i in group] for group in components([effects.changes[a] for a in actions])]
    by_name = [list(group) for _, group in itertools.groupby(actions, fluent_of)]
    cuts = sorted([*_cuts(effects, by_effect), *_cuts(effects, by_name)], key=lambda cut: -cut[0])
    for moves in dict.fromkeys(tuple(leaf for leaf in actions if leaf in fast) for _, fast in cuts):
        if (movement := Movement(effects, moves)).position:
            yield movement


def _cuts(effects: ActionEffects, groups: Iterable[list[Leaf]]) -> Iterator[tuple[float, set[Leaf]]]:
    """The most frequent groups, for each number of them, after the factor by which they lead the next."""
    shares = [
        (effects.share(effects.encoder.any(effects.uses[leaf] for leaf in group)), group) for group in groups
    ]
    shares.sort(key=lambda entry: -entry[0])
    fast: set[Leaf] = set()
    for (share, group), (following, _) in itertools.pairwise([*shares, (0, [])]):
        fast = fast | {*group}
        if share >= _SLOWEST_MOVE * shares[0][0] and share > _LEAST_GAP * following:
            yield share / following if following else _LEAST_GAP, fast
