"""``factored_abs.simulate`` and ``factored_abs.load_policy``."""

from __future__ import annotations

import os
from collections.abc import Callable
from importlib import import_module

from factored_abs.api.given import ModelLike, as_model
from factored_abs.arrays import Ints
from factored_abs.errors import InputError
from factored_abs.explicit.mdp import ExplicitMDP
from factored_abs.files import PathLike
from factored_abs.model.fingerprint import fingerprint
from factored_abs.model.finite import require_finite
from factored_abs.policies import baselines, saving
from factored_abs.policies.policy import Policy
from factored_abs.policies.simulation import Simulation, Simulator

_BASELINES: dict[object, Callable[..., Policy]] = {"noop": baselines.Noop, "random": baselines.Random}
_SAVED_KINDS = {
    "table": ("policies.table", "TablePolicy"),
    "maxq": ("hierarchy.solving.policy", "HierarchicalPolicy"),
    "greedy": ("policies.greedy", "GreedyPolicy"),
    "noop": ("policies.baselines", "Noop"),
    "random": ("policies.baselines", "Random"),
}


def simulate(
    problem: ModelLike | ExplicitMDP, policy: Policy | PathLike | Ints, *, episodes: int = 1000, seed: int = 0
) -> Simulation:
    """Run a policy in the model as written. It may also be a saved policy's path, "noop" or "random".

    >>> import factored_abs as fa
    >>> taxi = fa.load("taxi")
    >>> result = fa.simulate(taxi, fa.solve(taxi).policy, episodes=10_000)
    >>> abs(result.mean - 7.93) < 4 * result.stderr
    True
    """
    if isinstance(problem, ExplicitMDP):
        from factored_abs.solvers.tabular import simulate_table

        return simulate_table(problem, policy, episodes, seed)
    if not isinstance(policy, Policy | str | os.PathLike):
        raise InputError("a policy is a solver's, the path of a saved one, 'noop' or 'random'")
    require_finite(model := as_model(problem))
    if isinstance(policy, Policy):
        if policy.model is not model and fingerprint(policy.model) != fingerprint(model):
            raise InputError(f"the policy was found for another model than '{model.name}'")
        return Simulator(model, policy).simulate(episodes, seed)
    chosen = _BASELINES[policy](model) if policy in _BASELINES else load_policy(policy, problem)
    return Simulator(model, chosen).simulate(episodes, seed, str(policy))


def load_policy(path: PathLike, problem: ModelLike) -> Policy:
    """Open a policy that was saved for this problem.

    >>> import factored_abs as fa, tempfile
    >>> taxi = fa.load("taxi")
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     fa.solve(taxi).save(f"{folder}/policy.npz")
    ...     fa.load_policy(f"{folder}/policy.npz", taxi).action({"taxi-y": "y0", "taxi-x": "x0"})
    {'pickup': True}
    """
    require_finite(model := as_model(problem))
    return saving.load_policy(path, model, _policy_class)


def _policy_class(kind: str) -> type[Policy]:
    module, name = _SAVED_KINDS[kind]
    found: type[Policy] = getattr(import_module(f"factored_abs.{module}"), name)
    return found
