"""What a policy that depends on the steps left earns in an explicit MDP with a horizon."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np

from factored_abs.arrays import Floats, Ints
from factored_abs.dp.induction import stages
from factored_abs.dp.optimum import for_steps_left
from factored_abs.explicit.mdp import ExplicitMDP


def values_by_steps_left(mdp: ExplicitMDP, picks: Sequence[Ints]) -> Iterator[Floats]:
    """Each state's value with 0, 1, ... steps left. The last also holds for any more.

    With t steps left a state takes the choice ``picks[t - 1]``, counted from its first.
    """
    assert mdp.horizon is not None
    running = np.flatnonzero(np.diff(mdp.offsets))

    def backup(later: Floats, steps_left: int) -> tuple[Floats, Ints]:
        choices = mdp.offsets[running] + for_steps_left(picks, steps_left)[running]
        values, means = np.zeros(mdp.size), mdp.operator.expect(later)[mdp.rows[choices]]
        values[running] = mdp.rewards[choices] + mdp.discount * means
        return values, choices

    yield np.zeros(mdp.size)
    steps = stages(backup, mdp.size, mdp.horizon, stationary_from=len(picks), doing="evaluating a policy")
    yield from (values for values, _ in steps)
