"""One episode at a time. At that size numpy's overhead is most of a step, so all buffers are made once."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from factored_abs.arrays import Ints
from factored_abs.errors import InputError
from factored_abs.explicit.kernels import machine
from factored_abs.explicit.stepping import faults
from factored_abs.explicit.stepping.assembler import Code
from factored_abs.explicit.stepping.evaluator import columns
from factored_abs.explicit.stepping.sampler import Sampler
from factored_abs.explicit.tabular import TableDynamics
from factored_abs.model.expr import Expr
from factored_abs.model.mdp import Model, Rule
from factored_abs.model.static.concurrency import limit_conditions
from factored_abs.symbolic.starts import sample_starts

_STARTS_AT_ONCE = 256


def with_all_limits(model: Model) -> Model:
    """The model with ``max_actions`` as one more precondition."""
    limits = tuple(map(Rule, limit_conditions(model)))
    return replace(model, preconditions=(*model.preconditions, *limits)) if limits else model


class Runner:
    """Runs code on one row of inputs, into the same ``packed`` and ``outputs`` each time."""

    def __init__(self, code: Code, inputs: Ints, outputs: int, width: int = 0, reals: int = 0) -> None:
        packed, self._outputs = np.empty((1, width), np.uint64), np.empty((outputs, 1))
        self.packed, self.reals, self.outputs = (
            packed.view(np.int64)[0],
            np.empty((reals, 1)),
            self._outputs[:, 0],
        )
        registers = np.empty((code.registers[0], 1), np.uint8), np.empty((code.registers[1], 1))
        keys = inputs.view(np.uint64)[None]
        self._arguments = (*code.arrays, *registers, keys, self.reals, packed, self._outputs)

    @classmethod
    def of(cls, model: Model, expressions: list[Expr], state: Ints) -> Runner:
        return cls(Code(columns(model.variables), expressions), state, len(expressions))

    def __call__(self) -> None:
        machine.run(*self._arguments)


class Episode:
    """``state`` and ``action`` are changed in place."""

    def __init__(self, model: Model) -> None:
        self._sampler = sampler = Sampler(model.open_ended())
        self.model, count = sampler.model, len(model.variables)
        pair = np.zeros(count + len(model.actions), np.int64)
        self.state, self.action = pair[:count], pair[count:]
        self._step = Runner(sampler.code, pair, 5, count, len(sampler.uniforms))
        self._terminal = Runner.of(model, [model.terminal], self.state)
        self.starts: list[Ints] = []
        """Drawn ahead, for one at a time would cost more than an episode."""

    def begin(self, rng: np.random.Generator) -> bool:
        """Draw a start, and say whether it is terminal."""
        self.starts = self.starts or list(sample_starts(self.model, _STARTS_AT_ONCE, rng))
        self.state[:] = self.starts.pop()
        self._terminal()
        return bool(self._terminal.outputs[0])

    def advance(self, rng: np.random.Generator) -> tuple[float, bool] | None:
        """The reward, and whether the episode has ended. An illegal action gives None and does nothing."""
        step = self._step
        rng.random(out=step.reals)
        step()
        reward, terminal, legal, sound, applicable = step.outputs.tolist()
        if not applicable:
            return None
        if not (sound and math.isfinite(reward)):
            raise self._sampler.fault(self.state, self.action, step.reals[:, 0])
        if not legal:
            raise faults.illegal_state(self.model, step.packed)
        self.state[:] = step.packed
        return reward, terminal != 0


class TableEpisode(Episode):
    """An episode of a plain table."""

    def __init__(self, model: Model) -> None:
        assert model.table is not None
        self.model, self._dynamics, self.starts = model, TableDynamics(model.table), []
        self.state, self.action = np.zeros(1, np.int64), np.zeros(1, np.int64)
        self._terminal = Runner.of(model, [model.terminal], self.state)

    def advance(self, rng: np.random.Generator) -> tuple[float, bool] | None:
        try:
            (self.state[:],), (reward,), (ended,) = self._dynamics.step(
                self.state[None], self.action[None], rng
            )
        except InputError:  # A table's only fault is an illegal action.
            return None
        return float(reward), bool(ended)
