"""Why a block has no action that is legal throughout it, and which variables would give it one."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from factored_abs.errors import InputError
from factored_abs.model import build
from factored_abs.model.expr import Op, Variable
from factored_abs.model.mdp import Model, Rule
from factored_abs.model.naming import describe
from factored_abs.model.rows import valuation
from factored_abs.model.static.intervals import Intervals
from factored_abs.options import option
from factored_abs.policies.policy import actions_as_written
from factored_abs.projection.projection import Projection
from factored_abs.words import grouped, series

_MOST_ACTIONS_TRIED, _MOST_NAMED = 16, 8


@dataclass(frozen=True)
class Obstacle:
    """In ``block``, which is the first of ``count`` such, some action needs only these rules decided."""

    count: int
    block: str
    preconditions: Sequence[Rule]
    names: Sequence[str]
    """The dropped variables that decide them, as ``keep`` takes them."""

    def __str__(self) -> str:
        places = [*dict.fromkeys(str(rule.position) for rule in self.preconditions if rule.position)]
        rules = "the preconditions" if len(places) > 1 else "the precondition"
        rules += f" at {series(places, _MOST_NAMED)}" if places else ""
        blocks = "the block" if self.count == 1 else f"{self.count:,} blocks, such as"
        names = series([f"`{name}`" for name in self.names], _MOST_NAMED)
        return (
            f"no action is proved legal throughout {blocks} `{self.block}`, because of {rules}; "
            f"add {names} to `{option('keep')}`"
        )

    def as_error(self) -> InputError:
        return InputError(str(self).replace("`", "'"), self.preconditions[0].position)


def obstacle(model: Model, projection: Projection) -> Obstacle | None:
    """``model`` is the projected one, or what it was pruned from with the kept variables unchanged."""
    if not len(stuck := np.flatnonzero(projection.stuck)):
        return None
    state = valuation(projection.blocks.variables, projection.blocks.values(stuck[:1])[0])
    tried = projection.pairs.actions[slice(*projection.pairs.offsets[stuck[0] : stuck[0] + 2])]
    actions = actions_as_written(model, projection.resolution.model.actions, projection.joint_actions[tried])
    changes = (actions != [action.default for action in model.actions]).sum(axis=1)
    candidates = actions[changes.argsort(kind="stable")[:_MOST_ACTIONS_TRIED]]
    needs = [_undecided(model, state | valuation(model.actions, action)) for action in candidates]
    every = {rule: rule.condition.reads - {*state, *model.actions} for rule in model.preconditions}
    fewest = min(filter(None, needs), key=lambda need: len(frozenset().union(*need.values())), default=every)
    return Obstacle(
        len(stuck), describe(state), [*fewest], _names(model, frozenset().union(*fewest.values()))
    )


def _undecided(model: Model, known: dict[Variable, float]) -> dict[Rule, frozenset[Variable]]:
    """The preconditions that may fail, with the variables that they still read. None if one surely does."""
    fix, found = build.Substitution.of_values(known), {}
    intervals = Intervals.declared(model, model.applicable.reads - known.keys())
    for rule in model.preconditions:
        if (rest := fix(rule.condition)) is build.FALSE:
            return {}
        if parts := [part for part in build.operands(rest, Op.AND) if intervals(part)[0] is not build.TRUE]:
            found[rule] = build.all_of(parts).reads
    return found


def _names(model: Model, variables: frozenset[Variable]) -> list[str]:
    """A fluent's name stands for all its groundings."""
    fluents = grouped(model.variables, lambda variable: variable.fluent)
    whole = {fluent for fluent, members in fluents.items() if variables.issuperset(members)}
    return [*dict.fromkeys(v.fluent if v.fluent in whole else v.name for v in sorted(variables))]
