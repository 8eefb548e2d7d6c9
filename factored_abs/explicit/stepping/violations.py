"""Translates preconditions into a circuit that says how far an action is from meeting each."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from itertools import chain

import numpy as np

from factored_abs.explicit.kernels import machine, repair
from factored_abs.explicit.segments import offsets_of
from factored_abs.model import build
from factored_abs.model.expr import BOOL, INT, REAL, Expr, Op, Role, Variable, intern, walk
from factored_abs.model.static.terms import terms
from factored_abs.model.static.validity import nodes_above

_OPERATIONS = {
    Op.ADD: repair.ADD,
    Op.MULTIPLY: repair.MULTIPLY,
    Op.DIVIDE: repair.DIVIDE,
    Op.IF: repair.IF,
    Op.SELECT: repair.SELECT,
    Op.NOT: repair.NOT,
    Op.AND: repair.MIN,
    Op.OR: repair.MAX,
    Op.EQUAL: repair.EQUAL,
    Op.LESS: repair.LESS,
    Op.LESS_EQUAL: repair.LESS_EQUAL,
    "min": repair.MIN,
    "max": repair.MAX,
    "harmonic mean": repair.HARMONIC_MEAN,
}
_COMPARISONS = (Op.EQUAL, Op.LESS, Op.LESS_EQUAL)


def _readers(sources: Collection[Expr], roots: Sequence[Expr]) -> set[Expr]:
    """The sources, and the nodes under the roots that read one."""
    return {*sources, *nodes_above(roots, set(sources))}


def constraints_of(condition: Expr, actions: Sequence[Variable]) -> tuple[dict[Variable, Expr], list[Expr]]:
    """What the condition asks of each action variable alone, and its other parts."""
    unary: dict[Variable, list[Expr]] = {action: [] for action in actions}
    joint: list[Expr] = []
    for constraint in _conjuncts(condition, actions):
        scope = [variable for variable in constraint.reads if variable in unary]
        if constraint is not build.TRUE:
            (unary[scope[0]] if len(scope) == 1 else joint).append(constraint)
    return {action: build.all_of(own) for action, own in unary.items()}, joint


def _conjuncts(condition: Expr, actions: Sequence[Variable]) -> Iterator[Expr]:
    """Small conditions whose conjunction it is. A premise on the state is distributed over its conclusion."""
    acting, seen = _readers(actions, [condition]), set()
    pending = [(build.FALSE, condition, True)]
    while pending:
        if (entry := pending.pop()) in seen:
            continue
        seen.add(entry)
        excuse, node, wanted = entry
        inner = [arg for arg in node.args if arg in acting]
        if inner and node.op is Op.NOT:
            pending.append((excuse, node.args[0], not wanted))
        elif inner and node.op is (Op.AND if wanted else Op.OR):
            pending += [(excuse, arg, wanted) for arg in reversed(node.args)]
        elif len(inner) == 1 and node.op in (Op.AND, Op.OR):
            others = (arg if wanted else build.negate(arg) for arg in node.args if arg not in acting)
            pending.append((build.any_of([excuse, *others]), inner[0], wanted))
        else:
            yield build.any_of([excuse, node if wanted else build.negate(node)])


def limit_weights(constraint: Expr) -> dict[Expr, float]:
    """If it caps a sum of flags with positive weights, the weight of each. Otherwise it is empty."""
    if constraint.op not in (Op.LESS, Op.LESS_EQUAL) or any(map(_is_action, constraint.args[1].reads)):
        return {}
    weights: dict[Expr, float] = {}
    for term in terms(constraint.args[0]):
        is_scaled = term.op is Op.MULTIPLY and len(term.args) == 2 and term.args[0].op is Op.CONSTANT
        weight, flag = (term.args[0].tag, term.args[1]) if is_scaled else (1, term)
        if not (weight > 0 and isinstance(flag, Variable) and _is_action(flag) and flag.type is BOOL):
            return {}
        weights[flag] = weights.get(flag, 0) + weight
    return {} if any(flag.default for flag in constraint.args[0].reads) else weights


def _is_action(variable: Variable) -> bool:
    return variable.role is Role.ACTION


def assemble(
    constraints: Sequence[Expr], actions: Sequence[Variable], options: Sequence[Sequence[tuple[int, Expr]]]
) -> tuple[repair.Circuit, list[Expr]]:
    """The circuit, and the functions of the state that are its inputs.

    ``options`` has each action variable's values, the default first, and where the state allows each.
    """
    roots = dict(zip(_violations(constraints, _readers(actions, constraints)), constraints, strict=True))
    gaps = (node for node in walk(roots) if node.op in _COMPARISONS and node.type is REAL)
    acting = _readers([*actions, *gaps], list(roots))
    inner = [node for node in walk(roots) if node in acting and node.args]
    leaves = list(dict.fromkeys(arg for node in inner for arg in node.args if arg not in acting))
    inputs = _numbered([*leaves, *(allowed for own in options for _, allowed in own)])
    numbers = _numbered([*actions, *leaves, *inner])

    arguments: list[list[int]] = [[] for _ in (*actions, *leaves)]
    arguments += [[numbers[arg] for arg in node.args] for node in inner]
    readers: list[list[int]] = [[] for _ in numbers]
    rows: list[tuple[int, int, int]] = []
    for node, number in numbers.items():
        for argument in arguments[number]:
            readers[argument].append(number)
        kind = _operation(node) if arguments[number] else (repair.INPUT, inputs.get(node, 0))
        rows.append((*kind, max((rows[argument][2] + 1 for argument in arguments[number]), default=0)))
    scopes = [sorted(numbers[v] for v in constraint.reads if v in acting) for constraint in roots.values()]
    lists, count = [*arguments, *readers, *scopes], len(numbers)
    ends = offsets_of(np.array([*map(len, lists)], np.int64))
    settings = [
        (place, value, inputs[allowed]) for place, own in enumerate(options) for value, allowed in own
    ]
    are_limits = [bool(limit_weights(constraint)) for constraint in roots.values()]
    circuit = repair.Circuit(
        np.column_stack([[*rows, (0, 0, 0)], ends[: count + 1], ends[count : 2 * count + 1]]),
        np.fromiter(chain(*lists), np.int64),
        np.column_stack([[*(numbers[root] for root in roots), 0], ends[2 * count :], [*are_limits, 0]]),
        offsets_of(np.array([*map(len, options)], np.int64)),
        np.array(settings, np.int64).reshape(-1, 3),
    )
    return circuit, list(inputs)


def _violations(constraints: Sequence[Expr], acting: set[Expr]) -> list[Expr]:
    """A conjunction adds violations up. A disjunction takes their harmonic mean, which is zero if any is,
    and unlike their minimum falls with each.
    """
    graded: dict[tuple[Expr, bool], Expr] = {}
    for node in walk(constraints):
        if node not in acting or node.type is not BOOL:
            continue
        for wanted in (False, True):
            if node.op in _COMPARISONS:
                graded[node, wanted] = _gap(node.op, node.args, wanted)
            elif node.op is Op.NOT and (node.args[0], not wanted) in graded:
                graded[node, wanted] = graded[node.args[0], not wanted]
            elif node.op in (Op.AND, Op.OR):
                parts = [graded[arg, wanted] for arg in node.args if (arg, wanted) in graded]
                needs_all = (node.op is Op.AND) == wanted
                if literals := [arg for arg in node.args if (arg, wanted) not in graded]:
                    unanimous = build.constant(len(literals) if node.op is Op.AND else 0)
                    parts.append(_gap(Op.EQUAL, (build.add(literals), unanimous), needs_all))
                joined = (Op.ADD, None) if needs_all else (Op.CALL, "harmonic mean")
                graded[node, wanted] = (
                    intern(joined[0], REAL, tuple(parts), joined[1]) if parts[1:] else parts[0]
                )
    return [graded.get((node, True)) or _gap(Op.EQUAL, (node, build.TRUE), True) for node in constraints]


def _gap(comparison: Op, sides: tuple[Expr, ...], wanted: bool) -> Expr:
    return intern(comparison, REAL, sides, repair.WANTED_TRUE if wanted else repair.WANTED_FALSE)


def _operation(node: Expr) -> tuple[int, int]:
    if node.op is Op.CALL:
        is_folded = node.tag in _OPERATIONS
        return (_OPERATIONS[node.tag], 0) if is_folded else (repair.CALL, machine.FUNCTIONS.index(node.tag))
    is_count = node.op is Op.ADD and node.type is INT
    return repair.COUNT if is_count else _OPERATIONS[node.op], node.tag or repair.VALUE


def _numbered(nodes: Sequence[Expr]) -> dict[Expr, int]:
    return {node: number for number, node in enumerate(dict.fromkeys(nodes))}
