import itertools
import math
import operator

import pytest
from hypothesis import given

from factored_abs.model import build
from factored_abs.model.expr import INT, REAL, Variable
from factored_abs.model.mdp import Model, Starts
from factored_abs.symbolic.bdd import Diagrams
from factored_abs.symbolic.encoder import Encoder, Undecided
from tests.models import encode, random_problem, seeds
from tests.oracle.brute import Oracle


def logic_over(variables, ranges=(), **options):
    model = Model("m", {v: v for v in variables}, (), build.ZERO, Starts((), {}), ranges=dict(ranges))
    return Encoder(model, **options)


@given(seeds)
def test_cases_agree_with_evaluation(seed):
    model = random_problem(seed, draws=False, states=12, actions=4).model
    encoder, variables = Encoder(model), (*model.variables, *model.actions)
    for row in itertools.product(*map(model.values_of, variables)):
        values = dict(zip(variables, row, strict=True))
        here = encoder.assignment(values)
        for node in model.outputs:
            (value,) = (value for value, where in encoder.cases(node).items() if (where & here).satisfiable())
            assert value == pytest.approx(build.evaluate(node, values))


@given(seeds)
def test_images_find_the_reachable_states(seed):
    problem = random_problem(seed, states=16, actions=4, starts=False, termination=False)
    model, encoder = problem.model, Encoder(problem.model)
    taken = [~encoder.assignment({action: action.default}) for action in model.actions]
    limit = encoder.at_most(model.max_actions or len(taken), taken)
    image = encoder.image(model.transitions, [encoder.truth(model.applicable), limit])
    reached = encoder.assignment(model.starts.fixed)
    while (more := reached | image(reached)) != reached:
        reached = more
    expected = sorted(map(tuple, encode(model.variables, Oracle(problem.program).reachable).tolist()))
    assert encoder.assignments(reached, model.variables) == expected
    assert encoder.count(reached, model.variables) == len(expected)
    assert encoder.truth(encoder.expression(reached)) == reached
    assert tuple(encoder.witness(reached, model.variables).values()) in expected


def test_counts_are_exact_however_large():
    digits = [Variable(f"d{index}", type=INT) for index in range(100)]
    encoder = logic_over(digits, dict.fromkeys(digits, range(10)))
    assert encoder.count(encoder.truth(build.less(digits[0], digits[1])), digits) == 45 * 10**98


def test_a_comparison_of_reals_is_an_opaque_atom():
    level = Variable("level", type=REAL)
    low, encoder = build.less(level, build.ONE), logic_over([level])
    assert not encoder.is_exact(low)
    assert encoder.truth(low).satisfiable()
    assert not encoder.truth(build.all_of([low, build.negate(low)])).satisfiable()


def test_a_condition_that_is_too_large_is_opaque():
    flags = [Variable(f"f{index}") for index in range(24)]
    mirror = build.all_of(map(build.equal, flags[:12], flags[12:]))
    assert logic_over(flags).is_exact(mirror)
    assert not logic_over(flags, largest=100).is_exact(mirror)


def test_past_its_effort_logic_is_undecided():
    flags = [Variable(f"f{index}") for index in range(24)]
    with pytest.raises(Undecided):
        logic_over(flags, effort=100).truth(build.all_of(flags))


@pytest.mark.parametrize("bound", [-5, 0, 2, 2.5, 300])
def test_a_long_sum_is_counted_only_up_to_its_bound(bound):
    flags = [Variable(f"f{index}") for index in range(300 if bound < 300 else 9)]
    encoder, total, limit = logic_over(flags, largest=2_000), build.add(flags), build.constant(bound)
    for test, holds in [
        (build.less, operator.lt),
        (build.less_equal, operator.le),
        (build.equal, operator.eq),
    ]:
        expected = sum(math.comb(len(flags), count) for count in range(len(flags) + 1) if holds(count, bound))
        assert encoder.is_exact(test(total, limit))
        assert encoder.count(encoder.truth(test(total, limit)), flags) == expected


def test_a_conjunction_that_explodes_stops_before_it_fills_the_manager():
    bits = [Variable("bit", (str(number),)) for number in range(40)]
    diagrams = Diagrams(bits, lambda _: range(2), primes=0, largest=5000, effort=1e9)
    ones = [diagrams.cases_of(bit)[1] for bit in bits]
    differ = [left ^ right for left, right in zip(ones[:20], ones[20:], strict=True)]
    assert diagrams.all_with_care(differ[:9]) == diagrams.all(differ[:9])
    with pytest.raises(Undecided):
        diagrams.all_with_care(differ)
    assert diagrams.true.manager.approx_num_inner_nodes() < 50_000
