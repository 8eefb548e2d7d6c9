"""The entries and the loss of the bundled hierarchies for public domains, as a Markdown table.

    pip install rddlrepository
    python -m benchmarks.public_hierarchies [WORD ...]

Only rows whose name holds one of the words are run. Sokoban has one public instance, so this makes another.
"""

from __future__ import annotations

import sys
from contextlib import suppress

import factored_abs as fa
from benchmarks.pruning import ARCHIVE
from factored_abs.limits import limits
from factored_abs.report.numbers import number

WAREHOUSE = """
#######
#.....#
#.$#$.#
#..@..#
#o$..o#
#..o..#
#######
"""
RECON, OBSERVATION = "competitions/IPPC2011/CooperativeRecon/MDP", "competitions/IPPC2018/EarthObservation"
ROWS = [
    (RECON, "recon-hierarchy", 1),
    (RECON, "recon-hierarchy", 3),
    (RECON, "recon-hierarchy", 5),
    (OBSERVATION, "observation-hierarchy", 1),
    (OBSERVATION, "observation-hierarchy", 7),
    ("arcade/Sokoban", "sokoban-hierarchy", 0),
    ("arcade/Sokoban", "sokoban-hierarchy", WAREHOUSE),
]
SECONDS, MOST_STATES = 600, 2_000_000


def sokoban_instance(picture, horizon=60):
    """``#`` is a wall, ``o`` a storage, ``$`` a box and ``@`` the man."""
    rows = picture.split()
    xs, ys = range(len(rows[0])), range(len(rows))

    def facts(fluent, mark):
        return " ".join(f"{fluent}(x{x}, y{y});" for y in ys for x in xs if rows[y][x] == mark)

    return f"""instance warehouse {{ domain = sokoban;
        objects {{ x-pos : {{{", ".join(f"x{x}" for x in xs)}}};
            y-pos : {{{", ".join(f"y{y}" for y in ys)}}}; }};
        non-fluents {{ {facts("WALL", "#")} {facts("STORAGE", "o")}
            {" ".join(f"IX(x{x}) = {x};" for x in xs)} {" ".join(f"IY(y{y}) = {y};" for y in ys)} }};
        init-state {{ {facts("box", "$")} {facts("man", "@")} }};
        max-nondef-actions = 1; horizon = {horizon}; discount = 1.0; }}"""


def load(folder, hierarchy, instance):
    domain = ARCHIVE / folder / "domain.rddl"
    if isinstance(instance, str):
        return fa.load(domain, hierarchy, text=sokoban_instance(instance))
    return fa.load(domain, domain.with_name(f"instance{instance}.rddl"), hierarchy)


def row(problem):
    report, solution = fa.maxq(problem), fa.solve(problem, method="maxq")
    optimum = solution.optimal.value
    if optimum is None and report.pruned_flat.states <= MOST_STATES:
        with suppress(fa.LimitError), limits(seconds=SECONDS):
            optimum = fa.solve(problem).value
    flat, value = report.pruned_flat, solution.policy_value
    known = ["too large", ""] if optimum is None else [number(optimum), number(round(optimum - value, 9))]
    return [
        number(report.abstracted),
        "≤ " * (not flat.is_exact) + number(flat.entries),
        number(value),
        *known,
    ]


if __name__ == "__main__":
    print("| hierarchy | instance | entries | pruned flat | value | optimum | loss |")
    print("| --- | --- |" + " ---: |" * 5)
    for folder, hierarchy, instance in ROWS:
        name = "7x7, three boxes" if isinstance(instance, str) else str(instance)
        if any(word in f"{hierarchy} {name}" for word in sys.argv[1:] or [""]):
            cells = [f"`{hierarchy}`", name, *row(load(folder, hierarchy, instance))]
            print("|", " | ".join(cells), "|", flush=True)
