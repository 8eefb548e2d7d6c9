import itertools
import math

import numpy as np
import pytest
from hypothesis import given

from factored_abs.api.load import read
from factored_abs.dp.dispatch import optimise
from factored_abs.dp.undiscounted import NoFiniteTotalError, solve
from factored_abs.errors import LimitError
from factored_abs.explicit.explore import explore
from factored_abs.explicit.mdp import ExplicitMDP
from tests.models import corpus_problem, problem_of, random_problem, seeds
from tests.oracle.brute import Oracle
from tests.oracle.tabular import optimal_values
from tests.solvers.tables import flatten, followed, grid, optimise_without_matrix, random_table, scattered


def cycles(table):
    """The states and mean reward of each recurrent class of each deterministic policy."""
    size = len(table)
    for policy in itertools.product(*(table[state].values() or [(0, {})] for state in table)):
        chain = np.array(
            [[probabilities.get(state, 0) for state in table] for _, probabilities in policy], float
        )
        limit = (chain + np.eye(size)) / 2
        for _ in range(24):
            limit = limit @ limit
        for state in np.flatnonzero(limit.diagonal() > 1e-9):
            yield state, limit[state] @ [reward for reward, _ in policy]


@pytest.mark.parametrize(
    "rewards", [[-1, -2.5], [0, 0, -1], [0, 0, 0, 0, 1], [-1, 1, 0], [-3, -2, -1, 0, 0, 1]]
)
@pytest.mark.parametrize("solve", [solve, optimise_without_matrix])
@given(seed=seeds)
def test_random_tables_are_solved_or_rightly_refused(seed, rewards, solve):
    table = random_table(seed, rewards)
    gains = list(cycles(table))
    if any(gain > 1e-7 for _, gain in gains):
        fault = "unbounded"
    else:
        exact = optimal_values(table, 1)
        swings = any(gain > -1e-7 and exact[state] < -1e-7 for state, gain in gains)
        fault = "undefined" if swings else "not finite" if exact[0] == -math.inf else None
    if fault:
        with pytest.raises(NoFiniteTotalError, match=f"{fault}.*discount=.*horizon="):
            solve(flatten(table))
        return
    optimum = solve(flatten(table))
    assert optimum.error < 1e-9
    assert optimum.values == pytest.approx(list(exact.values()), abs=1e-9)
    assert optimal_values(followed(table, optimum), 1) == pytest.approx(exact, abs=1e-9)


@given(seeds)
def test_random_models_agree_with_the_oracle(seed):
    problem = random_problem(seed, states=18, actions=4, horizon=math.inf, discount=1, termination=True)
    oracle = Oracle(problem.program)
    try:
        value = solve(explore(problem.model)).value
    except NoFiniteTotalError:
        table, states = oracle.table(), oracle.reachable
        # With a little extra for each step that pays, a cycle that does not lose shows as a gain.
        tempted = {
            s: {a: (r + 1e-6 * (r != 0), p) for a, (r, p) in table[s].items()} | {"stop": (0, {})}
            for s in states
        }
        try:
            optimal_values(tempted, 1)
        except OverflowError:
            return
        value = -math.inf
    assert value == pytest.approx(oracle.value(), abs=1e-8)


LAMPS = """
domain lamps {
    types { lamp : object; };
    pvariables {
        lit(lamp) : { state-fluent, bool, default = false };
        open : { state-fluent, bool, default = true };
        light(lamp) : { action-fluent, bool, default = false };
    };
    cpfs {
        lit'(?l) = Bernoulli(if (light(?l) | lit(?l)) then 0.9 else 0.1);
        open' = open ^ Bernoulli(0.99);
    };
    reward = open * [sum_{?l : lamp} lit(?l)];
}
instance many {
    domain = lamps;
    objects { lamp : {a, b, c, d, e, f, g, h, i, j, k, l, m}; };
    max-nondef-actions = 1;
    horizon = 1;
    discount = 1.0;
}
"""


def test_a_dense_model_needs_no_matrix(monkeypatch):
    monkeypatch.delattr(ExplicitMDP, "matrix")
    closing = solve(explore(problem_of(LAMPS, horizon=math.inf).model))
    always_open = problem_of(LAMPS.replace("0.99", "1.0"), horizon=math.inf, discount=0.99)
    assert closing.value == pytest.approx(optimise(explore(always_open.model)).value, rel=1e-11)
    assert closing.error < 1e-9 * closing.value


def test_taxi():
    assert solve(explore(read(["taxi"], horizon=math.inf).model)).value == pytest.approx(7.93, abs=1e-12)


def test_the_policy_does_not_wait_for_ever_where_waiting_ties():
    table = {0: {0: (0, {0: 1}), 1: (0, {1: 1})}, 1: {0: (0, {0: 1}), 1: (0.5, {1: 0.5, 2: 0.5})}, 2: {}}
    optimum = solve(flatten(table))
    assert (optimum.value, optimum.picks[0].tolist()) == (pytest.approx(1), [1, 1, 0])


def test_a_dead_end_is_avoided_at_any_price():
    table = {0: {0: (5, {1: 1e-12, 2: 1 - 1e-12}), 1: (-1e9, {2: 1})}, 1: {0: (-1e-9, {1: 1})}, 2: {}}
    assert solve(flatten(table)).values.tolist() == [-1e9, -math.inf, 0]


def test_a_huge_penalty_does_not_hide_a_small_difference():
    table = {0: {0: (-1, {}), 1: (-1 + 1e-8, {}), 2: (0, {1: 1})}, 1: {0: (-1e9, {})}}
    assert solve(flatten(table)).value == pytest.approx(-1 + 1e-8, abs=1e-14)


def test_rewards_that_cancel_are_refused_only_if_leaving_costs():
    def seesaw(leaving):
        return flatten({0: {0: (1, {1: 1})}, 1: {0: (-1, {0: 1}), 1: (leaving, {})}})

    assert solve(seesaw(10)).value == pytest.approx(11)
    with pytest.raises(NoFiniteTotalError, match="undefined"):
        solve(seesaw(-10))


def test_an_endless_model_is_refused_with_a_state():
    problem = corpus_problem("competitions/IPPC2011/SysAdmin/MDP", horizon=math.inf)
    with pytest.raises(NoFiniteTotalError, match=r"unbounded.*\{running\(c1\), "):
        solve(explore(problem.model))


def test_an_episode_too_long_for_floating_point_is_refused():
    ladder = {rung: {0: (-1, {0: 0.5, rung + 1: 0.5})} for rung in range(80)}
    with pytest.raises(LimitError, match="steps"):
        solve(flatten(ladder | {80: {}}))


@pytest.mark.parametrize(
    ("options", "value"),
    [
        ({}, -49_999),
        ({"slip": 1.0}, -49_999 * 50_000),
        ({"slip": 0.4, "step": 0, "prize": 1}, 1),
    ],
    ids=["walk", "random walk", "reach"],
)
def test_long_corridors(options, value):
    optimum = solve(grid(50_000, **options))
    assert optimum.value == pytest.approx(value, rel=1e-7)
    assert abs(optimum.value - value) <= optimum.error + 1e-10 * abs(value)


@pytest.mark.parametrize(
    "build",
    [lambda: grid(60, 60, slip=0.3), lambda: scattered(3000, 3, 3, discount=1)],
    ids=["grid", "mixing"],
)
def test_large_tables_satisfy_bellmans_equation(build):
    mdp = build()
    optimum = solve(mdp)
    acting = optimum.choices() >= 0
    best = np.maximum.reduceat(mdp.q_values(optimum.values), mdp.offsets[:-1][acting])
    assert best == pytest.approx(optimum.values[acting], rel=1e-12)
    assert optimum.error <= 1e-9 * abs(optimum.value)
