"""Runs the grammar over a source, and reports a syntax error with its likely cause."""

from __future__ import annotations

import re
import sys
import threading
import unicodedata
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import pyparsing as pp

from factored_abs.errors import InputError, Position, Source, near_miss
from factored_abs.frontends.rddl import signatures
from factored_abs.frontends.rddl.parsing import blocks, expressions, tokens
from factored_abs.frontends.rddl.parsing.blocks import Block, FactLine
from factored_abs.frontends.rddl.syntax import Expression

_FRAMES_PER_LEVEL = 40
_ONE_AT_A_TIME = threading.Lock()
_WORD = re.compile(r"\s*+(/\*|!=|&&|\|\||\*\*|[?@$]?\w[\w.-]{0,60}'?|.|\Z)", re.ASCII)
_HABITS = {
    "/*": "comments start with '//'",
    "#": "comments start with '//'",
    "!": "'not' is written '~'",
    "!=": "'differs from' is written '~='",
    "&&": "'and' is written '^'",
    "and": "'and' is written '^'",
    "||": "'or' is written '|'",
    "or": "'or' is written '|'",
    "**": "a power is written pow[a, b]",
    "%": "a remainder is written mod[a, b]",
    "'": "a prime follows the name at once, as in f'(?x)",
}
"""Advice for the syntax of other languages."""


def _entire(rule: pp.ParserElement, expected: str) -> pp.ParserElement:
    blanks, end = tokens.Terminal("", "blanks", None), tokens.Terminal(r"\Z", expected, None)
    return pp.And([blanks, rule, end]).parse_with_tabs()


_FILE = _entire(blocks.blocks, tokens.one_of(*blocks.KINDS))
_EXPRESSION = _entire(expressions.expression, "an operator")
_FACTS = _entire(blocks.facts, "NAME(objects)=VALUE")


def parse_file(source: Source) -> list[Block]:
    return _parse(_FILE, source)


def parse_expression(source: Source) -> Expression:
    node: Expression = _parse(_EXPRESSION, source)[0]
    return node


def parse_facts(source: Source) -> list[FactLine]:
    return _parse(_FACTS, source)


def _parse(rule: pp.ParserElement, source: Source) -> list[Any]:
    text = tokens.Text(source)
    try:
        with _ONE_AT_A_TIME, _room_to_recurse():
            return list(rule.parse_string(text))
    except pp.ParseBaseException as fault:
        raise _syntax_error(text, fault.loc, fault.msg.removeprefix("Expected ")) from None


@contextmanager
def _room_to_recurse() -> Iterator[None]:
    """Raise the recursion limit to allow ``MAX_DEPTH`` levels: pyparsing needs tens of frames for each."""
    limit = sys.getrecursionlimit()
    sys.setrecursionlimit(limit + _FRAMES_PER_LEVEL * expressions.MAX_DEPTH)
    try:
        yield
    finally:
        sys.setrecursionlimit(limit)


def _syntax_error(text: tokens.Text, offset: int, expected: str) -> InputError:
    found = _WORD.match(text, offset)
    assert found is not None
    word, before = found[1], text[: found.start(1)].rstrip()
    if not word:
        return InputError(f"expected {expected}, but the text ends here", Position(text.source, len(before)))
    position = Position(text.source, found.start(1))
    if "\0" in text[:4] or word == "\0":
        return InputError("this file is UTF-16 or not text at all; save it as UTF-8", position)
    if not (word.isascii() and word.isprintable()):
        return InputError(_foreign_character(word), position)
    hint = _hint(before, text[len(before) : position.offset], word, expected)
    return InputError(f"expected {expected}, but found '{word}'{hint}", position)


def _foreign_character(character: str) -> str:
    if character == "\ufffd":
        return (
            "this byte is not ASCII or UTF-8 (a curly quote or an accent?); RDDL allows it only in comments"
        )
    name = unicodedata.name(character, "control character").lower()
    return f"found a {name} (U+{ord(character):04X}); outside comments, RDDL is plain ASCII"


def _hint(before: str, gap: str, word: str, expected: str) -> str:
    """The likely cause, from the unexpected word, the text before it and the blanks between them."""
    joined = before[-1:] + gap + word
    if advice := _HABITS.get(joined) or _HABITS.get(word):
        return f"; {advice}"
    if "';'" in expected and "\n" in gap and word not in ")]":
        return f"; is a ';' missing at the end of line {before.count(chr(10)) + 1}?"
    if word == "=" and ("operator" in expected or expected == "'then'"):
        return "; a comparison is written '=='"
    if word == "{" and before.endswith(signatures.AGGREGATES):
        return "; an aggregate takes an underscore, as in sum_{?x : type}"
    if expected == "'else'" and not near_miss(word, ["else"]):
        return "; every 'if' needs an 'else'"
    return near_miss(word, re.findall(r"'([\w-]+)'", expected))
