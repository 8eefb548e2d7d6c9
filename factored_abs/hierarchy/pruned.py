"""The pruned model on which a hierarchy can run.

Pruning for the flat optimum may drop a variable that a task reads, or an action that it calls, and a
hierarchy's policy need not be optimal. So the model as written is pruned again, by the passes that keep
every policy's value. No variable is recoded, so conditions and policies need no translation.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from factored_abs.model import build
from factored_abs.model.expr import Expr, Role, Variable, walk
from factored_abs.model.hierarchy import Hierarchy
from factored_abs.model.mdp import Model, Rule, conjuncts
from factored_abs.model.static.closure import restricted
from factored_abs.model.static.ranges import box_of, within
from factored_abs.reductions.findings import Fact
from factored_abs.reductions.independence import Structure
from factored_abs.reductions.reduction import Guarantee, Reduction
from factored_abs.symbolic.context import Context
from factored_abs.symbolic.encoder import Undecided
from factored_abs.symbolic.space import EFFORT

if TYPE_CHECKING:
    from factored_abs.policies.evaluation.values import Estimate

_LARGEST_FACT = 1_000
"""In nodes. A policy tests each fact at each step."""
_MOST_THAT_STEER = 6


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class PlainPruning(Reduction):
    """It only drops state variables, so a policy of its model acts in the original as it stands."""

    whole: Model | None = None
    """If it also drops the rewards that no policy changes: the pruned model that still has them."""


def is_deciding(model: Model) -> bool:
    return isinstance(model.reduction, PlainPruning) and model.reduction.whole is not None


def exogenous_share(model: Model, horizon: int | None) -> Estimate:
    """What every policy earns in so many steps, beyond what it earns in the pruned model."""
    from factored_abs.policies.evaluation.values import Estimate
    from factored_abs.solvers.exogenous import separate

    if not isinstance(model.reduction, PlainPruning) or model.reduction.whole is None:
        return Estimate(0.0)
    return separate(replace(model.reduction.whole, horizon=horizon), model.variables)[1].estimate


def pruning_of(model: Model) -> Reduction:
    """The plain pruning that made the model, or else the identity."""
    return model.reduction if isinstance(model.reduction, PlainPruning) else Reduction(model, model)


def reachable_facts(model: Model) -> Expr:
    """What the plain pruning proved of all the states that any actions can reach."""
    kept = model.transitions.keys()
    return build.all_of(fact for fact in pruning_of(model).assumptions if fact.reads <= kept)


def before_pruning(model: Model) -> Model:
    """The model that this one is a pruning of: the one as written, a subtask or an approximation."""
    earlier, origin = model, model.origin
    while (step := earlier.reduction) and (
        isinstance(step, PlainPruning) or step.guarantee.implies(Guarantee.OPTIMAL)
    ):
        earlier = step.original
    return earlier if earlier.origin is origin else replace(earlier, origin=origin)


def unpruned(model: Model) -> Model:
    """The model as written if this one is a pruning of it, and otherwise this one."""
    return model if (earlier := before_pruning(model)).reduction else earlier


def pruned_first(model: Model, roots: Iterable[Expr] = (), *, deciding: bool = True) -> Model:
    """A pruning that spares what tasks and ``roots`` read. A model that is reduced otherwise stays.

    With ``deciding``, it drops the rewards that no policy changes where it can: see ``exogenous_share``.
    """
    if (written := unpruned(model)).reduction or written.table:
        return model
    hierarchy = model.origin.hierarchy
    spared = [*roots, *(_variables_read(hierarchy) if hierarchy else ())]
    return pruned_around(written, spared, deciding=deciding and _ignores_exogenous_rewards(model))


def _ignores_exogenous_rewards(model: Model) -> bool:
    """A task that ends by its own choices collects more or fewer of them, and they would steer it.

    So they go if the root is the only task, or if it is planned for the horizon, which pays them in full.
    Many go in any case, since each multiplies every table. The value is still what the policy earns.
    """
    if (hierarchy := model.origin.hierarchy) is None or next(iter(hierarchy.tasks.values())).terminates:
        return False
    if model.discount < 1:
        return len(hierarchy.tasks) == 1 or has_many_exogenous(model)
    return model.horizon is not None and not model.terminations


def for_flat_learning(model: Model, roots: Sequence[Expr]) -> Model:
    """With no hierarchy: pruned to the deciding variables, if some rewards are the same for every policy."""
    has_total = model.horizon is not None or model.discount < 1
    if (
        has_total
        and not unpruned(model).reduction
        and _has_exogenous_rewards(Structure(unpruned(model), roots))
    ):
        return pruned_around(unpruned(model), roots, deciding=True)
    return for_hierarchy(model, roots) if roots else model


def has_many_exogenous(model: Model) -> bool:
    """Whether so many variables never decide that no discounted task is left to weigh their rewards."""
    return len(Structure(model).value_only) > _MOST_THAT_STEER


def with_exogenous_rewards(pruned: Model) -> Model | None:
    """If a few such rewards were dropped, the model with them: a subtask may end only to avoid their cost."""
    if is_deciding(pruned) and not has_many_exogenous(pruned.written):
        return pruned_first(pruned, deciding=False)
    return None


def for_hierarchy(model: Model, roots: Iterable[Expr] = ()) -> Model:
    """The model itself unless it is pruned. Then one on which the hierarchy can run."""
    return pruned_first(model, roots, deciding=False) if model.reduction else model


def pruned_around(written: Model, roots: Iterable[Expr], *, deciding: bool = False) -> Model:
    """It has the variables that ``roots`` read. Mutex groups and unused values become its invariants."""
    from factored_abs.reductions.pruning import prune

    spared, facts = list(roots), []
    while True:  # Each round spares more variables.
        pruning = prune(written, Guarantee.EVERY_POLICY, spared)
        for step in pruning.steps:
            encoded = build.Substitution(step.reduction.encoding)
            facts += [f.expression for f in step.findings if f.fact is Fact.CONFINED]
            grouped = (f for f in step.findings if f.fact is Fact.GROUPED)
            facts += [build.equal(f.variable, encoded(f.expression)) for f in grouped]
        if not (recoded := [node for node in pruning.encoding.values() if node.reads]):
            break
        spared += recoded
    kept = frozenset(pruning.model.variables).intersection(written.variables)  # No monitor of a draw.
    model = restricted(pruning.model, kept)
    proved = [fact for fact in dict.fromkeys(facts) if fact.reads <= kept]
    rules = dict.fromkeys([*conjuncts(written.invariants), *map(Rule, proved), *model.invariants])
    # Pruning drops the preconditions that an action's range implies, and a child may lie outside that range.
    limits = within(box_of({a: model.ranges[a] for a in model.actions if a in model.ranges}))
    smaller = replace(
        model,
        invariants=tuple(rule for rule in rules if rule.condition.reads <= kept),
        preconditions=(*model.preconditions, *map(Rule, limits)),
    )
    whole, guarantee = None, Guarantee.EVERY_POLICY
    if deciding and _has_exogenous_rewards(structure := Structure(smaller, spared)):
        whole, smaller, guarantee = smaller, structure.deciding.model, Guarantee.DECISIONS
    assumptions = list(dict.fromkeys([*pruning.assumptions, *proved, *_reached(smaller)]))
    return PlainPruning(written, smaller, guarantee=guarantee, assumptions=assumptions, whole=whole).model


def _has_exogenous_rewards(structure: Structure) -> bool:
    """If no reward is left beside them, they stay, as they are all that a table can hold."""
    return bool(structure.value_only and structure.deciding.model.reward.reads)


def _reached(model: Model) -> list[Expr]:
    """Short conditions that hold in every reachable state."""
    with suppress(Undecided):
        facts = Context(model, frozenset(), EFFORT).reachable_facts()
        return [fact for fact in facts if fact.reads and sum(1 for _ in walk([fact])) <= _LARGEST_FACT]
    return []


def _variables_read(hierarchy: Hierarchy) -> Iterator[Variable]:
    """The state variables that some task reads, under some binding."""
    for task in hierarchy.tasks.values():
        scope = {name: Variable(name, type=t, role=Role.AUXILIARY) for name, t in task.parameters.items()}
        nodes = [f.ground(scope) for f in (task.terminates, task.goal, task.pseudo_reward) if f]
        for child in task.subtasks:
            own = (child.condition, *(argument for callee in child.callees for argument in callee.arguments))
            for each in child.bindings():
                nodes += [formula.ground({**scope, **each}) for formula in own if formula]
        for node in nodes:
            yield from node.reads.difference(scope.values())
