"""The size of a flat table after pruning, which is what a hierarchy has to beat."""

from __future__ import annotations

from contextlib import suppress
from typing import NamedTuple

from factored_abs.hierarchy.conditions.keys import Key, KeySet, combinations, times
from factored_abs.model import build
from factored_abs.model.mdp import Model
from factored_abs.reductions.independence import Structure
from factored_abs.reductions.pruning import prune
from factored_abs.reductions.reduction import Guarantee
from factored_abs.symbolic.context import Context
from factored_abs.symbolic.encoder import Undecided
from factored_abs.symbolic.space import EFFORT

_SHARE_FOR_THE_SEARCH = 0.3


class FlatTable(NamedTuple):
    """One entry for each action in each reachable state that is not terminal."""

    states: int
    entries: int
    is_exact: bool
    """If not, the reachable states were too hard to find, and both counts are upper bounds."""


def pruned_flat(model: Model, actions: int, effort: float = EFFORT) -> FlatTable:
    """After all the pruning that keeps an optimal policy, as ``solve`` does it. No state is listed."""
    model = Structure(prune(model, Guarantee.OPTIMAL).model).deciding.model
    space, key, running = (
        Context(model, frozenset(), effort),
        Key(model.variables),
        build.negate(model.terminal),
    )
    states, is_exact = combinations(model, model.variables), not model.variables
    with suppress(Undecided):
        found = space.where(running)
        states = KeySet.of_states(space, key, found).count
        whole = space.reach([*filter(space.encoder.values, model.variables)], _SHARE_FOR_THE_SEARCH * effort)
        found = space.encoder.all([found, *(part.diagram for part in whole or space.reachable.parts)])
        states = KeySet.of_states(space, key, found).count
        space.require_exact([running, model.applicable, *model.transitions.values()])
        is_exact = is_exact or bool(whole)
    return FlatTable(states, times(states, actions), is_exact)
