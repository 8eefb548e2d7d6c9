"""A small model that uses every kind of declaration, for tests to change one piece of."""

import pytest

from factored_abs.errors import InputError, Source
from factored_abs.files import read_source
from factored_abs.frontends.rddl.load import Overrides, load_sources

DOMAIN = """\
domain shop {
    types { shelf : object; size : {@small, @large}; };
    pvariables {
        PRICE(shelf) : { non-fluent, real, default = 1.5 };
        NEXT(shelf) : { non-fluent, shelf };
        STAFF : { non-fluent, int, default = 2 };
        full(shelf) : { state-fluent, bool, default = false };
        open : { state-fluent, bool, default = true };
        stock : { state-fluent, int, default = 0 };
        crate : { state-fluent, size, default = @small };
        busy : { derived-fluent, bool };
        sale : { interm-fluent, bool, level = 1 };
        bell : { observ-fluent, bool };
        fill(shelf) : { action-fluent, bool, default = false };
        order : { action-fluent, size, default = @small };
    };
    cpfs {
        full'(?s) = fill(?s) | full(NEXT(?s));
        open' = open;
        stock' = min[stock + 1, 3];
        crate' = order;
        bell = open';
        sale = busy ^ Bernoulli(0.5);
        busy = stock > STAFF;
    };
    reward = sale;
    action-preconditions { true; };
    state-invariants { stock >= 0; };
    termination { ~open; };
}
"""
NON_FLUENTS = """\
non-fluents corner {
    domain = shop;
    objects { shelf : {top, low}; };
    non-fluents { PRICE(top) = 2; NEXT(top) = low; NEXT(low) = top; };
}
"""
INSTANCE = """\
instance monday {
    domain = shop;
    non-fluents = corner;
    init-state { full(top); };
    max-nondef-actions = 1;
    horizon = 4;
    discount = 0.9;
}
"""
HIERARCHY = """\
hierarchy plan {
    domain = shop;
    task tend(?s : shelf) { subtasks = { fill(?s), noop }; terminates = full(?s); };
    task day { subtasks = { tend(*), tend(NEXT(top)) }; };
}
"""
SHOP = DOMAIN + NON_FLUENTS + INSTANCE + HIERARCHY


def changed(old, new, text=SHOP):
    assert old in text
    return text.replace(old, new, 1)


def with_reward(expression):
    return changed("reward = sale", f"reward = {expression}")


def read(*texts, **overrides):
    sources = [Source(f"file{number}.rddl", text) for number, text in enumerate(texts, start=1)]
    return load_sources(sources, Overrides(**overrides))


def errors(*texts, **overrides):
    with pytest.raises(InputError) as raised:
        read(*texts, **overrides)
    return [fault for fault in raised.value.diagnostics if fault.severity == "error"]


def load(paths):
    return load_sources([read_source(path) for path in paths])
