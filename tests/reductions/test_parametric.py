import itertools
import re
from random import Random

import pytest
from hypothesis import given

from factored_abs.frontends.rddl.grounding.grounder import Grounder
from factored_abs.reductions.parametric.conditions import Conditional, conditions
from tests.model.small import model_text
from tests.models import corpus_problem, program_of, seeds
from tests.oracle.brute import Assignment, Oracle

FLUENTS = (
    "fact real A 0.5; fact real B 0.25; fact bool ON true; state bool rain; state bool wet; action bool go"
)


def weather(wet, reward="wet - 0.1 * go", rain="Bernoulli(0.5)", more=("", ""), **others):
    return model_text(FLUENTS + more[0], f"rain' = {rain}; wet' = {wet}; {more[1]}", reward, **others)


def condition_of(text, variable="rain"):
    found = conditions(Grounder(program_of(text), ["A", "B", "ON"]).model)
    return {each.variable: each.condition for each in found}.get(variable)


@pytest.mark.parametrize(
    ("wet", "expected"),
    [
        ("if (rain) then Bernoulli(A) else Bernoulli(B)", "A = B"),
        ("Bernoulli(if (rain) then A else 1 - B)", "A + B = 1"),
        ("go ^ Bernoulli(if (rain) then A else 1 - 0.7)", "A = 0.3"),
        ("Bernoulli(0.5 + A * B * rain)", "A = 0 or B = 0"),
        ("Bernoulli(0.5 + rain * (if (go) then A else B))", "A = 0 and B = 0"),
        ("if (ON) then rain else go", "ON = false"),
        ("go | (A > 0.5 ^ rain)", "A <= 0.5"),
        ("Bernoulli(if (ON ^ rain) then A else B)", "A = B or ON = false"),
        ("Bernoulli(exp[-A * rain])", "exp[-A] = 1"),
        ("Normal(A * rain, 1) > 0", "A = 0"),
        ("go", "true"),
        ("rain", None),
        ("rain ~= Bernoulli(A)", "A = 0.5"),
    ],
)
def test_when_rain_is_irrelevant(wet, expected):
    assert condition_of(weather(wet)) == expected


def test_terms_of_the_reward_may_cancel():
    assert condition_of(weather("go", reward="A * rain + wet - B * rain")) == "A = B"


def test_a_variable_drops_out_with_what_it_feeds():
    text = weather("Bernoulli(0.5 + A * rain)", reward="B * wet")
    assert condition_of(text) == "A = 0 or B = 0"
    assert condition_of(text, "wet") == "B = 0"


def test_a_variable_drops_out_if_it_cannot_leave_its_start():
    assert condition_of(weather("rain", rain="rain | Bernoulli(A)")) == "A = 0"


def test_equal_marginals_do_not_hide_a_correlation():
    more = ("; interm bool coin; state bool copy", "coin = Bernoulli(A); copy' = coin;")
    assert condition_of(weather("if (rain) then coin else Bernoulli(B)", "wet ^ copy", more=more)) is None


def test_what_a_rule_or_an_observation_reads_is_kept():
    assert condition_of(weather("go", rules="termination { rain ^ ON; };")) == "ON = false"
    assert condition_of(weather("go", more=("; observ bool seen", "seen = rain';"), rain="~rain")) is None


def test_a_real_variable_is_an_unknown_of_the_polynomial():
    text = weather("go", "(A - 2 * B) * heat * heat", more=("; state real heat", "heat' = Normal(heat, 1);"))
    assert conditions(Grounder(program_of(text), ["A", "B"]).model)[-1] == Conditional(
        "heat", "A = 2*B", holds_here=True
    )


def test_a_public_model():
    program = corpus_problem("competitions/IPPC2011/CooperativeRecon/MDP").program
    found = conditions(Grounder(program, ["DETECT_PROB", "DETECT_PROB_DAMAGED"]).model)
    assert Conditional("damaged(w1)", "DETECT_PROB = DETECT_PROB_DAMAGED", holds_here=False) in found


def probability(rng, depth):
    if depth == 0:
        return rng.choice(["A", "A", "B", "0.5", "(1 - A)", "A * B", "(A + B) / 2"])
    test = rng.choice(["rain", "rain", "wet", "go", "ON", "coin", "A > B", "rain ^ ON"])
    return f"[if ({test}) then {probability(rng, depth - 1)} else {probability(rng, rng.randrange(depth))}]"


@given(seeds)
def test_where_a_condition_holds_the_value_ignores_the_variable(seed):
    rng = Random(seed)
    more = ("; interm bool coin", f"coin = Bernoulli({probability(rng, 1).replace('coin', 'rain')});")
    wet, reward = f"Bernoulli({probability(rng, 2)})", f"{probability(rng, 1)} * (wet' + coin) - 0.1 * go"
    text = weather(wet, reward, "Bernoulli(0.25 + 0.5 * rain)", more, horizon=3)
    condition = condition_of(text) or "false"
    python = re.sub(r"(?<![<>~])=", "==", condition).replace(",", "")
    points = [
        dict(zip(["A", "B", "ON"], row, strict=True))
        for row in itertools.product([0.0, 0.5, 1.0], [0.0, 0.5, 1.0], [0, 1])
    ]
    holding = [point for point in points if eval(python, {"true": 1, "false": 0}, point)]
    for point in rng.sample(holding, min(3, len(holding))):
        settings = [f"A={point['A']}", f"B={point['B']}", f"ON={'true' if point['ON'] else 'false'}"]
        oracle = Oracle(program_of(text, non_fluents=settings))
        values = oracle.values(roots=oracle.legal_states)
        assert all(values[s] == pytest.approx(values[Assignment(s | {"rain": False})]) for s in values)
