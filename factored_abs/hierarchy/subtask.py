"""A MAXQ subtask whose children are primitive, as a factored MDP of its own."""

from __future__ import annotations

from dataclasses import replace

from factored_abs.errors import InputError, near_miss
from factored_abs.hierarchy.conditions.prover import Prover
from factored_abs.hierarchy.graph import Leaf, Task
from factored_abs.model import build
from factored_abs.model.expr import Expr, Variable
from factored_abs.model.mdp import Model, Rule
from factored_abs.options import option


def subtask_model(model: Model, name: str) -> Model:
    """The task's children are its only actions, its end is the episode's, and its pseudo-reward is paid.

    It starts where the model does, unless the episode is over there, and has its horizon and discount.
    """
    task = _find(model, name)
    allowed, used = [], set[Variable]()
    for call in task.children:
        for branch in call.options:
            if not isinstance(branch.target, Leaf):
                fault = (
                    f"{option('task')} needs a task whose children are actions, but '{task}' calls '{call}'"
                )
                raise InputError(fault, task.position)
            allowed.append(build.all_of((branch.when, _taken(branch.target, model))))
            used.update(branch.target.action)
    unused = {action: action.default for action in model.actions if action not in used}
    own = model.rewrite(build.Substitution.of_values(unused))
    rules = build.any_of(allowed), build.all_of(_is(action, value) for action, value in unused.items())
    closing = build.substitute(build.if_else(task.ends, task.pseudo_reward, build.ZERO), own.transitions)
    running = build.negate(build.Substitution.of_values(model.starts.fixed)(model.terminal))
    return replace(
        own,
        reward=build.add([own.reward, build.multiply([build.constant(model.discount), closing])]),
        starts=replace(model.starts, condition=build.all_of((model.starts.condition, running))),
        max_actions=0 if model.max_actions == 0 else 1,
        preconditions=(*own.preconditions, *(Rule(rule, task.position) for rule in rules)),
        terminations=(Rule(task.ends, task.position),),
    )


def _find(model: Model, name: str) -> Task:
    """Of a task's copies, the one that the fewest tasks above can interrupt."""
    tasks, name = Prover(model).graph.tasks, "".join(name.split())
    copies = [task for task in tasks if task.name == name]
    if not copies:
        names = list(dict.fromkeys(task.name for task in tasks))
        raise InputError(f"'{name}' is not a task{near_miss(name, names) or f'; the root is {names[0]!r}'}")
    return min(copies, key=lambda task: len(task.interruptions))


def _taken(leaf: Leaf, model: Model) -> Expr:
    """Whether the action is this leaf, given that at most one action variable leaves its default."""
    changes = {action: value for action, value in leaf.action.items() if value != action.default}
    values = changes or {action: action.default for action in model.actions}
    return build.all_of(_is(action, value) for action, value in values.items())


def _is(action: Variable, value: float) -> Expr:
    return build.equal(action, build.constant(value, action.type))
