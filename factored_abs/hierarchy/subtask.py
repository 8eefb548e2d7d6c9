"""A MAXQ subtask as a model of its own. One whose children are all actions stays factored."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace

from factored_abs.errors import InputError, LimitError, near_miss
from factored_abs.hierarchy.conditions.prover import Prover
from factored_abs.hierarchy.conditions.relevance import descendants, influences, relevance
from factored_abs.hierarchy.graph import Ending, Leaf, Task
from factored_abs.hierarchy.interruption import with_interruptions
from factored_abs.hierarchy.pruned import for_hierarchy, pruned_first, reachable_facts
from factored_abs.limits import checkpoint
from factored_abs.model import build
from factored_abs.model.expr import INT, Expr, Variable
from factored_abs.model.mdp import Model, Rule, Starts
from factored_abs.options import option
from factored_abs.reductions.reduction import Guarantee, Reduction

_EFFORT_TO_SOLVE = 1e7
_LARGEST_GOAL_SCALE = 1e9
"""A larger penalty would leave a flat solver no digits for the rewards."""


def subtask_model(model: Model, name: str, roots: Iterable[Expr] = ()) -> Model:
    """The task's children are its only actions, its end is the episode's, and its pseudo-reward is paid.

    It starts where the model does, unless the episode is over there, and has its horizon and discount.
    A task that calls tasks has no horizon, and only the variables that it needs or ``roots`` read.
    """
    prover = Prover(for_hierarchy(model))
    model, task = prover.model, _find(prover, name)
    if any(isinstance(branch.target, Task) for branch in task.options):
        return _semi_mdp(Prover(pruned_first(model, roots := list(roots), deciding=False)), name, roots)
    used = {action for leaf in task.steps for action in leaf.action}
    actions = tuple(action for action in model.actions if action in used)
    own = model.rewrite(build.Substitution.of_values({a: a.default for a in model.actions if a not in used}))
    most = max([1, *(len(leaf.action) for leaf in task.steps)])
    taken = {leaf: _is_taken(leaf, actions, most) for leaf in task.steps}
    allowed = (build.all_of((branch.when, taken[branch.target])) for branch in task.options)  # type: ignore[index]
    ends = _ends(prover, task)
    score = build.multiply([build.constant(_goal_scale(prover, task)), task.pseudo_reward])
    closing = build.substitute(build.if_else(ends, score, build.ZERO), own.transitions)
    subtask = replace(
        own,
        actions=actions,
        reward=build.add([own.reward, build.multiply([build.constant(model.discount), closing])]),
        starts=_running_starts(model),
        max_actions=most if model.max_actions is None else min(most, model.max_actions),
        ranges={**own.ranges, **{a: _span(a, task.steps) for a in actions if a.type is INT}},
        preconditions=(*own.preconditions, Rule(build.any_of(allowed), task.position)),
        terminations=(Rule(ends, task.position),),
        origin=replace(model.origin, hierarchy=None),
    )
    return Reduction(model, subtask, guarantee=Guarantee.NONE, hides_states=True).model


def _semi_mdp(prover: Prover, name: str, roots: Sequence[Expr]) -> Model:
    """The task becomes the root of a graph of its own, in which what ends it interrupts its children."""
    from factored_abs.hierarchy.composite import options_model  # It loads the solver.

    model, task, plain = prover.model, _find(prover, name), prover.plain
    if (ends := _ends(prover, task)) is build.FALSE and model.discount == 1:
        fault = f"'{task}' calls tasks, so as a model it has no horizon, and nothing ends it"
        raise InputError(f"{fault}; give a {option('discount')} below 1", task.position)
    top = next(original for original in plain.tasks if original.name == task.name)
    below = replace(plain, tasks=tuple(filter({*descendants(top)}.__contains__, plain.tasks)))
    above = [*task.interruptions, *[Ending(model.terminal, None, None)] * (ends is not task.ends)]
    graph, _ = with_interruptions(below, prover.space, reachable_facts(model), above)
    kept = {each: sorted(readers) for each, readers in relevance(graph).items()}
    kept[graph.root] = sorted(influences(graph.root, [*kept[graph.root], *roots]))
    return options_model(graph, kept, _running_starts(model), _goal_scale(prover, task))


def _running_starts(model: Model) -> Starts:
    running = build.negate(build.Substitution(model.start_values)(model.terminal))
    return replace(model.starts, condition=build.all_of((model.starts.condition, running)))


def _find(prover: Prover, name: str) -> Task:
    """Of a task's copies, the one that the fewest tasks above can interrupt. It must run in some start."""
    tasks, name, space = prover.graph.tasks, "".join(name.split()), prover.space
    copies = [task for task in tasks if task.name == name]
    if not copies:
        names = list(dict.fromkeys(task.name for task in tasks))
        raise InputError(f"'{name}' is not a task{near_miss(name, names) or f'; the root is {names[0]!r}'}")
    task = min(copies, key=lambda task: len(task.interruptions))
    runs = build.negate(build.any_of((task.ends, prover.model.terminal)))
    if not space.attempt(None, lambda: (space.starts & space.states(runs)).satisfiable(), True):
        advice = f"say where it begins with {option('starts')}"
        raise InputError(f"'{name}' is terminated in every start state; {advice}")
    return task


def _ends(prover: Prover, task: Task) -> Expr:
    """Alone, a task runs in states where no caller runs it, and there a step may end the episode."""
    terminal = prover.model.terminal
    unnoticed = build.all_of((terminal, build.negate(task.ends)))
    question, running = f"whether `{task.name}` can end the episode", build.negate(terminal)
    steps = task.steps.items()
    if any(prover.space.is_possible(question, running, when, leaf.after(unnoticed)) for leaf, when in steps):
        return build.any_of((task.ends, terminal))
    return task.ends


def _goal_scale(prover: Prover, task: Task) -> float:
    if task.declaration.goal is None:
        return 1
    from factored_abs.hierarchy.solving.tasks import RecursiveSolver

    solver = RecursiveSolver.of(prover.graph, prover.relevant, _EFFORT_TO_SOLVE, strict=False)
    number = prover.graph.tasks.index(task)
    try:
        solver.starts(number)
    except LimitError:
        checkpoint("solving the subtask")
        return min(_LARGEST_GOAL_SCALE, prover.model.horizon or _LARGEST_GOAL_SCALE)
    return min(_LARGEST_GOAL_SCALE, solver.tasks[number].goal_scale(prover.graph.goal_penalty))


def _span(action: Variable, leaves: Iterable[Leaf]) -> range:
    values = [int(leaf.action.get(action, action.default)) for leaf in leaves]
    return range(min(values), max(values) + 1)


def _is_taken(leaf: Leaf, actions: tuple[Variable, ...], most: int) -> Expr:
    """Whether the action is this leaf, given that at most ``most`` action variables leave their defaults."""
    values = leaf.action if len(leaf.action) == most else {a: leaf.action.get(a, a.default) for a in actions}
    return build.all_of(build.equal(a, build.constant(value, a.type)) for a, value in values.items())
