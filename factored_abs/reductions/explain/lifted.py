"""The result of ``analyze`` where a front end judged whole fluents, without grounding them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from factored_abs.errors import Position
from factored_abs.reductions.explain.explanation import Explanation
from factored_abs.result import Result


@dataclass(frozen=True)
class LiftedVerdict:
    name: str
    relevant: bool
    reason: str
    position: Position
    groundings: int | None
    """``None`` without an instance."""
    decides: bool
    """Whether an optimal policy may have to read it."""


@dataclass(frozen=True, eq=False)
class LiftedRelevance(Result):
    """What matters in a domain, whatever its objects are."""

    verb = "analyze_lifted"

    domain: str
    objects: Mapping[str, Sequence[Sequence[str]]] | None
    """With an instance: for each fluent, the objects that each of its parameters takes."""
    variables: Sequence[LiftedVerdict]
    """One for each state fluent."""
    not_grounded: str | None
    """Why the instance was not analysed, if there is one."""
    why: Sequence[Explanation] = ()

    @property
    def kept(self) -> int:
        """How many fluents are relevant, or with an instance how many groundings they have."""
        return sum(1 if v.groundings is None else v.groundings for v in self.variables if v.relevant)

    @property
    def deciding(self) -> list[str]:
        return [verdict.name for verdict in self.variables if verdict.decides]

    @property
    def irrelevant(self) -> list[str]:
        return [verdict.name for verdict in self.variables if not verdict.relevant]
