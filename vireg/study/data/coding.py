"""Columns as numbers: a factor becomes indicators of its levels, and a response of two words becomes 0 and 1."""

import re
import unicodedata
from collections.abc import Mapping, Sequence

import numpy as np

from vireg.errors import InputError
from vireg.model.arrays import Array
from vireg.study.data.roles import Part
from vireg.study.memory import require_memory
from vireg.study.phrases import some

# Of two words, the event is the one that is named, or that is among these, or else the later in the alphabet, as in R.
EVENTS = ("yes", "y", "case", "affected", "positive", "present", "success", "dead", "died", "event")


def response(part: Part, event: str | None, account: list[str]) -> Array:
    table, name = part.table, part.name
    if event is None and not table.holds_words(name):
        y = table.numbers(name, part.key, "Code it as numbers.")
        if table.pedigree and set(y[~np.isnan(y)]) == {0, 1, 2}:
            account.append(f"`{name}` is 1 for controls and 2 for cases, so 0 is missing, as in PLINK.")
            return np.where(y == 0, np.nan, y)
        return y
    codes, levels = table.categories(name)
    if len(levels) != 2:
        raise InputError(
            f"{table.source}: the response `{name}` has the values {some(levels)}. It must be numbers, or have "
            f"just two values{' for `event` to choose from' if event else ''}.",
            "response",
        )
    folded = [level.casefold() for level in levels]
    if event is not None and event.casefold() not in folded:
        raise InputError(f"`{name}` has the values {some(levels)}, and never `{event}`.", "event")
    at = folded.index(event.casefold()) if event else 0 if folded[0] in EVENTS else 1
    account.append(f"`{name}` is 1 for {levels[at]} and 0 for {levels[1 - at]}. `event` names the value that is 1.")
    return codes if at else 1 - codes


def levels_in_use(part: Part, codes: Array, levels: Sequence[str]) -> tuple[Array, list[str]]:
    """The same column, less the levels that none of these rows has."""
    present = np.unique(codes[~np.isnan(codes)])
    if len(present) == len(codes) > 2:
        cause = f"{part.table.source}: the factor `{part.name}` has another level in every row."
        raise InputError(f"{cause} If it names the rows, make it the `id`.", "factors")
    levels, spellings = [levels[int(at)] for at in present], dict[str, str]()
    for level in levels:
        if (other := spellings.setdefault(_gist(level), level)) != level:
            cause = f"{part.table.source}: the factor `{part.name}` has both `{other}` and `{level}`."
            raise InputError(f"{cause} Spell them alike if they are one level, and further apart if not.", "factors")
    return np.where(np.isnan(codes), np.nan, np.searchsorted(present, codes)), levels


def _gist(level: str) -> str:
    """Without what a slip of the hand changes. Case counts in short codes, such as the genotypes AA and Aa."""
    level = re.sub(r"\.0*$", "", unicodedata.normalize("NFKC", level))
    return level.casefold() if len(level) > 2 else level


def coded_names(names: Sequence[str], levels: Mapping[str, Sequence[str]], intercept: bool) -> list[str]:
    """The model's columns. An intercept stands for each factor's first level."""
    coded = []
    for name in names:
        coded += [f"{name}={level}" for level in _shown(levels[name], intercept)] if name in levels else [name]
    return coded


def indicators(values: Array, names: Sequence[str], levels: Mapping[str, Sequence[str]], intercept: bool) -> Array:
    """`values` with each factor's column of codes replaced by indicators. A missing cell is missing in all of them."""
    if not levels:
        return values
    width = len(coded_names(names, levels, intercept))
    require_memory(8.0 * len(values) * width, "coding the factors", "factors")
    coded, j = np.empty((len(values), width), order="F"), 0
    for name, column in zip(names, values.T, strict=True):
        block = column[:, None]
        if name in levels:
            block = np.where(np.isnan(block), np.nan, block == _shown(range(len(levels[name])), intercept))
        coded[:, j : j + block.shape[1]] = block
        j += block.shape[1]
    return coded


def _shown(levels: Sequence, intercept: bool) -> Sequence:
    """A lone level is kept, so that its factor is a constant column and does not vanish."""
    return levels[1:] if intercept and len(levels) > 1 else levels
