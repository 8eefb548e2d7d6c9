import subprocess
import sys
from collections import Counter

import numpy as np
import pytest
from hypothesis import given

from factored_abs import InputError, LimitError
from factored_abs.reductions.pruning import prune
from factored_abs.reductions.reduction import Guarantee
from factored_abs.symbolic.starts import sample_starts, start_distribution
from tests.models import encode, problem_of, random_problem, seeds
from tests.oracle.brute import Oracle
from tests.reductions.worlds import small_model

FLAGS = {f"f{index}": f"f{index}" for index in range(80)}
SOME_FLAG = " | ".join(FLAGS)


@given(seeds)
def test_starts_and_samples_are_those_of_the_oracle(seed):
    problem = random_problem(seed, starts=True)
    expected = sorted(map(tuple, encode(problem.model.variables, Oracle(problem.program).starts).tolist()))
    states, weights = start_distribution(problem.model)
    assert sorted(map(tuple, states.tolist())) == expected
    assert weights == pytest.approx(1 / len(expected))
    drawn = Counter(map(tuple, sample_starts(problem.model, 8000, np.random.default_rng(0)).tolist()))
    assert sorted(drawn) == expected
    assert list(drawn.values()) == pytest.approx([8000 / len(expected)] * len(expected), rel=0.35)


def test_a_pruned_start_weighs_as_many_as_it_stands_for():
    model = problem_of(small_model(FLAGS, "f0"), starts=f"(f0 => f1 ^ f2) ^ ({SOME_FLAG})").model
    states, weights = start_distribution(prune(model, Guarantee.OPTIMAL).model)
    assert states.tolist() == [[0], [1]]
    assert weights == pytest.approx([0.8, 0.2])


def test_too_many_starts_are_refused_but_can_be_sampled():
    model = problem_of(small_model(FLAGS, "f0"), starts=SOME_FLAG).model
    with pytest.raises(LimitError, match="start states"):
        start_distribution(model)
    assert sample_starts(model, 200, np.random.default_rng(0)).mean() == pytest.approx(0.5, abs=0.02)


def test_a_wide_integer_is_listed_one_by_one():
    text = small_model({"n : int = 0": "n"}, "n")
    model = problem_of(text, starts="n >= 0 ^ n < 20000 ^ mod[n, 7000] == 1").model
    assert start_distribution(model)[0].tolist() == [[1], [7001], [14001]]


def test_no_start_is_an_error_with_a_place():
    model = problem_of(small_model(FLAGS, "f0"), starts="(f1 <=> f2) ^ (f1 <=> ~f2)").model
    with pytest.raises(InputError, match=r":1:\d+: error: no legal state"):
        start_distribution(prune(model, Guarantee.OPTIMAL).model)


def test_an_illegal_start_is_an_error_with_a_place():
    model = problem_of(small_model({"x": "x"}, "1", sections="state-invariants { x; };")).model
    with pytest.raises(InputError, match=r":\d+:\d+: error: the start state \{everything false\} breaks"):
        start_distribution(prune(model, Guarantee.OPTIMAL).model)


def test_a_single_start_needs_no_diagrams():
    script = (
        "import sys, factored_abs as fa; from factored_abs.symbolic.starts import start_distribution;"
        f"start_distribution(fa.load(text={small_model({'x': 'x'}, 'x')!r}).model);"
        "print('oxidd' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "False\n"
