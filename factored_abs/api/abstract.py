"""``factored_abs.abstract``."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from factored_abs.abstraction import weights
from factored_abs.abstraction.aggregation import Weighting, uniform
from factored_abs.abstraction.comparison import Comparison, compare
from factored_abs.abstraction.criteria import chosen
from factored_abs.abstraction.criteria.named import named_criterion
from factored_abs.abstraction.criteria.refinement import refining
from factored_abs.abstraction.families import NAMES, Family, named
from factored_abs.abstraction.ground import Ground, pruned
from factored_abs.abstraction.partition import Criterion, Partition, name_of
from factored_abs.abstraction.projected import FAMILIES as PROJECTED
from factored_abs.abstraction.unlisted import UnlistedComparison, compare_projected
from factored_abs.api.given import ModelLike, as_model
from factored_abs.arrays import Floats, Ints
from factored_abs.errors import InputError, LimitError, near_miss
from factored_abs.explicit.finite import require_finite
from factored_abs.limits import seconds_left
from factored_abs.model.expr import Expr
from factored_abs.model.mdp import Model
from factored_abs.model.naming import variables_named
from factored_abs.model.values import Value
from factored_abs.options import option, source_name
from factored_abs.policies.policy import Policy
from factored_abs.words import as_list, comma_separated

Names = str | Sequence[str]
Weights = str | Policy | Callable[..., float | Mapping[str, Value]] | Sequence[float] | Floats

_WEIGHTINGS: dict[str, Weighting] = {
    "uniform": uniform,
    "occupancy": weights.optimal_occupancy,
    "occupancy:optimal": weights.optimal_occupancy,
    "occupancy:random": weights.random_occupancy,
}
_MOST_WINDOW = 100
_FEW_STATES, _FEW_CHOICES = 50_000, 500_000
"""Up to these, listing and all the families take a few seconds."""


def abstract(
    problem: ModelLike,
    *,
    keep: Names | None = None,
    by: Names | chosen.StateFunction | Sequence[int] | Ints | None = None,
    criterion: str | Criterion | Callable[[Ground], Partition] | None = None,
    epsilon: float | None = None,
    max_loss: float | None = None,
    max_blocks: int | None = None,
    families: str | Family | Iterable[str | Family] | None = None,
    weights: Weights = "uniform",
    window: int = 1,
    task: str | None = None,
    prune: bool = True,
    check: bool = True,
    listed: bool | None = None,
) -> Comparison | UnlistedComparison:
    """Aggregate the reachable states, and solve the result under each family.

    States share a block if they agree on the variables to ``keep`` and on ``by``: RDDL expressions, a
    function of the state, or a label for each state of a plain table. Or else a ``criterion`` decides;
    the default is bisimulation. With ``max_loss`` or ``max_blocks``, those blocks, or else a single one, are
    split until that loss is certified or there are that many.
    Without ``check``, the optimum and the policies' values are not found.
    Where listing the states is too costly, the blocks of ``keep`` are built from the DBN. ``listed`` forces
    one way or the other.

    >>> import factored_abs as fa
    >>> result = fa.abstract(fa.load("taxi"), keep=["taxi-x", "taxi-y", "passenger"], families="weighted")
    >>> result.blocks, round(result.optimal, 2)
    (125, 7.93)
    """
    if not 1 <= window <= _MOST_WINDOW:
        raise InputError(f"the window must hold between 1 and {_MOST_WINDOW:,} steps, not {window}")
    require_finite(model := as_model(problem))
    to_run = _families(NAMES if families is None else families, window)
    grouping = _criterion(model, keep, by, criterion, epsilon)
    if max_loss is not None or max_blocks is not None:
        given = any(value is not None for value in (keep, by, criterion, epsilon))
        grouping = refining(grouping if given else None, max_loss, max_blocks)
    weighting, read = _weighting(model, weights)
    requested, source = families is not None, _source(model, task)
    is_plain = keep is not None and by is None and max_loss is None and max_blocks is None
    can_project = is_plain and weighting is uniform and not model.table
    if listed is False and not can_project:
        raise InputError(
            f"without listing the states, the blocks need {option('keep')} alone and uniform weights"
        )
    roots = (*grouping.reads, *read)
    # The user's own criterion, labels and weights are written for all the states of the pruned model.
    is_own = (
        not isinstance(criterion, str | None)
        or grouping.name == "labels"
        or isinstance(weights, list | tuple | np.ndarray)
    )
    listing = partial(Ground.listing, keep=roots if prune and not is_own else None)
    if model.table:
        ground = Ground.of(source)
    elif listed or not can_project:
        ground = listing(pruned(source, roots, prune))
    else:
        kept = variables_named(model.variables, as_list(keep))
        reduction = pruned(source, kept, prune)
        projecting = partial(compare_projected, reduction, kept, to_run, requested=requested, check=check)
        suffices = not requested or to_run.keys() <= PROJECTED.keys()
        found = (
            projecting() if listed is False else _cheaper(partial(listing, reduction), projecting, suffices)
        )
        if isinstance(found, UnlistedComparison):
            return replace(found, task=task)
        ground = found
    if task is not None and not len(ground.mdp.actions):
        raise InputError(
            f"'{task}' is terminated in every start state; say where it begins with {option('starts')}"
        )
    return replace(compare(ground, grouping, to_run, weighting, requested=requested, check=check), task=task)


def _cheaper(
    listing: Callable[..., Ground], unlisted: Callable[[], UnlistedComparison], suffices: bool
) -> Ground | UnlistedComparison:
    """The listed states if they are few. Otherwise the unlisted answer comes first if it ``suffices``."""
    attempts = [partial(listing, _FEW_STATES, _FEW_CHOICES), unlisted] if suffices else []
    refusals = []
    for attempt in [*attempts, listing, *[unlisted] * (not suffices)]:
        try:
            return attempt()
        except LimitError as refusal:
            if seconds_left() <= 0:
                raise
            refusals.append(refusal.with_traceback(None))
    raise refusals[1]


def _families(wanted: str | Family | Iterable[str | Family], window: int) -> dict[str, Family]:
    if isinstance(wanted, str):
        wanted = comma_separated(wanted)
    found: dict[str, Family] = {}
    for family in [wanted] if callable(wanted) else wanted:
        if isinstance(family, str):
            found[family] = named(family, window)
        else:
            found[name_of(family, taken=found)] = family
    return found


def _criterion(
    model: Model,
    keep: Names | None,
    by: Names | chosen.StateFunction | Sequence[int] | Ints | None,
    criterion: str | Criterion | Callable[[Ground], Partition] | None,
    epsilon: float | None,
) -> Criterion:
    if keep is None and by is None:
        if criterion is None or isinstance(criterion, str):
            return named_criterion("bisimulation" if criterion is None else criterion, epsilon)
        if epsilon is not None:
            raise InputError("epsilon goes with a named criterion; your own must hold its tolerance itself")
        return criterion if isinstance(criterion, Criterion) else Criterion(name_of(criterion), criterion)
    if criterion is not None or epsilon is not None:
        raise InputError(
            f"{option('criterion')} and {option('epsilon')} compute the blocks, "
            f"so they go without {option('keep')} and {option('by')}"
        )
    given = [] if callable(by) else as_list(by)
    texts = [text for text in given if isinstance(text, str)]
    if not callable(by) and len(texts) == len(given):
        kept = variables_named(model.variables, as_list(keep))
        return chosen.by_values(kept, {text: _expression(model, text, source_name("by")) for text in texts})
    if keep is not None:
        raise InputError("a function or labels make the blocks alone, so they go without keep")
    if callable(by):
        return chosen.by_function(by, model.variables)
    return Criterion("labels", lambda ground: chosen.labelled(given))


def _weighting(model: Model, given: Weights) -> tuple[Weighting, Sequence[Expr]]:
    """The weighting, and what it reads."""
    if isinstance(given, Policy):
        return weights.sampled_occupancy(given), ()
    if callable(given):
        return weights.by_function(given), model.variables
    if not isinstance(given, str):
        return lambda ground: np.asarray(given, np.float64), ()
    if given in _WEIGHTINGS:
        return _WEIGHTINGS[given], ()
    if given.startswith("occupancy:"):
        from factored_abs.api.simulate import load_policy

        return weights.sampled_occupancy(load_policy(given.removeprefix("occupancy:"), model)), ()
    hint = near_miss(given, _WEIGHTINGS)
    if hint and given.isalpha() and given not in model.origin.fluents:
        raise InputError(f"'{given}' is not a kind of weights{hint}")
    expression = _expression(model, given, source_name("weights"))
    if expression.type.labels:
        raise InputError(f"a weight must be a number, but '{given}' is of type {expression.type.name}")
    return weights.by_expression(expression), (expression,)


def _source(model: Model, task: str | None) -> Model:
    if task is None:
        return model
    if model.table:
        raise InputError("a plain table has no tasks")
    from factored_abs.hierarchy.subtask import subtask_model

    return subtask_model(model, task)


def _expression(model: Model, text: str, name: str) -> Expr:
    if model.table:
        raise InputError(f"a plain table has no fluents for '{text}' to read; give an array or a function")
    return chosen.state_expression(model, text, name)
