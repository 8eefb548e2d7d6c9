"""The additive decomposition of the reward: terms that each read few variables."""

from __future__ import annotations

import math
from collections.abc import Callable

from factored_abs.limits import checkpoint
from factored_abs.model import build
from factored_abs.model.expr import BOOL, Expr, Op

_MOST_PARTS = 20_000
"""Distributing a weight over a shared sum copies it, which could go on exponentially."""


def terms(total: Expr, splits: Callable[[Expr, Expr], bool] = lambda weight, node: False) -> list[Expr]:
    """Terms that add up to ``total``. Sums are opened however they are bracketed and scaled.

    A product, a quotient, a conditional, or a sum under a weight that is no constant, is distributed over
    its parts if ``splits(weight, node)`` says so.

    >>> from factored_abs.model.expr import Variable
    >>> rain, wet, late = Variable("rain"), Variable("wet"), Variable("late")
    >>> reward = build.add([rain, build.multiply([rain, build.add([wet, late])])])
    >>> len(terms(reward)), len(terms(reward, lambda weight, node: True))
    (2, 3)
    """
    found, opened, pending, left = [], set(), [(build.ONE, total)], _MOST_PARTS
    while pending:
        checkpoint("splitting the reward")
        weight, node = pending.pop()
        if weight.op is Op.CONSTANT and (_is_scaled(node) or (node.op is Op.ADD and node not in opened)):
            opened.add(node)
            parts = _parts(node)
        elif left > 0 and _is_composite(node) and splits(weight, node):
            parts = _parts(node)
            left -= len(parts)
        else:
            found.append(build.multiply([weight, node]))
            continue
        pending += [(build.multiply([weight, factor]), part) for factor, part in reversed(parts)]
    return found


def _is_scaled(node: Expr) -> bool:
    is_pair = node.op is Op.MULTIPLY and len(node.args) == 2
    return is_pair and node.args[0].op is Op.CONSTANT and math.isfinite(node.args[0].tag)


def _is_composite(node: Expr) -> bool:
    return node.op in (Op.ADD, Op.MULTIPLY, Op.DIVIDE, Op.IF) and node.type is not BOOL


def _parts(node: Expr) -> list[tuple[Expr, Expr]]:
    """Weights and parts whose products add up to the node. Of a product, the widest factor is the part."""
    args = node.args
    match node.op:
        case Op.ADD:
            return [(build.ONE, arg) for arg in args]
        case Op.MULTIPLY if _is_scaled(node):
            return [(args[0], args[1])]
        case Op.MULTIPLY:
            place = max(range(len(args)), key=lambda i: (len(args[i].reads), bool(args[i].args)))
            return [(build.multiply([*args[:place], *args[place + 1 :]]), args[place])]
        case Op.DIVIDE:
            return [(build.divide(build.ONE, args[1]), args[0])]
        case _:
            return [(args[0], args[1]), (build.negate(args[0]), args[2])]
