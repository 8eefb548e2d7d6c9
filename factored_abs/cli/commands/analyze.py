"""``factored-abs analyze``."""

from __future__ import annotations

from typing import Any

import click

import factored_abs as fa
from factored_abs.cli import options
from factored_abs.cli.verb import verb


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
@click.option(
    "--max-loss", type=float, metavar="L", help="Also drop what is proved to cost at most this in all."
)
@options.no_prune
def command(problem: fa.Problem, **settings: Any) -> fa.Result:
    """Find which state variables do not matter, and why. A domain alone is analysed for every instance."""
    return fa.analyze(problem, **settings)
