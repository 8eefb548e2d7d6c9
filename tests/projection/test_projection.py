"""Projections that are built without listing, against brute force and against the listed families."""

import math
from collections import Counter
from itertools import pairwise
from random import Random

import pytest
from hypothesis import given, settings, strategies

import factored_abs as fa
from factored_abs.abstraction.budget import allowance
from factored_abs.abstraction.projected import Projected, Shift
from factored_abs.model.distributions import step_distribution
from factored_abs.projection.bounds import certify
from factored_abs.projection.projection import Projection
from tests.models import problem_of, random_problem, seeds
from tests.oracle.brute import Oracle
from tests.oracle.generator import Draft
from tests.projection.weak import weak_model

BOUNDS = ("interval", "robust", "game")


def some_variables(model, seed):
    rng = Random(seed)
    return [variable for variable in model.variables if rng.random() < 0.55]


def earned(oracle, policy):
    return oracle.value(lambda state, steps_left: policy.action(state, steps_left))


def ascending(*values):
    return all(low <= high + 1e-7 * (1 + abs(high)) for low, high in pairwise(values) if low != high)


def check(problem, kept, cases):
    """With few ``cases``, the dropped variables are bounded by intervals and corners, as in a large model."""
    model, oracle = problem.model, Oracle(problem.program)
    projection = Projection.of(model, kept, cases=cases)
    projected = Projected(fa.Reduction(model, model), kept, projection, Shift())
    listed = fa.abstract(problem, keep=[v.name for v in kept], families=BOUNDS, check=False, listed=True)
    optimum, lowers = oracle.value(), []
    for name in BOUNDS:
        solved, row = getattr(projected, name)(allowance())
        lowers.append(row["lower"])
        assert ascending(row["lower"], earned(oracle, solved.policy()), optimum, row["upper"])
        # The listed intervals are wider where a block is split into its terminal states or by legal actions.
        if name != "interval" or listed.abstraction.size == listed.blocks:
            own = listed.families[name]
            assert model.horizon is None or ascending(row["lower"], own.lower, own.upper, row["upper"])
    assert model.horizon is None or ascending(*lowers)
    return projection


@settings(max_examples=25, deadline=None)
@given(seeds, strategies.sampled_from([1, 2, 4, None]))
def test_bounds_hold_the_optimum_and_the_listed_ones(seed, cases):
    problem = random_problem(seed)
    check(problem, some_variables(problem.model, seed), cases)


def demanding_problem(seed):
    """A condition on the state says whether the first action must be taken, or must not."""
    draft = Draft(seed, simple=True, preconditions=False, termination=True)
    action = draft.actions[0]
    taken = f"exists_{{?x : {action.parameter}}} [{action.name}(?x)]" if action.parameter else action.name
    draft.preconditions.append(f"({draft.condition()}) <=> ({taken})")
    return problem_of(draft.text())


def test_rules_that_read_dropped_variables():
    met = Counter()
    for seed in range(16):
        problem = (
            demanding_problem(seed)
            if seed % 2
            else random_problem(seed, preconditions=True, termination=True)
        )
        projection = check(problem, some_variables(problem.model, seed), 1 + seed // 2 % 2)
        model, unlisted = projection.model, set(projection.resolution.unlisted)
        met["precondition"] += bool(unlisted & model.applicable.reads)
        met["termination"] += bool(unlisted & model.terminal.reads)
        met["no common action"] += projection.stuck.any()
    assert min(met.values()) >= 2


@pytest.mark.parametrize("cases", [1, 2, 8])
def test_shared_draws_whose_probability_reads_dropped_variables(cases):
    shared = 0
    for seed in range(6):
        problem = problem_of(weak_model(seed))
        shared += bool(step_distribution(problem.model.transitions, problem.model.reward).latents)
        check(problem, problem.model.variables[:2], cases)
    assert shared >= 2


@pytest.mark.parametrize("kept", [[0], [1], [0, 1]])
def test_counters_that_only_the_horizon_bounds(kept):
    problem = problem_of("""
    domain counting {
        pvariables {
            stock : { state-fluent, int, default = 0 };
            clock : { state-fluent, int, default = 0 };
            work : { action-fluent, bool, default = false };
        };
        cpfs { stock' = stock + work * (1 + Bernoulli(0.5) * min[clock, 2]); clock' = clock + 1; };
        reward = stock - work * clock;
    }
    instance one { domain = counting; horizon = 4; discount = 1.0; }""")
    variables = [problem.model.variables[place] for place in kept]
    bounds, optimum = certify(Projection.of(problem.model, variables, cases=1)), fa.solve(problem).value
    assert ascending(bounds.lower, fa.Solution(bounds.policy).policy_value, optimum, bounds.upper)
    assert bounds.loss < (1e-9 if len(kept) == 2 else math.inf)


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("discount", [0.9, 1.0])
def test_without_a_horizon(seed, discount):
    problem = random_problem(seed, horizon=math.inf, discount=discount, termination=True)
    try:
        fa.solve(problem)
    except fa.InputError:
        return
    check(problem, some_variables(problem.model, seed), 1 + seed % 3)
