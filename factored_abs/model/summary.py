"""How large a model is: the result of ``check``."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass
from typing import NamedTuple

from factored_abs.errors import Diagnostic
from factored_abs.model.mdp import Model
from factored_abs.result import Result


class FluentCount(NamedTuple):
    """A fluent, with its kind and its types as RDDL spells them."""

    name: str
    parameters: tuple[str, ...]
    kind: str
    range: str
    groundings: int


@dataclass(frozen=True)
class Summary(Result):
    """What ``check`` found in a model that has no fault."""

    verb = "check"

    domain: str
    instance: str | None
    fluents: tuple[FluentCount, ...]
    horizon: int | None
    discount: float
    tasks: tuple[str, ...]
    warnings: tuple[Diagnostic, ...] = ()
    not_grounded: str | None = None
    """Why the model was too large to ground, if it was."""

    @property
    def state_variables(self) -> int:
        return self.count("state-fluent")

    @property
    def action_variables(self) -> int:
        return self.count("action-fluent")

    def count(self, kind: str) -> int:
        return sum(fluent.groundings for fluent in self.fluents if fluent.kind == kind)


def summarise(model: Model) -> Summary:
    kinds = {"state": model.variables, "observ": model.observations, "action": model.actions}
    counts = Counter(
        (v.fluent, tuple(type.name for type in v.parameters), f"{kind}-fluent", v.type.name)
        for kind, variables in kinds.items()
        for v in variables
    )
    fluents = tuple(FluentCount(*fluent, groundings) for fluent, groundings in counts.items())
    hierarchy = None if model.reduction else model.origin.hierarchy
    tasks = tuple(hierarchy.tasks) if hierarchy else ()
    return Summary(model.domain, model.name, fluents, model.horizon, model.discount, tasks)
