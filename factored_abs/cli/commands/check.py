"""``factored-abs check``."""

from __future__ import annotations

from typing import TYPE_CHECKING

import factored_abs
from factored_abs.cli.verb import verb
from factored_abs.result import Result

if TYPE_CHECKING:
    from factored_abs.frontends.rddl.problem import Problem


@verb("check")
def command(problem: Problem) -> Result:
    """Parse, type-check and ground a model, and count its variables."""
    return factored_abs.check(problem)
