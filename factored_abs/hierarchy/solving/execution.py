"""A task as an ordinary MDP, whose states also hold the call stack below it.

Each move is one action: the task chooses where the stack is empty, and elsewhere its children's policies do.
A plan by the steps left needs this, since the horizon can cut a child short. So does a task whose steps have
too many outcomes to list, since the contraction operator takes one step at a time.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from scipy.sparse import csr_array

from factored_abs.arrays import Bools, Floats, Ints
from factored_abs.errors import InputError, LimitError
from factored_abs.explicit import segments
from factored_abs.explicit.explore import explore
from factored_abs.explicit.layout import ANY_INTEGER, Layout
from factored_abs.explicit.operators.operator import Operator, SparseOperator
from factored_abs.explicit.search import DepthLimit
from factored_abs.explicit.states import StateSet
from factored_abs.hierarchy.solving.search import Choices, Outcomes, search
from factored_abs.limits import checkpoint
from factored_abs.model import build
from factored_abs.model.expr import INT, Expr, Role, Type, Variable
from factored_abs.model.mdp import Model, Rule
from factored_abs.words import grouped

if TYPE_CHECKING:
    from factored_abs.hierarchy.solving.tasks import RecursiveSolver, TaskSolver

_MOST_CONTRACTED_STATES = 1 << 21


class TooManyStatesError(Exception):
    """A task's leaves, taken in any order, reach too many states, or a fault that no run need meet."""


class Listing(NamedTuple):
    """The *nodes* of an execution, which are pairs of a call stack and a state, with their choices."""

    choices: Choices
    states: StateSet
    """Those in which the task itself chooses or has ended."""
    places: Ints
    """The node of each of those."""
    depths: Ints
    """If the listing stopped at a depth, the steps that it takes to each of those states. Otherwise 0."""

    def may_strand(self, starts: Ints, ended: Bools, steps: int) -> bool:
        """Whether some choices lead from the starts to a state with none, with some of the steps left."""
        choices, doomed = self.choices, np.zeros(self.choices.operator.shape[1], np.bool_)
        doomed[self.places[~ended]] = True
        doomed[choices.states] = False
        for _ in range(steps - 1):
            if doomed[before := choices.states[choices.expect(doomed) > 0]].all():
                break
            doomed[before] = True
        return bool(doomed[self.places[self.states.find(starts)]].any())


class Execution:
    """The call stacks below one task. They are numbered as they are met, and the empty one is 0.

    A move is an option of the task, or one past its last option to let the stack run on.
    """

    def __init__(self, solver: RecursiveSolver, top: TaskSolver) -> None:
        self.solver, self.top, self.stacks = solver, top, list[tuple[int, ...]]([()])
        self.running_on = len(top.definition.children)

    def steps(self, stack: int, move: int, states: Ints) -> Iterator[tuple[Ints, int, int]]:
        """For each group of the states' rows, the stack and the leaf's node with which a move goes on."""
        node = None if move == self.running_on else self.top.definition.children[move]
        return self._descend(self.stacks[stack], node, states)

    def after(self, stack: int, states: Ints) -> Ints:
        """What is left of a stack in each state, once the tasks that have ended return."""
        tasks, left = self.stacks[stack], np.full(len(states), stack)
        for level in reversed(range(len(tasks))):
            task = self.solver.tasks[tasks[level]]
            if (ended := task.has_ended(self.top.seen_by(task, states))).any():
                left[ended] = self._number(tasks[:level])
        return np.where(self.top.has_ended(states), 0, left) if tasks else left

    def listed(self, starts: Ints, depth: int) -> Listing:
        """The nodes that so many steps can reach from the starts, with their outcomes written out."""
        top, stack = self.top, Variable("stack", type=INT)
        nodes = StateSet(Layout({**top.states.layout.ranges, stack: ANY_INTEGER}))
        nodes.add(np.column_stack([starts, np.zeros(len(starts), np.int64)]))

        def allowed(batch: Ints) -> Bools:
            top.legality.require(batch[:, :-1])
            menu, choosing = np.zeros((len(batch), self.running_on + 1), np.bool_), batch[:, -1] == 0
            menu[choosing, :-1], menu[:, -1] = top.callable(batch[choosing, :-1]), ~choosing
            return menu

        moves, layers = [_Step(self, move) for move in range(self.running_on + 1)], [len(nodes)]
        limit = DepthLimit(top.model, depth, f"planning '{top.name}'")
        choices = search(nodes, 0, moves, allowed, self.solver.budget, limit, layers)
        places, states = np.flatnonzero(nodes.column(stack) == 0), StateSet(top.states.layout)
        states.add(nodes.values(places)[:, :-1])
        return Listing(choices, states, places, _depths(layers if layers[-1] > layers[-2] else None, places))

    def contracted(self, starts: Ints, states: StateSet, depth: int | None = None) -> Listing:
        """Each stack in each state that the task's leaves can reach from the starts. No outcome is listed.

        Those states are added to ``states``, and are the first nodes.
        """
        nodes = list(self.solver.below[self.top.number])
        model, weighted = self._flat_model(nodes), (starts, np.full(len(starts), 1 / len(starts)))
        try:
            flat = explore(model, depth=depth, starts=weighted, most_states=_MOST_CONTRACTED_STATES)
        except (LimitError, InputError):
            checkpoint(f"solving '{self.top.name}'")
            raise TooManyStatesError from None
        values, every = flat.states.values(), np.arange(flat.size)
        own, taken = states.add(values), np.full((flat.size, len(nodes)), -1)
        taken[segments.owners(flat.offsets), flat.joint_actions[flat.actions, 0]] = np.arange(len(flat.rows))

        def node(stacks: Ints | int, rows: Ints) -> Ints:
            return np.where(stacks == 0, own[rows], len(states) + (stacks - 1) * flat.size + rows)

        found, blocks, targets = [np.empty((4, 0), np.int64)], dict[int, int](), list[Ints]()
        for stack, _ in enumerate(self.stacks):  # The list grows meanwhile.
            menu = np.zeros((flat.size, self.running_on + 1), np.bool_)
            if stack:
                menu[:, -1] = self.after(stack, values) == stack
            else:
                menu[:, :-1] = self.top.callable(values)
            for move in np.flatnonzero(menu.any(axis=0)).tolist():
                some = np.flatnonzero(menu[:, move] & (np.diff(flat.offsets) > 0))
                for part, following, leaf in self.steps(stack, move, values[some]):
                    if blocks.setdefault(following, len(blocks)) == len(targets):
                        targets.append(node(self.after(following, values), every))
                    rows = some[part]
                    columns = node(stack, rows), move, taken[rows, nodes.index(leaf)], blocks[following]
                    found.append(np.array(np.broadcast_arrays(*columns)))
        owners, moves, choices, block = (table := np.hstack(found))[:, np.lexsort(table[1::-1])]
        self.solver.budget.spend(len(owners), f"solving '{self.top.name}' takes too long")
        size = len(states) + (len(self.stacks) - 1) * flat.size
        used, rows = np.unique(block * flat.operator.shape[0] + flat.rows[choices], return_inverse=True)
        operator = _Blocks(flat.operator, np.array(targets or [own]), used, size)
        listed = Choices(owners, moves, flat.rewards[choices], rows.astype(np.int32), operator)
        return Listing(listed, states, np.arange(len(states)), _depths(flat.layers, np.arange(len(states))))

    def _descend(
        self, stack: tuple[int, ...], node: int | None, states: Ints
    ) -> Iterator[tuple[Ints, int, int]]:
        if node is not None and node >= len(self.solver.tasks):
            yield np.arange(len(states)), self._number(stack), node
            return
        stack = stack if node is None else (*stack, node)
        task = self.solver.tasks[stack[-1]]
        places = task.locate(self.top.seen_by(task, states))
        picks = task.picks[places]
        for pick in np.unique(picks[picks >= 0]).tolist():
            rows = np.flatnonzero(picks == pick)
            for part, number, leaf in self._descend(stack, task.definition.children[pick], states[rows]):
                yield rows[part], number, leaf

    def _number(self, stack: tuple[int, ...]) -> int:
        if stack not in self.stacks:
            self.stacks.append(stack)
        return self.stacks.index(stack)

    def _flat_model(self, nodes: Sequence[int]) -> Model:
        """The task's variables, with one action variable that says which leaf is taken."""
        solver, task, model = self.solver, self.top.definition, self.top.model
        leaves = [solver.leaves[node - len(solver.tasks)] for node in nodes]
        action = Variable(
            "action", type=Type("action", tuple(leaf.name for leaf in leaves)), role=Role.ACTION
        )
        tests = [build.equal(action, value) for value in build.constants_of(action.type)]

        def by_leaf(values: Sequence[Expr]) -> Expr:
            *others, (chosen, _) = sorted(
                grouped(range(len(values)), values.__getitem__).items(), key=lambda group: len(group[1])
            )
            for value, some in others:
                chosen = build.if_else(build.any_of(tests[number] for number in some), value, chosen)
            return chosen

        @cache
        def takes(number: int, node: int) -> Expr:
            """Where a task may take a leaf. A child task may have been called in an earlier state."""
            own = solver.tasks[number].definition
            ways = (
                when if child == node else takes(child, node)
                for child, when in zip(own.children, own.allowed, strict=True)
                if node in solver.below[child]
            )
            return build.all_of((build.negate(own.ends), build.any_of(ways)))

        usable = [takes(self.top.number, node) for node in nodes]
        return replace(
            model,
            transitions={v: by_leaf([leaf.model.transitions[v] for leaf in leaves]) for v in model.variables},
            actions=(action,),
            reward=by_leaf([leaf.model.reward for leaf in leaves]),
            max_actions=None,
            preconditions=(Rule(by_leaf(usable)),),
            terminations=(Rule(task.ends), Rule(build.negate(build.any_of(usable)))),
            observations={},
            intermediates={},
        )


def _depths(layers: Sequence[int] | Ints | None, nodes: Ints) -> Ints:
    return np.zeros(len(nodes), np.int64) if layers is None else np.searchsorted(layers, nodes, "right")


@dataclass(frozen=True, eq=False)
class _Step:
    """One move of an execution, on states whose last column is the stack."""

    execution: Execution
    move: int
    is_primitive = True

    def __call__(self, states: Ints) -> Outcomes:
        execution, nodes, found = self.execution, states, []
        for stack in np.unique(nodes[:, -1]).tolist():
            some = np.flatnonzero(nodes[:, -1] == stack)
            for part, following, leaf in execution.steps(stack, self.move, nodes[some, :-1]):
                act = execution.solver.move(leaf, execution.top.states.variables)
                rewards, offsets, ends, weights = act(nodes[some[part], :-1])
                ends = np.column_stack([ends, execution.after(following, ends)])
                found.append((some[part], rewards, np.diff(offsets), ends, weights))
        rows, rewards, counts, ends, weights = map(np.concatenate, zip(*found, strict=True))
        return Outcomes(rewards, segments.offsets_of(counts), ends, weights).of(np.argsort(rows))


@dataclass(frozen=True, eq=False)
class _Blocks:
    """Copies of an operator. Each has a row of ``targets``, which maps its states to the ``size`` nodes."""

    operator: Operator
    targets: Ints
    used: Ints
    """The rows that are kept, in order, and counted through all copies."""
    size: int

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.used), self.size

    @property
    def cost(self) -> float:
        return len(self.targets) * self.operator.cost

    @property
    def entries(self) -> float:
        return len(self.used) * self.operator.entries / max(1, self.operator.shape[0])

    def expect(self, values: Floats) -> Floats:
        return np.concatenate([self.operator.expect(values[nodes]) for nodes in self.targets])[self.used]

    def matrix(self) -> csr_array:
        copies, rows = np.divmod(self.used, max(1, self.operator.shape[0]))
        own = self.operator.matrix()[rows]
        nodes = self.targets[copies.repeat(np.diff(own.indptr)), own.indices]
        return SparseOperator(own.indptr, nodes, own.data, self.size).matrix()

    def lump(self, blocks: Ints) -> tuple[Ints, Operator]:
        lumped = replace(self, targets=blocks[self.targets], size=int(blocks.max()) + 1)
        return np.arange(len(self.used), dtype=np.int32), lumped
