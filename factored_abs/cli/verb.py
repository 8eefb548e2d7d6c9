"""What every verb's command does around its call of the API: load, limit, save and print."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from functools import wraps
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from factored_abs.api.bundled import bundled
from factored_abs.cli import options, status
from factored_abs.cli.backstop import Backstop
from factored_abs.cli.progress import ProgressBars
from factored_abs.errors import InputError
from factored_abs.limits import limits
from factored_abs.report.numbers import count
from factored_abs.report.output import Report, extension, formats
from factored_abs.result import Result

if TYPE_CHECKING:
    from factored_abs.frontends.rddl.problem import Problem

Work = Callable[..., Result]
_OVERRIDES = {
    "instance": options.instance,
    "horizon": options.horizon,
    "discount": options.discount,
    "non_fluents": options.non_fluents,
    "starts": options.starts,
}


def verb(
    name: str, *, without: Collection[str] = (), writes: bool = False
) -> Callable[[Work], click.Command]:
    """Make a command of a function from a ``Problem``, and its own options, to a result.

    The command takes ``MODEL...``, the options of ``reporting``, and those that change the model:
    ``instance``, ``horizon``, ``discount``, ``non_fluents`` and ``starts``, less any named in ``without``.
    """
    overrides = [key for key in _OVERRIDES if key not in without]

    def decorate(work: Work) -> click.Command:
        @wraps(work)
        def load_and_work(models: Sequence[str], **own: Any) -> Result:
            problem = _load(models, {key: own.pop(key) for key in overrides})
            return work(problem, **own)

        shared = [options.models, *(_OVERRIDES[key] for key in overrides)]
        return reporting(name, writes=writes)(_with_options(load_and_work, shared))

    return decorate


def reporting(name: str, *, writes: bool = False) -> Callable[[Work], click.Command]:
    """Make a command of a function that returns a result, adding the limits, ``-o`` and ``--json``.

    With ``writes``, the files are the work itself: the function gets ``outputs`` and writes them.
    """

    def decorate(work: Work) -> click.Command:
        @wraps(work)
        def run(
            outputs: Sequence[Path],
            as_json: bool,
            details: bool,
            time_limit: float | None,
            memory_limit: int | None,
            **own: Any,
        ) -> None:
            if writes and not outputs:
                raise click.UsageError("name a file to write with -o")
            for path in outputs:
                if not writes:
                    extension(path, formats(name))
                check_writable(path, inputs=[*_named_files(own.values()), *bundled().values()])
            with _limited(time_limit, memory_limit, outputs):
                result = work(outputs=outputs, **own) if writes else work(**own)
            deliver(Report(result), () if writes else outputs, as_json, details)

        shared = [options.outputs, options.as_json, options.details, options.time_limit, options.memory_limit]
        return click.command(name)(_with_options(run, shared))

    return decorate


def check_writable(path: Path, inputs: Sequence[str | Path] = ()) -> None:
    """Refuse an output now, and not after the work that would be lost."""
    try:
        directory = path.resolve().parent
        if not directory.is_dir():
            fault = f"there is no directory {path.parent}"
        elif path.is_dir():
            fault = "it is a directory"
        elif not os.access(directory, os.W_OK) or (path.exists() and not os.access(path, os.W_OK)):
            fault = "permission denied"
        elif path.exists() and any(os.path.exists(name) and path.samefile(name) for name in inputs):  # noqa: PTH110
            fault = "it is one of the inputs"
        else:
            return
    except (OSError, RuntimeError) as error:  # A name that is too long, or a loop of links.
        fault = getattr(error, "strerror", str(error))
    raise InputError(f"cannot write {path}: {fault}")


def _named_files(arguments: Iterable[object]) -> list[str | Path]:
    """Whatever among a command's arguments might name a file."""
    items = (item for value in arguments for item in (value if isinstance(value, tuple) else [value]))
    return [item for item in items if isinstance(item, str | Path)]


def _with_options(function: Callable[..., Any], shared: Sequence[Callable[[Any], Any]]) -> Any:
    """Add options that the help lists after those which the function has."""
    own = vars(function).pop("__click_params__", [])
    for option in reversed(shared):
        option(function)
    vars(function)["__click_params__"] += own
    return function


def _load(models: Sequence[str], overrides: dict[str, Any]) -> Problem:
    from factored_abs.api.load import read
    from factored_abs.frontends.rddl.grounding.size import ground_count
    from factored_abs.frontends.rddl.program import Kind

    problem = read(models, **overrides)
    for warning in problem.program.warnings:
        click.echo(warning, err=True)
    sizes = [
        count(ground_count(problem.program, kind), f"{kind.name.lower()} variable")
        for kind in (Kind.STATE, Kind.ACTION)
    ]
    click.get_current_context().meta[status.MODEL_SIZE] = f"The model as written has {' and '.join(sizes)}."
    return problem


@contextmanager
def _limited(seconds: float | None, memory: int | None, outputs: Sequence[Path]) -> Iterator[None]:
    bars = ProgressBars(visible=sys.stderr.isatty())
    alone = click.get_current_context().obj is status.OWN_PROCESS
    with (
        limits(seconds=seconds, memory=memory, display=bars.show),
        Backstop(bars, seconds, outputs) if alone else nullcontext(),
    ):
        yield


def deliver(report: Report, outputs: Sequence[Path], as_json: bool, details: bool) -> None:
    """Files come first, so that a closed pipe costs none; the answer is printed even if one fails."""
    try:
        for path in outputs:
            report.save(path)
    finally:
        if not isinstance(sys.exception(), KeyboardInterrupt):
            _print(report, as_json, details)
    for path in outputs:
        click.echo(f"wrote {path}", err=True)


def _print(report: Report, as_json: bool, details: bool) -> None:
    if as_json:
        click.echo(report.json())
    else:
        from factored_abs.report.terminal import show

        show(report.document, sys.stdout, details=details)
