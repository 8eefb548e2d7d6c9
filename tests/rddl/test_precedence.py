import pytest

from factored_abs.errors import Source
from factored_abs.frontends.rddl import syntax
from factored_abs.frontends.rddl.parsing.parser import parse_expression
from tests.rddl.shop import read, with_reward


def grouping(node):
    inside = [grouping(part) for part in syntax.parts(node)]
    match node:
        case syntax.Chain():
            text = inside[0]
            for operator, operand in zip(node.operators, inside[1:], strict=True):
                text = f"({text} {operator} {operand})"
            return text
        case syntax.Prefix():
            return node.operator + inside[0]
        case syntax.Aggregate():
            return f"{node.operator}<{inside[0]}>"
        case syntax.Conditional() | syntax.Switch():
            return f"{type(node).__name__}<{', '.join(inside)}>"
        case syntax.Bracketed():
            return inside[0]
    return str(node.value) if isinstance(node, syntax.Literal) else node.name


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("a <=> b => c | d ^ e == f + g * h", "(a <=> (b => (c | (d ^ (e == (f + (g * h)))))))"),
        ("a * b + c == d & e | f => g <=> h", "(((((((a * b) + c) == d) ^ e) | f) => g) <=> h)"),
        ("a - b - c / d / e", "((a - b) - ((c / d) / e))"),
        ("a => b => c", "((a => b) => c)"),
        ("a<=b<=>c>=d=>e~=f", "((a <= b) <=> ((c >= d) => (e ~= f)))"),
        ("a * ~b * c", "((a * ~b) * c)"),
        ("~a == b", "(~a == b)"),
        ("-a + --b", "(-a + --b)"),
        ("N-1 + N -1 + N- 1 + 5-N", "((((((N-1 + N) - 1) + N) - 1) + 5) - N)"),
        ("iffy + true-ish + sum + level", "(((iffy + true-ish) + sum) + level)"),
        (".5 + 5. + 1e-3 + 2E2", "(((0.5 + 5.0) + 0.001) + 200.0)"),
        ("sum_{?x : t} [a] + b", "sum<(a + b)>"),
        ("[sum _ {?x : t} a] + b", "(sum<a> + b)"),
        ("2 * sum_{?x : t} a + 1", "(2 * sum<(a + 1)>)"),
        ("~exists_{?x : t} [a] ^ b", "~exists<(a ^ b)>"),
        ("1 + if (a) then b else c + d", "(1 + Conditional<a, b, (c + d)>)"),
        ("if (a) then b else if (c) then d else e", "Conditional<a, b, c, d, e>"),
        ("if (a) then if (b) then c else d else e", "Conditional<a, Conditional<b, c, d>, e>"),
        ("if (a) then [b] else [c]", "Conditional<a, b, c>"),
        ("switch (a) { default : b, case @x : c } + 1", "(Switch<a, c, b> + 1)"),
    ],
)
def test_grouping(text, expected):
    assert grouping(parse_expression(Source("test", text))) == expected


@pytest.mark.parametrize(
    ("reward", "phrase"),
    [
        ("sum_{?s : shelf} [full(?s)] + stock", "'sum_' runs as far right"),
        ("sum_{?s : shelf} PRICE(?s) * full(?s) - 1", "the '-' that follows"),
        ("sum_{?s : shelf} [full(?s)] - sum_{?t : shelf} [fill(?t)]", "the '-' that follows"),
        ("sum_{?s : shelf} [full(?s)] >= 1", "the '>=' that follows"),
        ("prod_{?s : shelf} [PRICE(?s)] * 2", "'prod_'"),
        ("2 * max_{?s : shelf} [PRICE(?s)] + 1", "'max_'"),
        ("~exists_{?s : shelf} [full(?s)] ^ open", "'exists_'"),
        ("busy ^ exists_{?s : shelf} [full(?s)] | open", "'exists_'"),
        ("forall_{?s : shelf} [full(?s)] => open", "'forall_'"),
        ("if (open) then 1 else 0 + stock", "'else' runs as far right"),
        ("if (open) then 1 else 2 + if (busy) then 3 else 4", "'else' runs as far right"),
        ("~open == busy", "(~a) == b"),
        ("open => busy => sale", "groups to the left"),
        ("0 < stock < 3", "do not chain"),
    ],
)
def test_a_probable_surprise_is_warned_of(reward, phrase):
    (warning,) = read(with_reward(reward)).warnings
    assert phrase in warning.message
    assert (warning.severity, warning.position.line) == ("warning", 26)


@pytest.mark.parametrize(
    "reward",
    [
        "[sum_{?s : shelf} full(?s)] + stock",
        "sum_{?s : shelf} [full(?s) + stock]",
        "sum_{?s : shelf} [full(?s)] - fill(?s)",
        "sum_{?s : shelf} [full(?s)] * STAFF",
        "max_{?s : shelf} [PRICE(?s)] + 1",
        "exists_{?s : shelf} [full(?s)] ^ open",
        "forall_{?s : shelf} full(?s) => open",
        "forall_{?s : shelf} [PRICE(?s) + 1] <= 3",
        "if (open) then 1 else stock + 1",
        "(~open) == busy",
        "~open * stock",
        "open => (busy => sale)",
    ],
)
def test_ordinary_writing_is_not(reward):
    assert read(with_reward(reward)).warnings == ()
