"""The smallest model that the analyses can give an exact solver, and the way back to actions as written."""

from __future__ import annotations

import math
from dataclasses import replace

from factored_abs.model.build import Substitution
from factored_abs.model.mdp import Model
from factored_abs.model.polarity import harmless_actions
from factored_abs.reductions.passes.symmetry import Counted, count_objects
from factored_abs.reductions.pruning import Strength, prune

MANY_STATES = 1 << 24
"""In a smaller model, harmful actions are followed too, so that the policy knows the states they lead to."""


def shrink(model: Model) -> Counted:
    size = math.prod(len(model.values_of(variable) or range(MANY_STATES)) for variable in model.variables)
    masks = harmless_actions(model) if size >= MANY_STATES else {}
    counted = count_objects(
        prune(model.rewrite(Substitution(masks)) if masks else model, Strength.OPTIMAL).model
    )
    unranked = Substitution(counted.decoding)
    return replace(counted, decoding={**counted.decoding, **{a: unranked(mask) for a, mask in masks.items()}})
