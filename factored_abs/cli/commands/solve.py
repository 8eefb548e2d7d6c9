"""``factored-abs solve``."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import click

import factored_abs
from factored_abs.cli import options
from factored_abs.cli.commands.maxq import conditions_option
from factored_abs.cli.verb import verb
from factored_abs.result import Result
from factored_abs.solvers.methods import SOLVERS

if TYPE_CHECKING:
    from factored_abs.frontends.rddl.problem import Problem


def solving_options(command: Callable[..., Result]) -> Callable[..., Result]:
    """The options of ``factored_abs.solve``."""
    method = click.option(
        "--method",
        type=click.Choice(SOLVERS),
        default="exact",
        show_default=True,
        help="exact: the optimum. maxq: the hierarchy's recursively optimal policy. "
        "bounds: a policy and bounds on the optimum, at any size, within --time-limit (default 30 s).",
    )
    return method(conditions_option(options.no_prune(command)))


@verb("solve")
@solving_options
def command(problem: Problem, **solving: Any) -> Result:
    """Find the optimal value and policy. -o FILE.npz saves the policy."""
    solution: Result = factored_abs.solve(problem, **solving)
    return solution
