"""What is aggregated: the reachable states of a model, pruned so that every policy keeps its value."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from factored_abs.arrays import Floats, Ints
from factored_abs.dp.dispatch import optimise
from factored_abs.dp.optimum import Optimum
from factored_abs.errors import InputError
from factored_abs.explicit.explore import explore, faults_as_written
from factored_abs.explicit.mdp import ExplicitMDP
from factored_abs.explicit.stepping.evaluator import Evaluator
from factored_abs.explicit.tabular import table_model
from factored_abs.limits import checkpoint
from factored_abs.model.expr import Expr, Variable
from factored_abs.model.mdp import Model
from factored_abs.model.naming import named, named_action, spell
from factored_abs.model.rows import valuation
from factored_abs.model.values import Value
from factored_abs.policies.evaluation.values import Estimate
from factored_abs.policies.lifting import StateIndex
from factored_abs.reductions.reduction import Guarantee, Reduction
from factored_abs.solvers.exogenous import Share, separate

_STATES_AT_ONCE = 1 << 14


@dataclass(frozen=True, eq=False)
class Ground:
    """The listed states of a model. An ``ExplicitMDP`` alone stands for its plain table.

    >>> import factored_abs as fa
    >>> round(fa.Ground.of(fa.load("taxi").model).optimum.value, 2)
    7.93
    """

    mdp: ExplicitMDP
    pruning: Reduction | None = None
    layers: Ints | None = None
    """As in ``ExplicitMDP``, if only the states within the horizon are listed. The last count as ended."""
    share: Share | None = None
    """What every policy earns besides its value in ``mdp``, if that lists only the deciding variables."""

    @classmethod
    def of(cls, model: Model, roots: Iterable[Expr] = (), *, prune: bool = True) -> Ground:
        """Pruning spares the variables that ``roots`` read. Each row of a plain table must sum to 1."""
        if model.table:
            totals = model.table.expect(np.ones(model.table.size))
            if (faulty := ~np.isclose(totals, 1, rtol=0, atol=1e-9)).any():
                raise InputError(
                    f"the probabilities of choice {faulty.argmax()} sum to {totals[faulty][0]:.10g}, not 1"
                )
            table = replace(model.table, horizon=model.horizon, discount=model.discount, layers=None)
            return cls(table, Reduction(model, model))
        return cls.listing(pruned(model, roots, prune))

    @classmethod
    def listing(
        cls,
        reduction: Reduction,
        most_states: float = math.inf,
        most_choices: float = math.inf,
        keep: Iterable[Expr] | None = None,
    ) -> Ground:
        """The states of a pruned model. More states or choices than that are a ``LimitError``.

        With ``keep``, it lists only the variables that decide, or that those expressions read.
        """
        share = None if keep is None else separate(reduction.model, keep)[1]
        reduction = reduction.then(share.reduction) if share else reduction
        with faults_as_written(reduction.original, reduction.original.horizon):
            mdp = _explore(reduction.model, most_states, most_choices)
        return cls(replace(mdp, layers=None), reduction, mdp.layers, share or None)

    @property
    def exogenous(self) -> Estimate:
        """The value of ``share``."""
        return self.share.estimate if self.share else Estimate(0.0)

    @property
    def exogenous_bounds(self) -> tuple[float, float]:
        """Its proved range, which is wide if the value was simulated."""
        return self.share.chains.bounds() if self.share else (0.0, 0.0)

    @property
    def cut(self) -> bool:
        return self.layers is not None

    @cached_property
    def reduction(self) -> Reduction:
        """From the model that was given to the pruned one, whose variables are those of ``mdp.states``."""
        return self.pruning or Reduction.behind(table_model(self.mdp))

    @property
    def model(self) -> Model:
        return self.reduction.model

    @property
    def written(self) -> Model:
        return self.model.written

    @cached_property
    def index(self) -> StateIndex:
        """Finds states of the model as written."""
        return StateIndex(Reduction.behind(self.model), self.mdp.states)

    @property
    def variables(self) -> tuple[Variable, ...]:
        return self.mdp.states.variables

    @cached_property
    def optimum(self) -> Optimum:
        return optimise(self.mdp)

    def evaluate(self, expressions: Sequence[Expr]) -> Floats:
        """A row for each state, and a column for each expression."""
        evaluator, states = Evaluator(self.variables, expressions), self.mdp.states
        return np.concatenate([evaluator(states.values(part)) for part in self._parts()])

    def named_states(self, *, limited: bool = True) -> Iterator[dict[str, Value]]:
        """Each state in turn, as users write it. Unless ``limited``, no time limit stops it."""
        for part in self._parts(limited):
            for row in self.mdp.states.values(part).tolist():
                yield named(valuation(self.variables, row))

    def describe_action(self, action: int) -> str:
        """A row of ``mdp.joint_actions`` as RDDL facts."""
        return spell(named_action(self.model, self.mdp.joint_actions[action])) or "noop"

    def _parts(self, limited: bool = True) -> Iterator[slice]:
        for start in range(0, self.mdp.size, _STATES_AT_ONCE):
            if limited:
                checkpoint("reading the states")
            yield slice(start, start + _STATES_AT_ONCE)


def pruned(model: Model, roots: Iterable[Expr], prune: bool) -> Reduction:
    if not prune:
        return Reduction(model, model)
    from factored_abs.reductions import pruning

    return pruning.prune(model, Guarantee.EVERY_POLICY, roots)


def _explore(model: Model, most_states: float, most_choices: float) -> ExplicitMDP:
    """All reachable states; or those within the horizon, if what lies beyond may be endless or is faulty."""
    listed = partial(explore, model, most_states=most_states, most_choices=most_choices)
    if model.horizon is None:
        return listed()
    if all(model.values_of(variable) is not None for variable in model.variables):
        try:
            return listed()
        except InputError:
            pass  # A fault within the horizon is raised again.
    return listed(depth=model.horizon)
