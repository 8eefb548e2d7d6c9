"""Hierarchies on pruned models, subtasks as models, and their policies in unexpected states."""

import math
import pickle

import numpy as np
import pytest

import factored_abs as fa
from factored_abs.model.naming import named_action, numbered_state
from tests.hierarchy.generator import random_hierarchy
from tests.hierarchy.test_solving import corridor
from tests.hierarchy.toy import toy
from tests.models import problem_of
from tests.oracle.brute import Oracle

AT_RED = {"taxi-y": "y0", "taxi-x": "x0"}


def copies(policy, problem, folder):
    policy.save(folder / "policy.npz")
    return policy, fa.load_policy(folder / "policy.npz", problem), pickle.loads(pickle.dumps(policy))


@pytest.mark.parametrize("discount", [1.0, 0.9])
def test_random_policies_act_legally_wherever_the_model_can_go(discount, tmp_path):
    """They are solved from one start, as written and pruned, and then met by actions of any kind."""
    solved = smaller = 0
    for seed in range(10):
        problem = problem_of(random_hierarchy(seed, discount).replace("starts = true;", ""))
        pruned = fa.analyze(problem).model
        try:
            solution = fa.solve(problem, method="maxq")
        except fa.InputError:
            with pytest.raises(fa.InputError):
                fa.solve(pruned, method="maxq")
            continue
        again = fa.solve(pruned, method="maxq")
        assert again.value == pytest.approx(solution.value)
        if solution.action is None:
            continue
        solved, smaller = solved + 1, smaller + (fa.maxq(pruned).pruning.states < fa.maxq(problem).states)
        learned = fa.learn(pruned, steps=50, runs=1, learners="abstracted").policies["abstracted"]
        policies = [copies(p, problem, tmp_path)[1] for p in (solution.policy, again.policy, learned)]
        oracle, rng = Oracle(problem.program), np.random.default_rng(seed)
        for _ in range(3):
            (state,), controllers = oracle.starts, [policy.controller(1, rng) for policy in policies]
            for _ in range(8):
                if oracle.is_terminal(state):
                    break
                row = np.array([numbered_state(problem.model, dict(state))])
                for control in controllers:
                    action = named_action(problem.model, control(np.zeros(1, int), row, 5)[0])
                    assert oracle.allows(state, oracle.noop | action)
                moves = [{}, *({name: True} for name, off in oracle.noop.items() if off is False)]
                legal = [move for move in moves if oracle.allows(state, oracle.noop | move)]
                following = list(oracle.successors(state, legal[rng.integers(len(legal))]))
                state = following[rng.integers(len(following))]
    assert solved >= 3
    assert smaller >= 1


def test_a_policy_acts_after_an_action_outside_the_hierarchy(tmp_path):
    problem = corridor("task root { subtasks = { walk }; terminates = cell == 3; };", "-1 + 0 * fuel")
    for policy in copies(fa.solve(problem, method="maxq").policy, problem, tmp_path):
        assert policy.action({"fallen": True}) == {}
        assert policy.action({"cell": 3}) == {}
        assert policy.action({"cell": 2, "fuel": 1}) == {"walk": True}
        with pytest.raises(fa.InputError, match="invariant"):
            policy.action({"fuel": 10})


def test_in_new_states_a_task_avoids_the_children_that_strand_it():
    problem = toy(
        {"icy'": "icy | freeze", "stuck'": "stuck | icy ^ fast", "done'": "~stuck ^ (slow | ~icy ^ fast)"},
        {"root": ("dash, slow", "terminates = done;"), "dash": ("fast", "terminates = done;")},
        actions="freeze fast slow",
        reward="-1 - slow",
        starts=None,
    )
    policy = fa.solve(problem, method="maxq").policy
    assert (policy.action(), policy.action({"icy": True})) == ({"fast": True}, {"slow": True})


def test_a_running_child_is_dropped_when_a_mistake_ends_its_caller():
    taxi = fa.load("taxi")
    control = fa.solve(taxi, method="maxq").policy.controller(1, np.random.default_rng(0))

    def act(passenger):
        state = {"taxi-y": "y2", "taxi-x": "x2", "passenger": passenger, "destination": "@blue"}
        row = np.array([numbered_state(taxi.model, state)])
        return named_action(taxi.model, control(np.zeros(1, int), row, 9)[0])

    assert "east" not in act("@red")
    assert act("@aboard") == {"east": True}


@pytest.mark.parametrize(("horizon", "earned"), [(3, -3), (200, 7.93), (math.inf, 7.93)])
def test_the_recursive_solution_says_what_its_policy_earns(horizon, earned):
    solution = fa.solve(fa.load("taxi", horizon=horizon), method="maxq")
    assert isinstance(solution, fa.Solution)
    assert (solution.policy_value, solution.policy_stderr) == (pytest.approx(earned), 0)
    assert ("policy earns -3 with horizon 3" in solution.to_markdown()) == (horizon == 3)
    state = AT_RED | {"passenger": "@red", "destination": "@blue"}
    best = max(solution.q_values(state), key=lambda pair: pair[1])
    assert solution.state_value(state) == pytest.approx(-3 if horizon == 3 else 12) == best[1]


def ring(tasks):
    """A token in one of three cells. Pruning merges the cells, and drops ``lamp``, ``press`` and ``junk``."""
    cpfs = {
        "a'": "if (turn) then ~a ^ ~b else a",
        "b'": "if (turn) then a else b",
        "c'": "b ^ turn | c ^ ~turn",
    }
    cpfs |= {"lamp'": "lamp | press", "locked'": "locked", "junk'": "Bernoulli(0.5)"}
    ends = "termination { c; };"
    return toy(
        cpfs, tasks, actions="turn press", reward="-1 - press - locked * junk", sections=ends, starts=None
    )


def test_a_hierarchy_on_a_pruned_model_keeps_what_it_reads_and_calls(tmp_path):
    problem = ring(
        {
            "root": ("light, go", ""),
            "light": ("press", "terminates = lamp;"),
            "go": ("turn", "terminates = c | ~lamp;"),
        }
    )
    pruned = fa.analyze(problem).model
    assert "lamp" not in [variable.name for variable in pruned.variables]
    report = fa.maxq(pruned)
    assert report.pruning.dropped == ("locked", "junk")
    assert report.pruning.states <= 12 < report.states == 64
    assert report.abstracted == fa.maxq(problem).abstracted
    solution = fa.solve(pruned, method="maxq")
    assert solution.value == fa.solve(problem, method="maxq").value == -5
    for policy in copies(solution.policy, problem, tmp_path):
        assert fa.simulate(problem, policy, episodes=5).mean == -5
        assert policy.action({"a": True}) == {"press": True}
        assert policy.explain({"locked": True}).value == pytest.approx(-6.5)  # It is solved anew.
        assert policy.action({"locked": True, "lamp": True}) == {"turn": True}
    assert fa.learn(pruned, steps=2000, runs=1).solutions["abstracted"].policy_value == -5


def test_where_pruning_proves_nothing_the_figures_stay():
    pruned = fa.analyze(fa.load("taxi")).model
    report, discovery = fa.maxq(pruned), fa.discover(pruned)
    assert (report.flat, report.abstracted, discovery.report.abstracted) == (3000, 513, 513)
    assert fa.solve(discovery.problem, method="maxq").value == pytest.approx(7.93)


def test_every_verb_takes_a_subtask(tmp_path):
    taxi = fa.load("taxi")
    navigate = fa.subtask(taxi, "navigate(@red)")
    assert [action.name for action in navigate.actions] == ["north", "south", "east", "west"]
    assert fa.analyze(navigate).kept == 2
    solution = fa.solve(navigate)
    assert solution.value == pytest.approx(fa.abstract(taxi, task="navigate(@red)").optimal)
    assert solution.value == pytest.approx(fa.abstract(navigate).optimal)
    learned = fa.learn(navigate, steps=20_000, runs=1).policies["flat"]
    smaller = fa.solve(fa.subtask(fa.analyze(taxi).model, "navigate(@red)")).policy
    for policy in (*copies(solution.policy, taxi, tmp_path), *copies(learned, taxi, tmp_path), smaller):
        assert policy.action({"taxi-y": "y1", "taxi-x": "x0"}) == {"north": True}
    run = fa.simulate(taxi, solution.policy, episodes=2000)
    assert abs(run.mean - solution.value) < 4 * run.stderr
    assert fa.environment(navigate).action_space.n == 4
    start = "taxi-y == y2 ^ taxi-x == x2 ^ passenger == @red ^ destination == @blue"
    fa.export(fa.subtask(fa.load("taxi", starts=start), "navigate(@red)"), tmp_path / "navigate.rddl")
    assert fa.solve(fa.load(tmp_path / "navigate.rddl")).value == -4


def test_a_subtask_ends_with_the_episode_even_where_no_caller_runs_it():
    problem = toy(
        {"safe'": "safe | arm", "dead'": "dead | step ^ ~safe", "there'": "step ^ safe", "ready'": "safe"},
        {
            "root": ("arm, cross", "terminates = there;"),
            "cross": ("go", "terminates = there | ~safe;"),
            "go": ("step", "terminates = there;"),
        },
        actions="arm step",
        sections="termination { dead; };",
        starts=None,
    )
    assert fa.solve(fa.subtask(problem, "go")).value == -1


def test_a_subtask_that_no_start_runs_is_refused():
    problem = toy(
        {"over'": "over", "there'": "step"},
        {"root": ("go", ""), "go": ("step", "terminates = there;")},
        actions="step",
        sections="termination { ~over; };",
        starts=None,
    )
    with pytest.raises(fa.InputError, match="terminated in every start"):
        fa.subtask(problem, "go")


def test_learned_tables_and_policies(tmp_path):
    taxi = fa.load("taxi")
    learning = pickle.loads(pickle.dumps(fa.learn(taxi, steps=200_000, runs=1)))
    assert learning.tables["abstracted"]["V(north)"] == [({}, pytest.approx(-1))]
    assert ({"can-dropoff": True}, pytest.approx(20)) in learning.tables["abstracted"]["V(dropoff)"]
    state = AT_RED | {"passenger": "@aboard", "destination": "@red"}
    assert (state, pytest.approx(20)) in learning.tables["flat"]["Q(dropoff)"]
    assert learning.solutions["abstracted"].policy_value == pytest.approx(7.93, abs=0.1)
    for learned in learning.policies.values():
        returns = [fa.simulate(taxi, p, episodes=50).returns for p in copies(learned, taxi, tmp_path)]
        assert (returns[0] == returns[1:]).all()


def test_q_learning_under_an_abstraction_needs_no_hierarchy():
    coffee = fa.load("coffee")
    assert list(fa.learn(coffee, steps=100, runs=1).curves) == ["flat"]
    with pytest.raises(fa.InputError, match="no hierarchy"):
        fa.learn(coffee, learners="maxq")
    navigate = fa.subtask(fa.load("taxi"), "navigate(@red)")
    ways = [
        {"keep": ["taxi-x", "taxi-y"]},
        {"keep": "taxi-x", "by": "taxi-y"},
        {"by": lambda state: (state["taxi-x"], state["taxi-y"])},
        {"by": fa.abstract(navigate, keep="taxi-x, taxi-y", families=[])},
    ]
    for way in ways:
        learning = fa.learn(navigate, steps=20_000, runs=1, learners="aggregated", **way)
        assert learning.curves["aggregated"].entries == 100
        assert learning.solutions["aggregated"].policy_value == pytest.approx(fa.solve(navigate).value)


@pytest.mark.parametrize("is_pruned", [False, True])
def test_a_file_opened_with_fewer_starts_solves_no_state_that_they_cannot_reach(is_pruned, tmp_path):
    def counter(starts):
        return toy(
            {"n'": "if (up ^ n < 3) then n + 1 else if (down ^ n > 3) then n - 1 else n", "m'": "m | slip"},
            {"root": ("up, down", "terminates = n == 3;")},
            actions="up down slip",
            reward="-1 - m",
            kinds={"n": "int"},
            starts=starts,
        )

    wide = counter("~m ^ (n == 0 | n == 9)")
    policy = fa.solve(fa.analyze(wide).model if is_pruned else wide, "maxq").policy
    assert policy.explain({"n": 9, "m": True}).value == -12
    policy.save(tmp_path / "policy.npz")
    opened = fa.load_policy(tmp_path / "policy.npz", counter(None))
    assert opened.explain({"n": 9}).value == -6
    assert opened.explain({"n": 1, "m": True}).value == -4
    with pytest.raises(fa.InputError, match="cannot be reached"):
        opened.explain({"n": 9, "m": True})
