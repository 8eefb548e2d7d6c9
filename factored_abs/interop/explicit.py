"""Exports a model state by state: the ground one, or an abstraction of it."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import BinaryIO

import numpy as np

from factored_abs.abstraction.comparison import Comparison
from factored_abs.abstraction.ground import Ground
from factored_abs.abstraction.unlisted import UnlistedComparison
from factored_abs.arrays import Ints
from factored_abs.explicit.explore import faults_as_written
from factored_abs.explicit.states import StateSet
from factored_abs.files import replacing
from factored_abs.interop import npz, pomdp, storm
from factored_abs.interop.export import Written
from factored_abs.interop.listing import Listing, Run
from factored_abs.model.mdp import Model
from factored_abs.model.naming import named_action, spell
from factored_abs.reductions import pruning
from factored_abs.reductions.reduction import Guarantee


class Writer(ABC):
    """Has a method for each format."""

    def drn(self, path: Path) -> Written:
        return self._for_storm(storm.write_drn, path)

    def umb(self, path: Path) -> Written:
        return self._for_storm(storm.write_umb, path)

    def npz(self, path: Path) -> Written:
        with replacing(path) as file:
            npz.write_npz(self._listing, *self._states, file)
        return Written(path, self._content(self._listing))

    @abstractmethod
    def pomdp(self, path: Path) -> Written: ...

    def _for_storm(self, write: Callable[[storm.StormModel, BinaryIO], None], path: Path) -> Written:
        model = storm.StormModel.of(self._listing)
        with replacing(path) as file:
            write(model, file)
        return Written(path, self._content(model.listing), model.formulas, len(model.listing.starts))

    @property
    @abstractmethod
    def _listing(self) -> Listing: ...

    @property
    @abstractmethod
    def _states(self) -> tuple[StateSet, Ints | None]:
        """Assignments of the variables, and the block of each if there are blocks."""

    @abstractmethod
    def _content(self, listing: Listing) -> str: ...


@dataclass(frozen=True, eq=False)
class Explicit(Writer):
    """With a comparison, the model is that of one ``family`` on its blocks."""

    ground: Ground
    comparison: Comparison | None = None
    family: str = "weighted"

    @classmethod
    def of(cls, written: Model, prune: bool) -> Explicit:
        model = pruning.prune(written, Guarantee.OPTIMAL).model if prune else written
        with faults_as_written(written, written.horizon):
            return cls(Ground.of(model, prune=False))

    def pomdp(self, path: Path) -> Written:
        """The states are the ground ones. Without blocks, each is an observation of its own."""
        abstraction = self.comparison and self.comparison.abstraction
        mdp = abstraction.mdp if abstraction else self.ground.mdp
        blocks = abstraction.blocks if abstraction else np.arange(mdp.size)
        with replacing(path) as file:
            listing = pomdp.write_pomdp(Listing.of(mdp, self._names), blocks, file)
        content = f"a POMDP of {_sizes(listing)}"
        if listing.size > mdp.size:
            content += ". An extra first step draws and shows the start, so rewards come one step later"
        return Written(path, content)

    @cached_property
    def _listing(self) -> Listing:
        if self.comparison is None:
            return Listing.of(self.ground.mdp, self._names)
        weighted = self.comparison.weighted_mdp()
        if self.family == "weighted":
            return Listing.of(weighted, self._names)
        return Listing.of_intervals(self.comparison.interval_mdp(), self._names, weighted)

    @property
    def _states(self) -> tuple[StateSet, Ints | None]:
        return self.ground.mdp.states, self.comparison.abstraction.blocks if self.comparison else None

    @cached_property
    def _names(self) -> list[str]:
        """Without spaces, which end a label in DRN."""
        if self.comparison and (renaming := self.comparison.abstraction.partition.renaming) is not None:
            return [f"abstract={action}" for action in range(renaming.max(initial=-1) + 1)]
        actions = range(len(self.ground.mdp.joint_actions))
        return [self.ground.describe_action(action).replace(" ", "") for action in actions]

    def _content(self, listing: Listing) -> str:
        kind = f"the {self.family} abstraction, an MDP" if self.comparison else "an MDP"
        cut = ", as far as the horizon reaches" if self.ground.cut else ""
        return f"{kind} of {_sizes(listing)}{cut}"


@dataclass(frozen=True, eq=False)
class Unlisted(Writer):
    """The model of one ``family`` on blocks that were built from the DBN."""

    comparison: UnlistedComparison
    family: str

    def pomdp(self, path: Path) -> Written:
        self.comparison.state_map()

    @cached_property
    def _listing(self) -> Listing:
        projected = self.comparison.require_projected()
        if projected.obstacle:
            raise projected.obstacle.as_error()
        if self.family == "weighted":
            mdp = projected.weighted_mdp()
            return Listing.of(mdp, self._names(mdp.joint_actions))
        projection, model = projected.projection, self.comparison.original
        starts = np.flatnonzero(projection.starts)
        run = Run(starts, projection.starts[starts], model.horizon, model.discount)
        return Listing.of_intervals(projected.interval_mdp(), self._names(projection.joint_actions), run)

    @property
    def _states(self) -> tuple[StateSet, Ints | None]:
        return self.comparison.require_projected().projection.blocks, np.arange(self.comparison.blocks)

    def _names(self, joint_actions: Ints) -> list[str]:
        model = self.comparison.require_projected().projection.resolution.model
        return [spell(named_action(model, action)).replace(" ", "") or "noop" for action in joint_actions]

    def _content(self, listing: Listing) -> str:
        return f"the {self.family} abstraction, built from the DBN: an MDP of {_sizes(listing)}"


def _sizes(listing: Listing) -> str:
    return (
        f"{listing.size:,} states, {len(listing.actions):,} choices and {len(listing.targets):,} transitions"
    )
