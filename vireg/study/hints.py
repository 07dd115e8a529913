"""The second half of a message about a name that is not known."""

import difflib
from collections.abc import Iterable


def suggest(word: str, choices: Iterable[str]) -> str:
    """The choices that were probably meant, or else all of them."""
    choices = list(choices)
    if close := difflib.get_close_matches(word[:100].lower(), choices, n=2):
        return f"Did you mean `{'` or `'.join(close)}`?"
    return f"Choose from: {', '.join(choices)}."
