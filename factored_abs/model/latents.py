"""Removes latents from a step's distribution without changing it, for solvers that enumerate their values.

Each latent multiplies the branches of every choice. One that a single variable reads correlates nothing, and
is summed out. One that matters only in some states, or under some actions, is held at one value elsewhere.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Container, Mapping, Sequence

from factored_abs.model import build
from factored_abs.model.distributions import Distribution, Outcome, StepDistribution, choose
from factored_abs.model.expr import BOOL, Expr, Op, Variable, walk
from factored_abs.model.static.validity import nodes_above, where_met

_MOST_OUTCOMES = 64
_MOST_NEW_NODES = 20_000
"""Summing out a latent copies its readers once for each value. This limits the copies."""


def fewer_latents(step: StepDistribution) -> StepDistribution:
    if not step.latents:
        return step
    latents = {latent: outcomes for layer in step.latents for latent, outcomes in layer.items()}
    marginals, reward = dict(step.marginals), step.reward
    readers: dict[Variable, set[Variable]] = defaultdict(set)
    for variable, outcomes in (latents | marginals).items():
        for read in variables_read(outcomes):
            readers[read].add(variable)
    for latent, outcomes in reversed(list(latents.items())):
        if len(readers[latent]) > 1 or not readers[latent] <= marginals.keys():
            continue
        own = {variable: marginals[variable] for variable in readers[latent]}
        copied = nodes_above([*(part for each in own.values() for part in _parts(each)), reward], {latent})
        if len(copied) * len(outcomes) <= _MOST_NEW_NODES:
            cases = [build.Substitution({latent: value}) for value, _ in outcomes]
            summed = {
                v: choose(outcomes, [_rewritten(each, case) for case in cases]) for v, each in own.items()
            }
            if all(len(each) <= max(_MOST_OUTCOMES, len(own[v])) for v, each in summed.items()):
                marginals |= summed
                reward = _mean(
                    reward, copied, [*zip(cases, (probability for _, probability in outcomes), strict=True)]
                )
                del latents[latent]
                for read in variables_read(outcomes):
                    readers[read] = readers[read] - {latent} | own.keys()
    needed = _where_needed(
        latents, [reward, *(p for each in (latents | marginals).values() for p in _parts(each))]
    )
    layers = [{z: _only_if(needed[z], layer[z]) for z in layer if z in latents} for layer in step.latents]
    return StepDistribution([layer for layer in layers if layer], marginals, reward)


def guards(node: Expr, unsettled: Container[Expr]) -> Sequence[Expr]:
    """For each argument, a condition on settled nodes without which the node ignores it."""
    tests = [arg for arg in node.args if arg not in unsettled and arg.type is BOOL]
    guard = build.TRUE
    if node.op in (Op.AND, Op.MULTIPLY):
        guard = build.all_of(tests)
    elif node.op is Op.OR:
        guard = build.negate(build.any_of(tests))
    elif node.op is Op.IF and node.args[0] not in unsettled:
        return [guard, node.args[0], build.negate(node.args[0])]
    elif node.op is Op.SELECT and (index := node.args[0]) not in unsettled:
        tests = [build.equal(index, value) for value in build.constants_of(index.type)]
        if len(tests) == len(node.args) - 1:  # An integer has no labels.
            return [guard, *tests]
    return [guard] * len(node.args)


def _mean(root: Expr, varying: Container[Expr], cases: Sequence[tuple[build.Substitution, Expr]]) -> Expr:
    """The mean over the cases, taken below all that is linear so that other terms are not copied."""
    linear: dict[Expr, bool] = {}
    pending = [root] if root in varying else []
    while pending:
        if (node := pending.pop()) not in linear:
            below = [arg for arg in node.args if arg in varying]
            linear[node] = (
                node.op is Op.ADD
                or (node.op is Op.MULTIPLY and len(below) == 1)
                or (node.op is Op.IF and node.type is not BOOL and node.args[0] not in varying)
            )
            pending += below if linear[node] else ()
    means = {
        node: build.add(build.multiply([probability, case(node)]) for case, probability in cases)
        for node, is_linear in linear.items()
        if not is_linear
    }
    return build.substitute(root, means)


def _where_needed(latents: Mapping[Variable, Distribution], roots: Sequence[Expr]) -> dict[Variable, Expr]:
    met = where_met(roots, latents, guards)
    return {latent: met.get(latent, build.FALSE) for latent in latents}


def _only_if(needed: Expr, outcomes: Distribution) -> Distribution:
    return [
        Outcome(value, build.if_else(needed, probability, build.ZERO if place else build.ONE))
        for place, (value, probability) in enumerate(outcomes)
    ]


def _rewritten(outcomes: Distribution, change: build.Substitution) -> Distribution:
    return [Outcome(change(value), change(probability)) for value, probability in outcomes]


def _parts(outcomes: Distribution) -> list[Expr]:
    return [part for outcome in outcomes for part in outcome]


def variables_read(outcomes: Distribution) -> frozenset[Variable]:
    """The variables that the outcomes read. One walk finds them, since outcomes share most of their nodes."""
    nodes = walk(_parts(outcomes))
    return frozenset(node for node in nodes if isinstance(node, Variable))
