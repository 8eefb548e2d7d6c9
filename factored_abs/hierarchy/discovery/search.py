"""The search of ``discover``, and its result: count each proposal, then solve the smallest ones first."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import TypeVar

from factored_abs.errors import InputError, LimitError
from factored_abs.explicit.finite import require_finite
from factored_abs.hierarchy.conditions.findings import MaxqReport, findings
from factored_abs.hierarchy.conditions.prover import Prover
from factored_abs.hierarchy.conditions.sizes import FlatTable, pruned_flat
from factored_abs.hierarchy.conditions.tables import ALL_CONDITIONS
from factored_abs.hierarchy.discovery.actions import Menu, menu_of
from factored_abs.hierarchy.discovery.candidates import Candidate, choose, count_entries, judged, loaded
from factored_abs.hierarchy.discovery.effects import ActionEffects, NoHierarchyError
from factored_abs.hierarchy.discovery.ends import Ends, find_ends
from factored_abs.hierarchy.discovery.guards import Guards, action_guards, waiting_guard
from factored_abs.hierarchy.discovery.proposals import Proposer
from factored_abs.hierarchy.discovery.subtasks import Subtask, TaskMaker
from factored_abs.hierarchy.discovery.writing import flat_text, hierarchy_text
from factored_abs.hierarchy.graph import Leaf
from factored_abs.hierarchy.pruned import before_pruning, has_many_exogenous, pruned_first
from factored_abs.hierarchy.solving.solution import FlatOptimum, flat_optimum
from factored_abs.model import build
from factored_abs.model.mdp import Model
from factored_abs.options import option
from factored_abs.reductions.pruning import prune
from factored_abs.reductions.reduction import Guarantee
from factored_abs.result import Result
from factored_abs.symbolic.encoder import Undecided
from factored_abs.symbolic.space import EFFORT

_Answer = TypeVar("_Answer")
_MOST_SOLVED, _MOST_UNSOLVED = 5, 2
_PRICE_OF_STRUCTURE = 2
"""A candidate must beat the pruned flat table, and may store this many times what a root alone does."""
_SMALL_SHARE = 0.5
"""Of the pruned flat table. Conditions are added to the children of a hierarchy that stores more."""
_MOST_GUARDED = 2
_FAR_LARGER = 10
_UNKNOWN = FlatOptimum(None)


@dataclass(frozen=True, eq=False)
class Discovery(Result):
    """A proposed hierarchy, or the reason why there is none. Then ``text`` has a root and nothing else."""

    verb = "discover"

    text: str
    """The ``hierarchy`` block."""
    problem: Model
    """The model with that hierarchy, ready for the other verbs."""
    report: MaxqReport | None = None
    reason: str | None = None
    value: float | None = None
    """The recursively optimal value, unless that is too hard to find."""
    policy_value: float | None = None
    """What that policy earns in ``problem``."""
    optimal: FlatOptimum = _UNKNOWN
    one_task: int | None = None
    """The entries that the five conditions leave if the root calls every action itself."""
    candidates: tuple[Candidate, ...] = ()
    flat_table: FlatTable | None = None
    """Flat Q-learning after pruning, over every action that a candidate could use."""

    @property
    def found(self) -> bool:
        return self.reason is None

    @property
    def loss(self) -> float | None:
        """How far ``policy_value`` is below the flat optimum, if both are known."""
        return None if self.policy_value is None else self.optimal.loss(self.policy_value)


def discover_hierarchy(model: Model, effort: int = 4 * EFFORT) -> Discovery:
    """``effort`` is the nodes of decision diagrams that one proposal may build."""
    require_finite(model, reals=False)
    if model.table:
        raise InputError(
            "subtasks are found from the effects of actions on variables, and a plain table or an abstract "
            "model has only numbered states; give a factored model"
        )
    written = before_pruning(replace(model, origin=replace(model.origin, hierarchy=None)))
    _require_names(written)
    # Under a horizon, any root that never ends lets pruning drop the rewards that no policy changes.
    pruned = pruned_first(
        loaded(written, flat_text(written, Menu([], []), "")),
        deciding=written.discount == 1 or has_many_exogenous(written),
    )
    menu = menu_of(pruned)
    try:
        _require_structure(pruned, menu)
        return _Search(written, pruned, menu, effort).result()
    except NoHierarchyError as error:
        return _nothing(written, menu, str(error))


def _require_names(model: Model) -> None:
    """A hierarchy is RDDL text, so it can name only the variables and actions of the model as written."""
    if model.reduction and model.reduction.spans_steps:
        raise InputError(
            "the actions of this subtask are tasks, and a hierarchy ends in the domain's own actions; "
            "give the model as written, or a task that calls only actions"
        )
    known = {*model.written.variables, *model.written.actions}
    if made := [variable for variable in (*model.variables, *model.actions) if variable not in known]:
        raise InputError(
            f"a hierarchy cannot name '{made[0]}', which a reduction made; "
            f"give the model as written, or one that was reduced with {option('no_prune')}"
        )


def _nothing(model: Model, menu: Menu, reason: str) -> Discovery:
    text = flat_text(model, menu, f"No useful hierarchy was found: {reason}.")
    return Discovery(text, loaded(model, text), reason=reason)


def _require_structure(model: Model, menu: Menu) -> None:
    """The reasons that take no search."""
    if not menu.basic or model.max_actions == 0:
        raise NoHierarchyError("it has no action to choose")
    if not model.variables:
        raise NoHierarchyError("no state variable affects its value, so there is nothing to achieve")
    idle = model.taking({})
    if not model.terminations and all(idle(value).random for value in model.transitions.values()):
        raise NoHierarchyError(
            "nothing ends a run, and every variable changes at random when no action is taken, so no "
            "subtask could keep what it achieves"
        )


def _out_of_budget(doing: str) -> LimitError:
    return LimitError(
        f"the search for a hierarchy ran out of budget {doing}, so it is not known whether there is one; "
        "try a smaller instance, and generalise what is found there"
    )


class _Search:
    """Candidates are proposed, counted and solved in the pruned model."""

    def __init__(self, written: Model, pruned: Model, menu: Menu, effort: int) -> None:
        self._written, self._model, self._menu = written, pruned, menu
        prover = Prover(loaded(pruned, flat_text(written, menu, "")), effort)
        try:
            self._effects = effects = ActionEffects(prover, menu)
        except Undecided:
            raise _out_of_budget("while it worked out what the actions do") from None
        if (ends := effects.space.attempt(None, lambda: find_ends(effects), None)) is None:
            raise _out_of_budget("while it worked out where runs end")
        self._ends, self._proposer = ends, Proposer(effects, ends[0])
        self._candidates: dict[str, Candidate] = {}
        self._roots: dict[str, Subtask] = {}
        self._judged: set[str] = set()
        self._is_thorough = True
        """Whether no budget has cut a proposal short, or raised its count."""
        waits = effects.can_wait and bool(self._attempt(lambda: effects.changes[effects.noop]))
        self._flat = pruned_flat(written, len(effects.actions) + len(effects.concurrent) + waits)

    def result(self) -> Discovery:
        for proposal in self._proposer.proposals():
            if (root := self._attempt(proposal.root)) and _divides(root):
                self._add(proposal.idea, root, {})
        best = self._best()
        if best is None or best.entries > _SMALL_SHARE * self._flat.entries or self._falls_short(best):
            self._add_guarded(best)
            best = self._best()
        found = self._found(best) if best else _nothing(self._written, self._menu, self._why_none())
        return replace(
            found,
            optimal=self._optimal if self._judged else _UNKNOWN,
            one_task=self._one_task if self._candidates else None,
            candidates=tuple(self._by_size()),
            flat_table=self._flat,
        )

    def _attempt(self, work: Callable[[], _Answer]) -> _Answer | None:
        answer = self._effects.space.attempt(None, work, None)
        self._is_thorough &= answer is not None
        return answer

    def _add(self, idea: str, root: Subtask, guards: Guards) -> None:
        if (text := hierarchy_text(self._written, root, self._effects, guards)) not in self._candidates:
            entries, is_exact = count_entries(self._model, text)
            self._is_thorough &= is_exact
            self._candidates[text], self._roots[text] = Candidate(idea, text, entries), root

    def _add_guarded(self, best: Candidate | None) -> None:
        """The most promising candidates, and the root alone, with conditions on their actions."""
        effects, note = self._effects, "each action only where it has an effect"
        kept = {*prune(self._written, Guarantee.OPTIMAL).model.actions}
        needless = [
            leaf for leaf in (*effects.actions, *effects.concurrent) if not leaf.action.keys() <= kept
        ]
        if (guards := self._attempt(partial(action_guards, effects, needless))) is None:
            return
        ranked = sorted(self._by_size(), key=lambda c: (c is not best, bool(c.flaw) or self._falls_short(c)))
        for candidate in ranked[:_MOST_GUARDED]:
            self._add(f"{candidate.idea}; {note}", self._roots[candidate.text], guards)
        for ends in self._ends:
            if (root := self._attempt(partial(_root_alone, effects, ends))) is None:
                continue
            idea = f"a root alone{', which ends at the goal' * (len(self._ends) > 1 and not ends.is_open)}"
            self._add(f"{idea}; {note}", root, self._impatient(guards))
            if ends.is_open:
                self._add(f"{idea}; {note}, but noop anywhere", root, guards)
                if fewer := self._attempt(partial(action_guards, effects, needless, ends)):
                    self._add(f"{idea}; {note} and may lead to the goal", root, self._impatient(fewer))

    def _impatient(self, guards: Guards) -> Guards:
        waiting = self._attempt(partial(waiting_guard, self._effects, guards))
        return {**guards, self._effects.noop: waiting or build.TRUE}

    def _by_size(self) -> list[Candidate]:
        return sorted(self._candidates.values(), key=lambda candidate: candidate.entries)

    def _price(self, candidate: Candidate) -> int:
        return candidate.entries * (1 if _divides(self._roots[candidate.text]) else _PRICE_OF_STRUCTURE)

    def _is_small(self, candidate: Candidate) -> bool:
        flat, alone = self._flat.entries, self._one_task or math.inf
        if _divides(self._roots[candidate.text]):
            return candidate.entries < flat and candidate.entries <= _PRICE_OF_STRUCTURE * alone
        return candidate.entries <= _SMALL_SHARE * flat and " if (" in candidate.text

    def _best(self) -> Candidate | None:
        """Solve the small candidates, smallest first, until one loses nothing or enough have been tried."""
        usable: list[Candidate] = []
        fresh: list[Candidate] = []
        for candidate in sorted(filter(self._is_small, self._candidates.values()), key=self._price):
            if usable and self._optimal.value is None and _is_futile(candidate, usable):
                break
            if candidate.text not in self._judged:
                if len(fresh) == _MOST_SOLVED or sum(c.value is None for c in fresh) == _MOST_UNSOLVED:
                    continue
                candidate = self._candidates[candidate.text] = judged(self._model, candidate, self._optimal)
                self._judged.add(candidate.text)
                fresh += [] if candidate.flaw else [candidate]
            usable += [] if candidate.flaw else [candidate]
            if candidate.loss == 0:
                return candidate
        return choose(usable, self._attainable, self._flat.entries) if usable else None

    def _falls_short(self, candidate: Candidate) -> bool:
        return candidate.policy_value is not None and (self._attainable.loss(candidate.policy_value) or 0) > 0

    def _found(self, best: Candidate) -> Discovery:
        chosen = loaded(self._written, best.text)
        report = findings(Prover(pruned_first(chosen)), ALL_CONDITIONS)
        self._candidates[best.text] = replace(best, entries=report.abstracted)
        return Discovery(best.text, chosen, report, value=best.value, policy_value=best.policy_value)

    def _why_none(self) -> str:
        if not self._is_thorough:
            raise _out_of_budget("before it had a useful candidate")
        if self._menu.concurrent and self._needs_concurrency:
            return "only several actions at once earn more than doing nothing, and subtasks act one at a time"
        if tried := [self._candidates[text] for text in self._candidates if text in self._judged]:
            [(flaw, _)] = Counter(c.flaw or "loses too much value" for c in tried).most_common(1)
            return f"no candidate that stores less than a flat table is acceptable; for example, one {flaw}"
        divided = [c for c in self._by_size() if _divides(self._roots[c.text])]
        if not divided:
            cause = "no group of its variables can be driven to a target independently of the others"
        elif (least := divided[0].entries) >= (flat := self._flat.entries):
            cause = f"the smallest with subtasks stores {least:,} entries, and a pruned flat table {flat:,}"
        else:
            cause = (
                f"the smallest with subtasks stores {least:,} entries, and a single task {self._one_task:,}"
            )
        return f"{cause}; adding conditions to its actions saves too few entries"

    @cached_property
    def _one_task(self) -> int | None:
        if (root := self._effects.space.attempt(None, self._proposer.flat, None)) is None:
            return None
        return count_entries(self._model, hierarchy_text(self._written, root, self._effects, {}))[0]

    @cached_property
    def _optimal(self) -> FlatOptimum:
        return flat_optimum(self._written)

    @cached_property
    def _one_at_a_time(self) -> FlatOptimum | None:
        """The optimum over the actions that subtasks take, if the model has more and can be solved."""
        model, most = self._written, max(map(len, self._menu.basic))
        if min(len(model.actions), model.max_actions or math.inf) <= most or self._optimal.value is None:
            return None
        return flat_optimum(replace(model, max_actions=most))

    @cached_property
    def _needs_concurrency(self) -> bool:
        """Whether only concurrent actions earn more than doing nothing."""
        single = self._one_at_a_time
        if single is None or single.value is None or not self._optimal.loss(single.value):
            return False
        idle = flat_optimum(replace(self._written, max_actions=0)).value
        return idle is not None and not single.loss(idle)

    @property
    def _attainable(self) -> FlatOptimum:
        """What more concurrency would gain is held against no candidate, unless nothing else gains."""
        return self._optimal if self._needs_concurrency else self._one_at_a_time or self._optimal


def _is_futile(candidate: Candidate, solved: list[Candidate]) -> bool:
    """Where no loss can be measured: whether it is far larger than the first, or two earn the same."""
    values = [other.policy_value for other in solved if other.policy_value is not None]
    are_alike = len(values) > 1 and math.isclose(min(values), max(values))
    return are_alike or candidate.entries > _FAR_LARGER * solved[0].entries


def _root_alone(effects: ActionEffects, ends: Ends) -> Subtask:
    noop = [effects.noop] * effects.can_wait
    return TaskMaker(effects, ends).root([*effects.actions, *effects.concurrent, *noop])


def _divides(task: Subtask) -> bool:
    """Whether a task at or below has a subtask to choose, other than the whole job over again."""
    choices = [child for child in task.children if not isinstance(child, Leaf) or child.action]
    if len(choices) == 1:
        return isinstance(choices[0], Subtask) and _divides(choices[0])
    return not all(isinstance(child, Leaf) for child in choices)
