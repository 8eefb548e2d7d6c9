"""A policy for the abstract POMDP, from backups at a sample of beliefs. Its value is a lower bound.

Each backup builds, for each point, a policy that takes an action and then goes on with one of the policies
of the backup before. Its value in each state, its *alpha vector*, is computed exactly, so the bound is what
the policy truly earns. A *fallback* without memory is always among them, so it never earns less than that.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from factored_abs.abstraction.dynamics.iteration import for_ever
from factored_abs.abstraction.grouping import grouped
from factored_abs.abstraction.memory.points import Points, Rows, rows_of
from factored_abs.abstraction.plans import Memoryless, Plan, choices_of
from factored_abs.arrays import Floats, Ints
from factored_abs.explicit import segments
from factored_abs.jit import kernel
from factored_abs.limits import progress


@dataclass(frozen=True, eq=False)
class PointPlan(Plan):
    """An episode remembers which of its block's alpha vectors it follows, and for how many more backups.

    Vector 0 of each block, and all that follows the last backup, is the fallback.
    """

    points: Points
    fallback: Memoryless
    options: list[Ints]
    """For each backup, the option that each point takes."""
    follows: list[Ints]
    """For each backup, the vector to go on with after each observation of ``points.seen``."""
    first: Ints
    """The vector that an episode begins with, by block."""
    earned: float

    @property
    def value(self) -> float:
        return self.earned

    def begin(self, states: Ints) -> Ints:
        return self._memory(self.first[self.points.abstraction.blocks[states]], len(self.options))

    def choose(self, memory: Ints, states: Ints, steps_left: int | None) -> Ints:
        choices = self.fallback.choose(memory, states, steps_left)
        for episodes, _, options in self._following(memory, states):
            actions = self.points.options.actions[options]
            choices[episodes] = choices_of(self.points.abstraction.mdp, states[episodes], actions)
        return choices

    def remember(self, memory: Ints, choices: Ints, states: Ints) -> Ints:
        points, later = self.points, np.zeros_like(memory)
        before = points.abstraction.mdp.offsets.searchsorted(choices, side="right") - 1
        for episodes, backups, options in self._following(memory, before):
            offsets, branches = segments.spans(points.branches[options], points.branches[options + 1])
            owners = episodes[segments.owners(offsets)]
            met = points.seen.blocks[branches] == points.abstraction.blocks[states[owners]]
            later[owners[met]] = self._memory(self.follows[backups - 1][branches[met]], backups - 1)
        return later

    def _memory(self, vectors: Ints, backups: int) -> Ints:
        return np.where(vectors > 0, backups * self.points.width + vectors.astype(np.int64), 0)

    def _following(self, memory: Ints, states: Ints) -> Iterator[tuple[Ints, int, Ints]]:
        """Episodes that are not on the fallback, their backups to go, and the options that they take."""
        backups, vectors = np.divmod(memory, self.points.width)
        for count in np.unique(backups[vectors > 0]).tolist():
            episodes = np.flatnonzero((backups == count) & (vectors > 0))
            points = (
                self.points.offsets[self.points.abstraction.blocks[states[episodes]]] + vectors[episodes] - 1
            )
            yield episodes, count, self.options[count - 1][points]


def point_plan(points: Points, fallback: Memoryless) -> PointPlan:
    """The fallback must see only blocks."""
    abstraction, mdp = points.abstraction, points.abstraction.mdp
    fallback_values = for_ever(fallback.values())
    vectors = np.full((mdp.size, points.width), -np.inf)
    vectors[:, 0] = next(fallback_values)
    ground = mdp.offsets, mdp.actions, mdp.rewards, mdp.rows, abstraction.blocks
    members = grouped(abstraction.blocks, abstraction.size)
    rows = rows_of(points.bayes.matrix)
    taken, follows = [], []
    with progress("backing up beliefs", points.backups) as advance:
        for _ in range(points.backups):
            worth = points.seen.beliefs @ vectors
            follow = worth.argmax(axis=1)
            options = points.best(worth.max(axis=1))[1]
            earlier = np.full_like(vectors, -np.inf)
            earlier[:, 0] = next(fallback_values)
            plans = (
                points.offsets,
                options,
                points.options.actions,
                points.branches,
                points.seen.blocks,
                follow,
            )
            _alpha_vectors(ground, members, rows, plans, mdp.discount, vectors, earlier)
            vectors = earlier
            taken.append(options)
            follows.append(follow.astype(np.int16))
            advance(1)
    worth, first = points.start.beliefs @ vectors, np.zeros(abstraction.size, np.int64)
    first[points.start.blocks] = worth.argmax(axis=1)
    return PointPlan(
        points, fallback, taken, follows, first, float(points.start.probabilities @ worth.max(axis=1))
    )


@kernel
def _alpha_vectors(
    ground: tuple[Ints, Ints, Floats, Ints, Ints],
    members: tuple[Ints, Ints],
    matrix: Rows,
    plans: tuple[Ints, Ints, Ints, Ints, Ints, Ints],
    discount: float,
    later: Floats,
    vectors: Floats,
) -> None:
    """A vector stays at minus infinity in the states from which its policy may break a precondition."""
    (offsets, actions, rewards, rows, blocks), (member_offsets, states) = ground, members
    row_offsets, targets, probabilities = matrix
    point_offsets, options, option_actions, branches, seen, follows = plans
    follow = np.zeros(len(member_offsets) - 1, np.int64)
    for block in range(len(follow)):
        own = states[member_offsets[block] : member_offsets[block + 1]]
        if offsets[own[0]] == offsets[own[0] + 1]:
            continue
        for point in range(point_offsets[block], point_offsets[block + 1]):
            option = options[point]
            for branch in range(branches[option], branches[option + 1]):
                follow[seen[branch]] = follows[branch]
            for state in own:
                for choice in range(offsets[state], offsets[state + 1]):
                    if actions[choice] == option_actions[option]:
                        mean = 0.0
                        for entry in range(row_offsets[rows[choice]], row_offsets[rows[choice] + 1]):
                            mean += (
                                probabilities[entry] * later[targets[entry], follow[blocks[targets[entry]]]]
                            )
                        if mean > -np.inf:
                            vectors[state, 1 + point - point_offsets[block]] = (
                                rewards[choice] + discount * mean
                            )
            for branch in range(branches[option], branches[option + 1]):
                follow[seen[branch]] = 0
