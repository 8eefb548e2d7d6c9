"""Decides the five conditions on the factored model, and lays out the tables that they leave.

Each proof holds for every policy of the tasks below (that ends), so the tables are safe while learning
too. What cannot be proved within the budget is kept. Proofs are remembered, so that the tables for several
sets of conditions cost little more than one.

A state is *legal* if it satisfies the invariants. It is *reachable* for a task if some run from the starts,
under some choices of children, has the task choose there. Tables are proved over the reachable states.
"""

from __future__ import annotations

from collections.abc import Mapping, Set
from functools import cache, cached_property

from factored_abs.hierarchy.conditions.exits import Exits
from factored_abs.hierarchy.conditions.funnel import Funnel
from factored_abs.hierarchy.conditions.keys import Key, KeySet, times
from factored_abs.hierarchy.conditions.relevance import Readers, binding_reads, descendants, relevance
from factored_abs.hierarchy.conditions.tables import Condition, Table, Tables
from factored_abs.hierarchy.graph import Call, Leaf, Option, Task, TaskGraph
from factored_abs.hierarchy.grounding import ground_tasks
from factored_abs.hierarchy.images import Relations, TaskImages
from factored_abs.hierarchy.interruption import with_interruptions
from factored_abs.hierarchy.pruned import reachable_facts
from factored_abs.model import build
from factored_abs.model.expr import Expr, Variable
from factored_abs.model.mdp import Model
from factored_abs.symbolic.encoder import Diagram, Undecided
from factored_abs.symbolic.space import EFFORT, StateSpace

Scope = tuple[Variable, ...]
_Reader = tuple[Task, Call] | Leaf | None
"""Whose table it is. ``None`` stands for one that every legal state reads."""
_OVER_REACHABLE_STATES = {Condition.RESULT, Condition.TERMINATION, Condition.SHIELDING}


class Prover:
    """A model's task graph, and what is proved about it."""

    def __init__(self, model: Model, effort: int = EFFORT) -> None:
        self.model = model
        self.space = StateSpace.of_legal_states(self.model, effort)
        self.plain = ground_tasks(model, self.space)
        """The graph without copies: one task for each binding."""
        relations: Relations = {}
        self.images = cache(lambda scope: TaskImages(self.space, scope, relations=relations))
        self._decisions = cache(self._find_decisions)
        self.exit_key = cache(self._find_exit_key)
        self.funnel = cache(self._funnel)
        self.stuck = cache(self._stuck)
        self.unfinished = cache(self._unfinished)
        self._require_exact = cache(self._check_exact)
        self._result_key, self._keys = cache(self._find_result_key), cache(self._find_keys)
        self.states = self._keys(Key(self.model.variables), None).count
        """How many legal states there are."""

    @property
    def graph(self) -> TaskGraph:
        return self._interrupted[0]

    @property
    def running(self) -> Mapping[Task, Expr]:
        """For each task, a condition that holds whenever it runs, also in the middle of a child."""
        return self._interrupted[1]

    @cached_property
    def _interrupted(self) -> tuple[TaskGraph, Mapping[Task, Expr]]:
        return with_interruptions(self.plain, self.space, reachable_facts(self.model))

    @cached_property
    def readers(self) -> Mapping[Task, Readers]:
        return relevance(self.graph)

    @cached_property
    def relevant(self) -> Mapping[Task, Scope]:
        return {task: tuple(sorted(readers)) for task, readers in self.readers.items()}

    @cached_property
    def reachable(self) -> Mapping[Task, Diagram]:
        """The reachable states of each task, on the variables that it keeps. They may be too many."""
        space, decisions = self.space, self._decisions(self.relevant[self.graph.root])

        def projected() -> dict[Task, Diagram]:
            found = decisions or dict.fromkeys(self.graph.tasks, space.states(reachable_facts(self.model)))
            return {task: space.encoder.project(found[task], kept) for task, kept in self.relevant.items()}

        if decisions is None:
            space.undecided["which states the runs from the starts reach"] = None
        return space.attempt(None, projected, dict.fromkeys(self.graph.tasks, space.encoder.true))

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
        reachable = self.reachable if _OVER_REACHABLE_STATES & {*conditions} else {}
        return Tables(self.graph, kept, values, completions, reachable)

    @property
    def flat_entries(self) -> int:
        return times(self.states, len(self.plain.leaves))

    @property
    def plain_entries(self) -> int:
        """Those of MAXQ with no abstraction, where a task has one table for each child however it stops."""
        return times(self.states, len(self.plain.leaves) + sum(len(t.children) for t in self.plain.tasks))

    def live(self, task: Task, call: Call) -> Expr:
        """Where the task runs and can choose the child, whether or not any run gets there."""
        return build.all_of((self.running[task], call.available))

    def called(self, task: Task, choice: Call | Option) -> Diagram:
        """The reachable states in which the task can make this choice. Other entries are shielded."""
        allowed = (choice.available,) if isinstance(choice, Call) else (choice.when, choice.target.available)
        return self.space.where(self.running[task], *allowed) & self.reachable[task]

    @cached_property
    def takers(self) -> Mapping[Leaf, list[tuple[Task, Option]]]:
        found: dict[Leaf, list[tuple[Task, Option]]] = {leaf: [] for leaf in self.graph.leaves}
        for task in self.graph.tasks:
            for option in task.options:
                if isinstance(option.target, Leaf):
                    found[option.target].append((task, option))
        return found

    @cached_property
    def taken(self) -> Mapping[Leaf, Expr]:
        """Where some running task can choose each leaf, whether or not any run gets there."""
        return {
            leaf: build.any_of(build.all_of((self.running[t], o.when, leaf.available)) for t, o in takers)
            for leaf, takers in self.takers.items()
        }

    def may_not_end(self, option: Option) -> Task | None:
        """A task at or below the option that is not proved able to end in all its reachable states."""

        def is_unsure(task: Task) -> bool:
            return (stuck := self.stuck(task)) is None or (stuck & self.reachable[task]).satisfiable()

        below = descendants(option.target) if isinstance(option.target, Task) else []
        return next(filter(is_unsure, reversed(below)), None)

    def decisions(self, scope: Scope) -> Mapping[Task, Diagram]:
        """The reachable states of each task, on a scope that holds the root's. They are exact."""
        self._require_exact(self.graph.root, scope)
        if (found := self._decisions(scope)) is None:
            raise Undecided
        return found

    def require_real(self) -> None:
        """Raise ``Undecided`` unless ``reachable`` and the images are exact, as a witness needs."""
        self.decisions(self.relevant[self.graph.root])
        self.space.require_exact([self.model.starts.condition])

    def exits(self, task: Task, option: Option, kept: Scope) -> Exits:
        images, encoder = self.images(kept), self.space.encoder
        changed, relation = images.changed(option.target), images.relation(option.target)
        if relation is None or len(changed) < len(option.target.changes.intersection(kept)):
            raise Undecided
        return Exits(self.space, kept, changed, encoder.project(self.called(task, option), kept), relation)

    def _find_decisions(self, scope: Scope) -> Mapping[Task, Diagram] | None:
        graph, images = self.graph, self.images(scope)
        return self.space.attempt(
            None, lambda: images.decisions(graph.tasks, graph.root, images.starts), None
        )

    def _leaf_key(self, leaf: Leaf) -> Key:
        """The variables of its reward, or the reward's branches if those are fewer."""
        keys = (Key(tuple(sorted(leaf.model.reward.reads))), Key.of_reward(leaf.model.reward))
        return min(keys, key=lambda key: self._keys(key, None).count)

    def _leaf_table(self, leaf: Leaf, conditions: Set[Condition]) -> Table:
        key = self._leaf_key(leaf) if Condition.LEAF in conditions else Key(self.model.variables)
        stored = self._keys(key, leaf if Condition.SHIELDING in conditions else None)
        used = {
            Condition.LEAF: stored.key != Key(self.model.variables),
            Condition.SHIELDING: stored.count < self._keys(key, None).count,
        }
        return _table(stored, KeySet.empty(self.space, stored.key), used)

    def _completion_table(self, task: Task, call: Call, kept: Scope, conditions: Set[Condition]) -> Table:
        key = Key(self._result_key(task, call, kept) if Condition.RESULT in conditions else kept)
        every = self._keys(key, None)
        stored = self._keys(key, (task, call)) if Condition.SHIELDING in conditions else every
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

    def _find_keys(self, key: Key, reader: _Reader) -> KeySet:
        """The keys of the states that read a table, or more keys if that is too hard."""
        space = self.space

        def exact() -> KeySet:
            if isinstance(reader, Leaf):
                states = space.encoder.any(self.called(*taker) for taker in self.takers[reader])
            else:
                states = self.called(*reader) if reader else space.where()
            return KeySet.of_states(space, key, states)

        question = "which entries are shielded" if reader else "which states are legal"
        if found := space.attempt(None if key.conditions else question, exact, None):
            where = (
                self.taken[reader]
                if isinstance(reader, Leaf)
                else self.live(*reader)
                if reader
                else build.TRUE
            )
            space.attempt(question, lambda: space.require_exact([where]), None)
            return found
        if key.conditions:
            return self._keys(Key(tuple(sorted({v for part in key.parts for v in part.reads}))), reader)
        return self._keys(key, None) if reader else KeySet.whole(space, key)

    def _find_result_key(self, task: Task, call: Call, kept: Scope) -> Scope:
        """The variables on which it depends where the child returns, as far as the task can tell."""
        needed = set(binding_reads(call))
        for option in call.options:
            if isinstance(leaf := option.target, Leaf):
                needed.update(*(leaf.model.transitions[variable].reads for variable in kept))
            elif self.model.discount == 1 and (key := self.exit_key(task, option, kept)) is not None:
                needed.update(key)  # With a discount, how long the child takes would count too.
            else:
                return kept
        return tuple(variable for variable in kept if variable in needed)

    def _find_exit_key(self, task: Task, option: Option, kept: Scope) -> Scope | None:
        """The variables that decide where a child task returns, if it is proved to be a funnel.

        The proof from its last steps is cheap. The one from its exit relation is tried where it may gain.
        """
        space, child = self.space, option.target
        question = f"whether `{child.name}` is a funnel for `{task.name}`"

        def narrow() -> Scope | None:
            funnel = self.funnel(task, option, kept)
            return funnel.carried if funnel.holds() else None

        def wide() -> Scope | None:
            funnel, exits = self.funnel(task, option, kept), self.exits(task, option, kept)
            needed = frozenset().union(*(value.reads for value in funnel.redrawn.values()))
            key = exits.least_key(
                needed, funnel.redrawn, sorted(exits.changed, key=funnel.carried.__contains__)
            )
            return (
                key
                if key is not None and (carried is None or exits.count(key) < exits.count(carried))
                else carried
            )

        if space.attempt(question, lambda: self.may_not_end(option) is not None, True):
            return None
        if (carried := space.attempt(None, narrow, None)) is not None and child.changes.isdisjoint(carried):
            return carried
        return space.attempt(question if carried is None else None, wide, carried)

    def _funnel(self, task: Task, option: Option, kept: Scope) -> Funnel:
        return Funnel(self.space, self.running[task], option, kept)

    def _zeroed(self, task: Task, call: Call, keys: KeySet) -> tuple[KeySet, KeySet]:
        """The keys that remain, and those after which the task surely ends with no pseudo-reward."""
        space, unfinished = self.space, self.unfinished(task, call)
        if unfinished is None:
            return keys, KeySet.empty(space, keys.key)
        # A child that never returns has nothing after it either, but it does not end its caller.
        called, images = self.called(task, call), self.images(self.relevant[task])
        ending = called & ~unfinished
        if (
            not ending.satisfiable()
            or not (ending := ending & images.before(call, space.encoder.true)).satisfiable()
        ):
            return keys, KeySet.empty(space, keys.key)
        if ending == called:
            return KeySet.empty(space, keys.key), keys
        zero = KeySet.of_states(space, keys.key, ending) - KeySet.of_states(space, keys.key, unfinished)
        return keys - zero, zero

    def _unfinished(self, task: Task, call: Call) -> Diagram | None:
        """The calls from which the child can return to a task that goes on, or that scores its end."""
        scored = build.negate(build.equal(task.pseudo_reward, build.ZERO))
        matters = build.any_of((build.negate(task.ends), scored))

        def proof() -> Diagram:
            returns = self.images(self.relevant[task]).before(call, self.space.states(matters))
            found = self.called(task, call) & returns
            if found.satisfiable():
                self.space.attempt(question, lambda: self._require_exact(task), None)
            return found

        question = f"whether `{call.name}` ends `{task.name}`"
        return self.space.attempt(question, proof, None)

    def _stuck(self, task: Task) -> Diagram | None:
        """The legal states in which the task runs, and from which no choice of children ends it."""

        def proof() -> Diagram:
            space, images = self.space, self.images(self.relevant[task])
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
