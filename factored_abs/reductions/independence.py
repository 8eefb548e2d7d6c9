"""The variables that never decide, and the parts of a model that are independent.

A variable is *controlled* if an action is among its ancestors in the DBN, and *exogenous* if not. Unless
termination is controlled, a reward term that reads nothing controlled has the same expected total under
every policy (Dietterich, Trimponias and Chen 2018). The *deciding* variables are the ancestors of the other
terms and of the rules. Controlled variables and actions that nothing links form independent *parts*.

Expectations add up whatever the correlations, so shared draws and correlated starts link nothing.
"""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import combinations, islice
from typing import NamedTuple

from factored_abs.errors import Position
from factored_abs.model import build
from factored_abs.model.expr import BOOL, Draw, Expr, Op, Variable, has_sample, walk
from factored_abs.model.mdp import Model, Rule, Starts, conjuncts
from factored_abs.model.static.closure import closure, components, outputs
from factored_abs.model.static.concurrency import with_implied_limit
from factored_abs.model.static.intervals import Intervals
from factored_abs.model.static.terms import monomials, terms
from factored_abs.reductions.reduction import Guarantee, Reduction

_LARGEST_TERM = 2.0**40
"""Beside larger terms, the order of a sum decides what rounding leaves of it."""
_MOST_IN_A_CHAIN = 12
"""Exogenous terms with more ancestors than this share one chain if they share an ancestor."""
_FEW_PARTS = 4
_MOST_LINES_TRIED, _MOST_LINKED = 6, 200_000

_Line = tuple[str, Position | None]


class Link(NamedTuple):
    """Something that reads several controlled variables or actions, which puts them in one part."""

    kind: str
    position: Position | None
    variables: Collection[Variable]


@dataclass(frozen=True)
class Part:
    """Some actions, and the deciding state variables that they control."""

    variables: tuple[Variable, ...]
    actions: tuple[Variable, ...]


@dataclass(frozen=True)
class NearSplit:
    """The parts that a model would have without some lines, each given by its kind and its place."""

    lines: tuple[_Line, ...]
    parts: tuple[Part, ...]


class Structure:
    """Splits a model, in about linear time. The variables that ``keep`` reads count as deciding.

    With ``every_term``, an exogenous term is split off even if its variables decide, unless they are kept.

    >>> import factored_abs as fa
    >>> structure = Structure(fa.load("taxi").model)
    >>> structure.value_only, len(structure.parts)
    ((), 1)
    """

    def __init__(self, model: Model, keep: Iterable[Expr] = (), *, every_term: bool = False) -> None:
        self.model, self._keep, self._every_term = model, tuple(keep), every_term
        self._acting: dict[Expr, bool] = {}

    @cached_property
    def controlled(self) -> frozenset[Variable]:
        """The actions and their descendants."""
        model, readers = self.model, defaultdict[Expr, list[Expr]](list)
        for node in walk(model.transitions.values()):
            for arg in node.args:
                readers[arg].append(node)
        for variable, node in model.transitions.items():
            readers[node].append(variable)
        reached: list[Expr] = list(model.actions)
        seen = set(reached)
        for node in reached:
            fresh = set(readers.pop(node, ())) - seen
            seen |= fresh
            reached += fresh
        return frozenset(node for node in reached if isinstance(node, Variable))

    @cached_property
    def deciding_variables(self) -> frozenset[Variable]:
        """The state variables that an optimal policy may have to read."""
        model, found = self.model, self._deciding_if_separable
        if not self._is_separable:
            found = frozenset(
                closure(model.transitions, [*found, model.reward, model.legal, *self._doubtful])
            )
        return found.intersection(model.variables)

    @cached_property
    def value_only(self) -> tuple[Variable, ...]:
        """The exogenous variables that the value or a possible fault depends on, but no decision."""
        model = self.model
        if self.controlled.issuperset(model.variables):
            return ()
        rules = [model.applicable, model.terminal, *self._keep]
        likely = closure(model.transitions, [*rules, *(model.reward.reads & self.controlled)])
        if self._read.difference(likely) <= self.controlled:  # This spares most rewards their expansion.
            return ()
        needed = closure(model.transitions, [*self._terms, model.legal, *self._doubtful])
        found = tuple(v for v in model.variables if v in needed and v not in self._deciding_if_separable)
        return found if found and self._is_separable else ()

    @cached_property
    def deciding(self) -> Reduction:
        """To the model on the deciding variables, which lacks the terms of ``chains``, or the identity."""
        model = self.model
        if not self.value_only and not self.exogenous_terms:
            return Reduction(model, model)
        kept = self.deciding_variables.union(model.actions)
        smaller = replace(
            model,
            transitions={v: node for v, node in model.transitions.items() if v in kept},
            reward=build.add(self._sides[0]),
            invariants=tuple(rule for rule in self._invariants if rule.condition.reads <= kept),
            intermediates={name: node for name, node in model.intermediates.items() if node.reads <= kept},
        )
        return Reduction(model, smaller, guarantee=Guarantee.DECISIONS)

    @property
    def exogenous_terms(self) -> list[Expr]:
        """Those that ``deciding`` leaves out."""
        return self._sides[1] if self.value_only or (self._every_term and self._is_separable) else []

    @cached_property
    def chains(self) -> tuple[Model, ...]:
        """Models without actions, whose values add up to what ``deciding`` leaves out."""
        if not self.value_only and not self.exogenous_terms:
            return ()
        kept = self.deciding_variables
        rules = [rule for rule in self._invariants if not rule.condition.reads <= kept]
        checked = [v for v in self._doubtful if v not in kept]
        return tuple(self._chains(self._sides[1], rules, checked))

    @cached_property
    def parts(self) -> tuple[Part, ...]:
        """Each action is in just one."""
        return self._parts(self.links)

    @cached_property
    def links(self) -> list[Link]:
        """All that keeps controlled variables and actions together."""
        everything = self.controlled & self.deciding_variables.union(self.model.actions)
        place = self.model.reward_position
        if not self._can_regroup:
            return [
                *self._links_beside_the_reward(everything),
                Link("the size of the reward", place, everything),
            ]
        paid = (Link("the reward", place, term.reads & everything) for term in self._terms)
        return [
            link for link in (*self._links_beside_the_reward(everything), *paid) if len(link.variables) > 1
        ]

    def near_split(self) -> NearSplit | None:
        """The line of the model, or else the two, without which it has the most parts, if that is more."""
        sizes = Counter[_Line]()
        for link in self.links:
            sizes[link.kind, link.position] += len(link.variables)
        lines = [line for line, _ in sizes.most_common(_MOST_LINES_TRIED)]
        tries = max(1, _MOST_LINKED // (sizes.total() + 1))
        for number in (1, 2):
            found = []
            for cut in islice(combinations(lines, number), tries):
                parts = self._parts([link for link in self.links if link[:2] not in cut])
                # A line that parts an action from its effect leaves no decision problems.
                if (
                    len(parts) > len(self.parts)
                    and len({(not p.variables, not p.actions) for p in parts}) == 1
                ):
                    found += [NearSplit(cut, parts)] * bool(parts[0].actions)
            if found:
                return max(found, key=lambda split: len(split.parts))
        return None

    def pieces(self) -> tuple[list[Model], list[Model]] | None:
        """Models of the parts, and chains, whose optimal values add up. ``None`` if that gains nothing."""
        model = self.model
        if model.table or self._acts(model.terminal):
            return None
        if model.is_continuous and not self._every_term:
            return Structure(model, self._keep, every_term=True).pieces()
        has_share = bool(self.value_only or self.exogenous_terms)
        if not has_share and (self._is_connected or len(self.parts) < 2):
            return None
        parts, chains = (Structure(self.deciding.model) if has_share else self)._part_models()
        chains += self.chains
        # Pruning does as well with variables that never change, and with a few actions that only cost.
        moving = sum(map(_can_change, (*parts, *chains)))
        is_worthwhile = (
            moving > 1 or len(parts) > _FEW_PARTS or (model.actions and any(map(_can_change, chains)))
        )
        return (parts, chains) if is_worthwhile or model.is_continuous else None

    def _links_beside_the_reward(self, among: frozenset[Variable]) -> Iterator[Link]:
        model = self.model
        if self._limit_binds:
            yield Link("`max-nondef-actions`", None, model.actions)
        if model.observations:
            yield Link("partial observation", None, among)
        yield from (
            Link("termination", r.position, among) for r in model.terminations if self._acts(r.condition)
        )
        for kind, rules in (("a precondition", self._preconditions), ("an invariant", self._invariants)):
            yield from (Link(kind, rule.position, rule.condition.reads & among) for rule in rules)
        for variable, node in model.transitions.items():
            if variable in among:
                kind = f"the transition of `{variable.fluent}`"
                yield Link(kind, variable.position, node.reads & among | {variable})

    @cached_property
    def _is_connected(self) -> bool:
        """Whether it is one part even if the reward links nothing."""
        if self._limit_binds:
            return True
        among = self.controlled & self._read.union(self.model.actions)
        linked = [link.variables for link in self._links_beside_the_reward(among) if link.variables]
        return len(components([*linked, *({action} for action in self.model.actions)])) < 2

    @cached_property
    def _read(self) -> frozenset[Variable]:
        """The ancestors of the reward and the rules."""
        return frozenset(closure(self.model.transitions, outputs(self.model)))

    def _acts(self, node: Expr) -> bool:
        """Whether it reads something controlled. Terms may share most of their nodes, so each is met once."""
        known = self._acting
        for each in walk([node], known=known):
            known[each] = any(map(known.__getitem__, each.args)) if each.args else each in self.controlled
        return known[node]

    @cached_property
    def _deciding_if_separable(self) -> frozenset[Variable]:
        model, invariants = self.model, (rule.condition for rule in self._invariants)
        acting = filter(self._acts, [*self._terms, *invariants, *self._doubtful])
        rules = [model.applicable, model.terminal, *model.observations.values(), *self._keep]
        return frozenset(closure(model.transitions, [*acting, *rules]))

    @cached_property
    def _is_separable(self) -> bool:
        return not (self.model.table or self._acts(self.model.terminal)) and self._can_regroup

    @cached_property
    def _can_regroup(self) -> bool:
        ends = (end.tag for term in (*terms(self.model.reward), *self._terms) for end in self._bounds(term))
        return not any(_LARGEST_TERM < abs(end) < math.inf for end in ends)

    @cached_property
    def _bounds(self) -> Intervals:
        return Intervals.declared(self.model, self.model.reward.reads)

    def _size(self, factor: Expr) -> float:
        ends = () if factor.type is BOOL else self._bounds(factor)
        return max([1, *(math.inf if math.isnan(end.tag) else abs(end.tag) for end in ends)])

    @cached_property
    def _terms(self) -> list[Expr]:
        return monomials(self.model.reward, self._size)

    @cached_property
    def _preconditions(self) -> list[Rule]:
        return _conjuncts(self.model.preconditions, self.model)

    @cached_property
    def _invariants(self) -> list[Rule]:
        return _conjuncts(self.model.invariants, self.model)

    @cached_property
    def _limit_binds(self) -> bool:
        if (limit := self.model.binding_limit) is None:
            return False
        return (with_implied_limit(replace(self.model, max_actions=None)).max_actions or 0) > limit

    @cached_property
    def _doubtful(self) -> list[Variable]:
        """The variables that no value depends on, but whose draws may be invalid. That stays an error."""
        model = self.model
        needed = closure(model.transitions, [*self._terms, *(rule.condition for rule in model.rules)])
        others = {v: node for v, node in model.transitions.items() if node.random and v not in needed}
        if not others:
            return []
        from factored_abs.reductions.draws import valid_by_intervals  # It loads the BDD library.

        is_valid, doubtful = valid_by_intervals(model), set[Expr]()
        for node in walk(others.values()):
            if not doubtful.isdisjoint(node.args) or (isinstance(node.tag, Draw) and not is_valid(node)):
                doubtful.add(node)
        return [variable for variable, node in others.items() if node in doubtful]

    @cached_property
    def _sides(self) -> tuple[list[Expr], list[Expr]]:
        """The terms of the deciding model, and the others."""
        kept, others = self.deciding_variables.union(self.model.actions), set(self.value_only)

        def fits(node: Expr) -> bool:
            return node.reads <= kept or (len(node.reads) == 1 and node.reads <= others)

        found = self._fitted(fits)
        found = [part for term in found for part in terms(term)] if self._every_term else found
        seen = frozenset().union(*(node.reads for node in self._keep)) if self._every_term else kept
        stays = {term: self._acts(term) or (term.reads <= seen and not has_sample([term])) for term in found}
        return [t for t in found if stays[t]], [t for t in found if not stays[t]]

    def _parts(self, links: Sequence[Link]) -> tuple[Part, ...]:
        """Actions that affect nothing join the first part."""
        model, actions = self.model, set(self.model.actions)
        own = [
            *(v for v in model.variables if v in self.deciding_variables and v in self.controlled),
            *model.actions,
        ]
        groups = components([*({variable} for variable in own), *(link.variables for link in links)])
        members = [[own[index] for index in group if index < len(own)] for group in groups]
        paid = frozenset().union(*(term.reads for term in self._terms))
        used = [group for group in members if not (actions.issuperset(group) and paid.isdisjoint(group))]
        idle = set(own).difference(*used)
        used[:1] = [[v for v in own if v in idle or v in first] for first in map(set, used[:1] or [[]])]
        return tuple(
            Part(tuple(v for v in group if v not in actions), tuple(v for v in group if v in actions))
            for group in used
            if group
        )

    def _part_models(self) -> tuple[list[Model], list[Model]]:
        """What reads nothing controlled goes to a part that has its variables, or else to a chain."""
        model, parts = self.model, self.parts
        if len(parts) < 2:
            return [replace(model, starts=self._starts(model.variables), reduction=None)], []
        drafts = [_Draft(set(part.variables), part.actions) for part in parts]
        holders = {v: draft for draft in drafts for v in (*draft.variables, *draft.actions)}

        def home(node: Expr) -> _Draft:
            read = min(node.reads & self.controlled or node.reads, default=None)
            return drafts[0] if read is None else holders.get(read, drafts[0])

        def fits(node: Expr) -> bool:
            draft = home(node)
            return all(v in draft.variables or v in draft.actions for v in node.reads)

        for node in (*self._terms, *(rule.condition for rule in (*self._preconditions, *self._invariants))):
            if self._acts(node):
                home(node).variables |= node.reads
        for draft in reversed(drafts):
            draft.variables = set(self._closed(draft))
            holders |= dict.fromkeys(draft.variables, draft)
        found = self._fitted(fits)
        for term in filter(fits, found):
            home(term).terms.append(term)
        for rule in self._preconditions:
            home(rule.condition).preconditions.append(rule)
        for rule in self._invariants:
            home(rule.condition).invariants += [rule] * fits(rule.condition)
        rules = [rule for rule in self._invariants if not fits(rule.condition)]
        checked = [variable for variable in self._doubtful if variable not in holders]
        chains = self._chains([term for term in found if not fits(term)], rules, checked)
        return [self._model(draft) for draft in drafts], list(chains)

    def _fitted(self, fits: Callable[[Expr], bool]) -> list[Expr]:
        """Terms that each fit or are exogenous. If they can, they stay as written, with their constants."""
        written = terms(self.model.reward, keeps=fits)
        others = monomials(build.add(term for term in written if not fits(term)), self._size)
        if any(self._acts(term) and not fits(term) for term in others):
            return self._terms
        return [*filter(fits, written), *others]

    def _chains(
        self, paid: Sequence[Expr], rules: Sequence[Rule], checked: Sequence[Variable]
    ) -> Iterator[Model]:
        """A chain for each small set of ancestors, and one for each connected group of the large ones."""
        transitions, drafts = self.model.transitions, defaultdict[object, _Draft](_Draft)
        roots = [*paid, *(rule.condition for rule in rules), *checked]
        keys: list[object] = [_few_ancestors(self.model, root) for root in roots]
        large = [index for index, key in enumerate(keys) if key is None]
        shared = closure(transitions, [self.model.terminal])
        between = (v for v in closure(transitions, [roots[i] for i in large]) if v not in shared)
        sets = [*(roots[i].reads for i in large), *(transitions[v].reads | {v} for v in between)]
        for number, group in enumerate(components([read.difference(shared) for read in sets])):
            for index in group:
                if index < len(large):
                    keys[large[index]] = number
        for index, (key, root) in enumerate(zip(keys, roots, strict=True)):
            drafts[key].variables |= root.reads
            if index < len(paid):
                drafts[key].terms.append(root)
            elif index < len(paid) + len(rules):
                drafts[key].invariants.append(rules[index - len(paid)])
        return map(self._model, drafts.values())

    def _closed(self, draft: _Draft) -> list[Variable]:
        model, rules = self.model, (rule.condition for rule in (*draft.preconditions, *draft.invariants))
        needed = closure(model.transitions, [*draft.variables, *draft.terms, *rules, model.terminal])
        return sorted(variable for variable in needed if variable in model.transitions)

    def _model(self, draft: _Draft) -> Model:
        model, variables = self.model, self._closed(draft)
        return Model(
            model.name,
            {variable: model.transitions[variable] for variable in variables},
            draft.actions,
            build.add(draft.terms),
            self._starts(variables),
            model.horizon,
            model.discount,
            preconditions=tuple(draft.preconditions),
            invariants=tuple(draft.invariants),
            terminations=model.terminations,
            reward_position=model.reward_position,
            ranges={v: model.ranges[v] for v in (*variables, *draft.actions) if v in model.ranges},
        )

    def _starts(self, variables: Sequence[Variable]) -> Starts:
        """The marginal of the model's starts, in a size that does not grow with the rest of the model."""
        starts, at_start = self.model.starts, self.model.start_values
        free = {read for variable in variables for read in at_start[variable].reads}
        if not free:
            return Starts(tuple(variables), {variable: at_start[variable].tag for variable in variables})
        conditions = dict.fromkeys(self._start_conditions.get(v, build.TRUE) for v in sorted(free))
        condition = build.all_of(conditions)
        free |= condition.reads
        values = {v: at_start[v] for v in variables if at_start[v] is not v}
        ranges = {variable: starts.ranges[variable] for variable in free if variable in starts.ranges}
        return Starts(tuple(sorted(free)), {}, condition, starts.position, ranges, values)

    @cached_property
    def _start_conditions(self) -> dict[Variable, Expr]:
        """For each variable, the conjuncts of the condition on the starts that are connected to it."""
        parts = build.operands(self.model.starts.condition, Op.AND)
        groups = components([part.reads for part in parts])
        joined = (build.all_of(parts[index] for index in group) for group in groups)
        return {variable: condition for condition in joined for variable in condition.reads}


@dataclass(eq=False)
class _Draft:
    """What goes into the model of one part or chain. The ancestors of all this go with it."""

    variables: set[Variable] = field(default_factory=set)
    actions: tuple[Variable, ...] = ()
    terms: list[Expr] = field(default_factory=list)
    preconditions: list[Rule] = field(default_factory=list)
    invariants: list[Rule] = field(default_factory=list)


def _can_change(model: Model) -> bool:
    """Whether it may have more than one state."""
    return not model.starts.is_single or any(node is not v for v, node in model.transitions.items())


def _conjuncts(rules: Iterable[Rule], model: Model) -> list[Rule]:
    """Without the limits that cannot bind, such as at most six of six booleans."""
    return [rule for rule in conjuncts(rules) if not _is_slack(rule.condition, model)]


def _is_slack(condition: Expr, model: Model) -> bool:
    """The range of an integer action comes from the preconditions, so it proves none of them."""
    if condition.op not in (Op.LESS, Op.LESS_EQUAL) or len(reads := condition.reads) < 2:
        return False
    if any(variable.type is not BOOL and variable not in model.transitions for variable in reads):
        return False
    return Intervals.declared(model, reads)(condition)[0] is build.TRUE


def _few_ancestors(model: Model, root: Expr) -> frozenset[Variable] | None:
    found, fresh = root.reads, root.reads
    while fresh and len(found) <= _MOST_IN_A_CHAIN:
        fresh = frozenset().union(*(model.transitions[variable].reads for variable in fresh)) - found
        found |= fresh
    return found if len(found) <= _MOST_IN_A_CHAIN else None
