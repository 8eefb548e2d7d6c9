"""An abstraction as a reduction: the MDP over the blocks, with the way back to the ground model."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from factored_abs.abstraction.aggregation import Abstraction
from factored_abs.abstraction.budget import allowance
from factored_abs.abstraction.concepts import neutral, optimistic
from factored_abs.abstraction.dynamics import Game, Members
from factored_abs.abstraction.dynamics.iteration import iterate
from factored_abs.abstraction.dynamics.witness import find_witness
from factored_abs.abstraction.families import iterates_slowly
from factored_abs.abstraction.grouping import firsts, number, number_segments
from factored_abs.arrays import Floats, Ints
from factored_abs.dp.greedy import highest, near_best
from factored_abs.explicit import segments
from factored_abs.explicit.tabular import table_model
from factored_abs.limits import checkpoint
from factored_abs.model import build
from factored_abs.model.expr import BOOL, REAL, Expr, Variable
from factored_abs.model.rows import as_numbers
from factored_abs.projection.bounds import gap
from factored_abs.reductions.reduction import Guarantee, Reduction

_TIE = 1e-9
"""Wider than any solver's, so that the loss holds however ties are broken."""


def as_reduction(abstraction: Abstraction) -> Reduction:
    """From the ground's model to the MDP of the weighted family, which on a bisimulation is the quotient."""
    ground, abstraction.budget = abstraction.ground, allowance()
    model = replace(table_model(abstraction.shared(Members).weighted()), name=ground.model.name)
    (state,), (action,), states = model.variables, model.actions, ground.mdp.states.values()
    block = _look_up(ground.variables, states, abstraction.blocks, build.MINUS_ONE)
    # If the states stop at the horizon, the quotient is exact from the starts only.
    if not ground.cut and not abstraction.shared(find_witness):
        guarantee, loss = Guarantee.OPTIMAL, 0.0
    elif iterates_slowly(abstraction):
        guarantee, loss = Guarantee.NONE, 0.0
    else:
        guarantee, loss = Guarantee.BOUNDED, _loss(abstraction)
    return Reduction(
        ground.model,
        model,
        guarantee=guarantee,
        loss=loss,
        encoding={state: block},
        decoding=_decoding(abstraction, states, action),
        assumptions=[build.less_equal(build.ZERO, block)],
    )


def _loss(abstraction: Abstraction) -> float:
    """The most that any optimal policy of the weighted MDP loses in the ground one.

    The optimum is at most the game's upper bound. The policy earns at least what is left if nature picks
    both the member and the action among those that are optimal in the weighted MDP.
    """
    members, mdp = abstraction.shared(Members), abstraction.mdp
    stationary = None if mdp.horizon else members.solve(neutral).values

    def backup(values: Floats) -> tuple[Floats, Ints]:
        weighted, earned = values.reshape(2, -1)
        means = members.outcomes(weighted if stationary is None else stationary).mean
        optimal = near_best(members.offsets, means, _TIE, np.abs(means[members.common]).max(initial=0))
        worst = -highest(members.offsets, np.where(optimal, -members.outcomes(earned).worst, -np.inf))
        planned = highest(members.offsets, means) if stationary is None else worst
        return np.append(planned, worst), np.zeros(0, np.int32)

    starts = np.append(0 * abstraction.starts, abstraction.starts)
    values, error, _ = iterate(backup, starts, abstraction)
    upper = abstraction.shared(Game).solve(optimistic)
    return gap(float(starts @ values) - error, upper.value + upper.error)


def _decoding(abstraction: Abstraction, states: Ints, action: Variable) -> dict[Variable, Expr]:
    """Each ground action variable, from the abstract action and, if actions were renamed, the state."""
    ground, mdp = abstraction.ground, abstraction.mdp
    inputs, joint = [action], ground.mdp.joint_actions
    rows: Ints = np.arange(len(joint))[:, None]
    if abstraction.partition.renaming is not None:
        inputs = [*ground.variables, action]
        rows = np.column_stack([states[segments.owners(mdp.offsets)], mdp.actions])
        joint = joint[ground.mdp.actions[abstraction.ground_choices(np.arange(len(rows)))]]
    columns = zip(ground.model.actions, joint.T, strict=True)
    return {v: _look_up(inputs, rows, values, build.constant(v.default, v.type)) for v, values in columns}


def _look_up(variables: Sequence[Variable], rows: Ints, values: Ints, otherwise: Expr) -> Expr:
    """A decision diagram that has each value where the variables are as in its row. The rows are distinct."""
    if not len(rows):
        return otherwise
    order = np.lexsort(as_numbers(variables, rows).T[::-1]) if variables else np.arange(1)
    rows, children = rows[order], number(values[order])
    nodes = [build.constant(value, otherwise.type) for value in values[order][firsts(children)].tolist()]
    for column, variable in reversed(list(enumerate(variables))):
        starts = np.flatnonzero(np.append(True, (rows[1:, :column] != rows[:-1, :column]).any(axis=1)))
        offsets, keys = np.append(starts, len(rows)), rows[:, column]
        kinds = number_segments(np.zeros(len(starts), np.int32), offsets, keys, children)
        parts = (slice(*offsets[first : first + 2]) for first in firsts(kinds))
        numbers = keys.view(np.float64) if variable.type is REAL else keys
        nodes = [
            _cases(variable, numbers[p].tolist(), [nodes[c] for c in children[p]], otherwise) for p in parts
        ]
        rows, children = rows[starts], kinds
    return nodes[0]


def _cases(variable: Variable, keys: list[float], results: list[Expr], otherwise: Expr) -> Expr:
    """The result for the variable's value, among ascending keys."""
    checkpoint("writing the blocks as an expression")
    if variable.type is BOOL or variable.type.labels:
        by_key = dict(zip(keys, results, strict=True))
        options = [by_key.get(key, otherwise) for key in range(len(variable.type.labels) or 2)]
        if variable.type.labels:
            return build.select(variable, options)
        return build.if_else(variable, *options[::-1])
    if not (half := len(keys) // 2):
        return build.if_else(build.equal(variable, build.constant(keys[0])), results[0], otherwise)
    low, high = (_cases(variable, keys[p], results[p], otherwise) for p in (slice(half), slice(half, None)))
    return build.if_else(build.less(variable, build.constant(keys[half])), low, high)
