"""Pruning on the public competition models."""

import pytest

import factored_abs as fa
from tests.models import ARCHIVE, corpus_problem

# What the closure, constants and actions that only cost leave of instances 1, 3, 5, 7 and 9.
LEFT_BY_THE_SIMPLE_PASSES = {
    "IPPC2011/CooperativeRecon": [30, 41, 54, 54, 69],
    "IPPC2011/CrossingTraffic": [12, 24, 40, 60, 84],
    "IPPC2011/Elevators": [9, 16, 20, 15, 24],
    "IPPC2011/GameOfLife": [9, 9, 16, 25, 25],
    "IPPC2011/Navigation": [12, 20, 30, 50, 80],
    "IPPC2011/SkillTeaching": [12, 24, 36, 42, 48],
    "IPPC2011/SysAdmin": [10, 20, 30, 40, 50],
    "IPPC2011/Traffic": [32, 44, 56, 68, 80],
    "IPPC2014/AcademicAdvising": [10, 10, 34, 34, 48],
    "IPPC2014/Tamarisk": [16, 20, 24, 28, 32],
    "IPPC2014/TriangleTireworld": [12, 27, 48, 75, 108],
    "IPPC2014/Wildfire": [18, 32, 50, 60, 72],
}


def competition(domain, instance):
    return corpus_problem(f"competitions/{domain}/MDP", instance)


@pytest.mark.parametrize("instance", [1, *(pytest.param(n, marks=pytest.mark.slow) for n in (3, 5, 7, 9))])
@pytest.mark.parametrize("domain", LEFT_BY_THE_SIMPLE_PASSES)
def test_no_more_is_kept_than_the_simple_passes_keep(domain, instance):
    result = fa.analyze(competition(domain, instance))
    assert result.kept <= LEFT_BY_THE_SIMPLE_PASSES[domain][instance // 2]
    assert not result.exhausted


@pytest.mark.parametrize(
    "domain",
    [
        "IPPC2011/CrossingTraffic",
        "IPPC2011/Elevators",
        "IPPC2011/SkillTeaching",
        "IPPC2014/TriangleTireworld",
    ],
)
def test_pruning_keeps_the_value_with_no_more_states(domain):
    pruned, whole = (fa.solve(competition(domain, 2), prune=prune) for prune in (True, False))
    assert pruned.value == pytest.approx(whole.value)
    assert pruned.states <= whole.states


@pytest.mark.parametrize("instance", [1, 4, 10])
def test_passed_spare_tyres_are_forgotten(instance):
    assert fa.solve(competition("IPPC2014/TriangleTireworld", instance)).states < 400


def test_a_grid_of_booleans_is_one_variable():
    assert len(fa.analyze(competition("IPPC2011/Navigation", 10)).model.variables) == 1


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::factored_abs.RDDLWarning")
@pytest.mark.parametrize(
    "domain", sorted(ARCHIVE.rglob("domain.rddl")), ids=lambda path: str(path.parent.relative_to(ARCHIVE))
)
def test_every_public_domain_is_analysed(domain):
    if "cholesky" in domain.read_text(errors="replace"):
        pytest.skip("matrix operations are refused")
    smallest = min(domain.parent.glob("instance*.rddl"), key=lambda path: (path.stat().st_size, path))
    assert all(verdict.reason for verdict in fa.analyze(fa.load(domain, smallest)).variables)
