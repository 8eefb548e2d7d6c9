"""``factored-abs simulate``."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import click

import factored_abs
from factored_abs.cli import options
from factored_abs.cli.commands.solve import solving_options
from factored_abs.cli.verb import verb
from factored_abs.limits import limits, seconds_left
from factored_abs.result import Result

if TYPE_CHECKING:
    from factored_abs.frontends.rddl.problem import Problem


@verb("simulate")
@click.option("--policy", metavar="FILE|noop|random", help="Run this policy, and do not solve first.")
@click.option("--episodes", type=click.IntRange(min=1), default=1000, show_default=True, metavar="N")
@options.seed
@solving_options
def command(problem: Problem, policy: str | None, episodes: int, seed: int, **solving: Any) -> Result:
    """Run a policy in the full model: by default the one that solve finds."""
    # Bounds use all the time that they are given, so some is held back for simulating.
    with limits(seconds=0.8 * seconds_left() if solving["method"] == "bounds" else None):
        chosen = policy or factored_abs.solve(problem, **solving).policy
    return factored_abs.simulate(problem, chosen, episodes=episodes, seed=seed)
