"""The smallest model that the analyses can give an exact solver, and the way back to actions as written."""

from __future__ import annotations

import math

from factored_abs.model.build import Substitution
from factored_abs.model.mdp import Model
from factored_abs.model.polarity import harmless_actions
from factored_abs.model.validity import require_exact_start
from factored_abs.reductions.draws import monitor_draws
from factored_abs.reductions.passes.symmetry import count_objects
from factored_abs.reductions.pruning import prune
from factored_abs.reductions.reduction import Guarantee, Reduction

MANY_STATES = 1 << 24
"""In a smaller model, harmful actions are followed too, so that the policy knows the states they lead to."""


def shrink(model: Model) -> Reduction:
    require_exact_start(model)
    size = math.prod(len(model.values_of(variable) or range(MANY_STATES)) for variable in model.variables)
    reduction = Reduction(model, model)
    # A harmful action may be the only way to an invalid probability.
    if size >= MANY_STATES and (masks := harmless_actions(model)) and monitor_draws(model).model is model:
        masked = model.rewrite(Substitution(masks))
        reduction = Reduction(model, masked, guarantee=Guarantee.OPTIMAL, decoding=masks, hides_states=True)
    reduction = reduction.then(prune(reduction.model, Guarantee.OPTIMAL))
    return reduction.then(count_objects(reduction.model))
