"""One statement about one condition.

The bindings of a task, and the children that one ``*`` stands for, mostly fare alike. The first with each
outcome is explained, and speaks for the others.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

from factored_abs.errors import Position
from factored_abs.hierarchy.conditions.tables import Condition
from factored_abs.model.values import Value


@dataclass(frozen=True)
class Reason:
    condition: Condition
    subject: str
    """A task, or a table such as ``C(root, get)``."""
    holds: bool | None
    """Whether the condition removes anything here. ``None`` if neither that nor the opposite is proved."""
    text: str
    """Whole sentences, with the model's words between backticks."""
    position: Position | None = None
    witness: tuple[Mapping[str, Value], ...] = ()
    """The states that the text speaks of."""
    variable: str | None = None
    """The variable that has to be kept, if this is about one."""
    routine: bool = False
    """Whether it says only what a reader expects, so that a short report can leave it out."""
    alike: int = 0
    """How many more ground tasks, tables or variables fare the same."""
