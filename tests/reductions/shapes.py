"""RDDL text of large models of simple shapes. Most have a boolean for each place."""

import math

ROAD = "ROAD(place, place) : { non-fluent, bool, default = false };"
AT = "at(place) : { state-fluent, bool, default = false };"
GOAL = "GOAL(place) : { non-fluent, bool, default = false };"
GO = "go(place) : { action-fluent, bool, default = false };"
WAY = "way : {@w0, @w1, @w2};"
TAKE = "take(way) : { action-fluent, bool, default = false };"
EXIT = "EXIT(place, way, place) : { non-fluent, bool, default = false };"
ARRIVED = "exists_{?p : place} [at(?p) ^ GOAL(?p)]"


def text(size, pvariables, cpfs, facts, *, reward=ARRIVED, start="at(p0);", types="", sections=""):
    return f"""domain shape {{
        types {{ place : object; {types} }};
        pvariables {{ {GOAL} {pvariables} }};
        cpfs {{ {cpfs} }};
        reward = {reward};
        {sections}
    }}
    instance one {{
        domain = shape;
        objects {{ place : {{ {", ".join(f"p{i}" for i in range(size))} }}; }};
        non-fluents {{ GOAL(p{size // 2}); {" ".join(facts)} }};
        init-state {{ {start} }};
        max-nondef-actions = 1; horizon = 40; discount = 1.0;
    }}"""


def exits(size):
    return [(i, w, j % size) for i in range(size) for w, j in enumerate((i + 1, 2 * i + 3, 7 * i + 5))]


def roads(size):
    return [f"ROAD(p{i}, p{j});" for i, j in dict.fromkeys((i, j) for i, _, j in exits(size) if i != j)]


def cities(size):
    """An action for each city, which works if a road leads there."""
    cpfs = """at'(?p) = if (exists_{?q : place} [at(?q) ^ ROAD(?q, ?p) ^ go(?p)]) then true
        else at(?p) ^ ~exists_{?q : place} [ROAD(?p, ?q) ^ go(?q)];"""
    return text(size, ROAD + AT + GO, cpfs, roads(size))


def slippery(size):
    """One draw, in an intermediate fluent, decides whether the move works."""
    cpfs = """moves = Bernoulli(0.8) ^ exists_{?p : place, ?q : place} [ROAD(?p, ?q) ^ at(?p) ^ go(?q)];
        at'(?p) = if (moves) then go(?p) else at(?p);"""
    return text(size, ROAD + AT + GO + "moves : { interm-fluent, bool };", cpfs, roads(size))


def guarded(size):
    """A precondition keeps to the roads."""
    cpfs = "at'(?p) = go(?p) | (at(?p) ^ ~exists_{?q : place} go(?q));"
    rule = "forall_{?p : place} [go(?p) => exists_{?q : place} [ROAD(?q, ?p) ^ at(?q)]];"
    return text(size, ROAD + AT + GO, cpfs, roads(size), sections=f"action-preconditions {{ {rule} }};")


def limited(size):
    """A precondition, and not ``max-nondef-actions``, allows one action at a time."""
    rule = "action-preconditions { [sum_{?p : place} go(?p)] <= 1; }; reward ="
    return cities(size).replace("max-nondef-actions = 1;", "").replace("reward =", rule)


def named(size):
    """One action, whose value is the city to go to."""
    cpfs = """at'(?p) = if (exists_{?q : place} [at(?q) ^ ROAD(?q, ?p) ^ go == ?p]) then true
        else at(?p) ^ ~exists_{?q : place} [ROAD(?p, ?q) ^ go == ?q];"""
    return text(size, ROAD + AT + "go : { action-fluent, place, default = $p0 };", cpfs, roads(size))


def ways(size, edges=exits, noise="true"):
    """Three actions, one for each road out."""
    cpfs = f"""works = {noise};
        at'(?p) = if (works ^ exists_{{?w : way}} take(?w))
        then exists_{{?q : place, ?w : way}} [EXIT(?q, ?w, ?p) ^ at(?q) ^ take(?w)] else at(?p);"""
    facts = [f"EXIT(p{i}, @w{w}, p{j});" for i, w, j in edges(size)]
    return text(size, EXIT + AT + TAKE + "works : { interm-fluent, bool };", cpfs, facts, types=WAY)


def grid(size):
    """East, south or west on a square, with a shared draw."""
    side = math.isqrt(size)

    def edges(size):
        return [(i, w, (i + step) % size) for i in range(size) for w, step in enumerate((1, side, -1))]

    return ways(size, edges, "Bernoulli(0.8)")


def chain(size):
    """A shift register, in which a pulse moves towards the goal. Nothing is one-hot."""
    cpfs = "at'(?p) = (FIRST(?p) ^ push ^ ~used) | exists_{?q : place} [ROAD(?q, ?p) ^ at(?q)]; used' = true;"
    more = """FIRST(place) : { non-fluent, bool, default = false };
        used : { state-fluent, bool, default = false }; push : { action-fluent, bool, default = false };"""
    facts = ["FIRST(p0);", *(f"ROAD(p{i}, p{i + 1});" for i in range(size - 1))]
    return text(size, ROAD + AT + more, cpfs, facts, reward="sum_{?p : place} at(?p)", start="at(p5);")


def jobs(size):
    """Many objects, which are done in order."""
    cpfs = "at'(?p) = at(?p) | (work ^ exists_{?q : place} [ROAD(?q, ?p) ^ at(?q)]);"
    facts = [f"ROAD(p{i}, p{i + 1});" for i in range(size - 1)]
    work = "work : { action-fluent, bool, default = false };"
    return text(size, ROAD + AT + work, cpfs, facts, reward="[sum_{?p : place} at(?p)] - 3 * work")


SHAPES = {f.__name__: f for f in (cities, slippery, guarded, limited, named, ways, grid, chain, jobs)}
