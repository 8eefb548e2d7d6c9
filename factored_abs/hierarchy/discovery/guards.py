"""Conditions on children: an action is offered only where it can do better than noop."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from factored_abs.hierarchy.discovery.effects import ActionEffects
from factored_abs.hierarchy.discovery.ends import Ends
from factored_abs.hierarchy.discovery.phrasing import phrase
from factored_abs.hierarchy.graph import Leaf
from factored_abs.model import build
from factored_abs.model.expr import Expr
from factored_abs.symbolic.encoder import Diagram

Guards = Mapping[Leaf, Expr]
"""A leaf that is missing has no condition, and one with the condition ``FALSE`` is left out."""


def action_guards(
    effects: ActionEffects, needless: Sequence[Leaf], ends: Ends | None = None
) -> dict[Leaf, Expr]:
    """Where each action makes a difference, earns more than noop, or has to stand in for it.

    Given ``ends``, it is not offered where the job is done, nor where it surely puts the goal out of reach.
    """
    noop, guards = effects.noop, dict.fromkeys(needless, build.FALSE)
    for leaf in (*effects.actions, *effects.concurrent):
        if leaf not in guards:
            pays = effects.where(build.less(noop.model.reward, leaf.model.reward))
            useful = effects.encoder.any([pays, *effects.changes[leaf].values()])
            if ends:
                useful &= ~ends.idle & effects.before(leaf, ~ends.hopeless)
            guards[leaf] = _condition(effects, leaf, useful | ~effects.where(noop.available))
    return guards


def waiting_guard(effects: ActionEffects, guards: Guards) -> Expr:
    """Where noop lets something happen, pays more than it does at worst, or is all that is left."""
    encoder, noop = effects.encoder, effects.noop
    offered = encoder.any(effects.where(leaf.available, guard) for leaf, guard in guards.items())
    rewards = encoder.cases(noop.model.reward) or {}
    worst = min((r for r, at in rewards.items() if (at & effects.running).satisfiable()), default=None)
    pays = build.TRUE if worst is None else build.less(build.constant(worst), noop.model.reward)
    return _condition(
        effects, noop, encoder.any([~offered, effects.where(pays), *effects.changes[noop].values()])
    )


def _condition(effects: ActionEffects, leaf: Leaf, useful: Diagram) -> Expr:
    """It reads no more than ``useful`` does, and is true if it would be too long to read."""
    encoder = effects.encoder

    def short() -> Expr:
        care = encoder.project(effects.running & effects.where(leaf.available), encoder.support(useful))
        return phrase(encoder, care & useful, care & ~useful) or build.TRUE

    return effects.space.attempt(None, short, build.TRUE)
