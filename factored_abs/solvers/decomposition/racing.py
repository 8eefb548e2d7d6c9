"""Keeps the best of the policies tried so far, and a lower bound on its value.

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
from factored_abs.model.values import Value
from factored_abs.policies.baselines import Random
from factored_abs.policies.policy import Controller, Policy
from factored_abs.policies.simulation import Moment, Simulator
from factored_abs.solvers.decomposition.confidence import betting_bound, normal_bound, standard_error
from factored_abs.solvers.decomposition.extremes import confined, return_range
from factored_abs.solvers.solution import start_action

_FEWEST_EPISODES, _MOST_EPISODES = 64, 1 << 20
_MOST_EPISODES_IN_A_DUEL = 1 << 14
_CLEAR_LEAD = 3.0
"""In standard errors."""


class Evidence(Enum):
    """What a lower bound rests on."""

    PROOF = "proof"
    BETTING = "simulation"
    NORMAL = "simulation, normal approximation"


@dataclass(frozen=True, eq=False)
class Champion:
    """A policy, and what fresh episodes say of it."""

    policy: Policy
    name: str
    lower: float
    evidence: Evidence = Evidence.PROOF
    value: float | None = None
    stderr: float | None = None
    episodes: int = 0
    action: dict[str, Value] | None = None
    run: tuple[Moment, ...] = ()


class _Proxy(Policy):
    """Lets one compiled simulator run any controller."""

    def __init__(self, model: Model) -> None:
        self.model = model
        self.begin: Callable[[int, np.random.Generator], Controller] = Random(model).controller
        self.reached_the_end = False

    def controller(self, episodes: int, rng: np.random.Generator) -> Controller:
        control = self.begin(episodes, rng)

        def act(running: Ints, states: Ints, steps_left: int | None) -> Ints:
            self.reached_the_end |= steps_left == 1
            return control(running, states, steps_left)

        return act


class Contest:
    """With no horizon, episodes are cut after ``steps``, and then charged the worst that could follow."""

    def __init__(self, model: Model, steps: int) -> None:
        bounded = confined(model)  # Not pruned: a random policy takes dominated actions too.
        self._floor = return_range(bounded)[0]
        has_floor = self._floor > -math.inf
        cut = model.horizon or (steps if has_floor else 3 * steps)
        # With no floor the bound is approximate anyway, and a discount has left next to nothing by then.
        self._rest = return_range(bounded, cut)[0] if has_floor or model.discount == 1 else 0.0
        self._proxy = _Proxy(model)
        self._simulator = Simulator(replace(model, horizon=cut), self._proxy)
        self._is_certain = model.starts.is_single and not any(node.random for node in model.outputs)
        self._is_certain &= has_floor or model.discount == 1 or model.horizon is not None
        self._seeds = count()
        self._trials: Floats = np.empty(0)
        self._fresh: Floats = np.empty(0)
        self.champion: Champion | None = None

    def watch(self, begin: Callable[[int, np.random.Generator], Controller], episodes: int) -> Floats:
        """The returns of new episodes, over the steps that are simulated."""
        self._proxy.begin, self._proxy.reached_the_end = begin, False
        self._last = self._simulator.simulate(episodes, next(self._seeds))
        return self._last.returns

    def challenge(self, policy: Policy, name: str, seconds: float) -> float:
        """Simulate it beside the champion until one is clearly ahead or time is up. Returns its mean."""
        deadline, trials = clock.now() + seconds, self.watch(policy.controller, _FEWEST_EPISODES)
        while self.champion and len(trials) < _MOST_EPISODES_IN_A_DUEL and clock.now() < deadline:
            error = math.hypot(standard_error(trials), standard_error(self._trials))
            if (
                abs(trials.mean() - self._trials.mean()) >= _CLEAR_LEAD * error
                and len(trials) > _FEWEST_EPISODES
            ):
                break
            if len(self._trials) < len(trials):
                self._trials = np.append(
                    self._trials, self.watch(self.champion.policy.controller, len(trials))
                )
            else:
                trials = np.append(trials, self.watch(policy.controller, len(trials)))
        if self.champion is None or trials.mean() > self._trials.mean():
            action = None if isinstance(policy, Random) else start_action(policy)
            self._assess(Champion(policy, name, self._floor, action=action), np.empty(0), _FEWEST_EPISODES)
            self._trials = trials
        return float(trials.mean())

    def confirm(self, seconds: float) -> None:
        """Tighten the champion's bound with as many more episodes as the time allows."""
        deadline, episodes = clock.now() + seconds, _FEWEST_EPISODES
        while (
            self.champion and not self._is_exact(self.champion.policy) and len(self._fresh) < _MOST_EPISODES
        ):
            began = clock.now()
            self._assess(self.champion, self._fresh, episodes)
            now = clock.now()
            episodes = int(episodes * min(4, (deadline - now) / (now - began + 1e-9) / 2))
            if episodes < _FEWEST_EPISODES:
                return

    def _is_exact(self, policy: Policy) -> bool:
        """Whether all its episodes are the same."""
        return self._is_certain and not isinstance(policy, Random)

    def _assess(self, champion: Champion, earlier: Floats, episodes: int) -> None:
        returns = self.watch(champion.policy.controller, episodes)
        fresh = np.append(earlier, returns + (self._rest if self._proxy.reached_the_end else 0))
        champion = replace(champion, run=self._last.run, episodes=len(fresh))
        if not np.isfinite(fresh).all():
            champion = replace(champion, lower=self._floor, evidence=Evidence.PROOF, value=None, stderr=None)
        else:
            if self._is_exact(champion.policy):
                lower, evidence = float(fresh[0]), Evidence.PROOF
            elif self._floor == -math.inf:
                lower, evidence = normal_bound(fresh), Evidence.NORMAL
            else:
                lower = betting_bound(fresh, self._floor)
                evidence = Evidence.PROOF if lower == self._floor else Evidence.BETTING
            mean, error = float(fresh.mean()), standard_error(fresh)
            champion = replace(champion, lower=lower, evidence=evidence, value=mean, stderr=error)
        self.champion, self._fresh = champion, fresh
