import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis.strategies import sampled_from

from factored_abs.dp.discounted import solve
from factored_abs.explicit.explore import explore
from tests.models import random_problem, seeds
from tests.oracle.brute import Oracle
from tests.oracle.tabular import optimal_values
from tests.solvers.tables import flatten, followed, grid, optimise_without_matrix, random_table, scattered

discounts = sampled_from([0.0, 0.5, 0.9, 0.999, 0.99999])


@pytest.mark.parametrize("solver", [solve, optimise_without_matrix])
@given(seed=seeds, discount=discounts)
def test_the_values_and_the_policy_are_within_the_error(solver, seed, discount):
    table = random_table(seed, [-3, -1, 0, 0, 0.5, 2], most_states=12)
    optimum = solver(flatten(table, discount))
    size = np.abs(optimum.values).max()
    assert optimum.error <= 2e-9 * size
    for solved in (table, followed(table, optimum)):
        exact = list(optimal_values(solved, discount).values())
        assert optimum.values == pytest.approx(exact, abs=optimum.error + 1e-14 * (1 + size) / (1 - discount))


@given(seeds)
def test_random_models_agree_with_the_oracle(seed):
    problem = random_problem(seed, states=18, actions=4, horizon=math.inf, discount=0.95)
    assert solve(explore(problem.model)).value == pytest.approx(Oracle(problem.program).value(), abs=1e-8)


def test_a_prize_is_found_at_the_end_of_a_long_corridor():
    optimum = solve(grid(50_000, step=0, prize=1, discount=0.99999))
    assert optimum.value == pytest.approx(0.99999**49_998, rel=1e-9)


@pytest.mark.parametrize(
    "build",
    [
        lambda: grid(20_000, slip=0.3, step=0, prize=1, discount=0.99999),
        lambda: grid(60, 60, slip=0.3, discount=0.999),
        lambda: scattered(2000, 3, 1, discount=0.9999),
        lambda: scattered(2000, 3, 4, discount=0.99999),
    ],
    ids=["slippery corridor", "grid", "deterministic", "mixing"],
)
def test_large_tables_satisfy_bellmans_equation(build):
    mdp = build()
    optimum = solve(mdp)
    acting = optimum.choices() >= 0
    best = np.maximum.reduceat(mdp.q_values(optimum.values), mdp.offsets[:-1][acting])
    assert best == pytest.approx(optimum.values[acting], rel=1e-11)
    assert optimum.error <= 2e-9 * np.abs(optimum.values).max()
