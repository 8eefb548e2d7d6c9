"""``factored-abs discover``."""

from __future__ import annotations

from typing import TYPE_CHECKING

import factored_abs
from factored_abs.cli.verb import verb
from factored_abs.result import Result

if TYPE_CHECKING:
    from factored_abs.frontends.rddl.problem import Problem


@verb("discover")
def command(problem: Problem) -> Result:
    """Propose a MAXQ hierarchy: -o FILE.rddl writes it."""
    return factored_abs.discover(problem)
