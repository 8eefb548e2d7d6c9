"""``solve --method bounds`` from end to end: the most that the time allows, with an answer at any moment."""

from __future__ import annotations

import math
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import reduce
from itertools import takewhile

from factored_abs.errors import LimitError
from factored_abs.limits import limits, seconds_left
from factored_abs.model.mdp import Model
from factored_abs.model.values import Value
from factored_abs.policies.baselines import Random
from factored_abs.policies.policy import Policy
from factored_abs.policies.simulation import Moment
from factored_abs.reductions import pruning
from factored_abs.reductions.reduction import Guarantee, Reduction
from factored_abs.result import Result
from factored_abs.solvers.decomposition.confidence import CONFIDENCE
from factored_abs.solvers.decomposition.extremes import confined, return_range
from factored_abs.solvers.decomposition.racing import Champion, Evidence
from factored_abs.solvers.decomposition.search import Search
from factored_abs.solvers.exact import ExactSolution, solve_exactly

DEFAULT_SECONDS = 30.0

_SURELY_SMALL = 1 << 16
_STATES_IN_A_SECOND = 500_000
"""More than exact solving ever manages."""


@dataclass(frozen=True, eq=False)
class Bounds(Result):
    """The optimal value is at most ``upper``, and ``policy`` earns at least ``lower``.

    >>> import factored_abs as fa
    >>> bounds = fa.solve(fa.load("taxi"), "bounds")
    >>> round(bounds.lower, 2), round(bounds.upper, 2), bounds.confidence
    (7.93, 7.93, 1.0)
    """

    lower: float
    upper: float
    evidence: Evidence
    """For the lower bound. The upper one is always proved."""
    policy: Policy
    policy_name: str
    value: float | None
    """The policy's: exact, or its mean over ``episodes``. None if it could not be estimated."""
    stderr: float | None
    episodes: int
    action: dict[str, Value] | None
    """The action fluents to set at the start, if there is just one start and the policy is not random."""
    run: tuple[Moment, ...]
    is_exact: bool
    clusters: tuple[tuple[str, ...], ...]
    """The variables of the pruned model that each projection behind the upper bound follows."""
    states: int
    """How many the solver stored: of the model if it is exact, and else of those projections."""
    interrupted: bool
    seconds: float

    verb = "bounds"

    @property
    def confidence(self) -> float:
        """The probability that a run of the solver gives a lower bound that holds."""
        return 1.0 if self.evidence is Evidence.PROOF else CONFIDENCE


def solve_with_bounds(model: Model, *, prune: bool = True, exact: bool = True) -> Bounds:
    """The time limit in force is its budget. Unless ``exact``, it never enumerates states."""
    began = time.monotonic()
    seconds = DEFAULT_SECONDS if seconds_left() == math.inf else seconds_left()
    solver = _Solver(model, prune, exact)
    interrupted = False
    try:
        with _at_most(0.97 * seconds):
            solver.run()
    except (KeyboardInterrupt, SystemError) as error:
        # A kernel that is interrupted reports a fault of its own.
        if not any(isinstance(cause, KeyboardInterrupt) for cause in _causes(error)):
            raise
        interrupted = True
    return solver.result(interrupted, time.monotonic() - began)


class _Solver:
    def __init__(self, model: Model, prune: bool, exact: bool) -> None:
        self._model, self._prune, self._exact = model, prune, exact
        self._search: Search | None = None
        self._solved: Champion | None = None
        self._solution: ExactSolution | None = None

    def run(self) -> None:
        """Each stage takes a share of the time that is left."""
        reduction = Reduction(self._model, self._model)
        if self._prune:
            with _at_most(0.35 * seconds_left()):
                reduction = _pruned(self._model)
        small = confined(reduction.model)
        sizes = (len(small.values_of(variable) or range(_SURELY_SMALL + 1)) for variable in small.variables)
        is_small = math.prod(sizes) <= _SURELY_SMALL
        if is_small and self._solve_exactly(0.6):
            return
        search = self._search = Search(reduction)
        search.try_baselines(0.02 * seconds_left())
        with _at_most(0.7 * seconds_left()):
            search.improve(0.05 * seconds_left())
        if not is_small and self._solve_exactly(0.35):
            return
        for share in (0.2, 0.85):
            with _at_most(0.93 * seconds_left()):
                search.improve(share * seconds_left())
        search.contest.confirm(seconds_left())

    def _solve_exactly(self, share: float) -> bool:
        if self._exact:
            seconds = share * seconds_left()
            with _at_most(seconds):
                solution = solve_exactly(
                    self._model, prune=self._prune, most_states=seconds * _STATES_IN_A_SECOND
                )
                value, lower = solution.value, solution.value - solution.error
                self._solved = Champion(
                    solution.policy,
                    "optimal",
                    lower,
                    Evidence.PROOF,
                    value,
                    0.0,
                    0,
                    solution.action,
                    solution.run,
                )
                self._solution = solution
        return self._solution is not None

    def result(self, interrupted: bool, seconds: float) -> Bounds:
        search, solution = self._search, self._solution
        best = self._solved or (search.contest.champion if search else None)
        clusters: tuple[tuple[str, ...], ...] = ()
        if solution:
            upper, states = solution.value + solution.error, solution.states
        elif search:
            upper, states = search.upper, search.entries
            clusters = tuple(tuple(v.name for v in sorted(c.members)) for c in search.clusters if c.members)
        else:
            upper, states = return_range(self._model)[1], 0
        best = best or Champion(Random(self._model), "random", return_range(self._model)[0])
        return Bounds(
            lower=min(best.lower, upper),
            upper=float(upper),
            evidence=best.evidence,
            policy=best.policy,
            policy_name=best.name,
            value=best.value,
            stderr=best.stderr,
            episodes=best.episodes,
            action=best.action,
            run=best.run,
            is_exact=solution is not None,
            clusters=clusters,
            states=states,
            interrupted=interrupted,
            seconds=seconds,
        )


def _pruned(model: Model) -> Reduction:
    """Short of resetting dead variables, which saves states but makes each variable read many others."""
    steps = pruning.prune(model, Guarantee.OPTIMAL).steps
    early = takewhile(lambda step: step.analysis is not pruning.Analysis.LIVENESS, steps)
    return reduce(Reduction.then, (step.reduction for step in early))


@contextmanager
def _at_most(seconds: float) -> Iterator[None]:
    """A stage that runs out of time or memory just ends."""
    with suppress(LimitError), limits(seconds=seconds):
        yield


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    while error:
        yield error
        error = error.__cause__
