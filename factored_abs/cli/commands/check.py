"""``factored-abs check``."""

from __future__ import annotations

import factored_abs as fa
from factored_abs.cli.verb import verb


@verb("check")
def command(problem: fa.Problem) -> fa.Result:
    """Parse, type-check and ground a model, and count its variables."""
    return fa.check(problem)
