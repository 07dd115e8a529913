"""NumPy's files, and the checks that arrays and summary statistics must pass. Nothing here alters a value."""

import zipfile
import zlib
from pathlib import Path
from typing import Any

import numpy as np

from vireg.errors import InputError
from vireg.model.arrays import Array
from vireg.study.data.delimited import first_bytes
from vireg.study.memory import require_memory

# XᵀX may be this far from a true Gram matrix, entry by entry: relative to its diagonal, as after float32 or six
# significant digits; and absolutely, if it has been rounded to six decimals.
RELATIVE_ROUNDING, DECIMALS = 1e-5, 6


def is_numpy(path: Path) -> bool:
    return first_bytes(path).startswith((b"\x93NUMPY", b"PK\x03\x04", b"PK\x05\x06"))


def load(path: Path) -> dict[str, Array]:
    """The arrays by their names, in lower case. That of an .npy file is called x."""
    try:
        with path.open("rb") as file:
            loaded = np.load(file, allow_pickle=False)
            if isinstance(loaded, np.ndarray):
                return {"x": loaded}
            members = loaded.zip.infolist()
            if not all(member.filename.endswith(".npy") for member in members):
                raise InputError(f"{path.name} is a workbook or a zip archive. Save the table as CSV.", "file")
            require_memory(sum(member.file_size for member in members), f"reading {path.name}", "file")
            if len({name.lower() for name in loaded}) < len(loaded):
                raise InputError(f"{path.name} has arrays whose names differ only in case. Rename them.", "file")
            arrays = {}
            for name in loaded:
                try:
                    arrays[name.lower()] = loaded[name]
                except ValueError as error:
                    raise InputError(
                        f"{path.name}: the array `{name}` cannot be loaded ({error}). If it holds Python objects, "
                        f"save it as {name}.astype({'str' if name.lower() == 'names' else 'float'}).",
                        "file",
                    ) from None
            return arrays
    except InputError:
        raise
    except (ValueError, OSError, EOFError, MemoryError, zipfile.BadZipFile, zlib.error) as error:
        raise InputError(
            f"{path.name} cannot be loaded ({error}). Save it again with numpy.savez, from arrays of numbers or text.",
            "file",
        ) from None


def real(values: Any, name: str, dimensions: int, missing: bool = False) -> Array:
    """A finite float64 array; or one with NaN, if cells may be `missing`. A single row or column is a vector."""
    if np.ma.isMaskedArray(values):
        values = np.ma.filled(values.astype(float), np.nan)
    try:
        array = np.asarray(values)
    except ValueError:
        raise InputError(f"{name} has rows of different lengths.", "file") from None
    if array.dtype.kind not in "biuf":
        raise InputError(f"{name} must be a dense array of real numbers, but holds {array.dtype.name}.", "file")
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


def rounding(xtx: Array) -> float:
    """Its relative error. Single precision shows in the values, even if they were widened afterwards."""
    with np.errstate(over="ignore"):
        single = np.array_equal(xtx, xtx.astype(np.float32))
    counts = np.array_equal(xtx, xtx.round()) and np.abs(xtx).max() < 2**24  # which it holds exactly
    return float(np.finfo(np.float32 if single and not counts else float).eps)


def statistics(arrays: dict[str, Array]) -> tuple[Array, Array, int, float]:
    """XᵀX, Xᵀy, n and yᵀy (NaN if absent), provided that some X and y could have given them."""
    xtx, xty, n = real(arrays["xtx"], "xtx", 2), real(arrays["xty"], "xty", 1), float(real(arrays["n"], "n", 0))
    yty = float(real(arrays["yty"], "yty", 0)) if "yty" in arrays else np.nan
    p = len(xty)
    if xtx.shape != (p, p):
        raise InputError(f"xtx has shape {xtx.shape}, but xty has {p} entries. It must be {p} by {p}.", "file")
    if not (n >= 1 and n.is_integer()):
        raise InputError(f"n is {n:g}. It must be the number of rows of X.", "file")

    size = np.abs(xtx.diagonal())
    rounded = np.array_equal(xtx, xtx.round(DECIMALS))
    slack = RELATIVE_ROUNDING * size + 10.0**-DECIMALS * rounded + 1e-300
    if (skew := np.abs(xtx - xtx.T) > np.outer(np.sqrt(slack), np.sqrt(slack))).any():
        i, j = np.unravel_index(skew.argmax(), skew.shape)
        raise InputError(f"xtx is not symmetric: [{i}, {j}] is {xtx[i, j]:g} and [{j}, {i}] is {xtx[j, i]:g}.", "file")
    xtx = (xtx + xtx.T) / 2
    try:  # independent errors of size ε move the eigenvalues by about ε√p
        root = np.linalg.cholesky(xtx + np.diag(slack * np.sqrt(p)))
    except np.linalg.LinAlgError:
        raise InputError(
            f"xtx has the eigenvalue {np.linalg.eigvalsh(xtx)[0]:.3g}, so it is not XᵀX for any X. "
            "Compute it from the same rows for all columns, and keep at least six decimals.",
            "file",
        ) from None
    if p > n:
        some = slice(2 * int(n) + 100)  # enough columns to show it, at a cost that does not grow with p
        scaled = xtx[some, some] / np.outer(np.sqrt(slack[some]), np.sqrt(slack[some]))
        if (rank := np.sum(np.linalg.eigvalsh(scaled) > np.sqrt(p))) > n:
            raise InputError(
                f"xtx has rank {rank} or more, which X cannot have with n = {n:.0f} rows. Check n.", "file"
            )
    if (empty := (size == 0) & (xty != 0)).any():
        raise InputError(f"xtx says that column {empty.argmax()} is zero, but xty does not. Check both.", "file")
    if not np.isnan(yty):
        explained = float(np.sum(np.linalg.solve(root, xty) ** 2))
        if explained > yty * (1 + RELATIVE_ROUNDING) + 10.0**-DECIMALS * rounded:
            raise InputError(
                f"yty is {yty:.6g}, but xtx and xty imply at least {explained:.6g}. "
                "Compute all three from the same data, or leave yty out and do without `log_evidence`.",
                "file",
            )
    return xtx, xty, int(n), yty
