"""The share of the value that no policy changes, so that any solver can work on the deciding variables."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, TypeVar

from factored_abs.errors import InputError
from factored_abs.model.expr import Expr, Variable
from factored_abs.model.mdp import Model
from factored_abs.reductions.independence import Structure
from factored_abs.reductions.reduction import Reduction

if TYPE_CHECKING:
    from factored_abs.policies.evaluation.values import Estimate
    from factored_abs.solvers.solution import Solution
    from factored_abs.solvers.sums import Chains

_S = TypeVar("_S", bound="Solution")


@dataclass(frozen=True, eq=False)
class Share:
    """What every policy earns in ``reduction.original`` beyond what it earns in ``reduction.model``.

    It is false if that is nothing. No solver is loaded until its value is asked for.
    """

    reduction: Reduction
    variables: tuple[Variable, ...] = ()
    """Those that only it reads."""
    models: tuple[Model, ...] = ()

    def __bool__(self) -> bool:
        return bool(self.models)

    @cached_property
    def chains(self) -> Chains:
        from factored_abs.solvers.sums import Chains

        return Chains(self.reduction.original, self.models)

    @property
    def estimate(self) -> Estimate:
        """At the starts. It is exact where the chains can be listed, and else simulated."""
        return self.chains.estimate

    def added_to(self, solution: _S) -> _S:
        """A solution in ``reduction.model`` as one in the original, with the whole value."""
        if not self:
            return solution
        lifted, (low, high) = solution.lifted(self.reduction), self.chains.bounds()
        assert lifted.lifted_from is not None
        return replace(
            lifted,
            value=solution.value + self.estimate.mean,
            lower=None if solution.lower is None else solution.lower + low,
            upper=None if solution.upper is None else solution.upper + high,
            earned=None,
            lifted_from=lifted.lifted_from._replace(share=self.chains),
        )


def separate(model: Model, keep: Iterable[Expr] = (), *, every_term: bool = False) -> tuple[Reduction, Share]:
    """The reduction to the deciding variables and those that ``keep`` reads, and the share left out.

    With no horizon and no discount, a share that has no finite total of its own stays in the model.
    """
    structure = Structure(model, keep, every_term=every_term)
    share = Share(structure.deciding, structure.value_only, structure.chains)
    if share and model.horizon is None and model.discount == 1:
        try:
            _ = share.estimate
        except InputError:
            share = Share(Reduction(model, model))
    return share.reduction, share
