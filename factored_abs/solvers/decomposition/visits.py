"""The states on which values are fitted: those of epsilon-greedy episodes."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from factored_abs.arrays import Ints
from factored_abs.policies.policy import Controller, Policy
from factored_abs.solvers.decomposition.lookahead import Lookahead

_EXPLORATION = 0.1
_NEARBY_STEPS = 3


class Visits:
    """Keeps the states of every policy so far, since fits on the last one's alone tend to oscillate."""

    def __init__(self, lookahead: Lookahead) -> None:
        self._lookahead = lookahead
        self.by_step: dict[int | None, list[Ints]] = defaultdict(list)

    def exploring(self, policy: Policy, episodes: int, rng: np.random.Generator) -> Controller:
        control, q = policy.controller(episodes, rng), self._lookahead.q
        noise = rng.random(self._lookahead.size, np.float32)

        def act(running: Ints, states: Ints, steps_left: int | None) -> Ints:
            self.by_step[steps_left].append(states)
            actions, explores = control(running, states, steps_left), rng.random(len(states)) < _EXPLORATION
            if explores.any():
                # Random scores give a legal action even where there are too many to list.
                scores = np.roll(noise, rng.integers(len(noise)))
                actions[explores] = q.greedy(states[explores], scores)[0]
            return actions

        return act

    def near(self, steps: int) -> Iterator[Ints]:
        """For each step from the last to the first, the states seen at about that time."""
        seen = list(self.by_step.values())
        for step in reversed(range(steps)):
            now = min(step, len(seen) - 1)
            nearby = seen[max(now - _NEARBY_STEPS, 0) : now + _NEARBY_STEPS + 1]
            yield np.concatenate([batch for batches in nearby for batch in batches])
