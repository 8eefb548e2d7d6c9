"""Small goal-directed models, in as many encodings as possible. None has a hierarchy."""

from random import Random


def model(
    *,
    states,
    actions,
    cpfs,
    reward,
    types="",
    others="",
    rules="",
    objects="",
    facts="",
    start="",
    discount=1.0,
):
    declarations = [f"{name} : {{ state-fluent, {rest} }};" for name, rest in states.items()]
    declarations += [f"{name} : {{ action-fluent, bool, default = false }};" for name in actions.split()]
    return f"""
domain job {{
    types {{ {types} }};
    pvariables {{ {others} {" ".join(declarations)} }};
    cpfs {{ {cpfs} }};
    reward = {reward};
    {rules}
}}
instance one {{
    domain = job; objects {{ {objects} }}; non-fluents {{ {facts} }}; init-state {{ {start} }};
    max-nondef-actions = 1; horizon = 200; discount = {discount};
}}
"""


FALSE, ZERO = "bool, default = false", "int, default = 0"
COMPASS = "north south east west"


def names(prefix, count):
    return "{" + ", ".join(f"{prefix}{number}" for number in range(count)) + "}"


def grid(size, works="true"):
    """Integer coordinates on an open square."""
    return f"""
        x' = if ({works}) then max[0, min[{size - 1}, x + east - west]] else x;
        y' = if ({works}) then max[0, min[{size - 1}, y + south - north]] else y;"""


def inside(size, more=""):
    return f"state-invariants {{ x >= 0; x < {size}; y >= 0; y < {size}; {more} }};"


def at(x, y):
    return f"(x == {x} ^ y == {y})"


def key_and_door():
    """A door in a wall closes a cycle in the DBN. The goal is a cell."""
    return model(
        states={"x": ZERO, "y": ZERO, "key": FALSE, "open": FALSE},
        actions=f"{COMPASS} take unlock",
        cpfs=f"""
            x' = if (east ^ x < 7 ^ (x ~= 3 | y == 2 ^ open)) then x + 1
                else if (west ^ x > 0 ^ (x ~= 4 | y == 2 ^ open)) then x - 1 else x;
            y' = max[0, min[7, y + south - north]];
            key' = key | take ^ {at(0, 7)};
            open' = open | unlock ^ key ^ {at(3, 2)};""",
        reward="-1",
        rules=f"{inside(8)} termination {{ {at(7, 7)}; }};",
    )


def crafting():
    """Counters that are gathered and used up."""
    return model(
        states={"x": ZERO, "y": ZERO, "wood": ZERO, "iron": ZERO, "plank": FALSE, "axe": FALSE},
        actions=f"{COMPASS} chop mine saw forge",
        others="saws : { interm-fluent, bool }; forges : { interm-fluent, bool };",
        cpfs=f"""{grid(6)}
            saws = saw ^ wood >= 2 ^ ~plank ^ {at(3, 3)};
            forges = forge ^ plank ^ iron >= 1 ^ {at(5, 0)};
            wood' = if (saws) then wood - 2 else min[3, wood + (chop ^ ({at(0, 5)} | {at(4, 1)}))];
            iron' = if (forges) then iron - 1 else min[2, iron + (mine ^ {at(5, 5)})];
            plank' = saws | plank ^ ~forges;
            axe' = axe | forges;""",
        reward="-1",
        rules=f"{inside(6, 'wood >= 0; wood <= 3; iron >= 0; iron <= 2;')} termination {{ axe; }};",
    )


def one_hot_errands(size=4):
    """One boolean for each cell with no invariant, moves that fail, and a goal that absorbs."""
    steps = " ".join(f"RIGHT(x{n}, x{n + 1}); DOWN(y{n}, y{n + 1});" for n in range(size - 1))
    last = size - 1
    return model(
        types="col : object; row : object; item : object;",
        states={"at(col, row)": FALSE, "got(item)": FALSE},
        actions=f"{COMPASS} collect(item)",
        others="""RIGHT(col, col) : { non-fluent, bool, default = false };
            DOWN(row, row) : { non-fluent, bool, default = false };
            LIES(item, col, row) : { non-fluent, bool, default = false };
            to(col, row) : { interm-fluent, bool }; moves : { interm-fluent, bool };""",
        cpfs="""
            to(?x, ?y) = [exists_{?u : col} at(?u, ?y) ^ (east ^ RIGHT(?u, ?x) | west ^ RIGHT(?x, ?u))]
                | [exists_{?v : row} at(?x, ?v) ^ (south ^ DOWN(?v, ?y) | north ^ DOWN(?y, ?v))];
            moves = [exists_{?x : col, ?y : row} to(?x, ?y)] ^ Bernoulli(0.8);
            at'(?x, ?y) = if (moves) then to(?x, ?y) else at(?x, ?y);
            got'(?i) = got(?i)
                | collect(?i) ^ [exists_{?x : col, ?y : row} at(?x, ?y) ^ LIES(?i, ?x, ?y)];""",
        reward="if (forall_{?i : item} got(?i)) then 0 else -1",
        objects=f"col : {names('x', size)}; row : {names('y', size)}; item : {names('i', 4)};",
        facts=f"""{steps} LIES(i0, x0, y{last}); LIES(i1, x{last}, y0);
            LIES(i2, x{last}, y{last}); LIES(i3, x1, y2);""",
        start="at(x0, y0);",
    )


def discounted_treasure():
    """No step costs anything, and keys are picked up by walking over them."""
    return model(
        states={"x": ZERO, "y": ZERO, "red": FALSE, "blue": FALSE, "green": FALSE, "rich": FALSE},
        actions=f"{COMPASS} dig",
        others="works : { interm-fluent, bool };",
        cpfs=f"""works = Bernoulli(0.9); {grid(7, "works")}
            red' = red | x' == 6 ^ y' == 0; blue' = blue | x' == 0 ^ y' == 6;
            green' = green | x' == 6 ^ y' == 6;
            rich' = rich | dig ^ red ^ blue ^ green ^ {at(3, 3)};""",
        reward="10 * (rich' ^ ~rich)",
        rules=f"{inside(7)} termination {{ rich; }};",
        discount=0.95,
    )


def office_coffee():
    """Rooms as one variable, preconditions on all actions, and weather."""
    doors = " ".join(f"DOOR(r{n}, r{n + 1});" for n in range(9)) + " DOOR(r2, r7);"
    return model(
        types="room : object;",
        states={
            "robot": "room",
            "coffee": FALSE,
            "mail": FALSE,
            "served": FALSE,
            "posted": FALSE,
            "rain": FALSE,
        },
        actions="walk(room) brew fetch serve post",
        others="DOOR(room, room) : { non-fluent, bool, default = false };",
        cpfs="""
            robot' = if (exists_{?r : room} walk(?r)) then [argmax_{?r : room} walk(?r)] else robot;
            coffee' = brew ^ Bernoulli(0.7) | coffee ^ ~serve;  mail' = fetch | mail ^ ~post;
            served' = served | serve;  posted' = posted | post;  rain' = Bernoulli(0.3);""",
        reward="-1 + 5 * (serve ^ ~served) + 5 * (post ^ ~posted)",
        rules="""action-preconditions {
                forall_{?r : room} [walk(?r) => DOOR(robot, ?r) | DOOR(?r, robot)];
                brew => robot == r9;  fetch => robot == r4;
                serve => coffee ^ robot == r0;  post => mail ^ robot == r6; };
            termination { served ^ posted; };""",
        objects=f"room : {names('r', 10)};",
        facts=doors,
        start="robot = r1;",
    )


def assembly_lines():
    """Independent machines, each with a carriage of its own to move."""
    return model(
        types="line : object;",
        states={"spot(line)": ZERO, "loaded(line)": FALSE, "made(line)": FALSE},
        actions="ahead(line) back(line) load(line) press(line)",
        cpfs="""
            spot'(?l) = max[0, min[4, spot(?l) + ahead(?l) - back(?l)]];
            loaded'(?l) = loaded(?l) | load(?l) ^ spot(?l) == 4;
            made'(?l) = made(?l) | press(?l) ^ loaded(?l) ^ spot(?l) == 1 ^ Bernoulli(0.6);""",
        reward="-1",
        rules="""state-invariants { forall_{?l : line} [spot(?l) >= 0 ^ spot(?l) <= 4]; };
            termination { forall_{?l : line} made(?l); };""",
        objects=f"line : {names('l', 3)};",
    )


def parcels():
    """One-hot places for a van and its parcels, and a move for each pair of towns."""
    roads = " ".join(f"ROAD(t{n}, t{(n + 1) % 7}); ROAD(t{(n + 1) % 7}, t{n});" for n in range(7))
    return model(
        types="town : object; parcel : object;",
        states={
            "van(town)": FALSE,
            "waiting(parcel)": "bool, default = true",
            "aboard(parcel)": FALSE,
            "done(parcel)": FALSE,
        },
        actions="drive(town,town) load(parcel) unload(parcel)",
        others="""ROAD(town, town) : { non-fluent, bool, default = false };
            FROM(parcel) : { non-fluent, town }; TO(parcel) : { non-fluent, town };
            drives(town, town) : { interm-fluent, bool };""",
        cpfs="""
            drives(?a, ?b) = drive(?a, ?b) ^ van(?a) ^ ROAD(?a, ?b);
            van'(?t) = [exists_{?a : town} drives(?a, ?t)] | van(?t) ^ ~[exists_{?b : town} drives(?t, ?b)];
            waiting'(?p) = waiting(?p) ^ ~(load(?p) ^ van(FROM(?p)));
            aboard'(?p) = waiting(?p) ^ load(?p) ^ van(FROM(?p)) | aboard(?p) ^ ~(unload(?p) ^ van(TO(?p)));
            done'(?p) = done(?p) | aboard(?p) ^ unload(?p) ^ van(TO(?p));""",
        reward="-1",
        rules="termination { forall_{?p : parcel} done(?p); };",
        objects=f"town : {names('t', 7)}; parcel : {names('p', 3)};",
        facts=f"{roads} FROM(p0) = t1; TO(p0) = t4; FROM(p1) = t5; TO(p1) = t2; FROM(p2) = t4; TO(p2) = t6;",
        start="van(t0);",
    )


def lava_switches():
    """Moves that veer, a cell that kills, switches that toggle, and a goal that absorbs under a discount."""
    return model(
        states={"x": ZERO, "y": ZERO, "a": FALSE, "b": FALSE, "c": FALSE, "won": FALSE},
        actions=f"{COMPASS} flip leave",
        others="veers : { interm-fluent, bool };",
        cpfs=f"""veers = Bernoulli(0.1);
            x' = max[0, min[5, x + (if (veers) then south - north else east - west)]];
            y' = max[0, min[5, y + (if (veers) then east - west else south - north)]];
            a' = if (flip ^ {at(5, 0)}) then ~a else a;  b' = if (flip ^ {at(0, 5)}) then ~b else b;
            c' = if (flip ^ {at(5, 5)}) then ~c else c;
            won' = won | leave ^ a ^ b ^ c ^ {at(0, 0)};""",
        reward="if (won) then 0 else if (won') then 50 else if (x' == 3 ^ y' == 2) then -50 else -1",
        rules=f"{inside(6)} termination {{ {at(3, 2)}; }};",
        discount=0.99,
    )


def two_keys():
    """A corridor with two locked doors; each key is used up, and one action takes or unlocks."""
    return model(
        types="hand : {@empty, @brass, @steel};",
        states={
            "x": "int, default = 6",
            "holds": "hand, default = @empty",
            "first": FALSE,
            "second": FALSE,
            "gold": FALSE,
        },
        actions="left right use",
        cpfs="""
            x' = if (right ^ x < 29 ^ (x ~= 10 | first) ^ (x ~= 20 | second)) then x + 1
                else if (left ^ x > 0) then x - 1 else x;
            holds' = if (~use) then holds else if (x == 0) then @brass else if (x == 15) then @steel
                else if (x == 10 ^ holds == @brass | x == 20 ^ holds == @steel) then @empty else holds;
            first' = first | use ^ x == 10 ^ holds == @brass;
            second' = second | use ^ x == 20 ^ holds == @steel;
            gold' = gold | use ^ x == 29;""",
        reward="-1",
        rules="state-invariants { x >= 0; x <= 29; }; termination { gold; };",
    )


def random_quest(seed):
    """Deeds at random places, each needing some earlier ones, under a random choice of encodings."""
    rng = Random(seed)
    size, deeds = rng.randint(3, 5), [f"d{number}" for number in range(rng.randint(2, 4))]
    cpfs = [f"works = Bernoulli({rng.choice([1, 0.8])});", grid(size, "works")]
    for number, deed in enumerate(deeds):
        places = " | ".join(
            at(rng.randrange(size), rng.randrange(size)) for _ in range(rng.choice([1, 1, 2]))
        )
        needs = [earlier for earlier in deeds[:number] if rng.random() < 0.5]
        act = rng.choice([f"act{number}", f"act{number}", f"act{number} ^ Bernoulli(0.5)", "act0"])
        cpfs.append(f"{deed}' = {deed} | {' ^ '.join([act, f'({places})', *needs])};")
    goal = " ^ ".join([deeds[-1], *(deed for deed in deeds[:-1] if rng.random() < 0.6)])
    ending, reward = rng.choice(
        [
            (f"termination {{ {goal}; }};", "-1"),
            (f"termination {{ {goal} ^ {at(0, 0)}; }};", "-1"),
            ("", f"if ({goal}) then 0 else -1"),
            (f"termination {{ {goal}; }};", f"10 * ({deeds[-1]}' ^ ~{deeds[-1]})"),
        ]
    )
    return model(
        states={"x": ZERO, "y": ZERO} | dict.fromkeys(deeds, FALSE),
        actions=" ".join([COMPASS, *(f"act{number}" for number in range(len(deeds)))]),
        others="works : { interm-fluent, bool };",
        cpfs="\n".join(cpfs),
        reward=reward,
        rules=f"{inside(size)} {ending}",
        discount=rng.choice([1.0, 1.0, 0.9]),
    )


def courier(actions="bool"):
    """Two errands that pay each time they are run. The moves are bools, an enum, an int or joint actions."""
    ways = ("east", "west", "north", "south")
    declared = {
        "valued": "step : { action-fluent, way, default = @stay };",
        "int": "step : { action-fluent, int, default = 0 };",
    }.get(actions, " ".join(f"{way} : {{ action-fluent, bool, default = false }};" for way in ways))
    spelled = {"valued": "(step == @{0})", "int": "(step == {1})"}.get(actions, "{0}")
    east, west, north, south = (spelled.format(way, number) for number, way in enumerate(ways, 1))
    rule = {
        "int": "step >= 0; step <= 4;",
        "joint": "push == east + west + north + south; push + load + drop <= 1;",
    }.get(actions, "true;")
    return f"""domain courier {{
        types {{ way : {{@stay, @east, @west, @north, @south}}; cargo : {{@none, @a, @b, @c, @d}}; }};
        pvariables {{
            x : {{ state-fluent, int, default = 0 }};
            y : {{ state-fluent, int, default = 0 }};
            held : {{ state-fluent, cargo, default = @none }};
            {declared}
            {"push : { action-fluent, bool, default = false };" * (actions == "joint")}
            load : {{ action-fluent, bool, default = false }};
            drop : {{ action-fluent, bool, default = false }};
        }};
        cpfs {{
            x' = max[0, min[4, x + {east} - {west}]];
            y' = max[0, min[4, y + {north} - {south}]];
            held' = if (load ^ held == @none ^ x == 0 ^ y == 0)
                then Discrete(cargo, @none : 0, @a : 0.25, @b : 0.25, @c : 0.25, @d : 0.25)
                else if (drop ^ x == 4 ^ y == 3) then @none else held;
        }};
        reward = -0.125 + (drop ^ x == 4 ^ y == 3) * ((held == @a) * 4 + (held == @b) * 5 + (held == @c) * 6
            + (held == @d) * 7);
        action-preconditions {{ {rule} }};
    }}
    instance one {{ domain = courier; max-nondef-actions = {1 + (actions == "joint")}; horizon = 41;
        discount = 1.0; }}
    """


def woodcutter():
    """Wood and ore are counted as they are won, each at its own place."""
    actions = ("east", "west", "north", "south", "chop", "dig")
    return f"""domain woodcutter {{
        pvariables {{
            {" ".join(f"{v} : {{ state-fluent, int, default = 0 }};" for v in ("x", "y", "wood", "ore"))}
            {" ".join(f"{a} : {{ action-fluent, bool, default = false }};" for a in actions)}
        }};
        cpfs {{
            x' = max[0, min[5, x + east - west]];
            y' = max[0, min[5, y + north - south]];
            wood' = min[3, wood + (chop ^ x == 1 ^ y == 4)];
            ore' = min[3, ore + (dig ^ x == 4 ^ y == 2)];
        }};
        reward = -1;
        termination {{ wood == 3 ^ ore == 3; }};
    }}
    instance one {{ domain = woodcutter; max-nondef-actions = 1; horizon = 100; discount = 1.0; }}
    """
