import copy
import math
import pickle
import sys
from collections import Counter

import numpy as np
import pytest
from hypothesis import given

import factored_abs as fa
from factored_abs.interop.environment import Environment
from tests.models import corpus_problem, problem_of, random_problem, seeds
from tests.oracle.brute import Assignment, Oracle

gymnasium = pytest.importorskip("gymnasium")
check_env = pytest.importorskip("gymnasium.utils.env_checker").check_env

SWITCHES = """
domain switches {
    types { switch : object; };
    pvariables {
        count : { state-fluent, int, default = 0 };
        flip(switch) : { action-fluent, bool, default = false };
        dial : { action-fluent, int, default = 0 };
    };
    cpfs { count' = count + dial + [sum_{?s : switch} flip(?s)]; };
    reward = count;
    action-preconditions { dial >= -3; dial <= 5; count > 0 => dial > 0; [sum_{?s : switch} flip(?s)] >= 2; };
}
non-fluents forty { domain = switches; objects { switch : { NAMES }; }; }
instance all { domain = switches; non-fluents = forty; horizon = 3; discount = 1.0; }
""".replace("NAMES", ", ".join(f"s{n}" for n in range(40)))


def whole(env, action):
    defaults = {variable.name: variable.type.decode(variable.default) for variable in env.model.actions}
    return Assignment(defaults | env.named_action(action))


@pytest.mark.parametrize(
    "problem",
    [
        lambda: fa.load("taxi"),
        lambda: problem_of(SWITCHES),
        lambda: corpus_problem("competitions/IPPC2018/EarthObservation"),
        lambda: corpus_problem("competitions/IPPC2014/Elevators/MDP", 2),
    ],
)
def test_it_passes_gymnasiums_check(problem):
    check_env(fa.environment(problem()), skip_render_check=True)


@given(seeds)
def test_steps_and_masks_are_those_of_the_oracle(seed):
    problem = random_problem(seed, horizon=5)
    oracle, env = Oracle(problem.program), fa.environment(problem)
    env.action_space.seed(seed)
    observation, info = env.reset(seed=seed)
    assert Assignment(env.named_state(observation)) in oracle.starts
    for time in range(5):
        state, action = Assignment(env.named_state(observation)), env.action_space.sample()
        if oracle.is_terminal(state):
            assert env.step(action)[1:4] == (0, True, False)
            return
        legal = np.flatnonzero(info["action_mask"])
        assert {whole(env, each) for each in legal} == set(oracle.actions(state))
        observation, reward, terminated, truncated, info = env.step(action)
        assert observation in env.observation_space
        assert info["illegal"] == (action not in legal)
        following = Assignment(env.named_state(observation))
        outcomes = oracle.step(state, whole(env, legal[0] if info["illegal"] else action))
        assert any(outcome == (following, pytest.approx(reward)) for outcome in outcomes)
        assert (terminated, truncated) == (oracle.is_terminal(following), time == 4 and not terminated)
        if terminated:
            break
    with pytest.raises(gymnasium.error.ResetNeeded):
        env.step(action)


@given(seeds)
def test_a_mask_by_variable_allows_every_legal_action_and_the_stand_in_is_one(seed):
    problem = random_problem(seed, preconditions=True, termination=False)
    env = Environment(problem.model, most_numbered=0)
    oracle, state = Oracle(problem.program), Assignment(env.named_state(env.reset(seed=seed)[0]))
    for action in oracle.actions(state):
        places = env.action(action) - env.action_space.start
        assert all(mask[place] for mask, place in zip(env.action_masks(), places, strict=True))
    env.action_space.seed(seed)
    following = Assignment(env.named_state(env.step(env.action_space.sample())[0]))
    assert any(following in oracle.successors(state, action) for action in oracle.actions(state))


def test_a_policy_earns_its_value_and_a_seed_repeats_the_run():
    problem = fa.load("network", horizon=6)
    solution, env = fa.solve(problem), fa.environment(problem)

    def episode(seed=None):
        (observation, _), total = env.reset(seed=seed), 0
        for time in range(6):
            action = solution.policy.action(env.named_state(observation), 6 - time)
            observation, reward, *_ = env.step(env.action(action))
            total += env.discount**time * reward
        return total

    returns = [episode(0), *(episode() for _ in range(300))]
    assert abs(np.mean(returns) - solution.value) < 4 * np.std(returns) / math.sqrt(300)
    assert [episode(0), *(episode() for _ in range(20))] == returns[:21]


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda env: pickle.loads(pickle.dumps(env))])
def test_a_copy_goes_on_as_the_original_does(duplicate):
    env = fa.environment(fa.load("taxi-fickle"))
    env.reset(seed=0)
    env.step(1)

    def run(env):
        return [*(env.step(action)[0].tolist() for action in [0, 1, 2, 3] * 5), env.reset()[0].tolist()]

    assert run(duplicate(env)) == run(env)


def test_several_starts_are_equally_likely():
    env = fa.environment(fa.load("taxi"))
    env.reset(seed=0)
    columns = Counter(env.named_state(env.reset()[0])["taxi-x"] for _ in range(2000))
    assert list(columns.values()) == pytest.approx([400] * 5, abs=80)


def test_a_huge_action_space_and_an_unbounded_integer():
    env = fa.environment(problem_of(SWITCHES))
    assert isinstance(env.observation_space, gymnasium.spaces.Box)
    env.reset(seed=0)
    observation, *_, info = env.step(env.action({}))
    assert (observation.tolist(), info) == ([2], {"illegal": True})
    assert env.action_masks()[-1].tolist() == [0, 0, 0, 0, 1, 1, 1, 1, 1]
    observation, *_, info = env.step(env.action({"flip(s1)": True, "flip(s7)": True, "dial": 5}))
    assert (observation.tolist(), info) == ([9], {"illegal": False})


def test_bad_actions_are_refused():
    env = fa.environment(problem_of(SWITCHES), strict=True)
    env.reset()
    with pytest.raises(fa.InputError, match="this precondition fails"):
        env.step(env.action({}))
    with pytest.raises(fa.InputError, match="not in the action space"):
        env.step(env.action({"dial": 6}))
    env = fa.environment(fa.load("taxi"))
    env.reset()
    for action in (-1, 99, 0.5, "north"):
        with pytest.raises(fa.InputError, match="not in the action space"):
            env.step(action)


@pytest.mark.filterwarnings("ignore:.*is different from the unwrapped")
def test_wrappers_show_the_kept_variables_or_the_block():
    coffee = fa.load("coffee", non_fluents=["SLIP-WET=0.1"])
    analysis, blocks = fa.analyze(coffee), fa.abstract(coffee, families=[])
    env = fa.environment(coffee)
    kept, by_block = fa.observe(env, analysis), fa.observe(env, blocks)
    assert set(env.variables) - set(kept.variables) == set(analysis.irrelevant) != set()
    env.reset(seed=0)
    for action in (1, 2, 3):
        observation = env.step(action)[0]
        state = env.named_state(observation)
        numbers = dict(zip(env.variables, observation, strict=True))
        assert kept.observation(observation).tolist() == [numbers[name] for name in kept.variables]
        assert by_block.observation(observation) == blocks.block_of(state)
    for wrapper in (kept, by_block):
        check_env(wrapper, skip_render_check=True)
    with pytest.raises(fa.InputError, match="another model"):
        fa.observe(fa.environment(fa.load("taxi")), blocks)


def test_a_missing_library_says_how_to_install_it(monkeypatch):
    monkeypatch.setitem(sys.modules, "gymnasium", None)
    with pytest.raises(ImportError, match="pip install gymnasium"):
        fa.environment(fa.load("taxi"))
