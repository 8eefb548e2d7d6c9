"""Reasons for the conditions on the state in which a choice is made: subtask, leaf and shielding."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace

from factored_abs.hierarchy.conditions.prover import Prover
from factored_abs.hierarchy.conditions.relevance import Read, reads
from factored_abs.hierarchy.conditions.tables import Condition, Tables, table_name
from factored_abs.hierarchy.explanation.reason import Reason, groups
from factored_abs.hierarchy.explanation.witnesses import contrast, within
from factored_abs.hierarchy.explanation.wording import ending, facts, names, words
from factored_abs.hierarchy.graph import Leaf, Task
from factored_abs.model import build
from factored_abs.model.display import show
from factored_abs.model.expr import Expr, Variable
from factored_abs.model.naming import named
from factored_abs.model.static.dbn import primed

_WIDTH = 60


def subtask_reasons(prover: Prover, tables: Tables) -> Iterator[Reason]:
    for task, *others in _alike(tables.graph.tasks):
        yield replace(_drops(prover, task), alike=len(others))
        direct = list(reads(task))
        below = {v for o in task.options if isinstance(o.target, Task) for v in prover.relevant[o.target]}
        for variable, *siblings in groups(prover.relevant[task], lambda variable: variable.fluent):
            read = next((read for read in direct if variable in read.expression.reads), None)
            reason = _keeps(prover, task, variable, read or _feeds(prover, task, variable), len(siblings))
            yield replace(reason, routine=variable in below)  # The lowest task that keeps it speaks for all.


def leaf_reasons(prover: Prover, tables: Tables) -> Iterator[Reason]:
    sharers = Counter(leaf.model.reward for leaf in tables.graph.leaves)

    def kind(leaf: Leaf) -> Expr | tuple[str, ...]:
        reward = leaf.model.reward
        return reward if sharers[reward] > 1 else tuple(action.fluent for action in leaf.action)

    for leaf, *others in groups(tables.graph.leaves, kind):
        reward, position, table = leaf.model.reward, leaf.model.reward_position, tables.values[leaf]
        holds = Condition.LEAF in table.conditions
        whose, alike = ([leaf, *others], 0) if sharers[reward] > 1 else ([leaf], len(others))
        key = names(words(prover.space, part, leaf.model) for part in table.key)
        written = f"`{show(reward, leaf.model, _WIDTH)}`"
        needs = f"depends only on {key}" if holds else "reads every variable"
        text = f"The reward of {names(whose)} " + (
            f"{needs}: it is {written}." if key else f"is always {written}."
        )
        yield Reason(Condition.LEAF, table_name(leaf), holds or None, text, position, alike=alike)
        variables = [part for part in table.key if isinstance(part, Variable)]
        for variable, *siblings in groups(variables, lambda variable: variable.fluent):
            yield _keeps(prover, leaf, variable, Read(reward, "its reward", position), len(siblings))


def shielding_reasons(prover: Prover, tables: Tables) -> Iterator[Reason]:
    for task, *others in _alike(tables.graph.tasks):
        holds = any(Condition.SHIELDING in tables.completions[call].conditions for call in task.children)
        places = [f"where {ending(prover.space, task)}"] * (task.ends is not build.FALSE)
        places += ["where no caller runs it"] * (task is not tables.graph.root)
        places += ["for a child that it cannot choose"] * any(
            c.available is not build.TRUE for c in task.children
        )
        places += ["where no run from the starts has it choose"] * _has_unreachable_states(prover, task)
        text = f"`{task.name}` needs no entry {', nor '.join(places)}."
        if not holds:
            text = f"No entry of `{task.name}` is proved to be shielded."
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


def _alike(tasks: Sequence[Task]) -> list[list[Task]]:
    return groups(tasks, lambda task: (task.declaration.name, *(end.position for end in task.interruptions)))


def _drops(prover: Prover, task: Task) -> Reason:
    kept = prover.relevant[task]
    dropped = sorted({*prover.model.variables} - {*kept})
    if not dropped:
        text = f"`{task.name}` drops no variable."
        return Reason(Condition.SUBTASK, task.name, None, text, task.position, routine=True)
    text = f"`{task.name}` drops {names(dropped)}, which no reward, call or condition under it reads"
    text += f" and which cannot affect {names(kept, 'or')}." if kept else "."
    if not prover.model.terminal.reads <= {*kept}:
        text += " No step of it ends the episode midway."
    return Reason(Condition.SUBTASK, task.name, True, text, task.position)


def _feeds(prover: Prover, task: Task, variable: Variable) -> Read:
    """The next value of a kept variable that reads this one, on its shortest way to what matters."""
    while (reader := prover.readers[task][variable]) is None:  # A child keeps it.
        children = (option.target for option in task.options if isinstance(option.target, Task))
        task = next(child for child in children if variable in prover.readers[child])
    leaf = next(leaf for leaf in task.steps if variable in leaf.after(reader).reads)
    return Read(leaf.after(reader), f"`{primed(reader)}` under `{leaf.name}`", reader.position)


def _keeps(prover: Prover, owner: Task | Leaf, variable: Variable, read: Read, alike: int) -> Reason:
    if isinstance(owner, Task):
        condition, subject, running = Condition.SUBTASK, owner.name, prover.running[owner]
    else:
        condition, subject, running = Condition.LEAF, table_name(owner), prover.taken[owner]
    pair = prover.space.attempt(
        None, lambda: contrast(prover.space, read.expression, variable, running), None
    )
    behaviour = "reads it, and it is not proved that this makes no difference"
    if pair:
        one, other = (show(within(read.expression, state), width=_WIDTH) for state in pair)
        behaviour = (
            f"is `{one}` in {facts(pair[0])}, but `{other}` with {facts({variable: pair[1][variable]})}"
        )
    text = f"`{owner.name}` keeps `{variable.name}`: {read.what} {behaviour}."
    witness = tuple(map(named, pair or ()))
    holds = False if pair else None
    return Reason(condition, subject, holds, text, read.position, witness, variable.name, True, alike)
