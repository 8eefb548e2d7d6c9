"""Policies on the circuit of a step, as candidates. The race chooses their kind, shape and effort."""

from __future__ import annotations

import math
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from factored_abs.arrays import Ints
from factored_abs.limits import clock
from factored_abs.model.mdp import Model
from factored_abs.policies.circuits.acting import Rollouts
from factored_abs.policies.circuits.lookahead import MeanFieldPolicy
from factored_abs.policies.circuits.network import NetworkPolicy
from factored_abs.policies.circuits.planning import Search
from factored_abs.policies.circuits.propagation import NEGLIGIBLE
from factored_abs.policies.circuits.step import Step, compile_step
from factored_abs.policies.circuits.training import Trainer
from factored_abs.policies.policy import Controller, Policy
from factored_abs.projection.extremes import confined
from factored_abs.reductions.reduction import Reduction
from factored_abs.solvers.anytime.racing import PolicyRace


class Rung(NamedTuple):
    """A mean-field lookahead. See ``Search`` for ``run`` and ``margin``."""

    depth: int
    taper: float
    """A discount beside the model's, since the marginals of later steps are less exact."""
    run: int = 16
    margin: float = NEGLIGIBLE
    cost: float = 1.6e5
    """Of one decision, roughly in nanoseconds."""


_LEARNING = Rung(0, 0)
"""Stands for more training of the value network."""
_FIRST = (_LEARNING, Rung(10, 0.85), Rung(6, 0.88, run=1, margin=0.055, cost=3e5), Rung(20, 0.97))
_ROLLOUTS = Rollouts(actions=4, samples=4, steps=4, margin=1.25)
"""Its margin is in units of the network's error."""
_MOST_COST = 4e6
_MORE_COST = 3
_STILL_TO_LEARN = 0.4
"""More training is expected to add this share of what it has gained, over the square of its turns so far."""
_FEWEST_EPISODES = 8
"""A rung's time must allow for these."""


class Ladder:
    """Tries each kind cheaply, and then spends more and more on the best, until that twice fails to help."""

    def __init__(
        self, reduction: Reduction, steps: int, rungs: int, episodes: int, shaped: Model | None = None
    ) -> None:
        """It enters at most ``rungs`` policies, and each is trained on at most ``episodes`` more.

        ``shaped`` is the reduced model with another reward, for them to pursue.
        """
        self._reduction, self._model = reduction, shaped or confined(reduction.model)
        self._is_shaped = shaped is not None
        self._steps, self._rungs, self._episodes = steps, rungs, episodes
        self._untried = list(_FIRST)
        self._leads: dict[Rung, float] = {}
        """Over the race's incumbent, of the rungs that can take more effort."""
        self._patience, self._first_seconds, self._turns = 2, 0.0, 0
        self._untrained: float | None = None
        """What the network earned before any training. A shaped ladder does not measure it."""

    @property
    def is_promising(self) -> bool:
        """Whether more training is expected to put the value network ahead."""
        return self._leads.get(_LEARNING, 0) > 0

    def climb(self, race: PolicyRace, seconds: float) -> None:
        """Go on from where the last call stopped, with as many rungs as the time allows."""
        deadline, is_first = clock.now() + seconds, not self._first_seconds
        self._first_seconds = self._first_seconds or seconds
        while self._rungs and self._patience and (self._untried or self._leads) and self._step:
            if (left := deadline - clock.now()) <= seconds / 5:
                return
            self._rungs -= 1
            if is_first and self._network_leads(race):
                # The lookaheads can wait. One of them could beat a half-trained network by luck.
                self._enter(race, _LEARNING, left)
                continue
            if self._untried:
                rung = self._untried.pop(0)
                share = 0.4 if rung is _LEARNING else 0.15  # Learning is slow to start.
                self._enter(race, rung, min(share * self._first_seconds, left))
                continue
            best = max(self._leads, key=self._leads.__getitem__)
            lead = self._leads.pop(best)
            rung = best if best is _LEARNING else best._replace(cost=_MORE_COST * best.cost)
            if not self._enter(race, rung, left) and self._leads.get(rung, lead) <= lead:
                self._patience -= 1

    def _enter(self, race: PolicyRace, rung: Rung, seconds: float) -> bool:
        """Whether it takes over."""
        if rung is _LEARNING:
            return self._learn(race, self._trainer, seconds) if self._trainer else False
        if not (lookahead := self.lookahead(rung, self._affordable(seconds))):
            return False
        has_won = race.challenge(lookahead, "mean-field lookahead", seconds)
        if _MORE_COST * rung.cost <= _MOST_COST:
            self._leads[rung] = race.lead
        if has_won:
            self._shift(race.lead)
        return has_won

    def _learn(self, race: PolicyRace, trainer: Trainer, seconds: float) -> bool:
        """Once every kind has had a turn, a part of the time is kept for rollouts."""
        deadline = clock.now() + seconds
        if race.incumbent and not self._network_leads(race):
            trainer.also_start_at(_visited(race, race.incumbent.policy))
        if self._untrained is None and not self._is_shaped:
            self._untrained = _earned(race, trainer.policy)
        greedy = trainer.train((0.85 if self._untried else 0.72) * seconds, self._episodes)
        self._turns += 1
        # Returns do not show progress on a shaped reward until a goal is reached.
        gained = math.inf if self._untrained is None else max(_earned(race, greedy) - self._untrained, 0)
        for_trials = (
            0.05 * seconds if self._network_leads(race) else max(0.15 * seconds, deadline - clock.now())
        )
        has_won = race.challenge(greedy, "greedy on learned values", for_trials)
        self._leads[_LEARNING] = race.lead + _STILL_TO_LEARN * gained / self._turns**2
        if has_won:
            self._shift(race.lead)
        rolling = replace(greedy, rollouts=_ROLLOUTS._replace(margin=_ROLLOUTS.margin * trainer.error))
        left = deadline - clock.now()
        if not self._untried and self._network_leads(race) and rolling.cost <= self._affordable(left):
            has_won |= race.challenge(rolling, "rollouts on learned values", left)
        return has_won

    def _network_leads(self, race: PolicyRace) -> bool:
        best = race.incumbent and race.incumbent.policy
        return isinstance(best, NetworkPolicy) and best.step is self._step

    def _shift(self, lead: float) -> None:
        """The incumbent has improved by so much."""
        self._leads = {rung: own - lead for rung, own in self._leads.items()}

    def _affordable(self, seconds: float) -> float:
        return min(1e9 * seconds / (_FEWEST_EPISODES * self._steps), _MOST_COST)

    def lookahead(self, rung: Rung, most_cost: float = _MOST_COST) -> MeanFieldPolicy | None:
        """It acts in the original of the reduction. A large model gets less depth, and a huge one None."""
        if not self._step:
            return None
        depth, search = min(rung.depth, self._model.horizon or rung.depth), Search(1, rung.run, rung.margin)
        discount = rung.taper * self._model.discount
        policy = MeanFieldPolicy(self._reduction.original, self._step, depth, discount, search)
        while policy.cost > most_cost:
            if policy.depth <= 2:
                return None
            policy = replace(policy, depth=policy.depth - 1)
        return replace(
            policy, search=search._replace(sweeps=max(1, round(min(rung.cost, most_cost) / policy.cost)))
        )

    @cached_property
    def _step(self) -> Step | None:
        step = None if self._model.table else compile_step(self._model)
        return step and step.lifted(self._reduction)

    @cached_property
    def _trainer(self) -> Trainer | None:
        return Trainer.of(self._reduction.original, self._step, self._steps) if self._step else None


def _earned(race: PolicyRace, policy: Policy) -> float:
    return float(race.watch(policy.controller, 2 * _FEWEST_EPISODES).mean())


def _visited(race: PolicyRace, policy: Policy) -> Ints:
    """The states of a few episodes."""
    seen: list[Ints] = []

    def begin(episodes: int, rng: np.random.Generator) -> Controller:
        control = policy.controller(episodes, rng)

        def act(running: Ints, states: Ints, steps_left: int | None) -> Ints:
            seen.append(states.copy())
            return control(running, states, steps_left)

        return act

    race.watch(begin, 2 * _FEWEST_EPISODES)
    return np.concatenate(seen) if seen else np.empty((0, len(policy.model.variables)), np.int64)
