"""Where a child can return, from each state in which it is called: its exit relation, and what that shows.

Some variables *decide the exit* if calls that agree on them all return in one and the same state. Those
variables may change on the way, as the load of a peasant does who always ends at the hall, empty.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from factored_abs.model.expr import Variable
from factored_abs.symbolic.encoder import Diagram
from factored_abs.symbolic.space import State, StateSpace


class Contrast(NamedTuple):
    """The child can return with the values ``exit`` if it is called in ``one``, but not in ``other``."""

    one: State
    other: State
    exit: State


@dataclass(frozen=True, eq=False)
class Exits:
    """``calls`` and ``relation`` read the ``scope``. The relation also has primes for the ``changed``."""

    space: StateSpace
    scope: Sequence[Variable]
    changed: Sequence[Variable]
    calls: Diagram
    relation: Diagram

    def count(self, key: Iterable[Variable]) -> int:
        """How many values the calls give to the key's variables, but for opaque ones."""
        return self.space.encoder.count(self.calls, filter(self.space.encoder.values, key))

    def least_key(
        self, needed: Collection[Variable], redrawn: Collection[Variable], order: Iterable[Variable]
    ) -> tuple[Variable, ...] | None:
        """Variables that decide the exit, but for the ``redrawn`` ones. None if the whole scope does not.

        It tries to drop the variables in ``order`` that are not ``needed``, one at a time.
        """
        encoder, primes = self.space.encoder, self._primes(v for v in self.changed if v not in redrawn)
        key, twins = tuple(self.scope), {prime: encoder.primed(v, 2) for prime, v in primes.items()}
        apart = ~encoder.all(encoder.takes(prime, twin) for prime, twin in twins.items())

        def is_function(relation: Diagram) -> bool:
            return not encoder.all([relation, encoder.rename(relation, twins), apart]).satisfiable()

        if not is_function(exits := encoder.project(self.calls & self.relation, [*key, *primes])):
            return None
        for variable in order:
            if variable not in needed and is_function(fewer := encoder.exists(exits, [variable])):
                exits, key = fewer, tuple(v for v in key if v is not variable)
        return key

    def varies(self, variable: Variable) -> bool:
        """Whether two calls differ in this variable alone."""
        return self.count(self.scope) > self.count(v for v in self.scope if v is not variable)

    def contrast(self, variable: Variable) -> Contrast | None:
        """Two calls that differ in this variable alone, and in the exits that they can have."""
        space, encoder, primes = self.space, self.space.encoder, self._primes({variable, *self.changed})
        relation = self.relation
        if variable not in self.changed:
            relation &= encoder.takes(encoder.primed(variable), variable)
        possible = self.calls & relation
        if not (missed := encoder.exists(possible, [variable]) & self.calls & ~relation).satisfiable():
            return None
        other = space.example(missed, [*self.scope, *primes])
        alike = encoder.assignment({v: value for v, value in other.items() if v is not variable})
        exit = {primes[prime]: other.pop(prime) for prime in primes}
        return Contrast(space.example(possible & alike, self.scope), other, exit)

    def fork(self) -> tuple[State, State, State] | None:
        """A call, and two values with which it can leave one variable."""
        encoder, possible = self.space.encoder, self.calls & self.relation
        for prime, variable in self._primes(self.changed).items():
            twin, exits = encoder.primed(variable, 2), encoder.project(possible, [*self.scope, prime])
            if (
                two := exits & encoder.rename(exits, {prime: twin}) & ~encoder.takes(prime, twin)
            ).satisfiable():
                state = self.space.example(two, [*self.scope, prime, twin])
                one, other = state.pop(prime), state.pop(twin)
                return state, {variable: one}, {variable: other}
        return None

    def _primes(self, variables: Iterable[Variable]) -> dict[Variable, Variable]:
        return {self.space.encoder.primed(variable): variable for variable in sorted(variables)}
