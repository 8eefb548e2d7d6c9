"""Sets of assignments to finite variables, as binary decision diagrams.

A variable's value is a binary number, and every spare code stands for its last value. So each assignment
of bits means something, and negation and quantifiers need no side condition.

Diagrams combine with ``&``, ``|``, ``^`` and ``~``, and ``==`` decides equivalence. Any operation may raise
``Undecided``. The budgets count nodes, not seconds, so that an answer does not depend on the machine.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import reduce
from typing import TypeVar

from oxidd.bcdd import BCDDFunction, BCDDManager
from oxidd.util import BooleanOperator, DDMemoryError

from factored_abs.budget import Budget
from factored_abs.limits import checkpoint, reserve_addresses
from factored_abs.model.expr import Draw, Role, Variable

Diagram = BCDDFunction
Cases = Mapping[float, Diagram]
"""Where something has each of its values. The diagrams partition all assignments, and none is empty."""
Undecided = DDMemoryError
"""A budget ran out. It is oxidd's own error, so that one ``except`` covers the operators too."""

MOST_VALUES = 1 << 14
_BITS_FOR_A_DRAW = 4
_COST_OF_A_CALL = 8
"""Python's share of an operation, in nodes."""
_LONGEST_CUBE_KEPT = 3
_BYTES_A_NODE = 24
_ROOM = 64
"""The manager holds this many of the largest diagrams."""
_CACHE = 4
"""Its cache of operations holds this many. Clearing a larger one is much of the work on a small model."""

_Part = TypeVar("_Part")


def node_budget(effort: float) -> Budget:
    """A budget in BDD nodes, which raises ``Undecided``."""
    return Budget(effort, "proving what matters", Undecided, stride=10_000)


def balanced(join: Callable[[_Part, _Part], _Part], parts: Sequence[_Part]) -> _Part:
    """``reduce`` as a balanced tree, which keeps a long conjunction or sum from taking quadratic time."""
    if len(parts) == 2:
        return join(*parts)
    while len(parts) > 1:
        pairs = list(map(join, parts[::2], parts[1::2]))
        parts = [*pairs, *parts[2 * len(pairs) :]]
    return parts[0]


class Diagrams:
    """Variables laid out as bits, each interleaved with its primed copies. One not in ``order`` goes last.

    No diagram may have more than ``largest`` nodes, and all together no more than ``effort``.
    """

    def __init__(
        self,
        order: Iterable[Variable | Draw],
        values_of: Callable[[Variable], range | None],
        primes: int,
        largest: int,
        effort: float,
    ) -> None:
        self._capacity = max(_ROOM * largest, 1 << 18)
        reserve_addresses(_BYTES_A_NODE * self._capacity, "building decision diagrams")
        self._manager = BCDDManager(self._capacity, min(_CACHE * largest, 1 << 19), 1)
        self.true, self.false = self._manager.true(), self._manager.false()
        self.largest, self.budget = largest, node_budget(effort)
        self.overflowed = False
        """Whether some work was given up for the size of a diagram."""
        self._values_of, self._copies = values_of, primes + 1
        self._since_tidying = self._collections = 0
        self._bits: dict[Hashable, range] = {}
        self._owners: list[Hashable] = []
        """For each bit, the variable, draw or opaque node that it belongs to."""
        self._primed: dict[tuple[Variable, int], Variable] = {}
        self._originals: dict[Variable, Variable] = {}
        self._cases: dict[Variable, Cases] = {}
        self._cubes: dict[tuple[Variable, ...], Diagram] = {}
        for item in order:
            if isinstance(item, Variable):
                self.bits(item)
            else:
                self._allocate(item, 1 if item.distribution == "Bernoulli" else _BITS_FOR_A_DRAW)

    @property
    def width(self) -> int:
        """How many bits there are so far."""
        return len(self._owners)

    def values(self, variable: Variable) -> range | None:
        """A variable's values, or ``None`` if they are too many: then it has no bits, and is opaque."""
        values = self._values_of(self._originals.get(variable, variable))
        return values if values is not None and len(values) <= MOST_VALUES else None

    def bits(self, variable: Variable) -> range:
        """Most significant first."""
        if variable not in self._bits:
            width = (len(self.values(variable) or [0]) - 1).bit_length()
            self._bits[variable] = self._allocate(variable, width * self._copies)[:: self._copies]
        return self._bits[variable]

    def primed(self, variable: Variable, number: int = 1) -> Variable:
        """A copy of a variable, for a next state or a second state. Number 0 is the variable itself."""
        if number and (variable, number) not in self._primed:
            assert number < self._copies
            name = variable.fluent + "'" * number
            copy = Variable(name, variable.arguments, type=variable.type, role=Role.AUXILIARY)
            bits = self.bits(variable)
            self._primed[variable, number], self._originals[copy] = copy, variable
            self._bits[copy] = range(bits.start + number, bits.stop + number, self._copies)
            for bit in self._bits[copy]:
                self._owners[bit] = copy
        return self._primed[variable, number] if number else variable

    def cases_of(self, variable: Variable) -> Cases:
        """Where a finite variable has each value."""
        if variable not in self._cases:
            self._cases[variable] = self._decode(self.bits(variable), self.values(variable) or ())
        return self._cases[variable]

    def choice(self, key: Hashable, values: Sequence[float]) -> Cases:
        """A free choice among values, such as a draw. The same key gives the same choice."""
        width = (len(values) - 1).bit_length()
        if len(self._bits.get(key, ())) < width:
            self._allocate(key, width)
        return self._decode(self._bits.get(key, range(0))[:width], values)

    def assignment(self, values: Mapping[Variable, float]) -> Diagram:
        """Where the variables have these values. It says nothing of opaque ones."""
        finite = sorted(filter(self.values, values), key=lambda variable: self.bits(variable).start)
        return self.all(self.cases_of(v).get(values[v], self.false) for v in finite)

    def all(self, parts: Iterable[Diagram]) -> Diagram:
        return balanced(self._both, list(parts) or [self.true])

    def all_with_care(self, parts: Sequence[Diagram]) -> Diagram:
        """As ``all``, for parts whose conjunction may grow exponentially.

        Nothing stops one operation before it fills the manager, which takes seconds. So where that could
        happen, the parts join one at a time, and the size is checked after each.
        """
        if len(parts) <= 2:
            return self.all(parts)
        first, rest = parts[: len(parts) // 2], parts[len(parts) // 2 :]
        left, right = self.all_with_care(first), self.all_with_care(rest)
        size = right.node_count()
        if size * left.node_count() > self._capacity and size > 2 * sum(map(Diagram.node_count, rest)):
            return reduce(self._both, rest, left)
        return self._both(left, right)

    def any(self, parts: Iterable[Diagram]) -> Diagram:
        return balanced(self._either, list(parts) or [self.false])

    def _both(self, left: Diagram, right: Diagram) -> Diagram:
        return self.checked(left & right)

    def _either(self, left: Diagram, right: Diagram) -> Diagram:
        return self.checked(left | right)

    def saturate(self, states: Diagram, moves: Sequence[Callable[[Diagram], Diagram]]) -> Diagram:
        """Close a set under the moves. Exhausting one move at a time keeps the diagrams small."""
        idle = place = 0
        while idle < len(moves) and not states.valid():
            more = self.checked(states | moves[place](states))
            idle, place = (idle + 1, (place + 1) % len(moves)) if more == states else (0, place)
            states = more
        return states

    def at_most(self, count: int, parts: Iterable[Diagram]) -> Diagram:
        """Where no more than ``count`` of the parts hold."""
        within = [self.true] * (count + 1)
        for part in sorted(parts, key=lambda part: -(part.node_level() or 0)):
            within = [
                part.ite(fewer, same) for fewer, same in zip([self.false, *within], within, strict=False)
            ]
            self.spend(count * _COST_OF_A_CALL)
        return self.checked(within[-1])

    @contextmanager
    def attempt(self, effort: float = math.inf) -> Iterator[None]:
        """Give up the work inside, silently, if it is undecided or takes more than ``effort``."""
        with self.budget.at_most(effort):
            try:
                yield
            except Undecided:
                self._recover()

    def _recover(self) -> None:
        """An operation that filled the manager was not charged, and left garbage behind."""
        full = self._manager.approx_num_inner_nodes() > 0.9 * self._capacity
        if full or self._manager.gc_count() > self._collections:
            self.overflowed = True
            with suppress(Undecided):
                self.budget.spend(self._capacity)
        self._tidy()

    def checked(self, diagram: Diagram) -> Diagram:
        """The diagram, charged to the budgets. Call it on what a loop accumulates."""
        size = diagram.node_count()
        self.spend(size + _COST_OF_A_CALL)
        if size > self.largest:
            self.overflowed = True
            raise Undecided
        return diagram

    def charge(self, sizes: Sequence[int]) -> None:
        """As ``checked``, for several diagrams of these sizes."""
        self.spend(sum(sizes) + _COST_OF_A_CALL * len(sizes))
        if sizes and max(sizes) > self.largest:
            self.overflowed = True
            raise Undecided

    def spend(self, nodes: int) -> None:
        self.budget.spend(nodes)
        self._since_tidying += nodes
        if self._since_tidying > self._capacity >> 4:
            self._tidy()

    def _tidy(self) -> None:
        """Collect garbage well before oxidd's own thread does, whose timing could change an answer."""
        if self._manager.approx_num_inner_nodes() > self._capacity >> 1:
            self._manager.gc()
        self._since_tidying, self._collections = 0, self._manager.gc_count()

    def cube(self, variables: Iterable[Variable]) -> Diagram:
        """The variables as a set, for oxidd's quantifiers."""
        if (cube := self._cubes.get(key := tuple(variables))) is None:
            cube = self._cube(bit for variable in key for bit in self.bits(variable))
            if len(key) <= _LONGEST_CUBE_KEPT:
                self._cubes[key] = cube
        return cube

    def draws(self, draws: Iterable[Draw]) -> Diagram:
        """Some draws as a set, for oxidd's quantifiers."""
        return self._cube(bit for draw in draws for bit in self._bits.get(draw, ()))

    def others(self, variables: Iterable[Variable]) -> Diagram:
        """All that has bits so far but the variables and their copies, as a set for oxidd's quantifiers."""
        spans = map(self.bits, variables)
        kept = {bit for bits in spans for bit in range(bits.start, bits.stop)}
        return self._cube(bit for bit in range(len(self._owners)) if bit not in kept)

    def exists(self, diagram: Diagram, variables: Iterable[Variable]) -> Diagram:
        return self.checked(diagram.exists(self.cube(variables)))

    def project(self, diagram: Diagram, keep: Iterable[Variable]) -> Diagram:
        """Quantify away all but some variables: the other variables, the draws and the opaque atoms."""
        return self.product([diagram], keep)(self.true)

    def product(
        self, parts: Sequence[Diagram], keep: Iterable[Variable], given: Iterable[Variable] = ()
    ) -> Callable[[Diagram], Diagram]:
        """A function that conjoins the parts to a diagram over ``given``, and projects on ``keep``.

        Each bit is quantified after the last part that reads it, so the whole product is never built.
        """
        kept = {bit for variable in keep for bit in self.bits(variable)}
        last = {bit: 0 for variable in given for bit in self.bits(variable)}
        last |= {bit: index for index, part in enumerate(parts) for bit in self._support(part)}
        done: list[list[int]] = [[] for _ in parts or [self.true]]
        for bit in last.keys() - kept:
            done[last[bit]].append(bit)
        schedule = list(zip(parts or [self.true], map(self._cube, done), strict=True))

        def apply(diagram: Diagram) -> Diagram:
            for part, bits in schedule:
                diagram = self.checked(diagram.apply_exists(BooleanOperator.AND, part, bits))
            return diagram

        return apply

    def restrict(self, diagram: Diagram, variable: Variable, value: float) -> Diagram:
        """The diagram with a variable set to one of its values."""
        return diagram.apply_exists(
            BooleanOperator.AND, self.cases_of(variable)[value], self.cube([variable])
        )

    def rename(self, diagram: Diagram, names: Mapping[Variable, Variable]) -> Diagram:
        """The diagram with variables replaced, all at once, by their primed copies or the other way round."""
        pairs = [
            (old, self._manager.var(new))
            for variable, other in names.items()
            for old, new in zip(self.bits(variable), self.bits(other), strict=True)
        ]
        return self.checked(diagram.substitute(Diagram.make_substitution(pairs))) if pairs else diagram

    def composition(self, values: Mapping[Variable, Cases]) -> Callable[[Diagram], Diagram]:
        """A function that replaces variables, all at once, by what has these cases."""
        pairs = []
        for variable, cases in values.items():
            codes = [(code, cases[v]) for code, v in enumerate(self.values(variable) or ()) if v in cases]
            for place, bit in enumerate(reversed(self.bits(variable))):
                pairs.append((bit, self.any(where for code, where in codes if code >> place & 1)))
        substitution = Diagram.make_substitution(pairs)
        return lambda diagram: self.checked(diagram.substitute(substitution))

    def support(self, diagram: Diagram) -> list[Variable]:
        """The variables that the diagram depends on, in its order."""
        owners = dict.fromkeys(self._owners[bit] for bit in sorted(self._support(diagram)))
        return [owner for owner in owners if isinstance(owner, Variable)]

    def top(self, diagram: Diagram) -> Variable | None:
        """The first variable that a diagram over variables alone reads."""
        bit = diagram.node_var()
        owner = None if bit is None else self._owners[bit]
        assert owner is None or isinstance(owner, Variable)
        return owner

    def witness(self, diagram: Diagram, variables: Iterable[Variable] = ()) -> dict[Variable, int] | None:
        """One assignment in the diagram, to ``variables`` or else to those that it needs."""
        if not diagram.satisfiable():
            return None
        found = {}
        for variable in filter(self.values, list(variables) or sorted(self.support(diagram.pick_cube_dd()))):
            value, diagram = next(self.branches(diagram, variable))
            found[variable] = value
        return found

    def branches(self, diagram: Diagram, variable: Variable) -> Iterator[tuple[int, Diagram]]:
        """Each value that a variable has somewhere in the diagram, with what is left of it there."""
        bits = self.cube([variable])
        for value, where in self.cases_of(variable).items():
            rest = diagram.apply_exists(BooleanOperator.AND, where, bits)
            if rest.satisfiable():
                yield int(value), rest

    def count(self, diagram: Diagram, variables: Iterable[Variable]) -> int:
        """How many assignments to some finite variables extend to one in the diagram."""
        variables = list(dict.fromkeys(variables))
        diagram = self.project(diagram, variables)
        read = self.support(diagram)
        diagram &= self.all(map(self._first_codes, read))
        total = self._manager.num_vars()
        others = total - sum(len(self.bits(variable)) for variable in read)
        free = math.prod(len(self.values(variable) or ()) for variable in {*variables} - {*read})
        return (diagram.sat_count(total) >> others) * free

    def share(self, part: Diagram, whole: Diagram) -> float:
        """Roughly how large one diagram is against another: spare codes count too."""
        return part.sat_count(self.width) / max(whole.sat_count(self.width), 1)

    def assignments(self, diagram: Diagram, variables: Sequence[Variable]) -> list[tuple[int, ...]]:
        """The assignments that ``count`` counts, sorted."""
        return sorted(
            row for rows in self.split(self.project(diagram, variables), variables).values() for row in rows
        )

    def split(self, diagram: Diagram, variables: Sequence[Variable]) -> dict[Diagram, list[tuple[int, ...]]]:
        """The assignments to some variables, grouped by what each leaves of the diagram."""
        order = sorted(variables, key=lambda variable: self.bits(variable).start)
        groups: dict[Diagram, list[tuple[int, ...]]] = {diagram: [()]} if diagram.satisfiable() else {}
        for variable in order:
            groups, shorter = {}, groups
            for part, rows in shorter.items():
                checkpoint("listing states")
                for value, rest in self.branches(part, variable):
                    groups.setdefault(rest, []).extend([(*row, value) for row in rows])
        columns = [order.index(variable) for variable in variables]
        return {rest: [tuple([row[c] for c in columns]) for row in rows] for rest, rows in groups.items()}

    def _allocate(self, owner: Hashable, width: int) -> range:
        self._owners += [owner] * width
        self._bits[owner] = self._manager.add_vars(width)
        return self._bits[owner]

    def _cube(self, bits: Iterable[int]) -> Diagram:
        cube = self.true
        for bit in sorted(bits, reverse=True):
            cube &= self._manager.var(bit)
        return cube

    def _decode(self, bits: range, values: Sequence[float]) -> Cases:
        codes = [self.true]
        for bit in map(self._manager.var, reversed(bits)):
            codes = [literal & code for literal in (~bit, bit) for code in codes]
        self.spend(len(codes))
        return dict(zip(values, [*codes[: len(values) - 1], self.any(codes[len(values) - 1 :])], strict=True))

    def _first_codes(self, variable: Variable) -> Diagram:
        """Where a variable's code is not a spare one."""
        last, within = len(self.cases_of(variable)) - 1, self.true
        for place, bit in enumerate(map(self._manager.var, reversed(self.bits(variable)))):
            within = ~bit | within if last >> place & 1 else ~bit & within
        return within

    def _support(self, diagram: Diagram) -> set[int]:
        seen, layer = {diagram}, {diagram}
        while layer:
            layer = {
                child for children in map(Diagram.cofactors, layer) if children for child in children
            } - seen
            seen |= layer
        self.spend(4 * len(seen))
        return {bit for bit in map(Diagram.node_var, seen) if bit is not None}
