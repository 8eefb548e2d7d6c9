"""Seeded random models with random hierarchies, as RDDL text.

They are small enough to solve by brute force, and hold every trap: shared draws, preconditions, an
invariant, an episode's end, bindings read from the state, shared and interrupted tasks, pseudo-rewards.
Half of them have actions with values, joint actions, conditions on children, ``each_`` and int parameters.
Tasks tend to end on what their own actions achieve, so that all five conditions often hold.
"""

import random

SPOTS = ("@s0", "@s1", "@s2")


def random_hierarchy(seed, discount=1.0):
    """A domain, an instance and a hierarchy. Every step costs, so a policy that never ends is never best."""
    return _Writer(random.Random(seed), random.Random(f"{seed} children")).text(discount)


def with_starts(text, seed):
    """The same from fewer starts, so that some states cannot be reached and pruning finds something."""
    starts = ["", "starts = ~b0 ^ ~b1;", "starts = b1;", "starts = (at == @s0) ^ ~b0;"][seed % 4]
    return text.replace("starts = true;", starts)


class _Writer:
    def __init__(self, rng, other):
        self.rng, self.other, self.is_rich = rng, other, other.random() < 0.5
        self.flags = [f"b{i}" for i in range(rng.randint(2, 3))]
        self.has_aim = rng.random() < 0.5
        self.has_clock = not self.has_aim and rng.random() < 0.4
        self.has_invariant = self.has_aim and rng.random() < 0.5
        self.mess = rng.choice([0.0, 0.0, 0.15, 0.4])
        self.actions = [f"set-{flag}" for flag in self.flags] + ["turn", "stir"]

    def often(self, probability):
        return self.rng.random() < probability

    def atom(self):
        atoms = [*self.flags, f"(at == {self.rng.choice(SPOTS)})"]
        atoms += ["(at == aim)"] * self.has_aim + [f"(clock >= {self.rng.randint(1, 2)})"] * self.has_clock
        return "~" * self.often(0.3) + self.rng.choice(atoms)

    def condition(self):
        if self.often(0.6):
            return f"({self.atom()})"
        return f"(({self.atom()}) {self.rng.choice(['^', '|', '<=>'])} ({self.atom()}))"

    def outcome(self):
        probability = self.rng.choice([0.25, 0.5, 0.75])
        return self.rng.choice(
            [
                self.condition(),
                f"Bernoulli({probability})",
                "coin",
                f"(coin <=> {self.condition()})",
                f"Bernoulli(if {self.condition()} then {probability} else {self.rng.choice([0, 0.1, 1])})",
            ]
        )

    def flag(self, flag):
        success = self.rng.choice(["true", "true", "Bernoulli(0.5)", "coin", self.condition()])
        branches = [f"if (set-{flag}) then ({flag} | {success})"]
        branches += [
            f"if ({action}) then {self.outcome()}" for action in self.actions if self.often(self.mess)
        ]
        branches += [f"if (stir) then {self.outcome()}"] * self.often(0.5)
        drift = self.outcome() if self.often(self.mess / 2) else flag
        return f"{flag}' = {' else '.join(branches)} else {drift};"

    def cpfs(self):
        moves = self.rng.choice(["true", "true", "Bernoulli(0.75)", f"(coin | {self.condition()})"])
        lines = ["coin = Bernoulli(0.5);", *map(self.flag, self.flags)]
        lines.append(
            f"at' = if (turn ^ {moves}) then (if (at == @s0) then @s1 else if (at == @s1) then @s2 else @s0)"
            f"{' else if (steer ~= @s0 ^ (push == 2 | coin)) then steer' * self.is_rich}"
            " else if (jump(@s0)) then @s0 else if (jump(@s1) ^ coin) then @s1"
            f" else if (jump(@s2) ^ {self.condition()}) then @s2 else at;"
        )
        if self.has_aim:
            fickle = self.rng.choice(["false", "stir", f"coin ^ {self.condition()}"])
            lines.append(f"aim' = if ({fickle}) then (if (aim == @s0) then @s1 else @s0) else aim;")
        if self.has_clock:
            ticks = self.rng.choice(["true", "turn", "coin"])
            lines.append(f"clock' = if (stir) then 0 else if ({ticks}) then min[clock + 1, 2] else clock;")
        return lines

    def reward(self):
        terms = ["-1"]
        for _ in range(self.rng.randint(1, 3)):
            action = "true" if self.often(self.mess) else self.rng.choice(self.actions)
            what = self.rng.choice([self.condition(), self.outcome(), f"{self.rng.choice(self.flags)}'"])
            terms.append(f"{self.rng.choice([0.5, 2, 3])} * ({action} ^ {what})")
        if self.is_rich:  # Children that tie may leave different states, and learners break ties at random.
            terms += ["0.25 * push", "0.375 * (steer ~= @s0)", f"0.75 * ({' + '.join(self.actions)} > 1)"]
        return " - ".join(terms)

    def call_go(self):
        argument = self.rng.choice(["*", self.rng.choice(SPOTS), *["aim"] * 3 * self.has_aim])
        return f"go({f'if {self.condition()} then @s0 else @s2' if self.often(0.15) else argument})"

    def enriched(self, name, children):
        """It draws from the other generator, so that the rest of the model does not depend on it."""
        self.rng, self.other = self.other, self.rng
        spot = self.rng.choice(["*", "@s1", "@s0", "at", *["aim"] * self.has_aim])
        push = self.rng.choice(["2", "1", f"{self.flags[0]} + {self.flags[1]}"])
        extras = [
            f"steer = {spot}",
            f"{{steer = {spot}, push = {push}}}",
            f"{{{', '.join(self.rng.sample(self.actions, 2))}}}",
            "each_{?s : spot} steer = ?s if (NEAR(?s) ^ at ~= ?s)",
        ]
        if not name.startswith("go"):
            extras += ["each_{?s : spot} go(?s) if (NEAR(?s))", f"{self.call_go()} if {self.condition()}"]
        children = [f"{child} if {self.condition()}" if self.often(0.1) else child for child in children]
        children += [extra for extra in extras if self.often(0.2)]
        children += ["wait(clock)"] * (name == "root" and self.has_clock)
        self.rng, self.other = self.other, self.rng
        return children

    def task(self, name, children, ends):
        children += [action for action in [*self.actions, "noop"] if self.often(0.1 + self.mess / 2)]
        children += [f"jump({self.rng.choice(['*', 'at', *['aim'] * self.has_aim])})"] * self.often(0.1)
        children = list(dict.fromkeys(children))
        self.rng.shuffle(children)
        children = self.enriched(name, children) if self.is_rich else children
        lines = [f"subtasks = {{ {', '.join(children)} }};"]
        if ends:
            lines.append(f"terminates = {ends}{f' | {self.condition()}' * self.often(0.15)};")
        if self.often(0.25):
            score = self.rng.choice(["goal = ", "pseudo-reward = -4 * "])
            lines.append(f"{score}{self.condition()};")
        return f"task {name} {{ {' '.join(lines)} }};"

    def tasks(self):
        first, second, last = self.flags[0], self.flags[1], self.flags[-1]
        calls = [self.call_go() for _ in range(3)]
        nested = self.often(0.4)
        top = ["first", *["second"] * (not nested or self.often(0.5)), f"set-{last}"]
        top += [calls[2]] * self.often(0.3) + ["stir"] * self.often(0.6)
        ends = f"({' ^ '.join(self.flags)})"
        self.episode = self.rng.choice([ends, ends, f"{ends} | ({self.atom()} ^ {self.atom()})", None])
        return [
            self.task("root", top, ends if self.episode is None or self.often(0.2) else None),
            self.task("first", [f"set-{first}", calls[0], *["second"] * nested], first),
            self.task("second", [f"set-{second}", *[calls[1]] * self.often(0.6)], second),
            self.task("go(?t : spot)", ["turn", *["jump(?t)"] * self.often(0.4)], "(at == ?t)"),
            *["task wait(?n : int) { subtasks = { turn, stir }; terminates = clock ~= ?n; };"]
            * (self.is_rich and self.has_clock),
        ]

    def text(self, discount):
        tasks = self.tasks()
        guarded = [action for action in self.actions if action != "turn" and self.often(0.2)]
        needs = [f"{action} => {self.condition()};" for action in guarded]
        if self.often(0.5):  # A funnel: the first task can end only in one spot.
            needs.append(f"set-b0 => (at == {'aim' if self.has_aim else self.rng.choice(SPOTS)});")
        invariants = ["aim ~= @s2;"] * self.has_invariant + ["clock >= 0; clock <= 2;"] * self.has_clock
        fluents = [f"{flag} : {{ state-fluent, bool, default = false }};" for flag in self.flags]
        fluents += ["aim : { state-fluent, spot, default = @s1 };"] * self.has_aim
        fluents += ["clock : { state-fluent, int, default = 0 };"] * self.has_clock
        fluents += [
            f"{a} : {{ action-fluent, bool, default = false }};" for a in [*self.actions, "jump(spot)"]
        ]
        if self.is_rich:
            needs += ["push >= 0; push <= 2;"]
            fluents += [
                "steer : { action-fluent, spot, default = @s0 };",
                "push : { action-fluent, int, default = 0 };",
                "NEAR(spot) : { non-fluent, bool, default = true };",
            ]
        sections = {
            "action-preconditions": needs,
            "state-invariants": invariants,
            "termination": [f"{self.episode};"] * (self.episode is not None),
        }
        return "\n".join(
            [
                "domain probability {",
                f"types {{ spot : {{{', '.join(SPOTS)}}}; }};",
                "pvariables {",
                "at : { state-fluent, spot, default = @s0 };",
                "coin : { interm-fluent, bool };",
                *fluents,
                "};",
                "cpfs {",
                *self.cpfs(),
                "};",
                f"reward = {self.reward()};",
                *(f"{name} {{ {' '.join(lines)} }};" for name, lines in sections.items() if lines),
                "}",
                "non-fluents nothing { domain = probability;",
                *["non-fluents { ~NEAR(@s2); };"] * self.is_rich,
                "}",
                "instance any { domain = probability; non-fluents = nothing;",
                f"max-nondef-actions = {1 + self.is_rich}; horizon = 100; discount = {discount}; }}",
                "hierarchy drawn { domain = probability; starts = true;",
                *tasks,
                "}",
            ]
        )
