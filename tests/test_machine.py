"""Limits come from the process's own cgroup and ulimit."""

import os
import subprocess
import sys

import psutil
import pytest

from factored_abs import machine

MIB = 1 << 20
V2 = "30 1 0:26 {} /sys/fs/cgroup rw shared:4 - cgroup2 cgroup2 rw\n"
V1 = (
    "31 1 0:27 {0} /sys/fs/cgroup/memory rw - cgroup cgroup rw,memory\n"
    "32 1 0:28 {0} /sys/fs/cgroup/cpu,cpuacct rw - cgroup cgroup rw,cpu,cpuacct\n"
    "33 1 0:29 {0} /sys/fs/cgroup/cpuset rw - cgroup cgroup rw,cpuset\n"
)
LAYOUTS = {
    "slurm, v2": (
        "0::/slurm/job_7/step_0\n",
        V2.format("/"),
        {
            "slurm/memory.max": 900 * MIB,
            "slurm/job_7/memory.max": 300 * MIB,
            "slurm/job_7/cpu.max": "250000 100000",
            "slurm/job_7/step_0/memory.max": "max",
            "slurm/job_7/step_0/cpu.max": "max 100000",
            "slurm/job_8/memory.max": MIB,
        },
    ),
    "slurm, v1": (
        "5:cpuset:/other\n4:memory:/slurm/job_7/step_0\n3:cpu,cpuacct:/slurm/job_7\n0::/\n",
        V1.format("/"),
        {
            "memory/memory.limit_in_bytes": 2**63 - 4096,
            "memory/slurm/job_7/memory.limit_in_bytes": 300 * MIB,
            "cpu,cpuacct/cpu.cfs_quota_us": -1,
            "cpu,cpuacct/cpu.cfs_period_us": 100000,
            "cpu,cpuacct/slurm/job_7/cpu.cfs_quota_us": 150000,
            "cpu,cpuacct/slurm/job_7/cpu.cfs_period_us": 50000,
        },
    ),
    "container, v1": (
        "4:memory:/docker/abc\n3:cpu,cpuacct:/docker/abc\n",
        V1.format("/docker/abc"),
        {
            "memory/memory.limit_in_bytes": 300 * MIB,
            "cpu,cpuacct/cpu.cfs_quota_us": 300000,
            "cpu,cpuacct/cpu.cfs_period_us": 100000,
        },
    ),
    "container, v2": ("0::/\n", V2.format("/"), {"memory.max": 300 * MIB, "cpu.max": "300000 100000"}),
}


@pytest.fixture(autouse=True)
def many_cores(monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda process: range(64), raising=False)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_the_tightest_limit_of_the_cgroup_and_its_ancestors_applies(tmp_path, layout):
    groups, mounts, limits = LAYOUTS[layout]
    files = {f"sys/fs/cgroup/{name}": f"{limit}\n" for name, limit in limits.items()}
    for name, text in (files | {"proc/self/cgroup": groups, "proc/self/mountinfo": mounts}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert (machine.memory(tmp_path), machine.cores(tmp_path)) == (300 * MIB, 3)


def test_without_cgroups_the_whole_machine_is_there(tmp_path):
    assert (machine.memory(tmp_path), machine.cores(tmp_path)) == (psutil.virtual_memory().total, 64)


def under_ulimit(*arguments, kibibytes=2000000):
    command = ["sh", "-c", f'ulimit -v {kibibytes}; exec "$@"', "sh", sys.executable, *arguments]
    return subprocess.run(command, capture_output=True, text=True, check=False)


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces ulimit -v")
class TestUnderUlimit:
    @pytest.mark.parametrize("verb", ["discover", "solve"])
    def test_a_verb_works(self, verb):
        done = under_ulimit("-m", "factored_abs", verb, "taxi")
        assert done.returncode == 0, done.stderr

    def test_too_little_for_the_diagrams_is_a_limit(self):
        done = under_ulimit("-m", "factored_abs", "maxq", "taxi", kibibytes=300000)
        assert (done.returncode, "raise ulimit -v" in done.stderr) == (3, True), done.stderr

    def test_the_limits_respect_it(self):
        code = """from factored_abs.limits import *
print(memory_limit())
with limits(memory=1 << 40):
    reserve(2 << 30, "a table")"""
        done = under_ulimit("-c", code)
        assert int(done.stdout) <= 0.6 * 2000000 * 1024
        assert "raise ulimit -v" in done.stderr
