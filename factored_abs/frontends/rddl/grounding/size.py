"""How large a ground model is, and how large it may be."""

from __future__ import annotations

import math

from factored_abs.errors import LimitError, Position
from factored_abs.frontends.rddl.program import Fluent, Kind, Program

MAX_FLUENTS = 500_000
"""Ground state, action, intermediate and observation fluents. Non-fluents are sparse, and do not count."""
MAX_TERMS = 3_000_000
"""Terms of sums and quantifiers that non-fluents do not rule out beforehand."""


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


def too_many_terms(terms: float, position: Position) -> TooLargeToGroundError:
    return TooLargeToGroundError(
        f"sums and quantifiers expand to at least {terms:,} terms with the one at {position}, "
        f"and the limit is {MAX_TERMS:,}; use an instance with fewer objects"
    )
