"""NumPy's files, and the checks that arrays must pass."""

import zipfile
import zlib
from pathlib import Path
from typing import Any

import numpy as np

from vireg.errors import InputError
from vireg.model.arrays import Array
from vireg.study.data.files.delimited import first_bytes
from vireg.study.memory import require_memory


def is_numpy(path: Path) -> bool:
    """An .npz is a zip archive, as a workbook is, but holds nothing else than arrays."""
    if not first_bytes(path).startswith(b"PK"):
        return first_bytes(path) == b"\x93NUMPY"
    try:
        with zipfile.ZipFile(path) as archive:
            return all(name.endswith(".npy") for name in archive.namelist())
    except zipfile.BadZipFile:
        return False


def load(path: Path) -> dict[str, Array]:
    """The arrays by their names, in lower case. That of an .npy file is called x."""
    try:
        with path.open("rb") as file:
            loaded = np.load(file, allow_pickle=False)
            if isinstance(loaded, np.ndarray):
                return {"x": loaded}
            require_memory(sum(member.file_size for member in loaded.zip.infolist()), f"reading {path.name}", "file")
            if len({name.lower() for name in loaded}) < len(loaded):
                raise InputError(f"{path.name} has arrays whose names differ only in case. Rename them.", "file")
            return {name.lower(): array for name, array in loaded.items()}
    except InputError:
        raise
    except (ValueError, OSError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        remedy = "Save it again with numpy.savez, from numbers or text: x.astype(float), names.astype(str)."
        raise InputError(f"{path.name} cannot be loaded ({error}). {remedy}", "file") from None


def real(values: Any, name: str, dimensions: int, missing: bool = False) -> Array:
    """A finite float64 array; or one with NaN, if cells may be `missing`. A vector and one column are the same."""
    if hasattr(values, "toarray"):  # SciPy's sparse matrices
        require_memory(8.0 * values.shape[0] * values.shape[-1], f"{name}, once dense,", "file")
        values = values.toarray()
    if np.ma.isMaskedArray(values):
        values = np.ma.filled(values.astype(float), np.nan)
    try:
        array = np.asarray(values)
    except ValueError:
        raise InputError(f"{name} has rows of different lengths.", "file") from None
    if array.dtype.kind not in "biuf":
        raise InputError(f"{name} must be an array of real numbers, but holds {array.dtype.name}.", "file")
    if (dimensions, array.ndim) == (2, 1):
        array = array[:, None]
    if dimensions < 2 and array.ndim > dimensions and array.size == max(array.shape) ** dimensions:
        array = array.reshape((-1,) * dimensions)
    if array.ndim != dimensions or not array.size:
        wanted = ["one number", "a vector", "a matrix"][dimensions]
        raise InputError(f"{name} must be {wanted}, but has shape {array.shape}.", "file")
    array = array.astype(float, copy=False)
    if (bad := np.isinf(array) if missing else ~np.isfinite(array)).any():
        at = np.unravel_index(bad.argmax(), array.shape)
        place = f"{name}[{', '.join(map(str, at))}]" if at else name
        raise InputError(f"{place} is {array[at]}. Every value must be finite.", "file")
    return array


def column_names(names: Any, p: int) -> tuple[str, ...] | None:
    if names is None:
        return None
    names = np.asarray(names).astype(str)
    if names.shape != (p,) or len(set(names)) < p:
        raise InputError(f"names must be {p} distinct names, one for each column.", "file")
    return tuple(names.tolist())
