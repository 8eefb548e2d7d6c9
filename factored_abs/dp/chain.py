"""The total reward of a Markov chain that ends: the solution of ``values = rewards + matrix @ values``.

A chain that mixes suits a Krylov method, and would fill its LU factors. One that defeats the Krylov method
has narrow passages, and those keep the factors sparse. So the one is tried, then the other, and the answer
is refined until only rounding is left in each equation.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
from scipy.sparse import csr_array, eye_array

from factored_abs.arrays import Floats, Ints
from factored_abs.dp.graph import unsigned_rows
from factored_abs.errors import LimitError
from factored_abs.explicit import segments
from factored_abs.jit import kernel
from factored_abs.limits import checkpoint
from factored_abs.options import option

if TYPE_CHECKING:
    from scipy.sparse.linalg import SuperLU

ROUNDING = 2.0**-49
"""The relative error to expect of a short sum."""
NEGLIGIBLE = 1e-6
"""A value below this share of the largest is held to the precision of that share."""
_DAMPING = 2.0**-48
"""Added to the diagonal, in case rounding has made a system singular."""


class AnyChain(ABC):
    size: int

    @abstractmethod
    def expect(self, values: Floats) -> Floats: ...

    @abstractmethod
    def _approximate(self, rewards: Floats, thorough: bool) -> Floats:
        """Some digits of the totals of rewards whose largest has size 1."""

    def totals(self, rewards: Floats, guess: Floats | None = None, precision: float = ROUNDING) -> Floats:
        """Each state's expected total. Each equation holds to ``precision``, unless rounding prevents it."""
        values = np.zeros(self.size) if guess is None else guess
        residual, thorough = self._residual(rewards, values, precision), False
        while largest := np.abs(residual).max():
            checkpoint("evaluating a policy")
            refined: Floats = values + largest * self._approximate(residual / largest, thorough)
            remaining = self._residual(rewards, refined, precision)
            if np.abs(remaining).max() < largest / 2:
                values, residual = refined, remaining
            elif thorough or (np.abs(remaining) <= 64 * self._noise(rewards, refined, precision)).all():
                return refined
            else:
                thorough = True
        return values

    def longest(self) -> float:
        """A bound on the expected number of steps from any state; infinity if rounding hides it."""
        steps = self.totals(np.ones(self.size), precision=1e-13)
        # If each step lowers the estimate by at least some amount, no more steps fit than their ratio.
        descent = (steps - self.expect(steps)).min()
        return float(steps.max() / descent) if descent > 0 and steps.min() > 0 else np.inf

    def _noise(self, rewards: Floats, values: Floats, precision: float) -> Floats:
        sizes = np.abs(values)
        return np.asarray(precision * (np.abs(rewards) + self.expect(sizes) + NEGLIGIBLE * sizes.max()))

    def _residual(self, rewards: Floats, values: Floats, precision: float) -> Floats:
        """By how much each equation fails, or zeros if all are close enough."""
        residual: Floats = rewards + self.expect(values) - values
        noise = self._noise(rewards, values, precision)
        # Large values' rounding must not drown small values' errors.
        residual[np.abs(residual) <= noise / 4] = 0
        return residual if (np.abs(residual) > noise).any() else np.zeros(self.size)


class Chain(AnyChain):
    def __init__(self, matrix: csr_array) -> None:
        self.matrix, self.size = matrix, matrix.shape[0]

    def expect(self, values: Floats) -> Floats:
        return np.asarray(self.matrix @ values)

    def _approximate(self, rewards: Floats, thorough: bool) -> Floats:
        return self._eliminate(rewards) if thorough or not self._patience else self._krylov(rewards)

    @cached_property
    def _patience(self) -> int:
        """How many Krylov steps to allow for each digit: few where a narrow band promises sparse factors."""
        band = int(np.abs(self.matrix.indices - segments.owners(self.matrix.indptr)).max(initial=0))
        return 0 if self.size <= 400 or band <= 32 else 8 if band**2 <= 4 * self.size else 50

    def _eliminate(self, rewards: Floats) -> Floats:
        damped = self._factors.solve(rewards)
        return np.asarray(damped + _DAMPING * self._factors.solve(damped))

    @cached_property
    def _factors(self) -> SuperLU[np.float64]:
        from scipy.sparse.linalg import splu

        system = ((1 + _DAMPING) * eye_array(self.size, format="csr") - self.matrix).tocsc()
        try:
            # The diagonal dominates, so pivots on it are stable.
            return splu(system, diag_pivot_thresh=0, relax=1, panel_size=2)
        except MemoryError:
            raise LimitError(
                f"memory ran out while evaluating a policy on {self.size:,} states; "
                f"try a lower {option('discount')}"
            ) from None

    @np.errstate(all="ignore")  # A breakdown gives NaN, which never counts as progress.
    def _krylov(self, rewards: Floats) -> Floats:
        """Up to eight digits, by BiCGSTAB. SciPy's cannot give up early, nor keep its best iterate."""
        rows, shadow = unsigned_rows(self.matrix), 1 + np.sin(np.arange(self.size))
        best = values = np.zeros(self.size)
        residual = direction = rewards
        overlap, smallest, steps = _dot(shadow, residual), 1.0, 0
        while smallest > 1e-8 and steps < self._patience:
            checkpoint("evaluating a policy")
            stride, effect = _smooth(*rows, direction)
            length = overlap / _dot(shadow, effect)
            values, residual = values + length * stride, residual - length * effect
            fix, fixed = _smooth(*rows, residual)
            weight = np.nan_to_num(_dot(fixed, residual) / _dot(fixed, fixed))
            values, residual = values + weight * fix, residual - weight * fixed
            earlier, overlap = overlap, _dot(shadow, residual)
            direction = residual + overlap / earlier * length / weight * (direction - weight * effect)
            steps += 1
            if (size := np.abs(residual).max()) < smallest / 10:
                best, smallest, steps = values, size, 0
        return best


def _dot(left: Floats, right: Floats) -> np.float64:
    """Without BLAS, whose threads take many times as long when the machine is busy."""
    return np.float64(np.einsum("i,i", left, right))


@kernel
def _smooth(rows: Ints, targets: Ints, probabilities: Floats, rewards: Floats) -> tuple[Floats, Floats]:
    """Rough totals, by Gauss-Seidel up the states and down, and the rewards that they are exact for.

    ``rows`` (S + 1,) cuts ``targets`` and ``probabilities`` by state. The other arrays are (S,).
    """
    values = np.zeros(len(rewards))
    for visit in range(2 * len(rewards)):
        state = min(visit, 2 * len(rewards) - 1 - visit)
        total, leaving = rewards[state], 1.0
        for entry in range(rows[state], rows[state + 1]):
            if targets[entry] == state:
                leaving -= probabilities[entry]
            else:
                total += probabilities[entry] * values[targets[entry]]
        values[state] = total / max(leaving, _DAMPING)
    implied = values.copy()
    for state in range(len(rewards)):
        for entry in range(rows[state], rows[state + 1]):
            implied[state] -= probabilities[entry] * values[targets[entry]]
    return values, implied
