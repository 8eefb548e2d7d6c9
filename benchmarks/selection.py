"""`abstract --select` on the 80 instances of IPPC 2011 and 2014 whose optimum is known.

    python -m benchmarks.selection [--large] [--only DOMAIN]

It may use 4,096 blocks, and a hundredth of the reachable states. Its gain is the share of the way from the
better of no-op and random to the optimum. An interrupted benchmark resumes.

optima.tsv holds what `solve` gives for each instance, and its reachable states, counted up to 409,600.
"""

import argparse
import csv
import json
import statistics
import time
from pathlib import Path

import factored_abs as fa
from benchmarks.versus_storm import COMPETITIONS

MOST_BLOCKS, LARGE = 4096, 10_000
EPISODES = 2000


def optima():
    lines = Path(__file__).with_name("optima.tsv").read_text().splitlines()
    return {
        row["instance"]: (float(row["value"]), int(row["states"]))
        for row in csv.DictReader(lines, delimiter="\t")
    }


def measure(instance, optimum, states):
    """The policy is simulated anew, so its figure owes nothing to the search."""
    problem = fa.load((COMPETITIONS / instance).with_name("domain.rddl"), COMPETITIONS / instance)
    most, began = max(1, min(MOST_BLOCKS, states // 100)), time.process_time()
    result = fa.abstract(problem, select=True, max_blocks=most, families="weighted", check=False)
    seconds = time.process_time() - began
    earned, *baselines = (
        fa.simulate(problem, policy, episodes=EPISODES, seed=2**31).mean
        for policy in (result.families["weighted"].policy, "noop", "random")
    )
    gain = (earned - max(baselines)) / (optimum - max(baselines))
    return {"instance": instance, "states": states, "blocks": result.blocks, "gain": gain, "seconds": seconds}


def summary(rows):
    large = [row for row in rows if row["states"] >= LARGE]
    cells = [len(rows), f"{statistics.median(row['gain'] for row in rows):z.0%}", len(large)]
    if not large:
        return [*cells, "", "", "", ""]
    gains, blocks, seconds = ([row[key] for row in large] for key in ("gain", "blocks", "seconds"))
    medians = f"{statistics.median(blocks):,.0f}", f"{statistics.median(seconds):.1f}"
    return [*cells, f"{statistics.median(gains):.0%}", f"{min(gains):.0%}", *medians]


def report(rows):
    print("| Domain | Instances | Gain | Large | Gain | At least | Blocks | Seconds |")
    print("| --- |" + " ---: |" * 7)
    for domain in [*dict.fromkeys(row["instance"].split("/")[1] for row in rows), "All"]:
        own = [row for row in rows if domain in (row["instance"].split("/")[1], "All")]
        print("|", " | ".join(map(str, [domain, *summary(own)])), "|")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--only", default="", metavar="DOMAIN")
    parser.add_argument("--large", action="store_true", help=f"only those with {LARGE:,} states or more")
    parser.add_argument("--table", type=Path, default=Path("selection.jsonl"))
    arguments = parser.parse_args()
    arguments.table.touch()
    done = {row["instance"]: row for row in map(json.loads, arguments.table.read_text().splitlines())}
    fa.abstract(fa.load("network", horizon=2), select=True, max_blocks=2)  # Loads the kernels.
    rows = []
    for instance, (optimum, states) in optima().items():
        if arguments.only in instance and (states >= LARGE or not arguments.large):
            if instance not in done:
                done[instance] = measure(instance, optimum, states)
                with arguments.table.open("a") as table:
                    print(json.dumps(done[instance]), file=table)
            rows.append(done[instance])
    report(rows)


if __name__ == "__main__":
    main()
