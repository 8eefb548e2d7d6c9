"""The model projected on a cluster: a small MDP in which the planner also sets the outside parents."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.sparse import csr_array

from factored_abs.arrays import Bools, Floats, Ints
from factored_abs.explicit.evaluator import Evaluator
from factored_abs.explicit.table import KeyTable, first_places
from factored_abs.limits import checkpoint
from factored_abs.model import build
from factored_abs.model.expr import Expr, Role, Variable
from factored_abs.projection.relaxation import Relaxation
from factored_abs.solvers.decomposition.patterns import Cluster
from factored_abs.symbolic.starts import start_distribution

_ROUNDING = 1e-9
_EPSILON = 2.0**-52


@dataclass(frozen=True, eq=False)
class Projection:
    """A state is an assignment of the members. Its choices are the rows that extend it to all columns."""

    members: Sequence[Variable]
    columns: Sequence[Variable]
    rows: Ints
    offsets: Ints
    """Where each state's rows begin. Every state has one."""
    rewards: Floats
    distributions: Ints
    """For each row, a row of ``successors``."""
    successors: csr_array
    """The discounted probability of each next state. Once the episode has ended there is none."""
    start: Floats

    def values_of(self, variables: Sequence[Variable]) -> Ints:
        return self.rows[:, [self.columns.index(variable) for variable in variables]]


def project(relaxation: Relaxation, cluster: Cluster) -> Projection:
    checkpoint("projecting on clusters")
    members = sorted(cluster.members)
    latents = sorted(variable for variable in cluster.scope if variable in relaxation.latents)
    columns = [*members, *sorted(cluster.scope.difference(members, latents))]
    size = math.prod(len(relaxation.domains[variable]) for variable in members)
    rows = _assignments(relaxation, columns)
    states = np.arange(len(rows)) // (len(rows) // size)
    rewards, targets, probabilities, valid = _step(relaxation, cluster, columns, latents, rows)
    # No run takes an invalid row, so they can go. A state that has no other keeps one, and stays put.
    stuck = np.flatnonzero(np.bincount(states[valid], minlength=size) == 0)
    spare = states.searchsorted(stuck)
    rewards[spare], targets[spare] = rewards[valid].min(initial=0), stuck[:, None]
    probabilities[spare], valid[spare] = 1 / probabilities.shape[1], True
    numbers, successors = _distinct(targets[valid], probabilities[valid] * relaxation.model.discount, size)
    offsets, start = states[valid].searchsorted(np.arange(size + 1)), _start(relaxation, members, size)
    return Projection(members, columns, rows[valid], offsets, rewards[valid], numbers, successors, start)


def state_numbers(domains: Sequence[range], values: Ints) -> Ints:
    """The place of each assignment in lexicographic order."""
    numbers = np.zeros(len(values), np.int64)
    for domain, column in zip(domains, values.T, strict=True):
        numbers = numbers * len(domain) + column - domain.start
    return numbers


def _assignments(relaxation: Relaxation, variables: Sequence[Variable]) -> Ints:
    """All within the limit on concurrent actions, in lexicographic order."""
    rows, changes = np.zeros((1, len(variables)), np.int64), np.zeros(1, np.int64)
    for column, variable in enumerate(variables):
        values, most = relaxation.domains[variable], relaxation.model.max_actions
        rows, changes = rows.repeat(len(values), axis=0), changes.repeat(len(values))
        rows[:, column] = np.tile(values, len(rows) // len(values))
        if variable.role is Role.ACTION and most is not None:
            changes += rows[:, column] != variable.default
            rows, changes = rows[changes <= most], changes[changes <= most]
    return rows


def _step(
    relaxation: Relaxation,
    cluster: Cluster,
    columns: Sequence[Variable],
    latents: Sequence[Variable],
    rows: Ints,
) -> tuple[Floats, Ints, Floats, Bools]:
    """For each row: its expected reward, its next states, their probabilities, and whether it is valid."""
    members, running = columns[: len(cluster.members)], build.negate(relaxation.ended)
    weight = build.multiply([running, *(_probability(relaxation, latent) for latent in latents)])
    terms = [build.multiply([build.constant(share), term]) for share, term in cluster.terms]
    # Large terms may cancel, so the sum is rounded up in proportion to their sizes and not to its own.
    size = build.add(build.call("abs", [term]) for term in terms)
    reward = build.add([*terms, build.multiply([build.constant(_EPSILON * len(relaxation.terms)), size])])
    parts = [part for member in members for outcome in relaxation.distributions[member] for part in outcome]
    outputs = [build.all_of(cluster.constraints), weight, build.multiply([weight, reward]), *parts]
    draws = _assignments(relaxation, latents)
    cases = np.hstack([rows.repeat(len(draws), axis=0), np.tile(draws, (len(rows), 1))])
    allowed, weights, rewards, *outcomes = Evaluator([*columns, *latents], outputs)(cases).T
    valid = (allowed != 0) & np.isfinite(rewards) & (weights >= -_ROUNDING)
    happens = weights > 0
    targets, probabilities = np.zeros((len(cases), 1), np.int64), np.where(happens, weights, 0)[:, None]
    for member in members:
        count, domain = 2 * len(relaxation.distributions[member]), relaxation.domains[member]
        values, shares = np.stack(outcomes[:count:2], 1), np.stack(outcomes[1:count:2], 1)
        outcomes = outcomes[count:]
        inside = (values >= domain.start) & (values < domain.stop)
        valid &= ~happens | np.where(inside, shares >= -_ROUNDING, abs(shares) <= _ROUNDING).all(axis=1)
        shares = np.where(inside & (shares > 0), np.minimum(shares, 1), 0)
        shares /= np.maximum(shares.sum(axis=1, keepdims=True), _ROUNDING)
        places = np.where(shares > 0, values - domain.start, 0).astype(np.int64)
        targets = (targets[:, :, None] * len(domain) + places[:, None]).reshape(len(cases), -1)
        probabilities = (probabilities[:, :, None] * shares[:, None]).reshape(len(cases), -1)
    by_row = len(rows), -1
    rewards = np.where(valid, rewards, 0).reshape(by_row).sum(axis=1)
    return rewards, targets.reshape(by_row), probabilities.reshape(by_row), valid.reshape(by_row).all(axis=1)


def _probability(relaxation: Relaxation, latent: Variable) -> Expr:
    """Of the latent's value. If that is not a number, no run reads the latent, so its first value will do."""
    values, probabilities = zip(*relaxation.latents[latent], strict=True)
    is_number = build.less_equal(build.ZERO, build.add(probabilities))
    return build.if_else(is_number, build.select(latent, probabilities), build.equal(latent, values[0]))


def _distinct(targets: Ints, weights: Floats, size: int) -> tuple[Ints, csr_array]:
    """Equal distributions are stored once."""
    width = targets.shape[1]
    numbers = KeyTable(2 * width).add(np.hstack([targets.view(np.uint64), weights.view(np.uint64)]))
    firsts = first_places(numbers, 0)
    offsets = np.arange(len(firsts) + 1) * width
    successors = csr_array((weights[firsts].ravel(), targets[firsts].ravel(), offsets), (len(firsts), size))
    successors.eliminate_zeros()
    return numbers.astype(np.int64), successors


def _start(relaxation: Relaxation, members: Sequence[Variable], size: int) -> Floats:
    if not members:
        return np.ones(1)
    transitions = {member: relaxation.model.transitions[member] for member in members}
    states, weights = start_distribution(replace(relaxation.model, transitions=transitions))
    numbers = state_numbers([relaxation.domains[member] for member in members], states)
    return np.bincount(numbers, weights, size).astype(np.float64)
