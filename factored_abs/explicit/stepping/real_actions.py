"""A random legal action in a model that has reals, or an integer action with no fixed range.

A candidate is uniform within the bounds that the preconditions give in the state, and is kept if they hold,
so the result is uniform over the legal actions. Variables that no precondition links are drawn apart. Where
almost every candidate fails, a few sweeps of Gibbs sampling give a legal action that is only roughly uniform.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from factored_abs.arrays import Bools, Floats, Ints
from factored_abs.explicit.stepping import faults
from factored_abs.explicit.stepping.action_bounds import ActionBounds
from factored_abs.explicit.stepping.random_actions import RandomActions
from factored_abs.model.mdp import Model, Rule, conjuncts
from factored_abs.model.rows import as_rows
from factored_abs.model.static.closure import components
from factored_abs.model.static.concurrency import most_joint_actions

Draw = Callable[[Ints], Ints]

_ROUNDS, _ATTEMPTS, _SWEEPS = 1024, 64, 2
_TRIES_TO_JUDGE, _LEAST_ACCEPTANCE = 4096, 0.004
_MOST_IN_A_BUNDLE = 64


def random_actions(model: Model) -> RandomActions | GroupedActions:
    """What draws legal actions in any model that is not a plain table."""
    return RandomActions(model) if model.has_finite_actions and not model.has_reals else GroupedActions(model)


class GroupedActions:
    """Draws apart the groups of action variables that neither a precondition nor ``max_actions`` links."""

    def __init__(self, model: Model) -> None:
        self._width, self._parts = len(model.actions), list[tuple[list[int], RandomActions | RealActions]]()
        columns = {action: column for column, action in enumerate(model.actions)}
        boxed: list[Model] = []
        free: list[Model] = []
        bundles: list[list[Model]] = []
        room = 0.0
        for group in _groups(model):
            if not group.has_finite_actions:
                boxed.append(group)
            elif not group.preconditions:
                free.append(group)
            else:  # Small groups are drawn together, since each draw has an overhead.
                count = most_joint_actions(group)
                if count > room:
                    bundles.append([])
                    room = _MOST_IN_A_BUNDLE
                bundles[-1].append(group)
                room //= count
        for groups in filter(None, (boxed, free, *bundles)):
            part = _together(groups)
            drawer = RealActions(part, groups) if groups is boxed else RandomActions(part)
            self._parts.append(([columns[action] for action in part.actions], drawer))

    def stream(self, rng: np.random.Generator) -> Draw:
        """A function from states to actions."""
        return partial(self._draw, [(columns, drawer.stream(rng)) for columns, drawer in self._parts])

    def _draw(self, parts: Sequence[tuple[list[int], Draw]], states: Ints) -> Ints:
        actions = np.empty((len(states), self._width), np.int64)
        for columns, draw in parts:
            actions[:, columns] = draw(states)
        return actions


def _groups(model: Model) -> list[Model]:
    """The model with each group's action variables, and the preconditions on them."""
    if model.binding_limit is not None:
        return [model]
    rules = conjuncts(model.preconditions)
    actions, count = frozenset(model.actions), len(model.actions)
    members = [*({action} for action in model.actions), *(rule.condition.reads & actions for rule in rules)]
    return [
        replace(
            model,
            actions=tuple(model.actions[place] for place in group if place < count),
            preconditions=tuple(rules[place - count] for place in group if place >= count),
            max_actions=None,
        )
        for group in components(members)
    ]


def _together(groups: Sequence[Model]) -> Model:
    actions = tuple(action for group in groups for action in group.actions)
    return replace(
        groups[0], actions=actions, preconditions=tuple(r for g in groups for r in g.preconditions)
    )


class RealActions:
    """For a model that is some groups together. Each group's candidates are kept or redrawn by themselves.

    Under ``max_actions``, that many variables are chosen at random, and the others keep their defaults.
    """

    def __init__(self, model: Model, groups: Sequence[Model]) -> None:
        self._model, self._limit = model, model.max_actions
        self._bounds = ActionBounds(replace(model, preconditions=tuple(Rule(g.applicable) for g in groups)))
        self._groups = np.repeat(np.arange(len(groups)), [len(group.actions) for group in groups])

    def stream(self, rng: np.random.Generator) -> Draw:
        return partial(self._draw, rng)

    def _draw(self, rng: np.random.Generator, states: Ints) -> Ints:
        lows, highs = self._bounds.finite(states)
        if (lows > highs).any():
            raise faults.no_legal_action(self._model, states[(lows > highs).any(axis=1).argmax()])
        values, waiting = self._by_rejection(states, lows, highs, rng)
        if len(waiting):
            values[waiting] = self._by_gibbs(states[waiting], lows[waiting], highs[waiting], rng)
        return as_rows(self._model.actions, values)

    def _by_rejection(
        self, states: Ints, lows: Floats, highs: Floats, rng: np.random.Generator
    ) -> tuple[Floats, Ints]:
        """Actions, and the places of the states that found no legal one."""
        bounds, values = self._bounds, np.zeros_like(lows)
        waiting, open = np.arange(len(states)), np.ones(lows.shape, bool)
        tried = accepted = 0
        for attempt in range(_ROUNDS):
            box = self._limited(lows[waiting], highs[waiting], self._limit, rng)
            drawn = values[waiting] = np.where(
                open, bounds.between(*box, rng.random(open.shape)), values[waiting]
            )
            broken = self._broken(states[waiting], drawn)
            failed, still_open = broken.any(axis=1), broken[:, self._groups]
            if attempt:  # The first round settles the groups that have only bounds.
                tried += open.sum()
                accepted += open.sum() - still_open.sum()
            waiting, open = waiting[failed], still_open[failed]
            if not len(waiting) or (
                tried > _TRIES_TO_JUDGE * len(self._groups) and accepted < _LEAST_ACCEPTANCE * tried
            ):
                break
        return values, waiting

    def _by_gibbs(self, states: Ints, lows: Floats, highs: Floats, rng: np.random.Generator) -> Floats:
        bounds, rows = self._bounds, np.arange(len(states))
        values, waiting, lows, highs = np.zeros_like(lows), rows, lows.copy(), highs.copy()
        for attempt in range(_ATTEMPTS):
            # The preconditions may let fewer variables be set than ``max_actions`` does.
            limit = self._limit and self._limit - attempt % (self._limit + 1)
            box = self._limited(lows[waiting], highs[waiting], limit, rng)
            values[waiting] = bounds.settled(states[waiting], *box, rng if attempt + 1 < _ATTEMPTS else None)
            if not len(waiting := waiting[self._broken(states[waiting], values[waiting]).any(axis=1)]):
                break
        else:
            raise faults.no_action_found(self._model, states[waiting[0]])
        order = np.tile(np.arange(values.shape[1]), (len(states), 1))
        for column in np.hstack([rng.permuted(order, axis=1) for _ in range(_SWEEPS)]).T:
            free = order == column[:, None]
            box = bounds.narrowed(
                states, np.where(free, lows, values), np.where(free, highs, values), rounds=1
            )
            moved = np.where(free, bounds.between(*box, rng.random((len(states), 1))), values)
            values = np.where(self._broken(states, moved).any(axis=1, keepdims=True), values, moved)
        return values

    def _limited(
        self, lows: Floats, highs: Floats, limit: int | None, rng: np.random.Generator
    ) -> tuple[Floats, Floats]:
        """Boxes that leave so many variables free, first of all those whose defaults are illegal."""
        if limit is None:
            return lows, highs
        defaults = self._bounds.defaults
        rank = (
            rng.random(lows.shape)
            - ((defaults < lows) | (defaults > highs))
            + ((lows == defaults) & (highs == defaults))
        )
        free = rank.argsort(axis=1).argsort(axis=1) < limit
        return np.where(free, lows, defaults), np.where(free, highs, defaults)

    def _broken(self, states: Ints, values: Floats) -> Bools:
        """For each group of variables, whether its values are illegal."""
        broken = self._bounds.broken(states, values)
        if self._limit is not None:
            broken[:, 0] |= (values != self._bounds.defaults).sum(axis=1) > self._limit
        return broken
