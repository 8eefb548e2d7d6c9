"""What each action can do, as sets of states: the ground that all proposals are built on.

Nothing here has to be a proof. A proposal is only a guess until the prover and the solver have judged it.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Iterator, Mapping
from functools import cache, cached_property, partial
from typing import Protocol

from factored_abs.errors import LimitError
from factored_abs.hierarchy.conditions.prover import Prover
from factored_abs.hierarchy.discovery.actions import Menu
from factored_abs.hierarchy.graph import Leaf
from factored_abs.hierarchy.images import TaskImages
from factored_abs.hierarchy.pruned import reachable_facts
from factored_abs.model import build
from factored_abs.model.expr import Expr, Variable
from factored_abs.symbolic.encoder import Diagram
from factored_abs.symbolic.space import EFFORT


class NoHierarchyError(Exception):
    """The model has no useful hierarchy. The message is the reason, as a clause."""


class Composite(Hashable, Protocol):
    def before(self, effects: ActionEffects, returns: Diagram) -> Diagram:
        """The states in which it can be called, and can return in one of the given states."""


class ActionEffects:
    """The model on the variables that matter, from the prover of a root that calls each action and noop."""

    def __init__(self, prover: Prover, menu: Menu) -> None:
        self.space, self.encoder, self.model = prover.space, prover.space.encoder, prover.model
        self.graph, self.scope = prover.graph, prover.relevant[prover.graph.root]
        if endless := [variable for variable in self.scope if self.space.model.values_of(variable) is None]:
            raise NoHierarchyError(
                f"`{endless[0].name}` has no known bound, so the root's tables would be infinite; "
                "bound it in `state-invariants`"
            )
        if wide := [variable for variable in self.scope if not self.encoder.values(variable)]:
            raise LimitError(
                f"'{wide[0].name}' has too many values for the search; bound it in state-invariants"
            )
        self.noop, *leaves = self.graph.leaves
        self.actions = [leaf for leaf in leaves if leaf.action not in menu.concurrent]
        self.concurrent = [leaf for leaf in leaves if leaf.action in menu.concurrent]
        self.legal = self.where(self.model.legal)
        self.reached = self.space.attempt(
            None, self._reach, self.legal & self.where(reachable_facts(self.model))
        )
        """The states that runs from the starts can meet, or more if that is too hard to find."""
        self._images = TaskImages(self.space, self.scope, [self.legal])
        self._has_long_runs = False
        self.before = cache(self._before)
        self.running = self.reached & ~self.where(self.model.terminal)

    def where(self, *conditions: Expr) -> Diagram:
        """The states in which the conditions may all hold, for some outcome of their draws."""
        return self.encoder.project(self.encoder.all(map(self.encoder.truth, conditions)), self.scope)

    def _before(self, child: Leaf | Composite, returns: Diagram) -> Diagram:
        return (
            self._images.before_target(child, returns)
            if isinstance(child, Leaf)
            else child.before(self, returns)
        )

    def leading_to(self, target: Diagram, children: Iterable[Leaf | Composite], within: Diagram) -> Diagram:
        """The target, and the states from which some calls, all made ``within``, can lead there."""

        def move(child: Leaf | Composite, states: Diagram) -> Diagram:
            return within & self.before(child, states)

        return self.encoder.saturate(target, [partial(move, child) for child in children])

    def stranded(self, target: Diagram, children: Iterable[Leaf | Composite], within: Diagram) -> Diagram:
        """The states ``within`` from which no calls lead to the target. If that takes long, a guess: none."""
        if not self._has_long_runs:
            with self.encoder.attempt(EFFORT):
                return within & ~self.leading_to(target, children, within)
        self._has_long_runs = True
        return self.encoder.false

    def share(self, states: Diagram) -> float:
        """Of the states in which a run has to act."""
        return self._count(states & self.running) / max(self._count(self.running), 1)

    @cached_property
    def changes(self) -> Mapping[Leaf, Mapping[Variable, Diagram]]:
        """Where each action makes a difference to each variable. Noop stands for what happens anyway."""

        def differences(leaf: Leaf) -> Iterator[tuple[Variable, Diagram]]:
            for variable in self.scope:
                value = leaf.model.transitions[variable]
                otherwise = variable if leaf is self.noop else self._drift[variable]
                if value is not otherwise:
                    states = self.where(leaf.available, build.negate(build.equal(value, otherwise)))
                    if (states & self.running).satisfiable():
                        yield variable, states

        return {leaf: dict(differences(leaf)) for leaf in self.graph.leaves}

    @cached_property
    def uses(self) -> Mapping[Leaf, Diagram]:
        """Where each action has an effect, or earns a reward that noop would not."""

        def pays(leaf: Leaf) -> Diagram:
            reward = leaf.model.reward
            more = build.less(self.noop.model.reward, reward) if self.can_wait else build.TRUE
            return self.where(leaf.available, build.less(build.ZERO, reward), more)

        uses = {leaf: self.encoder.any([pays(leaf), *self.changes[leaf].values()]) for leaf in self.actions}
        return {leaf: states for leaf, states in uses.items() if (states & self.running).satisfiable()}

    @cached_property
    def can_wait(self) -> bool:
        return (self.where(self.noop.available) & self.running).satisfiable()

    @cached_property
    def drifts(self) -> Mapping[Variable, Diagram]:
        """Where each variable may change with no action to cause it."""
        changes = {v: self.where(build.negate(build.equal(value, v))) for v, value in self._drift.items()}
        return {variable: at for variable, at in changes.items() if (at & self.running).satisfiable()}

    @cached_property
    def _drift(self) -> Mapping[Variable, Expr]:
        def drift(variable: Variable) -> Expr:
            values = {leaf.model.transitions[variable] for leaf in self.graph.leaves}
            return self.noop.model.transitions[variable] if self.can_wait or len(values) == 1 else variable

        return {variable: drift(variable) for variable in self.scope}

    def _count(self, states: Diagram) -> int:
        return self.encoder.count(states, self.scope)

    def _reach(self) -> Diagram:
        images = TaskImages(self.space, self.scope)
        return self.legal & images.reached(self.graph.root, images.starts)


def fluent_of(action: Leaf) -> str:
    return "-".join(dict.fromkeys(variable.fluent for variable in action.action))
