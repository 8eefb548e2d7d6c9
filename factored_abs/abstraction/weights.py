"""How much each state counts within its block, in the weighted and the projected family."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from inspect import signature
from numbers import Real
from typing import Any

import numpy as np

from factored_abs.abstraction.aggregation import Weighting
from factored_abs.abstraction.ground import Ground
from factored_abs.arrays import Floats, Ints
from factored_abs.errors import InputError
from factored_abs.explicit import segments
from factored_abs.limits import progress
from factored_abs.model.expr import Expr
from factored_abs.model.fingerprint import fingerprint
from factored_abs.model.naming import named_state
from factored_abs.policies.evaluation.simulation import Simulator
from factored_abs.policies.function import FunctionPolicy
from factored_abs.policies.policy import Controller, Policy
from factored_abs.reductions.reduction import Reduction
from factored_abs.symbolic.starts import sample_starts

EPISODES = 10_000
_MOST_STEPS, _NEGLIGIBLE = 10_000, 1e-12


def by_expression(expression: Expr) -> Weighting:
    return lambda ground: ground.evaluate([expression])[:, 0]


def by_function(function: Callable[..., Any]) -> Weighting:
    """A function of the named state. One that gives an action, and not a number, is a policy."""

    def weighting(ground: Ground) -> Floats:
        written = ground.written
        start = named_state(written, sample_starts(written, 1, np.random.default_rng(0))[0])
        start |= named_state(ground.model, ground.mdp.states.values(ground.mdp.starts[:1])[0])
        first = {} if "steps_left" in signature(function).parameters else function(start)
        if isinstance(first, Mapping):
            return sampled_occupancy(FunctionPolicy(written, function))(ground)
        if not isinstance(first, Real | np.bool_):
            raise InputError(
                f"the function that gives the weights must return a number or an action, not {first!r}"
            )
        return np.fromiter(map(function, ground.named_states()), np.float64, ground.mdp.size)

    return weighting


def optimal_occupancy(ground: Ground) -> Floats:
    def shares(steps_left: int | None) -> Floats:
        choices = ground.optimum.choices(steps_left)
        return np.bincount(choices[choices >= 0], minlength=len(ground.mdp.actions)).astype(np.float64)

    return _occupancy(ground, shares)


def random_occupancy(ground: Ground) -> Floats:
    """Of the policy that picks uniformly among the legal actions of the pruned model."""
    counts = np.diff(ground.mdp.offsets)
    shares = 1 / np.repeat(counts, counts)
    return _occupancy(ground, lambda steps_left: shares)


def sampled_occupancy(policy: Policy) -> Weighting:
    """Of any policy, over seeded episodes. It may read what pruning dropped, so it has to be run."""

    def weighting(ground: Ground) -> Floats:
        counter = _Counter(policy.lifted(Reduction.behind(policy.model)), ground)
        if fingerprint(counter.model) != fingerprint(ground.written):
            raise InputError(
                f"the policy that gives the weights was found for another model than '{ground.written.name}'"
            )
        Simulator(ground.written, counter).simulate(EPISODES, seed=0)
        return counter.visits

    return weighting


def _occupancy(ground: Ground, shares: Callable[[int | None], Floats]) -> Floats:
    """The discounted visits to each state, given each choice's probability with so many steps left."""
    mdp, owners = ground.mdp, segments.owners(ground.mdp.offsets)
    forward = mdp.operator.matrix().T
    present = np.bincount(mdp.starts, mdp.start_weights, mdp.size).astype(np.float64)
    visits = np.zeros(mdp.size)
    with progress("finding the occupancy", mdp.horizon) as advance:
        for time in range(mdp.horizon or _MOST_STEPS):
            visits += present
            flows = present[owners] * shares(mdp.horizon and mdp.horizon - time)
            present = mdp.discount * (forward @ np.bincount(mdp.rows, flows, forward.shape[1]))
            if present.sum() < _NEGLIGIBLE:
                break
            advance(1)
    return visits


class _Counter(Policy):
    """Acts as another policy does, and counts its discounted visits until it leaves the listed states."""

    def __init__(self, policy: Policy, ground: Ground) -> None:
        self.model, self._policy, self._ground = policy.model, policy, ground
        self.visits = np.zeros(ground.mdp.size)

    @property
    def finished(self) -> Expr:
        return self._policy.finished

    def controller(self, episodes: int, rng: np.random.Generator) -> Controller:
        control, weights, mdp = self._policy.controller(episodes, rng), np.ones(episodes), self._ground.mdp

        def count(running: Ints, states: Ints, steps_left: int | None) -> Ints:
            indices = self._ground.index.find(states)
            weights[running] *= (indices >= 0) & (mdp.offsets[indices] < mdp.offsets[indices + 1])
            np.add.at(self.visits, indices, weights[running])
            weights[running] *= mdp.discount
            return control(running, states, steps_left)

        return count
