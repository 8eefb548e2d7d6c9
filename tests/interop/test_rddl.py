import re
import warnings
from random import Random

import pytest
from click.testing import CliRunner
from hypothesis import given

import factored_abs as fa
from factored_abs.cli import cli
from factored_abs.hierarchy.subtask import subtask_model
from factored_abs.model import build
from factored_abs.model.expr import BOOL
from tests.api.test_builder import Twins, corridor
from tests.model.small import model_text, objects
from tests.models import ARCHIVE, corpus_problem, problem_of, random_problem, seeds
from tests.oracle.brute import Oracle
from tests.reductions.worlds import small_model


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return tmp_path_factory.mktemp("export") / "small.rddl"


def exported(problem, path, **options):
    fa.export(problem, path, **options)
    small = problem_of(path.read_text())
    assert not small.program.warnings
    return small


@pytest.fixture(scope="module")
def simulator_of():
    """pyRDDLGym's simulator of a file. Its parser takes long to build, so there is just one."""
    pytest.importorskip("pyRDDLGym")
    from pyRDDLGym.core.compiler.model import RDDLLiftedModel
    from pyRDDLGym.core.parser.parser import RDDLParser
    from pyRDDLGym.core.parser.reader import RDDLReader
    from pyRDDLGym.core.simulator import RDDLSimulator

    parser = RDDLParser()
    parser.build(debug=False, write_tables=False)

    def load(*paths):
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            simulator = RDDLSimulator(RDDLLiftedModel(parser.parse(RDDLReader(*paths).rddltxt)))
        simulator.seed(0)
        return simulator

    return load


def gym_name(variable):
    arguments = "__".join(variable.arguments).replace("@", "")
    return f"{variable.fluent}___{arguments}" if arguments else variable.fluent


def from_gym(variables, values):
    def number(variable, value):
        return variable.type.labels.index(f"@{value}") if variable.type.labels else float(value)

    return {variable: number(variable, values[gym_name(variable)]) for variable in variables}


def assert_gym_steps_like_us(simulator, model, rng, steps=4):
    """Each next value and reward that pyRDDLGym draws lies within the bounds that our model gives it."""
    from factored_abs.model.static.narrowing import Evaluation

    simulator.reset()
    state = from_gym(model.variables, simulator.states)
    assert state == pytest.approx(model.starts.fixed)
    for _ in range(steps):
        action = {variable: variable.default for variable in model.actions}
        changed = rng.choice(model.actions)
        action[changed] = rng.choice(model.values_of(changed) or [changed.default])
        chosen = {gym_name(changed): bool(action[changed]) if changed.type is BOOL else action[changed]}
        given = build.Substitution.of_values(state | action)
        allowed = simulator.check_action_preconditions(simulator.prepare_actions_for_sim(chosen), silent=True)
        assert allowed == given(model.applicable).tag
        _, reward, done = simulator.step(simulator.prepare_actions_for_sim(chosen))
        state = from_gym(model.variables, simulator.states)
        for node, value in zip(
            (*model.transitions.values(), model.reward), (*state.values(), reward), strict=True
        ):
            low, high = Evaluation({}, given(node)).bounds(given(node))
            assert low - 1e-6 <= value <= high + 1e-6
        assert done == build.evaluate(model.terminal, state)


@given(seeds)
def test_a_random_model_keeps_its_value_and_runs_in_pyrddlgym(path, simulator_of, seed):
    problem = random_problem(seed, starts=False, states=16, actions=6)
    small = exported(problem, path, prune=seed % 4 > 0)
    assert Oracle(small.program).value() == pytest.approx(Oracle(problem.program).value())
    assert_gym_steps_like_us(simulator_of(path), small.model, Random(seed))


@pytest.mark.parametrize(
    "folder",
    [f"competitions/IPPC2011/{name}/MDP" for name in ("Elevators", "Navigation", "SkillTeaching")]
    + ["competitions/IPPC2014/TriangleTireworld/MDP"],
)
def test_a_public_model_shrinks_and_keeps_its_value(path, simulator_of, folder):
    problem = corpus_problem(folder)
    small = exported(problem, path)
    assert len(small.model.variables) < len(problem.model.variables)
    assert {gym_name(a) for a in small.model.actions} <= {gym_name(a) for a in problem.model.actions}
    assert fa.solve(small, prune=False).value == pytest.approx(fa.solve(problem, prune=False).value)
    assert_gym_steps_like_us(simulator_of(path), small.model, Random(0))


@pytest.mark.slow
@pytest.mark.parametrize(
    "domain", sorted(ARCHIVE.rglob("domain.rddl")), ids=lambda p: str(p.parent.relative_to(ARCHIVE))
)
def test_each_public_domain_runs_in_pyrddlgym(path, simulator_of, domain):
    if "cholesky" in domain.read_text(errors="replace"):
        pytest.skip("matrix operations are refused")
    problem = fa.load(domain, min(domain.parent.glob("instance*.rddl")))
    assert_gym_steps_like_us(
        simulator_of(fa.export(problem, path).files[0].path), problem_of(path.read_text()).model, Random(0), 2
    )


def lamps(count, cpf="lit(?l) ~= push(?l)", reward="sum_{?l : lamp} lit(?l)", **others):
    fluents = "fact real WORTH(lamp); state bool lit(lamp); action bool push(lamp)"
    return problem_of(
        model_text(
            fluents, f"lit'(?l) = {cpf};", reward, "lamp : object;", objects=objects("lamp", count), **others
        )
    )


def test_groundings_that_are_alike_share_one_lifted_definition(path):
    exported(lamps(3), path)
    assert "lit'(?lamp) = lit(?lamp) ~= push(?lamp);" in path.read_text()


def test_the_header_says_what_was_dropped(path):
    problem = lamps(3, reward="sum_{?l : lamp} [WORTH(?l) * lit(?l)]", facts="WORTH(l1) = 0.00000001;")
    small = exported(problem, path)
    assert [variable.name for variable in small.model.variables] == ["lit(@l1)"]
    assert re.search(r"dropped:\n// +reaches no reward: lit\(l0\)", path.read_text())
    assert Oracle(small.program).value() == pytest.approx(3e-8, rel=1e-9, abs=0)


def test_a_dropped_action_that_is_still_declared_is_forbidden(path):
    text = model_text(
        "state bool on; action bool flip(side,side)",
        "on' = flip(@left, @left) ^ ~on | flip(@right, @right) ^ on ^ Bernoulli(0.5);",
        "on - flip(@left, @right)",
        "side : {@left, @right};",
    )
    oracle = Oracle(exported(problem_of(text), path).program)
    assert not any(action["flip(@left,@right)"] for action in oracle.actions(*oracle.starts))


def test_an_integer_action_keeps_its_bounds(path):
    rules = "action-preconditions { push >= 0; push <= 2; };"
    problem = problem_of(model_text("state bool on; action int push", "on' = ~on;", "on * push", rules=rules))
    assert Oracle(exported(problem, path).program).value() == 4


def test_long_sums_and_ladders_stay_within_pyrddlgyms_recursion(path, simulator_of):
    facts = " ".join(f"WORTH(l{n}) = {n / 1000};" for n in range(600))
    rules = "action-preconditions { (sum_{?l : lamp} push(?l)) <= 1; };"
    small = exported(
        lamps(600, "push(?l) | Bernoulli(WORTH(?l))", facts=facts, rules=rules), path, prune=False
    )
    assert_gym_steps_like_us(simulator_of(path), small.model, Random(0), steps=1)


def test_names_that_pyrddlgym_reserves_are_changed_and_explained(path, simulator_of):
    small = exported(
        problem_of(model_text("state bool level; action bool go", "level' = go ^ ~level;", "level")), path
    )
    assert "level-2 = level" in path.read_text()
    assert_gym_steps_like_us(simulator_of(path), small.model, Random(0))


def test_a_condition_that_picks_one_start_is_exported_and_several_are_refused(path):
    text = model_text("state bool a; state bool b", "a' = b; b' = a;", "a + 2 * b", horizon=1)
    assert Oracle(exported(problem_of(text, starts="(a | b) ^ (a == b)"), path).program).value() == 3
    with pytest.raises(fa.InputError, match="one start state"):
        fa.export(problem_of(text, starts="a | b"), path)


def test_the_command_writes_the_file_or_leaves_it_alone(tmp_path):
    folder = ARCHIVE / "competitions/IPPC2011/SysAdmin/MDP"
    model, target = [str(folder / "domain.rddl"), str(folder / "instance1.rddl")], tmp_path / "small.rddl"
    assert CliRunner().invoke(cli, ["export", *model, "-o", str(target)]).exit_code == 0
    text = target.read_text()
    assert "reboot(computer) : { action-fluent" in text
    for wrong in (["-o", str(target), "--starts", "true"], ["-o", str(tmp_path / "small.rdl")], []):
        assert CliRunner().invoke(cli, ["export", *model, *wrong]).exit_code == 2
    assert [file.read_text() for file in tmp_path.iterdir()] == [text]


def test_the_refusal_of_several_starts_shows_one_that_works(tmp_path):
    with pytest.raises(fa.InputError, match="one start state") as refusal:
        fa.export(fa.load("taxi"), tmp_path / "taxi.rddl")
    problem = fa.load("taxi", starts=str(refusal.value).split("'")[1])
    fa.export(problem, tmp_path / "taxi.rddl")
    assert fa.solve(fa.load(tmp_path / "taxi.rddl")).value == pytest.approx(fa.solve(problem).value)


def test_a_fluent_named_like_a_value_loads_in_pyrddlgym(path, simulator_of):
    text = small_model(
        {"red": "Bernoulli(0.5)", "hue : colour = @red": "if (red) then @blue else @red"},
        "hue == @red",
        types="colour : {@red, @blue};",
    )
    exported(problem_of(text), path)
    assert "red-2 = red" in path.read_text()
    assert simulator_of(path).reset()[0]["hue"] == "red"


@pytest.mark.parametrize("seed", range(4))
def test_a_built_model_runs_in_pyrddlgym(path, simulator_of, seed):
    model = corridor(horizon=9) if seed == 0 else Twins(seed).models()[0]
    small = exported(model, path, prune=False)
    assert Oracle(small.program).value() == pytest.approx(fa.solve(model).value)
    assert_gym_steps_like_us(simulator_of(path), small.model, Random(seed))


def test_a_subtask_keeps_its_value(path):
    taxi = fa.load(
        "taxi", init_state={"taxi-x": "x3", "taxi-y": "y4", "passenger": "red", "destination": "blue"}
    )
    task = subtask_model(taxi.model, "navigate(@red)")
    assert fa.solve(exported(task, path)).value == pytest.approx(fa.solve(task).value)
