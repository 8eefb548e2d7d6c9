"""Short conditions for sets of states, for people to read.

A condition must hold in some states and fail in others, and is free in the rest. That freedom is what turns
"in this cell and in no other" into ``at(cell)``. Each clause grows greedily from one state, as in Espresso.
"""

from __future__ import annotations

from collections.abc import Sequence

from factored_abs.model import build
from factored_abs.model.expr import BOOL, Expr, Variable
from factored_abs.symbolic.encoder import Diagram, Encoder, among

MOST_CLAUSES = 24
_Clause = dict[Variable, list[int]]
"""The values that a conjunction allows each of its variables."""


def phrase(encoder: Encoder, holds: Diagram, fails: Diagram, most: int = MOST_CLAUSES) -> Expr | None:
    """The shorter of a disjunctive and a conjunctive form, or ``None`` if both need too many clauses."""
    forms: list[tuple[int, Expr]] = []
    if (clauses := _cover(encoder, holds, fails, most)) is not None:
        forms.append(
            (sum(map(len, clauses)), build.any_of(build.all_of(_tests(encoder, c)) for c in clauses))
        )
        most = min(most, forms[0][0] - 1)
    if (clauses := _cover(encoder, fails, holds, most)) is not None:
        denials = (build.any_of(_tests(encoder, clause, denied=True)) for clause in clauses)
        forms.append((sum(map(len, clauses)), build.all_of(denials)))
    return min(forms, key=lambda form: form[0])[1] if forms else None


def _cover(encoder: Encoder, inside: Diagram, outside: Diagram, most: int) -> list[_Clause] | None:
    variables = sorted({*encoder.support(inside), *encoder.support(outside)})
    found: list[tuple[_Clause, Diagram]] = []
    left = inside
    while (state := encoder.witness(left, variables)) is not None:
        if len(found) >= most:
            return None
        clause = _grown(encoder, state, outside)
        states = encoder.all(_within(encoder, variable, values) for variable, values in clause.items())
        found.append((clause, states))
        left &= ~states
    for entry in found.copy():
        others = encoder.any(other[1] for other in found if other is not entry)
        if not (inside & ~others).satisfiable():
            found.remove(entry)
    return [clause for clause, _ in found]


def _grown(encoder: Encoder, state: dict[Variable, int], outside: Diagram) -> _Clause:
    """A clause around a state that meets nothing outside. False booleans go first, as they say least."""
    order = sorted(
        state, key=lambda variable: (variable.type is not BOOL or state[variable], -variable.index)
    )
    later = [encoder.true]
    for variable in reversed(order):
        later.append(later[-1] & encoder.cases_of(variable)[state[variable]])
    clause: _Clause = {}
    threats = outside
    for variable, rest in zip(order, later[-2::-1], strict=True):
        if (threats & rest).satisfiable():
            clause[variable] = [state[variable]]
            threats = encoder.checked(threats & _within(encoder, variable, clause[variable]))
    for variable in [variable for variable in clause if variable.type is not BOOL]:
        near = outside & encoder.all(
            _within(encoder, v, values) for v, values in clause.items() if v is not variable
        )
        barred = {value for value, _ in encoder.branches(near, variable)}
        clause[variable] = _around(variable, state[variable], barred, encoder.values(variable) or ())
    return dict(sorted(clause.items()))


def _around(variable: Variable, value: int, barred: set[int], values: Sequence[int]) -> list[int]:
    """The values that are not barred; for an integer, only the interval that holds ``value``."""
    if variable.type.labels:
        return [other for other in values if other not in barred]
    low = max((other + 1 for other in barred if other < value), default=values[0])
    return list(range(low, min((other for other in barred if other > value), default=values[-1] + 1)))


def _within(encoder: Encoder, variable: Variable, values: Sequence[int]) -> Diagram:
    return encoder.any(encoder.cases_of(variable)[value] for value in values)


def _tests(encoder: Encoder, clause: _Clause, denied: bool = False) -> list[Expr]:
    def test(variable: Variable, some: list[int]) -> Expr:
        values = encoder.values(variable) or ()
        return among(variable, sorted({*values} - {*some}) if denied else some, values)

    return [test(variable, some) for variable, some in clause.items()]
