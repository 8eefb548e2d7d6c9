"""pyRDDLGym's own steps, under random legal actions, are steps that our model allows and pays the same."""

from dataclasses import replace

import numpy as np
import pytest
from pyRDDLGym.core.compiler.model import RDDLLiftedModel
from pyRDDLGym.core.parser.parser import RDDLParser
from pyRDDLGym.core.parser.reader import RDDLReader
from pyRDDLGym.core.simulator import RDDLSimulator

from factored_abs.api.bundled import bundled
from factored_abs.api.load import read
from factored_abs.explicit.stepping.actions import LegalActions
from factored_abs.explicit.stepping.sampler import Sampler
from factored_abs.explicit.stepping.step import SuccessorGenerator
from factored_abs.model import build
from factored_abs.model.expr import BOOL, Variable
from factored_abs.symbolic.starts import start_distribution
from tests.models import ARCHIVE

FINITE = {
    "arcade": "Blackjack Eight Sokoban Sudoku Tetris TowerOfHanoi",
    "competitions/IPPC2011": "CooperativeRecon CrossingTraffic Elevators GameOfLife Navigation SkillTeaching "
    "SysAdmin Traffic",
    "competitions/IPPC2014": "AcademicAdvising CrossingTraffic Elevators SkillTeaching Tamarisk Traffic "
    "TriangleTireworld Wildfire",
    "competitions/IPPC2018": "AcademicAdvising ChromaticDice CooperativeRecon EarthObservation Manufacturer "
    "PushYourLuck RedFinnedBlueEye WildlifePreserve/p1",
    "or": "BinPacking Knapsack TSP",  # SupplyChain may ship any amount, so its actions cannot be listed.
    "rddlsim": "Logistics Pizza Sidewalk",
    "standalone": "Intruders/Discrete",
}
FOLDERS = [f"{group}/{name}" for group, names in FINITE.items() for name in names.split()]
STEPS = 20
SAMPLES = 5000


@pytest.fixture(scope="module")
def parser():
    parser = RDDLParser(lexer=None, verbose=False)
    parser.build(debug=False, write_tables=False)
    return parser


def gym_name(variable):
    arguments = "__".join(argument.lstrip("@") for argument in variable.arguments)
    return f"{variable.fluent}___{arguments}" if arguments else variable.fluent


def our_state(model, state):
    def number(variable):
        value, labels = state[gym_name(variable)], [label.lstrip("@") for label in variable.type.labels]
        return labels.index(value) if isinstance(value, str) else int(value)

    return np.array([[number(variable) for variable in model.variables]])


def gym_action(model, action):
    pairs = zip(model.actions, action.tolist(), strict=True)
    return {gym_name(v): bool(value) if v.type is BOOL else value for v, value in pairs if value != v.default}


def exact_probability(model):
    """The probability of a whole step, as the mean of a reward for it: next states can be too many to
    list.
    """
    targets = {v: Variable(f"{v.name}'", type=v.type) for v in model.variables}
    hit = build.all_of(build.equal(model.transitions[v], target) for v, target in targets.items())
    mean = mean_of(model, hit, targets.values())
    return lambda state, action, following: mean(np.hstack([state, following]), action)


def mean_of(model, reward, more=()):
    still = {variable: variable for variable in (*model.variables, *more)}
    step = SuccessorGenerator(replace(model, transitions=still, reward=reward))
    return lambda state, action: step.outcomes(state, action)[0].item()


def compare(parser, *paths):
    model = read(paths).model
    parser.lexer.build()
    lifted = RDDLLiftedModel(parser.parse(RDDLReader(*map(str, paths)).rddltxt))
    gym = RDDLSimulator(lifted, rng=np.random.default_rng(0))
    legal, sampler, rng = LegalActions(model), Sampler(model), np.random.default_rng(1)
    probability, mean = exact_probability(model), mean_of(model, model.reward)

    state = start = our_state(model, gym.reset()[0])
    assert start_distribution(model)[0].tolist() == start.tolist()
    for _ in range(min(STEPS, model.horizon)):
        number = rng.choice(legal(state)[1])
        action = legal.joint_actions[[number]]
        chosen = gym.prepare_actions_for_sim(gym_action(model, action[0]))
        assert gym.check_action_preconditions(chosen)
        observed, reward, done = gym.step(chosen)
        following = our_state(model, observed)

        drawn, rewards, ended = sampler.step(state.repeat(SAMPLES, 0), action.repeat(SAMPLES, 0), rng)
        assert rewards.mean() == pytest.approx(
            mean(state, action), abs=1e-6 + 5 * rewards.std() / SAMPLES**0.5
        )
        assert np.isclose(rewards, reward).any()
        same, odds = (drawn == following).all(axis=1), probability(state, action, following)
        assert odds > 0
        assert same.sum() == pytest.approx(SAMPLES * odds, abs=2 + 5 * (SAMPLES * odds) ** 0.5)
        assert (ended[same] == done).all()
        state = our_state(model, gym.reset()[0]) if done else following


@pytest.mark.parametrize("folder", FOLDERS)
def test_public_domains(parser, folder):
    directory = ARCHIVE / folder / "MDP" if (ARCHIVE / folder / "MDP").is_dir() else ARCHIVE / folder
    instances = (path for path in directory.glob("*.rddl") if path.stem != "domain")
    compare(parser, directory / "domain.rddl", min(instances, key=lambda path: (len(path.stem), path.stem)))


@pytest.mark.parametrize("name", [name for name in bundled() if not name.endswith("-hierarchy")])
def test_bundled_domains_are_plain_rddl_but_for_their_hierarchy(parser, name, tmp_path):
    path = tmp_path / "plain.rddl"
    path.write_text(
        bundled()[name].read_text(encoding="utf-8").partition("\nhierarchy ")[0], encoding="utf-8"
    )
    compare(parser, path)
