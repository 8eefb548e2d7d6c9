"""Small sets of variables that are likely to constrain each other, where no object says which do.

Any grouping is sound, for the reachable values of a set are found with all other variables left free.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping

from factored_abs.model.expr import Expr, Role, Variable, walk

_LARGEST = 12


def clusters(transitions: Mapping[Variable, Expr]) -> list[list[Variable]]:
    """A partition of the variables.

    >>> rain, wet, late = Variable("rain"), Variable("wet"), Variable("late")
    >>> clusters({rain: rain, late: late, wet: rain})
    [[rain, wet], [late]]
    """
    homes = {variable: [variable] for variable in transitions}
    for one, other in _ties(transitions):
        if homes[one] is not homes[other] and len(joined := homes[one] + homes[other]) <= _LARGEST:
            homes.update(dict.fromkeys(joined, sorted(joined)))
    return [members for variable, members in homes.items() if variable is members[0]]


def _ties(transitions: Mapping[Variable, Expr]) -> Iterator[tuple[Variable, Variable]]:
    """The closest first: a draw or a next value in common, then all other parents, then an edge."""
    owners = {node: variable for variable, node in transitions.items()}
    seen: set[Expr] = set()
    for variable, root in transitions.items():
        nodes = list(walk([root], known=seen))
        seen.update(nodes)
        for node in (root, *(arg for parent in nodes for arg in parent.args)):
            if node.random or (node.args and node in owners):
                yield owners.setdefault(node, variable), variable
    parents = {v: node.reads - {v} for v, node in transitions.items() if len(node.reads) <= _LARGEST}
    siblings: dict[frozenset[Variable], Variable] = {}
    for variable, reads in parents.items():
        if reads:
            yield siblings.setdefault(reads, variable), variable
    for variable in sorted(parents, key=lambda v: sum(read.role is Role.STATE for read in parents[v])):
        yield from ((variable, read) for read in sorted(parents[variable]) if read in transitions)
