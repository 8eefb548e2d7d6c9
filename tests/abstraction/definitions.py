"""Each criterion by its definition, on the tables of ``brute``. A partition is a label for each state."""

import itertools
import random
from collections import defaultdict
from dataclasses import replace

import numpy as np
from scipy.optimize import linprog

from tests.abstraction.brute import group, random_case, unfolded
from tests.oracle import tabular


def tied_case(seed, horizons=(1, 2, 3, 6, None), copies=True):
    """Few distinct rewards and probabilities, so that states often agree, and often only up to rounding."""
    case, rng = random_case(seed, horizons), random.Random(seed)
    rewards = rng.choice([[0.0, 1.0], [0.0, 0.0, 0.0, -2.0], [0.3, 0.1 + 0.2, 0.7], [-1.0, 0.5, 2.0]])
    table = {
        s: {
            a: (rng.choice(rewards), dict.fromkeys(after, 1 / len(after)))
            for a, (_, after) in choices.items()
        }
        for s, choices in case.table.items()
    }
    case = replace(case, table=table, weights=None)
    return unfolded(case, seed) if copies and rng.random() < 0.6 else case


def shuffled(case, seed):
    """Each state gives its actions new names."""
    rng = random.Random(seed)
    return replace(
        case,
        table={
            s: dict(zip(rng.sample(range(4), len(c)), c.values(), strict=True)) for s, c in case.table.items()
        },
    )


def numbered(labels):
    numbers = {}
    return [numbers.setdefault(label, len(numbers)) for label in labels]


def parts(blocks):
    return group(range(len(blocks)), lambda state: blocks[state]).values()


def refines(fine, coarse):
    return len(set(zip(fine, coarse, strict=True))) == len(set(fine))


def lumped(probabilities, blocks):
    totals = defaultdict(float)
    for state, probability in probabilities.items():
        totals[blocks[state]] += probability
    return totals


def coarsest(case, *, named):
    """Bisimulation if actions are ``named``, and otherwise homomorphism."""

    def effect(action, reward, probabilities):
        after = frozenset(
            (block, round(probability, 9)) for block, probability in lumped(probabilities, blocks).items()
        )
        return action if named else None, round(reward, 9), after

    blocks = [0] * len(case.table)
    for _ in case.table:
        blocks = numbered(
            [frozenset(effect(a, *c) for a, c in choices.items()) for choices in case.table.values()]
        )
    return blocks


def q_table(case, values):
    return [
        {a: r + case.discount * tabular.expect(after, values) for a, (r, after) in sorted(choices.items())}
        for choices in case.table.values()
    ]


def optimal_tables(case):
    """The optimal Q-values at each number of steps left."""
    values, tables = dict.fromkeys(case.table, 0.0), []
    for _ in range(case.horizon or 100):
        tables.append(q_table(case, values))
        values = {s: max(q.values(), default=0.0) for s, q in enumerate(tables[-1])}
    return tables if case.horizon else tables[-1:]


def best_actions(q):
    return [action for action in q if q[action] >= max(q.values()) - 1e-11]


def sharing(case, signature):
    tables = optimal_tables(case)
    return numbered(
        (frozenset(case.table[s]), *(signature(table[s]) for table in tables if table[s])) for s in case.table
    )


def policy_tables(case, blocks):
    """The Q-values of every policy that sees only the block and the time, at each number of steps left."""
    rules = list(itertools.product(*(list(case.table[part[0]]) or [None] for part in parts(blocks))))
    futures = {(0.0,) * len(blocks)}
    for steps_left in range(1, case.horizon + 1):
        tables = [q_table(case, dict(enumerate(values))) for values in futures]
        yield from tables
        if steps_left == case.horizon:
            return
        futures = {
            tuple(round(q.get(rule[block], 0.0), 13) for q, block in zip(table, blocks, strict=True))
            for table in tables
            for rule in rules
        }


def q_pi(case):
    blocks = numbered(frozenset(choices) for choices in case.table.values())
    while len(set(blocks)) < len(blocks):
        for table in policy_tables(case, blocks):
            finer = numbered(
                (b, *(round(x, 9) for x in q.values())) for b, q in zip(blocks, table, strict=True)
            )
            if finer != blocks:
                blocks = finer
                break
        else:
            break
    return blocks


def ferns(case, span):
    """With a horizon. States with different legal actions are as far apart as values can be."""

    def transport(supply, demand):
        rows = np.kron(np.eye(len(supply)), np.ones(len(demand)))
        columns = np.kron(np.ones(len(supply)), np.eye(len(demand)))
        prices = apart[np.ix_(list(supply), list(demand))].ravel()
        return linprog(prices, A_eq=np.vstack([rows, columns]), b_eq=[*supply.values(), *demand.values()]).fun

    def distance(one, other, steps):
        if one.keys() != other.keys():
            return span * sum(case.discount**step for step in range(steps))
        gaps = (abs(one[a][0] - other[a][0]) + case.discount * transport(one[a][1], other[a][1]) for a in one)
        return max(gaps, default=0.0)

    apart = np.zeros((len(case.table),) * 2)
    for steps in range(1, case.horizon + 1):
        upper = np.zeros_like(apart)
        for s, t in itertools.combinations(case.table, 2):
            upper[s, t] = distance(case.table[s], case.table[t], steps)
        apart = upper + upper.T
    return apart
