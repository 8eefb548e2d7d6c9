"""Results that tolerances, slow convergence or free cycles once made wrong, and runs that end early."""

import math
import random
import time
from dataclasses import replace

import pytest
from hypothesis import given
from pytest import approx  # noqa: PT013

import factored_abs as fa
from factored_abs.abstraction.budget import SkippedError
from factored_abs.abstraction.projected import FAMILIES
from factored_abs.limits import checkpoint, limits, seconds_left
from tests.abstraction.brute import Case, random_case
from tests.abstraction.test_families import abstract
from tests.abstraction.test_models import model
from tests.models import seeds

EVERY = "exact,weighted,projected,interval,robust,game"


def numbers(result):
    rows = result.families.values()
    return [x for row in rows for x in (row.value, row.lower, row.upper, row.policy_value) if x is not None]


def test_a_discount_very_close_to_one_is_solved_exactly():
    table = {s: {0: (s, {s: 1.0})} for s in (0, 1)}
    found = numbers(abstract(Case(table, {0: 0, 1: 1}, {1: 1.0}, None, 1 - 1e-6), EVERY))
    assert found == approx([1e6] * 15)


def test_a_huge_penalty_that_is_avoided_does_not_blur_the_value():
    table = {0: {0: (1, {0: 1.0}), 1: (0, {1: 1.0})}, 1: {0: (-1e13, {1: 1.0})}}
    found = numbers(abstract(Case(table, {0: 0, 1: 1}, {0: 1.0}, None, 0.9), EVERY))
    assert found == approx([10] * 15, abs=1e-8)


def test_a_huge_penalty_does_not_make_other_values_equal():
    table = {s: {0: (1 + s / 100, {s: 1.0}), 1: (0, {2: 1.0})} for s in (0, 1)} | {2: {0: (-1e13, {2: 1.0})}}
    mdp = Case(table, {}, {0: 0.5, 1: 0.5}, None, 0.9).flat()
    assert [fa.abstract(mdp, criterion=name, families=[]).blocks for name in ("q-star", "a-star")] == [3, 3]


@pytest.mark.parametrize("pair", [(1e-18, 3e-18), (0, 2**-60), (1e12, 1e12 + 1), (1e12 + 0.25, 1e12 + 0.75)])
def test_bisimulation_tells_rewards_apart_at_any_scale(pair):
    table = {s: {0: (reward, {s: 1.0}), 1: (-1, {s: 1.0})} for s, reward in enumerate(pair)}
    case = Case(table, {0: 0, 1: 0}, {0: 1.0}, 1)
    assert fa.abstract(case.flat(), families=[]).blocks == 2
    assert "exact" in abstract(case, "exact").skipped


def test_large_integers_are_not_rounded_into_one_block():
    assert fa.abstract(model("a", "a' = act;", "a"), by="100000000 * 1000000 + a", families=[]).blocks == 2


def free_cycles(seed):
    """The only reward is for ending, so waiting ties with making progress."""
    rng = random.Random(seed)
    size = rng.randint(2, 6)
    table = {size: {}}
    for state in range(size):
        targets = rng.sample([state + 1, rng.randrange(size), rng.randrange(size)], 3)
        table[state] = {a: (float(target == size), {target: 1.0}) for a, target in enumerate(targets)}
    return Case(dict(sorted(table.items())), {}, {0: 1.0}, None, 1.0).flat()


@given(seeds)
def test_the_criteria_keep_their_promises_where_waiting_is_free(seed):
    mdp = free_cycles(seed)
    for name in ("q-pi", "q-star", "a-star", "utile"):
        row = fa.abstract(mdp, criterion=name, families="weighted").families["weighted"]
        assert (row.value, row.policy_value) == approx((1, 1))
    refined = fa.abstract(mdp, max_loss=0.1, families="robust")
    assert refined.families["robust"].certified_loss <= 0.1


def test_pi_star_does_not_take_waiting_for_an_optimal_action():
    table = {0: {0: (0, {0: 1.0}), 1: (0, {1: 1.0}), 2: (0, {0: 1.0})}, 2: {}}
    table[1] = {0: (0, {1: 1.0}), 1: (0, {1: 1.0}), 2: (1, {2: 1.0})}
    mdp = Case(dict(sorted(table.items())), {}, {0: 1.0}, None, 1.0).flat()
    for name in ("pi-star", "policy-irrelevance"):
        assert fa.abstract(mdp, criterion=name, families=[]).blocks == 3


def test_a_cycle_that_a_policy_never_enters_does_not_count_against_it():
    table = {0: {0: (1, {3: 1.0}), 1: (0, {1: 1.0})}, 3: {}}
    table |= {1: {0: (1, {2: 1.0}), 1: (-9, {3: 1.0})}, 2: {0: (-1, {1: 1.0}), 1: (0, {3: 1.0})}}
    case = Case(dict(sorted(table.items())), {s: s for s in range(4)}, {0: 1.0}, None, 1.0)
    plan = abstract(case, "robust").families["robust"].plan
    assert replace(plan, steps=[0 * plan.steps[0]]).value == 1


def slow(abstraction):
    while True:
        time.sleep(0.01)
        checkpoint()


def interrupted(abstraction):
    raise SystemError from KeyboardInterrupt()


@pytest.mark.parametrize(("family", "cause"), [(slow, "time"), (interrupted, "interrupt")])
def test_an_early_end_reports_the_families_that_finished(family, cause):
    case = random_case(1)
    whole = abstract(case, "robust")
    with limits(seconds=0.5 if family is slow else math.inf):
        result = abstract(case, [family, "pomdp", "robust"])
        assert len(list(result.state_map())) == result.states
    assert (result.ended_by, result.unfinished) == (cause, (family.__name__, "pomdp"))
    assert (numbers(result), result.optimal) == (numbers(whole), whole.optimal)
    assert "only what had finished" in " ".join(str(result).split())
    with limits(seconds=0.1), pytest.raises((fa.LimitError, SystemError)):
        abstract(case, [family])


def test_a_projected_family_that_is_skipped_as_time_runs_out_keeps_the_others(monkeypatch):
    def late(projected, budget):
        time.sleep(seconds_left() + 0.01)
        raise SkippedError("it does not apply")

    taxi, keep = fa.load("taxi"), ["taxi-x", "taxi-y"]
    fa.abstract(taxi, keep=keep, families="robust", listed=False, check=False)  # Loads the kernels.
    monkeypatch.setitem(FAMILIES, "game", late)
    with limits(seconds=2):
        result = fa.abstract(taxi, keep=keep, families=["robust", "game"], listed=False, check=False)
    assert (list(result.families), result.skipped) == (["robust"], {"game": "it does not apply"})
