"""A policy that takes the legal action with the highest sum of scores in small tables."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from factored_abs.arrays import Floats, Ints
from factored_abs.explicit import faults
from factored_abs.explicit.actions import LegalActions
from factored_abs.explicit.evaluator import Evaluator
from factored_abs.jit import kernel
from factored_abs.model import build
from factored_abs.model.concurrency import joint_action_count, with_implied_limit
from factored_abs.model.expr import Expr
from factored_abs.model.mdp import Model, Rule
from factored_abs.policies.policy import Controller, Policy, actions_as_written
from factored_abs.solvers.dp.optimum import for_steps_left

Scores = NDArray[np.float32]

_MOST_ACTIONS_COMPARED = 1000
_MOST_VALUES_TRIED = 64


class _Choice(NamedTuple):
    actions: Ints
    totals: Floats


@dataclass(frozen=True, eq=False)
class Chooser:
    """Finds each table's cell for a state and an action, in one array that holds all the tables."""

    model: Model
    features: tuple[Expr, ...]
    """Of a state as written."""
    strides: Ints
    """Rows of a feature, a table, and how far one unit of the feature moves the table's cell."""
    firsts: Ints
    """Where each table begins."""
    acting: Ints
    """The places of the action variables that it sets."""
    salts: Ints
    """Rows of an action variable, a table that reads it, and its weight in that table's hash of an action."""
    hashes: Ints
    """Sorted. The default action has none."""
    shifts: Ints
    """How far the action with that hash moves its table's cell."""

    def __call__(self, states: Ints, scores: Scores) -> _Choice:
        """The best action in each state, over the variables that it sets, and its total score."""
        cells = np.ascontiguousarray(self._features(states).astype(np.int64) @ self._strides + self.firsts)
        legal = self._simple_actions
        offsets, numbers = legal(states)
        if not np.diff(offsets).all():
            legal = self._all_actions
            offsets, numbers = legal(states)
            if not np.diff(offsets).all():
                raise faults.no_legal_action(self.model, states[np.diff(offsets).argmin()])
        menu = legal.joint_actions
        totals, best = self._compare(scores, cells, menu, offsets, numbers)
        choice = _Choice(menu[numbers[best]], totals[best])
        if self._simple_changes < self._most_changes:
            self._extend(choice, states, scores, cells)
        return choice

    def as_written(self, actions: Ints) -> Ints:
        return actions_as_written(self.model, self._narrowed.actions, actions)

    def _compare(
        self, scores: Scores, cells: Ints, menu: Ints, offsets: Ints, numbers: Ints
    ) -> tuple[Floats, Ints]:
        hashes = csr_array(menu - self._defaults) @ self._salts
        shifts = self.shifts.take(self.hashes.searchsorted(hashes.data), mode="clip") if hashes.nnz else []
        arrays = (cells, hashes.indptr, hashes.indices, shifts, offsets, numbers)
        return _totals(scores, *(np.asarray(array, np.int64) for array in arrays))

    def _extend(self, choice: _Choice, states: Ints, scores: Scores, cells: Ints) -> None:
        """With too many actions to compare, try more changes one at a time, the most promising first."""
        (places, values), each = self._changes, np.arange(len(states) + 1)
        singles = np.tile(self._defaults, (len(places) + 1, 1))
        singles[np.arange(len(places)), places] = values
        numbers = np.tile(np.arange(len(singles)), len(states))
        totals = self._compare(scores, cells, singles, each * len(singles), numbers)[0].reshape(
            len(states), -1
        )
        gains = totals[:, :-1] - totals[:, -1:]
        for change in np.argsort(-gains, axis=1).T[: (gains > 0).sum(axis=1).max()]:
            trial = choice.actions.copy()
            trial[each[:-1], places[change]] = values[change]
            has_room = (trial != self._defaults).sum(axis=1) <= self._most_changes
            if not has_room.any():
                break
            totals = self._compare(scores, cells, trial, each, each[:-1])[0]
            better = (
                has_room
                & (totals > choice.totals)
                & (self._applicable(np.hstack([states, trial]))[:, 0] != 0)
            )
            choice.actions[better], choice.totals[better] = trial[better], totals[better]

    @cached_property
    def _narrowed(self) -> Model:
        """The model with every other action variable held at its default."""
        actions = tuple(self.model.actions[place] for place in self.acting)
        fix = build.Substitution.of_values({a: a.default for a in set(self.model.actions) - set(actions)})
        rules = tuple(Rule(fix(rule.condition), rule.position) for rule in self.model.preconditions)
        return with_implied_limit(replace(self.model, actions=actions, preconditions=rules))

    @cached_property
    def _most_changes(self) -> int:
        return self._narrowed.max_actions or 0

    @cached_property
    def _simple_changes(self) -> int:
        """Actions with up to this many variables off their defaults are all compared."""
        sizes = tuple(len(self.model.values_of(action) or ()) for action in self._narrowed.actions)
        return (
            self._most_changes
            if joint_action_count(sizes, self._most_changes) <= _MOST_ACTIONS_COMPARED
            else 1
        )

    @cached_property
    def _simple_actions(self) -> LegalActions:
        return LegalActions(replace(self._narrowed, max_actions=self._simple_changes))

    @cached_property
    def _all_actions(self) -> LegalActions:
        return LegalActions(self._narrowed)

    @cached_property
    def _changes(self) -> Ints:
        changes = [
            (place, value)
            for place, action in enumerate(self._narrowed.actions)
            for value in (self.model.values_of(action) or ())[:_MOST_VALUES_TRIED]
            if value != action.default
        ]
        return np.array(changes).T

    @cached_property
    def _defaults(self) -> Ints:
        return np.array([action.default for action in self._narrowed.actions], np.int64)

    @cached_property
    def _applicable(self) -> Evaluator:
        return Evaluator([*self.model.variables, *self._narrowed.actions], [self._narrowed.applicable])

    @cached_property
    def _features(self) -> Evaluator:
        return Evaluator(self.model.variables, self.features)

    @cached_property
    def _strides(self) -> csr_array:
        return sparse(self.strides, len(self.features), len(self.firsts))

    @cached_property
    def _salts(self) -> csr_array:
        return sparse(self.salts, len(self.acting), len(self.firsts))


def sparse(entries: Ints, rows: int, columns: int) -> csr_array:
    return csr_array((entries[:, 2], (entries[:, 0], entries[:, 1])), (rows, columns))


@dataclass(frozen=True, eq=False, repr=False)
class GreedyPolicy(Policy):
    model: Model
    chooser: Chooser
    scores: Scores
    """With t steps left, row t - 1. The last also holds for any more."""

    kind = "greedy"

    def controller(self, episodes: int, rng: np.random.Generator) -> Controller:
        return self._act

    def _act(self, episodes: Ints, states: Ints, steps_left: int | None) -> Ints:
        scores = for_steps_left(self.scores, steps_left)
        return self.chooser.as_written(self.chooser(states, scores).actions)

    def parts(self) -> Mapping[str, Any]:
        return {"scores": self.scores} | {f.name: getattr(self.chooser, f.name) for f in fields(Chooser)[1:]}

    @classmethod
    def from_parts(cls, model: Model, parts: Mapping[str, Any]) -> Self:
        return cls(
            model, Chooser(model, *(parts[field.name] for field in fields(Chooser)[1:])), parts["scores"]
        )


@kernel
def _totals(
    scores: Scores, cells: Ints, ends: Ints, tables: Ints, shifts: Ints, offsets: Ints, numbers: Ints
) -> tuple[Floats, Ints]:
    """The total of each state's each action, and the place of the best. An action moves few tables' cells."""
    totals, best, last = np.empty(len(numbers)), offsets[:-1].copy(), len(scores) - 1
    for state in range(len(cells)):
        idle = 0.0
        for table in range(cells.shape[1]):
            idle += scores[min(max(cells[state, table], 0), last)]
        for place in range(offsets[state], offsets[state + 1]):
            total = idle
            for entry in range(ends[numbers[place]], ends[numbers[place] + 1]):
                cell = min(max(cells[state, tables[entry]], 0), last)
                total += scores[min(max(cell + shifts[entry], 0), last)] - scores[cell]
            totals[place] = total
            if total > totals[best[state]]:
                best[state] = place
    return totals, best
