"""``factored-abs export``."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import click
from click.core import ParameterSource

import factored_abs as fa
from factored_abs.cli import options
from factored_abs.cli.commands.abstract import block_options
from factored_abs.cli.verb import verb


@verb("export", writes=True)
@block_options
@click.option(
    "--family", metavar="NAME", help="The abstract model to write: weighted or interval.  [default: weighted]"
)
@options.no_prune
def command(problem: fa.Problem, outputs: Sequence[Path], prune: bool, **settings: Any) -> fa.Result:
    """Write a model for other tools: -o FILE with .rddl, .drn, .umb, .npz, .pomdp, .dot or .svg.

    With blocks or a family, it is the abstract model.
    """
    source = click.get_current_context().get_parameter_source
    given = {name: value for name, value in settings.items() if source(name) is not ParameterSource.DEFAULT}
    return fa.export(problem, *outputs, prune=prune, **given)
