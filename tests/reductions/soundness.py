"""Holds a pruned model against the brute-force oracle's reading of the model as written."""

from collections import Counter

import numpy as np
import pytest

from factored_abs.dp.dispatch import optimise
from factored_abs.explicit.explore import explore
from factored_abs.explicit.stepping.actions import LegalActions
from factored_abs.explicit.stepping.step import SuccessorGenerator
from factored_abs.model import build
from factored_abs.reductions.pruning import prune
from factored_abs.reductions.reduction import Guarantee
from factored_abs.symbolic.starts import start_distribution
from tests.models import encode
from tests.oracle.brute import Oracle


def checked_pruning(problem, guarantee=Guarantee.OPTIMAL, roots=(), **options):
    """Prune, and assert that the encoding maps the starts and every reachable step onto the pruned model."""
    pruning = prune(problem.model, guarantee, roots, **options)
    assert guarantee is Guarantee.OPTIMAL or pruning.model.actions == problem.model.actions
    return checked(problem, pruning)


def checked(problem, pruning):
    written, oracle, model = problem.model, Oracle(problem.program), pruning.model
    images = {state: _image(pruning, state) for state in oracle.reachable}

    states, weights = start_distribution(model)
    assert dict(zip(map(tuple, states.tolist()), weights, strict=True)) == _merged(oracle.starts, images)

    legal = LegalActions(model)
    step = SuccessorGenerator(model, legal.layout)
    for state, image in images.items():
        values = dict(zip(model.variables, image, strict=True))
        assert build.evaluate(model.legal, values)
        assert build.evaluate(model.terminal, values) == oracle.is_terminal(state)
        if not oracle.is_terminal(state):
            actions = _actions_left(written, model, oracle.actions(state))
            _, allowed = legal(_rows([image]))
            assert sorted(actions) == sorted(map(tuple, legal.joint_actions[allowed].tolist()))
            rewards, offsets, successors, odds = step.outcomes(_rows([image] * len(actions)), _rows(actions))
            for index, action in enumerate(actions.values()):
                found = Counter()
                for outcome in range(offsets[index], offsets[index + 1]):
                    found[tuple(successors[outcome].tolist())] += odds[outcome]
                assert rewards[index] == pytest.approx(oracle.reward(state, action))
                assert +found == _merged(oracle.successors(state, action), images)
    assert optimise(explore(model)).value == pytest.approx(oracle.value())
    return pruning


def _image(pruning, state):
    written = pruning.original
    values = dict(zip(written.variables, encode(written.variables, [state])[0].tolist(), strict=True))
    assert build.evaluate(pruning.assumption, values)
    return tuple(build.evaluate(node, values) for node in pruning.state)


def _merged(probabilities, images):
    merged = Counter()
    for state, probability in probabilities.items():
        merged[images[state]] += probability
    return pytest.approx(dict(merged))


def _actions_left(written, model, actions):
    dropped = [action for action in written.actions if action not in model.actions]
    idle = [action.default for action in dropped]
    left = [action for action in actions if encode(dropped, [action])[0].tolist() == idle]
    return {tuple(encode(model.actions, [action])[0].tolist()): action for action in left}


def _rows(rows):
    return np.array(list(rows), dtype=np.int64).reshape(len(rows), -1 if next(iter(rows)) else 0)
