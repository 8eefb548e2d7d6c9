"""The Markov chain that a deterministic policy makes of a model, listed from given states.

A *node* is the policy's memory with a state, less the variables that neither the model's values nor the
policy depend on. A *move* is a node with the policy's decision there; its outcomes are listed once.
"""

from __future__ import annotations

from dataclasses import replace
from itertools import islice
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from factored_abs.arrays import Floats, Ints
from factored_abs.budget import Budget
from factored_abs.dp.dispatch import optimise
from factored_abs.errors import InputError
from factored_abs.explicit import segments
from factored_abs.explicit.mdp import ExplicitMDP
from factored_abs.explicit.search import Frontier
from factored_abs.explicit.stepping import faults
from factored_abs.explicit.stepping.evaluator import Evaluator
from factored_abs.explicit.table import KeyTable, first_places
from factored_abs.model import build
from factored_abs.model.mdp import Model, Rule
from factored_abs.model.static.closure import restricted
from factored_abs.options import option
from factored_abs.policies.evaluation.lookahead import RelevantLookahead
from factored_abs.policies.policy import DeterministicPolicy, Policy
from factored_abs.symbolic.starts import sample_starts, start_distribution

if TYPE_CHECKING:
    from scipy.sparse import csr_array

_COST_OF_A_STEP, _COST_OF_A_MOVE, _COST_OF_A_REVISIT = 1000, 10, 0.02
"""Beside that of listing one outcome."""
_MOST_FREE_BITS = 20


class Steps(NamedTuple):
    """A policy's steps. The first five arrays have a row for each distinct move, the rest for each step."""

    states: Ints
    memory: Ints
    following: Ints
    """The memory after the move."""
    actions: Ints
    rewards: Floats
    moves: Ints
    steps_left: Ints
    """Zeros if the policy does not read them."""
    weights: Floats
    """How often an episode takes the step, on average."""


class NoTotalError(InputError):
    """A policy's total reward is unbounded or undefined."""


def episodic(model: Model, policy: Policy) -> Model:
    """The model, ending also where the policy has finished, unless that idles until the horizon."""
    if policy.idles and model.horizon is not None:
        return model
    # The policy may come from another load of the same files, with variables of its own.
    renamed = build.Substitution(dict(zip(policy.model.variables, model.variables, strict=True)))
    return replace(model, terminations=(*model.terminations, Rule(renamed(policy.finished))))


def has_chain(model: Model) -> bool:
    """Whether the outcomes of a step can be listed. A table's can, whatever its expressions say."""
    return model.table is not None or (model.has_finite_actions and not model.is_continuous)


class PolicyChain:
    def __init__(self, model: Model, policy: DeterministicPolicy) -> None:
        self.model, self.policy, reads = episodic(model, policy), policy, set(policy.reads)
        read = (v for v, own in zip(model.variables, policy.model.variables, strict=True) if own in reads)
        self.lookahead = RelevantLookahead(self.model, read)
        self.status = Evaluator(model.variables, [model.legal, self.model.terminal])

    def values(self, states: Ints, steps_left: int | None, budget: Budget) -> Floats:
        """What the policy earns in episodes that begin in these states."""
        memory = np.zeros((len(states), self.policy.memory_size), np.int64)
        return _Listing(self, memory, states, steps_left, budget).values()

    def starts(self) -> tuple[Ints, Floats] | None:
        """The starts and their probabilities, told apart only by the variables that the chain follows."""
        model = restricted(self.model, (self.model.variables[column] for column in self.lookahead.columns))
        free = (
            model.values_of(v) or model.starts.ranges.get(v, ())
            for v, x in model.start_values.items()
            if x.reads
        )
        if sum(len(values).bit_length() - 1 for values in free) > _MOST_FREE_BITS:
            return None
        features, weights = start_distribution(model)
        template = sample_starts(self.model, 1, np.random.default_rng(0))
        return self.lookahead.states(features, template), weights

    def occupancy(
        self, starts: Ints, weights: Floats, budget: Budget, most_steps: int
    ) -> tuple[Steps, int | None]:
        """Every step that the policy can take, and ``most_steps`` if the weights count only that many."""
        memory = np.zeros((len(starts), self.policy.memory_size), np.int64)
        return _Listing(self, memory, starts, self.model.horizon, budget).occupancy(weights, most_steps)

    def pays(self, memory: Ints, states: Ints, budget: Budget) -> bool:
        """Whether any later step of these episodes, which have no horizon, has an expected reward."""
        return bool(_Listing(self, memory, states, None, budget).rewards.any())


class _Listing:
    def __init__(
        self, chain: PolicyChain, memory: Ints, states: Ints, steps_left: int | None, budget: Budget
    ) -> None:
        self._chain, self._budget, self._horizon, self._template = chain, budget, steps_left, states[:1]
        self._is_stationary = steps_left is None or chain.policy.is_stationary
        width = memory.shape[1] + len(chain.lookahead.columns)
        self._nodes = KeyTable(1 + width)  # A key needs a word even if there is nothing to tell apart.
        self._moves = KeyTable(1 + memory.shape[1] + len(chain.model.actions))
        self._rows: list[tuple[Ints, Floats]] = []
        """For each move, the nodes that it may lead to, and their probabilities."""
        self._rewards: list[Floats] = [np.empty(0)]
        self._stages: list[tuple[Ints, Ints]] = []
        """For each step, the nodes that act, and their moves. If stationary, only those first met then."""
        self._starts = self._add(memory, states[:, chain.lookahead.columns])
        if self._is_stationary:
            for layer in islice(Frontier(self._nodes), steps_left):
                self._expand(np.arange(layer.start, layer.stop))
        else:  # A node acts again at each step that reaches it.
            active: Ints = np.arange(len(self._nodes))
            while len(active) and len(self._stages) != steps_left:
                active = np.flatnonzero(np.bincount(self._matrix(self._expand(active)).indices))
        self.rewards = np.concatenate(self._rewards)

    def values(self) -> Floats:
        """Of the states that it was listed from."""
        size, discount = len(self._nodes), self._chain.model.discount
        if self._is_stationary and self._stages:
            nodes, moves = map(np.concatenate, zip(*self._stages, strict=True))
            offsets = segments.offsets_of(np.bincount(nodes, minlength=size))
            # It has no starts, so that a node worth minus infinity is no error.
            arrays = offsets, 0 * moves, self.rewards[moves], self._matrix(moves), nodes[:0], np.empty(0)
            mdp = ExplicitMDP.from_arrays(*arrays, horizon=self._horizon, discount=discount)
            return _totals(mdp)[self._starts]
        values = np.zeros(size)
        for nodes, moves in reversed(self._stages):
            later, values = values, np.zeros(size)
            values[nodes] = self.rewards[moves] + discount * (self._matrix(moves) @ later)
        return values[self._starts]

    def occupancy(self, weights: Floats, most_steps: int) -> tuple[Steps, int | None]:
        mass, none = np.bincount(self._starts, weights, len(self._nodes)), np.empty(0, np.int64)
        nodes, moves = map(np.concatenate, zip((none, none), *self._stages, strict=True))
        totals, steps_left, cut_after = np.zeros(len(moves)), np.zeros(len(moves), np.int64), None
        if self._is_stationary:
            matrix = self._matrix(moves).T
            for _ in range(min(self._horizon or most_steps, most_steps)):
                totals, mass = totals + mass[nodes], matrix @ mass[nodes]
                self._budget.spend(_COST_OF_A_REVISIT * matrix.nnz / 10)
                if mass.sum() < 1e-15:
                    break
            else:
                cut_after = None if (self._horizon or np.inf) <= most_steps else most_steps
        else:
            done = 0
            for time, (acting, taken) in enumerate(self._stages):
                own, done = slice(done, done + len(taken)), done + len(taken)
                totals[own], steps_left[own] = mass[acting], (self._horizon or 0) - time
                mass = self._matrix(taken).T @ mass[acting]
        split, keys = 1 + self._chain.policy.memory_size, self._moves.keys.view(np.int64)
        origins = self._nodes.keys[keys[:, 0]].view(np.int64)
        self._budget.spend(len(keys) * self._template.size / 10)
        states = self._chain.lookahead.states(origins[:, split:], self._template)
        distinct = states, origins[:, 1:split], keys[:, 1:split], keys[:, split:], self.rewards
        return Steps(*distinct, moves, steps_left, totals), cut_after

    def _add(self, memory: Ints, states: Ints) -> Ints:
        keys = np.hstack([np.zeros((len(states), 1), np.int64), memory, states])
        return self._nodes.add(keys.view(np.uint64))

    def _expand(self, nodes: Ints) -> Ints:
        """Record the moves of the nodes that are not terminal."""
        chain, split = self._chain, 1 + self._chain.policy.memory_size
        self._budget.spend(_COST_OF_A_STEP + len(nodes))
        keys = self._nodes.keys[nodes].view(np.int64)
        states = chain.lookahead.states(keys[:, split:], self._template)
        legal, terminal = chain.status(states).T
        if not legal.all():
            raise faults.illegal_state(chain.model, states[legal.argmin()])
        nodes, states = nodes[terminal == 0], states[terminal == 0]
        memory: Ints = keys[terminal == 0, 1:split]
        moves: Ints = np.empty(0, np.int32)
        if len(nodes):
            steps_left = self._horizon and self._horizon - len(self._stages)
            actions, memory = chain.policy.decide(memory, states, steps_left)
            known = len(self._moves)
            moves = self._moves.add(
                np.column_stack([nodes, memory, actions]).astype(np.int64).view(np.uint64)
            )
            if len(fresh := first_places(moves, known)):
                self._list(memory[fresh], states[fresh], actions[fresh])
        self._stages.append((nodes, moves))
        return moves

    def _list(self, memory: Ints, states: Ints, actions: Ints) -> None:
        self._budget.spend(_COST_OF_A_MOVE * len(states))
        for rewards, offsets, following, probabilities in self._chain.lookahead(
            states, actions, self._budget
        ):
            targets = self._add(memory[segments.owners(offsets)], following)
            self._rows += zip(
                np.split(targets, offsets[1:-1]), np.split(probabilities, offsets[1:-1]), strict=True
            )
            self._rewards.append(rewards)
            memory = memory[len(rewards) :]

    def _matrix(self, moves: Ints) -> csr_array:
        from scipy.sparse import csr_array

        rows = [self._rows[move] for move in moves.tolist()]
        offsets = segments.offsets_of(np.array([len(targets) for targets, _ in rows], np.int64))
        self._budget.spend(_COST_OF_A_REVISIT * offsets[-1])
        targets, probabilities = map(
            np.concatenate, zip((np.empty(0, np.int32), np.empty(0)), *rows, strict=True)
        )
        return csr_array((probabilities, targets, offsets), shape=(len(moves), len(self._nodes)))


def _totals(chain: ExplicitMDP) -> Floats:
    from factored_abs.dp.undiscounted import NoFiniteTotalError  # SciPy is slow to import.

    try:
        return optimise(chain).values
    except NoFiniteTotalError:  # It names a node, which means nothing to the user.
        remedy = f"set a {option('discount')} below 1, or a {option('horizon')}"
        raise NoTotalError(f"the policy's total reward is unbounded or undefined; {remedy}") from None
