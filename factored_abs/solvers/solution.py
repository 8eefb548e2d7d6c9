"""What every solver, family and learner gives."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple, Self

from factored_abs.arrays import Ints
from factored_abs.errors import InputError
from factored_abs.model import build
from factored_abs.model.naming import named_action
from factored_abs.model.values import Value
from factored_abs.policies.evaluation.simulation import Moment, Simulator
from factored_abs.policies.evaluation.values import Estimate, Evaluation, ValueFunction
from factored_abs.policies.explanation.drivers import Drivers, drivers_of
from factored_abs.policies.explanation.rules import PolicyRules, policy_rules
from factored_abs.policies.explanation.timing import beyond_limits
from factored_abs.policies.explanation.visits import Visits, visits_of
from factored_abs.policies.lifting import Lifting
from factored_abs.policies.policy import Policy, situation
from factored_abs.reductions.reduction import Guarantee, Reduction
from factored_abs.result import Result

if TYPE_CHECKING:
    from factored_abs.solvers.sums import Chains

_THE_POLICYS = float("nan")


class Lift(NamedTuple):
    """A solution in a reduced model, and the way back from that model."""

    solution: Solution
    reduction: Reduction
    share: Chains | None = None
    """What pays the rewards that the reduction left out."""


@dataclass(frozen=True, eq=False)
class Solution(Result):
    """A policy, what it earns, and bounds on the optimum. A policy alone is enough to make one.

    ``policy`` and ``policy_value`` are those of the model as written. ``value``, the bounds, V and Q are
    those of the model that was solved, which differ only if that is a subtask or an approximation.

    >>> import factored_abs as fa
    >>> solution = fa.Solution(fa.solve(fa.load("taxi")).policy)
    >>> round(solution.policy_value, 2), solution.policy_stderr, solution.upper
    (7.93, 0.0, None)
    """

    policy: Policy
    _: KW_ONLY
    value: float = _THE_POLICYS
    """The solver's own figure for the starts. By default it is what the policy earns."""
    lower: float | None = None
    """The optimal value is at least this, if that is known."""
    upper: float | None = None
    """The optimal value is at most this, if that is known."""
    method: str = ""
    seconds: float = 0.0
    earned: Estimate | None = None
    """What the policy earns, if the solver knows. Otherwise it is evaluated when it is first asked for."""
    lifted_from: Lift | None = None

    verb = "solution"

    def __post_init__(self) -> None:
        if self.value is _THE_POLICYS:
            if not isinstance(self.policy, Policy):
                raise InputError("a solution takes a policy; for a function, FunctionPolicy(model, function)")
            vars(self).update(value=self.policy_value, earned=self._earned)

    @property
    def policy_value(self) -> float:
        """What the policy earns from the starts, over the horizon. NaN if that total is not defined."""
        return self._earned.mean

    @property
    def policy_stderr(self) -> float:
        """The standard error of ``policy_value``, which is 0 if that was computed and not simulated."""
        return self._earned.stderr

    @cached_property
    def action(self) -> dict[str, Value] | None:
        """The action fluents to set at the start, if there is just one start and a step is taken from it."""
        starts, over = self.policy.model.starts, [self.policy.model.terminal, self.policy.finished]
        is_taken = starts.is_single and not build.evaluate(build.any_of(over), starts.fixed)
        return self.policy.action() if is_taken else None

    @cached_property
    def run(self) -> tuple[Moment, ...]:
        """The first steps of one episode under the policy."""
        return Simulator(self.policy.model, self.policy).sample_run(seed=0)

    @cached_property
    def visits(self) -> Visits:
        """The states that the policy visits, with its actions. If they are too many to list, a sample.

        >>> import factored_abs as fa
        >>> fa.solve(fa.load("taxi")).visits[0].action
        {'dropoff': True}
        """
        return beyond_limits(lambda: visits_of(self.policy, self._seconds_to_explain / 3))

    @cached_property
    def rules(self) -> PolicyRules:
        """The policy in the states of ``visits``, as rules.

        >>> import factored_abs as fa
        >>> rules = fa.solve(fa.load("taxi")).rules
        >>> rules.rules[0].action, rules.agreement
        ({'dropoff': True}, 1.0)
        """
        return beyond_limits(lambda: policy_rules(self.visits, self.run))

    @cached_property
    def drivers(self) -> Drivers:
        """How often a change of one variable changes the action, measured in the states of ``visits``.

        >>> import factored_abs as fa
        >>> fa.solve(fa.load("network")).drivers.unread
        ('up(reports)', 'up(printer)')
        """
        return beyond_limits(lambda: drivers_of(self.visits, 2 * self._seconds_to_explain / 3))

    @property
    def _seconds_to_explain(self) -> float:
        """The most that a slow policy is asked for."""
        return 3.0

    @property
    def unlifted(self) -> Self:
        """The solution as its solver gave it, in the model that was solved."""
        return self.lifted_from.solution.unlifted if self.lifted_from else self  # type: ignore[return-value]

    def state_value(self, state: Mapping[str, Value] | None = None, steps_left: int | None = None) -> float:
        """V: the optimal value if the solution is exact, and else the policy's own.

        The state is named as for ``policy.action``, and the steps default to the horizon.
        """
        values, (row, steps) = self.value_function, self._situation(state, steps_left)
        return 0.0 if values.is_over(row, steps) else values.state_value(row, steps)

    def q_values(
        self, state: Mapping[str, Value] | None = None, steps_left: int | None = None
    ) -> list[tuple[dict[str, Value], float]]:
        """Each legal action with its Q-value: its reward, and then ``state_value``. None once it is over."""
        values, (row, steps) = self.value_function, self._situation(state, steps_left)
        pairs = () if values.is_over(row, steps) else zip(*values.q_values(row, steps), strict=True)
        return [(named_action(self.policy.model, action), float(q)) for action, q in pairs]

    def lifted(self, reduction: Reduction) -> Self:
        """This solution of ``reduction.model``, with a policy that acts in ``reduction.original``."""
        if (policy := self.policy.lifted(reduction)) is self.policy:
            return self
        lifted = replace(self, policy=policy, earned=None, lifted_from=Lift(self, reduction))
        return lifted.with_all_actions() if reduction.guarantee is Guarantee.LOWER_BOUND else lifted

    def with_all_actions(self) -> Self:
        """An upper bound that was proved for only some of the actions does not hold."""
        return replace(self, upper=None)

    @cached_property
    def value_function(self) -> ValueFunction:
        """V and Q on arrays."""
        if not self.lifted_from:
            return self._own_values()
        solution, reduction, share = self.lifted_from
        values = solution.value_function.lifted(Lifting(reduction))
        return share.added_to(values) if share else values

    def _situation(
        self, state: Mapping[str, Value] | None, steps_left: int | None
    ) -> tuple[Ints, int | None]:
        """The steps default to the solved model's horizon, which a reduction may have changed."""
        row, steps = situation(self.policy.model, state, steps_left, fewest=0)
        return row, self.unlifted.policy.model.horizon if steps_left is None else steps

    def _own_values(self) -> ValueFunction:
        return Evaluation(self.policy.model, self.policy)

    @cached_property
    def _earned(self) -> Estimate:
        if self.earned:
            return self.earned
        if self.lifted_from and self.lifted_from.share:
            solution, share = self.lifted_from.solution, self.lifted_from.share.estimate
            return Estimate(solution.policy_value, solution.policy_stderr).plus(share)
        if self.lifted_from and self.lifted_from.reduction.guarantee.implies(Guarantee.LOWER_BOUND):
            solution = self.lifted_from.solution
            return Estimate(solution.policy_value, solution.policy_stderr)
        return Evaluation(self.policy.model, self.policy).at_start()
