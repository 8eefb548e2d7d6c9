"""The optimal Q-values at each number of steps left, which the criteria that solve first compare."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from factored_abs.abstraction.criteria.equality import NOISE, reward_noise
from factored_abs.abstraction.dynamics.sets import first_best
from factored_abs.abstraction.ground import Ground
from factored_abs.arrays import Bools, Floats, Ints
from factored_abs.explicit import segments
from factored_abs.explicit.mdp import ExplicitMDP
from factored_abs.limits import progress

_SOLVER_ROUNDING = 1e-14


@dataclass(frozen=True, eq=False)
class Stage:
    """For each choice its optimal value, and how far rounding may have moved that."""

    mdp: ExplicitMDP
    steps_left: int | None
    q_values: Floats
    noise: Floats

    @cached_property
    def optimal(self) -> Bools:
        """Whether each choice ties with its state's best."""
        offsets = self.mdp.offsets
        best = np.repeat(offsets[:-1] + first_best(self.q_values, offsets)[1], np.diff(offsets))
        return self.q_values >= self.q_values[best] - self.noise - self.noise[best]

    @cached_property
    def picks(self) -> Ints:
        """Each state's first optimal choice, counted from its first. Sharing *some* is not transitive."""
        return first_best(self.optimal.astype(np.float64), self.mdp.offsets)[1]

    def picked(self, amounts: Floats) -> Floats:
        """For each state, the amount of its pick, or zero if it has ended."""
        offsets = self.mdp.offsets
        return np.append(amounts, 0.0)[np.where(np.diff(offsets) > 0, offsets[:-1] + self.picks, -1)]


def stages(ground: Ground) -> Iterator[Stage]:
    """With 1, 2, ... steps left. The last also holds for any more, and with no horizon it is the only one."""
    mdp, rounding = ground.mdp, reward_noise(ground.mdp.rewards)
    if mdp.horizon is None:
        yield _stationary(ground)
        return
    values, noise = np.zeros(mdp.size), np.zeros(mdp.size)
    with progress("comparing optimal values", mdp.horizon) as advance:
        for steps_left in range(1, mdp.horizon + 1):
            stage = Stage(mdp, steps_left, mdp.q_values(values), rounding + mdp.discount * mdp.expect(noise))
            yield stage
            later, values, noise = values, stage.picked(stage.q_values), stage.picked(stage.noise)
            if np.array_equal(values, later):
                return
            advance(1)


def reward_range(mdp: ExplicitMDP) -> tuple[float, float]:
    """The lowest reward, and how far the highest lies above it. An ended episode earns zero at each step."""
    rewards = mdp.rewards if np.diff(mdp.offsets).all() else np.append(mdp.rewards, 0.0)
    return float(rewards.min()), float(np.ptp(rewards))


def duration(discount: float, steps: int | None) -> float:
    """The worth of a reward of 1 at each step.

    >>> duration(0.5, 2), duration(0.5, None), duration(1.0, 7)
    (1.5, 2.0, 7)
    """
    if discount == 1:
        return np.inf if steps is None else steps
    return (1 if steps is None else 1 - discount**steps) / (1 - discount)


def choices_in(mdp: ExplicitMDP, states: Ints) -> tuple[Ints, Ints]:
    """The choices of some states, as segments."""
    return segments.spans(mdp.offsets[states], mdp.offsets[states + 1])


def _stationary(ground: Ground) -> Stage:
    mdp, optimum = ground.mdp, ground.optimum
    dead = np.isinf(optimum.values)
    values = np.where(dead, 0.0, optimum.values)
    q_values = np.where(mdp.expect(dead.astype(np.float64)) > 0, -np.inf, mdp.q_values(values))
    noise = NOISE * np.abs(values) + _SOLVER_ROUNDING * np.abs(values).max() + 2 * optimum.error
    return Stage(mdp, None, q_values, reward_noise(mdp.rewards) + mdp.discount * mdp.expect(noise))
