"""MAXQ with no abstraction, by listing every legal state under every call stack.

It shares nothing with the product's task graph. A *call* is a name with its arguments, such as
``("navigate", ("@red",))``, and a *stack* is a tuple of calls from the root down. Each stack is solved by
itself, and stops when any of its tasks, or the episode, ends.
"""

import itertools
from dataclasses import dataclass
from functools import cache, cached_property

import numpy as np

from tests.oracle.brute import Oracle
from tests.oracle.interpreter import ground_name

TIE = 1e-9
ACTION, BARRED = "an action", ("no call", ())
"""A leaf's call is ``ACTION`` with the fluents that it sets and their values."""


@dataclass
class Solved:
    """Arrays over the legal states. Values are NaN where some choice of children leads into trouble:
    a running task with no callable child or, at discount 1, one that cannot end."""

    value: np.ndarray
    kernel: np.ndarray
    """The discounted probability of returning in each state."""
    callable: np.ndarray = None
    """For each child and state. The remaining fields are for tasks only."""
    completion: np.ndarray = None
    pseudo_completion: np.ndarray = None
    choice: np.ndarray = None


class BruteMaxq:
    def __init__(self, program, goal_penalty, *, discount=None, oracle=None):
        self.program, self.goal_penalty = program, goal_penalty
        self.discount = program.discount if discount is None else discount
        self.oracle = oracle or Oracle(program)
        self.states = self.oracle.legal_states
        self.index = {state: i for i, state in enumerate(self.states)}
        self.tasks = program.hierarchy.tasks
        self.root = ((next(iter(self.tasks)), ()),)
        for method in ("terminated", "children", "available", "solve", "returns", "_solve_leaf"):
            setattr(self, method, cache(getattr(self, method)))

    def _everywhere(self, expression, call, each=()):
        scope = {b.parameter: value for b, value in zip(self.tasks[call[0]].parameters, call[1], strict=True)}
        return [self.oracle.evaluate(expression, state, scope | dict(each)) for state in self.states]

    def terminated(self, call):
        condition = self.tasks[call[0]].terminates
        return np.array(self._everywhere(condition, call) if condition else [False] * len(self.states), bool)

    @cached_property
    def over(self):
        return np.array([self.oracle.is_terminal(state) for state in self.states], bool)

    def running(self, stack):
        return ~np.logical_or.reduce([self.over, *map(self.terminated, stack)])

    def pseudo_reward(self, call):
        task = self.tasks[call[0]]
        if task.goal:
            return np.where(self._everywhere(task.goal, call), 0.0, self.goal_penalty)
        scores = self._everywhere(task.pseudo_reward, call) if task.pseudo_reward else [0] * len(self.states)
        return np.array(scores, float)

    def children(self, call):
        """For each child, with ``each_`` and ``*`` expanded, the call that it makes in each state.

        That is ``BARRED`` where its condition fails.
        """
        found = []
        for child in self.tasks[call[0]].subtasks:
            for objects in itertools.product(*(self.program.types[b.type] for b in child.each)):
                each = [(b.parameter, label) for b, label in zip(child.each, objects, strict=True)]
                allowed = [True] * len(self.states)
                if child.condition and not any(allowed := self._everywhere(child.condition, call, each)):
                    continue
                for parts in itertools.product(*(self._made(c, call, each) for c in child.callees)):
                    made = map(self._joined, zip(*parts, strict=True))
                    found.append([one if ok else BARRED for one, ok in zip(made, allowed, strict=True)])
        return found

    def _made(self, callee, call, each):
        """For each choice of the stars, the callee's name, arguments and value in each state."""
        if callee.name in self.tasks:
            types = [binding.type for binding in self.tasks[callee.name].parameters]
        else:
            fluent = self.program.fluents.get(callee.name)
            types = [*fluent.parameters, *[fluent.range] * len(callee.value)] if fluent else []
        columns = [
            [self._everywhere(argument, call, each)]
            if argument
            else [[label] * len(self.states) for label in self.program.types[type]]
            for argument, type in zip((*callee.arguments, *callee.value), types, strict=True)
        ]
        size = len(callee.arguments)
        for chosen in itertools.product(*columns):
            rows = [tuple(column[i] for column in chosen) for i in range(len(self.states))]
            yield [(callee.name, row[:size], row[size:]) for row in rows]

    def _joined(self, parts):
        if parts[0][0] in self.tasks:
            return parts[0][:2]
        noop, named = (
            self.oracle.noop,
            [(ground_name(name, objects), value) for name, objects, value in parts],
        )
        action = {name: value[0] if value else not noop[name] for name, value in named if name in noop}
        return ACTION, tuple(sorted(pair for pair in action.items() if pair[1] != noop[pair[0]]))

    def action(self, call):
        return dict(call[1])

    def available(self, call):
        if call == BARRED:
            return np.zeros(len(self.states), bool)
        if call[0] in self.tasks:
            return ~self.terminated(call)
        action = self.oracle.noop | self.action(call)
        return np.array([self.oracle.allows(state, action) for state in self.states], bool)

    def calls_of(self, call):
        """The calls that a task makes in some legal state where it is not terminated."""
        live = np.flatnonzero(~self.terminated(call))
        return list(
            dict.fromkeys(child[i] for child in self.children(call) for i in live if child[i] != BARRED)
        )

    @cached_property
    def calls(self):
        """Every ground task and leaf."""
        found = list(self.root)
        for call in found:
            found += (
                [child for child in self.calls_of(call) if child not in found]
                if call[0] in self.tasks
                else []
            )
        return found

    def counts(self):
        """The entries of flat Q-learning, and of MAXQ with no abstraction."""
        leaves = sum(call[0] not in self.tasks for call in self.calls)
        completions = sum(len(self.children(call)) for call in self.calls if call[0] in self.tasks)
        return len(self.states) * leaves, len(self.states) * (leaves + completions)

    def value(self):
        """The recursively optimal value, averaged over the starts."""
        values = self.solve(self.root).value
        return sum(
            probability * values[self.index[state]] for state, probability in self.oracle.starts.items()
        )

    def solve(self, stack):
        return self._solve_task(stack) if stack[-1][0] in self.tasks else self._solve_leaf(stack[-1])

    def returns(self, stack):
        """For each child and state, the states in which it can return under any choices below."""
        children, running = self.children(stack[-1]), self.running(stack)
        edges = np.zeros((len(children), len(self.states), len(self.states)), bool)
        for j, child in enumerate(children):
            for call in dict.fromkeys(child):
                made = running & self.available(call) & np.array([other == call for other in child])
                if made.any() and call[0] in self.tasks:
                    paths = _closure(self.returns((*stack, call)).any(0))
                    edges[j, made] = paths[made] & ~self.running((*stack, call))
                elif made.any():
                    edges[j, made] = self._solve_leaf(call).kernel[made] > 0
        return edges

    def _solve_leaf(self, call):
        value, kernel = np.zeros(len(self.states)), np.zeros((len(self.states),) * 2)
        for i in np.flatnonzero(self.available(call) & ~self.over):
            value[i] = self.oracle.reward(self.states[i], self.action(call))
            for after, probability in self.oracle.successors(self.states[i], self.action(call)).items():
                kernel[i, self.index[after]] = self.discount * probability
        return Solved(value, kernel)

    def _options(self, stack):
        """Whether each child can be chosen in each state, what it earns, and where it returns."""
        children, size = self.children(stack[-1]), len(self.states)
        allowed, rewards = np.zeros((len(children), size), bool), np.zeros((len(children), size))
        kernels = np.zeros((len(children), size, size))
        for j, child in enumerate(children):
            for i in np.flatnonzero(self.running(stack)):
                if self.available(child[i])[i]:
                    solved = self.solve((*stack, child[i]))
                    allowed[j, i], rewards[j, i], kernels[j, i] = True, solved.value[i], solved.kernel[i]
        return allowed, rewards, kernels

    def _solve_task(self, stack):
        running, size = self.running(stack), len(self.states)
        allowed, rewards, kernels = self._options(stack)
        edges = kernels > 0
        choice, reached = _towards(~running, edges)
        trouble = running & (~allowed.any(0) | np.isnan(rewards).any(0) | (~reached & (self.discount == 1)))
        trouble = _towards(trouble, edges)[1]
        sound, rewards = running & ~trouble, np.nan_to_num(rewards)
        choice = np.where(reached, choice, allowed.argmax(0))
        score, every = np.where(running, 0.0, self.pseudo_reward(stack[-1])), np.arange(size)

        def evaluate(choice):
            visits = np.linalg.inv(np.eye(size) - kernels[choice, every] * sound[:, None])
            visits[~_closure(edges[choice, every] & sound[:, None])] = 0  # Rounding invents no path.
            return visits @ (rewards[choice, every] * sound), visits * ~running

        menu, steering = allowed, score
        if self.tasks[stack[-1][0]].goal:  # First miss it as seldom as possible, and then earn the most.
            while True:
                risk = np.where(allowed, kernels @ (evaluate(choice)[1] @ (score != 0)), np.inf)
                if not (safer := sound & (risk.min(0) < risk[choice, every] - 1e-12)).any():
                    break
                choice = np.where(safer, risk.argmin(0), choice)
            menu, steering = allowed & (risk <= risk.min(0) + 1e-12), np.zeros(size)
        while True:
            value, kernel = evaluate(choice)
            q = np.where(menu, rewards + kernels @ (value + kernel @ steering), -np.inf)
            better = sound & (q.max(0) > q[choice, every] + TIE)
            if not better.any():
                break
            choice = np.where(better, q.argmax(0), choice)
        choice = (q >= q.max(0) - TIE).argmax(0)
        value, kernel = evaluate(choice)
        known = np.where(allowed & sound, 0.0, np.nan)
        completion, pseudo = kernels @ value + known, kernels @ (value + kernel @ score) + known
        return Solved(np.where(trouble, np.nan, value), kernel, allowed, completion, pseudo, choice)


def _towards(targets, edges):
    """In each state a child that may step closer to the targets, and the states that can reach them."""
    choice, reached = np.zeros(len(targets), int), targets.copy()
    while (new := (closer := edges[:, :, reached].any(2)).any(0) & ~reached).any():
        choice[new] = closer.argmax(0)[new]
        reached |= new
    return choice, reached


def _closure(edges):
    paths = edges | np.eye(len(edges), dtype=bool)
    while ((longer := paths.astype(float) @ paths > 0) != paths).any():
        paths = longer
    return paths
