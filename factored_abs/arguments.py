"""Checks the arguments of a public function against its annotations, so that a wrong one is an InputError.

It errs on the side of accepting: any iterable passes for a sequence, and values are left to the function.
"""

from __future__ import annotations

import ast
import inspect
import os
import reprlib
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from functools import wraps
from numbers import Integral, Real
from types import NoneType, UnionType
from typing import Any, Literal, TypeVar, Union, cast, get_args, get_origin

from factored_abs.errors import InputError

Function = TypeVar("Function", bound=Callable[..., Any])

_WORDS: dict[object, str] = {
    bool: "True or False",
    int: "a whole number",
    float: "a number",
    str: "a string",
    NoneType: "None",
    os.PathLike: "a path",
    Callable: "a function",
}


def checked(function: Function) -> Function:
    """
    >>> @checked
    ... def walk(steps: int | None): ...
    >>> walk("3")
    Traceback (most recent call last):
    factored_abs.errors.InputError: error: walk(): steps must be a whole number or None, not '3'
    """

    @wraps(function)
    def check_and_call(*arguments: Any, **keywords: Any) -> Any:
        signature = inspect.signature(function)
        try:
            given = signature.bind_partial(*arguments, **keywords).arguments
        except TypeError as error:
            raise TypeError(f"{function.__name__}() {error}") from None
        for name, value in given.items():
            parameter = signature.parameters[name]
            # ``api.given.as_model`` refuses what is no model, with advice.
            if isinstance(parameter.annotation, str) and "ModelLike" not in parameter.annotation:
                several: dict[object, Any] = {
                    parameter.VAR_POSITIONAL: tuple,
                    parameter.VAR_KEYWORD: dict.values,
                }
                for each in several[parameter.kind](value) if parameter.kind in several else [value]:
                    _check(function, name, parameter.annotation, each)
        return function(*arguments, **keywords)

    return cast(Function, check_and_call)


def _check(function: Callable[..., Any], name: str, annotation: str, value: object) -> None:
    """``annotation`` is our own source text. Deferred imports are made only on a mismatch."""
    scope = inspect.unwrap(function).__globals__
    kind = eval(annotation, scope, _StandIns(scope))
    if _fits(value, kind):
        return
    with suppress(ImportError):  # An extra, such as Gymnasium, is not installed.
        kind = eval(annotation, scope, _StandIns(_with_deferred_imports(scope)))
    if not _fits(value, kind):
        plain = isinstance(value, str | bytes | Real | list | tuple | dict | set | None)
        shown = reprlib.repr(value) if plain else _a(type(value).__name__)
        *others, last = dict.fromkeys(map(_describe, _members(kind)))
        expected = " or ".join(filter(None, [", ".join(others), last]))
        raise InputError(f"{function.__name__}(): {name} must be {expected}, not {shown}")


class _StandIn(type):
    """A class that is imported only for type checkers. It is recognised by its name."""

    def __instancecheck__(cls, value: object) -> bool:
        return any(base.__name__ == cls.__name__ for base in type(value).__mro__)

    def __getitem__(cls, parameters: object) -> _StandIn:
        return cls


class _StandIns(dict[str, Any]):
    def __missing__(self, name: str) -> Any:
        return self["__builtins__"].get(name) or _StandIn(name, (), {})


def _with_deferred_imports(scope: dict[str, Any]) -> dict[str, Any]:
    """A module's names, with those under its ``if TYPE_CHECKING``."""
    scope = dict(scope)
    with open(scope["__file__"], "rb") as file:  # noqa: PTH123
        for statement in ast.parse(file.read()).body:
            match statement:
                case ast.If(ast.Name("TYPE_CHECKING"), body):
                    exec(compile(ast.Module(body, []), file.name, "exec"), scope)
    return scope


def _members(kind: Any) -> list[Any]:
    kind = getattr(kind, "__value__", kind)  # An alias made by the ``type`` statement.
    if get_origin(kind) in (Union, UnionType):
        return [member for part in get_args(kind) for member in _members(part)]
    return [kind]


def _fits(value: Any, kind: Any) -> bool:
    return any(_fits_member(value, member) for member in _members(kind))


def _fits_member(value: Any, kind: Any) -> bool:
    base, parameters = get_origin(kind) or kind, get_args(kind)
    if base in (bool, int, float):
        number = value.item() if getattr(value, "shape", None) == () else value  # A scalar of numpy's.
        if base is bool:
            return isinstance(number, Integral) and number in (0, 1)
        wanted = Integral if base is int else Real
        return isinstance(number, wanted) and not isinstance(number, bool) and number == number
    if base is Literal:
        return isinstance(value, Collection) == isinstance(parameters[0], str) and value in parameters
    if base is Any or not isinstance(base, type):
        return True
    if getattr(base, "_is_protocol", False) and base is not os.PathLike:
        return not isinstance(value, str | Real | None)
    if issubclass(base, Mapping):
        pairs = (
            zip((value.keys(), value.values()), parameters, strict=False) if hasattr(value, "keys") else None
        )
        return pairs is not None and all(_all_fit(items, item) for items, item in pairs)
    if _is_list(base):
        unlike = str | bytes | Mapping if base is Sequence else str | bytes
        item = parameters[0] if len(parameters) == 1 else Any
        return isinstance(value, Iterable) and not isinstance(value, unlike) and _all_fit(value, item)
    return isinstance(value, base)


def _all_fit(items: Iterable[Any], kind: Any) -> bool:
    """An iterator must not be used up. Numbers that label states may be of any type."""
    return kind in (int, Any) or not isinstance(items, Collection) or all(_fits(i, kind) for i in items)


def _is_list(base: type) -> bool:
    standard = base.__module__ in ("builtins", "collections.abc", "numpy")
    return standard and issubclass(base, Iterable) and base not in (str, bytes)


def _describe(kind: Any) -> str:
    base, parameters = get_origin(kind) or kind, get_args(kind)
    if base is Literal:
        return ", ".join(map(repr, parameters))
    if base in _WORDS:
        return _WORDS[base]
    if issubclass(base, Mapping):
        return "a dictionary" + " from names to values" * (parameters[:1] == (str,))
    if getattr(base, "_is_protocol", False) and base.__module__.startswith(("numpy", "collections")):
        return "an array"
    if _is_list(base):
        return "a list" + " of strings" * (parameters == (str,))
    return _a(base.__name__)


def _a(noun: str) -> str:
    return f"{'an' if noun[0] in 'AEIOUaeiou' else 'a'} {noun}"
