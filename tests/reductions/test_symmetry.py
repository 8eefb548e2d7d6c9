"""Counting interchangeable objects keeps the optimum, and its policy acts on the right objects."""

import random

import pytest
from hypothesis import given

import factored_abs as fa
from factored_abs.solvers.solution import solve_exactly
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
