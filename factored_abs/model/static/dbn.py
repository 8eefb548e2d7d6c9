"""The dynamic Bayesian network of a ground model."""

from __future__ import annotations

from typing import TYPE_CHECKING

from factored_abs.model.expr import Expr, Variable, walk
from factored_abs.model.mdp import Model

if TYPE_CHECKING:
    import networkx as nx


def dbn(model: Model) -> nx.DiGraph[str]:
    """The two-slice network, over ground names. Given its parents, a node is independent of the others.

    A node's ``kind`` is ``state``, ``action``, ``next`` (a primed name), ``observation``, ``reward``, or
    ``chance`` for a draw that several nodes share, and which correlates them.
    """
    import networkx as nx

    outputs = [(primed(variable), "next", node) for variable, node in model.transitions.items()]
    outputs += [(variable.name, "observation", node) for variable, node in model.observations.items()]
    outputs.append(("reward", "reward", model.reward))
    shared = _shared_draws(model, [node for _, _, node in outputs])

    graph: nx.DiGraph[str] = nx.DiGraph()
    graph.add_nodes_from((variable.name for variable in model.variables), kind="state")
    graph.add_nodes_from((variable.name for variable in model.actions), kind="action")

    def connect(name: str, kind: str, roots: tuple[Expr, ...]) -> None:
        below = [*roots, *(arg for node in walk(roots, known=shared) for arg in node.args)]
        parents = [variable.name for variable in sorted({n for n in below if isinstance(n, Variable)})]
        graph.add_node(name, kind=kind)
        graph.add_edges_from((parent, name) for parent in parents + [shared[n] for n in below if n in shared])

    for draw, name in shared.items():
        connect(name, "chance", draw.args)
    for name, kind, node in outputs:
        connect(name, kind, (node,))
    return graph


def primed(variable: Variable) -> str:
    """
    >>> primed(Variable("at", ("x1", "y2")))
    "at'(x1,y2)"
    """
    return f"{variable.fluent}'{variable.name.removeprefix(variable.fluent)}"


def _shared_draws(model: Model, outputs: list[Expr]) -> dict[Expr, str]:
    """Name the random nodes that more than one node of the network reads, parents first."""
    owners: dict[Expr, set[int | Expr]] = {}
    for index, node in enumerate(outputs):
        owners.setdefault(node, set()).add(index)
    shared = []
    for node in reversed([node for node in walk(outputs) if node.random]):
        if len(owners[node]) > 1:
            shared.append(node)
            owners[node] = {node}
        for arg in node.args:
            if arg.random:
                owners.setdefault(arg, set()).update(owners[node])
    names = {node: f"draw of {primed(variable)}" for variable, node in model.transitions.items()}
    names |= model.names
    return {node: names.get(node, f"draw {number}") for number, node in enumerate(reversed(shared), 1)}
