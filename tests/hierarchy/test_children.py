"""Children with values, joint actions, conditions and ``each_``, through every verb."""

import pickle

import pytest

import factored_abs as fa
from tests.models import problem_of

SHOP = """domain shop {
    types { dir : {@stay, @up, @down}; bin : {@a, @b, @c}; };
    pvariables {
        OPEN(bin) : { non-fluent, bool, default = true };
        stock : { state-fluent, int, default = 0 };
        floor : { state-fluent, int, default = 0 };
        sealed(bin) : { state-fluent, bool, default = false };
        order : { action-fluent, int, default = 0 };
        move : { action-fluent, dir, default = @stay };
        seal(bin) : { action-fluent, bool, default = false };
    };
    cpfs {
        stock' = min[stock + order, 3];
        floor' = if (move == @up) then min[floor + 1, 2]
            else if (move == @down) then max[floor - 1, 0] else floor;
        sealed'(?b) = sealed(?b) | seal(?b);
    };
    reward = -1 - 0.125 * order;
    action-preconditions { order >= 0; order <= 3; };
    termination { stock == 3 ^ floor == 2 ^ forall_{?b : bin} [OPEN(?b) => sealed(?b)]; };
}
instance one { domain = shop; non-fluents { ~OPEN(@c); };
    max-nondef-actions = 2; horizon = 50; discount = 1.0; }
"""
SEAL = "each_{?b : bin} seal(?b) if (OPEN(?b) ^ ~sealed(?b))"


def shop(children, tasks="", text=SHOP):
    return problem_of(
        f"{text}hierarchy h {{ domain = shop; task root {{ subtasks = {{ {children} }}; }}; {tasks} }}"
    )


@pytest.mark.parametrize(
    ("children", "value"),
    [
        (f"order = 1, move = @up, {SEAL}", -7.375),
        (f"order = *, move = *, {SEAL}", -5.375),
        (f"order = 3 - stock, move = @up, {SEAL}", -5.375),
        (f"{{order = 3, move = @up}}, move = @up, {SEAL}", -4.375),
        (f"{{order = 3, move = @up}} if (floor == 1), order = 1, move = @up, {SEAL}", -4.375),
        (f"{{order = 3, move = @up}} if (floor == 2), order = 1, move = @up, {SEAL}", -5.375),
        ("order = 3, {move = @up, seal(*)}", -3.375),
    ],
)
def test_every_verb_finds_the_value_that_the_children_allow(children, value, tmp_path):
    problem = shop(children)
    solution = fa.solve(problem, method="maxq")
    solution.policy.save(tmp_path / "policy.npz")
    policies = [fa.load_policy(tmp_path / "policy.npz", problem), pickle.loads(pickle.dumps(solution.policy))]
    assert solution.value == pytest.approx(value)
    assert [fa.simulate(problem, policy, episodes=2).mean for policy in policies] == [value, value]
    assert fa.solve(fa.subtask(problem, "root")).value == pytest.approx(value)
    assert fa.solve(fa.analyze(problem).model, method="maxq").value == pytest.approx(value)
    learning = fa.learn(problem, steps=50_000, runs=1, learners="abstracted")
    assert learning.solutions["abstracted"].policy_value == pytest.approx(value)


def test_a_condition_on_non_fluents_leaves_no_table():
    report = fa.maxq(shop(f"{{move = @up, order = 3}}, move = @stay, noop, {SEAL}"))
    assert [table.name for table in report.tables] == [
        "C(root, {move = @up, order = 3})",
        "C(root, move = @stay)",
        "C(root, noop)",
        "C(root, seal(@a))",
        "C(root, seal(@b))",
        "V(noop)",
        "V({order = 3, move = @up})",
        "V(seal(@a))",
        "V(seal(@b))",
    ]


def test_a_condition_is_read_by_the_caller_and_tested_at_the_call_only():
    climb = "task climb { subtasks = { move = @up }; terminates = floor == 2; };"
    problem = shop(f"climb if (floor == 0 ^ stock == 3), order = 3, {SEAL}", climb)
    assert {task.name: task.relevant for task in fa.maxq(problem).tasks}["climb"] == ("floor",)
    assert fa.solve(problem, method="maxq").value == pytest.approx(-5.375)


def test_a_task_takes_a_counter():
    more = "task more(?n : int) { subtasks = { order = 1 }; terminates = stock > ?n; };"
    problem = shop(f"more(stock) if (stock < 3), move = @up, {SEAL}", more)
    assert {task.name: task.bindings for task in fa.maxq(problem).tasks}["more"] == 3
    assert fa.solve(problem, method="maxq").value == pytest.approx(-7.375)


@pytest.mark.parametrize(
    ("child", "why"),
    [
        ("{order = 1, move = @up, seal(@a)}", "more action fluents than `max-nondef-actions = 2`"),
        ("noop, {order = 1, seal(@a)} if (OPEN(@c))", "its condition never holds"),
    ],
)
def test_a_child_that_is_never_chosen_is_reported_with_the_cause(child, why):
    faults = fa.maxq(shop(f"order = 1, move = @up, seal(*), {child}")).faults
    assert [why in fault.message for fault in faults] == [True]


@pytest.mark.parametrize(
    ("children", "at", "message"),
    [
        ("move", "move", "needs a value"),
        ("move = @a", "@a", "the value of 'move'"),
        ("order = 0.5", "0.5", "the value of 'order'"),
        ("noop = 1", "noop", "only an action fluent takes a value"),
        ("{seal(@a), noop}", "noop", "action fluents only"),
        ("{order = 1, order = 2}", "order = 2", "two values"),
        ("{}", "}", "a task or an action"),
        ("noop if (stock)", "stock", "the condition of a child"),
        ("noop if (seal(@a))", "seal", "cannot read the action-fluent"),
        ("noop if stock > 0", "stock", r"'\('"),
        ("each_{?b : box} seal(?b)", "?b", "box"),
        ("each_{?b : bin} seal(?b), seal(?b) if (true)", "?b) if", r"\?b"),
    ],
)
def test_errors_have_their_place(children, at, message):
    with pytest.raises(fa.InputError, match=message) as caught:
        fa.maxq(shop(children))
    position = caught.value.diagnostics[0].position
    assert position.source.text[position.offset :].startswith(at)


def test_a_star_needs_a_bounded_int():
    with pytest.raises(fa.InputError, match="bound it"):
        fa.maxq(shop("order = *", text=SHOP.replace("order <= 3;", "")))


@pytest.mark.parametrize("children", ["k = 1, k = 5", "k = 1, noop"])
def test_pruning_does_not_allow_a_value_that_a_precondition_forbids(children):
    problem = problem_of(f"""
        domain d {{
            pvariables {{
                x : {{ state-fluent, bool, default = false }}; k : {{ action-fluent, int, default = 0 }};
            }};
            cpfs {{ x' = k >= 2; }}; reward = abs[k - 1] + x; action-preconditions {{ k >= 1; k <= 3; }};
        }}
        non-fluents none {{ domain = d; }}
        instance one {{ domain = d; non-fluents = none; horizon = 5; discount = 1.0; }}
        hierarchy h {{ domain = d; task root {{ subtasks = {{ {children} }}; }}; }}""")
    assert fa.solve(problem, method="maxq").value == 0
