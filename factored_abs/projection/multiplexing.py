"""Narrows a selection whose options each read a few variables, but all together many.

The next position of a robot may depend on the obstacle in its own cell, and so on all obstacles. One new
variable, "the obstacle here", stands for whichever the position picks. Nothing is lost by that.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import zip_longest

from factored_abs.model import build
from factored_abs.model.expr import BOOL, Expr, Op, Role, Variable, walk


@dataclass(frozen=True)
class Multiplexed:
    roots: Sequence[Expr]
    slots: dict[Variable, Expr]
    """Each new variable, as a function of the state."""
    constraints: list[Expr]
    """They tie each new variable to one old one at a time."""


def multiplexed(roots: Sequence[Expr]) -> Multiplexed:
    """The roots with the selections on their most used index rewritten."""
    indices = [node.args[0] for node in walk(roots) if node.op is Op.SELECT]
    uses = Counter(index for index in indices if _is_state(index) and index.type.labels)
    if not uses:
        return Multiplexed(roots, {}, [])
    index = uses.most_common(1)[0][0]
    cases = [build.equal(index, value) for value in build.constants_of(index.type)]
    options = [[*map(build.Substitution({index: value}), roots)] for value in build.constants_of(index.type)]
    flags = [
        sorted({read for root in option for read in root.reads if _is_state(read) and read.type is BOOL})
        for option in options
    ]
    slots = {
        Variable("slot", role=Role.AUXILIARY): build.select(index, picked)
        for picked in zip_longest(*flags, fillvalue=build.FALSE)
    }
    renamings = [build.Substitution(dict(zip(own, slots, strict=False))) for own in flags]
    renamed = [[*map(rename, option)] for rename, option in zip(renamings, options, strict=True)]
    constraints = [
        build.implies(case, build.equal(slot, flag))
        for case, own in zip(cases, flags, strict=True)
        for slot, flag in zip_longest(slots, own, fillvalue=build.FALSE)
    ]
    return Multiplexed(
        [build.select(index, column) for column in zip(*renamed, strict=True)], slots, constraints
    )


def _is_state(node: Expr) -> bool:
    return isinstance(node, Variable) and node.role is Role.STATE
