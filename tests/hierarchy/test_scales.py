"""No unit of reward and no distance changes what a hierarchy does."""

import math

import pytest

import factored_abs as fa
from tests.discovery import domains
from tests.hierarchy.toy import toy
from tests.models import problem_of


def two_prizes(unit, children="low, high"):
    return toy(
        {"done'": "true"},
        {"root": (children, "terminates = done;")},
        actions="low high",
        reward=f"{unit:.30f} * (1 + 8 * high)",
        sections="termination { done; };",
        starts=None,
    )


@pytest.mark.parametrize("unit", [1e-20, 1e-10, 1, 1e12])
def test_the_better_child_wins_at_any_scale(unit):
    solution = fa.solve(two_prizes(unit), method="maxq")
    assert (solution.action, solution.loss) == ({"high": True}, 0)
    assert solution.value == pytest.approx(9 * unit, abs=0)
    assert str(solution.explanation).endswith(f"= {9 * unit:g}")
    assert fa.solve(two_prizes(unit, "low"), method="maxq").loss == pytest.approx(8 * unit, abs=0)


def test_small_rewards_are_learned_and_discovered():
    text = domains.key_and_door()
    unit = 2.0**-40
    small = problem_of(text.replace("reward = -1;", "reward = -1 / 1099511627776;"))
    discovery, plain = fa.discover(small), fa.discover(problem_of(text))
    assert (discovery.text, discovery.value, discovery.loss) == (plain.text, unit * plain.value, 0)
    scaled, usual = (fa.learn(found.problem, steps=30_000, runs=1).curves for found in (discovery, plain))
    for name, curve in usual.items():
        assert (scaled[name].returns == unit * curve.returns).all()


def trek(length, *, discount=1.0, dies="false", way_out=1):
    """The goal is ``length`` steps away. The way out is ``way_out`` steps long, and cheaper."""
    return toy(
        {
            "n'": f"if (walk ^ out == 0) then min[n + 1, {length}] else n",
            "out'": f"if (walk ^ n == 0 ^ {dies}) then {way_out}"
            f" else if (leave | out > 0) then min[out + 1, {way_out}] else 0",
        },
        {"root": ("leave, walk", f"goal = n == {length};")},
        actions="leave walk",
        reward="if (out > 0) then 0 else -1",
        kinds={"n": "int", "out": "int"},
        sections=f"termination {{ out == {way_out} | n == {length}; }};",
        discount=discount,
        starts=None,
    )


@pytest.mark.parametrize(
    ("settings", "value"),
    [
        ({"length": 1200}, -1200),
        ({"length": 1200, "dies": "Bernoulli(0.1)"}, -0.1 - 0.9 * 1200),
        ({"length": 3, "discount": 0.5, "way_out": 60}, -1.75),
        ({"length": 3, "discount": 0.0}, -1),
    ],
)
def test_a_goal_comes_before_any_reward(settings, value):
    solution = fa.solve(trek(**settings), method="maxq")
    assert (solution.action, solution.value) == ({"walk": True}, pytest.approx(value))


def test_a_learner_and_a_subtask_are_charged_enough_for_missing_a_goal():
    problem = trek(3, discount=0.5, way_out=15)
    learning = fa.learn(problem, steps=20_000, runs=1)
    assert learning.policies["flat"].action() == {"leave": True}
    assert learning.policies["maxq"].action() == learning.policies["abstracted"].action() == {"walk": True}
    text = trek(1200).program.hierarchy.position.source.text
    assert fa.solve(fa.subtask(problem_of(text, horizon=math.inf), "root")).value == pytest.approx(-1200)
