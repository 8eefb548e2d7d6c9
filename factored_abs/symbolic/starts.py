"""The start states of a model, pruned or not, each weighing as many written starts as it stands for."""

from __future__ import annotations

import itertools
import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING

from factored_abs.errors import InputError, LimitError
from factored_abs.limits import checkpoint, reserve
from factored_abs.model import build
from factored_abs.model.expr import INT, Expr, Op, Variable, walk
from factored_abs.model.mdp import Model, Starts
from factored_abs.model.naming import describe
from factored_abs.model.rows import as_rows, cell
from factored_abs.model.static.closure import components

if TYPE_CHECKING:
    from numpy.random import Generator

    from factored_abs.arrays import Floats, Ints
    from factored_abs.symbolic.encoder import Encoder

_MOST_TRIED = 1_000_000
_NODES_TRIED = 1000
_BYTES_FOR_A_VALUE = 24
_NO_START = "no legal state satisfies this condition on the starts"
_Counts = Mapping[tuple[float, ...], int]


def start_distribution(model: Model) -> tuple[Ints, Floats]:
    """The distinct starts, one to a row with a column for each variable, and weights that sum to 1."""
    import numpy as np

    if model.table:
        return model.table.starts[:, None].astype(np.int64), model.table.start_weights
    at_start = model.start_values
    if model.starts.is_single:
        require_starts(model)
        return np.array([[cell(v, node.tag) for v, node in at_start.items()]], dtype=np.int64), np.ones(1)

    column = {variable: index for index, variable in enumerate(model.variables)}
    parts = [
        (kept, _count(model, part, kept, at_start)) for part, kept in _independent_parts(model, at_start)
    ]
    size = math.prod(len(counts) for _, counts in parts)
    _reserve(size, len(column))
    states, weights = np.empty((size, len(column)), dtype=np.int64), np.ones(size)
    states[:] = [0 if node.reads else cell(v, node.tag) for v, node in at_start.items()]
    period = size
    for kept, counts in parts:
        period //= len(counts)
        rows, total = sorted(counts), sum(counts.values())
        picks = np.arange(size) // period % len(rows)
        states[:, [column[variable] for variable in kept]] = as_rows(kept, np.array(rows))[picks]
        weights *= np.array([counts[row] / total for row in rows])[picks]
    return states, weights


def sample_starts(model: Model, count: int, rng: Generator) -> Ints:
    """Random starts, one to a row. They are not listed, for there may be too many."""
    import numpy as np

    if model.table:
        listed, weights = start_distribution(model)
        return rng.choice(listed, count, p=weights)
    if model.starts.is_single:
        return np.repeat(start_distribution(model)[0], count, axis=0)
    column = {variable: index for index, variable in enumerate(model.variables)}
    states = np.empty((count, len(column)), dtype=np.int64)
    states[:] = [0 if node.reads else cell(v, node.tag) for v, node in model.start_values.items()]
    for part, kept in _independent_parts(model, model.start_values):
        free, values = part.starts.variables, [model.start_values[variable] for variable in kept]
        drawn = _sample(part, free, count, rng)
        if tuple(values) != free:
            rows, places = np.unique(drawn, axis=0, return_inverse=True)
            given = (build.Substitution.of_values(dict(zip(free, row, strict=True))) for row in rows.tolist())
            drawn = as_rows(kept, np.array([[at(node).tag for node in values] for at in given]))[places]
        states[:, [column[variable] for variable in kept]] = drawn
    return states


def require_legal_start(model: Model, state: Mapping[Variable, float]) -> None:
    check = build.Substitution.of_values(state)
    for rule in model.invariants:
        if check(rule.condition) is build.FALSE:
            shown = describe(model.written.starts.fixed)
            raise InputError(f"the start state {shown} breaks this state invariant", rule.position)


def require_starts(model: Model) -> None:
    """Refuse a single start that is illegal, and a condition on the starts that is proved to have none."""
    starts = model.starts
    if starts.is_single:
        require_legal_start(model, {variable: node.tag for variable, node in model.start_values.items()})
        return
    if _has_early_start(starts):
        return

    from factored_abs.symbolic.encoder import Encoder, Undecided

    encoder = Encoder(replace(model, ranges=starts.ranges), [starts.condition], primes=0)
    with suppress(Undecided):
        if not encoder.truth(starts.condition).satisfiable():
            raise InputError(_NO_START, starts.position)


def _has_early_start(starts: Starts) -> bool:
    """Whether one of the first few assignments is a start, which is quicker than loading the BDD library."""
    tries, free = _NODES_TRIED // sum(1 for _ in walk([starts.condition])), sorted(starts.condition.reads)
    values = [starts.ranges.get(v, range(len(v.type.labels) or 2))[:tries] for v in free]
    rows = (dict(zip(free, row, strict=True)) for row in itertools.islice(itertools.product(*values), tries))
    return any(build.Substitution.of_values(row)(starts.condition) is build.TRUE for row in rows)


def _independent_parts(
    model: Model, at_start: Mapping[Variable, Expr]
) -> Iterator[tuple[Model, list[Variable]]]:
    """The model, with the starts cut down to each independent part, and the variables that the part sets."""
    starts = model.starts
    conditions = [node for node in build.operands(starts.condition, Op.AND) if node.reads]
    unfixed = [variable for variable, node in at_start.items() if node.reads]
    for indices in components([node.reads for node in (*conditions, *map(at_start.__getitem__, unfixed))]):
        own = [conditions[index] for index in indices if index < len(conditions)]
        kept = [unfixed[index - len(conditions)] for index in indices[len(own) :]]
        condition = build.all_of(own)
        free = sorted(condition.reads.union(*(at_start[variable].reads for variable in kept)))
        part = replace(starts, variables=tuple(free), fixed={}, condition=condition)
        yield Model(model.name, {}, (), build.ZERO, part, ranges=starts.ranges), kept


def _count(model: Model, part: Model, kept: Sequence[Variable], at_start: Mapping[Variable, Expr]) -> _Counts:
    """For each start value of the kept variables, how many written starts have it."""
    values = [at_start[variable] for variable in kept]
    if part.starts.condition is build.TRUE and tuple(values) == part.starts.variables:
        _reserve(math.prod(map(len, _domains(part))), len(kept))
        return dict.fromkeys(itertools.product(*_domains(part)), 1)

    from factored_abs.symbolic.encoder import Undecided

    # A variable that is reset differs from the written one of the same name, so it needs a column of its own.
    columns = [v if at_start[v] is v else Variable(v.fluent, v.arguments, type=v.type) for v in kept]
    ranges = {
        new: model.ranges[v] for new, v in zip(columns, kept, strict=True) if v.type is INT and new is not v
    }
    with suppress(Undecided):
        encoder = _exact_encoder(replace(part, ranges={**part.ranges, **ranges}), columns, values)
        starts = encoder.all([encoder.truth(part.starts.condition), *map(encoder.takes, columns, values)])
        _reserve(encoder.count(starts, columns), len(kept))
        hidden = {*part.starts.variables} - {*columns}
        groups = encoder.split(starts, columns)
        counts = {rest: encoder.count(rest, hidden) for rest in groups}
        return {row: counts[rest] for rest, rows in groups.items() for row in rows}
    return _count_one_by_one(part, values)


def _count_one_by_one(part: Model, values: Sequence[Expr]) -> _Counts:
    starts, size = part.starts, math.prod(map(len, _domains(part)))
    if size > _MOST_TRIED:
        raise LimitError(
            f"the condition on the starts is too hard to count over its {size:,} assignments; "
            "narrow it, or give more variables one value"
        )
    counts: Counter[tuple[float, ...]] = Counter()
    for row in itertools.product(*_domains(part)):
        checkpoint("listing the starts")
        at = build.Substitution.of_values(dict(zip(starts.variables, row, strict=True)))
        if at(starts.condition) is build.TRUE:
            counts[tuple(at(node).tag for node in values)] += 1
    if not counts:
        raise InputError(_NO_START, starts.position)
    return counts


def _sample(part: Model, variables: Sequence[Variable], count: int, rng: Generator) -> Ints:
    """Draws one variable after another, weighing each value by the starts that it leaves."""
    import numpy as np

    if part.starts.condition is build.TRUE:
        return np.column_stack([rng.integers(values.start, values.stop, count) for values in _domains(part)])

    from factored_abs.symbolic.encoder import Undecided

    with suppress(Undecided):
        encoder = _exact_encoder(part, variables, variables)
        states = np.empty((count, len(variables)), dtype=np.int64)
        groups = {encoder.truth(part.starts.condition): [np.arange(count)]}
        for variable in sorted(variables, key=lambda variable: encoder.bits(variable).start):
            groups, earlier = {}, groups
            for starts, pieces in earlier.items():
                rows, branches = np.concatenate(pieces), list(encoder.branches(starts, variable))
                sizes = [encoder.count(rest, variables) for _, rest in branches]
                total = sum(sizes)
                picks = rng.choice(len(sizes), len(rows), p=[size / total for size in sizes])
                for pick in np.unique(picks):
                    value, rest = branches[pick]
                    states[rows[picks == pick], variables.index(variable)] = value
                    groups.setdefault(rest, []).append(rows[picks == pick])
        return states
    return rng.choice(np.array(list(_count_one_by_one(part, variables)), dtype=np.int64), count)


def _exact_encoder(part: Model, kept: Sequence[Variable], values: Sequence[Expr]) -> Encoder:
    from factored_abs.symbolic.encoder import Encoder, Undecided

    starts = part.starts
    encoder = Encoder(part, [starts.condition, *starts.variables, *kept])
    if not encoder.truth(starts.condition).satisfiable():
        raise InputError(_NO_START, starts.position)
    if not all(map(encoder.is_exact, (starts.condition, *values))):
        raise Undecided
    return encoder


def _domains(part: Model) -> list[range]:
    return [part.values_of(variable) or range(0) for variable in part.starts.variables]


def _reserve(starts: int, width: int) -> None:
    shown = f"{starts:,}" if starts < 10**15 else f"about 1e{math.log10(starts):.0f}"
    reserve(min(starts, 10**30) * (width + 4) * _BYTES_FOR_A_VALUE, f"listing {shown} start states")
