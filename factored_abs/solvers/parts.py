"""Exact solving of a model that splits: each independent part, and each exogenous chain, by itself."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self, cast

import numpy as np

from factored_abs.arrays import Floats, Ints
from factored_abs.errors import InputError, LimitError
from factored_abs.limits import reserve
from factored_abs.model import build
from factored_abs.model.expr import Variable
from factored_abs.model.mdp import Model, Rule, Starts
from factored_abs.model.rows import valuation
from factored_abs.model.static.ranges import Ranges
from factored_abs.model.static.validity import require_exact_start
from factored_abs.policies.evaluation.lookahead import Lookahead
from factored_abs.policies.evaluation.values import Estimate, ValueFunction
from factored_abs.policies.lifting import LiftedDeterministicPolicy, Lifting
from factored_abs.policies.policy import DeterministicPolicy
from factored_abs.policies.product import ProductPolicy
from factored_abs.policies.rules import PolicyRules
from factored_abs.policies.table import TablePolicy, require_steps
from factored_abs.reductions.independence import Structure
from factored_abs.reductions.reduction import Guarantee, Reduction
from factored_abs.solvers.exact import ExactSolution, PartSolver, solve_exactly, solve_pruned, solve_whole
from factored_abs.solvers.sums import MOST_CHAIN_STATES, Chains, SolvedBatch, solve_batches
from factored_abs.symbolic.starts import require_starts

_SMALL_MODEL, _MOST_JOINT_ACTIONS = 100_000, 1 << 20


@dataclass(frozen=True, eq=False, kw_only=True)
class SplitSolution(ExactSolution):
    """A solution that is the sum of several. ``solved`` is that of the first part.

    ``values`` and ``actions`` list the stored states of the parts one after another, without the chains.
    """

    batches: Sequence[SolvedBatch]
    chains: Chains

    @property
    def parts(self) -> list[Model]:
        """A model for each part, in the order of the variables."""
        return sorted(
            (part for each in self.batches for part in each.batch.members), key=lambda part: part.actions
        )

    @property
    def exogenous(self) -> Estimate:
        """The share of the value that the chains pay."""
        return self.chains.estimate

    @cached_property
    def rules(self) -> PolicyRules:
        """Each reads one part, and gives that part's action."""
        each = [self.rules_of(part) for part in self.parts]
        rules = tuple(rule for own in each for rule in own.rules)
        return PolicyRules(each[0].steps_left, rules, any(own.sampled for own in each))

    def rules_of(self, part: Model) -> PolicyRules:
        """Those of one of the ``parts``."""
        for each in self.batches:
            if each.batch.template is part:
                return each.solution.rules
        return solve_batches(part, [part], solve_pruned, math.inf)[0].solution.rules

    @property
    def values(self) -> Floats:
        return np.concatenate([each.solution.values for each in self.batches])

    def actions(self, steps_left: int | None = None) -> Ints:
        return np.concatenate([each.solution.actions(steps_left) for each in self.batches])

    def lifted(self, reduction: Reduction) -> Self:
        lifted, own = super().lifted(reduction), cast(DeterministicPolicy, self.policy)
        is_partial = reduction.hides_states and reduction.guarantee.implies(Guarantee.OPTIMAL)
        if not is_partial or not isinstance(lifted.policy, LiftedDeterministicPolicy):
            return lifted
        policy = ResolvingPolicy(reduction.original, Lifting(reduction), own, own.model.horizon)
        return replace(lifted, policy=policy)

    def _own_values(self) -> ValueFunction:
        return _SumOfValues(self.policy.model, self.batches, self.chains)


def solve_in_parts(
    model: Model, parts: Sequence[Model], chains: Sequence[Model], solver: PartSolver, most_states: float
) -> ExactSolution:
    """Under a limit on the states, nothing is simulated."""
    require_starts(model)
    require_exact_start(model)
    try:
        solved = solve_batches(model, parts, solver, most_states)
        paid = Chains(model, chains, solver, MOST_CHAIN_STATES if most_states == math.inf else most_states)
        if paid.simulated and most_states < math.inf:
            raise LimitError(f"there are more than {most_states:,.0f} reachable states")
        share = paid.estimate
    except InputError:
        # The whole shows a state of all its variables, and may have a total where a piece has none.
        with suppress(LimitError):
            return solve_whole(model, min(most_states, _SMALL_MODEL))
        raise
    solutions, own = [each.solution for each in solved], math.fsum(each.value for each in solved)
    stored = [*solutions, *(each.solution for each in paid.listed)]
    factors = [(cast(DeterministicPolicy, each.solution.policy), each.places) for each in solved]
    if Reduction.behind(model).guarantee is Guarantee.BOUNDED:  # The original reaches more states.
        factors = [(replace(p, replans=True) if isinstance(p, TablePolicy) else p, at) for p, at in factors]
    if not math.isfinite(own + share.mean):
        raise LimitError("the total reward is too large for floating point; scale the rewards down")
    # A part may have split again once it was pruned, and have a simulated share of its own.
    copies = [(len(each.batch.members), each.solution) for each in solved]
    low, high = paid.bounds()
    lower = own + low - sum(n * (math.inf if s.lower is None else s.value - s.lower) for n, s in copies)
    upper = own + high + sum(n * (math.inf if s.upper is None else s.upper - s.value) for n, s in copies)
    unknown = max(share.mean - low, high - share.mean, share.stderr)
    return SplitSolution(
        ProductPolicy(model, factors),
        value=own + share.mean,
        lower=lower if math.isfinite(lower) else None,
        upper=upper if math.isfinite(upper) else None,
        earned=Estimate(own + share.mean, share.stderr + sum(n * s.policy_stderr for n, s in copies)),
        error=paid.error + unknown + sum(n * s.error for n, s in copies),
        states=sum(solution.states for solution in stored),
        choices=sum(solution.choices for solution in stored),
        counted=tuple(objects for solution in solutions for objects in solution.counted),
        solved=solutions[0].solved,
        method=solutions[0].method,
        batches=solved,
        chains=paid,
    )


class _Optimal(ValueFunction):
    def lifted(self, lifting: Lifting) -> ValueFunction:
        """Where the optimum is kept, these are the original's values, also for dropped actions."""
        lifted, is_kept = super().lifted(lifting), lifting.reduction.guarantee.implies(Guarantee.OPTIMAL)
        return _Resolving(lifted, lifting) if is_kept else lifted


class _SumOfValues(_Optimal):
    def __init__(self, model: Model, batches: Sequence[SolvedBatch], chains: Chains) -> None:
        self.model, self._batches, self._chains = model, batches, chains

    def state_value(self, state: Ints, steps_left: int | None) -> float:
        own = math.fsum(each.values(state, steps_left) for each in self._batches)
        return own + self._chains.state_value(state, steps_left)

    def q_values(self, state: Ints, steps_left: int | None) -> tuple[Ints, Floats]:
        tables, count = [], 1
        for each in self._batches:
            for row, columns in zip(each.places.read(state), each.places.actions, strict=True):
                actions, values = each.solution.value_function.q_values(row[None], steps_left)
                tables.append((columns, actions, values))
                count *= len(actions)
                if count > _MOST_JOINT_ACTIONS:
                    raise LimitError(
                        f"this state has more than {_MOST_JOINT_ACTIONS:,} joint actions, too many to list; "
                        "Q is a sum over the independent parts, so solve each of the solution's `parts`"
                    )
        reserve(16 * count * len(self.model.actions), f"the Q-values of {count:,} joint actions")
        joint, period = np.empty((count, len(self.model.actions)), np.int64), 1
        total = np.full(count, self._chains.state_value(state, steps_left))
        for columns, actions, values in tables:
            picks = np.arange(count) // period % len(actions)
            joint[:, columns], total, period = actions[picks], total + values[picks], period * len(actions)
        return joint, total


class _Resolving(_Optimal):
    """The optimal values of a model that split once it was pruned. What pruning hid is solved anew."""

    def __init__(self, pruned: ValueFunction, lifting: Lifting) -> None:
        self.model, self._pruned, self._lifting = lifting.reduction.original, pruned, lifting

    def state_value(self, state: Ints, steps_left: int | None) -> float:
        if self._holds(state, steps_left):
            return self._pruned.state_value(state, steps_left)
        return solve_exactly(_from(self.model, state, steps_left)).value

    def q_values(self, state: Ints, steps_left: int | None) -> tuple[Ints, Floats]:
        is_short = self._lifting.reduction.model.actions != self.model.actions
        if not self._holds(state, steps_left) or (is_short and Structure(self.model).pieces()):
            return solve_exactly(_from(self.model, state, steps_left)).value_function.q_values(
                state, steps_left
            )
        kept, values = self._pruned.q_values(state, steps_left)
        known = dict(zip(map(tuple, kept.tolist()), values, strict=True))
        actions = Lookahead(self.model, {}).legal_actions(state)
        rows = map(tuple, actions.tolist())
        return actions, np.array(
            [known[a] if a in known else self._after(state, a, steps_left) for a in rows]
        )

    def _holds(self, state: Ints, steps_left: int | None) -> bool:
        return bool(self._lifting.encode(state)[1][0] and self._lifting.lasts(state, steps_left)[0])

    def _after(self, state: Ints, action: Sequence[int], steps_left: int | None) -> float:
        """The optimal value of the model in which the first action is forced."""
        model, first = _from(self.model, state, steps_left), Variable("first step")
        forced = (
            Rule(build.implies(first, build.equal(variable, build.constant(value, variable.type))))
            for variable, value in zip(model.actions, action, strict=True)
        )
        transitions = {**model.transitions, first: build.FALSE}
        starts = Starts(tuple(transitions), {**model.starts.fixed, first: 1})
        preconditions = (*model.preconditions, *forced)
        return solve_exactly(
            replace(model, transitions=transitions, starts=starts, preconditions=preconditions)
        ).value


@dataclass(frozen=True, eq=False, repr=False)
class ResolvingPolicy(LiftedDeterministicPolicy):
    """The optimal policy of a model that split once it was pruned. What pruning hid is solved anew."""

    horizon: int | None
    _resolved: list[DeterministicPolicy] = field(default_factory=list, init=False)

    kind = "resolving"

    @property
    def reads(self) -> Sequence[Variable]:
        return self.model.variables

    def decide(self, memory: Ints, states: Ints, steps_left: int | None) -> tuple[Ints, Ints]:
        require_steps(self.horizon, steps_left)
        with suppress(InputError):
            return super().decide(memory, states, steps_left)
        distinct, places = np.unique(states, axis=0, return_inverse=True)
        actions = [self._action(memory[:1], state, steps_left) for state in distinct[:, None]]
        return np.concatenate(actions)[places.ravel()], memory

    def _action(self, memory: Ints, state: Ints, steps_left: int | None) -> Ints:
        for decide in (super().decide, *(policy.decide for policy in self._resolved)):
            with suppress(InputError):
                return decide(memory, state, steps_left)[0]
        Lifting(Reduction(self.model, self.model)).encode_reachable(state)
        policy = solve_exactly(_from(self.model, state, self.horizon and steps_left)).policy
        self._resolved.append(cast(DeterministicPolicy, policy))
        return self._resolved[-1].decide(memory, state, steps_left)[0]

    def parts(self) -> Mapping[str, Any]:
        return {**super().parts(), "horizon": self.horizon}

    @classmethod
    def from_parts(cls, model: Model, parts: Mapping[str, Any]) -> Self:
        return cls(model, Lifting(parts["reduction"]), parts["reduced"], parts["horizon"])


def _from(model: Model, state: Ints, steps_left: int | None) -> Model:
    starts = Starts(model.variables, valuation(model.variables, state[0].tolist()))
    moved = replace(model, starts=starts, horizon=steps_left, reduction=None)
    actions = {action: model.ranges[action] for action in model.actions if action in model.ranges}
    return replace(moved, ranges={**Ranges(moved), **actions})
