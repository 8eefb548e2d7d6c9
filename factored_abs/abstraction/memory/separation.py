"""D-separating sets, on the DBN unrolled over the horizon.

The *evidence* is what the agent has seen and done. Actions are roots: the agent knows all that it bases them
on, so they tell it nothing. Among the ancestors of the sources and the evidence, cut every edge that leaves
evidence. The evidence in the sources' components, and that among their parents, d-separates the sources
from all other evidence, and no part of it does.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array
from scipy.sparse.csgraph import connected_components, dijkstra

from factored_abs.arrays import Bools
from factored_abs.limits import checkpoint


class Node(NamedTuple):
    """A variable of the network after some steps."""

    time: int
    name: str


class Unrolled:
    """``parents`` lists the nodes that are random. The ``seen`` names, and past ``actions``, are evidence."""

    def __init__(
        self, parents: Mapping[Node, Iterable[Node]], seen: Collection[str], actions: Collection[str]
    ) -> None:
        self._nodes = sorted(parents)
        self._numbers = numbers = {node: number for number, node in enumerate(self._nodes)}
        edges = [(numbers[node], numbers[p]) for node in parents for p in parents[node] if p in numbers]
        self._children, self._parents = np.array(edges, np.int32).reshape(-1, 2).T
        delays = dict.fromkeys(seen, 0) | dict.fromkeys(actions, 1)
        self._known_from = np.array([node.time + delays.get(node.name, np.inf) for node in self._nodes])

    def d_sets(self, sources: Sequence[str], horizon: int) -> list[list[Node]]:
        """For each step, the evidence from earlier steps to remember.

        That includes whatever of it a later step needs, so each set can be made from the one before.
        """
        times = np.array([node.time for node in self._nodes])
        needed, found = np.zeros(len(times), np.bool_), []
        for now in reversed(range(horizon)):
            checkpoint("finding d-separating sets")
            needed = (needed | self._separator([Node(now, name) for name in sources], now)) & (times < now)
            found.append([self._nodes[number] for number in np.flatnonzero(needed).tolist()])
        return found[::-1]

    def _separator(self, sources: Iterable[Node], now: int) -> Bools:
        evidence = self._known_from <= now
        targets = np.array([self._numbers[node] for node in sources if node in self._numbers], np.int64)
        roots = np.append(targets, np.flatnonzero(evidence))
        everything = self._graph(np.ones(len(self._parents), np.bool_))
        ancestors = np.isfinite(dijkstra(everything, indices=roots, min_only=True))
        uncut = self._graph(ancestors[self._children] & ~evidence[self._parents])
        components = connected_components(uncut, directed=False)[1]
        joined = np.isin(components, components[targets])
        joined[self._parents[joined[self._children]]] = True
        return joined & evidence

    def _graph(self, edges: Bools) -> csr_array:
        ends = self._children[edges], self._parents[edges]
        return csr_array((np.ones(len(ends[0])), ends), shape=(len(self._nodes),) * 2)
