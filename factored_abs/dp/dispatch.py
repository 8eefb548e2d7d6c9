"""Picks the exact solver that suits an explicit MDP's horizon and discount."""

from __future__ import annotations

import math

from factored_abs.dp.optimum import Optimum
from factored_abs.errors import LimitError
from factored_abs.explicit.mdp import ExplicitMDP


def optimise(mdp: ExplicitMDP) -> Optimum:
    """The optimal values and picks of a listed MDP.

    >>> import factored_abs as fa
    >>> round(fa.optimise(fa.explore(fa.load("taxi").model)).value, 2)
    7.93
    """
    if mdp.horizon is not None:
        from factored_abs.dp.finite import solve
    elif mdp.discount < 1:
        from factored_abs.dp.discounted import solve
    else:
        from factored_abs.dp.undiscounted import solve
    optimum = solve(mdp)
    if not math.isfinite(optimum.value):
        raise LimitError("the total reward is too large for floating point; scale the rewards down")
    return optimum
