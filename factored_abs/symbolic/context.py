"""What the passes know about one model: its diagrams, its starts, and what holds whenever it takes a step.

Everything is computed when first asked for, and all of it errs on the side of more states and more actions.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Collection, Container, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

from factored_abs.model import build
from factored_abs.model.expr import BOOL, Expr, Op, Role, Type, Variable, walk
from factored_abs.model.mdp import Model
from factored_abs.symbolic.clusters import clusters
from factored_abs.symbolic.encoder import Diagram, Encoder, Undecided

_LARGEST_DIAGRAM = range(4_096, 50_000)
"""It grows with the model, since a diagram over all of its variables must fit."""
_MOST_CASES = 1_024
_MOST_EXCLUSIVE_ACTIONS = 4_096
_MOST_VARIABLES_REACHED = 200
_EFFORT_TO_REACH_ALL = 150_000
_EFFORT_TO_REACH_A_PART = 30_000


@dataclass(frozen=True, eq=False)
class Constraint:
    """A diagram, and the variables that it may read."""

    variables: Sequence[Variable]
    diagram: Diagram


class Constraints:
    """A conjunction that is never built whole."""

    def __init__(self, logic: Encoder, parts: Iterable[Constraint]) -> None:
        self._logic = logic
        self.parts = list(parts)
        self._about: dict[Variable, list[int]] = defaultdict(list)
        for index, part in enumerate(self.parts):
            for variable in part.variables if not part.diagram.valid() else ():
                self._about[variable].append(index)

    def beside(self, variable: Variable) -> list[Variable]:
        """The variables of the parts that speak of one."""
        return [other for index in self._about.get(variable, ()) for other in self.parts[index].variables]

    def on(self, variables: Collection[Variable]) -> Diagram:
        """What the parts, each by itself, say about some variables."""
        logic, said = self._logic, []
        for index in sorted({index for variable in variables for index in self._about.get(variable, ())}):
            part = self.parts[index]
            logic.spend(len(part.variables))
            said.append(logic.exists(part.diagram, (v for v in part.variables if v not in variables)))
        return logic.all(said)


class Context:
    """What a pass is given: a model, and proofs about it that share the work budget ``effort``.

    ``protected`` variables must stay as they are. ``recoded`` ones were made or changed by earlier passes.
    """

    def __init__(
        self, model: Model, protected: frozenset[Variable], effort: float, recoded: Container[Variable] = ()
    ) -> None:
        self.model, self.protected, self.recoded, self._effort = model, protected, recoded, effort

    def allow(self, effort: float) -> None:
        """Set the effort anew, so that a pass which used it up does not starve the next."""
        self._effort = effort
        if "logic" in vars(self):
            self.logic.effort = effort

    @property
    def spent(self) -> float:
        return self._effort - self.logic.effort if "logic" in vars(self) else 0

    @property
    def overflowed(self) -> bool:
        return "logic" in vars(self) and self.logic.overflowed

    @cached_property
    def size(self) -> int:
        """The nodes of the model's expressions."""
        return sum(1 for _ in walk([*self.model.outputs, *(rule.condition for rule in self.model.rules)]))

    @cached_property
    def _choice(self) -> Variable | None:
        """If one action is taken at a time, a single number says which, and no diagram has to count them."""
        actions = self.model.actions
        flags = all(action.type is BOOL for action in actions) and len(actions) <= _MOST_EXCLUSIVE_ACTIONS
        labels = ("noop", *(action.name for action in actions))
        choice = Variable("choice", type=Type("choice", labels), role=Role.AUXILIARY)
        return choice if flags and self.model.max_actions == 1 else None

    @cached_property
    def logic(self) -> Encoder:
        if self._effort <= 0:
            raise Undecided
        model, actions = self.model, self.model.actions
        more = [] if model.starts.is_single else [model.starts.condition, *self.model.start_values.values()]
        more += filter(None, [self._choice])
        largest = min(_LARGEST_DIAGRAM.start + 2 * self.size, _LARGEST_DIAGRAM.stop)
        logic = Encoder(model, more, largest=largest, most_cases=_MOST_CASES)
        if self._choice is not None:
            for number, action in enumerate(actions, 1):
                chosen = logic.cases_of(self._choice)[number]
                logic.define(action, {action.default: ~chosen, 1 - action.default: chosen})
        logic.effort = self._effort
        return logic

    def is_exclusive(self, variable: Variable) -> bool:
        """Whether the variable is an action without bits of its own."""
        return self._choice is not None and variable.role is Role.ACTION

    def restrict(self, diagram: Diagram, variable: Variable, value: float) -> Diagram:
        """The diagram with a variable set. An exclusive action can only be set to its default."""
        if self._choice is None or not self.is_exclusive(variable):
            return self.logic.restrict(diagram, variable, value)
        taken = (self.logic.cases(variable) or {})[1 - value]
        return taken.ite(self.logic.restrict(diagram, self._choice, 0), diagram)

    def reads(self, nodes: Iterable[Expr]) -> set[Variable]:
        """What some nodes read. It is charged, for a dense network has quadratically many edges."""
        found: set[Variable] = set()
        for node in nodes:
            self.logic.spend(1)
            found |= node.reads
            self.logic.spend(len(node.reads))
        return found

    def scope(self, variables: Iterable[Variable]) -> set[Variable]:
        """The variables whose bits stand for these."""
        return {(self._choice or v) if v.role is Role.ACTION else v for v in variables}

    @cached_property
    def allowed(self) -> Constraints:
        """The preconditions, and the limit on actions."""
        model, logic = self.model, self.logic
        parts = self._constraints(model.applicable)
        if model.max_actions is not None and self._choice is None:
            with logic.attempt():
                idle = (build.equal(action, build.constant(action.default)) for action in model.actions)
                limit = logic.at_most(model.max_actions, (~logic.truth(test) for test in idle))
                parts.append(Constraint(model.actions, limit))
        return Constraints(logic, parts)

    @cached_property
    def stepping(self) -> Constraints:
        """What holds whenever a step is taken: the state is legal and not terminal, the action allowed."""
        going_on = map(build.negate, build.operands(self.model.terminal, Op.OR))
        parts = self._constraints(build.all_of([self.model.legal, *going_on]))
        return Constraints(self.logic, [*self.allowed.parts, *parts])

    @cached_property
    def reachable(self) -> Constraints:
        """The reachable states if that is cheap, else those of each object or cluster, with the rest free."""
        finite = [variable for variable in self.model.variables if self.logic.values(variable)]
        objects: dict[tuple[str, ...], list[Variable]] = defaultdict(list)
        for variable in finite:
            objects[variable.arguments[:1]].append(variable)
        parts = self.reach(finite, _EFFORT_TO_REACH_ALL)
        for name, own in () if parts else objects.items():
            found = self.reach(own, _EFFORT_TO_REACH_A_PART) if len(objects) > 1 else []
            for near in () if found or name else clusters({v: self.model.transitions[v] for v in own}):
                found += self.reach(near, _EFFORT_TO_REACH_A_PART)
            parts += found
        return Constraints(self.logic, parts)

    def reachable_facts(self) -> list[Expr]:
        """``reachable``, for a model's assumption. What is proved by then must not be lost to the budget."""
        logic, parts = self.logic, self.reachable.parts
        left, logic.effort = logic.effort, math.inf
        try:
            return [logic.expression(part.diagram) for part in parts]
        finally:
            logic.effort = left

    def starts(self, variables: Sequence[Variable]) -> Diagram:
        """The start values of some finite variables."""
        logic, values = self.logic, self.model.start_values
        if all(values[variable].op is Op.CONSTANT for variable in variables):
            return logic.assignment({variable: values[variable].tag for variable in variables})
        written = {read for variable in variables for read in values[variable].reads}
        names = {logic.twin(variable): variable for variable in variables}
        now = {variable: values[variable] for variable in variables}
        return logic.rename(logic.relation(now, self.start_condition.on(written), names), names)

    @cached_property
    def start_condition(self) -> Constraints:
        """Over the variables as written."""
        return Constraints(self.logic, self._constraints(self.model.starts.condition))

    def _constraints(self, condition: Expr) -> list[Constraint]:
        parts = build.operands(condition, Op.AND)
        return [Constraint(sorted(self.scope(part.reads)), self.logic.truth(part)) for part in parts]

    def reach(self, variables: Sequence[Variable], effort: float) -> list[Constraint]:
        """The values that some variables can reach while the others are free. Nothing, past ``effort``."""
        logic = self.logic
        if not 0 < len(variables) <= _MOST_VARIABLES_REACHED:
            return []
        transitions = {variable: self.model.transitions[variable] for variable in variables}
        for node in transitions.values():
            logic.cases(node)
        stepping, overflowed = self.stepping, logic.overflowed
        with logic.attempt(effort):
            reads = self.scope(self.reads([*variables, *transitions.values()]))
            image = logic.image(transitions, [stepping.on(reads)])
            reached = self.starts(variables)
            while (more := logic.checked(reached | image(reached))) != reached:
                reached = more
            return [Constraint(variables, reached)]
        logic.overflowed = overflowed  # Most large models end here, and smaller parts take over.
        return []
