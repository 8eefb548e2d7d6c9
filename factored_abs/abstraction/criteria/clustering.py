"""Greedy clustering, in which an item joins a cluster only if it is close to *every* member."""

from __future__ import annotations

import numpy as np

from factored_abs.abstraction.budget import afford
from factored_abs.abstraction.grouping import number
from factored_abs.arrays import Floats, Ints
from factored_abs.jit import kernel
from factored_abs.limits import progress, reserve
from factored_abs.options import option

_ITEMS_AT_ONCE = 1 << 10
_COST_OF_A_TRIAL = 10
_ROUNDING = 1e-12


def clusters(groups: Ints, offsets: Ints, features: Floats, epsilon: float) -> Ints:
    """Split the groups until no feature varies by more than ``epsilon`` in any.

    Item i has ``features[offsets[i]:offsets[i + 1]]``, as many as the others of its group. Items are taken in
    order of their last feature, and each joins the oldest cluster that it fits.

    >>> clusters(np.zeros(4, int), np.arange(5), np.array([0.0, 0.6, 1.2, 1.8]), 1.0).tolist()
    [0, 0, 1, 1]
    """
    reserve(2 * features.nbytes, f"clustering {len(groups):,} states")
    keys = np.append(features, 0.0)[np.where(np.diff(offsets) > 0, offsets[1:] - 1, -1)]
    order, groups = np.lexsort((keys, groups)), groups.astype(np.int64)
    leaders, cluster_of = np.empty(len(order), np.int64), np.empty(len(order), np.int64)
    arrays = groups, keys, offsets.astype(np.int64), features.copy(), features.copy(), leaders, cluster_of
    oldest = count = 0
    with progress("clustering states", len(order)) as advance:
        for start in range(0, len(order), _ITEMS_AT_ONCE):
            items = order[start : start + _ITEMS_AT_ONCE]
            oldest, count = _first_fit(items, *arrays, epsilon * (1 + _ROUNDING), oldest, count)
            cost = _COST_OF_A_TRIAL * (count - oldest) * (len(order) - start)
            need = f"{len(order):,} states to be compared with {count - oldest:,} blocks each"
            afford(cost, "clustering", need, f"a larger {option('epsilon')}, or {option('max_blocks')}")
            advance(len(items))
    return number(cluster_of)


@kernel
def _first_fit(
    items: Ints,
    groups: Ints,
    keys: Floats,
    offsets: Ints,
    lows: Floats,
    highs: Floats,
    leaders: Ints,
    cluster_of: Ints,
    epsilon: float,
    oldest: int,
    count: int,
) -> tuple[int, int]:
    """A cluster keeps its box in the place of its first item. Those before ``oldest`` are too far away.

    ``groups``, ``keys``, ``leaders`` and ``cluster_of`` have an entry for each item, and ``offsets`` cuts
    ``lows`` and ``highs`` by item.
    """
    for item in items:
        while oldest < count and (
            groups[leaders[oldest]] != groups[item] or keys[item] - keys[leaders[oldest]] > epsilon
        ):
            oldest += 1
        own, length = offsets[item], offsets[item + 1] - offsets[item]
        cluster = oldest
        while cluster < count:
            box, i = offsets[leaders[cluster]], length - 1
            while i >= 0 and max(highs[box + i] - lows[own + i], lows[own + i] - lows[box + i]) <= epsilon:
                i -= 1
            if i < 0:
                for i in range(length):
                    lows[box + i] = min(lows[box + i], lows[own + i])
                    highs[box + i] = max(highs[box + i], lows[own + i])
                break
            cluster += 1
        if cluster == count:
            leaders[count] = item
            count += 1
        cluster_of[item] = cluster
    return oldest, count
