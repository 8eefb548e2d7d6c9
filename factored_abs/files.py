"""Reading a text file, and writing a file so that a failure leaves the old one whole."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from factored_abs.errors import InputError, Source

PathLike = str | os.PathLike[str]
MAX_CHARACTERS = 32 << 20


def read_source(path: PathLike) -> Source:
    """Read a file. Bytes that are not UTF-8 are replaced, which is harmless in a comment."""
    try:
        with Path(path).open(encoding="utf-8-sig", errors="replace") as file:
            text = file.read(MAX_CHARACTERS + 1)
    except OSError as error:
        raise InputError(f"cannot read '{path}': {(error.strerror or str(error)).lower()}") from None
    if len(text) > MAX_CHARACTERS:
        raise InputError(f"'{path}' is larger than the limit of {MAX_CHARACTERS >> 20} MiB for a file")
    return Source(str(path), text)


@contextmanager
def replacing(path: PathLike) -> Iterator[BinaryIO]:
    """Open a scratch file that takes the place of ``path`` once the block has succeeded."""
    target = Path(path).resolve()
    scratch = target.parent / f".{target.name}.{os.getpid()}.part"
    try:
        file = scratch.open("wb")
        try:
            with file:
                yield file
            scratch.replace(target)
        finally:
            scratch.unlink(missing_ok=True)
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}") from error


def write_text(path: PathLike, text: str) -> None:
    with replacing(path) as file:
        file.write(text.encode(errors="replace"))
