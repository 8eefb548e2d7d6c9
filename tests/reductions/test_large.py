"""Large models of simple shapes, and what ``analyze`` shows of the shortcuts that ``solve`` takes."""

import pytest

import factored_abs as fa
from factored_abs.reductions.pruning import Analysis, prune
from factored_abs.reductions.reduction import Guarantee
from factored_abs.reductions.shrinking import listing_trial
from factored_abs.report.verbs.analyze import as_json
from tests.models import problem_of
from tests.reductions.shapes import SHAPES
from tests.reductions.worlds import small_model

ONE_HOT = ["cities", "slippery", "guarded", "limited", "named", "grid"]


@pytest.mark.parametrize("shape", ONE_HOT)
def test_a_large_group_is_one_variable_with_the_same_values(shape):
    problem = problem_of(SHAPES[shape](140))
    pruned, whole = fa.solve(fa.analyze(problem).model, prune=False), fa.solve(problem, prune=False)
    assert len(pruned.unlifted.policy.model.variables) == 1
    assert sorted(pruned.values) == pytest.approx(sorted(whole.values))


@pytest.mark.parametrize("place", ["p1", "p69"])
def test_a_large_group_in_which_two_can_hold_stays_apart(place):
    text = SHAPES["cities"](70).replace("else at(?p) ^ ~", f"else (?p == ${place} ^ at(?p)) | at(?p) ^ ~")
    steps = prune(problem_of(text).model, Guarantee.EVERY_POLICY).steps
    groups = [v for step in steps if step.analysis is Analysis.GROUPS for v in step.reduction.encoding]
    assert all(len(group.type.labels) < 70 for group in groups)


def test_a_large_model_with_few_states_is_listed_without_the_costly_passes():
    problem = problem_of(SHAPES["ways"](250))
    assert fa.solve(problem).solved.reduction.model.variables == problem.model.variables
    assert listing_trial(problem_of(SHAPES["ways"](150)).model) is None


def test_a_large_model_with_many_states_is_pruned_after_all():
    cpfs = {f"x{i}": "Bernoulli(0.5)" for i in range(210)} | {"off": "off", "y": "y | a"}
    reward = f"y * a + off * a * ({' + '.join(f'x{i}' for i in range(210))})"
    problem = problem_of(small_model(cpfs, reward, actions="a"))
    assert listing_trial(problem.model) is not None
    assert (fa.solve(problem).value, fa.solve(problem).states) == (3, 2)


def test_the_report_names_what_solve_counts_and_the_actions_that_only_harm():
    text = """domain lamps {
        types { lamp : object; };
        pvariables {
            lit(lamp) : { state-fluent, bool, default = false };
            light(lamp) : { action-fluent, bool, default = false };
            cut : { action-fluent, bool, default = false };
        };
        cpfs { lit'(?l) = ~cut ^ (light(?l) | (lit(?l) ^ Bernoulli(0.5))); };
        reward = sum_{?l : lamp} lit(?l);
    }
    instance three { domain = lamps; objects { lamp : {a, b, c}; }; max-nondef-actions = 1; horizon = 5; }"""
    problem = problem_of(text.replace("horizon = 5;", "horizon = 5; discount = 1.0;"))
    shown = as_json(fa.analyze(problem))
    assert shown["interchangeable"] == [{"objects": ("a", "b", "c"), "counted": True}]
    assert fa.solve(problem).counted == (("a", "b", "c"),)
    assert shown["harmful_actions"] == [{"name": "cut", "unless": "false", "omitted": False}]
    assert as_json(fa.analyze(problem, prune=False))["interchangeable"] == []
