"""Translate a discrete RDDL MDP to a PRISM MDP: `rddl_to_prism.py DOMAIN INSTANCE`.

Each state fluent is a module and each legal joint action a label the modules synchronise on.
Non-fluents are folded, and joint actions that fold to the same thing are written once.
No state fluent is pruned. Action fluents must be boolean and false by default.

Rewards are raised by a constant so that none is negative: with negative rewards Storm's hybrid
and dd engines warn and then return a wrong maximum.
"""

import itertools
import math
import sys
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
from pyRDDLGym.core.compiler.model import RDDLLiftedModel
from pyRDDLGym.core.parser.parser import RDDLParser
from pyRDDLGym.core.parser.reader import RDDLReader

Node = Any  # A tuple (operator, *operands); anything else is a constant.

FOLD = {
    "-": lambda a, b=None: -a if b is None else a - b, "/": lambda a, b: a / b, "~": lambda a: not a,
    "<=>": lambda a, b: bool(a) == bool(b), "==": lambda a, b: a == b, "~=": lambda a, b: a != b,
    "<": lambda a, b: a < b, "<=": lambda a, b: a <= b, ">": lambda a, b: a > b, ">=": lambda a, b: a >= b,
    "exp": math.exp, "min": min, "max": max, "pow": pow,
}  # fmt: skip
AGGREGATE = {"sum": "+", "prod": "*", "forall": "^", "exists": "|", "maximum": "max", "minimum": "min"}
LOGIC = {"^": "&", "|": "|", "<=>": "<=>"}
COMPARE = {"==": "=", "~=": "!=", "<": "<", "<=": "<=", ">": ">", ">=": ">="}


@dataclass(frozen=True)
class Translation:
    text: str
    variables: dict[str, str]  # ground state fluent -> PRISM variable
    labels: dict[str, frozenset[str]]  # PRISM label -> ground action fluents that are on
    offset: float  # added to the reward of every step
    horizon: int
    discount: float


def make(op: str, *args: Node) -> Node:
    """Build a node, folding what is constant."""
    known = [a for a in args if type(a) is not tuple]
    rest = [a for a in args if type(a) is tuple]
    if op == "=>":
        return make("|", make("~", args[0]), args[1])
    if op in ("^", "&"):
        return all(known) and (not rest or (rest[0] if len(rest) == 1 else ("^", *rest)))
    if op == "|":
        return any(known) or (bool(rest) and (rest[0] if len(rest) == 1 else ("|", *rest)))
    if op == "+":
        flat = [b for a in args for b in (a[1:] if type(a) is tuple and a[0] == "+" else [a])]
        total = sum(a for a in flat if type(a) is not tuple)
        return ("+", total, *(a for a in flat if type(a) is tuple)) if rest else total
    if op == "*":
        return ("*", math.prod(known), *rest) if rest and all(known) else math.prod(known)
    if op == "if" and (type(args[0]) is not tuple or args[1] == args[2]):
        return args[1] if args[0] else args[2]
    if op == "KronDelta" or (op == "if" and args[1] is True and args[2] is False):
        return args[0]
    if op == "Bernoulli" and args[0] in (0, 1):
        return bool(args[0])
    return FOLD[op](*args) if op in FOLD and not rest else (op, *args)


def fix(node: Node, values: Mapping[str, Node]) -> Node:
    if type(node) is not tuple:
        return node
    return (
        values.get(node[1], node) if node[0] == "var" else make(node[0], *(fix(a, values) for a in node[1:]))
    )


def reads(node: Node) -> set[str]:
    if type(node) is not tuple:
        return set()
    return {node[1]} if node[0] == "var" else set().union(*map(reads, node[1:]))


def is_random(node: Node) -> bool:
    return type(node) is tuple and (node[0] in ("Bernoulli", "Discrete") or any(map(is_random, node[1:])))


def bounds(node: Node) -> tuple[float, float]:
    """An interval that holds every value of a reward term."""
    if type(node) is not tuple:
        return node, node
    if node[0] in ("var", "~", *LOGIC, *COMPARE):
        return 0, 1
    if node[0] not in ("if", "+", "-", "*"):
        raise NotImplementedError(f"operator {node[0]} in the reward")
    parts = [bounds(a) for a in node[1:]]
    if node[0] == "if" or len(parts) == 1:
        ends = [*parts[1], *parts[2]] if node[0] == "if" else [make(node[0], x) for x in parts[0]]
        return min(ends), max(ends)
    interval = parts[0]
    for part in parts[1:]:
        ends = [make(node[0], x, y) for x in interval for y in part]
        interval = min(ends), max(ends)
    return interval


def probability(node: Node) -> Node:
    """The probability that a boolean node is true. Each Bernoulli in it is a separate draw."""
    if not is_random(node):
        return node
    op, *args = node
    if op == "Bernoulli" and not is_random(args[0]):
        return args[0]
    p = [probability(a) for a in args]
    if op == "~":
        return make("-", 1, p[0])
    if op == "^":
        return make("*", *p)
    if op == "|":
        return make("-", 1, make("*", *(make("-", 1, q) for q in p)))
    if op == "if":
        return make("+", make("*", p[0], p[1]), make("*", make("-", 1, p[0]), p[2]))
    raise NotImplementedError(f"a random draw under {op}")


def branches(node: Node, guard: Node = True) -> Iterator[tuple[Node, list[tuple[Node, Node]]]]:
    """Split a CPF into disjoint guards, each with its (probability, next value) pairs."""
    if not is_random(node):
        yield guard, [(1, node)]
    elif node[0] == "if" and not is_random(node[1]):
        yield from branches(node[2], make("^", guard, node[1]))
        yield from branches(node[3], make("^", guard, make("~", node[1])))
    elif node[0] == "Discrete":
        yield guard, [(p, value) for value, p in zip(node[1::2], node[2::2], strict=True) if p != 0]
    else:
        yield guard, [(probability(node), True), (make("-", 1, probability(node)), False)]


class Problem:
    """A ground RDDL instance."""

    def __init__(self, domain: str, instance: str) -> None:
        parser = RDDLParser(lexer=None, verbose=False)
        parser.build()
        self.model = m = RDDLLiftedModel(parser.parse(RDDLReader(domain, instance).rddltxt))
        self.constants = self.values(m.non_fluents)
        self.start = self.values(m.state_fluents)
        self.actions = self.values(m.action_fluents)
        if m.terminations or m.observ_fluents or any(v is not False for v in self.actions.values()):
            raise NotImplementedError("terminations, observations, or actions that are not false by default")
        self.cpfs: dict[str, Node] = {}
        self.sizes: dict[str, int] = {}  # enum-valued fluents only
        place = {}
        for name in m.state_fluents:
            heads, body = m.cpfs[name + "'"]
            for env in self.bindings(heads):
                key = m.ground_var(name, list(env.values()))
                self.cpfs[key] = self.ground(body, env)
                place[key] = tuple(t for _, t in heads), [m.object_to_index[o] for o in env.values()]
                if m.variable_ranges[name] in m.type_to_objects:
                    self.sizes[key] = len(m.type_to_objects[m.variable_ranges[name]])
                elif m.variable_ranges[name] != "bool":
                    raise NotImplementedError(f"{m.variable_ranges[name]}-valued state fluent {name}")
        self.reward = self.ground(m.reward, {})
        self.rule = make("^", *(self.ground(r, {}) for r in [*m.preconditions, *m.ast.domain.constraints]))

        # Module order is decision-diagram order: the most-read family first, each object's fluents together.
        readers = Counter(k for cpf in self.cpfs.values() for k in reads(cpf))
        family = {types: [readers[k] for k in place if place[k][0] == types] for types, _ in place.values()}
        weight = {types: -sum(counts) / len(counts) for types, counts in family.items()}
        self.order = sorted(place, key=lambda k: (weight[place[k][0]], place[k]))

    def values(self, fluents: Mapping[str, Any]) -> dict[str, Node]:
        ground = self.model.ground_vars_with_values(fluents)
        return {k: v.lstrip("@") if isinstance(v, str) else np.asarray(v).item() for k, v in ground.items()}

    def bindings(self, heads: Sequence[tuple[str, str]]) -> Iterator[dict[str, str]]:
        for objects in itertools.product(*(self.model.type_to_objects[t] for _, t in heads)):
            yield {variable: o for (variable, _), o in zip(heads, objects, strict=True)}

    def ground(self, e: Any, env: dict[str, str]) -> Node:
        m = self.model
        if isinstance(e, str):
            return env.get(e, e.lstrip("@"))
        kind, op = e.etype
        if kind == "constant":
            return e.args
        if kind == "aggregation":
            *heads, body = e.args
            return make(
                AGGREGATE[op], *(self.ground(body, env | b) for b in self.bindings([h[1] for h in heads]))
            )
        if kind == "randomvar" and op == "Discrete":
            return ("Discrete", *(self.ground(part, env) for case in e.args[1:] for part in case[1]))
        if kind != "pvar":
            return make(op, *(self.ground(a, env) for a in e.args))
        name, params = e.args
        if name not in m.variable_types:
            return self.ground(name, env)
        objects = [self.ground(p, env) for p in params or []]
        if name not in m.cpfs:
            key = m.ground_var(name, objects)
            return self.constants.get(key, ("var", key))
        heads, body = m.cpfs[name]
        inlined = self.ground(body, {variable: o for (variable, _), o in zip(heads, objects, strict=True)})
        if is_random(inlined):  # Inlining would turn one shared draw into several independent ones.
            raise NotImplementedError(f"a CPF or the reward reads the random fluent {name}")
        return inlined

    def overspent(self, rule: Node) -> bool:
        """Whether a rule fails whatever the undecided fluents are. Sees through `count <= n`."""
        if type(rule) is not tuple:
            return not rule
        if rule[0] == "<=" and type(rule[1]) is tuple and rule[1][0] == "+" and type(rule[2]) is not tuple:
            return rule[1][1] > rule[2] and all(t[0] == "var" for t in rule[1][2:])
        return rule[0] == "^" and any(map(self.overspent, rule[1:]))

    def joint_actions(self) -> list[tuple[frozenset[str], Node]]:
        """Each legal set of action fluents, the empty set included, with the states it is legal in."""
        used = reads(("+", self.reward, self.rule, *self.cpfs.values()))
        found: list[tuple[frozenset[str], Node]] = [(frozenset(), self.rule)]
        for a in filter(used.__contains__, self.actions):
            off = [(on, fix(rule, {a: False})) for on, rule in found]
            more = [
                (on | {a}, fix(rule, {a: True}))
                for on, rule in found
                if len(on) < self.model.max_allowed_actions
            ]
            found = [(on, rule) for on, rule in off + more if not self.overspent(rule)]
        return found


def translate(domain: str, instance: str) -> Translation:
    p = Problem(domain, instance)
    names = {key: f"x{i}" for i, key in enumerate(p.order)}

    def show(node: Node, boolean: bool) -> str:
        """PRISM text of the wanted type: PRISM never converts between truth values and numbers."""
        if isinstance(node, str):
            return str(p.model.object_to_index[node])
        if type(node) is not tuple:
            return str(bool(node)).lower() if boolean else f"({float(node)!r})"
        op, *args = node
        if op == "if":
            return f"({show(args[0], True)} ? {show(args[1], boolean)} : {show(args[2], boolean)})"
        if op == "var":
            text, is_boolean = names[args[0]], args[0] not in p.sizes
        elif op == "~":
            text, is_boolean = f"(!{show(args[0], True)})", True
        elif op in LOGIC:
            text, is_boolean = "(" + f" {LOGIC[op]} ".join(show(a, True) for a in args) + ")", True
        elif op in COMPARE or op in ("+", "-", "*", "/"):
            operands = [show(a, False) for a in ([0, *args] if len(args) == 1 else args)]
            text, is_boolean = "(" + f" {COMPARE.get(op, op)} ".join(operands) + ")", op in COMPARE
        elif op == "exp":
            text, is_boolean = f"pow({math.e!r}, {show(args[0], False)})", False
        elif op in ("min", "max", "pow"):
            text, is_boolean = f"{op}({', '.join(show(a, False) for a in args)})", False
        else:
            raise NotImplementedError(f"operator {op}")
        return text if is_boolean == boolean else f"({text} != 0)" if boolean else f"({text} ? 1.0 : 0.0)"

    action_reads = {key: frozenset(reads(cpf) & p.actions.keys()) for key, cpf in p.cpfs.items()}

    @cache
    def commands(key: str, on: frozenset[str]) -> tuple[str, ...]:
        cpf = fix(p.cpfs[key], {a: a in on for a in action_reads[key]})
        if cpf == ("var", key):
            return ()  # A module without a label keeps its value under it.
        return tuple(
            f"{show(guard, True)} -> "
            + " + ".join(
                f"{show(q, False)} : ({names[key]}'={show(v, key not in p.sizes)})" for q, v in outcomes
            )
            for guard, outcomes in branches(cpf)
        )

    distinct: dict[tuple[Node, Node, tuple[tuple[str, ...], ...]], frozenset[str]] = {}
    for on, guard in p.joint_actions():
        reward = fix(p.reward, {a: a in on for a in p.actions})
        distinct.setdefault((guard, reward, tuple(commands(k, on & action_reads[k]) for k in p.order)), on)
    labelled = {f"a{i}": effect for i, effect in enumerate(distinct)}
    offset = -min(0, *(bounds(reward)[0] for _, reward, _ in distinct))

    lines = ["mdp", "module legal"]
    lines += [f"  [{label}] {show(guard, True)} -> true;" for label, (guard, _, _) in labelled.items()]
    for i, key in enumerate(p.order):
        kind = f"[0..{p.sizes[key] - 1}]" if key in p.sizes else "bool"
        lines += ["endmodule", f"module m{i} // {key}"]
        lines += [f"  {names[key]} : {kind} init {show(p.start[key], True)};"]
        lines += [f"  [{label}] {c};" for label, (_, _, modules) in labelled.items() for c in modules[i]]
    # No state rewards: with one, the hybrid engine takes time exponential in the number of labels.
    lines += ["endmodule", "rewards"]
    lines += [
        f"  [{label}] true : {show(make('+', r, offset), False)};" for label, (_, r, _) in labelled.items()
    ]
    labels = {label: distinct[effect] for label, effect in labelled.items()}
    return Translation(
        "\n".join([*lines, "endrewards", ""]), names, labels, offset, p.model.horizon, p.model.discount
    )


if __name__ == "__main__":
    sys.stdout.write(translate(*sys.argv[1:]).text)
