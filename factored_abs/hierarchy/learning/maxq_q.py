"""MAXQ-Q (Dietterich, 2000), as a kernel that can be stopped after any step and taken up again.

When a child returns after N steps, its caller moves C and C~ toward gamma^N times what the greedy child
is worth there. It does so for the state of the call, and for each later state in which the child made
a choice and the same call would have run the same child: a call made there would have gone on alike.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from factored_abs.arrays import Floats, Ints, Keys
from factored_abs.hierarchy.learning.memory import (
    GUIDED_VALUE,
    TRUE_VALUE,
    ZERO_ENTRY,
    Memory,
    act,
    child_of,
    ending,
    entry_of,
    evaluate,
    leaf_table,
    observe,
)
from factored_abs.jit import lean_kernel

FINE, FULL, STUCK, INVALID, ILLEGAL = range(5)
"""How a stretch of learning ended."""
STEP, BEGAN, DEPTH, CULPRIT = range(4)
"""Steps taken, when the episode began, the stack's top (-1 between episodes), a stuck task or faulty leaf."""
_MOST_PENDING = 1024


class Setting(NamedTuple):
    """What stays fixed during a run."""

    discount: float
    rate: float
    steps: int
    """Of the whole run, which the points of the curve divide evenly."""
    longest: int
    """An episode is cut off after this many steps."""
    coldest: float
    """No temperature falls below this."""


class Starts(NamedTuple):
    """The start states (starts, variables), and the running sums (starts,) of their weights."""

    states: Keys
    cumulative: Floats


class Stack(NamedTuple):
    """A row for each running task: its call in progress, and the entries to update when that returns."""

    tasks: Ints
    calls: Ints
    lengths: Ints
    entries: Ints
    times: Ints


class Progress(NamedTuple):
    """Where a run stands. ``state`` is (1, variables); ``temperatures`` and ``coolings`` are (groups,)."""

    counters: Ints
    stack: Stack
    state: Keys
    earned: Floats
    """The episode's discounted reward so far, and the weight of its next step."""
    temperatures: Floats
    coolings: Floats
    totals: Floats
    """For each point of the curve, the sum of its episodes' returns and their number."""


def new_progress(width: int, temperature: float, coolings: Sequence[float], points: int) -> Progress:
    """There is a cooling for each task as declared, and none is on the stack twice."""
    height = len(coolings)
    columns = (np.zeros(height, np.int64) for _ in range(3))
    pending = (np.zeros((height, _MOST_PENDING), np.int64) for _ in range(2))
    return Progress(
        counters=np.array([0, 0, -1, 0]),
        stack=Stack(*columns, *pending),
        state=np.zeros((1, width), np.uint64),
        earned=np.zeros(2),
        temperatures=np.full(height, float(temperature)),
        coolings=np.array(coolings, float),
        totals=np.zeros((points, 2)),
    )


@lean_kernel
def learn(
    memory: Memory, progress: Progress, starts: Starts, setting: Setting, rng: Generator, until: int
) -> int:
    """Act and learn until that many steps are taken."""
    counters = progress.counters
    while counters[STEP] < until:
        if counters[DEPTH] < 0:
            _begin(memory, progress, starts, rng)
        if counters[DEPTH] >= 0:
            node = _descend(memory, progress, rng)
            if node < 0:
                return STUCK
            entry, counters[CULPRIT] = (
                entry_of(memory, leaf_table(memory, node)),
                node - len(memory.graph.groups),
            )
            reward = act(memory, counters[CULPRIT], progress.state, rng)
            if not math.isfinite(reward):
                return INVALID if math.isnan(reward) else ILLEGAL
            if not _ascend(memory, progress, setting, _earn(memory, progress, setting, entry, reward)):
                return STUCK
        if counters[DEPTH] < 0:
            _record(progress.totals, progress.earned[0], counters[BEGAN], counters[STEP], setting.steps)
        if memory.entries.size[0] == len(memory.entries.values):
            return FULL
    return FINE


@lean_kernel
def _begin(memory: Memory, progress: Progress, starts: Starts, rng: Generator) -> None:
    start = np.searchsorted(starts.cumulative, rng.random() * starts.cumulative[-1])
    for word in range(progress.state.shape[1]):
        progress.state[0, word] = starts.states[start, word]
    observe(memory, progress.state)
    progress.earned[0], progress.earned[1] = 0.0, 1.0
    progress.counters[BEGAN] = progress.counters[STEP]
    progress.counters[DEPTH] = -1 if ending(memory, 0)[0] else 0


@lean_kernel
def _descend(memory: Memory, progress: Progress, rng: Generator) -> int:
    """Choose children down to an action. Returns its node, or -1 if a task is stuck."""
    counters, stack, graph = progress.counters, progress.stack, memory.graph
    depth, step = counters[DEPTH], counters[STEP]
    if depth > 0 and child_of(memory, stack.calls[depth - 1]) == stack.tasks[depth]:
        _extend(stack, depth - 1, entry_of(memory, stack.calls[depth - 1]), step)
    while True:
        task = stack.tasks[depth]
        counters[CULPRIT] = evaluate(memory, task)
        if counters[CULPRIT] >= 0:
            return -1
        temperature = progress.temperatures[graph.groups[task]]
        call = _draw(memory.values.calls, graph.calls[task], graph.calls[task + 1], temperature, rng.random())
        stack.calls[depth], stack.lengths[depth] = call, 0
        _extend(stack, depth, entry_of(memory, call), step)
        child = child_of(memory, call)
        if child >= len(graph.groups):
            counters[DEPTH] = depth
            return child
        depth += 1
        stack.tasks[depth] = child


@lean_kernel
def _earn(memory: Memory, progress: Progress, setting: Setting, entry: int, reward: float) -> float:
    """Count a step. Returns the reward if the action has no table for it: then C stands for Q."""
    _update(memory.entries.values, entry, reward, reward, setting.rate)
    progress.earned[0] += progress.earned[1] * reward
    progress.earned[1] *= setting.discount
    progress.counters[STEP] += 1
    return reward if entry == ZERO_ENTRY else 0.0


@lean_kernel
def _ascend(memory: Memory, progress: Progress, setting: Setting, untabled: float) -> bool:
    """Update each task whose child has returned, and pop those that end. Says whether none is stuck.

    ``untabled`` is a reward that no leaf's table holds. When an episode is cut off, a child that has run for
    half of it counts as returned, since the discount makes what follows negligible. If its caller could not
    choose in that state, what follows counts as 0.
    """
    counters, stack = progress.counters, progress.stack
    cut, least = counters[STEP] - counters[BEGAN] >= setting.longest, 1
    has_returned = True
    while counters[DEPTH] >= 0:
        depth = counters[DEPTH]
        task, true = stack.tasks[depth], 0.0
        ended, guided = ending(memory, task)
        if not ended:
            counters[CULPRIT] = evaluate(memory, task)
            if counters[CULPRIT] < 0:
                true, guided = memory.values.tasks[task, TRUE_VALUE], memory.values.tasks[task, GUIDED_VALUE]
            elif has_returned:
                return False
            else:
                guided = 0.0
        for visit in range(stack.lengths[depth] - 1, -1, -1):
            elapsed = counters[STEP] - stack.times[depth, visit]
            if elapsed >= least:
                weight, entry = setting.discount**elapsed, stack.entries[depth, visit]
                _update(
                    memory.entries.values,
                    entry,
                    untabled + weight * true,
                    untabled + weight * guided,
                    setting.rate,
                )
        if not (ended or cut):
            break
        group = memory.graph.groups[task]
        progress.temperatures[group] = max(
            progress.temperatures[group] * progress.coolings[group], setting.coldest
        )
        has_returned = ended
        counters[DEPTH], least = depth - 1, 1 if ended else setting.longest // 2
    return True


@lean_kernel
def _draw(q_values: Floats, first: int, last: int, temperature: float, uniform: float) -> int:
    """A call by Boltzmann's distribution. Its Q-values are overwritten."""
    highest, total = -np.inf, 0.0
    for call in range(first, last):
        highest = max(highest, q_values[call])
    for call in range(first, last):
        exponent = (q_values[call] - highest) / temperature
        total += math.exp(exponent) if exponent > -40 else 0.0
        q_values[call] = total
    for call in range(first, last):
        if uniform * total < q_values[call]:
            break
    return call


@lean_kernel
def _extend(stack: Stack, depth: int, entry: int, step: int) -> None:
    length = stack.lengths[depth]
    if length < _MOST_PENDING:
        stack.entries[depth, length], stack.times[depth, length] = entry, step
        stack.lengths[depth] = length + 1


@lean_kernel
def _update(values: Floats, entry: int, true: float, guided: float, rate: float) -> None:
    if entry != ZERO_ENTRY:
        values[entry, TRUE_VALUE] += rate * (true - values[entry, TRUE_VALUE])
        values[entry, GUIDED_VALUE] += rate * (guided - values[entry, GUIDED_VALUE])


@lean_kernel
def _record(totals: Floats, earned: float, began: int, ended: int, steps: int) -> None:
    """An episode counts for the point in which it ends, and for each earlier one that has no other."""
    first, last = began * len(totals) // steps, max(began, ended - 1) * len(totals) // steps
    for point in range(first, last + 1):
        if point == last or totals[point, 1] == 0:
            totals[point, 0] += earned
            totals[point, 1] += 1
