"""The kernels' cache is used, and never serves code that has since changed."""

import math
import subprocess
import sys
from types import SimpleNamespace

import numba
import pytest
import sympy
from numba.extending import overload

from factored_abs.errors import LimitError
from factored_abs.jit import kernel
from factored_abs.limits import clock, counting_compilation, limits, seconds_left

CALLEE = """
from factored_abs.jit import kernel
@kernel
def inner(x):
    return x + {}
"""
CALLER = """
from callee import inner
from constants import SCALE
from factored_abs.jit import kernel
@kernel
def outer(x):
    return SCALE * inner(x)
"""
ASK = "from caller import outer; print(outer(1), len(outer.stats.cache_hits))"


def test_a_kernel_is_compiled_again_only_when_what_it_imports_changes(tmp_path):
    def run(added, scale):
        (tmp_path / "callee.py").write_text(CALLEE.format(added))
        (tmp_path / "constants.py").write_text(f"SCALE = {scale}")
        done = subprocess.run([sys.executable, "-Bc", ASK], cwd=tmp_path, capture_output=True, check=True)
        return tuple(map(int, done.stdout.split()))

    (tmp_path / "caller.py").write_text(CALLER)
    assert run(added=1, scale=10) == (20, 0)
    assert run(added=1, scale=10) == (20, 1)
    assert run(added=2, scale=10) == (30, 0)
    assert run(added=2, scale=100) == (300, 0)


@pytest.fixture
def slow_to_compile(monkeypatch):
    """A function that takes an hour to compile."""
    hours = []
    monkeypatch.setattr("factored_abs.limits.time", SimpleNamespace(monotonic=lambda: 3600.0 * len(hours)))
    monkeypatch.setattr(clock, "_state", (0.0, math.inf))

    def slow():
        pass

    @overload(slow)
    def compile_slowly():
        hours.append(1)
        return lambda: 7

    return lambda: slow()


def uncached_kernel(function):
    compiled = kernel(function)
    compiled._cache.disable()
    return compiled


def test_compiling_a_kernel_is_not_charged_to_the_time_limit(slow_to_compile):
    with limits(seconds=60):
        assert uncached_kernel(slow_to_compile)() == 7
        assert seconds_left() == 60


def test_where_compilation_counts_it_stops_at_the_time_limit_and_can_be_repeated(slow_to_compile):
    inner = uncached_kernel(slow_to_compile)
    outer = uncached_kernel(lambda: inner() + 1)
    with limits(seconds=60), counting_compilation(), pytest.raises(LimitError, match="compiling kernels"):
        outer()
    assert not outer.signatures
    assert outer() == 8


def test_a_users_own_compilation_is_left_alone(slow_to_compile, caplog):
    x = sympy.Symbol("x")
    assert numba.njit(sympy.lambdify(x, x + 1, "math"))(1.0) == 2
    with limits(seconds=60):
        assert numba.njit(slow_to_compile)() == 7
        assert seconds_left() < 0
    assert not caplog.records
