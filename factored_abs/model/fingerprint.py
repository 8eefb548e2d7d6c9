"""A digest that tells one model from another, for saved files.

It leaves out the horizon, the discount, the starts and the hierarchy: those do not change what an action
does. Saved files hold it, so what it covers cannot change without a new version of their format.
"""

from __future__ import annotations

import hashlib
import json

from factored_abs.model.expr import Draw, Expr, Variable, walk
from factored_abs.model.mdp import Model


def fingerprint(model: Model) -> str:
    """The front end's digest for a model as written, if it has one, and else that of the ground graph."""
    return (None if model.reduction else model.origin.digest(model)) or digest(_graph(model))


def digest(content: object) -> str:
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()


def _graph(model: Model) -> object:
    """Nodes are numbered as a walk meets them, which shows which draws are shared."""
    sections = [
        model.variables,
        model.actions,
        tuple(model.observations),
        model.outputs,
        *(
            [r.condition for r in rules]
            for rules in (model.preconditions, model.invariants, model.terminations)
        ),
    ]
    numbers = {node: n for n, node in enumerate(walk(root for section in sections for root in section))}
    types = {type: n for n, type in enumerate(dict.fromkeys(node.type for node in numbers))}
    return {
        "types": [[type.name, type.labels] for type in types],
        "nodes": [[n.op.name, types[n.type], _tag(n), *(numbers[arg] for arg in n.args)] for n in numbers],
        "roots": [[numbers[root] for root in section] for section in sections],
        "max actions": model.max_actions,
    }


def _tag(node: Expr) -> object:
    if isinstance(node, Variable):
        return [node.name, float(node.default)]
    return node.tag.distribution if isinstance(node.tag, Draw) else node.tag
