"""Pruning first, proofs over reachable states, and wide funnels, on models of a realistic size."""

import math
from contextlib import suppress

import pytest

import factored_abs as fa
from factored_abs.hierarchy.conditions.prover import Prover
from factored_abs.hierarchy.conditions.tables import ALL_CONDITIONS
from factored_abs.hierarchy.pruned import pruned_first
from factored_abs.hierarchy.solving.ending import solved_tasks
from tests.hierarchy.generator import random_hierarchy, with_starts
from tests.hierarchy.test_conditions import Audit
from tests.hierarchy.toy import reason, table, toy
from tests.models import corpus_paths, problem_of


def errands(length, quota, starts=None):
    """A porter brings bricks from one end of a road, and logs from the other, to a site in its middle."""
    site, drops = length // 2, "drop ^ x == {site} ^ load == {}"
    counters = {"bricks": "@b", "logs": "@c"}
    cpfs = {
        "x'": f"max[0, min[{length}, x + (right - left) * Bernoulli(0.8)]]",
        "load'": f"if (drop ^ x == {site}) then @a else if (~lift | load ~= @a) then load"
        f" else if (x == 0) then @b else if (x == {length}) then @c else @a",
        **{f"{n}'": f"min[{quota}, {n} + ({drops.format(k, site=site)})]" for n, k in counters.items()},
    }
    tasks = {"root": ("all-bricks, all-logs", "")}
    for name, end in zip(counters, (0, length), strict=True):
        tasks[f"all-{name}"] = (f"get-{name}, bring", f"terminates = {name} == {quota};")
        tasks[f"get-{name}"] = (f"go({end}), lift if (x == {end})", "terminates = load ~= @a;")
    tasks["bring"] = (f"go({site}), drop", "terminates = load == @a;")
    tasks["go(?to : int)"] = ("left, right", "terminates = x == ?to;")
    bounds = f"x >= 0; x <= {length}; " + " ".join(f"{name} >= 0; {name} <= {quota};" for name in counters)
    return toy(
        cpfs,
        tasks,
        actions="left right lift drop",
        kinds={"x": "int", "load": "spot", "bricks": "int", "logs": "int"},
        sections=f"state-invariants {{ {bounds} }}; termination {{ bricks == {quota} ^ logs == {quota}; }};",
        starts=starts,
    )


def test_a_table_is_keyed_by_the_variables_that_decide_the_exit():
    report = fa.maxq(errands(40, 100, "true"))
    found = table(report, "C(root, all-bricks)")
    assert (found.key, found.entries, report.undecided) == (("load", "logs"), 299, ())
    assert reason(report, "result", "C(root, all-bricks)").holds
    assert table(fa.maxq(errands(40, 100)), "C(root, all-bricks)").entries == 1


@pytest.mark.parametrize("starts", [None, "true"])
def test_a_wide_funnel_holds_the_true_values_and_is_learned(starts):
    problem = errands(2, 2, starts)
    Audit(problem, pruned=True).check_tables(ALL_CONDITIONS)
    learning = fa.learn(problem, steps=30_000, runs=1, learners="abstracted")
    curve = learning.curves["abstracted"]
    assert curve.visited <= curve.entries == fa.maxq(problem).abstracted
    assert curve.final == pytest.approx(learning.target, rel=0.1)


def test_the_solver_follows_a_funnel_from_one_state_for_each_key():
    models = [
        errands(6, 3, "true").model,
        *(problem_of(with_starts(random_hierarchy(s), s)).model for s in range(6)),
    ]
    followed = []
    for prover in map(Prover, map(pruned_first, models)):
        with suppress(fa.InputError):
            plain, short = (solved_tasks(prover, prover.relevant, funnelled=n) for n in (math.inf, 0))
            assert short.value() == pytest.approx(plain.value())
            followed.append(
                [sum(len(getattr(m, "_starts", ())) for m in s._moves.values()) for s in (plain, short)]
            )
    assert len(followed) >= 3
    assert followed[0][1] < followed[0][0] / 2


def one_seat(starts):
    """A rider cannot board while the other is aboard, which no run of the hierarchy brings about."""
    cpfs = {"far'": "far ~= drive"}
    tasks = {"root": ("serve-a, serve-b", "terminates = done-a ^ done-b;")}
    for one, other in ("ab", "ba"):
        cpfs[f"in-{one}'"] = f"(in-{one} | board-{one} ^ ~far ^ ~in-{other}) ^ ~(leave ^ far)"
        cpfs[f"done-{one}'"] = f"done-{one} | in-{one} ^ leave ^ far"
        tasks[f"serve-{one}"] = (f"get-{one}, drive, leave if (in-{one})", f"terminates = done-{one};")
    for one in "ab":
        tasks[f"get-{one}"] = (f"drive, board-{one}", f"terminates = in-{one};")
    return toy(cpfs, tasks, actions="drive leave board-a board-b", starts=starts)


def test_a_state_that_no_run_reaches_spoils_no_funnel():
    assert reason(fa.maxq(one_seat(None)), "result", "C(root, serve-a)").holds
    everywhere = reason(fa.maxq(one_seat("true")), "result", "C(root, serve-a)")
    assert (everywhere.holds, "not proved" in everywhere.text) == (None, True)


def test_a_child_that_never_returns_gets_no_credit_for_termination():
    found = table(fa.maxq(one_seat("true")), "C(serve-a, get-a)")
    assert (found.zero, "termination" in found.conditions) == (0, False)


def test_a_public_model_is_pruned_first(tmp_path):
    path = tmp_path / "one.rddl"
    children = "slew(*), {slew(@east), take-image}"
    path.write_text(
        f"hierarchy h {{ domain = earth-observation_mdp; task root {{ subtasks = {{ {children} }}; }}; }}"
    )
    problem = fa.load(*corpus_paths("competitions/IPPC2018/EarthObservation", 1), path)
    report = fa.maxq(problem)
    assert (report.abstracted, report.pruned_flat.entries) == (344, 4 * 64)
    assert (len(report.variables), len(report.pruning.dropped)) == (48, 30)
    assert report.flat == 4 * 2**32 * 3**16
    solution = fa.solve(problem, method="maxq")
    assert (solution.value, solution.loss) == (pytest.approx(fa.solve(problem).value), 0)


def test_the_report_says_where_pruning_alone_does_better():
    paths = corpus_paths("competitions/IPPC2014/AcademicAdvising/MDP", 1)
    assert "pruning alone does better" in " ".join(
        str(fa.maxq(fa.load(*paths, "advising-hierarchy"))).split()
    )
