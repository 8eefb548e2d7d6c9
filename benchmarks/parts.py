"""How the time grows with the number of exogenous variables or independent parts, as a Markdown table.

    python -m benchmarks.parts [market] [garden] [SIZE ...]

Each object of the bundled model gets numbers of its own, so that no two share their work. Times are CPU
seconds in this process, after the model is grounded and the kernels are loaded.
"""

import sys

import factored_abs as fa
from benchmarks.pruning_cost import timed
from factored_abs.api.bundled import bundled
from tests.models import problem_of

SIZES = (10, 100, 1_000)
VARIED = {"market": ("company", "SWING", ""), "garden": ("bed", "DRAINS", "CANS = {size};")}


def grown(name, size):
    """The text of a bundled model with so many objects."""
    type, fluent, more = VARIED[name]
    domain = bundled()[name].read_text(encoding="utf-8").partition("\nnon-fluents ")[0]
    facts = " ".join(f"{fluent}(o{i}) = {0.05 + 0.7 * i / size};" for i in range(size))
    return f"""{domain} instance large {{
        domain = {name};
        objects {{ {type} : {{ {", ".join(f"o{i}" for i in range(size))} }}; }};
        non-fluents {{ {facts} {more.format(size=size)} }};
        max-nondef-actions = pos-inf; horizon = 40; discount = 1.0;
    }}"""


if __name__ == "__main__":
    fa.solve(fa.load("garden"))
    print("| model | objects | states stored | `solve` (s) | `analyze` (s) |")
    print("| --- | ---: | ---: | ---: | ---: |")
    for name in [word for word in sys.argv[1:] if not word.isdigit()] or VARIED:
        for size in [int(word) for word in sys.argv[1:] if word.isdigit()] or SIZES:
            model = problem_of(grown(name, size)).model
            solution, seconds = timed(fa.solve, model)
            row = f"{name} | {size:,} | {solution.states:,} | {seconds} | {timed(fa.analyze, model)[1]}"
            print(f"| {row} |", flush=True)
