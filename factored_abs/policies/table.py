"""A policy that looks its action up in a table over the states of a pruned model."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np

from factored_abs.arrays import Bools, Ints
from factored_abs.errors import InputError
from factored_abs.explicit.evaluator import Evaluator
from factored_abs.explicit.layout import Layout
from factored_abs.explicit.mdp import ExplicitMDP
from factored_abs.explicit.segments import offsets_of
from factored_abs.explicit.states import StateSet
from factored_abs.model.expr import INT, Expr, Variable
from factored_abs.model.mdp import Model, describe
from factored_abs.options import option
from factored_abs.policies.policy import Controller, Policy, actions_as_written
from factored_abs.reductions.reduction import Reduction
from factored_abs.solvers.dp.optimum import for_steps_left


@dataclass(frozen=True, eq=False)
class StateIndex:
    """Finds states of the model as written among the stored states of a pruned one."""

    written: Model
    states: StateSet
    features: tuple[Expr, ...]
    """The value of each variable of ``states``."""
    assumption: Expr

    @classmethod
    def of(cls, reduction: Reduction, states: StateSet) -> Self:
        return cls(reduction.original, states, reduction.state, reduction.assumption)

    def __call__(self, states: Ints) -> Ints:
        """The index of each state. One that is not stored cannot be reached, and is an error."""
        values = self._evaluate(states)
        indices = np.where(values[:, -1] != 0, self.states.find(values[:, :-1].astype(np.int64)), -1)
        self.require(
            indices >= 0, states, f"cannot be reached from the start, so solve with {option('starts')}"
        )
        return indices

    def require(self, fine: Bools, states: Ints, complaint: str) -> None:
        if not fine.all():
            state = describe(dict(zip(self.written.variables, states[fine.argmin()], strict=True)))
            raise InputError(f"the policy has no action for the state {state}: it {complaint}")

    @cached_property
    def _evaluate(self) -> Evaluator:
        return Evaluator(self.written.variables, [*self.features, self.assumption])


@dataclass(frozen=True, eq=False, repr=False)
class TablePolicy(Policy):
    """With t steps left, state s takes ``joint_actions[actions[offsets[s] + picks[t - 1][s]]]``."""

    model: Model
    index: StateIndex
    offsets: Ints
    actions: Ints
    joint_actions: Ints
    picks: Sequence[Ints]
    """The last also holds for any more steps, up to the horizon."""
    horizon: int | None
    layers: Ints | None
    """As in ``ExplicitMDP``."""
    decoding: tuple[Expr, ...] = ()
    """If the table's action is not to be taken as it stands: what is, from that action and the state."""

    kind = "table"

    @classmethod
    def of(cls, reduction: Reduction, mdp: ExplicitMDP, picks: Sequence[Ints]) -> Self:
        """The policy that makes these picks in ``mdp``, which was explored from the reduced model."""
        written, index = reduction.original, StateIndex.of(reduction, mdp.states)
        joint_actions = actions_as_written(written, mdp.action_variables, mdp.joint_actions)
        decoding = reduction.action if reduction.decoding else ()
        return cls(
            written, index, mdp.offsets, mdp.actions, joint_actions, picks, mdp.horizon, mdp.layers, decoding
        )

    def controller(self, episodes: int, rng: np.random.Generator) -> Controller:
        return self._act

    def action_numbers(self, indices: Ints, steps_left: int | None) -> Ints:
        """The rows of ``joint_actions`` that stored states take. The states must have choices."""
        picks: Ints = for_steps_left(self.picks, steps_left)
        return self.actions.take(self.offsets[indices] + picks[indices])

    def _act(self, episodes: Ints, states: Ints, steps_left: int | None) -> Ints:
        if self.horizon is not None and (steps_left is None or steps_left > self.horizon):
            raise InputError(
                f"the policy is for at most {self.horizon} steps; solve with a longer {option('horizon')}"
            )
        self.index.require(self._terminal(states)[:, 0] == 0, states, "is terminal")
        indices = self.index(states)
        if self.layers is not None and self.horizon and steps_left:
            early = f"cannot be reached with {steps_left} steps left"
            self.index.require(indices < self.layers[self.horizon - steps_left], states, early)
        self.index.require(self.offsets[indices] < self.offsets[indices + 1], states, "is terminal")
        actions = self.joint_actions.take(self.action_numbers(indices, steps_left), axis=0)
        return self._decode(np.hstack([states, actions])).astype(np.int64) if self.decoding else actions

    @cached_property
    def _decode(self) -> Evaluator:
        return Evaluator([*self.model.variables, *self.model.actions], self.decoding)

    @cached_property
    def _terminal(self) -> Evaluator:
        return Evaluator(self.model.variables, [self.model.terminal])

    def parts(self) -> Mapping[str, Any]:
        stored = self.index.states
        tables = {id(picks): picks for picks in self.picks}  # Neighbouring steps often share one.
        numbers = {identity: number for number, identity in enumerate(tables)}
        return {
            "features": (*self.index.features, self.index.assumption),
            "decoding": self.decoding,
            "names": [variable.name for variable in stored.variables],
            "ranges": [[values.start, values.stop] for values in stored.layout.ranges.values()],
            "states": stored.table.keys,
            "choice_counts": np.diff(self.offsets).astype(np.int32),
            "actions": self.actions,
            "joint_actions": self.joint_actions,
            "picks": np.stack(list(tables.values())),
            "picks_by_step": [numbers[id(picks)] for picks in self.picks],
            "horizon": self.horizon,
            "layers": None if self.layers is None else self.layers.tolist(),
        }

    @classmethod
    def from_parts(cls, model: Model, parts: Mapping[str, Any]) -> Self:
        columns = zip(parts["names"], parts["ranges"], strict=True)
        states = StateSet(Layout({Variable(name, type=INT): range(*ends) for name, ends in columns}))
        states.table.add(parts["states"].reshape(-1, states.layout.width))
        *features, assumption = parts["features"]
        return cls(
            model,
            StateIndex(model, states, tuple(features), assumption),
            offsets_of(parts["choice_counts"]),
            parts["actions"],
            parts["joint_actions"],
            [parts["picks"][number] for number in parts["picks_by_step"]],
            parts["horizon"],
            None if parts["layers"] is None else np.array(parts["layers"]),
            parts["decoding"],
        )
