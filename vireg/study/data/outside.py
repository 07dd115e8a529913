"""Someone else's fit from a table: a row a variable, matched to the model's columns by name."""

import unicodedata
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from vireg.errors import InputError
from vireg.model.arrays import Array
from vireg.model.outside import OutsideFit
from vireg.study.data.files.formats import open_without_keys
from vireg.study.data.files.tables import Table, folded
from vireg.study.phrases import numbered, plural, some

NAME, INCLUSION, MEAN, SD = COLUMNS = "name", "inclusion", "slab_mean", "slab_sd"
ROUNDING = 1e-9  # by which a probability may lie outside [0, 1]
LAYOUT = f"A fit has a header, and the columns `{NAME}` and `{INCLUSION}`; a product law has `{MEAN}` and `{SD}` too."


def read_fit(path: Path, names: Sequence[str] | None, scales: Array) -> OutsideFit:
    """`names` are the model's columns, if they have any, and a coefficient over its scale is in the table's units."""
    table = open_without_keys(path, "column", COLUMNS, [NAME])
    found = dict(zip(COLUMNS, table.lookup_all(COLUMNS), strict=True))
    has_slab = any(folded(column).startswith("slab") for column in table.frame.columns)
    columns = [found[name] or "" for name in (COLUMNS if has_slab else (NAME, INCLUSION))]
    if "" in columns:
        own = f"It has {some(table.frame.columns, 10)}. " if table.named else ""
        raise InputError(f"{table.source} has no column `{COLUMNS[columns.index('')]}`. {own}{LAYOUT}")
    rows = _rows(table, columns[0], names or numbered(len(scales)))
    inclusion, *slab = (table.numbers(column, "file", LAYOUT) for column in columns[1:])
    _require(table, columns[1], np.abs(inclusion - 0.5) <= 0.5 + ROUNDING, "a probability, from 0 to 1")
    inclusion = inclusion.clip(0, 1)
    if not slab:
        return OutsideFit(inclusion[rows])
    mean, sd = slab
    _require(table, columns[2], np.isfinite(mean) | (inclusion == 0), "a number, unless the inclusion is 0")
    _require(table, columns[3], (sd > 0) | (inclusion == 0), "a positive number, unless the inclusion is 0")
    return OutsideFit(inclusion[rows], mean[rows] * scales, sd[rows] * scales)


def _rows(table: Table, column: str, names: Sequence[str]) -> Array:
    """The row of each of the model's columns. Names are matched exactly, or else in any case."""
    given, wanted = table.texts(column).tolist(), list(names)
    if set(given) != set(wanted) and len(set(map(_plain, wanted))) == len(wanted):
        spelled = {_plain(name): name for name in wanted}
        given = [spelled.get(_plain(name), name) for name in given]
    rows: dict[str, int] = {}
    for row, name in enumerate(given):
        if not name:
            raise InputError(f"{table.place(row, column)} is empty.")
        if (first := rows.setdefault(name, row)) != row:
            numbers = table.frame.index
            raise InputError(f"{table.source}, rows {numbers[first]} and {numbers[row]} are both for `{name}`.")
    absent, known = [name for name in wanted if name not in rows], set(wanted)
    strays = [name for name in given if name not in known]
    faults = [f"has no row for {plural(len(absent), 'variable')} of the model ({some(absent)})"] if absent else []
    if strays:
        faults.append(f"has {plural(len(strays), 'name')} that the model lacks ({some(strays)})")
    if faults:
        advice = " R changes names unless a table is read with `check.names = FALSE`." if absent and strays else ""
        raise InputError(f"{table.source} {', and '.join(faults)}. Both must have the same predictors.{advice}")
    return np.array([rows[name] for name in wanted])


def _plain(name: str) -> str:
    return unicodedata.normalize("NFC", folded(name))


def _require(table: Table, column: str, holds: Array, what: str) -> None:
    if not holds.all():
        row = int(holds.argmin())
        cell = table.texts(column)[row]
        raise InputError(f"{table.place(row, column)} must be {what}, but is {f'`{cell}`' if cell else 'missing'}.")
