"""What a pruning pass found out about variables, from which ``analyze`` gives its reasons."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass
from enum import Enum, auto

from factored_abs.model.expr import Expr, Variable


class Fact(Enum):
    """What a finding's expression says of its variable."""

    CONSTANT = auto()
    """The value that it always has."""
    DETERMINED = auto()
    """What it equals in every reachable state."""
    CONFINED = auto()
    """A condition on it alone that always holds: its other values are never taken."""
    GROUPED = auto()
    """What it equals, in terms of the one variable that stores its group."""
    LIVE = auto()
    """It matters only where this holds."""
    RESET = auto()
    """It matters only where this holds, and the model forgets it elsewhere."""
    DEAD = auto()
    """It matters only where this holds, which is in no reachable state."""
    COUNTED = auto()
    """It is new, and counts the interchangeable objects that are its arguments."""
    DOMINATED = auto()
    """It is an action that only costs. The expression is its default."""
    IDLE = auto()
    """It is an action that has no effect. The expression is its default."""


@dataclass(frozen=True)
class Finding:
    """One fact that a pass proved of one variable."""

    variable: Variable
    fact: Fact
    expression: Expr
    member: int | None = None
    """If it speaks of only one member of a group, that member's value."""
    taken: Collection[int] = ()
    """For ``CONFINED``, the values that are left."""
