"""``factored-abs learn``."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import click

import factored_abs as fa
from factored_abs.cli import options
from factored_abs.cli.commands.maxq import conditions_option
from factored_abs.cli.verb import verb
from factored_abs.hierarchy.learning.schedules import COOLING, LEARNERS, RATE, TEMPERATURE


def _tuning(context: click.Context, option: click.Parameter, texts: Sequence[str]) -> dict[str, float]:
    settings = (setting.rpartition("=") for text in texts for setting in text.split(","))
    return {name.strip(): click.FLOAT(number, option, context) for name, _, number in settings}


@verb("learn")
@options.count("--steps", 100_000, "Actions in each run.")
@options.count("--runs", 10, "Runs of each learner.")
@options.seed
@conditions_option
@click.option("--learners", metavar="LIST", help=f"Run only some of {', '.join(LEARNERS)}.")
@click.option("--keep", multiple=True, metavar="VARS", help="Add Q-learning that sees only these variables.")
@click.option("--by", multiple=True, metavar="EXPR", help="Let it see the value of this. Repeatable.")
@click.option(
    "--rate",
    multiple=True,
    callback=_tuning,
    metavar="[LEARNER=]A",
    help=f"The learning rate. Repeatable.  [default: {RATE}]",
)
@click.option(
    "--temperature",
    type=float,
    metavar="T",
    help=f"Of Boltzmann exploration, at first.  [default: {TEMPERATURE:g}, or less for rewards below 1]",
)
@click.option(
    "--cooling",
    multiple=True,
    callback=_tuning,
    metavar="[LEARNER[.TASK]=]F",
    help=f"Multiplies a task's temperature whenever it ends. Repeatable.  [default: {COOLING}]",
)
def command(problem: fa.Problem, keep: Sequence[str], by: Sequence[str], **settings: Any) -> fa.Result:
    """Compare flat Q-learning with MAXQ-Q. -o FILE.svg or FILE.csv saves the curves."""
    return fa.learn(problem, keep=keep or None, by=by or None, **settings)
