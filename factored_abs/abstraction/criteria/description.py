"""Puts any block into words: an RDDL condition that holds of its states, and of no other reachable one."""

from __future__ import annotations

import numpy as np

from factored_abs.abstraction.ground import Ground
from factored_abs.arrays import Bools
from factored_abs.policies.tree import Path, Tree, condition

_MOST_CASES, _MOST_LEAVES = 12, 200


def tree_over(ground: Ground) -> Tree:
    return Tree(ground.variables, ground.mdp.states.values(), ground.reduction.encoding)


def description(tree: Tree, inside: Bools) -> str | None:
    """A few cases that together hold of just the states inside, or ``None`` if it would take many."""
    leaves = tree.leaves(inside.view(np.int8), _MOST_LEAVES)
    if any(leaf.split for leaf in leaves):
        return None
    cases = [_widened(leaf.path, inside) for leaf in leaves if inside[leaf.members[0]]]
    texts: list[str] = []
    left = inside.copy()
    while left.any():
        if len(texts) == _MOST_CASES:
            return None
        path, holds = max(cases, key=lambda case: np.count_nonzero(case[1] & left))
        texts.append(condition(path))
        left &= ~holds
    return " | ".join(f"({text})" if len(texts) > 1 and " ^ " in text else text for text in texts)


def _widened(path: Path, inside: Bools) -> tuple[Path, Bools]:
    """The path less the tests that keep no outsider out, and the states that then meet it."""
    failures = {test: test[0].passes(test[1]) != test[2] for test in path}
    counts = sum(failures.values(), np.zeros(len(inside), np.int16))
    for test in path:
        if inside[counts == failures[test]].all():
            counts -= failures.pop(test)
    return tuple(failures), counts == 0
