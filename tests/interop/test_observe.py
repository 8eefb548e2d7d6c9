import copy
import pickle

import gymnasium
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

import factored_abs as fa

pytestmark = pytest.mark.filterwarnings("ignore:.*WARN")

LAMPS = """
domain lamps {
  types { lamp : object; glow : {@dim, @bright}; };
  pvariables {
    lit(lamp) : { state-fluent, bool, default = false };
    mood : { state-fluent, glow, default = @dim };
    flip(lamp) : { action-fluent, bool, default = false };
  };
  cpfs {
    lit'(?l) = lit(?l) | flip(?l);
    mood' = if (mood == @dim) then @bright else @dim;
  };
  reward = sum_{?l : lamp} [lit(?l)];
}
"""
ROOM = """
non-fluents nf { domain = lamps; objects { lamp : {%s}; }; }
instance room { domain = lamps; non-fluents = nf; max-nondef-actions = 1; horizon = 3; discount = 1.0; }
"""


def column(state):
    return state["taxi-x"]


def lake_row(state):
    return state["state"] // 4


def lamps(folder, objects="a, b"):
    pyrddlgym = pytest.importorskip("pyRDDLGym")
    files = folder / "domain.rddl", folder / f"{len(objects)}.rddl"
    for file, text in zip(files, (LAMPS, ROOM % objects), strict=True):
        file.write_text(text)
    return fa.load(*files), pyrddlgym.make(*map(str, files))


def run(env):
    return [np.asarray(env.step(action % env.action_space.n)[0]).tolist() for action in (1, 0)]


def assert_sound(env):
    check_env(env, skip_render_check=True)
    env.reset(seed=1)
    copies = [pickle.loads(pickle.dumps(env)), copy.deepcopy(env)]
    assert [run(each) for each in copies] == [run(env)] * 2


def test_every_view_of_a_wrapped_environment_keeps_the_actions():
    taxi = fa.load("taxi")
    blocks = fa.abstract(taxi, keep="taxi-x", families=[])
    for shown in ("taxi-x", fa.analyze(taxi), blocks, column):
        whole = fa.environment(taxi)
        env = fa.observe(gymnasium.wrappers.TimeLimit(whole, 50), shown)
        assert_sound(env)
        assert env.action_masks().tolist() == whole.action_masks().tolist()
        assert env.named_action(env.action({"north": True})) == {"north": True}


def test_a_function_gives_labels_or_features():
    whole = fa.environment(fa.load("taxi"))
    labelled = fa.observe(fa.observe(whole, ["taxi-x", "passenger"]), column)
    features = fa.observe(whole, lambda state: int(column(state)[-1]) + 3, space=gymnasium.spaces.Discrete(8))
    for seed in range(5):
        place = column(whole.named_state(whole.reset(seed=seed)[0]))
        assert labelled.labels[labelled.reset(seed=seed)[0]] == place
        assert features.reset(seed=seed)[0] == int(place[-1]) + 3
    with pytest.raises(fa.InputError, match="space="):
        fa.observe(whole, lambda state: [1])


def test_a_toy_text_environment():
    lake = gymnasium.make("FrozenLake-v1")
    rows = fa.abstract(fa.from_gymnasium(lake), by=[cell // 4 for cell in range(16)], families=[])
    for shown in (rows, lake_row):
        assert_sound(env := fa.observe(lake, shown))
        assert [env.observation(cell) for cell in (3, 4, 15)] == [0, 1, 3]
        assert not hasattr(env, "action_masks")
    for other in ("FrozenLake8x8-v1", "CartPole-v1"):
        with pytest.raises(fa.InputError, match="the environment shows"):
            fa.observe(gymnasium.make(other), rows)


def test_an_environment_of_pyrddlgym(tmp_path):
    problem, gym = lamps(tmp_path)
    blocks = fa.abstract(problem, keep="mood", families=[])
    views = [fa.observe(gym, fa.analyze(problem)), fa.observe(gym, blocks), fa.observe(gym, mood, problem)]
    gym.reset(seed=0)
    state = gym.step({"flip___b": True})[0]
    kept, block, label = (view.observation(state) for view in views)
    assert views[0].named_state(kept) == {"lit(a)": False, "lit(b)": True}
    assert block == blocks.block_of({"mood": "@bright", "lit(b)": True}) != views[1].reset()[0]
    assert views[2].labels[label] == "@bright"
    with pytest.raises(fa.InputError, match="problem="):
        fa.observe(gym, "mood")
    with pytest.raises(fa.InputError, match="'lit___c', which the model lacks"):
        fa.observe(lamps(tmp_path, "a, b, c")[1], blocks)


def mood(state):
    return state["mood"]


def test_a_function_is_an_agent(tmp_path):
    problem, gym = lamps(tmp_path)
    for model in (problem, fa.analyze(problem).model):
        agent = fa.agent(lambda state: {"flip(b)" if state["lit(a)"] else "flip(a)": True}, model)
        assert agent.evaluate(gym, episodes=2)["mean"] == 3


def test_reduced_models_are_environments():
    for model in (fa.analyze(fa.load("coffee")).model, fa.subtask(fa.load("taxi"), "navigate(@red)")):
        assert_sound(env := fa.environment(model))
        assert env.variables == [variable.name for variable in model.variables]
        assert_sound(fa.observe(env, fa.abstract(model, families=[])))


def test_a_table_is_an_environment():
    moves = np.eye(3)[[[1, 0], [1, 2], [2, 2]]]
    table = fa.from_arrays(moves, [[1, -np.inf], [2, 3], [0, 0]], terminal=[2])
    assert_sound(env := fa.environment(table))
    assert env.reset()[1]["action_mask"].tolist() == [1, 0]
    steps = [env.step(1) for _ in range(2)]
    assert [(s[0], r, ended, info["illegal"]) for s, r, ended, _, info in steps] == [
        (1, 1, False, True),
        (2, 3, True, False),
    ]
    (strict := fa.environment(table, strict=True)).reset()
    with pytest.raises(fa.InputError, match="action 1 is not legal in the state 0"):
        strict.step(1)
