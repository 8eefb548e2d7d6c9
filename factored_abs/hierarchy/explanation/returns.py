"""Reasons for the conditions on the state in which a child returns: result distribution and termination."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial

from factored_abs.hierarchy.conditions.prover import Prover
from factored_abs.hierarchy.conditions.tables import Condition, Table, Tables, table_name
from factored_abs.hierarchy.explanation.reason import Reason, groups
from factored_abs.hierarchy.explanation.witnesses import Step, last_step
from factored_abs.hierarchy.explanation.wording import ending, facts, names
from factored_abs.hierarchy.graph import Call, Leaf, Option, Task
from factored_abs.model import build
from factored_abs.model.expr import Expr, Variable
from factored_abs.model.naming import named
from factored_abs.symbolic.encoder import Undecided
from factored_abs.symbolic.space import State


def result_reasons(prover: Prover, tables: Tables) -> Iterator[Reason]:
    return _reasons(prover, tables, Condition.RESULT, _Site.result)


def termination_reasons(prover: Prover, tables: Tables) -> Iterator[Reason]:
    return _reasons(prover, tables, Condition.TERMINATION, _Site.termination)


def _reasons(
    prover: Prover, tables: Tables, condition: Condition, about: Callable[[_Site], Reason]
) -> Iterator[Reason]:
    sites = [
        _Site(prover, condition, task, call, tables.completions[call], tables.kept[task])
        for task in tables.graph.tasks
        for call in task.children
        if call.options
    ]
    for site, *others in groups(sites, lambda site: (site.call.declaration, site.holds)):
        reason = prover.space.attempt(None, partial(about, site), site.without_proof())
        yield replace(reason, alike=len(others))


@dataclass(frozen=True)
class _Site:
    """One condition, and the table of one child of one task."""

    prover: Prover
    condition: Condition
    task: Task
    call: Call
    table: Table
    kept: tuple[Variable, ...]

    @property
    def name(self) -> str:
        return table_name(self.task, self.call)

    @property
    def holds(self) -> bool:
        return self.condition in self.table.conditions

    @property
    def is_action(self) -> bool:
        return isinstance(self.call.options[0].target, Leaf)

    def say(self, text: str, *witness: State, routine: bool = False) -> Reason:
        position, states = self.call.declaration.position, tuple(map(named, witness))
        return Reason(self.condition, self.name, self.holds, text, position, states, routine=routine)

    def without_proof(self) -> Reason:
        if self.holds:
            return self.say(f"The condition removes entries of `{self.name}`.")
        return replace(self.say(f"The proof for `{self.name}` ran out of budget, so it is kept."), holds=None)

    def result(self) -> Reason:
        where = f"The state in which `{self.call.name}` returns to `{self.task.name}`"
        if self.holds:
            rest = f"depends only on {names(self.table.key)}" if self.table.key else "is always the same"
            return self.say(f"{where} {rest}: {self._why_dropped()}.")
        obstacles = () if self.is_action else filter(None, map(self._obstacle, self.call.options))
        return next(iter(obstacles), None) or self.say(f"{where} depends on all that is kept.", routine=True)

    def _why_dropped(self) -> str:
        dropped = sorted({*self.kept} - {*self.table.key})
        if self.is_action:
            return f"nothing kept after the step reads {names(dropped)}"
        funnels = [self.prover.funnel(self.task, option, self.kept) for option in self.call.options]
        drawn = [variable for variable in dropped if any(funnel.redraws(variable) for funnel in funnels)]
        fates = {"fixes": [variable for variable in dropped if variable not in drawn], "redraws": drawn}
        return "its last step " + ", and ".join(f"{verb} {names(v)}" for verb, v in fates.items() if v)

    def _obstacle(self, option: Option) -> Reason | None:
        """What keeps a child task from being a funnel."""
        prover, pair = self.prover, f"`{option.target.name}` is no funnel for `{self.task.name}`"
        endless = prover.may_not_end(option)
        if endless and (stuck := prover.stuck(endless)) is not None:
            state = prover.space.example(stuck, prover.relevant[endless])
            cause = f"`{endless.name}` cannot end from {facts(state)}"
            return self.say(f"The condition is withheld for `{self.name}`: {cause}.", state)
        funnel = prover.funnel(self.task, option, self.kept)
        if exits := funnel.leak():
            ways = (f"{facts({e.variable: e.value})} by `{e.leaf.name}` from {facts(e.state)}" for e in exits)
            variable = exits[0].variable
            moves = f"`{variable}` can change on the way, and " * (variable not in funnel.carried)
            text = f"{pair}: {moves}it can end with {', or with '.join(ways)}."
            return self.say(text, *(e.state for e in exits))
        if endless:
            raise Undecided
        if prover.model.discount == 1 or len(funnel.carried) == len(self.kept):
            return None
        text = f"Under discounting {pair}, since the number of steps counts"
        if states := funnel.unequal_lengths():
            text += f": it can end in one step from {facts(states[0])}, but not from {facts(states[1])}"
        return self.say(f"{text}.", *states or ())

    def termination(self) -> Reason:
        task, child, ends = f"`{self.task.name}`", f"`{self.call.name}`", ending(self.prover.space, self.task)
        if (unfinished := self.prover.unfinished(self.task, self.call)) is None:
            raise Undecided
        if not unfinished.satisfiable() and not self.holds:
            return self.say(f"`{self.name}` is never read: {child} cannot be chosen.", routine=True)
        if not unfinished.satisfiable():
            cause = (
                f"ends {task}, returning only where {ends}" if self._step(self.task.ends) else "never returns"
            )
            return self.say(f"`{self.name}` is 0 throughout: {child} {cause}.")
        if (step := self._step(build.negate(self.task.ends))) is None:
            return self.say(
                f"{child} ends {task}, but `{self.name}` has to hold the pseudo-reward of that end."
            )
        change = f"leads to {facts(step.changed)}" if step.changed else "changes nothing"
        how = f"in {facts(step.state)}, `{step.leaf.name}` {change} and {task} goes on."
        witness = (step.state, step.state | step.changed)
        if self.holds:
            text = f"`{self.name}` is 0 where {child} is sure to end {task}. That is not everywhere: {how}"
            return self.say(text, *witness, routine=self.is_action)
        may_end = self._step(self.task.ends) is not None
        text = f"{child} {'need' if may_end else 'does'} not end {task}: {how}"
        return self.say(text, *witness, routine=self.is_action or not may_end)

    def _step(self, into: Expr) -> Step | None:
        space, running, scope = (
            self.prover.space,
            self.prover.running[self.task],
            self.prover.relevant[self.task],
        )
        return next(
            filter(None, (last_step(space, running, o, into, scope) for o in self.call.options)), None
        )
