"""Value iteration on any Bellman operator.

With a horizon it is exact. Without one, an operator that is monotone, and that rises by discount * c when
all values rise by c, has its fixed point between v + k min(d) and v + k max(d), where d is the change that
the last backup made to v and k = discount / (1 - discount). The last backup's policy earns the lower end.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from factored_abs.arrays import Floats, Ints
from factored_abs.dp.induction import backward_induction
from factored_abs.limits import progress

Backup = Callable[[Floats], tuple[Floats, Ints]]
"""From the values of states to those with one more step left, and the picks that attain them."""

_DOING = "solving the abstraction"
_PRECISION = 1e-11
_PATIENCE = 2


def value_iteration(
    backup: Backup, starts: Floats, horizon: int | None, discount: float, most_sweeps: int
) -> tuple[Floats, float, Sequence[Ints]]:
    """The values, the most by which any is off, and the picks with 1, 2, ... steps left.

    It needs a horizon or a discount. ``starts`` has the probability of starting in each state.
    """
    if horizon is not None:
        values, steps = backward_induction(lambda later, _: backup(later), len(starts), horizon, doing=_DOING)
        return values, 0.0, steps
    values, least, stalled = np.zeros(len(starts)), np.inf, 0
    with progress(_DOING) as advance:
        for _ in range(most_sweeps):
            earlier, picks = backup(values)
            change = (earlier - values) * (discount / (1 - discount))
            values, width = earlier, float(np.ptp(change))
            # The width shrinks at every sweep, but in steps once a state's change is a few units of rounding.
            least, stalled = (width, 0) if width < least else (least, stalled + 1)
            # Precision is relative to the starts, since a state that is never entered may have a huge value.
            if width <= _PRECISION * (starts @ np.abs(values)) or stalled * (1 - discount) > _PATIENCE:
                break
            advance(1)
    return values + (change.min() + change.max()) / 2, width / 2, [picks]
