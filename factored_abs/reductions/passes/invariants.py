"""What the reachable states have in common: constants, values never taken, and variables fixed by others.

A declared invariant that is proved needs no checking, so the variables that it alone reads can go. One that
is not proved keeps them, for reaching an illegal state must remain an error.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import cache
from itertools import islice

from factored_abs.model import build
from factored_abs.model.expr import BOOL, INT, REAL, Expr, Op, Role, Type, Variable, walk
from factored_abs.model.mdp import Rule
from factored_abs.reductions.findings import Fact, Finding
from factored_abs.reductions.passes.rewriting import substituted, without_idle_rules
from factored_abs.reductions.reduction import Reduction
from factored_abs.symbolic.context import Context
from factored_abs.symbolic.encoder import Diagram, Encoder, among
from factored_abs.symbolic.space import Constraint

_LARGEST_DEFINITION = 64
"""In nodes. A longer one would cost more to evaluate, and to read, than the variable does to store."""
_EFFORT_FOR_A_RULE = 200_000


def drop_proved_invariants(context: Context) -> Reduction | None:
    model = context.model
    at_start, afterwards = (
        build.Substitution(context.model.start_values),
        build.Substitution(model.transitions),
    )
    proved, rules = [], []
    for rule in model.invariants:
        parts = {
            p: _holds(context, p, at_start(p), afterwards(p)) for p in build.operands(rule.condition, Op.AND)
        }
        proved += [part for part, holds in parts.items() if holds]
        rules.append(Rule(build.all_of(part for part, holds in parts.items() if not holds), rule.position))
    if not proved:
        return None
    smaller = without_idle_rules(replace(model, invariants=tuple(rules)))
    return Reduction(model, smaller, assumptions=[*proved, *context.reachable_facts()])


def _holds(context: Context, now: Expr, at_start: Expr, afterwards: Expr) -> bool:
    """By induction over the steps."""
    encoder, known = context.encoder, (context.reachable, context.stepping)
    with encoder.attempt(_EFFORT_FOR_A_RULE):
        if (context.start_condition.on(at_start.reads) & ~encoder.truth(at_start)).satisfiable():
            return False
        scope = context.scope(now.reads | afterwards.reads)
        return not encoder.all(
            [~encoder.truth(afterwards), *(facts.on(scope) for facts in known)]
        ).satisfiable()
    return False


def drop_copies(context: Context) -> Reduction | None:
    """Numbers that start alike and change alike. It takes no diagram, so they may have any range."""
    model, copies = context.model, {}
    originals: dict[tuple[Type, Expr, Expr], Variable] = {}
    for variable in (v for v in model.variables if v.type in (INT, REAL)):
        following = model.transitions[variable]
        ways = [following]
        if not any(islice(walk([following]), _LARGEST_DEFINITION, None)):
            ways.append(build.substitute(following, {variable: _itself(variable.type)}))
        keys = [(variable.type, context.model.start_values[variable], way) for way in ways]
        original = next((originals[key] for key in keys if key in originals), None)
        if original is None or variable in context.protected:
            originals.update(dict.fromkeys(keys, variable))
        else:
            copies[variable] = original
    if not copies:
        return None
    findings = [Finding(variable, Fact.DETERMINED, original) for variable, original in copies.items()]
    return Reduction.substituting(model, copies, findings=findings)


@cache
def _itself(type: Type) -> Variable:
    return Variable("itself", type=type, role=Role.AUXILIARY)


def drop_determined(context: Context) -> Reduction | None:
    definitions: dict[Variable, Expr] = {}
    for part in context.reachable.parts:
        with context.encoder.attempt():
            for variable, definition in _definitions(context, part):
                definitions[variable] = definition
    if not definitions:
        return None
    # A definition may read variables that went after it.
    resolve = build.Substitution({})
    for variable in reversed(definitions):
        definitions[variable] = resolve(definitions[variable])
        resolve.add(variable, definitions[variable])
    findings = [
        Finding(variable, Fact.DETERMINED if node.reads else Fact.CONSTANT, node)
        for variable, node in definitions.items()
    ]
    smaller = substituted(context.model, definitions)
    return Reduction(context.model, smaller, assumptions=context.reachable_facts(), findings=findings)


def _definitions(context: Context, part: Constraint) -> Iterator[tuple[Variable, Expr]]:
    """Of two that fix each other, the one declared later goes. A group that is stored as one goes last."""
    encoder, states, size = context.encoder, part.diagram, part.diagram.node_count()
    for variable in sorted(part.variables, key=lambda v: (v in context.recoded, -v.index)):
        if variable in context.protected:
            continue
        encoder.spend(size)
        where = _if_disjoint(encoder, encoder.branches(states, variable))
        if not where or _completes_a_group(encoder, variable, where):
            continue
        for other in reversed(part.variables):
            fewer = ((value, encoder.exists(rest, [other])) for value, rest in where.items())
            where = _if_disjoint(encoder, fewer) or where
        *tests, (last, _) = sorted(where.items(), key=lambda item: (item[1].node_count(), -item[0]))
        if sum(test.node_count() for _, test in tests) <= _LARGEST_DEFINITION:
            definition = build.constant(last, variable.type)
            for value, test in reversed(tests):
                definition = build.if_else(
                    encoder.expression(test), build.constant(value, variable.type), definition
                )
            states = encoder.exists(states, [variable])
            yield variable, definition


def _if_disjoint(encoder: Encoder, cases: Iterator[tuple[int, Diagram]]) -> dict[int, Diagram] | None:
    found, union = {}, encoder.false
    for value, where in cases:
        if (union & where).satisfiable():
            return None
        found[value], union = where, union | where
    return found


def _completes_a_group(encoder: Encoder, variable: Variable, where: Mapping[int, Diagram]) -> bool:
    """Whether it is one of three or more booleans of which exactly one is true. Those are stored as one."""
    if variable.type is not BOOL or len(where) < 2:
        return False
    flags = (encoder.truth(other) for other in encoder.support(where[1]) if other.type is BOOL)
    rivals = [flag for flag in flags if not (flag & where[1]).satisfiable()]
    both = where[0] | where[1]
    return (
        len(rivals) > 1
        and both & encoder.any(rivals) == where[0]
        and (both & ~encoder.at_most(1, rivals)) == encoder.false
    )


def confine_values(context: Context) -> Reduction | None:
    """Note the values that are never taken, and narrow the ranges of integers to the others."""
    model, encoder = context.model, context.encoder
    findings, ranges = [], {}
    with encoder.attempt():
        for variable in (v for part in context.reachable.parts for v in part.variables if v.type is not BOOL):
            values = encoder.values(variable) or range(0)
            taken = [value for value, _ in encoder.branches(context.reachable.on([variable]), variable)]
            if 0 < len(taken) < len(values):
                findings.append(Finding(variable, Fact.CONFINED, among(variable, taken, values), taken=taken))
                # The starts are over the variables as written, so the range of one that was reset must stay.
                is_recoded = variable in model.starts.values and variable in model.starts.ranges
                if not (variable.type.labels or is_recoded) and taken[-1] - taken[0] + 1 < len(values):
                    ranges[variable] = range(taken[0], taken[-1] + 1)
    if ranges:
        narrower = replace(model, ranges={**model.ranges, **ranges})
        return Reduction(model, narrower, assumptions=context.reachable_facts(), findings=findings)
    return Reduction(model, model, findings=findings) if findings else None
