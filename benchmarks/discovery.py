"""``discover`` on the first instance of each finite public domain, as a Markdown table.

    pip install rddlrepository
    python -m benchmarks.discovery [--results FILE] [--seconds 30] [WORD ...]

Only domains whose path holds one of the words are run. Rows that the results file has are not run again.
The baseline is the better of noop and the random policy, over 1,000 episodes.
"""

from __future__ import annotations

import argparse
import json
import signal
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import factored_abs as fa
from benchmarks.pruning import ARCHIVE
from factored_abs.report.numbers import number

DOMAINS = {
    "arcade/{}": "Blackjack Eight Sokoban Sudoku Tetris TowerOfHanoi",
    "competitions/IPPC2011/{}/MDP": "CooperativeRecon CrossingTraffic Elevators GameOfLife Navigation "
    "SkillTeaching SysAdmin Traffic",
    "competitions/IPPC2014/{}/MDP": "AcademicAdvising CrossingTraffic Elevators SkillTeaching Tamarisk "
    "Traffic TriangleTireworld Wildfire",
    "competitions/IPPC2018/{}": "AcademicAdvising ChromaticDice CooperativeRecon EarthObservation "
    "Manufacturer PushYourLuck RedFinnedBlueEye WildlifePreserve/p1",
    "or/{}": "BinPacking Knapsack TSP",
    "rddlsim/{}": "Logistics Pizza Sidewalk",
    "standalone/{}": "Intruders/Discrete",
}
MOST_STATES = 2_000_000
COLUMNS = ["domain", "tasks", "entries", "pruned flat", "value", "optimum", "baseline", "outcome"]


class OutOfTime(BaseException):
    """No handler inside the package catches it."""


@contextmanager
def cpu_limit(seconds):
    """In CPU time, so that the table does not depend on the machine's load."""

    def stop(*_):
        raise OutOfTime

    signal.signal(signal.SIGPROF, stop)
    signal.setitimer(signal.ITIMER_PROF, seconds)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)


def baseline(problem):
    means = []
    for policy in ("noop", "random"):
        with suppress(fa.InputError):  # Noop may be illegal.
            means.append(fa.simulate(problem, policy, episodes=1000).mean)
    return max(means, default=None)


def measure(folder, seconds):
    instance = min((ARCHIVE / folder).glob("instance*.rddl"), key=lambda path: int(path.stem[8:]))
    problem = fa.load(instance.with_name("domain.rddl"), instance)
    row, began = {"folder": folder}, time.process_time()
    try:
        with cpu_limit(seconds):
            found = fa.discover(problem)
    except (fa.LimitError, OutOfTime) as error:
        outcome = "cut by the time limit" if isinstance(error, OutOfTime) else "out of budget"
        return row | {"outcome": outcome, "why": str(error), "seconds": time.process_time() - began}
    row |= {"seconds": time.process_time() - began, "flat": found.flat_table and found.flat_table.entries}
    row |= {"is_exact": not found.flat_table or found.flat_table.is_exact}
    if not found.found:
        return row | {"outcome": "none", "why": found.reason}
    row |= {"tasks": len(found.report.tasks), "entries": found.report.abstracted, "value": found.policy_value}
    if found.value is None:
        return row | {"outcome": "too large to solve"}
    row |= {"optimum": found.optimal.value, "baseline": baseline(problem)}
    if row["optimum"] is None and found.flat_table.states <= MOST_STATES:
        with suppress(fa.LimitError, OutOfTime), cpu_limit(seconds):
            row["optimum"] = fa.solve(problem).value
    if None in (row["optimum"], row["baseline"]):
        return row | {"outcome": "optimum unknown"}
    is_small = row["is_exact"] and 2 * row["entries"] < row["flat"]
    is_good = row["optimum"] - row["value"] <= 0.05 * max(row["optimum"] - row["baseline"], 0) + 1e-9
    return row | {"outcome": ("**meets both**" if is_small else "not under half") if is_good else "loses"}


def cells(row):
    name = row["folder"].removeprefix("competitions/").removesuffix("/MDP")
    keys = ("tasks", "entries", "flat", "value", "optimum", "baseline")
    figures = {key: "" if row.get(key) is None else number(row[key]) for key in keys}
    figures["flat"] = "≤ " * (not row.get("is_exact", True)) + figures["flat"]
    return [name, *figures.values(), row["outcome"]]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("words", nargs="*", default=[""])
    parser.add_argument("--results", type=Path)
    parser.add_argument("--seconds", type=float, default=30)
    given = parser.parse_args()
    lines = given.results.read_text().splitlines() if given.results and given.results.exists() else []
    known = {row["folder"]: row for row in map(json.loads, lines)}
    folders = [pattern.format(name) for pattern, names in DOMAINS.items() for name in names.split()]
    print("|", " | ".join(COLUMNS), "|\n| --- |" + " ---: |" * 6 + " --- |")
    for folder in (folder for folder in folders if any(word in folder for word in given.words)):
        if folder not in known:
            known[folder] = measure(folder, given.seconds)
            if given.results:
                with given.results.open("a") as results:
                    print(json.dumps(known[folder]), file=results)
        print("|", " | ".join(cells(known[folder])), "|", flush=True)


if __name__ == "__main__":
    main()
