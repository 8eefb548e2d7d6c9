"""The operators, functions and distributions that RDDL has, with their precedence and types."""

from __future__ import annotations

from typing import NamedTuple

COMPARISONS = ("==", "~=", "<", "<=", ">", ">=")
CONNECTIVES = ("<=>", "=>", "|", "^")
_LEVELS = (*([connective] for connective in CONNECTIVES), COMPARISONS, ("+", "-"), ("*", "/"))
PRECEDENCE = {operator: level for level, operators in enumerate(_LEVELS) for operator in operators}
"""Higher binds tighter. All binary operators group to the left."""

NUMBERS = ("bool", "int", "real")
"""Each widens to those after it."""
RESERVED = ("if", "then", "else", "switch", "case", "default", "true", "false", "pos-inf", "neg-inf")

QUANTIFIERS = ("forall", "exists")
DISCRETE = ("Discrete", "UnnormDiscrete")
CHOICES = ("argmin", "argmax", *DISCRETE)
"""The aggregates whose result is one of the objects."""
AGGREGATES = ("sum", "prod", "avg", "min", "max", *QUANTIFIERS, *CHOICES)
WITH_NEUTRAL = ("sum", "prod", *QUANTIFIERS)
"""The aggregates that have a value over no objects."""

DELTAS = ("KronDelta", "DiracDelta")
"""Degenerate distributions: each is just its argument."""
MATRIX_OPERATIONS = ("det", "inverse", "pinverse", "cholesky")
VECTOR_DISTRIBUTIONS = ("Dirichlet", "Multinomial", "MultivariateNormal", "MultivariateStudent")
WIDEST = "widest"
"""As a result: an int if no argument is real, and else a real."""


class Signature(NamedTuple):
    parameters: tuple[str, ...]
    result: str


def _each(names: str, *parameters: str, result: str) -> dict[str, Signature]:
    return dict.fromkeys(names.split(), Signature(parameters, result))


FUNCTIONS = {
    **_each("abs", "real", result=WIDEST),
    **_each("min max", "real", "real", result=WIDEST),
    **_each("sgn round floor ceil", "real", result="int"),
    **_each("div mod", "int", "int", result="int"),
    **_each("exp ln sqrt gamma lngamma cos sin tan acos asin atan cosh sinh tanh", "real", result="real"),
    **_each("pow log fmod hypot", "real", "real", result="real"),
}
DISTRIBUTIONS = {
    **_each("Bernoulli", "real", result="bool"),
    **_each("Poisson Geometric", "real", result="int"),
    **_each("Binomial", "int", "real", result="int"),
    **_each("NegativeBinomial", "real", "real", result="int"),
    **_each("Exponential Student ChiSquare", "real", result="real"),
    **_each("Uniform Normal Weibull Gamma Beta Pareto Gumbel", "real", "real", result="real"),
    **_each("Laplace Cauchy Gompertz Kumaraswamy", "real", "real", result="real"),
}
