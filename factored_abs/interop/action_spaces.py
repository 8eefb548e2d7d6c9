"""A model's joint actions as a Gymnasium space, with a mask and a legal stand-in for any state.

Few enough joint actions are numbered, and their mask is exact. Otherwise an action has an entry for each
action variable, and the mask rules out only what interval arithmetic proves illegal. If a variable is real or
has no fixed range, the space is a box, which has no mask.
"""

from __future__ import annotations

from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
from gymnasium import spaces
from numpy.typing import NDArray

from factored_abs.arrays import Bools, Ints
from factored_abs.errors import InputError, LimitError, NoActionFoundError
from factored_abs.explicit import segments
from factored_abs.explicit.layout import ANY_INTEGER, Layout, side_by_side
from factored_abs.explicit.stepping import faults
from factored_abs.explicit.stepping.action_bounds import ActionBounds
from factored_abs.explicit.stepping.actions import LegalActions, state_parts
from factored_abs.explicit.stepping.assembler import Code
from factored_abs.explicit.stepping.evaluator import Evaluator
from factored_abs.explicit.stepping.real_actions import random_actions
from factored_abs.interop.stepping import Runner
from factored_abs.model import build
from factored_abs.model.expr import REAL, Op, Role, Variable
from factored_abs.model.functions import LARGEST_FLOAT
from factored_abs.model.mdp import Model, Rule
from factored_abs.model.rows import as_numbers
from factored_abs.model.static.implied import action_box
from factored_abs.model.static.intervals import Intervals
from factored_abs.policies.linear import NearestLegal

Mask = NDArray[np.int8]

MOST_NUMBERED = 4096
_MOST_MASKED = _MOST_TRIED = 1 << 16
_REMEMBERED_BYTES = 1 << 26
_SINGLE_PRECISION = 1e-6


def action_space(model: Model, state: Ints, most_numbered: int) -> Numbered | Factored | Boxed:
    """It answers for whatever ``state`` holds at the time."""
    if model.table:
        return Tabled(model, state)
    if not model.has_finite_actions:
        return Boxed(model, state)
    anywhere = Intervals.declared(model, model.variables)
    relaxed = replace(model, transitions={}, preconditions=(Rule(anywhere(model.applicable)[1]),))
    with suppress(LimitError):
        legal = LegalActions(relaxed, most=4 * most_numbered)
        legal(np.empty((1, 0), np.int64))
        if not len(legal.table):
            raise faults.no_legal_action(model, state)
        if len(legal.table) <= most_numbered:
            return Numbered(model, state, legal)
    return Factored(model, state)


class Numbered:
    """Joint actions in order of how many variables they set, so doing nothing is 0 if it is ever legal."""

    def __init__(self, model: Model, state: Ints, legal: LegalActions) -> None:
        self.space: spaces.Space[Any] = spaces.Discrete(len(legal.table))
        self._model, self._state, self._joint_actions = model, state, legal.joint_actions
        self._layout = Layout.of(model, model.variables)
        # Listing the actions has settled the conditions that read no state.
        conditions = build.operands(model.applicable, Op.AND)
        applicable = build.all_of(c for c in conditions if not c.reads.isdisjoint(model.variables))
        self._applicable = Code(side_by_side([self._layout, legal.layout]), [applicable])
        self._pairs = np.pad(legal.table.keys, ((0, 0), (self._layout.width, 0)))
        parts = state_parts(applicable)
        self._guards = Runner.of(model, parts, state) if parts else None
        self._masks: dict[bytes, Mask] = {}

    def values(self, action: Any) -> Ints:
        plainly_fine = isinstance(action, int | np.integer) and 0 <= action < len(self._joint_actions)
        if not (plainly_fine or action in self.space):  # Gymnasium's test takes as long as a step.
            raise InputError(f"{action!r} is not in the action space {self.space}")
        row: Ints = self._joint_actions[int(action)]
        return row

    def action(self, values: Ints) -> int:
        matching = (self._joint_actions == values).all(axis=1)
        if not matching.any():
            raise InputError("this action is legal in no state")
        return int(matching.argmax())

    def mask(self) -> Mask:
        """States that agree on all that the preconditions ask of them share one."""
        key = b""
        if self._guards:
            self._guards()
            key = self._guards.outputs.tobytes()
        if key not in self._masks:
            if len(self._masks) * (200 + len(key) + len(self._joint_actions)) > _REMEMBERED_BYTES:
                self._masks.clear()
            self._pairs[:, : self._layout.width] = self._layout.pack(self._state[None])
            self._masks[key] = self._applicable(self._pairs)[1][0].astype(np.int8)
        return self._masks[key].copy()

    def stand_in(self) -> Ints:
        mask = self.mask()
        if not mask.any():
            raise faults.no_legal_action(self._model, self._state)
        return self.values(mask.argmax())


class Tabled(Numbered):
    """The actions of a plain table, under their own numbers."""

    def __init__(self, model: Model, state: Ints) -> None:
        assert model.table is not None
        self._model, self._state, self._table = model, state, model.table
        self._joint_actions = np.arange(len(model.table.joint_actions))[:, None]
        self.space = spaces.Discrete(len(self._joint_actions))

    def mask(self) -> Mask:
        mask, (state,) = np.zeros(len(self._joint_actions), np.int8), self._state
        mask[self._table.actions[self._table.offsets[state] : self._table.offsets[state + 1]]] = 1
        return mask


class Factored:
    """An entry for each action variable."""

    def __init__(self, model: Model, state: Ints) -> None:
        self._model, self._state = model, state
        ranges = Layout.of(model, model.actions).ranges.values()
        self._lows, self._highs = np.array([(r.start, r.stop - 1) for r in ranges], np.int64).T.copy()
        self._sizes = self._highs - self._lows + 1
        self.space: spaces.Space[Any] = spaces.MultiDiscrete(self._sizes, start=self._lows)
        self._defaults = np.array([action.default for action in model.actions], np.int64)

    def values(self, action: Any) -> Ints:
        values = np.asarray(action)
        fits = values.shape == self._lows.shape and values.dtype.kind in "iub"
        if not fits or np.count_nonzero((values < self._lows) | (values > self._highs)):
            raise InputError(f"{action!r} is not in the action space {self.space}")
        return values

    def action(self, values: Ints) -> Ints:
        return values

    def mask(self) -> tuple[Mask, ...]:
        if self._sizes.sum() > _MOST_MASKED:
            raise LimitError(f"the action variables have over {_MOST_MASKED:,} values, too many to mask")
        offsets, values = segments.spans(self._lows, self._highs + 1)
        boxes = np.tile(np.stack([self._lows, self._highs]), (len(values), 1, 1))
        boxes[np.arange(len(values)), :, segments.owners(offsets)] = values[:, None]
        return tuple(np.split(self._may_hold_one(boxes).astype(np.int8), offsets[1:-1]))

    def stand_in(self) -> Ints:
        """Depth first, halving the range of one variable after another, the half nearer its default first."""
        boxes = [np.stack([self._lows, self._highs])]
        for _ in range(_MOST_TRIED):
            if not boxes:
                raise faults.no_legal_action(self._model, self._state)
            box = boxes.pop()
            nearest: Ints = self._defaults.clip(*box)
            legal, promising = self._may_hold_one(np.array([[nearest, nearest], box]))
            if legal:
                return nearest
            if promising:
                place = (box[0] < box[1]).argmax()
                lower, upper, middle = box, box.copy(), box[:, place].sum() // 2
                lower[1, place], upper[0, place] = middle, middle + 1
                boxes += [upper, lower] if nearest[place] <= middle else [lower, upper]
        raise LimitError(f"no legal action to replace an illegal one was found in {_MOST_TRIED:,} tries")

    def _may_hold_one(self, boxes: Ints) -> Bools:
        """A box is a row of lowest values above one of highest. For a single action the answer is exact."""
        states = np.broadcast_to(self._state, (len(boxes), len(self._state)))
        bound, exact = self._tests(np.hstack([states, boxes.reshape(len(boxes), -1)])).T != 0
        possible: Bools = np.where((boxes[:, 0] == boxes[:, 1]).all(axis=1), exact, bound)
        return possible

    @cached_property
    def _tests(self) -> Evaluator:
        model = self._model
        highs = [Variable("highest", (a.name,), type=a.type, role=Role.AUXILIARY) for a in model.actions]
        within = Intervals({low: (low, high) for low, high in zip(model.actions, highs, strict=True)})
        tests = [within(model.applicable)[1], model.applicable]
        return Evaluator([*model.variables, *model.actions, *highs], tests)


class Boxed:
    """A number for each action variable. If one is real all are floats, and the others are rounded."""

    def __init__(self, model: Model, state: Ints) -> None:
        self._model, self._state = model, state
        is_real = np.array([action.type is REAL for action in model.actions])
        self._whole, self._has_reals = np.flatnonzero(~is_real), bool(is_real.any())
        box = np.array(list(action_box(model).values()), np.float64).T
        largest = np.where(is_real, LARGEST_FLOAT, ANY_INTEGER.stop - 1)
        self._lows, self._highs = box.clip(-largest, largest)
        if self._has_reals:
            self.space: Any = spaces.Box(*box, dtype=np.float64)
        else:  # A box of integers takes no infinite end. These flags make its samples small all the same.
            self.space = spaces.Box(self._lows.astype(np.int64), self._highs.astype(np.int64), dtype=np.int64)
            self.space.bounded_below, self.space.bounded_above = np.isfinite(box)

    def values(self, action: Any) -> Ints:
        given = np.asarray(action)
        if given.shape != self._lows.shape or given.dtype.kind not in ("fiub" if self._has_reals else "iub"):
            raise InputError(f"{action!r} is not in the action space {self.space}")
        numbers = np.minimum(np.maximum(given, self._lows), self._highs)
        # A learner that works in single precision may pass a bound by its rounding.
        if np.count_nonzero(numbers != given) and not np.allclose(given, numbers, _SINGLE_PRECISION, 0):
            raise InputError(f"{action!r} is not in the action space {self.space}")
        cells: Ints = numbers.view(np.int64)
        if len(self._whole):
            cells[self._whole] = np.rint(numbers[self._whole])
        return cells

    def action(self, values: Ints) -> NDArray[Any]:
        return as_numbers(self._model.actions, values)

    def mask(self) -> None:
        return None

    def stand_in(self) -> Ints:
        """Doing nothing, or else each variable in turn as near its default as it can be, or else any."""
        state = self._state[None]
        try:
            actions = self._nearest(state, self._nearest.defaults[None])
        except NoActionFoundError:
            actions = random_actions(self._model).stream(np.random.default_rng(0))(state)
        return actions.reshape(-1)

    @cached_property
    def _nearest(self) -> NearestLegal:
        return NearestLegal(self._model)

    @cached_property
    def _bounds(self) -> ActionBounds:
        return ActionBounds(self._model)
