"""Backward induction, which is exact for a finite horizon."""

from __future__ import annotations

import numpy as np

from factored_abs.arrays import Floats, Ints
from factored_abs.explicit.mdp import ExplicitMDP
from factored_abs.limits import progress
from factored_abs.solvers.dp.backup import backup
from factored_abs.solvers.dp.optimum import Optimum


def solve(mdp: ExplicitMDP) -> Optimum:
    assert mdp.horizon is not None
    values = np.zeros(mdp.size)
    smallest = np.min_scalar_type(np.diff(mdp.offsets).max())
    policy: list[Ints] = []
    with progress("solving", mdp.horizon) as advance:
        for steps_taken in reversed(range(mdp.horizon)):
            # States are numbered by distance from the starts, so those that can occur so early come first.
            possible = None if mdp.layers is None else int(mdp.layers[steps_taken])
            earlier, picks = backup(mdp, values, possible)
            picks = picks.astype(smallest)
            policy.append(policy[-1] if policy and _same(policy[-1], picks) else picks)
            if _same(earlier, values):  # A fixed point: more steps change nothing.
                break
            values = earlier
            advance(1)
    return Optimum(mdp, values, policy, 0.0, "backward induction")


def _same(one: Floats | Ints, other: Floats | Ints) -> bool:
    """A sample nearly always shows a difference, which spares a pass over both."""
    return np.array_equal(one[::1021], other[::1021]) and np.array_equal(one, other)
