"""Polarity analysis: the states where an action cannot raise the value. Omitting it there keeps the optimum.

Most action variables act only under a guard, as in ``pickup ^ at-stand``. And the value is monotone in many
state variables: every path from them to the reward, through expressions and steps, has the same sign. Couple
two runs by their random numbers; if one starts no worse in every such variable, it stays no worse. So an
action is useless where guards block each path along which it moves a node in a direction that may gain.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from functools import cache
from typing import Any

from factored_abs.limits import checkpoint
from factored_abs.model import build
from factored_abs.model.expr import BOOL, Expr, Op, Variable, walk
from factored_abs.model.latents import guards
from factored_abs.model.mdp import Model, Rule
from factored_abs.model.static.intervals import Intervals

_UP, _DOWN, _EITHER = (1,), (-1,), (1, -1)
_FEWEST_ACTIONS = 8
"""With fewer action variables, trying them all costs less than this analysis."""

_Polarity = tuple[Expr, int]
"""A node, and a direction in which its moving may be a gain."""
_Edge = tuple[Expr, tuple[int, ...], Expr]
"""An unsettled argument, how its reader can move as it rises, and the guard without which that ignores it."""


def without_idle_actions(model: Model) -> Model:
    """Forbids an action where it changes no next value and gains nothing, so every state stays reachable."""
    if len(model.actions) < _FEWEST_ACTIONS:
        return model
    useful = _Effects(model).useful(by_sign=False)
    rules = [Rule(build.implies(action, condition)) for action, condition in useful.items()]
    return replace(model, preconditions=(*model.preconditions, *rules))


def harmful_unless(model: Model) -> dict[Variable, Expr]:
    """For each action variable that can do nothing but harm in some states, a condition on the others."""
    effects = _Effects(model)
    useful = effects.useful(by_sign=True)
    if all(where is build.TRUE for where in useful.values()):
        return {}
    active = effects.useful(by_sign=False)
    return {action: where for action, where in useful.items() if where not in (active[action], build.TRUE)}


def harmless_actions(model: Model) -> dict[Variable, Expr]:
    """The value of each such action variable, switched off where it can only do harm."""
    return {action: build.all_of([action, where]) for action, where in harmful_unless(model).items()}


class _Effects:
    def __init__(self, model: Model) -> None:
        self._model = model
        self._intervals = Intervals.declared(model, (*model.variables, *model.actions))
        self._objectives = [(model.reward, 1), (model.applicable, 1)]
        self._unsettled: dict[Expr, None] = {}
        """The nodes that the state alone does not decide, arguments first."""
        self._known_edges: dict[Expr, Sequence[_Edge]] = {}
        actions = set(model.actions)
        for node in walk([model.applicable, *model.outputs]):
            if node in actions or node.random or not self._unsettled.keys().isdisjoint(node.args):
                self._unsettled[node] = None

    def useful(self, by_sign: bool) -> dict[Variable, Expr]:
        """For each boolean action that is off by default, a condition without which it is best left off."""
        transitions = self._model.transitions
        polarities = self._polarities() if by_sign else None
        paths: dict[_Polarity, list[Expr]] = defaultdict(
            list, {goal: [build.TRUE] for goal in self._objectives}
        )
        for variable, following in transitions.items():
            for sign in _EITHER:
                if polarities is None or (variable, sign) in polarities:
                    paths[following, sign].append(build.TRUE)
        for node in reversed(self._unsettled):
            checkpoint("finding harmful actions")
            if not node.args:
                continue
            up, down = build.any_of(paths[node, 1]), build.any_of(paths[node, -1])
            either = up if up is down else build.any_of((up, down))
            for arg, signs, guard in self._edges(node):
                rising, falling = (
                    (up, down) if signs == _UP else (down, up) if signs == _DOWN else (either, either)
                )
                paths[arg, 1].append(guarded := build.all_of((rising, guard)))
                paths[arg, -1].append(guarded if falling is rising else build.all_of((falling, guard)))
        switches = (action for action in self._model.actions if action.type is BOOL and not action.default)
        return {action: build.any_of(paths[action, 1]) for action in switches}

    def _edges(self, node: Expr) -> Sequence[_Edge]:
        if node not in self._known_edges:
            every = zip(node.args, self._signs(node), guards(node, self._unsettled), strict=True)
            self._known_edges[node] = [edge for edge in every if edge[0] in self._unsettled]
        return self._known_edges[node]

    def _polarities(self) -> Collection[_Polarity]:
        transitions: Mapping[Any, Expr] = self._model.transitions
        rules = [(rule, sign) for rule in (self._model.legal, self._model.terminal) for sign in _EITHER]
        pending = [*self._objectives, *rules]
        polarities = set(pending)
        signs = cache(self._signs)
        while pending:
            node, direction = pending.pop()
            below = (
                zip(node.args, signs(node), strict=True)
                if node.args
                else [(transitions.get(node, node), _UP)]
            )
            fresh = {(arg, direction * sign) for arg, each in below for sign in each} - polarities
            polarities |= fresh
            pending += fresh
        return polarities

    def _signs(self, node: Expr) -> Sequence[tuple[int, ...]]:
        """How the node can move as each argument rises."""
        count = len(node.args)
        match node.op:
            case Op.AND | Op.OR | Op.ADD | Op.BERNOULLI:
                return [_UP] * count
            case Op.NOT:
                return [_DOWN]
            case Op.LESS | Op.LESS_EQUAL:
                return [_DOWN, _UP]
            case Op.IF | Op.SELECT:
                return [_EITHER, *[_UP] * (count - 1)]
            case Op.CALL if node.tag in ("min", "max"):
                return [_UP] * count
            case Op.MULTIPLY if all(a.op is Op.CONSTANT or self._intervals(a)[0].tag >= 0 for a in node.args):
                negatives = sum(arg.op is Op.CONSTANT and arg.tag < 0 for arg in node.args)
                return [_DOWN if negatives % 2 else _UP] * count
            case _:
                return [_EITHER] * count
