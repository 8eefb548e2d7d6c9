"""Reasons for the conditions on the state in which a choice is made: subtask, leaf and shielding."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial

from factored_abs.hierarchy.conditions.prover import Prover
from factored_abs.hierarchy.conditions.relevance import Read, reads
from factored_abs.hierarchy.conditions.tables import Condition, Tables, table_name
from factored_abs.hierarchy.explanation.reason import Reason
from factored_abs.hierarchy.explanation.witnesses import contrast, within
from factored_abs.hierarchy.explanation.wording import ending, facts, names, words
from factored_abs.hierarchy.graph import Leaf, Task
from factored_abs.model import build
from factored_abs.model.display import show
from factored_abs.model.expr import Expr, Variable
from factored_abs.model.naming import named
from factored_abs.words import grouped, series

_WIDTH, _REWARD_WIDTH = 60, 120


def subtask_reasons(prover: Prover, tables: Tables) -> Iterator[Reason]:
    everything = len(prover.model.variables)
    for task, *others in _alike(tables.graph.tasks, lambda task: len(prover.relevant[task]) < everything):
        yield replace(_drops(prover, task), alike=len(others))
        below = {v for o in task.options if isinstance(o.target, Task) for v in prover.relevant[o.target]}
        for variable, *siblings in grouped(prover.relevant[task], lambda variable: variable.fluent).values():
            reason = replace(task_keeps(prover, task, variable), alike=len(siblings))
            yield replace(reason, routine=variable in below)  # The lowest task that keeps it speaks for all.


def leaf_reasons(prover: Prover, tables: Tables) -> Iterator[Reason]:
    sharers = Counter(leaf.model.reward for leaf in tables.graph.leaves)

    def kind(leaf: Leaf) -> Expr | tuple[str, ...]:
        reward = leaf.model.reward
        return reward if sharers[reward] > 1 else tuple(action.fluent for action in leaf.action)

    for leaf, *others in grouped(
        tables.graph.leaves, lambda leaf: (kind(leaf), Condition.LEAF in tables.values[leaf].conditions)
    ).values():
        reward, position, table = leaf.model.reward, leaf.model.reward_position, tables.values[leaf]
        holds = Condition.LEAF in table.conditions
        whose, alike = ([leaf, *others], 0) if sharers[reward] > 1 else ([leaf], len(others))
        key = names(words(prover.space, part, leaf.model) for part in table.key)
        written = show(reward, leaf.model, _REWARD_WIDTH)
        formula = "" if written.endswith("...") else f": it is `{written}`"
        needs = f"depends only on {key}" if holds else "reads every state variable"
        text = f"The reward of {names(whose)} " + (f"{needs}{formula}." if key else f"is always `{written}`.")
        yield Reason(Condition.LEAF, table_name(leaf), holds or None, text, position, alike=alike)
        variables = [part for part in table.key if isinstance(part, Variable)]
        for variable, *siblings in grouped(variables, lambda variable: variable.fluent).values():
            yield replace(leaf_keeps(prover, leaf, variable), alike=len(siblings))


def task_keeps(prover: Prover, task: Task, variable: Variable, is_brief: bool = False) -> Reason:
    """Why a task keeps a variable, with a witness unless it ``is_brief``."""
    read = next((read for read in reads(task) if variable in read.expression.reads), None)
    return _keeps(prover, task, variable, read or _feeds(prover, task, variable), is_brief)


def leaf_keeps(prover: Prover, leaf: Leaf, variable: Variable, is_brief: bool = False) -> Reason:
    read = Read(leaf.model.reward, "its reward", leaf.model.reward_position)
    return _keeps(prover, leaf, variable, read, is_brief)


def shielding_reasons(prover: Prover, tables: Tables) -> Iterator[Reason]:
    def is_shielded(task: Task) -> bool:
        return any(Condition.SHIELDING in tables.completions[call].conditions for call in task.children)

    for task, *others in _alike(tables.graph.tasks, is_shielded):
        holds = is_shielded(task)
        ends = "it has ended" + (f" (`{end}`)" if (end := ending(prover.space, task)) else "")
        cases = [ends] * (task.ends is not build.FALSE)
        cases += ["no parent task can call it"] * (task is not tables.graph.root)
        cases += ["the child is not available"] * any(c.available is not build.TRUE for c in task.children)
        cases += ["no run from a start state asks it to choose"] * _has_unreachable_states(prover, task)
        text = f"`{task.name}` stores no value for the states in which {series(cases, len(cases), 'or')}."
        if not holds:
            text = f"Shielding was not proved to remove any entry of `{task.name}`."
        elif not cases:
            text = f"`{task.name}` stores no value for the states in which it never chooses."
        yield Reason(
            Condition.SHIELDING,
            task.name,
            holds or None,
            text,
            task.position,
            routine=not holds,
            alike=len(others),
        )


def _has_unreachable_states(prover: Prover, task: Task) -> bool:
    space, running = prover.space, prover.running[task]
    return space.attempt(None, lambda: (space.where(running) & ~prover.reachable[task]).satisfiable(), False)


def _alike(tasks: Sequence[Task], verdict: Callable[[Task], bool]) -> Iterable[list[Task]]:
    """The bindings of one task that are interrupted alike, and have the same verdict."""
    return grouped(
        tasks, lambda t: (t.declaration.name, verdict(t), *(end.position for end in t.interruptions))
    ).values()


def _drops(prover: Prover, task: Task) -> Reason:
    kept = prover.relevant[task]
    dropped = sorted({*prover.model.variables} - {*kept})
    if not dropped:
        text = f"`{task.name}` drops no variable."
        return Reason(Condition.SUBTASK, task.name, None, text, task.position, routine=True)
    them, they = ("them", "they") if dropped[1:] else ("it", "it")
    text = f"`{task.name}` drops {names(dropped)}: no reward, call or condition under the task reads {them}"
    text += f", and {they} cannot affect {names(kept, 'or')} while the task runs." if kept else "."
    if not prover.model.terminal.reads <= {*kept}:
        text += " The model's `termination` reads a dropped variable, but that never interrupts the task."
    return Reason(Condition.SUBTASK, task.name, True, text, task.position)


def _feeds(prover: Prover, task: Task, variable: Variable) -> Read:
    """The next value of a kept variable that reads this one, on its shortest way to what matters."""
    while (reader := prover.readers[task][variable]) is None:  # A child keeps it.
        children = (option.target for option in task.options if isinstance(option.target, Task))
        task = next(child for child in children if variable in prover.readers[child])
    leaf = next(leaf for leaf in task.steps if variable in leaf.after(reader).reads)
    return Read(leaf.after(reader), f"the next value of `{reader.name}` under `{leaf.name}`", reader.position)


def _keeps(prover: Prover, owner: Task | Leaf, variable: Variable, read: Read, is_brief: bool) -> Reason:
    if isinstance(owner, Task):
        condition, subject, running = Condition.SUBTASK, owner.name, prover.running[owner]
    else:
        condition, subject, running = Condition.LEAF, table_name(owner), prover.taken[owner]
    find = partial(contrast, prover.space, read.expression, variable, running)
    pair = None if is_brief else prover.space.attempt(None, find, None)
    behaviour = "reads it" + ", although no two states were found in which it makes a difference" * (
        not is_brief
    )
    if pair:
        one, other = (show(within(read.expression, state), width=_WIDTH) for state in pair)
        if one == other and not one.endswith("..."):  # Two draws with one distribution.
            pair = None
        else:
            changed, change = (
                "differs" if one == other else f"`{other}`",
                facts({variable: pair[1][variable]}),
            )
            behaviour = f"is `{one}` in {facts(pair[0])}, but {changed} with {change}"
    text = f"`{owner.name}` keeps `{variable.name}`: {read.what} {behaviour}."
    witness = tuple(map(named, pair or ()))
    holds = False if pair else None
    return Reason(condition, subject, holds, text, read.position, witness, variable.name, True)
