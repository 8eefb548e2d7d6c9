"""Cassandra's POMDP format, with the block as the observation.

The format has every action in every state, so an illegal one stays put at a ruinous reward. It has no
first observation, so starts that the agent can tell apart are drawn by an extra first step.
"""

from __future__ import annotations

from functools import partial
from typing import BinaryIO

import numpy as np

from factored_abs.arrays import Ints
from factored_abs.explicit import segments
from factored_abs.interop.lines import AT_ONCE, as_bytes, counting, decimals, joined
from factored_abs.interop.listing import Listing, penalty
from factored_abs.limits import checkpoint

# The format has no exponents, and wants a digit on each side of the point.
_plain = partial(np.format_float_positional, trim="0")


def write_pomdp(listing: Listing, blocks: Ints, file: BinaryIO) -> Listing:
    """Returns the listing as it was written."""
    if len(np.unique(blocks[listing.starts])) > 1:
        listing, blocks = listing.with_drawn_start(), np.append(blocks, blocks.max() + 1)
    names = listing.names[:-1] or listing.names
    start = np.bincount(listing.starts, listing.start_weights, listing.size).astype(np.float64)
    header = [
        "# Exported by factored-abs.",
        f"# horizon: {listing.horizon or 'none'}",
        *(f"# action {number}: {name}" for number, name in enumerate(names)),
        f"discount: {_plain(float(listing.discount))}",
        "values: reward",
        f"states: {listing.size}",
        f"actions: {len(names)}",
        f"observations: {blocks.max() + 1}",
        "start:",
    ]
    file.write("\n".join(header).encode() + as_bytes(joined(b" ", decimals(start, _plain))) + b"\n")
    numbers = counting(listing.size)
    file.write(as_bytes(joined(b"O: * : ", numbers, b" : ", numbers[blocks], b" 1.0\n")))
    _write_steps(listing, len(names), file)
    return listing


def _write_steps(listing: Listing, action_count: int, file: BinaryIO) -> None:
    rewards = listing.rewards["reward"]
    ruin = f" : * : * {_plain(penalty(rewards, listing.horizon, listing.discount))}\n".encode()
    numbers, labels = counting(listing.size), counting(action_count + 1)
    labels[len(listing.names) - 1] = b"*"  # Where nobody acts, all actions are alike.
    sizes = listing.branches[listing.offsets] + action_count * np.arange(listing.size + 1)
    for part in segments.slices(sizes, AT_ONCE):
        checkpoint("writing states")
        offsets = listing.offsets[part.start : part.stop + 1]
        choices, owners = slice(*offsets[[0, -1]]), segments.owners(offsets)
        ends, actions = listing.branches[choices.start : choices.stop + 1], listing.actions[choices]
        pairs, branches = joined(labels[actions], b" : ", numbers[part][owners]), slice(*ends[[0, -1]])
        sources, targets = pairs.repeat(np.diff(ends)), numbers[listing.targets[branches]]
        probabilities = decimals(listing.probabilities[branches, 0], _plain)
        file.write(as_bytes(joined(b"T: ", sources, b" : ", targets, b" ", probabilities, b"\n")))
        file.write(as_bytes(joined(b"R: ", pairs, b" : * : * ", decimals(rewards[choices], _plain), b"\n")))

        legal = np.zeros((len(offsets) - 1, len(listing.names)), bool)
        legal[owners, actions] = True
        states, illegal = np.nonzero(~legal[:, :-1] & ~legal[:, -1:])
        pairs = joined(labels[illegal], b" : ", numbers[part][states])
        file.write(as_bytes(joined(b"T: ", pairs, b" : ", numbers[part][states], b" 1.0\nR: ", pairs, ruin)))
