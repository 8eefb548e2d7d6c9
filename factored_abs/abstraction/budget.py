"""Whether a family is worth running. Costs are counted, never timed, so the answer is the same each time."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from factored_abs.explicit.mdp import ExplicitMDP

BY_DEFAULT, ON_REQUEST = 2e9, 2e10
"""What a family may cost. The unit is one entry of a sparse matrix product, which takes about 1 ns."""
STORING = 40
"""The cost of an entry that is looked up, sorted or stored."""

_DISCOUNTED_SWEEPS = 20


class SkippedError(Exception):
    """A family does not apply here. The message says why, and the other families go on."""


class TooCostlyError(SkippedError):
    """A family would pass its budget."""


@dataclass
class Budget:
    left: float = ON_REQUEST

    def spend(self, cost: float, on: str) -> None:
        """Call before the work: nothing is spent on what cannot be finished."""
        if cost > self.left:
            raise TooCostlyError(f"it needs {on}")
        self.left -= cost

    @contextmanager
    def share(self, fraction: float) -> Iterator[None]:
        """Hold the rest back from an attempt that may fail."""
        held = self.left * (1 - fraction)
        self.left -= held
        try:
            yield
        finally:
            self.left += held


def sweeps(mdp: ExplicitMDP) -> float:
    """About how many backups solving takes."""
    return mdp.horizon or _DISCOUNTED_SWEEPS / (1 - mdp.discount or 1e-2)
