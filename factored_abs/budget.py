"""A bound on work that is counted and not timed, so that an answer does not depend on the machine."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from factored_abs.limits import checkpoint


class OverBudgetError(Exception):
    """Some work needs more than its budget has left."""


@dataclass(slots=True)
class Budget:
    """The work that is ``left``, in a unit that its user chooses. Spending also checks the limits.

    ``doing`` names the work in a limit's message. ``error`` makes the exception from what it is spent ``on``.

    >>> budget = Budget(100, "searching")
    >>> with budget.at_most(10):
    ...     budget.spend(4)
    ...     budget.left
    6
    >>> budget.left, budget.spent
    (96, 4)
    """

    left: float = math.inf
    doing: str = "working"
    error: Callable[[Any], Exception] = OverBudgetError
    spent: float = 0
    stride: float = 0
    """The work between two checks of the limits, for a user that spends very often."""
    _checked: float = 0

    def spend(self, cost: float, on: object = "") -> None:
        """Charge for work, and raise if that overdraws the budget. Every later call then raises too."""
        self.left -= cost
        self.spent += cost
        if self.left < 0:
            raise self.error(on)
        if self.spent - self._checked >= self.stride:
            self._checked = self.spent
            checkpoint(self.doing)

    def require(self, cost: float, on: object = "") -> None:
        """Raise unless this much is left. Nothing is charged."""
        if cost > self.left:
            raise self.error(on)

    def prepay(self, cost: float, on: object = "") -> None:
        """Charge for work that has not begun. A refusal costs nothing, so cheaper work can follow."""
        self.require(cost, on)
        self.spend(cost, on)

    @contextmanager
    def at_most(self, cost: float) -> Iterator[None]:
        """Let the work inside spend no more than ``cost``. What it does spend is charged to the whole."""
        left, spent = self.left, self.spent
        self.left = min(left, cost)
        try:
            yield
        finally:
            self.left = left - (self.spent - spent)
