"""What ``analyze`` says of the variables that never decide, and of independent parts."""

import json

import pytest

import factored_abs as fa
from factored_abs.api.bundled import bundled
from tests.models import problem_of
from tests.oracle.brute import Oracle
from tests.oracle.planted import LOOK_ALIKES, planted


def analysed(seed, look_alike=None):
    plant = planted(seed, look_alike)
    problem = problem_of(plant.text, starts=plant.starts)
    return plant, problem, fa.analyze(problem)


def test_most_planted_structure_is_found():
    ground = lifted = 0
    for seed in range(40):
        plant, _, result = analysed(seed)
        is_apart = all(len(part) <= 1 for part in result.parts)
        ground += is_apart and set(result.deciding).isdisjoint(plant.distractors)
        domain = fa.analyze(problem_of(plant.text.partition("instance one")[0]))
        lifted += set(domain.deciding).isdisjoint(plant.distractors)
    assert ground >= 36
    assert lifted >= 30


@pytest.mark.parametrize("look_alike", [None, *LOOK_ALIKES])
def test_states_that_agree_on_the_deciding_variables_share_a_best_action(look_alike):
    for seed in range(50, 53):
        plant, problem, result = analysed(seed, look_alike)
        oracle, discount = Oracle(problem.program), problem.model.discount
        steps = problem.model.horizon and problem.model.horizon - 1
        later = Oracle(problem_of(plant.text, starts=plant.starts, horizon=steps).program).values()
        domain = fa.analyze(problem_of(plant.text.partition("instance one")[0]))
        for deciding, states in ((result.deciding, oracle.starts), (domain.deciding, oracle.reachable)):
            shared = {}
            for state in filter(oracle.actions, states):
                q = {
                    action: oracle.reward(state, action)
                    + discount * sum(p * later[s] for s, p in oracle.successors(state, action).items())
                    for action in oracle.actions(state)
                }
                best = {action for action in q if q[action] > max(q.values()) - 1e-7}
                shared[state.only(deciding)] = shared.get(state.only(deciding), best) & best
            assert all(shared.values()), seed


@pytest.mark.parametrize("look_alike", LOOK_ALIKES)
def test_a_look_alike_is_one_part(look_alike):
    assert all(len(analysed(seed, look_alike)[2].parts) == 1 for seed in (1, 3))


def test_the_third_verdict_is_in_every_form_of_the_report(tmp_path):
    market = fa.load("market")
    result = fa.analyze(market)
    entries = {entry["name"]: entry for entry in json.loads(result.to_json())["variables"]}
    assert (entries["up(c1)"]["relevant"], entries["up(c1)"]["decides"]) == (True, False)
    assert entries["busy"]["decides"]
    assert len(result.model.variables) == 10
    assert "affects the value, never the action" in repr(fa.analyze(market, why="up"))
    result.save(tmp_path / "page.html")
    assert '"value only"' in (tmp_path / "page.html").read_text(encoding="utf-8")
    assert fa.observe(fa.environment(market), result).variables == ["stock", "busy"]


def test_it_says_what_holds_the_parts_together():
    garden = fa.load("garden")
    assert json.loads(fa.analyze(garden).to_json())["parts"] == [[f"moisture(b{i})"] for i in range(1, 7)]
    text = bundled()["garden"].read_text(encoding="utf-8").replace("pos-inf", "3")
    assert "Only max-nondef-actions links these 6 parts" in repr(fa.analyze(problem_of(text)))
    both = json.loads(fa.analyze(problem_of(text, non_fluents=["CANS=2"])).to_json())
    assert (len(both["parts"]), len(both["coupling"]["parts"])) == (1, 6)


def test_equal_sums_in_two_branches_do_not_decide_in_any_instance():
    text = """domain d {
        types { t : object; };
        pvariables {
            n(t) : { state-fluent, bool, default = false }; m(t) : { state-fluent, bool, default = false };
            go : { action-fluent, bool, default = false };
        };
        cpfs { n'(?t) = Bernoulli(0.5); m'(?t) = Bernoulli(0.5); };
        reward = if (go) then [sum_{?a : t} n(?a)] + [sum_{?a : t} m(?a)]
            else [sum_{?b : t} n(?b)] + [prod_{?a : t} m(?a)];
    }"""
    assert fa.analyze(problem_of(text)).deciding == ["m"]
