"""Whether the runs of a hierarchy keep the state invariants, which every proof takes for granted.

No task may keep all that an invariant reads, so the solver cannot be left to find out. Most invariants hold
by induction on one step. For the others, the runs from the starts are followed under every choice.
"""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass
from functools import partial

from factored_abs.hierarchy.conditions.prover import Prover
from factored_abs.hierarchy.conditions.relevance import influences
from factored_abs.hierarchy.graph import Leaf
from factored_abs.hierarchy.pruned import pruning_of
from factored_abs.model import build
from factored_abs.model.expr import Variable
from factored_abs.model.mdp import Rule
from factored_abs.symbolic.space import State


@dataclass(frozen=True)
class Breach:
    """A step that some run takes and that can break an invariant. With no leaf, a start that does."""

    rule: Rule
    state: State
    leaf: Leaf | None


def breach(prover: Prover, checked: Collection[Variable] = ()) -> Breach | None:
    """The first that can be proved, of the invariants that read more than the ``checked`` variables."""
    proved = {*pruning_of(prover.model).assumptions}
    found = (
        prover.space.attempt("whether the invariants always hold", partial(_breach, prover, rule), None)
        for rule in prover.model.invariants
        if rule.condition not in proved and not (checked and rule.condition.reads.issubset(checked))
    )
    return next(filter(None, found), None)


def _breach(prover: Prover, rule: Rule) -> Breach | None:
    space, root, broken = prover.space, prover.graph.root, build.negate(rule.condition)
    starts = prover.model.starts
    if starts.is_single and build.Substitution.of_values(starts.fixed)(broken) is build.TRUE:
        return Breach(rule, space.example(space.starts, broken.reads), None)
    risks = {
        leaf: steps
        for leaf, taken in prover.taken.items()
        if not leaf.changes.isdisjoint(broken.reads)
        and (steps := space.where(taken, leaf.after(broken))).satisfiable()
    }
    if not risks:
        return None
    scope = tuple(sorted(influences(root, [*prover.relevant[root], broken])))
    for task, states in prover.decisions(scope).items():
        for option in task.options:
            if isinstance(leaf := option.target, Leaf) and leaf in risks:
                steps = states & risks[leaf] & space.where(option.when)
                if steps.satisfiable():
                    space.require_exact([starts.condition, leaf.after(broken)])
                    return Breach(rule, space.example(steps, broken.reads | leaf.after(broken).reads), leaf)
    return None
