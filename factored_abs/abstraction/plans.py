"""What a family decides, as a way to act in the ground MDP, and from there in the model as written."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from factored_abs.abstraction.aggregation import Abstraction
from factored_abs.abstraction.lumping import restricted
from factored_abs.arrays import Floats, Ints
from factored_abs.errors import InputError
from factored_abs.explicit import segments
from factored_abs.explicit.mdp import ExplicitMDP
from factored_abs.explicit.tabular import table_model
from factored_abs.limits import progress
from factored_abs.model.mdp import Model
from factored_abs.policies.lifting import StateIndex
from factored_abs.policies.policy import Controller, Policy, actions_as_written
from factored_abs.policies.table import TablePolicy
from factored_abs.reductions.reduction import Reduction
from factored_abs.solvers.dp.dispatch import optimise
from factored_abs.solvers.dp.optimum import for_steps_left


class Plan(ABC):
    """Acts on the states and choices of an abstraction's ``mdp``, with one number as an episode's memory."""

    @property
    @abstractmethod
    def value(self) -> float:
        """What it truly earns from the starts."""

    @abstractmethod
    def choose(self, memory: Ints, states: Ints, steps_left: int | None) -> Ints: ...

    def begin(self, states: Ints) -> Ints:
        """The memory of episodes that start in these states, or -1 where none can."""
        return np.zeros(len(states), np.int64)

    def remember(self, memory: Ints, choices: Ints, states: Ints) -> Ints:
        """The memory once the choices have led to these states, or -1 where they cannot have."""
        return memory

    def acts_as(self, other: Plan) -> bool:
        """Whether the two are plainly one policy, which then needs evaluating only once."""
        return other is self


@dataclass(frozen=True, eq=False)
class Memoryless(Plan):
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
        from factored_abs.solvers.dp.undiscounted import EndlessError

        try:
            return self.mdp.at_start(deque(self.values(), maxlen=1)[0])
        except EndlessError:
            return -np.inf

    def choose(self, memory: Ints, states: Ints, steps_left: int | None) -> Ints:
        picks: Ints = for_steps_left(self.picks, steps_left)
        return self.mdp.offsets[states] + picks[states]

    def acts_as(self, other: Plan) -> bool:
        if not isinstance(other, Memoryless) or other.mdp is not self.mdp:
            return False
        return len(self.steps) == len(other.steps) and all(map(np.array_equal, self.picks, other.picks))

    def values(self) -> Iterator[Floats]:
        """What each state earns with 0, 1, ... steps left. The last also holds for more, or no horizon."""
        mdp, counts = self.mdp, np.minimum(np.diff(self.mdp.offsets), 1)
        running = np.flatnonzero(counts)
        if mdp.horizon is None:
            chain = restricted(mdp, segments.offsets_of(counts), self.choose(running, running, None))
            yield optimise(chain).values
            return
        values = np.zeros(mdp.size)
        yield values
        with progress("evaluating a policy", mdp.horizon) as advance:
            for steps_left in range(1, mdp.horizon + 1):
                choices, later, values = self.choose(running, running, steps_left), values, np.zeros(mdp.size)
                means = mdp.operator.expect(later)[mdp.rows[choices]]
                values[running] = mdp.rewards[choices] + mdp.discount * means
                if steps_left >= len(self.picks) and np.array_equal(values, later):
                    return
                yield values
                advance(1)


def choices_of(mdp: ExplicitMDP, states: Ints, actions: Ints) -> Ints:
    """The choice of each action in its state, or -1 where it is illegal."""
    offsets, candidates = segments.spans(mdp.offsets[states], mdp.offsets[states + 1])
    owners, choices = segments.owners(offsets), np.full(len(states), -1)
    matching = mdp.actions[candidates] == actions[owners]
    choices[owners[matching]] = candidates[matching]
    return choices


def as_policy(plan: Plan, abstraction: Abstraction) -> Policy:
    """The plan in the model as written. Without memory it is a table, which can be saved."""
    reduction, mdp = abstraction.ground.reduction, abstraction.ground.mdp
    if reduction is None:
        reduction = Reduction(model := table_model(mdp), model)
    if not isinstance(plan, Memoryless):
        return _RememberingPolicy(reduction.original, StateIndex.of(reduction, mdp.states), abstraction, plan)
    running = np.flatnonzero(np.diff(mdp.offsets))

    def lift(picks: Ints) -> Ints:
        lifted = np.zeros(mdp.size, np.int64)
        choices = abstraction.ground_choices(plan.mdp.offsets[running] + picks[running])
        lifted[running] = choices - mdp.offsets[running]
        return lifted

    return TablePolicy.of(reduction, mdp, Memoryless(mdp, plan.picks, lift).picks)


@dataclass(frozen=True, eq=False, repr=False)
class _RememberingPolicy(Policy):
    model: Model
    index: StateIndex
    abstraction: Abstraction
    plan: Plan

    def controller(self, episodes: int, rng: np.random.Generator) -> Controller:
        mdp = self.abstraction.ground.mdp
        joint_actions = actions_as_written(self.model, mdp.action_variables, mdp.joint_actions)
        memory, last = np.zeros(episodes, np.int64), np.full(episodes, -1)

        def control(running: Ints, written: Ints, steps_left: int | None) -> Ints:
            states, fresh = self.index(written), last[running] < 0
            if fresh.any() and steps_left != mdp.horizon:
                raise InputError("this policy remembers what it has seen, so it must act from the first step")
            old = running[~fresh]
            memory[running[fresh]] = self.plan.begin(states[fresh])
            memory[old] = self.plan.remember(memory[old], last[old], states[~fresh])
            self.index.require(mdp.offsets[states] < mdp.offsets[states + 1], written, "is terminal")
            self.index.require(memory[running] >= 0, written, "cannot follow what the policy has seen")
            last[running] = self.plan.choose(memory[running], states, steps_left)
            self.index.require(last[running] >= 0, written, "cannot follow what the policy has seen")
            return joint_actions[mdp.actions[self.abstraction.ground_choices(last[running])]]

        return control
