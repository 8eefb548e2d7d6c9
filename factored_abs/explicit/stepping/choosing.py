"""Good legal joint actions, found without listing them."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property

import numpy as np

from factored_abs.arrays import Bools, Floats, Ints
from factored_abs.explicit.kernels import machine, repair
from factored_abs.explicit.stepping import faults
from factored_abs.explicit.stepping.actions import MOST_JOINT_ACTIONS, LegalActions, bounded_values
from factored_abs.explicit.stepping.evaluator import Evaluator
from factored_abs.explicit.stepping.violations import assemble, constraints_of, limit_weights
from factored_abs.limits import checkpoint
from factored_abs.model import build
from factored_abs.model.expr import Expr, Variable
from factored_abs.model.mdp import Model
from factored_abs.model.static.concurrency import limit_conditions

_BATCH = machine.LANES - 8
"""Not a power of two, since the kernel reads down the columns of its inputs."""


class ActionChooser:
    """Gives each state a legal joint action whose changes have a high total gain.

    A *change* sets the action variable at ``places[i]`` to ``values[i]``, which is not its default. A
    variable with over ``most_values`` values has changes for that many, spread over its range.
    ``repairs`` and ``patience`` are the local search's moves for each change: to find a legal action, and
    to improve it. Where it finds none, a complete search tries up to ``most_tried`` partial actions.

    >>> import factored_abs as fa
    >>> taxi = fa.load("taxi").model
    >>> gains = np.array([[0.0, 2.0, 3.0, -1.0, 0.0, 0.0]])
    >>> ActionChooser(taxi)(np.zeros((1, 4), np.int64), gains).tolist()
    [[0, 0, 1, 0, 0, 0]]
    """

    def __init__(
        self,
        model: Model,
        *,
        most_values: int = 1024,
        repairs: int = 64,
        patience: int = 8,
        most_tried: int = MOST_JOINT_ACTIONS,
    ) -> None:
        self._model, self._most_tried = model, most_tried
        unary, joint = constraints_of(model.applicable, model.actions)
        groups = [limit_weights(constraint) for constraint in joint]
        joint += limit_conditions(model)
        options = [list(_options(model, a, unary[a], most_values)) for a in model.actions]
        self._circuit, inputs = assemble(joint, model.actions, options)
        self._inputs = Evaluator(model.variables, inputs)
        self._effort = repairs, 0 if _is_laminar(groups) else patience
        changes = np.delete(self._circuit.settings, self._circuit.options[:-1], axis=0)
        self.places, self.values, self._guards = map(np.ascontiguousarray, changes.T)
        self.guards = [inputs[number] for number in self._guards]
        """For each change, the states in which the preconditions on its variable alone allow it."""

    def __call__(self, states: Ints, gains: Floats | repair.Tables) -> Ints:
        """``gains`` (states, changes) is what each change adds, unless the total is a sum of tables.

        No row's action depends on another row.
        """
        actions = np.empty((len(states), len(self._model.actions)), np.int64)
        for row in self._search(states, gains, actions):
            if (action := self._complete.first(states[row])) is None:
                raise faults.no_legal_action(self._model, states[row])
            actions[row] = action
        return actions

    def attempt(self, states: Ints, gains: Floats | repair.Tables) -> tuple[Ints, Bools]:
        """By local search alone: the actions, and in which states it found one."""
        actions, found = (
            np.zeros((len(states), len(self._model.actions)), np.int64),
            np.ones(len(states), bool),
        )
        found[list(self._search(states, gains, actions))] = False
        return actions, found

    def explore(self, states: Ints, rng: np.random.Generator) -> Ints:
        """Random legal actions, which are not equally likely. Each state draws how eager it is to act."""
        eagerness = rng.random((len(states), 1))
        return self(states, eagerness - rng.random((len(states), len(self.places))))

    def possible(self, states: Ints) -> Bools:
        """(states, changes): false where a precondition on that variable alone rules the change out."""
        allowed: Bools = (self._inputs(states) != 0)[:, self._guards]
        return allowed

    def _search(self, states: Ints, gains: Floats | repair.Tables, actions: Ints) -> Iterator[int]:
        """Fill in the actions, and yield each row in which the local search fails."""
        tables = repair.NO_TABLES
        if isinstance(gains, repair.Tables):
            tables, gains = gains, np.zeros((len(states), 0 if len(gains.present) else len(self.places)))
        elif gains.shape != (len(states), len(self.places)):
            raise ValueError(f"the gains need the shape {len(states), len(self.places)}, not {gains.shape}")
        search = repair.workspace(self._circuit)
        for start in range(0, len(states), _BATCH):
            part, row = slice(start, start + _BATCH), -1
            inputs, own = self._inputs(states[part]).T, np.ascontiguousarray(gains[part], np.float64)
            problem = self._circuit, search, tables._replace(cells=tables.cells[part]), inputs, own
            while True:
                checkpoint("choosing legal actions")
                row = repair.choose(*problem, *self._effort, row + 1, actions[part])
                if row == len(own):
                    break
                yield start + row

    @cached_property
    def _complete(self) -> LegalActions:
        return LegalActions(self._model, self._most_tried)


def _options(model: Model, action: Variable, condition: Expr, most: int) -> Iterator[tuple[int, Expr]]:
    """The default and then the other values, each with the states in which the condition allows it."""
    values, default = bounded_values(model, action), int(action.default)
    tried: Sequence[int] = values
    if len(values) > most:
        near = range(max(values.start, default - most // 4), min(values.stop, default + most // 4))
        tried = sorted({*near, *values[:: 2 * len(values) // most + 1], values[-1]})
    for value in dict.fromkeys([default, *tried]):
        yield value, build.substitute(condition, {action: build.constant(value, action.type)})


def _is_laminar(groups: Sequence[Mapping[Expr, float]]) -> bool:
    """Whether all are limits on counts, nested or disjoint. The greedy choice is optimal in that matroid."""
    smallest: dict[Expr, int] = {}
    for number, group in enumerate(sorted(groups, key=len, reverse=True)):
        if len({smallest.get(flag) for flag in group}) != 1 or len(set(group.values())) != 1:
            return False
        smallest |= dict.fromkeys(group, number)
    return True
