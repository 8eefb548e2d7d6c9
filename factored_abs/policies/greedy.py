"""The greedy policy of a factored Q-function: a sum of small tables over the state and the action."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from factored_abs.arrays import Bools, Floats, Ints
from factored_abs.explicit import faults
from factored_abs.explicit.actions import LegalActions
from factored_abs.explicit.evaluator import Evaluator
from factored_abs.jit import kernel
from factored_abs.model import build
from factored_abs.model.concurrency import joint_action_count, with_implied_limit
from factored_abs.model.expr import Expr, Variable
from factored_abs.model.mdp import Model, Rule
from factored_abs.policies.policy import DeterministicPolicy, actions_as_written
from factored_abs.solvers.dp.optimum import for_steps_left

Scores = NDArray[np.float32]

_MOST_ACTIONS_COMPARED = 1000
_MOST_VALUES_TRIED = 64


class Greedy(NamedTuple):
    """For each state, the action with the highest Q-value, and that value."""

    actions: Ints
    values: Floats


class _Moves(NamedTuple):
    """For each of some actions, the tables whose cell it moves and by how much, as segments."""

    ends: Ints
    tables: Ints
    shifts: Ints


class _Menu:
    """Lists legal actions. What follows from the actions alone is kept until more are met."""

    def __init__(self, model: Model) -> None:
        self._legal = LegalActions(model)
        self._listed: object = None

    def greedy(self, q: FactoredQ, states: Ints, scores: Scores, cells: Ints) -> tuple[Bools, Greedy]:
        """Which states have a legal action here, and the best in those."""
        offsets, numbers = self._legal(states)
        if self._listed != (listed := (self._legal.table, len(self._legal.table))):
            self._actions = self._legal.joint_actions
            self._moves = q.moves(self._actions)
            # Ties go to the fewest changes, whatever the order in which the actions were met.
            changes = (self._actions != q.defaults).sum(axis=1)
            self._ranks, self._listed = np.lexsort((*self._legal.table.keys.T, changes)).argsort(), listed
        values, best = _q_values(scores, cells, *self._moves, offsets, numbers.astype(np.int64), self._ranks)
        served = np.diff(offsets) > 0
        return served, Greedy(self._actions[numbers[best[served]]], values[best[served]])


@dataclass(frozen=True, eq=False)
class FactoredQ:
    """The layout of a sum of tables in one array of scores. The fields' names are those of saved files."""

    model: Model
    features: tuple[Expr, ...]
    """The functions of the state that index the tables."""
    strides: Ints
    """Rows of a feature, a table, and how far one unit of the feature moves the table's cell."""
    firsts: Ints
    """Where each table begins."""
    acting: Ints
    """The places of the action variables that it chooses. The others stay at their defaults if they may."""
    salts: Ints
    """Rows of an action variable, a table that reads it, and its weight in that table's hash of an action."""
    hashes: Ints
    """Sorted. The default action has none."""
    shifts: Ints
    """How far the action with that hash moves its table's cell."""

    @classmethod
    def constant(cls, model: Model) -> Self:
        """It has no tables, so its greedy action is a legal one with the fewest changes from the defaults."""
        rows, none = np.empty((0, 3), np.int64), np.empty(0, np.int64)
        return cls(model, (), rows, none, np.arange(len(model.actions)), rows, none, none)

    def greedy(self, states: Ints, scores: Scores) -> Greedy:
        """Each action is legal, and depends on no other state of the batch or of an earlier one."""
        cells = np.ascontiguousarray(self._features(states).astype(np.int64) @ self._strides + self.firsts)
        served, best = self._simple_menu.greedy(self, states, scores, cells)
        if self._simple_changes < self._most_changes:
            self._extend(best, states[served], scores, cells[served])
        if served.all():
            return Greedy(actions_as_written(self.model, self._narrowed.actions, best.actions), best.values)
        actions, values = np.empty((len(states), len(self.model.actions)), np.int64), np.zeros(len(states))
        rest = np.flatnonzero(~served)
        found, other = self._full_menu.greedy(self, states[rest], scores, cells[rest])
        for rows, part in ((served, best), (rest[found], other)):
            actions[rows] = actions_as_written(self.model, self._narrowed.actions, part.actions)
            values[rows] = part.values
        if len(stuck := rest[~found]):
            if len(self.acting) == len(self.model.actions):
                raise faults.no_legal_action(self.model, states[stuck[0]])
            # After a dominated action, a state may allow only actions that pruning dropped.
            actions[stuck] = self._fallback.greedy(states[stuck], scores).actions
        return Greedy(actions, values)

    def moves(self, actions: Ints) -> _Moves:
        hashes = csr_array(actions - self.defaults) @ self._salts
        shifts = self.shifts.take(self.hashes.searchsorted(hashes.data), mode="clip") if hashes.nnz else []
        return _Moves(*(np.asarray(array, np.int64) for array in (hashes.indptr, hashes.indices, shifts)))

    def _extend(self, best: Greedy, states: Ints, scores: Scores, cells: Ints) -> None:
        """With too many actions to compare, try more changes one at a time, the most promising first."""
        (places, settings), each = self._changes, np.arange(len(states) + 1)
        singles = np.tile(self.defaults, (len(places) + 1, 1))
        singles[np.arange(len(places)), places] = settings
        numbers = np.tile(np.arange(len(singles)), len(states))
        values = _q_values(scores, cells, *self.moves(singles), each * len(singles), numbers, numbers)[0]
        values = values.reshape(len(states), len(singles))
        gains = values[:, :-1] - values[:, -1:]
        for change in np.argsort(-gains, axis=1, kind="stable").T:
            has_room = (best.actions != self.defaults).sum(axis=1) < self._most_changes
            if not (hopeful := has_room & (gains[each[:-1], change] > 0)).any():
                break
            trial = best.actions.copy()
            trial[each[:-1], places[change]] = settings[change]
            values = _q_values(scores, cells, *self.moves(trial), each, each[:-1], each)[0]
            is_legal = self._applicable(np.hstack([states, trial]))[:, 0] != 0
            better = hopeful & is_legal & (values > best.values)
            best.actions[better], best.values[better] = trial[better], values[better]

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
    def _simple_menu(self) -> _Menu:
        return _Menu(replace(self._narrowed, max_actions=self._simple_changes))

    @cached_property
    def _full_menu(self) -> _Menu:
        return _Menu(self._narrowed)

    @cached_property
    def _fallback(self) -> FactoredQ:
        return self.constant(self.model)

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
    def defaults(self) -> Ints:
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
class GreedyPolicy(DeterministicPolicy):
    """Takes the legal action with the highest Q-value, in any state."""

    model: Model
    q: FactoredQ
    scores: Scores
    """With t steps left, row t - 1. The last also holds for any more."""

    kind = "greedy"

    @property
    def reads(self) -> Collection[Variable]:
        read = self.model.applicable.reads.union(*(feature.reads for feature in self.q.features))
        return [variable for variable in self.model.variables if variable in read]

    @property
    def is_stationary(self) -> bool:
        return len(self.scores) == 1

    def decide(self, memory: Ints, states: Ints, steps_left: int | None) -> tuple[Ints, Ints]:
        return self.q.greedy(states, for_steps_left(self.scores, steps_left)).actions, memory

    def parts(self) -> Mapping[str, Any]:
        return {"scores": self.scores} | {f.name: getattr(self.q, f.name) for f in fields(FactoredQ)[1:]}

    @classmethod
    def from_parts(cls, model: Model, parts: Mapping[str, Any]) -> Self:
        return cls(
            model, FactoredQ(model, *(parts[field.name] for field in fields(FactoredQ)[1:])), parts["scores"]
        )


@kernel
def _q_values(
    scores: Scores,
    cells: Ints,
    ends: Ints,
    tables: Ints,
    shifts: Ints,
    offsets: Ints,
    numbers: Ints,
    ranks: Ints,
) -> tuple[Floats, Ints]:
    """The Q-value of each pair of a state and an action, and the place of each state's best pair.

    ``cells`` (states, tables) index ``scores`` under the default action. ``ends`` (actions + 1) cuts
    ``tables`` and ``shifts`` into each action's moves. ``offsets`` (states + 1) cuts ``numbers`` (pairs) into
    each state's actions. The lowest of ``ranks`` (actions) wins a tie. Cells are clipped, since a state that
    pruning ruled out may lie outside its table.
    """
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
            rival = best[state]
            if total > totals[rival] or (
                total == totals[rival] and ranks[numbers[place]] < ranks[numbers[rival]]
            ):
                best[state] = place
    return totals, best
