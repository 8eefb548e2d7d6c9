"""Concrete states that show why a condition fails."""

from __future__ import annotations

from dataclasses import dataclass

from factored_abs.hierarchy.graph import Leaf, Option
from factored_abs.model import build
from factored_abs.model.expr import Expr, Variable, walk
from factored_abs.symbolic.encoder import Undecided
from factored_abs.symbolic.space import State, StateSpace


@dataclass(frozen=True)
class Step:
    state: State
    leaf: Leaf
    changed: State
    """The variables that the step changes, with their new values."""


def contrast(
    space: StateSpace, expression: Expr, variable: Variable, running: Expr
) -> tuple[State, State] | None:
    """Two legal states that differ in one variable only, and in which an expression comes out otherwise."""
    if not space.encoder.values(variable):
        raise Undecided
    twin = space.encoder.primed(variable)
    vary = build.Substitution({variable: twin})
    probabilities = [arg for node in walk([expression]) if node.random for arg in node.args if not arg.random]
    for context in (running, build.TRUE):
        for parts in (
            [expression],
            probabilities,
        ):  # Other outcomes, or else other probabilities of the same ones.
            differs = build.any_of(build.negate(build.equal(part, vary(part))) for part in parts)
            pairs = space.where(context, vary(space.model.legal), differs)
            if pairs.satisfiable():
                space.require_exact([differs])
                first = space.example(pairs, [*expression.reads, twin])
                other = first.pop(twin)
                second = first | {variable: other}
                if within(expression, first) is not within(expression, second):
                    return first, second
    return None


def last_step(
    space: StateSpace, running: Expr, option: Option, into: Expr, scope: tuple[Variable, ...]
) -> Step | None:
    """A step with which the option returns in a state where a condition holds."""
    encoder, target = space.encoder, option.target
    returns = into if isinstance(target, Leaf) else build.all_of((target.ends, into))
    for leaf, guard in option.steps.items():
        conditions = (running, guard, leaf.after(returns))
        if (steps := space.where(*conditions)).satisfiable():
            twins = {v: encoder.primed(v) for v in scope if v in leaf.changes and encoder.values(v)}
            space.require_exact([*conditions, *map(leaf.after, twins)])
            steps &= encoder.all(
                encoder.takes(twin, leaf.after(variable)) for variable, twin in twins.items()
            )
            state = space.example(steps, [*scope, *twins.values()])
            after = {variable: state.pop(twin) for variable, twin in twins.items()}
            return Step(state, leaf, {v: value for v, value in after.items() if value != state[v]})
    return None


def within(expression: Expr, state: State) -> Expr:
    """What is left of an expression in a state: a constant, or draws with constant probabilities."""
    return build.Substitution.of_values(state)(expression)
