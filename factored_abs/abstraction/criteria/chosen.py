"""Criteria that the user writes: variables to keep, RDDL expressions, or a Python function."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial

from factored_abs.abstraction.ground import Ground
from factored_abs.abstraction.grouping import rounded
from factored_abs.abstraction.partition import Criterion, Partition, name_of
from factored_abs.arrays import numbered
from factored_abs.errors import Position, Source
from factored_abs.explicit.layout import mask_of
from factored_abs.explicit.table import KeyTable
from factored_abs.model import build
from factored_abs.model.expr import BOOL, REAL, Expr, Variable
from factored_abs.model.mdp import Model
from factored_abs.model.rows import valuation
from factored_abs.model.values import Value

StateFunction = Callable[[Mapping[str, Value]], Hashable]


def state_expression(model: Model, text: str, option: str) -> Expr:
    """A fault is reported as lying in ``option``."""
    source = Source(option, text)
    return model.own(model.origin.expression(source), Position(source, 0))


def keeping(ground: Ground, variables: Sequence[Variable]) -> Partition:
    """States share a block if they agree on the variables."""
    states = ground.mdp.states
    mask = mask_of((states.layout.fields[variable] for variable in variables), states.layout.width)
    blocks = Partition(KeyTable(len(mask)).add(states.table.keys & mask), kept=tuple(variables))
    return _described(blocks, ground, {variable.name: variable for variable in variables})


def by_values(variables: Sequence[Variable], expressions: Mapping[str, Expr]) -> Criterion:
    """States share a block if they agree on the variables and on the value of each expression."""

    def partition(ground: Ground) -> Partition:
        kept = keeping(ground, variables)
        if not expressions:
            return kept
        columns = zip(expressions.values(), ground.evaluate([*expressions.values()]).T, strict=True)
        blocks = Partition.by(kept.blocks, *(rounded(x) if node.type is REAL else x for node, x in columns))
        terms: dict[str, Expr] = {variable.name: variable for variable in variables}
        terms |= {f"({text})": node for text, node in expressions.items()}
        return _described(blocks, ground, terms)

    name = ", ".join([*(variable.name for variable in variables), *expressions]) or "no variable"
    return Criterion(name, partition, (*variables, *expressions.values()))


def by_function(function: StateFunction, variables: Sequence[Variable]) -> Criterion:
    """States share a block if the function gives them equal labels. It may read all these variables."""

    def partition(ground: Ground) -> Partition:
        return labelled(map(function, ground.named_states()))

    return Criterion(name_of(function), partition, tuple(variables))


def labelled(labels: Iterable[Hashable]) -> Partition:
    """States share a block if they have equal labels."""
    return Partition(numbered(labels))


def _described(partition: Partition, ground: Ground, terms: Mapping[str, Expr]) -> Partition:
    return replace(partition, describe=partial(_describe, partition, ground, terms))


def _describe(partition: Partition, ground: Ground, terms: Mapping[str, Expr], block: int) -> str:
    """A block by the values that the terms have in it."""
    row = ground.mdp.states.values(partition.representatives[[block]])[0]
    state = valuation(ground.variables, row.tolist())
    equations = (equation(text, node, build.evaluate(node, state)) for text, node in terms.items())
    return " ^ ".join(equations) or "true"


def equation(text: str, node: Expr, value: float) -> str:
    if node.type is BOOL:
        return text if value else f"~{text}"
    return f"{text} == {node.type.spell(value)}"
