"""Random RDDL expressions of a given type. Numbers are dyadic, so arithmetic on them is exact."""

from dataclasses import dataclass, replace
from random import Random

COLOURS = ("@red", "@green", "@blue")


@dataclass(frozen=True)
class Fluent:
    name: str
    range: str
    """``bool``, ``int``, ``real``, ``colour`` (an enum) or ``thing`` (two objects)."""
    parameter: str | None = None


CONSTANTS = (
    Fluent("MARKED", "bool", "thing"),
    Fluent("WEIGHT", "real", "colour"),
    Fluent("NEXT", "thing", "thing"),
    Fluent("HOME", "thing"),
    Fluent("PAINT", "colour", "thing"),
)


@dataclass(frozen=True)
class Writer:
    """Writes expressions that read ``fluents``, non-fluents and the (``?x``, type) pairs of ``scope``."""

    rng: Random
    fluents: tuple[Fluent, ...]
    draws: bool = False
    scope: tuple[tuple[str, str], ...] = ()

    def pick(self, *forms):
        """One of the forms at random, where a form that is false is not on offer."""
        return self.rng.choice([form for form in forms if form])()

    def bind(self, type):
        name = f"?x{len(self.scope)}"
        return name, replace(self, scope=(*self.scope, (name, type)))

    def aggregate(self, operators, body, types=("thing", "thing", "colour")):
        type = self.rng.choice(types)
        name, inner = self.bind(type)
        return f"[{self.rng.choice(operators)}_{{{name} : {type}}} {body(inner)}]"

    def read(self, fluent, nested=False):
        return f"{fluent.name}({self.atom(fluent.parameter, nested)})" if fluent.parameter else fluent.name

    def atom(self, type, nested=False):
        """A colour or a thing, in a form that may be a fluent's argument."""
        bound = [name for name, its_type in self.scope if its_type == type]
        if bound and self.rng.random() < 0.7:
            return self.rng.choice(bound)
        pool = self.fluents if self.rng.random() < 0.75 else CONSTANTS
        fluents = [f for f in pool if f.range == type and not (nested and f.parameter)]
        if fluents:
            return self.read(self.rng.choice(fluents), nested=True)
        return self.rng.choice(COLOURS if type == "colour" else ("HOME", "NEXT(HOME)"))

    def test(self):
        """A condition on one fluent."""
        fluent = self.rng.choice(self.fluents if self.fluents and self.rng.random() < 0.93 else CONSTANTS)
        if fluent.range == "bool":
            return self.read(fluent)
        if fluent.range in ("int", "real"):
            relation = self.rng.choice(["==", "~=", "<", "<=", ">", ">="])
            return f"({self.read(fluent)} {relation} {self.rng.choice([0, 1, 1, 1, 2])})"
        other = self if self.rng.random() < 0.3 else replace(self, fluents=())
        return f"({self.read(fluent)} {self.rng.choice(['==', '~='])} {other.atom(fluent.range)})"

    def branch(self, type, depth):
        """An ``if`` or a ``switch``."""
        subjects = [fluent for fluent in self.fluents if fluent.range == "colour"]
        first, second, third = (self.value(type, depth - 1) for _ in range(3))
        if subjects and self.rng.random() < 0.3:
            a, b, c = (f"case {colour}" for colour in self.rng.sample(COLOURS, 3))
            cases = f"{a} : {first}, {b} : {second}, {self.rng.choice([c, 'default'])} : {third}"
            return f"(switch ({self.read(self.rng.choice(subjects))}) {{ {cases} }})"
        middle = f"if ({self.test()}) then {second} else " if self.rng.random() < 0.3 else ""
        return f"(if ({self.condition(depth - 1)}) then {first} else {middle}{third})"

    def probability(self, depth):
        constants = ["0.125", "0.25", "0.5", "0.75", "0.3", "0.9", "0.0", "1.0"]
        first, second = self.rng.sample(constants, 2)
        return self.pick(
            lambda: self.rng.choice(constants[:6]),
            lambda: f"(if ({self.condition(depth - 1)}) then {first} else {second})",
            lambda: f"(0.125 + 0.5 * {self.condition(depth - 1)} + 0.25 * {self.test()})",
        )

    def condition(self, depth=2):
        if depth <= 0:
            return self.test()

        def joined():
            symbol = self.rng.choice(["^", "^", "&", "|", "|", "=>", "<=>"])
            return f"({self.condition(depth - 1)} {symbol} {self.condition(depth - 1)})"

        def vacuous():
            test = replace(self, draws=False).test()
            return f"(({test} | ~{test}) ^ {self.condition(depth - 1)})"

        def drawn():
            return f"Bernoulli({self.probability(depth)})"

        def compared():
            relation = self.rng.choice(["==", "<", "<=", ">", ">="])
            return f"({self.number(depth - 1)} {relation} {self.number(0)})"

        return self.pick(
            *[joined, self.draws and drawn] * 3,
            self.test,
            vacuous,
            compared,
            lambda: f"(~{self.condition(depth - 1)})",
            lambda: self.branch("bool", depth),
            lambda: self.aggregate(["exists", "forall"], lambda inner: inner.condition(depth - 1)),
        )

    def integer(self, depth=2):
        if depth <= 0:
            fluents = [fluent for fluent in self.fluents if fluent.range == "int"]
            return self.pick(
                fluents and (lambda: self.read(self.rng.choice(fluents))),
                lambda: f"({self.rng.choice([1, 1, 2, -1])} * {self.test()})",
                lambda: f"({self.integer(0)} {self.rng.choice('+-')} 1)",
                lambda: str(self.rng.randrange(3)),
            )
        left, right = self.integer(depth - 1), self.integer(depth - 1)
        return self.pick(
            lambda: f"({left} {self.rng.choice('+-*')} {right})",
            lambda: f"({left} {self.rng.choice('+-')} {self.condition(depth)})",
            lambda: f"{self.rng.choice(['min', 'max'])}[{left}, {right}]",
            lambda: self.rng.choice([f"div[{left}, 2]", f"mod[{left}, 3]", f"abs[{left}]", f"sgn[{left}]"]),
            lambda: f"{self.rng.choice(['floor', 'ceil', 'round'])}[{self.number(depth - 1)}]",
            lambda: self.branch("int", depth),
            lambda: self.aggregate(["sum"], lambda inner: inner.condition(depth - 1)),
            lambda: self.aggregate(["sum", "prod", "min", "max"], lambda inner: inner.integer(0)),
        )

    def number(self, depth=2):
        scale = self.rng.choice(["0.5", "1.5", "2.0", "3.0", "(-1.0)", "(-2.5)", "0.25"])
        reals = [fluent for fluent in (*self.fluents, *CONSTANTS) if fluent.range == "real"]
        return self.pick(
            lambda: f"({scale} * {self.condition(depth)})",
            lambda: f"({self.integer(depth)} / 2)",
            lambda: f"({self.read(self.rng.choice(reals))} - {self.test()})",
            depth > 0 and (lambda: f"({self.number(depth - 1)} + {self.number(depth - 1)})"),
            depth > 0 and (lambda: self.branch("real", depth)),
            depth > 0 and (lambda: self.aggregate(["avg", "sum"], lambda inner: inner.number(0), ["thing"])),
        )

    def label(self, type, depth=2):
        if depth <= 0:
            return self.atom(type)

        def listed():
            probability = replace(self, draws=False).probability(depth)
            rest = f"(1 - {probability})"
            probabilities = self.rng.choice(
                [(probability, rest, "0.0"), (probability, f"{rest} / 2", f"{rest} / 2")]
            )
            return f"Discrete(colour, {self.cases(probabilities)})"

        def weighed():
            return (
                f"UnnormDiscrete(colour, {self.cases(['1', self.probability(depth), self.probability(0)])})"
            )

        def spread():
            return self.aggregate(["UnnormDiscrete"], lambda inner: f"(1 + {inner.test()})", [type])

        return self.pick(
            *[lambda: self.branch(type, depth)] * 3,
            *([listed, weighed] if self.draws and type == "colour" else []),
            self.draws and spread,
            lambda: self.aggregate(["argmax", "argmin"], lambda inner: inner.number(0), [type]),
            lambda: f"{'NEXT' if type == 'thing' else 'PAINT'}({self.atom('thing')})",
        )

    def cases(self, probabilities):
        return ", ".join(
            f"{c} : {p}" for c, p in zip(self.rng.sample(COLOURS, 3), probabilities, strict=True)
        )

    def value(self, type, depth=2):
        if type in ("colour", "thing"):
            return self.label(type, depth)
        return {"bool": self.condition, "int": self.integer, "real": self.number}[type](depth)
