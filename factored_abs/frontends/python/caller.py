"""The place in the user's Python code that a variable, a draw or a fault comes from."""

from __future__ import annotations

import inspect
import itertools
import linecache
from functools import lru_cache
from types import CodeType

from factored_abs.errors import InputError, Position, Source

_PACKAGE = __name__.removesuffix("caller")


def caller() -> Position:
    """The expression that the innermost frame outside this front end is evaluating."""
    frame = inspect.currentframe()
    assert frame is not None
    while frame.f_back and frame.f_globals.get("__name__", "").startswith(_PACKAGE):
        frame = frame.f_back
    return _position(frame.f_code.co_filename, frame.f_code, frame.f_lasti)


def fault(message: str) -> InputError:
    return InputError(message, caller())


@lru_cache(maxsize=1024)
def _position(file: str, code: CodeType, byte: int) -> Position:
    line, _, column, _ = next(itertools.islice(code.co_positions(), byte // 2, None))
    lines, row = linecache.getlines(file), (line or 1) - 1
    if row >= len(lines):  # Code that was typed at a prompt has no text.
        return Position(Source(file, "\n" * (row + 1)), row)
    before = lines[row].encode()[: column or 0].decode(errors="ignore")  # Python counts columns in bytes.
    return Position(_source(file, "".join(lines)), sum(map(len, lines[:row])) + len(before))


_source = lru_cache(maxsize=16)(Source)
