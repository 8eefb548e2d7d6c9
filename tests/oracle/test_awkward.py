"""On awkward models, ``solve`` gives the oracle's value, a policy that earns it, or the error that is due."""

from functools import cache

import pytest
from hypothesis import example, given, settings

import factored_abs as fa
from tests.models import problem_of, seeds
from tests.oracle import awkward
from tests.oracle.brute import Assignment, Oracle
from tests.oracle.generator import Draft
from tests.oracle.interpreter import InvalidDrawError

few = settings(max_examples=12)


def value_of(oracle, policy=None):
    """The policy's value, or the optimum, from just the steps that a run can take within the horizon."""
    program = oracle.program

    @cache
    def value(state, steps_left):
        actions = oracle.actions(state) if steps_left else []
        if policy and actions:
            chosen = Assignment(oracle.noop | policy(state, steps_left))
            assert chosen in actions
            actions = [chosen]
        return max((worth(state, action, steps_left) for action in actions), default=0)

    def worth(state, action, steps_left):
        later = sum(p * value(after, steps_left - 1) for after, p in oracle.successors(state, action).items())
        return oracle.reward(state, action) + program.discount * later

    return sum(p * value(start, program.horizon) for start, p in oracle.starts.items())


def assert_solved(text, scale=1.0):
    problem = problem_of(text)
    oracle = Oracle(problem.program)
    best = pytest.approx(value_of(oracle), rel=1e-9, abs=1e-9 * scale)
    for prune in (True, False):
        solution = fa.solve(problem, prune=prune)
        assert solution.value == best
        assert value_of(oracle, solution.policy.action) == best


@few
@given(seed=seeds)
def test_decimal_fractions_round_as_written(seed):
    assert_solved(awkward.decimal_draft(seed).text())


@few
@given(seed=seeds)
@example(seed=4)
@example(seed=9)
def test_very_small_and_very_large_numbers(seed):
    draft = awkward.extreme_draft(seed)
    assert_solved(draft.text(), scale=float(draft.reward.partition(" ")[0]))
    fa.simulate(problem_of(draft.text()), "random", episodes=20)


@few
@given(seed=seeds)
def test_an_invalid_probability_is_an_error_just_where_a_run_meets_it(seed):
    text = awkward.faulty_draft(seed).text()
    problem = problem_of(text)
    try:
        value_of(Oracle(problem.program))
    except InvalidDrawError:
        for prune in (True, False):
            with pytest.raises(fa.InputError, match="probabilit") as error:
                fa.solve(problem, prune=prune)
            assert "bad' =" in text.splitlines()[error.value.diagnostics[0].position.line - 1]
    else:
        fa.check(problem)
        assert_solved(text)


@settings(max_examples=5)
@given(seed=seeds)
def test_objects_that_are_almost_alike(seed):
    assert_solved(awkward.fleet_model(seed))


@pytest.mark.parametrize(
    "size", [size if size < 30 else pytest.param(size, marks=pytest.mark.slow) for size in awkward.PADDINGS]
)
@settings(max_examples=2)
@given(seed=seeds)
def test_padding_changes_no_value(size, seed):
    draft = Draft(seed, states=12, actions=4, starts=False, preconditions=False)
    oracle = Oracle(problem_of(draft.text()).program)
    solution = fa.solve(problem_of(awkward.padded_model(draft, size)))

    def act(state, steps_left):
        pads = {f"pad(p{number})": (draft.horizon - steps_left) % 2 == 1 for number in range(size)}
        return solution.policy.action(state | pads, steps_left)

    assert solution.value == pytest.approx(value_of(oracle))
    assert value_of(oracle, act) == pytest.approx(solution.value)
