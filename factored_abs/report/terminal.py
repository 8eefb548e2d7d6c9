"""A document on a terminal: at most 80 columns, and plain text anywhere else."""

from __future__ import annotations

import io
from collections.abc import Iterable, Iterator, Sequence
from typing import TextIO

import rich.table
from rich.console import Console, RenderableType
from rich.text import Text

from factored_abs.options import option
from factored_abs.report import document as doc
from factored_abs.report.numbers import count

_WIDTH = 80
_MOST_ROWS = 40
_GUTTER = "  "


def show(document: doc.Document, stream: TextIO, *, details: bool = False) -> None:
    console = Console(file=stream, highlight=False, force_jupyter=False)
    console.width = min(console.width, _WIDTH) if console.is_terminal else _WIDTH
    with console.capture() as capture:
        console.print(_text(document.answer, "bold"))
        for part in _parts(document.blocks, details, console.width):
            console.print()
            console.print(part)
    print("\n".join(line.rstrip() for line in capture.get().splitlines()), file=stream, flush=True)


def text(document: doc.Document, *, details: bool = False) -> str:
    stream = io.StringIO()
    show(document, stream, details=details)
    return stream.getvalue()


def _parts(blocks: Iterable[doc.Block], details: bool, width: int) -> Iterator[RenderableType]:
    heading = None  # Held back, in case all that follows it is for a page.
    for block in blocks:
        if isinstance(block, doc.Heading):
            heading = _text(block.text, "bold underline")
            continue
        for part in _render(block, details, width):
            if heading is not None:
                yield heading
                heading = None
            yield part


def _render(block: doc.Block, details: bool, width: int) -> Iterator[RenderableType]:
    match block:
        case doc.Paragraph():
            yield _text(block.text)
        case doc.Bullets() if block.items:
            grid = rich.table.Table.grid(*(rich.table.Column(overflow="fold") for _ in "--"), padding=(0, 1))
            for item in block.items:
                grid.add_row("-", _text(item))
            yield grid
        case doc.Listing():
            yield Text("\n".join(f"  {line}" for line in block.lines))
        case doc.Excerpt():
            yield Text.assemble((f"  {block.place}\n", "dim"), f"    {block.line}")
        case doc.Table():
            yield from _table(block, len(block.rows) if details else _MOST_ROWS, width)
        case doc.Details() if details:
            yield _text(block.summary, "bold")
            yield from _parts(block.contents, details, width)


def _table(table: doc.Table, most_rows: int, width: int) -> Iterator[RenderableType]:
    if table.caption:
        yield _text(table.caption, "italic")
    rows = [[_text(doc.cell_text(cell)) for cell in row] for row in [table.columns, *table.rows[:most_rows]]]
    widths = _widths(list(zip(*rows, strict=True)), width - len(_GUTTER) * (len(table.columns) - 1))
    grid = rich.table.Table(box=None, padding=(0, 1), pad_edge=False)
    for name, numeric, size in zip(rows[0], table.numeric, widths, strict=True):
        grid.add_column(name, justify="right" if numeric else "left", overflow="fold", width=size)
    for row in [[Text("-" * size, "dim") for size in widths], *rows[1:]]:
        grid.add_row(*row)
    yield grid
    if len(table.rows) > most_rows:
        yield Text(
            f"... and {count(len(table.rows) - most_rows, 'more row')}; {option('details')} shows all.", "dim"
        )


def _widths(columns: Sequence[Sequence[Text]], room: int) -> list[int]:
    """Narrow the widest columns until all fit, and split a name or a number only as the last resort."""
    widths = [min(room, max(1, *(cell.cell_len for cell in column))) for column in columns]
    words = [
        max((len(word) for cell in column for word in cell.plain.split()), default=1) for column in columns
    ]
    for _ in range(sum(widths) - max(room, len(widths))):
        widths[max(range(len(widths)), key=lambda n: (widths[n] > words[n], widths[n]))] -= 1
    return widths


def _text(text: str, style: str = "") -> Text:
    """Built from pieces, so that rich reads nothing in them as its own markup."""
    return Text.assemble(*((piece, "cyan" * is_code) for piece, is_code in doc.spans(text)), style=style)
