"""The conditions under which a step is a fault: an invalid draw, or an integer too large for a float.

A fault counts only where a run *meets* it. A branch that is not taken hides one, and so does a false
conjunct, a true disjunct or a factor of zero.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Container, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

from factored_abs.errors import InputError, Position
from factored_abs.model import build
from factored_abs.model.build import FALSE, LARGEST_EXACT_INT, TRUE, ZERO
from factored_abs.model.expr import INT, Expr, Op, Variable, walk
from factored_abs.model.mdp import Model, Rule
from factored_abs.model.static.intervals import Interval, Intervals, declared_interval
from factored_abs.model.static.residue import may_be_negative

_ROUNDING = 1e-9
SUM_TOLERANCE = 1e-5
_HUGE = 2**24
_FEW = 256
_CANCELLED = 2.0**-16
"""A difference below this share of its terms may show their rounding."""
_DRAWS = (Op.BERNOULLI, Op.DISCRETE, Op.SAMPLE)
_COMPARISONS = (Op.EQUAL, Op.LESS, Op.LESS_EQUAL)
_POSITIVE, _NOT_NEGATIVE, _ORDERED = "above 0", "that is not negative", "that is not below it"
_PROBABILITY, _CHANCE = "from 0 to 1", "above 0 and at most 1"
_PARAMETERS = {
    "Uniform": {"a lower bound": "", "an upper bound": _ORDERED},
    "Normal": {"a mean": "", "a variance": _NOT_NEGATIVE},
    "Exponential": {"a scale": _POSITIVE},
    **{name: {"a shape": _POSITIVE, "a scale": _POSITIVE} for name in ("Weibull", "Gamma", "Pareto")},
    "Gompertz": {"a shape": _POSITIVE, "a rate": _POSITIVE},
    **{name: {"a shape": _POSITIVE, "a second shape": _POSITIVE} for name in ("Beta", "Kumaraswamy")},
    **{name: {"degrees of freedom": _POSITIVE} for name in ("Student", "ChiSquare")},
    **{name: {"a location": "", "a scale": _POSITIVE} for name in ("Gumbel", "Laplace", "Cauchy")},
    "Poisson": {"a rate": _NOT_NEGATIVE},
    "Geometric": {"a probability": _CHANCE},
    "Binomial": {"a number of trials": _NOT_NEGATIVE, "a probability": _PROBABILITY},
    "NegativeBinomial": {"a number of successes": _POSITIVE, "a probability": _CHANCE},
}
"""What each parameter is, and what it must be."""


def is_probability(number: float) -> bool:
    return -_ROUNDING <= number <= 1 + _ROUNDING


def is_valid(draw: Expr) -> Expr:
    """Whether a draw's parameters are in its domain. The probabilities of a table have a tolerance."""

    def within(value: Expr, low: float, high: float) -> list[Expr]:
        return [build.less_equal(build.constant(low), value), build.less_equal(value, build.constant(high))]

    if draw.op is Op.SAMPLE:
        if draw.tag.distribution not in _PARAMETERS:  # It stands for a plain table, which was checked.
            return build.TRUE
        needs = zip(draw.args, _PARAMETERS[draw.tag.distribution].values(), strict=True)
        return build.all_of(_meets(arg, need, draw.args[0]) for arg, need in needs if need)
    if draw.op is Op.BERNOULLI:
        return build.all_of(within(draw.args[0], -_ROUNDING, 1 + _ROUNDING))
    if weights := _normalised_weights(draw):
        finite = (build.less(weight, build.constant(math.inf)) for weight in weights)
        return build.all_of([*finite, build.any_of(build.less(ZERO, weight) for weight in weights)])
    signs = [build.less_equal(build.constant(-_ROUNDING), probability) for probability in draw.args]
    return build.all_of([*signs, *within(build.add(draw.args), 1 - SUM_TOLERANCE, 1 + SUM_TOLERANCE)])


def _meets(parameter: Expr, need: str, first: Expr) -> Expr:
    above = build.less if need in (_POSITIVE, _CHANCE) else build.less_equal
    at_most_one = build.less_equal(parameter, build.ONE) if need in (_PROBABILITY, _CHANCE) else TRUE
    return build.all_of([above(first if need is _ORDERED else ZERO, parameter), at_most_one])


def _normalised_weights(draw: Expr) -> list[Expr]:
    """The weights, if the probabilities are weights that cannot be negative, each divided by their sum."""
    shares = [arg for arg in draw.args if arg is not ZERO]
    if any(share.op is not Op.DIVIDE for share in shares):
        return []
    weights = [share.args[0] for share in shares]
    total = build.add(weights)
    return weights if all(share.args[1] is total for share in shares) and not may_be_negative(total) else []


def draws_met(model: Model, wanted: Callable[[Expr], bool] = bool) -> dict[Expr, Expr]:
    """The ``wanted`` draws, each with the condition under which a step meets it."""
    roots = [root for root in model.outputs if root.random]
    return where_met(roots, {node for node in walk(roots) if node.op in _DRAWS and wanted(node)})


def is_always_invalid(draw: Expr) -> bool:
    is_settled = draw.op is Op.SAMPLE or (draw.op in _DRAWS and all(a.op is Op.CONSTANT for a in draw.args))
    return is_settled and is_valid(draw) is FALSE


def require_valid_unread(model: Model) -> None:
    """No step evaluates an intermediate fluent that nothing reads, so refuse its invalid constants here."""
    drawn = {variable: node for variable, node in model.intermediates.items() if node.random}
    if invalid := set(filter(is_always_invalid, walk(drawn.values()))):
        read = set(walk(model.outputs))
        fluents = {variable.fluent for variable, node in drawn.items() if node in read}
        unread = [node for variable, node in drawn.items() if variable.fluent not in fluents]
        for draw, met in where_met(unread, invalid - read).items():
            if met is TRUE:
                raise invalid_draw(draw)


def invalid_draw(draw: Expr, place: str = "") -> InputError:
    """The error for a draw whose constant parameters are invalid."""
    name = draw.tag.distribution
    given = ", ".join(f"{arg.tag:.10g}" for arg in draw.args if arg.op is Op.CONSTANT)
    if name == "UnnormDiscrete":  # Its arguments are the weights over their sum.
        need, given = "weights that are not negative and not all 0", "others"
    elif name in _PARAMETERS:  # A table may stand for the draw, with other arguments.
        need = " and ".join(f"{what} {rule}".rstrip() for what, rule in _PARAMETERS[name].items())
        given = given if draw.op is Op.SAMPLE else "others"
    elif draw.op is Op.BERNOULLI:
        need = "a probability from 0 to 1"
    else:
        need = "probabilities from 0 to 1 that sum to 1"
    return InputError(f"{name} needs {need}, but gets {given} {place}".rstrip(), draw.tag.position)


def overflows(model: Model) -> Iterator[Rule]:
    """The conditions under which a step depends on the last digits of an integer of 2^53 or more.

    The machine computes in floats, which lose those digits. Conditions that intervals rule out are left out.
    """
    own = {*model.variables, *model.actions}
    bounds = Intervals({variable: _held_interval(model, variable) for variable in own})
    rules = [rule for rule in model.rules if rule.condition.reads <= own]
    lines: list[tuple[Expr, Position | None]] = [(node, v.position) for v, node in model.transitions.items()]
    lines += [(model.reward, model.reward_position), *((rule.condition, rule.position) for rule in rules)]
    if all(_is_inexact(node, bounds) is FALSE for node in walk(root for root, _ in lines)):
        return
    # An action that only the state bounds has a huge range, which no step offers. It counts as it is taken.
    ends = {action: declared_interval(model, action) for action in model.actions}
    any_action = Intervals({action: each for action, each in ends.items() if _largest(each) <= _HUGE})
    after, conditions = build.Substitution(model.transitions), {rule.condition for rule in rules}
    for root, position in lines:
        overflow = _overflow(root, bounds)
        if root in conditions:
            # A precondition is evaluated for forbidden actions too, and other rules after the step.
            is_precondition = not root.reads.isdisjoint(model.actions)
            overflow = (
                any_action(overflow)[1] if is_precondition else build.any_of([overflow, after(overflow)])
            )
        if overflow is not FALSE:
            yield Rule(overflow, position)


def inexact_integer(overflow: Rule, place: str) -> InputError:
    fault = f"integer arithmetic here reaches 2^53 {place}, past which it is not exact"
    return InputError(f"{fault}; use smaller numbers, or reals", overflow.position)


def require_exact_start(model: Model) -> None:
    """A start that an overflow makes terminal has no step in which to report it."""
    at_start, bounds = build.Substitution(model.start_values), Intervals({})
    for rule in model.terminations:
        held = Intervals({variable: _held_interval(model, variable) for variable in rule.condition.reads})
        if bounds(at_start(_overflow(rule.condition, held)))[0] is TRUE:
            raise inexact_integer(rule, "at the start")


def checked_step(model: Model) -> tuple[Mapping[Variable, Expr], Expr]:
    """The transitions and the reward for the kernels. The reward is NaN wherever the step overflows."""
    if not any(overflows(model)):
        return model.transitions, model.reward
    require_exact_start(model)
    model = tabulated(model)
    poisons = [build.if_else(rule.condition, build.constant(math.nan), ZERO) for rule in overflows(model)]
    return model.transitions, build.add([model.reward, *poisons])


def tabulated(model: Model) -> Model:
    """The model with ``tabulator`` applied to its transitions and its reward."""
    rewrite = tabulator(model)
    transitions = {variable: rewrite(node) for variable, node in model.transitions.items()}
    return replace(model, transitions=transitions, reward=rewrite(model.reward))


def tabulator(model: Model) -> Callable[[Expr], Expr]:
    """Puts a table of exact results in place of each part that may overflow and has few cases."""
    bounds = Intervals({v: _held_interval(model, v) for v in (*model.variables, *model.actions)})

    def table(node: Expr) -> Expr:
        if not node.reads:
            return node
        variable = min(node.reads)
        values = model.values_of(variable) or range(0)
        cases = [table(build.Substitution.of_values({variable: value})(node)) for value in values]
        return build.select(build.add([variable, build.constant(-values.start)]), cases)

    def exact(node: Expr) -> Expr:
        if node.random or _is_inexact(node, bounds) is FALSE:
            return node
        return (
            table(node) if 0 < math.prod(len(model.values_of(v) or ()) for v in node.reads) <= _FEW else node
        )

    return build.rewriter(exact)


def may_overflow(model: Model, roots: Sequence[Expr]) -> bool:
    """Whether the roots may overflow in a table, where integers with too many values to list play no part."""
    reads = set[Variable]().union(*(root.reads for root in roots))
    wide = (v for v in reads if v.type is INT and not 0 < len(model.values_of(v) or ()) <= _HUGE)
    bounds = Intervals({v: declared_interval(model, v) for v in reads} | dict.fromkeys(wide, (ZERO, ZERO)))
    return any(
        _is_inexact(node, bounds) is not FALSE and all(_largest(bounds(arg)) < math.inf for arg in node.args)
        for node in walk(roots)
    )


def can_regroup(model: Model, terms: Sequence[Expr]) -> bool:
    """Whether the terms of the reward may be added in any order, at no more than a negligible error.

    They may not if huge terms can cancel, and leave a result that another order would round away.
    """
    bounds = Intervals({v: _held_interval(model, v) for v in model.reward.reads})
    sums = (node for node in walk([model.reward]) if node.op is Op.ADD and node.type is INT)
    if any(sum(_largest(bounds(arg)) > _HUGE for arg in node.args) > 1 for node in sums):
        return False
    if len(terms) < 3:
        return True
    sizes = sorted(size for term in terms if 0 < (size := _largest(bounds(term))) < math.inf)
    return len(sizes) < 3 or sizes[-2] <= _HUGE * sizes[0]


def where_met(
    roots: Sequence[Expr],
    targets: Container[Expr],
    guards: Callable[[Expr, Container[Expr]], Sequence[Expr]] | None = None,
) -> dict[Expr, Expr]:
    """For each target below the roots, the condition under which evaluating them needs its value.

    ``guards`` says where a node needs each of its arguments, given the nodes that read a target.
    """
    above = nodes_above(roots, targets)
    ways: dict[Expr, list[Expr]] = defaultdict(list, {root: [TRUE] for root in roots})
    met = {}
    for node in reversed(above):
        met[node] = build.any_of(ways[node])
        for arg, guard in zip(node.args, (guards or _guards)(node, above), strict=True):
            if arg in above:
                ways[arg].append(build.all_of([met[node], guard]))
    return {node: met[node] for node in above if node in targets}


def nodes_above(roots: Iterable[Expr], targets: Container[Expr]) -> dict[Expr, None]:
    """The targets and the nodes that read them, arguments first."""
    found: dict[Expr, None] = {}
    for node in walk(roots) if targets else ():
        if node in targets or any(arg in found for arg in node.args):
            found[node] = None
    return found


def _guards(node: Expr, doubtful: Container[Expr]) -> list[Expr]:
    """For each doubtful argument, the condition under which the node needs it."""
    args = node.args
    if node.op is Op.IF:
        return [TRUE, args[0], build.negate(args[0])]
    if node.op is Op.SELECT:
        return [TRUE, *(build.equal(args[0], build.constant(index)) for index in range(len(args) - 1))]
    if node.op not in (Op.AND, Op.OR, Op.MULTIPLY):
        return [TRUE] * len(args)

    def goes_on(arg: Expr) -> Expr:
        return build.negate(build.equal(arg, TRUE if node.op is Op.OR else ZERO))

    guard, guards = build.all_of(goes_on(arg) for arg in args if arg not in doubtful), []
    for arg in args:
        guards.append(guard)
        guard = build.all_of([guard, goes_on(arg)]) if arg in doubtful else guard
    return guards


def _overflow(root: Expr, bounds: Intervals) -> Expr:
    tests = {node: test for node in walk([root]) if (test := _is_inexact(node, bounds)) is not FALSE}
    return build.any_of(build.all_of([met, tests[node]]) for node, met in where_met([root], tests).items())


def _is_inexact(node: Expr, bounds: Intervals) -> Expr:
    """Whether the node needs the last digits of an integer that is too large.

    A product, a sum in which little cancels, and a comparison of numbers that are far apart do not.
    """
    is_call = node.op is Op.CALL and node.tag in ("div", "mod", "fmod")
    if not is_call and node.op is not Op.ADD and node.op not in _COMPARISONS:
        return FALSE
    whole = [arg for arg in node.args if arg.type is INT or (is_call and node.type is INT)]
    if node.op in _COMPARISONS:
        may_be_close = whole and all(_largest(bounds(arg)) >= LARGEST_EXACT_INT / 2 for arg in node.args)
        whole = [arg for arg in whole if may_be_close and arg.op is not Op.CONSTANT]
    elif node.op is Op.ADD and whole and all(build.less_equal(ZERO, bounds(a)[0]) is TRUE for a in node.args):
        return FALSE
    groups = [whole] if node.op is Op.ADD else [[arg] for arg in whole]
    limit, tests = build.constant(LARGEST_EXACT_INT), []
    for group in groups:
        if sum(_largest(bounds(arg)) for arg in group) < LARGEST_EXACT_INT:
            continue
        for signed in (group, map(build.minus, group)):  # No partial sum exceeds the terms of one sign.
            size = build.add(build.call("max", [arg, ZERO]) for arg in signed)
            slack, matters = build.multiply([build.constant(_CANCELLED), size]), TRUE
            if node.op is Op.ADD:
                matters = build.less(build.call("abs", [node]), build.call("max", [limit, slack]))
            elif not is_call:
                matters = build.less(build.call("abs", [build.subtract(*node.args)]), slack)
            is_finite = build.less(size, build.constant(math.inf))  # A division by 0 is another fault.
            tests.append(build.all_of([build.less_equal(limit, size), is_finite, matters]))
    return build.any_of(tests)


def _largest(interval: Interval) -> float:
    return max(
        float(abs(end.tag)) if end.op is Op.CONSTANT and not build.is_nan(end) else math.inf
        for end in interval
    )


def _held_interval(model: Model, variable: Variable) -> Interval:
    """An integer with no known range is refused once it reaches 2^52."""
    if variable.type is INT and variable not in model.ranges:
        return build.constant(-LARGEST_EXACT_INT // 2), build.constant(LARGEST_EXACT_INT // 2)
    return declared_interval(model, variable)
