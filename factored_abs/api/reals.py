"""What ``abstract`` and the method "bounds" do with a model that has real values."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial

from factored_abs.abstraction.criteria.chosen import StateFunction
from factored_abs.abstraction.criteria.ranking import Names
from factored_abs.abstraction.running import Stop
from factored_abs.abstraction.sampled import weighted
from factored_abs.abstraction.sampled.features import Features
from factored_abs.abstraction.unlisted import UnlistedComparison
from factored_abs.errors import InputError
from factored_abs.explicit.finite import require_finite_actions
from factored_abs.model.expr import REAL, Expr, Variable
from factored_abs.model.mdp import Model
from factored_abs.options import option
from factored_abs.policies.baselines import Random
from factored_abs.policies.linear import LinearPolicy
from factored_abs.policies.policy import Policy
from factored_abs.reductions.levels import levelled
from factored_abs.solvers.anytime.racing import Interrupted
from factored_abs.solvers.anytime.solver import Candidates, solve_with_bounds
from factored_abs.solvers.decomposition.upper import planned_steps
from factored_abs.solvers.policy_search import search_linear
from factored_abs.words import series

_DEFAULT_LEVELS, _MOST_JOINT_LEVELS = (9, 7, 5, 3), 50
"""Odd, so that the middle of a range is among them."""
_USUAL_BLOCKS, _MOST_BINS = 1500, 32


def compare_binned(
    model: Model,
    terms: Mapping[str, Expr] | None,
    function: StateFunction | None,
    bins: int | None,
    families: Collection[str],
    *,
    window: int,
    prune: bool,
    check: bool,
) -> UnlistedComparison:
    """The blocks are by the named ``terms`` or the ``function``, or else by the deciding variables."""
    if not {*families} & {*weighted.FAMILIES}:
        raise InputError(
            f"samples give only the families {series(weighted.FAMILIES, 2)}; {weighted.NEEDS_LIST}"
        )
    if function and bins:
        raise InputError(
            f"a function defines the blocks completely, so it cannot be used with {option('bins')}"
        )
    for node in () if bins else (terms or {}).values():
        if isinstance(node, Variable) and node.type is REAL:
            raise InputError(
                f"'{node}' is real-valued, so nearly every state would be a block of its own; "
                f"give {option('bins')}, or cuts of your own with {option('by', f'{node} < 0')}",
                model.origin.declaration(node),
            )
    roots = model.variables if function else (terms or {}).values()
    reduction = weighted.for_sampling(model, roots, pruned=prune)
    if function:
        features, name = Features(reduction.model, (), function), getattr(function, "__name__", "a function")
    elif terms is None:
        features = weighted.deciding_features(reduction.model, bins or 0)
        name = Names(reduction)(v for node in features.expressions for v in node.reads)
    else:
        features, name = Features.binning(reduction.model, terms, bins or 0), ", ".join(terms)
    skipped = dict.fromkeys(families, weighted.NEEDS_LIST)
    found = weighted.nothing_yet(model, name or "no variable", skipped)
    kept = Names(reduction).originals(features.reads)
    found = replace(found, facts={"kept": [variable.name for variable in kept]})
    return weighted.with_sampled(found, features, families, window, check=check)


def real_candidates(model: Model, prune: bool, levels: int | None = None) -> Candidates:
    """What the method "bounds" races with real values or unbounded actions, from the quickest to find."""
    makers: dict[str, Callable[[], Policy | None]] = {"no-op where legal": partial(LinearPolicy.idle, model)}
    reals = sum(action.type is REAL for action in model.actions)
    levels = levels or next(
        (n for n in _DEFAULT_LEVELS if n**reals <= _MOST_JOINT_LEVELS), _DEFAULT_LEVELS[-1]
    )
    with suppress(InputError):  # An unbounded action has no levels, and no uniform distribution.
        require_finite_actions(stepped := levelled(model, levels))
        makers["random"] = partial(Random, model)
        on = f" on {levels} levels" * bool(reals)
        if reals and not stepped.is_real_valued:
            makers[f"the best found{on}"] = partial(_on_levels, stepped, prune)
        else:
            makers[f"weighted, with bins{on}"] = partial(_on_bins, stepped, prune, model)
    makers["linear"] = partial(search_linear, model, planned_steps(model))
    return makers


def _on_levels(stepped: Model, prune: bool) -> Policy:
    found = solve_with_bounds(stepped, prune=prune)
    assert stepped.reduction is not None
    policy = found.policy.lifted(stepped.reduction)
    if found.interrupted:
        raise Interrupted(policy)
    return policy


def _on_bins(stepped: Model, prune: bool, home: Model) -> Policy | None:
    """On all the deciding variables, with as many bins as the samples can fill."""
    reduction, stop = weighted.for_sampling(stepped, (), pruned=prune), Stop()
    reals = sum(x.type is REAL for x in weighted.deciding_features(reduction.model, 0).expressions)
    bins = min(max(round(_USUAL_BLOCKS ** (1 / max(reals, 1))), 2), _MOST_BINS)
    best = weighted.improve(weighted.deciding_features(reduction.model, bins), stop, share=0.9)
    if stepped is not home and stepped.reduction:
        reduction = stepped.reduction.then(reduction)
    policy = best.policy.lifted(reduction) if best else None
    if stop.cause == "interrupt":
        raise Interrupted(policy)
    return policy
