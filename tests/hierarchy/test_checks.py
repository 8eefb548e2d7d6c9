"""The checks of a hierarchy itself."""

import numpy as np
from hypothesis import given, settings

import factored_abs as fa
from tests.hierarchy.generator import random_hierarchy
from tests.hierarchy.test_conditions import Audit
from tests.hierarchy.toy import taxi, toy
from tests.models import problem_of, seeds


def faults(problem, conditions=None):
    return {(str(fault.kind), fault.subject): fault for fault in fa.maxq(problem, conditions).faults}


def test_taxi_has_no_fault():
    assert not faults(taxi())


def test_a_task_that_lacks_a_move_cannot_end():
    found = faults(taxi(("north, south, east, west", "south, east, west")))
    fault = found["cannot end", "navigate(@red)"]
    assert (fault.state["taxi-y"], fault.state["taxi-x"]) not in [("y0", "x0"), ("y0", "x1")]
    assert "task navigate" in fault.position.line_text
    assert not fault.harmless
    assert "north" in found["unused action", "north"].position.line_text


def test_a_task_cannot_end_if_its_child_passes_the_goal_without_stopping():
    fault = faults(taxi(("{ navigate(passenger), pickup }", "{ navigate(destination), pickup }")))[
        "cannot end", "get"
    ]
    assert fault.state["passenger"] != fault.state["destination"]


def test_a_running_task_needs_a_callable_child():
    found = faults(taxi(("{ navigate(passenger), pickup }", "{ navigate(passenger) }")))
    state = found["no callable child", "get"].state
    assert (state["taxi-y"], state["taxi-x"], state["passenger"]) == ("y0", "x0", "@red")
    assert ("unused action", "pickup") in found


def broken_machine(starts):
    return toy(
        {"done'": "done | work", "broken'": "broken ^ ~mend"},
        {
            "root": ("repair, job", "terminates = done;"),
            "repair": ("mend", "terminates = ~broken;"),
            "job": ("work", ""),
        },
        actions="work mend",
        sections="action-preconditions { work => ~broken; };",
        starts=starts,
    )


def test_a_task_that_no_run_from_the_starts_calls_is_named():
    fault = faults(broken_machine("~broken"))["never called", "repair"]
    assert fault.state == {"done": False, "broken": False}
    assert ("never called", "repair") not in faults(broken_machine("true"))


def test_a_fault_that_no_run_meets_is_only_noted():
    assert faults(broken_machine("~broken"), "none")["no callable child", "job"].harmless
    assert ("no callable child", "job") not in faults(broken_machine("~broken"))  # Pruning rules it out.
    assert not faults(broken_machine("true"))["no callable child", "job"].harmless


def test_an_action_whose_precondition_never_holds_is_never_called():
    problem = toy(
        {"done'": "done | work"},
        {"root": ("work, rest", "terminates = done;")},
        actions="work rest",
        sections="action-preconditions { rest => done; };",
    )
    assert list(faults(problem)) == [("never called", "rest")]


def test_only_a_discounted_root_may_go_on_for_ever():
    def endless(discount):
        return toy({"lit'": "~lit"}, {"root": ("wait", "")}, actions="wait", discount=discount)

    assert list(faults(endless(1.0))) == [("cannot end", "root")]
    assert not faults(endless(0.9))


@settings(max_examples=settings().max_examples // 2)
@given(seeds)
def test_a_dead_end_is_reported_exactly_when_brute_force_meets_one(seed):
    problem = problem_of(random_hierarchy(seed))
    audit, met = Audit(problem), set()
    for task, stack, visited in audit.frames:
        edges, able = audit.brute.returns(stack).any(0), ~audit.brute.running(stack)
        while (more := able | edges[:, able].any(1)).sum() > able.sum():
            able = more
        if np.any(visited & ~able):
            met.add(task.declaration.name)
    found = [
        f
        for f in fa.maxq(problem).faults
        if f.kind in ("cannot end", "no callable child") and (f.needs_horizon or not f.harmless)
    ]
    assert {fault.subject.split("(")[0] for fault in found} == met
