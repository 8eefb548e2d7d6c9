"""The two-slice DBN, with x and x' on one row and what is irrelevant greyed.

A file gets a still picture. A page gets the rows as data, which ``templates/network.js`` draws.
"""

from __future__ import annotations

import re
import textwrap
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import PurePath
from typing import TYPE_CHECKING, Any

from factored_abs.errors import Position
from factored_abs.model.expr import Variable
from factored_abs.model.mdp import Model
from factored_abs.report.document import printable, spans
from factored_abs.report.figures import dot
from factored_abs.report.figures.canvas import FONT_SIZE, SMALL, Canvas, width_of
from factored_abs.report.figures.picture import Picture
from factored_abs.report.figures.slices import Mark, Row, bundles, rows_of
from factored_abs.report.numbers import count, number
from factored_abs.report.theme import LIGHT, reason_colours

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_MOST_UNBUNDLED = 32
_PITCH, _HEIGHT, _SPAN, _MARGIN = 22, 17, 190, 12
_COLOURS = {"action": "green", "chance": "muted", "state": "blue", "observation": "blue", "outcome": "orange"}
_SQUARE = ("action", "outcome")
_STATEMENT = re.compile(r"(?://[^\n]*+|[^;])*+;?[^\n]*")
_MOST_SOURCE_LINES, _MOST_SOURCE_COLUMNS, _MOST_STATEMENTS = 40, 200, 8


@dataclass(frozen=True)
class Network(Picture):
    model: Model
    verdicts: Mapping[Variable, Mark] = field(default_factory=dict)

    @cached_property
    def rows(self) -> list[Row]:
        return rows_of(self.model, self.verdicts)

    @cached_property
    def colours(self) -> dict[str, str]:
        return reason_colours(row.label for row in self.rows if row.label)

    @cached_property
    def lines(self) -> list[list[int]]:
        """The rows on each line of the drawing: one, unless there are too many to read."""
        if len(self.rows) > _MOST_UNBUNDLED:
            return bundles(self.rows)
        return [[index] for index in range(len(self.rows))]

    def html(self) -> str:
        from factored_abs.report.page import render

        positions = dict.fromkeys(
            position for row in self.rows for position in row.positions[:_MOST_STATEMENTS]
        )
        numbers = {position: index for index, position in enumerate(positions)}
        data = {
            "rows": [
                vars(row)
                | {
                    "positions": [numbers[p] for p in row.positions[:_MOST_STATEMENTS]],
                    "reason": list(spans(row.reason)),
                }
                for row in self.rows
            ],
            "lines": self.lines,
            "colours": self.colours,
            "sources": [_source(position) for position in positions],
        }
        return render("network.html", data=data, network=self, legend=self._legend())

    def paint(self, figure: Figure) -> None:
        titles = [_titles(self.rows[line[0]], len(line)) for line in self.lines]
        box = max(width_of(title) for pair in titles for title in pair) + 2 * _MARGIN
        now, next = _MARGIN + box / 2, _MARGIN + 1.5 * box + _SPAN
        reasons = max((width_of(group, SMALL) + _MARGIN for group in self.colours), default=0)
        canvas = Canvas(figure, next + box / 2 + reasons + _MARGIN, _PITCH * (len(titles) + 1.5))
        for x, title in [(now, "this step"), (next, "next step")]:
            canvas.label((x, _PITCH / 2), title, "muted", family="sans-serif", size=SMALL)
        y = {index: _PITCH * (place + 1.5) for place, line in enumerate(self.lines) for index in line}
        edges = {
            (y[p], y[child], self._is_live(p, child))
            for child, row in enumerate(self.rows)
            for p in row.parents
        }
        for start, end, live in sorted(edges, key=lambda edge: edge[::-1]):
            ends = (now + box / 2, start), (next - box / 2, end)
            canvas.arrow(*ends, colour="muted" if live else "rule", opacity=0.6 if live else 1)
        for (first, *_), pair in zip(self.lines, titles, strict=True):
            row = self.rows[first]
            for x, title in zip((now, next), pair, strict=True):
                if title:
                    _paint_node(canvas, (x, y[first]), box, title, row)
            if row.label:
                place = (next + box / 2 + _MARGIN / 2 if row.next else next - box / 2, y[first])
                canvas.label(
                    place, row.label, self.colours[row.label], ha="left", family="sans-serif", size=SMALL
                )

    def dot(self) -> str:
        """The nodes are pinned, for Graphviz's own layout would part x from x'."""
        box = max(width_of(row.next or row.name) for row in self.rows) + 2 * _MARGIN
        statements = [
            "graph [layout=neato, inputscale=72]",
            f'node [shape=box, fontname="Courier", fontsize={FONT_SIZE}, width={box / 72:.2f}, height=0.25]',
            "edge [tailport=e, headport=w, arrowsize=0.5]",
        ]
        for place, row in enumerate(self.rows):
            ends = [(row.now, 0), (row.next, box + _SPAN)]
            statements += [_dot_node(name, row, f"{x:.0f},{-_PITCH * place}!") for name, x in ends if name]
        for child, row in enumerate(self.rows):
            for parent in row.parents:
                colour = LIGHT["muted" if self._is_live(parent, child) else "rule"]
                statements.append(dot.statement(self.rows[parent].name, row.next or "", color=colour))
        return dot.digraph(self.model.name, statements)

    def _legend(self) -> list[tuple[str, str]]:
        """Each verdict's colour, and how many state variables and actions have it."""
        tally = Counter((row.kind, row.label) for row in self.rows)
        legend = [
            ("blue", f"{'kept' if self.verdicts else 'state variables'}: {number(tally['state', None])}")
        ]
        for group, colour in self.colours.items():
            states, actions = tally["state", group], tally["action", group]
            counts = [number(states)] * bool(states) + [count(actions, "action")] * bool(actions)
            legend.append((colour, f"{group}: {' and '.join(counts)}"))
        return legend

    def _is_live(self, parent: int, child: int) -> bool:
        return self.rows[parent].group is None and self.rows[child].group is None


def _titles(row: Row, size: int) -> Sequence[str]:
    if size == 1:
        return row.now or "", row.next or ""
    times, prime = f" \N{MULTIPLICATION SIGN}{number(size)}", "'" if row.now else ""
    return row.fluent + times if row.now else "", row.fluent + prime + times if row.next else ""


def _fill_and_stroke(row: Row) -> tuple[str, str]:
    colour = _COLOURS[row.kind]
    if row.group:
        return "wash", "faint"
    return "paper" if row.kind == "chance" else f"{colour}-wash", colour


def _paint_node(canvas: Canvas, centre: tuple[float, float], width: float, title: str, row: Row) -> None:
    radius = 2 if row.kind in _SQUARE else _HEIGHT / 2
    canvas.box(centre, (width, _HEIGHT), *_fill_and_stroke(row), radius=radius, dashed=bool(row.group))
    canvas.label(centre, title, "muted" if row.group else "ink")


def _dot_node(name: str, row: Row, place: str) -> str:
    fill, stroke = (LIGHT[colour] for colour in _fill_and_stroke(row))
    style = "filled" + ",rounded" * (row.kind not in _SQUARE) + ",dashed" * bool(row.group)
    return dot.statement(
        name, pos=place, style=style, fillcolor=fill, color=stroke, tooltip=row.label or row.kind
    )


def _source(position: Position) -> dict[str, Any]:
    """The lines of the statement that starts at a position."""
    text = position.source.text
    statement = _STATEMENT.match(text, position.offset)
    indent = text[position.offset - position.column + 1 : position.offset]
    whole = (indent if indent.isspace() else "") + (statement[0] if statement else "")
    lines = textwrap.dedent(whole.expandtabs(2)).split("\n")
    shown = [printable(line[:_MOST_SOURCE_COLUMNS]) for line in lines[:_MOST_SOURCE_LINES]]
    cut = ["..."] if len(lines) > _MOST_SOURCE_LINES else []
    return {
        "file": printable(PurePath(position.source.name).name),
        "line": position.line,
        "text": shown + cut,
    }
