"""Simulation, and policies that were saved."""

import io
import json
import math
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given

import factored_abs as fa
from tests.models import corpus_problem, problem_of, random_problem, seeds
from tests.oracle.brute import Oracle
from tests.solvers.test_solution import model


@given(seeds)
def test_the_mean_return_is_the_policys_value(seed):
    problem = random_problem(seed)
    oracle, solution = Oracle(problem.program), fa.solve(problem)

    def uniform(state, steps_left):
        return [(action, 1 / len(oracle.actions(state))) for action in oracle.actions(state)]

    for policy, value in [(solution.policy, solution.value), ("random", oracle.value(uniform))]:
        result = fa.simulate(problem, policy, episodes=4000, seed=seed)
        assert result.mean == pytest.approx(value, abs=5 * result.stderr + 0.01)


def test_a_seed_fixes_the_returns():
    taxi = fa.load("taxi")
    first, again, other = (fa.simulate(taxi, "random", episodes=20, seed=seed).returns for seed in (1, 1, 2))
    assert first.tolist() == again.tolist() != other.tolist()


def test_an_illegal_action_is_an_error():
    with pytest.raises(fa.InputError, match="this precondition fails"):
        fa.simulate(fa.load("taxi"), "noop")


def test_episodes_that_neither_end_nor_pay_are_left():
    problem = problem_of(model(cpf="min[n + 1, 3]", reward="n < 3"), horizon=math.inf)
    result = fa.simulate(problem, "noop", episodes=2)
    assert (result.mean, result.unfinished) == (3, 2)


@given(seeds)
def test_a_saved_policy_acts_as_the_original(tmp_path_factory, seed):
    path, solution = tmp_path_factory.mktemp("policy") / "policy.npz", fa.solve(random_problem(seed))
    solution.save(path)
    again = random_problem(seed)
    saved, original = (fa.simulate(again, policy, episodes=50).returns for policy in (path, solution.policy))
    assert saved.tolist() == original.tolist()


def test_a_file_of_format_version_1_opens():
    tires = corpus_problem("competitions/IPPC2014/TriangleTireworld/MDP")
    result = fa.simulate(tires, Path(__file__).parent / "version-1/tires.npz", episodes=4000)
    assert result.mean == pytest.approx(93.12, abs=5 * result.stderr)


@pytest.fixture
def saved(tmp_path):
    fa.solve(problem_of(model())).save(tmp_path / "policy.npz")
    return tmp_path / "policy.npz"


def test_layout_and_comments_do_not_make_another_model(saved):
    problem = problem_of("// A counter.\n" + " ".join(model().split()), horizon=3)
    assert fa.simulate(problem, saved).mean == 3


@pytest.mark.parametrize(
    ("problem", "complaint"),
    [
        (lambda: fa.load("taxi"), "policy.npz is not a policy for the model .* saved for 'one'"),
        (lambda: problem_of(model(reward="-n")), "saved for another version"),
        (lambda: problem_of(model(), horizon=6), "at most 5 steps"),
    ],
)
def test_a_policy_for_something_else_is_refused(saved, problem, complaint):
    with pytest.raises(fa.InputError, match=complaint):
        fa.simulate(problem(), saved)


def test_a_damaged_file_is_refused_by_name(saved):
    whole, pickled = saved.read_bytes(), io.BytesIO()
    np.savez(pickled, header=np.array([{}], dtype=object))
    flags = whole.rindex(b"PK\1\2") + 8
    for content in (
        b"",
        whole[: len(whole) // 2],
        whole[:-1],
        whole[:60] + b"\0" * 20 + whole[80:],
        pickled.getvalue(),
        whole[:flags] + b"\1" + whole[flags + 1 :],  # One bit says that a member is encrypted.
    ):
        saved.write_bytes(content)
        with pytest.raises(fa.InputError, match=r"policy\.npz is cut off"):
            fa.load_policy(saved, problem_of(model()))


def test_a_familys_policy_saves_itself(tmp_path):
    problem = fa.load("coffee")
    policy = fa.abstract(problem, families="robust").families["robust"].policy
    policy.save(tmp_path / "policy.npz")
    assert fa.simulate(problem, tmp_path / "policy.npz").mean == fa.simulate(problem, policy).mean


def test_a_later_format_asks_for_an_upgrade(saved):
    arrays = dict(np.load(saved))
    header = json.loads(arrays["header"].tobytes())
    assert header["version"] == 2
    header["version"] = 3
    np.savez(saved, **arrays | {"header": np.frombuffer(json.dumps(header).encode(), np.uint8)})
    with pytest.raises(fa.InputError, match="format version 3; upgrade"):
        fa.load_policy(saved, problem_of(model()))


def test_a_late_reward_is_waited_for():
    text = model("n + 1", "n == 10500", "termination { n > 10500; };", horizon="pos-inf")
    result = fa.simulate(problem_of(text), "noop", episodes=2)
    assert (result.mean, result.unfinished) == (1, 0)


@pytest.mark.parametrize(
    ("cpf", "reward", "policy"),
    [
        ("n + 1", "(n < 3) + up", "noop"),
        ("n + 1 + 0 * up", "n < 3", "random"),
        ("if (n < 3) then n + 1 else if (n == 3) then 8 else 3", "(n < 3) + (n == 5)", "noop"),
        ("if (n < 3) then n + 1 else if (n == 3) then 8 else 3", "(n < 3) + (n == 5)", "random"),
    ],
)
def test_an_episode_is_left_once_it_is_shown_to_earn_no_more(cpf, reward, policy):
    result = fa.simulate(problem_of(model(cpf, reward), horizon=math.inf), policy, episodes=1)
    assert (result.mean, result.unfinished) == (3, 1)
    assert result.steps < 11_000


def test_a_policy_for_another_discount_says_so(saved):
    problem = problem_of(model(), discount=0.5)
    with pytest.warns(UserWarning, match=r"found for the discount 1\.0, not 0\.5"):
        fa.load_policy(saved, problem)
    result = fa.simulate(problem, saved)
    assert "found for the discount 1.0, not 0.5" in str(result)
    assert result.mean == sum(n / 2**n for n in range(5))


def test_a_function_is_a_policy():
    problem = problem_of(model())
    assert fa.simulate(problem, lambda state: {"up": state["n"] < 2}, episodes=2).mean == 7
    assert fa.simulate(problem, lambda state, steps_left: {"up": steps_left == 2}, episodes=2).mean == 1


@pytest.mark.parametrize(
    ("action", "complaint"),
    [
        ("north", "gave 'north' in the state .* an action is a dictionary"),
        ({"nort": True}, "did you mean 'north'"),
        ({"north": 2}, "2 is not a value of 'north'"),
        ({"north": True, "east": True}, "max-nondef-actions is 1"),
        ({}, "this precondition fails"),
    ],
)
def test_a_functions_bad_action_is_named(action, complaint):
    with pytest.raises(fa.InputError, match=complaint):
        fa.simulate(fa.load("taxi"), lambda state: action, episodes=1)
