"""Reward shaping for goals that no candidate reaches: each step also pays for the distance to them.

It is not potential-based, so it changes which policy is best. That is safe, since it only makes candidates,
and the race values them on the reward as written.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from factored_abs.errors import InputError
from factored_abs.model import build
from factored_abs.model.expr import BOOL, REAL, Expr, Op
from factored_abs.model.mdp import Model
from factored_abs.model.static.intervals import extremes
from factored_abs.model.static.terms import terms
from factored_abs.policies.policy import Policy
from factored_abs.projection.extremes import ReturnRange, confined
from factored_abs.reductions.reduction import Reduction
from factored_abs.solvers.anytime.racing import PolicyRace

_FEWEST_VARIABLES, _MOST_GOALS, _MOST_NESTING = 5, 8, 4
_EPISODES, _RARELY = 16, 0.5


class Goal(NamedTuple):
    """A condition on one step, and the reward that is lost in each step until it holds."""

    condition: Expr
    stake: float


def shaped(reduction: Reduction, policy: Policy, steps: int) -> Model | None:
    """The reduced model with a cost for each goal that the policy seldom reaches. None if there is none."""
    model, costs = confined(reduction.model), []
    for goal in sorted(goals(model), key=lambda goal: -len(goal.condition.reads))[:_MOST_GOALS]:
        if _share_reaching(reduction, goal.condition, policy, steps) < _RARELY:
            costs.append(build.multiply([build.constant(-goal.stake), distance(model, goal.condition)]))
    return replace(model, reward=build.add([model.reward, *costs])) if costs else None


def goals(model: Model) -> Iterator[Goal]:
    """Wide conditions that earn more where they hold, and the end of an episode in which every step costs."""
    paid = [goal for term in terms(model.reward) if (goal := _goal_of(model, term))]
    if len(paid) > _MOST_GOALS:  # So many single variables make a dense reward.
        paid = [goal for goal in paid if len(goal.condition.reads) > 1]
    for condition, stake in (Goal(model.terminal, -extremes(model, model.reward)[1]), *paid):
        if len(condition.reads) == 1:  # A flag, such as `done`, stands for the condition that sets it.
            condition = build.substitute(condition, model.transitions)
        if 0 < stake < math.inf and len(condition.reads) >= _FEWEST_VARIABLES:
            yield Goal(condition, stake)


def _goal_of(model: Model, term: Expr) -> Goal | None:
    """Its outermost condition or the negation, if the worst case with it beats the best case without."""
    for node in (term, *term.args):
        condition = node.args[0] if node.op is Op.IF else node
        if condition.type is BOOL and condition.reads:
            true, false = (
                extremes(model, build.substitute(term, {condition: x})) for x in (build.TRUE, build.FALSE)
            )
            if true[0] > false[1]:
                return Goal(condition, true[0] - false[1])
            return Goal(build.negate(condition), false[0] - true[1]) if false[0] > true[1] else None
    return None


def distance(model: Model, condition: Expr, nesting: int = _MOST_NESTING) -> Expr:
    """From 0 where the condition holds, up to 1: the share of its parts that fail, or of a count it lacks."""
    is_negated = condition.op is Op.NOT
    node = condition.args[0] if is_negated else condition
    if node.op in (Op.AND, Op.OR) and nesting:
        parts = [build.negate(part) if is_negated else part for part in build.operands(node, node.op)]
        distances = [distance(model, part, nesting - 1) for part in parts]
        if (node.op is Op.AND) is is_negated:
            return build.multiply(distances)
        return build.multiply([build.constant(1 / len(parts)), build.add(distances)])
    is_ordering = node.op in (Op.LESS, Op.LESS_EQUAL)
    if (is_ordering or (node.op is Op.EQUAL and not is_negated)) and not node.args[0].type.labels:
        excess = build.subtract(*node.args[:: -1 if is_negated else 1])
        if not is_ordering:
            excess = build.call("abs", [excess])
        elif (node.op is Op.LESS) is not is_negated and excess.type is not REAL:
            excess = build.add([excess, build.ONE])
        if 0 < (most := extremes(model, excess)[1]) < math.inf:
            return build.multiply([build.constant(1 / most), build.call("max", [build.ZERO, excess])])
    return build.negate(condition)


def _share_reaching(reduction: Reduction, condition: Expr, policy: Policy, steps: int) -> float:
    """Of the policy's episodes. None takes a step in a terminal state, so next states are tested too."""
    written, condition = reduction.original, build.substitute(condition, reduction.encoding)
    if not condition.random and condition.reads <= written.transitions.keys():
        condition = build.any_of([condition, build.substitute(condition, written.transitions)])
    model = replace(written, reward=condition)
    try:
        returns = PolicyRace(model, ReturnRange(model), steps, 0).watch(policy.controller, _EPISODES)
    except InputError:  # The condition may be undefined in a state where the model does not test it.
        return 0
    return float((returns > 0).mean())
