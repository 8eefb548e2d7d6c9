"""The part of the report of ``abstract`` that ``--max-loss`` and ``--max-blocks`` add."""

from __future__ import annotations

from dataclasses import asdict
from typing import TYPE_CHECKING, Any

from factored_abs.report.document import Block, Cell, Figure, Heading, Paragraph, Table, code
from factored_abs.report.figures.plots import Curves, Series
from factored_abs.report.numbers import count, number

if TYPE_CHECKING:
    from factored_abs.abstraction.criteria.refinement import Refinement

_POINTS_SHOWN = 12


def verdict(refinement: Refinement) -> str:
    loss = f"The policy of `robust` loses at most {number(refinement.curve[-1].certified_loss)}"
    if refinement.stopped_by == "time":
        return f"{loss}; refining stopped early, to keep within the time limit."
    if refinement.stopped_by == "blocks" and refinement.max_loss is not None:
        return f"{loss}; certifying {number(refinement.max_loss)} would take more blocks."
    return f"{loss}."


def figure(refinement: Refinement) -> Figure:
    sizes, losses = zip(*((point.blocks, point.certified_loss) for point in refinement.curve), strict=True)
    series = Series("refinement", sizes, losses)
    return Figure(
        "The certified loss as blocks are split", lambda: Curves([series], "blocks", "certified loss")
    )


def sections(refinement: Refinement) -> list[Block]:
    curve, ranking = refinement.curve, refinement.ranking
    shown = [*curve[: -1 : 1 + len(curve) // _POINTS_SHOWN], curve[-1]]
    points: list[list[Cell]] = [[p.blocks, p.lower, p.upper, p.certified_loss] for p in shown]
    caption = "" if len(shown) == len(curve) else f"{len(shown)} of {count(len(curve), 'round')}"
    blocks: list[Block] = [
        Heading("Size against certified loss"),
        Table(["blocks", "lower", "upper", "certified loss"], points, caption),
    ]
    if ranking.skipped:
        blocks.append(Paragraph(f"Ranking the variables is too costly: {ranking.skipped}."))
    elif ranking.variables:
        costs: list[list[Cell]] = [[code(v.variable), v.blocks, v.certified_loss] for v in ranking.variables]
        blocks += [
            Heading("Dropping one variable"),
            Table(
                ["variable", "blocks", "certified loss"],
                costs,
                "Keeping all the others, cheapest first",
            ),
        ]
    return blocks


def as_json(refinement: Refinement) -> dict[str, Any]:
    return {
        "certified_loss": refinement.curve[-1].certified_loss,
        "stopped_by": refinement.stopped_by,
        "curve": [{**asdict(point), "certified_loss": point.certified_loss} for point in refinement.curve],
        "ranking": None if refinement.ranking.skipped else [*map(asdict, refinement.ranking.variables)],
    }
