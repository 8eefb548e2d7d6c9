"""Policies that a user writes: a function of the named state, or an array over a plain table's states."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from inspect import signature
from typing import Any, Self

import numpy as np

from factored_abs.arrays import Ints
from factored_abs.errors import InputError
from factored_abs.limits import checkpoint
from factored_abs.model.mdp import Model
from factored_abs.model.naming import describe, named_action, named_state, numbered_action
from factored_abs.model.rows import valuation
from factored_abs.model.values import Value
from factored_abs.policies.policy import Controller, DeterministicPolicy, Policy

ActionFunction = Callable[..., Mapping[str, Value]]
"""From a named state to the action fluents to set. It also gets ``steps_left``, if it has that parameter."""


@dataclass(frozen=True, eq=False, repr=False)
class FunctionPolicy(Policy):
    """Calls the function for each step of each episode, since it may draw. Its value is simulated.

    >>> import factored_abs as fa
    >>> fa.FunctionPolicy(fa.load("taxi").model, lambda state: {"north": True, "south": False}).action()
    {'north': True}
    """

    model: Model
    function: ActionFunction

    def __post_init__(self) -> None:
        if not isinstance(self.model, Model) or not callable(self.function):
            raise InputError("FunctionPolicy takes a Model, such as problem.model, and a function")

    def controller(self, episodes: int, rng: np.random.Generator) -> Controller:
        return self._act

    def parts(self) -> Mapping[str, Any]:
        raise InputError("a policy that is a Python function cannot be saved, since a file holds no code")

    def _act(self, running: Ints, states: Ints, steps_left: int | None) -> Ints:
        timing = {"steps_left": steps_left} if self._takes_steps else {}
        actions = np.empty((len(states), len(self.model.actions)), np.int64)
        for row, state in enumerate(states.tolist()):
            checkpoint("calling the policy")
            chosen = self.function(named_state(self.model, state), **timing)
            try:
                actions[row] = self._numbered(chosen)
            except InputError as error:
                shown = describe(valuation(self.model.variables, state))
                fault = error.diagnostics[0].message
                raise InputError(f"the policy gave {chosen!r} in the state {shown}, but {fault}") from None
        return actions

    def _numbered(self, chosen: object) -> list[int]:
        if not isinstance(chosen, Mapping):
            raise InputError("an action is a dictionary from action fluents to values; {} does nothing")
        numbers, most = numbered_action(self.model, chosen), self.model.max_actions
        if most is not None and len(named_action(self.model, numbers)) > most:
            raise InputError(f"max-nondef-actions is {most}")
        return numbers

    @cached_property
    def _takes_steps(self) -> bool:
        taken = signature(self.function)
        timing = {"steps_left": None} if "steps_left" in taken.parameters else {}
        try:
            taken.bind({}, **timing)
        except TypeError:
            raise InputError(f"a policy takes (state) or (state, steps_left), not {taken}") from None
        return bool(timing)


@dataclass(frozen=True, eq=False, repr=False)
class ArrayPolicy(DeterministicPolicy):
    """An action for each state of a plain table."""

    model: Model
    actions: Ints

    kind = "array"

    @property
    def is_stationary(self) -> bool:
        return True

    def decide(self, memory: Ints, states: Ints, steps_left: int | None) -> tuple[Ints, Ints]:
        if ((states < 0) | (states >= len(self.actions))).any():
            raise InputError(f"the table's states are 0 to {len(self.actions) - 1}")
        return self.actions[states], memory

    def parts(self) -> Mapping[str, Any]:
        return {"actions": self.actions}

    @classmethod
    def from_parts(cls, model: Model, parts: Mapping[str, Any]) -> Self:
        return cls(model, parts["actions"])
