"""What RDDL's functions compute. Outside its domain a function gives infinity or NaN, never an exception."""

from __future__ import annotations

import math
import operator
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from typing import Any

_TO_INT = frozenset({"div", "mod", "floor", "ceil", "round", "sgn"})
PICKING = frozenset({"min", "max", "abs"})
"""The functions whose result is one of their arguments, up to its sign."""
LARGEST_FLOAT = sys.float_info.max
_WITHOUT_NUMPY: dict[str, Callable[..., float]] = {
    **{name: getattr(math, name) for name in ("ceil", "cos", "exp", "floor", "pow", "sin", "sqrt")},
    "abs": abs,
    "div": operator.floordiv,
    "max": max,
    "min": min,
    "mod": operator.mod,
    "round": round,
    "fmod": lambda x, y: float(x % y),
    "sgn": lambda x: (x > 0) - (x < 0),
}
"""The common functions. Importing numpy takes longer than grounding most models."""


def is_integral(function: str, integral_arguments: bool) -> bool:
    """Whether the function's result is an int."""
    return function in _TO_INT or (function in PICKING and integral_arguments)


@cache
def on_arrays() -> dict[str, Callable[..., Any]]:
    """Each function, as it applies to numpy arrays or scalars of floats."""
    import numpy as np

    def special(name: str) -> Callable[..., Any]:
        def apply(x: Any) -> Any:
            import scipy.special

            return getattr(scipy.special, name)(x)

        return apply

    same_name = "abs ceil cos cosh exp floor hypot mod sin sinh sqrt tan tanh".split()  # noqa: SIM905
    return {name: getattr(np, name) for name in same_name} | {
        "acos": np.arccos,
        "asin": np.arcsin,
        "atan": np.arctan,
        "div": np.floor_divide,
        "fmod": np.mod,
        "gamma": special("gamma"),
        "ln": np.log,
        "lngamma": special("gammaln"),
        "log": lambda x, base: np.log(x) / np.log(base),
        "max": np.maximum,
        "min": np.minimum,
        "pow": np.power,
        "round": np.rint,
        "sgn": np.sign,
    }


def evaluate(function: str, *arguments: float) -> float:
    """Integer results are exact, however large.

    >>> evaluate("div", -7, 2), evaluate("round", 2.5), evaluate("mod", 3**40, 2), evaluate("ln", 0)
    (-4, 2, 1, -inf)
    """
    if function in ("div", "mod") and isinstance(arguments[0], float) and math.ulp(arguments[0]) > 1:
        return math.nan  # The integer has lost its last digits, on which the result depends.
    if function in _WITHOUT_NUMPY and not any(map(math.isnan, arguments)):
        with suppress(ArithmeticError, ValueError):
            return _WITHOUT_NUMPY[function](*arguments)
    import numpy as np

    with np.errstate(all="ignore"):
        return float(on_arrays()[function](*map(np.float64, arguments)))


def bounded(number: float) -> float:
    """The number, or infinity for an integer that is too large for a float."""
    return math.inf if number > LARGEST_FLOAT else -math.inf if number < -LARGEST_FLOAT else number


def product(left: float, right: float) -> float:
    """Zero times anything, even infinity, is zero."""
    return bounded(left * right) if left and right else 0


def quotient(numerator: float, denominator: float) -> float:
    if denominator == 0:
        return math.inf * numerator
    return numerator / denominator
