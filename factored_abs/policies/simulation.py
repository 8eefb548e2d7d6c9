"""Runs a policy in the model as written, with all episodes of a batch side by side."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import count, islice
from typing import NamedTuple

import numpy as np

from factored_abs.arrays import Bools, Floats, Ints
from factored_abs.errors import InputError, LimitError
from factored_abs.explicit.evaluator import Evaluator
from factored_abs.explicit.sampler import Sampler
from factored_abs.limits import progress, reserve
from factored_abs.model import build
from factored_abs.model.mdp import Model, Rule
from factored_abs.model.naming import named_action, named_state
from factored_abs.model.values import Value
from factored_abs.options import option
from factored_abs.policies.policy import Policy
from factored_abs.result import Result
from factored_abs.symbolic.starts import sample_starts

MOST_STEPS = 1_000_000
"""Of an episode with no horizon."""
QUIET_STEPS = 10_000
"""With no horizon and no discount, episodes are left once none has been paid for this long."""
_NEGLIGIBLE_WEIGHT = 1e-12
_VALUES_AT_ONCE = 1 << 17
_STEPS_SHOWN = 40


class Moment(NamedTuple):
    """One step of one episode."""

    state: dict[str, Value]
    action: dict[str, Value]
    reward: float


@dataclass(frozen=True, eq=False)
class Simulation(Result):
    """The discounted return of each episode. ``unfinished`` counts those left while paying nothing."""

    model: Model
    policy: str
    returns: Floats
    steps: int
    unfinished: int
    run: tuple[Moment, ...]

    verb = "simulate"

    @property
    def mean(self) -> float:
        return float(self.returns.mean())

    @property
    def stderr(self) -> float:
        """The standard error of the mean; zero for one episode."""
        episodes = len(self.returns)
        return float(self.returns.std(ddof=1)) / math.sqrt(episodes) if episodes > 1 else 0.0


class _Steps(NamedTuple):
    episodes: Ints
    states: Ints
    actions: Ints
    rewards: Floats


class Simulator:
    def __init__(self, model: Model, policy: Policy) -> None:
        # The policy may come from another load of the same files, with variables of its own.
        renamed = build.Substitution(dict(zip(policy.model.variables, model.variables, strict=True)))
        self.model = replace(model, terminations=(*model.terminations, Rule(renamed(policy.finished))))
        self._policy, self._sampler = policy, Sampler(self.model)
        self._status = Evaluator(model.variables, [self.model.terminal])

    def simulate(self, episodes: int, seed: int, name: str = "") -> Simulation:
        if episodes < 1:
            raise InputError(f"the number of episodes must be at least 1, not {episodes}")
        if seed < 0:
            raise InputError(f"the seed must be at least 0, not {seed}")
        reserve(16 * episodes, f"{episodes:,} episodes")
        rng = np.random.default_rng(seed)
        returns, steps, unfinished = np.zeros(episodes), 0, 0
        batch = max(256, _VALUES_AT_ONCE // (1 + len(self.model.variables) + len(self.model.actions)))
        with progress("simulating", episodes) as advance:
            for first in range(0, episodes, batch):
                totals, last_paid = returns[first : first + batch], 0
                for time, step in enumerate(self._episodes(len(totals), rng)):
                    totals[step.episodes] += self.model.discount**time * step.rewards
                    steps += len(step.episodes)
                    last_paid = time if step.rewards.any() else last_paid
                    if self._steps_allowed() is None and time - last_paid >= QUIET_STEPS:
                        unfinished += len(step.episodes)
                        break
                    advance(0)
                advance(len(totals))
        return Simulation(self.model, name, returns, steps, unfinished, self.sample_run(seed))

    def sample_run(self, seed: int) -> tuple[Moment, ...]:
        steps = islice(self._episodes(1, np.random.default_rng(seed)), _STEPS_SHOWN)
        return tuple(
            Moment(named_state(self.model, state), named_action(self.model, action), float(reward))
            for _, (state,), (action,), (reward,) in steps
        )

    def _steps_allowed(self) -> int | None:
        discount = self.model.discount
        if self.model.horizon is not None or discount == 1:
            return self.model.horizon
        return math.ceil(math.log(_NEGLIGIBLE_WEIGHT, discount)) if discount else 1

    def _starts(self, size: int, rng: np.random.Generator) -> tuple[Ints, Ints]:
        """The episodes whose starts are not terminal, and those starts."""
        states = sample_starts(self.model, size, rng)
        running = np.flatnonzero(self._status(states)[:, 0] == 0)
        return running, states[running]

    def _step(self, states: Ints, actions: Ints, rng: np.random.Generator) -> tuple[Ints, Floats, Bools]:
        return self._sampler.step(states, actions, rng)

    def _episodes(self, size: int, rng: np.random.Generator) -> Iterator[_Steps]:
        horizon, control = self.model.horizon, self._policy.controller(size, rng)
        running, states = self._starts(size, rng)
        for time in islice(count(), self._steps_allowed()):
            if not len(running):
                return
            if horizon is None and time == MOST_STEPS:
                raise LimitError(
                    f"an episode is still running after {time:,} steps; give {option('horizon')}"
                )
            actions = control(running, states, None if horizon is None else horizon - time)
            following, rewards, ended = self._step(states, actions, rng)
            yield _Steps(running, states, actions, rewards)
            running, states = (running[~ended], following[~ended]) if ended.any() else (running, following)
