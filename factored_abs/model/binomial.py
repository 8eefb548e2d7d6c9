"""A binomial draw with boundedly many trials is a discrete draw of the number of successes."""

from __future__ import annotations

from factored_abs.model import build
from factored_abs.model.expr import Expr, Op, Type
from factored_abs.model.mdp import Model
from factored_abs.model.static.narrowing import Evaluation
from factored_abs.model.static.residue import without_residue

MAX_TRIALS = 1000
"""Beyond this, binomial coefficients overflow a float."""


def expand_binomials(model: Model) -> Model:
    def expand(node: Expr) -> Expr:
        if node.op is not Op.SAMPLE or node.tag.distribution != "Binomial":
            return node
        trials = node.args[0]
        box = {v: (values[0], values[-1]) for v in trials.reads if (values := model.ranges.get(v))}
        most = Evaluation(box, trials).bounds(trials)[1]
        return _successes(node, int(most)) if 0 <= most <= MAX_TRIALS else node

    return model.rewrite(build.rewriter(expand))


def _successes(sample: Expr, most: int) -> Expr:
    trials, probability = sample.args
    complement = build.subtract(build.ONE, probability)
    if not probability.random:
        probability, complement = without_residue(probability), without_residue(complement)
    counts = [build.constant(count) for count in range(most + 1)]
    ways, probabilities = build.ONE, []
    for count in counts:
        failures = build.subtract(trials, count)
        hits = build.call("pow", (probability, count))
        misses = build.call("pow", (complement, failures))
        probabilities.append(
            build.if_else(build.less(trials, count), build.ZERO, build.multiply((ways, hits, misses)))
        )
        ways = build.divide(build.multiply((ways, failures)), build.constant(count.tag + 1))
    type = Type("successes", tuple(f"@{count}" for count in range(most + 1)))
    return build.select(build.discrete(type, probabilities, sample.tag), counts)
