"""The joint actions that are compared in every sampled state: all of them, or a selection that evolves."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from factored_abs.arrays import Ints
from factored_abs.explicit.actions import LegalActions
from factored_abs.model.concurrency import joint_action_count, with_implied_limit
from factored_abs.model.mdp import Model
from factored_abs.policies.blocks import Guard

_LONGEST, _EVOLVING = 255, 96
"""A pick is one byte. A menu that cannot hold every action is shorter, which leaves more samples."""
_MOST_LISTED, _PAIRS_LISTED = 1000, 1 << 19


class Menus:
    """Lists the legal actions that change few variables, and combines the ones that policies favour."""

    def __init__(self, model: Model, guard: Guard) -> None:
        self._guard, self._most = guard, with_implied_limit(model).max_actions or 0
        sizes, changes = tuple(len(model.values_of(a) or ()) for a in model.actions), min(1, self._most)
        while changes < self._most and joint_action_count(sizes, changes + 1) <= _MOST_LISTED:
            changes += 1
        self._legal = LegalActions(replace(model, max_actions=changes))
        self._is_whole = changes == self._most
        self._count = joint_action_count(sizes, changes)

    def random(self, states: Ints, rng: np.random.Generator) -> Ints:
        """A legal action for each state."""
        offsets, numbers = self._legal(states)
        counts, actions = np.diff(offsets), np.tile(self._guard.defaults, (len(states), 1))
        drawn = numbers[offsets[:-1][counts > 0] + rng.integers(counts[counts > 0])]
        actions[counts > 0] = self._legal.layout.unpack(self._legal.table.keys[drawn])
        return actions if counts.all() else self._guard(states, actions)

    def next(self, states: Ints, favourites: Ints, rng: np.random.Generator) -> Ints:
        """A menu for these states, with the default action first. ``favourites`` are in order of use."""
        self._legal(states[rng.permutation(len(states))[: 1 + _PAIRS_LISTED // self._count]])
        listed, defaults = self._legal.joint_actions, self._guard.defaults[None]
        if self._is_whole and len(listed) < _LONGEST:
            return self._simplest_first(_distinct(np.vstack([defaults, listed])))
        favourites = np.vstack([defaults, favourites[: _EVOLVING // 2]])
        changes = (listed != defaults).sum(axis=1)
        listed = listed[np.argsort(rng.random(len(listed)) * changes**2)]
        fresh = listed[: _EVOLVING // 3], self._combined(states, favourites, listed, rng), listed
        return self._simplest_first(_distinct(np.vstack([favourites, *fresh]))[:_EVOLVING])

    def _combined(self, states: Ints, favourites: Ints, listed: Ints, rng: np.random.Generator) -> Ints:
        """Favourites with the changes of another action added, or undone where they have them already."""
        count, defaults = 8 * _EVOLVING, self._guard.defaults
        bases = favourites[(len(favourites) * rng.random(count) ** 2).astype(np.int64)]
        others = np.vstack([favourites, listed[: len(favourites) + 8]])
        others = others[rng.integers(len(others), size=count)]
        actions = np.where(others != defaults, np.where(others == bases, defaults, others), bases)
        actions = actions[(actions != defaults).sum(axis=1) <= self._most]
        return actions[self._guard.allows(states[rng.integers(len(states), size=len(actions))], actions)]

    def _simplest_first(self, actions: Ints) -> Ints:
        return actions[np.argsort((actions != self._guard.defaults).sum(axis=1), kind="stable")]


def _distinct(rows: Ints) -> Ints:
    return rows[np.sort(np.unique(rows, axis=0, return_index=True)[1])] if rows.shape[1] else rows[:1]
