"""The ground factored MDP, which every analysis takes and returns."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

from factored_abs.errors import InputError, Position
from factored_abs.model.build import TRUE, Substitution, all_of, any_of, operands
from factored_abs.model.expr import BOOL, REAL, Expr, Op, Variable, has_sample, walk
from factored_abs.model.origin import Origin

if TYPE_CHECKING:
    import networkx as nx

    from factored_abs.explicit.mdp import ExplicitMDP
    from factored_abs.reductions.reduction import Reduction


@dataclass(frozen=True)
class Rule:
    """A precondition, an invariant or a termination condition, with the line it came from."""

    condition: Expr
    position: Position | None = None


def conjuncts(rules: Iterable[Rule]) -> list[Rule]:
    """A rule for each part of a conjunction, at the line of the whole."""
    return [Rule(part, rule.position) for rule in rules for part in operands(rule.condition, Op.AND)]


@dataclass(frozen=True, eq=False)
class Starts:
    """The assignments to ``variables`` that extend ``fixed`` and satisfy ``condition``, all equally likely.

    The condition includes the state invariants. Where there are several starts, a reduced model keeps those
    of the model as written, so that each of its own weighs as many as it stands for.
    """

    variables: tuple[Variable, ...]
    fixed: Mapping[Variable, float]
    condition: Expr = TRUE
    position: Position | None = None
    ranges: Mapping[Variable, range] = field(default_factory=dict)
    """For each integer that is not fixed, a range that holds its start values."""
    values: Mapping[Variable, Expr] = field(default_factory=dict)
    """The state variables that a reduction made or recoded, in terms of ``variables``."""
    given: Expr | None = None
    """The condition as the user gave it, if there was one."""

    @property
    def is_single(self) -> bool:
        return len(self.fixed) == len(self.variables)


@dataclass(frozen=True, eq=False, repr=False)
class Model:
    """A ground factored MDP, which every verb takes. Its expressions read the current state and action.

    >>> import factored_abs as fa
    >>> fa.load("taxi").model
    <Model red_to_blue: 4 state variables, 6 action variables>
    """

    name: str
    transitions: Mapping[Variable, Expr]
    """The next value of each state variable."""
    actions: tuple[Variable, ...]
    reward: Expr
    starts: Starts
    horizon: int | None = None
    discount: float = 1.0
    max_actions: int | None = None
    """How many action variables may differ from their defaults at once."""
    preconditions: tuple[Rule, ...] = ()
    invariants: tuple[Rule, ...] = ()
    terminations: tuple[Rule, ...] = ()
    observations: Mapping[Variable, Expr] = field(default_factory=dict)
    reward_position: Position | None = None
    intermediates: Mapping[Variable, Expr] = field(default_factory=dict)
    """Intermediate and derived fluents. They are inlined, so these only give names to nodes."""
    ranges: Mapping[Variable, range] = field(default_factory=dict)
    """For each integer state or action variable that is known to be bounded, a range that holds it."""
    reduction: Reduction | None = None
    """What made it from another model, unless it is as written."""
    origin: Origin = field(default_factory=Origin)
    """What the front end attached to the model as written."""
    table: ExplicitMDP | None = None
    """The dynamics of a plain table, whose expressions say only what they read."""
    is_open_ended: bool = False
    """Whether ``open_ended`` has already rewritten the invariants."""

    @property
    def domain(self) -> str:
        return self.origin.domain or self.name

    @cached_property
    def variables(self) -> tuple[Variable, ...]:
        """The state variables. An array of states has one column for each, in this order."""
        return tuple(self.transitions)

    @property
    def written(self) -> Model:
        """The model before any reduction."""
        model = self
        while model.reduction:
            model = model.reduction.original
        return model

    @cached_property
    def start_values(self) -> Mapping[Variable, Expr]:
        """Each variable at the start: a constant, or an expression of the starts' free variables."""
        fix = Substitution.of_values(self.starts.fixed)
        return {variable: fix(self.starts.values.get(variable, variable)) for variable in self.variables}

    @cached_property
    def applicable(self) -> Expr:
        """Whether the preconditions hold. ``max_actions`` applies besides."""
        return all_of(rule.condition for rule in self.preconditions)

    @cached_property
    def legal(self) -> Expr:
        return all_of(rule.condition for rule in self.invariants)

    @cached_property
    def terminal(self) -> Expr:
        return any_of(rule.condition for rule in self.terminations)

    @cached_property
    def is_continuous(self) -> bool:
        """Whether it has a real action, or a draw with too many outcomes to list."""
        return any(action.type is REAL for action in self.actions) or has_sample(self.outputs)

    @property
    def binding_limit(self) -> int | None:
        """``max_actions``, if there are more action variables than that."""
        return None if self.max_actions is None or self.max_actions >= len(self.actions) else self.max_actions

    @property
    def has_reals(self) -> bool:
        """Whether a state or action variable is real."""
        return any(variable.type is REAL for variable in (*self.variables, *self.actions))

    @property
    def has_finite_actions(self) -> bool:
        """Whether each action variable has a known finite range."""
        return all(self.values_of(action) is not None for action in self.actions)

    @cached_property
    def is_real_valued(self) -> bool:
        """Whether it has a real variable, or a draw with too many outcomes to list."""
        return self.has_reals or self.is_continuous

    @property
    def is_finite_by_type(self) -> bool:
        """Whether it has no real values, and finitely many actions."""
        return self.has_finite_actions and not self.is_real_valued

    def open_ended(self) -> Model:
        """The model in which a state that ends the episode need not satisfy the invariants."""
        if self.is_open_ended or not (self.terminations and self.invariants):
            return self
        rules = (Rule(any_of([self.terminal, rule.condition]), rule.position) for rule in self.invariants)
        return replace(self, invariants=tuple(rules), is_open_ended=True)

    def open_if_real(self) -> Model:
        """A real may overshoot its bounds in the last step, so every real-valued model is open-ended."""
        return self.open_ended() if self.is_real_valued else self

    @cached_property
    def names(self) -> Mapping[Expr, str]:
        """The name of each node that an intermediate fluent computes."""
        return {node: variable.name for variable, node in self.intermediates.items() if node.args}

    @property
    def rules(self) -> tuple[Rule, ...]:
        return (*self.preconditions, *self.invariants, *self.terminations)

    @property
    def outputs(self) -> tuple[Expr, ...]:
        """All that a step computes: next values, observations and the reward."""
        return (*self.transitions.values(), *self.observations.values(), self.reward)

    def values_of(self, variable: Variable) -> range | None:
        """The values that a variable can take, or ``None`` if no finite range is known."""
        if variable.type is BOOL:
            return range(2)
        return range(len(variable.type.labels)) if variable.type.labels else self.ranges.get(variable)

    def dbn(self) -> nx.DiGraph[str]:
        """The DBN, as a networkx graph. Each node has a ``kind``."""
        from factored_abs.model.static.dbn import dbn

        return dbn(self)

    def own(self, node: Expr, position: Position | None) -> Expr:
        """An expression of the state as written, which is refused if it reads what a reduction dropped."""
        if self.reduction and (dropped := [v for v in node.reads if v not in self.transitions]):
            fault = f"this reads '{min(dropped)}', which the reduced model does not have"
            raise InputError(f"{fault}; use the model as written", position)
        return node

    def taking(self, action: Mapping[Variable, float]) -> Substitution:
        """Puts in the joint action that sets these variables, and leaves the others at their defaults."""
        return Substitution.of_values({a: action.get(a, a.default) for a in self.actions})

    def rewrite(self, change: Callable[[Expr], Expr]) -> Model:
        """The model with ``change``, such as a ``Substitution``, applied to each expression of a step."""

        def each(named: Mapping[Variable, Expr]) -> dict[Variable, Expr]:
            return {variable: change(node) for variable, node in named.items()}

        def rules(old: Iterable[Rule]) -> tuple[Rule, ...]:
            return tuple(Rule(change(rule.condition), rule.position) for rule in old)

        return replace(
            self,
            transitions=each(self.transitions),
            reward=change(self.reward),
            preconditions=rules(self.preconditions),
            invariants=rules(self.invariants),
            terminations=rules(self.terminations),
            observations=each(self.observations),
            intermediates=each(self.intermediates),
        )

    def __getstate__(self) -> tuple[list[Expr], dict[str, Any]]:
        """Variables go first to keep their order, and arguments before their readers to spare the stack."""
        written = self.written
        variables = sorted({*written.variables, *written.actions, *self.variables, *self.actions})
        roots = [*self.outputs, *(rule.condition for rule in self.rules), *self.intermediates.values()]
        return [*variables, *walk(roots)], {each.name: getattr(self, each.name) for each in fields(self)}

    def __setstate__(self, state: tuple[list[Expr], dict[str, Any]]) -> None:
        vars(self).update(state[1])

    def __repr__(self) -> str:
        sizes = f"{len(self.variables)} state variables, {len(self.actions)} action variables"
        return f"<Model {self.name}: {sizes}>"
