import math
import operator
import pickle
from random import Random

import numpy as np
import pytest
from hypothesis import given, settings

import factored_abs as fa
from factored_abs.model.expr import Op
from tests.models import problem_of, seeds
from tests.oracle.brute import Oracle

COLOURS = ["red", "green", "blue"]
TWIN = """domain twin {{
    types {{ colour : {{@red, @green, @blue}}; }};
    pvariables {{
        lit(colour) : {{ state-fluent, bool, default = false }};
        dial : {{ state-fluent, colour, default = @green }};
        n : {{ state-fluent, int, default = 1 }};
        push : {{ action-fluent, bool, default = false }};
        pick : {{ action-fluent, colour, default = @red }};
    }};
    cpfs {{
        lit'(?c) = switch (?c) {{ case @red : {}, case @green : {}, case @blue : {} }};
        dial' = {};
        n' = max[0, min[2, {}]];
    }};
    reward = {} + 2 * n';
    action-preconditions {{ ~push | {}; }};
    state-invariants {{ n >= 0; n <= 2; }};
    termination {{ (n == 2) ^ {}; }};
}}
instance one {{ domain = twin; init-state {{ lit(@blue); }};
    max-nondef-actions = 1; horizon = 3; discount = 0.9; }}
"""


class Twins:
    """Draws random expressions, each as a term and as RDDL text."""

    def __init__(self, seed):
        self.rng, self.b = Random(seed), fa.Builder("twin")
        self.colour = self.b.enum("colour", COLOURS)
        self.lit = self.b.state("lit", self.colour)
        self.dial = self.b.state("dial", type=self.colour, default="green")
        self.n = self.b.state("n", type=range(3), default=1)
        self.push, self.pick = self.b.action("push"), self.b.action("pick", type=self.colour)
        self.in_step = True

    def condition(self, depth):
        b, kind = self.b, self.rng.randrange(8 if depth else 2)
        if kind == 0 and self.in_step:
            return self.rng.choice([(self.push, "push"), (b.bernoulli(0.3), "Bernoulli(0.3)")])
        if kind < 2:
            index, text = self.value(0)
            return self.lit[index], f"lit({text})"
        if kind == 2:
            return self.rng.choice(
                [
                    (b.exists(self.lit), "[exists_{?d : colour} lit(?d)]"),
                    (b.forall(self.lit), "[forall_{?d : colour} lit(?d)]"),
                ]
            )
        if kind == 3:
            term, text = self.condition(depth - 1)
            return ~term, f"(~{text})"
        if kind == 4:
            value, text = self.value(depth - 1)
            return value != self.dial, f"({text} ~= dial)"
        if kind == 5:
            return self.binary(self.condition, depth, {"^": operator.and_, "|": operator.or_})
        tests = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge, "==": operator.eq}
        return self.binary(self.number, depth, tests)

    def binary(self, operand, depth, operators):
        (left, first), (right, second) = operand(depth - 1), operand(depth - 1)
        if operand == self.number and self.rng.random() < 0.4:
            left = first = self.rng.randrange(3)
        symbol = self.rng.choice(list(operators))
        return operators[symbol](left, right), f"({first} {symbol} {second})"

    def number(self, depth):
        kind = self.rng.randrange(6 if depth else 2)
        if kind < 2:
            return [(self.n, "n"), (sum(self.lit), "[sum_{?d : colour} lit(?d)]")][kind]
        if kind == 2:
            return self.branches(self.number, depth)
        if kind == 3:
            (x, first), (y, second) = self.number(depth - 1), self.number(depth - 1)
            term = self.b.switch(self.dial, {"blue": abs(x) % 2}, default=-y // 2)
            return term, f"switch (dial) {{ case @blue : mod[abs[{first}], 2], default : div[-{second}, 2] }}"
        return self.binary(self.number, depth, {"+": operator.add, "-": operator.sub, "*": operator.mul})

    def value(self, depth):
        if depth:
            return self.branches(self.value, depth)
        drawn = self.b.discrete(self.colour, {"blue": 0.25, "red": 0.75})
        of_step = [(self.pick, "pick"), (drawn, "Discrete(colour, @red : 0.75, @green : 0, @blue : 0.25)")]
        return self.rng.choice(
            [(self.dial, "dial"), *((c, f"@{c}") for c in COLOURS), *of_step * self.in_step]
        )

    def branches(self, result, depth):
        terms, texts = zip(*(f(depth - 1) for f in (self.condition, result) * 2), result(0), strict=True)
        return self.b.if_else(*terms), "(if ({}) then {} else if ({}) then {} else {})".format(*texts)

    def models(self):
        b, step = (
            self.b,
            [*(self.condition(2) for _ in COLOURS), self.value(1), self.number(2), self.number(2)],
        )
        self.in_step = False
        (*lit, dial, n, reward, allowed, ends), texts = zip(
            *step, self.condition(1), self.condition(1), strict=True
        )
        for variable, term in zip([*self.lit, self.dial], [*lit, dial], strict=True):
            variable.next = term
        self.n.next = b.maximum(0, b.minimum([2, n]))
        self.lit["blue"].start = True
        b.reward(reward)
        b.reward(2 * self.n.next)
        b.precondition(~self.push | allowed)
        b.termination((self.n == 2) & ends)
        return b.model(horizon=3, discount=0.9, max_actions=1), problem_of(TWIN.format(*texts))


@settings(max_examples=25)
@given(seeds)
def test_a_built_model_and_its_export_have_the_value_of_the_same_model_in_rddl(tmp_path_factory, seed):
    model, twin = Twins(seed).models()
    expected = pytest.approx(Oracle(twin.program).value())
    assert fa.solve(model).value == expected
    fa.export(model, path := tmp_path_factory.getbasetemp() / "built.rddl", prune=seed % 2 == 0)
    assert fa.solve(fa.load(path), prune=False).value == expected


HIERARCHY = """hierarchy errand {
    domain = corridor;
    task root { subtasks = { go(@3), ring }; terminates = rung; };
    task go(?c : cell) { subtasks = { move(*) }; terminates = at == ?c; };
}"""


def corridor(**options):
    b = fa.Builder("corridor")
    cell, side = b.enum("cell", range(4)), b.enum("side", ["left", "right"])
    at, rung, dust = b.state("at", type=cell), b.state("rung"), b.state("dust")
    move, ring = b.action("move", side), b.action("ring")
    left = b.switch(at, {c: cell[max(c - 1, 0)] for c in cell})
    right = b.switch(at, {c: cell[min(c + 1, 3)] for c in cell})
    at.next = b.if_else(move["left"], left, move["right"] & b.bernoulli(np.float64(0.5)), right, at)
    rung.next = ring & (at == 3)
    dust.next = dust | b.bernoulli(0.1)
    b.reward(-1)
    b.termination(rung)
    return b.model(**{"horizon": math.inf, "max_actions": 1} | options)


def test_every_verb_takes_a_built_model(tmp_path):
    model = corridor(hierarchy=HIERARCHY)
    assert fa.check(model).state_variables == 3
    assert fa.analyze(model).irrelevant == ["dust"]
    assert set(model.dbn().predecessors("rung'")) == {"at", "ring"}
    assert "dust.next = dust | b.bernoulli(0.1)" in str(fa.analyze(model, why="dust"))
    assert [fa.solve(model).value, fa.solve(model, "maxq").value] == pytest.approx([-7, -7])
    assert {task.name: task.relevant for task in fa.maxq(model).tasks}["root"] == ("at", "rung")
    assert fa.abstract(model, by=["at == @3", "rung"], families="weighted").blocks == 3
    assert fa.solve(corridor(hierarchy=fa.discover(corridor()).text), "maxq").value == pytest.approx(-7)
    fa.solve(model).save(path := tmp_path / "policy.npz")
    assert fa.load_policy(path, corridor()).action({"at": "@3"}) == {"ring": True}
    with pytest.raises(fa.InputError, match="saved for another version"):
        fa.load_policy(path, corridor(max_actions=2))
    assert fa.maxq(pickle.loads(pickle.dumps(model))).abstracted == fa.maxq(model).abstracted


def test_starts_are_uniform_and_draws_are_shared_by_their_readers():
    b = fa.Builder("coins")
    x, y, n = b.state("x"), b.state("y"), b.state("n", type=range(1, 4))
    x.next = y.next = b.bernoulli(0.5)
    n.next = n
    b.reward(n + 10 * (x.next == y.next) + b.draw("Binomial", n, 0.5))
    assert fa.solve(b.model(horizon=1, starts=x & (n > 1))).value == pytest.approx(10 + 1.5 * 2.5)
    assert fa.solve(fa.modify(b.model(horizon=1), init_state={"n": 3})).value == pytest.approx(10 + 1.5 * 3)


def test_alike_objects_are_counted():
    b = fa.Builder("farm")
    server = b.enum("server", [f"s{n}" for n in range(30)])
    up, fix = b.state("up", server, default=True), b.action("fix", server)
    for s in server:
        up[s].next = fix[s] | up[s] & b.bernoulli(0.9)
    b.reward(sum(up))
    assert fa.solve(b.model(horizon=2, max_actions=1)).value == pytest.approx(30 + 1 + 29 * 0.9)


def test_a_long_sum_is_one_node():
    b = fa.Builder("wide")
    total = sum(b.state("x", b.enum("item", range(20_000)))).node
    assert total.op is Op.ADD
    assert len(total.args) == 20_000


def stranger():
    return fa.Builder("other").state("x")


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda b, x, n, lit, go: 1 if x else 0, "Python cannot test it"),
        (lambda b, x, n, lit, go: x and go, "Python cannot test it"),
        (lambda b, x, n, lit, go: 0 < n < 3, "Python cannot test it"),
        (lambda b, x, n, lit, go: max(n, 1), "Python cannot test it"),
        (lambda b, x, n, lit, go: any(lit), "Python cannot test it"),
        (lambda b, x, n, lit, go: lit == 1, "family of variables"),
        (lambda b, x, n, lit, go: math.exp(n), "use the builder's call"),
        (lambda b, x, n, lit, go: n == 1 & x, "put each in brackets"),
        (lambda b, x, n, lit, go: x ^ go, "write '&' or '!='"),
        (lambda b, x, n, lit, go: lit["rde"], "did you mean 'red'"),
        (lambda b, x, n, lit, go: lit["red", "red"], r"indexed by \[colour\]"),
        (lambda b, x, n, lit, go: n + "red", "a number is needed"),
        (lambda b, x, n, lit, go: setattr(n, "next", n / 2), "an int is needed"),
        (lambda b, x, n, lit, go: setattr(go, "next", True), "only a state variable"),
        (lambda b, x, n, lit, go: setattr(x, "start", go), "a constant is needed"),
        (lambda b, x, n, lit, go: [setattr(x, "next", v) for v in (x, go)], "already assigned"),
        (lambda b, x, n, lit, go: x.next, "read before it is assigned"),
        (lambda b, x, n, lit, go: b.if_else(x, 1, go, 2), "and then the value otherwise"),
        (lambda b, x, n, lit, go: b.switch("red", {"red": 1}), "no case for 'green'"),
        (lambda b, x, n, lit, go: b.termination(go), "cannot read the action 'go'"),
        (lambda b, x, n, lit, go: b.precondition(b.bernoulli(0.5)), "cannot be random"),
        (lambda b, x, n, lit, go: b.state("x"), "is taken"),
        (lambda b, x, n, lit, go: b.state("a b"), "cannot be a name"),
        (lambda b, x, n, lit, go: b.state("y", int), "a type from this builder"),
        (lambda b, x, n, lit, go: b.enum("t", ["a", "a"]), "distinct values"),
        (lambda b, x, n, lit, go: b.draw("Gaussian", 0, 1), "RDDL has no 'Gaussian'"),
    ],
)
def test_a_mistake_is_reported_at_its_line(mistake, message):
    b = fa.Builder("faulty")
    variables = (
        b.state("x"),
        b.state("n", type=int),
        b.state("lit", b.enum("colour", COLOURS)),
        b.action("go"),
    )
    with pytest.raises(fa.InputError, match=message) as caught:
        mistake(b, *variables)
    position = caught.value.diagnostics[0].position
    assert (position.source.name, position.line) == (__file__, mistake.__code__.co_firstlineno)


def test_an_unfinished_model_is_refused():
    b = fa.Builder("unfinished")
    x = b.state("x")
    with pytest.raises(fa.InputError, match=r"'x' has no next value.*\n.*x = b.state"):
        b.model(horizon=1)
    x.next = stranger()
    with pytest.raises(fa.InputError, match="no reward"):
        b.model(horizon=1)
    b.reward(x)
    with pytest.raises(fa.InputError, match="the horizon must be"):
        b.model(horizon=0)
    with pytest.raises(fa.InputError, match="another builder"):
        b.model(horizon=1)
