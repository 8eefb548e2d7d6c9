"""What all ways to run families share: their budgets, why some give no row, and ending early."""

from __future__ import annotations

import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from factored_abs.abstraction.budget import BY_DEFAULT, ON_REQUEST, SkippedError, TooCostlyError, allowance
from factored_abs.budget import Budget
from factored_abs.errors import LimitError
from factored_abs.limits import is_interrupt, limits, seconds_left
from factored_abs.options import option
from factored_abs.result import Result

if TYPE_CHECKING:
    from factored_abs.abstraction.row import Row
    from factored_abs.abstraction.unlisted import UnlistedRow

_Row = TypeVar("_Row")


@dataclass(frozen=True, eq=False, kw_only=True)
class FamilyResults(Result):
    """What every result of ``abstract`` has: a row for each family that ran on its blocks."""

    criterion: str
    """What defines the blocks. For kept variables, it is a text that ``keep`` takes."""
    families: Mapping[str, Row | UnlistedRow]
    skipped: Mapping[str, str]
    """Why each of the other families has no row."""
    seconds: Mapping[str, float]
    """For what no one family is charged with: ``partition``, and ``check`` for the ground values."""
    task: str | None = None
    unfinished: tuple[str, ...] = ()
    """The skipped families that the time limit or Ctrl-C stopped."""
    ended_by: str | None = None
    """``time`` or ``interrupt``, if the work ended early. The checks may then be missing."""
    levels: int | None = None
    """How many values of each real action were tried."""


@dataclass
class Stop:
    """``time`` or ``interrupt``, once either has cut some work short."""

    cause: str | None = None

    @contextmanager
    def within(self, share: float) -> Iterator[None]:
        """The work inside ends quietly at Ctrl-C, or once it has taken this share of the time left."""
        with limits(seconds=share * seconds_left()), self.quietly():
            yield

    @contextmanager
    def quietly(self) -> Iterator[None]:
        """The work inside ends quietly at Ctrl-C or the time limit, if that ``may_end``."""
        try:
            yield
        except (LimitError, KeyboardInterrupt, SystemError) as error:
            cause = "interrupt" if is_interrupt(error) else "time" if seconds_left() <= 0 else None
            if not (cause and self.may_end):
                raise
            self.cause = cause if self.cause != "interrupt" else self.cause

    @property
    def may_end(self) -> bool:
        return True

    @property
    def reason(self) -> str:
        """Why some work has no result."""
        cause = "it was interrupted" if self.cause == "interrupt" else "the time limit was reached"
        return f"{cause} before it finished"


class FamilyRuns(Stop, Generic[_Row]):
    """The rows so far. A family may spend ``effort``, which by default is more if it was ``requested``."""

    def __init__(self, wanted: Iterable[str], requested: bool, effort: float | None = None) -> None:
        super().__init__()
        self.wanted, self._requested = list(wanted), requested
        self._effort = effort or (ON_REQUEST if requested else BY_DEFAULT)
        self.rows: dict[str, _Row] = {}
        self.reasons: dict[str, str] = {}
        self._seconds = {"partition": 0.0, "check": 0.0}

    @property
    def may_end(self) -> bool:
        """With no row there is nothing to report."""
        return bool(self.rows)

    @contextmanager
    def timing(self, part: str) -> Iterator[None]:
        began = time.perf_counter()
        yield
        self._seconds[part] += time.perf_counter() - began

    @contextmanager
    def attempt(self, name: str) -> Iterator[Budget]:
        """Gives the family's budget. If it does not apply or is too costly, the reason is noted."""
        try:
            yield allowance(self._effort)
        except TooCostlyError as need:
            advice = f"; `{option('families', name)}` allows {ON_REQUEST / BY_DEFAULT:g} times the work"
            self.reasons[name] = f"too costly: it needs {need}{'' if self._requested else advice}"
        except (SkippedError, LimitError) as obstacle:
            if isinstance(obstacle, LimitError) and seconds_left() <= 0:
                raise
            self.reasons[name] = str(obstacle)

    def fields(self) -> dict[str, Any]:
        """Those of a ``FamilyResults``."""
        missing = [name for name in self.wanted if name not in self.rows]
        return {
            "families": {name: self.rows[name] for name in self.wanted if name in self.rows},
            "skipped": {name: self.reasons.get(name, self.reason) for name in missing},
            "unfinished": tuple(name for name in missing if name not in self.reasons),
            "seconds": self._seconds,
            "ended_by": self.cause,
        }
