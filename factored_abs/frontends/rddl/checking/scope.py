"""Which fluents an expression may read, and whether it may be random, by its place in the model."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field

from factored_abs.frontends.rddl.program import Fluent, Kind
from factored_abs.frontends.rddl.syntax import Reference

_STATE = frozenset({Kind.NON_FLUENT, Kind.STATE, Kind.DERIVED})
_STEP = _STATE | {Kind.ACTION, Kind.INTERMEDIATE}


@dataclass(frozen=True, eq=False)
class Scope:
    """The place where an expression stands."""

    reader: str
    """The name of the place in messages."""
    kinds: frozenset[Kind]
    next_state: bool = False
    draws: bool = False
    parameters: Mapping[str, str] = field(default_factory=dict)
    """The type of each ``?parameter`` that is bound."""

    def objection(self, node: Reference, fluent: Fluent) -> str | None:
        """Why this fluent cannot be read here, if it cannot."""
        if not node.primed:
            allowed = fluent.kind in self.kinds
            return None if allowed else f"{self.reader} cannot read the {fluent.kind} '{node.name}'"
        if fluent.kind is not Kind.STATE:
            return f"only a state-fluent has a next value, but '{node.name}' is declared {fluent.kind}"
        return None if self.next_state else f"{self.reader} cannot read the next state {node.name}'"


def of_state(reader: str) -> Scope:
    """The scope of something that the current state alone decides."""
    return Scope(reader, _STATE)


PRECONDITION = Scope("a precondition", _STATE | {Kind.ACTION})
REWARD = Scope("the reward", _STEP, next_state=True, draws=True)
DEFINITIONS = {
    Kind.DERIVED: Scope("a derived-fluent", _STATE, draws=True),
    Kind.INTERMEDIATE: Scope("an interm-fluent", _STEP, draws=True),
    Kind.STATE: Scope("a state-fluent", _STEP, next_state=True, draws=True),
    Kind.OBSERVATION: Scope("an observ-fluent", _STEP, next_state=True, draws=True),
}
