"""Solving independent parts and exogenous chains apart, against brute force."""

import pickle
from contextlib import suppress

import pytest

import factored_abs as fa
from factored_abs.solvers.exact import solve_exactly
from factored_abs.solvers.exogenous import separate
from factored_abs.solvers.parts import SplitSolution
from tests.models import problem_of
from tests.oracle.brute import Assignment, Oracle
from tests.oracle.planted import LOOK_ALIKES, planted


def loaded(seed, look_alike=None):
    plant = planted(seed, look_alike)
    problem = problem_of(plant.text, starts=plant.starts)
    return plant, problem, Oracle(problem.program)


def true_value(oracle, policy):
    def act(state, steps_left):
        with suppress(fa.InputError):  # The oracle also asks about states that cannot be reached so early.
            return policy.action(state, steps_left)
        return oracle.actions(state)[0]

    return oracle.value(act)


def test_planted_structure_is_solved_apart_to_the_true_value():
    split = 0
    for seed in range(20):
        plant, problem, oracle = loaded(seed)
        solution, best = fa.solve(problem), oracle.value()
        assert solution.value == pytest.approx(best, abs=1e-6), seed
        assert true_value(oracle, solution.policy) == pytest.approx(best, abs=1e-6), seed
        if isinstance(solution, SplitSolution) and len(solution.parts) == len(plant.parts):
            split += {variable.name for variable in solution.policy.reads}.isdisjoint(plant.distractors)
    assert split >= 18


@pytest.mark.parametrize("look_alike", LOOK_ALIKES)
def test_a_look_alike_keeps_its_true_value(look_alike):
    for seed in range(100, 104):
        _, problem, oracle = loaded(seed, look_alike)
        solution, best = fa.solve(problem), oracle.value()
        assert solution.value == pytest.approx(best, abs=1e-6), seed
        assert true_value(oracle, solution.policy) == pytest.approx(best, abs=1e-6), seed


@pytest.mark.parametrize("route", ["written", "pruned", "deciding"])
def test_v_and_q_are_those_of_the_whole(route):
    for seed in range(200, 204):
        _, problem, oracle = loaded(seed)
        if route == "deciding":
            reduction, share = separate(problem.model)
            solution = share.added_to(solve_exactly(reduction.model))
        else:
            solution = fa.solve(fa.analyze(problem).model if route == "pruned" else problem)
        assert solution.policy_value == pytest.approx(oracle.value(), abs=1e-6)
        steps = problem.model.horizon and 2
        whole = Oracle(problem_of(planted(seed).text, horizon=steps, starts="true").program)
        later = Oracle(problem_of(planted(seed).text, horizon=steps and 1, starts="true").program).values()
        for state in oracle.reachable[::5]:
            assert solution.state_value(state, steps) == pytest.approx(whole.values()[state], abs=1e-6)
            expected = {
                action: oracle.reward(state, action)
                + problem.model.discount
                * sum(p * later[s] for s, p in oracle.successors(state, action).items())
                for action in oracle.actions(state)
            }
            found = {Assignment(oracle.noop | action): q for action, q in solution.q_values(state, steps)}
            assert found == pytest.approx(expected, abs=1e-6), seed


def test_a_product_policy_is_saved_and_pickled(tmp_path):
    for seed in range(300, 306):
        _, problem, _ = loaded(seed)
        solution = fa.solve(problem)
        solution.save(tmp_path / "policy.npz")
        policies = solution.policy, pickle.loads(pickle.dumps(solution)).policy, tmp_path / "policy.npz"
        first, *others = (fa.simulate(problem, policy, episodes=30).returns.tolist() for policy in policies)
        assert others == [first, first]
