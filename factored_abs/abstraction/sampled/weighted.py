"""The weighted family from samples: simulate, average the outcomes by block, solve, and simulate again."""

from __future__ import annotations

import math
import time
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from factored_abs.abstraction.criteria.chosen import equation
from factored_abs.abstraction.running import Stop
from factored_abs.abstraction.sampled.features import Features
from factored_abs.abstraction.sampled.policy import SampledPolicy
from factored_abs.abstraction.sampled.sampling import Effort, Sampling
from factored_abs.abstraction.unlisted import UnlistedComparison, UnlistedRow, simulated_value
from factored_abs.errors import LimitError
from factored_abs.explicit.mdp import ExplicitMDP
from factored_abs.explicit.stepping.evaluator import Evaluator
from factored_abs.limits import progress
from factored_abs.model.expr import Expr, Variable
from factored_abs.model.mdp import Model
from factored_abs.model.rows import as_rows
from factored_abs.model.values import Value
from factored_abs.options import option
from factored_abs.policies.evaluation.values import Estimate
from factored_abs.policies.policy import situation
from factored_abs.projection.extremes import ReturnRange
from factored_abs.reductions.independence import Structure
from factored_abs.reductions.pruning import prune
from factored_abs.reductions.reduction import Guarantee, Reduction

FAMILIES = ("weighted", "history:weighted")
NOTE = "It was estimated from samples, under the occupancy of an improving policy."
NEEDS_LIST = "the states and outcomes would have to be listed, and real values are only sampled"

_ROUNDS, _QUICK_ROUNDS, _ROUNDS_WITH_BINS = 8, 4, 32
"""Cuts move with the policy, so they take longer to settle."""
_PATIENCE = 12
"""Rounds in a row that earn no more than an earlier one."""
_QUICK = Effort(outcomes=80_000, visits=15_000, race=8000)


@dataclass(frozen=True, eq=False)
class Round:
    """A policy, and the value of the weighted MDP that it solves."""

    policy: SampledPolicy
    value: float
    mdp: ExplicitMDP | None = None

    def block_of(self, state: Mapping[str, Value]) -> int:
        """Its own block, or the nearest that the samples met. A last state may break the invariants."""
        model = self.policy.model
        states = as_rows(model.variables, self._encoding(situation(model.written, state, None)[0]))
        return int(self.policy.blocks(np.zeros((1, self.policy.memory_size), np.int64), states)[0])

    @cached_property
    def _encoding(self) -> Evaluator:
        way = Reduction.behind(self.policy.model)
        return Evaluator(way.original.variables, way.state)

    def describe(self, block: int) -> str:
        features, conditions = self.policy.features, []
        cell = self.policy.cells[:, block].tolist()
        for node, binning, value in zip(features.expressions, features.binnings, cell, strict=False):
            name = binning.name if isinstance(node, Variable) else f"({binning.name})"
            conditions += binning.interval(int(value)) if binning.bins else [equation(name, node, value)]
        return " ^ ".join(conditions) or "true"

    def row(self, seconds: float, earned: Estimate | None) -> UnlistedRow:
        """Its policy acts in the model as written."""
        policy = self.policy
        cuts = {"cuts": policy.features.cuts} if policy.features.cuts else {}
        return UnlistedRow(
            policy.lifted(Reduction.behind(policy.model)),
            value=self.value,
            earned=earned,
            method=FAMILIES[policy.memory_size > 0],
            seconds=seconds,
            note=NOTE,
            facts={"blocks": policy.cells.shape[1], "sampled": True, **cuts},
        )


def for_sampling(model: Model, roots: Iterable[Expr], *, pruned: bool = True) -> Reduction:
    """Without the actions that only cost, which would waste samples. No variable changes its meaning."""
    first = Reduction(model, model.open_if_real())
    if not pruned:
        return first
    pruning = prune(first.model, Guarantee.OPTIMAL, roots, resets=False)
    return pruning if first.model is model else first.then(pruning)


def improve(
    features: Features,
    stop: Stop | None = None,
    *,
    rounds: int | None = None,
    effort: Effort | None = None,
    seed: int = 0,
    share: float = 0.5,
) -> Round | None:
    """The round whose policy earned the most, or ``None`` if none finished in that share of the time left."""
    sampling, stop = Sampling(features, effort or Effort(), seed), stop or Stop()
    rounds = rounds or (_ROUNDS_WITH_BINS if features.cuts else _ROUNDS)
    ceiling = ReturnRange(features.model).ceiling if features.cuts else math.inf
    policy, most, best, idle = sampling.idle(), -math.inf, None, 0
    with stop.within(share), progress("sampling and solving", rounds) as advance:
        for _ in range(rounds):
            if not (samples := sampling.draw(policy)):
                return Round(policy, 0.0)
            chosen = tuple(range(len(samples.columns)))
            plan = samples.solve(chosen, sampling.steps, features.model.discount)
            policy = sampling.policy(samples, chosen, plan, sampling.features)
            earned = float(sampling.returns(policy, 2 * sampling.racers).mean())
            idle = 0 if earned > most else idle + 1
            if earned >= most:
                mdp = samples.weighted_mdp(chosen, features.model)
                most, best = earned, Round(policy, samples.at_start(chosen, plan.values), mdp)
            if most >= ceiling or idle == _PATIENCE:
                break
            advance(1)
    return best


def deciding_features(model: Model, bins: int) -> Features:
    """Every variable that an optimal policy may have to read."""
    return Features.binning(model, {v.name: v for v in Structure(model).deciding.model.variables}, bins)


def nothing_yet(model: Model, criterion: str, skipped: Mapping[str, str]) -> UnlistedComparison:
    """For ``with_sampled`` to add to, where samples are all there is."""
    notes = ["The blocks are those that the samples met. Every figure is measured, and none is proved."]
    seconds = {"partition": 0.0, "check": 0.0}
    return UnlistedComparison(
        original=model,
        criterion=criterion,
        blocks=0,
        families={},
        skipped=skipped,
        seconds=seconds,
        notes=notes,
    )


def with_sampled(
    found: UnlistedComparison,
    features: Features,
    wanted: Iterable[str],
    window: int,
    *,
    requested: bool = True,
    check: bool = True,
) -> UnlistedComparison:
    """Adds the ``wanted`` families that samples can give. Each policy is valued on fresh episodes.

    Families that were not ``requested`` by name get fewer rounds and samples.
    """
    run = improve if requested else partial(improve, rounds=_QUICK_ROUNDS, effort=_QUICK)
    order, stop, first = list(wanted), Stop(found.ended_by), found.sampled
    rows, seconds, names = dict(found.families), dict(found.seconds), [n for n in FAMILIES if n in order]
    for name in names:
        began, length = (
            time.perf_counter(),
            min(window, features.model.horizon or window) * (name != FAMILIES[0]),
        )
        if stop.cause == "interrupt" or not (best := run(replace(features, window=length), stop)):
            continue
        solved_at, first = time.perf_counter(), first or best
        rows[name] = best.row(solved_at - began, None)
        with stop.within(0.8):
            rows[name] = best.row(solved_at - began, simulated_value(best.policy) if check else None)
        seconds["check"] += time.perf_counter() - solved_at
    if stop.cause and not rows:
        raise KeyboardInterrupt if stop.cause == "interrupt" else LimitError(out_of_time())
    unfinished = [name for name in names if name not in rows]
    skipped = {name: why for name, why in found.skipped.items() if name not in rows}
    return replace(
        found,
        blocks=found.blocks or min((row.facts["blocks"] for row in rows.values()), default=0),
        families={name: rows[name] for name in dict.fromkeys([*order, *rows]) if name in rows},
        skipped=skipped | dict.fromkeys(unfinished, stop.reason),
        seconds=seconds,
        unfinished=(*found.unfinished, *unfinished),
        ended_by=stop.cause,
        sampled=first,
    )


def out_of_time() -> str:
    return f"the time limit left no room for one round of sampling; raise {option('time_limit')}"
