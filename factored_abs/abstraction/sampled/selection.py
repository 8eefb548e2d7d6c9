"""Chooses the variables to keep, for a number of blocks or for a loss, and says what each size buys.

The search only measures. What is proved comes from the robust bounds on the blocks that it proposes.
"""

from __future__ import annotations

import math
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import NamedTuple, cast

import numpy as np

from factored_abs.abstraction.aggregation import uniform
from factored_abs.abstraction.comparison import Comparison, compare
from factored_abs.abstraction.criteria.chosen import by_values, keeping
from factored_abs.abstraction.criteria.ranking import Dropped, Names, Ranking, ranking
from factored_abs.abstraction.families import Family, robust
from factored_abs.abstraction.ground import Ground
from factored_abs.abstraction.row import Row
from factored_abs.abstraction.running import FamilyResults, Stop
from factored_abs.abstraction.sampled.cuts import Cuts
from factored_abs.abstraction.sampled.features import Features
from factored_abs.abstraction.sampled.samples import Chosen
from factored_abs.abstraction.sampled.sampling import Effort, Sampling
from factored_abs.abstraction.sampled.search import Search, Trial, without
from factored_abs.abstraction.sampled.weighted import NEEDS_LIST, Round
from factored_abs.abstraction.unlisted import (
    UnlistedComparison,
    UnlistedRow,
    compare_projected,
    simulated_value,
)
from factored_abs.errors import InputError, LimitError
from factored_abs.limits import progress, seconds_left
from factored_abs.model.expr import Variable
from factored_abs.model.mdp import Model
from factored_abs.options import option
from factored_abs.policies.evaluation.values import Estimate, Evaluation
from factored_abs.projection.bounds import gap
from factored_abs.reductions.reduction import Reduction
from factored_abs.result import Result
from factored_abs.solvers.exogenous import separate
from factored_abs.words import grouped

DEFAULT_BLOCKS = 4096
"""The limit where only a loss is given, and the states are not listed."""

_TRIALS, _POINTS, _RACES, _SIMULATED = 150, 8, 4, 16
_EFFORT_FOR_A_POINT, _EFFORT_FOR_A_LOSS = 3e6, 2e7


class Bounds(NamedTuple):
    """The optimum is at most ``upper``, and the policy of ``robust`` earns at least ``lower``."""

    lower: float
    upper: float
    loss: float
    """Less than their gap if the share that no policy changes was simulated."""


@dataclass(frozen=True)
class Point:
    """One choice of variables. The bounds are proved, or ``None``; the other figures are measured."""

    kept: tuple[str, ...]
    blocks: int
    policy_value: float | None
    policy_stderr: float | None
    measured_loss: float
    """Against the optimum if that is known, and else against the best policy found."""
    loss_stderr: float
    lower: float | None = None
    upper: float | None = None
    certified_loss: float | None = None
    cuts: Mapping[str, Cuts] = field(default_factory=dict, hash=False)
    """Of the kept variables that are binned."""


@dataclass(frozen=True, eq=False, kw_only=True)
class Selection(FamilyResults):
    """The variables to keep, a row for each family on their blocks, a curve of sizes, and a ranking.

    >>> import factored_abs as fa
    >>> result = fa.abstract(fa.load("network"), select=True, max_blocks=8, families="weighted")
    >>> result.blocks <= 8 and result.families["weighted"].policy_value <= result.optimal + 1e-9
    True
    """

    original: Model
    chosen: Point
    curve: tuple[Point, ...]
    ranking: Ranking
    optimal: float | None
    states: int | None
    """``None`` if they were not listed. Then ``blocks`` counts those that the samples met."""
    max_loss: float | None
    stopped_by: str
    """``loss`` if ``max_loss`` is certified, ``measured`` if it is only measured, ``time`` or ``blocks``."""

    verb = "selection"

    @property
    def kept(self) -> tuple[str, ...]:
        return self.chosen.kept

    @property
    def cuts(self) -> Mapping[str, Cuts]:
        return self.chosen.cuts

    @property
    def blocks(self) -> int:
        return self.chosen.blocks

    @property
    def certified_loss(self) -> float | None:
        """The most that the policy of ``robust`` loses, if that was proved."""
        return self.chosen.certified_loss

    @property
    def listed(self) -> bool:
        return self.states is not None


def select(
    reduction: Reduction,
    ground: Ground | None,
    families: Mapping[str, Family],
    *,
    required: Sequence[Variable] = (),
    max_loss: float | None = None,
    max_blocks: int | None = None,
    check: bool = True,
    effort: Effort | None = None,
    trials: int = _TRIALS,
    bins: Sequence[int] = (),
) -> Selection:
    """``reduction`` prunes a model, and ``ground`` holds the states of the result if they are listed.

    Bounds are found only for ``max_loss``, or if ``robust`` is among the families. With ``bins``, the
    numbers of intervals to choose from for a real variable, there are none.
    """
    began, most = time.perf_counter(), max_blocks or (math.inf if ground else DEFAULT_BLOCKS)
    selector = _Selector(reduction, ground, required, most, effort or Effort(), bins)
    stop, search = selector.stop, selector.search
    with stop.within(0.5), progress("choosing the variables"):
        search.run(trials)
    raced = selector.race(search.front(_POINTS))
    best = max(raced, key=lambda trial: trial.earned)
    chosen, stopped_by = next(t for t in raced if not best.beats(t, 0.25)), "blocks"
    seconds = {"partition": time.perf_counter() - began}
    anchor, valued = chosen, selector.value(chosen)
    point = partial(selector.point, anchor=anchor, valued=valued, best=best)
    if max_loss is not None:
        if stop.cause != "interrupt" and (certified := selector.certifying(raced, max_loss)):
            chosen, stopped_by = certified, "loss"
            raced = sorted([chosen, *(t for t in raced if t.blocks != chosen.blocks)], key=lambda t: t.blocks)
        elif enough := [trial for trial in raced if point(trial).measured_loss <= max_loss]:
            chosen, stopped_by = enough[0], "measured"
    earned = valued if chosen is anchor else selector.value(chosen)
    seconds["check"] = time.perf_counter() - began - seconds["partition"]
    weighted = Round(chosen.policy, chosen.value + selector.shift()).row(seconds["partition"], earned)
    rows, skipped = selector.compare_families(chosen.chosen, families, check)
    if "robust" in families:
        with stop.within(0.4):
            for trial in raced:
                if stop.cause == "interrupt" or not selector.bounds(trial.chosen, _EFFORT_FOR_A_POINT):
                    break
    points = {trial: point(trial) for trial in raced}
    if earned:
        points[chosen] = replace(points[chosen], policy_value=earned.mean, policy_stderr=earned.stderr)
    costs = selector.ranking(best, check, chosen, earned)
    return Selection(
        original=reduction.original,
        chosen=points[chosen],
        criterion=selector.names(selector.variables(chosen.chosen)) or "no variable",
        curve=tuple(points.values()),
        ranking=costs,
        families={"weighted": weighted, **rows},
        skipped=skipped,
        optimal=selector.optimal,
        states=ground.mdp.size if ground else None,
        max_loss=max_loss,
        stopped_by="time" if stop.cause and stopped_by == "blocks" else stopped_by,
        seconds=seconds,
        unfinished=tuple(name for name, why in skipped.items() if why == stop.reason),
        ended_by=stop.cause,
    )


class _Selector:
    """Searches among the deciding variables of the pruned model."""

    def __init__(
        self,
        reduction: Reduction,
        ground: Ground | None,
        required: Sequence[Variable],
        most: float,
        effort: Effort,
        bins: Sequence[int],
    ) -> None:
        self._reduction, self._ground, self._most = reduction, ground, most
        self._share = (ground and ground.share) or separate(reduction.model, required)[1]
        self._deciding = self._share.reduction
        self.names, self.stop, model = Names(reduction), Stop(), self._deciding.model
        self._bounds: dict[frozenset[int], Bounds | None] = {}
        self.optimal = ground.optimum.value + ground.exogenous.mean if ground else None
        self._is_binned = bool(bins)
        features = Features.binning(model, {v.name: v for v in model.variables}, *(bins or [0]))
        self._candidates = cast("tuple[Variable, ...]", features.expressions)
        self._sampling = sampling = Sampling(features, effort)
        if not (samples := sampling.draw(sampling.idle())):
            raise InputError("every start state is terminal, so there is nothing to choose")
        first = tuple(map(self._candidates.index, required))
        self.search = Search(sampling, samples, most, first, partial(self._count, ground) if ground else None)
        if (blocks := self.search.attempt(first).blocks) > most:
            raise InputError(
                f"{option('max_blocks')} must be at least {blocks:,} here, "
                f"the number of blocks that {option('keep')} makes"
            )

    def variables(self, chosen: Chosen) -> list[Variable]:
        return list(dict.fromkeys(self._candidates[place] for place in sorted(chosen)))

    def race(self, trials: Sequence[Trial]) -> list[Trial]:
        """On episodes that the search has not seen, or as they were if there is no time for that."""
        with self.stop.within(0.3):
            episodes, returns = _RACES * self._sampling.racers, self._sampling.returns
            return [replace(trial, returns=returns(trial.policy, episodes, stream=1)) for trial in trials]
        return list(trials)

    def value(self, trial: Trial) -> Estimate | None:
        """Computed if that is cheap, and else simulated on episodes that no choice has depended on."""
        policy = trial.policy
        with self.stop.within(0.5):
            own = Evaluation(policy.model, policy).at_start() if self._ground else simulated_value(policy)
            return own and own.plus(self._share.estimate)
        return None

    def shift(self) -> float:
        """What every policy earns from the reward terms that no action affects."""
        with self.stop.within(0.3):
            return self._share.estimate.mean
        return math.nan

    def point(self, trial: Trial, anchor: Trial, valued: Estimate | None, best: Trial) -> Point:
        """A race measures differences well, so each value is that of the ``anchor`` plus a difference."""
        kept = tuple(variable.name for variable in self.names.originals(self.variables(trial.chosen)))
        (loss, error), value, stderr = best.over(trial), None, None
        if valued:
            value, stderr = valued.plus(trial.over(anchor))
            if self.optimal is not None:
                loss, error = gap(value, self.optimal), stderr
        bounds = self._bounds.get(frozenset(trial.chosen)) or ()
        point = Point(kept, trial.blocks, value, stderr, max(loss, 0.0), error, *bounds)
        return replace(point, cuts=trial.policy.features.only(np.argsort(trial.chosen).tolist()).cuts)

    def bounds(self, chosen: Chosen, effort: float) -> Bounds | None:
        """``None`` if they cost too much."""
        if (key := frozenset(chosen)) not in self._bounds:
            found = self._compare(chosen, {"robust": robust}, False, effort)
            self._note_bounds(chosen, found.families if isinstance(found, Result) else {})
        return self._bounds[key]

    def certifying(self, trials: Sequence[Trial], max_loss: float) -> Trial | None:
        """Adds variables until the loss is certified, and then drops those that the proof can do without."""
        search, found = self.search, None

        def suffices(chosen: Chosen) -> bool:
            bounds = self.bounds(chosen, _EFFORT_FOR_A_LOSS)
            return bounds is not None and bounds.loss <= max_loss

        with self.stop.within(0.4), progress("certifying the loss"):
            for chosen in search.growing(trials):
                if suffices(chosen):
                    found = chosen
                if found is not None or self.bounds(chosen, _EFFORT_FOR_A_LOSS) is None:
                    break
            for place in reversed(found or ()):
                fewer = without(found or (), place)
                found = fewer if place not in search.required and suffices(fewer) else found
        with self.stop.within(0.5):
            if found is not None:
                search.improve(search.attempt(found), 2)
        if found is None or not (trial := search.trials.get(frozenset(found))):
            return None
        with self.stop.within(0.8):
            episodes = len(trials[0].returns)
            stream = int(episodes > self._sampling.racers)
            return replace(trial, returns=self._sampling.returns(trial.policy, episodes, stream))
        return None

    def compare_families(
        self, chosen: Chosen, families: Mapping[str, Family], check: bool
    ) -> tuple[Mapping[str, Row | UnlistedRow], dict[str, str]]:
        """The rows of all but ``weighted``, and why the others have none."""
        others = {name: family for name, family in families.items() if name != "weighted"}
        found: Comparison | UnlistedComparison | str | None = None
        with self.stop.within(0.5):
            if others and self.stop.cause != "interrupt":
                found = self._compare(chosen, others, check, _EFFORT_FOR_A_LOSS)
        if not isinstance(found, Result):
            return {}, dict.fromkeys(others, found or self.stop.reason)
        if "robust" in found.families:
            self._note_bounds(chosen, found.families)
        return found.families, dict(found.skipped)

    def ranking(self, best: Trial, check: bool, chosen: Trial, earned: Estimate | None) -> Ranking:
        """Against the optimum if that is cheap, and else against the best policy found."""
        costs = Ranking(skipped=self.stop.reason)
        if self.stop.cause == "interrupt":
            return costs
        with self.stop.within(0.7):
            if self._ground and check:
                costs = ranking(self._ground, self._earned_without(chosen, earned))
            if costs.skipped:
                costs = Ranking.of(self._measured(best))
        if costs.skipped:
            return Ranking(skipped=self.stop.reason)
        known = set(self.names.originals(self._deciding.model.variables))
        pruned = (
            Dropped(v.name, 0.0, "proved") for v in self._reduction.original.variables if v not in known
        )
        return Ranking.of([*pruned, *costs.variables])

    def _earned_without(self, trial: Trial, earned: Estimate | None) -> dict[Variable, float]:
        """The trial's value on the listed states, for each variable that its policy never reads."""
        if not earned or earned.stderr:
            return {}
        model = self._deciding.model
        read = model.applicable.reads.union(self.variables(trial.chosen))
        return {variable: earned.mean - self.shift() for variable in model.variables if variable not in read}

    def _measured(self, best: Trial) -> list[Dropped]:
        """What leaving out a kept variable loses, and what adding another would gain."""
        search, kept = self.search, self.variables(best.chosen)
        screen = search.screen(whole := search.resample(best))
        places = grouped(range(len(self._candidates)), self._candidates.__getitem__)
        gains = {
            variable: max((max(0.0, screen((p,)).gain) * self._sampling.duration, -p) for p in own)
            for variable, own in places.items()
            if variable not in kept
        }
        tested = set(sorted(gains, key=lambda variable: -gains[variable][0])[:_SIMULATED])
        costs = []
        for variable, own in places.items():
            if variable not in gains:
                more, fewer = whole, search.attempt(tuple(p for p in best.chosen if p not in own))
            elif variable in tested:
                more, fewer = search.attempt((*best.chosen, -gains[variable][1])), whole
            else:
                costs.append(Dropped(self.names([variable]), gains[variable][0], "estimated", None))
                continue
            loss, stderr = more.over(fewer)
            costs.append(Dropped(self.names([variable]), max(loss, 0.0), "simulated", stderr, fewer.blocks))
        return costs

    def _compare(
        self, chosen: Chosen, families: Mapping[str, Family], check: bool, effort: float
    ) -> Comparison | UnlistedComparison | str:
        """Or why that cannot be done."""
        kept, model = self.variables(chosen), self._reduction.model
        if self._is_binned:
            return NEEDS_LIST
        if self._ground:
            return compare(self._ground, by_values(kept, {}), families, uniform, requested=True, check=check)
        try:
            return compare_projected(Reduction(model, model), kept, families, check=check, effort=effort)
        except (LimitError, InputError) as obstacle:
            if seconds_left() <= 0:
                raise
            return f"the projection could not be built: {obstacle}"

    def _note_bounds(self, chosen: Chosen, rows: Mapping[str, Row | UnlistedRow]) -> None:
        row, key = rows.get("robust"), frozenset(chosen)
        self._bounds[key] = None
        if row and row.lower is not None and row.upper is not None and row.certified_loss is not None:
            self._bounds[key] = Bounds(row.lower, row.upper, row.certified_loss)

    def _count(self, ground: Ground, chosen: Chosen) -> int:
        return keeping(ground, self.variables(chosen)).size
