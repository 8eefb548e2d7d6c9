"""What a report says, apart from how it looks: one document renders to every format.

The only markup in any text is a code span between backticks. Names and expressions of RDDL hold no
backtick; pass other text of a user's, such as a file's name, through ``code``.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import KW_ONLY, dataclass
from functools import cached_property
from numbers import Real
from typing import TYPE_CHECKING, Any, TypeVar

from factored_abs.errors import Position
from factored_abs.report.numbers import number
from factored_abs.words import series

if TYPE_CHECKING:
    from factored_abs.report.figures.picture import Picture

Cell = str | bool | float | None
"""Leave numbers as numbers: they are aligned, rounded for reading, and exact in CSV."""

_SPAN = re.compile(r"(?<!`)(`+)(?!`)(.+?)(?<!`)\1(?!`)")
_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


@dataclass(frozen=True, eq=False)
class Heading:
    text: str


@dataclass(frozen=True, eq=False)
class Paragraph:
    text: str


@dataclass(frozen=True, eq=False)
class Bullets:
    items: Sequence[str]


@dataclass(frozen=True, eq=False)
class Listing:
    """Lines that keep their layout and hold no markup, such as RDDL text or rules."""

    text: str

    @property
    def lines(self) -> list[str]:
        return [printable(line) for line in self.text.expandtabs(4).rstrip().split("\n")]


@dataclass(frozen=True, eq=False)
class Excerpt:
    """The line of a model at a position, under its file's name and its number."""

    position: Position

    @property
    def place(self) -> str:
        return printable(f"{self.position.source.name}:{self.position.line}")

    @property
    def line(self) -> str:
        return self.position.excerpt().split("\n")[0].strip()


@dataclass(frozen=True, eq=False)
class Table:
    columns: Sequence[str]
    rows: Sequence[Sequence[Cell]]
    caption: str = ""
    _: KW_ONLY
    main: bool = False
    """Whether this is the table that ``.csv`` gets. Otherwise that is the document's first."""

    @property
    def numeric(self) -> list[bool]:
        """For each column, whether it holds numbers, which are set flush right."""
        return [any(_is_number(row[column]) for row in self.rows) for column in range(len(self.columns))]

    @property
    def texts(self) -> list[list[str]]:
        return [[cell_text(cell) for cell in row] for row in self.rows]


@dataclass(frozen=True, eq=False)
class Figure:
    """A picture, drawn only by the formats that show it. The document's first is its main figure."""

    caption: str
    draw: Callable[[], Picture]


@dataclass(frozen=True, eq=False)
class Details:
    """What is a click away on a page, and on a terminal only with ``--details``."""

    summary: str
    blocks: Sequence[Block] | Callable[[], Sequence[Block]]
    """Given as a function, they cost nothing in a format that leaves them out."""
    _: KW_ONLY
    open: bool = False
    """Whether a page shows them from the start."""

    @cached_property
    def contents(self) -> Sequence[Block]:
        return self.blocks() if callable(self.blocks) else self.blocks


Block = Heading | Paragraph | Bullets | Listing | Excerpt | Table | Figure | Details
_Kind = TypeVar("_Kind", bound=Block)


@dataclass(frozen=True, eq=False)
class Document:
    title: str
    answer: str
    """The answer in a sentence or two. Every format opens with it."""
    blocks: Sequence[Block] = ()
    highlights: Sequence[tuple[str, Cell]] = ()
    """Up to four of the answer's figures, each after its label, which a page sets large."""

    def find(self, kind: type[_Kind]) -> Iterator[_Kind]:
        """All blocks of one kind, those inside details too."""
        return (block for block in _flatten(self.blocks) if isinstance(block, kind))


def code(text: object) -> str:
    """Any text as a code span.

    >>> list(spans(f"see {code('a`b.rddl')}"))
    [('see ', False), ('a`b.rddl', True)]
    """
    inside = printable(str(text))
    fence = "`" * (1 + max(map(len, re.findall("`+", inside)), default=0))
    return f"{fence} {inside} {fence}" if len(fence) > 1 else f"`{inside or ' '}`"


def listed(names: Iterable[object], most: int = 8) -> str:
    """Names as code spans in a sentence.

    >>> listed("abc"), listed("abcd", most=2), listed([])
    ('`a`, `b` and `c`', '`a`, `b` and 2 more', 'none')
    """
    return series([code(name) for name in names], most) or "none"


def spans(text: str) -> Iterator[tuple[str, bool]]:
    """The pieces of a text, each with whether it is code."""
    pieces = _SPAN.split(printable(text))
    for start in range(0, len(pieces), 3):
        if pieces[start]:
            yield pieces[start], False
        if start + 1 < len(pieces):
            fence, inside = pieces[start + 1 : start + 3]
            yield (inside.removeprefix(" ").removesuffix(" ") if len(fence) > 1 else inside), True


def plain(text: str) -> str:
    return "".join(piece for piece, _ in spans(text))


def printable(text: str) -> str:
    """The text with a blank for each character that would steer a terminal or end a line."""
    return _CONTROL.sub(" ", text)


def cell_text(cell: Cell) -> str:
    if isinstance(cell, str):
        return cell
    if _is_number(cell):
        return number(cell)  # type: ignore[arg-type]
    return "" if cell is None else "yes" if cell else "no"


def _is_number(cell: Any) -> bool:
    return isinstance(cell, Real) and not isinstance(cell, bool)


def _flatten(blocks: Iterable[Block]) -> Iterator[Block]:
    for block in blocks:
        yield block
        if isinstance(block, Details):
            yield from _flatten(block.contents)
