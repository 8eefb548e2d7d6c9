"""Random models in which some variables matter little."""

from random import Random


def weak_model(seed):
    """A core of two variables, which three others shift a little in random ways."""
    rng = Random(seed)

    def shifted(base):
        terms = (
            f"{rng.choice([-1, 1]) * rng.choice([0.002, 0.02, 0.06])} * {w}" for w in rng.sample("uvw", 2)
        )
        return f"{base} + {' + '.join(terms)}"

    def draw():
        base = rng.choice([0.2, 0.5, 0.8])
        branching = f"(if ({rng.choice('uvw')}) then Bernoulli({base}) else Bernoulli({base + 0.01}))"
        return rng.choice([f"Bernoulli({shifted(base)})", branching, "shared", "Bernoulli(0.01 * u)"])

    return f"""
    domain weak {{
        pvariables {{
            {" ".join(f"{name} : {{ state-fluent, bool, default = false }};" for name in "xyuvw")}
            shared : {{ interm-fluent, bool }};
            a : {{ action-fluent, bool, default = false }};
            b : {{ action-fluent, bool, default = false }};
        }};
        cpfs {{
            shared = Bernoulli({shifted(0.5)});
            x' = if (a) then {draw()} else x ^ {draw()};
            y' = if (b ^ x) then {draw()} else y ^ ~{draw()};
            u' = Bernoulli({rng.choice(["0.5", "0.2 + 0.6 * x"])});
            v' = Bernoulli(0.1 + 0.8 * u);
            w' = if (Bernoulli(0.3)) then ~w else w;
        }};
        reward = y + {rng.choice([0, 0.3])} * x' - a * ({shifted(0.1)}) - 0.1 * b + {rng.choice([0, 2])} * w;
        {rng.choice(["", "action-preconditions { b => x; };", "termination { x ^ y; };"])}
    }}
    non-fluents none {{ domain = weak; }}
    instance one {{
        domain = weak; non-fluents = none; max-nondef-actions = 1;
        {rng.choice(["horizon = 6; discount = 1.0;", "horizon = 4; discount = 0.9;"])}
    }}"""
