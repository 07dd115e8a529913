"""A table whose columns can be had as numbers, and whose faults are named by row and column.

pandas reads the rows, once the layout is known. It fills a short row with missing cells and cannot tell one from an
empty row, so the rows that end in a missing cell, and only those, are split again to see what they were.
"""

import difflib
import warnings
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from vireg.errors import InputError
from vireg.model.arrays import Array
from vireg.study.data import cells, delimited
from vireg.study.data.delimited import TextKeys
from vireg.study.data.layout import Layout, are_labels, find_layout
from vireg.study.memory import require_memory
from vireg.study.phrases import plural, some

BYTES_A_CELL = 24  # pandas' chunks, its frame, and X
PEDIGREE = ["fid", "iid", "pat", "mat", "sex", "phenotype"]  # the first columns of PLINK's tables: two, or all six
PLINK_MISSING = -9


@dataclass
class Table:
    source: str  # what messages call it
    frame: pd.DataFrame  # indexed by what messages call the rows
    named: bool = True  # whether the columns' names are the user's
    decimal: str = "."
    labels: Array | None = None  # the rows' names
    account: list[str] = field(default_factory=list)
    keys: TextKeys | None = None  # if it is a file whose layout the user can set
    skip_key: str = "skip"

    def __post_init__(self) -> None:
        if twice := [name for name, times in Counter(self.frame.columns).items() if times > 1]:
            places = [j + 1 for j, name in enumerate(self.frame.columns) if name == twice[0]]
            raise InputError(f"{self.source}: columns {some(places)} are all named `{twice[0]}`. Rename them.", "file")
        if pedigree := _pedigree(self.frame.columns):
            self.label(pedigree[:2])
            self.account.append(f"{self.source} has PLINK's layout, so −9 is missing.")
        self.pedigree = pedigree

    def label(self, ids: Sequence[str]) -> None:
        """Name the rows by these columns. A row that lacks one of them has no name."""
        parts = zip(*map(self.texts, ids), strict=True)
        self.labels = np.array([" ".join(cells) if all(cells) else "" for cells in parts], dtype=object)

    def places(self) -> dict[str, int]:
        """The position of each row, by its name."""
        places: dict[str, int] = {}
        for i, label in enumerate([] if self.labels is None else self.labels):
            if not label:
                raise InputError(f"{self.source}, row {self.frame.index[i]} has no id.{self.leaving_out(i)}", "id")
            if (first := places.setdefault(label, i)) != i:
                rows = f"{self.source}, rows {self.frame.index[first]} and {self.frame.index[i]}"
                raise InputError(f"{rows} share the id `{label}`. `id` may name several columns.", "id")
        return places

    def leaving_out(self, position: int) -> str:
        advice = f" {self.keys.skipping(int(self.frame.index[position]))} leaves the row out." if self.keys else ""
        return advice.replace("skip", self.skip_key)

    def lookup(self, name: str) -> str | None:
        """The column of that name: exactly, or else in any case."""
        if name in self.frame.columns:
            return name
        alike = [column for column in self.frame.columns if _folded(column) == _folded(name)]
        return alike[0] if len(alike) == 1 else None

    def find(self, name: str, key: str) -> str:
        if (column := self.lookup(name)) is not None:
            return column
        names = {_folded(column): column for column in self.frame.columns}
        close = difflib.get_close_matches(_folded(name)[:100], names, n=1)
        hint = f"Did you mean `{names[close[0]]}`?" if close else f"It has {some(self.frame.columns, 10)}."
        if not self.named and not self.keys:
            hint = f"Columns without names are counted from 1, and called {some(self.frame.columns, 3)}."
        elif not self.named:
            hint += " It was read as having no header: if it has one, set `header: true` or `separator`."
        raise InputError(f"{self.source} has no column `{name}`. {hint}", key)

    def place(self, position: int, name: str) -> str:
        return f"{self.source}, row {self.frame.index[position]}, column `{name}`"

    def texts(self, name: str) -> Array:
        return _texts(self.frame[name])

    def numbers(self, name: str, key: str, remedy: str) -> Array:
        """A column with NaN for its missing cells. `remedy` is for a column that holds no numbers at all."""
        column = self.frame[name]
        if isinstance(column.dtype, pd.CategoricalDtype):
            raise InputError(
                f"{self.source}: `{name}` is categorical. Make indicator columns of it with pandas.get_dummies, "
                "or use .astype(float) if its values are quantities.",
                key,
            )
        if column.dtype.kind in "biuf":
            values = column.to_numpy(float, na_value=np.nan)
        else:
            parsed = [self._number(cell) for cell in column]
            values = np.array([np.inf if value is None else value for value in parsed])
        if (bad := np.isinf(values)).any():
            at = int(bad.argmax())
            shown = str(column.iloc[at]).strip()[:40]
            if cells.is_number(shown) and not np.isinf(cells.number(shown, self.decimal) or 0):
                remedy = f"The table's decimal mark is `{self.decimal}`: use one throughout, and name it in `decimal`."
            elif np.isfinite(values).any():
                remedy = f"Correct it, or empty the cell if the value is missing.{self.leaving_out(at)}"
            raise InputError(f"{self.place(at, name)}: `{shown}` is not a finite number. {remedy}", key)
        return np.where(values == PLINK_MISSING, np.nan, values) if self.pedigree else values

    def _number(self, cell: Any) -> float | None:
        if isinstance(cell, str):
            return cells.number(cell, self.decimal)
        try:
            return np.nan if pd.isna(cell) else float(cell)
        except (TypeError, ValueError, OverflowError):
            return None


def _folded(name: str) -> str:
    return name.strip().lstrip("#").casefold()


def _pedigree(names: Sequence[str]) -> list[str]:
    folded = [_folded(name) for name in names[: len(PEDIGREE)]]
    return next((list(names[:count]) for count in (len(PEDIGREE), 2) if folded[:count] == PEDIGREE[:count]), [])


def from_frame(source: str, values: Any, names: Sequence[str] | None = None) -> Table:
    """A DataFrame, a Series or an array. Columns without names are SOURCE1, SOURCE2 and so on."""
    labelled = isinstance(values, pd.DataFrame | pd.Series)
    frame = pd.DataFrame(values, columns=names, copy=False)
    named = not isinstance(frame.columns, pd.RangeIndex)
    names = [str(name) if named else f"{source}{j}" for j, name in enumerate(frame.columns, 1)]
    labels = _texts(frame.index.to_flat_index()) if labelled else None
    return Table(source, frame.set_axis(names, axis=1), named, labels=labels)


def _texts(column: Any) -> Array:
    """Cells as labels. A missing cell turns pandas' integers into floats, which must still match."""
    whole = (int(cell) if isinstance(cell, float) and cell.is_integer() else cell for cell in column)
    return np.array(["" if pd.isna(cell) is True else str(cell).strip() for cell in whole], dtype=object)


def read_table(path: Path, keys: TextKeys, prefix: str, wanted: Collection[str] = (), ids: Sequence[str] = ()) -> Table:
    """`wanted` are the columns that the config names. `ids` are kept as text, and come first if there is no header."""
    layout = find_layout(path, keys, wanted)
    size = path.stat().st_size / layout.row_length * layout.width
    require_memory(size * BYTES_A_CELL, f"reading {path.name}", "file")
    header = layout.header or [""] * layout.width
    names = [name or f"{prefix}{j}" for j, name in enumerate(header, 1)]
    if layout.header is None and len(ids) < layout.width and not set(ids) & set(names):
        names[: len(ids)] = header[: len(ids)] = ids
    as_text = {_folded(name) for name in [*ids, *_pedigree(names)[:2]]}
    frame = _parse(path, keys, layout, [j for j, name in enumerate(names) if _folded(name) in as_text])
    empty = _empty_rows(path, keys, layout, set(frame.index[_blank(frame[layout.width - 1])]))
    frame = frame.drop(index=empty) if empty else frame

    vacant = [j for j, name in enumerate(header) if not name and _blank(frame[j]).all()]
    if layout.header and not header[-1] and layout.width - 1 not in vacant and _blank(frame[layout.width - 1])[0]:
        raise InputError(f"{path.name} has values in its last column, but no heading. Name every column.", "file")
    spoken_for = as_text | {_folded(name) for name in wanted}
    free = [j for j, name in enumerate(names) if _folded(name) not in spoken_for]
    labelled = [j for j in free if j not in vacant and _are_row_names(frame[j], j, layout)][:1]
    labels = _texts(frame[labelled[0]]) if labelled else None
    frame = frame.drop(columns=vacant + labelled)
    unnamed = [names[j] for j in frame.columns if not header[j]]
    frame.columns = [names[j] for j in frame.columns]

    remarks = [
        (f"{delimited.describe(layout.separator)}-separated", layout.width > 1),
        ("decimal commas", layout.decimal == ","),
        ("no header", layout.header is None),
        *((f"row names in column {j + 1}{header[j] and f' ({header[j]})'}", True) for j in labelled),
        (f"columns with no heading are called {some(unnamed, 3)}", unnamed),
        (f"{_rows(layout.titles)} passed over as titles", layout.titles),
        (f"{_rows(sorted(keys.skipped))} skipped", keys.skipped),
        (f"{plural(len(empty), 'empty row')} ignored", empty),
        (f"{plural(len(vacant), 'empty column')} ignored", vacant),
    ]
    shape = f"{path.name}: {plural(len(frame), 'row')} and {plural(frame.shape[1], 'column')}"
    account = ["; ".join([shape, *(remark for remark, holds in remarks if holds)]) + "."]
    return Table(path.name, frame, layout.header is not None, layout.decimal, labels, account, keys)


def _rows(numbers: Sequence[int]) -> str:
    return f"{'rows' if len(numbers) > 1 else 'row'} {some(numbers)}"


def _parse(path: Path, keys: TextKeys, layout: Layout, as_text: list[int]) -> pd.DataFrame:
    """The rows below the header, indexed by their numbers in the file."""
    first = layout.above + 1
    skipped = [row for row in keys.skipped if row >= first]
    _empty_rows(path, keys, layout, {first})  # pandas would take a long first row's extra cells for an index
    try:
        with delimited.open_text(path, keys.encoding) as file, warnings.catch_warnings():
            warnings.simplefilter("ignore", pd.errors.DtypeWarning)  # such columns are converted cell by cell
            for _ in islice(delimited.rows(delimited.lines(file, path.name), layout.separator), layout.above):
                pass
            frame = pd.read_csv(
                file,
                sep=r"\s+" if layout.separator == " " else layout.separator,
                decimal=layout.decimal,
                header=None,
                names=range(layout.width),
                dtype=dict.fromkeys(as_text, object),
                skiprows=[row - first for row in skipped],
                skip_blank_lines=False,
                skipinitialspace=True,
                keep_default_na=False,
                na_values=list(cells.MISSING),
            )
    except pd.errors.ParserError as error:
        if "out of memory" in str(error):  # the words of pandas' tokenizer
            raise MemoryError(f"reading {path.name}") from None
        _empty_rows(path, keys, layout, range(first, 2**62))
        raise InputError(f"{path.name}: a quote may be left open ({str(error).strip()}).", "file") from None
    numbers = np.setdiff1d(np.arange(first, first + len(frame) + len(skipped)), skipped)[: len(frame)]
    if beyond := [row for row in skipped if row >= first + len(frame) + len(skipped)]:
        raise InputError(f"{path.name} has no row {max(beyond)}.", "skip")
    frame.index = pd.Index(numbers)
    return frame


def _blank(column: pd.Series) -> Array:
    return column.isna().to_numpy() if column.dtype.kind in "biuf" else _texts(column) == ""


def _empty_rows(path: Path, keys: TextKeys, layout: Layout, suspects: set[int] | range) -> list[int]:
    """Those of the suspects that are empty. Any other must have a cell for each column."""
    last = suspects.stop if isinstance(suspects, range) else max(suspects, default=0)
    rows = delimited.picked_rows(path, keys, layout.separator, lambda number, _: number in suspects)
    empty = []
    for number, row in (row for row in islice(rows, last) if row[0] in suspects):
        if not any(cell.strip() for cell in row):
            empty.append(number)
        elif len(row) != layout.width:
            raise InputError(
                f"{path.name}, row {number}, which begins `{row[0].strip()[:40]}`, has {plural(len(row), 'cell')} "
                f"where the others have {layout.width}. Correct it, or leave it out with {keys.skipping(number)}.",
                "skip",
            )
    return empty


def _are_row_names(column: pd.Series, j: int, layout: Layout) -> bool:
    """Whether it is distinct labels under an empty heading, or a first column of distinct words."""
    unheaded = layout.header is not None and not layout.header[j]
    if layout.width == 1 or not (unheaded or (j == 0 and column.dtype.kind == "O")) or not column.is_unique:
        return False
    labels = _texts(column)
    return are_labels(list(labels)) if unheaded else all(label[:1].isalpha() for label in labels)
