"""The families with no horizon and no discount."""

import math
import random
from dataclasses import replace
from functools import partial

from hypothesis import assume, given
from pytest import approx  # noqa: PT013

import factored_abs as fa
from factored_abs.abstraction.dynamics.intervals import Intervals
from factored_abs.abstraction.dynamics.sets import Game, Members
from factored_abs.abstraction.families import extreme_cases, pomdp
from tests.abstraction.brute import Case, random_case, unfolded
from tests.abstraction.test_families import SLACK, abstract, ascending, bounds
from tests.abstraction.test_models import model
from tests.models import seeds

BRACKETS = ("interval", "robust", "game")


def endless_case(seed, kind):
    """Some choices may end the episode. The others cost, or for a ``goal`` are free; ``mixed`` has both."""
    case, rng = random_case(seed), random.Random(seed)
    end = len(case.table)

    def choice(reward, probabilities):
        probabilities = {rng.randrange(end): 1.0} if rng.random() < 0.3 else probabilities
        if rng.random() < 0.4:
            paid = {"costs": -abs(reward), "goal": abs(reward), "mixed": reward}[kind]
            return paid, {state: probability / 2 for state, probability in probabilities.items()} | {end: 0.5}
        return 0.0 if kind == "goal" or (kind == "mixed" and rng.random() < 0.5) else -1 - abs(
            reward
        ), probabilities

    table = {s: {a: choice(*c) for a, c in choices.items()} for s, choices in case.table.items()}
    return Case(table | {end: {}}, case.labels | {end: 0}, case.starts, None)


def solved(case):
    try:
        return abstract(case)
    except fa.InputError:  # The model itself has no finite optimum.
        assume(False)


@given(seeds)
def test_the_bounds_nest_around_the_optimum_and_the_policies_earn_them(seed):
    result = solved(endless_case(seed, "mixed"))
    rows = [result.families[name] for name in BRACKETS]
    assert ascending(*(row.lower for row in rows), result.optimal, *(row.upper for row in reversed(rows)))
    assert all(ascending(row.lower, row.policy_value, result.optimal) for row in rows)


@given(seeds)
def test_with_rewards_of_one_sign_the_values_are_the_limits_of_long_horizons(seed):
    case = endless_case(seed, ["costs", "goal"][seed % 2])
    rows = solved(case).families
    long, longer = (abstract(replace(case, horizon=h), check=False).families for h in (100, 200))
    for name, row in rows.items():
        for key in ("lower", "upper") if name in BRACKETS else ("value",):
            limit, before, after = (getattr(found, key) for found in (row, long[name], longer[name]))
            if abs(before - after) < 1e-9:
                assert limit == approx(after, abs=1e-6)
            else:
                assert limit <= after < before or before < after <= limit + SLACK


@given(seeds)
def test_strategy_iteration_finds_the_optimum_where_nature_has_no_choice(seed):
    result = solved(unfolded(endless_case(seed, "mixed"), seed))
    for dynamics in map(result.abstraction.shared, (Intervals, Members, Game)):
        low, high = extreme_cases(dynamics, dynamics)
        assert [low.value, low.plan.value, high.value] == approx([result.optimal] * 3, abs=SLACK)


def test_the_bounds_meet_on_a_bisimulation_however_long_episodes_last():
    table = {0: {0: (1, {1: 1.0}), 1: (1e-6, {0: 1 - 1e-8, 1: 1e-8})}, 1: {}}
    rows = abstract(Case(table, {0: 0, 1: 1}, {0: 1.0}, None)).families
    assert [rows[name].lower for name in BRACKETS] == approx([100] * 3)


def test_nature_can_hold_an_episode_in_a_block():
    def corridor(step, last):
        table = {0: {0: (step, {1: 1.0})}, 1: {0: (last, {2: 1.0})}, 2: {}}
        return abstract(Case(table, {0: 0, 1: 0, 2: 1}, {0: 1.0}, None)).families

    assert bounds(corridor(-1, 5)["robust"]) == (-math.inf, 5)
    assert bounds(corridor(0, 5)["robust"]) == (0, 5)
    assert bounds(corridor(1, 5)["robust"]) == (5, math.inf)
    assert corridor(-1, 5)["projected"].value == approx(4)


def test_intervals_can_idle_with_the_reward_of_one_member_and_the_probabilities_of_another():
    table = {0: {0: (1, {1: 1.0})}, 1: {0: (0, {2: 1.0})}, 2: {0: (4, {3: 1.0})}, 3: {}}
    rows = abstract(Case(table, {0: 0, 1: 0, 2: 1, 3: 2}, {0: 1.0}, None)).families
    assert (rows["interval"].lower, rows["robust"].lower) == (0, 4)


def test_a_trap_that_the_policy_avoids_leaves_the_bound_finite():
    table = {0: {0: (0, {1: 1.0}), 1: (-7, {3: 1.0})}, 1: {0: (-1, {2: 1.0})}, 2: {0: (-1, {3: 1.0})}, 3: {}}
    rows = abstract(Case(table, {0: 0, 1: 1, 2: 1, 3: 2}, {0: 1.0}, None)).families
    assert [(*bounds(rows[name]), rows[name].policy_value) for name in BRACKETS] == [(-7, -1, -7)] * 3


def test_a_hidden_wind_on_a_long_road():
    """Each of 40 steps succeeds with probability 0.5 or 0.8, as a wind that is not kept decides."""
    cpfs = "x' = min[40, x + act * Bernoulli(0.5 + 0.3 * wind)]; wind' = Bernoulli(0.2 + 0.6 * wind);"
    road = model("x:int wind", cpfs, "-1", rules="termination { x == 40; };", horizon=math.inf)
    result = fa.abstract(
        road, keep="x", families=["interval", "robust", "game", "history", partial(pomdp, exact_share=1e-4)]
    )
    for name in BRACKETS:
        assert bounds(result.families[name]) == approx((-40 / 0.5, -40 / 0.8))
    assert bounds(result.families["pomdp"]) == approx((result.optimal, result.optimal))
    assert not result.skipped


def test_intervals_pay_only_for_the_sweeps_that_a_discount_near_1_takes():
    case = replace(endless_case(1, "goal"), discount=1 - 1e-9)
    assert "interval" in abstract(case, "interval").families
