"""A root that need not end, planned by the steps left. Its children keep their stationary policies.

Backward induction runs on the root's execution, so a child that the horizon cuts short earns just what its
steps so far did.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from factored_abs.arrays import Floats, Ints
from factored_abs.dp.dispatch import optimise
from factored_abs.explicit.mdp import ExplicitMDP
from factored_abs.explicit.segments import offsets_of
from factored_abs.hierarchy.grounding import STEPS_IN_A_PENALTY
from factored_abs.hierarchy.solving.execution import Listing
from factored_abs.hierarchy.solving.table import TimedTable
from factored_abs.hierarchy.stack import ENDED, STRANDED
from factored_abs.policies.evaluation.timed import values_by_steps_left

if TYPE_CHECKING:
    from factored_abs.hierarchy.solving.tasks import TaskSolver


def timed_table(root: TaskSolver, listing: Listing, horizon: int) -> tuple[TimedTable, Floats]:
    """The best plan for so many steps, and in each state the probability that it ends outside its goal."""
    choices, states, places, depths = listing
    size, values, discount = choices.operator.shape[1], states.values(), root.model.discount
    offsets, ended = offsets_of(np.bincount(choices.states, minlength=size)), root.has_ended(values)
    scores = np.zeros(size)
    scores[places[ended]] = root.scores(values[ended])
    if has_goal := root.definition.has_goal:
        scores *= max(1, 2 * horizon / STEPS_IN_A_PENALTY)  # The penalty must outweigh all that a run earns.
    steered = choices.rewards + discount * choices.expect(scores) if scores.any() else choices.rewards
    mdp = choices.as_mdp(offsets, steered, horizon=horizon, discount=discount)
    optimum, risks = optimise(mdp), np.zeros(size)
    earned = _totals(mdp, optimum.picks, choices.rewards) if scores.any() else optimum.values
    if has_goal and scores.any():
        risks = _totals(mdp, optimum.picks, choices.expect(scores != 0))
    choosing = np.flatnonzero(np.diff(offsets)[places])

    def chosen(picks: Ints) -> Ints:
        return np.asarray(offsets[places[choosing]] + picks[places[choosing]])

    options: dict[int, Ints] = {}
    for picks in optimum.picks:  # Neighbouring steps often share one array.
        if id(picks) not in options:
            options[id(picks)] = np.where(ended, ENDED, STRANDED).astype(np.int32)
            options[id(picks)][choosing] = choices.moves[chosen(picks)]
    schedule, completions = [options[id(picks)] for picks in optimum.picks], earned[places]
    completions[choosing] -= root.of_children(
        "values", values[choosing], schedule[-1][choosing], choices.rewards[chosen(optimum.picks[-1])]
    )
    columns = schedule[-1], earned[places], completions
    return TimedTable(root.name, states, *columns, horizon, schedule, horizon - depths), risks[places]


def _totals(mdp: ExplicitMDP, picks: Sequence[Ints], rewards: Floats) -> Floats:
    """What a plan earns of other rewards."""
    return deque(values_by_steps_left(replace(mdp, rewards=rewards), picks), maxlen=1)[0]
