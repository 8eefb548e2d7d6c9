"""The recursively optimal solver against brute-force MAXQ, published values and closed forms."""

import itertools
import json
import math
from functools import cache

import numpy as np
import pytest
from click.testing import CliRunner
from hypothesis import given, settings

import factored_abs as fa
from factored_abs.cli import cli
from factored_abs.hierarchy.conditions.prover import Prover
from factored_abs.hierarchy.conditions.tables import Condition
from factored_abs.hierarchy.solving.solution import solve_recursively
from factored_abs.hierarchy.solving.tasks import RecursiveSolver
from tests.hierarchy.brute import BruteMaxq
from tests.hierarchy.generator import random_hierarchy
from tests.hierarchy.large import big_taxi, job_probability, workshops
from tests.hierarchy.toy import toy
from tests.models import corpus_paths, problem_of, seeds

SUBSETS = [subset for size in range(6) for subset in itertools.combinations(Condition, size)]
FEWER = settings(max_examples=settings.default.max_examples // 5)


def brute_force(problem):
    return BruteMaxq(problem.program, Prover(problem.model).graph.goal_penalty)


def assert_agrees(problem, conditions, expected):
    """Brute force has no horizon. Under one, a root that cannot end is planned instead: see test_horizon."""
    if math.isnan(expected):
        with pytest.raises(fa.InputError, match=r"cannot end|none of its children"):
            solve_recursively(fa.modify(problem, horizon=math.inf).model, conditions)
    else:
        assert solve_recursively(problem.model, conditions).value == pytest.approx(expected, abs=1e-7)


@pytest.mark.parametrize("discount", [1.0, 0.9])
@settings(max_examples=settings.default.max_examples // 2)
@given(seed=seeds)
def test_the_value_is_that_of_brute_force(seed, discount):
    problem = problem_of(random_hierarchy(seed, discount))
    expected = brute_force(problem).value()
    for conditions in (None, SUBSETS[seed % 32]):
        assert_agrees(problem, conditions, expected)


@pytest.mark.parametrize("discount", [1.0, 0.9])
def test_no_subset_of_the_conditions_changes_the_value(discount):
    problems = (problem_of(random_hierarchy(seed, discount)) for seed in itertools.count())
    problem = next(problem for problem in problems if math.isfinite(brute_force(problem).value()))
    expected = brute_force(problem).value()
    for conditions in SUBSETS:
        assert_agrees(problem, conditions, expected)


@pytest.mark.parametrize("discount", [1.0, 0.9])
@FEWER
@given(seed=seeds)
def test_a_policy_solved_from_one_start_grows_to_explain_any_state(seed, discount):
    text = random_hierarchy(seed, discount).replace("starts = true;", "")
    problem = problem_of(text)
    brute = brute_force(problem)
    if math.isnan(brute.value()):
        return
    policy, solved = solve_recursively(problem.model).policy, brute.solve(brute.root)
    for place in np.flatnonzero(np.isfinite(solved.value))[::3]:
        explanation = policy.explain(brute.states[place])
        assert explanation.value == pytest.approx(solved.value[place], abs=1e-7)
        if explanation.terms:
            completion = solved.completion[solved.choice[place], place]
            assert explanation.terms[-1].value == pytest.approx(completion, abs=1e-7)


@pytest.mark.parametrize(("discount", "value"), [(1, 7.93), (0.95, 1.729930)])
@pytest.mark.parametrize("conditions", [None, "none"])
def test_taxi(discount, value, conditions):
    solution = solve_recursively(fa.load("taxi", discount=discount).model, conditions)
    assert solution.value == pytest.approx(value, abs=1e-6)
    assert solution.loss == 0


@pytest.mark.parametrize(("discount", "value"), [(1, 8.555), (0.95, 3.260951)])
def test_the_fickle_taxi_made_steady_is_dietterichs(discount, value):
    steady = fa.load("taxi-fickle", non_fluents=["VEER=0", "FICKLE=0"], discount=discount)
    assert solve_recursively(steady.model).value == pytest.approx(value, abs=1e-6)


def test_a_pseudo_reward_repairs_a_loss_and_stays_out_of_the_value():
    plain = solve_recursively(fa.load("two-rooms").model)
    steered = solve_recursively(fa.load("two-rooms", non_fluents=["DETOUR=4"]).model)
    assert plain.loss == pytest.approx(2 / 7)
    assert steered.loss == 0
    assert steered.value == pytest.approx(plain.optimal.value)


@pytest.mark.parametrize("name", ["taxi-fickle", "taxi-fuel", "two-rooms"])
def test_the_policy_earns_its_value_after_saving(name, tmp_path):
    problem = fa.load(name)
    solution = solve_recursively(problem.model)
    solution.save(tmp_path / "policy.npz")
    fresh, stored = (
        fa.simulate(problem, p, episodes=4000) for p in (solution.policy, tmp_path / "policy.npz")
    )
    assert abs(fresh.mean - solution.value) < 4 * fresh.stderr
    assert stored.returns.tolist() == fresh.returns.tolist()
    assert fa.load_policy(tmp_path / "policy.npz", problem).explain() == solution.policy.explain()


@FEWER
@given(seed=seeds)
def test_a_random_policy_earns_its_value(seed):
    problem = problem_of(random_hierarchy(seed, 0.8), horizon=math.inf)
    try:
        solution = solve_recursively(problem.model)
    except fa.InputError:
        return
    simulation = fa.simulate(problem, solution.policy, episodes=500)
    assert abs(simulation.mean - solution.value) < 5 * simulation.stderr + 1e-3


def test_a_saved_policy_solves_a_state_that_it_lacks(tmp_path):
    problem = fa.load("taxi")
    solution = solve_recursively(problem.model)
    solution.save(tmp_path / "policy.npz")
    midway = {"taxi-y": "y2", "taxi-x": "x2", "passenger": "@aboard"}
    assert solution.policy.action(midway) == {"east": True}
    assert fa.load_policy(tmp_path / "policy.npz", problem).action(midway) == {"east": True}


def test_an_illegal_state_is_refused_and_harms_nothing():
    policy = solve_recursively(fa.load("two-rooms").model).policy
    with pytest.raises(fa.InputError, match="invariant"):
        policy.action({"x": 70})
    assert policy.action({"x": 5, "y": 3}) == {"north": True}


def test_workshops_match_a_recursion_on_each_shop():
    @cache
    def steps(shop, done):
        waits = (
            1 / (job_probability(shop, job) + 0.025 * len(done)) + steps(shop, done | {job})
            for job in set(range(8)) - done
        )
        return min(waits, default=0)

    solution = solve_recursively(problem_of(workshops()).model)
    assert solution.value == pytest.approx(-sum(steps(shop, frozenset()) for shop in range(8)))
    assert solution.states == 9 * 256
    assert solution.loss is None


def test_a_large_noisy_taxi():
    solution = solve_recursively(problem_of(big_taxi(stall=0.2)).model)
    assert solution.value == pytest.approx(19 - (100 + 198) / 0.8)
    assert solution.action == {"north": True}


def test_an_unmodified_competition_domain():
    paths = corpus_paths("competitions/IPPC2014/AcademicAdvising/MDP", 1)
    problem = fa.load(*paths, "advising-hierarchy", horizon=math.inf)
    solution = solve_recursively(problem.model)
    assert solution.value <= fa.solve(problem).value + 1e-9
    simulation = fa.simulate(problem, solution.policy)
    assert abs(simulation.mean - solution.value) < 4 * simulation.stderr


def corridor(tasks, reward="-1", discount=1.0):
    """A walk to cell 3, which burns fuel. A fall into the pit is for good."""
    return problem_of(f"""
domain corridor {{
    pvariables {{
        cell : {{ state-fluent, int, default = 0 }};
        fuel : {{ state-fluent, int, default = 9 }};
        fallen : {{ state-fluent, bool, default = false }};
        walk : {{ action-fluent, bool, default = false }};
        run : {{ action-fluent, bool, default = false }};
        jump : {{ action-fluent, bool, default = false }};
        sell : {{ action-fluent, bool, default = false }};
    }};
    cpfs {{
        cell' = if (~fallen ^ (run | (walk ^ Bernoulli(0.5)))) then min[cell + 1, 3] else cell;
        fuel' = if (sell) then 0 else if (walk | run) then max[fuel - 1, 0] else fuel;
        fallen' = fallen | jump;
    }};
    reward = {reward};
    action-preconditions {{ sell => (cell == 3); }};
    state-invariants {{ cell >= 0; cell <= 3; fuel >= 0; fuel <= 9; }};
}}
non-fluents none {{ domain = corridor; }}
instance one {{ domain = corridor; non-fluents = none; horizon = 9; discount = {discount}; }}
hierarchy tasks {{ domain = corridor;
{tasks}
}}""")


def test_a_variable_that_drifts_under_a_child_reaches_its_caller():
    tasks = """task root { subtasks = { go, sell }; terminates = (cell == 3) ^ (fuel == 0); };
               task go { subtasks = { walk }; terminates = cell == 3; };"""
    solution = solve_recursively(corridor(tasks, reward="sell * fuel").model)
    left = sum((9 - steps) * math.comb(steps - 1, 2) / 2**steps for steps in range(3, 9))
    assert solution.value == pytest.approx(left)
    assert "fuel" not in solution.tasks[1].variables


@pytest.mark.parametrize(("children", "first"), [("walk, run", "walk"), ("run, walk", "run")])
def test_the_first_of_tied_children_wins(children, first):
    tasks = f"task root {{ subtasks = {{ {children} }}; terminates = cell == 3; }};"
    assert solve_recursively(corridor(tasks, "-walk - 2.0000000001 * run").model).action == {first: True}


def test_a_tie_is_not_broken_into_an_endless_loop():
    solution = solve_recursively(
        corridor("task root { subtasks = { noop, run }; terminates = cell == 3; };", "-run").model
    )
    assert (solution.value, solution.action) == (-3, {"run": True})


@pytest.mark.parametrize(
    ("children", "reward", "complaint"),
    [
        ("run, jump", "-1", r"'go' cannot end from the state \{cell = 0, fallen\}.*discount="),
        ("run, noop", "1", r"'go' gains by never ending from the state \{cell = \d.*discount="),
        ("sell", "-1", r"'go' has not ended, but can call none of its children, in the state \{cell = 0"),
    ],
)
def test_a_task_in_trouble_is_named_with_its_line_and_a_state(children, reward, complaint):
    tasks = f"""task root {{ subtasks = {{ go }}; terminates = cell == 3; }};
                task go {{ subtasks = {{ {children} }}; terminates = cell == 3; }};"""
    with pytest.raises(fa.InputError, match=complaint) as error:
        solve_recursively(corridor(tasks, reward).model)
    assert "task go" in error.value.diagnostics[0].position.line_text


@pytest.mark.parametrize("discount", [0.0, 0.5])
def test_with_a_discount_a_child_may_never_return(discount):
    tasks = """task root { subtasks = { go }; terminates = cell == 3; };
               task go { subtasks = { run, noop }; terminates = cell == 3; };"""
    assert solve_recursively(corridor(tasks, "1 - run", discount).model).value == pytest.approx(
        1 / (1 - discount)
    )


def test_too_many_starts_are_refused():
    with pytest.raises(fa.LimitError):
        solve_recursively(problem_of(workshops(), starts="true").model)


def test_the_command_reports_the_loss_and_explains_a_decision(tmp_path):
    start, page = ["--starts", "(y == 4) ^ (x == 0)"], tmp_path / "report.md"
    result = CliRunner().invoke(
        cli, ["solve", "two-rooms", "--method", "maxq", *start, "--json", "-o", str(page)]
    )
    answer = json.loads(result.stdout)
    assert [answer[key] for key in ("value", "optimal", "loss")] == pytest.approx([-11, -9, 2])
    assert answer["action"] == {"south": True}
    assert answer["states"] == sum(task["states"] for task in answer["tasks"])
    assert "C(root, leave)" in page.read_text()


def test_a_clock_without_bounds_that_a_task_reads_is_refused():
    problem = toy(
        {"done'": "done | work ^ Bernoulli(0.5)", "time'": "time + 1"},
        {"root": ("work", "terminates = done;")},
        actions="work",
        reward="-time",
        kinds={"time": "int"},
        starts=None,
    )
    prover = Prover(problem.model)
    with pytest.raises(fa.LimitError, match="'time' has no known bounds"):
        RecursiveSolver.of(prover.graph, prover.relevant, most_steps=50).value()
