"""The bundled hierarchies for public domains."""

import pytest

import factored_abs as fa
from factored_abs.hierarchy.conditions.prover import Prover
from tests.models import corpus_paths

RECON, OBSERVATION = "competitions/IPPC2011/CooperativeRecon/MDP", "competitions/IPPC2018/EarthObservation"


@pytest.mark.parametrize(
    ("folder", "instance", "hierarchy", "most_loss"),
    [
        (RECON, 1, "recon-hierarchy", 0.25),
        (OBSERVATION, 1, "observation-hierarchy", 0),
        ("arcade/Sokoban", 0, "sokoban-hierarchy", 0),
    ],
)
def test_it_stores_little_and_loses_little(folder, instance, hierarchy, most_loss):
    problem = fa.load(*corpus_paths(folder, instance), hierarchy)
    report, solution = fa.maxq(problem), fa.solve(problem, method="maxq")
    assert all(fault.harmless for fault in report.faults)
    assert report.abstracted < report.pruned_flat.entries / 3
    assert 0 <= solution.loss <= most_loss


@pytest.mark.parametrize(
    ("folder", "instance", "hierarchy", "task", "bindings"),
    [(RECON, 10, "recon-hierarchy", "survey", 7), (OBSERVATION, 2, "observation-hierarchy", "aim", 30)],
)
def test_it_serves_another_map(folder, instance, hierarchy, task, bindings):
    graph = Prover(fa.load(*corpus_paths(folder, instance), hierarchy).model).plain
    assert sum(ground.declaration.name == task for ground in graph.tasks) == bindings
