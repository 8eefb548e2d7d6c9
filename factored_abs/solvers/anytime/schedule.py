"""Shares a budget of time among the kinds of policy and the two bounds."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial

from factored_abs.limits import at_most, clock, seconds_left
from factored_abs.model import build
from factored_abs.model.mdp import Model
from factored_abs.model.static.concurrency import most_joint_actions
from factored_abs.policies.baselines import Noop, Random
from factored_abs.policies.greedy import GreedyPolicy
from factored_abs.policies.policy import Policy
from factored_abs.reductions.reduction import Reduction
from factored_abs.solvers.anytime.fitting import fit
from factored_abs.solvers.anytime.ladder import Ladder
from factored_abs.solvers.anytime.racing import PolicyRace
from factored_abs.solvers.anytime.shaping import shaped
from factored_abs.solvers.anytime.tuning import PolicyTuner
from factored_abs.solvers.decomposition.lookahead import Lookahead
from factored_abs.solvers.decomposition.upper import DualEffort, UpperBound
from factored_abs.solvers.search.contender import Contender

_MANY_ACTIONS = 1 << 14


@dataclass(frozen=True)
class Effort:
    """Where each part of the work stops, however much time is left."""

    dual: DualEffort = field(default_factory=DualEffort)
    fits: Sequence[int] = (64, 64, 128, 128, 256, 256, 512, 512, 1024)
    """The new episodes for each fit of a round."""
    episodes: int = 1 << 20
    """That value the incumbent."""
    search: float = math.inf
    """The work of one run of heuristic search. With 0 there is none."""
    rungs: int = 12
    """How many mean-field lookaheads and value networks enter the race."""


class AnytimeSearch:
    """``upper`` and the race's incumbent are valid at every moment, in the original of the reduction.

    Each stage has a share of the seconds that were left at the start, and is stopped at some times that.
    """

    def __init__(self, reduction: Reduction, race: PolicyRace, effort: Effort, prune: bool = True) -> None:
        self._reduction, self._written, self._effort = reduction, reduction.original, effort
        self._seconds, self._race, self.bound = seconds_left(), race, UpperBound(reduction.model)
        steps = self.bound.steps
        self._climbs: dict[Ladder, Callable[[float], None]] = {}
        self._add_ladder()
        self._tuner = PolicyTuner(self._written, steps, generations=effort.episodes // 1024)
        self.contender = Contender(reduction, steps, prune)
        self._lookahead: Lookahead | None = None
        self._leader: Callable[[float], object] | None = None
        """The stage that found the incumbent."""

    @property
    def upper(self) -> float:
        return min(self.bound.value, self.contender.upper)

    def run(self, solve_exactly: Callable[[float], bool]) -> None:
        """Each kind of policy gets a short turn, the leader a longer one, and the two bounds the rest.

        It ends early if the contender finds the optimum, or ``solve_exactly`` does in the seconds given.
        """
        self._stage(self._tune, 0.06, overrun=5)
        self._stage(self._survey, 0.03, overrun=7)
        self._stage(self._fit, 0.04)
        self._stage(partial(self._search, is_last=False), 0.1, overrun=2.5)
        contender = self.contender
        is_tighter = contender.upper < self.bound.value
        is_ahead = contender.is_promising or is_tighter
        may_list = not (is_ahead and contender.rules_out_listing)
        if contender.solution or (may_list and solve_exactly(min(0.15 * self._seconds, seconds_left()))):
            return
        self._stage(self._shape, 0.02)
        plain, *others = self._climbs.values()
        for climb in others:  # Before the search, which may take long.
            self._stage(climb, 0.12)
        if is_ahead:
            # Where the survey's bound is the tighter one, the time is better spent on refining that.
            share = 0.15 if not is_tighter else 0.35 if contender.has_led else 0.25
            self._stage(partial(self._search, is_last=True), 0.5 if contender.is_closing else share)
            if contender.solution:
                return
        self._stage(plain, 0.12)
        self._second_turns()
        self._narrow()

    def _second_turns(self) -> None:
        leader = self._leader
        for ladder, climb in reversed(self._climbs.items()):
            if climb == self._leader or ladder.is_promising:
                self._stage(climb, 0.22, overrun=1.5)
        for improve, share in ((self._tune, 0.15), (self._fit, 0.08)):
            if improve in (leader, self._leader):
                self._stage(improve, share, overrun=1.5)
            else:
                self._stage(improve, share / 3)

    def _stage(self, work: Callable[[float], object], share: float, overrun: float = 3) -> None:
        """It never takes the last tenth of the time, in which the incumbent is valued."""
        before, spare = self._race.incumbent, seconds_left() - 0.1 * self._seconds
        seconds = min(share * self._seconds, 0.8 * spare)
        if seconds > 0:
            with at_most(min(overrun * seconds, spare)):
                work(seconds)
        if (now := self._race.incumbent) and not (before and before.policy is now.policy):
            self._leader = work

    def _tune(self, seconds: float) -> None:
        self._tuner.improve(self._race, seconds)

    def _add_ladder(self, model: Model | None = None) -> None:
        effort = self._effort
        ladder = Ladder(self._reduction, self.bound.steps, effort.rungs, effort.episodes // 16, model)
        self._climbs[ladder] = partial(ladder.climb, self._race)

    def _shape(self, _: float) -> None:
        """If the incumbent seldom reaches some goals, also climb with a reward for coming near them."""
        best = self._race.incumbent
        if best and (model := shaped(self._reduction, best.policy, self.bound.steps)):
            self._add_ladder(model)

    def _survey(self, seconds: float) -> None:
        found = self.bound.survey(seconds, self._effort.dual)
        self._lookahead = Lookahead(self._reduction, found.relaxation, found.projections, self.bound.steps)
        self._race.challenge(
            self._lookahead.greedy(found.values), "greedy on the bound's values", seconds / 6
        )

    def _fit(self, seconds: float) -> None:
        if self._lookahead:
            fit(self._lookahead, self._race, self._effort.fits, clock.now() + seconds)

    def _search(self, seconds: float, is_last: bool) -> None:
        if self._effort.search:
            self.contender.run(self._race, seconds, self._effort.search, is_last)

    def _narrow(self) -> None:
        """The two bounds share the time as they share the gap. The upper one is slower to move."""
        with at_most(seconds_left()):
            self._race.confirm(0.15 * seconds_left())
        best, below, above = self._race.incumbent, 0.0, math.inf
        if best and best.value is not None and math.isfinite(best.lower):
            below, above = best.value - best.lower, max(self.upper - best.value, 0) / 2
        for_upper = min(max(above / (above + below), 0.3), 0.9) if below > 0 and above < math.inf else 0.9
        if self._lookahead or below <= 0.1 * above:  # Where the survey ran out of time, this may too.
            with at_most(min(1.2 * for_upper, 0.97) * seconds_left()):
                self.bound.refine(for_upper * seconds_left(), self._effort.dual)
        self._race.confirm(seconds_left())


def try_baselines(race: PolicyRace, model: Model, seconds: float) -> None:
    is_slow = most_joint_actions(model) > _MANY_ACTIONS

    def enter(policy: Policy, name: str, is_slow: bool) -> None:
        with at_most((4 if race.incumbent else 15) * seconds if is_slow else math.inf):
            race.challenge(policy, name, seconds)

    if is_always_legal := model.taking({})(model.applicable) is build.TRUE:
        enter(Noop(model), "no-op", is_slow=False)
    enter(Random(model), "random", is_slow)
    if not is_always_legal:  # No simulation can show that no-op is legal in every reachable state.
        enter(GreedyPolicy.idle(model), "no-op where legal", is_slow)
