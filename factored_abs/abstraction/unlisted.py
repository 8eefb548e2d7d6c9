"""Runs families side by side without listing the ground states, and values each policy by simulation."""

from __future__ import annotations

import math
import time
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from numbers import Integral
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np

from factored_abs.abstraction.criteria.chosen import equation
from factored_abs.abstraction.dynamics.intervals import IntervalMDP
from factored_abs.abstraction.projected import FAMILIES, Projected, Shift
from factored_abs.abstraction.row import FamilySolution
from factored_abs.abstraction.running import FamilyResults, FamilyRuns
from factored_abs.abstraction.sampled.reduction import as_reduction
from factored_abs.errors import InputError
from factored_abs.explicit.mdp import ExplicitMDP
from factored_abs.model.expr import Variable, walk
from factored_abs.model.mdp import Model
from factored_abs.model.values import Value
from factored_abs.options import option
from factored_abs.policies.blocks import BlockPolicy
from factored_abs.policies.evaluation.simulation import Simulator
from factored_abs.policies.evaluation.values import Estimate
from factored_abs.policies.policy import Policy, situation
from factored_abs.projection.projection import EFFORT, Projection
from factored_abs.reductions.reduction import Reduction
from factored_abs.solvers.exogenous import separate

if TYPE_CHECKING:
    from factored_abs.abstraction.sampled.weighted import Round

_WORK_FOR_A_POLICY = 2e8
_COST_OF_A_COLUMN = 10
_FEWEST_EPISODES, _MOST_EPISODES = 100, 4000
_DISCOUNTED_STEPS = 28
_TRIAL_EPISODES, _TRIAL_STEPS = 8, 8000


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class UnlistedRow(FamilySolution):
    """One family's solution. ``policy_value`` was simulated, and is ``None`` if it was not checked."""

    value: float | None = None  # type: ignore[assignment]
    certified_loss: float | None = None
    note: str = ""
    facts: Mapping[str, Any] = field(default_factory=dict)

    @property
    def checked(self) -> float | None:
        return self.earned.mean if self.earned else None

    @property
    def policy_value(self) -> float | None:  # type: ignore[override]
        return self.checked


@dataclass(frozen=True, eq=False, kw_only=True)
class UnlistedComparison(FamilyResults):
    """The blocks and a row for each family, as in a ``Comparison``, of a model that was not listed.

    >>> import factored_abs as fa
    >>> result = fa.abstract(fa.load("taxi"), keep=["taxi-x", "taxi-y"], families="robust", listed=False)
    >>> result.listed, result.blocks, result.optimal
    (False, 25, None)
    """

    original: Model
    """The model that was abstracted."""
    blocks: int
    families: Mapping[str, UnlistedRow]
    notes: Sequence[str] = ()
    facts: Mapping[str, Any] = field(default_factory=dict)
    """More keys for the JSON report."""
    projected: Projected | None = None
    sampled: Round | None = None
    """The best round of sampling. It defines the blocks if there is no projection."""

    verb = "unlisted"
    listed = False
    optimal = None
    states = None
    refinement = None

    @property
    def cuts(self) -> Mapping[str, tuple[float, ...]]:
        """Where each binned variable or expression is cut. An interval includes its lower end."""
        return self.sampled.policy.features.cuts if self.sampled else {}

    def block_of(self, state: Mapping[str, Value]) -> int:
        """A variable that is not named is as in the start state or, with several starts, at its default."""
        if self.sampled and not self.projected:
            return self.sampled.block_of(state)
        blocks, row = self.require_projected().projection.blocks, situation(self.original, state, None)[0]
        block = int(blocks.find(row[:, [*map(self.original.variables.index, blocks.variables)]])[0])
        if block < 0:
            raise InputError("that state cannot be reached from the start, so it is in no block")
        return block

    def describe(self, block: int) -> str:
        """What the states of a block have in common."""
        if not (isinstance(block, Integral) and 0 <= block < self.blocks):
            raise InputError(f"the blocks are numbered from 0 to {self.blocks - 1}, so there is no {block!r}")
        if self.sampled and self.sampled.policy.features.binnings:
            return self.sampled.describe(block)
        blocks = self.require_projected().projection.blocks
        values = zip(blocks.variables, blocks.values(np.array([block]))[0], strict=True)
        return " ^ ".join(equation(variable.name, variable, value) for variable, value in values) or "true"

    def weighted_mdp(self) -> ExplicitMDP:
        """A projection's has uniform weights and no exogenous reward terms. Otherwise it is the samples'."""
        if self.sampled and self.sampled.mdp and not self.projected:
            return self.sampled.mdp
        return self.require_projected().weighted_mdp()

    @cached_property
    def model(self) -> Model:
        """The MDP of the samples, as a model that any verb takes. Its ``reduction`` leads back."""
        if self.projected or not (self.sampled and self.sampled.mdp):
            self.state_map()
        return as_reduction(self.sampled.policy, self.sampled.mdp).model

    def interval_mdp(self) -> IntervalMDP:
        """The same for the interval family."""
        return self.require_projected().interval_mdp()

    def state_map(self) -> NoReturn:
        if self.sampled and self.original.is_real_valued:
            raise InputError(
                "that needs the ground states, and those of a real-valued model are only sampled; "
                "`model` is the MDP on the blocks, and block_of(state) gives the block of a state"
            )
        raise InputError(f"that needs the ground states, which were not listed; give {option('listed')}")

    state_blocks = abstraction = property(state_map)

    def require_projected(self) -> Projected:
        return self.projected or self.state_map()


def project(
    reduction: Reduction, kept: Sequence[Variable], *, whole_reward: bool = False, effort: float = EFFORT
) -> Projected:
    """``reduction`` prunes a model, and leaves its actions and the kept variables as they are.

    Unless the ``whole_reward`` is wanted, its exogenous terms are valued apart, or they widen the bounds.
    """
    shift = Shift()
    if not whole_reward:
        deciding, share = separate(reduction.model, kept, every_term=True)
        if share:
            reduction, shift = reduction.then(deciding), Shift(share.estimate.mean, *share.chains.bounds())
    return Projected(reduction, kept, Projection.of(reduction.model, kept, effort=effort), shift)


def compare_projected(
    reduction: Reduction,
    kept: Sequence[Variable],
    families: Iterable[str],
    *,
    requested: bool = False,
    check: bool = True,
    effort: float = EFFORT,
) -> UnlistedComparison:
    """A family may spend more if it was ``requested`` by name. Without ``check``, nothing is simulated."""
    runs, model = FamilyRuns[UnlistedRow](families, requested), reduction.original
    with runs.timing("partition"):
        projected = project(reduction, kept, whole_reward=not runs.wanted, effort=effort)
    unlistable = f"it needs the ground states; `{option('listed')}` lists them whatever it costs"
    runs.reasons |= {name: unlistable for name in runs.wanted if name not in FAMILIES}
    rows, simulated = runs.rows, list[tuple[BlockPolicy, Estimate | None]]()
    with runs.quietly():
        for name in (name for name in FAMILIES if name in runs.wanted):
            began = time.perf_counter()
            with runs.attempt(name) as budget:
                solved, numbers = FAMILIES[name](projected, budget)
            if name in runs.reasons:
                continue
            policy = solved.policy(reduction)
            lifted = policy.lifted(Reduction.behind(model))
            rows[name] = UnlistedRow(lifted, method=name, seconds=time.perf_counter() - began, **numbers)
            if check:
                with runs.timing("check"):
                    twins = [earned for other, earned in simulated if other.acts_as(policy)]
                    simulated.append((policy, twins[0] if twins else simulated_value(policy)))
                    rows[name] = replace(rows[name], earned=simulated[-1][1])
    return UnlistedComparison(
        original=model,
        criterion=", ".join(variable.name for variable in kept) or "no variable",
        blocks=len(projected.projection.blocks),
        projected=projected,
        **runs.fields(),
    )


def simulated_value(policy: Policy) -> Estimate | None:
    """From as many episodes as are cheap. ``None`` if, with no horizon and no discount, they hardly end."""
    model, simulator = policy.model, Simulator(policy.model, policy)
    steps = model.horizon or (_DISCOUNTED_STEPS / (1 - model.discount) if model.discount < 1 else math.inf)
    if steps == math.inf:
        taken = simulator.run(_TRIAL_EPISODES, _TRIAL_STEPS, np.random.default_rng(0)).steps
        if taken >= _TRIAL_STEPS:
            return None
        steps = 1 + taken / _TRIAL_EPISODES
    columns = len(model.variables) + len(model.actions)
    work = steps * (sum(1 for _ in walk([*model.outputs, model.applicable])) + _COST_OF_A_COLUMN * columns)
    result = simulator.simulate(int(np.clip(_WORK_FOR_A_POLICY / work, _FEWEST_EPISODES, _MOST_EPISODES)), 0)
    return Estimate(result.mean, result.stderr)
