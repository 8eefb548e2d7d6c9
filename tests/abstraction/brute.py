"""Each family straight from its definition, on a table ``{state: {action: (reward, {next:
probability})}}``.
"""

import itertools
import random
from collections import defaultdict
from dataclasses import dataclass, replace
from functools import cache, cached_property

import numpy as np
from scipy.sparse import csr_array

from factored_abs.explicit.mdp import ExplicitMDP
from factored_abs.explicit.tabular import table_model
from tests.oracle import tabular

FOR_EVER = 60
"""Steps that stand for no horizon, at a discount of at most 0.6."""


@dataclass(frozen=True)
class Case:
    table: dict
    labels: dict
    """Of each state: those with equal labels are to share a block."""
    starts: dict
    horizon: int | None
    discount: float = 1.0
    weights: dict | None = None

    @cached_property
    def block(self):
        """Ended states go apart, and so do all sets of legal actions where none is common."""
        groups = group(self.table, lambda s: (self.labels[s], not self.table[s]))
        shares = {key: bool(self.common(states)) for key, states in groups.items()}
        return {
            s: (key, None if shares[key] else frozenset(self.table[s])) for key in groups for s in groups[key]
        }

    @cached_property
    def members(self):
        return group(self.table, self.block.get)

    @property
    def steps(self):
        return self.horizon or FOR_EVER

    def flat(self):
        return table_model(self.explicit())

    def explicit(self):
        """For a table whose states and actions are 0, 1, and so on."""
        choices = [(a, *self.table[s][a]) for s in self.table for a in sorted(self.table[s])]
        rows = [[probabilities.get(s, 0.0) for s in self.table] for _, _, probabilities in choices]
        return ExplicitMDP.from_arrays(
            np.cumsum([0, *map(len, self.table.values())]),
            np.array([action for action, _, _ in choices], int),
            np.array([reward for _, reward, _ in choices]),
            csr_array(np.array(rows).reshape(len(rows), len(self.table))),
            np.array(list(self.starts)),
            np.array(list(self.starts.values())),
            horizon=self.horizon,
            discount=self.discount,
        )

    def common(self, states):
        return [a for a in self.table[next(iter(states))] if all(a in self.table[s] for s in states)]

    def lumped(self, state, action):
        probabilities = defaultdict(float)
        for after, probability in self.table[state][action][1].items():
            probabilities[self.block[after]] += probability
        return probabilities

    def q(self, state, action, values):
        reward, probabilities = self.table[state][action]
        return reward + self.discount * sum(
            p * values[self.block[after]] for after, p in probabilities.items()
        )

    def mean(self, states, value):
        weights = [self.weights[s] if self.weights else 1 for s in states]
        weights = weights if any(weights) else [1] * len(states)
        return sum(w * value(s) for w, s in zip(weights, states, strict=True)) / sum(weights)

    def iterate(self, backup):
        values = dict.fromkeys(self.members, 0.0)
        for _ in range(self.steps):
            values = {b: backup(m, values) if self.table[m[0]] else 0.0 for b, m in self.members.items()}
        return sum(probability * values[self.block[s]] for s, probability in self.starts.items())

    def optimal(self):
        values = dict.fromkeys(self.table, 0.0)
        for _ in range(self.steps):
            values = tabular.backup(self.table, values, self.discount)
        return tabular.expect(self.starts, values)

    def weighted(self):
        return self.iterate(
            lambda m, v: max(self.mean(m, lambda s, a=a: self.q(s, a, v)) for a in self.common(m))
        )

    def projected(self):
        return self.iterate(lambda m, v: self.mean(m, lambda s: max(self.q(s, a, v) for a in self.table[s])))

    def robust(self):
        return (
            self.iterate(lambda m, v: max(min(self.q(s, a, v) for s in m) for a in self.common(m))),
            self.iterate(lambda m, v: max(self.q(s, a, v) for s in m for a in self.table[s])),
        )

    def game(self):
        return tuple(
            self.iterate(
                lambda m, v, nature=nature: nature(max(self.q(s, a, v) for a in self.table[s]) for s in m)
            )
            for nature in (min, max)
        )

    def interval(self):
        def worth(members, action, values, nature):
            having = [s for s in members if action in self.table[s]]
            rows = [self.lumped(s, action) for s in having]
            probabilities = {b: min(row[b] for row in rows) for b in values}
            for b in sorted(values, key=values.get, reverse=nature is max):
                probabilities[b] = min(
                    max(row[b] for row in rows), probabilities[b] + 1 - sum(probabilities.values())
                )
            return nature(self.table[s][action][0] for s in having) + self.discount * tabular.expect(
                probabilities, values
            )

        return (
            self.iterate(lambda m, v: max(worth(m, a, v, min) for a in self.common(m))),
            self.iterate(
                lambda m, v: max(worth(m, a, v, max) for a in {a for s in m for a in self.table[s]})
            ),
        )

    def windows(self, length):
        """The case whose states are pairs of the last blocks and actions, and a state."""
        table, stack = {}, [((), s) for s in self.starts]
        while stack:
            window, state = pair = stack.pop()
            if pair not in table:
                table[pair] = {
                    a: (
                        r,
                        {
                            ((*window, (self.block[state], a))[-length:], s): p
                            for s, p in probabilities.items()
                        },
                    )
                    for a, (r, probabilities) in self.table[state].items()
                }
                stack += [after for _, probabilities in table[pair].values() for after in probabilities]
        labels = {(window, s): (window, self.block[s]) for window, s in table}
        starts = {((), s): probability for s, probability in self.starts.items()}
        return replace(self, table=table, labels=labels, starts=starts, weights=None)

    def pomdp(self):
        """A search through all histories, carrying probabilities that are not normalised."""

        def observed(mass, steps):
            parts = group(mass, self.block.get).values()
            return sum(best({s: mass[s] for s in part}, steps) for part in parts) if steps else 0.0

        def worth(mass, action, steps):
            reward, later = tabular.blend([(self.table[s][action], p) for s, p in mass.items()])
            return reward + self.discount * observed(later, steps - 1)

        def best(mass, steps):
            return max((worth(mass, action, steps) for action in self.common(mass)), default=0.0)

        return observed(self.starts, self.horizon)

    def is_bisimulation(self):
        def signature(s):
            return {
                a: (round(r, 9), {b: round(p, 9) for b, p in self.lumped(s, a).items()})
                for a, (r, _) in self.table[s].items()
            }

        return all(
            signature(s) == signature(members[0]) for members in self.members.values() for s in members
        )

    def earned(self, plan):
        """Follow a plan through every outcome, for a table whose states are 0, 1, and so on."""
        offsets = np.cumsum([0, *map(len, self.table.values())])

        @cache
        def value(memory, state, steps):
            if not steps or not self.table[state]:
                return 0.0
            here, left, actions = np.array([state]), self.horizon and steps, sorted(self.table[state])
            action = -1
            if hasattr(plan, "controller"):
                (action,), (memory,) = plan.controller.step(np.array([memory]), here, left)
            if action < 0:
                (choice,) = getattr(plan, "fallback", plan).choose(here, left)
                assert offsets[state] <= choice < offsets[state + 1]
                action = actions[choice - offsets[state]]
            reward, probabilities = self.table[state][action]
            return reward + self.discount * sum(
                p * value(memory, s, steps - 1) for s, p in probabilities.items()
            )

        return sum(p * value(0, s, self.steps) for s, p in self.starts.items())


def group(items, key):
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return dict(groups)


def distribution(rng, over):
    support = rng.sample(over, rng.randint(1, min(3, len(over))))
    weights = [rng.randint(1, 9) for _ in support]
    return {item: weight / sum(weights) for item, weight in zip(support, weights, strict=True)}


def random_case(seed, horizons=(1, 2, 3, 5, 12, None), *, regular=False):
    """Unless it is ``regular``, a case may have terminal states, illegal actions and uneven weights."""
    rng = random.Random(seed)
    states, actions = list(range(rng.randint(2, 8))), list(range(rng.randint(1, 3)))
    ending, illegal = (0, 0) if regular else (rng.choice([0, 0.2]), rng.choice([0, 0.3]))

    def choices():
        legal = [action for action in actions if rng.random() >= illegal] or [rng.choice(actions)]
        return {action: (rng.randint(-30, 50) / 10, distribution(rng, states)) for action in legal}

    table = {state: {} if rng.random() < ending else choices() for state in states}
    blocks, horizon = rng.randint(1, 4), rng.choice(horizons)
    return Case(
        table,
        {state: rng.randrange(blocks) for state in states},
        distribution(rng, states),
        horizon,
        rng.choice([0.5, 0.9, 1.0] if horizon else [0.0, 0.5, 0.6, 0.6]),
        None if regular or rng.random() < 0.5 else {state: rng.randint(0, 3) for state in states},
    )


def unfolded(case, seed):
    """The case with each state copied, and each probability spread at random over the copies: a
    bisimulation.
    """
    rng, numbers = random.Random(seed), itertools.count()
    copies = {state: [next(numbers) for _ in range(rng.randint(1, 3))] for state in case.table}

    def spread(probabilities):
        return {
            copy: p * share
            for s, p in probabilities.items()
            for copy, share in distribution(rng, copies[s]).items()
        }

    labels = {copy: state for state in case.table for copy in copies[state]}
    table = {
        c: {a: (r, spread(probabilities)) for a, (r, probabilities) in case.table[s].items()}
        for c, s in labels.items()
    }
    return Case(table, labels, spread(case.starts), case.horizon, case.discount)
