import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import factored_abs as fa
from factored_abs.dp.dispatch import optimise
from factored_abs.explicit.explore import explore
from factored_abs.explicit.stepping.evaluator import Evaluator
from factored_abs.reductions.explain.verdicts import Kind, verdicts
from factored_abs.reductions.pruning import prune
from factored_abs.reductions.reduction import Guarantee
from factored_abs.symbolic import context
from tests.models import problem_of, random_problem, seeds
from tests.oracle.generator import Draft
from tests.reductions.soundness import checked_pruning
from tests.reductions.worlds import random_gates, random_world, small_model

fewer = settings(max_examples=max(settings().max_examples // 13, 1))
NOISE = "Bernoulli(0.3)"


def by_name(pruned):
    return {verdict.name: verdict for verdict in verdicts(pruned).values()}


def analysed(*parts, starts=None, **options):
    return by_name(checked_pruning(problem_of(small_model(*parts, **options), starts=starts)))


def dropped(found):
    return {name: verdict.kind for name, verdict in found.items() if not verdict.relevant}


@given(seeds, st.sampled_from([Guarantee.EVERY_POLICY, Guarantee.OPTIMAL]))
def test_pruning_commutes_with_the_steps_of_random_models(seed, guarantee):
    pruned = checked_pruning(random_problem(seed), guarantee)
    assert list(verdicts(pruned))[: len(pruned.original.variables)] == list(pruned.original.variables)


@settings(max_examples=settings().max_examples // 8)
@given(seeds)
def test_pruning_commutes_with_the_steps_of_random_worlds(seed):
    pruned = checked_pruning(problem_of(random_world(seed)))
    assert all(verdict.reason for verdict in verdicts(pruned).values())


@given(seeds, st.sampled_from([None, None, "n >= 0 ^ n <= 1 ^ (v0 => v1)"]))
def test_resets_map_the_reachable_states_onto_states_of_the_same_value(seed, starts):
    written = problem_of(random_gates(seed), starts=starts).model
    model = prune(written, Guarantee.OPTIMAL).model
    whole, small = explore(written), explore(model)
    encoding = Evaluator(written.variables, model.reduction.state)
    images = small.states.find(encoding(whole.states.values()).astype(int))
    assert set(images) == set(range(small.size))
    assert optimise(small).values[images] == pytest.approx(optimise(whole).values)


def planted(seed, cpfs, reward="0", *, interm=None, action=None, initial=(), **options):
    """A random model with more booleans. ``{c}`` stands for a condition on its own state."""
    draft = Draft(seed, states=8, actions=4, **({"starts": False, "termination": False} | options))
    condition = f"({draft.condition()})"
    for name, cpf in cpfs.items():
        draft.plant(name, cpf=cpf and cpf.format(c=condition))
    draft.initial |= dict.fromkeys(cpfs, "false") | dict.fromkeys(initial, "true")
    if interm:
        draft.declarations.append("coin : { interm-fluent, bool }")
        draft.cpfs.append(f"coin = {interm}")
    if action:
        draft.declarations.append(f"{action} : {{ action-fluent, bool, default = false }}")
    draft.reward = f"({draft.reward}) + ({reward.format(c=condition)})"
    return draft


IRRELEVANT = {
    "unread": ({"x": None}, "0"),
    "constant": ({"x": "x ^ ({c} | Bernoulli(0.5))"}, "5 * x"),
    "contradiction": ({"x": NOISE}, "5 * (x ^ {c} ^ ~x)"),
    "zero weight": ({"x": NOISE}, "(WEIGHT(@red) - 1) * x"),
    "cancelled": ({"x": NOISE}, "2 * x + 2 * (~x)"),
    "equal distributions": ({"x": NOISE, "y": "if (x) then Bernoulli(0.25) else ~Bernoulli(0.75)"}, "y"),
    "unreachable branch": ({"x": NOISE, "y": NOISE, "z": "y' ^ Bernoulli(0.5)"}, "y + z + 9 * (z ^ ~y ^ x)"),
    "function of others": ({"y": NOISE, "z": NOISE, "x": "y' ^ z'"}, "y + 2 * z + 4 * x"),
    "copy": ({"y": "~y", "x": "~x"}, "y + 2 * x"),
    "decimal weights": ({"x": NOISE}, "0.1 * x + 0.2 * x - 0.3 * x"),
    "decimal probabilities": ({"x": NOISE, "y": "if (x) then Bernoulli(0.3) else ~Bernoulli(0.7)"}, "y"),
}


@pytest.mark.parametrize("kind", IRRELEVANT)
@fewer
@given(seeds)
def test_a_planted_irrelevant_variable_is_found(kind, seed):
    problem = problem_of(planted(seed, *IRRELEVANT[kind]).text())
    assert not by_name(checked_pruning(problem))["x"].relevant


@fewer
@given(seeds)
def test_a_planted_action_that_only_costs_goes_with_its_variable(seed):
    draft = planted(seed, {"x": "x | waste"}, "-waste * (1 + x)", action="waste")
    found = by_name(checked_pruning(problem_of(draft.text())))
    assert (found["waste"].kind, found["x"].kind) == (Kind.DOMINATED, Kind.ONLY_FOR_DOMINATED)
    assert found["x"].guarantee is Guarantee.OPTIMAL


@fewer
@given(seeds)
def test_a_planted_group_is_stored_as_one(seed):
    cpfs = {"x": NOISE, "y": f"~x' ^ {NOISE}", "z": f"~x' ^ ~y' ^ {NOISE}"}
    found = by_name(checked_pruning(problem_of(planted(seed, cpfs, "x + 2 * y + 4 * z").text())))
    assert found["x"].stored_as is found["y"].stored_as is found["z"].stored_as is not None


def through_an_exclusive_or(seed):
    return planted(seed, {"x": NOISE, "y": "Bernoulli(0.5)"}, "7 * (x <=> y)")


def through_a_shared_draw(seed):
    return planted(
        seed, {"x": NOISE, "y": "coin", "z": "coin <=> x"}, "7 * (y <=> z)", interm="Bernoulli(0.5)"
    )


def through_a_precondition(seed):
    draft = planted(seed, {"x": NOISE}, "100 * cash", action="cash", preconditions=False)
    draft.preconditions.append("cash => x")
    return draft


def through_termination(seed):
    draft = planted(seed, {"x": NOISE})
    draft.terminations.append("x")
    return draft


def through_a_second_start(seed):
    draft = planted(seed, {"x": "x"}, "7 * x")
    draft.starts = "true"
    return draft


@pytest.mark.parametrize(
    "plant",
    [
        through_an_exclusive_or,
        through_a_shared_draw,
        through_a_precondition,
        through_termination,
        through_a_second_start,
    ],
)
@fewer
@given(seeds)
def test_a_variable_that_only_looks_irrelevant_is_kept(plant, seed):
    problem = problem_of(plant(seed).text())
    assert by_name(checked_pruning(problem))["x"].relevant
    assert fa.solve(problem).value == pytest.approx(fa.solve(problem, prune=False).value)


TINY, HUGE = f"{1e-20:.20f}", f"{1e20:.1f}"


@pytest.mark.parametrize(
    ("following", "reward"),
    [
        (NOISE, f"y + {TINY} * x * y"),
        (NOISE, f"{HUGE} * y + x * y - {HUGE} * y"),
        (f"~(x ^ Bernoulli({TINY}))", f"{HUGE} * ~y"),
        (f"if (x) then ~Bernoulli({TINY}) else ~Bernoulli(2 * {TINY})", f"{HUGE} * ~y"),
        ("Bernoulli(0.3 + 0.000000000001 * x)", "y"),
        (NOISE, "y * (0.1 * x + 0.2 * x - 0.3 * x > 0)"),
    ],
)
def test_rounding_hides_no_edge(following, reward):
    problem = problem_of(small_model({"x": NOISE, "y": following}, reward, start="y;"))
    assert fa.analyze(problem).irrelevant == []
    assert fa.solve(problem).value == pytest.approx(fa.solve(problem, prune=False).value)


@pytest.mark.parametrize(
    ("following", "reward", "irrelevant"),
    [
        ("Normal(x, 1)", "y + 2 * x - x - x", ["x"]),
        ("Normal(x, 1)", "y + ((x > 0) ^ ~(x > 0))", ["x"]),
        ("Normal(x, 1)", "y * (x > 0) + y * ~(x > 0)", ["x"]),
        ("Normal(x, 1)", "if (x > 0) then Normal(y, 1) else Normal(y, 1)", ["x"]),
        ("y'", "x * y", ["x"]),
        ("Normal(x, 1)", "x * y", []),
        ("Normal(x, 1)", "y + x * x - x", []),
        ("Normal(x, 1)", "y + x - x + sin[x]", []),
        ("Normal(x, 1)", "abs[if (x > 0) then Normal(y, 1) else Normal(y, 2)]", []),
        ("Normal(x, 1)", "if (x > 0) then Normal(y, 1) * y' else y' * y'", []),
    ],
)
def test_algebra_sees_through_real_variables(following, reward, irrelevant):
    cpfs = {"y : real = 0.0": "Normal(y, 1)", "x : real = 0.0": following}
    assert fa.analyze(problem_of(small_model(cpfs, reward))).irrelevant == irrelevant


@pytest.mark.parametrize(("start", "irrelevant"), [("", ["x"]), ("x = 1;", [])])
def test_a_long_counter_is_a_copy_only_from_the_same_start(start, irrelevant):
    cpfs = {"y : int = 0": "y + a", "x : int = 0": "x + a"}
    assert (
        fa.analyze(problem_of(small_model(cpfs, "x * y", actions="a", start=start))).irrelevant == irrelevant
    )


@pytest.mark.parametrize(
    ("head", "following", "test", "irrelevant"),
    [
        ("y : int = 0", "y + a", "y < 0", ["x"]),
        ("y : int = 0", "y + a", "y > 900", []),
        ("y : int = 0", "min[y + a, 100000]", "y > 100000", ["x"]),
        ("y : real = 0.5", "max[0, min[1, Normal(y, 1)]]", "y > 1", ["x"]),
        ("y : real = 0.5", "max[0, min[1, Normal(y, 1)]]", "y >= 1", []),
        ("y : real = 2.0", "max[0, min[1, Normal(y, 1)]]", "y > 1", []),
        ("y : real = 1.0", "if (y > 5) then -1 else y + a", "y < 0", []),
    ],
)
def test_a_threshold_that_is_never_crossed_is_no_edge(head, following, test, irrelevant):
    text = small_model({head: following, "x": NOISE}, f"y + x * ({test})", actions="a")
    assert fa.analyze(problem_of(text.replace("horizon = 4", "horizon = pos-inf"))).irrelevant == irrelevant


def test_a_variable_cancels_out_of_a_long_sum():
    cpfs = dict.fromkeys(["x", *(f"y{i}" for i in range(8))], NOISE)
    reward = " + ".join(f"x * y{i} + (~x) * y{i}" for i in range(8))
    assert fa.analyze(problem_of(small_model(cpfs, reward))).irrelevant == ["x"]


def test_invariants_are_found_among_hundreds_of_variables_of_no_object():
    cpfs = {f"v{i}": f"Bernoulli(0.2 + 0.5 * v{(7 * i + 1) % 210})" for i in range(210)}
    cpfs |= {"copy": "v5'", "x": NOISE, "even : int = 0": "mod[even + 2 * v9, 6]"}
    reward = " + ".join([*(f"v{i}" for i in range(210)), "copy", "even", "x * (even == 3)"])
    assert fa.analyze(problem_of(small_model(cpfs, reward))).irrelevant == ["copy", "x"]


def test_a_diagram_that_is_too_large_is_reported(monkeypatch):
    problem = problem_of(small_model(dict.fromkeys("xyz", NOISE), "x + 2 * y + 4 * (x ^ y ^ z)"))
    assert not fa.analyze(problem).exhausted
    monkeypatch.setattr(context, "_LARGEST_DIAGRAM", range(1, 2))
    assert fa.analyze(problem).exhausted


def test_a_different_probability_is_an_edge():
    assert not dropped(analysed({"x": NOISE, "y": "Bernoulli(0.3 + 0.1 * x)"}, "y"))


def test_a_branch_that_no_legal_action_takes_is_no_edge():
    cpfs = {"x": NOISE, "y": "if (a ^ b) then x else a | (b ^ y)"}
    assert dropped(analysed(cpfs, "y", actions="a, b")) == {"x": Kind.NO_EFFECT}
    assert not dropped(analysed(cpfs, "y", actions="a, b", limit=2))


def test_an_action_that_costs_is_kept_where_it_is_forced():
    rule = "action-preconditions { x => pay; };"
    assert not dropped(analysed({"x": NOISE}, "-pay", actions="pay", sections=rule))


def test_an_action_that_pays_on_average_is_kept():
    assert "bet" not in analysed({"x": NOISE}, "x + Bernoulli(0.3 + 0.4 * bet)", actions="bet")
    assert "bet" in analysed({"x": NOISE}, "x + Bernoulli(0.7 - 0.4 * bet)", actions="bet")


def test_every_policy_keeps_actions_and_resets_nothing():
    problem = problem_of(small_model({"done": "true", "x": NOISE}, "x * ~done - waste", actions="waste"))
    pruned = checked_pruning(problem, Guarantee.EVERY_POLICY)
    assert all(step.analysis.guarantee is Guarantee.EVERY_POLICY for step in pruned.steps)


def test_a_proved_invariant_frees_its_variables():
    cpfs = {"x": NOISE, "n : int = 0": "min[3, n + 1]"}
    found = analysed(cpfs, "x", sections="state-invariants { n <= 3; };")
    assert dropped(found) == {"n": Kind.NO_EFFECT}


def test_an_invariant_that_can_break_is_still_an_error():
    text = small_model({"x": NOISE, "n : int = 0": "n + 1"}, "x", sections="state-invariants { n <= 1; };")
    assert by_name(prune(problem_of(text).model, Guarantee.OPTIMAL))["n"].relevant
    with pytest.raises(fa.InputError, match="invariant"):
        fa.solve(problem_of(text))


def test_a_state_without_a_legal_action_is_still_an_error():
    text = small_model({"x": NOISE}, "-a", actions="a", sections="action-preconditions { ~x; };")
    with pytest.raises(fa.InputError, match="legal"):
        fa.solve(problem_of(text))


def test_values_that_are_never_taken_are_reported():
    found = analysed(
        {"c : hue = @red": "if (Bernoulli(0.5)) then @blue else c"},
        "c == @red",
        types="hue : {@red, @green, @blue};",
    )
    assert found["c"].values == "c ~= @green"


def test_a_dead_variable_is_reset():
    cpfs = {"done": "done | stop", "n : int = 0": "mod[n + Bernoulli(0.5), 3]"}
    problem = problem_of(small_model(cpfs, "if (done) then 1 else n", actions="stop"))
    assert by_name(checked_pruning(problem))["n"].when == "~done"
    assert (fa.solve(problem).states, fa.solve(problem, prune=False).states) == (4, 6)


def test_a_boolean_and_its_random_gate_are_stored_as_three_values():
    pruned = checked_pruning(problem_of(small_model({"on": NOISE, "x": NOISE}, "on + (on ^ x)")))
    assert [len(variable.type.labels) for variable in pruned.model.variables] == [3]


def test_roots_stay_as_they_are():
    problem = problem_of(small_model({"x": NOISE, "y": "x'", "z": "z", "u": NOISE}, "x"))
    _, y, z, _ = problem.model.variables
    model = checked_pruning(problem, roots=[y, z]).model
    assert {y, z} <= {*model.variables} - {*model.reduction.encoding}
    assert len(model.variables) == 2


def test_real_variables_and_other_distributions_are_read_through():
    cpfs = {"r : real = 0.0": "Normal(r + y, 1.0)", "s : real = 0.0": "s + r", "x": NOISE, "y": NOISE}
    model = problem_of(small_model(cpfs, "if (x | ~x) then r else 0")).model
    assert dropped(by_name(prune(model, Guarantee.OPTIMAL))) == {"s": Kind.UNREAD, "x": Kind.NO_EFFECT}


def test_past_the_budget_edges_stay():
    pruned = checked_pruning(problem_of(small_model({"x": NOISE, "y": NOISE}, "y + (x ^ ~x)")), effort=10)
    assert pruned.exhausted
    assert len(pruned.model.variables) == 2


@fewer
@given(seeds, st.integers(100, 30_000))
def test_any_budget_is_sound(seed, effort):
    assert checked_pruning(problem_of(random_world(seed)), effort=effort).steps
