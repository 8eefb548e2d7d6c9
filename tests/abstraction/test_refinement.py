"""``--max-loss`` and ``--max-blocks``."""

import itertools
import json
from dataclasses import replace

import pytest
from click.testing import CliRunner
from hypothesis import given
from hypothesis import strategies as st

import factored_abs as fa
from factored_abs.abstraction.criteria import refinement
from factored_abs.cli import cli
from tests.abstraction.brute import random_case
from tests.abstraction.definitions import refines, shuffled, tied_case
from tests.models import seeds

cases = st.sampled_from([random_case, tied_case])


def run(*arguments):
    return CliRunner().invoke(cli, ["abstract", "taxi", "--family", "robust", *map(str, arguments)])


@given(seeds, cases, st.sampled_from([0, 0.3, 2]))
def test_the_loss_is_certified_and_the_bounds_only_tighten(seed, draw, max_loss):
    case = draw(seed)
    result = fa.abstract(case.flat(), max_loss=max_loss, families="robust")
    curve = result.refinement.curve
    bounds = replace(case, labels=dict(enumerate(result.state_blocks.tolist()))).robust()
    assert (curve[-1].lower, curve[-1].upper) == pytest.approx(bounds, abs=1e-8)
    assert curve[-1].certified_loss <= max_loss + 1e-8
    assert case.optimal() - result.families["robust"].policy_value <= max_loss + 1e-8
    for coarse, fine in itertools.pairwise(curve):
        assert coarse.certified_loss > max_loss
        assert coarse.blocks < fine.blocks
        assert coarse.lower - 1e-8 <= fine.lower <= fine.upper + 1e-8 <= coarse.upper + 2e-8


@given(seeds, cases, st.integers(0, 4))
def test_the_budget_is_kept_and_used(seed, draw, more):
    mdp = draw(seed).flat()
    most = fa.abstract(mdp, keep=[], families=[]).abstraction.size + more
    result = fa.abstract(mdp, max_blocks=most, families=[])
    assert result.abstraction.size == result.blocks <= most
    assert result.blocks == most or result.refinement.curve[-1].certified_loss < 1e-8


@given(seeds)
def test_refinement_begins_with_the_given_blocks(seed):
    case = shuffled(tied_case(seed), seed)
    result = fa.abstract(case.flat(), by=list(case.labels.values()), max_loss=0, families=[])
    assert refines(result.state_blocks.tolist(), list(case.labels.values()))
    assert (
        len(fa.abstract(case.flat(), criterion="homomorphism", max_loss=0, families=[]).refinement.curve) == 1
    )


def test_only_what_the_starts_need_is_told_apart():
    problem = fa.load("taxi", starts="taxi-x == x0 ^ taxi-y == y0 ^ passenger == @red ^ destination == @blue")
    assert fa.abstract(problem, max_loss=0, families=[]).blocks < 30


def test_each_variable_costs_no_more_than_keeping_the_others_loses():
    problem = fa.load("coffee")
    ranked = fa.abstract(problem, max_blocks=4, families=[]).refinement.ranking.variables
    losses = [dropped.loss for dropped in ranked]
    assert len(ranked) == 4
    assert losses == pytest.approx(sorted(losses))
    for dropped in ranked:
        others = [other.variable for other in ranked if other is not dropped]
        row = fa.abstract(problem, keep=others, families="robust").families["robust"]
        assert row.certified_loss == pytest.approx(dropped.certified_loss)
        assert dropped.loss <= fa.solve(problem).value - row.policy_value + 1e-8


def test_half_of_a_time_limit_is_left_for_the_families(monkeypatch):
    clock = itertools.count(10, -1)
    monkeypatch.setattr(refinement, "seconds_left", lambda: next(clock))
    result = fa.abstract(fa.load("taxi"), max_loss=0, families="robust")
    assert (result.refinement.stopped_by, len(result.refinement.curve)) == ("time", 6)
    assert "stopped early" in " ".join(str(result).split())


def test_the_reports_give_the_curve_and_the_ranking(tmp_path):
    answer = json.loads(run("--max-loss", 1, "--max-blocks", 10, "--json", "-o", tmp_path / "a.svg").stdout)
    assert (answer["blocks"], answer["stopped_by"], len(answer["ranking"])) == (10, "blocks", 4)
    assert answer["curve"][-1]["certified_loss"] == pytest.approx(
        answer["families"]["robust"]["certified_loss"]
    )
    assert "certified loss" in (tmp_path / "a.svg").read_text()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--max-blocks", 1], "at least 2"),
        (["--max-loss", -1], "not negative"),
    ],
)
def test_bad_options_are_named(arguments, message):
    outcome = run(*arguments)
    assert outcome.exit_code == 2
    assert message in " ".join(outcome.stderr.split())
