"""What users hold survives pickle, deepcopy and process pools."""

import copy
import io
import math
import multiprocessing
import pickle

import numpy as np
import pytest

import factored_abs as fa
from factored_abs.model import build
from factored_abs.model.expr import BOOL, INT, REAL, Draw, Op, Type, Variable, intern, walk
from factored_abs.policies.baselines import Random


def pickled(thing):
    return pickle.loads(pickle.dumps(thing))


COPIES = pytest.mark.parametrize("copied", [pickled, copy.deepcopy])


def chain(length):
    nodes = [Variable("x")]
    for _ in range(length):
        nodes.append(intern(Op.AND, BOOL, (nodes[-1], nodes[len(nodes) // 2])))
    return nodes


@COPIES
def test_built_in_types_and_constants_stay_themselves(copied):
    for thing in (BOOL, INT, REAL, build.TRUE, build.ZERO, build.constant(0.1), build.constant(math.nan)):
        assert copied(thing) is thing
    assert copied(Type("bool", ("@yes", "@no"))).labels == ("@yes", "@no")


@COPIES
def test_nodes_stay_interned_and_draws_stay_apart(copied):
    x = Variable("x", type=REAL)
    one, other = (build.bernoulli(x, Draw("Bernoulli")) for _ in range(2))
    x, one, other, both = copied((x, one, other, build.all_of([one, other])))
    assert one is not other
    assert both is build.all_of([one, other])
    assert (both.reads, both.random) == ({x}, True)


def test_variables_keep_their_order_and_later_ones_follow():
    first, second = Variable("first"), Variable("second")
    second.index += 10**6  # As if from a process that has made more variables than this one.
    second, first = pickled([second, first])
    assert first < second < Variable("third")


@COPIES
@pytest.mark.parametrize("order", [1, -1])
def test_a_deep_graph_needs_no_recursion(copied, order):
    nodes = copied(chain(10_000)[::order])[::order]
    assert list(walk(nodes[-1:])) == nodes


def test_a_pickle_is_linear_in_the_graph_even_while_another_pickler_lives():
    nodes = chain(10_000)
    other = pickle.Pickler(io.BytesIO())
    other.dump(nodes[-2])
    assert len(pickle.dumps(nodes[::-1])) < 100 * len(nodes)


class Awkward(fa.InputError):
    def __init__(self, first, second):
        super().__init__(f"{first} and {second}")
        self.second = second


@COPIES
def test_errors_keep_their_text_and_attributes(copied):
    with pytest.raises(fa.InputError) as located:
        fa.load("taxi", starts="pasenger")
    for error in (located.value, fa.LimitError("too long"), Awkward(1, 2)):
        assert (type(copied(error)), str(copied(error))) == (type(error), str(error))
    assert copied(Awkward(1, 2)).second == 2


@pytest.mark.parametrize("method", multiprocessing.get_all_start_methods()[:2])
def test_a_checked_problem_gets_the_same_verdicts_in_a_pool(method):
    problems = [fa.load(name) for name in ("coffee", "taxi")]
    for problem in problems:
        fa.check(problem)
    with multiprocessing.get_context(method).Pool(1) as pool:
        results = pool.map_async(fa.analyze, problems).get(100)
    assert [result.to_json() for result in results] == [fa.analyze(p).to_json() for p in problems]


def taxi():
    return fa.load("taxi", horizon=20)


def coffee():
    return fa.load("coffee", horizon=8)


def table():
    moves = np.array([[[0.5, 0.5], [1, 0], [0, 1]], [[0, 1], [0, 1], [1, 0]]])
    return fa.from_arrays(moves, [[0, 0, 0], [1, 2, 1]], horizon=3)


RESULTS = {
    "check": lambda: fa.check(taxi()),
    "analyze": lambda: fa.analyze(coffee(), why=coffee().model.variables[0].name),
    "symbolic": lambda: fa.analyze(taxi(), symbolic="WALL"),
    "maxq": lambda: fa.maxq(taxi()),
    "discover": lambda: fa.discover(taxi()),
    "simulate": lambda: fa.simulate(taxi(), "random", episodes=5),
    "solve": lambda: fa.solve(coffee()),
    "recursive": lambda: fa.solve(taxi(), "maxq"),
    "bounds": lambda: fa.solve(coffee(), "bounds"),
    "learn": lambda: fa.learn(taxi(), steps=500, runs=2),
    "abstract": lambda: fa.abstract(coffee(), keep=first_variable()),
    "factors": lambda: fa.abstract(coffee(), criterion="factors", families="weighted"),
    "refined": lambda: fa.abstract(coffee(), max_loss=0.5),
    "by a lambda": lambda: fa.abstract(coffee(), by=lambda state: state[first_variable()], families="robust"),
    "plain table": lambda: fa.solve(table()),
}


@pytest.mark.parametrize("name", RESULTS)
def test_a_result_reads_the_same_before_and_after_it_has_been_used(name):
    result = RESULTS[name]()
    fresh = [pickled(result), copy.deepcopy(result)]
    expected = (result.to_json(), result.to_markdown())
    for other in (*fresh, pickled(result), copy.deepcopy(result)):
        assert (other.to_json(), other.to_markdown()) == expected


def go_north(state, steps_left=None):
    return {"north": True}


def first_variable():
    return coffee().model.variables[0].name


POLICIES = {
    "table": (coffee, lambda problem: fa.solve(problem).policy),
    "plain table": (table, lambda model: fa.solve(model).policy),
    "pruned": (coffee, lambda problem: fa.solve(fa.analyze(problem).model).policy),
    "hierarchical": (taxi, lambda problem: fa.solve(problem, "maxq").policy),
    "greedy": (coffee, lambda problem: fa.solve(problem, "bounds").policy),
    "random": (coffee, lambda problem: Random(problem.model)),
    "subtask": (taxi, lambda problem: fa.solve(fa.subtask(problem, "navigate(@blue)")).policy),
    "learned": (taxi, lambda problem: fa.learn(problem, steps=500, runs=1).policies["abstracted"]),
    "function": (taxi, lambda problem: fa.FunctionPolicy(problem.model, go_north)),
}


@pytest.mark.parametrize("name", POLICIES)
def test_a_policy_acts_the_same_in_the_original_problem(name):
    load, find = POLICIES[name]
    problem = load()
    policy = find(problem)
    fresh = [pickled(policy), copy.deepcopy(policy)]
    expected = fa.simulate(problem, policy, episodes=20).mean
    for other in (*fresh, pickled(policy), copy.deepcopy(policy)):
        assert fa.simulate(problem, other, episodes=20).mean == expected


def test_the_policy_of_every_family_acts_the_same():
    problem = coffee()
    result = fa.abstract(problem, keep=first_variable())
    assert len(result.families) > 5
    for name, row in pickled(result).families.items():
        policies = (row.policy, pickled(row.policy), result.families[name].policy)
        assert len({fa.simulate(problem, policy, episodes=20).mean for policy in policies}) == 1
    assert fa.solve(pickled(result.model)).value == fa.solve(result.model).value


@COPIES
def test_results_that_name_files(copied, tmp_path):
    for result in (
        fa.export(coffee(), tmp_path / "model.rddl", tmp_path / "model.npz"),
        fa.sweep("check", "coffee", table=tmp_path / "runs.csv"),
    ):
        assert copied(result).to_json() == result.to_json()


@pytest.mark.parametrize("name", [name for name in POLICIES if name != "plain table"])
def test_an_agent_goes_on_from_where_it_was(name):
    from factored_abs.interop.agent import gym_name

    load, find = POLICIES[name]
    agent = fa.agent(find(problem := load()))
    state = {gym_name(v): v.type.decode(value) for v, value in problem.model.starts.fixed.items()}
    if load is taxi:
        state = {"taxi-x": "x0", "taxi-y": "y0", "passenger": "red", "destination": "blue"}
    agent.sample_action(state)
    actions = [other.sample_action(state) for other in (pickled(agent), copy.deepcopy(agent), agent)]
    assert actions[0] == actions[1] == actions[2]


def episode(env):
    steps = [env.step(action)[:4] for action in [1, 2, 0, 1]]
    return str(steps)


WRAPPERS = {
    "none": lambda env: env,
    "variables": lambda env: fa.observe(env, first_variable()),
    "relevant": lambda env: fa.observe(env, fa.analyze(coffee())),
    "blocks": lambda env: fa.observe(env, fa.abstract(coffee(), keep=first_variable())),
}


@COPIES
@pytest.mark.parametrize("name", WRAPPERS)
def test_an_environment_goes_on_from_where_it_was(name, copied):
    env = WRAPPERS[name](fa.environment(coffee()))
    env.reset(seed=1)
    env.step(1)
    assert episode(copied(env)) == episode(env)
