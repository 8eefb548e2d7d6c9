"""The five conditions against MAXQ by brute force, on random hierarchies and for every subset."""

import itertools
from collections import Counter, defaultdict
from functools import cache, cached_property

import numpy as np
import pytest
from hypothesis import example, given, settings

from factored_abs.hierarchy.conditions.prover import Prover
from factored_abs.hierarchy.conditions.tables import ALL_CONDITIONS, Condition
from factored_abs.hierarchy.graph import Leaf
from factored_abs.hierarchy.pruned import pruned_first, pruning_of
from factored_abs.model import build
from factored_abs.model.naming import named
from factored_abs.model.static.ranges import with_legal_ranges
from factored_abs.symbolic.space import EFFORT
from tests.hierarchy.brute import BruteMaxq
from tests.hierarchy.generator import random_hierarchy, with_starts
from tests.models import encode, problem_of, random_problem, seeds
from tests.oracle.brute import Oracle

SUBSETS = [frozenset(some) for size in range(6) for some in itertools.combinations(Condition, size)]
fewer = settings(max_examples=settings().max_examples // 2)


class Audit:
    """The product's tables beside the true values under every call stack."""

    def __init__(self, problem, oracle=None, effort=EFFORT, *, pruned=False):
        self.prover = Prover(pruned_first(problem.model, deciding=False) if pruned else problem.model, effort)
        variables, oracle = problem.model.variables, oracle or Oracle(problem.program)
        ranges = with_legal_ranges(problem.model).ranges
        oracle.legal_states = [
            s for s in oracle.legal_states if all(s[v.name] in ranges[v] for v in variables if v in ranges)
        ]
        self.brute = BruteMaxq(problem.program, self.prover.graph.goal_penalty, oracle=oracle)
        self._checked, self._effort = set(), effort
        rows = encode(variables, self.brute.states).tolist()
        self.states = [build.Substitution.of_values(dict(zip(variables, row, strict=True))) for row in rows]
        self.column = cache(lambda expression: np.array([state(expression).tag for state in self.states]))
        self.assumed = self.column(pruning_of(self.prover.model).assumption).astype(bool) | (not pruned)
        starts = np.array([state in oracle.starts for state in self.brute.states]) & self.brute.running(
            self.brute.root
        )
        self.frames = [(self.prover.graph.root, self.brute.root, self._closure(self.brute.root, starts))]
        for task, stack, visited in self.frames:
            self.frames += self._called(task, stack, visited)

    def _called(self, task, stack, visited):
        """Each task that a frame calls, with all states that it then visits under any choices."""
        for option, call, calls in self.choices(task, stack, visited):
            if not isinstance(option.target, Leaf):
                yield option.target, (*stack, call), self._closure((*stack, call), calls)

    def children(self, task):
        """Out of budget, the product keeps a child whose condition never holds. Brute force drops it."""
        if self._effort == EFFORT:
            return task.children
        return [child for child in task.children if self.column(child.condition).any()]

    def choices(self, task, stack, visited):
        for child, calls in zip(self.children(task), self.brute.children(stack[-1]), strict=True):
            for call in dict.fromkeys(calls):
                made = visited & self.brute.available(call) & np.array([c == call for c in calls])
                if made.any():
                    (option,) = [o for o in child.options if self.column(o.when)[made].all()]
                    if isinstance(option.target, Leaf):
                        assert named(option.target.action) == self.brute.action(call)
                    else:
                        assert option.target.declaration.name == call[0]
                    yield option, call, made

    def _closure(self, stack, visited):
        edges, running = self.brute.returns(stack).any(0), self.brute.running(stack)
        while (more := visited | (edges[visited].any(0) & running)).sum() > visited.sum():
            visited = more
        return visited

    def keys(self, parts):
        return list(zip(*(self.column(part).tolist() for part in parts), strict=True)) or [()] * len(
            self.states
        )

    def check_graph(self):
        for task, stack, visited in self.frames:
            assert self.column(self.prover.running[task])[visited].all()
            reached = visited | self.brute.returns(stack).any(0)[visited].any(0)
            assert (self.column(task.ends).astype(bool) != self.brute.running(stack))[reached].all()

    @cached_property
    def truths(self):
        """For each leaf and each call: the states that read its table, and the true values, by stack."""
        truths = defaultdict(list)
        for task, stack, visited in self.frames:
            solved = self.brute.solve(stack)
            for j, child in enumerate(self.children(task)):
                values = np.stack([solved.completion[j], solved.pseudo_completion[j]], axis=1)
                truths[child].append((visited & solved.callable[j], values))
            for option, call, made in self.choices(task, stack, visited):
                if isinstance(option.target, Leaf):
                    truths[option.target].append((made, self.brute.solve((call,)).value[:, None]))
        return truths

    def check_policies(self):
        policies = defaultdict(set)
        for task, stack, visited in self.frames:
            solved, keys = self.brute.solve(stack), self.keys(self.prover.relevant[task])
            for i in np.flatnonzero(visited & ~np.isnan(solved.value)):
                policies[task, keys[i]].add(solved.choice[i])
        assert all(len(choices) == 1 for choices in policies.values())

    def check_tables(self, conditions):
        tables = self.prover.tables(conditions)
        for owner, table in (tables.values | tables.completions).items():
            layout = (
                owner,
                table.key,
                *(tuple(some.branches.items()) for some in (table.stored, table.zero)),
            )
            if layout not in self._checked:  # Many subsets leave one table alike.
                self._checked.add(layout)
                self._check_table(table, self.truths[owner])
        return tables

    def _check_table(self, table, truths):
        keys, stored, zero = self.keys(table.key), set(table.stored.rows()), set(table.zero.rows())
        assert len(stored) == table.entries
        assert not stored & zero
        for some, rows in ((table.stored, stored), (table.zero, zero)):
            listed = np.array([key in rows for key in keys])
            assert (listed == self.column(some.condition).astype(bool))[self.assumed].all()
        shared = dict.fromkeys(zero, 0.0)
        for read, values in truths:
            for i in np.flatnonzero(read):
                assert keys[i] in stored or keys[i] in zero, "a removed entry is read"
                if not np.isnan(values[i]).any():
                    assert abs(values[i] - shared.setdefault(keys[i], values[i])).max() < 1e-6


@fewer
@given(seeds)
def test_entries_hold_the_true_values_under_every_subset_of_the_conditions(seed):
    oracle = Oracle(problem_of(random_hierarchy(seed)).program)
    for discount in (1.0, 0.9):
        audit = Audit(problem_of(random_hierarchy(seed, discount)), oracle)
        audit.check_graph()
        audit.check_policies()
        entries = {conditions: audit.check_tables(conditions).entries for conditions in SUBSETS}
        assert entries[ALL_CONDITIONS] == min(entries.values())


@fewer
@given(seeds)
def test_entries_hold_the_true_values_on_models_that_use_the_whole_language(seed):
    audit = Audit(random_problem(seed, hierarchy=True, simple=True, discount=0.9))
    audit.check_graph()
    audit.check_policies()
    for conditions in (ALL_CONDITIONS, ALL_CONDITIONS - {Condition.SHIELDING}):
        audit.check_tables(conditions)


@fewer
@given(seeds)
def test_entries_hold_the_true_values_on_pruned_models(seed):
    text = with_starts(random_hierarchy(seed, 0.9 if seed % 3 == 0 else 1.0), seed)
    for problem in (problem_of(text), random_problem(seed, hierarchy=True, simple=True, discount=0.9)):
        audit = Audit(problem, pruned=True)
        audit.check_graph()
        audit.check_policies()
        for conditions in (ALL_CONDITIONS, SUBSETS[seed % 32]):
            audit.check_tables(conditions)


@fewer
@given(seeds)
def test_counts_are_those_of_listing_the_states(seed):
    audit = Audit(problem_of(with_starts(random_hierarchy(seed), seed)))
    prover, tables = audit.prover, audit.prover.tables(ALL_CONDITIONS - {Condition.TERMINATION})
    assert (prover.flat_entries, prover.plain_entries) == audit.brute.counts()
    for call, table in tables.completions.items():
        read = (itertools.compress(audit.keys(table.key), states) for states, _ in audit.truths[call])
        assert set(table.stored.rows()) == set(itertools.chain(*read))
    if len(prover.graph.tasks) == len(prover.plain.tasks):
        assert prover.tables(set()).entries == prover.plain_entries


@pytest.mark.parametrize("effort", [0, 60, 400, 2000])
@settings(max_examples=settings().max_examples // 10)
@given(seeds)
@example(seed=5026)  # A child's condition holds in no state.
def test_proofs_that_run_out_of_budget_only_keep_more(effort, seed):
    problem = problem_of(random_hierarchy(seed))
    audit = Audit(problem, effort=effort)
    assert audit.prover.tables(ALL_CONDITIONS).entries > 0
    audit.check_graph()
    audit.check_tables(ALL_CONDITIONS)
    assert effort or audit.prover.space.undecided


def test_the_random_hierarchies_reach_every_kind_of_child():
    kinds = Counter()
    for seed in range(40):
        prover = Prover(problem_of(random_hierarchy(seed)).model)
        for task in prover.graph.tasks:
            for call in task.children:
                if not prover.space.is_possible("", prover.live(task, call)):
                    continue
                child, target = call.declaration, call.options[0].target
                is_leaf, has_value = isinstance(target, Leaf), child.callees[0].has_value
                kinds["value"] += has_value
                kinds["value from the state"] += has_value and len(call.options) > 1
                kinds["joint"] += is_leaf and len(target.action) > 1
                kinds["condition on an action"] += is_leaf and bool(call.condition.reads)
                kinds["condition on a task"] += not is_leaf and bool(call.condition.reads)
                kinds["filtered each"] += bool(child.each and child.condition)
                kinds["int parameter"] += child.name == "wait"
    assert len(kinds) == 7
    assert min(kinds.values()) >= 3, kinds
