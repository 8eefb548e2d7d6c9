"""One step of a model as a circuit: marginals and an action in, the next marginals and mean reward out."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from factored_abs.arrays import Ints
from factored_abs.budget import Budget, OverBudgetError
from factored_abs.model import build
from factored_abs.model.expr import BOOL, REAL, Expr, Op, Role, Variable
from factored_abs.model.mdp import Model
from factored_abs.model.static.concurrency import with_implied_limit
from factored_abs.model.static.intervals import extremes
from factored_abs.model.static.terms import terms
from factored_abs.policies.circuits.gates import Gates, Wire
from factored_abs.policies.circuits.marginals import MOST_VALUES, Distribution, Marginals
from factored_abs.policies.policy import require_intact
from factored_abs.reductions.reduction import Reduction

Singles = NDArray[np.float32]

_MOST_REWRITES = 20_000
"""For one next value or reward term."""
_MOST_CORRELATED = 8
"""A terminal condition that reads more variables is taken to be independent of each."""
_TOLERANCE = 1e-3
_LARGEST_PENALTY = 1e9


class Circuit(NamedTuple):
    """Its registers are the marginals, the changes, the constants and the gates, in that order.

    A *marginal* is the probability of one value of a state variable, other than its first. A *change* sets
    one action variable to a value other than its default. The fields' names are those of saved files.
    """

    constants: Singles
    gates: NDArray[np.uint32]
    """(gates, 4): the registers a, p, b and c of ``a + p * (b - c)``."""
    following: Ints
    """(marginals,): the register of each one's next value."""
    taken: Ints
    """(changes,): the register of the probability that its own preconditions let it take effect."""
    excesses: Ints
    """Registers that are positive where the other preconditions fail."""
    reward: int
    places: Ints
    """(changes,): its action variable."""
    values: Ints
    """(changes,): the value that it sets."""
    groups: Ints
    """(changes,): changes that act on the same variables, even at several removes, have the same number."""

    @property
    def size(self) -> int:
        return len(self.following) + len(self.taken) + len(self.constants) + len(self.gates)


@dataclass(frozen=True, eq=False)
class Step:
    """A circuit, and all else that a policy needs to know of its model."""

    circuit: Circuit
    features: tuple[Expr, ...]
    """The marginals of a known state."""
    sizes: Ints
    """(variables,): how many values the circuit gives each."""
    slots: int
    """The most changes in one action."""
    penalty: float
    """What a unit of excess over the preconditions costs."""

    def lifted(self, reduction: Reduction) -> Step:
        """For the states and actions of the original. The reduction must not recode actions."""
        places = {action: place for place, action in enumerate(reduction.original.actions)}
        written = np.array([places[action] for action in reduction.model.actions], np.int64)
        features = tuple(map(build.Substitution(reduction.encoding), self.features))
        return replace(
            self, circuit=self.circuit._replace(places=written[self.circuit.places]), features=features
        )

    def parts(self) -> Mapping[str, Any]:
        return self.circuit._asdict() | {field.name: getattr(self, field.name) for field in fields(self)[1:]}

    @classmethod
    def from_parts(cls, model: Model, parts: Mapping[str, Any]) -> Step:
        """The kernels check no index, so this does."""
        circuit, features = Circuit(*(parts[name] for name in Circuit._fields)), parts["features"]
        step = cls(circuit, features, parts["sizes"], int(parts["slots"]), float(parts["penalty"]))
        per_change = circuit.taken, circuit.places, circuit.values, circuit.groups
        layouts: list[tuple[NDArray[Any], Any, tuple[int, ...]]] = [
            (circuit.constants, np.float32, (max(2, len(circuit.constants)),)),
            (circuit.gates, np.uint32, (len(circuit.gates), 4)),
            (circuit.following, np.int64, (len(features),)),
            *((own, np.int64, (len(own),)) for own in (circuit.excesses, step.sizes)),
            *((own, np.int64, (len(circuit.taken),)) for own in per_change),
        ]
        require_intact(all((own.dtype, own.shape) == (type, shape) for own, type, shape in layouts))
        require_intact(isinstance(circuit.reward, int) and 0 < step.slots <= len(circuit.taken))
        require_intact((step.sizes > 0).all() and (step.sizes - 1).sum() == len(features))
        read: list[Any] = [
            circuit.gates.ravel(),
            circuit.following,
            circuit.taken,
            circuit.excesses,
            [circuit.reward],
        ]
        for indices, end in ((np.concatenate(read), circuit.size), (circuit.places, len(model.actions))):
            require_intact(0 <= indices.min() <= indices.max() < end)
        return step


def compile_step(model: Model, gates: float = 1e6, rewrites: float = 2e5) -> Step | None:
    """None if it has no choice, a variable with no finite range or a draw with no finite table.

    Also None if it takes more ``gates``. ``rewrites`` limits the work spent on correlations within a step.
    """
    if any(model.values_of(variable) is None for variable in (*model.variables, *model.actions)):
        return None
    try:
        step = _Compiler(model, Gates(Budget(gates, "compiling a step", stride=4096))).run(rewrites)
    except (OverBudgetError, RecursionError):
        return None
    return step if step.slots else None


class _Compiler:
    def __init__(self, model: Model, gates: Gates) -> None:
        self._model, self._gates = model, gates
        self._grids = {v: _grid(model.values_of(v) or range(1)) for v in (*model.variables, *model.actions)}
        for action in model.actions:
            default = int(action.default)
            self._grids[action] = [default, *(value for value in self._grids[action] if value != default)]
        self._changes = [(action, value) for action in model.actions for value in self._grids[action][1:]]
        self._joint: list[Expr] = []
        own = defaultdict(list)
        for rule in _conjuncts(model.applicable):
            if len(acting := _actions(rule)) == 1:
                own[acting[0]].append(rule)
            elif acting:
                self._joint.append(rule)
        self._taken = build.Substitution({a: self._guarded(a, build.all_of(own[a])) for a in own})

    def run(self, rewrites: float) -> Step:
        model, gates, taken = self._model, self._gates, self._taken
        # An episode that has ended stays where it is, and earns nothing.
        ended = model.terminal
        transitions = {
            variable: taken(build.if_else(ended, variable, node) if variable in ended.reads else node)
            for variable, node in model.transitions.items()
        }
        paid = [taken(build.multiply([build.negate(ended), term])) for term in terms(model.reward)]
        marginals = Marginals(gates, {v: self._input(v) for v in self._grids}, self._uncertain(transitions))
        roots = len(transitions) + len(paid) + len(self._joint) + len(self._changes)

        def allowed(node: Expr) -> Expr:
            """Each root may use a few times its even share of the rewrites that are left."""
            nonlocal rewrites, roots
            rewrites += marginals.allowance
            marginals.allowance = min(_MOST_REWRITES, rewrites * min(1, 8 / max(roots, 1)))
            rewrites, roots = rewrites - marginals.allowance, roots - 1
            return node

        marginals.allowance = 0
        if len(ended.reads) > _MOST_CORRELATED:  # Or each variable's next value would need its own copy.
            marginals.isolate(allowed(ended))
        following: list[Wire] = []
        for variable, node in transitions.items():
            _, *rest = marginals.on_grid(
                marginals.distribution(allowed(node)), self._grids[variable]
            ).values()
            following += rest
        reward = gates.total([marginals.mean(allowed(term)) for term in paid if term.op is not Op.CONSTANT])
        effects = [marginals.mean(allowed(_is(taken(action), value))) for action, value in self._changes]
        running = gates.complement(marginals.mean(ended))
        excesses = [
            gates.times(running, marginals.mean(allowed(taken(excess))))
            for rule in self._joint
            for excess in _excesses(rule)
        ]
        constants, operands, outputs = gates.finish([reward, *following, *effects, *excesses])
        places = {action: place for place, action in enumerate(model.actions)}
        changed = np.array([places[action] for action, _ in self._changes], np.int64)
        registers = np.split(outputs[1:], np.cumsum([len(following), len(effects)]))
        circuit = Circuit(
            constants.astype(np.float32),
            operands.astype(np.uint32),
            registers[0],
            registers[1],
            registers[2],
            int(outputs[0]),
            changed,
            np.array([value for _, value in self._changes], np.int64),
            self._groups(places)[changed],
        )
        features = (feature for variable in model.variables for feature in self._features(variable))
        sizes = np.array([len(self._grids[variable]) for variable in model.variables], np.int64)
        slots = min(with_implied_limit(model).max_actions or 0, len(set(changed.tolist())))
        low, high = extremes(model, model.reward)
        return Step(circuit, tuple(features), sizes, slots, float(min(high - low, _LARGEST_PENALTY) or 1))

    def _input(self, variable: Variable) -> Distribution:
        """The first value has what the others leave, so that rounding errors cannot build up in the total."""
        first, *rest = self._grids[variable]
        wires = [self._gates.input() for _ in rest]
        return {
            first: self._gates.complement(self._gates.total(wires)),
            **dict(zip(rest, wires, strict=True)),
        }

    def _guarded(self, action: Variable, condition: Expr) -> Expr:
        """The planned value where the condition allows it, and else the first value that it does allow."""
        *values, fallback = (build.constant(value, action.type) for value in self._grids[action])
        for value in reversed(values):
            fallback = build.if_else(build.substitute(condition, {action: value}), value, fallback)
        if action.type is not BOOL:
            return build.if_else(condition, action, fallback)
        may_be_on, may_be_off = (build.substitute(condition, {action: x}) for x in (build.TRUE, build.FALSE))
        return build.any_of([build.all_of([action, may_be_on]), build.negate(may_be_off)])

    def _uncertain(self, transitions: Mapping[Variable, Expr]) -> set[Variable]:
        """The variables that the present state and a plan do not decide."""
        children = defaultdict(list)
        for variable, node in transitions.items():
            for parent in node.reads:
                children[parent].append(variable)
        pending = [v for v, node in transitions.items() if node.random or self._is_coarse(v)]
        found = set(pending)
        while pending:
            new = [child for child in children[pending.pop()] if child not in found]
            found.update(new)
            pending += new
        return found

    def _is_coarse(self, variable: Variable) -> bool:
        return len(self._grids[variable]) < len(self._model.values_of(variable) or ())

    def _features(self, variable: Variable) -> Iterator[Expr]:
        grid = self._grids[variable]
        if not self._is_coarse(variable):
            yield from (_is(variable, value) for value in grid[1:])
            return
        for below, point, above in zip(grid, grid[1:], [*grid[2:], grid[-1] + 1], strict=False):
            slopes = (
                build.divide(build.subtract(variable, build.constant(end)), build.constant(point - end))
                for end in (below, above)
            )
            yield build.call("max", [build.ZERO, build.extreme("min", slopes)])

    def _groups(self, places: Mapping[Variable, int]) -> Ints:
        readers = [*self._model.transitions.values(), *self._joint]
        links = [(places[own[0]], places[a]) for own in map(_actions, readers) for a in own]
        graph = coo_array(
            (np.ones(len(links)), np.array(links, np.int64).reshape(-1, 2).T), (len(places),) * 2
        )
        return np.asarray(connected_components(graph, directed=False)[1], np.int64)


def _grid(values: range) -> list[int]:
    """All the values, or some at even steps."""
    if len(values) <= MOST_VALUES:
        return list(values)
    last = MOST_VALUES // 2
    return [values[(len(values) - 1) * step // last] for step in range(last + 1)]


def _is(node: Expr, value: int) -> Expr:
    return build.equal(node, build.constant(value, node.type))


def _actions(node: Expr) -> list[Variable]:
    return sorted(variable for variable in node.reads if variable.role is Role.ACTION)


def _conjuncts(condition: Expr) -> Iterator[Expr]:
    """Also those of ``guard | (a & b)``, where the guard reads no action."""
    for rule in build.operands(condition, Op.AND):
        options = build.operands(rule, Op.OR)
        acting = [option for option in options if _actions(option)]
        if len(acting) == 1 and acting[0].op is Op.AND:
            guards = [option for option in options if option is not acting[0]]
            yield from (build.any_of([*guards, part]) for part in _conjuncts(acting[0]))
        else:
            yield rule


def _excesses(rule: Expr) -> Sequence[Expr]:
    """A comparison of numbers has to hold for their means. Any other rule has to hold more often than not."""
    if rule.op not in (Op.LESS, Op.LESS_EQUAL, Op.EQUAL) or rule.args[0].type.labels:
        return [build.subtract(build.constant(0.5), rule)]
    left, right = rule.args
    is_whole = REAL not in (left.type, right.type)
    if rule.op is Op.EQUAL:
        margin = build.constant(-0.5 if is_whole else -_TOLERANCE)
        return [build.add([x, build.minus(y), margin]) for x, y in ((left, right), (right, left))]
    margin = build.constant(-_TOLERANCE if rule.op is Op.LESS_EQUAL else 0.5 if is_whole else _TOLERANCE)
    return [build.add([left, build.minus(right), margin])]
