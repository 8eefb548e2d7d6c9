"""Runs families side by side on one partition, and checks each policy in the ground MDP."""

from __future__ import annotations

import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property

from factored_abs.abstraction.aggregation import Abstraction, Weighting
from factored_abs.abstraction.budget import allowance
from factored_abs.abstraction.criteria.description import description, tree_over
from factored_abs.abstraction.criteria.refinement import Refinement
from factored_abs.abstraction.dynamics.intervals import IntervalMDP, interval_mdp
from factored_abs.abstraction.dynamics.sets import Members
from factored_abs.abstraction.families import MEMORYLESS, Answer, Family
from factored_abs.abstraction.ground import Ground
from factored_abs.abstraction.partition import Criterion
from factored_abs.abstraction.plans import Memoryless
from factored_abs.abstraction.reduction import as_reduction
from factored_abs.abstraction.row import Row
from factored_abs.abstraction.running import FamilyResults, FamilyRuns
from factored_abs.arrays import Ints
from factored_abs.errors import InputError
from factored_abs.explicit.mdp import ExplicitMDP
from factored_abs.model.mdp import Model
from factored_abs.model.values import Value
from factored_abs.policies.policy import situation
from factored_abs.policies.tree import Tree


@dataclass(frozen=True, eq=False, kw_only=True)
class Comparison(FamilyResults):
    """The blocks, and a row for each family.

    >>> import factored_abs as fa
    >>> result = fa.abstract(fa.load("taxi"), keep=["taxi-x", "taxi-y", "passenger"], families=["robust"])
    >>> result.families["robust"].lower <= result.optimal <= result.families["robust"].upper
    True
    """

    abstraction: Abstraction
    families: Mapping[str, Row]
    optimal: float | None

    verb = "abstract"
    listed = True

    @property
    def blocks(self) -> int:
        return self.abstraction.partition.size

    @property
    def states(self) -> int:
        return self.abstraction.mdp.size

    @property
    def state_blocks(self) -> Ints:
        """The block of each state, in the order of ``state_map``."""
        return self.abstraction.partition.blocks

    def state_map(self) -> Iterator[tuple[dict[str, Value], int]]:
        """Each state of the pruned model, with its block."""
        states = self.abstraction.ground.named_states(limited=False)
        return zip(states, self.state_blocks.tolist(), strict=True)

    def block_of(self, state: Mapping[str, Value]) -> int:
        """A variable that is not named is as in the start state or, with several starts, at its default."""
        ground = self.abstraction.ground
        return int(self.state_blocks[ground.index(situation(ground.written, state, None)[0])[0]])

    def describe(self, block: int) -> str:
        """What the states of a block have in common, or failing that, one of them."""
        partition, states = self.abstraction.partition, self.abstraction.ground.mdp.states
        if partition.describe:
            return partition.describe(block)
        example = states.describe(int(partition.representatives[block]))
        return description(self._tree, partition.blocks == block) or f"such as {example}"

    @cached_property
    def _tree(self) -> Tree:
        return tree_over(self.abstraction.ground)

    @property
    def refinement(self) -> Refinement | None:
        """With ``max_loss`` or ``max_blocks``: the curve of size against loss, and the variables' ranking."""
        partition = self.abstraction.partition
        return partition if isinstance(partition, Refinement) else None

    @cached_property
    def model(self) -> Model:
        """The MDP of the weighted family, as a model that any verb takes. Its ``reduction`` leads back."""
        return as_reduction(self.abstraction).model

    def weighted_mdp(self) -> ExplicitMDP:
        """The abstract MDP of the weighted family. Its states are the numbers in ``abstraction.blocks``."""
        return self.abstraction.shared(Members).weighted()

    def interval_mdp(self) -> IntervalMDP:
        """The same for the interval family."""
        self.abstraction.budget = allowance()
        return self.abstraction.shared(interval_mdp)


def compare(
    ground: Ground,
    criterion: Criterion,
    families: Mapping[str, Family],
    weighting: Weighting,
    *,
    requested: bool = False,
    check: bool = True,
    effort: float | None = None,
) -> Comparison:
    """Each family may spend ``effort``, which by default is more if they were ``requested`` by name.

    Without ``check``, no ground value is found.
    """
    runs = FamilyRuns[Row](families, requested, effort)
    rows, optimal = runs.rows, None
    with runs.timing("partition"):
        abstraction = Abstraction(ground, criterion.partition(ground), weighting)
        abstraction.lumping  # noqa: B018  All families need it, so the first is not charged with it.

    def solve(name: str) -> None:
        with runs.attempt(name) as abstraction.budget:
            rows[name] = _row(abstraction, name, families[name])

    # What is cheap comes first, so that an early end leaves as much as possible.
    quick = [name for name, family in families.items() if family in MEMORYLESS.values()]
    with runs.quietly():
        for name in quick:
            solve(name)
        if check:
            with runs.timing("check"):
                optimal = ground.optimum.value + ground.exogenous.mean
        for name in dict.fromkeys([*quick, *families]):
            if name not in quick:
                solve(name)
            if check and name in rows:
                plan, plans = rows[name].plan, (row.plan for row in rows.values())
                with runs.timing("check"):
                    twins = (
                        other for other in plans if isinstance(other, Memoryless) and other.acts_as(plan)
                    )
                    rows[name].checked = next(twins, plan).value + ground.exogenous.mean
    return Comparison(abstraction=abstraction, criterion=criterion.name, optimal=optimal, **runs.fields())


def _row(abstraction: Abstraction, name: str, family: Family) -> Row:
    began, answer = time.perf_counter(), family(abstraction)
    if not isinstance(answer, Answer):
        raise InputError(f"the family '{name}' must return an Answer, not a {type(answer).__name__}")
    return Row(answer, abstraction, name, time.perf_counter() - began)
