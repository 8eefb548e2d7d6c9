"""The ``maxq`` verb: its counts, its reasons and its reports."""

import json
import math
import subprocess
import sys

import pytest
from click.testing import CliRunner
from hypothesis import given, settings

import factored_abs as fa
from factored_abs.cli import cli
from factored_abs.hierarchy.conditions.findings import findings
from factored_abs.hierarchy.conditions.prover import Prover
from factored_abs.hierarchy.conditions.tables import ALL_CONDITIONS
from factored_abs.hierarchy.grounding import MOST_LEVELS
from tests.hierarchy.generator import random_hierarchy
from tests.hierarchy.large import big_taxi, workshops
from tests.hierarchy.toy import reason, relevant, table, taxi, toy
from tests.models import corpus_paths, problem_of, random_problem, seeds


def run(*arguments):
    return CliRunner().invoke(cli, ["maxq", *map(str, arguments)])


def test_taxi_takes_fewer_entries_than_dietterich_derived():
    found = json.loads(run("taxi", "--json").stdout)
    # His 632, less 16 that are shielded, 15 that are zero, 4 where the episode is over, and 84 where no
    # run has `put` choose.
    assert found["values"] == {"flat": 3000, "maxq": 14000, "abstracted": 632 - 16 - 15 - 4 - 84}
    assert found["pruned_flat"] == {"states": 400, "entries": 2400, "is_exact": True}
    assert {"name": "navigate", "relevant": ["taxi-y", "taxi-x"]}.items() <= found["tasks"][-1].items()
    assert len(found["tables"]) == 28
    assert sum(table["entries"] for table in found["tables"]) == found["values"]["abstracted"]
    pickup = next(table for table in found["tables"] if table["task"] == "pickup")
    assert (pickup["child"], pickup["entries"], pickup["conditions"]) == (None, 2, ["leaf"])
    assert pickup["variables"] == ["taxi-y", "taxi-x", "passenger"]


@pytest.mark.parametrize(("conditions", "entries"), [("none", 14000), ("subtask", 5650), ("leaf", 11008)])
def test_conditions_can_be_chosen(conditions, entries):
    assert (
        json.loads(run("taxi", "--json", "--conditions", conditions).stdout)["values"]["abstracted"]
        == entries
    )


def test_savings_are_those_of_choosing_the_conditions():
    savings = fa.maxq(taxi()).savings
    for number, saving in enumerate(savings, start=1):
        assert saving.alone == fa.maxq(taxi(), [saving.condition]).abstracted
        assert saving.in_turn == fa.maxq(taxi(), [s.condition for s in savings[:number]]).abstracted


def test_a_misspelt_condition_gets_its_near_miss():
    result = run("taxi", "--conditions", "subtask,sheilding")
    assert result.exit_code == 2
    assert "did you mean 'shielding'" in result.stderr


def test_a_model_without_a_hierarchy_is_refused():
    result = run(*corpus_paths("competitions/IPPC2011/SysAdmin/MDP"))
    assert result.exit_code == 2
    assert "has no hierarchy" in result.stderr


def test_a_hierarchy_that_is_too_deep_is_refused_at_its_line():
    tasks = {f"t{level}": (f"t{level + 1}", "") for level in range(MOST_LEVELS - 1)}
    last = f"t{MOST_LEVELS - 1}"
    cpfs, end = {"done'": "done | work"}, ("work", "terminates = done;")
    assert fa.maxq(toy(cpfs, tasks | {last: end}, actions="work")).states == 2
    with pytest.raises(fa.InputError, match="task deeper"):
        fa.maxq(toy(cpfs, tasks | {last: ("deeper", ""), "deeper": end}, actions="work"))


def test_workshops_are_counted_without_listing_their_states():
    report = fa.maxq(problem_of(workshops()))
    assert (report.states, report.flat, report.maxq) == (2**64, 64 * 2**64, (64 + 64 + 8) * 2**64)
    assert report.abstracted == 64 + 64 * 255 + 8 * (2**7 - 1)  # The root sees only whole shops done.
    assert not report.undecided


def test_noise_costs_a_large_taxi_nothing():
    quiet, noisy = (fa.maxq(problem_of(big_taxi(100, noise))) for noise in (1, 30))
    assert noisy.states == 100 * 100 * 20 * 2**30
    assert noisy.abstracted == quiet.abstracted
    assert relevant(noisy)["navigate"] == {"taxi-y", "taxi-x"}
    assert not noisy.undecided


def counter(reward, sections=""):
    cpfs = {"done'": "done | work", "steps'": "steps + 1"}
    tasks = {"root": ("work, noop", "terminates = done;")}
    return toy(
        cpfs, tasks, actions="work", reward=reward, kinds={"steps": "int"}, sections=sections, starts=None
    )


def test_an_unbounded_integer_counts_as_infinite_until_it_is_dropped():
    report = fa.maxq(counter("-1"))
    assert (report.flat, report.abstracted) == (math.inf, 3)
    assert "infinitely many" in str(report)
    assert json.loads(report.to_json())["values"]["flat"] is None
    assert fa.maxq(counter("-steps")).abstracted == math.inf


def test_legal_states_include_integers_that_no_start_reaches():
    cpfs, tasks = {"stock'": "stock"}, {"root": ("noop", "")}
    bounds = "state-invariants { stock >= 0; stock <= 4; };"
    problem = toy(cpfs, tasks, actions="wait", kinds={"stock": "int"}, sections=bounds, starts=None)
    assert fa.maxq(problem).states == 5


def test_the_report_says_which_proofs_ran_out_of_budget():
    problem = taxi()
    report = findings(Prover(problem.model, effort=3000), ALL_CONDITIONS)
    assert report.abstracted > 513
    assert "ran out of budget" in " ".join(str(report).split())
    assert reason(report, "result", "C(root, get)").holds is None


def test_a_witness_differs_in_just_the_variable_that_it_keeps():
    report = fa.maxq(taxi())
    witnessed = [reason for reason in report.reasons if reason.variable]
    assert len(witnessed) == 4 + 3 + 4 + 2
    for kept in witnessed:
        one, other = kept.witness
        assert [name for name in one if one[name] != other[name]] == [kept.variable]


def test_a_witness_can_differ_in_probabilities_alone():
    cpfs = {"done'": "done | Bernoulli(if (wet) then 0.25 else 0.5)", "wet'": "wet"}
    report = fa.maxq(toy(cpfs, {"root": ("work", "terminates = done;")}, actions="work"))
    text = reason(report, "subtask", "root", "wet").text
    assert "`Bernoulli(0.5)` in `{~done, ~wet}`, but `Bernoulli(0.25)` with `{wet}`" in text
    assert table(report, "V(work)").entries == 1


@settings(max_examples=settings().max_examples // 2)
@given(seeds)
def test_any_hierarchy_gets_a_report_within_80_columns(seed):
    for problem in (problem_of(random_hierarchy(seed)), random_problem(seed, hierarchy=True, simple=True)):
        report = fa.maxq(problem)
        assert max(map(len, str(report).splitlines())) <= 80
        assert json.loads(report.to_json())["values"]["abstracted"] == report.abstracted
        assert not report.undecided


@pytest.mark.parametrize("extension", ["html", "md", "csv", "dot"])
def test_the_report_can_be_written(tmp_path, extension):
    assert run("taxi", "-o", path := tmp_path / f"taxi.{extension}").exit_code == 0
    assert "navigate" in path.read_text(encoding="utf-8")


def test_the_report_loads_no_numerical_library():
    script = "import sys, factored_abs as fa; str(fa.maxq(fa.load('taxi')));"
    script += "print({'numba', 'numpy'} & {*sys.modules})"
    assert (
        subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout
        == "set()\n"
    )


def heated(reward, **more):
    return toy(
        {"done'": "done | work", "heat'": "heat + Normal(work, 1)"},
        {"root": ("job", "terminates = done;"), "job": ("work", "terminates = done;")},
        actions="work",
        reward=reward,
        kinds={"heat": "real"},
        starts=None,
        **more,
    )


def test_a_real_variable_counts_as_infinite_until_it_is_dropped():
    dropped, kept = fa.maxq(heated("-1")), fa.maxq(heated("-heat"))
    assert (dropped.flat, dropped.abstracted, dropped.undecided) == (math.inf, 1, ())
    assert (relevant(kept)["job"], kept.abstracted) == ({"done", "heat"}, math.inf)


@pytest.mark.parametrize("run", [fa.learn, lambda problem: fa.solve(problem, method="maxq")])
def test_only_the_report_takes_a_real_variable(run):
    with pytest.raises(fa.InputError, match="'heat' is real-valued"):
        run(heated("-1"))


def test_the_report_says_that_it_ignores_observations():
    report = fa.maxq(
        taxi(
            ("can-pickup : {", "full : { observ-fluent, bool }; can-pickup : {"),
            ("destination' = destination;", "destination' = destination; full = passenger' == @aboard;"),
        )
    )
    assert report.abstracted == 513
    assert "observations are ignored" in " ".join(str(report).split())


def test_the_short_report_has_a_witness_from_the_lowest_task_that_keeps_a_variable():
    text = " ".join(str(fa.maxq(taxi())).split())
    assert "navigate(@red) keeps taxi-y: " in text
    assert "get keeps passenger: " in text
    assert "get keeps taxi-y: " not in text
    assert "report.txt" in text


def test_an_invariant_on_a_real_variable_is_left_undecided():
    report = fa.maxq(heated("-1", sections="state-invariants { heat < 9; };"))
    assert "whether the invariants always hold" in report.undecided
    assert not report.faults


def test_a_proof_that_only_the_savings_need_casts_no_doubt_on_the_tables():
    problem = taxi(
        ("can-pickup : {", "meter : { state-fluent, int, default = 0 }; can-pickup : {"),
        ("destination' = destination;", "destination' = destination; meter' = meter + 1;"),
        starts="meter == 0",
    )
    report = findings(Prover(problem.model), ALL_CONDITIONS)
    assert (report.abstracted, report.undecided, report.savings_are_exact) == (597, (), False)
    assert "at most: a proof ran out of budget" in str(report)
    pruned = fa.maxq(problem)
    assert (pruned.flat, pruned.pruning.dropped, pruned.savings_are_exact) == (math.inf, ("meter",), True)
