"""Random models with planted independent parts and exogenous rewards, or with a look-alike of them."""

import random
from dataclasses import dataclass

LOOK_ALIKES = ("quitting", "product", "limit", "parent", "precondition", "maximum")


@dataclass
class Planted:
    text: str
    parts: list[str]
    """The state variable of each planted part."""
    distractors: list[str]
    """The variables that were planted only to add to the reward."""
    starts: str | None


def planted(seed, look_alike=None):
    rng = random.Random(seed)

    def odds():
        return rng.choice([0.1, 0.25, 0.4, 0.7])

    def weight():
        return rng.choice([-3, -1.5, 1, 2, 0.7, 4])

    has_weather, ends = rng.random() < 0.4, rng.random() < 0.3
    count = 2 if has_weather or look_alike else rng.randint(1, 3)
    parts, distractors = [f"x{i}" for i in range(count)], [f"n{i}" for i in range(rng.randint(1, 4 - count))]
    cpfs = {"gust": f"Bernoulli({odds()})"}
    terms, preconditions, terminations = [str(weight())], [], []

    def draw():
        return "gust" if rng.random() < 0.25 else f"Bernoulli({odds()})"

    if has_weather:
        cpfs["w'"] = f"if ({draw()}) then ~w else w"
        terms += [f"{weight()} * w"] * rng.randint(0, 1)
        terminations += ["w"] * ends
    form = rng.randrange(3)
    for i, x in enumerate(parts):
        form = rng.choice([form, rng.randrange(3)])
        slip = f"Bernoulli({odds()} * (1 - 0.5 * w))" if has_weather and rng.random() < 0.7 else draw()
        cpfs[f"{x}'"] = [
            f"a{i} | ({x} ^ ~{slip})",
            f"if (a{i} ^ {slip}) then ~{x} else {x}",
            f"a{i} ^ {slip}",
        ][form]
        terms.append(
            rng.choice([f"{weight()} * {x} - {odds()} * a{i}", f"{weight()} * ({x}' - {odds()} * a{i})"])
        )
        preconditions += [f"a{i} => ~{x}"] * (rng.random() < 0.2)
    for i, n in enumerate(distractors):
        parent = rng.choice([n, *distractors[:i], *["w"] * has_weather])
        cpfs[f"{n}'"] = f"if ({draw()}) then ~{parent} else {n}"
        c, k, own = rng.choice([*parts, "a0"]), weight(), terms.pop()
        cpfs[f"pay{i}"] = f"{k} * {n} + {own}".replace("'", "")
        terms.append(
            rng.choice(
                [
                    f"pay{i}",
                    f"0.5 * pay{i} + {n}' * {parent}",
                    f"(pay{i} - 1) / 4",
                    f"{own} + (if ({c}) then {k} * {n} + 1 else {k} * {n} - 2)",
                    f"{own} + {c} * ({n} + 2) + ~{c} * ({n} - 1)",
                    f"{own} + {c} * ({n} + 2) + (1 - {c}) * ({n} - 1)",
                    f"{own} + (if ({n}) then {k} + {c} else {c})",
                    f"(if ({c}) then pay{i} else if (~a0) then pay{i} else pay{i} - 1)".replace("a0", c),
                ]
            )
        )
    limit = rng.choice(["pos-inf", count])
    match look_alike:
        case "quitting":
            terminations.append("x0")
        case "product":
            terms.append(f"{weight()} * {' * '.join([*distractors, *parts])}")
        case "limit":
            limit = 1
        case "parent":
            cpfs["x0'"] = f"(x1 | {' ^ '.join(distractors)}) ^ ({cpfs['x0' + chr(39)]})"
        case "precondition":
            preconditions.append(f"a0 + a1 + ({' ^ '.join(distractors)}) <= 1")
        case "maximum":
            terms = [f"max[{' + '.join(terms)}, {weight()}]"]
    states = [*parts, *distractors, *["w"] * has_weather]
    declared = [
        *(f"{name} : {{ state-fluent, bool, default = false }};" for name in states),
        *(f"a{i} : {{ action-fluent, bool, default = false }};" for i in range(count)),
        *(f"pay{i} : {{ interm-fluent, real }};" for i in range(len(distractors))),
        "gust : { interm-fluent, bool };",
    ]
    steps = rng.choice(["3; discount = 1.0", "4; discount = 0.9", "terminate-when (false); discount = 0.6"])
    text = f"""
    domain planted {{
        pvariables {{ {" ".join(declared)} }};
        cpfs {{ {" ".join(f"{name} = {value};" for name, value in cpfs.items())} }};
        reward = {" + ".join(terms)};
        action-preconditions {{ {" ".join(f"{rule};" for rule in preconditions)} }};
        termination {{ {" ".join(f"{rule};" for rule in terminations)} }};
    }}
    instance one {{ domain = planted; max-nondef-actions = {limit}; horizon = {steps}; }}
    """.replace("terminate-when (false)", "pos-inf")
    starts = rng.choice([None, None, "x0 | n0", f"(n0 => {parts[-1]}) ^ ~(x0 ^ {states[-1]})"])
    return Planted(text, parts, distractors, starts)
