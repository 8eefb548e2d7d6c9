"""The upper bound: projections that trade at prices on the variables that they share.

Where two projections read the same variables, one is paid a price for each assignment of them, at each
step, and the other pays it. Along a real run the payments cancel, and no projection can earn more than its
own optimum. So at *any* prices the sum of those optima bounds the optimum of the model. This is the
Lagrangian dual of an occupancy LP with local marginals. It is convex in the prices, and its gradient is by
how much the projections' occupancies disagree.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import combinations_with_replacement

import numpy as np

from factored_abs.arrays import Floats, Ints
from factored_abs.explicit.table import KeyTable
from factored_abs.jit import kernel
from factored_abs.limits import checkpoint, reserve
from factored_abs.model.expr import Role, Variable
from factored_abs.solvers.decomposition.projection import Projection
from factored_abs.solvers.decomposition.relaxation import Scope

_ROUNDING = 1e-12
"""Relative to the sums that were formed, for each step."""
_MOMENTUM = 0.9
_SLOWEST, _FASTEST = 0.02, 5.0
_HOT, _COLD = 0.2, 0.001
"""Temperatures, as shares of the spread of a projection's rewards."""
_NEGLIGIBLE_MASS = 1e-6
_NEGLIGIBLE_EXPONENT = -16.0
_PARTNERS_CONSIDERED = 3


class Market:
    def __init__(self, projections: Sequence[Projection], steps: int) -> None:
        self.projections, self.steps = projections, steps
        accounts: list[list[Ints]] = [[] for _ in projections]
        goods = 0
        for seller, buyer, shared in _links([frozenset(projection.columns) for projection in projections]):
            checkpoint("linking clusters")
            table = KeyTable(len(shared))
            for side, party in enumerate((seller, buyer)):
                keys = np.ascontiguousarray(projections[party].values_of(shared)).view(np.uint64)
                accounts[party].append(2 * (goods + table.add(keys).astype(np.int64)) + side)
            goods += len(table)
        reserve(8 * steps * (6 * goods + 2 * max(len(p.rows) for p in projections)), "the prices")
        self._accounts = [
            np.array(own, np.int64).reshape(len(own), len(projection.rows)).T.copy()
            for own, projection in zip(accounts, projections, strict=True)
        ]
        """For each row and link, twice the number of the good, plus one for the side that pays."""
        self._prices, self._motion = np.zeros((goods, steps)), np.zeros((3, goods, steps))
        self._motion[1] = 10 * _SLOWEST
        self._spread = float(np.mean([np.ptp(projection.rewards) for projection in projections])) or 1.0
        self.has_goods = goods > 0
        self._masses = np.zeros((2 * goods, steps))

    def certify(self) -> tuple[float, list[Floats]]:
        """The bound at the present prices, and each projection's values by step and state."""
        values = list(self._plan(0.0))
        bound = sum(
            own[0] @ projection.start for own, projection in zip(values, self.projections, strict=True)
        )
        largest_price = np.abs(self._prices).max(initial=0)
        sums = sum(np.abs(own).max() + largest_price for own in values)
        return float(bound + _ROUNDING * self.steps * sums), values

    def adjust(self, cooled: float) -> None:
        """Move the prices towards agreement. Choices are soft, and harden as ``cooled`` goes from 0 to 1."""
        temperature = self._spread * _HOT * (_COLD / _HOT) ** cooled
        self._masses.fill(0)
        for _ in self._plan(temperature):
            pass
        _move(self._prices, self._motion, self._masses, temperature)

    def _plan(self, temperature: float) -> Iterator[Floats]:
        for projection, accounts in zip(self.projections, self._accounts, strict=True):
            checkpoint("adjusting prices")
            successors = projection.successors
            arrays = (
                successors.indptr.astype(np.int64),
                successors.indices.astype(np.int64),
                successors.data,
            )
            mdp = (projection.offsets, projection.laws, *arrays)
            table = _incomes(projection.rewards, accounts, self._prices)
            yield _induce(*mdp, table, temperature)
            if temperature:
                _occupy(*mdp, table, projection.start, accounts, self._masses)


def _links(scopes: Sequence[Scope]) -> Iterator[tuple[int, int, list[Variable]]]:
    """Enough links that all readers of a variable, or of two, are joined by links that carry it."""
    readers: dict[tuple[Variable, Variable], list[int]] = defaultdict(list)
    for place in sorted(range(len(scopes)), key=lambda place: -len(scopes[place])):
        pairs = [
            (one, other)
            for one, other in combinations_with_replacement(sorted(scopes[place]), 2)
            if one is other or not one.role is other.role is Role.ACTION
        ]
        unlinked = [pair for pair in pairs if readers[pair]]
        partners = {other for pair in unlinked for other in readers[pair][:_PARTNERS_CONSIDERED]}
        for other in sorted(partners, key=lambda other: (-len(scopes[other] & scopes[place]), other)):
            rest = [pair for pair in unlinked if not scopes[other].issuperset(pair)]
            if len(rest) < len(unlinked):
                yield place, other, sorted(scopes[place] & scopes[other])
            unlinked = rest
        for pair in pairs:
            readers[pair].append(place)


@kernel
def _incomes(rewards: Floats, accounts: Ints, prices: Floats) -> Floats:
    """By step and row, the reward plus what is received, less what is paid."""
    steps = prices.shape[1]
    table, income = np.empty((steps, len(rewards))), np.empty(steps)
    for row in range(len(rewards)):
        income[:] = rewards[row]
        for link in range(accounts.shape[1]):
            good, sign = accounts[row, link] >> 1, 1.0 - 2.0 * (accounts[row, link] & 1)
            for step in range(steps):
                income[step] += sign * prices[good, step]
        for step in range(steps):
            table[step, row] = income[step]
    return table


@kernel
def _induce(
    offsets: Ints, laws: Ints, ends: Ints, targets: Ints, odds: Floats, table: Floats, temperature: float
) -> Floats:
    """Backward induction. At a temperature it is soft, and leaves each row's probability in the table."""
    values, expected = np.zeros((len(table) + 1, len(offsets) - 1)), np.empty(len(ends) - 1)
    for step in range(len(table) - 1, -1, -1):
        q, later = table[step], values[step + 1]
        for law in range(len(expected)):
            total = 0.0
            for entry in range(np.uint64(ends[law]), np.uint64(ends[law + 1])):
                total += odds[entry] * later[np.uint64(targets[entry])]
            expected[law] = total
        for state in range(len(offsets) - 1):
            first, last, best = np.uint64(offsets[state]), np.uint64(offsets[state + 1]), -np.inf
            for row in range(first, last):
                q[row] += expected[np.uint64(laws[row])]
                best = max(best, q[row])
            if temperature:
                total = 0.0
                for row in range(first, last):
                    exponent = (q[row] - best) * (1 / temperature)
                    q[row] = math.exp(exponent) if exponent > _NEGLIGIBLE_EXPONENT else 0.0
                    total += q[row]
                for row in range(first, last):
                    q[row] *= 1 / total
                best += temperature * math.log(total)
            values[step, state] = best
    return values


@kernel
def _occupy(
    offsets: Ints,
    laws: Ints,
    ends: Ints,
    targets: Ints,
    odds: Floats,
    table: Floats,
    start: Floats,
    accounts: Ints,
    masses: Floats,
) -> None:
    """Follow the rows' probabilities from the start, and add up how much of each good is traded at each
    step.
    """
    present = start.copy()
    for step in range(len(table)):
        shares, flows = table[step], np.zeros(len(ends) - 1)
        for state in range(len(present)):
            for row in range(np.uint64(offsets[state]), np.uint64(offsets[state + 1])):
                shares[row] *= present[state]
                flows[np.uint64(laws[row])] += shares[row]
        present[:] = 0
        for law in range(len(flows)):
            for entry in range(np.uint64(ends[law]), np.uint64(ends[law + 1])):
                present[np.uint64(targets[entry])] += flows[law] * odds[entry]
    history = np.empty(len(table))
    for row in range(len(laws)):
        for step in range(len(table)):
            history[step] = table[step, row]
        for link in range(accounts.shape[1]):
            account = accounts[row, link]
            for step in range(len(table)):
                masses[account, step] += history[step]


@kernel
def _move(prices: Floats, motion: Floats, masses: Floats, temperature: float) -> None:
    """A step with momentum on the relative excess demand, so that rare goods move as fast as common ones.

    Each price has a rate of its own, which grows until the excess changes sign.
    """
    velocity, rates, last_excess = motion[0], motion[1], motion[2]
    for good in range(len(prices)):
        for step in range(prices.shape[1]):
            supply, demand = masses[2 * good, step], masses[2 * good + 1, step]
            excess = (demand - supply) / (demand + supply + _NEGLIGIBLE_MASS)
            rate = rates[good, step] * (0.7 if excess * last_excess[good, step] < 0 else 1.1)
            rates[good, step], last_excess[good, step] = min(max(rate, _SLOWEST), _FASTEST), excess
            push = temperature * rates[good, step] * excess
            velocity[good, step] = _MOMENTUM * velocity[good, step] + push
            prices[good, step] += _MOMENTUM * velocity[good, step] + push
