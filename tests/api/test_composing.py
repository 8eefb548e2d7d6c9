"""Passes, solvers and policies of a user's own, through the public names."""

import json
import math
from dataclasses import replace

import pytest

import factored_abs as fa


def lamp(**objective):
    b = fa.Builder("lamp")
    storm, lit, press = b.state("storm"), b.state("lit"), b.action("press")
    storm.next, lit.next = b.bernoulli(0.5), press & ~storm
    b.reward(2 * lit - 0.5 * press)
    return b.model(**objective)


def test_the_policy_of_a_pass_with_no_guarantee_acts_where_its_supposition_fails():
    model = lamp(horizon=3)
    calm = fa.Reduction.substituting(model, {model.variables[0]: False}, guarantee=fa.Guarantee.NONE)
    solution = fa.solve(calm.model)
    assert solution.policy.action({"storm": True}, steps_left=2) == {"press": True}
    assert (solution.value, json.loads(solution.to_json())["policy_value"]) == (3, 2)


def test_values_belong_to_the_objective_that_a_pass_gave():
    model = lamp(horizon=3)
    endless = replace(model, horizon=None, discount=0.9)
    solution = fa.solve(fa.Reduction(model, endless, guarantee=fa.Guarantee.NONE).model)
    assert solution.state_value() == pytest.approx(fa.solve(endless).value)
    assert "no horizon at discount 0.9. This is the value of the reduced" in " ".join(str(solution).split())


@pytest.mark.parametrize("reward", ["0.3 - 0.1 - 0.2", "if (Bernoulli(0.25)) then 3 else -1"])
def test_an_endless_episode_that_breaks_even_is_left(reward):
    text = f"""domain d {{ pvariables {{ x : {{ state-fluent, bool, default = false }}; }};
        cpfs {{ x' = x; }}; reward = {reward}; }}
        instance i {{ domain = d; horizon = pos-inf; discount = 1.0; }}"""
    problem = fa.load(text=text)
    run = fa.simulate(problem, fa.solve(problem).policy, episodes=20)
    assert run.unfinished == 20
    assert math.isclose(run.mean, 0, abs_tol=4 * run.stderr + 1e-9)


@pytest.mark.parametrize(
    ("misuse", "message"),
    [
        (lambda m: fa.solve(m, lambda _: fa.solve(fa.load("coffee"))), "another model"),
        (lambda m: fa.simulate(m, lambda state, time: {}), r"not \(state, time\)"),
        (lambda m: fa.solve(m).policy.save(None), "path must be"),
        (lambda m: fa.Reduction(fa.load("coffee"), m), "problem.model"),
        (lambda m: fa.Reduction.substituting(fa.load("coffee"), {}), "problem.model"),
        (lambda m: fa.Reduction.behind(fa.load("coffee")), "problem.model"),
    ],
)
def test_misuse_is_an_input_error(misuse, message):
    with pytest.raises(fa.InputError, match=message):
        misuse(lamp(horizon=2))


def test_a_saved_policy_of_an_abstract_model_runs_in_that_model(tmp_path):
    abstract = fa.abstract(lamp(horizon=3), keep="lit").model
    solution = fa.solve(abstract)
    solution.save(tmp_path / "policy.npz")
    reloaded, direct = (
        fa.simulate(abstract, policy) for policy in (tmp_path / "policy.npz", solution.policy)
    )
    assert reloaded.returns.tolist() == direct.returns.tolist()
    with pytest.raises(fa.InputError, match="takes a Reduction"):
        solution.lifted(abstract)
