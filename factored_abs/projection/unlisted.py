"""What a projection does with the variables that it does not list: it bounds over them, or averages."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from factored_abs.arrays import Floats, Ints
from factored_abs.explicit.stepping.evaluator import Evaluator
from factored_abs.explicit.table import KeyTable
from factored_abs.limits import checkpoint
from factored_abs.model.expr import Expr, Variable, walk
from factored_abs.model.rows import cell
from factored_abs.model.static.intervals import Intervals

Columns = Mapping[Variable, int]
"""The place of each listed variable in a row."""

_CELLS_AT_ONCE = 1 << 21


@dataclass(frozen=True, eq=False)
class Unlisted:
    """Some variables, with either ``intervals`` that hold them or equally many ``samples`` of each."""

    variables: Collection[Variable] = ()
    intervals: Intervals | None = None
    samples: Mapping[Variable, Ints] = field(default_factory=dict)

    @classmethod
    def averaged(cls, domains: Mapping[Variable, range | None], count: int) -> Self:
        """A Latin hypercube over the ranges. A variable that has none stays at its default."""
        rng, shares = np.random.default_rng(0), (np.arange(count) + 0.5) / count
        samples = {
            variable: values.start + (rng.permutation(shares) * len(values)).astype(np.int64)
            if values
            else np.full(count, cell(variable, variable.default))
            for variable, values in domains.items()
        }
        return cls(domains.keys(), samples=samples)


class Enclosure:
    """The least and the greatest value of some expressions, given the listed variables that they ``read``."""

    def __init__(self, nodes: Sequence[Expr], unlisted: Unlisted) -> None:
        read = sorted(node for node in walk(nodes) if isinstance(node, Variable))
        self.reads = [variable for variable in read if variable not in unlisted.variables]
        ends, sampled = [(node, node) for node in nodes], [v for v in read if v in unlisted.samples]
        if unlisted.intervals and len(self.reads) < len(read):
            ends = [*map(unlisted.intervals, nodes)]
        self.is_exact = all(low is high for low, high in ends)
        places = {node: place for place, node in enumerate(dict.fromkeys(n for pair in ends for n in pair))}
        self._places = np.array([[places[node] for node in pair] for pair in ends]).T
        self._samples = np.column_stack([unlisted.samples[v] for v in sampled] or [np.empty((1, 0), int)])
        self._evaluate = Evaluator([*self.reads, *sampled], [*places])
        self.rows_at_once = 1 + _CELLS_AT_ONCE // (len(self._samples) * (len(read) + 2 * len(nodes)))

    def __call__(self, contexts: Ints) -> Floats:
        """From (rows, reads) to (2, rows, samples, expressions). Without samples, there is one."""
        count, samples = len(contexts), len(self._samples)
        inputs = np.hstack([contexts.repeat(samples, axis=0), np.tile(self._samples, (count, 1))])
        values: Floats = self._evaluate(inputs).T[self._places]
        return values.transpose(0, 2, 1).reshape(2, count, samples, -1)


class Tabulated:
    """A summary of an enclosure, computed once for each assignment of the variables that it reads."""

    def __init__(self, enclosure: Enclosure, summarise: Callable[[Floats], NDArray[Any]]) -> None:
        self._enclosure, self._summarise = enclosure, summarise
        self._contexts = KeyTable(max(1, len(enclosure.reads)))
        self._summaries: NDArray[Any] = np.empty(0)

    def __call__(self, rows: Ints, columns: Columns) -> NDArray[Any]:
        """The summary of each row, of which there is at least one."""
        enclosure, places = self._enclosure, [columns[variable] for variable in self._enclosure.reads]
        contexts = rows.take(places, axis=1) if places else np.zeros((len(rows), 1), np.int64)
        numbers = self._contexts.add(contexts.view(np.uint64))
        known = len(self._summaries)
        parts, new = [self._summaries] if known else [], self._contexts.keys[known:, : len(places)]
        for first in range(0, len(new), enclosure.rows_at_once):
            checkpoint("projecting")
            parts.append(
                self._summarise(enclosure(new[first : first + enclosure.rows_at_once].view(np.int64)))
            )
        self._summaries = np.concatenate(parts) if len(parts) > 1 else parts[0]
        return self._summaries[numbers]


def number_range(node: Expr, unlisted: Unlisted) -> Tabulated:
    """The two ends (rows, 2) of one number. An end that is not finite is as far out as can be."""
    return Tabulated(Enclosure([node], unlisted), _mean_ends)


def _mean_ends(ends: Floats) -> Floats:
    ends, is_finite = ends[..., 0], np.isfinite(ends[..., 0])
    means = ends.sum(axis=2, where=is_finite) / np.maximum(is_finite.sum(axis=2), 1)
    return np.where(is_finite.any(axis=2).T, means.T, [-np.inf, np.inf])
