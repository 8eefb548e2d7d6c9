"""The memory and cores that this process may use: the machine's, less what a cgroup or ulimit withholds."""

from __future__ import annotations

import math
import os
import sys
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path, PurePosixPath

_ADDRESS_SPACE_FOR_A_CORE = 1 << 30
"""Each library's thread on a core reserves a stack, a heap and buffers, whether or not it uses them."""
_SHARE_FOR_A_STACK = 1 / 128
_M_ARENA_MAX = -8  # From glibc's malloc.h.


@cache
def memory(root: Path = Path("/")) -> int:
    """In bytes. ``root`` is where ``proc`` and ``sys`` are."""
    import psutil

    names = ("memory.max", "memory.limit_in_bytes")
    limits = [size for folder in _cgroups("memory", root) for name in names for size in _read(folder / name)]
    return int(min(psutil.virtual_memory().total, address_space(), *limits))


@cache
def cores(root: Path = Path("/")) -> int:
    """A cpuset shows in the affinity. A quota of CPU time does not, and is rounded up to whole cores."""
    limits = [len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1]
    for folder in _cgroups("cpu", root):
        match _read(folder / "cpu.max", folder / "cpu.cfs_quota_us", folder / "cpu.cfs_period_us"):
            case [quota, period]:
                limits.append(math.ceil(quota / period))
    return max(1, int(min(*limits, address_space() / _ADDRESS_SPACE_FOR_A_CORE)))


def address_space() -> float:
    """The bytes that ``ulimit -v`` allows, or infinity. Only Linux enforces it."""
    if sys.platform != "linux":
        return math.inf
    import resource

    limit = resource.getrlimit(resource.RLIMIT_AS)[0]
    return math.inf if limit == resource.RLIM_INFINITY else limit


def fit_threads() -> None:
    """Under ``ulimit -v``, keep new threads from reserving what they will not use.

    oxidd reserves a stack of 1 GiB for each manager, and glibc a heap of 64 MiB for each thread.
    """
    if address_space() < math.inf:
        import ctypes

        os.environ.setdefault("OXIDD_STACK_SIZE", str(int(address_space() * _SHARE_FOR_A_STACK)))
        if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
            mallopt(_M_ARENA_MAX, 2)


def _cgroups(controller: str, root: Path) -> Iterator[Path]:
    """The folders of this process's cgroup and of its ancestors, whose limits all apply, in v1 and v2."""
    groups = {}
    for line in _text(root / "proc/self/cgroup").splitlines():
        _, controllers, path = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            groups["cgroup" if controllers else "cgroup2"] = PurePosixPath(path)
    for line in _text(root / "proc/self/mountinfo").splitlines():
        _, _, _, top, mount, *_, kind, _, options = line.split(" ")
        if kind in groups and (kind == "cgroup2" or controller in options.split(",")):
            # A container mounts only its own part of the tree, from ``top`` down.
            for group in (groups[kind], *groups[kind].parents):
                if group.is_relative_to(top):
                    yield root / mount.lstrip("/") / group.relative_to(top)


def _read(*paths: Path) -> list[int]:
    """The numbers in some files. No limit is written ``max`` or ``-1``, and is left out."""
    return [int(word) for path in paths for word in _text(path).split() if word.isdigit()]


def _text(path: Path) -> str:
    with suppress(OSError):
        return os.fsdecode(path.read_bytes())
    return ""
