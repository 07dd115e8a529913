"""A table whose columns can be had as numbers or as categories, and whose faults are named by row and column."""

import difflib
import unicodedata
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from vireg.errors import InputError
from vireg.model.arrays import Array
from vireg.study.data.files import cells
from vireg.study.data.files.delimited import TextKeys
from vireg.study.phrases import some

BYTES_A_CELL = 24  # pandas' chunks, its frame, and X
PEDIGREE = ["fid", "iid", "pat", "mat", "sex", "phenotype"]  # the first columns of PLINK's tables: two, or all six
PLINK_MISSING = -9
NO_LEVEL = cells.MISSING - {"None", "na"}  # which are as likely to be a factor's levels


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
        if not len(self.frame):
            raise InputError(f"{self.source} has no rows.", "file")
        names = self.frame.columns.tolist()
        if twice := [name for name, times in Counter(names).items() if times > 1]:
            places = [j + 1 for j, name in enumerate(names) if name == twice[0]]
            raise InputError(f"{self.source}: columns {some(places)} are all named `{twice[0]}`. Rename them.", "file")
        dtypes = self.frame.dtypes.items()
        self.categorical = {name for name, dtype in dtypes if isinstance(dtype, pd.CategoricalDtype)}
        self.pedigree = pedigree(names)
        self.phenotype = self.pedigree[-1] if len(self.pedigree) == len(PEDIGREE) else None
        if self.pedigree:
            self.label(self.pedigree[:2])
            opening = f"{self.account.pop().removesuffix('.')};" if self.account else f"{self.source} has"
            self.account.append(f"{opening} PLINK's layout, so −9 is missing.")

    def label(self, ids: Sequence[str]) -> None:
        """Name the rows by these columns. A row that lacks one of them has no name."""
        parts = zip(*map(self.texts, ids), strict=True)
        self.labels = np.array([" ".join(cells) if all(cells) else "" for cells in parts], dtype=object)

    def take_labels(self) -> None:
        """Name the rows by the first column of words, or else by the first of all, which then is a column no more.

        Row names that are words already give way only to other distinct words.
        """
        names = self.frame.columns.tolist()
        name = next(filter(self.holds_words, names), names[0])
        has_names = self.labels is not None and any(map(cells.is_text, self.labels))
        if has_names and not (self.holds_words(name) and len(set(self.texts(name))) == len(self.frame)):
            return
        self.label([name])
        self.frame = self.frame.drop(columns=name)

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

    def lookup_all(self, names: Sequence[str]) -> list[str | None]:
        """The column of each name: exactly, or else in any case."""
        own = set(self.frame.columns.tolist())
        alike: dict[str, str | None] = {}
        for column in () if own.issuperset(names) else own:
            alike[folded(column)] = None if folded(column) in alike else column
        return [name if name in own else alike.get(folded(name)) for name in names]

    def lookup(self, name: str) -> str | None:
        return name if name in self.frame.columns else self.lookup_all([name])[0]

    def find(self, name: str, key: str, beside: "Table | None" = None) -> str:
        """`beside` is a second table that lacks it too."""
        if (column := self.lookup(name)) is not None:
            return column
        hint = self._hint(name)
        if not self.named and not self.keys:
            hint = f"Columns without names are counted from 1, and called {some(self.frame.columns, 3)}."
        elif not self.named:
            hint += " It was read as having no header: if it has one, set `header: true` or `separator`"
            hint += (
                "." if self.skip_key == "skip" else f", as in `response_file: {{file: {self.source}, header: true}}`."
            )
        if beside is not None:
            hint += f" Nor has {beside.source}. {beside._hint(name)}"
        raise InputError(f"{self.source} has no column `{name}`. {hint}", key)

    def _hint(self, name: str) -> str:
        names = {folded(column): column for column in self.frame.columns}
        close = difflib.get_close_matches(folded(name)[:100], names, n=1)
        return f"Did you mean `{names[close[0]]}`?" if close else f"It has {some(self.frame.columns, 10)}."

    def place(self, position: int, name: str) -> str:
        return f"{self.source}, row {self.frame.index[position]}, column `{name}`"

    def texts(self, name: str) -> Array:
        return as_labels(self.frame[name])

    def numbers(self, name: str, key: str, remedy: str) -> Array:
        """A column with NaN for its missing cells. `remedy` is for a column that holds no numbers at all."""
        column = self.frame[name]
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

    def holds_words(self, name: str) -> bool:
        """Whether it has some words, and no numbers."""
        if self.frame[name].dtype.kind in "biuf":
            return False
        values = [self._number(cell) for cell in self.frame[name]]
        return None in values and all(value is None or np.isnan(value) for value in values)

    def categories(self, name: str) -> tuple[Array, list[str]]:
        """Each row's place among the levels, or NaN; and the levels: in pandas' order, or else by value or alphabet."""
        texts = [unicodedata.normalize("NFC", text) for text in self.texts(name)]
        found = set(texts) - NO_LEVEL - ({str(PLINK_MISSING)} if self.pedigree else set())
        if name in self.categorical:
            own = (unicodedata.normalize("NFC", level) for level in as_labels(self.frame[name].cat.categories))
            levels = [level for level in dict.fromkeys(own) if level in found]
        else:
            values = {level: cells.number(level, self.decimal) for level in found}
            numeric = all(value is not None and np.isfinite(value) for value in values.values())
            levels = sorted(found, key=lambda level: (values[level] if numeric else level.casefold(), level))
        codes = {level: float(code) for code, level in enumerate(levels)}
        return np.array([codes.get(text, np.nan) for text in texts]), levels

    def _number(self, cell: Any) -> float | None:
        if isinstance(cell, str):
            return cells.number(cell, self.decimal)
        try:
            return np.nan if pd.isna(cell) else float(cell)
        except (TypeError, ValueError, OverflowError):
            return None


def folded(name: str) -> str:
    return name.strip().lstrip("#").casefold()


def pedigree(names: Sequence[str]) -> list[str]:
    first = [folded(name) for name in names[: len(PEDIGREE)]]
    if first[:1] == ["iid"]:  # PLINK 2 may leave out the family
        return list(names[:1])
    return next((list(names[:count]) for count in (len(PEDIGREE), 2) if first[:count] == PEDIGREE[:count]), [])


def from_frame(source: str, values: Any, names: Sequence[str] | None = None) -> Table:
    """A DataFrame, a Series or an array. Columns without names are SOURCE1, SOURCE2 and so on."""
    labelled = isinstance(values, pd.DataFrame | pd.Series)
    frame = pd.DataFrame(values, columns=names, copy=False)
    named = not isinstance(frame.columns, pd.RangeIndex)
    names = [str(name) if named else f"{source}{j}" for j, name in enumerate(frame.columns, 1)]
    labels = as_labels(frame.index.to_flat_index()) if labelled else None
    return Table(source, frame.set_axis(names, axis=1), named, labels=labels)


def as_labels(column: Any) -> Array:
    return np.array(list(map(_label, column)), dtype=object)


def _label(cell: Any) -> str:
    """A missing cell turns pandas' integers into floats, which must still match."""
    if isinstance(cell, float) and cell.is_integer():
        return str(int(cell))
    if isinstance(cell, bytes):  # as Hive and Impala store text in Parquet
        cell = cell.decode(errors="backslashreplace")
    return "" if pd.isna(cell) is True else str(cell).strip()
