"""Tables as text and Markdown, which people read, and as CSV and JSON, which programs read. LaTeX is in `latex`.

Users' text stays text in each: nothing in a name or a note can become markup, a formula or a terminal command.
"""

import csv
import json
import re
import textwrap
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from vireg.errors import InputError, visible
from vireg.model.arrays import Array
from vireg.report.headings import NO_LABELS, Labels
from vireg.report.numbers import Number
from vireg.report.settings import Label

WIDTH = 100
GAP = "  "


class Column(NamedTuple):
    header: str
    cells: Sequence[str | Number]


class Table(NamedTuple):
    """`keys` say which row is which, and are repeated if the `columns` must be cut into parts to fit the page."""

    title: str
    keys: list[Column]
    columns: list[Column]
    notes: Sequence[str] = ()


def has_errors(tables: Sequence[Table]) -> bool:
    """Whether there is a ± to explain."""
    return any(isinstance(cell, Number) and cell.error for t in tables for column in t.columns for cell in column.cells)


def wrap(text: str, indent: str = "", hang: str = "") -> str:
    """Lines of the page's width. A number stays with its error bar, and a title breaks between its phrases."""
    phrases = [re.sub(" ([±=]) ", "\0\\1\0", phrase) for phrase in visible(text).split(" · ")]
    text = "\0· ".join(each.replace(" ", "\0") if len(phrases) > 1 and len(each) < 70 else each for each in phrases)
    lines = textwrap.fill(text, WIDTH, initial_indent=indent, subsequent_indent=hang, break_on_hyphens=False)
    return lines.replace("\0·\n", "\n").replace("\0", " ")


def save(content: bytes, out: Path) -> None:
    """A file is made in memory first, so that a fault in making it leaves an older one in place."""
    try:
        out.write_bytes(content)
    except OSError as error:
        raise InputError(f"{out} cannot be written: {error.strerror}.", "out") from None


def is_words(column: Column) -> bool:
    return any(isinstance(cell, str) for cell in column.cells)


def _aligned(column: Column) -> list[str]:
    """The header and the cells at one width: words to the left, and numbers lined up at their ±."""
    header = visible(column.header)
    if is_words(column):
        cells = [visible(str(cell)) for cell in column.cells]
        justify = str.ljust
    else:
        halves = [cell.parts() for cell in column.cells if isinstance(cell, Number)]
        left, right = (max((len(half[side]) for half in halves), default=0) for side in (0, 1))
        cells = [value.rjust(left) + rest.ljust(right) for value, rest in halves]
        header, justify = header.center(left + right) if right else header, str.rjust
    width = max(map(len, [header, *cells]))
    return [justify(cell, width) for cell in (header, *cells)]


def parts(table: Table) -> Iterator[list[tuple[Column, list[str]]]]:
    """The table cut into parts that fit the page, each with the keys and at least one other column."""
    keys = [(column, _aligned(column)) for column in table.keys]
    part = list(keys)
    for column in table.columns:
        cells = _aligned(column)
        if len(part) > len(keys) and sum(len(lines[0] + GAP) for _, lines in part) + len(cells[0]) > WIDTH:
            yield part
            part = list(keys)
        part.append((column, cells))
    if part:
        yield part


def name_of(header: str) -> str:
    return header.name if isinstance(header, Label) else header


def _relabelled(table: Table, labels: Labels) -> Table:
    keys, columns = (
        [column._replace(header=labels.get(name_of(column.header), column.header)) for column in part]
        for part in (table.keys, table.columns)
    )
    return table._replace(keys=keys, columns=columns)


def text(table: Table, labels: Labels = NO_LABELS) -> list[str]:
    table = _relabelled(table, labels)
    grids = [
        "\n".join(GAP.join(row).rstrip() for row in zip(*(lines for _, lines in part), strict=True))
        for part in parts(table)
    ]
    return [wrap(table.title), *grids, "\n".join(wrap(note, hang="  ") for note in table.notes)]


def _markdown_text(text: str) -> str:
    return re.sub(r"([\\`*_\[\]<>|$&~#])", r"\\\1", visible(text))


def markdown(table: Table, labels: Labels = NO_LABELS) -> list[str]:
    table = _relabelled(table, labels)
    columns = [*table.keys, *table.columns]
    cells = (
        [_markdown_text(column.header), ":--" if is_words(column) else "--:"]
        + [_markdown_text(cell) if isinstance(cell, str) else str(cell) for cell in column.cells]
        for column in columns
    )
    grid = "\n".join(f"| {' | '.join(row)} |" for row in zip(*cells, strict=True))
    return [_markdown_text(table.title), grid, *map(_markdown_text, table.notes)]


def _plain(column: Array) -> list[Any]:
    """Python values, with None for what was not computed."""
    if column.dtype.kind != "f":
        return list(column.tolist())
    return list(np.where(np.isfinite(column), column, np.array(None)).tolist())


# Where a spreadsheet may begin a cell, whatever its separator, and what it would then run as a formula.
FORMULA = re.compile(r"""(?:^|(?<=[;\t\r\n]))(?=[ "]*[-=+@])|^(?= *[\t\r\n])""")


def _not_formula(value: Any) -> Any:
    """An apostrophe before a formula keeps it text. A list is written as JSON."""
    if isinstance(value, list):
        value = json.dumps(value, ensure_ascii=False)
    return FORMULA.sub("'", value) if isinstance(value, str) else value


def to_csv(columns: dict[str, Array]) -> str:
    cells = (map(_not_formula, column) if column.dtype == object else _plain(column) for column in columns.values())
    lines: list[str] = []
    writer = csv.writer(SimpleNamespace(write=lines.append))  # with its own CRLF, or it would leave a CR unquoted
    writer.writerow(map(_not_formula, columns))
    writer.writerows(zip(*cells, strict=True))
    return "".join(line.removesuffix("\r\n") + "\n" for line in lines)


def to_json(columns: dict[str, Array]) -> str:
    rows = (dict(zip(columns, row, strict=True)) for row in zip(*map(_plain, columns.values()), strict=True))
    return "[\n" + ",\n".join(map(json.dumps, rows)) + "\n]\n"


FOR_PROGRAMS: dict[str, Callable[[dict[str, Array]], str]] = {"csv": to_csv, "json": to_json}
