"""Expressions and reductions as JSON, for the header of a saved policy."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from factored_abs.model.expr import BOOL, INT, REAL, Draw, Expr, Op, Role, Type, Variable, intern, walk
from factored_abs.model.mdp import Model, Rule
from factored_abs.reductions.reduction import Guarantee, Reduction

_TYPES = {type.name: type for type in (BOOL, INT, REAL)}


def flatten(roots: Sequence[Expr], types: Sequence[Type] = ()) -> dict[str, Any]:
    """Nodes as [operator, type, tag, arguments...], each after its arguments.

    A type with labels is its place in ``types``, or else an int. A draw is its number and its distribution.
    """
    places, draws = {node: place for place, node in enumerate(walk(roots))}, dict[Draw, int]()

    def tag(node: Expr) -> Any:
        if isinstance(node.tag, Draw):
            return [draws.setdefault(node.tag, len(draws)), node.tag.distribution]
        return node.name if isinstance(node, Variable) else node.tag

    nodes = [[n.op.name, _type_key(n.type, types), tag(n), *(places[arg] for arg in n.args)] for n in places]
    return {"nodes": nodes, "roots": [places[root] for root in roots]}


def restore(
    graph: Mapping[str, Any], variables: Iterable[Variable], types: Sequence[Type] = ()
) -> tuple[Expr, ...]:
    """The inverse of ``flatten``."""
    by_name, draws = {variable.name: variable for variable in variables}, dict[int, Draw]()
    nodes: list[Expr] = []
    for op, type, tag, *places in graph["nodes"]:
        if isinstance(tag, list):
            tag = draws.setdefault(tag[0], Draw(tag[1]))
        args = tuple(nodes[place] for place in places)
        nodes.append(by_name[tag] if Op[op] is Op.VARIABLE else intern(Op[op], _type(type, types), args, tag))
    return tuple(nodes[place] for place in graph["roots"])


def flatten_reduction(reduction: Reduction) -> dict[str, Any]:
    """With the whole reduced model, in which a policy may have to find legal actions, or to plan."""
    original, model = reduction.original, reduction.model
    dynamics = (*model.transitions.values(), model.reward, model.applicable, model.legal, model.terminal)
    lifting = (*reduction.state, *reduction.action, reduction.assumption)
    lasts = [reduction.lasts] if reduction.lasts else []
    shared, own = {*original.variables, *original.actions}, (*model.variables, *model.actions)
    types = list(
        dict.fromkeys(node.type for node in walk([*own, *dynamics, *lifting, *lasts]) if node.type.labels)
    )
    made = {
        v.name: [v.fluent, v.arguments, _type_key(v.type, types), v.default] for v in own if v not in shared
    }
    return {
        "types": [[type.name, type.labels] for type in types],
        "variables": [variable.name for variable in model.variables],
        "actions": [action.name for action in model.actions],
        "made": made,
        "ranges": {v.name: [model.ranges[v].start, model.ranges[v].stop] for v in own if v in model.ranges},
        "max_actions": model.max_actions,
        "dynamics": flatten(dynamics, types),
        "lifting": flatten(lifting, types),
        "guarantee": reduction.guarantee.name,
        "loss": reduction.loss,
        "hides_states": reduction.hides_states,
        **({"lasts": flatten(lasts, types)} if lasts else {}),
    }


def restore_reduction(stored: Mapping[str, Any], original: Model) -> Reduction:
    """The inverse of ``flatten_reduction``."""
    variables = {variable.name: variable for variable in (*original.variables, *original.actions)}
    known = {(variable.type.name, variable.type.labels): variable.type for variable in variables.values()}
    types = [
        known.get((name, tuple(labels))) or Type(name, tuple(labels)) for name, labels in stored["types"]
    ]
    for name, (fluent, arguments, type, default) in stored["made"].items():
        role = Role.ACTION if name in stored["actions"] else Role.STATE
        variables[name] = Variable(
            fluent, tuple(arguments), type=_type(type, types), role=role, default=default
        )
    states, actions = ([variables[name] for name in stored[group]] for group in ("variables", "actions"))
    *following, reward, applicable, legal, terminal = restore(stored["dynamics"], [*states, *actions], types)
    *lifting, assumption = restore(stored["lifting"], [*original.variables, *actions], types)
    model = replace(
        original,
        transitions=dict(zip(states, following, strict=True)),
        actions=tuple(actions),
        reward=reward,
        max_actions=stored["max_actions"],
        preconditions=(Rule(applicable),),
        invariants=(Rule(legal),),
        terminations=(Rule(terminal),),
        intermediates={},
        ranges={variables[name]: range(*ends) for name, ends in stored["ranges"].items()},
    )
    encoding = zip(states, lifting[: len(states)], strict=True)
    return Reduction(
        original,
        model,
        guarantee=Guarantee[stored["guarantee"]],
        loss=stored["loss"],
        encoding={variable: node for variable, node in encoding if node is not variable},
        decoding=dict(zip(original.actions, lifting[len(states) :], strict=True)),
        assumptions=[assumption],
        hides_states=stored["hides_states"],
        lasts=restore(stored["lasts"], original.variables, types)[0] if "lasts" in stored else None,
    )


def _type_key(type: Type, types: Sequence[Type]) -> str | int:
    return type.name if not type.labels else types.index(type) if types else INT.name


def _type(key: str | int, types: Sequence[Type]) -> Type:
    return _TYPES[key] if isinstance(key, str) else types[key]
