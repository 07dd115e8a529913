"""Pieces of messages: counts, short lists, and what was probably meant."""

import difflib
from collections.abc import Iterable, Sequence
from typing import Any


def plural(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def numbered(count: int, stem: str = "x") -> list[str]:
    """What columns without names are called."""
    return [f"{stem}{j}" for j in range(1, count + 1)]


def some(items: Sequence[Any] | Any, limit: int = 5) -> str:
    shown = ", ".join(str(item)[:40] for item in items[:limit])
    return shown + f" and {len(items) - limit:,} more" * (len(items) > limit)


def a_few(names: Sequence[str], width: int = 25, limit: int = 3) -> str:
    """`some` of the names: as many as fit in `width` characters, and at least one."""
    fitting = (count for count in range(limit, 1, -1) if len(", ".join(names[:count])) <= width)
    return some(names, next(fitting, 1))


def suggest(word: str, choices: Iterable[str]) -> str:
    """The choices that were probably meant, or else all of them."""
    choices = list(choices)
    if close := difflib.get_close_matches(word[:100].lower(), choices, n=2):
        return f"Did you mean `{'` or `'.join(close)}`?"
    return f"Choose from: {', '.join(choices)}."
