"""The bounds contain the brute-force optimum, and the policy is what the result says it is."""

import json
import math
from dataclasses import replace

import numpy as np
import pytest
from click.testing import CliRunner
from hypothesis import given, settings, strategies

import factored_abs as fa
from factored_abs.cli import cli
from factored_abs.limits import limits
from factored_abs.model.concurrency import with_implied_limit
from factored_abs.reductions.reduction import Reduction
from factored_abs.solvers.decomposition import search
from factored_abs.solvers.decomposition.confidence import betting_bound, normal_bound
from factored_abs.solvers.decomposition.dual import Market
from factored_abs.solvers.decomposition.extremes import confined, return_range
from factored_abs.solvers.decomposition.lookahead import Lookahead
from factored_abs.solvers.decomposition.patterns import Covering
from factored_abs.solvers.decomposition.projection import project
from factored_abs.solvers.decomposition.racing import Evidence
from factored_abs.solvers.decomposition.relaxation import Relaxation
from factored_abs.solvers.decomposition.solution import _pruned, solve_with_bounds
from tests.models import corpus_paths, corpus_problem, problem_of, random_problem, seeds
from tests.oracle.brute import Oracle

SYSADMIN = "competitions/IPPC2011/SysAdmin/MDP"


@pytest.fixture
def brief(monkeypatch):
    """Each stage ends after a little work, however much time there is."""
    monkeypatch.setattr(search, "_MOST_ADJUSTMENTS", 20)
    monkeypatch.setattr(search, "_EPISODES_IN_A_FIT", (64,))
    monkeypatch.setattr(search, "_BUDGETS", [1, 300])
    monkeypatch.setattr("factored_abs.solvers.decomposition.racing._MOST_EPISODES", 1000)
    monkeypatch.setattr("factored_abs.solvers.decomposition.racing._MOST_EPISODES_IN_A_DUEL", 200)


def market_of(model, rows, budget):
    relaxation = Relaxation(with_implied_limit(confined(model)), rows)
    projections = [project(relaxation, cluster) for cluster in Covering(relaxation).clusters(budget)]
    return relaxation, Market(projections, model.horizon)


def bound_after(market, adjustments):
    for turn in range(adjustments):
        market.adjust(turn / adjustments)
    return market.certify()[0]


def toy(cpfs, reward, variables, *, extra="", horizon=10, actions=1, objects=3, **overrides):
    names = ", ".join(f"o{n}" for n in range(objects))
    return problem_of(
        f"""domain toy {{ types {{ thing : object; }}; pvariables {{ {variables} }};
            cpfs {{ {cpfs} }}; reward = {reward}; {extra} }}
        non-fluents things {{ domain = toy; objects {{ thing : {{ {names} }}; }}; }}
        instance one {{ domain = toy; non-fluents = things; max-nondef-actions = {actions};
            horizon = {horizon}; discount = 1.0; }}""",
        **overrides,
    )


def lamps(reward="sum_{?x : thing} [lit(?x) - 0.1 * light(?x)]", **options):
    return toy(
        "lit'(?x) = light(?x) | (lit(?x) ^ Bernoulli(0.5));",
        reward,
        """lit(thing) : { state-fluent, bool, default = false };
        light(thing) : { action-fluent, bool, default = false };""",
        **options,
    )


@given(seeds, strategies.sampled_from([2, 6, 20, 4096]), strategies.sampled_from([1, 40, 10_000]))
@settings(max_examples=50)
def test_the_bound_holds_at_any_prices_however_narrow_the_pieces(seed, rows, budget):
    problem = random_problem(seed)
    optimum = Oracle(problem.program).value()
    relaxation, market = market_of(problem.model, rows, budget)
    low, high = return_range(relaxation.model)
    assert low - 1e-9 <= optimum <= high + 1e-9
    if relaxation.is_bounded:
        assert market.certify()[0] >= optimum - 1e-9
        assert bound_after(market, 60) >= optimum - 1e-9


@pytest.mark.parametrize("seed", range(20))
def test_the_bounds_contain_the_optimum_and_the_policy_survives_saving(seed, brief, tmp_path):
    problem = random_problem(seed, discount=0.5, horizon=math.inf) if seed % 4 == 3 else random_problem(seed)
    optimum = Oracle(problem.program).value()
    with limits(seconds=600):
        bounds = solve_with_bounds(problem.model, exact=False)
    assert not bounds.is_exact
    assert bounds.upper >= optimum - 1e-9
    # One run in a hundred may miss, but not by this much.
    assert bounds.lower <= optimum + 1e-9 + 2 * bounds.stderr
    bounds.save(tmp_path / "policy.npz")
    saved, kept = (fa.simulate(problem, policy) for policy in (tmp_path / "policy.npz", bounds.policy))
    assert saved.mean == kept.mean
    assert abs(kept.mean - bounds.value) <= 5 * math.hypot(kept.stderr, bounds.stderr) + 0.02


def test_prices_bring_sysadmin_3_under_680():
    _, market = market_of(corpus_problem(SYSADMIN, 3).model, 4096, 600)
    assert 562.87 < bound_after(market, 150) < 680 < 720 < Market(market.projections, 40).certify()[0]


def test_the_greedy_policy_of_one_cluster_of_everything_is_optimal():
    problem = lamps()
    relaxation = Relaxation(problem.model, 4096)
    covering = Covering(relaxation)
    covering._seeds = [frozenset(problem.model.variables)]
    projections = [project(relaxation, cluster) for cluster in covering.clusters(math.inf)]
    bound, values = Market(projections, 10).certify()
    run = fa.simulate(
        problem,
        Lookahead(Reduction(problem.model, problem.model), relaxation, projections, 10).greedy(values),
    )
    assert bound == pytest.approx(fa.solve(problem).value)
    assert abs(run.mean - bound) < 4 * run.stderr


def test_a_position_that_reads_every_obstacle_loses_nothing():
    problem = corpus_problem("competitions/IPPC2011/CrossingTraffic/MDP", 5)
    relaxation, market = market_of(_pruned(problem.model).model, 4096, 1300)
    assert relaxation.slots
    assert -6.9365 <= bound_after(market, 100) < -5


@pytest.mark.parametrize("actions", [8, "pos-inf"])
def test_too_many_concurrent_actions_to_list(actions, brief):
    with limits(seconds=600):
        bounds = solve_with_bounds(lamps(objects=16, actions=actions).model, exact=False)
    every_lamp_lit = 9 * 16 * 0.9
    assert 0.7 * every_lamp_lit < bounds.lower <= bounds.upper <= 160
    assert len(bounds.action) == (8 if actions == 8 else 16)


@pytest.mark.parametrize(
    ("rule", "most"),
    [
        ("(sum_{?x : thing} [light(?x)]) <= 2", 2),
        ("light(o0) + light(o1) + light(o2) == 1", 4),
        ("(sum_{?x : thing} [light(?x)]) - 3 * lit(o0) <= 2", 6),
        ("(sum_{?x : thing} [light(?x)]) >= 2", 6),
    ],
)
def test_preconditions_imply_a_limit_on_concurrent_actions(rule, most):
    problem = lamps(objects=6, actions="pos-inf", extra=f"action-preconditions {{ {rule}; }};")
    assert with_implied_limit(problem.model).max_actions == most


def test_a_reward_over_every_variable_takes_its_best_case(brief):
    problem = lamps("(sum_{?x : thing} [lit(?x)]) >= 2", objects=30)
    with limits(seconds=600):
        bounds = solve_with_bounds(problem.model, exact=False)
    assert 0 <= bounds.lower <= fa.solve(problem).value <= bounds.upper <= 10


def counter(step, **options):
    return toy(
        f"n' = n + (push ^ {step});",
        "n - 2 * push",
        "n : { state-fluent, int, default = 0 }; push : { action-fluent, bool, default = false };",
        **options,
    )


def test_the_horizon_confines_an_integer_and_a_certain_policy_proves_its_value(brief):
    with limits(seconds=600):
        bounds = solve_with_bounds(counter("true").model, exact=False)
    assert bounds.evidence is Evidence.PROOF
    assert bounds.lower == 28
    assert bounds.upper == pytest.approx(28)


def test_an_integer_with_no_end_gives_no_upper_bound_and_says_so(brief):
    with limits(seconds=600):
        bounds = solve_with_bounds(counter("Bernoulli(0.5)", horizon=10).model, exact=False)
        endless = counter("Bernoulli(0.5)", discount=0.5)
        endless = solve_with_bounds(replace(endless.model, horizon=None), exact=False)
    assert bounds.evidence is Evidence.BETTING
    assert (endless.upper, endless.evidence) == (math.inf, Evidence.NORMAL)
    assert "No finite upper bound" in str(endless)
    assert json.loads(endless.to_json())["upper"] is None


def test_actions_that_only_the_state_bounds(brief):
    problem = toy(
        "stock' = stock - sell - burn + Bernoulli(0.5);",
        "sell - burn",
        """stock : { state-fluent, int, default = 2 };
        sell : { action-fluent, int, default = 0 }; burn : { action-fluent, int, default = 0 };""",
        extra="""action-preconditions {
            sell >= 0; burn >= 0; sell <= stock; burn <= stock; sell + burn <= stock; };""",
        actions=2,
        horizon=4,
    )
    with limits(seconds=600):
        bounds = solve_with_bounds(problem.model, prune=False, exact=False)
    assert bounds.lower <= fa.solve(problem).value <= bounds.upper


def test_the_betting_bound_allows_for_a_disaster_that_no_sample_shows():
    rng = np.random.default_rng(0)
    samples = [np.where(rng.random(200) < 0.005, -1000.0, rng.random(200)) for _ in range(300)]
    mean = 0.995 * 0.5 - 5
    assert sum(betting_bound(returns, -1000) > mean for returns in samples) <= 3
    assert sum(normal_bound(returns) > mean for returns in samples) > 60


@pytest.mark.parametrize("stage", ["try_baselines", "_trade", "_fit"])
def test_ctrl_c_gives_the_best_so_far(stage, brief, monkeypatch):
    def interrupt(*arguments):
        raise KeyboardInterrupt

    monkeypatch.setattr(search.Search, stage, interrupt)
    result = CliRunner().invoke(
        cli, ["solve", *map(str, corpus_paths(SYSADMIN, 3)), "--method=bounds", "--json"]
    )
    found = json.loads(result.stdout)
    assert (result.exit_code, found["interrupted"]) == (0, True)
    assert found["lower"] < 562.87 < found["upper"]


def test_a_small_model_is_solved_exactly():
    problem = lamps()
    with limits(seconds=600):
        bounds = fa.solve(problem, "bounds")
    assert bounds.lower == bounds.upper == bounds.value == fa.solve(problem).value


def test_the_time_limit_refuses_an_exact_solve_and_is_the_budget_of_bounds():
    command = ["solve", *map(str, corpus_paths(SYSADMIN, 10)), "--time-limit=1", "--json"]
    refused = CliRunner().invoke(cli, command)
    assert refused.exit_code == 3
    assert "--method bounds" in refused.stderr
    answered = CliRunner().invoke(cli, [*command, "--method=bounds"])
    assert answered.exit_code == 0
    found = json.loads(answered.stdout)
    assert found["lower"] < found["upper"] <= 2000
