"""Decides the five conditions on the factored model, and lays out the tables that they leave.

Each proof holds for every policy of the tasks below (that ends), so the tables are safe while learning
too. What cannot be proved within the budget is kept. Proofs are remembered, so that the tables for several
sets of conditions cost little more than one.
"""

from __future__ import annotations

from collections.abc import Mapping, Set
from functools import cache, cached_property

from factored_abs.hierarchy.conditions.funnel import Funnel
from factored_abs.hierarchy.conditions.keys import Key, KeySet, times
from factored_abs.hierarchy.conditions.relevance import binding_reads, descendants, relevance
from factored_abs.hierarchy.conditions.tables import Condition, Table, Tables
from factored_abs.hierarchy.graph import Call, Leaf, Option, Task
from factored_abs.hierarchy.grounding import ground_tasks
from factored_abs.hierarchy.images import TaskImages
from factored_abs.hierarchy.interruption import with_interruptions
from factored_abs.model import build
from factored_abs.model.expr import Expr, Variable
from factored_abs.model.mdp import Model
from factored_abs.symbolic.encoder import Diagram
from factored_abs.symbolic.space import EFFORT, StateSpace

Scope = tuple[Variable, ...]


class Prover:
    """A model's task graph, and what is proved about it."""

    def __init__(self, model: Model, effort: int = EFFORT) -> None:
        self.model = model
        self.space = StateSpace.of_legal_states(self.model, effort)
        self.plain = ground_tasks(model, self.space)
        """The graph without copies: one task for each binding."""
        self.graph, self.running = with_interruptions(self.plain, self.space)
        """``running`` has, for each task, a condition that holds whenever it runs."""
        self.readers = relevance(self.graph)
        self.relevant = {task: tuple(sorted(readers)) for task, readers in self.readers.items()}
        self._images = cache(lambda scope: TaskImages(self.space, scope))
        self.funnel = cache(self._funnel)
        self.stuck = cache(self._stuck)
        self.unfinished = cache(self._unfinished)
        self._require_exact = cache(self._check_exact)
        self._result_key, self._keys = cache(self._find_result_key), cache(self._find_keys)
        self.states = self._keys(Key(self.model.variables), build.TRUE).count
        """How many legal states there are."""

    def kept(self, conditions: Set[Condition]) -> Mapping[Task, Scope]:
        if Condition.SUBTASK in conditions:
            return self.relevant
        return dict.fromkeys(self.graph.tasks, self.model.variables)

    def tables(self, conditions: Set[Condition]) -> Tables:
        kept = self.kept(conditions)
        values = {leaf: self._leaf_table(leaf, conditions) for leaf in self.graph.leaves}
        completions = {
            call: self._completion_table(task, call, kept[task], conditions)
            for task in self.graph.tasks
            for call in task.children
        }
        return Tables(self.graph, kept, values, completions)

    @property
    def flat_entries(self) -> int:
        return times(self.states, len(self.plain.leaves))

    @property
    def plain_entries(self) -> int:
        """Those of MAXQ with no abstraction, where a task has one table for each child however it stops."""
        return times(self.states, len(self.plain.leaves) + sum(len(t.children) for t in self.plain.tasks))

    def live(self, task: Task, call: Call) -> Expr:
        """Where the task runs and can choose the child. Elsewhere the child's entries are shielded."""
        return build.all_of((self.running[task], call.available))

    @cached_property
    def taken(self) -> Mapping[Leaf, Expr]:
        """Where some running task can choose each leaf."""
        places: dict[Leaf, list[Expr]] = {leaf: [] for leaf in self.graph.leaves}
        for task in self.graph.tasks:
            for option in task.options:
                if isinstance(leaf := option.target, Leaf):
                    places[leaf].append(build.all_of((self.running[task], option.when, leaf.available)))
        return {leaf: build.any_of(some) for leaf, some in places.items()}

    def may_not_end(self, option: Option) -> Task | None:
        """A task at or below the option that is not proved able to end wherever it runs."""
        below = descendants(option.target) if isinstance(option.target, Task) else []
        return next((t for t in reversed(below) if (s := self.stuck(t)) is None or s.satisfiable()), None)

    def decisions(self, scope: Scope) -> Mapping[Task, Diagram]:
        """The states in which each task has to choose a child, in some run from a start. They are exact."""
        self._require_exact(self.graph.root, scope)
        images = TaskImages(self.space, scope)
        images.from_starts(self.graph.root)
        return images.decisions

    def _leaf_key(self, leaf: Leaf) -> Key:
        """The variables of its reward, or the reward's branches if those are fewer."""
        keys = (Key(tuple(sorted(leaf.model.reward.reads))), Key.of_reward(leaf.model.reward))
        return min(keys, key=lambda key: self._keys(key, build.TRUE).count)

    def _leaf_table(self, leaf: Leaf, conditions: Set[Condition]) -> Table:
        key = self._leaf_key(leaf) if Condition.LEAF in conditions else Key(self.model.variables)
        where = self.taken[leaf] if Condition.SHIELDING in conditions else build.TRUE
        stored = self._keys(key, where)
        used = {
            Condition.LEAF: stored.key != Key(self.model.variables),
            Condition.SHIELDING: stored.count < self._keys(key, build.TRUE).count,
        }
        return _table(stored, KeySet.empty(self.space, stored.key), used)

    def _completion_table(self, task: Task, call: Call, kept: Scope, conditions: Set[Condition]) -> Table:
        key = Key(self._result_key(task, call, kept) if Condition.RESULT in conditions else kept)
        every = self._keys(key, build.TRUE)
        stored = self._keys(key, self.live(task, call)) if Condition.SHIELDING in conditions else every
        used = {
            Condition.SUBTASK: len(kept) < len(self.model.variables),
            Condition.RESULT: len(key.variables) < len(kept),
            Condition.SHIELDING: stored.count < every.count,
        }
        zero = KeySet.empty(self.space, key)
        if Condition.TERMINATION in conditions:
            question = f"which entries of C(`{task.name}`, `{call.name}`) are zero"
            stored, zero = self.space.attempt(
                question, lambda: self._zeroed(task, call, stored), (stored, zero)
            )
        return _table(stored, zero, used | {Condition.TERMINATION: zero.count > 0})

    def _find_keys(self, key: Key, where: Expr) -> KeySet:
        """The keys of the legal states in which a condition holds, or more keys if that is too hard."""
        space = self.space

        def exact() -> KeySet:
            return KeySet.of_states(space, key, space.where(where))

        question = "which states are legal" if where is build.TRUE else "which entries are shielded"
        if found := space.attempt(None if key.conditions else question, exact, None):
            space.attempt(question, lambda: space.require_exact([where]), None)
            return found
        if key.conditions:
            return self._keys(Key(tuple(sorted({v for part in key.parts for v in part.reads}))), where)
        return KeySet.whole(space, key) if where is build.TRUE else self._keys(key, build.TRUE)

    def _find_result_key(self, task: Task, call: Call, kept: Scope) -> Scope:
        """The variables on which it depends where the child returns, as far as the task can tell."""
        needed = set(binding_reads(call))
        for option in call.options:
            if isinstance(leaf := option.target, Leaf):
                needed.update(*(leaf.model.transitions[variable].reads for variable in kept))
            elif (carried := self._carried(task, call, option, kept)) is not None:
                needed.update(carried)
            else:
                return kept
        return tuple(variable for variable in kept if variable in needed)

    def _carried(self, task: Task, call: Call, option: Option, kept: Scope) -> Scope | None:
        """The variables that decide where a child task returns, if it is a funnel."""
        if self.model.discount < 1:
            return None  # How long the child takes would count too.

        def proof() -> Scope | None:
            funnel = self.funnel(task, option, kept)
            return None if funnel.leak() or self.may_not_end(option) else funnel.carried

        return self.space.attempt(f"whether `{call.name}` is a funnel for `{task.name}`", proof, None)

    def _funnel(self, task: Task, option: Option, kept: Scope) -> Funnel:
        return Funnel(self.space, self.running[task], option, kept)

    def _zeroed(self, task: Task, call: Call, keys: KeySet) -> tuple[KeySet, KeySet]:
        """The keys that remain, and those after which the task surely ends with no pseudo-reward."""
        live, unfinished = self._keys(keys.key, self.live(task, call)), self.unfinished(task, call)
        if unfinished is None or not live.count:
            return keys, KeySet.empty(self.space, keys.key)
        if not unfinished.satisfiable():
            return KeySet.empty(self.space, keys.key), keys
        zero = live - KeySet.of_states(self.space, keys.key, unfinished)
        return keys - zero, zero

    def _unfinished(self, task: Task, call: Call) -> Diagram | None:
        """The live states from which the child can return to a task that goes on, or that scores its end."""
        scored = build.negate(build.equal(task.pseudo_reward, build.ZERO))
        matters = build.any_of((build.negate(task.ends), scored))

        def proof() -> Diagram:
            returns = self._images(self.relevant[task]).before(call, self.space.states(matters))
            found = self.space.where(self.live(task, call)) & returns
            if found.satisfiable():
                self.space.attempt(question, lambda: self._require_exact(task), None)
            return found

        question = f"whether `{call.name}` ends `{task.name}`"
        return self.space.attempt(question, proof, None)

    def _stuck(self, task: Task) -> Diagram | None:
        """The states in which the task runs, and from which no choice of children ends it."""

        def proof() -> Diagram:
            space, images = self.space, self._images(self.relevant[task])
            stuck = space.where(self.running[task]) & ~images.before_target(task, space.encoder.true)
            self._require_exact(task)
            return stuck

        return self.space.attempt(f"whether `{task.name}` can always end", proof, None)

    def _check_exact(self, task: Task, scope: Scope = ()) -> None:
        """Raise ``Undecided`` unless the sets that ``TaskImages`` finds for the task are exact."""
        scope = scope or self.relevant[task]
        predicates = (
            e for t in descendants(task) for e in (t.ends, *(call.available for call in t.children))
        )
        changes = (leaf.after(v) for leaf in task.steps for v in scope if v in leaf.changes)
        self.space.require_exact([self.running[task], *predicates, *changes])


def _table(stored: KeySet, zero: KeySet, used: Mapping[Condition, bool]) -> Table:
    return Table(stored, zero, tuple(c for c in Condition if used.get(c)))
