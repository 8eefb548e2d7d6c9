"""Policy racing: keeps the best policy so far, the incumbent, and a lower bound on its value.

Episodes that choose between policies never count towards the bound, which has fresh ones.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from enum import Enum
from itertools import count

import numpy as np

from factored_abs.arrays import Floats, Ints
from factored_abs.limits import clock
from factored_abs.model.mdp import Model
from factored_abs.policies.baselines import Random
from factored_abs.policies.evaluation.simulation import Moment, Simulation, Simulator, standard_error
from factored_abs.policies.policy import Controller, Policy
from factored_abs.projection.extremes import ReturnRange
from factored_abs.solvers.decomposition.confidence import betting_bound

_FEWEST_EPISODES = 64
_CLEAR_LEAD = 3.0
"""In standard errors."""
_NEGLIGIBLE_WEIGHT = 1e-11


class Evidence(Enum):
    """What a lower bound rests on."""

    PROOF = "proof"
    BETTING = "simulation"


@dataclass(frozen=True, eq=False)
class Incumbent:
    """A policy, and what fresh episodes say of it."""

    policy: Policy
    policy_name: str
    lower: float
    evidence: Evidence = Evidence.PROOF
    value: float | None = None
    stderr: float | None = None
    episodes: int = 0
    sample: tuple[Moment, ...] = ()


Begin = Callable[[int, np.random.Generator], Controller]


class _Proxy(Policy):
    """Lets one compiled simulator run any controller, and notes whether an episode took its last step."""

    def __init__(self, model: Model) -> None:
        self.model = model
        self.begin: Begin = Random(model).controller
        self.reached_the_end = False

    def controller(self, episodes: int, rng: np.random.Generator) -> Controller:
        control = self.begin(episodes, rng)

        def act(running: Ints, states: Ints, steps_left: int | None) -> Ints:
            self.reached_the_end |= steps_left == 1
            return control(running, states, steps_left)

        return act


class PolicyRace:
    """With no horizon, policies are compared on ``steps`` steps, and the incumbent is valued on three times
    as many. Its lower bound charges an episode that is cut there the worst that could follow.
    """

    def __init__(self, model: Model, returns: ReturnRange, steps: int, most_episodes: int) -> None:
        self._model, self._returns, self._most_episodes = model, returns, most_episodes
        self._short, self._long = model.horizon or steps, model.horizon or 3 * steps
        self._proxy = _Proxy(model)
        self._simulators: dict[int, Simulator] = {}
        self._is_certain = model.starts.is_single and not any(node.random for node in model.outputs)
        self._seeds = count()
        self._trials, self._fresh, self._was_cut = np.empty(0), np.empty(0), False
        self.incumbent: Incumbent | None = None

    def watch(self, begin: Begin, episodes: int) -> Floats:
        """The returns of new episodes, over the steps on which policies are compared."""
        return self._simulate(begin, episodes, self._short).returns

    def challenge(self, policy: Policy, name: str, seconds: float) -> None:
        """Simulate it beside the incumbent until one is clearly ahead or time is up."""
        deadline, trials = clock.now() + seconds, self.watch(policy.controller, _FEWEST_EPISODES)
        most = max(self._most_episodes // _FEWEST_EPISODES, 4 * _FEWEST_EPISODES)
        while self.incumbent and len(trials) < most and clock.now() < deadline:
            error = math.hypot(standard_error(trials), standard_error(self._trials))
            lead = abs(trials.mean() - self._trials.mean())
            if lead >= _CLEAR_LEAD * error and len(trials) > _FEWEST_EPISODES:
                break
            if len(self._trials) < len(trials):
                more = self.watch(self.incumbent.policy.controller, len(trials))
                self._trials = np.append(self._trials, more)
            else:
                trials = np.append(trials, self.watch(policy.controller, len(trials)))
        if self.incumbent is None or trials.mean() > self._trials.mean():
            self._assess(policy, name, _FEWEST_EPISODES)
            self._trials = trials

    def confirm(self, seconds: float) -> None:
        """Tighten the incumbent's bound with as many more episodes as the time allows."""
        deadline, episodes = clock.now() + seconds, _FEWEST_EPISODES
        while (
            (best := self.incumbent)
            and not self._is_exact(best.policy)
            and best.episodes < self._most_episodes
        ):
            began = clock.now()
            self._assess(best.policy, best.policy_name, episodes)
            now = clock.now()
            episodes = int(episodes * min(4, (deadline - now) / (now - began + 1e-9) / 2))
            if episodes < _FEWEST_EPISODES:
                return

    def _is_exact(self, policy: Policy) -> bool:
        """Whether all its episodes are the same."""
        return self._is_certain and not isinstance(policy, Random)

    def _simulate(self, begin: Begin, episodes: int, steps: int) -> Simulation:
        if steps not in self._simulators:
            self._simulators[steps] = Simulator(replace(self._model, horizon=steps), self._proxy)
        self._proxy.begin, self._proxy.reached_the_end = begin, False
        return self._simulators[steps].simulate(episodes, next(self._seeds))

    def _assess(self, policy: Policy, name: str, episodes: int) -> None:
        """Make it the incumbent, with this many more fresh episodes."""
        model, floor = self._model, self._returns.floor
        simulation = self._simulate(policy.controller, episodes, self._long)
        fresh, was_cut = simulation.returns, self._proxy.reached_the_end
        if self.incumbent and self.incumbent.policy is policy:
            fresh, was_cut = np.append(self._fresh, fresh), was_cut or self._was_cut
        least, most = self._returns.after(self._long) if was_cut else (0.0, 0.0)
        lower, evidence = floor, Evidence.PROOF
        if self._is_exact(policy):
            lower = max(floor, float(fresh[0]) + least)
        elif math.isfinite(floor):  # With no floor, a rare enough loss can hide from any number of episodes.
            lower = betting_bound(fresh + least, floor)
            evidence = Evidence.PROOF if lower == floor else Evidence.BETTING
        is_complete = least == most == 0 or model.discount**self._long <= _NEGLIGIBLE_WEIGHT
        value, stderr = (float(fresh.mean()), standard_error(fresh)) if is_complete else (None, None)
        best = Incumbent(policy, name, lower, evidence, value, stderr, len(fresh), simulation.run)
        self.incumbent, self._fresh, self._was_cut = best, fresh, was_cut
