"""An MDP with every transition written out, which is what the explicit formats hold.

These formats want a choice in every state, so a state that has ended stays where it is, at no reward.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from factored_abs.abstraction.dynamics.intervals import IntervalMDP
from factored_abs.arrays import Bools, Floats, Ints
from factored_abs.explicit import segments
from factored_abs.explicit.mdp import ExplicitMDP
from factored_abs.limits import reserve

_NOBODY_ACTS = "none"
_LONGEST_EPISODE = 10**9


class Run(NamedTuple):
    """Where episodes start, and how their rewards count."""

    starts: Ints
    start_weights: Floats
    horizon: int | None
    discount: float


@dataclass(frozen=True, eq=False)
class Listing:
    """State s has the choices ``offsets[s]:offsets[s + 1]``, and choice c ``branches[c]:branches[c + 1]``."""

    offsets: Ints
    actions: Ints
    """For each choice, a place in ``names``. The last name is that of a step in which nobody acts."""
    names: Sequence[str]
    rewards: Mapping[str, Floats]
    branches: Ints
    targets: Ints
    probabilities: Floats
    """A row for each branch: its probability, or its lowest and its highest."""
    ended: Bools
    starts: Ints
    start_weights: Floats
    horizon: int | None
    discount: float

    @classmethod
    def of(cls, mdp: ExplicitMDP, names: Sequence[str]) -> Self:
        matrix = mdp.matrix()
        reserve(40 * matrix.nnz, f"writing out {matrix.nnz:,} transitions")
        matrix.eliminate_zeros()
        matrix.sort_indices()
        branches = matrix.indptr.astype(np.int64), matrix.indices, matrix.data[:, None]
        return cls._of(mdp, names, {"reward": mdp.rewards}, branches, mdp)

    @classmethod
    def of_intervals(cls, mdp: IntervalMDP, names: Sequence[str], run: ExplicitMDP | Run) -> Self:
        """``run`` gives the starts. An action that some state of its block lacks gets a penalty."""
        low, high = mdp.lowest_rewards, mdp.highest_rewards
        low = np.where(mdp.common, low, penalty(np.append(low, high), run.horizon, run.discount))
        order = np.lexsort((mdp.targets, segments.owners(mdp.branches)))
        limits = np.column_stack([mdp.lowest_probabilities, mdp.highest_probabilities])[order].clip(0, 1)
        branches = mdp.branches, mdp.targets[order], limits
        return cls._of(mdp, names, {"lower": low, "upper": high}, branches, run)

    @classmethod
    def _of(
        cls,
        mdp: ExplicitMDP | IntervalMDP,
        names: Sequence[str],
        rewards: Mapping[str, Floats],
        branches: tuple[Ints, Ints, Floats],
        run: ExplicitMDP | Run,
    ) -> Self:
        """Adds the loops of the states that have ended. ``run`` has the starts, horizon and discount."""
        (ends, targets, probabilities), ended = branches, np.diff(mdp.offsets) == 0
        places = mdp.offsets[:-1][ended]
        return cls(
            segments.offsets_of(np.maximum(np.diff(mdp.offsets), 1)),
            np.insert(mdp.actions, places, len(names)),
            [*names, _NOBODY_ACTS],
            {name: np.insert(amounts, places, 0.0) for name, amounts in rewards.items()},
            segments.offsets_of(np.insert(np.diff(ends), places, 1)),
            np.insert(targets, ends[places], np.flatnonzero(ended)),
            np.insert(probabilities, ends[places], 1.0, axis=0),
            ended,
            run.starts,
            run.start_weights,
            run.horizon,
            run.discount,
        )

    @property
    def size(self) -> int:
        return len(self.offsets) - 1

    @property
    def has_intervals(self) -> bool:
        return bool(self.probabilities.shape[1] == 2)

    def with_drawn_start(self) -> Self:
        """With one more state, the only start, whose one step draws among the former starts."""
        order = self.starts.argsort()
        return replace(
            self.with_state(self.starts[order], self.start_weights[order], ended=False),
            starts=np.array([self.size]),
            start_weights=np.ones(1),
            horizon=None if self.horizon is None else self.horizon + 1,
        )

    def with_discount_as_probability(self) -> Self:
        """The same values, undiscounted: each step ends the episode with probability 1 - discount."""
        ends = self.branches[1:]
        leaking = replace(
            self,
            branches=self.branches + np.arange(len(self.branches)),
            targets=np.insert(self.targets, ends, self.size),
            probabilities=np.insert(self.discount * self.probabilities, ends, 1 - self.discount, axis=0),
            discount=1.0,
        )
        return leaking.with_state(np.array([self.size]), np.ones(1), ended=True)

    def with_state(self, targets: Ints, probabilities: Floats, *, ended: bool, reward: float = 0.0) -> Self:
        """With one more state, which has one choice."""
        return replace(
            self,
            offsets=np.append(self.offsets, len(self.actions) + 1),
            actions=np.append(self.actions, len(self.names) - 1),
            rewards={name: np.append(rewards, reward) for name, rewards in self.rewards.items()},
            branches=np.append(self.branches, len(self.targets) + len(targets)),
            targets=np.append(self.targets, targets),
            probabilities=np.vstack(
                [self.probabilities, probabilities[:, None].repeat(self.probabilities.shape[1], axis=1)]
            ),
            ended=np.append(self.ended, ended),
        )


def penalty(rewards: Floats, horizon: int | None, discount: float) -> float:
    """A reward so low that no episode makes up for it."""
    steps = horizon or (1 / (1 - discount) if discount < 1 else _LONGEST_EPISODE)
    return -float(np.ceil(2 * steps * np.abs(rewards).max(initial=0)) + 1)
