"""Solves and simulates a plain table, with the policies and the results that factored models have."""

from __future__ import annotations

import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from factored_abs.arrays import Bools, Floats, Ints
from factored_abs.errors import InputError
from factored_abs.explicit import segments
from factored_abs.explicit.mdp import ExplicitMDP
from factored_abs.model.build import ZERO
from factored_abs.model.mdp import Model, Starts
from factored_abs.policies.policy import Controller, Policy
from factored_abs.policies.simulation import Moment, Simulation, Simulator
from factored_abs.policies.table import TablePolicy
from factored_abs.reductions.reduction import Reduction
from factored_abs.solvers.dp.dispatch import optimise
from factored_abs.solvers.dp.optimum import Optimum
from factored_abs.solvers.solution import Solution


def table_model(mdp: ExplicitMDP) -> Model:
    """What policies and reports ask of a model: names, a horizon and a discount. It has no dynamics."""
    (state,), (action,) = mdp.states.variables, mdp.action_variables
    starts = Starts((state,), {state: int(mdp.starts[0])} if len(mdp.starts) == 1 else {})
    ranges = {state: range(mdp.size), action: range(len(mdp.joint_actions))}
    return Model("table", {state: state}, (action,), ZERO, starts, mdp.horizon, mdp.discount, ranges=ranges)


@dataclass(frozen=True, eq=False)
class TableSolution(Solution):
    """A solution that also gives arrays, with an entry for each state."""

    optimum: Optimum

    @property
    def values(self) -> Floats:
        """With the whole horizon to go."""
        return self.optimum.values

    def actions(self, steps_left: int | None = None) -> Ints:
        """The best action of each state, or -1 where it is terminal."""
        return np.append(self.optimum.mdp.actions, -1)[self.optimum.choices(steps_left)]

    @cached_property
    def run(self) -> tuple[Moment, ...]:
        return _TableSimulator(self.optimum.mdp, self.policy).sample_run(seed=0)


def solve_table(mdp: ExplicitMDP) -> TableSolution:
    began, model, optimum = time.perf_counter(), table_model(mdp), optimise(mdp)
    policy = TablePolicy.of(Reduction(model, model), mdp, optimum.picks)
    acts = len(mdp.starts) == 1 and optimum.choices()[mdp.starts[0]] >= 0
    return TableSolution(
        value=optimum.value,
        error=optimum.error,
        policy=policy,
        action=policy.action() if acts else None,
        states=mdp.size,
        choices=len(mdp.rewards),
        counted=(),
        method=optimum.method,
        seconds=time.perf_counter() - began,
        optimum=optimum,
    )


def simulate_table(mdp: ExplicitMDP, policy: object, episodes: int, seed: int) -> Simulation:
    """The policy is one found for this table, an action for each state, or "random"."""
    if isinstance(policy, Policy):
        if policy.model.origin.domain or [*policy.model.ranges.values()] != [
            *table_model(mdp).ranges.values()
        ]:
            raise InputError("the policy was found for another model than this table")
        return _TableSimulator(mdp, policy).simulate(episodes, seed)
    if isinstance(policy, str) and policy == "random":
        chosen = _Rule(table_model(mdp), lambda states, rng: _any_action(mdp, states, rng))
        return _TableSimulator(mdp, chosen).simulate(episodes, seed, policy)
    actions = _action_array(policy, mdp.size)  # type: ignore[arg-type]
    chosen = _Rule(table_model(mdp), lambda states, rng: actions[states])
    return _TableSimulator(mdp, chosen).simulate(episodes, seed)


def _any_action(mdp: ExplicitMDP, states: Ints, rng: np.random.Generator) -> Ints:
    return mdp.actions[rng.integers(mdp.offsets[states], mdp.offsets[states + 1])]


def _action_array(policy: ArrayLike, size: int) -> Ints:
    actions = np.asarray(policy)
    if actions.shape != (size,) or actions.dtype.kind not in "iu":
        raise InputError(f"a policy for this table is a solver's, 'random', or an array of {size:,} actions")
    return actions.astype(np.int64)


@dataclass(frozen=True, eq=False)
class _Rule(Policy):
    model: Model
    choose: Callable[[Ints, np.random.Generator], Ints]

    def controller(self, episodes: int, rng: np.random.Generator) -> Controller:
        return lambda running, states, steps_left: self.choose(states, rng)


class _TableSimulator(Simulator):
    """A step pays the mean reward of its choice, which is all that a table keeps."""

    def __init__(self, mdp: ExplicitMDP, policy: Policy) -> None:
        super().__init__(table_model(mdp), policy)
        self._mdp, self._matrix, self._ended = mdp, mdp.matrix(), np.diff(mdp.offsets) == 0
        self._matrix.eliminate_zeros()
        self._sums = np.append(0, np.cumsum(self._matrix.data))
        self._choices = np.full((mdp.size, len(mdp.joint_actions) + 1), -1, np.int32)
        self._choices[segments.owners(mdp.offsets), mdp.actions] = np.arange(len(mdp.actions))

    def _starts(self, size: int, rng: np.random.Generator) -> tuple[Ints, Ints]:
        states = rng.choice(self._mdp.starts, size, p=self._mdp.start_weights).astype(np.int64)
        running = np.flatnonzero(~self._ended[states])
        return running, states[running, None]

    def _step(self, states: Ints, actions: Ints, rng: np.random.Generator) -> tuple[Ints, Floats, Bools]:
        # An action out of range lands in the last column, which has no choices.
        choices = self._choices[states[:, 0], actions[:, 0].clip(-1, self._choices.shape[1] - 1)]
        if choices[worst := choices.argmin()] < 0:
            raise InputError(f"the action {actions[worst, 0]} is not legal in the state {states[worst, 0]}")
        first, last = self._matrix.indptr[choices], self._matrix.indptr[choices + 1]
        points = rng.uniform(self._sums[first], self._sums[last])
        following = self._matrix.indices[(self._sums.searchsorted(points, "right") - 1).clip(first, last - 1)]
        return following[:, None].astype(np.int64), self._mdp.rewards[choices], self._ended[following]
