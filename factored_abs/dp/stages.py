"""The optimal values with any number of steps left, in bounded memory."""

from __future__ import annotations

import numpy as np

from factored_abs.arrays import Floats
from factored_abs.dp.backup import backup
from factored_abs.explicit.mdp import ExplicitMDP
from factored_abs.limits import checkpoint

_FEWEST_KEPT = 4


class StageValues:
    """Repeats backward induction from the nearest table that it has kept.

    It keeps evenly spaced tables within ``memory`` bytes, and the last two that were asked for.
    """

    def __init__(self, mdp: ExplicitMDP, memory: int = 1 << 26) -> None:
        self.mdp, size = mdp, mdp.size
        self._most, self._spacing = max(_FEWEST_KEPT, memory // (8 * size + 128)), 1
        self._kept: list[Floats] = [np.zeros(size)]
        """With 0, 1, 2, ... times ``_spacing`` steps left."""
        self._recent: dict[int, Floats] = {}
        self._settled: int | None = None
        """From so many steps on, the values no longer change."""

    def __call__(self, steps_left: int) -> Floats:
        wanted = min(steps_left, self._settled or steps_left)
        place = min(wanted // self._spacing, len(self._kept) - 1)
        known = {place * self._spacing: self._kept[place], **self._recent}
        steps = max(each for each in known if each <= wanted)
        values = known[steps]
        while steps < wanted:
            checkpoint("finding the values")
            later, values, steps = values, backup(self.mdp, values)[0], steps + 1
            self._keep(steps, values)
            if np.array_equal(values, later):
                self._settled = wanted = steps
        if steps not in self._recent:
            self._recent = dict([*self._recent.items(), (steps, values)][-2:])
        return values

    def _keep(self, steps: int, values: Floats) -> None:
        if steps == len(self._kept) * self._spacing:
            self._kept.append(values)
            if len(self._kept) > self._most:
                self._kept, self._spacing = self._kept[::2], 2 * self._spacing
