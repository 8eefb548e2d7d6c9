"""What it costs to drop each state variable alone, by the robust bounds on the blocks of the others."""

from __future__ import annotations

from dataclasses import dataclass

from factored_abs.abstraction.aggregation import Abstraction
from factored_abs.abstraction.budget import ON_REQUEST, STORING, allowance, sweeps
from factored_abs.abstraction.criteria.chosen import keeping
from factored_abs.abstraction.families import robust
from factored_abs.abstraction.ground import Ground
from factored_abs.limits import progress, seconds_left

_SHARE = 0.5
"""Of what a family may cost."""
_COST_OF_A_CHOICE, _COST_A_SECOND = 6, 2e8


@dataclass(frozen=True)
class Dropped:
    """The abstraction that keeps all variables but one."""

    variable: str
    blocks: int
    certified_loss: float


@dataclass(frozen=True)
class Ranking:
    """The cheapest variable to drop comes first."""

    variables: tuple[Dropped, ...] = ()
    skipped: str | None = None


def ranking(ground: Ground) -> Ranking:
    mdp, variables = ground.mdp, ground.variables
    if ground.model.table:
        return Ranking()
    choices = len(mdp.rows)
    cost = len(variables) * (
        sweeps(mdp) * (mdp.operator.cost + _COST_OF_A_CHOICE * choices) + STORING * choices
    )
    if cost > min(_SHARE * ON_REQUEST, _COST_A_SECOND * seconds_left()):
        return Ranking(
            skipped=f"it needs {len(variables):,} abstractions of {mdp.size:,} states to be solved"
        )
    costs = []
    with progress("ranking the variables", len(variables)) as advance:
        for variable in variables:
            abstraction = Abstraction(ground, keeping(ground, [v for v in variables if v is not variable]))
            abstraction.budget = allowance()  # It was weighed above.
            costs.append(Dropped(variable.name, abstraction.size, robust(abstraction).certified_loss or 0.0))
            advance(1)
    return Ranking(tuple(sorted(costs, key=lambda cost: (round(cost.certified_loss, 8), cost.blocks))))
