import itertools
from dataclasses import replace
from random import Random

import pytest
from hypothesis import given

from factored_abs.errors import InputError
from factored_abs.frontends.rddl.grounding import operators
from factored_abs.model import build, functions
from factored_abs.model.expr import INT, Variable
from factored_abs.model.mdp import Rule
from factored_abs.model.static import ranges
from factored_abs.model.static.narrowing import Evaluation, narrow
from tests.model.small import model_text, objects
from tests.models import problem_of, random_problem, seeds
from tests.oracle.brute import Oracle

X, Y, FLAG = Variable("x", type=INT), Variable("y", type=INT), Variable("flag")
each_method = pytest.mark.parametrize(
    "limits",
    [{}, {"_MAX_SINGLE_VALUES": 0}, {"_NODES_FOR_A_MODEL": -(10**9)}],
    ids=["values", "pieces", "together"],
)


def number(rng, depth, real=True):
    if depth == 0:
        return rng.choice([X, X, Y, FLAG, build.constant(rng.randint(-3, 3))])
    left, right = number(rng, depth - 1, real), number(rng, rng.randrange(depth), real)
    scale = build.constant(rng.choice([-3, -0.1, 0.7, 2] if real else [-3, 2]))
    return rng.choice(
        [
            build.add((left, right)),
            build.subtract(left, right),
            build.multiply((left, right)),
            build.multiply((scale, left)),
            build.divide(left, scale) if real else left,
            build.call(rng.choice(["min", "max"]), (left, right)),
            build.call(rng.choice(["abs", "floor", "round", "sgn"]), (left,)),
            build.call(
                rng.choice(["mod", "div"]), (build.call("floor", [left]), build.constant(rng.choice([-2, 3])))
            ),
            build.if_else(condition(rng, depth - 1), left, right),
        ]
    )


def condition(rng, depth):
    if depth == 0 or rng.random() < 0.5:
        compare = operators.BINARY[rng.choice(["==", "~=", "<", "<=", ">", ">="])]
        return compare(number(rng, depth), number(rng, 0))
    parts = [condition(rng, depth - 1), rng.choice([FLAG, condition(rng, depth - 1)])]
    return rng.choice([build.all_of(parts), build.any_of(parts), build.negate(build.all_of(parts))])


def box_and_points(rng):
    box = {variable: tuple(sorted(rng.choices(range(-4, 5), k=2))) for variable in (X, Y)}
    rows = itertools.product(*(range(low, high + 1) for low, high in box.values()), range(2))
    return box, [dict(zip((X, Y, FLAG), row, strict=True)) for row in rows]


@given(seeds)
def test_an_interval_holds_every_value(seed):
    rng = Random(seed)
    (box, points), node = box_and_points(rng), number(rng, 3)
    for known in (box, {X: box[X]}):
        low, high = Evaluation(known, node).bounds(node)
        assert all(low <= build.evaluate(node, point) <= high for point in points)


@given(seeds)
def test_narrowing_loses_no_solution(seed):
    rng = Random(seed)
    (box, points), wanted = box_and_points(rng), condition(rng, 3)
    solutions = [point for point in points if build.evaluate(wanted, point)]
    for known in (box, {X: box[X]}):
        inner = narrow(known, wanted)
        assert all(low <= point[v] <= high for point in solutions for v, (low, high) in inner.items())


@pytest.mark.parametrize("name", sorted(functions._WITHOUT_NUMPY))
def test_functions_agree_with_and_without_numpy(name):
    vectorised = functions.on_arrays()[name]
    for arguments in itertools.product([-7.0, -2.5, 0.5, 2.0, 3.5], repeat=vectorised.nin):
        if arguments[0] > 0 or name not in ("pow", "sqrt"):
            assert functions.evaluate(name, *arguments) == pytest.approx(vectorised(*arguments))


@given(seeds)
def test_ranges_hold_what_is_reachable(seed):
    problem = random_problem(seed, states=12, actions=6)
    oracle, found = Oracle(problem.program), problem.model.ranges
    for state in oracle.reachable:
        for values in (state, *oracle.actions(state)):
            assert all(values[v.name] in range for v, range in found.items() if v.name in values)


@given(seeds)
@each_method
def test_ranges_of_two_coupled_counters_are_closed(limits, seed):
    rng = Random(seed)
    model = problem_of(model_text("state int x; state int y; action bool flag", "x' = x; y' = y;")).model
    (x, y), (flag,) = model.variables, model.actions
    rename = build.Substitution({X: x, Y: y, FLAG: flag})
    transitions = {
        v: rename(
            build.if_else(condition(rng, 1), number(rng, 2, real=False), build.add((v, number(rng, 0))))
        )
        for v in (x, y)
    }
    guard = rename(build.any_of((FLAG, condition(rng, 1))))
    with pytest.MonkeyPatch.context() as patch:
        for name, value in limits.items():
            patch.setattr(ranges, name, value)
        found = dict(ranges.Ranges(replace(model, transitions=transitions, preconditions=(Rule(guard),))))
    for _ in range(10):
        state = {x: 0, y: 0}
        for _ in range(12):
            values = state | {flag: 0}
            values[flag] = rng.randrange(2) or not build.evaluate(guard, values)
            state = {v: build.evaluate(node, values) for v, node in transitions.items()}
            if max(map(abs, state.values())) > 10**6:
                break
            assert all(state[v] in range for v, range in found.items())


@pytest.mark.parametrize(
    ("update", "rules", "expected"),
    [
        ("n + up", "", None),
        ("min[n + up, 7]", "", range(8)),
        ("if (up ^ n < 1000000) then n + 1 else n", "", range(1_000_001)),
        ("if (up) then mod[n + 1, 5000] else n", "", range(5000)),
        ("if (up) then max[n - 2, -900] else n", "", range(-900, 1)),
        ("n + up", "action-preconditions { up => n < 3; };", range(4)),
        ("n + up", "termination { n >= 4000; };", range(4001)),
        ("n + 2 * up", "state-invariants { n <= 4; };", range(7)),
    ],
)
def test_the_range_of_a_counter(update, rules, expected):
    model = problem_of(model_text("state int n; action bool up", f"n' = {update};", rules=rules)).model
    assert model.values_of(*model.variables) == expected


def test_a_stock_bounds_the_actions_that_bound_it():
    rules = "action-preconditions { buy >= 0; sell >= 0; sell <= stock; stock + buy <= 9; };"
    text = model_text(
        "state int stock; action int buy; action int sell", "stock' = stock + buy - sell;", rules=rules
    )
    assert list(problem_of(text).model.ranges.values()) == [range(10)] * 3


def test_many_counters_under_one_rule_are_bounded_together():
    rules = "action-preconditions { (sum_{?c : cell} [n(?c) + up(?c)]) <= 50; };"
    text = model_text(
        "state int n(cell); action bool up(cell)",
        "n'(?c) = min[n(?c) + up(?c), 20];",
        "0",
        "cell : object;",
        rules,
        objects("cell", 300),
    )
    assert list(problem_of(text).model.ranges.values()) == [range(21)] * 300


COUNTER = model_text(
    "state int n; state bool on", "n' = n + 1; on' = on;", rules="state-invariants { n >= 0; };"
)


def test_starts_are_bounded_by_their_condition_and_the_invariants():
    model = problem_of(COUNTER, starts="on ^ 2 * n < 7").model
    n, on = model.variables
    assert (model.starts.fixed, model.starts.ranges, dict(model.ranges)) == ({on: 1}, {n: range(4)}, {})


@pytest.mark.parametrize(("starts", "words"), [("on", "'n' unbounded"), ("n < 0", "no legal state")])
def test_starts_that_cannot_be_listed_are_refused_where_they_stand(starts, words):
    with pytest.raises(InputError, match=f":1:.*{words}"):
        _ = problem_of(COUNTER, starts=starts).model
