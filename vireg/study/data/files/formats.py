"""A table from a file of any format, which is told by its first bytes and read by that format's own library."""

import csv
import importlib
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pandas as pd

from vireg.errors import InputError
from vireg.study.data.files.cells import is_text
from vireg.study.data.files.delimited import TextKeys, first_bytes
from vireg.study.data.files.tables import BYTES_A_CELL, Table, folded, from_frame
from vireg.study.data.files.text import read_text
from vireg.study.memory import require_memory
from vireg.study.phrases import plural, some

WORKBOOKS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")  # .xlsx, .xlsb and .ods; .xls
PARQUET, BED = b"PAR1", b"\x6c\x1b\x01"
FAM, BIM = ["FID", "IID", "PAT", "MAT", "SEX", "PHENOTYPE"], ["CHR", "ID", "CM", "BP", "A1", "A2"]
BED_NEEDS = "A .bed needs its own .bim and .fam beside it, under the same name, each with six columns."


def open_table(
    path: Path,
    keys: TextKeys,
    prefix: str,
    wanted: Collection[str] = (),
    ids: Sequence[str] = (),
    factors: Collection[str] = (),
) -> Table:
    """`wanted` are the columns that the config names. Columns without names are PREFIX1, PREFIX2 and so on."""
    start = first_bytes(path)
    if start.startswith(WORKBOOKS):
        with _sheet_as_text(path, keys.sheet, wanted) as (text, sheet):
            keys = keys.model_copy(update={"separator": ",", "encoding": "utf-8"})
            table = read_text(text, keys, prefix, wanted, ids, factors)
        table.account[0] = table.account[0].replace("comma-separated", f"sheet {sheet}")
        return table
    if start.startswith((PARQUET, BED)):
        frame = _with_index_as_columns(_parquet(path), wanted) if start.startswith(PARQUET) else _bed(path)
        table = from_frame(path.name, frame)
        table.account.insert(0, f"{path.name}: {plural(len(table.frame), 'row')} and {table.frame.shape[1]:,} columns.")
        return table
    return read_text(path, keys, prefix, wanted, ids, factors)


def open_without_keys(
    path: Path, prefix: str, wanted: Collection[str] = (), ids: Sequence[str] = (), factors: Collection[str] = ()
) -> Table:
    """For a file whose layout cannot be set."""
    try:
        table = open_table(path, TextKeys(), prefix, wanted, ids, factors)
    except InputError as error:
        remedy = " Those keys are for `data` only: save this file as plain CSV in UTF-8, with a header."
        raise InputError(str(error) + (remedy if error.key in TextKeys.model_fields else "")) from None
    table.keys = None
    return table


@contextmanager
def blamed_on(key: str, file: str) -> Iterator[None]:
    """For a further file, whose layout is set under its own key."""
    try:
        yield
    except InputError as error:
        remedy = f" For this file, write it as `{key}: {{file: {file}, {error.key}: …}}`."
        raise InputError(str(error) + (remedy if error.key in TextKeys.model_fields else ""), key) from None


def _extra(module: str, extra: str, path: Path) -> Any:
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError:
        raise InputError(f"reading {path.name} needs an extra: pip install 'vireg[{extra}]'.", "file") from None


@contextmanager
def _sheet_as_text(path: Path, name: str | None, wanted: Collection[str]) -> Iterator[tuple[Path, str]]:
    """A sheet saved as CSV, since people lay out both alike: with titles, empty rows and numbers typed as text."""
    from python_calamine import CalamineError, CalamineWorkbook

    try:
        with path.open("rb") as file:
            book = CalamineWorkbook.from_filelike(file)
        if name is not None and name not in book.sheet_names:
            raise InputError(f"{path.name} has no sheet `{name}`. It has {some(book.sheet_names, 10)}.", "sheet")
        names = book.sheet_names if name is None else [name]
        loaded = (book.get_sheet_by_name(name, load_merged_cells=False) for name in names)
        sheets = {sheet.name: sheet.to_python(skip_empty_area=False) for sheet in loaded}
    except CalamineError as error:
        cause = f"{path.name} is a zip archive of other things, or is damaged or cut short ({error})."
        raise InputError(f"{cause} Save the table as CSV, or save it again with no password.", "file") from None
    name = _choose_sheet(sheets, wanted, path.name)
    with TemporaryDirectory() as folder:
        with (text := Path(folder, path.name)).open("w", encoding="utf-8", newline="") as out:
            csv.writer(out).writerows(map(_as_typed, row) for row in sheets[name])
        yield text, name


def _as_typed(cell: Any) -> Any:
    """A workbook holds whole numbers, such as ids, as floats."""
    return int(cell) if type(cell) is float and cell.is_integer() and abs(cell) < 2**53 else cell


def _choose_sheet(sheets: dict[str, list[list[Any]]], wanted: Collection[str], source: str) -> str:
    """The one that has most of the wanted names, and some numbers."""

    def merit(rows: list[list[Any]]) -> tuple[bool, int]:
        words = {folded(cell) for row in rows for cell in row if type(cell) is str}
        numbers = any(type(cell) in (int, float) for row in rows for cell in row)
        return numbers, len(words & set(map(folded, wanted)))

    merits = {name: merit(rows) if len(sheets) > 1 else (True, 0) for name, rows in sheets.items()}
    best = [name for name in sheets if merits[name] == max(merits.values())]
    if len(best) != 1:
        raise InputError(f"{source} has the sheets {some(best, 10)}. Name one in `sheet`.", "sheet")
    return best[0]


def _parquet(path: Path) -> pd.DataFrame:
    parquet = _extra("pyarrow.parquet", "parquet", path)
    try:
        with parquet.ParquetFile(path) as file:
            cells = file.metadata.num_rows * file.metadata.num_columns
            require_memory(cells * BYTES_A_CELL, f"reading {path.name}", "file")
            return file.read(use_threads=False).to_pandas(use_threads=False)
    except InputError:
        raise
    except (ValueError, OSError, NotImplementedError) as error:
        raise InputError(f"{path.name} is damaged or cut short ({error}). Copy or save it again.", "file") from None


def _with_index_as_columns(frame: pd.DataFrame, wanted: Collection[str]) -> pd.DataFrame:
    """A file's index is a column to whoever names it. One that pandas stored without a name is never a predictor."""
    if stored := [name for name in frame.columns if str(name).startswith("__index_level_")]:
        frame = frame.set_index(stored)
    absent = set(map(folded, wanted)) - {folded(str(name)) for name in frame.columns}
    for name in reversed(frame.index.names):
        if name is not None and folded(str(name)) in absent:
            frame.insert(0, name, frame.index.get_level_values(name))
    return frame


def _bed(path: Path) -> pd.DataFrame:
    """The table that `plink --recode A` writes. A variant's name ends in the allele that is counted."""
    reader = _extra("bed_reader", "plink", path)
    people, variants = _beside_bed(path, ".fam", FAM), _beside_bed(path, ".bim", BIM)
    if len(words := people["SEX"][people["SEX"].map(is_text)]):
        cause = f"{path.stem}.fam, row {words.index[0]}: the sex is `{words.iloc[0]}`."
        raise InputError(f"{cause} Write 1, 2 or 0, and give the file no header.", "file")
    people["SEX"] = people["SEX"].mask(people["SEX"] == "0")
    require_memory(len(people) * len(variants) * BYTES_A_CELL / 2, f"reading {path.name}", "file")
    slots = len(people) + -len(people) % 4  # a byte holds four people
    try:
        with reader.open_bed(path, slots, len(variants), count_A1=True, num_threads=1) as bed:
            counts = bed.read(np.s_[: len(people), :], dtype="float32")
            spare = bed.read(np.s_[len(people) :, :], dtype="int8")
    except (ValueError, OSError) as error:
        raise InputError(f"{path.name} cannot be read ({error}). {BED_NEEDS}", "file") from None
    if (spare != spare[:, :1]).any():
        raise InputError(f"{path.name} has genotypes of more people than its .fam lists. {BED_NEEDS}", "file")
    names = variants["ID"].mask(variants["ID"] == ".", variants["CHR"] + ":" + variants["BP"]) + "_" + variants["A1"]
    return pd.concat([people, pd.DataFrame(counts, people.index, names.tolist(), copy=False)], axis=1)


def _beside_bed(path: Path, suffix: str, columns: list[str]) -> pd.DataFrame:
    """A .fam or .bim as text. PLINK takes any spaces and empty lines in them, which bed-reader does not."""
    beside = path.with_suffix(suffix)
    try:
        frame = pd.read_csv(beside, sep=r"\s+", header=None, usecols=range(len(columns)), dtype=str, na_filter=False)
    except (ValueError, OSError) as error:
        raise InputError(f"{beside.name} cannot be read ({error}). {BED_NEEDS}", "file") from None
    frame = frame.set_axis(columns, axis=1).set_axis(pd.RangeIndex(1, len(frame) + 1))
    for row in frame.index[frame[columns[-1]] == ""]:
        raise InputError(f"{beside.name}, row {row} has too few cells. {BED_NEEDS}", "file")
    return frame
