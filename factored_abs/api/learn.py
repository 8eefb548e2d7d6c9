"""``factored_abs.learn``."""

from __future__ import annotations

from collections.abc import Iterable

from factored_abs.api.given import ModelLike, as_model
from factored_abs.errors import InputError
from factored_abs.hierarchy.conditions.prover import Prover
from factored_abs.hierarchy.conditions.tables import parse_conditions
from factored_abs.hierarchy.learning import schedules
from factored_abs.hierarchy.learning.experiment import Learning, compare
from factored_abs.hierarchy.learning.schedules import LEARNERS, Tuning
from factored_abs.model.finite import require_finite
from factored_abs.words import comma_separated

_MOST_STEPS = 10**15


def learn(
    problem: ModelLike,
    *,
    steps: int = 100_000,
    runs: int = 10,
    seed: int = 0,
    conditions: str | Iterable[str] | None = None,
    learners: str | Iterable[str] = LEARNERS,
    rate: Tuning = schedules.RATE,
    temperature: float = schedules.TEMPERATURE,
    cooling: Tuning = schedules.COOLING,
) -> Learning:
    """Run flat Q-learning, and MAXQ-Q without and with the abstractions, for some steps each.

    Exploration is Boltzmann's. A task's temperature is multiplied by ``cooling`` whenever it ends.
    ``rate`` may be given by learner, and ``cooling`` by learner or as ``{"maxq.navigate": 0.99}``.

    >>> import factored_abs as fa
    >>> curves = fa.learn(fa.load("taxi"), steps=30_000, runs=2).curves
    >>> curves["abstracted"].final > 7 > curves["maxq"].final
    True
    """
    if not (1 <= steps <= _MOST_STEPS and runs >= 1 and seed >= 0):
        raise InputError("the steps must be from 1 to 10^15, the runs at least 1, and the seed at least 0")
    names = comma_separated(learners)
    for name in names or [""]:
        schedules.require_known(name, LEARNERS, "learner")
    require_finite(model := as_model(problem))
    chosen, prover = parse_conditions(conditions), Prover(model)
    tasks = list(dict.fromkeys(task.declaration.name for task in prover.graph.tasks))
    tuned = schedules.schedules(tasks, rate, temperature, cooling)
    return compare(prover, tuned, names, chosen, steps=int(steps), runs=runs, seed=seed)
