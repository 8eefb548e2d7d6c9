"""Where the whole job is over, whether or not the model says so.

A model without ``termination`` is still goal-directed if runs come to *rest*: they reach states where they
can stay at no cost, and from which nothing more can be earned. The root may end there and lose nothing.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace

from factored_abs.hierarchy.discovery.effects import ActionEffects, NoHierarchyError
from factored_abs.hierarchy.discovery.phrasing import phrase
from factored_abs.hierarchy.graph import Leaf
from factored_abs.hierarchy.pruned import is_deciding
from factored_abs.model import build
from factored_abs.model.expr import Expr, Op
from factored_abs.options import option
from factored_abs.symbolic.encoder import Diagram, Undecided


@dataclass(frozen=True)
class Ends:
    goal: Expr
    """The ends that pay best."""
    rest: Expr
    """Where the root ends although the episode goes on."""
    dead: Expr
    """Where the root gives up, since at discount 1 it must end and no end can be reached."""
    is_open: bool
    """Whether the root may run for as long as the episode does."""
    idle: Diagram
    """Where to wait is as good as to act."""
    hopeless: Diagram
    """Where there is a goal, but it is out of reach."""


def find_ends(effects: ActionEffects) -> list[Ends]:
    """Those of a root that always ends, if it can, and then those of one that need not, if it may."""
    model, nowhere = effects.model, effects.encoder.false
    resting = _settled(effects, 0)
    rewards = [reward for leaf in effects.graph.leaves for reward in _rewards(effects, leaf, build.TRUE)]
    thriving = _settled(effects, max(rewards)) if max(rewards, default=0) > 0 else nowhere
    must_end = model.discount == 1 and model.horizon is None
    rest, bliss = (_words(effects, states, must_end) for states in (resting, thriving))
    goal = _best(effects, [*build.operands(model.terminal, Op.OR), rest]) if bliss is build.FALSE else bliss
    over = resting | thriving | (effects.reached & ~effects.running)
    is_sought = model.discount == 1 and over.satisfiable()
    endless = effects.stranded(over, effects.graph.leaves, effects.running) if is_sought else nowhere
    going_on = Ends(goal, rest, build.FALSE, True, resting | thriving, endless)
    if is_deciding(model):  # A root that ended would need the dropped variables again.
        return [replace(going_on, rest=build.FALSE)]
    can_end = is_sought and not (endless & _earning(effects, 0)).satisfiable()
    if must_end and not can_end:
        raise NoHierarchyError(
            "its runs can go on for ever without reaching a goal, and at discount 1 a task must end; "
            f"give a `{option('horizon')}`, or a `{option('discount')}` below 1"
        )
    # A root counts nothing after its end, so under a horizon it must not end where each step still pays.
    if not must_end and (not can_end or thriving.satisfiable()):
        return [going_on]
    stops, dead = build.any_of([rest, bliss]), _words(effects, endless, must_end)
    ending = replace(going_on, rest=stops, dead=dead, is_open=False)
    if must_end:
        return [ending]
    is_worded = (rest is build.FALSE, dead is build.FALSE) == (resting == nowhere, endless == nowhere)
    return [ending, going_on] if is_worded else [going_on]


def _settled(effects: ActionEffects, level: float) -> Diagram:
    """The states from which each step can surely earn ``level``, and no step can ever earn more."""
    leaves = effects.graph.leaves
    otherwise = {
        leaf: effects.where(build.negate(build.equal(leaf.model.reward, build.constant(level))))
        for leaf in leaves
    }
    steady = {leaf: effects.where(leaf.available) & ~otherwise[leaf] for leaf in leaves}
    states = effects.running & effects.encoder.any(steady.values())
    if states.satisfiable():
        states &= ~effects.leading_to(_earning(effects, level) & effects.running, leaves, effects.running)
    while states.satisfiable():
        elsewhere = effects.reached & ~states
        staying = states & effects.encoder.any(
            at & ~effects.before(leaf, elsewhere) for leaf, at in steady.items()
        )
        if staying == states:
            break
        states = staying
    return states


def _earning(effects: ActionEffects, level: float) -> Diagram:
    return effects.encoder.any(
        effects.where(leaf.available, build.less(build.constant(level), leaf.model.reward))
        for leaf in effects.graph.leaves
    )


def _best(effects: ActionEffects, endings: list[Expr]) -> Expr:
    """Those endings that a step enters with a gain, or with the least loss."""
    entries = {
        ending: [
            reward
            for leaf in effects.graph.leaves
            for reward in _rewards(effects, leaf, build.all_of([build.negate(ending), leaf.after(ending)]))
        ]
        for ending in endings
    }
    best = max((reward for rewards in entries.values() for reward in rewards), default=0)
    return build.any_of(
        ending for ending, rewards in entries.items() if not rewards or max(rewards) > 0 or best in rewards
    )


def _rewards(effects: ActionEffects, leaf: Leaf, step: Expr) -> Iterator[float]:
    encoder = effects.encoder
    steps = effects.running & encoder.truth(leaf.available) & encoder.truth(step)
    return (r for r, at in (encoder.cases(leaf.model.reward) or {}).items() if (at & steps).satisfiable())


def _words(effects: ActionEffects, states: Diagram, is_needed: bool) -> Expr:
    """A condition that is too long to read is false, unless it is needed."""
    condition = phrase(effects.encoder, states, effects.running & ~states)
    if condition is None and is_needed:
        raise Undecided
    return condition or build.FALSE
