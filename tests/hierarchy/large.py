"""Models with hierarchies whose flat state spaces are far too large to list, as RDDL text."""


def workshops(shops=8, jobs=8, *, discount=1.0, waiting_cost=0.0):
    """Each job is tried until it succeeds; each finished job of a shop makes its others easier."""
    shop_names = [f"w{shop}" for shop in range(shops)]
    job_names = [f"j{job}" for job in range(jobs)]
    probabilities = " ".join(
        f"CHANCE(w{shop}, j{job}) = {job_probability(shop, job)};"
        for shop in range(shops)
        for job in range(jobs)
    )
    return f"""
domain workshops {{
    types {{ shop : object; job : object; }};
    pvariables {{
        CHANCE(shop, job) : {{ non-fluent, real, default = 0.5 }};
        done(shop, job) : {{ state-fluent, bool, default = false }};
        work(shop, job) : {{ action-fluent, bool, default = false }};
    }};
    cpfs {{
        done'(?w, ?j) = done(?w, ?j) | (work(?w, ?j)
            ^ Bernoulli(CHANCE(?w, ?j) + {0.2 / jobs:.6f} * (sum_{{?k : job}} done(?w, ?k))));
    }};
    reward = -1 - {waiting_cost} * (sum_{{?w : shop, ?j : job}} ~done(?w, ?j));
    termination {{ forall_{{?w : shop, ?j : job}} done(?w, ?j); }};
}}
non-fluents plant {{
    domain = workshops;
    objects {{ shop : {{{", ".join(shop_names)}}}; job : {{{", ".join(job_names)}}}; }};
    non-fluents {{ {probabilities} }};
}}
instance idle {{
    domain = workshops; non-fluents = plant;
    max-nondef-actions = 1; horizon = 1000; discount = {discount};
}}
hierarchy shop_by_shop {{
    domain = workshops;
    task root {{ subtasks = {{ finish(*) }}; }};
    task finish(?w : shop) {{
        subtasks = {{ work(?w, *) }};
        terminates = forall_{{?j : job}} done(?w, ?j);
    }};
}}
"""


def job_probability(shop, job):
    return round(0.3 + 0.05 * ((3 * shop + 5 * job) % 10), 2)


def big_taxi(size=100, noise=30, *, discount=1.0, stall=0.0, veer=0.0, many_starts=False):
    """Taxi on an open map with a stand in each corner, beside variables that flip at random.

    A move fails with probability ``stall``, and goes north in place of its own way with probability ``veer``.
    """
    last = size - 1
    neighbours = " ".join(
        f"ABOVE(y{i}) = y{max(i - 1, 0)}; BELOW(y{i}) = y{min(i + 1, last)}; "
        f"LEFT(x{i}) = x{max(i - 1, 0)}; RIGHT(x{i}) = x{min(i + 1, last)};"
        for i in range(size)
    )
    starts = "starts = (passenger ~= @aboard) ^ (passenger ~= destination);" if many_starts else ""

    def objects(prefix, count):
        return "{" + ", ".join(f"{prefix}{i}" for i in range(count)) + "}"

    return f"""
domain big_taxi {{
    types {{ ypos : object; xpos : object; lamp : object;
        place : {{@red, @green, @yellow, @blue, @aboard}}; }};
    pvariables {{
        ABOVE(ypos) : {{ non-fluent, ypos }};  BELOW(ypos) : {{ non-fluent, ypos }};
        LEFT(xpos) : {{ non-fluent, xpos }};   RIGHT(xpos) : {{ non-fluent, xpos }};
        STAND(place, ypos, xpos) : {{ non-fluent, bool, default = false }};
        taxi-y : {{ state-fluent, ypos }};     taxi-x : {{ state-fluent, xpos }};
        passenger : {{ state-fluent, place, default = @red }};
        destination : {{ state-fluent, place, default = @blue }};
        lit(lamp) : {{ state-fluent, bool, default = false }};
        stalls : {{ interm-fluent, bool }};     veers : {{ interm-fluent, bool }};
        can-pickup : {{ interm-fluent, bool }}; can-dropoff : {{ interm-fluent, bool }};
        north : {{ action-fluent, bool, default = false }};
        south : {{ action-fluent, bool, default = false }};
        east : {{ action-fluent, bool, default = false }};
        west : {{ action-fluent, bool, default = false }};
        pickup : {{ action-fluent, bool, default = false }};
        dropoff : {{ action-fluent, bool, default = false }};
    }};
    cpfs {{
        stalls = Bernoulli({stall});
        veers = (south | east | west) ^ Bernoulli({veer});
        can-pickup = STAND(passenger, taxi-y, taxi-x);
        can-dropoff = (passenger == @aboard) ^ STAND(destination, taxi-y, taxi-x);
        taxi-y' = if (~stalls ^ (north | veers)) then ABOVE(taxi-y)
            else if (~stalls ^ south) then BELOW(taxi-y) else taxi-y;
        taxi-x' = if (east ^ ~stalls ^ ~veers) then RIGHT(taxi-x)
            else if (west ^ ~stalls ^ ~veers) then LEFT(taxi-x) else taxi-x;
        passenger' = if (pickup ^ can-pickup) then @aboard
            else if (dropoff ^ can-dropoff) then destination else passenger;
        destination' = destination;
        lit'(?l) = Bernoulli(if (lit(?l)) then 0.7 else 0.2);
    }};
    reward = if (dropoff) then (if (can-dropoff) then 20 else -10)
        else if (pickup ^ ~can-pickup) then -10 else -1;
    action-preconditions {{ north + south + east + west + pickup + dropoff == 1; }};
    state-invariants {{ destination ~= @aboard; }};
    termination {{ passenger == destination; }};
}}
non-fluents open_map {{
    domain = big_taxi;
    objects {{ ypos : {objects("y", size)}; xpos : {objects("x", size)}; lamp : {objects("l", noise)}; }};
    non-fluents {{
        {neighbours}
        STAND(@red, y0, x0); STAND(@green, y0, x{last});
        STAND(@yellow, y{last}, x0); STAND(@blue, y{last}, x{last});
    }};
}}
instance from_the_middle {{
    domain = big_taxi; non-fluents = open_map;
    init-state {{ taxi-y = y{size // 2}; taxi-x = x{size // 2}; }};
    max-nondef-actions = 1; horizon = 1000; discount = {discount};
}}
hierarchy deliver {{
    domain = big_taxi;
    {starts}
    task root {{ subtasks = {{ get, put }}; }};
    task get {{ subtasks = {{ navigate(passenger), pickup }}; terminates = passenger == @aboard; }};
    task put {{ subtasks = {{ navigate(destination), dropoff }}; terminates = passenger ~= @aboard; }};
    task navigate(?target : place) {{
        subtasks = {{ north, south, east, west }};
        terminates = STAND(?target, taxi-y, taxi-x);
    }};
}}
"""
