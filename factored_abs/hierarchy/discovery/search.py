"""The search of ``discover``, and its result: count each proposal, then solve the smallest ones first."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace

from factored_abs.errors import InputError
from factored_abs.explicit.finite import require_finite
from factored_abs.hierarchy.conditions.findings import MaxqReport, findings
from factored_abs.hierarchy.conditions.prover import Prover
from factored_abs.hierarchy.conditions.tables import ALL_CONDITIONS
from factored_abs.hierarchy.discovery.candidates import Candidate, choose, count_entries, judged, loaded
from factored_abs.hierarchy.discovery.effects import ActionEffects, NoHierarchyError
from factored_abs.hierarchy.discovery.proposals import Proposer
from factored_abs.hierarchy.discovery.subtasks import Subtask
from factored_abs.hierarchy.discovery.writing import flat_text, hierarchy_text
from factored_abs.hierarchy.graph import Leaf
from factored_abs.hierarchy.pruned import PlainPruning, for_hierarchy
from factored_abs.hierarchy.solving.solution import FlatOptimum, flat_optimum
from factored_abs.model.expr import BOOL
from factored_abs.model.mdp import Model
from factored_abs.result import Result
from factored_abs.symbolic.space import EFFORT

_MOST_ACTIONS = 2_000
_PROPOSING_EFFORT = 4 * EFFORT
_MOST_SOLVED, _MOST_UNSOLVED = 5, 2
_PRICE_OF_STRUCTURE = 2
"""A candidate must beat flat Q-learning, and may store this many times what an abstracted root alone does."""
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
    optimal: FlatOptimum = _UNKNOWN
    one_task: int | None = None
    """The entries that the five conditions leave if the root calls every action itself."""
    candidates: tuple[Candidate, ...] = ()

    @property
    def found(self) -> bool:
        return self.reason is None

    @property
    def loss(self) -> float | None:
        """How far the value is below the flat optimum, if both are known."""
        return None if self.value is None else self.optimal.loss(self.value)


def discover_hierarchy(model: Model) -> Discovery:
    require_finite(model, reals=False)
    if model.reduction:
        model = for_hierarchy(replace(model, origin=replace(model.origin, hierarchy=None)))
        if not isinstance(model.reduction, PlainPruning):
            raise InputError("a hierarchy is found for a model as written or pruned, and this one is neither")
    try:
        _require_structure(model)
        return _Search(model).result()
    except NoHierarchyError as error:
        return _nothing(model, str(error))


def _nothing(model: Model, reason: str) -> Discovery:
    text = flat_text(model, f"No useful hierarchy was found: {reason}.")
    return Discovery(text, loaded(model, text), reason=reason)


def _require_structure(model: Model) -> None:
    """The reasons that take no diagram."""
    if other := next((action for action in model.actions if action.type is not BOOL), None):
        raise NoHierarchyError(f"only bool actions can be subtasks, and `{other.fluent}` is not one")
    if not 0 < (actions := len(model.actions)) <= _MOST_ACTIONS:
        raise NoHierarchyError(f"the search takes 1 to {_MOST_ACTIONS:,} ground actions, not {actions:,}")
    idle = model.taking({})
    if not model.terminations and all(idle(value).random for value in model.transitions.values()):
        raise NoHierarchyError(
            "nothing ends a run, and every variable changes by chance when it is left alone, "
            "so no subtask could keep what it achieves"
        )


class _Search:
    def __init__(self, model: Model) -> None:
        self._model = model
        self._effects = effects = ActionEffects(
            Prover(loaded(model, flat_text(model, "")), _PROPOSING_EFFORT)
        )
        if (proposer := effects.space.attempt(None, lambda: Proposer(effects), None)) is None:
            raise NoHierarchyError("the search ran out of budget while it worked out where runs end")
        self._proposer = proposer

    def result(self) -> Discovery:
        candidates = sorted(self._counted(), key=lambda candidate: candidate.entries)
        if not candidates:
            raise NoHierarchyError(
                "the search ran out of budget before it had a candidate"
                if self._effects.space.undecided
                else "no group of its variables can be brought to a target apart from the others"
            )
        root = self._effects.space.attempt(None, self._proposer.flat, None)
        one_task = count_entries(loaded(self._model, self._text(root))) if root else None
        most = min(self._effects.flat_entries - 1, _PRICE_OF_STRUCTURE * (one_task or math.inf))
        if smaller := [candidate for candidate in candidates if candidate.entries <= most]:
            found = self._best(smaller)
        else:
            found = _nothing(self._model, "each candidate stores more than a single task would")
        untried = candidates[len(found.candidates) :]
        return replace(found, one_task=one_task, candidates=(*found.candidates, *untried))

    def _best(self, candidates: list[Candidate]) -> Discovery:
        model = self._model
        optimal = flat_optimum(model := replace(model, horizon=None))
        # No hierarchy takes two actions at once, so that loss is held against none.
        attainable = optimal if model.max_actions in (0, 1) else flat_optimum(replace(model, max_actions=1))
        tried: list[Candidate] = []
        usable: list[Candidate] = []
        for candidate in candidates:
            tried.append(latest := judged(self._model, candidate, optimal))
            usable += [] if latest.flaw else [latest]
            is_lossless = latest.value is not None and attainable.loss(latest.value) == 0
            unsolved = sum(other.value is None for other in usable)
            if is_lossless or len(usable) == _MOST_SOLVED or unsolved == _MOST_UNSOLVED:
                break
        if (best := choose(usable, attainable)) is None:
            [(flaw, _)] = Counter(c.flaw or "loses over a quarter of the value" for c in tried).most_common(1)
            nothing = _nothing(self._model, f"no candidate that stores less will do: one {flaw}")
            return replace(nothing, optimal=optimal, candidates=tuple(tried))
        chosen = loaded(model, best.text)
        report = findings(Prover(chosen), ALL_CONDITIONS)
        tried[tried.index(best)] = replace(best, entries=report.abstracted)
        return Discovery(
            best.text, chosen, report, value=best.value, optimal=optimal, candidates=tuple(tried)
        )

    def _counted(self) -> Iterator[Candidate]:
        seen = set()
        for proposal in self._proposer.proposals():
            root = self._effects.space.attempt(proposal.idea, proposal.root, None)
            if root is not None and _divides(root) and (text := self._text(root)) not in seen:
                seen.add(text)
                yield Candidate(proposal.idea, text, count_entries(loaded(self._model, text)))

    def _text(self, root: Subtask) -> str:
        return hierarchy_text(self._model, root, self._effects.actions, self._effects.graph.goal_penalty)


def _divides(task: Subtask) -> bool:
    """Whether a task at or below has a subtask to choose, other than the whole job over again."""
    choices = [child for child in task.children if not isinstance(child, Leaf) or child.action]
    if len(choices) == 1:
        return isinstance(choices[0], Subtask) and _divides(choices[0])
    return not all(isinstance(child, Leaf) for child in choices)
