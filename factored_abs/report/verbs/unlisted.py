"""The report of ``abstract`` on a model whose states were not listed."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

from factored_abs.report import document as doc
from factored_abs.report.data import on_levels
from factored_abs.report.document import code, plain
from factored_abs.report.numbers import count, number, plus_or_minus
from factored_abs.report.verbs import abstract

if TYPE_CHECKING:
    from factored_abs.abstraction.unlisted import UnlistedComparison, UnlistedRow

FORMATS = abstract.FORMATS

_COLUMNS = (
    "family",
    "value",
    "lower",
    "upper",
    "policy earns",
    "standard error",
    "certified loss",
    "seconds",
)
_BLOCKS_SHOWN = 200


def document(result: UnlistedComparison) -> doc.Document:
    subject = abstract.subject(result, result.original)
    blocks: list[doc.Block] = []
    if result.families:
        rows = [_cells(name, row) for name, row in result.families.items()]
        blocks += [abstract.bounds_figure(result), doc.Table(_COLUMNS, rows, main=True, name="families")]
        blocks.append(abstract.key(result))
    blocks += abstract.cuts_sections(result.cuts)
    blocks += [
        *map(doc.Paragraph, _remarks(result)),
        *abstract.criterion_sections(result),
        *abstract.drivers_sections(result),
        *abstract.family_sections(result),
    ]
    if result.projected or (result.sampled and result.sampled.policy.features.binnings):
        blocks.append(doc.Details("The blocks", lambda: [_block_table(result)]))
    return doc.Document(f"Abstraction of {subject}", _answer(result), blocks, [("blocks", result.blocks)])


def as_json(result: UnlistedComparison) -> dict[str, Any]:
    model, projected = result.original, result.projected
    obstacle = projected and projected.obstacle
    data = {
        **abstract.common_json(result),
        "abstract_states": result.blocks,
        "variables": [
            variable.name for variable in (projected.reduction.model if projected else model).variables
        ],
        "horizon": model.horizon,
        "discount": model.discount,
        "notes": [*map(plain, _remarks(result))],
        "variables_to_add": list(obstacle.names) if obstacle else [],
        "cuts": dict(result.cuts),
        **result.facts,
    }
    return on_levels(data) if result.levels else data


def _answer(result: UnlistedComparison) -> str:
    blocks = count(result.blocks, "block") + abstract.by_criterion(result)
    sentences = [f"The abstraction groups the states into {blocks}, without listing them."]
    rows = result.families.values()
    if bounds := [(row.lower, row.upper) for row in rows if row.lower is not None and row.upper is not None]:
        lower, upper = max(low for low, _ in bounds), min(high for _, high in bounds)
        sentences.append(
            f"The optimal value lies between {abstract.amount(lower)} and {abstract.amount(upper)}."
        )
    if earnings := [row.earned for row in rows if row.earned]:
        mean, stderr = max(earnings)
        error = plus_or_minus(stderr)
        sentences.append(f"In simulation, the best policy found earns {number(mean)}{error}.")
    return " ".join([*sentences, *abstract.caveats(result)])


def _remarks(result: UnlistedComparison) -> list[str]:
    remarks = list(result.notes)
    if obstacle := result.projected and result.projected.obstacle:
        remarks.append(
            f"N{str(obstacle)[1:]}. As it is, a policy whose action is illegal there takes some legal one, "
            "and the lower bounds assume the worst choice."
        )
    if any(row.certified_loss == math.inf for row in result.families.values()):
        remarks.append(
            "A bound is infinite where a dropped variable has no bounded range, or an episode may never end."
        )
    return remarks


def _cells(name: str, row: UnlistedRow) -> list[doc.Cell]:
    earned = row.earned or (None, None)
    return [name, row.value, row.lower, row.upper, *earned, row.certified_loss, round(row.seconds, 2)]


def _block_table(result: UnlistedComparison) -> doc.Table:
    rows: list[list[doc.Cell]] = [
        [b, code(result.describe(b))] for b in range(min(result.blocks, _BLOCKS_SHOWN))
    ]
    caption = f"The first {len(rows)} blocks" * (len(rows) < result.blocks)
    return doc.Table(["block", "holds"], rows, caption, name="blocks")
