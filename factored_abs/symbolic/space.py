"""The legal states of a model, and questions about them that are answered without listing any.

Every answer errs on the safe side. A question that is too hard raises ``Undecided``; ``attempt`` turns
that into the answer that keeps a variable or an entry, and remembers the question for the report.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import cache, cached_property
from typing import TypeVar

from factored_abs.limits import checkpoint
from factored_abs.model import build
from factored_abs.model.expr import BOOL, INT, Expr, Variable
from factored_abs.model.mdp import Model
from factored_abs.model.narrowing import narrow
from factored_abs.model.ranges import Ranges, finite_ranges
from factored_abs.symbolic.encoder import Diagram, Encoder, Undecided

State = dict[Variable, int]
_Answer = TypeVar("_Answer")

EFFORT = 5_000_000
"""The nodes of decision diagrams that one question may build."""
_LEAST_SHARE = 128
"""Work that ends undecided halves what later questions get, for each ``EFFORT`` of it, down to this share."""
_WIDEST_DECLARED_RANGE = 256


class Space:
    def __init__(self, model: Model, effort: int = EFFORT) -> None:
        self.model = _with_legal_ranges(model)
        self.logic = Encoder(self.model, largest=100_000)
        self.undecided: dict[str, None] = {}
        """The questions that ran out of budget, in order."""
        self._effort, self._wasted = effort, 0.0
        self._without_idle_reads = cache(self._drop_idle_reads)

    def attempt(self, question: str | None, answer: Callable[[], _Answer], otherwise: _Answer) -> _Answer:
        """The answer within one question's budget. A question that is ``None`` is not worth reporting."""
        checkpoint("proving the MAXQ conditions")
        logic, outer = self.logic, self.logic.effort
        logic.effort = allowed = self._effort * max(
            0.5 ** (self._wasted / (self._effort + 1)), 1 / _LEAST_SHARE
        )
        try:
            return answer()
        except Undecided:
            self._wasted += allowed - logic.effort
            self.undecided.update({question: None} if question else {})
            return otherwise
        finally:
            logic.effort = outer

    def where(self, *conditions: Expr) -> Diagram:
        """The legal states, and outcomes of draws, in which the conditions may all hold."""
        return self.logic.all(map(self.logic.truth, (self.model.legal, *conditions)))

    def states(self, condition: Expr) -> Diagram:
        """The states, legal or not, in which a condition may hold."""
        found = self.logic.truth(condition)
        plain = self.logic.is_exact(condition) and not condition.random
        return found if plain else self.logic.project(found, self.model.variables)

    def simplifier(self, roots: Iterable[Expr]) -> build.Substitution:
        """What takes out of conditions the variables that their text reads but their truth does not."""
        simpler = {test: self._without_idle_reads(test) for test in tests_in(roots)}
        return build.Substitution({test: new for test, new in simpler.items() if new is not test})

    def _drop_idle_reads(self, test: Expr) -> Expr:
        def simpler() -> Expr:
            self.require_exact([test])
            idle = test.reads.difference(self.logic.support(self.logic.truth(test)))
            return build.Substitution.of_values({v: (self.logic.values(v) or [0])[0] for v in idle})(test)

        return self.attempt(None, simpler, test)

    def require_exact(self, expressions: Iterable[Expr]) -> None:
        """A witness is one only if no part of its question had to be left open."""
        if not all(map(self.logic.is_exact, (self.model.legal, *expressions))):
            raise Undecided

    def is_possible(self, question: str, *conditions: Expr) -> bool:
        """False only if it is proved that the conditions hold together in no legal state."""

        def answer() -> bool:
            if possible := self.where(*conditions).satisfiable():
                self.require_exact(conditions)
            return possible

        return build.all_of(conditions) is not build.FALSE and self.attempt(question, answer, True)

    def example(self, states: Diagram, variables: Iterable[Variable]) -> State:
        """Some variables of one of the states, which is a start if any is."""
        preferred = states & self.starts
        shown = sorted(variables)
        return (shown and self.logic.witness(preferred if preferred.satisfiable() else states, shown)) or {}

    @cached_property
    def starts(self) -> Diagram:
        starts = self.model.starts
        return self.states(starts.condition) & self.logic.assignment(starts.fixed)


def tests_in(roots: Iterable[Expr]) -> list[Expr]:
    """The largest conditions without a draw in some expressions, other than a variable or a constant."""
    found: dict[Expr, None] = {}
    seen, stack = set(), list(roots)[::-1]
    while stack:
        if (node := stack.pop()) not in seen:
            seen.add(node)
            if node.type is BOOL and node.args and not node.random:
                found[node] = None
            else:
                stack.extend(reversed(node.args))
    return list(found)


def _with_legal_ranges(model: Model) -> Model:
    """The model with integers that range over all that the invariants allow, reachable or not.

    An integer that they bound loosely, or not at all, keeps the range that can be reached.
    """
    integers = [variable for variable in model.variables if variable.type is INT]
    box = integers and narrow(dict.fromkeys(integers, (-math.inf, math.inf)), model.legal)
    declared = {
        v: some for v, some in finite_ranges(box or {}).items() if 0 < len(some) <= _WIDEST_DECLARED_RANGE
    }
    if not declared:
        return model
    fixed = {variable: value for variable, value in model.starts.fixed.items() if variable not in declared}
    anywhere = replace(model.starts, fixed=fixed, ranges={**model.starts.ranges, **declared})
    ranges = Ranges(replace(model, starts=anywhere))
    return replace(model, ranges=ranges) if all(variable in ranges for variable in model.ranges) else model
