"""What an exact solver finds."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from factored_abs.arrays import Floats, Ints
from factored_abs.explicit.mdp import ExplicitMDP


@dataclass(frozen=True, eq=False)
class Optimum:
    """The optimal values of a listed MDP, and choices that attain them."""

    mdp: ExplicitMDP
    values: Floats
    """Of each state, with the whole horizon to go."""
    picks: Sequence[Ints]
    """Each state's best choice, counted from its first, with 1, 2, ... steps left.

    The last entry also holds for any more steps, so a stationary policy has just one.
    """
    error: float
    """No value is further than this from the optimum, but for rounding."""
    method: str

    @property
    def value(self) -> float:
        return self.mdp.at_start(self.values)

    def choices(self, steps_left: int | None = None) -> Ints:
        """Each state's best choice, or -1 where it has none."""
        offsets = self.mdp.offsets
        picks: Ints = for_steps_left(self.picks, steps_left)
        return np.where(offsets[1:] > offsets[:-1], offsets[:-1] + picks, -1)


def for_steps_left(tables: Sequence[NDArray[Any]] | NDArray[Any], steps_left: int | None) -> NDArray[Any]:
    """Of tables for 1, 2, ... steps left, the one that applies. The last also holds for any more."""
    return tables[min(steps_left or len(tables), len(tables)) - 1]
