"""A planning problem as users hold it: the program that they wrote, grounded when first needed."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING

from factored_abs.errors import Source
from factored_abs.frontends.rddl.grounding.grounder import Grounder
from factored_abs.frontends.rddl.load import Overrides, load_sources
from factored_abs.frontends.rddl.origin import ground_model
from factored_abs.frontends.rddl.program import Program
from factored_abs.model.mdp import Model

if TYPE_CHECKING:
    import networkx as nx


@dataclass(frozen=True, eq=False, repr=False)
class Problem:
    """What ``factored_abs.load`` returns, and every verb takes.

    >>> import factored_abs as fa
    >>> [variable.name for variable in fa.load("taxi").model.variables]
    ['taxi-y', 'taxi-x', 'passenger', 'destination']
    """

    program: Program
    sources: Sequence[Source] = ()
    overrides: Overrides = field(default_factory=Overrides)
    fallbacks: Sequence[Source] = ()

    @classmethod
    def read(cls, sources: Sequence[Source], overrides: Overrides, fallbacks: Sequence[Source]) -> Problem:
        return cls(load_sources(sources, overrides, fallbacks), sources, overrides, fallbacks)

    def changed(self, changes: Overrides) -> Problem:
        """The same text, read again with more overrides."""
        return self.read(self.sources, self.overrides.then(changes), self.fallbacks)

    @cached_property
    def grounder(self) -> Grounder:
        return Grounder(self.program)

    @cached_property
    def model(self) -> Model:
        """The ground model as written, with nothing pruned."""
        return ground_model(self.grounder)

    def dbn(self) -> nx.DiGraph[str]:
        """The ground DBN as written, as a networkx graph. Each node has a ``kind``."""
        return self.model.dbn()

    def __reduce__(self) -> tuple[object, ...]:
        return Problem, (self.program, self.sources, self.overrides, self.fallbacks)

    def __repr__(self) -> str:
        instance = f", instance {self.program.instance}" if self.program.instance else ""
        return f"<Problem: domain {self.program.domain}{instance}>"
