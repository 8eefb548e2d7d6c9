"""How large a checked model is. The counts come from the declarations, so they need no grounding."""

from __future__ import annotations

from factored_abs.frontends.rddl.grounding.size import TooLargeToGroundError, groundings
from factored_abs.frontends.rddl.problem import Problem
from factored_abs.model.summary import FluentCount, Summary


def summarise_problem(problem: Problem) -> Summary:
    program = problem.program
    return Summary(
        domain=program.domain,
        instance=program.instance,
        fluents=tuple(
            FluentCount(f.name, f.parameters, f.kind, f.range, groundings(program, f))
            for f in program.fluents.values()
        ),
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
