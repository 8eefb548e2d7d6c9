"""From what a user passed to a verb, to the model that the verb works on."""

from __future__ import annotations

from typing import TYPE_CHECKING, cast

from factored_abs.errors import InputError
from factored_abs.frontends.rddl.problem import Problem
from factored_abs.model.mdp import Model

if TYPE_CHECKING:
    from factored_abs.explicit.mdp import ExplicitMDP

ModelLike = Problem | Model


def as_model(given: object) -> Model:
    """Refuses what is often passed by mistake, such as a file's name or the result of a verb."""
    if isinstance(given, Problem):
        return given.model
    if isinstance(given, Model):
        return given
    if type(given).__name__ == "ExplicitMDP":  # By name, since importing the class loads numba.
        from factored_abs.explicit.tabular import table_model

        return table_model(cast("ExplicitMDP", given))
    hint = "; pass its .model" if isinstance(getattr(given, "model", None), Model) else ""
    raise InputError(
        f"this takes a Model or what factored_abs.load returns, not a {type(given).__name__}{hint}"
    )
