"""How many action variables can be off their defaults at once, and how many joint actions that makes."""

from __future__ import annotations

import math
from dataclasses import replace
from functools import lru_cache

from factored_abs.model import build
from factored_abs.model.expr import BOOL, Expr, Op, Role, Variable
from factored_abs.model.mdp import Model


def with_implied_limit(model: Model) -> Model:
    """The same model, with ``max_actions`` as low as preconditions such as ``a + b + c <= 1`` allow."""
    unlimited, most = set(model.actions), 0
    sums = [
        (_flags(rule.args[0]), math.floor(rule.args[1].tag))
        for rule in build.operands(model.applicable, Op.AND)
        if rule.op in (Op.LESS, Op.LESS_EQUAL, Op.EQUAL) and rule.args[1].op is Op.CONSTANT
        if 0 <= rule.args[1].tag < len(model.actions)
    ]
    for flags, limit in sorted(sums, key=lambda entry: entry[1] - len(entry[0])):
        if len(flags & unlimited) > limit:
            unlimited -= flags
            most += limit
    most += len(unlimited)
    return (
        model
        if model.max_actions is not None and model.max_actions <= most
        else replace(model, max_actions=most)
    )


def most_joint_actions(model: Model) -> int:
    """A bound on the legal joint actions of a state, if every action variable has a finite range."""
    sizes = tuple(len(model.values_of(action) or ()) for action in model.actions)
    return joint_action_count(sizes, with_implied_limit(model).max_actions)


@lru_cache(maxsize=4096)
def joint_action_count(sizes: tuple[int, ...], most_changes: int | None) -> int:
    """How many ways there are to set variables of these sizes, with few enough off their defaults.

    >>> joint_action_count((2, 2, 3), 1), joint_action_count((2, 2, 3), None)
    (5, 12)
    """
    if most_changes is None or most_changes >= len(sizes):
        return math.prod(sizes)
    ways = [1] + [0] * most_changes
    for size in sizes:
        ways = [same + (size - 1) * fewer for same, fewer in zip(ways, [0, *ways], strict=False)]
    return sum(ways)


def _flags(total: Expr) -> set[Variable]:
    """The actions, false by default, that a sum of booleans counts. None if it is any other expression."""
    terms = build.operands(total, Op.ADD)
    if any(term.type is not BOOL for term in terms):
        return set()
    return {
        term for term in terms if isinstance(term, Variable) and term.role is Role.ACTION and not term.default
    }


def limit_conditions(model: Model) -> list[Expr]:
    """``max_actions`` as a condition on the action, if it binds."""
    if (limit := model.binding_limit) is None:
        return []
    changed = (build.negate(build.at_default(action)) for action in model.actions)
    return [build.less_equal(build.add(changed), build.constant(limit))]
