"""One run: a process that prints a JSON object. Its outcome is a row, unless it is stopped from outside."""

from __future__ import annotations

import json
import math
import os
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import psutil

Row = dict[str, Any]

_STATUSES = {0: "ok", 2: "error", 3: "limit"}
_POLL_SECONDS = 0.02


@dataclass(frozen=True)
class Run:
    identity: str
    """Equal for two runs only if either can stand for the other."""
    labels: Mapping[str, Any]
    """The columns that say which run this is."""
    command: tuple[str, ...]
    """The arguments of Python: the interpreter is that of whichever machine performs the run."""
    seconds: float = math.inf
    memory: float = math.inf
    """Past either of these the process is killed. A command that keeps its own limits needs neither."""
    folder: str = field(default_factory=os.getcwd)


def perform(run: Run, stopped: Callable[[], bool] = lambda: False) -> Row | None:
    """The row has what the process prints, and its status, wall time and sampled peak memory.

    A run that is ``stopped``, or gets SIGTERM as at the end of a Slurm job, has no row.
    """
    with tempfile.TemporaryFile() as output, tempfile.TemporaryFile() as errors:
        began = time.monotonic()
        # In a session of its own, Ctrl-C reaches only the sweep, which must not record the run as failed.
        with subprocess.Popen(
            [sys.executable, *run.command],
            stdin=subprocess.PIPE,  # It closes when this process dies, which ``cli.swept`` watches for.
            stdout=output,
            stderr=errors,
            cwd=run.folder,
            start_new_session=True,
        ) as process:
            peak, killed_for = _watch(process, run, began, stopped)
        if process.returncode == -signal.SIGTERM or (process.returncode and stopped()):
            return None
        row = {"status": "limit" if killed_for else _STATUSES.get(process.returncode, "crash")}
        output.seek(0)
        errors.seek(0)
        printed, complaints = (stream.read().decode(errors="replace") for stream in (output, errors))
    measures = {"wall_seconds": round(time.monotonic() - began, 3), "peak_bytes": peak}
    if row["status"] == "ok":
        with suppress(ValueError):
            return {**run.labels, **row, **json.loads(printed[printed.index("{") :]), **measures}
        row["status"] = "crash"
    return {
        **run.labels,
        **row,
        "message": killed_for or _complaint(complaints, process.returncode),
        **measures,
    }


def _watch(
    process: subprocess.Popen[bytes], run: Run, began: float, stopped: Callable[[], bool]
) -> tuple[int, str]:
    """Wait for the end. Returns the peak memory, and why the process was killed if it was."""
    peak, watched = 0, psutil.Process(process.pid)
    while process.poll() is None:
        with suppress(psutil.Error):
            peak = max(peak, watched.memory_info().rss)
        late = time.monotonic() - began > run.seconds
        if late or peak > run.memory or stopped():
            process.kill()
            return peak, f"the {'time' if late else 'memory'} limit was reached"
        time.sleep(_POLL_SECONDS)
    return peak, ""


def _complaint(errors: str, status: int) -> str:
    lines = errors.strip().splitlines() or [f"the process ended with status {status}"]
    return next((line for line in lines if "error:" in line.lower()), lines[-1])
