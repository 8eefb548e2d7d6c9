"""Files of format version 1, as the first release wrote them, with what their policies did there."""

import json
from pathlib import Path

import numpy as np
import pytest

import factored_abs as fa
from tests.models import problem_of
from tests.policies import small

FOLDER = Path(__file__).with_name("version-1")
RELEASED = json.loads((FOLDER / "released.json").read_text())


@pytest.mark.parametrize("name", RELEASED)
def test_a_policy_acts_as_it_did(name, tmp_path):
    record = RELEASED[name]
    text = getattr(small, record["model"].upper(), None)
    problem = problem_of(text) if text else fa.load(record["model"])
    opened = fa.load_policy(FOLDER / f"{name}.npz", problem)
    opened.save(tmp_path / "again.npz")
    for policy in (opened, fa.load_policy(tmp_path / "again.npz", problem)):
        assert policy.kind == record["kind"]
        for state, steps_left, action in record["actions"]:
            assert policy.action(state, steps_left) == action
        result = fa.simulate(problem, policy)
        assert result.mean == pytest.approx(record["mean"], abs=5 * result.stderr + 1e-3)


def test_an_old_table_acts_after_a_mistake():
    policy = fa.load_policy(FOLDER / "masked.npz", problem_of(small.FRAGILE))
    assert policy.action({"whole": False, "age": 1}, 7) == {"mend": True}


def test_an_export_has_the_same_arrays(tmp_path):
    fa.export(problem_of(small.CORRIDOR), tmp_path / "exported.npz")
    with np.load(FOLDER / "exported.npz") as old, np.load(tmp_path / "exported.npz") as new:
        for name in old:
            assert new[name].tolist() == old[name].tolist(), name
