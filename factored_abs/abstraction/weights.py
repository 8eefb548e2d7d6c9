"""How much each state counts within its block, in the weighted and the projected family."""

from __future__ import annotations

from collections.abc import Callable, Mapping

import numpy as np

from factored_abs.abstraction.aggregation import Weighting
from factored_abs.abstraction.ground import Ground
from factored_abs.arrays import Floats, Ints
from factored_abs.errors import InputError
from factored_abs.explicit import segments
from factored_abs.limits import progress
from factored_abs.model.expr import Expr
from factored_abs.model.values import Value
from factored_abs.policies.lifting import StateIndex
from factored_abs.policies.policy import Controller, Policy
from factored_abs.policies.simulation import Simulator

EPISODES = 10_000
_MOST_STEPS, _NEGLIGIBLE = 10_000, 1e-12


def by_expression(expression: Expr) -> Weighting:
    return lambda ground: ground.evaluate([expression])[:, 0]


def by_function(function: Callable[[Mapping[str, Value]], float]) -> Weighting:
    return lambda ground: np.fromiter(map(function, ground.named_states()), np.float64, ground.mdp.size)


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
        if ground.written is None or ground.reduction is None:
            raise InputError(
                "a plain table has no model for a policy to act in; give the weights as an array"
            )
        counter = _Counter(policy, StateIndex.of(ground.reduction, ground.mdp.states))
        Simulator(ground.written, counter).simulate(EPISODES, seed=0)
        return counter.visits

    return weighting


def _occupancy(ground: Ground, shares: Callable[[int | None], Floats]) -> Floats:
    """The discounted number of visits to each state, given each choice's probability with so many steps
    left.
    """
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
    """Acts as another policy does, and counts its discounted visits."""

    def __init__(self, policy: Policy, index: StateIndex) -> None:
        self.model, self._policy, self._index = policy.model, policy, index
        self.visits = np.zeros(len(index.states))

    def controller(self, episodes: int, rng: np.random.Generator) -> Controller:
        control, weight = self._policy.controller(episodes, rng), 1.0

        def count(running: Ints, states: Ints, steps_left: int | None) -> Ints:
            nonlocal weight
            np.add.at(self.visits, self._index(states), weight)
            weight *= self.model.discount
            return control(running, states, steps_left)

        return count
