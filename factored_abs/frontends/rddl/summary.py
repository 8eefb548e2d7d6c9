"""How large a checked model is. The counts come from the declarations, so they need no grounding."""

from __future__ import annotations

from dataclasses import dataclass

from factored_abs.errors import Diagnostic
from factored_abs.frontends.rddl.grounding.size import TooLargeToGroundError, groundings
from factored_abs.frontends.rddl.problem import Problem
from factored_abs.frontends.rddl.program import Fluent, Kind
from factored_abs.result import Result


@dataclass(frozen=True)
class Summary(Result):
    """What ``check`` found in a model that has no fault."""

    verb = "check"

    domain: str
    instance: str | None
    fluents: tuple[tuple[Fluent, int], ...]
    """Each fluent, with the number of its groundings."""
    horizon: int | None
    discount: float
    tasks: tuple[str, ...]
    warnings: tuple[Diagnostic, ...]
    not_grounded: str | None
    """Why the model was too large to ground, if it was."""

    @property
    def state_variables(self) -> int:
        return self.count(Kind.STATE)

    @property
    def action_variables(self) -> int:
        return self.count(Kind.ACTION)

    def count(self, kind: Kind) -> int:
        return sum(size for fluent, size in self.fluents if fluent.kind is kind)


def summarise(problem: Problem) -> Summary:
    program = problem.program
    return Summary(
        domain=program.domain,
        instance=program.instance,
        fluents=tuple((fluent, groundings(program, fluent)) for fluent in program.fluents.values()),
        horizon=program.horizon,
        discount=program.discount,
        tasks=tuple(program.hierarchy.tasks) if program.hierarchy else (),
        warnings=program.warnings,
        not_grounded=_ground(problem) if program.instance else None,
    )


def _ground(problem: Problem) -> str | None:
    """Ground the model, for the faults that only that shows. If it is too large, say why."""
    try:
        _ = problem.model
    except TooLargeToGroundError as error:
        return str(error)
    return None
