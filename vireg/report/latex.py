"""Tables that go into a paper as they are: mathematical headings, and numbers aligned at the point and at the ±.

They are plain tabulars between paragraphs, for a float or for the text, and need only booktabs.
"""

import re
import unicodedata
from itertools import groupby

from vireg.errors import visible
from vireg.inference.table import METHODS
from vireg.report.formats import Column, Table, is_words, name_of, parts
from vireg.report.headings import NO_LABELS, Heading, Labels, heading, prose, source, typeset
from vireg.report.numbers import MISSING, Number
from vireg.report.settings import Label

ROWS = 45  # a tabular cannot break across pages, so a longer one is cut
OUR_WORDS = re.compile(r"(design|prior|signal)(\..*)?|n_formula|reference|.*status")  # other cells are users'
CHARACTERS = (
    {c: f"\\{c}" for c in "&%$#_{}"}
    | {c: f"{{{c}}}" for c in "[]*-`'"}  # else they could be read as options of \\, or join in a ligature
    | {c: f"${c}$" for c in "<>|"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", '"': r"\texttt{\char34}"}
    | {"–": "--", "−": "$-$", "…": r"\dots{}", "²": "$^2$", "₀": "$_0$", "ᵀ": r"$^\top$", "‖": r"$\|$"}
    | {"·": r"$\cdot$", "±": r"$\pm$", "†": r"$\dagger$", "≤": r"$\le$", "≥": r"$\ge$", "≈": r"$\approx$"}
    | {"≪": r"$\ll$", "√": r"$\surd$", "×": r"$\times$", "∝": r"$\propto$", "→": r"$\to$", "∞": r"$\infty$"}
)
GREEK = "αβγδεζηθικλμνξπρστυφχψωΓΔΘΛΞΠΣΦΨΩ"


def _character(c: str) -> str:
    if c in CHARACTERS or c.isascii():
        return CHARACTERS.get(c, c)
    if c in GREEK:
        name = unicodedata.name(c).split()[-1].replace("LAMDA", "LAMBDA")
        return f"$\\{name.lower() if c.islower() else name.title()}$"
    parts = unicodedata.normalize("NFD", c)
    if c in "ßøØæÆœŒłŁ" or ("À" <= c <= "ž" and parts[0].isascii() and "\u0328" not in parts):
        return c  # what every LaTeX can set, with no package
    return f"{{[}}U+{ord(c):04X}{{]}}"


def escaped(text: str) -> str:
    return "".join(map(_character, visible(text)))


def latex(table: Table, labels: Labels = NO_LABELS) -> list[str]:
    blocks = [block for part in _fitted(table, labels) for block in _tabulars(part, labels)]
    caption = re.sub(r"^(gaussian|spiked|bernoulli|anova)(?= |$)", r"\1 design", table.title).replace(" · ", "; ")
    title = [rf"\par\bigskip\noindent {_sentence(caption)}\par\nopagebreak"] if caption else []
    return [*title, *blocks, *(rf"\noindent{{\footnotesize {_sentence(note)}\par}}" for note in table.notes)]


def _sentence(text: str) -> str:
    """Only our own words get a capital: a file's name keeps its case."""
    text = prose(text, escaped)
    return re.sub(r"^[a-z](?=[a-z]*(\{-\}|[ ;]))", lambda first: first[0].upper(), text) + "." * (text[-1] != ".")


def _heading(column: Column, labels: Labels) -> Heading:
    """A method's bare name heads its statistics, and as a `Label` its log Z."""
    name = name_of(column.header)
    if name in METHODS and not isinstance(column.header, Label):
        return Heading(source(name, labels))
    return heading(name, labels)


def _fitted(table: Table, labels: Labels) -> list[list[Column]]:
    """The table cut to the page's width, going by about how many characters each heading takes in print."""
    columns = [*table.keys, *table.columns]
    stand_ins = []
    for column in columns:
        own = _heading(column, labels)
        printed = re.sub(r"\\(?!log)[a-zA-Z]+|[\\${}_^]", "", own.source or own.quantity)
        stand_ins.append(column._replace(header=printed))
    actual = {id(stand_in): column for stand_in, column in zip(stand_ins, columns, strict=True)}
    measured = Table("", stand_ins[: len(table.keys)], stand_ins[len(table.keys) :])
    return [[actual[id(column)] for column, _ in part] for part in parts(measured)]


def _tabulars(columns: list[Column], labels: Labels) -> list[str]:
    cells = [_words(column) if is_words(column) else _numbers(column) for column in columns]
    if not cells[0]:
        return []
    sides = [
        "l" if is_words(column) else "@{}".join("rll"[: len(own[0])])
        for column, own in zip(columns, cells, strict=True)
    ]
    head = _head([_heading(column, labels) for column in columns], sides)
    rows = [_row([field for cell in row for field in cell]) for row in zip(*cells, strict=True)]
    opening = rf"\medskip{{\centering\footnotesize\begin{{tabular}}{{{' '.join(sides)}}}"
    closing = [r"\bottomrule", r"\end{tabular}\par}\medskip"]
    return [
        "\n".join([opening, r"\toprule", *head, r"\midrule", *rows[start : start + ROWS], *closing])
        for start in range(0, len(rows), ROWS)
    ]


def _head(headings: list[Heading], sides: list[str]) -> list[str]:
    """Neighbours that measure one quantity under several laws share a heading above their own."""

    def spanning(text: str, width: int, side: str = "c") -> str:
        return rf"\multicolumn{{{width}}}{{{side}}}{{{typeset(text, escaped)}}}"

    widths = [1 + side.count("@") for side in sides]
    lower = [
        spanning(own.source or own.quantity, width, "l" if side == "l" else "c")
        for own, width, side in zip(headings, widths, sides, strict=True)
    ]
    shared = [own.quantity if own.source else "" for own in headings]
    upper, rules, before = [], "", 0
    for quantity, members in groupby(zip(shared, widths, strict=True), key=lambda pair: pair[0]):
        width = sum(width for _, width in members)
        upper.append(spanning(quantity, width))
        rules += rf"\cmidrule(lr){{{before + 1}-{before + width}}}" if quantity else ""
        before += width
    return [_row(upper), rules, _row(lower)] if rules else [_row(lower)]


def _row(fields: list[str]) -> str:
    return " & ".join(fields) + r" \\"


def _words(column: Column) -> list[list[str]]:
    if name_of(column.header) == "statistic":
        return [[typeset(heading(f"post_{cell}", NO_LABELS).quantity, escaped)] for cell in column.cells]
    if OUR_WORDS.fullmatch(name_of(column.header)):
        return [[prose(str(cell), escaped)] for cell in column.cells]
    return [[escaped(str(cell))] for cell in column.cells]


def _numbers(column: Column) -> list[list[str]]:
    """Each number in as many of its three fields as the column uses."""
    cells = [_fields(cell) for cell in column.cells if isinstance(cell, Number)]
    used = [index for index in range(3) if index == 0 or any(cell[index] for cell in cells)]
    return [[cell[index] for index in used] for cell in cells]


def _fields(cell: Number) -> tuple[str, str, str]:
    """What stands before the decimal point, from it on, and from the ± on."""
    if cell.value == MISSING.value:
        return escaped(cell.value), "", escaped(cell.mark)
    value, _, power = cell.value.partition("e")
    whole, point, fraction = value.partition(".")
    rest = rf"{{}} \pm {cell.error}" if cell.error else ""
    if exponent := cell.exponent + int(power or 0):
        whole, rest = (f"({whole}", f"{rest})") if cell.error else (whole, "{}")
        rest += rf" \times 10^{{{exponent}}}"
    return f"${whole}$", f"$.{fraction}$" if point else "", (f"${rest}$" if rest else "") + escaped(cell.mark)
