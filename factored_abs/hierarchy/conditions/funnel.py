"""Result-distribution irrelevance for a child task: is it a funnel?

Call a variable *carried* if no step of the child changes it, except perhaps the last. If two last steps
that start equal on the carried variables always end equal on all that the caller keeps, then where the child
returns depends on the carried variables and its arguments alone, under every policy that ends.

A variable may also end at random, if every last step *redraws* it by one expression of carried variables
whose draws have no say in whether that step is the last.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from factored_abs.hierarchy.graph import Leaf, Option, Task
from factored_abs.model import build
from factored_abs.model.expr import BOOL, Draw, Expr, Variable, walk
from factored_abs.symbolic.encoder import Diagram, Undecided
from factored_abs.symbolic.space import State, StateSpace, tests_in


@dataclass(frozen=True)
class Exit:
    """A last step, and the value with which it can leave one variable."""

    state: State
    leaf: Leaf
    variable: Variable
    value: int


class Funnel:
    """One option of a call, from the states where its caller is ``running``, seen on its ``scope``."""

    def __init__(self, space: StateSpace, running: Expr, option: Option, scope: Sequence[Variable]) -> None:
        task = option.target
        assert isinstance(task, Task)
        self._space, self._scope, self._running = space, scope, running
        self._steps = {leaf: build.all_of((running, guard)) for leaf, guard in option.steps.items()}
        self._last = {
            leaf: build.all_of((guard, leaf.after(task.ends))) for leaf, guard in self._steps.items()
        }
        self._changing = [variable for variable in scope if variable in task.changes]
        moved = {variable for variable in self._changing if self._moves_midway(variable)}
        self.carried = tuple(variable for variable in scope if variable not in moved)

    def leak(self) -> tuple[Exit, Exit] | None:
        """Two last steps that start equal on the carried variables and end apart. A funnel has none."""
        encoder, last = self._space.encoder, self._possible_last
        for variable in self._changing:
            if self.redraws(variable):
                continue
            if not encoder.values(variable):
                raise Undecided
            twin = encoder.primed(variable)
            exits = {leaf: at & encoder.takes(twin, leaf.after(variable)) for leaf, at in last.items()}
            outcomes = encoder.project(encoder.any(exits.values()), [*self.carried, twin])
            seen = encoder.false
            for value, carried in encoder.branches(outcomes, twin):
                if (seen & carried).satisfiable():
                    return self._two_exits(exits, variable, value, seen & carried)
                seen |= carried
        return None

    def redraws(self, variable: Variable) -> bool:
        """Whether the variable ends at random, with probabilities that the carried variables decide."""
        leaves = self._possible_last
        draws = {leaf: _draws(leaf.after(variable)) for leaf in leaves}
        if not all(some and some.isdisjoint(_draws(self._last[leaf])) for leaf, some in draws.items()):
            return False
        values = {self._in_last_step(leaf, leaf.after(variable)) for leaf in leaves}
        return len(values) == 1 and all(v.random and v.reads.issubset(self.carried) for v in values)

    def unequal_lengths(self) -> tuple[State, State] | None:
        """Two states equal on the carried variables: the task can end in one step from the first only."""
        space, encoder = self._space, self._space.encoder
        space.require_exact(self._last.values())
        near = space.where() & space.states(build.any_of(self._last.values()))
        far = space.where(build.any_of(self._steps.values())) & ~near
        both = encoder.project(near, self.carried) & encoder.project(far, self.carried)
        if not both.satisfiable():
            return None
        alike = encoder.assignment(space.example(both, self.carried))
        return space.example(near & alike, self._scope), space.example(far & alike, self._scope)

    @cached_property
    def _possible_last(self) -> dict[Leaf, Diagram]:
        found = {leaf: self._space.where(step) for leaf, step in self._last.items()}
        return {leaf: steps for leaf, steps in found.items() if steps.satisfiable()}

    def _in_last_step(self, leaf: Leaf, value: Expr) -> Expr:
        """An expression without the tests that come out alike whenever the leaf ends the task."""
        settled = {
            test: truth
            for test in (*tests_in([value]), *(v for v in sorted(value.reads) if v.type is BOOL))
            for truth, otherwise in ((build.TRUE, build.negate(test)), (build.FALSE, test))
            if not self._space.where(self._last[leaf], otherwise).satisfiable()
        }
        return build.Substitution(settled)(value)

    def _moves_midway(self, variable: Variable) -> bool:
        return any(
            self._space.where(
                step,
                build.negate(self._last[leaf]),
                build.negate(build.equal(leaf.after(variable), variable)),
            ).satisfiable()
            for leaf, step in self._steps.items()
            if variable in leaf.changes
        )

    def _two_exits(
        self, exits: dict[Leaf, Diagram], variable: Variable, value: int, carried: Diagram
    ) -> tuple[Exit, Exit]:
        space, encoder = self._space, self._space.encoder
        space.require_exact([*self._last.values(), *(leaf.after(variable) for leaf in exits)])
        twin = encoder.primed(variable)
        alike, has_value = (
            encoder.assignment(space.example(carried, self.carried)),
            encoder.cases_of(twin)[value],
        )

        def one(among: Diagram) -> Exit:
            leaf = next(leaf for leaf, steps in exits.items() if (steps & among).satisfiable())
            state = space.example(exits[leaf] & among, [*self._scope, twin])
            result = state.pop(twin)
            return Exit(state, leaf, variable, result)

        return one(alike & ~has_value), one(alike & has_value)


def _draws(expression: Expr) -> set[Draw]:
    nodes = walk([expression]) if expression.random else ()
    return {node.tag for node in nodes if isinstance(node.tag, Draw)}
