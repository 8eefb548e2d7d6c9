"""A damaged model either still loads and grounds, or gives errors that each have a place."""

import random
import re

import pytest
from hypothesis import given

from factored_abs.api.bundled import bundled
from factored_abs.errors import InputError
from factored_abs.frontends.rddl.problem import Problem
from tests.models import seeds
from tests.rddl.shop import read, with_reward

RICH = with_reward(
    "[avg_{?s : shelf} PRICE(?s)] + switch (Discrete(size, @small : 0.5, @large : 0.5)) "
    "{ case @small : div[stock, 2], default : if (full(argmax_{?s : shelf} PRICE(?s))) then -1 else 1 }"
)
MODELS = {"shop": RICH} | {name: path.read_text(encoding="utf-8") for name, path in bundled().items()}
MODELS = {name: re.sub("//.*", "", text) for name, text in MODELS.items() if "pvariables" in text}
STRANGERS = ["'", "_", "~", "-", "*", "@", "?", "0", "1e400", "pos-inf", "else", "bool", "\0", "\u00e9", "//"]


def mutated(text, rng):
    words = re.findall(r"[?@]?\w[\w.-]*|[<=>~]+|\S", text)
    names = [word for word in words if word[-1].isalnum()]
    for _ in range(rng.choice([1, 1, 2, 4])):
        index = rng.randrange(len(words))
        if words[index] in names and rng.random() < 0.7:
            words[index] = rng.choice(names)
        else:
            words[index : index + rng.randrange(3)] = rng.sample(words + STRANGERS, rng.randrange(2))
    return " ".join(words).replace(" '", "'")


def faults_of(text):
    try:
        program = read(text)
        assert program.instance is None or Problem(program).model is not None
    except InputError as error:
        return error.diagnostics
    return ()


def test_the_undamaged_models_load():
    assert not any(map(faults_of, MODELS.values()))


@pytest.mark.parametrize("name", MODELS)
@given(seed=seeds)
def test_damage_gives_located_errors_or_none(name, seed):
    for fault in faults_of(mutated(MODELS[name], random.Random(seed))):
        assert fault.position is not None or "stopped after" in fault.message
        assert fault.message in str(fault)
