"""A model's DBN as rows for drawing. An edge runs from one row's present to another's next step.

A draw that several variables share is a row without parents: what its probabilities read, they read.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Literal

from factored_abs.errors import Position
from factored_abs.model.expr import Variable
from factored_abs.model.mdp import Model
from factored_abs.model.static.dbn import dbn, primed


@dataclass(frozen=True)
class Mark:
    """What an analysis says of a state or action variable."""

    group: str | None = None
    """A few words for why it was dropped, which others share; ``None`` if it is kept."""
    reason: str = ""
    path: Sequence[Variable] = ()
    """For a kept one, the variables through which it reaches the reward. By default, a shortest path."""
    note: str | None = None
    """For a kept one, a few words that set it apart from the others."""


@dataclass(frozen=True)
class Row:
    kind: Literal["action", "chance", "state", "observation", "outcome"]
    fluent: str
    now: str | None
    """Its name in the first slice, if it is there."""
    next: str | None
    parents: tuple[int, ...] = ()
    positions: tuple[Position, ...] = ()
    group: str | None = None
    reason: str = ""
    toward: int | None = None
    """The next row on its way to an outcome."""
    label: str | None = None
    """What is written beside it: its group, or a note on a kept row."""

    @property
    def name(self) -> str:
        return self.now or self.next or ""


def rows_of(model: Model, verdicts: Mapping[Variable, Mark]) -> list[Row]:
    """Actions, shared draws, state variables, observations, and last the reward and the other outcomes."""
    graph = dbn(model)
    draws = [name for name in graph if graph.nodes[name]["kind"] == "chance"]
    names = [*(action.name for action in model.actions), *draws, *(v.name for v in model.variables)]
    index = {name: number for number, name in enumerate(names)}
    behind: dict[str, set[int]] = {}

    def parents(node: str) -> tuple[int, ...]:
        return tuple(
            sorted({row for name in graph.pred[node] for row in (index[name], *behind.get(name, ()))})
        )

    def row(kind: Literal["action", "state", "observation"], variable: Variable, next: str | None) -> Row:
        mark = verdicts.get(variable, Mark())
        now = None if kind == "observation" else variable.name
        path = [index[step.name] for step in mark.path if step is not variable and step.name in index]
        reads, positions = parents(next) if next else (), _known([variable.position])
        toward = path[0] if path else None
        label = mark.group or mark.note
        return Row(kind, variable.fluent, now, next, reads, positions, mark.group, mark.reason, toward, label)

    for draw in draws:
        behind[draw] = set(parents(draw))
    rows = [row("action", action, None) for action in model.actions]
    rows += [Row("chance", "shared draw", draw, None) for draw in draws]
    rows += [row("state", variable, primed(variable)) for variable in model.variables]
    rows += [row("observation", variable, variable.name) for variable in model.observations]
    rows.append(Row("outcome", "reward", None, "reward", parents("reward"), _known([model.reward_position])))
    for name, rules in [("termination", model.terminations), ("preconditions", model.preconditions)]:
        reads = {variable for rule in rules for variable in rule.condition.reads}
        if any(variable in model.transitions for variable in reads):
            sources = tuple(sorted(index[variable.name] for variable in reads if variable.name in index))
            rows.append(Row("outcome", name, None, name, sources, _known(rule.position for rule in rules)))
    return _with_ways(rows)


def bundles(rows: Sequence[Row]) -> list[list[int]]:
    """The rows of each lifted name that share a verdict, those that are kept first."""
    fluents: dict[tuple[str, str], dict[str | None, list[int]]] = {}
    for number, row in enumerate(rows):
        fluents.setdefault((row.kind, row.fluent), {None: []}).setdefault(row.label, []).append(number)
    return [bundle for groups in fluents.values() for bundle in groups.values() if bundle]


def _with_ways(rows: list[Row]) -> list[Row]:
    """Search back from the outcomes, so that every way is made of edges and ends in one.

    The search follows the verdicts' own paths first. Those are paths in the pruned model, which may skip
    a variable that others determine, so it then takes any edge between kept rows, and last any at all.
    """
    outcomes = [number for number, row in enumerate(rows) if row.kind == "outcome"]
    toward: dict[int, int] = {}

    def search(queue: list[int], allowed: Callable[[Row, int], bool]) -> None:
        for child in queue:
            found = [p for p in rows[child].parents if p not in toward and allowed(rows[p], child)]
            toward.update(dict.fromkeys(found, child))
            queue += found

    search(outcomes[:], lambda row, child: row.group is None and row.toward in (None, child))
    search([*outcomes, *toward], lambda row, child: row.group is None)
    search([*outcomes, *toward], lambda row, child: True)
    return [replace(row, toward=toward.get(number)) for number, row in enumerate(rows)]


def _known(positions: Iterable[Position | None]) -> tuple[Position, ...]:
    return tuple(dict.fromkeys(filter(None, positions)))
