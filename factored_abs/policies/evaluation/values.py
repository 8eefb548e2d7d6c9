"""What a policy earns: computed from its Markov chain, or simulated where that is too large or it draws."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from contextlib import suppress
from functools import cached_property
from typing import NamedTuple

import numpy as np

from factored_abs.arrays import Floats, Ints
from factored_abs.budget import Budget, OverBudgetError
from factored_abs.errors import InputError
from factored_abs.explicit.stepping.evaluator import Evaluator
from factored_abs.model.mdp import Model
from factored_abs.model.naming import describe
from factored_abs.model.rows import valuation
from factored_abs.policies.evaluation.chain import NoTotalError, PolicyChain, episodic, has_chain
from factored_abs.policies.evaluation.lookahead import RelevantLookahead
from factored_abs.policies.evaluation.simulation import Simulator, standard_error
from factored_abs.policies.lifting import Lifting
from factored_abs.policies.policy import DeterministicPolicy, Policy

"""Starts that leave more open are sampled, not listed."""


class Estimate(NamedTuple):
    """An expected return. The standard error is 0 if it was computed, and not simulated."""

    mean: float
    stderr: float = 0.0

    def plus(self, other: Estimate) -> Estimate:
        """The sum with an independent estimate."""
        return Estimate(self.mean + other.mean, math.hypot(self.stderr, other.stderr))


class ValueFunction(ABC):
    """V and Q in ``model``. A state is an array of one row, and ``None`` steps left are without end."""

    model: Model

    @abstractmethod
    def state_value(self, state: Ints, steps_left: int | None) -> float:
        """Of a state for which ``is_over`` is false."""

    @abstractmethod
    def q_values(self, state: Ints, steps_left: int | None) -> tuple[Ints, Floats]:
        """The legal actions of a state for which ``is_over`` is false, and their Q-values."""

    def state_values(self, states: Ints, steps_left: int | None) -> Floats:
        """Of any number of states, also those that are over."""
        rows, places = np.unique(states, axis=0, return_inverse=True)
        own = [0 if self.is_over(x, steps_left) else self.state_value(x, steps_left) for x in rows[:, None]]
        return np.array(own, np.float64)[places.ravel()]

    def is_over(self, state: Ints, steps_left: int | None) -> bool:
        """Whether no step follows. A state that breaks an invariant or a proved range is an error."""
        model, values = self.model, valuation(self.model.variables, state[0].tolist())
        legal, terminal = self._status(state)[0]
        if not legal or any(v in model.ranges and x not in model.ranges[v] for v, x in values.items()):
            raise InputError(f"the state {describe(values)} cannot be reached from the start")
        return bool(terminal) or steps_left == 0

    def lifted(self, lifting: Lifting) -> ValueFunction:
        return _LiftedValues(self, lifting)

    @cached_property
    def _status(self) -> Evaluator:
        return Evaluator(self.model.variables, [self.model.open_if_real().legal, self.model.terminal])


class _LiftedValues(ValueFunction):
    """The values of the reduced model, by the states and actions of the original."""

    def __init__(self, reduced: ValueFunction, lifting: Lifting) -> None:
        self.model, self._reduced, self._lifting = lifting.reduction.original, reduced, lifting

    def is_over(self, state: Ints, steps_left: int | None) -> bool:
        return self._reduced.is_over(self._lifting.encode_reachable(state), steps_left)

    def state_value(self, state: Ints, steps_left: int | None) -> float:
        return self._reduced.state_value(self._lifting.encode_reachable(state, steps_left), steps_left)

    def q_values(self, state: Ints, steps_left: int | None) -> tuple[Ints, Floats]:
        reduced = self._lifting.encode_reachable(state, steps_left)
        actions, values = self._reduced.q_values(reduced, steps_left)
        return self._lifting.decode(state.repeat(len(actions), axis=0), actions), values


class Evaluation(ValueFunction):
    """The values of a policy. For Q, the policy begins its episode after the given action.

    It lists at most ``effort`` outcomes for an answer, and else simulates so many ``episodes``.
    """

    def __init__(self, model: Model, policy: Policy, *, effort: float = 4e6, episodes: int = 4000) -> None:
        self.model, self._policy = episodic(model.open_if_real(), policy), policy
        self._effort, self._episodes = effort, episodes
        self._chain = None
        if isinstance(policy, DeterministicPolicy) and has_chain(model):
            self._chain = PolicyChain(self.model, policy)
        self._lookahead = self._chain.lookahead if self._chain else RelevantLookahead(self.model)

    def at_start(self) -> Estimate:
        """Over the model's starts and its horizon."""
        try:
            with suppress(OverBudgetError):
                if self._chain and (starts := self._chain.starts()):
                    values = self._chain.values(starts[0], self.model.horizon, self._budget())
                    return Estimate(float(values @ starts[1]))
        except NoTotalError:
            return Estimate(math.nan)
        returns = self._simulator.simulate(self._episodes, seed=0).returns
        return Estimate(float(returns.mean()), standard_error(returns))

    def state_value(self, state: Ints, steps_left: int | None) -> float:
        if self._chain:
            with suppress(OverBudgetError):
                return float(self._chain.values(state, steps_left, self._budget())[0])
        return self._sampled(state, steps_left)

    def q_values(self, state: Ints, steps_left: int | None) -> tuple[Ints, Floats]:
        lookahead, actions, budget = self._lookahead, self._lookahead.legal_actions(state), self._budget()
        if chain := self._chain:

            def later(features: Ints) -> Floats:
                return chain.values(lookahead.states(features, state), steps_left and steps_left - 1, budget)

            with suppress(OverBudgetError):
                return actions, lookahead.q_values(state, actions, later, budget)
        return actions, np.array([self._sampled(state, steps_left, action) for action in actions])

    def _sampled(self, state: Ints, steps_left: int | None, action: Ints | None = None) -> float:
        simulator, rng = self._simulator, np.random.default_rng(0)
        states, first = state.repeat(self._episodes, axis=0), 0.0
        if action is not None:
            states, rewards, _ = simulator.sampler.step(states, np.tile(action, (len(states), 1)), rng)
            first, steps_left = float(rewards.mean()), steps_left and steps_left - 1
        later = float(simulator.run(states, steps_left, rng).returns.mean())
        return later if action is None else first + self.model.discount * later

    def _budget(self) -> Budget:
        return Budget(self._effort, "evaluating a policy")

    @cached_property
    def _simulator(self) -> Simulator:
        return Simulator(self.model, self._policy)
