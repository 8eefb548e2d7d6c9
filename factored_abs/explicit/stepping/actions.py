"""The legal joint actions of a state, found without listing all assignments.

A search sets one action variable after another away from its default, and abandons a branch as soon as
interval arithmetic shows that no choice of the later variables meets the preconditions. States that agree
on all that the preconditions ask of them share one search.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import replace

import numpy as np

from factored_abs.arrays import Ints, Keys
from factored_abs.errors import InputError, LimitError
from factored_abs.explicit import segments
from factored_abs.explicit.layout import Field, Layout, place, side_by_side, words
from factored_abs.explicit.stepping.assembler import Code
from factored_abs.explicit.table import KeyTable, first_places
from factored_abs.limits import checkpoint
from factored_abs.model import build
from factored_abs.model.expr import BOOL, INT, REAL, Expr, Op, Role, Variable, walk
from factored_abs.model.mdp import Model, Rule
from factored_abs.model.rows import bounding_box
from factored_abs.model.static.concurrency import joint_action_count
from factored_abs.model.static.intervals import Intervals, declared_interval
from factored_abs.model.static.narrowing import narrow

MOST_JOINT_ACTIONS = 1 << 22
"""In one state."""
_SLICE, _DEPTH_FIRST_SLICE = 1 << 18, 1 << 11
_FEW_CHANGES = 64
_FEW_VALUES = 256
"""An action with more is tried only within the bounds that the states at hand give it."""

_Partials = tuple[Ints, Keys, Ints]
"""For each partial action: its state's place, its key, and how many of the variables it has decided."""


class LegalActions:
    """Numbers joint actions as it meets them; ``joint_actions`` has a row for each so far."""

    def __init__(self, model: Model, most: int = MOST_JOINT_ACTIONS) -> None:
        self._states = Layout.of(model, model.variables)
        self._search = _Search(model, self._states, most)
        self.layout = self._search.layout
        guards = state_parts(model.applicable)
        tests = [guard for guard in guards if guard.type is BOOL]
        fields = place([range(2)] * len(tests))
        numbers = [guard for guard in guards if guard.type is not BOOL]
        self._signature = Code(
            self._states.fields, numbers, [*zip(tests, fields, strict=True)], words(fields)
        )
        self._signature_width = words(fields) + len(numbers)
        self._clear()

    def _clear(self) -> None:
        self.table, self._signatures = KeyTable(self.layout.width), KeyTable(self._signature_width)
        self._offsets: Ints = np.zeros(1, np.int64)
        self._legal: Ints = np.empty(0, np.int32)

    @property
    def joint_actions(self) -> Ints:
        return self.layout.unpack(self.table.keys)

    def __call__(self, states: Ints) -> tuple[Ints, Ints]:
        """The numbers of each state's legal actions, ascending, as segments: offsets and numbers."""
        return self.of_keys(self._states.pack(states))

    def first(self, state: Ints) -> Ints | None:
        """One legal action of one state, if it has any."""
        found = self._search.first(self._states.pack(state[None]))
        return self.layout.unpack(found)[0] if len(found) else None

    def of_keys(self, states: Keys) -> tuple[Ints, Ints]:
        tests, numbers = self._signature(states)
        known = len(self._signatures)
        try:
            signatures = self._signatures.add(np.hstack([tests, numbers.T.view(np.uint64)]))
            if len(self._signatures) > known:
                self._list_actions(states[first_places(signatures, known)])
        except BaseException:  # A signature left without its actions would later be given another's.
            self._clear()
            raise
        offsets, places = segments.spans(self._offsets[signatures], self._offsets[signatures + 1])
        return offsets, self._legal[places]

    def _list_actions(self, states: Keys) -> None:
        owners, actions = self._search(states)
        numbers = self.table.add(actions)
        ends = self._offsets[-1] + np.cumsum(np.bincount(owners, minlength=len(states)))
        self._offsets = np.append(self._offsets, ends)
        self._legal = np.append(self._legal, numbers[np.lexsort((numbers, owners))])


def has_few_actions(model: Model, most: int) -> bool:
    """Whether it is quick to show that no state has more than so many legal actions."""
    sizes = tuple(len(bounded_values(model, action)) for action in model.actions)
    if joint_action_count(sizes, model.max_actions) <= most:
        return True
    if sum(sizes) - len(sizes) > _FEW_CHANGES:
        return False
    in_some_state = Intervals.declared(model, model.variables)(model.applicable)[1]
    search = _Search(replace(model, preconditions=(Rule(in_some_state),)), Layout({}), 4 * most)
    try:
        return len(search(np.zeros((1, Layout({}).width), np.uint64))[0]) <= most
    except _TooManyError:
        return False


class _Search:
    """A search of partial actions. A child has one more change than its parent, in a later variable."""

    def __init__(self, model: Model, states: Layout, most: int) -> None:
        self._most = most
        # A default that the preconditions forbid is still where the search starts.
        self.layout = Layout({action: _with_default(model, action) for action in model.actions})
        self._most_changes = len(model.actions) if model.max_actions is None else model.max_actions
        self._defaults = self.layout.pack(np.array([[action.default for action in model.actions]], np.int64))
        self._model, self._states = model, states
        wide = any(len(values) > _FEW_VALUES for values in self.layout.ranges.values())
        self._fixed_changes = None if wide else self._changes(self.layout.ranges)
        decided = Variable("decided", type=INT, role=Role.AUXILIARY)
        inputs = side_by_side([states, self.layout]) | {
            decided: Field(states.width + self.layout.width, 0, 64, 0)
        }
        # With one change at most, the search is a single level, which is cheaper to try than to bound.
        is_idle = build.less(decided, build.ONE)
        promising = _can_be_completed(model, decided) if self._most_changes > 1 else is_idle
        self._test = Code(inputs, [model.applicable, promising])

    def __call__(self, states: Keys) -> tuple[Ints, Keys]:
        """Each legal action of each state, breadth first: the state's place, and the action."""
        changes = self._fixed_changes or self._changes(self._possible_values(states))
        found: list[tuple[Ints, Keys]] = []
        tried = np.zeros(len(states), np.int64)
        frontier = [self._test_partial(states, *self._idle(len(states)), found)]
        for _ in range(self._most_changes):
            parents, frontier = frontier, []
            for batch in parents:
                for children in _children(batch, changes, _SLICE):
                    frontier.append(self._test_partial(states, *children, found))
                    tried += np.bincount(frontier[-1][0], minlength=len(states))
                    if tried.max() > self._most:
                        raise _TooManyError.over(self._most)
        return np.concatenate([owners for owners, _ in found]), np.concatenate([keys for _, keys in found])

    def first(self, state: Keys) -> Keys:
        """Some legal actions of one state, depth first. There are none only if it has none."""
        changes = self._fixed_changes or self._changes(self._possible_values(state))
        stack, tried = [iter([self._idle(1)])], 0
        while stack:
            if (batch := next(stack[-1], None)) is None:
                stack.pop()
                continue
            found: list[tuple[Ints, Keys]] = []
            promising = self._test_partial(state, *batch, found)
            if len(legal := found[0][1]):
                return legal
            if (tried := tried + len(promising[0])) > self._most:
                raise LimitError(
                    f"no legal action was found among {self._most:,} joint actions of a state; "
                    "simplify the preconditions, or check that they can be met"
                )
            if len(stack) <= self._most_changes:
                stack.append(_children(promising, changes, _DEPTH_FIRST_SLICE))
        return self._defaults[:0]

    def _idle(self, count: int) -> _Partials:
        return np.arange(count), np.repeat(self._defaults, count, axis=0), np.zeros(count, np.int64)

    def _changes(self, ranges: Mapping[Variable, range]) -> tuple[Ints, Keys]:
        """Each way to set one variable off its default: the variable's place, and the bits that flip."""
        if sum(map(len, ranges.values())) > self._most:
            raise _TooManyError.over(self._most)
        every = {action: np.arange(values.start, values.stop) for action, values in ranges.items()}
        others = [values[values != int(action.default)] for action, values in every.items()]
        offsets = segments.offsets_of(np.array([len(values) for values in others], np.int64))
        flips = np.zeros((offsets[-1], self.layout.width), np.uint64)
        for action, values, first in zip(ranges, others, offsets, strict=False):
            word, shift, _, low = self.layout.fields[action]
            flips[first : first + len(values), word] = (values - low ^ int(action.default) - low) << shift
        return segments.owners(offsets), flips

    def _possible_values(self, states: Keys) -> Mapping[Variable, range]:
        """For each action variable, a range that holds its legal values in all these states."""
        box: dict[Variable, tuple[float, float]] = {
            action: (values[0], values[-1]) for action, values in self.layout.ranges.items()
        }
        box |= bounding_box(self._states.variables, self._states.unpack(states))
        legal = narrow(box, self._model.applicable)
        return {
            action: range(int(legal[action][0]), int(legal[action][1]) + 1) if legal else range(0)
            for action in self.layout.variables
        }

    def _test_partial(
        self, states: Keys, owners: Ints, actions: Keys, decided: Ints, found: list[tuple[Ints, Keys]]
    ) -> _Partials:
        """Note the partial actions that are legal as they stand, and return those worth extending."""
        checkpoint("finding legal actions")
        keys = np.hstack([states[owners], actions, decided[:, None].astype(np.uint64)])
        legal, promising = self._test(keys)[1] != 0
        found.append((owners[legal], actions[legal]))
        return owners[promising], actions[promising], decided[promising]


def _children(parents: _Partials, changes: tuple[Ints, Keys], size: int) -> Iterator[_Partials]:
    (owners, actions, decided), (places, flips) = parents, changes
    firsts = places.searchsorted(decided)
    lasts = np.full_like(firsts, len(places))
    for part in segments.slices(segments.offsets_of(lasts - firsts), size):
        offsets, picks = segments.spans(firsts[part], lasts[part])
        parent = segments.owners(offsets) + part.start
        yield owners[parent], actions[parent] ^ flips[picks], places[picks] + 1


class _TooManyError(LimitError):
    @classmethod
    def over(cls, most: int) -> LimitError:
        return cls(
            f"a state has over {most:,} joint actions to consider; "
            "lower max-nondef-actions or add preconditions"
        )


def bounded_values(model: Model, action: Variable) -> range:
    if (values := model.values_of(action)) is None:
        fault = (
            "is real, so its values cannot be listed"
            if action.type is REAL
            else "needs bounds from a precondition"
        )
        raise InputError(f"the action '{action}' {fault}", action.position)
    return values


def _with_default(model: Model, action: Variable) -> range:
    values = bounded_values(model, action) or range(int(action.default), int(action.default) + 1)
    return range(min(values.start, int(action.default)), max(values.stop, int(action.default) + 1))


def _can_be_completed(model: Model, decided: Variable) -> Expr:
    """False only if the preconditions fail whatever the action variables from ``decided`` on are."""
    ranges = {}
    for position, action in enumerate(model.actions):
        settled = build.less(build.constant(position), decided)
        low, high = (build.if_else(settled, action, end) for end in declared_interval(model, action))
        ranges[action] = low, high
    return Intervals(ranges)(model.applicable)[1]


def state_parts(condition: Expr) -> list[Expr]:
    """The largest parts of a condition that read the state and no action."""
    acting: set[Expr] = set()
    parts: list[Expr] = []
    for node in walk([condition]):
        if any(arg in acting for arg in node.args) or (
            isinstance(node, Variable) and node.role is Role.ACTION
        ):
            acting.add(node)
            rest = [arg for arg in node.args if arg not in acting]
            parts += [build.rebuild(node, rest)] if node.op in (Op.AND, Op.OR, Op.ADD) else rest
    if condition not in acting:
        parts.append(condition)
    return [part for part in dict.fromkeys(parts) if part.op is not Op.CONSTANT]
