"""``factored-abs analyze``."""

from __future__ import annotations

from typing import TYPE_CHECKING

import click

import factored_abs
from factored_abs.cli import options
from factored_abs.cli.verb import verb
from factored_abs.result import Result

if TYPE_CHECKING:
    from factored_abs.frontends.rddl.problem import Problem


@verb("analyze")
@click.option(
    "--why",
    metavar="NAME",
    multiple=True,
    help="Show the chain of reasons for a variable, with source lines.",
)
@click.option(
    "--symbolic",
    metavar="NAME",
    multiple=True,
    help="Leave a non-fluent open, and say for which of its values a variable drops out. Repeatable.",
)
@options.no_prune
def command(problem: Problem, why: tuple[str, ...], symbolic: tuple[str, ...], prune: bool) -> Result:
    """Find which state variables do not matter, and why. A domain alone is analysed for every instance."""
    return factored_abs.analyze(problem, why=why, symbolic=symbolic, prune=prune)
