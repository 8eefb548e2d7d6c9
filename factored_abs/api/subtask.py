"""``factored_abs.subtask``."""

from __future__ import annotations

from factored_abs.api.given import ModelLike, as_model
from factored_abs.hierarchy.subtask import subtask_model
from factored_abs.model.mdp import Model


def subtask(problem: ModelLike, task: str) -> Model:
    """A task of the hierarchy as a model that every verb takes.

    Its actions are the task's children, it ends where the task does, and is paid the task's pseudo-reward.
    A child that is a task runs its recursively optimal policy to its end. A policy that is found for the
    model acts in the problem, and is finished where the task ends.

    >>> import factored_abs as fa
    >>> navigate = fa.subtask(fa.load("taxi"), "navigate(@red)")
    >>> fa.solve(navigate).policy.action({"taxi-y": "y1", "taxi-x": "x0"})
    {'north': True}
    """
    return subtask_model(as_model(problem), task)
