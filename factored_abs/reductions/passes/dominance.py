"""Actions that are never worth taking, and with them whatever only they needed.

An action is dominated if nothing that matters reads it but the reward and the preconditions, leaving it out
is always allowed, and doing so never lowers the expected reward. What matters depends on which actions go:
the cost of a course reads whether it was taken before. So all are supposed to go, and those that cannot are
put back until the rest agree.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import cache

from factored_abs.model import build
from factored_abs.model.distributions import step_distribution
from factored_abs.model.expr import BOOL, Expr, Op, Variable, walk
from factored_abs.model.static.closure import closure, restricted
from factored_abs.model.static.intervals import Intervals
from factored_abs.model.static.terms import terms
from factored_abs.model.static.validity import can_regroup
from factored_abs.reductions.findings import Fact, Finding
from factored_abs.reductions.passes.rewriting import substituted
from factored_abs.reductions.reduction import Guarantee, Reduction
from factored_abs.symbolic.context import Context
from factored_abs.symbolic.encoder import Undecided

_MOST_ROUNDS = 50
_EFFORT_FOR_AN_ACTION = 100_000


def drop_dominated_actions(context: Context) -> Reduction | None:
    model = context.model
    fixed = [model.terminal, model.legal, *model.observations.values(), *sorted(context.protected)]

    @cache
    def rewards() -> dict[Variable, list[Expr]]:
        parts = terms(model.reward, _is_guard)
        return _readers(parts if can_regroup(model, parts) else [model.reward])

    rules = cache(lambda: _readers(build.operands(model.applicable, Op.AND)))
    enabling = cache(lambda: _enabling(model.applicable))

    @cache
    def only_costs(action: Variable) -> bool:
        is_flag = action.type is BOOL and not action.default
        return _never_pays(context, action, rewards()[action]) and (
            (is_flag and action not in enabling()) or _is_optional(context, action, rules()[action])
        )

    defaults = {action: build.constant(action.default, action.type) for action in model.actions}
    for _ in range(_MOST_ROUNDS):
        without = build.Substitution(defaults)
        needed = closure(model.transitions, [without(model.reward), without(model.applicable), *fixed])
        kept = [a for a in defaults if a in needed] or [a for a in defaults if not only_costs(a)]
        for action in kept:
            del defaults[action]
        if not defaults:
            break
        if not kept:
            findings = [
                Finding(a, Fact.DOMINATED if rewards()[a] else Fact.IDLE, d) for a, d in defaults.items()
            ]
            return Reduction(
                model,
                substituted(restricted(model, needed), defaults),
                guarantee=Guarantee.OPTIMAL,
                findings=findings,
            )
    return None


def _is_guard(weight: Expr, node: Expr) -> bool:
    """Split a conditional around sums too, so that an action's cost is seen apart from the other terms."""
    if node.op is Op.IF:
        return weight.op is Op.CONSTANT and not node.args[0].random
    return node.op is Op.ADD or (node.op is Op.MULTIPLY and len(node.args) == 2 and not node.args[0].reads)


def _readers(nodes: Iterable[Expr]) -> dict[Variable, list[Expr]]:
    readers = defaultdict(list)
    for node in nodes:
        for variable in node.reads:
            readers[variable].append(node)
    return readers


def _never_pays(context: Context, action: Variable, rewards: Sequence[Expr]) -> bool:
    if not rewards:
        return True
    taken = build.add(rewards)
    idle = build.Substitution.of_values({action: action.default})(taken)
    if action.type is BOOL:
        taken = build.Substitution.of_values({action: 1 - action.default})(taken)
    bounds = Intervals.declared(context.model, taken.reads | idle.reads)
    if build.less_equal(bounds(taken)[1], bounds(idle)[0]) is build.TRUE:
        return True
    with suppress(Undecided), (encoder := context.encoder).attempt(_EFFORT_FOR_AN_ACTION):
        if taken.random or idle.random:
            if not (encoder.is_exact(taken) and encoder.is_exact(idle)):
                return False
            steps = [step_distribution({}, reward) for reward in (taken, idle)]
            if any(step.latents for step in steps):
                return False
            taken, idle = (step.reward for step in steps)
        acts = build.negate(build.at_default(action))
        return _never(context, build.all_of([acts, build.negate(build.less_equal(taken, idle))]))
    return False


def _enabling(condition: Expr) -> set[Expr]:
    """The nodes that may make a condition true by rising. Where any other falls, it stays true."""
    found, stack = set(), [(condition, True)]
    while stack:
        node, rises = step = stack.pop()
        if step not in found:
            found.add(step)
            if node.op in (Op.AND, Op.OR, Op.ADD, Op.NOT):
                stack += [(arg, rises != (node.op is Op.NOT)) for arg in node.args]
            elif node.op in (Op.LESS, Op.LESS_EQUAL):
                stack += [(node.args[0], not rises), (node.args[1], rises)]
            else:
                stack += [(arg, either) for arg in node.args for either in (True, False)]
    return {node for node, rises in found if rises}


def _is_optional(context: Context, action: Variable, rules: Sequence[Expr]) -> bool:
    with suppress(Undecided), context.encoder.attempt(_EFFORT_FOR_AN_ACTION):
        before = build.all_of(rules)
        context.encoder.spend(4 * sum(len(node.args) for node in walk(rules)))
        after = build.Substitution.of_values({action: action.default})(before)
        return _never(context, build.all_of([before, build.negate(after)]))
    return not rules


def _never(context: Context, condition: Expr) -> bool:
    holds = context.encoder.truth(condition)
    return not (
        holds.satisfiable() and (holds & context.stepping.on(context.scope(condition.reads))).satisfiable()
    )
