"""The names in an exported model: those of the original wherever RDDL allows.

A domain cannot mention an instance's objects, so they become enum values, which tools spell alike in ground
names. A type loses the objects that nothing is left of. A state fluent keeps its parameters if all of its
groundings on the remaining objects are kept; else each that is kept becomes a fluent of its own.
"""

from __future__ import annotations

import itertools
import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from factored_abs.model.expr import Expr, Type, Variable, walk
from factored_abs.model.mdp import Model
from factored_abs.model.values import ground_name
from factored_abs.words import fresh, grouped

_RESERVED = """
    action-fluent action-preconditions argmax argmin bool case cdfs cholesky col cpfs default derived-fluent
    det discount domain else exists false forall horizon if init-state instance int interm-fluent inverse
    level max-nondef-actions neg-inf non-fluent non-fluents object objects observ-fluent otherwise
    param-fluent pinverse policy pos-inf pvariables real requirements reward row state-action-constraints
    state-fluent state-invariants switch terminal terminate-when termination then true types
""".split()  # noqa: SIM905
"""The words that pyRDDLGym does not take as names."""


@dataclass(frozen=True)
class Declaration:
    """A fluent of the exported domain."""

    name: str
    parameters: tuple[Type, ...]
    groundings: Mapping[tuple[str, ...], Variable]
    """By their arguments, as enum values."""


class Names:
    def __init__(self, model: Model) -> None:
        written = model.written
        self._written = {*written.variables, *written.actions, *written.observations}
        self._groundings = {(v.fluent, v.arguments): v for v in self._written}
        self._taken = set(_RESERVED)
        self._type_names: dict[Type, str] = {}
        self.labels: dict[Type, dict[str, str]] = {}
        """For each type that is declared, the enum value of each label that is left."""
        variables = [*model.actions, *model.variables, *model.observations]
        values = self._declare_types(model, variables)
        # pyRDDLGym cannot tell a fluent without parameters from a value of the same name.
        kept = {variable.fluent: variable.arguments for variable in variables if variable in self._written}
        self._taken |= values - {fluent for fluent, arguments in kept.items() if arguments}
        self._fluents = {fluent: self.fresh(fluent) for fluent in kept}
        self._taken |= values
        self.actions = self._declarations(model.actions, complete=True)
        self.states = self._declarations(model.variables)
        self.observations = self._declarations(tuple(model.observations))
        self.of: dict[Expr, str] = {
            variable: ground_name(declaration.name, arguments)
            for declaration in (*self.actions, *self.states, *self.observations)
            for arguments, variable in declaration.groundings.items()
        }

    def fresh(self, wish: str) -> str:
        """A fluent's name like ``wish`` that nothing has yet."""
        return fresh(_identifier(wish), self._taken)

    def type(self, type: Type) -> str:
        return self._type_names.get(type, type.name)

    def _parameters(self, variable: Variable) -> tuple[Type, ...]:
        return variable.parameters if variable in self._written else ()

    def _declare_types(self, model: Model, variables: Sequence[Variable]) -> set[str]:
        """Returns the names that values have taken."""
        used: dict[Type, set[str]] = {}
        for variable in variables:
            for type, label in zip(self._parameters(variable), variable.arguments, strict=False):
                used.setdefault(type, set()).add(label)
        nodes = walk([*variables, *model.outputs, *(rule.condition for rule in model.rules)])
        used |= {type: set(type.labels) for type in dict.fromkeys(node.type for node in nodes) if type.labels}
        written = [type for type in model.origin.types if type in used]
        types, values = set(_RESERVED), set[str]()
        for type in dict.fromkeys([*written, *used]):  # The original's types have first choice of names.
            self._type_names[type] = fresh(_identifier(type.name), types)
            left = [label for label in type.labels if label in used[type]]
            stems = [label.removeprefix("@") if type in written else _identifier(label) for label in left]
            self.labels[type] = {
                label: "@" + fresh(stem, values) for label, stem in zip(left, stems, strict=True)
            }
        return values

    def _declarations(self, variables: Sequence[Variable], complete: bool = False) -> list[Declaration]:
        """With ``complete``, groundings that were dropped come back, so that the fluent keeps its name."""
        groups = grouped(variables, lambda v: v.fluent if v in self._written else v)
        declarations = []
        for key, group in groups.items():
            types = self._parameters(group[0])
            labels = [self.labels[type] for type in types]
            if isinstance(key, str) and (complete or len(group) == math.prod(map(len, labels))):
                groundings = {
                    tuple(map(dict.__getitem__, labels, arguments)): self._groundings[key, arguments]
                    for arguments in itertools.product(*labels)
                }
                declarations.append(Declaration(self._fluents[key], types, groundings))
            else:
                declarations += [Declaration(self.fresh(v.name), (), {(): v}) for v in group]
        return declarations


def rddl_name(text: str) -> str:
    """The text itself if RDDL takes it as a block's name, and else a name like it."""
    return text if re.fullmatch(r"[A-Za-z][\w-]*", text, re.ASCII) else _identifier(text)


def _identifier(text: str) -> str:
    """
    >>> _identifier("at(x1,@north)")
    'at_x1_north'
    """
    stem = re.sub(r"[^A-Za-z0-9-]+", "_", text).strip("_-")
    return stem if stem[:1].isalpha() else f"n{stem}"
