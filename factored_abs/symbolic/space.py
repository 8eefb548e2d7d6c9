"""A model's states as BDDs, for pruning, MAXQ and discovery. Questions are answered without listing any.

A state is *legal* if it satisfies the invariants. Which states are *reachable* is a question for ``Context``.

Every answer errs on the safe side. A question that is too hard raises ``Undecided``; ``attempt`` turns
that into the answer that keeps a variable or an entry, and remembers the question for the report.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TypeVar

from factored_abs.limits import checkpoint
from factored_abs.model import build
from factored_abs.model.expr import BOOL, Expr, Op, Variable
from factored_abs.model.mdp import Model
from factored_abs.model.static.ranges import with_legal_ranges
from factored_abs.symbolic.bdd import node_budget
from factored_abs.symbolic.encoder import Diagram, Encoder, Undecided

State = dict[Variable, int]
_Answer = TypeVar("_Answer")

EFFORT = 5_000_000
"""The nodes of decision diagrams that one question may build."""
_MANY_PARTS, _MOST_REMEMBERED = 16, 6
_LEAST_SHARE = 128
"""Work that ends undecided halves what later questions get, for each ``EFFORT`` of it, down to this share."""


@dataclass(frozen=True, eq=False)
class Constraint:
    """A diagram, and the variables that it may read."""

    variables: Sequence[Variable]
    diagram: Diagram


class Constraints:
    """A conjunction that is never built whole."""

    def __init__(self, encoder: Encoder, parts: Iterable[Constraint]) -> None:
        self._encoder = encoder
        self.parts = list(parts)
        self._about: dict[Variable, list[int]] = defaultdict(list)
        for index, part in enumerate(self.parts):
            for variable in part.variables if not part.diagram.valid() else ():
                self._about[variable].append(index)
        self._recent: dict[frozenset[Variable], Diagram] = {}

    def beside(self, variable: Variable) -> list[Variable]:
        """The variables of the parts that speak of one."""
        return [other for index in self._about.get(variable, ()) for other in self.parts[index].variables]

    def on(self, variables: Collection[Variable]) -> Diagram:
        """What the parts, each by itself, say about some variables."""
        known = frozenset(variable for variable in variables if variable in self._about)
        said = self._recent.pop(known) if known in self._recent else self._projected(known)
        self._recent[known] = said
        if len(self._recent) > _MOST_REMEMBERED:
            del self._recent[next(iter(self._recent))]
        return said

    def _projected(self, known: frozenset[Variable]) -> Diagram:
        """What many parts say of one variable, such as the choice of action, is found apart and reused."""
        rare = [variable for variable in known if len(self._about[variable]) <= _MANY_PARTS]
        said = [self.on(known.difference(rare))] if 0 < len(rare) < len(known) else []
        for index in sorted({index for variable in rare or known for index in self._about[variable]}):
            part = self.parts[index]
            self._encoder.spend(len(part.variables))
            said.append(self._encoder.exists(part.diagram, (v for v in part.variables if v not in known)))
        return self._encoder.all_with_care(said)


class StateSpace:
    """Sets of states of ``model``. Each question may build ``effort`` nodes."""

    def __init__(self, model: Model, effort: float = EFFORT) -> None:
        self.model = model
        self.undecided: dict[str, None] = {}
        """The questions that ran out of budget, in order."""
        self._effort, self._wasted = effort, 0.0
        self._without_idle_reads: dict[Expr, Expr] = {}

    @classmethod
    def of_legal_states(cls, model: Model, effort: float = EFFORT) -> StateSpace:
        """The space in which integers range over all that the invariants allow, reachable or not."""
        return cls(with_legal_ranges(model), effort)

    @cached_property
    def encoder(self) -> Encoder:
        more = self._start_nodes if self.model.starts.values else ()
        return Encoder(self.model, more, primes=2, largest=100_000)

    @property
    def _start_nodes(self) -> list[Expr]:
        model = self.model
        return [] if model.starts.is_single else [model.starts.condition, *model.start_values.values()]

    def scope(self, variables: Iterable[Variable]) -> set[Variable]:
        """The variables whose bits stand for these."""
        return set(variables)

    def attempt(self, question: str | None, answer: Callable[[], _Answer], otherwise: _Answer) -> _Answer:
        """The answer within one question's budget. A question that is ``None`` is not worth reporting."""
        checkpoint("proving the MAXQ conditions")
        outer = self.encoder.budget
        share = max(0.5 ** (self._wasted / (self._effort + 1)), 1 / _LEAST_SHARE)
        # A question that is asked inside another has a budget of its own.
        self.encoder.budget = own = node_budget(self._effort * share)
        try:
            return answer()
        except Undecided:
            self._wasted += own.spent
            self.undecided.update({question: None} if question else {})
            return otherwise
        finally:
            self.encoder.budget = outer

    def where(self, *conditions: Expr) -> Diagram:
        """The legal states, and outcomes of draws, in which the conditions may all hold."""
        return self.encoder.all(map(self.encoder.truth, (self.model.legal, *conditions)))

    def states(self, condition: Expr) -> Diagram:
        """The states, legal or not, in which a condition may hold."""
        found = self.encoder.truth(condition)
        plain = self.encoder.is_exact(condition) and not condition.random
        return found if plain else self.encoder.project(found, self.model.variables)

    def simplifier(self, roots: Iterable[Expr]) -> build.Substitution:
        """What takes out of conditions the variables that their text reads but their truth does not."""
        simpler = {test: self._drop_idle_reads(test) for test in tests_in(roots)}
        return build.Substitution({test: new for test, new in simpler.items() if new is not test})

    def _drop_idle_reads(self, test: Expr) -> Expr:
        def simpler() -> Expr:
            self.require_exact([test])
            idle = test.reads.difference(self.encoder.support(self.encoder.truth(test)))
            return build.Substitution.of_values({v: (self.encoder.values(v) or [0])[0] for v in idle})(test)

        if test not in self._without_idle_reads:
            self._without_idle_reads[test] = self.attempt(None, simpler, test)
        return self._without_idle_reads[test]

    def require_exact(self, expressions: Iterable[Expr]) -> None:
        """A witness is one only if no part of its question had to be left open."""
        if not all(map(self.encoder.is_exact, (self.model.legal, *expressions))):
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
        return (shown and self.encoder.witness(preferred if preferred.satisfiable() else states, shown)) or {}

    @cached_property
    def starts(self) -> Diagram:
        return self.starts_of(self.model.variables)

    def starts_of(self, variables: Sequence[Variable]) -> Diagram:
        """The start values of some variables. It says nothing of opaque ones."""
        encoder, values = self.encoder, self.model.start_values
        fixed = encoder.assignment({v: values[v].tag for v in variables if not values[v].reads})
        if not (free := {v: values[v] for v in variables if values[v].reads}):
            return fixed
        given = self.start_condition.on({read for node in free.values() for read in node.reads})
        if all(node is variable for variable, node in free.items()):
            return fixed & encoder.project(given, free)
        names = {encoder.primed(variable): variable for variable in free}
        return fixed & encoder.rename(encoder.relation(free, given, names), names)

    @cached_property
    def start_condition(self) -> Constraints:
        """Over the variables as written."""
        return Constraints(self.encoder, self._constraints(self.model.starts.condition))

    def _constraints(self, condition: Expr) -> list[Constraint]:
        parts = build.operands(condition, Op.AND)
        return [Constraint(sorted(self.scope(part.reads)), self.encoder.truth(part)) for part in parts]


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
