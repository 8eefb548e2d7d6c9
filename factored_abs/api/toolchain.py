"""``factored_abs.environment``, ``observe`` and ``agent``, which need optional libraries."""

from __future__ import annotations

from collections.abc import Sequence
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

from factored_abs.abstraction.comparison import Comparison
from factored_abs.abstraction.criteria.chosen import variables_named
from factored_abs.api.given import ModelLike, as_model
from factored_abs.errors import InputError
from factored_abs.model.fingerprint import fingerprint
from factored_abs.model.finite import require_finite
from factored_abs.policies.policy import Policy
from factored_abs.reductions.explain.relevance import Relevance

if TYPE_CHECKING:
    from gymnasium import Env

    from factored_abs.interop.agent import Agent
    from factored_abs.interop.environment import Environment


def environment(problem: ModelLike, *, strict: bool = False) -> Environment:
    """The model as written, as a Gymnasium environment.

    An illegal action is replaced by a legal one, by doing nothing if that is legal, and ``info["illegal"]``
    says so. With ``strict`` it is an ``InputError``.

    >>> import factored_abs as fa
    >>> env = fa.environment(fa.load("taxi"))
    >>> observation, info = env.reset(seed=0)
    >>> observation, reward, terminated, truncated, info = env.step(env.action({"north": True}))
    >>> reward, env.variables
    (-1.0, ['taxi-y', 'taxi-x', 'passenger', 'destination'])
    """
    _require("gymnasium")
    from factored_abs.interop.environment import Environment

    require_finite(model := as_model(problem))
    return Environment(model, strict)


def observe(env: Env[Any, Any], shown: str | Sequence[str] | Relevance | Comparison) -> Env[Any, Any]:
    """Wrap an ``environment`` so that it shows less of the state.

    ``shown`` names variables, or is a result of ``analyze`` for the relevant ones, or a result of
    ``abstract`` for the number of the block.

    >>> import factored_abs as fa
    >>> taxi = fa.load("taxi")
    >>> print(fa.observe(fa.environment(taxi), ["taxi-x", "taxi-y"]).observation_space)
    MultiDiscrete([5 5])
    >>> print(fa.observe(fa.environment(taxi), fa.abstract(taxi, keep="passenger")).observation_space)
    Discrete(5)
    """
    _require("gymnasium")
    from factored_abs.interop.environment import Blocks, Environment, KeptVariables

    whole = getattr(env, "unwrapped", None)
    if not isinstance(whole, Environment) or env.observation_space is not whole.observation_space:
        raise InputError(
            "observe wraps what factored_abs.environment returns, with its observations unchanged"
        )
    model = whole.given
    if isinstance(shown, Comparison):
        ground = shown.abstraction.ground
        if fingerprint(ground.written) != fingerprint(model):
            raise InputError(f"the blocks were found for another model than '{model.name}'")
        return Blocks(env, ground.index, shown.state_blocks)
    if isinstance(shown, Relevance):
        shown = [verdict.name for verdict in shown.variables if verdict.relevant]
    return KeptVariables(
        env, model, variables_named(model.variables, [shown] if isinstance(shown, str) else shown)
    )


def agent(policy: Policy, *, seed: int = 0) -> Agent:
    """A pyRDDLGym agent that follows the policy. ``seed`` matters only to a policy that draws.

    >>> import factored_abs as fa
    >>> agent = fa.agent(fa.solve(fa.load("taxi")).policy)
    >>> agent.sample_action({"taxi-x": "x0", "taxi-y": "y0", "passenger": "red", "destination": "blue"})
    {'pickup': True}
    """
    _require("pyRDDLGym")
    from factored_abs.interop.agent import Agent

    if not isinstance(policy, Policy):
        raise InputError("agent takes a policy, such as solve(problem).policy")
    return Agent(policy, seed)


def _require(library: str) -> None:
    if find_spec(library) is None:
        raise ModuleNotFoundError(
            f"this needs {library}; install it with: pip install {library}", name=library
        )
