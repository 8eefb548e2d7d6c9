"""The optimal total reward, with no horizon and no discount.

An episode has a total if it ends, or stays in a zero-reward end component. A state that cannot
make sure of either is a dead end, worth minus infinity. With a stop allowed where staying is possible,
the optimum is that of the best proper policy, which policy iteration finds.

That holds unless staying in a cycle of other rewards might be better. If they add up to a gain, the total
is unbounded. If they cancel, the total has no limit, which matters only where stopping short would beat the
optimum: in a state of negative value. Both are refused, in any state of the MDP.

The guarantee: let d be the most by which Bellman's equation fails, which is about 1e-14 of the values, and
N a bound on the steps that the returned policy is expected to take. The error is d N. The policy earns the
values to within it, and one that takes n steps beats them by at most d n.
"""

from __future__ import annotations

import numpy as np

from factored_abs.arrays import Bools, Floats, Ints
from factored_abs.dp.backup import backup
from factored_abs.dp.chain import NEGLIGIBLE
from factored_abs.dp.graph import STOP, ChoiceGraph
from factored_abs.dp.implicit import graph_of, iteration_on
from factored_abs.dp.improvement import BALANCED, PolicyIteration, UnboundedError
from factored_abs.dp.optimum import Optimum
from factored_abs.errors import InputError, LimitError
from factored_abs.explicit.mdp import ExplicitMDP
from factored_abs.limits import checkpoint
from factored_abs.model.naming import describe
from factored_abs.model.rows import valuation
from factored_abs.options import option

_GAINS = "is unbounded: a policy can go on gaining for ever from {}"
_OSCILLATES = "is undefined: gains and losses can follow each other for ever from {}"
_NEVER_ENDS = "is not finite: from {}, no policy is sure to end or to stop losing"
_MOST_STEPS = 1e13
_TRIAL_BACKUPS = 5


class NoFiniteTotalError(InputError):
    """The total reward is infinite or undefined, as ``state`` shows."""

    def __init__(self, mdp: ExplicitMDP, state: int, fault: str) -> None:
        self.state = int(state)
        values = mdp.states.values(np.array([state]))[0]
        named = valuation(mdp.states.variables, values)
        shown = f"the state {describe(named)}" if named else "the start"
        super().__init__(
            f"the total reward {fault.format(shown)}; "
            f"set a {option('discount')} below 1, or a {option('horizon')}"
        )


def solve(mdp: ExplicitMDP) -> Optimum:
    """Probability that is missing from a row ends the episode. Every start must have a finite value."""
    if len(mdp.starts):
        _refuse_drift(mdp)
    graph = graph_of(mdp)
    try:
        balanced = _balanced_states(graph, mdp.rewards)
        policy, values, error = _optimise(graph, mdp.rewards)
    except UnboundedError as cycle:
        raise NoFiniteTotalError(mdp, cycle.state, _GAINS) from None
    if (oscillating := balanced & (values < -error - BALANCED * np.abs(mdp.rewards).max(initial=0))).any():
        raise NoFiniteTotalError(mdp, int(oscillating.argmax()), _OSCILLATES)
    if (dead_ends := np.isinf(values[mdp.starts])).any():
        raise NoFiniteTotalError(mdp, mdp.starts[dead_ends.argmax()], _NEVER_ENDS)
    picks = np.where(policy == STOP, 0, policy - mdp.offsets[:-1]).astype(np.int32)
    return Optimum(mdp, values, [picks], error, "policy iteration")


def _refuse_drift(mdp: ExplicitMDP) -> None:
    """Refuse at once a model that never ends, if a backup moves all its values the same way."""
    if not np.diff(mdp.offsets).all() or mdp.operator.expect(np.ones(mdp.size)).min() < 1 - 1e-12:
        return
    values, noise = np.zeros(mdp.size), BALANCED * np.abs(mdp.rewards).max()
    for _ in range(_TRIAL_BACKUPS):
        checkpoint("solving")
        change = backup(mdp, values)[0] - values
        if change.min() > noise or change.max() < -noise:
            raise NoFiniteTotalError(mdp, mdp.starts[0], _GAINS if change[0] > 0 else _NEVER_ENDS)
        values += change


def _balanced_states(graph: ChoiceGraph, rewards: Floats) -> Bools:
    """The states of cycles whose rewards may cancel; ``UnboundedError`` if some cycle gains."""
    repeatable = graph.end_components_with(rewards > 0, np.isfinite(rewards))
    if not repeatable.any():
        return np.zeros(graph.size, np.bool_)
    # Free to stop anywhere, the optimum is a potential: a cycle loses just what its choices fall short by.
    iteration = iteration_on(graph, np.where(repeatable, rewards, -np.inf), np.ones(graph.size, np.bool_))
    _, potential = iteration.optimise(np.full(graph.size, STOP))
    sizes = np.abs(rewards) + potential[graph.owners] + NEGLIGIBLE * potential.max()
    tight = repeatable & (iteration.advantages(potential) >= -BALANCED * sizes)
    oscillating = graph.end_components_with(rewards > 0, tight)
    return graph.states_with(graph.end_components(oscillating)[0] if oscillating.any() else oscillating)


def _optimise(graph: ChoiceGraph, rewards: Floats) -> tuple[Ints, Floats, float]:
    """The policy, the values and their error."""
    terminal = np.diff(graph.offsets) == 0
    zero_reward = graph.largest_closed(rewards == 0, terminal)
    may_stop = terminal | graph.states_with(zero_reward)
    # A self-loop never helps, and would cost more rounds.
    safe = almost_sure(graph, np.isfinite(rewards) & ~graph.loops, may_stop, graph.may_end)
    dead = ~may_stop & ~graph.states_with(safe)

    leaving = np.where(may_stop, STOP, graph.first(safe & graph.may_end))
    proper = np.where(leaving == STOP, graph.attractor(safe, may_stop | (leaving != STOP)), leaving)
    iteration = iteration_on(graph, np.where(safe, rewards, -np.inf), may_stop | dead)
    policy, values = iteration.optimise(proper)
    error = _error(iteration, policy, values)
    return np.where(policy == STOP, graph.first(zero_reward), policy), np.where(dead, -np.inf, values), error


def almost_sure(graph: ChoiceGraph, safe: Bools, may_stop: Bools, may_end: Bools | bool) -> Bools:
    """The ``safe`` choices that keep it certain to reach a state that may stop, or to end by ``may_end``."""
    while True:
        checkpoint("finding dead ends")
        safe = graph.largest_closed(safe, may_stop)
        exits = may_stop | graph.states_with(safe & may_end)
        trapped = safe & np.isinf(graph.distances(safe, exits))[graph.owners]
        if not trapped.any():
            return safe
        safe &= ~trapped


def _error(iteration: PolicyIteration, policy: Ints, values: Floats) -> float:
    advantages = iteration.advantages(values)
    failure = max(advantages.max(initial=0), -advantages[policy[policy != STOP]].min(initial=0))
    steps = iteration.chain(policy).longest()
    size = np.abs(values).max() + np.abs(iteration.rewards[policy[policy != STOP]]).max(initial=0)
    if steps > _MOST_STEPS or failure > BALANCED * size:
        raise LimitError(
            "episodes last too many steps for their total reward to be found in floating point; "
            f"set a {option('discount')} below 1, or a {option('horizon')}"
        )
    # The probabilities themselves are rounded, which long episodes magnify even if every equation holds.
    return float(max(failure, np.spacing(size)) * steps)
