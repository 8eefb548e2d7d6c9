"""Edits of a model that several passes make."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import replace

from factored_abs.model import build
from factored_abs.model.expr import Expr, Variable
from factored_abs.model.mdp import Model, Rule
from factored_abs.model.static.closure import restricted


def substituted(model: Model, replacements: Mapping[Variable, Expr]) -> Model:
    """The model without some state or action variables, and with these expressions in their place."""
    actions = tuple(action for action in model.actions if action not in replacements)
    model = restricted(model, (variable for variable in model.variables if variable not in replacements))
    model = replace(model, actions=actions)
    model = replace(model, max_actions=model.binding_limit)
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
