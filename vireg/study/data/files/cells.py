"""What a cell of a table holds: a number, nothing, or text.

A number may have thousands marks, but only in their right places, so that 1,5 is never read as 15. The one spelling
that two conventions share, 1,234 or 1.234, is settled by the table's other cells or by the user, never by a guess.
"""

import re
from collections.abc import Iterable
from functools import lru_cache

from vireg.errors import InputError

MISSING = frozenset(
    ["", "NA", "N/A", "n/a", "na", "#N/A", "<NA>", "NaN", "nan", "NAN", "NULL", "null", "None", ".", "?"]
)
TRUTH = {"true": 1.0, "false": 0.0}
SPACES = " \u00a0\u202f\u2009'’"  # thousands marks under either decimal mark
ENOUGH_VOTES = 100  # cells that show the decimal mark. A later number with the other mark is refused as text


def _grammar(decimal: str, thousands: str) -> re.Pattern[str]:
    whole = rf"(\d+|[1-9]\d{{0,2}}([{thousands}{SPACES}]\d{{3}})+)"
    fraction = r"\.\d*" if decimal == "." else r",\d+"
    return re.compile(rf"[-+−]?({whole}({fraction})?|[{decimal}]\d+)([eE][-+]?\d+)?")


NUMBER = {".": _grammar(".", ","), ",": _grammar(",", ".")}
PLAIN = {
    mark: str.maketrans({mark: ".", "−": "-"} | dict.fromkeys(thousands + SPACES, ""))
    for mark, thousands in [(".", ","), (",", ".")]
}


def number(cell: str, decimal: str) -> float | None:
    """The cell's value: NaN if it is missing, None if it is text."""
    cell = cell.strip()
    if cell in MISSING:
        return float("nan")
    return float(cell.translate(PLAIN[decimal])) if NUMBER[decimal].fullmatch(cell) else TRUTH.get(cell.lower())


@lru_cache(maxsize=256)  # a wide table's cells are mostly 0, 1 and 2
def is_number(cell: str) -> bool:
    """Under either decimal mark."""
    return bool(NUMBER["."].fullmatch(cell) or NUMBER[","].fullmatch(cell))


def is_text(cell: str) -> bool:
    return cell not in MISSING and not is_number(cell)


def decimal_mark(rows: Iterable[tuple[int, list[str]]], separator: str, source: str) -> str:
    """The mark that these numbered rows use. They are read until enough cells have shown it."""
    votes = {".": 0, ",": 0}
    doubtful: dict[str, tuple[int, int, str]] = {}
    for row, cells in rows:
        for column, cell in ((j, cell.strip()) for j, cell in enumerate(cells, 1) if "." in cell or "," in cell):
            marks = [mark for mark in votes if NUMBER[mark].fullmatch(cell)]
            if len(marks) == 1:
                votes[marks[0]] += 1
            elif marks:
                doubtful.setdefault("," if "," in cell else ".", (row, column, cell))
        if max(votes.values()) >= ENOUGH_VOTES:
            break
    if "." in doubtful and separator not in "\t;":  # only spreadsheets write thousands points, and with those two
        votes["."] += 1
    if doubtful and bool(votes["."]) == bool(votes[","]):
        row, column, cell = doubtful.get(",") or doubtful["."]
        raise InputError(
            f"{source}, row {row}, column {column}: `{cell}` is {number(cell, '.'):g} with `decimal: point` "
            f"and {number(cell, ','):g} with `decimal: comma`. Set one of them.",
            "decimal",
        )
    return max(votes, key=votes.__getitem__)
