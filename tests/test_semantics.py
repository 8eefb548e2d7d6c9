"""What RDDL means where tools and readers often go wrong, from text to value."""

import pytest

import factored_abs as fa
from factored_abs.errors import InputError


def model(reward, *, fluents="", cpfs="", sections="", instance="horizon = 1; discount = 1.0;"):
    """A domain with a switch ``on`` that the action ``flip`` turns on, three jars, and three tints."""
    return f"""domain kitchen {{
        types {{ jar : object; tint : {{@pale, @dark, @ashen}}; }};
        pvariables {{
            SIZE(jar) : {{ non-fluent, int, default = 1 }};
            on : {{ state-fluent, bool, default = false }};
            flip : {{ action-fluent, bool, default = false }};
            {fluents}
        }};
        cpfs {{ on' = on | flip; {cpfs} }};
        reward = {reward};
        {sections}
    }}
    instance today {{
        domain = kitchen;
        objects {{ jar : {{tea, rice, salt}}; }};
        non-fluents {{ SIZE(rice) = 4; SIZE(salt) = 4; }};
        {instance}
    }}"""


def steps(horizon, discount=1.0, more=""):
    return f"horizon = {horizon}; discount = {discount}; {more}"


def value(text):
    return pytest.approx(fa.solve(fa.load(text=text)).value)


@pytest.mark.filterwarnings("ignore:.*warning")
@pytest.mark.parametrize(
    ("reward", "expected"),
    [
        ("sum_{?j : jar} [SIZE(?j)] + 10", 9 + 30),
        ("[sum_{?j : jar} SIZE(?j)] + 10", 9 + 10),
        ("2 * prod_{?j : jar} SIZE(?j) + 1", 2 * (2 * 5 * 5)),
        ("~exists_{?j : jar} [SIZE(?j) > 1] ^ on", 1),
        ("if (~on) then 5 else 6 + 100", 5),
        ("3 * ~on * 7 + 2", 23),
        ("~on + 1", 2),
        ("on => on => on", 0),
        ("on => (on => on)", 1),
        ("on <=> on <=> on", 0),
        ("true | on ^ on", 1),
        ("5 > 4 > 3", 0),
        ("20 - 5 - 3 + 24 / 4 / 2", 15),
        ("9 / 2", 4.5),
        ("10 * div[-9, 4] + mod[-9, 4]", -30 + 3),
        ("10 * round[0.5] + round[1.5]", 2),
        ("0 * (1 / 0)", 0),
        ("avg_{?j : jar} SIZE(?j)", 3),
        ("[argmax_{?j : jar} SIZE(?j)] == rice", 1),
        ("[argmin_{?t : tint} ?t == @pale] == @dark", 1),
        ("switch (@dark) { default : 1, case @dark : 2 } * 10", 20),
        ("switch (@ashen) { case @dark : 1, default : 2 } + 10", 12),
        ("Discrete(tint, @ashen : 0.7, @pale : 0.3) == @pale", 0.3),
        ("[UnnormDiscrete_{?j : jar} SIZE(?j)] == tea", 1 / 9),
        ("Bernoulli(0.3) ^ Bernoulli(0.3)", 0.09),
        ("Bernoulli(0.3) == Bernoulli(0.3)", 0.09 + 0.49),
        ("forall_{?j : jar} Bernoulli(0.5)", 1 / 8),
        ("if (SIZE(tea) > 1) then Bernoulli(1 / (SIZE(tea) - 1)) else 7", 7),
        ("if (on) then Bernoulli(3 * on) else 7", 7),
    ],
)
def test_the_value_of_an_expression(reward, expected):
    assert value(model(reward)) == expected


def test_a_hyphen_is_part_of_a_name():
    fluents = "N : { non-fluent, int, default = 5 }; N-2 : { non-fluent, int, default = 100 };"
    assert value(model("N-2 + (N -2) + (N- 2) + (8-N)", fluents=fluents)) == 109


def test_each_grounding_draws_for_itself():
    fluents, cpfs = "wet(jar) : { interm-fluent, bool };", "wet(?j) = Bernoulli(0.5);"
    assert value(model("exists_{?j : jar} wet(?j)", fluents=fluents, cpfs=cpfs)) == 7 / 8


def test_all_readers_of_an_intermediate_see_one_draw():
    fluents = """spill : { interm-fluent, bool };
        left : { state-fluent, bool, default = false }; right : { state-fluent, bool, default = false };"""
    cpfs = "left' = spill; right' = spill; spill = Bernoulli(0.2);"
    text = model("(left ^ right) + 100 * (spill ^ ~left')", fluents=fluents, cpfs=cpfs, instance=steps(2))
    assert value(text) == 0.2


def test_the_first_step_is_not_discounted_and_the_last_state_is_not_paid():
    assert value(model("10 * on - flip", instance=steps(3, 0.1))) == -1 + 1 + 0.1


def test_the_step_into_a_terminal_state_is_paid():
    sections = "termination { false; on; };"
    assert value(model("-2 + flip", sections=sections, instance=steps(9))) == -1
    assert value(model("5", sections=sections, instance=steps(9, more="init-state { on; };"))) == 0


def test_an_integer_is_as_large_as_it_gets():
    fluents = "n : { state-fluent, int, default = -4 };"
    assert value(model("div[n, 3]", fluents=fluents, cpfs="n' = n + 5;", instance=steps(3))) == -2 + 0 + 2


@pytest.mark.parametrize(("limit", "expected"), [(0, 1), (1, 9), (2, 13), (3, 15), ("pos-inf", 15)])
def test_the_action_limit_counts_whatever_leaves_its_default(limit, expected):
    fluents = """roast : { action-fluent, tint, default = @dark };
        wait : { action-fluent, bool, default = true };"""
    reward = "9 * (roast == @pale) + (roast == @dark) + 4 * ~wait + 2 * flip"
    instance = steps(1, more=f"max-nondef-actions = {limit};")
    assert value(model(reward, fluents=fluents, instance=instance)) == expected


@pytest.mark.parametrize("section", ["action-preconditions", "state-action-constraints"])
def test_a_precondition_may_forbid_doing_nothing(section):
    assert value(model("-3 * flip", sections=f"{section} {{ on | flip; }};", instance=steps(4))) == -3


def test_a_few_legal_actions_are_found_among_very_many():
    fluents = "pour(jar, jar, jar, tint) : { action-fluent, bool, default = false };"
    every = "sum_{?a : jar, ?b : jar, ?c : jar, ?t : tint} pour(?a, ?b, ?c, ?t)"
    sections = f"action-preconditions {{ [{every}] <= 2; }};"
    assert value(model(f"{every} * SIZE(?a)", fluents=fluents, sections=sections)) == 8


@pytest.mark.parametrize(
    ("text", "place"),
    [
        (model("0", sections="action-preconditions { flip ^ on; };"), ":11:"),
        (model("on", sections="state-invariants { ~on; };", instance=steps(3)), ":11:"),
        (model("Bernoulli(0.5 + on)", instance=steps(3)), ":10:"),
        (model("Discrete(tint, @pale : 0.5, @dark : 0.4) == @pale"), ":10:"),
    ],
    ids=["no legal action", "broken invariant", "probability above one", "probabilities short of one"],
)
def test_a_fault_that_only_running_shows_has_its_line(text, place):
    with pytest.raises(InputError, match=place):
        value(text)
