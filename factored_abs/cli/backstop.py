"""A thread that ends the process if the work overruns a limit, or does not respond to Ctrl-C.

The work stops itself at its checkpoints, and may then still return its best so far. Inside a long call
of a library it reaches no checkpoint, and Python delivers no signal. This thread covers that time.
"""

from __future__ import annotations

import contextvars
import math
import os
import select
import signal
import socket
import sys
import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from types import FrameType
from typing import NoReturn

import click

from factored_abs.cli import status
from factored_abs.cli.progress import ProgressBars
from factored_abs.limits import format_bytes, memory_left, memory_limit, seconds_left

_TICK_SECONDS = 0.1
_SECONDS_TO_RESPOND = 0.5
_GRACE_SECONDS = 1.5
_GRACE_SHARE = 0.05
"""How far past a limit the work may go, so that it can stop by itself first."""


class Backstop:
    """Watches the limits that are in force where it is entered, and keeps the progress bars moving."""

    def __init__(self, bars: ProgressBars, seconds: float | None, outputs: Sequence[Path]) -> None:
        self._bars, self._seconds, self._outputs = bars, seconds or 0, outputs
        self._context = click.get_current_context()
        self._signals, self._signaller = socket.socketpair()
        self._handled = threading.Event()
        self._thread = threading.Thread(
            target=contextvars.copy_context().run, args=[self._watch], daemon=True
        )

    def __enter__(self) -> None:
        self._signaller.setblocking(False)
        signal.set_wakeup_fd(self._signaller.fileno())  # Written to at once, whatever the main thread does.
        if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
            signal.signal(signal.SIGINT, self._interrupt)
        sys.unraisablehook = self._swallowed
        self._thread.start()

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        signal.set_wakeup_fd(-1)
        sys.unraisablehook = sys.__unraisablehook__
        self._signaller.close()
        self._thread.join()
        self._signals.close()
        self._bars.close()
        if self._handled.is_set() and isinstance(error, Exception):
            raise KeyboardInterrupt  # Compiled code reports an interrupt as a fault of its own.

    def _interrupt(self, number: int, frame: FrameType | None) -> NoReturn:
        self._handled.set()
        raise KeyboardInterrupt

    def _swallowed(self, fault: sys.UnraisableHookArgs) -> None:
        """An interrupt that lands in a finaliser, or in a callback from C, never reaches the work."""
        if fault.exc_type is KeyboardInterrupt:
            self._handled.clear()
        else:
            sys.__unraisablehook__(fault)

    def _watch(self) -> None:
        interrupted = math.inf
        while True:
            if select.select([self._signals], [], [], _TICK_SECONDS)[0]:
                if not (received := self._signals.recv(64)):
                    return
                if signal.SIGINT in received:
                    interrupted = min(interrupted, time.monotonic())
            if time.monotonic() > interrupted + _SECONDS_TO_RESPOND and not self._handled.is_set():
                self._end(status.INTERRUPTED, "interrupted")
            if -seconds_left() > _GRACE_SECONDS + _GRACE_SHARE * self._seconds:
                self._passed("time", f"{self._seconds:g} s")
            if -memory_left() > _GRACE_SHARE * memory_limit():
                self._passed("memory", format_bytes(memory_limit()))
            self._bars.refresh()

    def _passed(self, resource: str, limit: str) -> NoReturn:
        fault = f"the {resource} limit of {limit} was reached while {self._bars.doing}"
        advice = f"raise --{resource}-limit or use a smaller instance"
        self._end(status.LIMIT, status.limit_message(self._context, f"{fault}; {advice}"))

    def _end(self, exit_status: int, message: str) -> NoReturn:
        for path in self._outputs:  # ``files.replacing`` gets no chance to delete its scratch files.
            for scratch in path.resolve().parent.glob(f".*.{os.getpid()}.part"):
                with suppress(OSError):
                    scratch.unlink()
        self._bars.close()
        os.write(2, f"{message}\n".encode(errors="replace"))
        os._exit(exit_status)
