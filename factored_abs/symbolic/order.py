"""An order of variables in which decision diagrams of RDDL models tend to stay small.

What is said of one object goes together, as in ``exists_{?l} at(?l) ^ spare(?l)``. Objects of a small type
come before those of a large one, since one agent picks among many places. Variables without arguments come
first, in the order in which the model's expressions meet them. A draw follows the variable that it decides.
"""

from __future__ import annotations

from collections.abc import Iterable

from factored_abs.model.expr import Draw, Expr, Role, Variable, walk
from factored_abs.model.mdp import Model


def good_order(model: Model, more: Iterable[Expr] = ()) -> list[Variable | Draw]:
    """The variables and draws of the model, and of ``more`` expressions."""
    met: dict[Variable, list[Draw]] = {}
    seen: set[Expr] = set()
    owned = [(None, model.reward), *model.transitions.items()]
    others = (model.applicable, model.legal, model.terminal, *model.actions, *more)
    for owner, root in (*owned, *((None, root) for root in others)):
        nodes = list(walk((root,), known=seen))
        seen.update(nodes)
        for node in nodes:
            if isinstance(node, Variable):
                met.setdefault(node, [])
        if owner is not None:
            met.setdefault(owner, []).extend(node.tag for node in nodes if isinstance(node.tag, Draw))

    ranks: dict[str, int] = {}
    subjects: dict[str, set[tuple[str, ...]]] = {}
    for variable in sorted(met):
        subjects.setdefault(variable.fluent, set()).add(variable.arguments[:1])
        for name in variable.arguments:
            ranks.setdefault(name, len(ranks))
    peers: dict[tuple[str, ...], int] = {(): 0}
    for group in subjects.values():
        peers.update({subject: max(peers.get(subject, 0), len(group)) for subject in group if subject})

    def place(variable: Variable) -> tuple[int, list[int], bool]:
        objects = [ranks[name] for name in variable.arguments]
        return peers[variable.arguments[:1]], objects, variable.role is Role.STATE

    order: list[Variable | Draw] = []
    for variable in sorted(met, key=place):
        order += [variable, *met[variable]]
    return list(dict.fromkeys(order))
