"""One step of a model, seen on the kept variables. Every projection is made of it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from factored_abs.arrays import Bools, Floats, Ints
from factored_abs.budget import Budget
from factored_abs.explicit import segments
from factored_abs.explicit.states import StateSet
from factored_abs.explicit.stepping.evaluator import Evaluator
from factored_abs.model import build
from factored_abs.model.expr import Expr, Role, Variable
from factored_abs.model.mdp import Model
from factored_abs.model.static.closure import restricted
from factored_abs.model.static.terms import terms
from factored_abs.projection.marginals import INVALID, Marginals
from factored_abs.projection.successors import Diagram, Successors
from factored_abs.projection.unlisted import Unlisted, number_range
from factored_abs.symbolic.starts import start_distribution
from factored_abs.words import grouped


class Outcomes(NamedTuple):
    """Which rows are valid; and for those, the ends (rows, 2) of the expected reward, and the next block."""

    valid: Bools
    rewards: Floats
    nodes: Ints


class ProjectedStep:
    """Takes rows over ``columns``: the variables of ``blocks``, and any other states and actions.

    It follows the values of the ``latents``, which come after those that they read. No run of a sound model
    takes an invalid row, which has no finite reward or leaves a variable's range.
    """

    def __init__(
        self,
        blocks: StateSet,
        columns: Sequence[Variable],
        latents: Sequence[Variable],
        reward: Expr,
        marginals: Marginals,
        unlisted: Unlisted,
        budget: Budget,
    ) -> None:
        self.successors = Successors(blocks, marginals, budget)
        self._kept, self._latents, self._marginals, self._budget = (
            blocks.variables,
            latents,
            marginals,
            budget,
        )
        self._columns = {variable: place for place, variable in enumerate([*columns, *latents])}
        known = self._columns.keys()
        # Terms that read the same listed variables are bounded together, once for each of their values.
        parts = grouped(terms(reward) if reward.reads - known else [reward], self._listed_reads)
        self._exact_reward = Evaluator([*known], [build.add(parts.pop(None, ()))])
        self._uncertain_rewards = [number_range(build.add(part), unlisted) for part in parts.values()]

    def __call__(self, rows: Ints) -> Outcomes:
        count, columns = len(rows), self._columns
        if not count:
            return Outcomes(np.empty(0, np.bool_), np.empty((0, 2)), np.empty(0, np.int32))
        owners, rows, weights = self._branches(rows)
        numbers = np.empty((len(self._kept), len(rows)), np.int32)
        for place, variable in enumerate(self._kept):
            numbers[place] = self._marginals(variable, rows, columns)
        exact = self._exact_reward(rows)
        fine = (numbers != INVALID).all(axis=0) & np.isfinite(exact[:, 0])
        rewards = sum((term(rows, columns) for term in self._uncertain_rewards), exact.repeat(2, axis=1))
        valid = np.bincount(owners[fine], minlength=count) > 0
        valid[owners[~fine & (weights[:, 0] > 0)]] = False
        fine &= valid[owners]
        rewards, weights, nodes = (
            rewards[fine],
            weights[fine],
            self.successors.products(numbers.compress(fine, axis=1)),
        )
        if not self._latents or not len(nodes):
            return Outcomes(valid, rewards, nodes)
        offsets = segments.offsets_of(np.bincount(owners[fine], minlength=count)[valid])
        draw = Diagram(len(nodes), offsets, np.arange(len(nodes), dtype=np.int32), offsets[:-1], weights)
        means = [
            draw.extreme_means(ends, sign)[len(nodes) :]
            for ends, sign in zip(rewards.T, (-1, 1), strict=True)
        ]
        return Outcomes(valid, np.column_stack(means), self.successors.mixtures(offsets, nodes, weights))

    def _listed_reads(self, term: Expr) -> frozenset[Variable] | None:
        listed = frozenset(variable for variable in term.reads if variable in self._columns)
        return listed if listed != term.reads else None

    def _branches(self, rows: Ints) -> tuple[Ints, Ints, Floats]:
        """The rows with each possible value of the latents: their owners, and their probabilities' ends."""
        marginals, owners, weights = self._marginals, np.arange(len(rows)), np.ones((len(rows), 2))
        for latent in self._latents:
            numbers = marginals(latent, rows, self._columns)
            # No run reads a latent whose probabilities are not numbers, so its first value will do.
            unread, drawn = np.flatnonzero(numbers == INVALID), np.flatnonzero(numbers != INVALID)
            offsets, entries = marginals.entries(numbers[drawn])
            self._budget.spend(len(entries) + len(unread) - len(rows), "the outcomes of shared draws")
            sources = np.append(drawn[segments.owners(offsets)], unread)
            values = np.append(marginals.values[entries], np.zeros_like(unread))
            limits = np.vstack([marginals.limits[entries], np.ones((len(unread), 2))])
            sources = sources[order := sources.argsort(kind="stable")]
            owners, weights = owners[sources], weights[sources] * limits[order]
            rows = np.column_stack([rows[sources], values[order]])
        return owners, rows, weights


def start_blocks(model: Model, blocks: StateSet) -> tuple[Ints, Floats]:
    """The blocks in which the model starts, which are added if they are new, and their probabilities."""
    if not blocks.variables:
        return blocks.add(np.empty((1, 0), np.int64)), np.ones(1)
    seen = restricted(model, blocks.variables)
    states, weights = start_distribution(seen)
    return blocks.add(states[:, [seen.variables.index(variable) for variable in blocks.variables]]), weights


def assignments(domains: dict[Variable, range], most_actions: int | None = None) -> Ints:
    """All with at most so many action variables off their defaults, in lexicographic order."""
    rows, changes = np.zeros((1, len(domains)), np.int64), np.zeros(1, np.int64)
    for column, (variable, values) in enumerate(domains.items()):
        rows, changes = rows.repeat(len(values), axis=0), changes.repeat(len(values))
        rows[:, column] = np.tile(values, len(rows) // len(values))
        if variable.role is Role.ACTION and most_actions is not None:
            changes += rows[:, column] != variable.default
            rows, changes = rows[changes <= most_actions], changes[changes <= most_actions]
    return rows
