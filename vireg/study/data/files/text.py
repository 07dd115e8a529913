"""A table from delimited text.

pandas reads the rows, once the layout is known. It fills a short row with missing cells and cannot tell one from an
empty row, so the rows that end in a missing cell, and only those, are split again to see what they were.
"""

import warnings
from collections.abc import Collection, Sequence
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from vireg.errors import InputError
from vireg.model.arrays import Array
from vireg.study.data.files import cells, delimited
from vireg.study.data.files.delimited import TextKeys
from vireg.study.data.files.layout import Layout, are_labels, find_layout
from vireg.study.data.files.tables import BYTES_A_CELL, NO_LEVEL, Table, as_labels, folded, pedigree
from vireg.study.memory import require_memory
from vireg.study.phrases import plural, some


def read_text(
    path: Path, keys: TextKeys, prefix: str, wanted: Collection[str], ids: Sequence[str], factors: Collection[str]
) -> Table:
    """`ids` and `factors` are kept as they were typed. The ids come first if there is no header."""
    layout = find_layout(path, keys, wanted)
    size = path.stat().st_size / layout.row_length * layout.width
    require_memory(size * BYTES_A_CELL, f"reading {path.name}", "file")
    header = layout.header or [""] * layout.width
    names = [name or f"{prefix}{j}" for j, name in enumerate(header, 1)]
    if layout.header is None and len(ids) < layout.width and not set(ids) & set(names):
        names[: len(ids)] = header[: len(ids)] = ids
    as_text = {folded(name) for name in [*ids, *factors, *pedigree(names)[:2]]}
    typed = [j for j, name in enumerate(names) if folded(name) in as_text]
    frame = _parse(path, keys, layout, typed, [j for j in typed if folded(names[j]) in map(folded, factors)])
    empty = _empty_rows(path, keys, layout, set(frame.index[_blank(frame[layout.width - 1])]))
    frame = frame.drop(index=empty) if empty else frame

    vacant = [j for j, name in enumerate(header) if not name and _blank(frame[j]).all()]
    if layout.header and not header[-1] and layout.width - 1 not in vacant and _blank(frame[layout.width - 1])[0]:
        raise InputError(f"{path.name} has values in its last column, but no heading. Name every column.", "file")
    spoken_for = as_text | {folded(name) for name in wanted}
    free = [j for j, name in enumerate(names) if (j == 0 or not header[j]) and folded(name) not in spoken_for]
    labelled = [j for j in free if j not in vacant and _are_row_names(frame[j], j, layout)][:1]
    labels = as_labels(frame[labelled[0]]) if labelled else None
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


def _parse(path: Path, keys: TextKeys, layout: Layout, as_text: list[int], factors: list[int]) -> pd.DataFrame:
    """The rows below the header, indexed by their numbers in the file."""
    first = layout.above + 1
    skipped = [row for row in keys.skipped if row >= first]
    missing: Any = cells.MISSING
    if factors:  # `None` is as likely to be a level
        missing = dict.fromkeys(range(layout.width), missing) | dict.fromkeys(factors, NO_LEVEL)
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
                na_values=missing,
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
    return column.isna().to_numpy() if column.dtype.kind in "biuf" else as_labels(column) == ""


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
    labels = as_labels(column)
    return are_labels(list(labels)) if unheaded else all(label[:1].isalpha() for label in labels)
