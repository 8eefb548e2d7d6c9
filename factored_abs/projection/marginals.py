"""The distribution of one variable's next value, with an interval for the probability of each value."""

from __future__ import annotations

from collections.abc import Mapping
from functools import partial

import numpy as np

from factored_abs.arrays import Floats, Ints
from factored_abs.budget import Budget
from factored_abs.explicit import segments
from factored_abs.explicit.table import distinct
from factored_abs.model.distributions import Distribution
from factored_abs.model.expr import Variable
from factored_abs.projection.unlisted import Columns, Enclosure, Tabulated, Unlisted

INVALID = -1
"""In place of a distribution that no run of a sound model meets."""

_ROUNDING, _OUTWARDS = 1e-9, 2.0**-48
_LEAST_TOTAL = 0.999


class Marginals:
    """Numbers the distributions of some variables as it meets them.

    Distribution d has the entries ``offsets[d]:offsets[d + 1]``, in order of value. Each entry has a value,
    and the two ends of its probability in ``limits``.
    """

    def __init__(
        self,
        distributions: Mapping[Variable, Distribution],
        domains: Mapping[Variable, range],
        unlisted: Unlisted,
        budget: Budget,
    ) -> None:
        self.offsets: Ints = np.zeros(1, np.int64)
        self.values: Ints = np.empty(0, np.int64)
        self.limits: Floats = np.empty((0, 2))
        self._distributions, self._domains, self._unlisted = distributions, domains, unlisted
        self._budget = budget
        self._numbers: dict[bytes, int] = {}
        self._tables: dict[Variable, Tabulated] = {}

    def __call__(self, variable: Variable, rows: Ints, columns: Columns) -> Ints:
        """The number of the variable's distribution in each row, or ``INVALID``."""
        if variable not in self._tables:
            parts = [part for outcome in self._distributions[variable] for part in outcome]
            enclosure = Enclosure(parts, self._unlisted)
            self._tables[variable] = Tabulated(enclosure, partial(self._number, variable, enclosure.is_exact))
        return self._tables[variable](rows, columns)

    def entries(self, numbers: Ints) -> tuple[Ints, Ints]:
        """Those of some distributions, laid end to end: their offsets, and their places."""
        return segments.spans(self.offsets[numbers], self.offsets[numbers + 1])

    def _number(self, variable: Variable, is_exact: bool, ends: Floats) -> Ints:
        """``ends`` is (2, rows, samples, parts), where the parts are each outcome's value and probability."""
        shape = ends.shape
        keys, places = distinct(
            np.ascontiguousarray(ends.swapaxes(0, 1)).reshape(shape[1], -1).view(np.uint64)
        )
        ends = keys.view(np.float64).reshape(-1, 2, *shape[2:]).swapaxes(0, 1)
        offsets, values, limits = self._merged(variable, is_exact, ends[..., ::2], ends[..., 1::2])
        entries, numbers = np.column_stack([values, limits]), []
        new: dict[bytes, tuple[int, int, int]] = {}
        for start, stop in zip(offsets[:-1].tolist(), offsets[1:].tolist(), strict=True):
            key = entries[start:stop].tobytes()
            if key and key not in self._numbers and key not in new:
                new[key] = (len(self._numbers) + len(new), start, stop)
            numbers.append(new[key][0] if key in new else self._numbers.get(key, INVALID))
        if new:
            added, chosen = segments.spans(*np.array([*new.values()]).T[1:])
            self.offsets = np.append(self.offsets, self.offsets[-1] + added[1:])
            self.values, self.limits = (
                np.append(self.values, values[chosen]),
                np.vstack([self.limits, limits[chosen]]),
            )
            self._numbers |= {key: number for key, (number, _, _) in new.items()}
        return np.array(numbers)[places]

    def _merged(
        self, variable: Variable, is_exact: bool, values: Floats, shares: Floats
    ) -> tuple[Ints, Ints, Floats]:
        """From outcomes (2, rows, samples, outcomes) to one entry for each value. An invalid row has none."""
        domain, count = self._domains[variable], values.shape[1]
        if not is_exact:
            values = np.where(np.isnan(values), np.reshape([-np.inf, np.inf], (2, 1, 1, 1)), values)
            shares = np.where(np.isnan(shares), np.reshape([0.0, 1.0], (2, 1, 1, 1)), shares)
        first, last = (
            np.maximum(np.ceil(values[0]), domain.start),
            np.minimum(np.floor(values[1]), domain[-1]),
        )
        inside = first <= last
        is_valid = ((shares[1] >= -_ROUNDING) & (inside | (shares[0] <= _ROUNDING))).all(
            axis=2, keepdims=True
        )
        happens = is_valid & inside & (shares[1] > 0)
        owners, first, last = happens.nonzero()[0], first[happens], last[happens]
        low, high = (shares.clip(0, 1) / np.maximum(is_valid.sum(axis=1, keepdims=True), 1))[:, happens]
        self._budget.require((last - first).sum(), f"the values that '{variable}' may take next")
        spans, taken = segments.spans(first.astype(np.int64), last.astype(np.int64) + 1)
        sources = segments.owners(spans)
        order = np.lexsort((taken, owners[sources]))
        taken, sources = taken[order], sources[order]
        is_new = (np.diff(owners[sources], prepend=-1) != 0) | (np.diff(taken, prepend=0) != 0)
        owners, taken, entries = owners[sources[is_new]], taken[is_new], is_new.cumsum() - 1
        # An outcome whose value is uncertain need give no one value any probability.
        limits = np.column_stack(
            [np.bincount(entries, end[sources]) for end in (low * (first == last), high)]
        )
        least, most = (np.bincount(owners, end, count)[owners] for end in limits.T)
        limits = np.minimum(limits / np.where(most < 1, most, np.maximum(least, 1))[:, None], 1)
        # Rounded outwards, so that nature can neither lose a rare outcome nor be forced into one.
        limits[np.isin(owners, owners[limits[:, 0] < limits[:, 1]])] *= 1 - _OUTWARDS, 1 + _OUTWARDS
        kept = most >= _LEAST_TOTAL
        return segments.offsets_of(np.bincount(owners[kept], minlength=count)), taken[kept], limits[kept]
