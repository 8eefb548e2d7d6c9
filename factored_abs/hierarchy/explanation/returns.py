"""Reasons for the conditions on the state in which a child returns: result distribution and termination."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import islice

from factored_abs.hierarchy.conditions.prover import Prover
from factored_abs.hierarchy.conditions.tables import Condition, Table, Tables, table_name
from factored_abs.hierarchy.explanation.reason import Reason
from factored_abs.hierarchy.explanation.witnesses import Step, last_step, unequal_lengths
from factored_abs.hierarchy.explanation.wording import ending, facts, names
from factored_abs.hierarchy.graph import Call, Leaf, Option, Task
from factored_abs.model import build
from factored_abs.model.expr import Expr, Variable
from factored_abs.model.naming import named
from factored_abs.symbolic.encoder import Undecided
from factored_abs.symbolic.space import State
from factored_abs.words import grouped

_MOST_CHECKED = 32
"""Of more tables that a condition does not shrink, only the first is explained."""


def result_reasons(prover: Prover, tables: Tables) -> Iterator[Reason]:
    return _reasons(sites(prover, tables, Condition.RESULT))


def termination_reasons(prover: Prover, tables: Tables) -> Iterator[Reason]:
    return _reasons(sites(prover, tables, Condition.TERMINATION))


def sites(prover: Prover, tables: Tables, condition: Condition) -> list[Site]:
    return [
        Site(prover, condition, task, call, tables.completions[call], tables.kept[task])
        for task in tables.graph.tasks
        for call in task.children
        if call.options
    ]


def _reasons(every: list[Site]) -> Iterator[Reason]:
    """The sites of one child as written share a reason if they share its verdict."""
    for alike in grouped(every, lambda site: (site.call.declaration, site.holds, site.is_read)).values():
        checked = alike if len(alike) <= _MOST_CHECKED and not alike[0].holds else alike[:1]
        for reason, *others in grouped(
            (site.reason() for site in checked), lambda reason: reason.holds
        ).values():
            yield replace(reason, alike=len(others) + (len(alike) - 1) * alike[0].holds)


@dataclass(frozen=True)
class Site:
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
    def is_read(self) -> bool:
        prover = self.prover
        return prover.space.attempt(None, lambda: prover.called(self.task, self.call).satisfiable(), True)

    @property
    def is_action(self) -> bool:
        return isinstance(self.call.options[0].target, Leaf)

    def reason(self) -> Reason:
        about = self.result if self.condition is Condition.RESULT else self.termination
        return self.prover.space.attempt(None, about, self.without_proof())

    def say(self, text: str, *witness: State, routine: bool = False) -> Reason:
        """Without a witness, a condition that removes nothing is only not proved."""
        position, states = self.call.declaration.position, tuple(map(named, witness))
        holds = self.holds or (False if witness else None)
        return Reason(self.condition, self.name, holds, text, position, states, routine=routine)

    def without_proof(self) -> Reason:
        if self.holds:
            return self.say(f"The condition removes entries of `{self.name}`.")
        cause = "the proof ran out of budget, or met a number with too many values"
        return self.say(f"The condition is not proved for `{self.name}`: {cause}.")

    def result(self) -> Reason:
        where = f"The state in which `{self.call.name}` returns to `{self.task.name}`"
        options = [o for o in self.call.options if self.prover.called(self.task, o).satisfiable()]
        if not options:
            return self.say(
                f"`{self.name}` is never read: no run can choose `{self.call.name}`.", routine=True
            )
        if self.holds:
            rest = f"depends only on {names(self.table.key)}" if self.table.key else "is always the same"
            return self.say(f"{where} {rest}: {self._why_dropped(sorted({*self.kept} - {*self.table.key}))}.")
        self.prover.require_real()
        return min(map(self._obstacle, options), key=lambda reason: (reason.routine, reason.holds is None))

    def drops(self, variable: Variable) -> str:
        """Why result-distribution irrelevance takes one variable out of the key."""
        if not self.call.options:
            return f"`{self.name}` drops `{variable.name}`, because `{self.call.name}` can never be called."
        text = (
            f"`{self.name}` drops `{variable.name}`, because the state in which `{self.call.name}` "
            f"returns to `{self.task.name}` does not depend on it"
        )
        return text + self.prover.space.attempt(None, lambda: f": {self._why_dropped([variable])}.", ".")

    def _why_dropped(self, dropped: list[Variable]) -> str:
        prover = self.prover
        if self.is_action:
            return f"the next values of the task's variables do not read {names(dropped, 'or')}"
        funnels = [prover.funnel(self.task, option, self.kept) for option in self.call.options]
        if not all(funnel.holds() and {*dropped}.isdisjoint(funnel.carried) for funnel in funnels):
            return f"the calls that runs can make end alike if they differ only in {names(dropped, 'or')}"
        drawn = [variable for variable in dropped if any(variable in funnel.redrawn for funnel in funnels)]
        fates = {
            "determines": [variable for variable in dropped if variable not in drawn],
            "redraws": drawn,
        }
        return "its last step " + ", and ".join(f"{verb} {names(v)}" for verb, v in fates.items() if v)

    def _obstacle(self, option: Option) -> Reason:
        """Why no variable is dropped for one option."""
        prover, child, task = self.prover, f"`{option.target.name}`", f"`{self.task.name}`"
        unproved = f"It is not proved that {child} is a funnel for {task}"
        if endless := prover.may_not_end(option):
            if (stuck := prover.stuck(endless)) is None:
                raise Undecided
            state = prover.space.example(stuck & prover.reachable[endless], prover.relevant[endless])
            return replace(
                self.say(f"{unproved}: `{endless.name}` cannot end from {facts(state)}.", state), holds=None
            )
        is_timed = prover.model.discount < 1 and not self.is_action
        if (
            is_timed
            and (key := prover.exit_key(self.task, option, self.kept)) is not None
            and key != self.kept
        ):
            if states := unequal_lengths(prover, self.task, option, key):
                text = (
                    f"Under discounting {child} is not a funnel for {task}, since the number of steps counts"
                )
                ways = f"it can end in one step from {facts(states[0])}, but not from {facts(states[1])}"
                return self.say(f"{text}: {ways}.", *states)
            return self.say(f"{unproved}: under discounting, the number of steps may count.")
        exits = prover.exits(self.task, option, self.kept)
        # A variable that the child leaves alone always tells its exits apart, so one of those is enough.
        varied = [*filter(exits.varies, exits.changed)] or islice(filter(exits.varies, self.kept), 1)
        contrasts = list(map(exits.contrast, varied))
        if contrasts and all(contrasts) and (shown := contrasts[0]):
            one, other, exit = map(facts, shown)
            ways = f"it can end with {exit} from {one}, but not from {other}"
            routine = self.is_action or not exits.changed
            return self.say(
                f"{child} is not a funnel for {task}: {ways}.",
                shown.one,
                shown.other,
                routine=routine,
            )
        if contrasts and (fork := exits.fork()):
            ways = f"from {facts(fork[0])} it can end with {facts(fork[1])}, or with {facts(fork[2])}"
            return self.say(f"{unproved}: {ways}.", routine=self.is_action)
        return self.say(f"{unproved}, so `{self.name}` keeps all the task's variables.", routine=True)

    def termination(self) -> Reason:
        task, child, ends = f"`{self.task.name}`", f"`{self.call.name}`", ending(self.prover.space, self.task)
        if (unfinished := self.prover.unfinished(self.task, self.call)) is None:
            raise Undecided
        if not unfinished.satisfiable():
            if not self.holds:
                images = self.prover.images(self.prover.relevant[self.task])
                returns = images.before(self.call, self.prover.space.encoder.true)
                if (self.prover.called(self.task, self.call) & returns).satisfiable():
                    raise Undecided
                cause = f"{child} never returns" if self.is_read else f"no run can choose {child}"
                return self.say(f"Termination does not apply to `{self.name}`: {cause}.", routine=True)
            extent = f"wherever {child} can return" if self.table.entries else "in every state"
            how = f"{task} has ended whenever {child} returns" + f" (`{ends}`)" * bool(ends)
            return self.say(f"`{self.name}` is 0 {extent}, because {how}.")
        if (step := self._step(build.negate(self.task.ends))) is None:
            scored = self._step(build.negate(build.equal(self.task.pseudo_reward, build.ZERO)))
            text = f"{child} ends {task}, but `{self.name}` must still store the pseudo-reward for ending."
            return self.say(text, *((scored.state, scored.state | scored.changed) if scored else ()))
        change = f"leads to {facts(step.changed)}" if step.changed else "changes nothing"
        how = f"in {facts(step.state)}, `{step.leaf.name}` {change} and {task} continues."
        witness = (step.state, step.state | step.changed)
        if self.holds:
            text = f"`{self.name}` is 0 where {child} is sure to end {task}, but not everywhere: {how}"
            return self.say(text, *witness, routine=self.is_action)
        may_end = self._step(self.task.ends) is not None
        text = f"{child} {'need' if may_end else 'does'} not end {task}: {how}"
        return self.say(text, *witness, routine=self.is_action or not may_end)

    def _step(self, into: Expr) -> Step | None:
        steps = (last_step(self.prover, self.task, option, into) for option in self.call.options)
        return next(filter(None, steps), None)
