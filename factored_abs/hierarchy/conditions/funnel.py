"""Result-distribution irrelevance for a child task, from its last steps alone. See also ``exits``.

Call a variable *carried* if no step of the child changes it, except perhaps the last. If two last steps
that start equal on the carried variables always end equal on all that the caller keeps, then where the child
returns depends on the carried variables and its arguments alone, under every policy that ends.

A variable may also end at random, if every last step *redraws* it by one expression of carried variables
whose draws have no say in whether that step is the last.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property

from factored_abs.hierarchy.graph import Leaf, Option, Task
from factored_abs.model import build
from factored_abs.model.expr import BOOL, Draw, Expr, Variable, walk
from factored_abs.symbolic.encoder import Diagram, Undecided
from factored_abs.symbolic.space import StateSpace, tests_in


class Funnel:
    """One option of a call, from the states where its caller is ``running``, seen on its ``scope``."""

    def __init__(self, space: StateSpace, running: Expr, option: Option, scope: Sequence[Variable]) -> None:
        task = option.target
        assert isinstance(task, Task)
        self._space = space
        self._steps = {leaf: build.all_of((running, guard)) for leaf, guard in option.steps.items()}
        self._last = {
            leaf: build.all_of((guard, leaf.after(task.ends))) for leaf, guard in self._steps.items()
        }
        self._changing = [variable for variable in scope if variable in task.changes]
        moved = {variable for variable in self._changing if self._moves_midway(variable)}
        self.carried = tuple(variable for variable in scope if variable not in moved)

    def holds(self) -> bool:
        """Whether last steps that start equal on the carried variables are proved to end equal."""
        encoder, last = self._space.encoder, self._possible_last
        for variable in self._changing:
            if variable in self.redrawn:
                continue
            if not encoder.values(variable):
                raise Undecided
            twin = encoder.primed(variable)
            exits = {leaf: at & encoder.takes(twin, leaf.after(variable)) for leaf, at in last.items()}
            outcomes = encoder.project(encoder.any(exits.values()), [*self.carried, twin])
            seen = encoder.false
            for _, carried in encoder.branches(outcomes, twin):
                if (seen & carried).satisfiable():
                    return False
                seen |= carried
        return True

    @cached_property
    def redrawn(self) -> dict[Variable, Expr]:
        """The variables that end at random, each with its last value, which reads only carried ones."""
        return {v: value for v in self._changing if (value := self._redraw(v)) is not None}

    def _redraw(self, variable: Variable) -> Expr | None:
        leaves = self._possible_last
        draws = {leaf: _draws(leaf.after(variable)) for leaf in leaves}
        if not all(some and some.isdisjoint(_draws(self._last[leaf])) for leaf, some in draws.items()):
            return None
        values = {self._in_last_step(leaf, leaf.after(variable)) for leaf in leaves}
        is_one = len(values) == 1 and all(v.random and v.reads.issubset(self.carried) for v in values)
        return values.pop() if is_one else None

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


def _draws(expression: Expr) -> set[Draw]:
    nodes = walk([expression]) if expression.random else ()
    return {node.tag for node in nodes if isinstance(node.tag, Draw)}
