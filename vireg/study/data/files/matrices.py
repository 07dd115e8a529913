"""A matrix from a file of any format, with its columns' names if it has any."""

from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from vireg.errors import InputError
from vireg.model.arrays import Array
from vireg.study.data.files import arrayfiles
from vireg.study.phrases import some

if TYPE_CHECKING:  # pandas is not imported for arrays
    from vireg.study.data.files.tables import Table

Matrix = tuple[Array, tuple[str, ...] | None]


def read_matrix(path: Path) -> Matrix:
    """A design or a covariance."""
    if arrayfiles.is_numpy(path):
        return from_arrays(path)
    from vireg.study.data.files.formats import open_without_keys

    matrix, names = from_table(table := open_without_keys(path, "x"))
    if len(holes := np.argwhere(np.isnan(matrix))):
        raise InputError(f"{table.place(holes[0, 0], table.frame.columns[holes[0, 1]])} is missing. Fill it in.")
    return matrix, names


def from_arrays(path: Path, missing: bool = False) -> Matrix:
    arrays = arrayfiles.load(path)
    names = arrays.pop("names", None)
    if "x" not in arrays and len(arrays) != 1:
        raise InputError(f"{path.name} must hold one matrix, or one named x, but has: {some(list(arrays))}.")
    matrix = arrayfiles.real(arrays["x"] if "x" in arrays else arrays.popitem()[1], path.name, 2, missing)
    return matrix, arrayfiles.column_names(names, matrix.shape[1])


def from_table(table: "Table") -> Matrix:
    names = tuple(name for name in table.frame.columns.tolist() if name not in table.pedigree)
    matrix = np.empty((len(table.frame), len(names)), order="F")
    for j, name in enumerate(names):
        matrix[:, j] = table.numbers(name, "file", "Remove the column.")
    return matrix, names if table.named else None
