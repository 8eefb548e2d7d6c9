"""The report of ``abstract --select``."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

from factored_abs.options import option
from factored_abs.report import document as doc
from factored_abs.report.data import on_levels
from factored_abs.report.document import code
from factored_abs.report.figures.plots import Curves, Series
from factored_abs.report.numbers import count, number, plus_or_minus
from factored_abs.report.verbs import abstract, refinement

if TYPE_CHECKING:
    from factored_abs.abstraction.sampled.selection import Selection

FORMATS = abstract.FORMATS

_COLUMNS = ("family", "value", "lower", "upper", "policy earns", "standard error", "certified loss")
_NAMED = 5
_CURVE = (
    "blocks",
    "variables",
    "policy earns",
    "measured loss",
    "standard error",
    "certified loss",
    "change",
)


def document(result: Selection) -> doc.Document:
    subject = abstract.subject(result, result.original)
    rows: list[list[doc.Cell]] = [
        [name, row.value, row.lower, row.upper, row.checked, _error(row), row.certified_loss]
        for name, row in result.families.items()
    ]
    blocks: list[doc.Block] = [
        *[doc.Paragraph(f"The kept variables are {code(result.criterion)}.")] * (len(result.kept) > _NAMED),
        *_advice(result),
        doc.Figure(
            "The measured loss of `weighted` and the certified loss of `robust`, by the number of blocks.",
            lambda: _plot(result),
            name="curve",
        ),
        doc.Table(
            _COLUMNS, rows, "What each family earns with the kept variables", name="families"
        ).without_blank_columns(),
        doc.Paragraph(f"{abstract.key(result).text} The value of `weighted` is an estimate from samples."),
        *abstract.cuts_sections(result.cuts),
        doc.Heading("Size against loss"),
        doc.Table(_CURVE, list(_points(result)), main=True, name="curve").without_blank_columns(),
        doc.Paragraph(_remark(result)),
        *refinement.ranking_sections(result.ranking),
        *abstract.drivers_sections(result),
        *abstract.family_sections(result),
    ]
    highlights: list[tuple[str, doc.Cell]] = [("variables kept", len(result.kept)), ("blocks", result.blocks)]
    return doc.Document(f"Variables to keep in {subject}", _answer(result), blocks, highlights)


def as_json(result: Selection) -> dict[str, Any]:
    data = {
        **abstract.common_json(result),
        "horizon": result.original.horizon,
        "discount": result.original.discount,
        "kept": list(result.kept),
        "cuts": dict(result.cuts),
        "policy_value": result.chosen.policy_value,
        "policy_stderr": result.chosen.policy_stderr,
        "measured_loss": result.chosen.measured_loss,
        "certified_loss": result.certified_loss,
        "stopped_by": result.stopped_by,
        "curve": [asdict(point) for point in result.curve],
        "ranking": refinement.ranking_json(result.ranking),
    }
    return on_levels(data) if result.levels else data


def _error(row: Any) -> float | None:
    return None if row.checked is None else row.policy_stderr or None


def _answer(result: Selection) -> str:
    chosen, loss = result.chosen, result.certified_loss
    kept = "no variable"
    if result.kept:
        kept = doc.listed(result.kept) if len(result.kept) <= _NAMED else count(len(result.kept), "variable")
    states = count(result.states, "state") if result.states else "the sampled states"
    sentences = [f"Keep {kept}, which groups {states} into {count(result.blocks, 'block')}."]
    if chosen.policy_value is not None:
        error = f"{plus_or_minus(chosen.policy_stderr)} in simulation" * bool(chosen.policy_stderr)
        sentences.append(f"The policy of `weighted` earns {number(chosen.policy_value)}{error}.")
    if result.optimal is not None:
        sentences.append(f"The {abstract.optimum_name(result)} is {number(result.optimal)}.")
    if loss is not None and loss < math.inf:
        sentences.append(f"The policy of `robust` is proved to lose at most {number(loss)}.")
    if result.max_loss is not None and result.stopped_by != "loss":
        how = "is measured, and not proved" if result.stopped_by == "measured" else "was not reached"
        sentences.append(f"A loss of at most {number(result.max_loss)} against {_reference(result)} {how}.")
    return " ".join([*sentences, *abstract.caveats(result)])


def _advice(result: Selection) -> Iterator[doc.Paragraph]:
    """A search that adds a few variables at a time misses those that help only all together."""
    if result.kept or result.stopped_by != "blocks":
        return
    ranked, loss = reversed(result.ranking.variables), result.chosen.measured_loss
    if needed := [v.variable for v in ranked if v.basis == "computed" and v.loss > loss / 2 > 0]:
        yield doc.Paragraph(
            "Nothing that the search tried beat keeping none, yet the ranking shows a large loss "
            f"without {doc.listed(needed)}. If they fit in the blocks, begin the search with them by giving "
            f"them to `{option('keep')}`. Otherwise raise `{option('max_blocks')}`."
        )


def _points(result: Selection) -> Iterator[list[doc.Cell]]:
    """Each row names its variables by how they differ from those of the row above."""
    before: tuple[str, ...] = ()
    for p in result.curve:
        changes = {
            "adds": [name for name in p.kept if name not in before],
            "drops": [name for name in before if name not in p.kept],
        }
        kept = "; ".join(f"{verb} {doc.listed(names, most=4)}" for verb, names in changes.items() if names)
        losses = (p.measured_loss, p.loss_stderr or None, p.certified_loss)
        yield [p.blocks, len(p.kept), p.policy_value, *losses, kept or None]
        before = p.kept


def _reference(result: Selection) -> str:
    is_known = result.optimal is not None and result.chosen.policy_value is not None
    return "the optimum" if is_known else "the best policy found"


def _remark(result: Selection) -> str:
    return (
        f"The measured loss is how much less the policy of `weighted` earns than {_reference(result)}; it is "
        "not a proof. The certified loss is a proved limit on what the policy of `robust` loses against the "
        "optimum, and is blank where none was found."
    )


def _plot(result: Selection) -> Curves:
    curve = result.curve
    losses = [point.measured_loss for point in curve]
    low, high = ([max(0, p.measured_loss + k * p.loss_stderr) for p in curve] for k in (-2, 2))
    name = f"weighted: measured against {_reference(result)}"
    series = [Series(name, [p.blocks for p in curve], losses, low, high)]
    proved = {p.blocks: x for p in curve if (x := p.certified_loss) is not None}
    if proved:
        series.append(Series("robust: certified", list(proved), list(proved.values())))
    return Curves(series, "blocks", "loss", of_sizes=True)
