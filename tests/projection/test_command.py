"""``abstract --keep`` and ``export --keep`` on models that are not listed."""

import json
import pickle

import numpy as np
import pytest
from click.testing import CliRunner
from hypothesis import given, settings
from scipy.sparse import load_npz

import factored_abs as fa
from factored_abs.abstraction.budget import allowance
from factored_abs.cli import cli
from tests.interop.test_explicit import in_storm
from tests.models import corpus_paths, corpus_problem, problem_of, random_problem, seeds
from tests.oracle.brute import Oracle
from tests.projection.test_projection import ascending, earned, some_variables
from tests.projection.weak import weak_model

FAMILIES = ("interval", "robust", "game", "weighted", "projected")
CORE = ["leg", "loaded", "storm"]
GATE = """
domain gate {
    pvariables {
        late : { state-fluent, bool, default = false };
        open : { state-fluent, bool, default = false };
        pass : { action-fluent, bool, default = false };
    };
    cpfs { late' = ~pass; open' = Bernoulli(0.5); };
    reward = -late;
    action-preconditions {
        pass <=> open;
    };
}
non-fluents none { domain = gate; }
instance one { domain = gate; non-fluents = none; horizon = 5; discount = 1.0; }
"""


def unlisted(problem, keep, families=FAMILIES, **options):
    return fa.abstract(problem, keep=keep, families=families, weights="uniform", listed=False, **options)


def report(*arguments):
    result = CliRunner().invoke(cli, ["abstract", *map(str, arguments), "--json"], catch_exceptions=False)
    return json.loads(result.stdout)


@settings(max_examples=12, deadline=None)
@given(seeds)
def test_with_pruning_and_exogenous_terms_apart(seed):
    problem = problem_of(weak_model(seed)) if seed % 3 == 0 else random_problem(seed)
    oracle, keep = Oracle(problem.program), [v.name for v in some_variables(problem.model, seed)]
    optimum = oracle.value()
    for row in unlisted(problem, keep, check=False).families.values():
        value = earned(oracle, row.policy)
        assert ascending(value, optimum)
        if row.value is None:
            assert ascending(row.lower, value, optimum, row.upper)
            assert ascending(optimum - value, row.certified_loss)


@pytest.mark.parametrize("seed", range(5))
def test_keeping_everything_loses_nothing(seed):
    problem = random_problem(seed)
    optimum = Oracle(problem.program).value()
    for row in unlisted(problem, [v.name for v in problem.model.variables], check=False).families.values():
        figures = [row.lower, row.upper] if row.value is None else [row.value]
        assert figures == pytest.approx([optimum] * len(figures))


def test_a_large_model_is_not_listed_and_a_small_one_is():
    paths = corpus_paths("competitions/IPPC2011/SysAdmin/MDP", 10)
    found = report(*paths, "--keep", "running(c1)", "--keep", "running(c2)", "--family", "robust,projected")
    assert (found["listed"], found["blocks"], found["optimal"]) == (False, 4, None)
    robust = found["families"]["robust"]
    assert robust["lower"] < robust["policy_value"] < robust["upper"]
    assert all(row["policy_stderr"] > 0 for row in found["families"].values())
    small = report("coffee", "--keep", "robot", "--family", "robust")
    assert small["listed"]
    assert small["families"]["robust"]["policy_stderr"] == 0


def test_uniform_weights_average_over_the_dropped_ranges():
    mean = fa.solve(fa.load("ferry", non_fluents={"GUST-RISK": 0, "CALM-RISK": 0.052})).value
    assert unlisted(fa.load("ferry"), CORE, "weighted").families["weighted"].value == pytest.approx(mean)


def test_an_exogenous_term_widens_no_bound():
    texts = (weak_model(seed) for seed in range(20))
    text = next(text for text in texts if "+ 2 * w;" in text and "termination" not in text)
    paid, unpaid = (
        unlisted(problem_of(each), ["x", "y"], "robust").families["robust"]
        for each in (text, text.replace("+ 2 * w;", ";"))
    )
    assert paid.upper - paid.lower == pytest.approx(unpaid.upper - unpaid.lower)
    assert paid.lower > unpaid.lower


def test_it_names_the_precondition_and_the_variable_to_add(tmp_path):
    result = unlisted(problem := problem_of(GATE), "late")
    assert "no action is proved legal throughout" in (text := " ".join(repr(result).lower().split()))
    assert ":11:9; add open to keep=" in text
    assert json.loads(result.to_json())["variables_to_add"] == ["open"]
    assert result.families["robust"].policy.action({"open": True}) == {"pass": True}
    with pytest.raises(fa.InputError, match="add 'open'"):
        fa.export(problem, tmp_path / "gate.drn", keep="late", listed=False)
    assert json.loads(unlisted(problem, ["late", "open"]).to_json())["variables_to_add"] == []


def test_a_result_pickles_and_is_saved_in_every_format(tmp_path):
    result = pickle.loads(pickle.dumps(unlisted(fa.load("ferry", horizon=6), CORE)))
    assert result.describe(result.block_of({"leg": 2, "gust(b7)": True})) == "leg == 2 ^ ~loaded ^ ~storm"
    for name in ("md", "html", "csv", "json", "tex"):
        result.save(tmp_path / f"ferry.{name}")
    assert result.families["robust"].policy.action({"leg": 3, "loaded": False, "gust(b1)": True}) == {}
    with pytest.raises(fa.InputError, match="not listed"):
        result.state_map()


@pytest.mark.parametrize("seed", range(6))
def test_the_exported_mdp_has_the_weighted_value(seed, tmp_path):
    problem = random_problem(seed, termination=bool(seed % 2))
    keep = [variable.name for variable in some_variables(problem.model, seed)]
    fa.export(problem, path := tmp_path / "blocks.npz", keep=keep, listed=False)
    arrays, matrix = np.load(path), load_npz(path)
    assert matrix.sum(axis=1) == pytest.approx(1)
    values = np.zeros(matrix.shape[1])
    for _ in range(arrays["horizon"]):
        q_values = arrays["R"] + arrays["beta"] * (matrix @ values)
        values = np.maximum.reduceat(q_values, np.unique(arrays["s_indices"], return_index=True)[1])
    projected = fa.abstract(problem, keep=keep, families=(), listed=False).projected
    assert values @ arrays["start"] == pytest.approx(projected.weighted(allowance()).numbers["value"])


@pytest.mark.parametrize("seed", range(8))
def test_storm_finds_the_interval_bounds(seed, tmp_path):
    problem = problem_of(weak_model(seed), discount=1.0)
    file = fa.export(problem, tmp_path / "blocks.drn", keep="x", family="interval", listed=False).files[0]
    projected = fa.abstract(problem, keep="x", families=(), listed=False).projected
    found, own = in_storm(file), projected.interval(allowance()).numbers
    assert (found["lower"], found["upper"]) == pytest.approx((own["lower"], own["upper"]), abs=1e-5)


def test_the_blocks_serve_a_learner_and_an_environment():
    result = unlisted(problem := fa.load("ferry"), CORE, ())
    assert "aggregated" in fa.learn(problem, by=result, steps=200, runs=1).policies
    env = fa.observe(fa.environment(problem), result)
    assert (env.observation_space.n, env.reset(seed=0)[0]) == (16, result.block_of({}))


def test_a_large_model_is_exported_with_intervals(tmp_path):
    problem = corpus_problem("competitions/IPPC2011/SysAdmin/MDP", 10)
    result = fa.export(
        problem, path := tmp_path / "blocks.drn", keep=["running(c1)", "running(c2)"], family="interval"
    )
    assert "from the DBN: an MDP of 4 states" in result.files[0].content
    assert "reboot(c1)" in path.read_text()
