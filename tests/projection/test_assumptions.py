"""Models that break what the proofs of bounds and losses might take for granted."""

import pytest

import factored_abs as fa
from factored_abs.projection.bounds import certify
from factored_abs.projection.projection import Projection
from tests.models import problem_of
from tests.oracle.brute import Oracle
from tests.projection.test_projection import ascending, earned


def problem(states, actions, cpfs, reward, *, more="", rules="", instance="", horizon=10):
    fluents = [f"{name} : {{state-fluent, bool, default = false}};" for name in states.split()]
    fluents += [f"{name} : {{action-fluent, bool, default = false}};" for name in actions.split()]
    return problem_of(
        f"domain d {{ pvariables {{ {' '.join(fluents)} {more} }}; cpfs {{ {cpfs} }}; reward = {reward}; "
        f"{rules} }} instance i {{ domain = d; {instance} horizon = {horizon}; discount = 1.0; }}"
    )


@pytest.mark.parametrize("test", ["(if (d) then k / k else 0) < 0.5", "d * (mod[3, k] + 1) == 0"])
def test_a_dropped_variable_guards_a_division_by_zero(test):
    cpfs, number = f"d' = a; k' = a; w' = {test};", "k : {state-fluent, int, default = 0};"
    model = problem("d w", "a", cpfs, "w", more=number).model
    bounds = certify(Projection.of(model, [v for v in model.variables if v.name != "d"], cases=1))
    assert ascending(bounds.lower, 9, bounds.upper)


def test_the_interval_policy_takes_no_action_that_its_member_left_out():
    others = [f"n{number}" for number in range(7)]
    stuck = problem(
        "d e k",
        " ".join(["a", "c", *others]),
        f"d' = Bernoulli(0.5); e' = Bernoulli(0.5); k' = k | (c ^ e) | {' | '.join(others)};",
        "if (e) then c else -100 * c",
        rules="action-preconditions { a <=> d; };",
        instance="max-nondef-actions = 2;",
        horizon=3,
    )
    result = fa.abstract(stuck, keep="k", families="interval", listed=False, prune=False, check=False)
    row = result.families["interval"]
    assert ascending(row.lower, earned(Oracle(stuck.program), row.policy))


def test_a_policy_in_parts_acts_where_the_smaller_model_never_goes():
    machine = problem(
        "g u v ok x",
        "fix go",
        "g' = Bernoulli(0.5); u' = Bernoulli(0.4); v' = Bernoulli(0.3); x' = go ^ ~x;"
        "ok' = (ok | fix) ^ Bernoulli(1 - 0.003 * (g + 2 * u + 0.5 * v));",
        "ok + x - 0.1 * fix",
        instance="init-state { ok; }; max-nondef-actions = pos-inf;",
    )
    result = fa.analyze(machine, max_loss=0.2)
    solution = fa.solve(result.model)
    assert len(solution.parts) == len(result.model.variables) == 2
    assert ascending(result.bounds[0], earned(Oracle(machine.program), solution.policy))


def test_listed_bounds_allow_for_a_reward_that_simulation_misses():
    coins = [f"c{number}" for number in range(36)]
    cpfs = "x' = go; " + " ".join(f"{coin}' = Bernoulli(0.5);" for coin in coins)
    lottery = problem(" ".join(["x", *coins]), "go", cpfs, f"x + {2**36} * ({' ^ '.join(coins)})", horizon=2)
    result = fa.abstract(lottery, families="robust", max_loss=0)
    for bounds in (result.families["robust"], result.refinement.curve[-1]):
        assert ascending(bounds.lower, 2, bounds.upper)
        assert bounds.certified_loss == 0


@pytest.mark.parametrize("listed", [False, True])
def test_a_probability_that_is_lost_in_its_complement(listed):
    cpfs = f"x' = Bernoulli({1e-18:.18f} * d * a); d' = Bernoulli(0.5); z' = x;"
    risky = problem("x d z", "a", cpfs, f"a - {1e21:.1f} * z", horizon=6)
    result = fa.abstract(risky, keep=["x", "z"], families="robust,game,interval", listed=listed, check=False)
    coarse = certify(Projection.of(risky.model, [v for v in risky.model.variables if v.name != "d"], cases=1))
    assert all(ascending(row.lower, 4.5, row.upper) for row in (*result.families.values(), coarse))
