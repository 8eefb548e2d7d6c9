"""The optimal total reward over a finite horizon."""

from __future__ import annotations

from factored_abs.arrays import Floats, Ints
from factored_abs.dp.backup import backup
from factored_abs.dp.induction import backward_induction
from factored_abs.dp.optimum import Optimum
from factored_abs.explicit.mdp import ExplicitMDP


def solve(mdp: ExplicitMDP) -> Optimum:
    horizon = mdp.horizon
    assert horizon is not None

    def step(values: Floats, steps_left: int) -> tuple[Floats, Ints]:
        # States are numbered by distance from the starts, so those that can occur so early come first.
        return backup(mdp, values, None if mdp.layers is None else int(mdp.layers[horizon - steps_left]))

    return Optimum(mdp, *backward_induction(step, mdp.size, horizon), 0.0, "backward induction")
