"""The report of ``abstract``."""

from __future__ import annotations

import codecs
import csv
import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from factored_abs.errors import InputError
from factored_abs.files import replacing
from factored_abs.model.mdp import Model
from factored_abs.options import option
from factored_abs.report import document as doc
from factored_abs.report.data import on_levels
from factored_abs.report.document import code
from factored_abs.report.figures.plots import Bound, Bounds, Tradeoff
from factored_abs.report.numbers import count, number
from factored_abs.report.output import PICTURES, Writer
from factored_abs.report.verbs import refinement
from factored_abs.words import grouped

if TYPE_CHECKING:
    from factored_abs.abstraction.comparison import Comparison
    from factored_abs.abstraction.row import Row
    from factored_abs.abstraction.running import FamilyResults
    from factored_abs.abstraction.sampled.selection import Selection
    from factored_abs.abstraction.unlisted import UnlistedComparison, UnlistedRow


_COLUMNS = ("family", "blocks", "value", "lower", "upper", "policy earns", "certified loss", "seconds")
_BLOCKS_SHOWN, _STATES_READ = 200, 2_000_000
"""Describing a computed block reads every state, so fewer are shown of a large model."""
_ON_BLOCKS = {"exact", "weighted", "interval", "robust", "history", "pomdp", "influence"}
"""The families whose policies see only blocks."""
_MEANINGS = {
    "exact": "The blocks form a bisimulation, so their quotient MDP loses nothing.",
    "weighted": "A block has the weighted mean of its states' rewards and transition probabilities. "
    "Its value is an estimate, and not a bound.",
    "projected": "Value iteration runs on the ground states, with values averaged within each block. "
    "The policy reads the whole state.",
    "interval": "In this bounded-parameter MDP, each reward and each transition probability may lie anywhere "
    "between its least and its greatest value in the block.",
    "robust": "After each action, an adversary picks the worst state of the block for the lower bound, "
    "and the best one for the upper bound.",
    "game": "An adversary picks a state of the block before the agent acts. "
    "The policy reads the whole state.",
    "pomdp": "The block is the observation of a POMDP, whose optimum is the most that any policy can earn "
    "from the history of blocks.",
    "influence": "Influence-based abstraction gives the most that any policy can earn from the history of "
    "the kept variables.",
}
_LONGEST_CRITERION = 70


def _best(result: FamilyResults) -> str | None:
    """The family whose policy earns the most, or the first if none was valued."""
    earned = {
        name: -math.inf if row.checked is None else row.checked for name, row in result.families.items()
    }
    return max(earned, key=earned.__getitem__, default=None)


def _save_best(result: FamilyResults, path: Path) -> None:
    if (best := _best(result)) is None:
        raise InputError(f"cannot write {path}: no family gave a policy")
    result.families[best].policy.save(path)


FORMATS: dict[str, Writer] = {**PICTURES, ".npz": _save_best}


def document(result: Comparison) -> doc.Document:
    model = result.abstraction.ground.reduction.original
    title = f"Abstraction of {'a table' if model.table else subject(result, model)}"
    blocks: list[doc.Block] = [refinement.figure(result.refinement)] if result.refinement else []
    if result.families:
        rows = [_cells(name, row, result) for name, row in result.families.items()]
        if result.optimal is not None:
            rows.append(["optimum", result.states, result.optimal, None, None, result.optimal, None, None])
        blocks += [
            *_figures(result),
            doc.Table(_COLUMNS, rows, main=True, name="families"),
            key(result),
        ]
    blocks += [*map(doc.Paragraph, _remarks(result)), *criterion_sections(result)]
    if result.refinement:
        blocks += refinement.sections(result.refinement)
    blocks += [*family_sections(result), doc.Details("The blocks", lambda: [_block_table(result)])]
    highlights: list[tuple[str, doc.Cell]] = [("states", result.states), ("blocks", result.blocks)]
    if result.optimal is not None:
        highlights.append((optimum_name(result), result.optimal))
    return doc.Document(title, _answer(result), blocks, highlights)


def subject(result: FamilyResults, model: Model) -> str:
    return " of ".join(code(name) for name in (result.task, model.written.name) if name)


def family_sections(result: FamilyResults) -> list[doc.Block]:
    alike = grouped(result.skipped, result.skipped.__getitem__)
    reasons = doc.Bullets([f"{', '.join(map(code, names))}: {why}." for why, names in alike.items()])
    meanings = doc.Bullets([_meaning(name, result.families[name].note) for name in result.families])
    skipped: list[doc.Block] = [doc.Heading("Families that were skipped"), reasons] if result.skipped else []
    return [*skipped, doc.Details("What the families mean", [meanings])]


def drivers_sections(result: FamilyResults) -> list[doc.Block]:
    """Of the policy that earns the most."""
    from factored_abs.report.verbs.policy import drivers_section

    best = _best(result)
    return [drivers_section(result.families[best], f"the policy of {code(best)}")] if best else []


def common_json(result: Comparison | UnlistedComparison | Selection) -> dict[str, Any]:
    return {
        "listed": result.listed,
        "blocks": result.blocks,
        "optimal": result.optimal,
        "families": {name: _family_json(row) for name, row in result.families.items()},
        "skipped": dict(result.skipped),
        "unfinished": list(result.unfinished),
        "ended_by": result.ended_by,
        "criterion": result.criterion,
        "states": result.states,
        "task": result.task,
        "levels": result.levels,
        "seconds": dict(result.seconds),
    }


def as_json(result: Comparison) -> dict[str, Any]:
    abstraction = result.abstraction
    data = {
        **common_json(result),
        "abstract_states": abstraction.size,
        "variables": [variable.name for variable in abstraction.ground.variables],
        "horizon": abstraction.mdp.horizon,
        "discount": abstraction.mdp.discount,
        **abstraction.partition.facts,
        **({"exogenous_value": abstraction.ground.exogenous.mean} if abstraction.ground.share else {}),
        **(refinement.as_json(result.refinement) if result.refinement else {}),
    }
    return on_levels(data) if result.levels else data


def write_map(result: Comparison | UnlistedComparison, path: Path) -> None:
    """A row for each state: its variables, and last its block."""
    with replacing(path) as draft:
        file = codecs.getwriter("utf-8")(draft)
        table = csv.writer(file, lineterminator="\n")
        table.writerow([*(variable.name for variable in result.abstraction.ground.variables), "block"])
        table.writerows([*map(_spelled, state.values()), block] for state, block in result.state_map())


def _spelled(value: object) -> object:
    """An enum value loses its ``@``, with which a spreadsheet would begin a formula."""
    return str(value).lower() if isinstance(value, bool) else str(value).removeprefix("@")


def _answer(result: Comparison) -> str:
    states, blocks = count(result.states, "state"), count(result.blocks, "block")
    sentences = [f"The abstraction groups {states} into {blocks}{by_criterion(result)}."]
    if result.optimal is not None:
        sentences.append(f"The {optimum_name(result)} is {number(result.optimal)}.")
    earnings = [result.families[name].checked for name in result.families if name in _ON_BLOCKS]
    if known := [value for value in earnings if value is not None]:
        sentences.append(f"The best policy found that sees only blocks earns {amount(max(known))}.")
    if result.refinement:
        sentences.append(refinement.verdict(result.refinement))
    return " ".join([*sentences, *caveats(result)])


def key(result: FamilyResults) -> doc.Paragraph:
    """What the terms of the table of families mean."""
    text = (
        "A block is an abstract state, and a family is a way to give the blocks rewards and transitions. "
        "Each policy is valued in the full model."
    )
    if any(row.certified_loss is not None for row in result.families.values()):
        text += " Its certified loss is a proved limit on how far it falls below the optimum."
    return doc.Paragraph(text)


def amount(value: float) -> str:
    """A value in a sentence."""
    return {math.inf: "infinity", -math.inf: "minus infinity"}.get(value) or number(value)


def by_criterion(result: FamilyResults) -> str:
    """A long list of names would bury the answer, so it comes after the table."""
    return f" by {code(result.criterion)}" * (len(result.criterion) <= _LONGEST_CRITERION)


def criterion_sections(result: FamilyResults) -> list[doc.Block]:
    return [] if by_criterion(result) else [doc.Paragraph(f"States are grouped by {code(result.criterion)}.")]


def optimum_name(result: FamilyResults) -> str:
    return "optimal value" + " on the levels" * bool(result.levels)


def caveats(result: FamilyResults) -> list[str]:
    cause = "The time limit was reached" if result.ended_by == "time" else "The run was interrupted"
    levels = f"All figures are for {result.levels} levels of each real action; other values may earn more."
    return [levels] * bool(result.levels) + [f"{cause}, so this is only what had finished."] * bool(
        result.ended_by
    )


def cuts_sections(cuts: Mapping[str, Sequence[float]]) -> list[doc.Block]:
    rows: list[list[doc.Cell]] = [
        [code(name), len(x) + 1, ", ".join(map(str, x))] for name, x in cuts.items()
    ]
    return [doc.Table(["variable", "bins", "cuts"], rows, name="cuts")] if rows else []


def _remarks(result: Comparison) -> list[str]:
    abstraction, remarks = result.abstraction, list(result.abstraction.partition.notes)
    if abstraction.size > result.blocks:
        cause = (
            "A block is split if no action is legal in all of its states"
            if abstraction.is_split
            else "Terminal states get blocks of their own"
        )
        remarks.append(f"{cause}, so the families work on {count(abstraction.size, 'block')}.")
    if any(row.certified_loss == math.inf for row in result.families.values()):
        remarks.append(
            "A bound is infinite where the abstract model lets an episode lose, or gain, for ever. "
            f"Give `{option('horizon')}` or `{option('discount')}` to get finite bounds."
        )
    earned = {name: row.checked for name, row in result.families.items() if row.checked is not None}
    best = max((earned[name] for name in earned.keys() & _ON_BLOCKS), default=math.inf)
    whole = max(earned.get(name, -math.inf) for name in ("projected", "game"))
    if whole > best and number(whole) != number(best):
        remarks.append("The policies of `projected` and `game` read the whole state, so they can earn more.")
    if share := abstraction.ground.share:
        mean, stderr = share.estimate
        error = f" That is simulated, with a standard error of {stderr:.2g}, so the bounds use its range."
        remarks.append(
            f"The states leave out {doc.listed((v.name for v in share.variables), most=3)}, on which no "
            f"decision depends. Every value and bound includes the exogenous reward, which is {number(mean)}."
            f"{error if stderr else ''}"
        )
    if abstraction.ground.cut:
        remarks.append("The blocks hold only the states that can be reached within the horizon.")
    return remarks


def _cells(name: str, row: Row, result: Comparison) -> list[doc.Cell]:
    values = row.value, row.lower, _upper(row), row.checked
    return [name, _size(row, result), *values, row.certified_loss, round(row.seconds, 2)]


def _family_json(row: Row | UnlistedRow) -> dict[str, Any]:
    numbers = {"value": row.value, "lower": row.lower, "upper": _upper(row)}
    known = {key: value for key, value in numbers.items() if value is not None}
    stderr = None if row.checked is None else row.policy_stderr
    rest = {
        "policy_value": row.checked,
        "policy_stderr": stderr,
        "certified_loss": row.certified_loss,
        "seconds": row.seconds,
    }
    return {**known, **rest, **row.facts}


def _meaning(name: str, note: str) -> str:
    return f"{code(name)}: {_MEANINGS.get(name, '')} {note}".replace("  ", " ").strip()


def bounds_figure(result: Comparison | UnlistedComparison) -> doc.Figure:
    how = "earns" if result.listed else "earns in simulation"
    caption = f"Each family's value or bounds, and what its policy {how} in the full model."
    return doc.Figure(caption, lambda: _bounds(result), name="bounds")


def _figures(result: Comparison) -> list[doc.Figure]:
    figures = [bounds_figure(result)]
    losses = [
        (name, _size(row, result), row.certified_loss)
        for name, row in result.families.items()
        if row.certified_loss is not None
    ]
    if losses:
        figures.append(
            doc.Figure(
                "The most that each policy can lose, against its number of blocks.",
                lambda: Tradeoff(losses, result.states),
                name="loss",
            )
        )
    return figures


def _upper(row: Row | UnlistedRow) -> float | None:
    return row.upper if row.upper_on_blocks is None else row.upper_on_blocks


def _size(row: Row, result: Comparison) -> int:
    return int(row.facts.get("blocks", result.abstraction.size))


def _bounds(result: Comparison | UnlistedComparison) -> Bounds:
    def bound(name: str, row: Row | UnlistedRow) -> Bound:
        lower, upper = (row.lower, _upper(row)) if row.value is None else (row.value, row.value)
        return Bound(name, lower, upper, row.checked)

    return Bounds([bound(*item) for item in result.families.items()], result.optimal)


def _block_table(result: Comparison) -> doc.Table:
    partition = result.abstraction.partition
    affordable = _BLOCKS_SHOWN if partition.describe else max(3, _STATES_READ // result.states)
    shown = range(min(result.blocks, _BLOCKS_SHOWN, affordable))
    rows: list[list[doc.Cell]] = [
        [block, int(partition.sizes[block]), code(result.describe(block))] for block in shown
    ]
    caption = (
        ""
        if len(shown) == result.blocks
        else f"The first {len(shown)} blocks (`{option('map')}` gives them all)"
    )
    return doc.Table(["block", "states", "holds"], rows, caption, name="blocks")
