"""Tables as text, Markdown and LaTeX, which people read, and as CSV and JSON, which programs read.

Users' text stays text in each: nothing in a name or a note can become markup, a formula or a terminal command.
"""

import csv
import json
import re
import textwrap
import unicodedata
from collections.abc import Callable, Iterator, Sequence
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from vireg.model.arrays import Array
from vireg.report.numbers import MISSING, Number

WIDTH = 100
GAP = "  "
LATEX_ROWS = 45  # a tabular cannot break across pages, so a longer one is cut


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


def visible(text: str) -> str:
    """Text on one line, with control characters spelled out."""
    return text if text.isprintable() else "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


def wrap(text: str, indent: str = "", hang: str = "") -> str:
    """Lines of the page's width. A number stays with its error bar, and a title breaks between its phrases."""
    phrases = [re.sub(" ([±=]) ", "\0\\1\0", phrase) for phrase in visible(text).split(" · ")]
    text = "\0· ".join(each.replace(" ", "\0") if len(phrases) > 1 and len(each) < 70 else each for each in phrases)
    lines = textwrap.fill(text, WIDTH, initial_indent=indent, subsequent_indent=hang, break_on_hyphens=False)
    return lines.replace("\0·\n", "\n").replace("\0", " ")


def _is_words(column: Column) -> bool:
    return any(isinstance(cell, str) for cell in column.cells)


def _aligned(column: Column) -> list[str]:
    """The header and the cells at one width: words to the left, and numbers lined up at their ±."""
    header = visible(column.header)
    if _is_words(column):
        cells = [visible(str(cell)) for cell in column.cells]
        justify = str.ljust
    else:
        parts = [cell.parts() for cell in column.cells if isinstance(cell, Number)]
        left, right = (max((len(part[side]) for part in parts), default=0) for side in (0, 1))
        cells = [value.rjust(left) + rest.ljust(right) for value, rest in parts]
        header, justify = header.center(left + right) if right else header, str.rjust
    width = max(map(len, [header, *cells]))
    return [justify(cell, width) for cell in (header, *cells)]


def _parts(table: Table) -> Iterator[list[tuple[Column, list[str]]]]:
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


def text(table: Table) -> list[str]:
    grids = [
        "\n".join(GAP.join(row).rstrip() for row in zip(*(lines for _, lines in part), strict=True))
        for part in _parts(table)
    ]
    return [wrap(table.title), *grids, "\n".join(wrap(note, hang="  ") for note in table.notes)]


def _markdown_text(text: str) -> str:
    return re.sub(r"([\\`*_\[\]<>|$&~#])", r"\\\1", visible(text))


def markdown(table: Table) -> list[str]:
    columns = [*table.keys, *table.columns]
    cells = (
        [_markdown_text(column.header), ":--" if _is_words(column) else "--:"]
        + [_markdown_text(cell) if isinstance(cell, str) else str(cell) for cell in column.cells]
        for column in columns
    )
    grid = "\n".join(f"| {' | '.join(row)} |" for row in zip(*cells, strict=True))
    return [_markdown_text(table.title), grid, *map(_markdown_text, table.notes)]


LATEX = (
    {c: f"\\{c}" for c in "&%$#_{}"}
    | {c: f"{{{c}}}" for c in "[]*-`'"}  # else they could be read as options of \\, or join in a ligature
    | {c: f"${c}$" for c in "<>|"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", '"': r"\texttt{\char34}"}
    | {"–": "--", "−": "$-$", "…": r"\dots{}", "²": "$^2$", "₀": "$_0$", "ᵀ": r"$^\top$", "‖": r"$\|$"}
    | {"·": r"$\cdot$", "±": r"$\pm$", "†": r"$\dagger$", "≤": r"$\le$", "≥": r"$\ge$", "≈": r"$\approx$"}
    | {"≪": r"$\ll$", "√": r"$\surd$", "×": r"$\times$", "∝": r"$\propto$", "→": r"$\to$", "∞": r"$\infty$"}
)
GREEK = "αβγδεζηθικλμνξπρστυφχψωΓΔΘΛΞΠΣΦΨΩ"


def _latex_character(c: str) -> str:
    if c in LATEX or c.isascii():
        return LATEX.get(c, c)
    if c in GREEK:
        name = unicodedata.name(c).split()[-1].replace("LAMDA", "LAMBDA")
        return f"$\\{name.lower() if c.islower() else name.title()}$"
    parts = unicodedata.normalize("NFD", c)
    if c in "ßøØæÆœŒłŁ" or ("À" <= c <= "ž" and parts[0].isascii() and "\u0328" not in parts):
        return c  # what every LaTeX can set, with no package
    return f"{{[}}U+{ord(c):04X}{{]}}"


def _latex_cell(cell: str | Number) -> str:
    if isinstance(cell, str) or cell is MISSING:
        return "".join(map(_latex_character, visible(str(cell))))
    value = re.sub(r"e\+?(-?)0*(\d+)$", r"\\times 10^{\1\2}", cell.value)
    value += rf" \pm {cell.error}" if cell.error else ""
    if cell.exponent:
        value = (f"({value})" if cell.error else value) + rf" \times 10^{{{cell.exponent}}}"
    return f"${value}$" + _latex_cell(cell.mark)


def latex(table: Table) -> list[str]:
    """Plain tabulars between paragraphs, to go in a float or in the text. They need only booktabs."""
    blocks = []
    for part in _parts(table):
        columns = [column for column, _ in part]
        cells = ([_latex_cell(cell) for cell in (column.header, *column.cells)] for column in columns)
        header, *rows = (" & ".join(row) + r" \\" for row in zip(*cells, strict=True))
        sides = "".join("l" if _is_words(column) else "r" for column in columns)
        for start in range(0, len(rows), LATEX_ROWS):
            opening = rf"\begin{{center}}\footnotesize\begin{{tabular}}{{{sides}}}"
            body = [r"\toprule", header, r"\midrule", *rows[start : start + LATEX_ROWS], r"\bottomrule"]
            blocks.append("\n".join([opening, *body, r"\end{tabular}\end{center}"]))
    title = [rf"\bigskip\noindent {_latex_cell(table.title)}"] if table.title else []
    return [*title, *blocks, *(rf"\noindent{{\footnotesize {_latex_cell(note)}\par}}" for note in table.notes)]


def _plain(column: Array) -> list[Any]:
    """Python values, with None for what was not computed."""
    if column.dtype.kind != "f":
        return list(column.tolist())
    return list(np.where(np.isfinite(column), column, np.array(None)).tolist())


# Where a spreadsheet may begin a cell, whatever its separator, and what it would then run as a formula.
FORMULA = re.compile(r"""(?:^|(?<=[;\t\r\n]))(?=[ "]*[-=+@])|^(?= *[\t\r\n])""")


def _not_formula(value: Any) -> Any:
    """An apostrophe before a formula keeps it text."""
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


FOR_PEOPLE: dict[str, Callable[[Table], list[str]]] = {"text": text, "markdown": markdown, "latex": latex}
FOR_PROGRAMS: dict[str, Callable[[dict[str, Array]], str]] = {"csv": to_csv, "json": to_json}
