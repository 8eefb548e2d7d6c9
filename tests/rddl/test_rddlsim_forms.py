"""Forms of RDDL that rddlsim runs and pyRDDLGym refuses."""

import json
import random

import pytest
from click.testing import CliRunner

import factored_abs as fa
from factored_abs.cli import cli
from factored_abs.frontends.rddl.lifted import lifted_verdicts
from tests.models import problem_of, program_of
from tests.oracle.brute import Oracle
from tests.rddl.shop import DOMAIN, INSTANCE, NON_FLUENTS, SHOP, changed, errors, read

FARM = """\
domain farm {
    types { kid : goat; beast : object; goat : beast; hen : beast; grade : {@1..@3}; };
    objects { goat : {nan}; };
    pvariables {
        WORTH(beast) : { non-fluent, real, default = 0 };
        LIKES(beast, beast) : { non-fluent, bool, default = false };
        MOTHER(kid) : { non-fluent, goat, default = nan };
        fed(beast) : { state-fluent, bool, default = false };
        leader : { state-fluent, beast, default = ada };
        pet : { state-fluent, goat, default = tot };
        mark : { state-fluent, grade, default = @1 };
        feed(beast) : { action-fluent, bool, default = false };
    };
    cdfs {
        fed'(?b) = fed(?b) | feed(?b);
        leader' = if (fed(pet)) then pet else if (feed(ada)) then ada else leader;
        pet' = if (fed(leader)) then argmax_{?g : goat} [WORTH(?g)] else pet;
        mark' = mark;
    };
    reward = REWARD;
}
instance spring {
    domain = farm;
    objects { hen : {ada}; kid : {tot}; goat : {bill, nan}; beast : {ox}; };
    non-fluents {
        WORTH(ox) = 1; WORTH(nan) = 2; WORTH(bill) = 4; WORTH(tot) = 3; WORTH(ada) = 16;
        LIKES(tot, ada); LIKES(ada, bill); LIKES(bill, bill); LIKES(ox, tot);
    };
    init-state { fed(bill); };
    max-nondef-actions = 1;
    horizon = 3;
    discount = 1.0;
}
"""


def farm(reward):
    return changed("REWARD", reward, FARM)


def test_a_type_holds_its_own_objects_and_then_those_of_its_subtypes():
    assert program_of(farm("0")).types == {
        "kid": ("tot",),
        "beast": ("ox", "nan", "ada", "tot", "bill"),
        "goat": ("nan", "bill", "tot"),
        "hen": ("ada",),
        "grade": ("@1", "@2", "@3"),
    }


@pytest.mark.parametrize(
    ("reward", "value"),
    [
        ("sum_{?b : beast} WORTH(?b)", 26),
        ("sum_{?g : goat} WORTH(?g)", 9),
        ("sum_{?k : kid} [WORTH(?k) * WORTH(MOTHER(?k))]", 6),
        ("sum_{?g : goat, ?h : hen} [LIKES(?h, ?g) * WORTH(?g)]", 4),
        ("sum_{?g : goat, ?b : beast} [(?g == ?b) * WORTH(?b)]", 9),
        ("sum_{?g : goat, ?h : hen} [?g ~= ?h]", 3),
        ("sum_{?g : goat} [?g == $ada]", 0),
        ("WORTH(pet) + WORTH(leader) + (pet == leader)", 19),
        ("sum_{?h : hen} [(if (fed(ox)) then pet else ?h) == leader]", 1),
        ("switch (leader) { case ada : 5, default : 0 }", 5),
        ("sum_{?b : beast} [WORTH(?b) * sum_{?b : kid} [WORTH(?b)]]", 78),
        ("sum_{?b : beast} [[exists_{?b : beast} LIKES(?b, ?b)] * WORTH(?b)]", 26),
        ("sum_{?b : goat} [sum_{?b : grade} ?b] * WORTH(?b)", 54),
        ("exists_{?b : beast} [fed(?b)] ^ exists_{?b : beast} [~fed(?b)]", 1),
        ("10 * mark + (mark == 1) + (mark >= 2)", 11),
        ("Discrete(grade, @1 : 0.25, @3 : otherwise) + 0", 2.5),
        ("Discrete(grade, @1 : 0.9, @2 : 0.1, @3 : otherwise) == @1", 0.9),
    ],
)
def test_the_first_reward(reward, value):
    assert fa.solve(problem_of(farm(reward), horizon=1)).value == pytest.approx(value)


def random_number(rng, scope, depth):
    """An expression whose aggregates reuse two parameter names, over types of every level."""

    def beast():
        return rng.choice([*scope, *scope, *scope, "pet", "leader", "$tot", "MOTHER(tot)"])

    def condition(depth):
        if depth and rng.random() < 0.4:
            operator, body = rng.choice([("exists", "{} ^ {}"), ("forall", "{} => {}")])
            return aggregate(operator, lambda: body.format(condition(0), condition(depth - 1)))
        form = rng.choice(["LIKES({}, {})", "LIKES({}, {})", "({} == {})", "fed({})", "~fed({})"])
        return form.format(beast(), beast())

    def aggregate(operator, body):
        scope.append(rng.choice(["?x", "?y"]))
        text = f"[{operator}_{{{scope[-1]} : {rng.choice(['beast', 'goat', 'kid', 'hen'])}}} [{body()}]]"
        scope.pop()
        return text

    if not depth:
        return f"WORTH({beast()})"
    inner = lambda: f"{condition(depth - 1)} * {random_number(rng, scope, depth - 1)}"  # noqa: E731
    return f"({aggregate(rng.choice(['sum', 'sum', 'max']), inner)} + {random_number(rng, scope, 0)})"


@pytest.mark.parametrize("seed", range(20))
def test_subtypes_and_shadowing_agree_with_brute_force(seed):
    problem = problem_of(farm(random_number(random.Random(seed), [], 3)), horizon=2)
    oracle = Oracle(problem.program)
    [start] = oracle.starts

    successors = {after for action in oracle.actions(start) for after in oracle.successors(start, action)}
    expected = oracle.reward(start, {}) + max(oracle.reward(after, {}) for after in successors)
    assert fa.solve(problem).value == pytest.approx(expected)


def test_objects_of_different_subtypes_are_not_interchangeable():
    text = """domain d {
        types { beast : object; goat : beast; hen : beast; };
        pvariables {
            fed(beast) : { state-fluent, bool, default = false };
            feed(beast) : { action-fluent, bool, default = false };
        };
        cpfs { fed'(?b) = fed(?b) | feed(?b); };
        reward = [sum_{?b : beast} fed(?b)] + [sum_{?h : hen} 10 * fed(?h)];
    }
    instance i {
        domain = d; objects { goat : {a, b}; hen : {c, d}; };
        max-nondef-actions = 1; horizon = 4; discount = 1.0;
    }"""
    assert fa.solve(problem_of(text)).value == pytest.approx(11 + 22 + 23)


def test_a_task_takes_objects_of_a_subtype():
    tasks = """hierarchy h {
        domain = farm;
        task root { subtasks = { tend(*), tend(pet) }; terminates = forall_{?g : goat} fed(?g); };
        task tend(?g : goat) { subtasks = { feed(?g) }; terminates = fed(?g); };
    }"""
    problem = problem_of(farm("-sum_{?g : goat} [WORTH(?g) * ~fed(?g)]") + tasks)
    assert fa.solve(problem, method="maxq").value == pytest.approx(-5 - 2)


def test_a_supertype_does_not_narrow():
    (error,) = errors(farm("WORTH(MOTHER(pet))"))
    assert "must be kid, but 'pet' is goat" in error.message


def test_a_subtype_without_objects_is_empty():
    text = changed("hen : beast;", "hen : beast; pig : beast;", farm("1 + [sum_{?p : pig} WORTH(?p)]"))
    problem = problem_of(text, horizon=1)
    assert fa.solve(problem).value == 1
    assert "no objects of type 'pig'" in problem.program.warnings[0].message


@pytest.mark.parametrize(
    ("reward", "relevant"),
    [
        ("sum_{?k : kid} fed(?k)", {"fed"}),
        ("pet == $nan", {"fed", "leader", "pet"}),
        ("switch (leader) { case $nan : 1, default : 0 }", {"fed", "leader", "pet"}),
        ("WORTH(Discrete(goat, nan : fed(nan), bill : otherwise))", {"fed"}),
    ],
)
def test_a_domain_alone_may_name_objects(reward, relevant):
    verdicts = lifted_verdicts(program_of(farm(reward).partition("instance")[0]))
    assert {verdict.name for verdict in verdicts if verdict.relevant} == relevant


def test_terminate_when_ends_a_run_without_a_horizon():
    text = changed("horizon = 3", "horizon = terminate-when (forall_{?g : goat} fed(?g))", farm("-1"))
    assert program_of(text).horizon is None
    assert fa.solve(problem_of(text)).value == pytest.approx(-2)


def test_an_observation_of_the_present_state_keeps_it_relevant():
    text = changed("bell = open'", "bell = crate == @large")
    assert "crate" in {verdict.name for verdict in lifted_verdicts(program_of(text)) if verdict.relevant}
    assert "crate" in {
        v["name"] for v in json.loads(fa.analyze(problem_of(text)).to_json())["variables"] if v["relevant"]
    }


MALL = changed("PRICE(top) = 2", "PRICE(top) = 7", changed("corner", "mall", NON_FLUENTS))
TUESDAY = changed("corner", "mall", changed("monday", "tuesday", INSTANCE))


@pytest.mark.parametrize(("name", "price"), [("monday", 2), ("tuesday", 7)])
def test_an_instance_is_chosen_with_its_non_fluents(name, price):
    program = fa.load(text=SHOP + MALL + TUESDAY, instance=name).program
    assert (program.instance, program.facts["PRICE"]) == (name, {("top",): price})


def test_an_instance_does_not_get_the_non_fluents_of_another():
    second = (
        "instance bare { domain = farm; objects { hen : {ada}; kid : {tot}; }; horizon = 1; discount = 1; }"
    )
    facts = "non-fluents rich { domain = farm; non-fluents { WORTH(nan) = 2; }; }"
    text = changed("init-state", "non-fluents = rich; init-state", farm("0")) + facts + second
    assert read(text, instance="bare").facts == {}
    (error,) = errors(SHOP + TUESDAY, instance="tuesday")
    assert "non-fluents 'mall' was not given" in error.message


@pytest.mark.parametrize(
    ("text", "phrase"),
    [(SHOP + MALL + TUESDAY, "monday, tuesday"), (DOMAIN, "add the file")],
    ids=["", "alone"],
)
def test_an_unknown_instance_is_refused(text, phrase):
    (error,) = errors(text, instance="friday")
    assert phrase in error.message


def test_the_command_line_names_and_takes_the_option(tmp_path):
    path = tmp_path / "week.rddl"
    path.write_text(SHOP + MALL + TUESDAY)
    refused = CliRunner().invoke(cli, ["check", str(path)])
    assert refused.exit_code == 2
    assert "monday, tuesday; choose one with --instance" in refused.stderr
    chosen = CliRunner().invoke(cli, ["check", str(path), "--instance", "tuesday", "--json"])
    assert json.loads(chosen.stdout)["instance"] == "tuesday"
