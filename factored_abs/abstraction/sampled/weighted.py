"""The weighted family from samples: simulate, average the outcomes by block, solve, and simulate again."""

from __future__ import annotations

import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

from factored_abs.abstraction.comparison import early_end, unfinished_because
from factored_abs.abstraction.sampled.features import Features
from factored_abs.abstraction.sampled.policy import SampledPolicy
from factored_abs.abstraction.sampled.sampling import Effort, Sampling
from factored_abs.abstraction.unlisted import UnlistedComparison, UnlistedRow, simulated_value
from factored_abs.errors import LimitError
from factored_abs.limits import limits, progress, seconds_left
from factored_abs.model.expr import Expr
from factored_abs.model.mdp import Model
from factored_abs.options import option
from factored_abs.policies.evaluation.values import Estimate
from factored_abs.reductions.pruning import prune
from factored_abs.reductions.reduction import Guarantee, Reduction

FAMILIES = ("weighted", "history:weighted")
NOTE = "It was estimated from samples, under the occupancy of an improving policy."

_ROUNDS, _QUICK_ROUNDS = 8, 4
_QUICK = Effort(outcomes=80_000, visits=15_000, race=8000)


class Round(NamedTuple):
    """A policy, and the value of the weighted MDP that it solves."""

    policy: SampledPolicy
    value: float

    def row(self, seconds: float, earned: Estimate | None) -> UnlistedRow:
        """Its policy acts in the model as written."""
        policy = self.policy
        return UnlistedRow(
            policy.lifted(Reduction.behind(policy.model)),
            value=self.value,
            earned=earned,
            method=FAMILIES[policy.memory_size > 0],
            seconds=seconds,
            note=NOTE,
            facts={"blocks": policy.cells.shape[1], "sampled": True},
        )


@dataclass
class Stop:
    """``time`` or ``interrupt``, once either has cut some work short."""

    cause: str | None = None

    @contextmanager
    def within(self, share: float) -> Iterator[None]:
        """The work inside ends quietly at Ctrl-C, or once it has taken this share of the time left."""
        with limits(seconds=share * seconds_left()):
            try:
                yield
            except (LimitError, KeyboardInterrupt, SystemError) as error:
                if not (cause := early_end(error)):
                    raise
                self.cause = cause if self.cause != "interrupt" else self.cause


def for_sampling(model: Model, roots: Iterable[Expr], *, pruned: bool = True) -> Reduction:
    """Without the actions that only cost, which would waste samples. No variable changes its meaning."""
    return prune(model, Guarantee.OPTIMAL, roots, resets=False) if pruned else Reduction(model, model)


def improve(
    features: Features,
    stop: Stop | None = None,
    *,
    rounds: int = _ROUNDS,
    effort: Effort | None = None,
    seed: int = 0,
) -> Round | None:
    """The round whose policy earned the most, or ``None`` if none finished in half the time that is left."""
    sampling, stop = Sampling(features, effort or Effort(), seed), stop or Stop()
    policy, done = sampling.idle(), list[tuple[float, Round]]()
    with stop.within(0.5), progress("sampling and solving", rounds) as advance:
        for _ in range(rounds):
            if not (samples := sampling.draw(policy)):
                return Round(policy, 0.0)
            chosen = tuple(range(len(samples.columns)))
            plan = samples.solve(chosen, sampling.steps, features.model.discount)
            policy = sampling.policy(samples, chosen, plan, features)
            earned = float(sampling.returns(policy, 2 * sampling.racers).mean())
            done.append((earned, Round(policy, samples.at_start(chosen, plan.values))))
            advance(1)
    return max(reversed(done), key=lambda each: each[0])[1] if done else None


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
    order, stop = list(wanted), Stop(found.ended_by)
    rows, seconds, names = dict(found.families), dict(found.seconds), [n for n in FAMILIES if n in order]
    for name in names:
        began, length = (
            time.perf_counter(),
            min(window, features.model.horizon or window) * (name != FAMILIES[0]),
        )
        if stop.cause == "interrupt" or not (best := run(replace(features, window=length), stop)):
            continue
        solved_at = time.perf_counter()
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
        skipped=skipped | dict.fromkeys(unfinished, unfinished_because(stop.cause)),
        seconds=seconds,
        unfinished=(*found.unfinished, *unfinished),
        ended_by=stop.cause,
    )


def out_of_time() -> str:
    return f"the time limit left no room for one round of sampling; raise {option('time_limit')}"
