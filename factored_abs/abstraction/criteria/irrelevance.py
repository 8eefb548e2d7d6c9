"""The irrelevances of Li, Walsh and Littman, each of which gives blocks at least as coarse as the last:

bisimulation, q-pi, q-star, a-star, pi-star
"""

from __future__ import annotations

from itertools import islice

import numpy as np

from factored_abs.abstraction.budget import STORING, afford
from factored_abs.abstraction.criteria.equality import NOISE, by_legal_actions, levels
from factored_abs.abstraction.criteria.optimal import stages
from factored_abs.abstraction.dynamics.iteration import for_ever
from factored_abs.abstraction.dynamics.sets import extremes
from factored_abs.abstraction.ground import Ground
from factored_abs.abstraction.grouping import number, number_segments
from factored_abs.abstraction.partition import Partition
from factored_abs.arrays import Bools, Floats, Ints
from factored_abs.explicit import segments
from factored_abs.explicit.mdp import ExplicitMDP
from factored_abs.limits import checkpoint

_USUAL_PASSES, _COST_OF_A_STEP = 3, 3e5


def q_star(ground: Ground) -> Partition:
    """Each action has one optimal value in a block."""
    blocks = by_legal_actions(ground.mdp)
    for stage in stages(ground):
        blocks = _agreeing(ground.mdp, blocks, stage.q_values, stage.noise)
    return Partition(blocks)


def a_star(ground: Ground) -> Partition:
    """A block has one first optimal action, and one optimal value."""
    blocks = by_legal_actions(ground.mdp)
    for stage in stages(ground):
        blocks = levels(stage.picked(stage.q_values), stage.picked(stage.noise), number(blocks, stage.picks))
    return Partition(blocks)


def pi_star(ground: Ground) -> Partition:
    """A block has one first optimal action."""
    blocks = by_legal_actions(ground.mdp)
    for stage in stages(ground):
        blocks = number(blocks, stage.picks)
    return Partition(blocks)


def q_pi(ground: Ground) -> Partition:
    """Each action has one value in a block, under every policy that sees only the block and the time.

    Policies are not listed. Their values span an affine space through the optimal values, whose directions
    are those of one step less, carried back by the optimal policy, and the indicator of each block in which
    the choice of action can matter. One random direction stands for them all.
    """
    mdp, rng = ground.mdp, np.random.default_rng(0)
    blocks = q_star(ground).blocks
    while True:
        before = int(blocks.max()) + 1
        if before == mdp.size:
            return Partition(blocks)
        # With no horizon, the space stops growing once it has a dimension for each block.
        steps, direction = mdp.horizon or before + 1, np.zeros(mdp.size)
        cost = _USUAL_PASSES * steps * (mdp.operator.cost + 4 * STORING * len(mdp.rows) + _COST_OF_A_STEP)
        need = f"{steps:,} sweeps over {mdp.size:,} states, several times"
        afford(cost, "q-pi", need, "bisimulation or q-star")
        for stage in islice(for_ever(stages(ground)), steps):
            moved = mdp.discount * mdp.expect(direction)
            blocks = _agreeing(mdp, blocks, moved, NOISE * moved)
            matters = _varies(mdp, stage.q_values, stage.noise) | _varies(mdp, moved, NOISE * moved)
            direction = stage.picked(moved) + matters * rng.random(blocks.max() + 1)[blocks]
            checkpoint("comparing the values of policies")
        if blocks.max() + 1 == before:
            return Partition(blocks)


def _agreeing(mdp: ExplicitMDP, blocks: Ints, amounts: Floats, noise: Floats) -> Ints:
    """Split the blocks until each action has one amount in each."""
    owners = segments.owners(mdp.offsets)
    shared = np.flatnonzero((np.bincount(blocks) > 1)[blocks][owners])
    numbers = np.zeros(len(amounts), np.int32)
    pairs = number(blocks[owners[shared]], mdp.actions[shared])
    numbers[shared] = levels(amounts[shared], noise[shared], pairs)
    return number_segments(blocks, mdp.offsets, numbers)


def _varies(mdp: ExplicitMDP, amounts: Floats, noise: Floats) -> Bools:
    """Whether each state's choices differ in their amounts."""
    return extremes(amounts - noise, mdp.offsets, 1.0) > extremes(amounts + noise, mdp.offsets, -1.0)
