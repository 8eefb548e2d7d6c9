"""The one thing that solvers ask of a model: values of states in, the mean of each row out.

A *row* is a distribution over next states. Choices with equal distributions share one.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Protocol

import numpy as np

from factored_abs.arrays import Floats, Ints
from factored_abs.explicit import segments
from factored_abs.explicit.kernels import operators as kernels
from factored_abs.jit import in_parts
from factored_abs.limits import reserve

if TYPE_CHECKING:
    from scipy.sparse import csr_array


class Operator(Protocol):
    @property
    def shape(self) -> tuple[int, int]:
        """Rows, and states."""

    @property
    def cost(self) -> float:
        """The time of one ``expect``, in entries of a sparse matrix."""

    @property
    def entries(self) -> float:
        """About how many entries ``matrix`` has."""

    def expect(self, values: Floats) -> Floats: ...

    def matrix(self) -> csr_array:
        """The rows written out, or ``LimitError`` if they would not fit."""

    def lump(self, blocks: Ints) -> tuple[Ints, Operator]:
        """An operator on the values of blocks, given each state's block, and the row in it of each row."""


@dataclass(frozen=True, eq=False)
class SparseOperator:
    """Compressed sparse rows. A row may name a state twice."""

    offsets: Ints
    targets: Ints
    probabilities: Floats
    states: int

    @classmethod
    def of(cls, matrix: csr_array) -> SparseOperator:
        return cls(matrix.indptr, matrix.indices, matrix.data, matrix.shape[1])

    @classmethod
    def gathering(cls, targets: Ints, states: int) -> SparseOperator:
        """Each row goes to one state for certain."""
        return cls(np.arange(len(targets) + 1), targets, np.ones(len(targets)), states)

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.offsets) - 1, self.states

    @property
    def cost(self) -> float:
        return len(self.targets)

    entries = cost

    def expect(self, values: Floats) -> Floats:
        means = np.empty(self.shape[0])
        values = np.ascontiguousarray(values, np.float64)
        in_parts(kernels.multiply, len(means), self.cost, *self._arrays, values, means)
        return means

    def matrix(self) -> csr_array:
        from scipy.sparse import csr_array

        matrix = csr_array((self.probabilities, self.targets, self.offsets), shape=self.shape, copy=True)
        matrix.sum_duplicates()
        return matrix

    def lump(self, blocks: Ints) -> tuple[Ints, Operator]:
        size = int(blocks.max(initial=-1)) + 1
        lumped = SparseOperator(self.offsets, blocks[self.targets], self.probabilities, size)
        return np.arange(self.shape[0], dtype=np.int32), lumped

    @cached_property
    def _arrays(self) -> tuple[Ints, Ints, Floats]:
        """In the types that the kernel is compiled for; unsigned indices need no test for sign."""
        offsets, targets = (
            np.ascontiguousarray(self.offsets, np.int64),
            np.ascontiguousarray(self.targets, np.int32),
        )
        return (
            offsets.view(np.uint64),
            targets.view(np.uint32),
            np.ascontiguousarray(self.probabilities, np.float64),
        )


@dataclass(frozen=True, eq=False)
class Composition:
    """Each row of ``outer`` is a mixture of the rows of ``inner``."""

    outer: Operator
    inner: Operator

    @property
    def shape(self) -> tuple[int, int]:
        return self.outer.shape[0], self.inner.shape[1]

    @property
    def cost(self) -> float:
        return self.outer.cost + self.inner.cost

    @property
    def entries(self) -> float:
        return self.outer.entries * self.inner.entries / max(1, self.inner.shape[0])

    def expect(self, values: Floats) -> Floats:
        return self.outer.expect(self.inner.expect(values))

    def matrix(self) -> csr_array:
        reserve_matrix(self.entries)
        matrix: csr_array = self.outer.matrix() @ self.inner.matrix()
        matrix.sum_duplicates()
        return matrix

    def lump(self, blocks: Ints) -> tuple[Ints, Operator]:
        inner_rows, inner = self.inner.lump(blocks)
        rows, outer = self.outer.lump(inner_rows)
        return rows, Composition(outer, inner)


def with_mixtures(operator: Operator, mixtures: SparseOperator) -> Operator:
    """The operator's rows, followed by mixtures of them."""
    rows = operator.shape[0]
    reserve(32 * (rows + mixtures.cost), f"storing {mixtures.shape[0]:,} mixtures of {rows:,} rows")
    if isinstance(operator, SparseOperator):
        starts, stops = operator.offsets[mixtures.targets], operator.offsets[mixtures.targets + 1]
        if (
            stops - starts
        ).sum() <= mixtures.cost + rows:  # Writing them out costs no more than a second pass.
            offsets, entries = segments.spans(starts, stops)
            probabilities = operator.probabilities[entries] * mixtures.probabilities.repeat(stops - starts)
            written_out = SparseOperator(
                offsets[mixtures.offsets], operator.targets[entries], probabilities, operator.states
            )
            return _stacked(operator, written_out)
    return Composition(
        _stacked(SparseOperator.gathering(np.arange(rows, dtype=np.int32), rows), mixtures), operator
    )


def _stacked(upper: SparseOperator, lower: SparseOperator) -> SparseOperator:
    return SparseOperator(
        np.append(upper.offsets, lower.offsets[1:] + upper.offsets[-1]),
        np.append(upper.targets, lower.targets),
        np.append(upper.probabilities, lower.probabilities),
        upper.states,
    )


def reserve_matrix(entries: float) -> None:
    reserve(24 * entries, f"a transition matrix of {entries:,.0f} entries")
