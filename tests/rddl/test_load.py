"""Files, blocks, options, the forms that we read leniently, and the limits."""

import itertools
import math
import sys

import pytest

from factored_abs.errors import InputError, Source
from factored_abs.frontends.rddl import syntax
from factored_abs.frontends.rddl.load import expression, load_sources
from factored_abs.frontends.rddl.parsing.expressions import MAX_DEPTH
from factored_abs.frontends.rddl.problem import Problem
from tests.rddl.shop import (
    DOMAIN,
    HIERARCHY,
    INSTANCE,
    NON_FLUENTS,
    SHOP,
    changed,
    errors,
    load,
    read,
    with_reward,
)


def content(program):
    fluents = [(f.name, f.kind, f.parameters, f.range, f.default) for f in program.fluents.values()]
    numbers = program.max_actions, program.horizon, program.discount
    return program.types, fluents, program.facts, list(program.definitions), numbers


def test_the_program_holds_what_the_text_says():
    program = read(SHOP)
    assert program.types == {"shelf": ("top", "low"), "size": ("@small", "@large")}
    assert program.facts == {
        "PRICE": {("top",): 2.0},
        "NEXT": {("top",): "low", ("low",): "top"},
        "full": {("top",): True},
    }
    assert (program.max_actions, program.horizon, program.discount) == (1, 4, 0.9)
    order = list(program.definitions)
    assert order.index("busy") < order.index("sale")
    assert order.index("open") < order.index("bell")
    assert list(program.hierarchy.tasks) == ["day", "tend"]
    assert program.hierarchy.tasks["day"].subtasks[0].callees[0].arguments == (None,)
    assert program.warnings == ()


def test_blocks_come_in_any_order_and_any_split():
    for blocks in itertools.permutations([DOMAIN, NON_FLUENTS, INSTANCE, HIERARCHY]):
        assert content(read(*blocks)) == content(read(blocks[0] + blocks[1], blocks[2] + blocks[3]))
        assert content(read(*blocks)) == content(read(SHOP))


def test_blocks_are_matched_by_name():
    other_domain = "domain other { reward = 0; }"
    other_values = changed("corner", "mall", changed("= 2", "= 7", NON_FLUENTS))
    assert content(read(other_domain, other_values, SHOP)) == content(read(SHOP))


def test_a_domain_loads_alone_and_may_name_objects_to_come():
    program = read(changed("reward = sale", "reward = full(top)", DOMAIN), HIERARCHY)
    assert (program.instance, program.types["shelf"], program.horizon) == (None, (), None)


def test_a_fallback_yields_to_a_block_of_its_kind():
    fallbacks = [Source("shop.rddl", SHOP)]
    tuesday = changed("monday", "tuesday", INSTANCE)
    program = load_sources([Source("mine.rddl", tuesday)], fallbacks=fallbacks)
    assert (program.instance, program.facts) == ("tuesday", read(SHOP).facts)


@pytest.mark.parametrize(
    ("texts", "phrase"),
    [
        ([NON_FLUENTS, INSTANCE], "domain 'shop' was not given"),
        ([NON_FLUENTS], "no domain was given"),
        ([DOMAIN, INSTANCE], "non-fluents 'corner' was not given"),
        ([DOMAIN, changed("corner", "mall", NON_FLUENTS), INSTANCE], "non-fluents 'corner' was not given"),
        ([SHOP, DOMAIN], "already defined at file1.rddl:1:8"),
        ([SHOP, changed("monday", "tuesday", INSTANCE)], "2 instances: monday, tuesday"),
        ([SHOP, changed("plan", "other", HIERARCHY)], "give only one hierarchy"),
        ([SHOP, "// nothing\n"], "no RDDL here"),
    ],
)
def test_missing_and_rival_blocks_are_named(texts, phrase):
    (error,) = errors(*texts)
    assert phrase in error.message
    assert error.position is not None


@pytest.mark.parametrize(
    ("texts", "phrase"),
    [
        ([changed("domain = shop", "domain = store")], "asks for domain 'store'"),
        ([changed("non-fluents = corner", "non-fluents = mall")], "asks for non-fluents 'mall'"),
        ([DOMAIN, NON_FLUENTS], "is not used"),
    ],
)
def test_a_misnamed_or_unused_block_is_warned_of(texts, phrase):
    (warning,) = read(*texts).warnings
    assert phrase in warning.message


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("domain shop {", "domain shop { requirements = { concurrent, reward-deterministic };"),
        ("domain shop {", "domain shop { requirements { };"),
        ("{ true; };", "{ }"),
        ("0.9;\n}", "9e-1; };"),
        ("horizon = 4", "horizon = 4.0"),
        ("{@small, @large}", "{small, large,}"),
        ("default = @small", "default = small"),
        ("{top, low}", "{$top, @low}"),
        ("NEXT(top) = low", "NEXT( $top )=@low"),
        ("full(top);", "full(top) = true; full(top);"),
        ("PRICE(top) = 2", "PRICE(top) = + 2."),
        ("open' = open", "open'() = open()"),
        ("non-fluents = corner;", ""),
        ("non-fluents = corner;", "non-fluents = corner; objects { }; non-fluents { };"),
    ],
)
def test_other_spellings_mean_the_same(old, new):
    assert content(read(changed(old, new))) == content(read(SHOP))


def test_the_place_of_a_name_decides_its_type():
    text = changed("shelf : object;", "shelf : object; door : {@open, @small};")
    text = changed("STAFF :", "DOOR : { non-fluent, door, default = @small }; STAFF :", text)
    reward = read(changed("= sale", "= (@small == crate) + (DOOR == small) + (DOOR == open)", text)).reward
    labels = [(n.name, n.type) for n in syntax.subexpressions(reward) if isinstance(n, syntax.Label)]
    assert labels == [("@small", "size"), ("@small", "door"), ("@open", "door")]
    assert "could be of type" in errors(changed("= sale", "= @small == @small", text))[0].message


def test_an_empty_type_has_a_sum_but_no_maximum():
    text = changed(
        "low}; }", "low}; box : {}; }", changed("shelf : object;", "shelf : object; box : object;")
    )
    assert read(changed("= sale", "= sum_{?b : box} 1", text)).types["box"] == ()
    assert "type box is empty" in errors(changed("= sale", "= max_{?b : box} 1", text))[0].message


def test_options_replace_what_the_files_say():
    sets = ["PRICE(top)=-1e-05", "PRICE(low) = 3;", "STAFF=1", "STAFF=5"]
    program = read(SHOP, horizon=math.inf, discount=1, non_fluents=sets, starts="full(top) ^ ~busy")
    assert (program.horizon, program.discount) == (None, 1.0)
    assert program.facts["PRICE"] == {("top",): -1e-05, ("low",): 3.0}
    assert program.facts["STAFF"] == {(): 5}
    assert str(program.starts.position) == "<starts>:1:1"
    assert read(changed("horizon = 4", "horizon = pos-inf")).horizon is None


@pytest.mark.parametrize(
    ("option", "beginning"),
    [
        (
            {"non_fluents": ["STAF=1"]},
            "<non_fluents>:1:1: error: unknown non-fluent 'STAF'; did you mean 'STAFF'?",
        ),
        ({"non_fluents": ["STAFF=x"]}, "<non_fluents>:1:7: error: 'STAFF' is int"),
        ({"non_fluents": ["=1"]}, "<non_fluents>:1:1: error: expected NAME(objects)=VALUE"),
        ({"starts": "opne"}, "<starts>:1:1: error: unknown name 'opne'"),
        ({"starts": ""}, "<starts>:1:1: error: expected an expression"),
        ({"starts": "fill(top)"}, "<starts>:1:1: error: a start condition cannot read"),
        ({"horizon": 0}, "error: the horizon must be"),
        ({"discount": math.nan}, "error: the discount must be"),
    ],
)
def test_a_fault_in_an_option(option, beginning):
    (error,) = errors(SHOP, **option)
    assert str(error).startswith(beginning)


def test_an_expression_over_the_state_is_checked():
    assert expression(read(SHOP), Source("--keep", "(low)")).type == "shelf"
    with pytest.raises(InputError, match="--keep cannot read the interm-fluent"):
        expression(read(SHOP), Source("--keep", "sale"))


SAVED_AS = {
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "cr": lambda text: text.replace("\n", "\r").encode(),
    "bom": lambda text: text.encode("utf-8-sig"),
    "joined boms": lambda text: text.replace("instance monday", "\ufeffinstance monday").encode("utf-8-sig"),
    "tabs": lambda text: text.replace(" ", "\t").encode(),
    "no last newline": lambda text: text.encode() + b"// end",
    "stray bytes": lambda text: text.encode().replace(b";\n", b"; // \x85\xff\x00\x0c\xe2\x80\xa8 x;\n"),
}


@pytest.mark.parametrize("save", SAVED_AS.values(), ids=SAVED_AS)
def test_how_a_file_was_saved_changes_nothing(tmp_path, save):
    path = tmp_path / "shop.rddl"
    path.write_bytes(save(SHOP))
    assert content(load([path])) == content(read(SHOP))
    path.write_bytes(save(with_reward("stok")))
    with pytest.raises(InputError, match=r"shop\.rddl:26:14: error"):
        load([path])


@pytest.mark.parametrize(
    ("saved", "phrase"),
    [
        *((SHOP.encode(encoding), "UTF-16") for encoding in ("utf-16", "utf-16-le", "utf-16-be", "utf-32")),
        (changed("open' =", "open\u2019 =").encode(), "19:13: error: .*right single quotation mark"),
        (changed("open' =", "open\u2019 =").encode("cp1252"), "19:13: error: .*curly quote"),
        (changed("= sale", "=\u00a0sale").encode(), "no-break space"),
        (with_reward("1 \u2212 stock").encode(), "minus sign"),
        (changed("{top,", "{t\u00f6p,").encode(), "diaeresis"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_foreign_character_is_named(tmp_path, saved, phrase):
    (tmp_path / "shop.rddl").write_bytes(saved)
    with pytest.raises(InputError, match=phrase):
        load([tmp_path / "shop.rddl"])


def test_files_that_cannot_serve_are_named(tmp_path, monkeypatch):
    path = tmp_path / "shop.rddl"
    path.write_text(SHOP)
    for paths, phrase in [
        ([tmp_path / "no"], "no such file"),
        ([tmp_path], "directory"),
        ([path] * 2, "twice"),
    ]:
        with pytest.raises(InputError, match=phrase):
            load(paths)
    monkeypatch.setattr("factored_abs.files.MAX_CHARACTERS", 100)
    with pytest.raises(InputError, match="larger than the limit"):
        load([path])


NESTINGS = {
    "brackets": lambda depth: "(" * depth + "stock" + ")" * depth,
    "signs": lambda depth: "-" * depth + "stock",
    "calls": lambda depth: "max[1, " * depth + "stock" + "]" * depth,
    "arguments": lambda depth: "PRICE(" + "NEXT(" * (depth - 1) + "top" + ")" * depth,
    "ifs": lambda depth: "if open then " * depth + "1" + " else 0" * depth,
    "switches": lambda depth: "switch (crate) { default : 0, case @small : " * depth + "1" + "}" * depth,
    "operators": lambda depth: "[open | busy ^ 1 < 1 + 2 * " * (depth // 5) + "1" + "]" * (depth // 5),
    "sums": lambda depth: "".join(f"sum_{{?x{level} : one}} " for level in range(depth)) + "stock",
    "bindings": lambda depth: "sum_{" + ", ".join(f"?x{level} : one" for level in range(depth)) + "} stock",
}


@pytest.mark.parametrize("nest", NESTINGS.values(), ids=NESTINGS)
def test_nesting_is_grounded_up_to_the_limit_and_refused_past_it(nest):
    def nested(depth):
        return changed("shelf : object;", "shelf : object; one : {@only};", with_reward(nest(depth)))

    stack = sys.getrecursionlimit()
    assert Problem(read(nested(MAX_DEPTH))).model.reward is not None
    for depth in (MAX_DEPTH + 5, 5000):
        assert f"more than {MAX_DEPTH} deep" in errors(nested(depth))[0].message
    assert sys.getrecursionlimit() == stack


def test_long_runs_and_ladders_are_not_nesting():
    assert len(read(with_reward(" - ".join(["stock"] * 3000))).reward.operands) == 3000
    assert len(read(with_reward("if (open) then 1 else " * 2000 + "0")).reward.branches) == 2000
