"""Discovery in a subtask or an approximation, whose hierarchy is then that model's own."""

import pytest

import factored_abs as fa
from factored_abs.hierarchy.conditions.prover import Prover
from factored_abs.hierarchy.graph import Leaf
from tests.discovery import domains
from tests.hierarchy.generator import random_hierarchy
from tests.hierarchy.test_composing import copies
from tests.models import problem_of


def windy(text):
    """With a variable that costs next to nothing to ignore."""
    text = text.replace("pvariables {", "pvariables { wind : { state-fluent, bool, default = false };")
    text = text.replace("cpfs {", "cpfs { wind' = Bernoulli(if (wind) then 0.9 else 0.1);")
    return problem_of(text.replace("reward =", "reward = -0.000001 * (wind ^ north) +"))


def test_a_subtask_gets_a_hierarchy_that_the_other_verbs_take(tmp_path):
    taxi = fa.load("taxi")
    navigate = fa.subtask(taxi, "navigate(@red)")
    discovery = fa.discover(navigate)
    assert (discovery.policy_value, discovery.loss) == (pytest.approx(fa.solve(navigate).value), 0)
    assert "for the reduced model" in discovery.to_markdown()
    assert fa.maxq(discovery.problem).abstracted == discovery.report.abstracted < discovery.flat_table.entries
    assert fa.learn(discovery.problem, steps=1000, runs=1).target == pytest.approx(discovery.value)
    for policy in copies(fa.solve(discovery.problem, method="maxq").policy, taxi, tmp_path):
        assert policy.action({"taxi-y": "y1", "taxi-x": "x0"}) == {"north": True}
    assert fa.discover(fa.analyze(navigate).model).text == discovery.text
    with pytest.raises(fa.InputError, match="the rewards of a subtask rest on"):
        fa.modify(discovery.problem, discount=0.5)


@pytest.mark.parametrize("discount", [1.0, 0.9])
def test_the_figures_for_random_subtasks_are_those_of_solve(discount):
    found = 0
    for seed in range(40, 46):
        problem = problem_of(random_hierarchy(seed, discount))
        tasks = Prover(problem.model).graph.tasks
        for name in {t.name for t in tasks if all(isinstance(o.target, Leaf) for o in t.options)}:
            try:
                subtask = fa.subtask(problem, name)
            except fa.InputError:
                continue
            if (discovery := fa.discover(subtask)).found:
                found += 1
                assert fa.solve(discovery.problem, method="maxq").value == pytest.approx(discovery.value)
                assert discovery.optimal.value == pytest.approx(fa.solve(subtask).value)
                assert discovery.loss >= 0
    assert found


def test_the_hierarchy_of_an_approximation_acts_in_the_model_as_written():
    problem = windy(domains.key_and_door())
    approximation = fa.analyze(problem, max_loss=0.1, prune=False).model
    assert "wind" not in map(str, approximation.variables)
    discovery = fa.discover(approximation)
    assert len(discovery.report.tasks) > 1
    assert discovery.loss == 0
    solution = fa.solve(discovery.problem, method="maxq")
    assert solution.policy.model is problem.model
    assert solution.policy_value == pytest.approx(fa.solve(problem).value, abs=0.1)


def test_what_a_hierarchy_cannot_name_is_refused():
    with pytest.raises(fa.InputError, match="the actions of this subtask are tasks"):
        fa.discover(fa.subtask(fa.load("taxi"), "get"))
    recoded = fa.analyze(windy(domains.one_hot_errands(3)), max_loss=0.1).model
    with pytest.raises(fa.InputError, match=r"cannot name 'which-at'.*prune=False"):
        fa.discover(recoded)
