"""Goals are found and graded, and a shaped reward makes candidates without touching the bounds."""

import itertools
import math

import numpy as np
import pytest

import factored_abs as fa
from factored_abs.limits import limits
from factored_abs.model import build
from factored_abs.policies.baselines import Noop
from factored_abs.policies.circuits.step import compile_step
from factored_abs.projection.extremes import ReturnRange
from factored_abs.reductions.reduction import Reduction
from factored_abs.solvers.anytime import schedule
from factored_abs.solvers.anytime.ladder import Ladder
from factored_abs.solvers.anytime.racing import PolicyRace
from factored_abs.solvers.anytime.shaping import distance, goals, shaped
from factored_abs.solvers.anytime.solver import solve_with_bounds
from factored_abs.solvers.decomposition.upper import DualEffort
from tests.models import problem_of
from tests.policies.test_circuits import propagated

COUNT, ALL = "(sum_{?x : lamp} lit(?x))", "(forall_{?x : lamp} lit(?x))"


def lamps(reward="-1", end="false", count=5):
    """Smashing a lamp puts it out, so random actions seldom light many."""
    return problem_of(f"""
    domain lamps {{
        types {{ lamp : object; }};
        pvariables {{
            lit(lamp) : {{ state-fluent, bool, default = false }};
            done : {{ state-fluent, bool, default = false }};
            light(lamp) : {{ action-fluent, bool, default = false }};
            smash(lamp) : {{ action-fluent, bool, default = false }};
        }};
        cpfs {{
            lit'(?x) = light(?x) | (lit(?x) ^ ~smash(?x) ^ Bernoulli(0.99));
            done' = done | {ALL};
        }};
        reward = {reward};
        termination {{ {end}; }};
    }}
    instance room {{
        domain = lamps; objects {{ lamp : {{ {", ".join(f"o{i}" for i in range(count))} }}; }};
        max-nondef-actions = 1; horizon = 30; discount = 1.0;
    }}""").model


def lit(model, count):
    names = [f"lit(o{i})" for i in range(count)]
    return {variable: variable.name in names for variable in model.variables}


@pytest.mark.parametrize("negation", ["", "~"])
@pytest.mark.parametrize(
    "condition",
    [
        ALL,
        *(f"{COUNT} {comparison} 3" for comparison in ("<", "<=", "==", "~=", ">", ">=")),
        f"0.5 * {COUNT} <= 1.25",
        f"({COUNT} >= 4 ^ ~done) | ({COUNT} < 2 ^ done)",
        f"done => {ALL}",
    ],
)
def test_the_distance_is_zero_just_where_the_condition_holds(condition, negation):
    model = lamps(f"{negation}({condition})")
    graded = distance(model, model.reward)
    for values in itertools.product((0, 1), repeat=len(model.variables)):
        state = dict(zip(model.variables, values, strict=True))
        assert 0 <= (found := build.evaluate(graded, state)) <= 1 + 1e-12
        assert (found == 0) == build.evaluate(model.reward, state)


@pytest.mark.parametrize(
    ("reward", "end", "stake"),
    [
        ("-2", ALL, 2),
        ("-2", "done", 2),
        ("-1", f"{COUNT} > 4", 1),
        (f"7 * {ALL} - sum_{{?x : lamp}} light(?x)", "false", 7),
        (f"if (~{ALL}) then -1 else 2", "false", 3),
        (f"-3 * (if ({COUNT} == 5) then 0 else 1)", "false", 3),
        (f"if ({ALL}) then 9 else -0.1 * sum_{{?x : lamp}} light(?x)", "false", 9),
    ],
)
def test_each_lamp_brings_the_goal_nearer(reward, end, stake):
    model = lamps(reward, end)
    (goal,) = goals(model)
    graded = distance(model, goal.condition)
    assert goal.stake == stake
    distances = [build.evaluate(graded, lit(model, count)) for count in range(6)]
    assert distances == pytest.approx([1, 0.8, 0.6, 0.4, 0.2, 0])


@pytest.mark.parametrize(("reward", "end"), [("1", ALL), (COUNT, "false"), ("lit(o0) ^ lit(o1)", "false")])
def test_survival_and_dense_rewards_have_no_goal(reward, end):
    assert not list(goals(lamps(reward, end)))


def test_a_goal_that_the_policy_reaches_is_left_alone():
    model = lamps(end=ALL)
    assert shaped(Reduction(model, model), Noop(model), 30)
    assert not shaped(Reduction(model, model), fa.solve(model).policy, 30)


@pytest.mark.parametrize("goal", ["forall_{?x : part} on'(?x)", "(sum_{?x : part} on(?x)) / (3 - t) > 9"])
def test_a_goal_is_not_faulted_past_the_horizon(goal):
    model = problem_of(f"""
    domain fuse {{
        types {{ part : object; }};
        pvariables {{
            on(part) : {{ state-fluent, bool, default = false }};
            t : {{ state-fluent, int, default = 0 }};
            fix(part) : {{ action-fluent, bool, default = false }};
        }};
        cpfs {{ t' = t + 1; on'(?x) = fix(?x) | Bernoulli(0.001 / (3 - t)); }};
        reward = 5 * ({goal});
    }}
    instance i {{
        domain = fuse; objects {{ part : {{ a, b, c, d, e }}; }};
        max-nondef-actions = 1; horizon = 3; discount = 1.0;
    }}""").model
    assert shaped(Reduction(model, model), Noop(model), 3)


def test_shaping_leads_the_network_to_a_goal_that_random_actions_miss():
    model = lamps(end=f"{COUNT} >= 18", count=20)
    reduction, race = Reduction(model, model), PolicyRace(model, ReturnRange(model), 30, 64)
    race.challenge(Noop(model), "no-op", 1)
    Ladder(reduction, 30, 1, 2000, shaped(reduction, Noop(model), 30)).climb(race, 600)
    assert race.incumbent.policy_name == "greedy on learned values"
    assert -26 < race.incumbent.value <= -18


def test_the_bounds_are_those_of_the_reward_as_written(monkeypatch):
    model, models = lamps(end=ALL), []
    monkeypatch.setattr(schedule.AnytimeSearch, "_tune", lambda *_: None)
    monkeypatch.setattr(schedule.AnytimeSearch, "_survey", lambda *_: None)
    monkeypatch.setattr(schedule, "shaped", lambda *args: models.append(shaped(*args)) or models[0])
    with limits(seconds=600):
        effort = schedule.Effort(DualEffort([1], 1), [], 4096, search=0, rungs=2)
        bounds = solve_with_bounds(model, exact=False, effort=effort)
    optimum = fa.solve(model).value
    assert models[0] is not None
    assert bounds.lower <= optimum <= bounds.upper
    assert math.isclose(bounds.value, optimum, abs_tol=0.2)


def test_a_wide_terminal_condition_is_in_the_circuit_once():
    model = lamps(end=f"{COUNT} >= 20", count=30)
    step = compile_step(model)
    assert step.circuit.size < 2000
    idle = {action.name: False for action in model.actions}
    for count, paid, kept in ((19, -1, 0.99), (20, 0, 1)):
        state = {variable.name: value for variable, value in lit(model, count).items()}
        reward, _, marginals = propagated(model, step, state, [idle])
        assert (reward, np.sum(marginals)) == pytest.approx((paid, kept * count), abs=1e-4)
