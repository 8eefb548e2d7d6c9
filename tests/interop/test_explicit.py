"""Each listed format is read back by the tool that it is for, which must find our value."""

import json
import math
import re

import numpy as np
import pytest
from click.testing import CliRunner
from hypothesis import given
from scipy import sparse

import factored_abs as fa
from factored_abs.cli import cli
from tests.models import random_problem, seeds
from tests.oracle.brute import Oracle


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("explicit")


def problem_for(seed):
    """With and without a horizon and a discount."""
    horizon, discount = [(4, 1.0), (3, 0.8), (math.inf, 0.7)][seed % 3]
    return random_problem(seed, states=24, actions=5, horizon=horizon, discount=discount)


def some_variable(problem):
    return problem.model.variables[0].name


def in_storm(file):
    """What each formula of the report gives."""
    stormpy = pytest.importorskip("stormpy")
    modes = stormpy.UncertaintyResolutionMode
    if file.path.suffix == ".umb":
        model = stormpy.build_model_from_umb(file.path)
    else:
        model = stormpy.build_model_from_drn[stormpy.Interval if "lower" in file.formulas else float](
            file.path
        )
    assert len(model.initial_states) == file.initial_states
    found = {}
    for name, formula in file.formulas.items():
        mode = {"lower": modes.ROBUST, "upper": modes.COOPERATIVE}.get(name)
        options = {} if mode is None else {"uncertainty_resolution_mode": mode}
        values = stormpy.model_checking(model, stormpy.parse_properties(formula)[0], **options)
        found[name] = np.mean([float(values[state]) for state in model.initial_states])
    return found


def in_quantecon(path):
    markov = pytest.importorskip("quantecon.markov")
    with np.load(path, allow_pickle=False) as file:
        arrays = dict(file)
    assert arrays["version"] == 1
    problem = markov.DiscreteDP(
        arrays["R"], sparse.load_npz(path), arrays["beta"], arrays["s_indices"], arrays["a_indices"]
    )
    if arrays["horizon"] < 0:
        return arrays["start"] @ problem.solve().v
    return arrays["start"] @ markov.backward_induction(problem, int(arrays["horizon"]))[0][0]


def read_pomdp(path):
    """Follows Cassandra's specification, for the forms of entry that we write."""
    text = re.sub("#.*", "", path.read_text())
    head = dict(re.findall(r"^([a-z]+): (.*)$", text, re.MULTILINE))
    states, actions, observations = (int(head[key]) for key in ("states", "actions", "observations"))
    tables = {
        "T": np.zeros((actions, states, states)),
        "O": np.zeros((actions, states, observations)),
        "R": np.zeros((actions, states, 1, 1)),
    }
    entries = re.findall(r"^([TOR]): ([\d*: ]+) (-?\d+\.\d+)$", text, re.MULTILINE)
    assert len(entries) + len(head) == len(text.strip().splitlines())
    for table, place, number in entries:
        tables[table][tuple(slice(None) if p == "*" else int(p) for p in place.split(" : "))] = float(number)
    assert np.allclose(tables["T"].sum(axis=2), 1)
    assert np.allclose(tables["O"].sum(axis=2), 1)
    return tables, np.array(head["start"].split(), float), float(head["discount"])


def belief_value(tables, belief, discount, steps):
    if not steps or not belief.any():
        return 0.0
    return max(
        belief @ rewards[:, 0, 0]
        + discount * sum(belief_value(tables, belief @ moves * o, discount, steps - 1) for o in seen.T)
        for moves, seen, rewards in zip(*tables.values(), strict=True)
    )


@given(seeds)
def test_storm_finds_the_value_of_the_ground_model(folder, seed):
    problem = problem_for(seed)
    value = Oracle(problem.program).value()
    for file in fa.export(problem, folder / "m.drn", folder / "m.umb", prune=seed % 4 > 0).files:
        assert in_storm(file) == {"value": pytest.approx(value, rel=1e-4, abs=1e-4)}


@given(seeds)
def test_storm_finds_the_values_of_the_abstract_models(folder, seed):
    problem = problem_for(seed)
    keep, paths = some_variable(problem), (folder / "m.drn", folder / "m.umb")
    rows = fa.abstract(problem, keep=keep, families="weighted,interval", deciding=False).families
    for file in fa.export(problem, *paths, keep=keep).files:
        assert in_storm(file) == {"value": pytest.approx(rows["weighted"].value, rel=1e-4, abs=1e-4)}
    bounds = {"lower": rows["interval"].lower, "upper": rows["interval"].upper}
    for file in fa.export(problem, *paths, keep=keep, family="interval").files:
        assert in_storm(file) == pytest.approx(bounds, abs=1e-6)


@pytest.mark.parametrize("discount", [0, 0.5, 1])
def test_starts_of_unequal_weight_are_drawn_by_a_first_step(folder, discount):
    stay = np.eye(2)[:, None, :]
    table = fa.from_arrays(stay, [[1], [-5]], starts=[0.75, 0.25], horizon=2, discount=discount)
    for file in fa.export(table, folder / "m.drn", folder / "m.umb").files:
        assert in_storm(file) == {"value": pytest.approx(-0.5 * (1 + discount))}


def test_an_unbounded_total_has_a_formula_unless_its_rewards_have_both_signs(folder):
    def exported(first, second):
        chain = [[[0.5, 0.5, 0]], [[0, 0, 1]], [[0, 0, 1]]]
        return fa.export(fa.from_arrays(chain, [[first], [second], [0]], terminal=[2]), folder / "m.umb")

    assert in_storm(exported(1, 3).files[0]) == {"value": pytest.approx(5, rel=1e-4)}
    assert in_storm(exported(-1, -3).files[0]) == {"cost": pytest.approx(5, rel=1e-4)}
    assert "Storm has no formula" in str(exported(-1, 3))


@pytest.mark.parametrize("suffix", [".drn", ".umb"])
def test_storm_reads_the_names_of_the_actions(folder, suffix):
    stormpy = pytest.importorskip("stormpy")
    path = fa.export(fa.load("taxi"), folder / f"m{suffix}").files[0].path
    if suffix == ".umb":
        model = stormpy.build_model_from_umb(path)
    else:
        options = stormpy.io.DirectEncodingParserOptions()
        options.build_choice_labeling = True
        model = stormpy.build_model_from_drn(path, options=options)
    assert {"north", "pickup", "none"} <= model.choice_labeling.get_labels()


@pytest.mark.filterwarnings("ignore:infinite horizon")
@given(seeds)
def test_quantecon_finds_the_ground_and_the_weighted_value(folder, seed):
    problem, path = problem_for(seed), folder / "m.npz"
    fa.export(problem, path)
    assert in_quantecon(path) == pytest.approx(Oracle(problem.program).value(), abs=1e-8)
    blocks = {"keep": some_variable(problem)} if seed % 2 else {"criterion": "homomorphism"}
    fa.export(problem, path, **blocks)
    weighted = fa.abstract(problem, families="weighted", deciding=False, **blocks).families["weighted"]
    assert in_quantecon(path) == pytest.approx(weighted.value, abs=1e-8)


@given(seeds)
def test_the_pomdp_has_the_value_of_the_pomdp_family(folder, seed):
    problem, path = random_problem(seed, states=12, actions=3, horizon=2, discount=0.9), folder / "m.pomdp"
    extra = "extra first step" in fa.export(problem, path, keep=some_variable(problem)).files[0].content
    rows = fa.abstract(problem, keep=some_variable(problem), families="pomdp", deciding=False)
    expected = rows.families["pomdp"].value
    assert belief_value(*read_pomdp(path), steps=2 + extra) == pytest.approx(expected * 0.9**extra, abs=1e-9)


def test_a_file_of_many_slices_is_the_same(folder, monkeypatch):
    taxi, paths = fa.load("taxi"), (folder / "m.drn", folder / "m.pomdp")
    whole = [sorted(file.path.read_text().splitlines()) for file in fa.export(taxi, *paths).files]
    monkeypatch.setattr("factored_abs.interop.storm.AT_ONCE", 50)
    monkeypatch.setattr("factored_abs.interop.pomdp.AT_ONCE", 50)
    files = fa.export(taxi, *paths).files
    assert [sorted(file.path.read_text().splitlines()) for file in files] == whole
    assert in_storm(files[0]) == {"value": pytest.approx(fa.solve(taxi).value)}


def test_an_unbounded_integer_is_listed_as_far_as_the_horizon(folder):
    text = """
        domain counter {
            pvariables {
                n : { state-fluent, int, default = 0 };
                up : { action-fluent, bool, default = false };
            };
            cpfs { n' = n + up; };
            reward = n;
        }
        instance four { domain = counter; horizon = 4; discount = 1.0; }
    """
    (file,) = fa.export(fa.load(text=text), folder / "m.drn").files
    assert in_storm(file) == {"value": 0 + 1 + 2 + 3}


def test_the_network_is_of_the_pruned_model(folder):
    coffee = fa.load("coffee", non_fluents=["SLIP-WET=0.1"])
    for name in ("m.dot", "m.svg"):
        assert "muddy" in fa.export(coffee, folder / name, prune=False).files[0].path.read_text()
        assert "muddy" not in fa.export(coffee, folder / name).files[0].path.read_text()


def test_the_command_takes_the_blocks_of_abstract(tmp_path):
    def run(*arguments):
        return CliRunner().invoke(cli, ["export", "taxi", *map(str, arguments)])

    result = run("--keep", "passenger", "--family", "interval", "-o", tmp_path / "m.umb", "--json")
    assert set(json.loads(result.stdout)["files"][0]["formulas"]) == {"lower", "upper"}
    for wrong, complaint in (
        (["--family", "interval", "-o", tmp_path / "n.drn", "-o", tmp_path / "n.npz"], ".drn .umb"),
        (["--keep", "passenger", "-o", tmp_path / "n.rddl"], "can be written as"),
        (["--family", "intervals", "-o", tmp_path / "n.drn"], "did you mean 'interval'"),
    ):
        result = run(*wrong)
        assert (result.exit_code, complaint in result.stderr) == (2, True)
    assert [path.name for path in tmp_path.iterdir()] == ["m.umb"]
