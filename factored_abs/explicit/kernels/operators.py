"""Kernels that take the mean of each row: by a sparse matrix, or by a contraction."""

from __future__ import annotations

import numpy as np

from factored_abs.arrays import Floats, Ints, Keys
from factored_abs.jit import kernel, lean_kernel


@kernel
def multiply(
    first: int, last: int, offsets: Ints, targets: Ints, probabilities: Floats, values: Floats, means: Floats
) -> None:
    """Some of the means (rows,) of values (states,), by offsets (rows + 1,) into two arrays (entries,)."""
    for row in range(first, last):
        total = 0.0
        for entry in range(offsets[row], offsets[row + 1]):
            total += probabilities[entry] * values[targets[entry]]
        means[row] = total


@kernel
def sort_ties(keys: Keys, order: Ints) -> None:
    """Finish an order (n,) of keys (n, words) by their first word, by Shell's method within each tie."""
    start = 0
    for stop in range(1, len(order) + 1):
        if stop < len(order) and keys[order[stop], 0] == keys[order[start], 0]:
            continue
        gap = stop - start
        while gap > 1:
            gap = 1 if gap < 5 else gap * 5 // 11
            for place in range(start + gap, stop):
                row, at = order[place], place
                while at - gap >= start:
                    other, word = order[at - gap], 1
                    while word < keys.shape[1] - 1 and keys[other, word] == keys[row, word]:
                        word += 1
                    if keys[other, word] <= keys[row, word]:
                        break
                    order[at] = other
                    at -= gap
                order[at] = row
        start = stop


@lean_kernel
def _bits(keys: Keys, row: int, word: int, shift: int, bits: int) -> int:
    return int(np.int64(keys[row, word])) >> shift & (1 << bits) - 1


@kernel
def write_paths(rows: Keys, groups: Ints, sources: Ints, levels: Ints, places: Ints, paths: Keys) -> None:
    """Write each of the rows (n, words) into paths (n, width), as its group and its distributions' numbers.

    groups (n,); sources (2 * axes, 4), the fields in a row; places (1 + axes, 4), those in a path; levels
    (axes, 5): table size, first outcome, slots, lowest value and number of values.
    """
    for row in range(len(rows)):
        paths[row, 0] = np.uint64(groups[row]) << np.uint64(places[0, 1])
        for level in range(len(levels)):
            value, pending = 2 * level, 2 * level + 1
            code = _bits(rows, row, sources[pending, 0], sources[pending, 1], sources[pending, 2])
            certain = _bits(rows, row, sources[value, 0], sources[value, 1], sources[value, 2])
            number = levels[level, 4] + code - 1 if code else certain - levels[level, 3]
            paths[row, places[level + 1, 0]] |= np.uint64(number) << np.uint64(places[level + 1, 1])


@kernel
def first_differences(paths: Keys, places: Ints, depths: Ints) -> None:
    """Write into depths (n,) the first of places (1 + axes, 4) at which sorted paths (n, width) change."""
    depths[0] = 0
    for row in range(1, len(paths)):
        depth = 0
        while depth < len(places) - 1:
            word, shift = places[depth, 0], np.uint64(places[depth, 1])
            if (paths[row, word] ^ paths[row - 1, word]) >> shift:
                break
            depth += 1
        depths[row] = depth


@kernel
def contract(
    first: int,
    last: int,
    paths: Keys,
    depths: Ints,
    levels: Ints,
    outcomes: Ints,
    probabilities: Floats,
    group_place: Ints,
    group_offsets: Ints,
    cells: Ints,
    values: Floats,
    means: Floats,
) -> None:
    """Write the means (n,) of the sorted paths (n, width) from ``first`` to ``last``.

    depths (n,); levels (axes, 6): table size, first outcome, slots, and the word, shift and bits in a path;
    outcomes and probabilities (all slots,); group_place (4,): word, shift, bits and the whole table's size;
    group_offsets (groups + 1,) into cells and values (states,).
    """
    # All levels' tables lie in one array; a certain value needs no work but to point into its parent.
    whole = group_place[3]
    tables = np.zeros(whole + levels[:, 0].sum())
    own, current = np.empty(len(levels), np.uint64), np.zeros(len(levels) + 1, np.uint64)
    for level in range(len(levels)):
        own[level] = whole + levels[:level, 0].sum()
    for row in range(first, last):
        depth = np.int64(depths[row]) if row > first else 0
        if depth == 0:
            # Cells of states outside the group keep stale values, to which no row gives any weight.
            group = _bits(paths, row, 0, group_place[1], group_place[2])
            for member in range(group_offsets[group], group_offsets[group + 1]):
                tables[cells[member]] = values[member]
        for level in range(max(0, depth - 1), len(levels)):
            size, slots = np.uint64(levels[level, 0]), np.uint64(levels[level, 2])
            number = _bits(paths, row, levels[level, 3], levels[level, 4], levels[level, 5])
            at = np.uint64(levels[level, 1] + number * levels[level, 2])
            after, source, target = at + np.uint64(1), current[level], own[level]
            left = source + np.uint64(outcomes[at]) * size
            if probabilities[after] == 0:
                current[level + 1] = left
                continue
            current[level + 1] = target
            if size == 1:
                total = 0.0
                for slot in range(at, at + slots):
                    if probabilities[slot] == 0:
                        break
                    total += probabilities[slot] * tables[source + np.uint64(outcomes[slot])]
                tables[target] = total
                continue
            right = source + np.uint64(outcomes[after]) * size
            p, q = probabilities[at], probabilities[after]
            for i in range(size):
                tables[target + i] = p * tables[left + i] + q * tables[right + i]
            for slot in range(at + np.uint64(2), at + slots, np.uint64(2)):
                if probabilities[slot] == 0:
                    break
                # Two outcomes at a time halve the passes; a last odd one is paired with itself.
                after = slot + np.uint64(
                    slot + np.uint64(1) < at + slots and probabilities[slot + np.uint64(1)] != 0
                )
                left, right = (
                    source + np.uint64(outcomes[slot]) * size,
                    source + np.uint64(outcomes[after]) * size,
                )
                p, q = probabilities[slot], probabilities[after] if after > slot else 0.0
                for i in range(size):
                    tables[target + i] += p * tables[left + i] + q * tables[right + i]
        means[row] = tables[current[len(levels)]]
