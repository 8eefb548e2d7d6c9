"""Concrete states that show why a condition fails."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from factored_abs.hierarchy.conditions.prover import Prover
from factored_abs.hierarchy.graph import Leaf, Option, Task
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


def last_step(prover: Prover, task: Task, option: Option, into: Expr) -> Step | None:
    """A step of some run from the starts, with which the option returns where a condition holds."""
    space, encoder, scope, target = prover.space, prover.space.encoder, prover.relevant[task], option.target
    prover.require_real()
    calls = encoder.project(prover.called(task, option), scope)
    choices, returns = [(calls, option)], into
    if isinstance(target, Task):
        decisions = prover.images(scope).decisions(prover.graph.tasks, target, calls)
        choices = [
            (states, o) for below, states in decisions.items() if states.satisfiable() for o in below.options
        ]
        returns = build.all_of((target.ends, into))
    for states, choice in choices:
        if not isinstance(leaf := choice.target, Leaf):
            continue
        if (steps := states & space.where(choice.when, leaf.available, leaf.after(returns))).satisfiable():
            twins = {v: encoder.primed(v) for v in scope if v in leaf.changes and encoder.values(v)}
            space.require_exact([leaf.after(returns)])
            steps &= encoder.all(
                encoder.takes(twin, leaf.after(variable)) for variable, twin in twins.items()
            )
            state = space.example(steps, [*scope, *twins.values()])
            after = {variable: state.pop(twin) for variable, twin in twins.items()}
            return Step(state, leaf, {v: value for v, value in after.items() if value != state[v]})
    return None


def unequal_lengths(
    prover: Prover, task: Task, option: Option, key: Sequence[Variable]
) -> tuple[State, State] | None:
    """Two calls that agree on a key. The child task can end in one step from the first only."""
    space, encoder, scope, target = prover.space, prover.space.encoder, prover.relevant[task], option.target
    assert isinstance(target, Task)
    calls = encoder.project(prover.called(task, option), scope)
    ends = build.any_of(
        build.all_of((when, leaf.after(target.ends)))
        for when, leaf in _first_steps(prover.graph.tasks, target)
    )
    space.require_exact([ends])
    near, far = calls & space.states(ends), calls & ~space.states(ends)
    if not (both := encoder.project(near, key) & encoder.project(far, key)).satisfiable():
        return None
    alike = encoder.assignment(space.example(both, key))
    return space.example(near & alike, scope), space.example(far & alike, scope)


def _first_steps(tasks: Sequence[Task], top: Task) -> list[tuple[Expr, Leaf]]:
    """Each leaf below a running task, with where it can be the next step."""
    found: dict[Task | Leaf, list[Expr]] = {top: [build.TRUE]}
    for caller in filter(found.__contains__, tasks):
        for option in caller.options:
            conditions = build.any_of(found[caller]), option.when, option.target.available
            found.setdefault(option.target, []).append(build.all_of(conditions))
    return [(build.any_of(some), leaf) for leaf, some in found.items() if isinstance(leaf, Leaf)]


def within(expression: Expr, state: State) -> Expr:
    """What is left of an expression in a state: a constant, or draws with constant probabilities."""
    return build.Substitution.of_values(state)(expression)
