"""``factored_abs.maxq``."""

from __future__ import annotations

from collections.abc import Iterable

from factored_abs.api.given import ModelLike, as_model
from factored_abs.hierarchy.conditions.findings import MaxqReport, findings
from factored_abs.hierarchy.conditions.prover import Prover
from factored_abs.hierarchy.conditions.tables import parse_conditions
from factored_abs.hierarchy.pruned import pruned_first, unpruned


def maxq(problem: ModelLike, conditions: str | Iterable[str] | None = None) -> MaxqReport:
    """Prove what each task of the problem's hierarchy may ignore, and count the entries that are left.

    ``conditions`` names some of ``subtask``, ``leaf``, ``result``, ``termination`` and ``shielding``, or is
    ``"none"``. The default is all five. Unless there is none, the model is pruned first. No state is
    listed, so the model may be astronomically large.

    >>> import factored_abs as fa
    >>> report = fa.maxq(fa.load("taxi"))
    >>> report.flat, report.maxq, report.abstracted
    (3000, 14000, 513)
    >>> {task.name: task.relevant for task in report.tasks}["navigate"]
    ('taxi-y', 'taxi-x')
    """
    chosen, model = parse_conditions(conditions), as_model(problem)
    return findings(Prover(pruned_first(model) if chosen else unpruned(model)), chosen)
