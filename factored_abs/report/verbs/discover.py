"""The report of ``discover``."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from factored_abs.files import write_text
from factored_abs.hierarchy.discovery.candidates import Candidate
from factored_abs.hierarchy.discovery.search import Discovery
from factored_abs.report import document as doc
from factored_abs.report.document import code
from factored_abs.report.numbers import count, number
from factored_abs.report.output import Writer
from factored_abs.report.verbs import maxq

FORMATS: dict[str, Writer] = {
    **maxq.FORMATS,
    ".rddl": lambda discovery, path: write_text(path, discovery.text),
}


def document(discovery: Discovery) -> doc.Document:
    title, report = f"A hierarchy for {code(discovery.problem.domain)}", discovery.report
    if report is None:
        return doc.Document(
            title, f"No useful hierarchy was found: {discovery.reason}.", [*_candidates(discovery)]
        )
    flat = discovery.flat_table
    assert flat is not None
    answer = (
        f"The proposed hierarchy has {count(len(report.tasks), 'task')} and stores "
        f"{count(report.abstracted, 'entry', 'entries')}, where a flat Q-table needs "
        f"{'at most ' * (not flat.is_exact)}{number(flat.entries)} after pruning. {_loss(discovery)}"
    )
    if len(report.tasks) == 1:
        answer += " No hierarchy with subtasks did better."
        answer += " This one saves entries by offering each action only in the states where it is useful."
    elif discovery.one_task is not None and discovery.one_task <= report.abstracted:
        answer += f" Its subtasks save no entries: the root alone would store {number(discovery.one_task)}."
    if discovery.problem.reduction:
        answer += " These figures are for the reduced model."
    blocks: list[doc.Block] = [
        doc.Listing(discovery.text),
        *_candidates(discovery),
        doc.Details("Its tables, as `maxq` reports them", lambda: maxq.document(report).blocks, open=True),
    ]
    highlights = [("pruned flat", flat.entries), ("discovered", report.abstracted), ("loss", discovery.loss)]
    return doc.Document(title, answer, blocks, [entry for entry in highlights if entry[1] is not None])


def as_json(discovery: Discovery) -> dict[str, Any]:
    nothing = {"values": dict.fromkeys(["flat", "maxq", "abstracted"]), "tasks": [], "tables": []}
    return {
        "found": discovery.found,
        "reason": discovery.reason,
        "hierarchy": discovery.text,
        "value": discovery.value,
        "policy_value": discovery.policy_value,
        "optimal": discovery.optimal.value,
        "loss": discovery.loss,
        "one_task": discovery.one_task,
        "flat_table": discovery.flat_table and discovery.flat_table._asdict(),
        "candidates": [
            {name: value for name, value in vars(candidate).items() if name != "text"}
            for candidate in discovery.candidates
        ],
        **(maxq.as_json(discovery.report) if discovery.report else nothing),
    }


def _loss(discovery: Discovery) -> str:
    if discovery.policy_value is None:
        return "Its value and loss are not known: it is too large to solve quickly."
    value = f"Its policy earns {number(discovery.policy_value)}"
    if discovery.loss is None:
        return f"{value}. Its loss is not known: {discovery.optimal.obstacle}."
    return (
        f"{value}, which is {f'{number(discovery.loss)} below the optimum' if discovery.loss else 'optimal'}."
    )


def _candidates(discovery: Discovery) -> Iterator[doc.Table]:
    def verdict(candidate: Candidate) -> str:
        return "chosen" if candidate.text == discovery.text else candidate.flaw

    rows: list[list[doc.Cell]] = [
        [c.idea, c.entries, c.policy_value, c.loss, verdict(c)] for c in discovery.candidates
    ]
    if rows:
        rows.append(["a root alone, with no conditions", discovery.one_task, None, None, ""])
        yield doc.Table(
            ["candidate", "entries", "value", "loss", "verdict"],
            rows,
            "The candidates, smallest first",
            name="candidates",
        )
