"""V and Q of solutions, and the states in which policies act, against brute force."""

import math
import pickle
import random

import numpy as np
import pytest
from hypothesis import given, settings

import factored_abs as fa
from factored_abs.dp.stages import StageValues
from factored_abs.policies.baselines import Noop
from factored_abs.policies.evaluation.values import Evaluation
from factored_abs.reductions import shrinking
from tests.models import problem_of, random_problem, seeds
from tests.oracle import tabular
from tests.oracle.brute import Assignment, Oracle
from tests.policies.small import FRAGILE, MACHINES
from tests.solvers.test_solution import model

half = settings(max_examples=settings().max_examples // 2)


def assert_values(solution, oracle, stages, seed=0):
    """``stages[t]`` has the value of each state with t steps left."""
    table, rng = oracle.table(), random.Random(seed)
    for state in rng.sample(list(table), min(4, len(table))):
        steps = rng.randrange(1, len(stages))
        assert solution.state_value(state, steps) == pytest.approx(stages[steps][state], abs=1e-9)
        expected = {
            action: reward + oracle.program.discount * tabular.expect(successors, stages[steps - 1])
            for action, (reward, successors) in table[state].items()
        }
        found = {Assignment(oracle.noop | action): q for action, q in solution.q_values(state, steps)}
        assert found == pytest.approx(expected, abs=1e-9)


def optimal_stages(oracle, steps):
    table = oracle.table()
    stages = [dict.fromkeys(table, 0.0)]
    for _ in range(steps):
        stages.append(tabular.backup(table, stages[-1], oracle.program.discount))
    return stages


@pytest.mark.parametrize("pruned_first", [False, True])
@half
@given(seeds)
def test_exact_values_are_optimal_for_every_action_and_any_steps(tmp_path_factory, pruned_first, seed):
    problem = random_problem(seed)
    oracle, horizon = Oracle(problem.program), problem.model.horizon
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(shrinking, "MANY_STATES", 1)
        solution = fa.solve(fa.analyze(problem).model if pruned_first else problem)
        stages = optimal_stages(oracle, horizon + 2)
        assert_values(solution, oracle, stages, seed)
        solution.save(path := tmp_path_factory.mktemp("policy") / "policy.npz")
        reloaded, table, layer = (
            fa.load_policy(path, random_problem(seed)),
            oracle.table(),
            set(oracle.starts),
        )
        for steps in range(horizon, 0, -1):
            for state in [state for state in table if state in layer and table[state]][-6:]:
                for policy in (solution.policy, reloaded):
                    reward, successors = table[state][Assignment(oracle.noop | policy.action(state, steps))]
                    earned = reward + oracle.program.discount * tabular.expect(successors, stages[steps - 1])
                    assert earned == pytest.approx(stages[steps][state], abs=1e-9)
            layer = {after for state in layer for _, outcomes in table[state].values() for after in outcomes}


class Alternating(fa.DeterministicPolicy):
    """Takes the legal action whose place depends on the state, the time, and the parity of its steps."""

    memory_size = 1

    def __init__(self, problem):
        self.model, self.oracle = problem.model, Oracle(problem.program)

    def choose(self, state, parity, steps_left):
        actions = self.oracle.actions(state)
        return actions[(parity + steps_left + sum(map(bool, state.values()))) % len(actions)]

    def decide(self, memory, states, steps_left):
        from tests.models import decode, encode

        named = zip(decode(self.model.variables, states), memory[:, 0], strict=True)
        return encode(self.model.actions, [self.choose(*each, steps_left) for each in named]), 1 - memory


@half
@given(seeds)
def test_a_policy_with_memory_is_evaluated_exactly(seed):
    policy = Alternating(random_problem(seed))
    oracle, horizon, solution = policy.oracle, policy.model.horizon, fa.Solution(policy)

    def earned(steps):
        table, values = oracle.table(), dict.fromkeys(oracle.table(), 0.0)
        for left in range(1, steps + 1):
            chosen = {
                s: {0: c[policy.choose(s, (steps - left) % 2, left)]} if c else {} for s, c in table.items()
            }
            values = tabular.backup(chosen, values, oracle.program.discount)
        return values

    stages = [earned(steps) for steps in range(horizon + 1)]
    assert solution.policy_stderr == 0
    assert solution.value == pytest.approx(tabular.expect(oracle.starts, stages[-1]), abs=1e-9)
    assert_values(solution, oracle, stages, seed)


@pytest.mark.parametrize("options", [{}, {"horizon": math.inf}])
def test_counted_objects_and_dropped_actions_have_q_values(options):
    problem = problem_of(MACHINES, **options)
    solution, oracle = fa.solve(problem), Oracle(problem.program)
    assert solution.counted
    assert_values(solution, oracle, optimal_stages(oracle, 7))
    state = {"up(b)": True}
    q_values = solution.q_values(state)
    assert {"hum": True} in [action for action, _ in q_values]
    assert max(q for _, q in q_values) == pytest.approx(solution.state_value(state))
    own = fa.Solution(solution.policy)
    assert (own.value, own.policy_stderr) == (pytest.approx(solution.value), 0)
    assert [q for _, q in own.q_values(state)] == pytest.approx([q for _, q in q_values])
    assert pickle.loads(pickle.dumps(solution)).q_values(state) == q_values


def test_values_are_simulated_where_listing_costs_too_much():
    problem = problem_of(MACHINES)
    solution, start = fa.solve(problem), np.zeros((1, 4), np.int64)
    evaluation = Evaluation(problem.model, solution.policy, effort=0)
    mean, stderr = evaluation.at_start()
    assert 0 < stderr < 0.05
    assert mean == pytest.approx(solution.value, abs=5 * stderr)
    assert evaluation.state_value(start, 3) == pytest.approx(solution.state_value(None, 3), abs=5 * stderr)
    assert evaluation.q_values(start, 6)[1] == pytest.approx(
        [q for _, q in solution.q_values()], abs=5 * stderr
    )


def test_few_tables_are_kept_for_many_steps():
    mdp = fa.explore(problem_of(MACHINES, horizon=40, discount=1).model)
    plenty, few = StageValues(mdp), StageValues(mdp, memory=0)
    for steps in (90, 3, 39, 38, 0, 17, 64):
        assert few(steps).tolist() == plenty(steps).tolist()
    assert len(few._kept) <= 4


def test_a_policy_acts_after_a_mistake_that_pruning_hid(tmp_path):
    problem, broken = problem_of(FRAGILE), {"whole": False, "age": 1}
    solution = fa.solve(problem)
    assert solution.solved.reduction.hides_states
    solution.save(tmp_path / "policy.npz")
    for policy in (solution.policy, fa.load_policy(tmp_path / "policy.npz", problem_of(FRAGILE))):
        assert [policy.action(broken, steps) for steps in (1, 7, 2)] == [{}, {"mend": True}, {"mend": True}]
    assert solution.q_values() == [({}, 16), ({"drop": True}, 13.5), ({"mend": True}, 15.5)]


def test_a_state_outside_the_proved_ranges_is_refused():
    solution = fa.solve(problem_of(model("Bernoulli(0.5)", "if (n >= 5) then -100 * up else up")))
    for ask in (solution.policy.action, solution.state_value, solution.q_values):
        with pytest.raises(fa.InputError, match="cannot be reached"):
            ask({"n": 7})


def test_values_beyond_the_listed_layers_are_found_on_demand():
    solution = fa.solve(problem_of(model()))
    assert [solution.state_value({"n": 2}, steps) for steps in (0, 3, None, 9)] == [0, 9, 20, 54]
    assert solution.q_values({"n": 40}, 2) == [({}, 80), ({"up": True}, 81)]


def test_a_users_solver_gets_a_report():
    def always_repair(model):
        return fa.Solution(fa.FunctionPolicy(model, lambda state: {"repair(a)": True}), upper=9.0)

    solution = fa.solve(problem_of(MACHINES), method=always_repair)
    assert solution.policy_value == pytest.approx(sum(0.9**t * ((t > 0) - 0.3) for t in range(6)))
    assert '"solver": "always_repair"' in solution.to_json()
    assert "at most 9" in str(solution)
    with pytest.raises(fa.InputError, match="must return a Solution"):
        fa.solve(problem_of(MACHINES), method=lambda model: 1)


def test_a_dead_end_that_pruning_hid_is_worth_minus_infinity(monkeypatch):
    monkeypatch.setattr(shrinking, "MANY_STATES", 1)
    text = FRAGILE.replace("age + 1", "age").replace("mend | ", "").replace("2 * whole", "whole - 1")
    solution = fa.solve(problem_of(text, horizon=math.inf))
    assert solution.solved.reduction.hides_states
    assert solution.q_values() == [({}, 0), ({"drop": True}, -math.inf), ({"mend": True}, -0.5)]
    assert solution.policy.action({"whole": False}) == {}


def test_a_policy_that_gains_for_ever_has_no_value():
    solution = fa.Solution(Noop(problem_of(model("n", "1"), horizon=math.inf).model))
    assert math.isnan(solution.policy_value)
    with pytest.raises(fa.InputError, match="the policy's total reward is unbounded or undefined"):
        solution.state_value()


def test_a_large_reward_counts_however_late():
    text = model("min[n + 1, 60]", "1000000000000000.0 * (n == 50)")
    problem = problem_of(text, horizon=math.inf, discount=0.5)
    assert fa.simulate(problem, "noop", episodes=2).mean == pytest.approx(1e15 / 2**50)
