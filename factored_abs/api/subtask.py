"""``factored_abs.subtask``."""

from __future__ import annotations

from factored_abs.api.given import ModelLike, as_model
from factored_abs.hierarchy.subtask import subtask_model
from factored_abs.model.mdp import Model


def subtask(problem: ModelLike, task: str) -> Model:
    """A task of the hierarchy whose children are actions, as a model that every verb takes.

    It has only those actions, ends where the task does, and is paid the task's pseudo-reward. A policy
    that is found for it acts in the problem, and is finished where the task ends.

    >>> import factored_abs as fa
    >>> navigate = fa.subtask(fa.load("taxi"), "navigate(@red)")
    >>> fa.solve(navigate).policy.action({"taxi-y": "y1", "taxi-x": "x0"})
    {'north': True}
    """
    return subtask_model(as_model(problem), task)
