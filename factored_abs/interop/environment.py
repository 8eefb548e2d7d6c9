"""The model as written as a Gymnasium environment, and wrappers that show less of its state."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import gymnasium
import numpy as np
from gymnasium import spaces

from factored_abs.arrays import Ints
from factored_abs.errors import InputError, near_miss
from factored_abs.explicit import faults
from factored_abs.explicit.layout import Layout
from factored_abs.interop.action_spaces import Mask, Numbered, action_space
from factored_abs.interop.stepping import Episode, with_all_limits
from factored_abs.model import naming
from factored_abs.model.expr import Variable
from factored_abs.model.mdp import Model
from factored_abs.model.values import Value

if TYPE_CHECKING:
    from factored_abs.policies.lifting import StateIndex

Info = dict[str, Any]
_REMEMBERED_STATES = 1 << 16


class Environment(gymnasium.Env[Ints, Any]):
    """An observation has a number for each name in ``variables``: an enum's value counts from 0."""

    def __init__(self, model: Model, strict: bool = False) -> None:
        self.given = model
        self.model = limited = with_all_limits(model)
        self.variables = [variable.name for variable in model.variables]
        self.action_variables = [action.name for action in model.actions]
        self.discount = model.discount
        """Rewards come undiscounted."""
        self._episode, self._strict = Episode(limited), strict
        self._episode.begin(self.np_random)  # A fault of the starts shows now.
        self._actions = action_space(limited, self._episode.state)
        self.observation_space, self.action_space = space_of(model, model.variables), self._actions.space
        self._time: int | None = None
        self._ended = False

    def reset(self, *, seed: int | None = None, options: Info | None = None) -> tuple[Ints, Info]:
        super().reset(seed=seed)
        if seed is not None:
            self._episode.starts.clear()
        self._time, self._ended = 0, self._episode.begin(self.np_random)
        return self._episode.state.copy(), self._info()

    def step(self, action: Any) -> tuple[Ints, float, bool, bool, Info]:
        if self._time is None:
            raise gymnasium.error.ResetNeeded("no episode is running; call reset")
        episode, reward, illegal = self._episode, 0.0, False
        episode.action[:] = self._actions.values(action)
        if not self._ended:  # Reset cannot say that a start is terminal, so a step that does nothing says it.
            while (outcome := episode.advance(self.np_random)) is None:
                if self._strict:
                    raise faults.illegal_action(self.model, episode.state, episode.action)
                episode.action[:], illegal = self._actions.stand_in(), True
            reward, self._ended = outcome
        truncated = self._time + 1 == self.model.horizon and not self._ended
        self._time = None if truncated or self._ended else self._time + 1
        info = self._info()
        info["illegal"] = illegal
        return episode.state.copy(), reward, self._ended, truncated, info

    def action_masks(self) -> Mask | tuple[Mask, ...]:
        """The mask of the present state, as ``action_space.sample`` takes it."""
        return self._actions.mask()

    def named_state(self, observation: Ints) -> dict[str, Value]:
        return naming.named_state(self.model, observation)

    def named_action(self, action: Any) -> dict[str, Value]:
        """The action fluents that an element of the action space sets."""
        return naming.named_action(self.model, self._actions.values(action))

    def action(self, fluents: Mapping[str, Value]) -> int | Ints:
        """The element of the action space that sets these action fluents, as a policy names them."""
        by_name = {action.name: action for action in self.model.actions}
        values = {action: int(action.default) for action in self.model.actions}
        for name, value in fluents.items():
            if name not in by_name:
                raise InputError(f"'{name}' is not an action variable{near_miss(name, by_name)}")
            values[by_name[name]] = naming.encode(by_name[name], value)
        return self._actions.action(np.array([*values.values()], np.int64))

    def __getstate__(self) -> Info:
        """A copy is built afresh, for the buffers are views of one another."""
        own = {
            name: value for name, value in vars(self).items() if name not in ("model", "_episode", "_actions")
        }
        return {"own": own, "state": self._episode.state, "starts": self._episode.starts}

    def __setstate__(self, saved: Info) -> None:
        Environment.__init__(self, saved["own"]["given"])
        vars(self).update(saved["own"])
        self._episode.state[:], self._episode.starts = saved["state"], list(saved["starts"])

    def _info(self) -> Info:
        return {"action_mask": self._actions.mask()} if isinstance(self._actions, Numbered) else {}


class KeptVariables(gymnasium.ObservationWrapper[Ints, Any, Ints]):
    """Shows only ``variables``."""

    def __init__(self, env: gymnasium.Env[Ints, Any], model: Model, kept: Sequence[Variable]) -> None:
        super().__init__(env)
        self.variables = [variable.name for variable in kept]
        self.observation_space = space_of(model, kept)
        self._columns = np.flatnonzero([variable in kept for variable in model.variables])

    def observation(self, observation: Ints) -> Ints:
        return observation.take(self._columns)


class Blocks(gymnasium.ObservationWrapper[int, Any, Ints]):
    """Shows only the number of the state's block."""

    def __init__(self, env: gymnasium.Env[Ints, Any], index: StateIndex, blocks: Ints) -> None:
        super().__init__(env)
        self.observation_space = spaces.Discrete(int(blocks.max()) + 1)  # type: ignore[assignment]
        self._index, self._blocks = index, blocks
        self._known: dict[bytes, int] = {}

    def observation(self, observation: Ints) -> int:
        if (state := observation.tobytes()) not in self._known:
            if len(self._known) >= _REMEMBERED_STATES:
                self._known.clear()
            self._known[state] = int(self._blocks[self._index(observation[None].copy())[0]])
        return self._known[state]


def space_of(model: Model, variables: Sequence[Variable]) -> spaces.Space[Any]:
    """A box of integers if one has no known bounds."""
    ranges = Layout.of(model, variables).ranges.values()
    lows, stops = np.array([[r.start for r in ranges], [r.stop for r in ranges]], np.int64)
    if any(model.values_of(variable) is None for variable in variables):
        return spaces.Box(lows, stops - 1, dtype=np.int64)
    return spaces.MultiDiscrete(stops - lows, start=lows)
