"""Whether pruning costs more than it saves, on large models of simple shapes, as a Markdown table.

    python -m benchmarks.pruning_cost [SHAPE ...] [SIZE ...]

Times are CPU seconds in this process, after the model is grounded and the kernels are loaded.
"""

from __future__ import annotations

import math
import sys
import time

import factored_abs as fa
from tests.models import problem_of
from tests.reductions.shapes import SHAPES

SIZES = (1_000, 4_000)


def timed(verb, model, **options):
    began = time.process_time()
    result = verb(model, **options)
    return result, f"{time.process_time() - began:.2f}"


def row(name, size):
    model = problem_of(SHAPES[name](size)).model
    whole, without = timed(fa.solve, model, prune=False)
    pruned, with_pruning = timed(fa.solve, model)
    assert math.isclose(pruned.value, whole.value, abs_tol=1e-9)
    return [name, f"{size:,}", without, with_pruning, timed(fa.analyze, model)[1]]


if __name__ == "__main__":
    fa.solve(fa.load("taxi"))
    print("| shape | variables | `solve --no-prune` (s) | `solve` (s) | `analyze` (s) |")
    print("| --- | ---: | ---: | ---: | ---: |")
    for name in [word for word in sys.argv[1:] if not word.isdigit()] or SHAPES:
        for size in [int(word) for word in sys.argv[1:] if word.isdigit()] or SIZES:
            print("|", " | ".join(row(name, size)), "|", flush=True)
