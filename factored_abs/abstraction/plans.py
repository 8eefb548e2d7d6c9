"""What a family decides, in terms of the states and choices of an abstraction's ``mdp``."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from factored_abs.abstraction.tables import reachable_part, restricted
from factored_abs.arrays import Floats, Ints
from factored_abs.dp.dispatch import optimise
from factored_abs.dp.optimum import for_steps_left
from factored_abs.explicit.mdp import ExplicitMDP
from factored_abs.policies.controller import FiniteStateController
from factored_abs.policies.evaluation.timed import values_by_steps_left


@dataclass(frozen=True, eq=False)
class Memoryless:
    """With t steps left each state takes ``lift(steps[t - 1])``, a choice counted from its first."""

    mdp: ExplicitMDP
    steps: Sequence[Ints]
    """The last also holds for any more steps."""
    lift: Callable[[Ints], Ints] = np.asarray

    @cached_property
    def picks(self) -> Sequence[Ints]:
        smallest = np.min_scalar_type(np.diff(self.mdp.offsets).max())
        distinct = {id(step): step for step in self.steps}  # Neighbouring steps often share one array.
        lifted = {key: self.lift(step).astype(smallest) for key, step in distinct.items()}
        return [lifted[id(step)] for step in self.steps]

    @cached_property
    def value(self) -> float:
        """What it truly earns from the starts."""
        from factored_abs.dp.undiscounted import NoFiniteTotalError

        with suppress(NoFiniteTotalError):
            return self.mdp.at_start(deque(self.values(), maxlen=1)[0])
        with suppress(NoFiniteTotalError):  # The fault may lie in a state that the policy never enters.
            return optimise(reachable_part(self._followed)).value
        return -np.inf

    def choose(self, states: Ints, steps_left: int | None) -> Ints:
        picks: Ints = for_steps_left(self.picks, steps_left)
        return self.mdp.offsets[states] + picks[states]

    def acts_as(self, other: Plan) -> bool:
        """Whether the two are plainly one policy, which then needs evaluating only once."""
        if not isinstance(other, Memoryless) or other.mdp is not self.mdp:
            return False
        return len(self.steps) == len(other.steps) and all(map(np.array_equal, self.picks, other.picks))

    def values(self) -> Iterator[Floats]:
        """What each state earns with 0, 1, ... steps left. The last also holds for more, or no horizon."""
        if self.mdp.horizon is None:
            yield optimise(self._followed).values
        else:
            yield from values_by_steps_left(self.mdp, self.picks)

    @property
    def _followed(self) -> ExplicitMDP:
        """With no horizon, the MDP that has only the policy's choices."""
        return restricted(self.mdp, self.choose(np.flatnonzero(np.diff(self.mdp.offsets)), None))


@dataclass(frozen=True, eq=False)
class WithMemory:
    """A finite-state controller over the states and the abstract actions of an abstraction."""

    controller: FiniteStateController
    earns: Memoryless | float
    """Its value, or the same policy in an MDP whose states include the memory."""
    fallback: Memoryless | None = None
    """What acts once the controller has no node. By default it is the robust policy."""

    @property
    def value(self) -> float:
        return self.earns.value if isinstance(self.earns, Memoryless) else self.earns


Plan = Memoryless | WithMemory
