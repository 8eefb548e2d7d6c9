"""What a child does to the variables that its caller keeps.

A child's policy reads few variables, but its actions may change others, as driving burns fuel. So the
policy is run as a Markov chain on what it reads, what it changes and what those changes depend on.
The caller's other variables do not change, and are copied.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.sparse import csr_array

from factored_abs.arrays import Bools, Floats, Ints
from factored_abs.budget import Budget
from factored_abs.explicit import segments
from factored_abs.explicit.layout import Layout
from factored_abs.explicit.search import DepthLimit
from factored_abs.explicit.states import StateSet
from factored_abs.explicit.stepping import faults
from factored_abs.explicit.stepping.evaluator import Evaluator
from factored_abs.explicit.stepping.step import SuccessorGenerator
from factored_abs.hierarchy.graph import Leaf
from factored_abs.hierarchy.solving.absorption import Absorption
from factored_abs.hierarchy.solving.search import Move, Outcomes, search
from factored_abs.hierarchy.solving.table import TaskTable
from factored_abs.model.expr import Variable
from factored_abs.model.mdp import Model


def restrict(model: Model, variables: Sequence[Variable]) -> Model:
    """The model on variables that are closed under parents, with the invariants that they can decide."""
    within = frozenset(variables)
    return replace(
        model,
        transitions={variable: model.transitions[variable] for variable in variables},
        invariants=tuple(rule for rule in model.invariants if rule.condition.reads <= within),
    )


def acting(leaf: Leaf, variables: Sequence[Variable]) -> Model:
    """A leaf's model on some variables. It keeps its one action variable, for messages to name."""
    return replace(restrict(leaf.model, variables), actions=tuple(leaf.action))


class Legality:
    """Refuses a state that breaks an invariant."""

    def __init__(self, model: Model) -> None:
        self._model = model
        self._holds = Evaluator(model.variables, [model.legal])

    def require(self, states: Ints) -> None:
        if self._model.invariants and not (legal := self._holds(states)[:, 0]).all():
            raise faults.illegal_state(self._model, states[legal.argmin()])


class ManyOutcomesError(Exception):
    """A step has too many outcomes to list, so its task is better solved by contraction."""


class ActionMove:
    """One step of a leaf, on some variables. On average it may have ``most_outcomes()`` from a state."""

    is_primitive = True

    def __init__(self, leaf: Leaf, variables: Sequence[Variable], most_outcomes: Callable[[], float]) -> None:
        self._step, self._most_outcomes = SuccessorGenerator(acting(leaf, variables)), most_outcomes
        self._action = np.array([list(leaf.action.values())], np.int64)
        drawn = (leaf.model.values_of(v) for v in variables if leaf.model.transitions[v].random)
        self._bound = math.prod(len(values) if values else 2 for values in drawn)

    def __call__(self, states: Ints) -> Outcomes:
        step, actions, most = self._step, self._action.repeat(len(states), axis=0), self._most_outcomes()
        if self._bound > most:
            branches = step.branches(np.hstack([step.states.pack(states), step.actions.pack(actions)]))
            if step.products.sizes(branches.products).sum() > most * len(states):
                raise ManyOutcomesError
        return Outcomes(*step.outcomes(states, actions))


class TaskMove:
    """Runs a task's policy on the variables of ``model``, given a move for each child.

    It remembers where the task ends from each start.
    """

    is_primitive = False

    def __init__(
        self, policy: TaskTable, model: Model, moves: Sequence[Move], budget: Budget, most_steps: int
    ) -> None:
        self._policy, self._discount, self._legality = policy, model.discount, Legality(model)
        self._layout = Layout.of(model, model.variables)
        self._read = [model.variables.index(variable) for variable in policy.states.variables]
        self._moves, self._budget = moves, budget
        self._limit = DepthLimit(model, most_steps, f"running '{policy.name}'")
        self._starts = StateSet(self._layout)
        self._known = Outcomes(
            np.empty(0), np.zeros(1, np.int64), np.empty((0, len(model.variables)), np.int64), np.empty(0)
        )

    def __call__(self, states: Ints) -> Outcomes:
        rows = self._starts.add(states)
        if len(self._starts) > len(self._known.rewards):
            old, new = self._known, self._run(self._starts.values(slice(len(self._known.rewards), None)))
            new = new._replace(offsets=new.offsets[1:] + old.offsets[-1])
            self._known = Outcomes._make(map(np.concatenate, zip(old, new, strict=True)))
        return self._known.of(rows)

    def _run(self, starts: Ints) -> Outcomes:
        places = self._policy.locate(starts[:, self._read])
        visited = StateSet(self._layout)
        visited.add(starts)
        steps = search(visited, 0, self._moves, self._chosen, self._budget, self._limit)
        running, weights = steps.states, steps.operator.matrix()
        ended = np.setdiff1d(np.arange(len(visited)), running, assume_unique=True)
        chain = Absorption(csr_array(self._discount * weights[:, running]))
        exits = chain.exits(np.arange(len(starts)), weights[:, ended])
        ends = visited.values(ended[exits.indices])
        return Outcomes(self._policy.values[places], exits.indptr.astype(np.int64), ends, exits.data)

    def _chosen(self, states: Ints) -> Bools:
        self._legality.require(states)
        places = self._policy.locate(states[:, self._read])
        chosen: Bools = self._policy.picks[places, None] == np.arange(len(self._moves))
        return chosen


@dataclass(frozen=True, eq=False)
class FunnelMove:
    """Follows a child task from only one of the states that agree on the columns that decide its exit."""

    move: Move
    values: Callable[[Ints], Floats]
    """What the child earns from each state."""
    key: Callable[[int], Sequence[int] | None]
    """Those columns, if it is a funnel and that is worth proving for so many states."""
    is_primitive = False

    def __call__(self, states: Ints) -> Outcomes:
        if (key := self.key(len(states))) is None:
            return self.move(states)
        keys = states[:, key] if key else np.zeros((len(states), 1))
        _, first, rows = np.unique(keys, axis=0, return_index=True, return_inverse=True)
        return self.move(states[first]).of(rows)._replace(rewards=self.values(states))


class FramedMove:
    """A move on some columns of the states, which leaves the others as they are."""

    is_primitive = False

    def __init__(self, move: Move, columns: Sequence[int]) -> None:
        self._move, self._columns = move, list(columns)

    def __call__(self, states: Ints) -> Outcomes:
        inner = self._move(states[:, self._columns])
        ends = states[segments.owners(inner.offsets)]
        ends[:, self._columns] = inner.states
        return inner._replace(states=ends)
