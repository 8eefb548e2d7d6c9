"""Fits the expression graph to what RDDL text, and pyRDDLGym's reading of it, can hold.

Text is a tree, so a draw with several readers needs a name, as an intermediate fluent. So does the subject of
a ``switch``. pyRDDLGym recurses once for each operator, which limits how long and deep an expression can be.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence, Set
from dataclasses import replace
from typing import NamedTuple, TypeVar

from factored_abs.model import build
from factored_abs.model.expr import BOOL, REAL, Draw, Expr, Op, intern, walk
from factored_abs.model.mdp import Model, Rule

WIDEST = 48
"""Operands in one run of an operator."""
_DEEPEST = 24
_LONGEST_PATH = 100
_LARGEST_REPEATED = 8
_RUNS = (Op.ADD, Op.MULTIPLY, Op.AND, Op.OR)
_Item = TypeVar("_Item")


def reshaped(model: Model) -> Model:
    """The same model with long runs bracketed, and rules that say all and need no intermediate fluent."""
    unswitch = build.rewriter(_without_nested_switch)

    def plain(rules: Sequence[Rule]) -> tuple[Rule, ...]:
        return tuple(Rule(unswitch(rule.condition), rule.position) for rule in rules)

    model = model.rewrite(build.rewriter(_without_boolean_switch))
    return replace(
        model,
        preconditions=plain([*_action_bounds(model), *model.preconditions]),
        invariants=plain(model.invariants),
        terminations=plain(model.terminations),
    ).rewrite(build.rewriter(_bracketed))


class _Text(NamedTuple):
    """Measures of the text of a node, in which each named part is one word."""

    words: int = 1
    depth: int = 1
    path: int = 1
    """The depth of its tree of binary operators."""
    draws: bool = False


def parts_to_name(roots: Sequence[Expr], wanted: Set[Expr]) -> list[Expr]:
    """The nodes that need a name, or read better with one, or are wanted; arguments first."""
    nodes = list(walk(roots))
    readers = Counter([*roots, *(arg for node in nodes for arg in node.args)])
    subjects = {node.args[0] for node in nodes if node.op is Op.SELECT and node.args[0].args}
    named = []
    texts: dict[Expr, _Text] = {}
    for node in nodes:
        words, depths, paths, draws = zip(_Text(0, 0, 0), *(texts[arg] for arg in node.args), strict=True)
        length = len(node.args) if node.op in _RUNS else 1
        text = _Text(
            1 + sum(words), 1 + max(depths), length + max(paths), any(draws) or isinstance(node.tag, Draw)
        )
        shared = readers[node] > 1 and (text.draws or text.words > _LARGEST_REPEATED)
        if shared or node in wanted or node in subjects or text.depth > _DEEPEST or text.path > _LONGEST_PATH:
            named.append(node)
            text = _Text()
        texts[node] = text
    return named


def runs(items: Sequence[_Item]) -> list[Sequence[_Item]]:
    return [items[start : start + WIDEST] for start in range(0, len(items), WIDEST)]


def _action_bounds(model: Model) -> Iterator[Rule]:
    """Pruning drops the preconditions that an integer's range implies, but text has no ranges."""
    for action in model.actions:
        if values := model.ranges.get(action):
            yield Rule(build.less_equal(build.constant(values[0]), action))
            yield Rule(build.less_equal(action, build.constant(values[-1])))


def _without_boolean_switch(node: Expr) -> Expr:
    """A table that is mostly false reads better as a list of where it holds."""
    if (
        node.op is not Op.SELECT
        or node.type is not BOOL
        or 2 * node.args.count(build.FALSE) < len(node.args) - 2
    ):
        return node
    return build.any_of(map(build.all_of, _cases(node)))


def _without_nested_switch(node: Expr) -> Expr:
    if node.op is not Op.SELECT or not node.args[0].args:
        return node
    result = usual = Counter(node.args[1:]).most_common(1)[0][0]
    for test, option in _cases(node):
        result = result if option is usual else build.if_else(test, option, result)
    return result


def _cases(switch: Expr) -> list[tuple[Expr, Expr]]:
    subject, *options = switch.args
    tests = [build.equal(subject, value) for value in build.constants_of(subject.type)]
    return list(zip(tests, options, strict=True))


def _bracketed(node: Expr) -> Expr:
    while node.op in _RUNS and len(node.args) > WIDEST:
        # Reals are bracketed only from the left, which keeps their rounding.
        parts = [node.args[:WIDEST], *zip(node.args[WIDEST:])] if node.type is REAL else runs(node.args)
        node = intern(node.op, node.type, tuple(build.rebuild(node, part) for part in parts))
    return node
