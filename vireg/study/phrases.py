"""Counts and short lists, for messages about data of any size."""

from collections.abc import Sequence
from typing import Any


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def some(items: Sequence[Any] | Any, limit: int = 5) -> str:
    shown = ", ".join(str(item)[:40] for item in items[:limit])
    return shown + f" and {len(items) - limit:,} more" * (len(items) > limit)
