"""The public models of ``rddlrepository`` load as they are."""

import pytest

from factored_abs.errors import InputError
from tests.models import ARCHIVE
from tests.rddl.shop import load

FOLDERS = sorted(str(path.parent.relative_to(ARCHIVE).as_posix()) for path in ARCHIVE.rglob("domain.rddl"))
WITH_MATRICES = "or/Option"


def instances(folder):
    return sorted(path for path in (ARCHIVE / folder).glob("*.rddl") if path.name != "domain.rddl")


def assert_loads_quietly(folder, *instance):
    program = load([ARCHIVE / folder / "domain.rddl", *instance])
    assert (program.instance is not None) == bool(instance)
    assert program.definitions
    assert all("asks for domain" in warning.message for warning in program.warnings)


@pytest.mark.parametrize("folder", [folder for folder in FOLDERS if folder != WITH_MATRICES])
def test_the_first_instance_loads(folder):
    assert_loads_quietly(folder, *instances(folder)[:1])


@pytest.mark.slow
@pytest.mark.parametrize("folder", [folder for folder in FOLDERS if folder != WITH_MATRICES])
def test_the_domain_loads_alone_and_with_every_instance(folder):
    assert_loads_quietly(folder)
    for instance in instances(folder):
        assert_loads_quietly(folder, instance)


def test_a_matrix_operation_is_refused_by_name():
    with pytest.raises(InputError, match=r"domain\.rddl:79:26: error: .*'cholesky'"):
        load([ARCHIVE / WITH_MATRICES / "domain.rddl"])
