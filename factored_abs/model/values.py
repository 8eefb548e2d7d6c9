"""Values and ground names, as users write them."""

from __future__ import annotations

Value = bool | int | float | str
"""A value as users write it. An object is its name, and an enum value its name with the ``@``."""


def spell_value(value: object) -> str:
    """
    >>> spell_value(True), spell_value("@Red"), spell_value(2.5)
    ('true', '@Red', '2.5')
    """
    return value if isinstance(value, str) else str(value).lower()


def ground_name(fluent: str, arguments: tuple[str, ...]) -> str:
    """
    >>> ground_name("at", ("x1", "y2"))
    'at(x1,y2)'
    """
    return f"{fluent}({','.join(arguments)})" if arguments else fluent
