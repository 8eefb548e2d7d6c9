"""Finds interchangeable objects: those whose permutations are automorphisms of the ground model.

An object is a name among the variables' arguments. Signatures propose sets of objects, and each set is then
verified on the expression graph. The proof is syntactic, so it covers every state, reachable or not. It
therefore holds whatever an earlier reduction assumed: if that made two objects differ, the graph shows it.
"""

from __future__ import annotations

import itertools
import math
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

from factored_abs.budget import Budget, OverBudgetError
from factored_abs.model import build
from factored_abs.model.expr import BOOL, REAL, Draw, Expr, Op, Variable, walk
from factored_abs.model.mdp import Model
from factored_abs.symbolic.pieces import shared_nodes
from factored_abs.words import grouped

Attributes = Mapping[tuple[str | None, ...], Variable]
"""An object's variables, by their fluent and their arguments with ``None`` for the object."""

_LEAST_EFFORT, _EFFORT_FOR_A_NODE = 500_000, 100
_LEAST_FOR_FAILURES, _MOST_FAILURES = 100_000, 6
_CONTINUOUS = frozenset(
    {
        Op.ADD,
        Op.MULTIPLY,
        Op.DIVIDE,
        Op.IF,
        Op.SELECT,
        "min",
        "max",
        "abs",
        "exp",
        "ln",
        "pow",
        "sqrt",
        "tanh",
    }
)
_MOST_VALUES = 16
_EXACT_SCALE = 2**16
"""Multiples of its inverse that are smaller than it add without rounding."""


def interchangeable(model: Model) -> list[dict[str, Attributes]]:
    """Sets of two or more objects that may be permuted freely, and whose state variables are booleans.

    The work is linear in the model's size. Sets that would take more to find are left out.
    """
    objects = _objects(model)
    candidates = _grouped({name: frozenset(own) for name, own in objects.items()})
    if not candidates:
        return []
    graph, found = _Graph(model), list[list[str]]()
    with suppress(OverBudgetError):
        colours = graph.colours({v: graph.declaration(v) for own in objects.values() for v in own.values()})
        signatures = {
            name: frozenset((role, colours[v]) for role, v in objects[name].items())
            for names in candidates
            for name in names
        }
        for alike in _grouped(signatures):
            for names in _with_the_same_parents(model, {name: objects[name] for name in alike}):
                found += _orbits(graph, {name: objects[name] for name in names})
    return [{name: objects[name] for name in names} for names in found]


def _objects(model: Model) -> dict[str, Attributes]:
    """Those that have state variables, all boolean. Two with the same keys share no variable."""
    objects: dict[str, dict[tuple[str | None, ...], Variable]] = defaultdict(dict)
    for variable in (*model.variables, *model.actions, *model.observations):
        for name in variable.arguments:
            objects[name][variable.fluent, *(None if a == name else a for a in variable.arguments)] = variable
    return {
        name: own
        for name, own in objects.items()
        if {v.type for v in own.values() if v in model.transitions} == {BOOL}
    }


def _grouped(keys: Mapping[str, Hashable]) -> list[list[str]]:
    """The sets of two or more names that have the same key."""
    return [names for names in grouped(keys, keys.__getitem__).values() if len(names) > 1]


def _with_the_same_parents(model: Model, objects: Mapping[str, Attributes]) -> list[list[str]]:
    """Interchangeable objects have the same parents in the DBN, either counting themselves or not."""
    owners = {variable: name for name, own in objects.items() for variable in own.values()}
    parents = {
        name: frozenset(owners.get(r, r) for v in own.values() for r in model.transitions.get(v, v).reads)
        for name, own in objects.items()
    }
    adjacent = _grouped({name: some | {name} for name, some in parents.items()})
    return adjacent + _grouped({name: some - {name} for name, some in parents.items()})


def _orbits(graph: _Graph, objects: Mapping[str, Attributes]) -> Iterator[list[str]]:
    """The classes of objects that can be swapped, which is an equivalence."""

    def rotates(*names: str) -> bool:
        pairs = zip(names, [*names[1:], names[0]], strict=True)
        permutation = {v: objects[b][role] for a, b in pairs for role, v in objects[a].items()}
        if not (holds := graph.is_automorphism(permutation)):
            graph.note_failure()
        return holds

    left = list(objects)
    while len(left) > 1:
        # One swap and one rotation generate every permutation.
        if rotates(*left[:2]) and (len(left) == 2 or rotates(*left)):
            yield left
            return
        first, *left = left
        if same := [name for name in left if len(left) > 1 and rotates(first, name)]:
            yield [first, *same]
        left = [name for name in left if name not in same]


class _Graph:
    """A model's expressions, up to the order of operands where that cannot matter, and the names of draws."""

    def __init__(self, model: Model) -> None:
        self._model = model
        self._roots: dict[Any, Expr] = {"reward": model.reward, "applicable": model.applicable}
        self._roots |= {"legal": model.legal, "terminal": model.terminal}
        self._roots |= {**model.transitions, **model.observations}
        self._shared = dict.fromkeys(shared_nodes(model))
        nodes = list(walk(self._roots.values()))
        self._operands = self._flattened(nodes)
        self._unordered = _unordered(nodes, (root for head, root in self._roots.items() if head != "reward"))
        uses = Counter(node.tag for node in nodes if isinstance(node.tag, Draw))
        self._operators = {
            node: (node.op, node.type, node.tag.distribution if uses[node.tag] == 1 else node.tag)
            for node in self._operands
        }
        self._numbers: dict[Hashable, int] = {}
        self._size = sum(1 + len(args) for args in self._operands.values())
        self._budget = Budget(_LEAST_EFFORT + _EFFORT_FOR_A_NODE * self._size, "looking for symmetries")
        self._failures = Budget(_LEAST_FOR_FAILURES + _MOST_FAILURES * self._size, "looking for symmetries")
        self._as_it_is = self._definitions({node: node for node in self._shared})
        self._shared_colours = self.colours({}) if self._shared else {}

    def note_failure(self) -> None:
        """Objects that look alike and are not, such as the cities of a map, could take the whole budget."""
        self._failures.spend(self._size)

    def declaration(self, variable: Variable) -> Hashable:
        default = None if variable in self._model.transitions else variable.default
        return variable.fluent, variable.type, variable.role, default, self._model.values_of(variable)

    def is_automorphism(self, permutation: Mapping[Variable, Variable]) -> bool:
        """Whether renaming the variables, and the shared draws to match, gives the same model."""
        if any(self.declaration(old) != self.declaration(new) for old, new in permutation.items()):
            return False
        names: dict[Any, Any] = dict(permutation.items())
        if self._shared:
            # The colours only guess where each shared node goes. The comparison below is the proof.
            images, colours = defaultdict(list), self.colours(names)
            for node in reversed(self._shared):
                images[self._shared_colours[node]].append(node)
            for node in self._shared:
                if not images[colours[node]]:
                    return False
                names[node] = images[colours[node]].pop()
        renamed = self._definitions(names)
        return all(self._as_it_is[names.get(head, head)] == shape for head, shape in renamed.items())

    def colours(self, names: Mapping[Any, Hashable]) -> Mapping[Expr, int]:
        """A hash of what each node computes and of how it is read, with variables known by these names."""
        shapes, colours = self._shapes(names), defaultdict[Expr, int](int)
        for head, root in self._roots.items():
            colours[root] += hash((names.get(head, head), 0))
        for node in reversed(self._operands):
            colours[node] = hash((colours[node], shapes[node]))
            for place, arg in enumerate(self._operands[node]):
                colours[arg] += hash((colours[node], 0 if node in self._unordered else place))
        for variable, following in self._model.transitions.items():
            colours[variable] = hash((colours[variable], shapes[following]))
        return colours

    def _definitions(self, names: Mapping[Any, Hashable]) -> dict[Any, Hashable]:
        """The shape of each root and of each shared node. Each is a tree of independent draws."""
        shapes = self._shapes(names)
        roots = {
            head: names[root] if root in self._shared else shapes[root] for head, root in self._roots.items()
        }
        return roots | {node: shapes[node] for node in self._shared}

    def _shapes(self, names: Mapping[Any, Hashable]) -> dict[Expr, int]:
        """Equal numbers for equal trees. Readers see a node that is in ``names`` as a leaf of that name."""
        self._budget.spend(self._size)
        numbers, shapes, seen = self._numbers, {}, dict[Expr, int]()
        for node, operands in self._operands.items():
            args = [seen[arg] for arg in operands]
            if node in self._unordered:
                args.sort()
            key = names.get(node, node) if node.op is Op.VARIABLE else (self._operators[node], *args)
            shapes[node] = seen[node] = numbers.setdefault(key, len(numbers))
            if node in self._shared and node in names:
                seen[node] = numbers.setdefault(names[node], len(numbers))
        return shapes

    def _flattened(self, nodes: Sequence[Expr]) -> dict[Expr, Sequence[Expr]]:
        """Each node's operands, arguments first. A tree of ``min`` or of ``max`` becomes one node."""
        operands: dict[Expr, Sequence[Expr]] = {}
        for node in nodes:
            operands[node] = node.args
            if node.tag in ("min", "max"):
                parts = (
                    operands[a] if a.tag == node.tag and a not in self._shared else [a] for a in node.args
                )
                operands[node] = list(dict.fromkeys(itertools.chain(*parts)))
        read = set(self._roots.values())
        for node in reversed(nodes):
            read.update(operands[node] if node in read else ())
        return {node: operands[node] for node in nodes if node in read}


def _unordered(nodes: Sequence[Expr], exact_roots: Iterable[Expr]) -> set[Expr]:
    """The nodes whose operands may be permuted.

    The order of a real sum or product decides its last digit. That is harmless in a reward or a probability,
    but a comparison, a rounding or a stored value can turn it into another state.
    """
    exact = set(exact_roots)
    for node in reversed(nodes):
        tolerant = node not in exact and (node.tag if node.op is Op.CALL else node.op) in _CONTINUOUS
        if not tolerant and node.op not in (Op.BERNOULLI, Op.DISCRETE):
            exact.update(node.args)
    return {
        node
        for node in nodes
        if node.op in (Op.AND, Op.OR, Op.EQUAL)
        or node.tag in ("min", "max")
        or (node.op in (Op.ADD, Op.MULTIPLY) and (node not in exact or _rounds_alike(node)))
    }


def _rounds_alike(node: Expr) -> bool:
    """Whether a sum or a product has the same floating-point value in any order."""
    if node.type is not REAL or len(node.args) == 2:
        return True
    is_sum = node.op is Op.ADD
    offset = node.args[-1 if is_sum else 0]
    parts = [_values(arg) for arg in node.args if arg is not offset or arg.op is not Op.CONSTANT]
    if not all(parts):
        return False
    values = set[float]().union(*parts)
    if len(values - ({0} if is_sum else {0, 1})) <= 1:
        return True
    values |= _values(offset)
    return is_sum and all(abs(value) < _EXACT_SCALE and value * _EXACT_SCALE % 1 == 0 for value in values)


def _values(root: Expr, depth: int = 4) -> set[float]:
    """All that a small expression can be. The set is empty if that is not known."""
    if root.op is Op.CONSTANT:
        return {root.tag}
    if root.type is BOOL:
        return {0, 1}
    if not depth or len(root.args) > _MOST_VALUES:
        return set()
    parts = [_values(arg, depth - 1) for arg in root.args]
    if root.op in (Op.IF, Op.SELECT) and all(parts[1:]):
        return set[float]().union(*parts[1:])
    if root.op in (Op.ADD, Op.MULTIPLY, Op.DIVIDE) and 0 < math.prod(map(len, parts)) <= _MOST_VALUES:
        rows = itertools.product(*parts)
        return {build.rebuild(root, list(map(build.constant, row))).tag for row in rows}
    return set()
