"""For which values of some non-fluents, left as symbols, a state variable is irrelevant.

A step is a Bayesian network whose probabilities are expressions over the symbols. An edge vanishes where the
probabilities of its head are the same whatever its tail is, which comes down to polynomial equations. A
variable drops out if it never leaves its start value, or if each of its edges vanishes or leads to a variable
that drops out; we take the greatest solution. A condition is sufficient wherever the model's divisions and
probabilities are well defined. It need not be necessary.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cache

from factored_abs.budget import Budget
from factored_abs.model import build
from factored_abs.model.distributions import Distribution, Outcome, step_distribution
from factored_abs.model.expr import BOOL, Expr, Op, Role, Variable, walk
from factored_abs.model.mdp import Model
from factored_abs.model.static.terms import terms
from factored_abs.reductions.parametric.formulas import (
    ALWAYS,
    NEVER,
    Algebra,
    Case,
    Formula,
    both,
    either,
    requiring,
    simplified,
    spell,
)
from factored_abs.reductions.passes.constants import fold_constants
from factored_abs.symbolic.context import Context

_NODES_FOR_AN_EDGE = 20_000
_MAX_NESTED_CASES = 40
_COMPARISONS = (Op.EQUAL, Op.LESS, Op.LESS_EQUAL)


@dataclass(frozen=True)
class Conditional:
    """A sufficient condition on the symbols for a variable to be irrelevant."""

    variable: str
    condition: str
    """Such as ``SLIP-DRY = SLIP-WET``, or ``true`` if it is irrelevant for all values."""
    holds_here: bool
    """Whether the instance's own values are known to meet the condition."""


def conditions(model: Model) -> tuple[Conditional, ...]:
    """A condition for each state variable that is irrelevant for some values of the model's symbols."""
    algebra = Algebra()
    folded = fold_constants(Context(model, frozenset(), effort=0))
    formulas = _irrelevance(folded.model if folded else model, _Equality(algebra))
    shortened = {formula: simplified(formula) for formula in {ALWAYS, *formulas.values()}}
    return tuple(
        Conditional(variable.name, spell(formula), algebra.holds_by_default(formula))
        for variable in model.variables
        if (formula := shortened[formulas.get(variable, ALWAYS)])
    )


def _irrelevance(model: Model, equal: _Equality) -> dict[Variable, Formula]:
    """Conditions only get stronger, and there are finitely many requirements, so this ends."""
    rules = {Variable("rule"): rule.condition for rule in (*model.preconditions, *model.terminations)}
    distributions, reward = _distributions({**model.transitions, **model.observations, **rules}, model.reward)
    payoff = Variable("reward")
    distributions[payoff] = terms(reward, _is_weighted_sum)

    @cache
    def vanishes(tail: Variable, head: Variable) -> Formula:
        def ignore(quantity: Expr) -> Formula:
            return equal(quantity, build.substitute(quantity, {tail: build.constant(0, tail.type)}))

        quantities = readers[head][tail]
        each = both(map(ignore, quantities))
        return either([each, ignore(build.add(quantities))]) if head is payoff else each

    @cache
    def stays(variable: Variable) -> Formula:
        if variable not in model.starts.fixed:
            return NEVER
        start = build.constant(model.starts.fixed[variable], variable.type)
        wanted = _quantities(variable, [Outcome(start, build.ONE)])
        if len(wanted) != len(distributions[variable]):
            return NEVER
        return both(map(equal, map(build.Substitution({variable: start}), distributions[variable]), wanted))

    readers = {head: _readers(quantities) for head, quantities in distributions.items()}
    irrelevant = dict.fromkeys([payoff, *rules, *model.observations], NEVER)
    queue = deque(irrelevant)
    while queue:
        head = queue.popleft()
        for tail in readers[head]:
            old = irrelevant.get(tail, ALWAYS)
            if tail in distributions and tail is not head and old != stays(tail):
                new = both([old, either([stays(tail), irrelevant[head], vanishes(tail, head)])])
                if new != old:
                    irrelevant[tail] = new
                    queue.append(tail)
    return irrelevant


def _distributions(outputs: dict[Variable, Expr], reward: Expr) -> tuple[dict[Variable, list[Expr]], Expr]:
    """For each node of the network, quantities that settle its distribution; and the expected reward."""
    distributions: dict[Variable, list[Expr]] = {}
    samples: dict[Expr, Expr] = {}
    for node in walk([root for root in (*outputs.values(), reward) if root.random]):
        if node.op is Op.SAMPLE:  # It has no table, so it becomes a node that reads its parameters.
            parameters = {Variable("parameter", type=arg.type, role=Role.AUXILIARY): arg for arg in node.args}
            samples[node] = sample = Variable("sample", type=node.type, role=Role.AUXILIARY)
            distributions[sample] = list(parameters)
            outputs |= parameters
    hide = build.Substitution(samples)
    step = step_distribution(
        {name: hide(node) for name, node in outputs.items()}, hide(reward), checked=False, normalised=False
    )
    for layer in (*step.latents, step.marginals):
        distributions |= {variable: _quantities(variable, outcomes) for variable, outcomes in layer.items()}
    return distributions, step.reward


def _quantities(variable: Variable, outcomes: Distribution) -> list[Expr]:
    """The probability of each value of a finite type; for a number, the outcomes and their probabilities."""
    values = [build.TRUE] if variable.type is BOOL else build.constants_of(variable.type)
    if not values:
        return [part for outcome in outcomes for part in outcome]
    return [
        build.add(
            build.multiply((build.equal(outcome, value), probability)) for outcome, probability in outcomes
        )
        for value in values
    ]


def _is_weighted_sum(weight: Expr, node: Expr) -> bool:
    """Split under a symbolic weight too, so that a variable is tried only where it is read."""
    return node.op is Op.ADD or (node.op is Op.MULTIPLY and sum(bool(arg.args) for arg in node.args) == 1)


def _readers(quantities: Iterable[Expr]) -> dict[Variable, list[Expr]]:
    """For each variable, the quantities that read it."""
    readers: dict[Variable, list[Expr]] = {}
    for quantity in quantities:
        for variable in sorted(quantity.reads):
            readers.setdefault(variable, []).append(quantity)
    return readers


class _Equality:
    """When two expressions agree in every state, by cases on all that is discrete and then by algebra."""

    def __init__(self, algebra: Algebra) -> None:
        self._algebra = algebra
        self._known: dict[tuple[Expr, Expr], Formula] = {}
        self._budget = Budget(doing="solving for the symbols")

    def __call__(self, left: Expr, right: Expr) -> Formula:
        with self._budget.at_most(_NODES_FOR_AN_EDGE):
            return self._compare(left, right, depth=0)

    def _compare(self, left: Expr, right: Expr, depth: int) -> Formula:
        if left is right:
            return ALWAYS
        if (left, right) not in self._known:
            nodes = list(walk((left, right)))
            if len(nodes) > self._budget.left or depth > _MAX_NESTED_CASES:
                return NEVER
            self._budget.spend(len(nodes))
            self._known[left, right] = self._by_cases(left, right, nodes, depth)
        return self._known[left, right]

    def _by_cases(self, left: Expr, right: Expr, nodes: list[Expr], depth: int) -> Formula:
        # Arguments come before their readers, so the first test of a kind holds no other of that kind.
        tests = [node for node in nodes if node.op in _COMPARISONS or _is_discrete_variable(node)]
        if not tests:
            return self._algebra.identical(left, right)
        about_state = (test for test in tests if any(v.role is not Role.SYMBOL for v in test.reads))
        universal = next(about_state, None)
        test = universal or tests[0]

        def cases() -> Iterator[Formula]:
            for value in build.constants_of(test.type) or (build.FALSE, build.TRUE):
                assume = build.Substitution({test: value})
                formula = self._compare(assume(left), assume(right), depth + 1)
                yield (formula if universal else both([formula, requiring(Case(test, value.tag))]))

        return both(cases()) if universal else either(cases())


def _is_discrete_variable(node: Expr) -> bool:
    return node.op is Op.VARIABLE and (node.type is BOOL or bool(node.type.labels))
