"""Values of a small MDP given as ``{state: {action: (reward, {next state: probability})}}``.

A state with no action is terminal, and probability that is missing from a row ends the episode.
"""

import math
from collections import defaultdict

import numpy as np


def expect(probabilities, values):
    return sum(probability * values[state] for state, probability in probabilities.items())


def q_values(choices, values, discount):
    return {
        a: reward + discount * expect(probabilities, values) for a, (reward, probabilities) in choices.items()
    }


def backup(table, values, discount):
    return {state: max(q_values(table[state], values, discount).values(), default=0.0) for state in table}


def blend(weighted):
    """The one choice that picks among (choice, weight) pairs at random."""
    successors = defaultdict(float)
    for (_, probabilities), weight in weighted:
        for state, probability in probabilities.items():
            successors[state] += weight * probability
    return sum(weight * reward for (reward, _), weight in weighted), dict(successors)


def optimal_values(table, discount):
    """The optimal values with no horizon: the least solution of Bellman's inequalities.

    At discount 1 an episode must end, or go on for ever without reward. A state that cannot make sure of
    that is worth minus infinity. ``OverflowError`` says that some other state can gain without bound.
    """
    from scipy.optimize import linprog

    idle = _idle(table) if discount == 1 else {state for state in table if not table[state]}
    safe = _safe(table, idle) if discount == 1 else table
    index = {state: i for i, state in enumerate(safe)}
    rows, rewards = [np.zeros(len(safe))], [0.0]
    for state, choices in safe.items():
        for reward, probabilities in choices.values():
            rows.append(np.zeros(len(safe)))
            rows[-1][[index[after] for after in probabilities]] = discount * np.array(
                list(probabilities.values())
            )
            rows[-1][index[state]] -= 1
            rewards.append(reward)
    values = dict.fromkeys(table, -math.inf)
    if safe:
        bounds = [(0 if state in idle else None, None) for state in safe]
        tight = {"primal_feasibility_tolerance": 1e-10, "dual_feasibility_tolerance": 1e-10}
        solution = linprog(np.ones(len(safe)), rows, -np.array(rewards), bounds=bounds, options=tight)
        if solution.status == 2:
            raise OverflowError("the total reward is unbounded")
        values.update(zip(safe, solution.x.tolist(), strict=True))
    return values


def _idle(table):
    """The states that can earn exactly nothing at every step from now on."""

    def can_idle(choices):
        return not choices or any(
            r == 0 and idle.issuperset(probabilities) for r, probabilities in choices.values()
        )

    idle = set(table)
    while (fewer := {state for state in idle if can_idle(table[state])}) != idle:
        idle = fewer
    return idle


def _safe(table, idle):
    """The part of the table from which an idle state, or the end, can be reached almost surely."""

    def advances(probabilities):
        return sum(probabilities.values()) < 1 - 1e-9 or not reaching.isdisjoint(probabilities)

    while True:
        reaching = set(idle)
        while more := {s for s in table if any(advances(c) for _, c in table[s].values())} - reaching:
            reaching |= more
        smaller = {
            state: {action: choice for action, choice in choices.items() if reaching.issuperset(choice[1])}
            for state, choices in table.items()
            if state in reaching
        }
        if smaller == table:
            return table
        table = smaller
