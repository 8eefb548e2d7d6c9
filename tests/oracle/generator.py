"""Seeded random RDDL models: tiny, but using most of the language.

Every model is sound: each probability is a probability, the invariants hold in each reachable state, and each
state has a legal action. With no horizon at discount 1, its value may be infinite.
"""

from random import Random

from tests.oracle.expressions import COLOURS, Fluent, Writer

VALUES = {"bool": ("false", "true"), "int": ("0", "1", "2"), "colour": COLOURS, "thing": ("one", "two")}
STATE_SHAPES = [("bool", None)] * 5 + [("bool", "thing"), ("colour", None), ("thing", None), ("int", None)]
ACTION_SHAPES = [("bool", None)] * 5 + [("bool", "thing"), ("colour", None), ("int", None)]


def random_model(seed, **options):
    """The text of a whole model. The options are those of ``Draft``."""
    return Draft(seed, **options).text()


def size(range, parameter):
    return len(VALUES[range]) ** (2 if parameter else 1)


class Draft:
    """A random model whose parts are lists of RDDL lines, which a test may change before ``text``.

    ``states`` and ``actions`` bound how many there are. Any other option left at ``None`` is drawn at
    random. ``simple`` keeps to bool actions that are false by default, taken one at a time, and
    ``hierarchy`` adds a task graph over those. Several ``starts`` come in a hierarchy block too.
    """

    def __init__(
        self,
        seed,
        *,
        states=36,
        actions=8,
        horizon=None,
        discount=None,
        draws=True,
        preconditions=None,
        termination=None,
        starts=None,
        simple=False,
        hierarchy=False,
    ):
        self.rng = rng = Random(seed)
        self.draws, self.simple = draws, simple or hierarchy
        self.declarations, self.cpfs, self.initial = [], [], {}
        self.preconditions, self.invariants, self.terminations = [], [], []
        self.states, self.actions, self.intermediates, self.defaults = [], [], [], {}
        self.horizon = horizon or rng.randint(2, 5)
        self.discount = rng.choice([1.0, 1.0, 0.9, 0.5]) if discount is None else discount
        self.max_actions = 1 if self.simple else rng.choice([1, 1, 2, "pos-inf"])
        self.facts = self._facts()
        self._declare_states(states)
        self._declare_actions(actions)
        self._define()
        terms = [self.writer(self.states, 1), self.writer(self._readable(), 2)]
        self.reward = " + ".join(writer.number(rng.randint(0, 2)) for writer in terms)
        self.reward += f" - 0.25 * {self.writer(self.actions, 1).test()}" * rng.randrange(2)
        if self._wanted(preconditions, 0.4):
            self._restrict_actions()
        if self._wanted(termination, 0.35):
            self.terminations.append(f"{self.condition(0)} ^ ~({self._at_start(rng.choice(self.states))})")
        self.starts = None
        if self._wanted(starts, 0.35):
            self.starts = rng.choice(["true", f"{self.condition(0)} | ({self._at_start(self.states[0])})"])
        self.tasks = self._tasks() if hierarchy else []

    def writer(self, fluents, count=None, draws=None):
        """A writer of expressions over ``count`` of the fluents, or over all."""
        chosen = fluents if count is None else self.rng.sample(fluents, min(count, len(fluents)))
        return Writer(self.rng, tuple(chosen), self.draws if draws is None else draws)

    def condition(self, depth=1):
        """A condition on the state."""
        return self.writer(self.states, 2, draws=False).condition(depth)

    def plant(self, name, range="bool", cpf=None):
        """Add a state fluent that reads the others, and that nothing reads."""
        fluent = Fluent(name, range)
        self._declare_state(fluent)
        self.cpfs.append(f"{name}' = {cpf}" if cpf else self._cpf(fluent, "'", [fluent, *self._parents()]))

    def _wanted(self, option, probability):
        drawn = self.rng.random() < probability
        return drawn if option is None else option

    def _facts(self):
        choose = self.rng.choice
        return [
            f"MARKED({choose(VALUES['thing'])})",
            f"HOME = {choose(VALUES['thing'])}",
            *(f"NEXT({a}) = {b}" for a, b in [("one", "two"), ("two", choose(["one", "one", "two"]))]),
            *(f"PAINT({thing}) = {choose(COLOURS)}" for thing in VALUES["thing"]),
            *(f"WEIGHT({colour}) = {choose([0.0, 0.5, 2.0, -1.5])}" for colour in COLOURS[1:]),
        ]

    def _declare(self, fluent, kind, default=None):
        head = f"{fluent.name}({fluent.parameter})" if fluent.parameter else fluent.name
        tail = "" if default is None else f", default = {default}"
        self.declarations.append(f"{head} : {{ {kind}-fluent, {fluent.range}{tail} }}")

    def _declare_state(self, fluent):
        values = VALUES[fluent.range]
        self._declare(fluent, "state", None if fluent.range == "thing" else values[0])
        self.initial[f"{fluent.name}(one)" if fluent.parameter else fluent.name] = self.rng.choice(values)
        if fluent.range == "int":
            self.invariants += [f"{fluent.name} >= 0", f"{fluent.name} <= 2"]

    def _declare_states(self, room):
        while shapes := [shape for shape in STATE_SHAPES if size(*shape) <= room]:
            shape = self.rng.choice(shapes)
            room //= size(*shape)
            self.states.append(Fluent(f"s{len(self.states)}", *shape))
            self._declare_state(self.states[-1])

    def _declare_actions(self, room):
        allowed = [shape for shape in ACTION_SHAPES if shape[0] == "bool" or not self.simple]
        while shapes := [shape for shape in allowed if size(*shape) <= room]:
            shape = self.rng.choice(shapes)
            room //= size(*shape)
            action = Fluent(f"a{len(self.actions)}", *shape)
            values = VALUES[action.range]
            unusual = not self.simple and self.rng.random() < 0.15
            self.defaults[action] = values[1] if unusual else values[0]
            self.actions.append(action)
            self._declare(action, "action", self.defaults[action])
            if action.range == "int":
                self.preconditions += [f"{action.name} >= 0", f"{action.name} <= 2"]

    def _readable(self):
        defined = {line.partition("'")[0] for line in self.cpfs}
        primed = [Fluent(f"{f.name}'", f.range, f.parameter) for f in self.states if f.name in defined]
        return [*self.states, *self.actions, *self.intermediates * 3, *primed[-2:]]

    def _parents(self):
        return [self.rng.choice(self.actions), *self.rng.sample(self._readable(), self.rng.randint(1, 2))]

    def _define(self):
        for index in range(self.rng.choice([0, 1, 1, 2])):
            range_ = self.rng.choice(["bool", "bool", "bool", "colour", "int", "real"])
            fluent = Fluent(f"i{index}", range_, self.rng.choice([None, None, None, "thing"]))
            self._declare(fluent, "interm")
            self.cpfs.append(self._cpf(fluent, "", self._parents()))
            self.intermediates.append(fluent)
        for fluent in self.rng.sample(self.states, len(self.states)):
            self.cpfs.append(self._cpf(fluent, "'", [fluent, *self._parents()]))
        self._add_invariant()
        self.rng.shuffle(self.cpfs)

    def _cpf(self, fluent, prime, parents):
        writer, argument = self.writer(parents), ""
        if fluent.parameter:
            name, writer = writer.bind(fluent.parameter)
            argument = f"({name})"
        body = writer.value(fluent.range, self.rng.randint(1, 2))
        if prime and fluent.range == "int":
            body = self.rng.choice([f"max[0, min[2, {body}]]", f"mod[{fluent.name} + {body}, 3]"])
        if prime:
            kept = fluent.name + argument
            action = Writer(self.rng, (parents[1],), scope=writer.scope).test()
            body = self.rng.choice([kept, *[body] * 5, *[f"(if ({action}) then {body} else {kept})"] * 6])
        return f"{fluent.name}{prime}{argument} = {body}"

    def _add_invariant(self):
        """Sometimes make one state fluent avoid a value, or avoid being true with another."""
        order = [line.partition(" = ")[0] for line in self.cpfs]
        plain = sorted((f for f in self.states if not f.parameter), key=lambda f: order.index(f"{f.name}'"))
        bools, colours = ([f.name for f in plain if f.range == range] for range in ("bool", "colour"))
        if len(bools) > 1 and self.rng.random() < 0.25:
            self.cpfs[order.index(f"{bools[1]}'")] += f" ^ ~{bools[0]}'"
            self.initial[bools[1]] = "false"
            self.invariants.append(f"~({bools[0]} ^ {bools[1]})")
        if colours and self.rng.random() < 0.25:
            name, test = colours[0], self.writer([*self.states, *self.actions], 2).condition(1)
            self.cpfs[order.index(f"{name}'")] = f"{name}' = if ({test}) then @green else {name}"
            self.initial[name] = "@red"
            self.invariants.append(f"{name} ~= @blue")

    def _at_start(self, fluent):
        """A condition that holds in the initial state."""
        if fluent.parameter or fluent.range == "thing":
            if fluent.parameter:
                return f"exists_{{?t : thing}} [~{fluent.name}(?t)]"
            return (
                f"{fluent.name} {'==' if f'HOME = {self.initial[fluent.name]}' in self.facts else '~='} HOME"
            )
        return f"{fluent.name} == {self.initial[fluent.name]}"

    def _taken(self, action):
        if action.parameter:
            return f"[exists_{{?t : thing}} [{action.name}(?t) ~= {self.defaults[action]}]]"
        return f"({action.name} ~= {self.defaults[action]})"

    def _restrict_actions(self):
        """The first action may be forced, and is always allowed alone. The others may be forbidden."""
        first, *others = map(self._taken, self.actions)
        rules = [f"{other} => {self.condition()}" for other in others]
        rules += [f"~({first} ^ {other})" for other in others[:1]]
        rules += [" | ".join([first, *others])]
        rules += [] if self.simple else [f"{self.condition(0)} => {first}"]
        self.preconditions += self.rng.sample(rules, self.rng.randint(1, min(2, len(rules))))

    def _tasks(self):
        """A task graph whose tasks can always choose the first action. They need not be able to end."""
        leaves = [f"{action.name}(*)" if action.parameter else action.name for action in self.actions]
        calls, lines = [], []
        for index in range(self.rng.randint(1, 3)):
            writer, head, call = self.writer(self.states, 2, draws=False), f"t{index}", f"t{index}"
            if self.rng.random() < 0.3:
                type = self.rng.choice(["thing", "colour"])
                call += f"({self.rng.choice(['*', writer.atom(type)])})"
                name, writer = writer.bind(type)
                head += f"({name} : {type})"
            children = [child for child in [*calls, *leaves[1:], "noop"] if self.rng.random() < 0.5]
            parts = [f"subtasks = {{ {', '.join([*children, leaves[0]])} }}"]
            parts.append(f"terminates = {writer.condition(self.rng.randint(0, 1))}")
            parts += self.rng.choice(
                [[], [], [f"goal = {writer.test()}"], [f"pseudo-reward = {writer.number(0)}"]]
            )
            lines.append(f"task {head} {{ {'; '.join(parts)}; }}")
            calls.append(call)
        return [f"task root {{ subtasks = {{ {', '.join([*calls, leaves[0]])} }}; }}", *lines]

    def text(self):
        def section(name, lines):
            return (
                f"  {name} {{\n{''.join(f'    {line};{chr(10)}' for line in lines)}  }};\n" if lines else ""
            )

        constants = [
            "MARKED(thing) : { non-fluent, bool, default = false }",
            "WEIGHT(colour) : { non-fluent, real, default = 1.0 }",
            "NEXT(thing) : { non-fluent, thing }",
            "HOME : { non-fluent, thing }",
            "PAINT(thing) : { non-fluent, colour, default = @red }",
        ]
        blocks = [
            "domain random {\n",
            section("types", ["thing : object", f"colour : {{{', '.join(COLOURS)}}}"]),
            section("pvariables", [*constants, *self.declarations]),
            section("cpfs", self.cpfs),
            f"  reward = {self.reward};\n",
            section("action-preconditions", self.preconditions),
            section("state-invariants", self.invariants),
            section("termination", self.terminations),
            "}\nnon-fluents facts {\n  domain = random;\n",
            section("objects", ["thing : {one, two}"]),
            section("non-fluents", self.facts),
            "}\ninstance drawn {\n  domain = random;\n  non-fluents = facts;\n",
            section("init-state", [f"{name} = {value}" for name, value in self.initial.items()]),
            f"  max-nondef-actions = {self.max_actions};\n",
            f"  horizon = {self.horizon};\n  discount = {float(self.discount)};\n}}\n",
        ]
        if self.starts or self.tasks:
            lines = [f"starts = {self.starts}"] if self.starts else []
            lines += self.tasks or ["task root { subtasks = { noop }; }"]
            blocks += ["hierarchy plan {\n  domain = random;\n", *(f"  {line};\n" for line in lines), "}\n"]
        return "".join(blocks)
