"""Abstraction of RDDL models, against the oracle, with every policy run in the model as written."""

import json
import math
import random

import networkx as nx
import numpy as np
import pytest
from hypothesis import given
from pytest import approx  # noqa: PT013

import factored_abs as fa
from factored_abs.abstraction.aggregation import uniform
from factored_abs.abstraction.comparison import compare
from factored_abs.abstraction.criteria import chosen
from factored_abs.abstraction.families import named
from factored_abs.abstraction.ground import Ground
from factored_abs.abstraction.influence import local_model
from factored_abs.abstraction.memory.separation import Node, Unrolled
from factored_abs.model.naming import variables_named
from factored_abs.reductions.independence import Structure
from tests.abstraction.brute import Case
from tests.models import corpus_problem, decode, encode, problem_of, random_problem, seeds
from tests.oracle.brute import Oracle

SLACK = 1e-8


def model(states, cpfs, reward, *, rules="", start="", horizon=4, **overrides):
    """Boolean state variables unless a type follows a colon, and one action: ``act``."""
    typed = [(*name.split(":"), "bool")[:2] for name in states.split()]
    fluents = "".join(
        f"{n} : {{state-fluent, {t}, default = {'false' if t == 'bool' else 0}}};" for n, t in typed
    )
    text = f"""
        domain d {{
            pvariables {{ {fluents} act : {{action-fluent, bool, default = false}}; }};
            cpfs {{ {cpfs} }}; reward = {reward}; {rules}
        }}
        instance i {{ domain = d; {start} max-nondef-actions = 1; horizon = 4; discount = 1.0; }}"""
    return problem_of(text, horizon=horizon, **overrides)


def earned(policy, oracle):
    """The policy's exact value: each history is an episode, which is replayed up to its last state."""
    written, total = policy.model, 0.0
    paths = [([state], probability) for state, probability in oracle.starts.items()]
    for time in range(written.horizon):
        if not (
            paths := [(path, probability) for path, probability in paths if not oracle.is_terminal(path[-1])]
        ):
            break
        control = policy.controller(len(paths), np.random.default_rng(0))
        for step in range(time + 1):
            states = encode(written.variables, [path[step] for path, _ in paths])
            actions = decode(written.actions, control(np.arange(len(paths)), states, written.horizon - step))
        longer = []
        for (path, probability), action in zip(paths, actions, strict=True):
            assert action in oracle.actions(path[-1])
            total += written.discount**time * probability * oracle.reward(path[-1], action)
            longer += [
                ([*path, after], probability * p) for after, p in oracle.successors(path[-1], action).items()
            ]
        paths = longer
    return total


def some_variables(problem, seed):
    names, rng = [variable.name for variable in problem.model.variables], random.Random(seed)
    return rng.sample(names, rng.randint(0, len(names)))


@given(seeds)
def test_keeping_variables_agrees_with_the_oracle(seed):
    problem = random_problem(seed, horizon=3, states=24, actions=4)
    oracle, keep = Oracle(problem.program), some_variables(problem, seed)
    table = oracle.table()
    case = Case(table, {s: s.only(keep) for s in table}, oracle.starts, 3, problem.model.discount)
    pruned, whole = (fa.abstract(problem, keep=keep, prune=prune, deciding=False) for prune in (True, False))
    if not whole.abstraction.ground.cut:
        assert pruned.blocks == whole.blocks == len(set(case.labels.values()))
        assert whole.families["weighted"].value == approx(case.weighted(), abs=SLACK)
        assert ("exact" in whole.families) == case.is_bisimulation()
        for result in (pruned, whole):
            for name in ("interval", "robust", "game"):
                row = result.families[name]
                assert (row.lower, row.upper) == approx(getattr(case, name)(), abs=SLACK)
            assert result.families["pomdp"].value == approx(case.pomdp(), abs=SLACK)
    assert pruned.optimal == approx(oracle.value(), abs=SLACK)
    deciding = fa.abstract(problem, keep=keep) if Structure(problem.model).value_only else pruned
    assert deciding.optimal == approx(oracle.value(), abs=SLACK)
    for row in dict.fromkeys([*pruned.families.values(), *deciding.families.values()]):
        assert earned(row.policy, oracle) == approx(row.policy_value, abs=SLACK)
    robust, wider = deciding.families["robust"], pruned.families["robust"]
    assert wider.lower - SLACK <= robust.lower <= robust.policy_value + SLACK
    assert deciding.optimal - SLACK <= robust.upper <= wider.upper + SLACK


@given(seeds)
def test_influence_equals_the_pomdp(seed):
    problem = random_problem(seed, horizon=4, states=36, actions=4)
    rows = fa.abstract(problem, keep=some_variables(problem, seed), families="pomdp,influence").families
    assert rows["influence"].value == approx(rows["pomdp"].value, abs=SLACK)


@given(seeds)
def test_influence_equals_the_pomdp_on_sparse_networks(seed):
    """Few parents leave small d-sets, in which a missing node shows."""
    rng, names = random.Random(seed), ["a", "b", "c", "d", "e"]

    def probability():
        parents = rng.sample([*names, "act"], rng.randint(0, 2))
        return " + ".join(["0.05", *(f"{0.9 / len(parents)} * {rng.choice(['', '~'])}{p}" for p in parents)])

    cpfs = "".join(f"{name}' = Bernoulli({probability()});" for name in names)
    rules = rng.choice(
        ["", "", "termination { d ^ e; };", "action-preconditions { e => act; d ^ ~e => ~act; };"]
    )
    starts, kept = rng.choice([None, "true", "a == c"]), rng.choice([1, 2, 2])
    problem = model(
        " ".join(names),
        cpfs,
        f"(act == {rng.choice(names)}) + a",
        rules=rules,
        starts=starts,
        horizon=5 if kept == 1 else 4,
    )
    result = fa.abstract(problem, keep=names[:kept], families="pomdp,influence")
    assert result.families["influence"].value == approx(result.families["pomdp"].value, abs=SLACK)


def test_the_d_set_holds_only_what_tells_of_the_sources():
    cpfs = "rain' = Bernoulli(0.1 + 0.8 * rain); wet' = Bernoulli(0.2 + 0.7 * rain); hat' = act;"
    problem = model("rain wet hat", cpfs, "wet == hat")
    local = local_model(fa.abstract(problem, keep=["wet", "hat"], families=[]).abstraction)
    assert [source.name for source in local.sources] == ["rain"]
    assert local.d_sets == ((), (), (), ((2, "wet"),))  # The first 'wet' comes of a known start.
    assert local.influence(0) == [({"rain": False}, 1.0)]
    assert [probability for _, probability in local.influence(1)] == approx([0.9, 0.1])


def test_influence_from_an_unobserved_chain_needs_no_memory():
    problem = model("tide boat", "tide' = ~tide; boat' = act;", "(boat ^ tide) - 0.1 * act", horizon=30)
    result = fa.abstract(problem, keep="boat", families="influence")
    assert result.families["influence"].facts["d_set"] == []
    assert result.families["influence"].value == approx(result.optimal)


def on_a_small_budget(problem, keep, names, effort=2e8):
    criterion = chosen.by_values(variables_named(problem.model.variables, keep), {})
    families = {name: named(name) for name in names.split(",")}
    return compare(Ground.of(problem.model, criterion.reads), criterion, families, uniform, effort=effort)


def test_point_based_and_window_policies_earn_their_values_in_simulation():
    cpfs = "a' = Bernoulli(0.1 + 0.8 * (a == act)); b' = Bernoulli(0.2 + 0.5 * a + 0.2 * c);"
    cpfs += "c' = Bernoulli(0.3 + 0.4 * c);"
    for options in ({"horizon": 25}, {"horizon": math.inf, "discount": 0.8}):
        problem = model("a b c", cpfs, "3 * a - act", **options)
        result = on_a_small_budget(problem, ["b"], "robust,history,pomdp")
        robust, history, pomdp = result.families.values()
        assert robust.policy_value <= pomdp.lower <= pomdp.upper_on_blocks < result.optimal <= pomdp.upper
        assert json.loads(result.to_json())["families"]["pomdp"]["upper"] == pomdp.upper_on_blocks
        for row in (history, pomdp):
            run = fa.simulate(problem, row.policy, episodes=2000)
            assert abs(run.mean - row.policy_value) < 4 * run.stderr


def test_an_expression_a_function_and_kept_variables_give_the_same_blocks():
    taxi = fa.load("taxi")
    kept, written, coded = (
        fa.abstract(taxi, families=[], **options)
        for options in (
            {"keep": "taxi-x", "by": "passenger == @aboard"},
            {"by": ["taxi-x", "passenger == @aboard"]},
            {"by": lambda state: (state["taxi-x"], state["passenger"] == "@aboard")},
        )
    )
    assert kept.blocks == 10
    assert kept.state_blocks.tolist() == written.state_blocks.tolist() == coded.state_blocks.tolist()
    state = {"taxi-x": "x3", "taxi-y": "y0", "passenger": "@aboard", "destination": "@red"}
    assert kept.describe(kept.block_of(state)) == "taxi-x == x3 ^ (passenger == @aboard)"
    assert (state, kept.block_of(state)) in kept.state_map()


def test_a_kept_variable_survives_pruning_and_others_do_not_dilute_the_weights():
    problem = model("a noise", "a' = act; noise' = Bernoulli(0.5) ^ a;", "a")
    assert fa.abstract(problem, keep="noise", families=[]).blocks == 2
    assert fa.abstract(problem, keep="a", families=[]).states == 2


def test_intervals_are_looser_than_members_from_several_starts():
    """By hand, the first block is worth 0, 1, 1.75, 2 and 3 from the lowest bound up, and the second 4."""
    problem = model(
        "s:int", "s' = 2 * (s > 0);", "(s == 0) + 2 * (s == 2)", horizon=2, starts="s >= 0 ^ s <= 2"
    )
    rows = fa.abstract(problem, by="s == 2").families
    interval, robust = rows["interval"], rows["robust"]
    found = [interval.lower, robust.lower, rows["weighted"].value, robust.upper, interval.upper]
    assert found == approx([(2 * first + 4) / 3 for first in (0, 1, 1.75, 2, 3)])


def test_weights_may_be_given_or_come_from_a_policy():
    problem = model("a", "a' = act | a;", "4 * a - 0.5 * act")

    def weights(given):
        return fa.abstract(problem, keep=[], weights=given, families="weighted").abstraction.weights.tolist()

    assert weights("uniform") == weights("0") == [0.5, 0.5]
    assert weights("1 + 2 * a") == weights(lambda state: 1 + 2 * state["a"]) == [0.25, 0.75]
    assert weights("occupancy") == weights(fa.solve(problem).policy) == [0.25, 0.75]
    assert weights("occupancy:random") == approx([1.875 / 4, 2.125 / 4])
    with pytest.raises(fa.InputError, match=r"the weight of the state \{everything false\} is -1"):
        weights("a - 1")


def test_a_counter_without_bounds_is_listed_as_far_as_the_horizon():
    problem = model("n:int", "n' = n + act;", "n - 0.5 * act")
    result = fa.abstract(problem, by="n > 1")
    assert result.states == 5
    assert result.families["pomdp"].value == result.optimal == fa.solve(problem).value
    assert "within the horizon" in str(result)


def test_with_no_horizon_and_no_discount_a_family_is_solved_or_says_why_not():
    taxi = fa.load("taxi", horizon=math.inf)
    exact = fa.abstract(taxi, keep=["taxi-x", "taxi-y", "passenger", "destination"])
    assert [row.policy_value for row in exact.families.values()] == approx([7.93] * 9)
    kept = ["taxi-x", "taxi-y", "passenger"]
    lossy = fa.abstract(taxi, keep=kept)
    assert lossy.families["weighted"].policy_value == -math.inf
    limited = fa.abstract(fa.load("taxi"), keep=kept, families="pomdp")
    assert lossy.families["pomdp"].value == approx(limited.families["pomdp"].value)
    assert lossy.families["robust"].lower == -math.inf
    assert lossy.families["robust"].upper == approx(
        fa.abstract(fa.load("taxi"), keep=kept, families="robust").families["robust"].upper
    )
    assert "A bound is infinite" in str(lossy)
    refined = fa.abstract(taxi, max_loss=0.5, families="robust")
    assert refined.blocks < 100
    assert 7.43 <= refined.families["robust"].lower <= refined.families["robust"].policy_value + SLACK


def test_a_subtask_is_abstracted_on_its_own_variables():
    result = fa.abstract(fa.load("taxi"), task="navigate(@red)", keep=["taxi-x", "taxi-y"], families="exact")
    assert (result.states, result.blocks) == (25, 25)
    # The lengths of the shortest routes to the red stand, row by row.
    routes = [0, 1, 6, 7, 8, 1, 2, 5, 6, 7, 2, 3, 4, 5, 6, 3, 4, 5, 6, 7, 4, 5, 6, 7, 8]
    assert result.optimal == approx(-np.mean(routes))
    assert result.families["exact"].policy.action({"taxi-y": "y0", "taxi-x": "x1"}) == {"west": True}


def test_a_subtask_is_paid_its_pseudo_reward():
    text = """
        domain d {
            pvariables {
                a : {state-fluent, bool, default = false}; b : {state-fluent, bool, default = false};
                left : {action-fluent, bool, default = false}; right : {action-fluent, bool, default = false};
            };
            cpfs { a' = left; b' = right; }; reward = -left - 2 * right;
        }
        instance i { domain = d; max-nondef-actions = 2; horizon = 3; discount = 0.5; }
        hierarchy h {
            domain = d; task root { subtasks = {left, right}; terminates = a | b; pseudo-reward = 8 * b; };
        }
    """
    assert fa.abstract(problem_of(text), task="root", keep="a", families=[]).optimal == -2 + 0.5 * 8


def test_the_ground_matrix_is_not_built_where_solving_does_not_build_it(monkeypatch):
    problem = corpus_problem("competitions/IPPC2011/SysAdmin/MDP")
    monkeypatch.delattr("factored_abs.explicit.operators.rows.ContractedOperator.matrix")
    result = fa.abstract(
        problem, keep=["running(c1)", "running(c2)"], families="weighted,robust,game,interval"
    )
    assert len(result.abstraction.lumping.states) < result.states / 4
    assert result.families["game"].lower < result.optimal == approx(342.68, abs=0.01)


@given(seeds)
def test_d_sets_separate_by_the_textbook_criterion(seed):
    rng, names, horizon = random.Random(seed), ["x", "y", "u", "v", "w"], 4
    across = {name: rng.sample([*names, "act"], rng.randint(0, 2)) for name in names}
    parents = {
        Node(t, name): [Node(t - 1, p) for p in across[name] if t] for t in range(horizon) for name in names
    }
    parents |= {Node(t, "act"): [] for t in range(horizon)}
    graph = nx.DiGraph(parents).reverse()
    d_sets = Unrolled(parents, ["x", "y"], ["act"]).d_sets(["u", "v"], horizon)
    for now, d_set in enumerate(d_sets):
        past = {Node(t, name) for t in range(now) for name in ("x", "y", "act")}
        sources, present = ({Node(now, name) for name in pair} for pair in ("uv", "xy"))
        assert nx.is_d_separator(graph, sources, past - set(d_set), {*d_set, *present})
        assert {node for node in d_set if node.time < now - 1} <= set(d_sets[now - 1])
