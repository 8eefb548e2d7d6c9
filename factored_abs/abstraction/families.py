"""The families of the literature. Each is a function from an ``Abstraction`` to an ``Answer``.

On one partition, with B for interval, A for robust, G for game, W for weighted and F for projected:

    B- <= A- <= G- <= V* <= G+ = A+ <= B+        A- <= W <= F <= G+
    what any policy earns that sees only blocks <= pomdp <= V*
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import KW_ONLY, dataclass, field, replace
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from factored_abs.abstraction.aggregation import Abstraction
from factored_abs.abstraction.budget import SkippedError, TooCostlyError
from factored_abs.abstraction.concepts import Concept, neutral, optimistic, pessimistic
from factored_abs.abstraction.dynamics.intervals import Intervals
from factored_abs.abstraction.dynamics.sets import Dynamics, Game, Members, Solved
from factored_abs.abstraction.dynamics.witness import explain, find_witness
from factored_abs.abstraction.memory.history import Windows
from factored_abs.abstraction.partition import name_of
from factored_abs.abstraction.plans import Memoryless, Plan
from factored_abs.dp.dispatch import optimise
from factored_abs.dp.optimum import Optimum
from factored_abs.errors import InputError, LimitError, near_miss
from factored_abs.explicit.mdp import ExplicitMDP
from factored_abs.options import option
from factored_abs.projection.bounds import gap

if TYPE_CHECKING:
    from factored_abs.abstraction.memory.beliefs import BeliefMDP

_CONVERGED = 1e-8
_SLOW_DISCOUNT = 0.999
"""Above this, with no horizon, value iteration takes too many sweeps."""


@dataclass(frozen=True, eq=False)
class Answer:
    """A family's plan, and either its ``value`` or a ``lower`` and an ``upper`` bound on the optimum.

    >>> def cautious(abstraction):
    ...     worst = abstraction.shared(Members).solve(pessimistic)
    ...     return Answer(worst.plan, value=worst.value)
    """

    plan: Plan
    _: KW_ONLY
    value: float | None = None
    lower: float | None = None
    upper: float | None = None
    upper_on_blocks: float | None = None
    """No policy that sees only blocks earns more. Reports show it in place of ``upper``."""
    certified_loss: float | None = None
    """The plan earns the optimum less this at worst, which is known without solving the ground MDP."""
    note: str = ""
    facts: Mapping[str, Any] = field(default_factory=dict)
    """More keys for the JSON report."""


Family = Callable[[Abstraction], Answer]


def estimate(abstraction: Abstraction, dynamics: type[Dynamics], concept: Concept) -> Answer:
    """The value of any dynamics under any solution concept."""
    solved = abstraction.shared(dynamics).solve(concept)
    if solved.error > _CONVERGED * np.abs(solved.values).max():
        raise SkippedError("value iteration does not converge at a discount so close to 1")
    return Answer(solved.plan, value=solved.value)


def bracket(
    abstraction: Abstraction, dynamics: type[Dynamics], above: type[Dynamics] | None = None
) -> Answer:
    """The pessimistic and the optimistic value of dynamics that include all that the members can do."""
    if iterates_slowly(abstraction) and not abstraction.shared(find_witness):
        quotient = exact(abstraction)  # Faster, and right however long episodes last.
        return replace(quotient, value=None, lower=quotient.value, upper=quotient.value)
    low, high = extreme_cases(abstraction.shared(dynamics), abstraction.shared(above or dynamics))
    lower, upper = low.value - low.error, high.value + high.error
    return Answer(low.plan, lower=lower, upper=upper, certified_loss=gap(lower, upper))


def extreme_cases(below: Dynamics, above: Dynamics) -> tuple[Solved, Solved]:
    """The pessimistic solution of the one and the optimistic of the other, at any horizon and discount."""
    if not below.abstraction.is_undiscounted:
        return below.solve(pessimistic), above.solve(optimistic)
    from factored_abs.abstraction.dynamics import undiscounted

    return undiscounted.solve_pessimistic(below), undiscounted.solve_optimistic(above)


def exact(abstraction: Abstraction) -> Answer:
    """The quotient MDP of a bisimulation."""
    if witness := abstraction.shared(find_witness):
        raise SkippedError(f"the partition is not a bisimulation: {explain(witness, abstraction)}")
    return replace(weighted(abstraction), certified_loss=0.0)


def weighted(abstraction: Abstraction) -> Answer:
    return _by_weight(abstraction, Members)


def projected(abstraction: Abstraction) -> Answer:
    return _by_weight(abstraction, Game)


def interval(abstraction: Abstraction) -> Answer:
    return bracket(abstraction, Intervals)


def robust(abstraction: Abstraction) -> Answer:
    # Two maxima commute, so the game's upper value is the same, and is found once for both.
    return bracket(abstraction, Members, above=Game)


def game(abstraction: Abstraction) -> Answer:
    return bracket(abstraction, Game)


def over_windows(family: Family, length: int = 1) -> Family:
    """A family without memory, applied to windows of the last blocks and actions."""

    def history(abstraction: Abstraction) -> Answer:
        windows = Windows(abstraction, length)
        answer, size = family(windows.extended), windows.extended.size
        steps = "step" if length == 1 else f"{length} steps"
        note = (
            f"The `{name_of(family)}` family on the block and the last {steps}, which makes {size:,} blocks."
        )
        facts = {"window": length, "blocks": size}
        if not isinstance(answer.plan, Memoryless):
            raise SkippedError("only a family without memory can be applied to windows")
        return replace(answer, plan=windows.remembering(answer.plan), note=note, facts=facts)

    return history


def pomdp(abstraction: Abstraction, exact_share: float = 0.3) -> Answer:
    """Exact if this share of the budget can list all beliefs, and otherwise point-based."""
    from factored_abs.abstraction.memory.beliefs import BeliefMDP, EqualBeliefs
    from factored_abs.abstraction.memory.point_based import point_plan
    from factored_abs.abstraction.memory.points import Points
    from factored_abs.abstraction.memory.sawtooth import upper_bound

    try:
        with abstraction.budget.at_most(exact_share * abstraction.budget.left):
            if not abstraction.shared(find_witness):
                return replace(exact(abstraction), note="Exact: on a bisimulation, memory adds nothing.")
            beliefs = BeliefMDP.of(abstraction, EqualBeliefs())
    except (TooCostlyError, LimitError):  # A sample of beliefs takes less memory too.
        pass
    else:
        return _solved(beliefs, f"Exact, on {beliefs.mdp.size:,} beliefs.", {"beliefs": beliefs.mdp.size})
    if abstraction.is_undiscounted:
        return _between_others(abstraction)
    members = abstraction.shared(Members)
    fallback = max((members.solve(concept).plan for concept in (pessimistic, neutral)), key=lambda p: p.value)
    points = Points(abstraction)
    plan, upper, size = point_plan(points, fallback), upper_bound(points), len(points.blocks)
    note = (
        f"Point-based backups were run on {size:,} beliefs. The bounds are on the best policy that "
        "sees only blocks, and not on the optimum."
    )
    return replace(
        _earning(plan, abstraction, note), upper_on_blocks=max(upper, plan.value), facts={"points": size}
    )


def influence(abstraction: Abstraction) -> Answer:
    from factored_abs.abstraction.influence import local_model

    local = local_model(abstraction)
    sources, size = [source.name for source in local.sources], local.beliefs.mdp.size
    d_set = [f"{node.name} at step {node.time}" for node in max(local.d_sets, key=len, default=())]
    note = (
        f"The local MDP has {size:,} states. Sources of influence: {len(sources):,}. "
        f"Values in the largest d-separating set: {len(d_set):,}."
    )
    return _solved(local.beliefs, note, {"sources": sources, "d_set": d_set, "states": size})


MEMORYLESS: dict[str, Family] = {
    family.__name__: family for family in (exact, weighted, projected, interval, robust, game)
}
NAMES = (*MEMORYLESS, "history", "pomdp", "influence")


def named(name: str, window: int = 1) -> Family:
    """``history`` is robust over windows; ``history:game``, for one, applies another family to them."""
    families = MEMORYLESS | {"history": over_windows(robust, window), "pomdp": pomdp, "influence": influence}
    families |= {f"history:{key}": over_windows(f, window) for key, f in MEMORYLESS.items() if f is not exact}
    if name not in families:
        hint = near_miss(name, families) or f"; choose from {', '.join(NAMES)}"
        raise InputError(f"'{name}' is not a family{hint}")
    return families[name]


def _by_weight(abstraction: Abstraction, kind: type[Members | Game]) -> Answer:
    """Under weights nature has no choice, so the exact solvers apply."""
    if not iterates_slowly(abstraction):
        return estimate(abstraction, kind, neutral)
    dynamics = cast("Members | Game", abstraction.shared(kind))
    optimum = _optimum(dynamics.weighted())
    return Answer(dynamics.plan([dynamics.picks_from(optimum)]), value=optimum.value)


def iterates_slowly(abstraction: Abstraction) -> bool:
    return abstraction.mdp.horizon is None and abstraction.mdp.discount > _SLOW_DISCOUNT


def _solved(beliefs: BeliefMDP, note: str, facts: Mapping[str, Any]) -> Answer:
    optimum = _optimum(beliefs.mdp)
    plan = beliefs.remembering(Memoryless(beliefs.mdp, optimum.picks))
    return Answer(plan, value=optimum.value, note=note, facts=facts)


def _between_others(abstraction: Abstraction) -> Answer:
    """Point-based backups need a horizon or a discount, but these bounds on the POMDP do not."""
    plans = [robust(abstraction).plan]
    with suppress(SkippedError):
        plans.append(weighted(abstraction).plan)
    note = (
        "There are too many beliefs to list, so the lower bound is what a policy without memory "
        "earns, and the upper bound is the optimum."
    )
    return _earning(max(plans, key=lambda plan: plan.value), abstraction, note)


def _earning(plan: Plan, abstraction: Abstraction, note: str) -> Answer:
    """Between what the plan earns and the ground optimum."""
    optimum = _optimum(abstraction.mdp) if abstraction.is_undiscounted else abstraction.ground.optimum
    return Answer(plan, lower=plan.value, upper=max(optimum.value, plan.value), note=note)


def _optimum(mdp: ExplicitMDP) -> Optimum:
    from factored_abs.dp.undiscounted import NoFiniteTotalError

    try:
        return optimise(mdp)
    except NoFiniteTotalError:
        raise SkippedError(
            f"its total reward is not finite; give `{option('horizon')}` or `{option('discount')}`"
        ) from None
