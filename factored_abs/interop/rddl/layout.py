"""Breaks long lines of RDDL where a reader would: at the loosest operators outside the fewest brackets."""

from __future__ import annotations

import re
import textwrap
from collections.abc import Iterable, Iterator
from itertools import pairwise

INDENT = "    "
_BREAKS = ("case |default :", "else ", "then ", r"\| ", r"\^ ", r"[+-] ", r"(?<=, )")
"""What a new line may start with, best first."""
_ALWAYS_BROKEN = 2
_MARKS = re.compile(r"([(\[{])|([)\]}])| (?=" + "|".join(f"({start})" for start in _BREAKS) + ")")


def wrapped(line: str, width: int = 110) -> Iterator[str]:
    """
    >>> print(*wrapped("x' = if (a | b) then one + two else if (c) then three else four;", 32), sep="\\n")
    x' = if (a | b) then one + two
        else if (c) then three
        else four;
    """
    margin = line[: len(line) - len(line.lstrip())]
    stack = [(line.lstrip(), margin, margin + INDENT)]
    while stack:
        text, first, hanging = stack.pop()
        rank, pieces = (0, [text]) if len(first + text) <= width else _split(text)
        if len(pieces) == 1:
            yield from textwrap.wrap(
                text, width, initial_indent=first, subsequent_indent=hanging,
                break_long_words=False, break_on_hyphens=False,
            ) or [""]  # fmt: skip
            continue
        head, *rest = pieces if rank < _ALWAYS_BROKEN else _packed(pieces, width - len(hanging))
        stack += [(piece, hanging, hanging + INDENT) for piece in reversed(rest)]
        stack.append((head, first, hanging + INDENT))


def indented(lines: Iterable[str]) -> list[str]:
    return [INDENT + line if line else line for line in lines]


def _split(text: str) -> tuple[int, list[str]]:
    places: dict[tuple[int, int], list[int]] = {}
    depth = 0
    for mark in _MARKS.finditer(text):
        depth += bool(mark[1]) - bool(mark[2])
        if mark[0] == " ":
            places.setdefault((depth, (mark.lastindex or 0) - 3), []).append(mark.start())
    best = min(places, default=(0, 0))
    cuts = [-1, *places.get(best, ()), len(text)]
    return best[1], [text[start + 1 : end] for start, end in pairwise(cuts)]


def _packed(pieces: list[str], width: int) -> list[str]:
    lines = pieces[:1]
    for piece in pieces[1:]:
        if len(lines[-1]) + len(piece) < width:
            lines[-1] += " " + piece
        else:
            lines.append(piece)
    return lines
