"""A policy for the abstract POMDP, from backups at a sample of beliefs. Its value is a lower bound.

Each backup builds, for each point, a policy that takes an action and then goes on with one of the policies
of the backup before. Its value in each state, its *alpha vector*, is computed exactly, so the bound is what
the policy truly earns. A *fallback* without memory is always among them, so it never earns less than that.
"""

from __future__ import annotations

import numpy as np

from factored_abs.abstraction.dynamics.iteration import for_ever
from factored_abs.abstraction.grouping import grouped
from factored_abs.abstraction.memory.points import Points
from factored_abs.abstraction.plans import Memoryless, WithMemory
from factored_abs.abstraction.tables import Rows, rows_of
from factored_abs.arrays import Floats, Ints
from factored_abs.explicit import segments
from factored_abs.jit import kernel
from factored_abs.limits import progress
from factored_abs.policies.controller import FiniteStateController


def point_plan(points: Points, fallback: Memoryless) -> WithMemory:
    """The fallback must see only blocks. It is each block's vector 0, and follows the last backup."""
    abstraction, mdp = points.abstraction, points.abstraction.mdp
    fallback_values = for_ever(fallback.values())
    vectors = np.full((mdp.size, points.width), -np.inf)
    vectors[:, 0] = next(fallback_values)
    ground = mdp.offsets, mdp.actions, mdp.rewards, mdp.rows, abstraction.blocks
    members = grouped(abstraction.blocks, abstraction.size)
    rows, observations = rows_of(points.bayes.matrix), (points.branches, points.seen.blocks)
    taken, follows = [], []
    with progress("backing up beliefs", points.backups) as advance:
        for _ in range(points.backups):
            worth = points.seen.beliefs @ vectors
            follow = worth.argmax(axis=1)
            options = points.best(worth.max(axis=1))[1]
            earlier = np.full_like(vectors, -np.inf)
            earlier[:, 0] = next(fallback_values)
            plans = points.offsets, options, points.options.actions, *observations, follow
            _alpha_vectors(ground, members, rows, plans, mdp.discount, vectors, earlier)
            vectors = earlier
            taken.append(options)
            follows.append(follow.astype(np.int16))
            advance(1)
    worth = points.start.beliefs @ vectors
    controller = _controller(points, worth.argmax(axis=1), taken, follows)
    return WithMemory(controller, float(points.start.probabilities @ worth.max(axis=1)), fallback)


def _controller(
    points: Points, vectors: Ints, taken: list[Ints], follows: list[Ints]
) -> FiniteStateController:
    """A node is a point at one backup. Only those that the ``vectors`` of the starts lead to are kept."""
    memories: Ints = np.zeros(len(vectors), np.int64)
    blocks, count, layers = points.start.blocks, 0, []
    for options, follow in zip(reversed(taken), reversed(follows), strict=True):
        own = vectors > 0
        used, nodes = np.unique((points.offsets[blocks] + vectors - 1)[own], return_inverse=True)
        chosen = options[used]
        situations = np.column_stack([memories, blocks])[own]
        layers.append((situations, count + nodes, points.options.actions[chosen]))
        offsets, branches = segments.spans(points.branches[chosen], points.branches[chosen + 1])
        memories = 1 + count + segments.owners(offsets)
        blocks, vectors = points.seen.blocks[branches], follow[branches]
        count += len(used)
    situations, nodes, actions = map(np.concatenate, zip(*layers, strict=True))
    numbers, picks = np.arange(count + 1), [np.zeros(count, np.uint8)]
    return FiniteStateController(
        points.abstraction.blocks, situations, nodes, numbers, actions, numbers[1:], picks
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
    """A vector stays at minus infinity in the states from which its policy may break a precondition.

    ``later`` and ``vectors`` are (states, width). The tuples are unpacked into named arrays below.
    """
    (offsets, actions, rewards, rows, blocks), (member_offsets, states) = ground, members
    row_offsets, targets, probabilities = matrix
    point_offsets, options, option_actions, branches, seen, follows = plans
    follow = np.zeros(len(member_offsets) - 1, np.int64)
    for block in range(len(follow)):
        own = states[member_offsets[block] : member_offsets[block + 1]]
        if offsets[own[0]] == offsets[own[0] + 1]:
            continue
        for point in range(point_offsets[block], point_offsets[block + 1]):
            option, vector = options[point], 1 + point - point_offsets[block]
            for branch in range(branches[option], branches[option + 1]):
                follow[seen[branch]] = follows[branch]
            for state in own:
                for choice in range(offsets[state], offsets[state + 1]):
                    if actions[choice] == option_actions[option]:
                        mean = 0.0
                        for entry in range(row_offsets[rows[choice]], row_offsets[rows[choice] + 1]):
                            target = targets[entry]
                            mean += probabilities[entry] * later[target, follow[blocks[target]]]
                        if mean > -np.inf:
                            vectors[state, vector] = rewards[choice] + discount * mean
            for branch in range(branches[option], branches[option + 1]):
                follow[seen[branch]] = 0
