"""Variables that matter, but provably little, and the reasons for dropping them."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from decimal import ROUND_CEILING, Context, Decimal

from factored_abs.model.expr import Variable
from factored_abs.model.static.closure import closure, outputs
from factored_abs.reductions.explain.verdicts import Kind, Verdict
from factored_abs.reductions.reduction import Reduction
from factored_abs.words import series

_MOST_TARGETS = 4


@dataclass(frozen=True, eq=False)
class Neglect:
    """A reduction of a pruned model, whose ``loss`` is proved."""

    reduction: Reduction
    shifts: Mapping[Variable, Mapping[Variable | None, float]] = field(default_factory=dict)
    """For a dropped variable, the most that it shifts each kept one's distribution, and the reward (None)."""
    bounds: tuple[float, float] | None = None
    """What the smaller model's optimal policies earn at least, and the optimum at most, if that is known."""

    def revised(self, pruning: Reduction, found: Mapping[Variable, Verdict]) -> dict[Variable, Verdict]:
        """The verdicts of a pruning, with those of the variables that this drops replaced."""
        before, whole = self.reduction.original, pruning.then(self.reduction)
        dropped = before.transitions.keys() - self.reduction.model.transitions.keys()
        still_read = set[Variable]().union(*(node.reads for node in whole.state))
        readers = closure(before.transitions, outputs(before))
        return {
            variable: self._verdict(verdict, stored, readers.get(stored))
            if (stored := verdict.stored_as or variable) in dropped
            and verdict.relevant
            and variable not in still_read
            else verdict
            for variable, verdict in found.items()
        }

    def _verdict(self, old: Verdict, stored: Variable, reader: Variable | None) -> Verdict:
        shifts = dict(sorted(self.shifts.get(stored, {}).items(), key=lambda item: -item[1]))
        effects = [f"{_subject(target)} by at most {_rounded_up(shift)}" for target, shift in shifts.items()]
        if effects:
            summary, causes = f"it shifts {series(effects, _MOST_TARGETS)}", [v for v in shifts if v]
        elif reader is not None and reader not in self.reduction.model.transitions:
            summary, causes = f"it acts only through dropped variables, such as `{reader}`", [reader]
        else:
            summary, causes = "it shifts nothing that a decision depends on", []
        named = {target.name if target else "reward": shift for target, shift in shifts.items()}
        return Verdict(old.variable, Kind.NEGLIGIBLE, summary, self.reduction.guarantee, causes, shifts=named)


def _subject(target: Variable | None) -> str:
    return f"the probabilities of `{target}`" if target else "the expected reward"


def _rounded_up(number: float) -> str:
    """To three digits, but for what rounding has added."""
    return f"{Context(3, ROUND_CEILING).plus(Decimal(f'{number:.12g}')).normalize():f}"
