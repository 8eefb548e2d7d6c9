"""What each analysis gains on instances 1 to 10 of the IPPC 2011, 2014 and 2018 MDPs, as a Markdown table.

    pip install rddlrepository
    python -m benchmarks.pruning [--corpus | DOMAIN ...]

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
    "IPPC2018": "AcademicAdvising ChromaticDice CooperativeRecon EarthObservation Manufacturer PushYourLuck "
    "RedFinnedBlueEye WildlifePreserve",
}
ANALYSES = [analysis.value for analysis in Analysis if analysis is not Analysis.USER]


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


def row(year, name):
    """Variables are summed over the ten instances. Reachable states are those of the first."""
    folder = ARCHIVE / "competitions" / year / name / ("" if year == "IPPC2018" else "MDP")
    runs = [analyze(next(folder.rglob(f"instance{index}.rddl"))) for index in range(1, 11)]
    results, gains = [result for result, _, _ in runs], Counter()
    for result in results:
        for before, after in itertools.pairwise(result["steps"]):
            gains[after["step"]] += before["variables"] - after["variables"]
    reachable = results[0]["reachable"].values()
    return [
        f"{name} {year[4:]}",
        sum(len(result["variables"]) for result in results),
        *(gains[name] or "" for name in ANALYSES),
        sum(result["stored"] for result in results),
        sum(result["kept"] for result in results),
        " to ".join(number(states) if states else "?" for states in reachable),
        f"{max(seconds for _, seconds, _ in runs):.1f}",
    ]


def competitions(chosen):
    columns = ["domain", "variables", *ANALYSES, "stored", "kept"]
    columns += ["reachable, instance 1", "slowest (s)"]
    yield columns
    yield ["---", *["---:"] * (len(columns) - 1)]
    for year, names in DOMAINS.items():
        yield from (row(year, name) for name in names.split() if not chosen or name in chosen)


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
    for cells in corpus() if "--corpus" in sys.argv else competitions(sys.argv[1:]):
        print("|", " | ".join(map(str, cells)), "|", flush=True)
