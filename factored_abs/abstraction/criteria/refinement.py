"""Splits blocks until the robust bounds certify a loss, or there are as many blocks as allowed.

Let U be the upper values and q the Q-values that they give. A block's *slack* is U(b) - max_a min_s q(s, a):
what it loses by one action having to serve all its members. The gap between the bounds is at most the slack
summed along the path on which the planner takes that action and nature the member with the lowest bound. So
each round splits the blocks that add most to this sum. Splitting never loosens a bound, and with no slack
left the bounds meet. Only the ranking of the variables solves the ground MDP.
"""

from __future__ import annotations

import math
from collections import deque
from dataclasses import dataclass

import numpy as np

from factored_abs.abstraction.aggregation import Abstraction
from factored_abs.abstraction.budget import allowance, sweeps
from factored_abs.abstraction.criteria.equality import NOISE
from factored_abs.abstraction.criteria.ranking import Ranking, ranking
from factored_abs.abstraction.dynamics.sets import Members, extremes
from factored_abs.abstraction.families import extreme_cases
from factored_abs.abstraction.ground import Ground
from factored_abs.abstraction.grouping import number
from factored_abs.abstraction.partition import Criterion, Partition
from factored_abs.arrays import Bools, Floats, Ints
from factored_abs.dp.greedy import greedy
from factored_abs.dp.induction import stages
from factored_abs.errors import InputError
from factored_abs.explicit import segments
from factored_abs.jit import kernel
from factored_abs.limits import checkpoint, progress, seconds_left
from factored_abs.options import option
from factored_abs.projection.bounds import gap

_GROWTH = 0.2
"""The share of the blocks that one round may split."""
_CAREFUL_ROUNDS = 60
"""After these, blocks off the path are split too, so that the number of rounds stays logarithmic."""
_BACKUPS_FOR_A_MATRIX, _FEW_ENTRIES = 4, 2e6
_MIDDLE = 0.5 + 1e-6 * math.pi
"""Just off the middle of a range, where equal values often lie and rounding would part them."""


@dataclass(frozen=True)
class Point:
    """The robust bounds after one round."""

    blocks: int
    lower: float
    upper: float
    certified_loss: float


@dataclass(frozen=True, eq=False, kw_only=True)
class Refinement(Partition):
    """The last of a series of partitions, with the bounds of each."""

    curve: tuple[Point, ...]
    max_loss: float | None
    stopped_by: str
    """``loss``, ``blocks`` or ``time``."""
    ranking: Ranking


def require_loss(max_loss: float | None) -> None:
    if max_loss is not None and not 0 <= max_loss < math.inf:
        raise InputError(f"{option('max_loss')} must be finite and not negative, but it is {max_loss:g}")


def refining(start: Criterion | None, max_loss: float | None, max_blocks: int | None) -> Criterion:
    """Begins with the blocks of ``start``, or else with as few as the legal actions allow."""
    require_loss(max_loss)

    def partition(ground: Ground) -> Partition:
        first = start.partition(ground) if start else Partition(np.zeros(ground.mdp.size, np.int32))
        return _refine(ground, first, max_loss, math.inf if max_blocks is None else max_blocks)

    name = f"refinement of {start.name}" if start else "refinement"
    return Criterion(name, partition, start.reads if start else ())


def _refine(ground: Ground, first: Partition, max_loss: float | None, max_blocks: float) -> Refinement:
    abstraction, curve = Abstraction(ground, first), []
    if abstraction.size > max_blocks:
        raise InputError(
            f"{option('max_blocks')} must be at least {abstraction.size:,} here, the number that refinement "
            "begins with; each block needs an action that is legal in all its states"
        )
    reserved = seconds_left() / 2  # For the families that follow.
    with progress("refining the blocks") as advance:
        while True:
            bounds = _Bounds(abstraction)
            curve.append(bounds.point)
            stops = {
                "loss": bounds.point.certified_loss <= (max_loss or 0) or bounds.meet,
                "blocks": abstraction.size >= max_blocks,
                "time": seconds_left() < reserved,
            }
            if any(stops.values()):
                break
            quota = int(min(max_blocks - abstraction.size, math.ceil(_GROWTH * abstraction.size)))
            blocks = bounds.split(quota, careful=len(curve) <= _CAREFUL_ROUNDS)
            abstraction = Abstraction(ground, Partition(blocks, renaming=first.renaming))
            advance(1)
    return Refinement(
        abstraction.blocks,
        renaming=first.renaming,
        curve=tuple(curve),
        max_loss=max_loss,
        stopped_by=max(stops, key=stops.__getitem__),
        ranking=ranking(ground),
    )


@dataclass(frozen=True, eq=False)
class _Step:
    """One backup of both bounds."""

    later: Floats
    """The upper values that it began with."""
    lower: Floats
    upper: Floats
    slack: Floats
    rows: Ints
    """Where each running block leads on the path."""


class _Bounds:
    def __init__(self, abstraction: Abstraction) -> None:
        self._abstraction, self._members = abstraction, abstraction.shared(Members)
        self._running = np.flatnonzero(np.diff(self._members.offsets))
        abstraction.budget, self._error = allowance(), 0.0  # Only a time limit stops a round.
        if abstraction.mdp.horizon is None:
            low, high = extreme_cases(self._members, self._members)
            self._error = max(low.error, high.error)
            self._steps = [self._backup(low.values, high.values)]
            if abstraction.is_undiscounted and not self._steps[0].slack.any():
                from factored_abs.abstraction.dynamics.undiscounted import NEARLY_ONE

                # Waiting inside a block has no slack, and yet can hold the bounds apart. A discount shows it.
                self._steps = [self._backup(NEARLY_ONE * low.values, NEARLY_ONE * high.values)]
            lower, upper = low.value - low.error, high.value + high.error
        else:
            self._steps, size = [], 2 * abstraction.size
            last = deque(stages(self._step, size, abstraction.mdp.horizon, doing="bounding the loss"), 1)
            lower, upper = (float(abstraction.starts @ values) for values in last[0][0].reshape(2, -1))
        least, most = abstraction.ground.exogenous_bounds
        self.point = Point(abstraction.size, lower + least, upper + most, gap(lower, upper))
        self._loose: Bools = np.any([step.slack > 0 for step in self._steps], axis=0)
        rounding = 2 * self._error + NOISE * abs(upper)
        self.meet = self.point.certified_loss <= rounding < math.inf or not self._loose.any()

    def split(self, quota: int, *, careful: bool) -> Ints:
        """Finer blocks: the worst few are each cut in two, at the step where they add most to the gap."""
        slack = np.array([step.slack for step in self._steps])
        blame = slack * self._visits()
        on_path = blame.any(axis=0)
        blame[:, ~on_path] = slack[:, ~on_path]
        wanted = on_path if careful and on_path.any() else self._loose
        worst = np.lexsort((-blame.sum(axis=0), ~on_path))[: min(quota, int(wanted.sum()))]
        steps = blame[:, worst].argmax(axis=0)
        favoured = np.zeros(len(self._members.lumping.states), np.int8)
        for step in np.unique(steps):
            favoured[self._favoured(worst[steps == step], self._steps[step].later)] = 1
        return number(self._abstraction.blocks, favoured[self._members.lumping.member_of])

    def _step(self, bounds: Floats, steps_left: int) -> tuple[Floats, Ints]:
        """A backup of the lower and the upper values, laid end to end."""
        self._steps.append(step := self._backup(*bounds.reshape(2, -1)))
        return np.append(step.lower, step.upper), step.rows

    def _backup(self, lower: Floats, upper: Floats) -> _Step:
        members = self._members
        means = (members.lumping.operator.expect(self._abstraction.mdp.discount * v) for v in (lower, upper))
        least, best, safest, rows = _both_bounds(
            members.offsets, members.options, members.common, members.rewards, members.rows, *means
        )
        slack = np.where(best - safest > 2 * self._error + NOISE * np.abs(best), best - safest, 0.0)
        return _Step(upper, least, best, slack, rows[self._running])

    def _visits(self) -> Floats | float:
        """How much the path is in each block at each step. Without a cheap matrix, all count alike."""
        operator, mdp = self._members.lumping.operator, self._abstraction.mdp
        if operator.entries > _BACKUPS_FOR_A_MATRIX * operator.cost + _FEW_ENTRIES:
            return 1.0
        arrivals, mass = operator.matrix().T, self._abstraction.starts
        visits = np.zeros((len(self._steps), len(mass)))
        for steps_left in range(math.ceil(sweeps(mdp)), 0, -1):
            step = min(steps_left, len(self._steps)) - 1
            visits[step] += mass
            leaving = np.bincount(self._steps[step].rows, mass[self._running], operator.shape[0])
            mass = mdp.discount * (arrivals @ leaving)
            checkpoint("refining the blocks")
        return visits

    def _favoured(self, blocks: Ints, upper: Floats) -> Ints:
        """The members in which their block's optimistic action is legal or, if it is in all, does well."""
        members, hoped = self._members, self._members.option_values(upper)
        highest, lowest = (extremes(hoped, members.options, sign) for sign in (1.0, -1.0))
        pairs = members.offsets[blocks] + greedy(members.offsets, highest)[1][blocks]
        bars = np.where(members.common, lowest + _MIDDLE * (highest - lowest), -np.inf)[pairs]
        offsets, options = segments.spans(members.options[pairs], members.options[pairs + 1])
        return members.members[options[hoped[options] > np.repeat(bars, np.diff(offsets))]]


@kernel
def _both_bounds(
    offsets: Ints, options: Ints, common: Bools, rewards: Floats, rows: Ints, lower: Floats, upper: Floats
) -> tuple[Floats, Floats, Floats, Ints]:
    """In one pass, since rounds spend most of their time here. ``lower`` and ``upper`` are means of rows.

    For each block: its two bounds, the most that one action is sure of under the upper values, and the row of
    that action's member with the lowest bound. ``offsets`` is (blocks + 1), ``options`` is (pairs + 1),
    ``common`` is (pairs), and ``rewards`` and ``rows`` are (options).
    """
    least = np.where(offsets[1:] > offsets[:-1], -np.inf, 0.0)
    best, safest, path = least.copy(), least.copy(), np.zeros(len(least), np.int32)
    for block in range(len(least)):
        for pair in range(offsets[block], offsets[block + 1]):
            feared, sure, hoped, row = np.inf, np.inf, -np.inf, 0
            for choice in range(np.uint64(options[pair]), np.uint64(options[pair + 1])):
                at = np.uint32(rows[choice])
                low, high = rewards[choice] + lower[at], rewards[choice] + upper[at]
                row = rows[choice] if low < feared else row
                feared, sure, hoped = min(feared, low), min(sure, high), max(hoped, high)
            best[block] = max(best[block], hoped)
            if common[pair]:
                least[block] = max(least[block], feared)
                if sure > safest[block]:
                    safest[block], path[block] = sure, row
    return least, best, safest, path
