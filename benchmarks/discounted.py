"""Times our discounted solver beside QuantEcon's DiscreteDP and mdpsolver, on plain sparse MDPs.

    pip install quantecon mdpsolver
    python -m benchmarks.discounted

Each peer is asked for the accuracy that ours certifies, and runs its modified policy iteration.
A time is the best of three by the clock, with every core on offer, and leaves out building the input.
"""

from __future__ import annotations

import time
from collections.abc import Callable
from functools import partial
from importlib.util import find_spec
from itertools import pairwise

import numpy as np

from factored_abs.arrays import Floats
from factored_abs.dp.discounted import solve
from factored_abs.explicit.mdp import ExplicitMDP
from factored_abs.explicit.segments import owners
from tests.solvers.tables import grid, scattered

MODELS = {
    "random, 1,000 x 10 x 10, 0.95": partial(scattered, 1000, 10, 10, discount=0.95),
    "random, 5,000 x 50 x 10, 0.99": partial(scattered, 5000, 50, 10, discount=0.99),
    "random, 100,000 x 4 x 5, 0.9": partial(scattered, 100_000, 4, 5, discount=0.9),
    "random, 100,000 x 4 x 2, 0.999": partial(scattered, 100_000, 4, 2, discount=0.999),
    "random, 20,000 x 4 x 1, 0.999": partial(scattered, 20_000, 4, 1, discount=0.999),
    "slippery grid, 200 x 200, 0.95": partial(grid, 200, 200, slip=0.3, discount=0.95),
    "slippery grid, 200 x 200, 0.999": partial(grid, 200, 200, slip=0.3, discount=0.999),
    "corridor, 5,000, 0.9999": partial(grid, 5000, slip=0.3, step=0, prize=1, discount=0.9999),
}
"""A random model is states x actions x next states. The last number is the discount."""


def timed(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def with_loops(mdp: ExplicitMDP) -> ExplicitMDP:
    """The peers have no terminal states, so the last state gets a loop if it needs one."""
    from scipy.sparse import eye_array, vstack

    if mdp.offsets[-1] > mdp.offsets[-2]:
        return mdp
    matrix = vstack([mdp.matrix(), eye_array(1, mdp.size, k=mdp.size - 1)], format="csr")
    offsets = np.append(mdp.offsets[:-1], mdp.offsets[-1] + 1)
    actions, rewards = np.append(mdp.actions, 0), np.append(mdp.rewards, 0)
    return ExplicitMDP.from_arrays(offsets, actions, rewards, matrix, mdp.starts, discount=mdp.discount)


def quantecon(mdp: ExplicitMDP, error: float) -> tuple[float, Floats]:
    from quantecon.markov import DiscreteDP

    model = DiscreteDP(mdp.rewards, mdp.matrix(), mdp.discount, owners(mdp.offsets), mdp.actions)
    results = []
    seconds = timed(lambda: results.append(model.solve("mpi", epsilon=2 * error, max_iter=10**5)))
    return seconds, results[0].v


def mdpsolver(mdp: ExplicitMDP, error: float) -> tuple[float, Floats]:
    import mdpsolver

    def cut(items: list[object], offsets: list[int]) -> list[object]:
        return [items[start:stop] for start, stop in pairwise(offsets)]

    matrix, states, model = mdp.matrix(), mdp.offsets.tolist(), mdpsolver.model()
    model.mdp(
        discount=mdp.discount,
        rewards=cut(mdp.rewards.tolist(), states),
        tranMatProbs=cut(cut(matrix.data.tolist(), matrix.indptr.tolist()), states),
        tranMatColumns=cut(cut(matrix.indices.tolist(), matrix.indptr.tolist()), states),
    )
    seconds = timed(lambda: model.solve(tolerance=2 * error, parallel=True))
    return seconds, np.array(model.getValueVector())


def main() -> None:
    peers = [peer for peer in (quantecon, mdpsolver) if find_spec(peer.__name__)]
    print(f"{'model':34}{'error':>8}{'ours':>9}", *(f"{peer.__name__:>10} ratio  differs" for peer in peers))
    for name, build in MODELS.items():
        mdp = build()
        optimum = solve(mdp)
        error = max(optimum.error, 1e-12 * np.abs(optimum.values).max())
        ours = min(timed(partial(solve, mdp)) for _ in range(3))
        cells = []
        for peer in peers:
            seconds, values = min((peer(with_loops(mdp), error) for _ in range(3)), key=lambda run: run[0])
            cells.append(
                f"{seconds:10.4f} {seconds / ours:5.1f} {np.abs(values - optimum.values).max():8.0e}"
            )
        print(f"{name:34}{error:8.0e}{ours:9.4f}", *cells, flush=True)


if __name__ == "__main__":
    main()
