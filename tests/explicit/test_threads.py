"""The paths that only large models take, against the plain ones."""

import math
import threading

import numpy as np
import pytest

from factored_abs import jit
from factored_abs.explicit import explore as exploring
from factored_abs.explicit.operators import contraction, operator, rows
from factored_abs.explicit.table import KeyTable
from tests.model.small import model_text
from tests.models import problem_of


@pytest.mark.parametrize("contraction_cost", [math.inf, 0], ids=["sparse", "contraction"])
def test_threads_change_nothing(monkeypatch, contraction_cost):
    # Each step shifts the bits along and draws 5 new ones, so the later layers have thousands of states.
    names = [f"b{place}" for place in range(14)]
    cpfs = [
        f"{name}' = Bernoulli(0.2 + 0.3 * push + 0.4 * {names[-1 - i]});" for i, name in enumerate(names[:5])
    ]
    cpfs += [f"{name}' = {earlier};" for name, earlier in zip(names[5:], names, strict=False)]
    fluents = "; ".join(f"state bool {name}" for name in names) + "; action bool push"
    model = problem_of(model_text(fluents, "".join(cpfs), "b13 - push")).model
    values, threads = np.random.default_rng(0).random(1 << 14), {}

    def listed():
        mdp = exploring.explore(model, contraction_cost=contraction_cost)
        return mdp.states.values(), mdp.offsets, mdp.actions, mdp.rewards, mdp.expect(values)

    def in_parts(work, count, cost, *arguments):
        def noted(*given):
            threads["in_parts"] = threading.current_thread()
            work(*given)

        jit.in_parts(noted, count, math.inf, *arguments)

    def one_ahead(batches):
        return jit.one_ahead(threads.update(one_ahead=threading.current_thread()) or b for b in batches)

    monkeypatch.setattr(jit, "CORES", 1)
    monkeypatch.setattr(exploring, "one_ahead", iter)
    plain = listed()
    monkeypatch.setattr(jit, "CORES", 3)
    monkeypatch.setattr(exploring, "one_ahead", one_ahead)
    for module in (contraction, operator, rows):
        monkeypatch.setattr(module, "in_parts", in_parts)
    assert all(map(np.array_equal, listed(), plain))
    assert threads.keys() == {"in_parts", "one_ahead"}
    assert threading.current_thread() not in threads.values()


@pytest.mark.parametrize("width", [1, 3])
def test_a_key_table_numbers_as_a_dictionary_does_while_it_grows(width):
    rng, table, numbers = np.random.default_rng(width), KeyTable(width), {}
    pool = rng.integers(2**64, size=(100_000, width), dtype=np.uint64)
    pool[:, 1:] %= np.uint64(2)
    for count in (1, 16, 17, 1000, 200_000):
        keys = pool[rng.integers(len(pool), size=count)]
        wanted = [numbers.setdefault(key, len(numbers)) for key in map(tuple, keys.tolist())]
        assert table.add(keys).tolist() == wanted
    assert list(map(tuple, table.keys.tolist())) == list(numbers)
    assert table.find(pool).tolist() == [numbers.get(key, -1) for key in map(tuple, pool.tolist())]
