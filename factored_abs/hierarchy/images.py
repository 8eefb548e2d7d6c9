"""Where the runs of a task can lead under any choice of children, as fixpoints on sets of states.

A child is one move of its caller: it binds its arguments, runs until it ends, and only then returns.
The sets range over a *scope*, the variables that some task at or above keeps. They are exact if the
expressions are, and otherwise hold too many states.

A task's *exit relation* links each state in which it runs to the states in which it can return, as primed
variables. With it a call costs one relational product, and not a fixpoint inside its caller's.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from functools import cache, partial

from factored_abs.hierarchy.graph import Call, Leaf, Option, Task
from factored_abs.model import build
from factored_abs.model.expr import Expr, Variable
from factored_abs.symbolic.encoder import Diagram
from factored_abs.symbolic.space import StateSpace

_Move = Callable[[Diagram], Diagram]
Relations = dict[tuple[Task, tuple[Variable, ...]] | str, Diagram | None]
"""Exit relations, by task and changed variables. A declared name stands for tasks that were too hard."""
_SHARE_FOR_A_RELATION = 0.5


class TaskImages:
    """Images and preimages of sets of states under the leaves and tasks of a hierarchy."""

    def __init__(
        self,
        space: StateSpace,
        scope: Sequence[Variable],
        within: Sequence[Diagram] = (),
        relations: Relations | None = None,
    ) -> None:
        """Steps backward may leave out the states that are not ``within``, which keeps diagrams small.

        Exit relations are used only if there is a store for them, which several scopes may share.
        """
        self._space, self._encoder, self._scope, self._within = space, space.encoder, scope, within
        self._states, self._relations = cache(space.states), relations
        self._backward, self._forward = cache(self._preimage), cache(self._image)
        self._before_task = cache(lambda task, returns: self._backward(task)(returns))

    @property
    def starts(self) -> Diagram:
        return self._encoder.project(self._space.starts, self._scope)

    def changed(self, target: Task | Leaf) -> tuple[Variable, ...]:
        """The variables of the scope that the target may change, but for opaque ones."""
        return tuple(v for v in self._scope if v in target.changes and self._encoder.values(v))

    def relation(self, target: Task | Leaf) -> Diagram | None:
        """The target's exit relation, unless that is too hard to find."""
        encoder, changed, known = self._encoder, self.changed(target), self._relations
        if isinstance(target, Leaf):
            steps = encoder.relation(_next_values(target, changed), encoder.true, self._with_primes(changed))
            return self._states(target.available) & steps
        if known is None or target.declaration.name in known:
            return None
        if (target, changed) not in known:
            below = (self.relation(o.target) for o in target.options if isinstance(o.target, Task))
            solve = partial(self._solve_relation, target, changed)
            found = self._space.attempt(None, solve, None) if all(r is not None for r in below) else None
            known[target.declaration.name if found is None else (target, changed)] = found
        return known.get((target, changed))

    def before(self, call: Call, returns: Diagram) -> Diagram:
        """The states in which the call can be made, and can return in one of the given states."""
        return self._encoder.any(
            self._states(option.when) & self.before_target(option.target, returns) for option in call.options
        )

    def before_target(self, target: Task | Leaf, returns: Diagram) -> Diagram:
        if isinstance(target, Task):
            if returns.valid() and (
                self._relations is None or (target, self.changed(target)) not in self._relations
            ):
                return self._solve_backward(target, self._states(target.ends))  # This needs no relation.
            return self._before_task(target, returns & self._states(target.ends))
        unchanged = returns.valid() or not returns.satisfiable()
        return self._states(target.available) & (returns if unchanged else self._backward(target)(returns))

    def after(self, target: Task | Leaf, calls: Diagram) -> Diagram:
        """The states in which the target can return, if it is called in the given ones."""
        calls &= self._states(target.available)
        return self._forward(target)(calls) if calls.satisfiable() else calls

    def reached(self, task: Task, calls: Diagram) -> Diagram:
        """The states in which the task can have to choose a child or can return, from the given ones."""
        runs = self._states(build.negate(task.ends))

        def move(option: Option, states: Diagram) -> Diagram:
            return self.after(option.target, states & runs & self._states(option.when))

        calls &= self._states(task.available)
        return self._encoder.saturate(calls, [partial(move, option) for option in task.options])

    def decisions(self, tasks: Iterable[Task], top: Task, calls: Diagram) -> dict[Task, Diagram]:
        """Where each of the tasks, callers first, can have to choose once ``top`` is called."""
        found = dict.fromkeys(tasks, self._encoder.false) | {top: calls}
        for task, called in found.items():
            if called.satisfiable():
                found[task] = self.reached(task, called) & self._states(build.negate(task.ends))
                for option in task.options:
                    if isinstance(child := option.target, Task):
                        found[child] |= found[task] & self._states(option.when)
        return found

    def _with_primes(self, changed: Iterable[Variable]) -> list[Variable]:
        return [*self._scope, *map(self._encoder.primed, changed)]

    def _solve_relation(self, task: Task, changed: Sequence[Variable]) -> Diagram:
        """Backward from the task's end. Second primes hold the exit, since preimages use the first."""
        encoder = self._encoder
        with encoder.budget.at_most(_SHARE_FOR_A_RELATION * encoder.budget.left):
            ended = encoder.all(
                [self._states(task.ends), *(encoder.takes(encoder.primed(v, 2), v) for v in changed)]
            )
            names = {encoder.primed(variable, 2): encoder.primed(variable) for variable in changed}
            return encoder.rename(self._solve_backward(task, ended), names)

    def _solve_backward(self, task: Task, returns: Diagram) -> Diagram:
        runs = self._states(build.negate(task.ends))

        def move(call: Call, states: Diagram) -> Diagram:
            return runs & self.before(call, states)

        return runs & self._encoder.saturate(returns, [partial(move, call) for call in task.children])

    def _preimage(self, target: Task | Leaf) -> _Move:
        encoder = self._encoder
        if isinstance(target, Leaf):
            changed = (variable for variable in self._scope if variable in target.changes)
            return encoder.preimage(_next_values(target, changed), self._scope, self._within)
        if (relation := self.relation(target)) is None:
            return partial(self._solve_backward, target)
        names = {variable: encoder.primed(variable) for variable in self.changed(target)}
        step = encoder.product([relation], keep=self._scope, given=names.values())
        return lambda states: step(encoder.rename(states, names))

    def _image(self, target: Task | Leaf) -> _Move:
        encoder, changed = self._encoder, self.changed(target)
        if isinstance(target, Leaf):
            if not changed:
                return lambda states: states
            return encoder.image(_next_values(target, filter(encoder.values, self._scope)))
        if (relation := self.relation(target)) is None:
            return lambda states: self.reached(target, states) & self._states(target.ends)
        names = {encoder.primed(variable): variable for variable in changed}
        step = encoder.product([relation], keep={*self._scope, *names} - {*changed}, given=changed)
        return lambda states: encoder.rename(step(states), names)


def _next_values(leaf: Leaf, variables: Iterable[Variable]) -> dict[Variable, Expr]:
    return {variable: leaf.model.transitions[variable] for variable in variables}
