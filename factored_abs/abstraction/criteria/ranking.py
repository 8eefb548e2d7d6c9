"""What it costs to ignore each state variable alone, where the states are listed."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from factored_abs.abstraction.aggregation import Abstraction
from factored_abs.abstraction.budget import ON_REQUEST, STORING, SkippedError, allowance, sweeps
from factored_abs.abstraction.criteria.chosen import keeping
from factored_abs.abstraction.families import robust, weighted
from factored_abs.abstraction.ground import Ground
from factored_abs.abstraction.weights import optimal_occupancy
from factored_abs.errors import InputError
from factored_abs.limits import progress, seconds_left
from factored_abs.model.expr import Variable
from factored_abs.projection.bounds import gap
from factored_abs.reductions.findings import Fact
from factored_abs.reductions.reduction import Reduction
from factored_abs.words import grouped

_SHARE = 0.5
"""Of what a family may cost."""
_COST_OF_A_CHOICE, _COST_A_SECOND, _SOLVES = 6, 2e8, 2


@dataclass(frozen=True)
class Dropped:
    """What a policy loses by ignoring one variable."""

    variable: str
    """As ``keep`` takes it. Booleans that exclude each other count as one variable."""
    loss: float
    basis: str
    """How the loss was found: ``proved``, ``computed``, ``simulated`` or ``estimated``."""
    stderr: float | None = 0.0
    blocks: int | None = None
    """Without the variable."""
    certified_loss: float | None = None


@dataclass(frozen=True)
class Ranking:
    """The cheapest variable to ignore comes first."""

    variables: tuple[Dropped, ...] = ()
    skipped: str | None = None

    @classmethod
    def of(cls, costs: Iterable[Dropped]) -> Ranking:
        return cls(tuple(sorted(costs, key=lambda cost: (round(cost.loss, 8), cost.blocks or 0))))


class Names:
    """The names by which ``keep`` takes the variables of a pruned model."""

    def __init__(self, reduction: Reduction) -> None:
        self._encoding = reduction.encoding
        self._groundings = grouped(reduction.original.variables, lambda variable: variable.fluent)
        written = reduction.original.transitions
        members = (f for f in reduction.findings if f.fact is Fact.GROUPED and f.variable in written)
        self._members = grouped(members, lambda finding: finding.expression.reads)

    def originals(self, variables: Iterable[Variable]) -> list[Variable]:
        """With every member of a mutex group, though its encoding may do without the last."""
        found: set[Variable] = set()
        for variable in variables:
            found |= self._encoding.get(variable, variable).reads
            found.update(finding.variable for finding in self._members.get(variable.reads, ()))
        return sorted(found)

    def __call__(self, variables: Iterable[Variable]) -> str:
        """A fluent's name stands for all its groundings, if there are several."""
        by_fluent = grouped(self.originals(variables), lambda variable: variable.fluent)
        return ", ".join(
            fluent if 1 < len(own) == len(self._groundings[fluent]) else ", ".join(v.name for v in own)
            for fluent, own in by_fluent.items()
        )


def ranking(ground: Ground, earned_without: Mapping[Variable, float] | None = None) -> Ranking:
    """The optimum less the true value of the best policy found on the blocks of all the other variables.

    ``earned_without`` gives the values of policies that are already known to ignore a variable.
    """
    mdp, variables = ground.mdp, ground.variables
    if ground.model.table:
        return Ranking()
    choices = len(mdp.rows)
    backups = _SOLVES * sweeps(mdp) * (mdp.operator.cost + _COST_OF_A_CHOICE * choices)
    cost = len(variables) * (backups + STORING * choices) + STORING * mdp.operator.entries
    if cost > min(_SHARE * ON_REQUEST, _COST_A_SECOND * seconds_left()):
        return Ranking(
            skipped=f"it needs {len(variables):,} abstractions of {mdp.size:,} states to be solved"
        )
    try:
        optimal, visits = ground.optimum.value, optimal_occupancy(ground)
    except InputError as error:
        return Ranking(skipped=str(error))
    costs, names = [], Names(ground.reduction)
    with progress("ranking the variables", len(variables)) as advance:
        for variable in variables:
            others = keeping(ground, [v for v in variables if v is not variable])
            abstraction = Abstraction(ground, others, lambda _: visits)
            abstraction.budget = allowance()  # It was weighed above.
            safe = robust(abstraction)
            try:
                earned = max(safe.plan.value, weighted(abstraction).plan.value)
            except SkippedError:
                earned = safe.plan.value
            earned = max(earned, (earned_without or {}).get(variable, -math.inf))
            loss, name = gap(earned, optimal), names([variable])
            costs.append(Dropped(name, loss, "computed", 0.0, abstraction.size, safe.certified_loss or 0.0))
            advance(1)
    return Ranking.of(costs)
