"""Sets of a table's keys, counted symbolically.

A key is the values of some state variables. For a leaf it may start with conditions: whether a pickup is
legal says all about its reward, in two entries, while the three variables that decide it take 125.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from factored_abs.errors import LimitError
from factored_abs.limits import reserve
from factored_abs.model import build
from factored_abs.model.expr import BOOL, Expr, Op, Variable, walk
from factored_abs.model.mdp import Model
from factored_abs.symbolic.encoder import Diagram, Undecided
from factored_abs.symbolic.space import StateSpace, tests_in

UNBOUNDED: int = math.inf  # type: ignore[assignment]
"""The count where an integer has no bound."""
_MOST_BRANCHES = 256
_BYTES_FOR_A_PART = 64
_Branch = tuple[int, ...]
"""The truth of each condition of a key."""


@dataclass(frozen=True)
class Key:
    variables: tuple[Variable, ...]
    conditions: tuple[Expr, ...] = ()

    @classmethod
    def of_reward(cls, reward: Expr) -> Key:
        """The conditions without a draw on which a reward branches, and the variables it reads besides."""
        tests = tests_in([reward])
        plain = (test.args[0] if test.op is Op.NOT else test for test in tests)
        parts = dict.fromkeys([*plain, *walk([reward], known={*tests})])
        variables = {part for part in parts if isinstance(part, Variable)}
        conditions = (p for p in parts if p.type is BOOL and not p.random and not p.reads <= variables)
        return cls(tuple(sorted(variables)), tuple(conditions))

    @property
    def parts(self) -> tuple[Expr, ...]:
        return (*self.conditions, *self.variables)


@dataclass(frozen=True, eq=False)
class KeySet:
    space: StateSpace
    key: Key
    branches: Mapping[_Branch, Diagram]
    """For each truth of the key's conditions, the values of its variables."""
    count: int
    """``math.inf`` if an integer of the key has no bound."""

    @classmethod
    def of_states(cls, space: StateSpace, key: Key, states: Diagram) -> KeySet:
        """The keys of some states."""
        encoder = space.encoder
        branches: dict[_Branch, Diagram] = {(): states}
        for holds in map(encoder.truth, key.conditions):
            sides = (
                ((*b, t), at & side) for b, at in branches.items() for t, side in enumerate((~holds, holds))
            )
            branches = {branch: at for branch, at in sides if at.satisfiable()}
            if len(branches) > _MOST_BRANCHES:
                raise Undecided
        return cls._counted(space, key, {b: encoder.project(at, key.variables) for b, at in branches.items()})

    @classmethod
    def whole(cls, space: StateSpace, key: Key) -> KeySet:
        """Every value of a key made of variables. It takes no proof."""
        return cls(space, key, {(): space.encoder.true}, combinations(space.model, key.variables))

    @classmethod
    def empty(cls, space: StateSpace, key: Key) -> KeySet:
        return cls(space, key, {}, 0)

    @classmethod
    def _counted(cls, space: StateSpace, key: Key, branches: Mapping[_Branch, Diagram]) -> KeySet:
        listed = [variable for variable in key.variables if space.encoder.values(variable)]
        count = sum(space.encoder.count(values, listed) for values in branches.values())
        return cls(
            space,
            key,
            branches,
            times(count, combinations(space.model, sorted({*key.variables} - {*listed}))),
        )

    def __sub__(self, other: KeySet) -> KeySet:
        nothing = self.space.encoder.false
        rest = {
            branch: values & ~other.branches.get(branch, nothing) for branch, values in self.branches.items()
        }
        return self._counted(self.space, self.key, rest)

    @cached_property
    def condition(self) -> Expr:
        """Whether a legal state's key is in the set."""
        return build.any_of(
            build.all_of([*map(build.equal, self.key.conditions, map(build.constant, branch)), within])
            for branch, values in self.branches.items()
            for within in [self.space.encoder.expression(values)]
        )

    def rows(self) -> list[tuple[int, ...]]:
        """Each key, with one number for each part."""
        encoder, variables = self.space.encoder, self.key.variables
        if self.count and not all(map(encoder.values, variables)):
            wide = next(variable for variable in variables if not encoder.values(variable))
            raise LimitError(f"'{wide.name}' has too many values for a table; bound it in state-invariants")
        reserve(min(self.count, 1 << 80) * _BYTES_FOR_A_PART * len(self.key.parts), "listing a table's keys")
        rows = (
            itertools.product([branch], encoder.assignments(values, variables))
            for branch, values in self.branches.items()
        )
        return [(*branch, *row) for branch, row in itertools.chain(*rows)]


def times(left: int, right: int) -> int:
    """A product of counts, either of which may be infinite, or too large for a float."""
    return 0 if 0 in (left, right) else left * right if math.inf not in (left, right) else UNBOUNDED


def total(counts: Sequence[int]) -> int:
    return UNBOUNDED if UNBOUNDED in counts else sum(counts)


def combinations(model: Model, variables: Sequence[Variable]) -> int:
    ranges = [model.values_of(variable) for variable in variables]
    return UNBOUNDED if None in ranges else math.prod(len(values or ()) for values in ranges)
