"""Performs the runs that a table lacks, on this machine or on a Dask cluster."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from queue import SimpleQueue

from factored_abs.errors import InputError
from factored_abs.limits import progress
from factored_abs.options import option
from factored_abs.result import Result
from factored_abs.sweeping.run import Row, Run, perform
from factored_abs.sweeping.table import SweepTable

_SECONDS_TO_CONNECT = 10
_Submit = Callable[[Run], Future[Row]]


@dataclass(frozen=True)
class Sweep(Result):
    """A row for each run, in the order asked for. ``resumed`` of them were in the table already."""

    path: Path
    rows: Sequence[Row]
    resumed: int

    verb = "sweep"


def complete(path: Path, runs: Sequence[Run], *, jobs: int = 1, scheduler: str | None = None) -> Sweep:
    """The table is written again, atomically, as soon as any run ends."""
    table = SweepTable(path)
    wanted = {run.identity: run for run in runs}
    missing = [run for run in wanted.values() if run.identity not in table.rows]
    ended: SimpleQueue[Future[Row]] = SimpleQueue()
    with (
        _cluster(scheduler) if scheduler else _here(jobs) as submit,
        progress("sweeping", len(missing)) as advance,
    ):
        pending = {submit(run): run for run in missing}
        for future in pending:
            future.add_done_callback(ended.put)
        while pending:
            for future in [ended.get(), *(ended.get() for _ in range(ended.qsize()))]:
                run = pending.pop(future)
                if fault := future.exception():
                    table.add(run.identity, {**run.labels, "status": "crash", "message": repr(fault)})
                else:
                    table.add(run.identity, future.result())
                advance(1)
            table.write()
    rows = {identity: table.rows.pop(identity) for identity in wanted}
    table.rows |= rows
    table.write()
    return Sweep(path, list(rows.values()), len(wanted) - len(missing))


@contextmanager
def _here(jobs: int) -> Iterator[_Submit]:
    stop, threads = threading.Event(), ThreadPoolExecutor(jobs)
    try:
        yield lambda run: threads.submit(perform, run, stop)
    finally:
        threads.shutdown(wait=False, cancel_futures=True)
        stop.set()
        threads.shutdown()


@contextmanager
def _cluster(address: str) -> Iterator[_Submit]:
    try:
        from distributed import Client
    except ImportError as error:
        raise InputError(
            f"{option('scheduler')} needs Dask; install it with: pip install 'dask[distributed]'"
        ) from error
    try:
        client = Client(address, timeout=_SECONDS_TO_CONNECT, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(f"cannot reach a Dask scheduler at {address}: {error}") from error
    with client:
        executor = client.get_executor(pure=False)
        yield lambda run: executor.submit(perform, run)
