"""Seeded random worlds, shaped like planning benchmarks: a walker, one-way roads and things to use."""

from random import Random


def random_world(seed):
    rng = Random(seed)
    pick, places = rng.choice, [f"p{index}" for index in range(3)]
    roads = [
        f"ROAD({here}, {there})"
        for first, here in enumerate(places)
        for second, there in enumerate(places)
        if second == first + 1 or (second != first and rng.random() < 0.15)
    ]
    here = "exists_{?p : place} [at(?p) ^ %s(?p)]"
    atoms = ["lamp", "~lamp", "wet", "~wet", "(fuel > 0)", "(fuel == 2)", here % "GOAL", here % "item", "use"]

    def test(size=2, extra=()):
        return (
            "(" + pick([" ^ ", " ^ ", " | "]).join(f"[{a}]" for a in rng.sample([*atoms, *extra], size)) + ")"
        )

    def probability():
        return pick(["true", "Bernoulli(0.5)", "Bernoulli(0.3 + 0.4 * wet)", "coin", "~coin"])

    def flag(name):
        return pick(
            [
                f"{name} | ({test(1)} ^ {probability()})",
                f"{name} ^ ~{test()}",
                f"if {test()} then {probability()} else {name}",
                f"if {test(1)} then {name} else {test(1)} ^ {probability()}",
                f"{test(1)} ^ {probability()}",
            ]
        )

    moving = pick(["true", "true", "(fuel > 0)", "lamp", "coin"])
    start = (
        "[sum_{?p : place} at(?p)] == 1 ^ fuel >= 1 ^ fuel <= 2 ^ forall_{?p : place} [item(?p) => GOAL(?p)]"
    )
    cpfs = {
        "coin": "Bernoulli(0.4)",
        "moving": f"{moving} ^ exists_{{?p : place, ?q : place}} [at(?p) ^ ROAD(?p, ?q) ^ go(?q)]",
        "at'(?p)": f"if (moving) then go(?p) ^ {pick(['true', probability()])} else at(?p)",
        "item'(?p)": pick(["item(?p) ^ ~(at(?p) ^ use)", "item(?p) ^ ~(at(?p) ^ use ^ Bernoulli(0.5))"]),
        "lamp'": flag("lamp"),
        "wet'": flag("wet"),
        "fuel'": f"if {test()} then {pick([0, 2])} else max[0, fuel - {pick(['moving', 'use', 'wet', 0])}]",
    }
    primed = rng.sample(
        ["lamp'", "wet'", "coin", "exists_{?p : place} [at'(?p) ^ GOAL(?p)]"], rng.randrange(2)
    )
    reward = (
        f"3 * {test(2, primed)} + [use ^ {test(1)} ^ {here % 'item'}] - 0.5 * {pick(['use', 'rest', test()])}"
    )
    termination = f"termination {{ {here % 'GOAL'} ^ {pick(atoms[:6])}; }};" * (rng.random() < 0.3)
    precondition = f"action-preconditions {{ use => {pick(atoms[:8])}; }};" * (rng.random() < 0.3)
    facts = [f"item({place})" for place in places if rng.random() < 0.4]
    facts += ["at(p0)", f"fuel = {rng.randint(0, 2)}", *rng.sample(["lamp", "wet"], rng.randrange(3))]
    starts = f"hierarchy h {{ domain = world; starts = {start}; task root {{ subtasks = {{ noop }}; }}; }}"
    return f"""
        domain world {{
            types {{ place : object; }};
            pvariables {{
                ROAD(place, place) : {{ non-fluent, bool, default = false }};
                GOAL(place) : {{ non-fluent, bool, default = false }};
                at(place) : {{ state-fluent, bool, default = false }};
                item(place) : {{ state-fluent, bool, default = false }};
                lamp : {{ state-fluent, bool, default = false }};
                wet : {{ state-fluent, bool, default = false }};
                fuel : {{ state-fluent, int, default = 0 }};
                coin : {{ interm-fluent, bool }};
                moving : {{ interm-fluent, bool }};
                go(place) : {{ action-fluent, bool, default = false }};
                use : {{ action-fluent, bool, default = false }};
                rest : {{ action-fluent, bool, default = false }};
            }};
            cpfs {{ {" ".join(f"{head} = {body};" for head, body in cpfs.items())} }};
            reward = {reward};
            {termination} {precondition}
        }}
        instance one {{
            domain = world;
            objects {{ place : {{ {", ".join(places)} }}; }};
            non-fluents {{ {"; ".join([*roads, f"GOAL({places[-1]})"])}; }};
            init-state {{ {"; ".join(facts)}; }};
            max-nondef-actions = {pick([1, 1, 1, 1, 1, 2])};
            horizon = 5;
            discount = 1.0;
        }}
        {starts * (rng.random() < 0.15)}
    """


def small_model(cpfs, reward, *, actions="", interm="", sections="", start="", types="", limit=1):
    """RDDL text. ``cpfs`` maps each ``name`` or ``name : range = default`` to its next value."""

    def declared(head, kind):
        name, _, rest = head.partition(" : ")
        range_, _, default = (rest or "bool = false").partition(" = ")
        return f"{name} : {{ {kind}-fluent, {range_}, default = {default} }};"

    declarations = [declared(head, "state") for head in cpfs]
    declarations += [declared(head, "action") for head in actions.split(", ") if head]
    declarations += ["coin : { interm-fluent, bool };"] * bool(interm)
    lines = [f"{head.partition(' : ')[0]}' = {body};" for head, body in cpfs.items()]
    lines += [f"coin = {interm};"] * bool(interm)
    newline = "\n"
    return f"""domain small {{
        {f"types {{ {types} }};" if types else ""}
        pvariables {{ {" ".join(declarations)} }};
        cpfs {{\n{newline.join(lines)}\n}};
        reward = {reward};
        {sections}
    }}
    instance one {{
        domain = small;
        {f"init-state {{ {start} }};" if start else ""}
        max-nondef-actions = {limit}; horizon = 4; discount = 1.0;
    }}"""


def random_gates(seed):
    """A model of latches and gates, in which variables often die, and kill others."""
    rng = Random(seed)
    pick, flags = rng.choice, [f"v{index}" for index in range(rng.randint(4, 6))]

    def literal(among=(*flags, "a", "b", "(n == 1)", "(n > 0)")):
        return pick(["", "~"]) + pick(among)

    def probability():
        return pick([*["true"] * 4, "Bernoulli(0.5)", "coin", f"Bernoulli(0.2 + 0.5 * {pick(flags)})"])

    def next_value(flag, earlier):
        shapes = [
            f"{flag} | ({literal()} ^ {literal()} ^ {probability()})",
            f"{flag} ^ ~({literal()} ^ {literal()} ^ {probability()})",
            f"{literal()} ^ {literal()} ^ {probability()}",
            f"if ({literal()}) then {flag} else {literal()} ^ {probability()}",
            f"{flag} | {literal('ab')}",
            f"{literal('ab')} ^ {probability()}",
        ]
        return pick(shapes + [f"~{other}' ^ {literal()} ^ {probability()}" for other in earlier[-1:]])

    cpfs = {flag: next_value(flag, flags[:index]) for index, flag in enumerate(flags)}
    cpfs["n : int = 0"] = pick(
        [f"if ({literal()}) then mod[n + 1, 3] else n", f"min[2, n + ({literal()} ^ {probability()})]"]
    )
    prizes = [f"{rng.randint(1, 5)} * ({literal(flags)} ^ {literal()} ^ {literal()})" for _ in range(3)]
    rules = [
        f"termination {{ {literal(flags)} ^ n == 2; }};",
        f"action-preconditions {{ a => {literal()}; }};",
    ]
    return small_model(
        cpfs,
        " + ".join(prizes[: rng.randint(1, 3)])
        + pick(["", " - 0.5 * a", " - 0.5 * b * v1", " + (v0' ^ v2)"]),
        actions="a, b",
        interm="Bernoulli(0.4)",
        sections=pick(["", "", "", *rules]),
        start=" ".join(f"{flag};" for flag in flags if rng.random() < 0.3),
        limit=pick([1, 2]),
    )
