"""One task's decisions and values."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from factored_abs.arrays import Floats, Ints
from factored_abs.explicit.states import StateSet


@dataclass(eq=False, repr=False)
class TaskTable:
    """Each array has an entry for each of the task's states."""

    name: str
    states: StateSet
    picks: Ints
    """The place of an option, or ``ENDED`` or ``STRANDED``."""
    values: Floats
    """V(task, state)."""
    completions: Floats
    """C(task, state, the child that is picked)."""

    def locate(self, states: Ints) -> Ints:
        """The index of each state, or -1."""
        return self.states.find(states)


@dataclass(eq=False, repr=False)
class TimedTable(TaskTable):
    """The table of a root that is planned by the steps left. Its own arrays are for the whole ``horizon``."""

    horizon: int
    schedule: Sequence[Ints]
    """The picks with 1, 2, ... steps left. The last also hold for any more."""
    holds_for: Ints
    """The most steps left for which each state is planned."""
