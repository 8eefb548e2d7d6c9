"""Trains a value network for a given time, by TD(lambda) on episodes that are drawn from the circuit."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from factored_abs.arrays import Floats, Ints
from factored_abs.jit import CORES, in_parts
from factored_abs.limits import checkpoint, clock
from factored_abs.model.mdp import Model
from factored_abs.policies.circuits.acting import ENDLESS, Network, play, workspace
from factored_abs.policies.circuits.network import NetworkPolicy
from factored_abs.policies.circuits.perceptron import Perceptron
from factored_abs.policies.circuits.step import Singles, Step
from factored_abs.symbolic.starts import sample_starts

_DEPTH, _HIDDEN = 4, (32, 16)
_FEW_INPUTS, _LOW_COST = 400, 1.5e4
"""Past either, the inputs cover fewer steps, since more episodes then help more than a further step."""
_MOST_INPUTS = 1100
_MOST_DISCOUNT, _MOST_STEPS, _TRACE = 0.96, 200, 0.6
_RATE, _BATCH, _USES, _MEMORY = 0.005, 256, 3, 20_000
"""Adam's step size, the samples in one step, how often each is used, and how many are kept."""
_NOISE = 3.0
"""On the actions' values, in units of the network's error."""
_STARTS = 1024
_LEAST_RANGE = 1e-20
"""Of the reward. The weights, in single precision, grow with its inverse."""
_ROUND = 1280
"""The steps that are played with the same weights."""
_MOST_COST, _NANOSECONDS_AT_ONCE = 2e5, 4e7
"""Of one step of training, and between two looks at the clock."""


class _Episodes(NamedTuple):
    """See ``play``."""

    inputs: Singles
    surprises: Singles
    figures: Floats


class Trainer:
    """In each round, one core fits the network to the last episodes while the others play new ones."""

    def __init__(self, policy: NetworkPolicy, steps: int) -> None:
        self._policy, self._steps = policy, min(max(steps, 2), _MOST_STEPS)
        self._horizon = self._steps if policy.model.horizon == self._steps else ENDLESS
        self._rng, widths = np.random.default_rng(0), policy.widths
        self._starts = policy.marginals(sample_starts(policy.model, _STARTS, self._rng))
        self._perceptron = Perceptron(widths, self._rng)
        self._centres, self._scales = np.zeros(widths[0], np.float32), np.full(widths[0], 2, np.float32)
        self._inputs, self._factors = (np.zeros((_MEMORY, widths[i]), np.float32) for i in (0, -1))
        self._targets, self._seen = np.zeros(_MEMORY, np.float32), 0
        self._unit, self._baseline, self._widest = 1.0, 0.0, 0.0
        """Of the outputs; the mean reward, which is taken off each; and the farthest that one was from it."""
        self.error = policy.step.penalty
        """The standard deviation of the temporal differences, less the luck."""

    @classmethod
    def of(cls, written: Model, step: Step, steps: int) -> Trainer | None:
        """``step`` is lifted to ``written``. None if training would be too slow, or would overflow."""
        if step.penalty < _LEAST_RANGE:
            return None
        discount = min(float(written.discount), _MOST_DISCOUNT)
        policy = NetworkPolicy(written, step, _DEPTH, np.array(_HIDDEN), np.empty(0, np.float32), discount)
        while policy.depth > 1 and (policy.widths[0] > _FEW_INPUTS or policy.cost > _LOW_COST):
            policy = replace(policy, depth=policy.depth - 1)
        return cls(policy, steps) if policy.widths[0] <= _MOST_INPUTS and policy.cost <= _MOST_COST else None

    @property
    def policy(self) -> NetworkPolicy:
        """As it stands. Later training does not change it."""
        return replace(self._policy, weights=self._weights())

    def also_start_at(self, states: Ints) -> None:
        """Begin a third of the episodes there, so that it meets rewards that random actions never reach."""
        if len(states):
            chosen = self._policy.marginals(self._rng.choice(states, _STARTS // 2))
            self._starts = np.concatenate([self._starts[:_STARTS], chosen])

    def train(self, seconds: float, episodes: int) -> NetworkPolicy:
        """The policy after more training, at a rate that falls to 0 as the time or the episodes run out."""
        cost, network = self._steps * self._policy.cost, self.policy.network
        batch = math.ceil(min(_ROUND / self._steps, _NANOSECONDS_AT_ONCE / cost, (1 + episodes) / 32))
        played = self._round(network, batch, lambda: None)  # Loading the kernel is not training.
        began = clock.now()
        for done in range(0, episodes, batch):
            if (spent := max(done / episodes, (clock.now() - began) / seconds)) >= 1:
                break
            checkpoint("learning values")
            learn = partial(self._learn, played, _RATE * (1 - spent))
            played = self._round(network._replace(weights=self._weights()), batch, learn)
        return self.policy

    def _weights(self) -> Singles:
        return self._perceptron.packed(self._centres, self._scales, self._unit)

    def _round(self, network: Network, episodes: int, learn: Callable[[], None]) -> _Episodes:
        """Play the episodes while ``learn`` runs. A core takes the next job when it is free."""
        circuit, shape, noise = self._policy.step.circuit, (episodes, self._steps), _NOISE * self.error
        inputs, surprises = (
            np.empty((*shape, n), np.float32) for n in (network.widths[0], len(circuit.following))
        )
        played, starts = (
            _Episodes(inputs, surprises, np.empty((*shape, 4))),
            self._rng.choice(self._starts, episodes),
        )

        def act(rows: slice, seed: int) -> None:
            space = workspace(circuit, network)
            space.random[0] = seed
            written = played.inputs[rows], played.surprises[rows], played.figures[rows]
            play(circuit, network, space, self._horizon, noise, starts[rows], *written)

        stride = math.ceil(episodes / 3 / CORES)
        parts = [slice(first, first + stride) for first in range(0, episodes, stride)]
        jobs: Iterator[Callable[[], None]] = iter(
            [learn, *(partial(act, rows, int(self._rng.integers(1 << 62))) for rows in parts)]
        )
        in_parts(lambda *_: [job() for job in jobs], CORES, episodes * self._steps * self._policy.cost)
        return played

    def _learn(self, played: _Episodes, rate: float) -> None:
        count = self._remember(played)
        kept = min(self._seen, _MEMORY)
        unit = float(self._targets[:kept].std(dtype=float)) or self._unit
        self._perceptron.rescale(self._unit / unit)
        self._unit = unit
        for rows in self._rng.integers(kept, size=(math.ceil(_USES * count / _BATCH), _BATCH)):
            inputs, factors = self._inputs.take(rows, axis=0), self._factors.take(rows, axis=0)
            self._perceptron.descend(inputs, factors, self._targets[rows] / unit, rate)

    def _remember(self, played: _Episodes) -> int:
        """Store the lambda-return of each afterstate but the last. It returns their number."""
        inputs, surprises = (own[:, :-1].reshape(-1, own.shape[2]) for own in played[:2])
        rewards, bests, values, lucks = np.moveaxis(played.figures, 2, 0)
        if not self._seen:
            paid = slice(len(self._scales) - self._policy.depth + 1, None)
            self._centres[:], self._baseline = inputs.mean(axis=0), rewards.mean()
            spread = inputs[:, paid].std(axis=0, dtype=float)
            self._scales[paid] = 1 / np.maximum(spread, self._policy.step.penalty / 50)
        self._baseline += 0.1 * (rewards.mean() - self._baseline)
        self._widest = max(self._widest, np.abs(rewards - self._baseline).max())
        expected = (values + lucks)[:, :-1]
        errors = bests[:, 1:] - self._baseline - expected
        self.error = float(errors.std()) + 1e-6 * self._policy.step.penalty
        for step in reversed(range(self._steps - 2)):
            errors[:, step] += self._policy.discount * _TRACE * errors[:, step + 1]
        rows, most = np.arange(self._seen, self._seen + len(inputs)) % _MEMORY, self._widest * self._steps
        self._inputs[rows] = (inputs - self._centres) * self._scales
        self._factors[rows, 0], self._factors[rows, 1 : 1 + surprises.shape[1]] = 1, surprises
        self._targets[rows] = np.clip(expected + errors, -most, most).ravel()
        self._seen += len(rows)
        return len(rows)
