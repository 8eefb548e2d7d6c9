"""An MDP as plain arrays, named as QuantEcon's ``DiscreteDP`` names those of its state-action form.

The archive is also a sparse matrix as scipy saves one, so ``scipy.sparse.load_npz`` reads Q from it.
"""

from __future__ import annotations

from typing import Any, BinaryIO

import numpy as np

from factored_abs.arrays import Ints
from factored_abs.explicit import segments
from factored_abs.explicit.states import StateSet
from factored_abs.interop.listing import Listing
from factored_abs.model.rows import as_numbers

KIND, VERSION = "factored-abs mdp", 1


def write_npz(listing: Listing, states: StateSet, blocks: Ints | None, file: BinaryIO) -> None:
    """``states`` are the ground ones. With ``blocks``, the listing's states are their blocks."""
    arrays: dict[str, Any] = {
        "kind": KIND,
        "version": VERSION,
        "format": b"csr",
        "shape": (len(listing.actions), listing.size),
        "data": listing.probabilities[:, 0],
        "indices": listing.targets,
        "indptr": listing.branches,
        "R": listing.rewards["reward"],
        "beta": float(listing.discount),
        "s_indices": segments.owners(listing.offsets),
        "a_indices": listing.actions,
        "horizon": listing.horizon or -1,
        "start": np.bincount(listing.starts, listing.start_weights, listing.size),
        "terminal": listing.ended,
        "actions": np.array(listing.names, str),
        "variables": np.array([variable.name for variable in states.variables], str),
        "states": _narrowed(as_numbers(states.variables, states.values())),
    }
    if blocks is not None:
        arrays["blocks"] = blocks
    np.savez(file, **arrays)


def _narrowed(values: Ints) -> Ints:
    if values.dtype.kind == "f":
        return values
    return values.astype(np.min_scalar_type(-int(np.abs(values).max(initial=0)) - 1))
