"""Verbs on a ``Model``, and the fingerprints that tell models apart."""

import os
import subprocess
import sys

import pytest

import factored_abs as fa
from factored_abs.model.fingerprint import fingerprint

RELEASED = {
    "coffee": "e5416c4fb5c1cebf0b288ef50f8f40532372f8d6425cfbf22e42df4beb56fab7",
    "maze": "04f7a24ccd4bca400a91d7a573e8b6597fa898efb7bd5d4963f2a7df970a3394",
    "network": "74ab46afd25d2dc10901d2498a5e0edf35ebbc77f0cc395af0aaad4d9035f264",
    "taxi": "1ad99d9852532a8d97803c5956eb443fcc3a77563d3f1e6963c14134dc7aca36",
    "taxi-fickle": "9b8df3a6fbd830c3a0f49fdd5b7ad43ce6d68d78d0ebf3b54d45975687a8e3d3",
    "taxi-fuel": "a77886733a01ead5d82787dd59e80124d06a0d320e99e407143525f0ffc41a97",
    "two-rooms": "47d09c5c1af069354d6bfee010891a7952045cfd16cbc5e5da7de9a8d5a25e4a",
}


@pytest.mark.parametrize("name", RELEASED)
def test_a_fingerprint_is_what_saved_files_hold(name):
    assert fingerprint(fa.load(name).model) == RELEASED[name]


def test_a_reduced_model_has_its_own_fingerprint_in_every_process():
    script = """import factored_abs as fa
from factored_abs.model.fingerprint import fingerprint
print(fingerprint(fa.analyze(fa.load("network")).model))"""
    other = subprocess.check_output(
        [sys.executable, "-c", script], env=os.environ | {"PYTHONHASHSEED": "7"}, text=True
    )
    assert other.strip() == fingerprint(fa.analyze(fa.load("network")).model) != RELEASED["network"]


@pytest.mark.parametrize("name", ["coffee", "network", "maze"])
def test_a_pruned_model_is_checked_analysed_and_exported_as_it_is(name, tmp_path):
    problem = fa.load(name)
    pruned = fa.analyze(problem).model
    assert fa.check(pruned).state_variables == len(pruned.variables)
    assert [verdict.variable for verdict in fa.analyze(pruned).variables] == list(pruned.variables)
    for prune in (False, True):
        fa.export(pruned, path := tmp_path / "pruned.rddl", prune=prune)
        assert fa.solve(fa.load(path)).value == pytest.approx(fa.solve(problem).value)


def test_an_expression_cannot_read_what_was_pruned():
    pruned = fa.analyze(fa.load("coffee")).model
    assert fa.abstract(pruned, by="rain", families=()).blocks == 2
    with pytest.raises(fa.InputError, match="reads 'muddy', which the reduced model does not have"):
        fa.abstract(pruned, by="rain ^ muddy")


def test_a_result_in_a_models_place_is_told_what_to_pass():
    with pytest.raises(fa.InputError, match="Model"):
        fa.check(fa.analyze(fa.load("coffee")))
