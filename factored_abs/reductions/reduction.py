"""What a pass hands back: a smaller model, and what it found out about variables on the way."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from enum import Enum, auto

from factored_abs.model import build
from factored_abs.model.closure import restricted
from factored_abs.model.expr import Expr, Op, Variable
from factored_abs.model.mdp import Model, Rule


class Fact(Enum):
    """What a finding's expression says of its variable."""

    CONSTANT = auto()
    """The value that it always has."""
    DETERMINED = auto()
    """What it equals in every reachable state."""
    CONFINED = auto()
    """A condition on it alone that always holds: its other values are never taken."""
    GROUPED = auto()
    """What it equals, in terms of the one variable that stores its group."""
    LIVE = auto()
    """It matters only where this holds."""
    RESET = auto()
    """It matters only where this holds, and the model forgets it elsewhere."""
    DEAD = auto()
    """It matters only where this holds, which is in no reachable state."""
    DOMINATED = auto()
    """It is an action that only costs. The expression is its default."""
    IDLE = auto()
    """It is an action that has no effect. The expression is its default."""


@dataclass(frozen=True)
class Finding:
    variable: Variable
    fact: Fact
    expression: Expr
    member: int | None = None
    """If it speaks of only one member of a group, that member's value."""


@dataclass(frozen=True)
class Reduction:
    model: Model
    findings: list[Finding] = field(default_factory=list)


def substituted(model: Model, replacements: Mapping[Variable, Expr]) -> Model:
    """The model without some state or action variables, and with these expressions in their place."""
    actions = tuple(action for action in model.actions if action not in replacements)
    limit = model.max_actions
    model = restricted(model, (variable for variable in model.variables if variable not in replacements))
    model = replace(
        model, actions=actions, max_actions=None if limit is None or limit >= len(actions) else limit
    )
    return without_idle_rules(model.rewrite(build.Substitution(replacements)))


def without_idle_rules(model: Model) -> Model:
    def active(rules: Iterable[Rule], idle: Expr) -> tuple[Rule, ...]:
        return tuple(rule for rule in rules if rule.condition is not idle)

    return replace(
        model,
        preconditions=active(model.preconditions, build.TRUE),
        invariants=active(model.invariants, build.TRUE),
        terminations=active(model.terminations, build.FALSE),
    )


def assuming(model: Model, facts: Iterable[Expr]) -> Model:
    """The model, noting that pruning relies on these facts about its reachable states."""
    as_written = build.Substitution(model.encoding)
    known = build.operands(model.assumption, Op.AND)
    return replace(model, assumption=build.all_of([*known, *map(as_written, facts)]))
