"""Arrays cut into consecutive segments by ``offsets``: segment i is ``offsets[i]:offsets[i + 1]``."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from factored_abs.arrays import Ints


def offsets_of(lengths: Ints) -> Ints:
    offsets = np.zeros(len(lengths) + 1, np.int64)
    np.cumsum(lengths, out=offsets[1:])
    return offsets


def owners(offsets: Ints) -> Ints:
    """The segment of each element."""
    return np.repeat(np.arange(len(offsets) - 1), offsets[1:] - offsets[:-1])


def spans(starts: Ints, stops: Ints) -> tuple[Ints, Ints]:
    """The ranges from each start to its stop, laid end to end: their offsets and their elements.

    >>> [part.tolist() for part in spans(np.array([5, 0]), np.array([7, 1]))]
    [[0, 2, 3], [5, 6, 0]]
    """
    lengths = stops - starts
    offsets = offsets_of(lengths)
    return offsets, np.arange(offsets[-1]) + np.repeat(starts - offsets[:-1], lengths)


def slices(offsets: Ints, size: int) -> Iterator[slice]:
    """Runs of whole segments that hold about ``size`` elements, or one larger segment."""
    start = 0
    while start < len(offsets) - 1:
        stop = max(start + 1, int(offsets.searchsorted(offsets[start] + size, side="right")) - 1)
        yield slice(start, stop)
        start = stop
