"""Counting interchangeable objects keeps the optimum, and its policy acts on the right objects."""

import random
from dataclasses import replace

import pytest
from hypothesis import given

import factored_abs as fa
from factored_abs.model.build import Substitution
from factored_abs.model.expr import Variable
from factored_abs.reductions.passes.automorphisms import interchangeable
from factored_abs.reductions.passes.symmetry import count_objects
from factored_abs.solvers.exact import solve_exactly
from tests.models import problem_of, seeds
from tests.oracle.brute import Oracle


def plant(size, *, facts="", start="", extra="", busy="Bernoulli(0.3 + 0.4 * up(?m))", limit=1, horizon=2):
    return f"""domain plant {{
        types {{ machine : {{{", ".join(f"@m{i}" for i in range(size))}}}; }};
        pvariables {{
            WEAR(machine) : {{ non-fluent, real, default = 0.2 }};
            FEEDS(machine, machine) : {{ non-fluent, bool, default = false }};
            up(machine) : {{ state-fluent, bool, default = false }};
            busy(machine) : {{ state-fluent, bool, default = false }};
            storm : {{ interm-fluent, bool }};
            fix(machine) : {{ action-fluent, bool, default = false }};
        }};
        cpfs {{
            storm = Bernoulli(0.25);
            up'(?m) = if (fix(?m)) then Bernoulli(0.9)
                else if (exists_{{?n : machine}} [FEEDS(?n, ?m) ^ ~up(?n)]) then Bernoulli(0.1) ^ ~storm
                else up(?m) ^ Bernoulli(1 - WEAR(?m) - 0.3 * busy(?m));
            busy'(?m) = {busy};
        }};
        reward = [sum_{{?m : machine}} 2 * up(?m) + (up(?m) ^ busy(?m)) - 0.3 * fix(?m)] {extra};
    }}
    instance one {{
        domain = plant; non-fluents {{ {facts} }}; init-state {{ {start} }};
        max-nondef-actions = {limit}; horizon = {horizon}; discount = 1.0;
    }}"""


@given(seeds)
def test_value_and_policy_are_optimal(tmp_path_factory, seed):
    rng = random.Random(seed)
    size = rng.choice([2, 2, 2, 3])
    machines = [f"@m{i}" for i in range(size)]
    clique = "".join(f"FEEDS({a}, {b});" for a in machines for b in machines if a != b)
    problem = problem_of(
        plant(
            size,
            facts=rng.choice(["", "", "WEAR(@m0) = 0.4;", "FEEDS(@m0, @m1);", clique]),
            start="".join(f"{f}({m});" for f in ("up", "busy") for m in machines if rng.random() < 0.5),
            extra=rng.choice(["", "", "+ up(@m0)", "+ up(argmax_{?m : machine} busy(?m))"]),
            busy=rng.choice(
                ["busy(?m)", "fix(?m)", "false", "Bernoulli(0.3 + 0.4 * up(?m))" if size < 3 else "up(?m)"]
            ),
            limit=rng.choice([1, 2]),
        ),
        starts=rng.choice([None, None, "up(@m1)"]),
    )
    oracle, solution = Oracle(problem.program), fa.solve(problem)
    assert solution.value == pytest.approx(oracle.value())
    solution.save(path := tmp_path_factory.mktemp("policy") / "policy.npz")
    policy = fa.load_policy(path, problem)

    def act(state, steps_left):
        try:
            return policy.action(state, steps_left)
        except fa.InputError:  # It cannot occur with this many steps left.
            return {}

    assert oracle.value(act) == pytest.approx(solution.value)


@pytest.mark.parametrize(
    "extra",
    [
        "+ sum_{?m : machine} switch (?m) { case @m0 : 3 * up(?m), default : 0 }",
        "+ 3 * up(Discrete(machine, @m0 : 0.9, @m1 : 0.1))",
    ],
)
def test_an_object_that_a_list_of_cases_names_is_not_counted(extra):
    problem = problem_of(plant(3, busy="false", extra=extra))
    assert fa.solve(problem).value == pytest.approx(Oracle(problem.program).value())


def test_forty_machines_make_forty_one_states():
    problem = problem_of(plant(40, busy="false", horizon=60))
    solution = solve_exactly(problem.model, most_states=100)
    assert (solution.states, len(solution.counted[0])) == (41, 40)
    result = fa.simulate(problem, solution.policy)
    assert result.mean == pytest.approx(solution.value, abs=5 * result.stderr)


def shop(cpfs, reward, *, size=3, facts="", start="", more="", types="", rules="", horizon=3):
    """Machines that are ``up`` or not, with a draw of their own and one that all share."""
    return f"""domain shop {{
        types {{ m : {{{", ".join(f"@m{i}" for i in range(size))}}}; {types} }};
        pvariables {{
            W(m) : {{ non-fluent, real, default = 0.1 }};
            LINK(m, m) : {{ non-fluent, bool, default = false }};
            up(m) : {{ state-fluent, bool, default = false }};
            luck(m) : {{ interm-fluent, bool }};
            storm : {{ interm-fluent, bool }};
            fix(m) : {{ action-fluent, bool, default = false }};
            {more}
        }};
        cpfs {{ storm = Bernoulli(0.5); luck(?m) = Bernoulli(0.5); {cpfs} }};
        reward = {reward}; {rules}
    }}
    instance one {{
        domain = shop; non-fluents {{ {facts} }}; init-state {{ {start} }};
        max-nondef-actions = 1; horizon = {horizon}; discount = 1.0;
    }}"""


REPAIR, TOTAL = "up'(?m) = up(?m) | fix(?m);", "[sum_{?m : m} up(?m)]"


def orbits(text):
    return [list(members) for members in interchangeable(problem_of(text).model)]


def assert_optimal(text):
    problem = problem_of(text)
    oracle, solution = Oracle(problem.program), fa.solve(problem)
    assert solution.value == pytest.approx(oracle.value())

    def act(state, steps_left):
        try:
            return solution.policy.action(state, steps_left)
        except fa.InputError:  # It cannot occur with this many steps left.
            return {}

    assert oracle.value(act) == pytest.approx(solution.value)
    return solution


@pytest.mark.parametrize("best", ["@m0", "@m1"])
def test_objects_that_differ_only_in_the_range_of_an_integer(best):
    grade = "grade'(?m) = (if (grade(?m) >= 5) then 5 else 0) + luck(?m);"
    reward = "sum_{?m : m} [up(?m) * (if (grade(?m) >= 5) then 10 else 1)]"
    more = "grade(m) : { state-fluent, int, default = 0 };"
    assert (
        assert_optimal(shop(REPAIR + grade, reward, size=2, more=more, start=f"grade({best}) = 5;")).value
        == 21
    )


@pytest.mark.parametrize("best", ["@m0", "@m1"])
def test_two_types_with_the_same_names(best):
    text = shop(
        REPAIR, "sum_{?m : m} W(?m) * up(?m)", size=2, types="n : {@m0, @m1};", facts=f"W({best}) = 1;"
    )
    assert assert_optimal(text).value == pytest.approx(2.1)


@given(seeds)
def test_random_shops_are_solved_optimally(seed):
    rng = random.Random(seed)
    pick, machines = rng.choice, ["@m0", "@m1", "@m2"]
    coins = ["luck(?m)", "storm", "Bernoulli(0.5)", "(exists_{?n : m} LINK(?m, ?n) ^ luck(?n))", "~up(?m)"]
    coins += ["(if (?m == @m0) then storm else luck(?m))", "Bernoulli(0.2 + sum_{?n : m} W(?n) * up(?n))"]
    bonuses = [
        "0",
        "4 * forall_{?m : m} up(?m)",
        "max_{?m : m} W(?m) * up(?m)",
        "sum_{?m : m} luck(?m) ^ up'(?m)",
    ]
    bonuses += ["5 * ([sum_{?m : m} 0.1 + W(?m) * up(?m)] > 0.4)", "3 * (storm ^ up'(@m1))"]
    assert_optimal(
        shop(
            f"up'(?m) = (fix(?m) ^ {pick(coins)}) | (up(?m) ^ {pick(coins)});",
            f"{TOTAL} + [{pick(bonuses)}]",
            facts=pick(["", "", "W(@m2) = 0.3;", "LINK(@m0, @m1); LINK(@m1, @m2); LINK(@m2, @m0);"]),
            start="".join(f"up({m});" for m in machines if rng.random() < 0.5),
            rules=pick(
                [
                    "",
                    "",
                    "termination { up(@m2); };",
                    "action-preconditions { forall_{?m : m} fix(?m) => ~up(?m); };",
                ]
            ),
            horizon=2,
        )
    )


EVERY, SOME = [["@m0", "@m1", "@m2"]], [["@m1", "@m2"]]


@pytest.mark.parametrize(
    ("following", "bonus", "expected"),
    [
        ("fix(?m) ^ storm", "0", EVERY),
        ("fix(?m) ^ luck(?m)", "sum_{?m : m} luck(?m) ^ up(?m)", EVERY),
        ("fix(?m) ^ luck(?m)", "luck(@m0)", SOME),
        ("fix(?m) ^ (if (?m == @m0) then luck(?m) else storm)", "0", SOME),
        ("fix(?m)", "max_{?m : m} 0.3 * up(?m)", EVERY),
        ("fix(?m)", "sum_{?m : m} 0.1 + 0.7 * up(?m)", EVERY),
        ("fix(?m)", "[sum_{?m : m} 0.1 * up(?m)] > 0.2", EVERY),
        ("fix(?m)", "[sum_{?m : m} 0.25 + 0.5 * up(?m)] > 1", EVERY),
        ("fix(?m)", "[sum_{?m : m} if (up(?m)) then 0.1 else 0.4] > 0.6", []),
    ],
)
def test_shared_draws_and_rounding_decide_what_is_interchangeable(following, bonus, expected):
    assert orbits(shop(f"up'(?m) = {following};", f"{TOTAL} + [{bonus}]")) == expected


def test_actions_must_have_the_same_default_and_range():
    model = problem_of(shop(REPAIR, TOTAL)).model
    first = model.actions[0]
    other = Variable(first.fluent, first.arguments, role=first.role, default=1)
    changed = replace(model.rewrite(Substitution({first: other})), actions=(other, *model.actions[1:]))
    assert [list(members) for members in interchangeable(changed)] == SOME


def test_a_pruned_model_is_counted_too():
    pruned = fa.analyze(problem_of(plant(4, busy="false"))).model
    assert [len(v.type.labels) for v in count_objects(pruned).model.variables] == [5]


def test_five_hundred_machines_in_two_kinds():
    facts = "".join(f"W(@m{i}) = 0.5;" for i in range(0, 500, 2))
    text = shop("up'(?m) = fix(?m) | (up(?m) ^ storm);", "sum_{?m : m} W(?m) * up(?m)", size=500, facts=facts)
    assert [len(names) for names in orbits(text)] == [250, 250]
