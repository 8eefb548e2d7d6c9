"""What every policy offers: it acts in the model as written, whatever smaller model it was found in."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar, Self

import numpy as np

from factored_abs.arrays import Ints
from factored_abs.errors import InputError
from factored_abs.files import PathLike
from factored_abs.model.build import FALSE
from factored_abs.model.expr import Expr, Variable
from factored_abs.model.mdp import Model
from factored_abs.model.naming import named_action, numbered_state
from factored_abs.model.values import Value

Controller = Callable[[Ints, Ints, int | None], Ints]
"""Takes the numbers of the episodes still running, their states and the steps left; gives their actions."""


class Policy(ABC):
    """A way to act. Ask it with ``action``, run it with ``simulate``, or keep it with ``save``.

    >>> import factored_abs as fa
    >>> policy = fa.solve(fa.load("taxi")).policy
    >>> policy.action({"taxi-y": "y0", "taxi-x": "x0", "passenger": "@red"}, steps_left=20)
    {'pickup': True}
    """

    model: Model
    """The model as written."""
    kind: ClassVar[str | None] = None
    """Its name in a saved file, if it can be saved."""

    @property
    def finished(self) -> Expr:
        """Where the policy has no more to do, which ends its episode."""
        return FALSE

    @abstractmethod
    def controller(self, episodes: int, rng: np.random.Generator) -> Controller:
        """Begin that many episodes. The controller holds whatever the policy remembers in each."""

    def action(
        self, state: Mapping[str, Value] | None = None, steps_left: int | None = None
    ) -> dict[str, Value]:
        """The action fluents to set, as if an episode began in this state with this many steps left.

        A variable that is not named is as in the start state or, with several starts, at its default.
        """
        if steps_left is not None and steps_left < 1:
            raise InputError(f"steps_left must be at least 1, not {steps_left}")
        states = np.array([numbered_state(self.model, state or {})], np.int64)
        control = self.controller(1, np.random.default_rng())
        return named_action(
            self.model, control(np.zeros(1, np.int64), states, steps_left or self.model.horizon)[0]
        )

    def save(self, path: PathLike) -> None:
        """Write an ``.npz`` file for ``load_policy`` and ``simulate``."""
        from factored_abs.policies.saving import save_policy  # It imports this module.

        save_policy(self, path)

    def parts(self) -> Mapping[str, Any]:
        """All that a saved file needs: arrays, JSON values, and tuples of deterministic expressions."""
        raise InputError("this kind of policy cannot be saved")

    @classmethod
    def from_parts(cls, model: Model, parts: Mapping[str, Any]) -> Self:
        """The inverse of ``parts``."""
        raise InputError("this kind of policy cannot be loaded")


def actions_as_written(model: Model, variables: Sequence[Variable], actions: Ints) -> Ints:
    """Joint actions over some action variables, with all the model's others at their defaults."""
    columns = {variable: column for column, variable in enumerate(model.actions)}
    full = np.tile(np.array([variable.default for variable in model.actions], np.int64), (len(actions), 1))
    full[:, [columns[variable] for variable in variables]] = actions
    return full
