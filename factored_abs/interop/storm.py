"""Storm's explicit formats, DRN and UMB, and the formula that gives a model's value there.

Storm has no weights on initial states, and no discount for interval models. Both become transitions.
"""

from __future__ import annotations

import io
import json
import math
import tarfile
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from factored_abs.arrays import Bools
from factored_abs.explicit import segments
from factored_abs.interop.lines import AT_ONCE, Texts, as_bytes, counting, decimals, joined
from factored_abs.interop.listing import Listing
from factored_abs.limits import checkpoint, progress

_NEGLIGIBLE_WEIGHT = 1e-12


@dataclass(frozen=True, eq=False)
class StormModel:
    listing: Listing
    formulas: Mapping[str, str]
    """For ``value``, ``cost`` (minus the value), or ``lower`` and ``upper``. Empty if Storm has none."""

    @classmethod
    def of(cls, listing: Listing) -> StormModel:
        """Each formula is to be averaged over the initial states."""
        weighted = np.ptp(listing.start_weights) > 1e-12 * listing.start_weights.max()
        if listing.discount == 0:
            listing = replace(listing, horizon=1, discount=1.0)
        if listing.discount < 1 and (weighted or listing.has_intervals):
            steps = listing.horizon or math.ceil(math.log(_NEGLIGIBLE_WEIGHT, listing.discount))
            listing = replace(listing.with_discount_as_probability(), horizon=steps)
        if weighted:
            listing = listing.with_drawn_start()
        if not all(rewards.any() for rewards in listing.rewards.values()):
            # Storm drops a reward model that is all zero, so a state that nothing reaches is paid.
            listing = listing.with_state(np.zeros(1, np.int64), np.ones(1), ended=False, reward=1.0)
        bound = "" if listing.horizon is None else f"<={listing.horizon}"
        discount = "" if listing.discount == 1 else f"discount={np.format_float_positional(listing.discount)}"
        path = f"[C{bound}{discount}]"
        if listing.has_intervals:
            return cls(listing, {name: f'R{{"{name}"}}max=? {path}' for name in listing.rewards if bound})
        rewards = listing.rewards["reward"]
        if bound or discount or rewards.min() >= 0:
            return cls(listing, {"value": f"Rmax=? {path}"})
        if rewards.max() <= 0:  # Storm's totals allow no negative reward.
            both = {"reward": rewards, "cost": 0.0 - rewards}
            return cls(replace(listing, rewards=both), {"cost": f'R{{"cost"}}min=? {path}'})
        return cls(listing, {})


def write_drn(model: StormModel, file: BinaryIO) -> None:
    listing = model.listing
    header = [
        "// Exported by factored-abs.",
        *(f"// {name}: {formula}" for name, formula in model.formulas.items()),
        "@type: MDP",
        f"@value_type: {_number_type(listing)['type']}",
        "@parameters\n",
        f"@reward_models\n{' '.join(listing.rewards)}",
        f"@nr_states\n{listing.size}",
        f"@nr_choices\n{len(listing.actions)}",
        "@model\n",
    ]
    file.write("\n".join(header).encode())
    with progress("writing states", listing.size) as advance:
        for states, lines in _drn_lines(listing):
            file.write(as_bytes(lines))
            advance(states)


def _drn_lines(listing: Listing) -> Iterator[tuple[int, Texts]]:
    """Some states at a time: each state's line, and under it each choice's, and under that its branches'."""
    numbers, names = counting(listing.size), np.array([f"\taction {n} [" for n in listing.names], np.bytes_)
    labels = np.array([b"\n", b" init\n", b" terminal\n", b" init terminal\n"])
    kinds = _initial(listing) + 2 * listing.ended
    for states in segments.slices(listing.branches[listing.offsets], AT_ONCE):
        offsets = listing.offsets[states.start : states.stop + 1]
        choices, branches = slice(*offsets[[0, -1]]), slice(*listing.branches[offsets[[0, -1]]])
        rewards = _listed([decimals(rewards[choices]) for rewards in listing.rewards.values()])
        probabilities = _listed([decimals(column) for column in listing.probabilities[branches].T])
        opening, closing = (b" : [", b"]\n") if listing.has_intervals else (b" : ", b"\n")
        levels = (
            joined(b"state ", numbers[states], labels[kinds[states]]),
            joined(names[listing.actions[choices]], *rewards, b"]\n"),
            joined(b"\t\t", numbers[listing.targets[branches]], opening, *probabilities, closing),
        )
        lines = levels[2].astype(max(level.dtype for level in levels))
        firsts = listing.branches[choices] - branches.start
        lines = np.insert(lines, firsts, levels[1])
        firsts = (firsts + np.arange(len(firsts)))[offsets[:-1] - choices.start]
        yield len(firsts), np.insert(lines, firsts, levels[0])


def _listed(columns: list[Texts]) -> list[Texts | bytes]:
    return [piece for column in columns for piece in (b", ", column)][1:]


def write_umb(model: StormModel, file: BinaryIO) -> None:
    """A tar of ``index.json`` and little-endian arrays."""
    listing = model.listing
    names = [name.encode() for name in listing.names]
    width = listing.probabilities.shape[1]
    members: dict[str, NDArray[Any]] = {
        "index.json": np.frombuffer(json.dumps(_umb_index(listing), indent=2).encode(), np.uint8),
        "state-to-choices.bin": listing.offsets.astype("<u8"),
        "state-is-initial.bin": _bits(_initial(listing)),
        "choice-to-branches.bin": listing.branches.astype("<u8"),
        "branch-to-target.bin": listing.targets.astype("<u8"),
        "branch-to-probability.bin": np.asarray(listing.probabilities, "<f8"),
        "actions/choices/values.bin": listing.actions.astype("<u4"),
        "actions/choices/string-mapping.bin": np.cumsum([0, *map(len, names)]).astype("<u8"),
        "actions/choices/strings.bin": np.frombuffer(b"".join(names), np.uint8),
        "annotations/aps/terminal/states/values.bin": _bits(listing.ended),
    }
    for name, rewards in listing.rewards.items():
        members[f"annotations/rewards/{name}/choices/values.bin"] = rewards.astype("<f8").repeat(width)
    with tarfile.open(fileobj=file, mode="w") as archive:
        for name, array in members.items():
            checkpoint("writing the archive")
            member = tarfile.TarInfo(name)
            member.size = array.nbytes
            archive.addfile(member, io.BytesIO(array.tobytes()))


def _umb_index(listing: Listing) -> dict[str, Any]:
    def annotation(name: str, of: str, type: Mapping[str, Any]) -> dict[str, Any]:
        return {"alias": name, "applies-to": [of], "type": type}

    number = _number_type(listing)
    return {
        "format-version": 1,
        "format-revision": 0,
        "file-data": {"tool": "factored-abs"},
        "transition-system": {
            "time": "discrete",
            "#players": 1,
            "#states": listing.size,
            "#initial-states": len(listing.starts),
            "#choices": len(listing.actions),
            "#choice-actions": len(listing.names),
            "#branches": len(listing.targets),
            "#branch-actions": 0,
            "#observations": 0,
            "branch-probability-type": number,
        },
        "annotations": {
            "aps": {"terminal": annotation("terminal", "states", {"type": "bool", "size": 1})},
            "rewards": {name: annotation(name, "choices", number) for name in listing.rewards},
        },
    }


def _number_type(listing: Listing) -> dict[str, Any]:
    return (
        {"type": "double-interval", "size": 128} if listing.has_intervals else {"type": "double", "size": 64}
    )


def _initial(listing: Listing) -> Bools:
    return np.bincount(listing.starts, minlength=listing.size) > 0


def _bits(flags: Bools) -> NDArray[np.uint8]:
    return np.packbits(np.pad(flags, (0, -len(flags) % 64)), bitorder="little")
