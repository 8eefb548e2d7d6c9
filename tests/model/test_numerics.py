"""Rounding, large integers and invalid probabilities: the right value or a located error, pruned or not."""

import math
import pickle

import pytest

import factored_abs as fa
from factored_abs.model import build
from factored_abs.model.expr import INT, Variable
from factored_abs.model.static.narrowing import narrow
from factored_abs.model.static.polarity import harmless_actions
from factored_abs.model.static.residue import without_residue
from factored_abs.projection.relaxation import Relaxation
from tests.models import problem_of

both = pytest.mark.parametrize("prune", [True, False])


def model(reward, x="x", y="y", n="n", start=0, rules="", horizon=3):
    """The next values of x, y and n are on lines 7 to 9, the reward on line 10 and the rules on line 11."""
    text = f"""domain d {{ types {{ t : {{@a, @b, @c}}; o : object; }};
      pvariables {{ x : {{ state-fluent, bool, default = true }};
        y : {{ state-fluent, bool, default = false }}; n : {{ state-fluent, int, default = {start} }};
        a : {{ action-fluent, bool, default = false }}; b : {{ action-fluent, bool, default = false }};
      }};
      cpfs {{
        x' = {x};
        y' = {y};
        n' = {n}; }};
      reward = {reward};
      {rules} }}
    non-fluents f {{ domain = d; objects {{ o : {{{", ".join(f"o{i}" for i in range(100))}}}; }}; }}
    instance i {{ domain = d; non-fluents = f; horizon = 3; discount = 1.0; }}
    hierarchy h {{ domain = d; task root {{ subtasks = {{ a, b }}; terminates = n > 0; }}; }}"""
    return problem_of(text, horizon=horizon)


def endless(reward, x="x"):
    return model(f"if (a) then -100 else {reward}", x, y="a", rules="termination { y; };", horizon=math.inf)


def exported(problem, folder):
    fa.export(problem, folder / "out.rddl")
    return fa.load(folder / "out.rddl")


def line_of(error):
    return error.value.diagnostics[0].position.line


@both
@pytest.mark.parametrize(
    "reward",
    [
        "0.3 - 0.1 - 0.2",
        "0.1 + 0.2 - 0.3",
        "0.3 - 3 * 0.1",
        "7 * (0.3 - (0.1 + 0.2)) / 3",
        "1 - [sum_{?o : o} 0.01]",
        "0.3 * x - 0.1 * x - 0.2 * x",
        "0.3 - 0.1 * x - (if (x) then 0.2 else 0.3)",
        "(1000000.7 - 1000000) * x - 0.7 * x",
        "min[0, 0.3 * x - 0.1 * x - 0.2 * x]",
        "(if (Bernoulli(0.1)) then -9 else 1) + (if (Bernoulli(0.8)) then -1 else 4)",
        "Bernoulli(0.3 + 0.4 * x) - 0.3 - 0.4 * x",
        "(if (x') then 0.7 else -0.3) * (x' | ~x')",
    ],
)
def test_a_reward_that_breaks_even_is_no_loss(reward, prune):
    assert fa.solve(endless(reward, x="Bernoulli(0.3)"), prune=prune).value == 0


@both
@pytest.mark.parametrize(
    "reward", ["-pow[0.5, 55]", "0.3 - 0.1 - 0.2 - 1e-30", "1e6 * x - 1e6 * x - 1e-20", "0.3 - 0.30000000001"]
)
def test_a_tiny_loss_counts(reward, prune):
    assert fa.solve(endless(reward), prune=prune).value == pytest.approx(-100)


@both
def test_a_tiny_gain_is_unbounded(prune):
    with pytest.raises(fa.InputError, match="unbounded"):
        fa.solve(endless("0.3 * x - 0.1 - 0.2 + 1e-30"), prune=prune)


def test_a_residue_survives_pickling_and_export(tmp_path):
    left = pickle.loads(pickle.dumps(build.add(map(build.constant, [0.3, -0.1, -0.2]))))
    assert (left.tag, without_residue(left).tag) == (0.3 - 0.1 - 0.2, 0)
    assert fa.solve(exported(endless("0.3 - 0.1 - 0.2"), tmp_path)).value == 0


@both
@pytest.mark.parametrize(
    ("draw", "probability"),
    [
        ("Bernoulli(pow[0.5, 50])", 2**-50),
        ("Bernoulli(pow[0.5, 55])", 2**-55),
        ("Bernoulli(pow[0.5, 55] * x)", 2**-55),
        ("~Bernoulli(1 - pow[0.5, 52])", 2**-52),
        ("Discrete(t, @a : pow[0.5, 60], @b : 1) == @a", 2**-60),
        ("Bernoulli(1 - 0.7 - 0.2 - 0.1)", 0),
        ("Bernoulli(x - 0.7 * x - 0.2 * x - 0.1 * x)", 0),
        ("~Bernoulli(0.7 + 0.2 + 0.1)", 0),
        ("~Bernoulli(0.7 * x + 0.2 + 0.1)", 0),
        ("Binomial(2, 0.7 + 0.2 + 0.1) < 2", 0),
    ],
)
def test_a_tiny_probability_counts_and_a_residue_does_not(draw, probability, prune):
    value = fa.solve(model("1e18 * y", y=draw, horizon=2), prune=prune).value
    assert value == pytest.approx(1e18 * probability, rel=1e-12)


@pytest.mark.parametrize(
    ("rule", "value"),
    [
        ("0.1 * x + 0.2 * a + 0.3 * b <= 0.6", 3),
        ("0.1 + 0.2 * a + 0.3 * b <= 0.6", 3),
        ("0.3 * a + 0.2 * x + 0.1 * b <= 0.6", 6),
        ("0.1 * a + 0.2 * b + 0.3 * x - 0.6 <= 0", 3),
        ("(0.1 * x) * (0.2 * a) * (0.3 * b) <= 0.006", 3),
        ("(0.1 * a) * (3 * b) * (10 * x) <= 3", 3),
        ("[sum_{?o : o} 0.01 * a] + b <= 2", 3),
    ],
)
def test_sums_and_products_round_as_written(rule, value, tmp_path):
    problem = model("a + b", rules=f"action-preconditions {{ {rule}; }};")
    assert fa.solve(problem).value == fa.solve(problem, prune=False).value == value
    assert fa.simulate(problem, fa.solve(problem).policy, episodes=2).mean == value
    assert fa.solve(exported(problem, tmp_path), prune=False).value == value


@both
def test_a_sum_with_draws_rounds_as_written(prune):
    problem = model("0.1 * x + 0.2 + 0.3 * Bernoulli(0.5) + 0.0 > 0.6")
    assert fa.solve(problem, prune=prune).value == 1.5


def test_a_guarded_sum_over_two_parameters_rounds_as_written():
    problem = problem_of("""domain d { types { s : {@p, @q}; t : {@a, @b}; };
      pvariables { W(s, t) : { non-fluent, real, default = 0 }; ON(t) : { non-fluent, bool, default = true };
        NEXT(t, t) : { non-fluent, bool, default = false }; x(t) : { state-fluent, bool, default = true };
        a : { action-fluent, bool, default = false }; };
      cpfs { x'(?t) = [sum_{?s : s, ?u : t} NEXT(?t, ?u) * W(?s, ?u)] <= 0.6; };
      reward = x'(@a); }
    non-fluents f { domain = d; non-fluents {
      NEXT(@a, @a); NEXT(@a, @b); W(@p, @a) = 0.2; W(@p, @b) = 0.3; W(@q, @a) = 0.1; }; }
    instance i { domain = d; non-fluents = f; horizon = 1; discount = 1.0; }""")
    assert fa.solve(problem).value == 1


@both
def test_huge_terms_that_cancel_are_not_regrouped(prune):
    problem = model("1e17 * x + 4 * a - 1e17 * (x | y) + b", y="~y")
    assert fa.solve(problem, prune=prune).value == 3
    problem = model("0.1 * x + (n * n - (n - 1) * (n + 1))", n="min[n + a, 90000002]", start=90000000)
    assert fa.solve(problem, prune=prune).value == pytest.approx(3.3, rel=1e-12)


@both
@pytest.mark.parametrize("changes", [0, 4, 1000])
@pytest.mark.parametrize(
    ("parts", "line"),
    [
        ({"reward": "mod[n * n, 2] == 1"}, 10),
        ({"reward": "n * n - (n - 1) * (n + 1)"}, 10),
        ({"reward": "n * n - (n - 1) * (n + 1) + 0.5 * y"}, 10),
        ({"reward": "fmod[n * n, 2]"}, 10),
        ({"reward": "n * n > (n - 1) * (n + 1)"}, 10),
        ({"reward": "y'", "y": "div[n * n * n, n * n] == n ^ n * n ~= n * n - 1"}, 8),
        ({"reward": "a", "rules": "action-preconditions { a * n * n ~= (n - 1) * (n + 1); };"}, 11),
        ({"reward": "1", "rules": "termination { n * n == (n - 1) * (n + 1); };"}, 11),
    ],
)
def test_large_integers_are_exact_or_an_error(parts, line, changes, prune):
    problem = model(**parts, start=100000001, n=f"min[n + 2, {100000001 + changes}]")

    def outcome(run):
        try:
            return run()
        except fa.InputError as error:
            return "2^53" in str(error), error.diagnostics[0].position.line

    is_tabulated = changes < 100 and line < 11
    expected = 3 if is_tabulated else (True, line)
    assert outcome(lambda: fa.solve(problem, prune=prune).value) in (3, expected)
    assert outcome(lambda: fa.simulate(problem, "noop", episodes=1).mean) == expected


@both
def test_a_large_product_that_is_not_met_or_only_rounded_is_no_error(prune):
    assert fa.solve(model("if (n < 9) then mod[n * n, 2] else 1", start=10**9), prune=prune).value == 3
    assert fa.solve(model("n * n / 1e18", start=10**9), prune=prune).value == 3


@both
@pytest.mark.parametrize(
    ("reward", "rules"),
    [
        ("n * n > 5", ""),
        ("(n * n + n - a) / 1e18", ""),
        ("1 + a", "action-preconditions { a * n * n <= 7; };"),
        ("1", "termination { n * n + 1 < n; };"),
        ("4 * (1e15 * x + 0.25 * x - 1e15 * (x | y))", ""),
    ],
)
def test_large_numbers_whose_last_digits_decide_nothing_are_no_error(reward, rules, prune):
    problem = model(reward, n="min[n + a, 1000000001]", start=10**9, rules=rules)
    solution = fa.solve(problem, prune=prune)
    assert solution.value == pytest.approx(3)
    assert fa.simulate(problem, solution.policy, episodes=2).mean == pytest.approx(3)


def test_constants_fold_exactly():
    assert fa.solve(model("mod[100000001 * 100000001, 2]"), prune=False).value == 3


INVALID = [
    "Bernoulli(1.5)",
    "Bernoulli(0.9 + 0.6 * x)",
    "a ^ Bernoulli(-0.5)",
    "Bernoulli(max[0, min[1, y / y]])",
    "Discrete(t, @a : 0.3) == @a",
    "Discrete(t, @a : 0.5, @b : 0.5 - 0.2 * x) == @a",
    "Bernoulli(0.5 + Bernoulli(0.5))",
    "Discrete(t, @a : y / (y + 0.5 * ~x), @b : 0.5 * ~x / (y + 0.5 * ~x)) == @a",
]
VERBS = {
    "solve": fa.solve,
    "unpruned": lambda problem: fa.solve(problem, prune=False),
    "pruned twice": lambda problem: fa.solve(fa.analyze(problem).model),
    "simulate": lambda problem: fa.simulate(problem, policy="random", episodes=50),
    "abstract": fa.abstract,
    "maxq": lambda problem: fa.solve(problem, method="maxq"),
    "bounds": lambda problem: fa.solve(problem, method="bounds"),
    "learn": lambda problem: fa.learn(problem, steps=500, runs=1),
}


@pytest.mark.parametrize("verb", VERBS)
@pytest.mark.parametrize("draw", INVALID)
def test_an_invalid_probability_is_an_error_though_nothing_reads_it(draw, verb):
    with pytest.raises(fa.InputError, match="probabilit") as error:
        VERBS[verb](model("-1 - a", y=draw, n="1"))
    assert line_of(error) == 8


@pytest.mark.parametrize("draw", [draw for draw in INVALID if not draw.startswith("a ^")])
def test_the_environment_refuses_an_invalid_probability(draw):
    environment = fa.environment(model("a", y=draw, horizon=100))
    environment.reset(seed=0)
    with pytest.raises(fa.InputError, match="probabilit"):
        [environment.step(environment.action_space.sample()) for _ in range(100)]


def test_narrowing_allows_for_the_rounding_of_a_large_term():
    x, n = Variable("x"), Variable("n", type=INT)
    total = build.add(build.multiply([build.constant(k), v]) for k, v in ((-1e9, x), (0.1, n)))
    for least in range(1, 20):
        box = narrow({n: (least, 30)}, build.less_equal(total, build.constant(0.1 * least)))
        assert box.get(x, (0, 1)) == (0, 1)


def test_an_invalid_draw_is_not_read_as_certain():
    verdict = fa.analyze(model("a", x="Bernoulli(0.9 + 0.6 * x)")).variables[0]
    assert verdict.relevant
    assert verdict.reason.startswith("a probability that may be invalid reads it; no action can change it")


@pytest.mark.parametrize(
    ("draw", "is_met"),
    [
        ("Bernoulli(1.5)", True),
        ("Discrete(t, @a : 0.3) == @a", True),
        ("if (a) then Bernoulli(1.5) else y", True),
        ("n == 2 ^ Bernoulli(1.5)", True),
        ("n == 3 ^ Bernoulli(1.5)", False),
        ("if (x) then y else Bernoulli(1.5)", False),
        ("(a ^ b) ^ Bernoulli(1.5)", False),
    ],
)
def test_check_finds_the_constant_ones_that_a_run_meets(draw, is_met):
    problem = model("a", y=draw, n="min[n + 1, 5]", rules="action-preconditions { a + b <= 1; };")
    for verb in (fa.check, fa.solve):
        if is_met:
            with pytest.raises(fa.InputError, match=r"1\.5|0\.3"):
                verb(problem)
        else:
            verb(problem)


@pytest.mark.parametrize(
    "draw", ["Bernoulli(if (n > 0) then 1 / n else 0)", "Bernoulli(1.5 - x)", "~x ^ Bernoulli(2.0)"]
)
def test_a_draw_that_is_proved_valid_keeps_nothing(draw):
    assert not fa.analyze(model("a", y=draw, n="min[n + 1, 5]")).model.variables


def test_check_refuses_a_start_that_breaks_an_invariant():
    with pytest.raises(fa.InputError, match="invariant") as error:
        fa.check(model("a", rules="state-invariants { ~x; };"))
    assert line_of(error) == 11


def test_an_invalid_constant_in_an_intermediate_that_nothing_reads():
    with pytest.raises(fa.InputError, match=r"1\.2"):
        fa.solve(
            problem_of("""domain d { pvariables { c : { interm-fluent, bool };
              a : { action-fluent, bool, default = false }; }; cpfs { c = Bernoulli(1.2); }; reward = a; }
            instance i { domain = d; horizon = 2; discount = 1.0; }""")
        )


def test_a_precondition_that_fails_only_in_floats_is_a_located_error():
    for rule in ("a => mod[n * n, 2] == 1", "mod[n * n, 2] == 1"):
        problem = model("a", start=100000001, rules=f"action-preconditions {{ {rule}; }};")
        with pytest.raises(fa.InputError, match=r"2\^53"):
            fa.simulate(problem, fa.solve(problem).policy, episodes=1)
        with pytest.raises(fa.InputError, match=r"2\^53"):
            fa.solve(problem, prune=False)


def test_a_negative_factor_counts_wherever_it_stands():
    problem = model("0.5 * n * -2 * x", x="x ^ ~a", n="min[n + 1, 3]", start=1)
    masks = harmless_actions(problem.model)
    assert build.FALSE not in [mask for action, mask in masks.items() if action.name == "a"]


@pytest.mark.parametrize("room", [4, 400])
def test_the_upper_bound_allows_for_large_integers(room):
    problem = model("mod[n * n, 2]", n=f"min[n + 2, {100000001 + room}]", start=100000001)
    relaxation = Relaxation(problem.model, 4096)
    assert relaxation.is_bounded == (room == 4)
    if relaxation.is_bounded:
        assert build.evaluate(build.add(relaxation.terms), {problem.model.variables[2]: 100000003}) == 1


def test_a_task_condition_is_exact_or_an_error():
    def solve(room):
        text = f"""domain d {{ pvariables {{ n : {{ state-fluent, int, default = 100000001 }};
          a : {{ action-fluent, bool, default = false }}; }};
          cpfs {{ n' = min[n + a, {100000001 + room}]; }}; reward = -1; }}
        instance i {{ domain = d; horizon = 3; discount = 1.0; }}
        hierarchy h {{ domain = d; task root {{ subtasks = {{ a }}; terminates = mod[n * n, 2] == 0; }}; }}"""
        return fa.solve(problem_of(text), method="maxq")

    assert solve(4).value == -1
    with pytest.raises(fa.InputError, match=r"2\^53"):
        solve(400)


def test_maxq_searches_for_an_invalid_draw_among_too_many_states():
    def solve(y):
        return fa.solve(model("-1", y=y, n="min[2 * n + 1 + Bernoulli(0.5), 999999]"), method="maxq")

    with pytest.raises(fa.InputError, match="probabilit"):
        solve("Bernoulli(n / 900000)")
    assert not solve("n == 999998 ^ Bernoulli(0.5 + 0.6 * Bernoulli(n / 1e30))").draws_checked
