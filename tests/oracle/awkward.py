"""Random models with what ``generator`` avoids: inexact numbers, faults, look-alike objects and size."""

from random import Random

from tests.oracle.generator import Draft

DECIMALS = ("0.1", "0.2", "0.3", "0.7", "1.1", "0.01", "(-0.1)", "(-0.3)")
PADDINGS = (9, 17, 26, 50, 70, 210, 520)
"""Just past the sizes at which the source changes its method: a long sum, many random terms, 2^24 states, a
bracketed run, many outcomes, many variables to reach, and many objects to count."""


def decimal_draft(seed):
    """Sums and products of decimal fractions are compared with a number that they round to or past."""
    draft = Draft(seed, states=12, actions=4)
    rng, writer = draft.rng, draft.writer([*draft.states, *draft.actions], draws=seed % 2 == 0)

    def at_its_limit():
        weights = rng.choices(DECIMALS, k=rng.randint(3, 4))
        symbol = rng.choice("++*")
        exact = 1 if symbol == "*" else 0
        for weight in (float(text.strip("()")) for text in weights):
            exact = exact * weight if symbol == "*" else exact + weight
        forms = ("{0}", "({0} * ({1} | {2}))", "({0} * ({1} | always))", "(if ({1}) then {0} else 0.1)")
        parts = [rng.choice(forms).format(w, writer.condition(1), writer.test()) for w in weights]
        return f"({f' {symbol} '.join(parts)} {rng.choice(['<', '<=', '==', '>'])} {round(exact, 10):.10f})"

    draft.plant("always", cpf="always")
    draft.initial["always"] = "true"
    draft.plant("edge", cpf=at_its_limit())
    draft.reward += f" + 3 * edge + 2 * {at_its_limit()}"
    return draft


def extreme_draft(seed):
    """Very small and very large rewards, probabilities and integers."""
    draft = Draft(seed, states=12, actions=4)
    rng, writer = draft.rng, draft.writer([*draft.states, *draft.actions], draws=False)
    power = rng.choice([20, 49, 50, 53, 55, 64, 200])
    rare = rng.choice([f"pow[0.5, {power}]", f"{2.0**-power:.3e}"])
    draft.plant("lucky", cpf=f"{writer.test()} ^ Bernoulli({rare} * (1 + {writer.test()}))")
    big = f"({rng.choice([1000, 94906265, 100000001, 2**51])} + {writer.integer(0)})"
    digits = rng.choice([f"mod[{big} * {big}, 3]", f"{big} * {big} - ({big} - 1) * ({big} + 1)", "0", "0"])
    scale = rng.choice(["1e-200", "1e-15", "1", "1e15", "1e200"])
    draft.reward = f"{scale} * ({draft.reward} + pow[2, {power}] * lucky + ({digits}))"
    return draft


def faulty_draft(seed):
    """It has a draw whose probabilities are invalid in some steps, which a run may or may not meet."""
    draft = Draft(seed, states=12, actions=4)
    rng, readable = draft.rng, [*draft.states, *draft.actions]
    test = draft.writer(readable, 2, draws=False).condition
    draw = rng.choice(
        [
            "Bernoulli(1.5)",
            f"Bernoulli(0.6 + 0.6 * {test(1)})",
            f"Bernoulli(0.25 - 0.5 * {draft.writer(readable, 2).condition(1)})",
            f"Bernoulli({test(0)} / ({test(0)} + {test(0)}))",
            f"(Discrete(colour, @red : 0.3 + 0.7 * {test(1)}) == @red)",
        ]
    )
    draft.plant("bad", cpf=f"if ({draft.writer(readable, 2).condition(1)}) then {draw} else bad")
    draft.reward += rng.choice(["", "", " + bad"])
    return draft


def padded_model(draft, size):
    """The draft's text with ``size`` more variables, draws and actions, which leave its value as it is.

    Each ``pad`` is true after an odd number of steps.
    """
    total = "[sum_{?p : filler} %s]"
    draft.declarations += [
        "pad(filler) : { state-fluent, bool, default = false }",
        "waste(filler) : { action-fluent, bool, default = false }",
    ]
    draft.cpfs.append("pad'(?p) = ~pad(?p)")
    draft.preconditions.append(f"{total % 'waste(?p)'} <= 1")
    draft.reward = (
        f"if ({total % 'Bernoulli(0.5)'} < 0) then 0 else ({draft.reward}) - {total % 'waste(?p)'}"
        f" + ({total % 'pad(?p)'} - {size} * [forall_{{?p : filler}} pad(?p)])"
        f" + ({total % 'Bernoulli(0.5)'} - {size / 2})"
    )
    fillers = ", ".join(f"p{number}" for number in range(size))
    text = draft.text().replace("thing : object;", "thing : object; filler : object;")
    return text.replace("thing : {one, two};", f"thing : {{one, two}}; filler : {{{fillers}}};")


def fleet_model(seed):
    """Objects that are alike but for one thing: a counter's range, or a name that another type shares."""
    rng = Random(seed)
    choose = rng.choice
    mark = choose(["", "@"])
    names = [f"{mark}n{number}" for number in range(choose([2, 2, 3]))]
    others = rng.sample(names, 2)
    types = {"unit": names, "site": others}
    declared = "".join(
        f"{name} : {'{' + ', '.join(values) + '}' if mark else 'object'}; " for name, values in types.items()
    )
    objects = "" if mark else "".join(f"{name} : {{{', '.join(v)}}}; " for name, v in types.items())
    facts = {f"GAIN({choose(others)}) = 10": 0.7, f"CAP({choose(names)}) = {choose([0, 2])}": 0.15}
    starts = {
        f"wear({choose(names)}) = 5": 0.6,
        f"up({choose(names)})": 0.15,
        f"open({choose(others)})": 0.15,
    }

    def some(name, lines):
        chosen = [line for line, probability in lines.items() if rng.random() < probability]
        return f"{name} {{ {'; '.join(chosen)}; }};" if chosen else ""

    works = choose(["fix(?u)", "(fix(?u) ^ Bernoulli(0.7))", "(fix(?u) ^ wear(?u) < 5)"])
    drifts = "(if (wear(?u) >= 5) then 5 else 0) + Bernoulli(0.5)"
    wear = choose(["wear(?u)", drifts, drifts, "min[CAP(?u), wear(?u) + fix(?u)]"])
    pay = choose(["up(?u)", "up(?u)", "up(?u) * (1 + wear(?u))", *["up(?u) * (1 + 9 * (wear(?u) >= 5))"] * 2])
    return f"""domain fleet {{
  types {{ {declared}}};
  pvariables {{
    GAIN(site) : {{ non-fluent, int, default = 1 }};
    CAP(unit) : {{ non-fluent, int, default = 1 }};
    up(unit) : {{ state-fluent, bool, default = false }};
    wear(unit) : {{ state-fluent, int, default = 0 }};
    open(site) : {{ state-fluent, bool, default = false }};
    fix(unit) : {{ action-fluent, bool, default = false }};
    visit(site) : {{ action-fluent, bool, default = false }};
  }};
  cpfs {{
    up'(?u) = {works} | up(?u){choose(["", " ^ Bernoulli(0.9)"])};
    wear'(?u) = {wear};
    open'(?s) = open(?s) | visit(?s){choose(["", " ^ exists_{?u : unit} up(?u)"])};
  }};
  reward = [sum_{{?u : unit}} {pay}] + [sum_{{?s : site}} GAIN(?s) * open(?s)];
}}
non-fluents facts {{ domain = fleet; {objects and f"objects {{ {objects}}};"} {some("non-fluents", facts)} }}
instance drawn {{
  domain = fleet; non-fluents = facts; {some("init-state", starts)}
  max-nondef-actions = 1; horizon = {choose([3, 4])}; discount = 1.0;
}}
"""
