"""Limits on time and memory, and progress, for whatever runs inside ``with limits(...)``.

Long loops call ``checkpoint`` or advance a ``progress``; code about to allocate much calls ``reserve``.
Kernels run in short slices, so that those calls, and Ctrl-C, get their turn.
"""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

from factored_abs.errors import LimitError
from factored_abs.options import option

Advance = Callable[[float], None]
"""Reports how much more of a piece of work is done."""
Display = Callable[[str, float | None], AbstractContextManager[Advance]]
"""Shows a piece of work, given its description and its total if that is known."""

_SAFE_SHARE = 0.6
_CONTAINER_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")
_SECONDS_BETWEEN_MEMORY_CHECKS = 0.05


class _Clock:
    """The seconds that limits count. It stands still while kernels compile, which only a first run does."""

    def __init__(self) -> None:
        self._pauses = 0
        # How far it is behind, and where it stands still: one pair, since other threads read it.
        self._state = (0.0, float("inf"))

    def now(self) -> float:
        behind, stopped_at = self._state
        return min(time.monotonic() - behind, stopped_at)

    def pause(self) -> None:
        """Pauses may nest."""
        self._pauses += 1
        self._state = (self._state[0], self.now())

    def resume(self) -> None:
        self._pauses -= 1
        if not self._pauses:
            self._state = (time.monotonic() - self.now(), float("inf"))


clock = _Clock()


@dataclass
class _Budget:
    seconds: float | None = None
    deadline: float = float("inf")
    memory: int | None = None
    display: Display = lambda description, total: nullcontext(lambda amount: None)
    memory_checked: float = 0.0


_budget: ContextVar[_Budget] = ContextVar("budget", default=_Budget())  # noqa: B039


@contextmanager
def limits(
    *, seconds: float | None = None, memory: int | None = None, display: Display | None = None
) -> Iterator[None]:
    """Raise ``LimitError`` from the work inside once it takes too many seconds or bytes.

    Memory is that of the whole process, and defaults to 60% of the machine's.

    >>> with limits(seconds=60, memory=2 << 30):
    ...     checkpoint()
    """
    outer = _budget.get()
    now = clock.now()
    inner = replace(outer, memory=memory or outer.memory, display=display or outer.display)
    inner.memory_checked = now
    if seconds is not None and now + seconds < outer.deadline:
        inner.seconds, inner.deadline = seconds, now + seconds
    token = _budget.set(inner)
    try:
        yield
    finally:
        _budget.reset(token)


def seconds_left() -> float:
    return _budget.get().deadline - clock.now()


def memory_limit() -> int:
    return _budget.get().memory or int(_machine_memory() * _SAFE_SHARE)


def memory_left() -> int:
    import psutil

    return memory_limit() - psutil.Process().memory_info().rss


def checkpoint(doing: str = "working") -> None:
    """Stop if a limit has been passed. Cheap enough for a loop in Python."""
    budget, now = _budget.get(), clock.now()
    if now > budget.deadline:
        raise LimitError(
            f"the time limit of {budget.seconds:g} s was reached while {doing}; raise {option('time_limit')}"
        )
    if now > budget.memory_checked + _SECONDS_BETWEEN_MEMORY_CHECKS:
        budget.memory_checked = now
        reserve(0, doing)


def reserve(size: float, doing: str) -> None:
    """Stop now if ``size`` more bytes would pass the memory limit."""
    left = memory_left()
    if size > left:
        limit = memory_limit()
        raise LimitError(
            f"the memory limit of {format_bytes(limit)} is too low for {doing}, which takes at least "
            f"{format_bytes(limit - left + size)}; raise {option('memory_limit')} or use a smaller instance"
        )


@contextmanager
def progress(doing: str, total: float | None = None) -> Iterator[Advance]:
    """Announce a long piece of work. Each advance is also a checkpoint."""
    with _budget.get().display(doing, total) as show:

        def advance(amount: float) -> None:
            show(amount)
            checkpoint(doing)

        yield advance


def format_bytes(size: float) -> str:
    """
    >>> format_bytes(3 << 29)
    '1.5 GiB'
    """
    for unit in ("B", "KiB", "MiB", "GiB", "TiB", "PiB"):
        if size < 1024:
            return f"{size:.4g} {unit}"
        size /= 1024
    return f"{size:.4g} EiB"


@cache
def _machine_memory() -> int:
    import psutil

    texts = [path.read_text().strip() for path in map(Path, _CONTAINER_LIMITS) if path.exists()]
    return min([psutil.virtual_memory().total, *(int(text) for text in texts if text.isdigit())])
