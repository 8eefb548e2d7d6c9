"""The mean-field circuit against brute force, and the policies that use it."""

import itertools
import math
from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import assume, given, settings

import factored_abs as fa
from factored_abs.explicit.stepping.evaluator import Evaluator
from factored_abs.policies.baselines import Noop
from factored_abs.policies.circuits import propagation
from factored_abs.policies.circuits.acting import Rollouts
from factored_abs.policies.circuits.lanes import LANES
from factored_abs.policies.circuits.propagation import EMPTY, NEGLIGIBLE
from factored_abs.policies.circuits.step import compile_step
from factored_abs.policies.circuits.training import Trainer
from factored_abs.policies.saving import load_policy
from factored_abs.projection.extremes import ReturnRange
from factored_abs.reductions.reduction import Reduction
from factored_abs.solvers.anytime.ladder import Ladder
from factored_abs.solvers.anytime.racing import PolicyRace
from tests.models import decode, encode, problem_of, random_problem, seeds
from tests.oracle.brute import Assignment, Oracle
from tests.policies.small import lookahead, trained

few = settings(max_examples=settings().max_examples // 4)


def marginals_of(model, compiled, states):
    return Evaluator(model.variables, compiled.features)(encode(model.variables, states))


def changes_of(model, circuit, action):
    return encode(model.actions, [action])[0, circuit.places] == circuit.values


def propagated(model, compiled, state, actions):
    """The total reward and excess of a plan, and the last marginals."""
    circuit, steps, count = compiled.circuit, len(actions), len(compiled.features)
    plan = [np.where(changes_of(model, circuit, a), np.arange(len(circuit.places)), EMPTY) for a in actions]
    registers, past = propagation.new_registers(circuit, steps), propagation.history(circuit)
    registers[past : past + count] = marginals_of(model, compiled, [state]).T
    totals = np.empty((2, LANES))
    plans = np.tile(plan, (LANES, 1, 1))
    propagation.propagate(circuit, registers, plans, 0, np.ones((steps, 2)), NEGLIGIBLE, totals)
    return *totals[:, -1], registers[past + steps * count :, -1]


def independent(distribution):
    """The product of its marginals."""
    marginals = {name: Counter() for name in next(iter(distribution))}
    for state, probability in distribution.items():
        for name, value in state.items():
            marginals[name][value] += probability
    return {
        Assignment(zip(marginals, (value for value, _ in row), strict=True)): math.prod(p for _, p in row)
        for row in itertools.product(*(own.items() for own in marginals.values()))
    }


def mean_field(oracle, state, actions):
    total, states = 0.0, {state: 1.0}
    for action in actions:
        following = Counter()
        for state, probability in states.items():
            total += probability * oracle.reward(state, action)
            following.update(
                {after: probability * p for after, p in oracle.successors(state, action).items()}
            )
        states = independent(following)
    return total, states


@given(seeds)
def test_the_circuit_is_exact_for_independent_variables(seed):
    problem, rng = random_problem(seed, preconditions=False, termination=False), np.random.default_rng(seed)
    model, oracle = problem.model, Oracle(problem.program)
    compiled, start = compile_step(model), next(iter(oracle.starts))
    choices = oracle.actions(start)
    gaps = []
    for plan in rng.integers(len(choices), size=(3, 3)):
        actions = [choices[number] for number in plan]
        reward, excess, marginals = propagated(model, compiled, start, actions)
        expected, states = mean_field(oracle, start, actions)
        assert marginals == pytest.approx(
            list(states.values()) @ marginals_of(model, compiled, states), abs=1e-4
        )
        assert excess == 0
        gaps.append(reward - expected)
    assert np.ptp(gaps) < 1e-3  # Constant terms are left out.


@given(seeds)
def test_a_step_from_a_known_state_is_exact_with_no_conditioning(seed):
    problem = random_problem(seed, preconditions=True, draws=False)
    model, oracle = problem.model, Oracle(problem.program)
    compiled = compile_step(model, rewrites=0)
    for state, rows in itertools.islice(oracle.table().items(), 4):
        for action, (_, following) in rows.items():
            _, excess, marginals = propagated(model, compiled, state, [action])
            assert (excess, marginals.tolist()) == (0, marginals_of(model, compiled, following)[0].tolist())
        if not rows:
            assert propagated(model, compiled, state, [oracle.noop] * 2)[:2] == (0, 0)


@few
@given(seeds)
def test_the_gradient_is_that_of_the_circuit(seed):
    problem, rng = random_problem(seed, simple=True, preconditions=False), np.random.default_rng(seed)
    compiled = compile_step(model := problem.model)
    circuit, count, weights = compiled.circuit, len(compiled.features), np.array([[1, 0], [0.5, 0], [2.0, 0]])
    start = marginals_of(model, compiled, Oracle(problem.program).starts)[0]
    plan = rng.uniform(0.2, 0.8, (3, len(circuit.places)))

    def value(plan):
        marginals, total = start, 0
        for changes, (weight, _) in zip(plan, weights, strict=True):
            x = [*marginals, *changes, *circuit.constants.tolist()]
            for a, p, b, c in circuit.gates:
                x.append(x[a] + x[p] * (x[b] - x[c]))
            marginals, total = (
                [x[register] for register in circuit.following],
                total + weight * x[circuit.reward],
            )
        return total

    tape, slopes = np.zeros((2, 4, circuit.size), np.float32)
    tape[0, :count], tape[:3, count : count + plan.shape[1]] = start, plan
    propagation.differentiate(circuit, tape, weights, 0.0, slopes)
    steps = 1e-5 * np.eye(plan.size).reshape(-1, *plan.shape)
    expected = [(value(plan + step) - value(plan - step)) / 2e-5 for step in steps]
    assert slopes[:3, count : count + plan.shape[1]].ravel() == pytest.approx(expected, abs=1e-3, rel=1e-3)


def rolling(model):
    return (policy := trained(model)) and replace(policy, rollouts=Rollouts(3, 2, 2, 10.0))


@pytest.mark.parametrize("make", [lookahead, trained, rolling])
@few
@given(seed=seeds)
def test_it_acts_legally_and_alike_in_any_batch(make, seed):
    problem = random_problem(seed, preconditions=True)
    model, oracle = problem.model, Oracle(problem.program)
    assume(policy := make(model))
    states = [state for state, rows in oracle.table().items() if rows]
    rows, memory = encode(model.variables, states), np.zeros((len(states), policy.memory_size), np.int64)
    for _ in range(2):
        alone = policy.decide(memory[-1:], rows[-1:], 3)
        actions, memory = policy.decide(memory, rows, 3)
        assert [own.tolist() for own in alone] == [actions[-1:].tolist(), memory[-1:].tolist()]
        assert all(
            a in oracle.actions(s) for s, a in zip(states, decode(model.actions, actions), strict=True)
        )


@few
@given(seeds)
def test_lookahead_is_optimal_where_nothing_is_random_and_the_horizon_is_short(seed):
    model = random_problem(seed, draws=False, horizon=3).model
    policy = lookahead(model, 3, cost=1e6, taper=1)
    assert fa.Solution(policy).policy_value == pytest.approx(fa.solve(model).value, abs=1e-3)


POND = """
domain pond {
    types { pool : object; };
    pvariables {
        fish(pool) : { state-fluent, int, default = 1 };
        flood : { interm-fluent, bool };
        net(pool) : { action-fluent, bool, default = false };
    };
    cpfs {
        flood = Bernoulli(0.05);
        fish'(?p) = if (net(?p) | flood) then 0 else min[MOST, fish(?p) + STRIDE * Bernoulli(0.6)];
    };
    reward = sum_{?p : pool} [net(?p) * (fish(?p) / STRIDE - 2)];
    state-invariants { forall_{?p : pool} [fish(?p) >= 0 ^ fish(?p) <= MOST]; };
    action-preconditions { (sum_{?p : pool} net(?p)) <= 2; };
}
instance i { domain = pond; objects { pool : { POOLS }; }; horizon = pos-inf; discount = 0.9; }
"""


def pond(pools=3, stride=1):
    text = POND.replace("POOLS", ", ".join(f"p{i}" for i in range(pools)))
    return problem_of(text.replace("MOST", str(6 * stride)).replace("STRIDE", str(stride))).model


@pytest.mark.parametrize("stride", [1, 50], ids=["every value", "on a grid"])
@pytest.mark.parametrize(
    "make", [lambda m: lookahead(m, 10, 5e4), lambda m: trained(m, 800)], ids=["plan", "learn"]
)
def test_it_is_near_the_optimum_with_integers_a_shared_draw_and_no_horizon(make, stride):
    model = pond(stride=stride)
    result = fa.simulate(
        replace(model, horizon=40), replace(make(model), model=replace(model, horizon=40)), episodes=60
    )
    assert result.mean > 0.85 * fa.solve(pond()).value - 3 * result.stderr > 0


def test_rollouts_improve_on_an_untrained_network_and_are_saved(tmp_path):
    model = replace(pond(), horizon=12)
    greedy = Trainer.of(model, compile_step(model), 12).policy
    replace(greedy, rollouts=Rollouts(6, 24, 4, 10.0)).save(path := tmp_path / "policy.npz")
    before, after = (fa.simulate(model, own, episodes=150) for own in (greedy, load_policy(path, model)))
    assert after.mean > before.mean + 3 * after.stderr


LOCK = """
domain lock {
    pvariables {
        turns : { state-fluent, int, default = 0 };
        left : { action-fluent, bool, default = false };
        right : { action-fluent, bool, default = false };
    };
    cpfs {
        turns' = if (turns == 10) then 10 else if (turns >= 0 ^ right) then turns + 1 else -1;
    };
    reward = (turns == 10) - 0.01 * left - 0.01 * right;
    state-invariants { turns >= -1 ^ turns <= 10; };
}
instance i { domain = lock; max-nondef-actions = 1; horizon = 30; discount = 1.0; }
"""


def test_other_starts_lead_training_to_a_distant_reward():
    model = problem_of(LOCK).model
    trainer = Trainer.of(model, compile_step(model), 30)
    trainer.also_start_at(np.arange(11)[:, None])
    assert fa.simulate(model, trainer.train(math.inf, 1500), episodes=2).mean > 19


def test_the_ladder_takes_over_a_race():
    model = replace(pond(), horizon=12)
    race = PolicyRace(model, ReturnRange(model), 12, 64)
    race.challenge(Noop(model), "no-op", 1)
    Ladder(Reduction(model, model), 12, rungs=2, episodes=500).climb(race, 60)
    assert race.incumbent.policy_name in ("mean-field lookahead", "greedy on learned values")
    assert race.incumbent.value > 0.7 * fa.solve(model).value


def test_it_declines_what_it_cannot_compile():
    model = pond()
    assert compile_step(model)
    assert not compile_step(model, gates=20)
    assert not compile_step(replace(model, ranges={}))


@pytest.mark.parametrize("make", [lookahead, trained])
def test_a_file_whose_indices_stray_is_refused(make, tmp_path):
    policy = make(model := pond())
    circuit, path = policy.step.circuit, tmp_path / "policy.npz"
    steps = [replace(policy.step, sizes=policy.step.sizes + 1), replace(policy.step, slots=0)]
    for name in ("gates", "following", "taken", "places"):
        for damaged in (getattr(circuit, name) + circuit.size, getattr(circuit, name)[..., 1:]):
            steps.append(replace(policy.step, circuit=circuit._replace(**{name: damaged})))
    own = {"depth": 0} if make is lookahead else {"weights": policy.weights[1:]}
    for changes in (own, *({"step": step} for step in steps)):
        replace(policy, **changes).save(path)
        with pytest.raises(fa.InputError, match="damaged"):
            load_policy(path, model)
