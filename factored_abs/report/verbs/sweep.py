"""The report of ``sweep``: how the runs ended. The rows themselves are in its table."""

from __future__ import annotations

from collections import Counter
from typing import TYPE_CHECKING, Any

from factored_abs.report.document import Document, Table, code
from factored_abs.report.numbers import count, number

if TYPE_CHECKING:
    from factored_abs.sweeping.schedule import Sweep


def document(sweep: Sweep) -> Document:
    endings = ", ".join(f"{number(runs)} {status}" for status, runs in _statuses(sweep).items())
    resumed = f" {number(sweep.resumed)} had been done before." if sweep.resumed else ""
    failures = [
        [code(row["model"]), row["status"], code(row["message"])] for row in sweep.rows if "message" in row
    ]
    return Document(
        "Sweep",
        f"{code(sweep.path)} holds {count(len(sweep.rows), 'run')}: {endings}.{resumed}",
        [Table(["model", "status", "message"], failures)] if failures else [],
    )


def as_json(sweep: Sweep) -> dict[str, Any]:
    return {
        "table": str(sweep.path),
        "runs": len(sweep.rows),
        "resumed": sweep.resumed,
        "statuses": _statuses(sweep),
    }


def _statuses(sweep: Sweep) -> Counter[str]:
    return Counter(row["status"] for row in sweep.rows)
