"""A sample of beliefs, at which point-based methods back up their bounds."""

from __future__ import annotations

import math

import numpy as np
from scipy.sparse import csr_array, vstack

from factored_abs.abstraction.aggregation import Abstraction
from factored_abs.abstraction.grouping import firsts, offsets_by
from factored_abs.abstraction.memory.beliefs import EqualBeliefs, Filter, Observations
from factored_abs.arrays import Floats, Ints
from factored_abs.dp.greedy import greedy
from factored_abs.limits import reserve

_MOST_POINTS = 256
"""In one block."""
_WALK, _EXPLORATION = 20, 0.3
_FORGOTTEN = 1e-6
"""With no horizon, backups go on until the discount has shrunk what follows them to this."""
_A_BACKUP = 200_000
"""The cost of its library calls."""


class Points:
    """Block b has the points ``offsets[b]:offsets[b + 1]``, which own its vectors 1, 2, and so on."""

    def __init__(self, abstraction: Abstraction) -> None:
        horizon, discount = abstraction.mdp.horizon, abstraction.mdp.discount
        self.backups = horizon or math.ceil(math.log(_FORGOTTEN, max(discount, _FORGOTTEN)))
        self.abstraction, self.bayes = abstraction, Filter(abstraction)
        self.start = self.bayes.start()
        self.beliefs, self.blocks = _sample(self.bayes, self.start, _room(abstraction, self.backups))
        self.offsets = offsets_by(self.blocks, abstraction.size)
        self.width = 1 + int(np.diff(self.offsets).max())
        self.options = self.bayes.options(self.beliefs)
        self.option_offsets = offsets_by(self.options.owners, len(self.blocks))
        self.rewards = self.options.choices @ abstraction.mdp.rewards
        self.seen = self.bayes.step(self.options.choices)
        self.branches = offsets_by(self.seen.owners, len(self.rewards))
        reserve(24 * self.width * (abstraction.mdp.size + len(self.seen.blocks)), "point-based backups")

    def best(self, later: Floats) -> tuple[Floats, Ints]:
        """Each point's value and option, given the value of the belief after each observation."""
        means = np.bincount(self.seen.owners, self.seen.probabilities * later, len(self.rewards))
        values, picks = greedy(self.option_offsets, self.rewards + self.abstraction.mdp.discount * means)
        return values, self.option_offsets[:-1] + picks


def _room(abstraction: Abstraction, backups: int) -> int:
    """How many points a block may have, so that the backups take half of the budget at most."""
    mdp, sizes = abstraction.mdp, np.bincount(abstraction.blocks)
    row = mdp.operator.entries / max(1, mdp.operator.shape[0])
    actions = np.bincount(abstraction.blocks, np.diff(mdp.offsets)) / sizes
    # For one point in each block: the entries of the beliefs that follow it, and of its alpha vector.
    following, vectors = float(actions @ np.minimum(sizes * row, mdp.size)), mdp.size * (row + 10)

    def cost(room: int) -> float:
        once = 8 * len(mdp.actions) * row + 400 * following
        each = room * (2 * vectors + (room + 20) * following / 2) + 3 * mdp.operator.cost + _A_BACKUP
        return room * once + backups * each

    room = _MOST_POINTS
    while room > 1 and cost(room) > abstraction.budget.left / 2:
        room = room * 3 // 4
    abstraction.budget.prepay(cost(room) / 2, f"point-based backups over {mdp.size:,} states")
    return room


def _sample(bayes: Filter, start: Observations, room: int) -> tuple[csr_array, Ints]:
    """Each block's commonest beliefs on walks that mostly act as if the state would be seen next."""
    abstraction, mdp, rng = bayes.abstraction, bayes.mdp, np.random.default_rng(0)
    q_values = mdp.q_values(abstraction.ground.optimum.values)
    steps = min(_WALK, (mdp.horizon or math.inf) - 1)
    walkers = max(4, 2 * room * abstraction.size // _WALK)
    met = [(start.beliefs, start.blocks)]
    shares = start.probabilities / start.probabilities.sum()
    beliefs = start.beliefs[rng.choice(len(shares), walkers, p=shares)]
    while len(met) <= steps and len((options := bayes.options(beliefs)).owners):
        roaming = (rng.random(beliefs.shape[0]) < _EXPLORATION)[options.owners]
        scores = np.where(roaming, rng.random(len(roaming)), options.choices @ q_values)
        seen = bayes.step(options.choices[_winners(options.owners, scores)])
        drawn = _winners(seen.owners, seen.probabilities / rng.exponential(size=len(seen.probabilities)))
        beliefs = seen.beliefs[drawn]
        met.append((beliefs, seen.blocks[drawn]))
    beliefs = csr_array(vstack([rows for rows, _ in met], format="csr"))
    blocks = np.concatenate([blocks for _, blocks in met])
    numbers = EqualBeliefs().number(beliefs)
    visits, distinct = np.bincount(numbers), firsts(numbers)
    visits[: len(start.blocks)] = len(numbers)
    order = distinct[np.lexsort((-visits, blocks[distinct]))]
    rank = np.arange(len(order)) - blocks[order].searchsorted(blocks[order])
    chosen = order[rank < room]
    return beliefs[chosen], blocks[chosen]


def _winners(owners: Ints, scores: Floats) -> Ints:
    """The place of the highest score in each run of equal owners."""
    offsets: Ints = np.append(np.flatnonzero(np.diff(owners, prepend=-1)), len(owners))
    return offsets[:-1] + greedy(offsets, scores)[1]
