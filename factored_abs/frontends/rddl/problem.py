"""A planning problem as users hold it: the program that they wrote, grounded when first needed."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

from factored_abs.frontends.rddl.grounding.grounder import Grounder
from factored_abs.frontends.rddl.origin import ground_model
from factored_abs.frontends.rddl.program import Program
from factored_abs.model.dbn import dbn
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

    @cached_property
    def grounder(self) -> Grounder:
        return Grounder(self.program)

    @cached_property
    def model(self) -> Model:
        """The ground model as written, with nothing pruned."""
        return ground_model(self.grounder)

    def dbn(self) -> nx.DiGraph[str]:
        """The ground DBN as written, as a networkx graph. Each node has a ``kind``."""
        return dbn(self.model)

    def __reduce__(self) -> tuple[type[Problem], tuple[Program]]:
        return Problem, (self.program,)

    def __repr__(self) -> str:
        instance = f", instance {self.program.instance}" if self.program.instance else ""
        return f"<Problem: domain {self.program.domain}{instance}>"
