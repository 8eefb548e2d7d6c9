import json
import os
import subprocess
import sys

import pytest
from click.testing import CliRunner

import factored_abs as fa
from factored_abs.cli import cli
from factored_abs.reductions.explain.decisions import EXOGENOUS
from tests.models import corpus_paths, corpus_problem, problem_of
from tests.reductions.worlds import small_model

GARDEN = small_model(
    {"rain": "Bernoulli(0.3)", "wet": "rain ^ ~roof", "roof": "roof", "mud": "wet", "prints": "mud"}, "-wet"
)


@pytest.fixture
def run(tmp_path):
    def invoke(*options, text=GARDEN):
        (tmp_path / "garden.rddl").write_text(text)
        return CliRunner().invoke(cli, ["analyze", str(tmp_path / "garden.rddl"), *options])

    return invoke


def test_json_gives_each_variable_a_reason(run):
    found = json.loads(run("--json").stdout)
    assert found["kept"] == 2
    assert [(v["name"], v["relevant"], v["reason"]) for v in found["variables"]] == [
        ("rain", True, f"it affects wet -> the reward; {EXOGENOUS}"),
        ("wet", True, f"the reward reads it; {EXOGENOUS}"),
        ("roof", False, "it starts as false, and nothing can change it"),
        ("mud", False, "it feeds only prints, which cannot matter either"),
        ("prints", False, "nothing else reads it"),
    ]
    assert [(step["step"], step["states"]) for step in found["steps"]] == [
        ("as written", 32),
        ("closure", 8),
        ("constants", 4),
    ]


def test_a_shared_reason_is_said_of_all_its_variables():
    report = " ".join(
        str(fa.analyze(corpus_problem("competitions/IPPC2014/AcademicAdvising/MDP", 3))).split()
    )
    assert "8 more: for example, nothing else reads passed(CS21)." in report
    assert "8 more: each matters only to actions" in report
    assert "3 more: the reward reads them." in report


def test_why_shows_the_lines_on_the_path(run):
    lines = [line.strip() for line in run("--why", "rain").stdout.splitlines()]
    assert lines.index("wet' = rain ^ ~roof;") < lines.index("reward = -wet;")


def test_why_follows_a_dropped_variable_to_the_end(run):
    chain = json.loads(run("--why", "mud", "--json").stdout)["why"]["mud"]
    assert [link["text"].split()[0] for link in chain] == ["mud", "prints"]


def test_why_suggests_the_near_miss(run):
    result = run("--why", "rian")
    assert result.exit_code == 2
    assert "did you mean 'rain'?" in result.stderr


def test_no_prune_keeps_everything(run):
    assert json.loads(run("--no-prune", "--json").stdout)["kept"] == 5


def test_symbolic_says_for_which_values_a_variable_drops_out(run):
    text = GARDEN.replace("pvariables {", "pvariables { LEAK : { non-fluent, real, default = 0.5 };")
    text = text.replace("rain ^ ~roof", "Bernoulli(if (rain) then LEAK else 0.25)")
    assert "rain is irrelevant if LEAK = 0.25" in run("--symbolic", "LEAK", text=text).stdout


def test_a_domain_alone_is_analysed_lifted(run):
    found = json.loads(run("--json", text=GARDEN.partition("instance one")[0]).stdout)
    assert found["lifted"]
    assert [v["name"] for v in found["variables"] if v["relevant"]] == ["rain", "wet"]


def test_past_the_size_limit_the_report_says_that_it_is_lifted(monkeypatch):
    monkeypatch.setattr("factored_abs.frontends.rddl.lifted.MOST_NODES", 3)
    assert "too large" in " ".join(str(fa.analyze(problem_of(GARDEN))).split())


def test_what_feeds_an_observation_is_kept():
    text = GARDEN.replace("pvariables {", "pvariables { seen : { observ-fluent, bool };")
    found = fa.analyze(problem_of(text.replace("cpfs {", "cpfs { seen = prints';"))).variables
    assert [verdict.reason for verdict in found if verdict.name == "mud"] == [
        "the observation `seen` reads it"
    ]


def test_a_condition_that_no_start_meets_is_an_error(run):
    assert run("--starts", "(rain <=> wet) ^ (rain <=> ~wet)").exit_code == 2


@pytest.mark.parametrize("extension", [".html", ".md", ".tex", ".csv", ".svg", ".dot"])
def test_each_format_names_the_variables(tmp_path, extension):
    fa.analyze(problem_of(GARDEN)).save(tmp_path / f"out{extension}")
    assert "prints" in (tmp_path / f"out{extension}").read_text()


def test_hundreds_of_variables_fit_on_a_screen():
    report = str(fa.analyze(corpus_problem("competitions/IPPC2014/TriangleTireworld/MDP", 10)))
    assert len(report.splitlines()) < 70


def test_the_output_never_varies_and_needs_no_numba():
    paths = corpus_paths("competitions/IPPC2011/CooperativeRecon/MDP")
    script = (
        "import sys, factored_abs as fa; print(fa.analyze(fa.load(*sys.argv[1:])).to_json(), *sys.modules)"
    )
    outputs = [
        subprocess.check_output(
            [sys.executable, "-c", script, *paths], text=True, env=os.environ | {"PYTHONHASHSEED": seed}
        ).rpartition("}")
        for seed in "12"
    ]
    assert outputs[0][0] == outputs[1][0]
    assert "numba" not in outputs[0][2].split()
