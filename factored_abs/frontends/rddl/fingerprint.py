"""The fingerprint of an RDDL model: what it says, but not its layout, comments or order of facts."""

from __future__ import annotations

from dataclasses import fields, is_dataclass
from typing import Any

from factored_abs.frontends.rddl.program import Program
from factored_abs.model.fingerprint import digest
from factored_abs.model.mdp import Model


def program_digest(program: Program, model: Model) -> str:
    facts = [
        [name, arguments, _plain(value)]
        for name, table in (program.facts if program.written_facts is None else program.written_facts).items()
        for arguments, value in table.items()
        if value != program.fluents[name].default
    ]
    content = {
        "columns": [variable.name for variable in (*model.variables, *model.actions)],
        "types": dict(program.types),
        "fluents": {name: _plain(fluent) for name, fluent in program.fluents.items()},
        "cpfs": {name: _plain(definition) for name, definition in program.definitions.items()},
        "reward": _plain(program.reward),
        "rules": _plain((program.preconditions, program.invariants, program.terminations)),
        "facts": sorted(facts, key=lambda fact: fact[:2]),
        "max-nondef-actions": program.max_actions,
    }
    return digest(content)


def _plain(node: Any) -> Any:
    if is_dataclass(node):
        parts = (getattr(node, field.name) for field in fields(node) if field.name != "position")
        return [type(node).__name__, *map(_plain, parts)]
    if isinstance(node, tuple):
        return [_plain(part) for part in node]
    return float(node) if isinstance(node, int) else node
