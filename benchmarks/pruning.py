"""What each analysis gains on the 120 IPPC 2011 and 2014 MDP instances, as a Markdown table.

    pip install rddlrepository
    python -m benchmarks.pruning [--corpus]

Each instance is one run of ``factored-abs analyze --json``, timed in CPU seconds as a whole process. With
``--corpus``, it prints the slowest runs on the largest instance file of every public domain instead.
"""

from __future__ import annotations

import itertools
import json
import os
import subprocess
import sys
from collections import Counter
from importlib.util import find_spec
from pathlib import Path

from factored_abs.reductions.pruning import Analysis
from factored_abs.report.numbers import number

ARCHIVE = Path(find_spec("rddlrepository").origin).parent / "archive"
DOMAINS = {
    "IPPC2011": "CooperativeRecon CrossingTraffic Elevators GameOfLife Navigation "
    "SkillTeaching SysAdmin Traffic",
    "IPPC2014": "AcademicAdvising Tamarisk TriangleTireworld Wildfire",
}


def analyze(instance):
    """The JSON result, or None if the model is refused, with the seconds and mebibytes that it took."""
    command = [
        sys.executable,
        "-m",
        "factored_abs",
        "analyze",
        instance.with_name("domain.rddl"),
        instance,
        "--json",
    ]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as process:
        output = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
    return None if status else json.loads(output), usage.ru_utime + usage.ru_stime, usage.ru_maxrss >> 10


def row(folder):
    """Variables are summed over the ten instances. Reachable states are those of the first."""
    runs = [analyze(folder / f"instance{index}.rddl") for index in range(1, 11)]
    results, gains = [result for result, _, _ in runs], Counter()
    for result in results:
        for before, after in itertools.pairwise(result["steps"]):
            gains[after["step"]] += before["variables"] - after["variables"]
    reachable = results[0]["reachable"].values()
    return [
        folder.parent.name,
        sum(len(result["variables"]) for result in results),
        *(gains[analysis.value] or "" for analysis in Analysis),
        sum(result["stored"] for result in results),
        sum(result["kept"] for result in results),
        " to ".join(number(states) if states else "?" for states in reachable),
        f"{max(seconds for _, seconds, _ in runs):.1f}",
    ]


def competitions():
    columns = ["domain", "variables", *(analysis.value for analysis in Analysis), "stored", "kept"]
    columns += ["reachable, instance 1", "slowest (s)"]
    yield columns
    yield ["---", *["---:"] * (len(columns) - 1)]
    for year, names in DOMAINS.items():
        yield from (row(ARCHIVE / "competitions" / year / name / "MDP") for name in names.split())


def corpus():
    runs = []
    for folder in sorted({path.parent for path in ARCHIVE.rglob("instance*.rddl")}):
        instance = max(folder.glob("instance*.rddl"), key=lambda path: (path.stat().st_size, path))
        result, seconds, memory = analyze(instance)
        runs.append((result is None, seconds, memory, instance.relative_to(ARCHIVE)))
    yield from (["instance", "seconds", "MiB"], ["---", "---:", "---:"])
    for refused, seconds, memory, name in sorted(runs, reverse=True)[:10]:
        yield [f"{name}{' (refused)' * refused}", f"{seconds:.1f}", memory]


if __name__ == "__main__":
    for cells in corpus() if "--corpus" in sys.argv else competitions():
        print("|", " | ".join(map(str, cells)), "|", flush=True)
