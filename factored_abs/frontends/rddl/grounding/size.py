"""How large a ground model is, and how large it may be."""

from __future__ import annotations

import math

from factored_abs.errors import LimitError, Position
from factored_abs.frontends.rddl.program import Fluent, Kind, Program
from factored_abs.limits import checkpoint

MAX_FLUENTS = 500_000
"""Ground state, action, intermediate and observation fluents. Non-fluents are sparse, and do not count."""
MAX_TERMS = 3_000_000
"""Terms of sums and quantifiers that non-fluents do not rule out beforehand."""

_TERMS_BETWEEN_CHECKPOINTS = 10_000


def groundings(program: Program, fluent: Fluent) -> int:
    return math.prod(len(program.types[type]) for type in fluent.parameters)


def ground_count(program: Program, *kinds: Kind) -> int:
    """How many ground fluents there are of these kinds, without grounding."""
    return sum(groundings(program, fluent) for fluent in program.fluents.values() if fluent.kind in kinds)


def require_groundable(program: Program) -> None:
    fluents = [fluent for fluent in program.fluents.values() if fluent.kind is not Kind.NON_FLUENT]
    total = sum(groundings(program, fluent) for fluent in fluents)
    if total > MAX_FLUENTS:
        largest = max(fluents, key=lambda fluent: groundings(program, fluent))
        raise TooLargeToGroundError(
            f"the model has {total:,} ground fluents ({groundings(program, largest):,} of '{largest.name}'), "
            f"and the limit is {MAX_FLUENTS:,}; use an instance with fewer objects"
        )


class TooLargeToGroundError(LimitError):
    """The ground model would pass a limit of size. The lifted one can still be analysed."""


class Effort:
    """Counts the terms that aggregates expand to."""

    def __init__(self) -> None:
        self._spent = self._checked = 0

    def foresee(self, terms: int, position: Position) -> None:
        if self._spent + terms > MAX_TERMS:
            raise TooLargeToGroundError(
                f"sums and quantifiers expand to at least {self._spent + terms:,} terms with the one at "
                f"{position}, and the limit is {MAX_TERMS:,}; use an instance with fewer objects"
            )

    def spend(self, terms: int, position: Position) -> None:
        self._spent += terms
        if self._spent > self._checked + _TERMS_BETWEEN_CHECKPOINTS:
            self._checked = self._spent
            self.foresee(0, position)
            checkpoint("grounding")
