"""Short models for tests, and one ground step found by trying every outcome of every draw."""

from collections import Counter

from factored_abs.model import build
from factored_abs.model.expr import BOOL, Op, walk
from tests.oracle.brute import Assignment

KINDS = {"state": "state-fluent", "action": "action-fluent", "fact": "non-fluent"}
DEFAULTS = {"bool": "false", "int": "0", "real": "0.0"}


def domain_text(fluents, cpfs, reward="0", types="", rules=""):
    """Fluents are given as in ``state bool wet; fact real SLIP(road) 0.5; interm bool slip``."""
    lines = []
    for kind, range, head, *default in map(str.split, fluents.split(";")):
        value = f", default = {default[0] if default else DEFAULTS[range]}" if kind in KINDS else ""
        lines.append(f"{head} : {{ {KINDS.get(kind, f'{kind}-fluent')}, {range}{value} }};")
    declared = f"types {{ {types} }};" if types else ""
    return f"""domain d {{ {declared} pvariables {{ {" ".join(lines)} }};
        cpfs {{ {cpfs} }};
        reward = {reward};
        {rules} }}"""


def model_text(fluents, cpfs, reward="0", types="", rules="", objects="", facts="", init="", horizon=4):
    def section(name, body):
        return f"{name} {{ {body} }};" if body else ""

    return f"""{domain_text(fluents, cpfs, reward, types, rules)}
        non-fluents n {{ domain = d; {section("objects", objects)} {section("non-fluents", facts)} }}
        instance i {{ domain = d; non-fluents = n; {section("init-state", init)}
            horizon = {horizon}; discount = 1.0; }}
        """


def objects(type, count):
    return f"{type} : {{{', '.join(f'{type[0]}{number}' for number in range(count))}}};"


def numbers(variables, values):
    return {v: v.type.labels.index(values[v.name]) if v.type.labels else values[v.name] for v in variables}


def outcomes(nodes):
    """The probability of each tuple of values of expressions that read no variable."""
    draw = next((node for node in walk(nodes) if node.op in (Op.BERNOULLI, Op.DISCRETE)), None)
    if draw is None:
        return Counter({tuple(node.tag for node in nodes): 1.0})
    weights = [arg.tag for arg in draw.args]
    joint = Counter()
    for value, weight in enumerate([1 - weights[0], *weights] if draw.type is BOOL else weights):
        if weight:
            drawn = build.Substitution({draw: build.constant(value, draw.type)})
            for values, probability in outcomes([drawn(node) for node in nodes]).items():
                joint[values] += weight * probability
    return joint


def ground_step(model, state, action):
    """The probability of each next state, and the expected reward, in the oracle's terms."""
    given = build.Substitution.of_values(numbers((*model.variables, *model.actions), state | action))
    joint = outcomes([given(node) for node in (*model.transitions.values(), model.reward)])
    successors = Counter()
    for (*values, _), probability in joint.items():
        after = {v.name: v.type.decode(x) for v, x in zip(model.variables, values, strict=True)}
        successors[Assignment(after)] += probability
    return dict(successors), sum(values[-1] * probability for values, probability in joint.items())
