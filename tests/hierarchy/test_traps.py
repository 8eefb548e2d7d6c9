"""Cases in which a plausible reading of one of the five conditions is wrong."""

import numpy as np
import pytest

import factored_abs as fa
from factored_abs.hierarchy.conditions.tables import ALL_CONDITIONS
from tests.hierarchy.test_conditions import Audit
from tests.hierarchy.toy import reason, relevant, table, taxi, toy

WALK = "if (go) then (if (at == @a) then @b else @c) else if (back) then @a else at"
SPOT = {"at": "spot"}
UNLOADS_ANYWHERE = (
    "else passenger;",
    "else if (dropoff ^ (passenger == @aboard) ^ STAND(@red, taxi-y, taxi-x)) then @red else passenger;",
)


def audited(problem):
    """The report, once its tables are known to hold the true values."""
    audit = Audit(problem)
    audit.check_graph()
    audit.check_policies()
    audit.check_tables(ALL_CONDITIONS)
    return fa.maxq(problem)


def test_a_binding_is_a_read_of_the_caller_and_not_of_the_child():
    report = fa.maxq(taxi())
    assert relevant(report)["navigate"] == {"taxi-y", "taxi-x"}
    assert "navigate(destination)" in reason(report, "subtask", "put", "destination").text


def test_a_variable_that_is_fixed_while_a_task_runs_goes_by_shielding():
    assert "passenger" in relevant(fa.maxq(taxi()))["put"]
    assert table(fa.maxq(taxi(), "subtask"), "C(put, dropoff)").entries == 500
    assert table(fa.maxq(taxi(starts="true"), "subtask,shielding"), "C(put, dropoff)").entries == 100


def test_a_precondition_is_read_by_every_task_above_its_action():
    report = audited(
        toy(
            {"done'": "done | slow | fast", "key'": "key", "lamp'": "~lamp"},
            {"root": ("middle", "terminates = done;"), "middle": ("inner", ""), "inner": ("slow, fast", "")},
            actions="slow fast",
            reward="-1 - slow",
            sections="action-preconditions { fast => key; };",
        )
    )
    assert all(kept == {"done", "key"} for kept in relevant(report).values())


def test_a_child_that_an_ancestor_can_interrupt_reads_what_ends_the_ancestor():
    report = audited(
        toy(
            {"at'": WALK, "alarm'": "alarm | (go ^ armed ^ Bernoulli(0.5))", "armed'": "armed"},
            {
                "root": ("sneak, stroll, back", "terminates = false;"),
                "sneak": ("walk", "terminates = alarm | (at == @c);"),
                "stroll": ("walk", "terminates = at == @c;"),
                "walk": ("go", "terminates = at == @c;"),
            },
            actions="go back",
            kinds=SPOT,
            discount=0.9,
        )
    )
    assert sorted(t.variables for t in report.tables if t.task == "walk") == [
        ("at",),
        ("at", "alarm", "armed"),
    ]
    assert next(task.copies for task in report.tasks if task.name == "walk") == 1
    assert report.maxq == 12 * (2 + 3 + 1 + 1 + 1)


def test_an_interruption_reaches_through_the_tasks_between():
    report = audited(
        toy(
            {"at'": WALK, "alarm'": "alarm | (go ^ Bernoulli(0.5))"},
            {
                "root": ("middle, back", "terminates = alarm;"),
                "middle": ("walk", "terminates = at == @c;"),
                "walk": ("go", "terminates = at == @c;"),
            },
            actions="go back",
            kinds=SPOT,
        )
    )
    assert relevant(report)["walk"] == {"at", "alarm"}


def test_the_end_of_the_episode_is_read_only_where_a_step_can_bring_it_about():
    assert "destination" not in relevant(fa.maxq(taxi()))["get"]
    crashes = (
        "passenger == destination; };",
        "passenger == destination; (taxi-x == x2) ^ (destination == @red); };",
    )
    assert "destination" in relevant(fa.maxq(taxi(crashes)))["navigate"]


@pytest.mark.parametrize(
    ("reward", "sections", "kept"),
    [
        ("-1", "", {"at"}),
        ("-1 - 5 * (fuel == 0)", "", {"at", "fuel"}),
        ("-1", "termination { fuel == 0; };", {"at", "fuel"}),
    ],
)
def test_a_child_may_burn_fuel_that_it_ignores_unless_running_dry_counts(reward, sections, kept):
    report = audited(
        toy(
            {"at'": WALK, "fuel'": "max[fuel - go, 0]", "paid'": "paid | pay"},
            {"root": ("walk, pay", "terminates = paid;"), "walk": ("go, back", "terminates = at == @c;")},
            actions="go back pay",
            reward=f"{reward} - pay * (9 * (at ~= @c) + 3 - fuel)",
            kinds=SPOT | {"fuel": "int"},
            sections=f"state-invariants {{ fuel >= 0; fuel <= 3; }}; {sections}",
        )
    )
    assert relevant(report)["walk"] == kept
    assert {"at", "fuel"} <= set(table(report, "C(root, walk)").variables)


def test_a_variable_that_only_correlates_two_others_is_kept():
    report = audited(
        toy(
            {"coin": "Bernoulli(0.5)", "u'": "coin", "v'": "coin <=> y", "y'": "y"},
            {"root": ("toss", "")},
            actions="toss",
            reward="u ^ v",
            discount=0.9,
        )
    )
    assert relevant(report)["root"] == {"u", "v", "y"}
    assert table(report, "C(root, toss)").variables == ("y",)


def test_two_variables_that_are_always_equal_are_not_both_dropped():
    report = audited(
        toy(
            {"one'": "~one", "two'": "~two"},
            {"root": ("wait", "")},
            actions="wait",
            reward="one ^ two",
            sections="state-invariants { one <=> two; };",
            discount=0.9,
        )
    )
    assert (report.states, table(report, "C(root, wait)").entries) == (2, 2)


def test_termination_must_hold_for_every_policy_and_not_just_the_best():
    problem = taxi(UNLOADS_ANYWHERE)
    report = fa.maxq(problem)
    assert table(report, "C(root, put)").entries > 0
    before, after = reason(report, "termination", "C(root, put)").witness
    assert (before["passenger"], after["passenger"]) == ("@aboard", "@red")
    assert after["destination"] != "@red"


def test_a_pseudo_reward_keeps_the_entries_that_termination_would_remove():
    def entries(score):
        tasks = {"root": ("left, right", f"terminates = at ~= @a; {score}")}
        move = "if (left) then @b else if (right) then @c else at"
        report = audited(toy({"at'": move}, tasks, actions="left right", kinds=SPOT))
        return [table(report, f"C(root, {child})").entries for child in ("left", "right")]

    assert entries("") == [0, 0]
    assert entries("goal = at == @c;") == [1, 0]


def test_a_funnel_is_withheld_where_the_child_may_never_return():
    def report(walk):
        tasks = {"root": ("walk, pay", "terminates = paid;"), "walk": ("go", "terminates = at == @c;")}
        return audited(toy({"at'": walk, "paid'": "paid | pay"}, tasks, actions="go back pay", kinds=SPOT))

    assert table(report(WALK), "C(root, walk)").variables == ("paid",)
    trapped = report("if (go ^ (at == @a)) then @c else at")
    assert table(trapped, "C(root, walk)").variables == ("at", "paid")
    assert reason(trapped, "result", "C(root, walk)").witness == ({"at": "@b"},)


def test_discounting_defeats_a_funnel():
    report = fa.maxq(taxi(discount=0.95))
    assert table(report, "C(root, get)").entries == 300
    why = reason(report, "result", "C(root, get)")
    near, far = why.witness
    assert "discounting" in why.text
    assert near != far
    assert all(near[name] == far[name] for name in ("passenger", "destination"))


def test_a_variable_that_drifts_while_the_child_runs_defeats_its_funnel():
    report = audited(
        toy(
            {"at'": WALK, "day'": "~day", "paid'": "paid | pay"},
            {"root": ("walk, pay", "terminates = paid;"), "walk": ("go", "terminates = at == @c;")},
            actions="go back pay",
            reward="-1 - pay * (9 * (at ~= @c) + 4 * day)",
            kinds=SPOT,
        )
    )
    assert relevant(report)["walk"] == {"at"}
    assert table(report, "C(root, walk)").variables == ("at", "day", "paid")
    one, other = reason(report, "result", "C(root, walk)").witness
    assert [name for name in one if one[name] != other[name]] == ["at"]  # The walk's length sets the day.


def test_a_read_that_changes_no_truth_is_no_read():
    report = audited(
        toy(
            {"done'": "done | (work ^ (rain | ~rain ^ ~done))", "rain'": "Bernoulli(0.5)"},
            {"root": ("work", "terminates = done;")},
            actions="work",
        )
    )
    assert relevant(report)["root"] == {"done"}


@pytest.mark.slow
def test_the_oracle_gives_the_published_values_of_taxi():
    audit = Audit(taxi())
    assert audit.brute.value() == pytest.approx(7.93)
    assert not np.isnan(audit.brute.solve(audit.brute.root).value).any()
    assert audit.check_tables(ALL_CONDITIONS).entries == 513


def errand(day, at=WALK, children="go"):
    """A walk and then a payment, whose price depends on the day."""
    return toy(
        {"coin": "Bernoulli(0.3)", "at'": at, "day'": day, "paid'": "paid | pay"},
        {"root": ("walk, pay", "terminates = paid;"), "walk": (children, "terminates = at == @c;")},
        actions="go back pay",
        reward="-1 - pay * (9 * (at ~= @c) + 4 * day)",
        kinds=SPOT,
    )


@pytest.mark.parametrize(
    ("day", "key"),
    [
        ("coin", ("paid",)),
        ("if (at == @b) then coin else ~day", ("paid",)),
        ("Bernoulli(0.2 + 0.5 * paid)", ("paid",)),
        ("if (at == @b ^ go) then Bernoulli(0.2 + 0.5 * day) else day", ("day", "paid")),
    ],
)
def test_a_funnel_may_end_at_random_if_the_probabilities_are_always_the_same(day, key):
    report = audited(errand(day))
    assert table(report, "C(root, walk)").variables == key
    assert ("redraws `day`" in reason(report, "result", "C(root, walk)").text) == ("day" not in key)


@pytest.mark.parametrize(
    ("day", "at", "children"),
    [
        ("Bernoulli(0.2 + 0.5 * day)", WALK, "go"),
        ("coin", "if (go ^ (coin | at == @b)) then @c else at", "go"),
        (
            "if (go) then coin else Bernoulli(0.9)",
            "if (go ^ at == @a | back ^ at == @b) then @c else at",
            "go, back",
        ),
    ],
    ids=["the probabilities drift", "the draw also ends the child", "two last steps draw differently"],
)
def test_a_random_end_that_depends_on_the_start_is_no_funnel(day, at, children):
    assert table(audited(errand(day, at, children)), "C(root, walk)").variables == ("at", "day", "paid")


def test_a_horizon_is_ignored_openly_and_defeats_a_funnel_once_it_is_a_variable():
    short = taxi(horizon=3)
    report, solution = fa.maxq(short), fa.solve(short, method="maxq")
    assert report.tables == fa.maxq(taxi()).tables
    assert (solution.value, solution.loss) == (pytest.approx(7.93), 0)
    assert fa.solve(short).value == pytest.approx(-3)
    assert all("no horizon" in " ".join(str(result).split()) for result in (report, solution))

    timed = toy(
        {"at'": WALK, "time'": "min[time + 1, 3]", "paid'": "paid | pay"},
        {"root": ("walk, pay", "terminates = paid;"), "walk": ("go", "terminates = at == @c;")},
        actions="go back pay",
        reward="-1 + 9 * (pay ^ at == @c)",
        kinds=SPOT | {"time": "int"},
        sections="state-invariants { time >= 0; time <= 3; }; termination { time == 3; };",
    )
    assert table(audited(timed), "C(root, walk)").variables == ("at", "time", "paid")
