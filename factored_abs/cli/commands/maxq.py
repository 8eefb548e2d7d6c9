"""``factored-abs maxq``."""

from __future__ import annotations

from typing import TYPE_CHECKING

import click

import factored_abs
from factored_abs.cli.verb import verb
from factored_abs.result import Result

if TYPE_CHECKING:
    from factored_abs.frontends.rddl.problem import Problem

conditions_option = click.option(
    "--conditions",
    metavar="LIST",
    help="The MAXQ conditions to use: some of subtask,leaf,result,termination,shielding, or none.  "
    "[default: all]",
)


@verb("maxq")
@conditions_option
def command(problem: Problem, conditions: str | None) -> Result:
    """Prove what each MAXQ subtask may ignore, and count its tables."""
    return factored_abs.maxq(problem, conditions)
