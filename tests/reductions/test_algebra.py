import itertools
from random import Random

import pytest
from hypothesis import given

from factored_abs.model import build
from factored_abs.model.expr import INT, REAL, Variable
from factored_abs.reductions.passes.algebra import Algebra
from tests.models import seeds

FLAGS = [Variable("rain"), Variable("wet")]
NUMBERS = [Variable("depth", type=REAL), Variable("drops", type=INT)]


def random_sum(rng):
    """Its terms come from a small pool, so that they often cancel."""
    tests, numbers = list(FLAGS), [*NUMBERS, *FLAGS, build.constant(0.5), build.MINUS_ONE]
    for _ in range(8):
        some, (left, right) = rng.sample(tests, 2), rng.choices(numbers, k=2)
        tests.append(
            rng.choice(
                [build.all_of(some), build.any_of(some), build.negate(some[0]), build.less(left, right)]
            )
        )
        made = [build.subtract(left, right), build.multiply([left, right]), build.call("abs", [left])]
        numbers.append(rng.choice([*made, build.if_else(tests[-1], left, right), tests[-1]]))
    terms = rng.choices(numbers, k=3)
    return build.add([*terms, *map(build.minus, terms[rng.randrange(3) :]), numbers[-1]])


@given(seeds)
def test_simplifying_keeps_every_value(seed):
    total = random_sum(Random(seed))
    simpler = Algebra(lambda work: None, continuous=True).simplified(total)
    for row in itertools.product((0, 1), (0, 1), (-1.5, 2.0), (0, 3)):
        values = dict(zip([*FLAGS, *NUMBERS], row, strict=True))
        assert build.evaluate(simpler, values) == pytest.approx(build.evaluate(total, values))


def test_a_number_is_not_its_own_square():
    (rain, _), (depth, _), algebra = FLAGS, NUMBERS, Algebra(lambda work: None, continuous=True)
    assert not algebra.cancelled(build.subtract(build.multiply([rain, rain]), rain)).reads
    assert algebra.cancelled(build.subtract(build.multiply([depth, depth]), depth)).reads == {depth}
