"""From a result to any format.

``report/verbs/VERB.py`` holds ``document(result)`` and ``as_json(result)``. If the verb has more formats than
``TEXTS``, its ``FORMATS`` maps their extensions to writers, as in ``PICTURES | GRAPHS``. A renderer is
imported only when its format is asked for.
"""

from __future__ import annotations

from collections.abc import Callable, Collection
from functools import cached_property
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import Any

from factored_abs.arguments import checked
from factored_abs.errors import InputError, near_miss
from factored_abs.files import PathLike, replacing, write_text
from factored_abs.report.document import Document, Figure, Table
from factored_abs.result import Result

Writer = Callable[[Any, Path], None]
"""Writes a result to a path."""


class Report:
    def __init__(self, result: Result) -> None:
        self.result = result

    @cached_property
    def document(self) -> Document:
        document: Document = _layout(self.result.verb).document(self.result)
        return document

    def text(self, *, details: bool = False) -> str:
        from factored_abs.report import terminal

        return terminal.text(self.document, details=details).removesuffix("\n")

    def json(self) -> str:
        from factored_abs.report.data import strict_json

        return strict_json(_layout(self.result.verb).as_json(self.result))

    def markdown(self) -> str:
        from factored_abs.report.markdown import markdown

        return markdown(self.document)

    def latex(self) -> str:
        from factored_abs.report.latex import latex

        return latex(self.document)

    def csv(self) -> str:
        from factored_abs.report.data import table_csv

        summary = Table(["quantity", "value"], self.document.highlights)
        return table_csv(max(self.document.find(Table), key=lambda table: table.main, default=summary))

    def html(self) -> str:
        from factored_abs.report.page import page

        return page(self.document)

    def notebook(self) -> str:
        from factored_abs.report.page import embedded

        return embedded(self.document)

    @checked
    def save(self, path: PathLike) -> None:
        writers = formats(self.result.verb)
        writers[extension(path, writers)](self.result, Path(path))


def formats(verb: str) -> dict[str, Writer]:
    return TEXTS | getattr(_layout(verb), "FORMATS", {})


def extension(path: PathLike, known: Collection[str]) -> str:
    """The path's extension, which must be one of those known."""
    suffix = Path(path).suffix.lower()
    if suffix not in known:
        raise InputError(
            f"cannot write {path}: its extension must be one of {' '.join(known)}{near_miss(suffix, known)}"
        )
    return suffix


def _layout(verb: str) -> ModuleType:
    return import_module(f"factored_abs.report.verbs.{verb}")


def _text_writer(render: Callable[[Report], str]) -> Writer:
    return lambda result, path: write_text(path, render(Report(result)).rstrip("\n") + "\n")


def _write_picture(result: Result, path: Path) -> None:
    if (figure := next(Report(result).document.find(Figure), None)) is None:
        raise InputError(f"cannot write {path}: this result has no figure")
    with replacing(path) as file:
        figure.draw().save(file, path.suffix[1:].lower())


def _write_graph(result: Result, path: Path) -> None:
    graphs = filter(None, (figure.draw().dot() for figure in Report(result).document.find(Figure)))
    if (graph := next(graphs, None)) is None:
        raise InputError(f"cannot write {path}: this result has no graph")
    write_text(path, graph)


TEXTS: dict[str, Writer] = {
    ".html": _text_writer(Report.html),
    ".md": _text_writer(Report.markdown),
    ".tex": _text_writer(Report.latex),
    ".csv": _text_writer(Report.csv),
    ".json": _text_writer(Report.json),
    ".txt": _text_writer(lambda report: report.text(details=True)),
}
PICTURES: dict[str, Writer] = dict.fromkeys([".svg", ".png", ".pdf"], _write_picture)
GRAPHS: dict[str, Writer] = {".dot": _write_graph}
