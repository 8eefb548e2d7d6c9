"""The optimal discounted reward, with no horizon.

If a backup changes every value by between a and b, each later one changes it by that much times a further
power of the discount. Summing those series brackets both the optimum and the greedy policy's value
(MacQueen's bounds). The bracket's width is the error, however the values were found.

Backups narrow it quickly where the chain mixes or ends quickly, and otherwise policy iteration takes over.
They stop at 1e-12 of the start's value or at what rounding allows, which is about 1e-14 / (1 - discount)
of the largest value. Where that is too coarse for the start, policy iteration refines each value.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from factored_abs.arrays import Floats, Ints
from factored_abs.dp.backup import backup
from factored_abs.dp.optimum import Optimum
from factored_abs.explicit.mdp import ExplicitMDP
from factored_abs.explicit.operators.operator import SparseOperator
from factored_abs.limits import progress

if TYPE_CHECKING:
    from scipy.sparse import csr_array

_TOLERANCE = 1e-12
_COARSE = 1e-8
_ROUNDING = 2.0**-47
_ROUNDING_ALLOWANCE = 100
_POLICY_STEPS = 30
_PATIENCE = 5


@dataclass(frozen=True)
class _Estimate:
    values: Floats
    picks: Ints
    error: float
    target: float
    """The error that is good enough."""


def solve(mdp: ExplicitMDP) -> Optimum:
    """Probability that is missing from a row ends the episode."""
    solver = _Solver(mdp)
    method = "modified policy iteration" if solver.is_sparse else "value iteration"
    estimate = solver.iterate(solver.estimate(solver.floor()))
    if estimate.error > estimate.target or solver.is_too_coarse(estimate):
        method = "policy iteration"
        estimate = solver.improve(estimate)
    return Optimum(mdp, estimate.values, [estimate.picks], estimate.error, method)


class _Solver:
    def __init__(self, mdp: ExplicitMDP) -> None:
        self.mdp = mdp
        self.is_sparse = isinstance(mdp.operator, SparseOperator)
        self.acting = np.diff(mdp.offsets) > 0
        self._acting_before = np.append(0, self.acting.cumsum())
        masses = mdp.operator.expect(np.ones(mdp.size))
        least = masses.min(initial=1) if self.acting.all() else 0
        rates = mdp.discount * np.array([least, min(1, masses.max(initial=0))])
        self.tails = rates / (1 - rates)
        """The least and the most that a change of 1 in every value adds over all later backups."""

    def is_too_coarse(self, estimate: _Estimate) -> bool:
        """Whether the error, which follows the largest value, is large beside the start's and a reward."""
        if estimate.error <= _COARSE * abs(self.mdp.at_start(estimate.values)):
            return False
        sizes = np.abs(self.mdp.rewards)
        return bool(estimate.error > _COARSE * sizes.min(where=sizes > 0, initial=np.inf))

    def floor(self) -> Floats:
        """Values from which backups only rise. Far from any reward they are already right."""
        least = min(0, backup(self.mdp, np.zeros(self.mdp.size))[0].min())
        return np.where(self.acting, least * (1 + self.tails[1]), 0.0)

    def estimate(self, values: Floats) -> _Estimate:
        """One backup, moved into its bracket."""
        best, picks = backup(self.mdp, values)
        change = best - values
        low, high = (change.min() * self.tails).min(), (change.max() * self.tails).max()
        best[self.acting] += min(max(low, 0), high)
        attainable = _ROUNDING * np.abs(best).max() * self.tails[1]
        return _Estimate(
            best, picks, float(high - low), max(_TOLERANCE * abs(self.mdp.at_start(best)), attainable)
        )

    def iterate(self, estimate: _Estimate) -> _Estimate:
        """Back up for as long as the error falls fast enough."""
        milestone, rounds = estimate.error, 0
        with progress("solving") as advance:
            while estimate.error > estimate.target and (rounds < _PATIENCE or rounds < self._patience):
                estimate = self.estimate(self._follow(estimate) if self.is_sparse else estimate.values)
                rounds += 1
                if estimate.error < milestone / 10:
                    milestone, rounds = estimate.error, 0
                advance(1)
        return estimate

    @cached_property
    def _patience(self) -> float:
        """The rounds to allow for a digit. The wider a model, the more it costs to evaluate a policy."""
        if not self.is_sparse:
            return 10 * _PATIENCE
        matrix = self._rows
        if matrix.nnz <= matrix.shape[0]:  # Deterministic, however wide.
            return 0
        firsts = matrix.indptr[:-1][np.diff(matrix.indptr) > 0]
        spread = np.maximum.reduceat(matrix.indices, firsts) - np.minimum.reduceat(matrix.indices, firsts)
        return min(float(spread.mean()), math.sqrt(self.mdp.size)) / 6

    def improve(self, estimate: _Estimate) -> _Estimate:
        """Policy iteration. Should its Krylov method fall short, backups finish: they always converge."""
        from factored_abs.dp.graph import STOP
        from factored_abs.dp.implicit import graph_of, iteration_on

        iteration = iteration_on(graph_of(self.mdp), self.mdp.rewards, ~self.acting)
        policy = np.where(self.acting, self.mdp.offsets[:-1] + estimate.picks, STOP)
        estimate = self.estimate(iteration.optimise(policy, estimate.values)[1])
        with progress("solving") as advance:
            while estimate.error > _ROUNDING_ALLOWANCE * estimate.target:
                estimate = self.estimate(estimate.values)
                advance(1)
        return estimate

    def _follow(self, estimate: _Estimate) -> Floats:
        """The values after some steps of the greedy policy, which cost less than backups."""
        choices = (self.mdp.offsets[:-1] + estimate.picks)[self.acting]
        rewards = np.zeros(self.mdp.size)
        rewards[self.acting] = self.mdp.rewards[choices]
        matrix, values = self._rows[self.mdp.rows[choices]], estimate.values
        offsets = matrix.indptr[self._acting_before]
        step = SparseOperator(offsets, matrix.indices, self.mdp.discount * matrix.data, self.mdp.size)
        enough = max(estimate.error / 1000, estimate.target / 4) / self.tails[1]
        for steps in range(1, _POLICY_STEPS + 1):
            earlier, values = values, step.expect(values)
            values += rewards
            if steps % 4 == 0 and np.ptp(values - earlier) < enough:
                break
        return values

    @cached_property
    def _rows(self) -> csr_array:
        """The sparse operator as it stands, for picking rows from."""
        from scipy.sparse import csr_array

        operator = self.mdp.operator
        assert isinstance(operator, SparseOperator)
        offsets = operator.offsets.astype(np.int32) if operator.cost < 2**31 else operator.offsets
        return csr_array((operator.probabilities, operator.targets, offsets), shape=operator.shape)
