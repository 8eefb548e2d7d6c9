"""``analyze --max-loss``: the shifts and the certified loss, against brute force."""

import json
import math
import pickle
from collections import Counter

import pytest
from click.testing import CliRunner
from hypothesis import given, settings

import factored_abs as fa
from factored_abs.cli import cli
from factored_abs.projection.negligible import neglect
from factored_abs.projection.shifts import Shifts
from tests.models import corpus_problem, problem_of, random_problem, seeds
from tests.oracle.brute import Assignment, Oracle
from tests.oracle.test_awkward import value_of
from tests.projection.test_projection import ascending, earned
from tests.projection.weak import weak_model

GUSTS = [f"gust(b{number})" for number in range(1, 201)]


def check_loss(problem, reduction, max_loss):
    oracle, solution = Oracle(problem.program), fa.solve(reduction.model)
    assert reduction.loss <= max_loss
    value = value_of if problem.model.horizon else earned  # A table knows only the states that come in time.
    policy = solution.policy.action if problem.model.horizon else solution.policy
    assert ascending(oracle.value() - reduction.loss, value(oracle, policy))
    return len(problem.model.variables) - len(reduction.model.variables)


@pytest.mark.parametrize("effort", [0, 1e6], ids=["by shifts", "by projections"])
def test_an_optimal_policy_of_the_smaller_model_loses_no_more_than_certified(effort):
    dropped = Counter()
    for seed in range(10):
        problem = problem_of(
            weak_model(seed), horizon=math.inf if seed == 9 else None, discount=0.8 if seed == 9 else None
        )
        max_loss = (0.1, 0.5, 2)[seed % 3] * (1 if effort else 5)
        dropped[check_loss(problem, neglect(problem.model, max_loss, effort).reduction, max_loss)] += 1
    assert 3 in dropped
    assert len(dropped) > 1


@settings(max_examples=15, deadline=None)
@given(seeds)
def test_the_loss_on_any_model(seed):
    problem, max_loss = random_problem(seed), (0.5, 3, 20)[seed % 3]
    result = fa.analyze(problem, max_loss=max_loss)
    assert result.certified_loss == fa.Reduction.behind(result.model).loss
    check_loss(problem, fa.Reduction.behind(result.model), max_loss)


def check_shifts(problem):
    model, oracle = problem.model, Oracle(problem.program)
    shifts, table = Shifts(model), oracle.table()

    def marginal(successors, name):
        total = Counter()
        for state, probability in successors.items():
            total[state[name]] += probability
        return total

    for state in table:
        for variable in model.variables:
            for other in {
                Assignment(state | {variable.name: each[variable.name]}) for each in table
            } & table.keys():
                for action in table[state].keys() & table[other].keys():
                    change = abs(oracle.reward(state, action) - oracle.reward(other, action))
                    assert ascending(change, shifts.of(None).get(variable, 0))
                    for target in model.variables:
                        one, two = (
                            marginal(oracle.successors(s, action), target.name) for s in (state, other)
                        )
                        distance = sum(abs(one[value] - two[value]) for value in {*one, *two}) / 2
                        assert ascending(distance, shifts.of(target).get(variable, 0))


@settings(max_examples=15, deadline=None)
@given(seeds)
def test_no_variable_shifts_anything_by_more_than_is_said(seed):
    check_shifts(random_problem(seed, states=12, actions=3))


def test_the_ferry_keeps_its_core_and_the_storm():
    report = json.loads(CliRunner().invoke(cli, ["analyze", "ferry", "--max-loss", "1", "--json"]).stdout)
    assert [entry["name"] for entry in report["variables"] if not entry["relevant"]] == GUSTS
    assert report["variables"][-1]["reason"] == "it shifts the probabilities of leg by at most 0.00002"
    worst, best = (
        fa.solve(fa.load("ferry", non_fluents={"GUST-RISK": 0, "CALM-RISK": risk})).value
        for risk in (0.054, 0.05)
    )
    assert (report["lower"], report["upper"]) == pytest.approx((worst, best), rel=1e-9)
    assert report["certified_loss"] == pytest.approx(best - worst)


def test_the_smaller_model_leads_back():
    result = pickle.loads(pickle.dumps(fa.analyze(problem := fa.load("ferry"), max_loss=1, why="gust")))
    assert fa.Reduction.behind(result.model).guarantee is fa.Guarantee.BOUNDED
    run = fa.simulate(problem, fa.solve(result.model).policy, episodes=500)
    assert result.bounds[0] - 4 * run.stderr < run.mean < result.bounds[1] + 4 * run.stderr
    assert "0.00002" in repr(result)


def test_it_says_when_nothing_can_be_certified():
    result = fa.analyze(corpus_problem("competitions/IPPC2011/SysAdmin/MDP", 1), max_loss=1)
    assert (result.irrelevant, result.certified_loss) == ([], 0)
    assert "could be certified" in " ".join(repr(result).split())
    assert "select=" in repr(result)
    assert fa.analyze(fa.load("taxi")).certified_loss is None
    with pytest.raises(fa.InputError, match="at least 0"):
        fa.analyze(fa.load("taxi"), max_loss=-1)


def test_diverging_values_are_given_up_at_once(monkeypatch):
    sweeps = []
    monkeypatch.setattr("factored_abs.projection.bounds.checkpoint", sweeps.append)
    result = fa.analyze(fa.load("network", horizon=math.inf, discount=1), max_loss=1)
    assert (result.kept, result.certified_loss) == (3, 0)
    assert 0 < len(sweeps) < 5000  # One bound that is iterated to the end takes 20,000.


def test_it_points_to_the_ranking_when_only_variables_that_never_decide_go():
    text = " ".join(repr(fa.analyze(fa.load("market"), max_loss=0.01)).split())
    assert "8 variables that no decision depends on costs nothing. No other variable" in text
    assert "select=" in text
