import pytest
from hypothesis import given

from factored_abs.frontends.rddl.lifted import lifted_verdicts
from tests.model.small import domain_text, model_text, objects
from tests.models import program_of, random_problem, seeds
from tests.oracle.brute import Oracle

FLUENTS = "fact real W(cell); state bool rain; state bool wet(cell); interm bool soaks(cell); action bool go"
CPFS = "rain' = Bernoulli(0.5); soaks(?c) = rain ^ go; wet'(?c) = wet(?c) | soaks(?c);"
PAID = "sum_{?c : cell} [W(?c) * wet(?c)]"


def verdicts(text, **overrides):
    return {verdict.name: verdict for verdict in lifted_verdicts(program_of(text, **overrides))}


def relevant(text, **overrides):
    return [name for name, verdict in verdicts(text, **overrides).items() if verdict.relevant]


def test_a_kept_fluent_has_a_path_and_a_dropped_one_its_readers():
    kept = verdicts(domain_text(FLUENTS, CPFS, PAID, "cell : object;"))["rain"]
    assert (kept.reason, kept.groundings) == ("it may matter: rain -> soaks -> wet -> the reward", None)
    dropped = verdicts(domain_text(FLUENTS, CPFS, "go", "cell : object;"))["rain"]
    assert not dropped.relevant
    assert dropped.reason.endswith(": soaks")


@pytest.mark.parametrize(
    ("reward", "rules", "expected"),
    [
        ("rain + 0 * sum_{?c : cell} wet(?c)", "", ["rain"]),
        ("sum_{?c : cell} [if (wet(?c)) then W(?c) else W(?c)]", "", []),
        ("sum_{?c : cell, ?d : cell} [if (rain) then W(?c) else W(?d)]", "", ["rain"]),
        ("if (rain) then [sum_{?c : cell} 1] else 1", "", ["rain"]),
        ("sum_{?c : cell} [rain | wet(?c) ^ ~wet(?c)]", "", ["rain"]),
        ("sum_{?c : cell, ?d : cell} [wet(?c) ^ ~wet(?d)]", "", ["rain", "wet"]),
        ("if (rain) then Bernoulli(0.3) else Bernoulli(0.3)", "", []),
        ("0", "action-preconditions { go => rain; };", ["rain"]),
        ("0", "termination { forall_{?c : cell} wet(?c); };", ["rain", "wet"]),
    ],
)
def test_what_matters_in_some_instance(reward, rules, expected):
    assert relevant(domain_text(FLUENTS, CPFS, reward, "cell : object;", rules)) == expected


def test_what_feeds_an_observation_is_kept():
    assert relevant(domain_text("state bool rain; observ bool seen", "rain' = ~rain; seen = rain';")) == [
        "rain"
    ]


def test_a_fluent_that_never_changes_matters_only_with_several_starts():
    text = model_text("state bool goal", "goal' = KronDelta(goal);", "goal")
    assert (relevant(text), relevant(text, starts="true")) == ([], ["goal"])


def test_an_instance_too_large_to_ground_lends_its_uniform_non_fluents():
    text = model_text(FLUENTS, CPFS, PAID, "cell : object;", objects=objects("cell", 3))
    assert relevant(text) == []
    assert relevant(text, non_fluents=["W(c1)=1.0"]) == ["rain", "wet"]


@given(seeds)
def test_reachable_states_that_agree_on_the_kept_fluents_have_one_value(seed):
    program = random_problem(seed, states=16, actions=4).program
    oracle = Oracle(program)
    kept = {verdict.name for verdict in lifted_verdicts(program) if verdict.relevant}
    names = [name for name, (fluent, _) in oracle.variables.items() if fluent.name in kept]
    first = {}
    for state, value in oracle.values().items():
        assert first.setdefault(state.only(names), value) == pytest.approx(value)
