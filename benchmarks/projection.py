"""`abstract --keep` with about 1,000 blocks on the competition instances, and `analyze --max-loss` at scale.

    python -m benchmarks.projection [--only TEXT] [--instances 1,5,10] [--table FILE.jsonl]

It takes the 120 MDP instances of IPPC 2011 and 2014, and instance 10 of each IPPC 2018 domain. It keeps the
variables nearest to the reward in the DBN, as many as make at most 1,300 assignments. Times are CPU seconds
in one process, with loading and without compiling. With a table, an interrupted benchmark resumes.
"""

import argparse
import json
import time
from pathlib import Path

import factored_abs as fa
from benchmarks.versus_storm import BEST_ENGINES, COMPETITIONS
from factored_abs.model.static.closure import closure

MOST_BLOCKS = 1300
GUSTS = (200, 500, 1000, 2000)


def instances(numbers):
    for domain in BEST_ENGINES:
        yield from (COMPETITIONS / domain / "MDP" / f"instance{number}.rddl" for number in numbers)
    yield from sorted((COMPETITIONS / "IPPC2018").rglob("instance10.rddl"))


def nearest(model):
    kept, size = [], 1
    for variable in closure(model.transitions, [model.reward, *model.variables]):
        if variable in model.transitions and size * len(model.values_of(variable)) <= MOST_BLOCKS:
            kept.append(variable.name)
            size *= len(model.values_of(variable))
    return kept


def measure(path):
    began = time.process_time()
    problem = fa.load(path.with_name("domain.rddl"), path)
    result = fa.abstract(problem, keep=nearest(problem.model))
    robust = result.families["robust"]
    return {
        "listed": result.listed,
        "blocks": result.blocks,
        "families": len(result.families),
        "lower": round(robust.lower, 2),
        "earns": round(robust.policy_value, 2),
        "upper": round(robust.upper, 2),
        "seconds": round(time.process_time() - began, 2),
    }


def neglecting(gusts):
    began = time.process_time()
    buoys = {"buoy": [f"b{number}" for number in range(gusts)]}
    result = fa.analyze(fa.load("ferry", objects=buoys, non_fluents={"GUST-RISK": 0.004 / gusts}), max_loss=1)
    return result.kept, round(result.certified_loss, 4), round(time.process_time() - began, 2)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", default="")
    parser.add_argument("--instances", default="1,2,3,4,5,6,7,8,9,10")
    parser.add_argument("--table", type=Path)
    arguments = parser.parse_args()
    lines = arguments.table.read_text().splitlines() if arguments.table and arguments.table.exists() else []
    rows = {row["instance"]: row for row in map(json.loads, lines)}
    for listed in (True, False):
        fa.abstract(fa.load("taxi", horizon=3), keep="passenger", listed=listed)
    for gusts in GUSTS if arguments.only in "ferry" else ():
        print("ferry", gusts, *neglecting(gusts), sep="\t", flush=True)
    for path in instances(arguments.instances.split(",")):
        name = str(path.relative_to(COMPETITIONS))
        if arguments.only in name and name not in rows:
            rows[name] = {"instance": name, **measure(path)}
            print(*rows[name].values(), sep="\t", flush=True)
            if arguments.table:
                with arguments.table.open("a") as table:
                    print(json.dumps(rows[name]), file=table)
    if seconds := sorted(row["seconds"] for row in rows.values()):
        print(f"{len(seconds)} instances: median {seconds[len(seconds) // 2]} s, slowest {seconds[-1]} s")


if __name__ == "__main__":
    main()
