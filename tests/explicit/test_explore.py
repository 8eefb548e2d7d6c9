"""Exploring against brute force: the same states, legal actions, rewards and transition probabilities."""

import math

import numpy as np
import pytest
from hypothesis import given

from factored_abs.explicit.explore import explore
from factored_abs.explicit.operators.rows import ContractedOperator
from factored_abs.explicit.stepping.sampler import Sampler
from factored_abs.explicit.stepping.step import SuccessorGenerator
from tests.models import corpus_problem, decode, encode, random_problem, seeds
from tests.oracle.brute import Oracle

either_operator = pytest.mark.parametrize("contraction_cost", [math.inf, 0], ids=["sparse", "contraction"])


@either_operator
@given(seed=seeds)
def test_the_flat_model_is_the_oracles(seed, contraction_cost):
    problem = random_problem(seed)
    oracle, mdp = Oracle(problem.program), explore(problem.model, contraction_cost=contraction_cost)
    states = decode(mdp.states.variables, mdp.states.values())
    actions = decode(mdp.action_variables, mdp.joint_actions)
    assert sorted(map(str, states)) == sorted(map(str, oracle.reachable))
    assert dict(zip([states[i] for i in mdp.starts], mdp.start_weights, strict=True)) == pytest.approx(
        oracle.starts
    )

    matrix, values = mdp.matrix().toarray(), np.random.default_rng(seed).random(mdp.size)
    assert mdp.expect(values) == pytest.approx(matrix @ values)
    for index, state in enumerate(states):
        choices = range(mdp.offsets[index], mdp.offsets[index + 1])
        assert {actions[mdp.actions[choice]] for choice in choices} == set(oracle.actions(state))
        for choice in choices:
            action = actions[mdp.actions[choice]]
            assert mdp.rewards[choice] == pytest.approx(oracle.reward(state, action))
            found = {states[after]: matrix[choice, after] for after in np.flatnonzero(matrix[choice])}
            assert found == pytest.approx(oracle.successors(state, action))


@either_operator
@given(seed=seeds)
def test_a_lumped_operator_gives_the_means_of_block_values(seed, contraction_cost):
    mdp = explore(random_problem(seed).model, contraction_cost=contraction_cost)
    rng = np.random.default_rng(seed)
    kept = mdp.states.values()[:, rng.random(len(mdp.states.variables)) < 0.5]
    by_variables = np.unique(np.c_[kept, np.zeros(mdp.size)], axis=0, return_inverse=True)[1]
    for blocks in (by_variables, rng.integers(3, size=mdp.size)):
        values = rng.random(blocks.max() + 1)
        choice_rows, operator = mdp.lump(blocks)
        assert operator.expect(values)[choice_rows] == pytest.approx(mdp.expect(values[blocks]))
        assert (operator.matrix() @ values)[choice_rows] == pytest.approx(mdp.expect(values[blocks]))


@given(seeds)
def test_steps_and_samples_follow_the_oracles_distribution(seed):
    problem = random_problem(seed)
    model, oracle, samples = problem.model, Oracle(problem.program), 4000
    step, sampler, rng = SuccessorGenerator(model), Sampler(model), np.random.default_rng(seed)
    for state in oracle.reachable[:3]:
        for action in oracle.actions(state)[-2:]:
            pair = encode(model.variables, [state]), encode(model.actions, [action])
            _, _, following, probabilities = step.outcomes(*pair)
            listed = decode(model.variables, following)
            for after, probability in oracle.successors(state, action).items():
                assert probabilities[[one == after for one in listed]].sum() == pytest.approx(probability)

            following, rewards, ended = sampler.step(*(part.repeat(samples, axis=0) for part in pair), rng)
            drawn, counts = np.unique(np.c_[following, rewards, ended], axis=0, return_counts=True)
            for row, count in zip(drawn, counts, strict=True):
                (after,) = decode(model.variables, [row[:-2]])
                joint = oracle.step(state, action).items()
                probability = sum(
                    p for (one, reward), p in joint if one == after and np.isclose(reward, row[-2])
                )
                assert probability > 0
                assert count / samples == pytest.approx(probability, abs=0.05)
                assert row[-1] == oracle.is_terminal(after)


def test_independent_noise_is_contracted_and_not_listed():
    mdp = explore(corpus_problem("competitions/IPPC2011/SysAdmin/MDP").model)
    assert isinstance(mdp.operator, ContractedOperator)
    assert mdp.operator.cost < mdp.operator.entries / 20
