"""What ``solve`` does besides pruning. It drops no variable, so the pruned model does not show it."""

from __future__ import annotations

from dataclasses import dataclass

from factored_abs.model.display import show
from factored_abs.model.mdp import Model
from factored_abs.model.static.polarity import harmful_unless
from factored_abs.reductions.passes.symmetry import object_sets
from factored_abs.reductions.shrinking import omits_harmful_actions


@dataclass(frozen=True)
class Interchangeable:
    """Objects that can be swapped freely in the pruned model."""

    objects: tuple[str, ...]
    counted: bool
    """Whether their states are few enough for ``solve`` to count them."""


@dataclass(frozen=True)
class Harmful:
    """An action that can do nothing but harm, or nothing at all, unless a condition holds."""

    name: str
    unless: str
    omitted: bool
    """Whether the model is so large that ``solve`` leaves the action out there."""


def interchangeable_objects(pruned: Model) -> list[Interchangeable]:
    return [Interchangeable(tuple(members), is_counted) for members, is_counted in object_sets(pruned)]


def harmful_actions(written: Model, pruned: Model) -> list[Harmful]:
    """Of those that pruning left."""
    left, conditions = set(pruned.actions), harmful_unless(written)
    omitted = bool(conditions) and omits_harmful_actions(written)
    return [Harmful(a.name, show(where, written), omitted) for a, where in conditions.items() if a in left]
