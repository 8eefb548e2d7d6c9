"""A ground MDP under a partition, which is what every family starts from."""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from factored_abs.abstraction.budget import ON_REQUEST, STORING, allowance
from factored_abs.abstraction.ground import Ground
from factored_abs.abstraction.lumping import Lumping, with_common_actions
from factored_abs.abstraction.partition import Partition
from factored_abs.abstraction.tables import renamed, without_zeros
from factored_abs.arrays import Floats, Ints
from factored_abs.errors import InputError

if TYPE_CHECKING:
    from scipy.sparse import csr_array

Weighting = Callable[[Ground], Floats]
"""Gives each state a weight. Only the ratios within a block matter."""
_Part = TypeVar("_Part")


def uniform(ground: Ground) -> Floats:
    return np.ones(ground.mdp.size)


class Abstraction:
    """A ground MDP under a partition. ``blocks`` are the partition's, split until each has an action that is
    legal in all its states. ``mdp`` is the ground MDP with the partition's abstract actions.

    >>> import factored_abs as fa
    >>> fa.abstract(fa.load("taxi"), keep=["taxi-x", "taxi-y"], families=[]).abstraction.partition.size
    25
    """

    def __init__(
        self,
        ground: Ground,
        partition: Partition,
        weighting: Weighting = uniform,
        *,
        most_sweeps: int = 200_000,
    ) -> None:
        if not isinstance(partition, Partition):
            raise InputError(
                f"a criterion must return a Partition, not a {type(partition).__name__}; use Partition.by"
            )
        if partition.blocks.shape != (ground.mdp.size,):
            raise InputError(f"the partition has {len(partition.blocks):,} states, not {ground.mdp.size:,}")
        if len(partition.representatives) != partition.size or partition.blocks.min() < 0:
            raise InputError("blocks must be numbered in the order of their first states; use Partition.by")
        self.ground, self.partition, self.weighting = ground, partition, weighting
        self._origins: Ints | None
        renaming = partition.renaming
        self.mdp, self._origins = (ground.mdp, None) if renaming is None else renamed(ground.mdp, renaming)
        self.blocks = with_common_actions(self.mdp, partition.blocks)
        self.size = int(self.blocks.max()) + 1
        self.budget = allowance(ON_REQUEST)
        """What the family now running may still spend."""
        self.most_sweeps = most_sweeps
        """With no horizon, value iteration stops here at the latest, and widens its bounds."""
        self._parts: dict[Callable[[Abstraction], Any], Any] = {}

    def __getstate__(self) -> dict[str, Any]:
        """The user's functions need not be picklable, so only their results are kept."""
        return vars(self) | {"weights": self.weights, "weighting": uniform, "_parts": {}}

    def shared(self, build: Callable[[Abstraction], _Part]) -> _Part:
        """``build(self)``, made once for all families."""
        if build not in self._parts:
            self._parts[build] = build(self)
        part: _Part = self._parts[build]
        return part

    @cached_property
    def lumping(self) -> Lumping:
        return Lumping.of(self.mdp, self.blocks)

    @cached_property
    def weights(self) -> Floats:
        """Of each state, summing to 1 in each block. A block that is given no weight is uniform."""
        weights = np.asarray(self.weighting(self.ground), np.float64)
        if weights.shape != self.blocks.shape:
            raise InputError(f"there are {weights.size:,} weights for {len(self.blocks):,} states")
        faulty = ~(np.isfinite(weights) & (weights >= 0))
        if faulty.any():
            state = self.ground.mdp.states.describe(int(faulty.argmax()))
            fault = f"the weight of the state {state} is {weights[faulty][0]:g}"
            raise InputError(f"{fault}; weights must be finite and not negative")
        weights = np.where(np.bincount(self.blocks, weights)[self.blocks] > 0, weights, 1.0)
        return weights / np.bincount(self.blocks, weights)[self.blocks]

    @cached_property
    def starts(self) -> Floats:
        """The probability of starting in each block."""
        return np.bincount(self.blocks[self.mdp.starts], self.mdp.start_weights, self.size).astype(np.float64)

    @property
    def is_undiscounted(self) -> bool:
        """Whether there is neither a horizon nor a discount."""
        return self.mdp.horizon is None and self.mdp.discount == 1

    @cached_property
    def is_split(self) -> bool:
        """Whether some block had to be split by legal actions."""
        running = np.diff(self.mdp.offsets) > 0
        return len(np.unique(self.blocks[running])) > len(np.unique(self.partition.blocks[running]))

    def transitions(self) -> csr_array:
        """The ground operator as a matrix, which ``mdp.rows`` index.

        Each family pays for it, so that what runs does not depend on what ran before.
        """
        entries = self.mdp.operator.entries
        self.budget.prepay(STORING * entries, f"the ground transition matrix, of {entries:.2g} entries")
        return self._matrix

    @cached_property
    def _matrix(self) -> csr_array:
        return without_zeros(self.mdp.operator.matrix())

    def ground_choices(self, choices: Ints) -> Ints:
        """The choices of ``ground.mdp`` that those of ``mdp`` stand for."""
        return choices if self._origins is None else self._origins[choices]
