"""The model in narrow pieces, each of which fits a table: local distributions, reward terms, constraints.

Whatever reads too many variables forgets some of them, and takes the best case over those. The freedom
that this leaves becomes an auxiliary variable, which the planner may set as if it were an action. So every
run of the model is a run of the relaxation, and earns no less there.
"""

from __future__ import annotations

import math
from bisect import bisect
from collections.abc import Collection, Iterable, Iterator, Sequence

from factored_abs.limits import checkpoint
from factored_abs.model import build
from factored_abs.model.build import FALSE, ONE, TRUE, ZERO
from factored_abs.model.distributions import Distribution, Outcome, step_distribution
from factored_abs.model.expr import BOOL, INT, Expr, Op, Role, Type, Variable
from factored_abs.model.mdp import Model
from factored_abs.model.static.concurrency import joint_action_count
from factored_abs.model.static.intervals import Interval, Intervals, extremes
from factored_abs.model.static.terms import terms
from factored_abs.model.static.validity import may_overflow, tabulated
from factored_abs.projection.multiplexing import multiplexed
from factored_abs.projection.resolution import at_most, end_of
from factored_abs.projection.summaries import SummarisedMarginals

Scope = frozenset[Variable]

_MOST_ACTIONS_IN_A_COUNT = 100


class Relaxation:
    """No piece has a table of more than ``most_rows``, apart from the flag that ends an episode."""

    def __init__(self, model: Model, most_rows: int) -> None:
        self.model, self._most_rows = model, most_rows
        conditions = [rule.condition for rule in model.rules]
        exact = tabulated(model) if may_overflow(model, [*model.outputs, *conditions]) else model
        step = step_distribution(exact.transitions, exact.reward, checked=False)
        self.latents = {latent: outcomes for layer in step.latents for latent, outcomes in layer.items()}
        self.domains = {latent: range(len(outcomes)) for latent, outcomes in self.latents.items()}
        for variable in (*model.variables, *model.actions):
            if (values := model.values_of(variable)) is not None:
                self.domains[variable] = values
        self.ended = self._auxiliary("ended", BOOL, range(2)) if model.terminations else FALSE
        """Whether the state is terminal. Every table reads it."""
        self.constraints = [*self._rules(), *self._action_budget()]
        self.distributions: dict[Variable, Distribution] = {}
        """A state variable that has none may take any value at any time."""
        self.slots: dict[Variable, Expr] = {}
        """The auxiliary variables that are functions of the state."""
        self.solitary: set[Variable] = set()
        """Relaxed variables that read a shared draw. They depend on others, so they stay alone."""
        for variable, outcomes in step.marginals.items():
            checkpoint("relaxing the model")
            self._add_distribution(variable, outcomes)
        self.is_bounded = exact is model or not may_overflow(model, [*exact.outputs, *conditions])
        self.terms = [
            term for term in map(self._optimistic, terms(step.reward, self._splits)) if term is not None
        ]
        """They sum to at least the expected reward, if ``is_bounded``."""
        self.marginals = SummarisedMarginals(
            {**self.latents, **self.distributions}, self.domains, model.max_actions
        )

    def scope(self, nodes: Iterable[Expr]) -> Scope:
        """What the nodes read, directly or through the probabilities of latents."""
        found = set[Variable]().union(*(node.reads for node in nodes))
        pending = [variable for variable in found if variable in self.latents]
        while pending:
            for _, probability in self.latents[pending.pop()]:
                pending += [variable for variable in probability.reads - found if variable in self.latents]
                found |= probability.reads
        return frozenset(found)

    def family(self, variable: Variable) -> Scope:
        """A variable and all that its next value depends on."""
        return self.scope([variable, *(part for outcome in self.distributions[variable] for part in outcome)])

    def rows(self, scope: Collection[Variable]) -> float:
        """How many assignments it has, within the limit on concurrent actions."""
        if not all(variable in self.domains for variable in scope):
            return math.inf
        actions = sorted(len(self.domains[variable]) for variable in scope if variable.role is Role.ACTION)
        others = (len(self.domains[variable]) for variable in scope if variable.role is not Role.ACTION)
        return math.prod(others) * joint_action_count(tuple(actions), self.model.max_actions)

    def _fits(self, scope: Collection[Variable]) -> bool:
        return self.rows(scope) <= self._most_rows

    def _auxiliary(self, name: str, type: Type, values: range) -> Variable:
        variable = Variable(name, type=type, role=Role.AUXILIARY)
        self.domains[variable] = values
        return variable

    def _interval(self, node: Expr, kept: Sequence[Variable] = ()) -> Interval:
        """Its ends, as functions of ``kept`` and of as many more variables as fit, actions first."""
        checkpoint("relaxing the model")
        known = set(kept)
        for variable in sorted(node.reads, key=lambda read: (read.role is Role.STATE, read.index)):
            if variable not in self.latents and self._fits(known | {variable}):
                known.add(variable)
        return Intervals.declared(self.model, node.reads - known)(node)

    def _possible(self, condition: Expr, kept: Sequence[Variable] = ()) -> Expr:
        return self._interval(condition, kept)[1]

    def _rules(self) -> Iterator[Expr]:
        model = self.model
        for condition in build.operands(model.applicable, Op.AND):
            yield build.any_of([self.ended, self._possible(condition)])
        yield from (part for part in build.operands(model.legal, Op.AND) if self._fits(part.reads))
        if model.terminations:
            yield build.implies(self.ended, self._possible(model.terminal))
            for reason in build.operands(model.terminal, Op.OR):
                yield build.any_of([self.ended, self._possible(build.negate(reason))])

    def _action_budget(self) -> Iterator[Expr]:
        """The limit on concurrent actions, as a running count over groups of them."""
        most, actions = self.model.max_actions, [a for a in self.model.actions if self._fits([a])]
        if most is None or most >= len(actions):
            return
        so_far: Expr = ZERO
        while actions:
            checkpoint("relaxing the model")
            sizes = range(1, min(len(actions), _MOST_ACTIONS_IN_A_COUNT) + 1)
            size = bisect(sizes, self._most_rows / (most + 1), key=lambda n: self.rows(actions[:n])) or 1
            group, actions = actions[:size], actions[size:]
            changes = (build.negate(build.at_default(a)) for a in group)
            total = build.add([so_far, *changes])
            so_far = self._auxiliary("count", INT, range(most + 1)) if actions else build.constant(most)
            yield build.less_equal(total, so_far)

    def _add_distribution(self, variable: Variable, outcomes: Distribution) -> None:
        self.distributions[variable] = outcomes
        family = self.family(variable)
        if self._fits(family) or self._multiplex(variable):
            return
        if self.rows([variable]) ** 2 > self._most_rows:
            del self.distributions[variable]
            return
        if not family.isdisjoint(self.latents):
            self.solitary.add(variable)
        choice = self._auxiliary("choice", variable.type, self.domains[variable])
        if variable.type is BOOL and len(outcomes) == 2:
            probability = end_of(self._interval(outcomes[1].probability, [variable, choice]), choice)
            self.distributions[variable] = [
                Outcome(FALSE, build.subtract(ONE, probability)),
                Outcome(TRUE, probability),
            ]
        else:
            possible = self._possible(
                build.equal(self.model.transitions[variable], choice), [variable, choice]
            )
            self.constraints.append(build.any_of([self.ended, possible]))
            self.distributions[variable] = [Outcome(choice, ONE)]

    def _multiplex(self, variable: Variable) -> bool:
        """Narrow a distribution without loss, if that makes it fit."""
        narrow = multiplexed([part for outcome in self.distributions[variable] for part in outcome])
        self.domains |= dict.fromkeys(narrow.slots, range(2))
        if not self._fits(self.scope([variable, *narrow.roots])):
            return False
        self.distributions[variable] = [*map(Outcome, narrow.roots[::2], narrow.roots[1::2])]
        self.slots |= narrow.slots
        self.constraints += narrow.constraints
        return True

    def _splits(self, weight: Expr, node: Expr) -> bool:
        """A constant divisor always goes inside a sum, and a factor or a condition if the sum is too wide."""
        is_free = node.op is Op.DIVIDE and weight.op is Op.CONSTANT and node.args[1].op is Op.CONSTANT
        return is_free or not self._fits(self.scope([build.multiply([weight, node])]))

    def _optimistic(self, term: Expr) -> Expr | None:
        if self._fits(self.scope([term])):
            return term
        ceiling = extremes(self.model, term)[1]
        if ceiling == math.inf:
            self.is_bounded = False
            return None
        return at_most(self._interval(term)[1], build.constant(ceiling))
