"""Where a Markov chain stops: the product ``left @ inverse(I - chain) @ right`` of sparse matrices.

The inverse is dense only within a connected piece of the chain, and separate pieces can share one
right-hand side. So the work is one sparse factorisation, and as many solves as the widest piece has
starts or exits, whichever is fewer: a single solve when each start leads to one exit.
"""

from __future__ import annotations

from typing import Literal

import numpy as np
from scipy.sparse import csr_array, eye_array
from scipy.sparse.csgraph import connected_components
from scipy.sparse.linalg import SuperLU, splu

from factored_abs.arrays import Ints
from factored_abs.limits import checkpoint, reserve

_DOING = "working out where a task ends"
_CELLS_A_BATCH = 1 << 22
_BYTES_AN_ENTRY = 64


class Absorption:
    """A chain whose rows sum to at most 1, and whose mass all leaks away in the end.

    >>> walk = Absorption(csr_array([[0, 0.5], [0.5, 0]]))
    >>> walk.exits(np.array([0]), csr_array([[0.5, 0], [0, 0.5]])).toarray().round(3).tolist()
    [[0.667, 0.333]]
    """

    def __init__(self, chain: csr_array) -> None:
        self._chain = chain
        # Pivoting on the diagonal is stable here and never subtracts, so a zero probability stays exactly
        # zero.
        self._factors: SuperLU[np.float64] = splu(
            (eye_array(chain.shape[0]) - chain).tocsc(),
            diag_pivot_thresh=0,
            options={"SymmetricMode": True},
        )

    def exits(self, starts: Ints, leaks: csr_array) -> csr_array:
        """For each start, the mass that ends in each exit, given what leaks into each in one step."""
        size = self._chain.shape[0]
        _, pieces = connected_components(self._chain, directed=False)
        picks = csr_array((np.ones(len(starts)), (starts, np.arange(len(starts)))), (size, len(starts)))
        forward, backward = _Columns(picks, pieces), _Columns(leaks, pieces)
        if backward.width <= forward.width:
            return backward.solve(self._factors, "N", starts)
        leaking = np.flatnonzero(np.diff(leaks.indptr))
        visits = forward.solve(self._factors, "T", leaking)
        return csr_array(visits.T @ leaks[leaking])


class _Columns:
    """The columns of a sparse right-hand side, packed so that separate pieces share them."""

    def __init__(self, matrix: csr_array, pieces: Ints) -> None:
        self._entries = entries = matrix.tocoo()
        self._pieces, self._count = pieces.astype(np.int64), matrix.shape[1]
        pairs, pair_of = np.unique(self._pieces[entries.row] * self._count + entries.col, return_inverse=True)
        self._first = np.searchsorted(pairs, np.arange(pieces.max() + 1) * self._count)
        self._original = pairs % max(self._count, 1)
        self._packed = pair_of - self._first[pieces[entries.row]]
        self.width = int(self._packed.max(initial=-1)) + 1

    def solve(self, factors: SuperLU[np.float64], trans: Literal["N", "T"], rows: Ints) -> csr_array:
        """Some rows of the solution for the system or its transpose, with the columns unpacked again."""
        entries, size = self._entries, len(self._pieces)
        packed = csr_array((entries.data, (entries.row, self._packed)), (size, self.width)).tocsc()
        found = [(np.empty(0), np.empty(0, np.int64), np.empty(0, np.int64))]
        batch = max(1, _CELLS_A_BATCH // size)
        for first in range(0, self.width, batch):
            sides = packed[:, first : first + batch].toarray()
            block = factors.solve(sides, trans)[rows]  # type: ignore[call-overload]  # The stubs lack trans.
            row, column = np.nonzero(block)
            original = self._original[self._first[self._pieces[rows[row]]] + first + column]
            found.append((block[row, column], row, original))
            checkpoint(_DOING)
            reserve(_BYTES_AN_ENTRY * sum(len(part[0]) for part in found), _DOING)
        data, row, column = map(np.concatenate, zip(*found, strict=True))
        return csr_array((data, (row, column)), (len(rows), self._count))
