"""Tasks whose children are tasks, as models."""

import math

import numpy as np
import pytest

import factored_abs as fa
from factored_abs.policies.baselines import Random
from tests.hierarchy.generator import random_hierarchy, with_starts
from tests.hierarchy.test_composing import copies
from tests.hierarchy.test_solving import brute_force
from tests.models import problem_of


@pytest.mark.parametrize("discount", [1.0, 0.9])
def test_the_optimum_of_a_task_is_its_recursively_optimal_value(discount):
    solved = 0
    for seed in range(5):
        problem = problem_of(with_starts(random_hierarchy(seed, discount), seed), horizon=math.inf)
        brute = brute_force(problem)
        for name in ("root", "first"):
            stack, task = ((name, ()),), brute.tasks[name]
            starts = {
                brute.index[s]: p for s, p in brute.oracle.starts.items() if not brute.over[brute.index[s]]
            }
            values = brute.solve(stack).value[list(starts)]
            if task.goal or task.pseudo_reward or np.isnan(values).any() or not values.any():
                continue
            if name != "root" and brute.tasks["root"].terminates:  # It would interrupt the task.
                continue
            solution, solved = fa.solve(fa.subtask(problem, name)), solved + 1
            assert solution.value == pytest.approx(
                np.average(values, weights=list(starts.values())), abs=1e-6
            )
            assert solution.policy_value == pytest.approx(values @ list(starts.values()), abs=1e-6)
    assert solved >= 3


def test_the_families_take_a_task_that_calls_tasks(tmp_path):
    taxi = fa.load("taxi")
    get = fa.subtask(taxi, "get")
    assert [action.name for action in get.actions] == ["navigate(passenger)", "pickup"]
    result = fa.abstract(taxi, task="get", keep=["taxi-x", "taxi-y", "passenger", "destination"])
    assert result.optimal == pytest.approx(fa.solve(get).value)
    assert {"weighted", "robust"} <= result.families.keys()
    coarse = fa.abstract(get, keep="passenger", families="robust").families["robust"]
    assert coarse.lower <= result.optimal <= coarse.upper
    for row in result.families.values():
        assert fa.Solution(row.policy).policy_value == pytest.approx(result.optimal)
    for policy in copies(result.families["weighted"].policy, taxi, tmp_path):
        assert policy.action({"taxi-y": "y1", "taxi-x": "x0", "passenger": "@red"}) == {"north": True}
        run = fa.simulate(taxi, policy, episodes=500)
        assert abs(run.mean - result.optimal) < 4 * run.stderr


def test_a_lifted_policy_acts_in_states_that_the_model_lacks():
    taxi = fa.load("taxi", starts="taxi-y == y2 ^ taxi-x == x2 ^ passenger == @red ^ destination == @blue")
    root = fa.subtask(taxi, "root")
    assert fa.explore(root).size == 3
    for policy in (fa.solve(root).policy, fa.solve(fa.analyze(root).model).policy):
        assert policy.action({"taxi-y": "y4", "taxi-x": "x3", "passenger": "@aboard"}) == {"dropoff": True}
    drawn = Random(root).lifted(root.reduction)
    assert (
        fa.simulate(taxi, drawn, episodes=5).mean == fa.solve(taxi).value == fa.simulate(root, "random").mean
    )
    learned = fa.learn(root, steps=100, runs=1).solutions["flat"]
    assert learned.policy_value == fa.solve(taxi).value
