"""Runs families side by side on one partition, and checks each policy in the ground MDP."""

from __future__ import annotations

import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from factored_abs.abstraction.aggregation import Abstraction, Weighting
from factored_abs.abstraction.budget import BY_DEFAULT, ON_REQUEST, Budget, SkippedError, TooCostlyError
from factored_abs.abstraction.criteria.description import description, tree_over
from factored_abs.abstraction.criteria.refinement import Refinement
from factored_abs.abstraction.dynamics.intervals import IntervalMDP, interval_mdp
from factored_abs.abstraction.dynamics.sets import Members
from factored_abs.abstraction.families import Answer, Family
from factored_abs.abstraction.ground import Ground
from factored_abs.abstraction.partition import Criterion
from factored_abs.abstraction.plans import as_policy
from factored_abs.arrays import Ints
from factored_abs.errors import InputError, LimitError
from factored_abs.explicit.mdp import ExplicitMDP
from factored_abs.limits import seconds_left
from factored_abs.model.naming import numbered_state
from factored_abs.model.values import Value
from factored_abs.options import option
from factored_abs.policies.lifting import StateIndex
from factored_abs.policies.policy import Policy
from factored_abs.policies.tree import Tree
from factored_abs.result import Result


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Row(Answer):
    """One family's answer, with what its policy truly earns unless that was not asked for."""

    abstraction: Abstraction
    policy_value: float | None
    seconds: float

    @cached_property
    def policy(self) -> Policy:
        """It acts in the model as written."""
        return as_policy(self.plan, self.abstraction)

    def __repr__(self) -> str:
        numbers = {key: getattr(self, key) for key in ("value", "lower", "upper", "policy_value")}
        return (
            f"<{', '.join(f'{key} {number:.6g}' for key, number in numbers.items() if number is not None)}>"
        )


@dataclass(frozen=True, eq=False)
class Comparison(Result):
    """
    >>> import factored_abs as fa
    >>> result = fa.abstract(fa.load("taxi"), keep=["taxi-x", "taxi-y", "passenger"], families=["robust"])
    >>> result.families["robust"].lower <= result.optimal <= result.families["robust"].upper
    True
    """

    abstraction: Abstraction
    criterion: str
    families: Mapping[str, Row]
    skipped: Mapping[str, str]
    """Why each of the other families has no row."""
    optimal: float | None
    seconds: Mapping[str, float]
    """For what no one family is charged with: ``partition``, and ``check`` for the ground values."""
    task: str | None = None

    verb = "abstract"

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
        return zip(self.abstraction.ground.named_states(), self.state_blocks.tolist(), strict=True)

    def block_of(self, state: Mapping[str, Value]) -> int:
        """A variable that is not named is as in the start state or, with several starts, at its default."""
        ground = self.abstraction.ground
        if ground.written is None or ground.reduction is None:
            raise InputError("the states of a plain table are numbers; index state_blocks")
        index = StateIndex.of(ground.reduction, ground.mdp.states)
        return int(self.state_blocks[index(np.array([numbered_state(ground.written, state)], np.int64))[0]])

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

    def weighted_mdp(self) -> ExplicitMDP:
        """The abstract MDP of the weighted family. Its states are the numbers in ``abstraction.blocks``."""
        return self.abstraction.shared(Members).weighted()

    def interval_mdp(self) -> IntervalMDP:
        """The same for the interval family."""
        self.abstraction.budget = Budget(float("inf"))
        return self.abstraction.shared(interval_mdp)


def compare(
    ground: Ground,
    criterion: Criterion,
    families: Mapping[str, Family],
    weighting: Weighting,
    *,
    requested: bool = False,
    check: bool = True,
) -> Comparison:
    """Families that were ``requested`` by name may cost more. Without ``check``, no ground value is found."""
    began = time.perf_counter()
    abstraction = Abstraction(ground, criterion.partition(ground), weighting)
    abstraction.lumping  # noqa: B018  All families need it, so the first is not charged with it.
    partitioned = time.perf_counter()
    optimal = ground.optimum.value if check else None
    checking = time.perf_counter() - partitioned
    rows: dict[str, Row] = {}
    skipped = {}
    for name, family in families.items():
        abstraction.budget, started = Budget(ON_REQUEST if requested else BY_DEFAULT), time.perf_counter()
        try:
            answer = family(abstraction)
        except (SkippedError, LimitError) as obstacle:
            if seconds_left() <= 0:
                raise
            skipped[name] = _why(obstacle, name, requested)
            continue
        solved = time.perf_counter()
        twins = (row.plan for row in rows.values() if row.plan.acts_as(answer.plan))
        earned = next(twins, answer.plan).value if check else None
        rows[name] = Row(
            **vars(answer), abstraction=abstraction, policy_value=earned, seconds=solved - started
        )
        checking += time.perf_counter() - solved
    seconds = {"partition": partitioned - began, "check": checking}
    return Comparison(abstraction, criterion.name, rows, skipped, optimal, seconds)


def _why(obstacle: Exception, name: str, requested: bool) -> str:
    if not isinstance(obstacle, TooCostlyError):
        return str(obstacle)
    advice = (
        ""
        if requested
        else f"; `{option('families', name)}` allows {ON_REQUEST / BY_DEFAULT:g} times the work"
    )
    return f"too costly: {obstacle}{advice}"
