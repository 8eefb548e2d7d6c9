import math

import pytest

import factored_abs as fa

URNS = """domain urns {{
    types {{ urn : object; lid : object; }};
    pvariables {{
        PRIZE(urn) : {{ non-fluent, real, default = 1.0 }};
        COST(lid) : {{ non-fluent, real, default = 0.0 }};
        balls(urn) : {{ state-fluent, int, default = 1 }};
        shake(urn) : {{ action-fluent, bool, default = false }};
    }};
    cpfs {{ balls'(?u) = if (shake(?u)) then Binomial(balls(?u), 0.5) else balls(?u); }};
    reward = [sum_{{?u : urn}} PRIZE(?u) * (balls(?u) - balls'(?u))] - [sum_{{?l : lid}} COST(?l)];
}}
non-fluents some {{
    domain = urns; objects {{ urn : {{{}}}; lid : {{b}}; }}; non-fluents {{ COST(b) = 0.25; {} }}; }}
instance one {{ domain = urns; non-fluents = some; init-state {{ {} }};
    max-nondef-actions = 1; horizon = 2; discount = 1.0; }}
"""
TEXT = URNS.format("a, b", "PRIZE(a) = 2.0; PRIZE(b) = 7.0;", "balls(a) = 2; balls(b) = 2;")


def value(*parts, **options):
    """That of the text with the change written into it."""
    return pytest.approx(fa.solve(fa.load(text=URNS.format(*parts), **options)).value)


def test_objects_are_replaced_and_facts_about_the_removed_ones_dropped():
    changes = {"objects": {"urn": ["a", "c"]}, "non_fluents": {"PRIZE(c)": 5}}
    expected = value("a, c", "PRIZE(a) = 2.0; PRIZE(c) = 5.0;", "balls(a) = 2;")
    assert fa.solve(fa.load(text=TEXT, **changes)).value == expected
    assert fa.solve(fa.modify(fa.load(text=TEXT), **changes)).value == expected


@pytest.mark.parametrize("ground", [False, True])
def test_changes_add_up_and_leave_the_original_alone(ground):
    problem = fa.load(text=TEXT)
    original = problem.model if ground else problem
    changed = fa.modify(fa.modify(original, horizon=3, discount=0.5), init_state={"balls(b)": 5})
    parts = "a, b", "PRIZE(a) = 2.0; PRIZE(b) = 7.0;", "balls(a) = 2; balls(b) = 5;"
    assert fa.solve(changed).value == value(*parts, horizon=3, discount=0.5)
    starts = "balls(a) == 0 ^ balls(b) >= 1 ^ balls(b) <= 4"
    assert fa.solve(fa.modify(changed, starts=starts)).value == value(
        *parts, horizon=3, discount=0.5, starts=starts
    )
    assert fa.check(fa.modify(original, horizon=math.inf)).horizon is None
    assert fa.solve(original).value == pytest.approx(fa.solve(fa.load(text=TEXT)).value)


def test_a_policy_still_fits_when_only_the_start_changes(tmp_path):
    taxi = fa.load("taxi")
    fa.solve(taxi).save(path := tmp_path / "policy.npz")
    there = {"taxi-x": "x0", "taxi-y": "y0", "passenger": "aboard", "destination": "red"}
    for given in (taxi, taxi.model):
        assert fa.simulate(fa.modify(given, init_state=there), path, episodes=2).mean == 20


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"objects": {"urm": ["a"]}}, "did you mean 'urn'"),
        ({"objects": {"urn": "abc"}}, "objects"),
        ({"objects": {"urn": ["a b"]}}, "cannot name an object"),
        ({"objects": {"urn": ["a", "a"]}}, "listed twice"),
        ({"objects": {"urn": ["a"]}, "non_fluents": {"PRIZE(b)": 1}}, "urn is needed here"),
        ({"init_state": {"PRIZE(a)": 1}}, "declared non-fluent"),
        ({"init_state": {"balls(a)": 1}, "starts": "true"}, "give one"),
        ({"horizon": 0}, "the horizon must be"),
    ],
)
def test_a_faulty_change_is_refused(changes, message):
    with pytest.raises(fa.InputError, match=message):
        fa.modify(fa.load(text=TEXT), **changes)


def test_what_a_model_cannot_change():
    with pytest.raises(fa.InputError, match="no objects or non-fluents"):
        fa.modify(fa.load(text=TEXT).model, objects={"urn": ["a"]})
    with pytest.raises(fa.InputError, match="modify the model as written"):
        fa.modify(fa.analyze(fa.load("coffee")).model, horizon=3)
    with pytest.raises(fa.InputError, match="several start values"):
        fa.modify(fa.load("taxi").model, init_state={"passenger": "red"})
