"""Lists of names, as users give them and as sentences show them."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from itertools import chain, count
from typing import TypeVar

_Item = TypeVar("_Item")
_Key = TypeVar("_Key")


def as_list(given: str | Iterable[_Item] | None) -> list[str | _Item]:
    """
    >>> as_list("at(a, b)"), as_list(("x", "y")), as_list(None)
    (['at(a, b)'], ['x', 'y'], [])
    """
    return [] if given is None else [given] if isinstance(given, str) else list(given)


def grouped(items: Iterable[_Item], key: Callable[[_Item], _Key]) -> dict[_Key, list[_Item]]:
    """
    >>> grouped(["x", "at", "y"], len)
    {1: ['x', 'y'], 2: ['at']}
    """
    groups: dict[_Key, list[_Item]] = {}
    for item in items:
        groups.setdefault(key(item), []).append(item)
    return groups


def comma_separated(given: str | Iterable[str]) -> list[str]:
    """
    >>> comma_separated("leaf, result"), comma_separated(["leaf"])
    (['leaf', 'result'], ['leaf'])
    """
    return [word.strip() for word in (given.split(",") if isinstance(given, str) else given)]


def series(texts: Sequence[str], shown: int, conjunction: str = "and") -> str:
    """The first few texts in a sentence, and a count of the rest.

    >>> series("abc", 3), series("abcde", 2, "or"), series([], 3)
    ('a, b and c', 'a, b or 3 more', '')
    """
    parts = [*texts[:shown], f"{len(texts) - shown:,} more"] if len(texts) > shown else texts
    return f" {conjunction} ".join(filter(None, [", ".join(parts[:-1]), *parts[-1:]]))


def fresh(stem: str, taken: set[str]) -> str:
    """The stem, numbered if it is taken. It is taken from then on.

    >>> fresh("go", {"go", "go-2"})
    'go-3'
    """
    names = chain([stem], (f"{stem}-{number}" for number in count(2)))
    taken.add(name := next(name for name in names if name not in taken))
    return name
