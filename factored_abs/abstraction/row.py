"""A family's answer as a solution, whose policy acts in the model as written."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from factored_abs.abstraction.aggregation import Abstraction
from factored_abs.abstraction.budget import allowance
from factored_abs.abstraction.families import Answer, robust
from factored_abs.abstraction.plans import Memoryless, Plan
from factored_abs.arrays import Ints
from factored_abs.policies.controller import ControllerPolicy
from factored_abs.policies.evaluation.values import Estimate, Evaluation, ValueFunction
from factored_abs.policies.lifting import Lifting
from factored_abs.policies.policy import Policy
from factored_abs.policies.table import TablePolicy
from factored_abs.reductions.reduction import Reduction
from factored_abs.solvers.solution import Solution

if TYPE_CHECKING:
    from factored_abs.report.output import Report


class Row(Solution):
    """One family's solution, with the attributes of its ``Answer``. V and Q are those of its policy.

    ``policy_value`` is computed in the model that was abstracted, and is ``None`` if that was not checked.
    The bounds of ``pomdp`` are on the best policy that sees only blocks, and not on the optimum.
    """

    plan: Plan
    certified_loss: float | None
    note: str
    facts: Mapping[str, Any]
    abstraction: Abstraction
    policy_value: float | None = None  # type: ignore[assignment]
    policy_stderr = 0.0

    def __init__(self, answer: Answer, abstraction: Abstraction, method: str, seconds: float) -> None:
        vars(self).update(vars(answer), abstraction=abstraction, method=method, seconds=seconds)

    @cached_property
    def policy(self) -> Policy:
        """It has an action for each state at each step, so it is made only on request."""
        return self._own_policy.lifted(Reduction.behind(self._own_policy.model))

    def _own_values(self) -> ValueFunction:
        model, values = self._own_policy.model, Evaluation(self._own_policy.model, self._own_policy)
        return values.lifted(Lifting(Reduction.behind(model))) if model.reduction else values

    @cached_property
    def _own_policy(self) -> Policy:
        """In the model that was abstracted."""
        abstraction, plan = self.abstraction, self.plan
        if isinstance(plan, Memoryless):
            return self._table(plan)
        abstraction.budget, renaming = allowance(), abstraction.partition.renaming
        table = self._table(plan.fallback or cast(Memoryless, robust(abstraction).plan))
        return ControllerPolicy(
            table.model, plan.controller, table, table.actions if renaming is None else renaming
        )

    def _table(self, plan: Memoryless) -> TablePolicy:
        ground = self.abstraction.ground
        mdp, running = replace(ground.mdp, layers=ground.layers), np.flatnonzero(np.diff(ground.mdp.offsets))

        def lift(picks: Ints) -> Ints:
            lifted, choices = np.zeros(mdp.size, np.int64), plan.mdp.offsets[running] + picks[running]
            lifted[running] = self.abstraction.ground_choices(choices) - mdp.offsets[running]
            return lifted

        table = TablePolicy.of(ground.reduction, mdp, Memoryless(mdp, plan.picks, lift).picks)
        # After a mistake, an episode may meet states that an earlier reduction hid.
        return replace(table, replans=ground.whole_reduction.hides_states)

    def _report(self) -> Report:
        """That of a plain solution, which always has a policy's value, and bounds only the optimum."""
        earned, upper = Estimate(self.plan.value), None if self.certified_loss is None else self.upper
        value = earned.mean if self.value is None else self.value
        figures: dict[str, Any] = {
            "lower": self.lower,
            "upper": upper,
            "method": self.method,
            "seconds": self.seconds,
        }
        return Solution(self.policy, value=value, earned=earned, **figures)._report()

    def __repr__(self) -> str:
        numbers = {key: getattr(self, key) for key in ("value", "lower", "upper", "policy_value")}
        known = (f"{key} {number:.6g}" for key, number in numbers.items() if number is not None)
        return f"<{', '.join(known)}>"
