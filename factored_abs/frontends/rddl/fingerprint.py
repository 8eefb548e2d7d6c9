"""A digest that tells one model from another, for saved files.

It covers what the model says, and not its layout, its comments or the order of its blocks and facts. It
leaves out the horizon, the discount, ``starts`` and the hierarchy: those do not change what an action does.
Saved files hold it, so what it covers cannot change without a new version of their format.
"""

from __future__ import annotations

import hashlib
import json
from dataclasses import fields, is_dataclass
from typing import Any

from factored_abs.errors import InputError
from factored_abs.model.mdp import Model


def fingerprint(model: Model) -> str:
    program = model.program
    if program is None:
        raise InputError("a policy for a plain table is for that table alone; keep its array of actions")
    facts = [
        [name, arguments, _plain(value)]
        for name, table in program.facts.items()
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
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()


def _plain(node: Any) -> Any:
    if is_dataclass(node):
        parts = (getattr(node, field.name) for field in fields(node) if field.name != "position")
        return [type(node).__name__, *map(_plain, parts)]
    if isinstance(node, tuple):
        return [_plain(part) for part in node]
    return float(node) if isinstance(node, int) else node
