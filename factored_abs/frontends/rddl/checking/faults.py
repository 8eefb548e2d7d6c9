"""Gathers the errors and warnings of one run, so that a user sees them all at once."""

from __future__ import annotations

from collections.abc import Iterable
from itertools import islice

from factored_abs.errors import Diagnostic, InputError, Position, near_miss

MAX_ERRORS = 100
_MAX_CANDIDATES = 1000


class Faults:
    def __init__(self) -> None:
        self.errors: list[Diagnostic] = []
        self.warnings: list[Diagnostic] = []
        self._reported: set[str] = set()

    def error(self, message: str, position: Position | None) -> None:
        if len(self.errors) == MAX_ERRORS:
            raise InputError([*self._all(), Diagnostic(f"stopped after {MAX_ERRORS} errors")])
        self.errors.append(Diagnostic(message, position))

    def once(self, message: str, position: Position, word: str = "", known: Iterable[str] = ()) -> None:
        """An error that many lines may share. It is reported at the first, with the word's near miss."""
        if message not in self._reported:
            self._reported.add(message)
            self.error(message + suggestion(word, known), position)

    def warn(self, message: str, position: Position) -> None:
        if len(self.warnings) < MAX_ERRORS:
            self.warnings.append(Diagnostic(message, position, "warning"))

    def raise_any(self) -> None:
        if self.errors:
            raise InputError(self._all())

    def _all(self) -> list[Diagnostic]:
        """The errors in the order of the text, and then the warnings, which often hold the cause."""

        def place(error: Diagnostic) -> tuple[str, int]:
            return (error.position.source.name, error.position.offset) if error.position else ("", 0)

        return sorted(self.errors, key=place) + self.warnings


def suggestion(word: str, known: Iterable[str]) -> str:
    return near_miss(word, islice(known, _MAX_CANDIDATES))
