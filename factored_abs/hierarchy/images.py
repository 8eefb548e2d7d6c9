"""Where the runs of a task can lead under any choice of children, as fixpoints on sets of states.

A child is one move of its caller: it binds its arguments, runs until it ends, and only then returns.
The sets range over a *scope*, the variables that some task at or above keeps. They are exact if the
expressions are, and otherwise hold too many states.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import cache, partial

from factored_abs.hierarchy.graph import Call, Leaf, Option, Task
from factored_abs.model import build
from factored_abs.model.expr import Variable
from factored_abs.symbolic.encoder import Diagram
from factored_abs.symbolic.space import StateSpace

_Move = Callable[[Diagram], Diagram]


class TaskImages:
    """Images and preimages of sets of states under the leaves and tasks of a hierarchy."""

    def __init__(self, space: StateSpace, scope: Sequence[Variable], within: Sequence[Diagram] = ()) -> None:
        """Steps backward may leave out the states that are not ``within``, which keeps diagrams small."""
        self._space, self._encoder, self._scope, self._within = space, space.encoder, scope, within
        self._states = cache(space.states)
        self._backward, self._forward = cache(self._preimage), cache(self._image)
        self._before_task = cache(self._solve_backward)
        self.decisions: dict[Task, Diagram] = defaultdict(lambda: space.encoder.false)
        """The states in which each task has had to choose a child, in all runs followed by ``after``."""

    def before(self, call: Call, returns: Diagram) -> Diagram:
        """The states in which the call can be made, and can return in one of the given states."""
        return self._encoder.any(
            self._states(option.when) & self.before_target(option.target, returns) for option in call.options
        )

    def before_target(self, target: Task | Leaf, returns: Diagram) -> Diagram:
        if isinstance(target, Task):
            return self._before_task(target, returns & self._states(target.ends))
        unchanged = returns.valid() or not returns.satisfiable()
        return self._states(target.available) & (returns if unchanged else self._backward(target)(returns))

    def after(self, target: Task | Leaf, calls: Diagram) -> Diagram:
        """The states in which the target can return, if it is called in the given ones."""
        calls &= self._states(target.available)
        if not calls.satisfiable():
            return calls
        if isinstance(target, Leaf):
            return self._forward(target)(calls)
        runs = self._states(build.negate(target.ends))

        def move(option: Option, states: Diagram) -> Diagram:
            return self.after(option.target, states & runs & self._states(option.when))

        reached = self._encoder.saturate(calls, [partial(move, option) for option in target.options])
        self.decisions[target] |= reached & runs
        return reached & self._states(target.ends)

    def from_starts(self, root: Task) -> Diagram:
        """The states in which the root can end, if it is called in the model's starts."""
        return self.after(root, self._encoder.project(self._space.starts, self._scope))

    def _solve_backward(self, task: Task, returns: Diagram) -> Diagram:
        runs = self._states(build.negate(task.ends))

        def move(call: Call, states: Diagram) -> Diagram:
            return runs & self.before(call, states)

        return runs & self._encoder.saturate(returns, [partial(move, call) for call in task.children])

    def _preimage(self, leaf: Leaf) -> _Move:
        changed = {v: leaf.model.transitions[v] for v in self._scope if v in leaf.changes}
        return self._encoder.preimage(changed, self._scope, self._within)

    def _image(self, leaf: Leaf) -> _Move:
        if leaf.changes.isdisjoint(self._scope):
            return lambda states: states
        listed = filter(self._encoder.values, self._scope)
        return self._encoder.image({variable: leaf.model.transitions[variable] for variable in listed})
