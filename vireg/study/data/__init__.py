"""The user's own data: the `data:` section of a config, and its counterpart for arrays and DataFrames.

    text → layout → tables ─┐
                 DataFrame ─┴→ regression → X, y ─┐
    .npz or arrays → arrayfiles ──────────────────┴→ Data, with an account of all that was done to it

An InputError's key is one of the section's own.
"""

import hashlib
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from vireg.errors import InputError
from vireg.model.arrays import Array
from vireg.model.problem import Data
from vireg.study.data import arrayfiles, regression
from vireg.study.data.delimited import Skip, TextKeys
from vireg.study.data.regression import Roles
from vireg.study.phrases import plural, some
from vireg.study.syntax.fields import validate
from vireg.study.syntax.formulas import LARGEST

if TYPE_CHECKING:  # pandas is not imported for arrays
    from vireg.study.data.tables import Table


class Files(TextKeys):
    file: str
    response_file: str | None = None
    response_skip: Skip = 0


class DataSource(Roles, Files):
    """The `data:` section."""


class Observed(NamedTuple):
    data: Data
    account: list[str]  # what was read, dropped and imputed, a sentence a line
    digest: str  # of the values and of what was done to them; not of paths, layout or the rounding in XᵀX
    response_digest: str  # equal where `log_evidence` is the density of the same thing
    arrays: tuple[Array, Array] | None = None  # X and y as they enter the regression, for `residual_variance`
    rounding: float = 0.0  # of summary statistics, relative to their size


def read_data(source: DataSource, folder: Path) -> Observed:
    """Paths are relative to `folder`."""
    path = folder / Path(source.file).expanduser()
    if arrayfiles.is_numpy(path):
        arrays = arrayfiles.load(path)  # first, since a workbook begins as an .npz does
        _refuse_keys(
            source,
            [*(key for key in Files.model_fields if key != "file"), "response", "id"],
            f"{path.name} holds arrays",
        )
        return _from_file_of_arrays(path, arrays, source)
    from vireg.study.data.tables import read_table

    wanted = [name for name in (source.response, source.id, *source.drop, *source.covariates) if name]
    table = responses = read_table(path, source, "x", wanted, source.id)
    if source.response_file is None:
        _refuse_keys(source, ["response_skip"], "there is one table")
    else:
        second = folder / Path(source.response_file).expanduser()
        try:
            responses = read_table(
                second, source.model_copy(update={"skip": source.response_skip}), "y", wanted, source.id
            )
            responses.skip_key = "response_skip"
        except InputError as error:
            key = {"file": "response_file", "skip": "response_skip"}.get(error.key or "", error.key)
            raise InputError(str(error).replace("`skip", "`response_skip"), key) from None
    return _from_tables(table, responses, source, source.intercept is not False)


def prepare(x: Any, y: Any = None, *, names: Sequence[str] | None = None, **keys: Any) -> Observed:
    """Data from memory, which is left as it was.

    A DataFrame is a table, and y is one of its columns' names, a Series, a second DataFrame or an array. An array x
    is used as it stands unless `keys`, those of `Roles`, say otherwise.
    """
    if isinstance(y, str):
        y, keys = None, keys | {"response": y}
    roles = validate(Roles, {key: value for key, value in keys.items() if value is not None})
    if not hasattr(x, "columns"):
        if y is None:
            raise InputError("y is missing. Give an array with an entry for each row of x.", "y")
        return _from_arrays(x, y, names, roles)
    if names is not None:
        raise InputError("a DataFrame's columns have their own names. Leave `names` out.", "names")
    from vireg.study.data.tables import from_frame

    table = responses = from_frame("x", x)
    if y is not None:
        responses = from_frame("y", y if hasattr(y, "iloc") else arrayfiles.real(y, "y", 1, missing=True))
    return _from_tables(table, responses, roles, roles.intercept is not False)


def read_matrix(path: Path) -> tuple[Array, tuple[str, ...] | None]:
    """A design or a covariance, with its columns' names if it has any."""
    try:
        return _matrix_of_arrays(path) if arrayfiles.is_numpy(path) else _matrix_of_text(path)
    except InputError as error:
        remedy = " Those keys are for `data` only: save this matrix as plain CSV or .npy."
        raise InputError(str(error) + remedy * (error.key in TextKeys.model_fields)) from None


def residual_variance(observed: Observed) -> float:
    """The least-squares estimate of σ²: the residual sum of squares over n − rank X.

    XᵀX gives it quickly, but squares X's condition number. So X itself is used where too few digits would be left.
    """
    data = observed.data
    if np.isnan(data.yty):
        raise InputError("`residual` needs yty. Add it to the file, or give σ² as a number.", "sigma2")
    used = np.flatnonzero(data.diagonal > 0)
    if len(used) >= data.n:
        raise InputError(
            f"`residual` needs n > p, but n = {data.n} and p = {len(used)}. Give σ² as a number.", "sigma2"
        )
    lengths = np.sqrt(data.diagonal[used])  # scaling the columns makes the rank independent of their units
    cosines = data.gram.dense()[np.ix_(used, used)] / np.outer(lengths, lengths) + np.eye(len(used))
    values, vectors = np.linalg.eigh(cosines)
    margin = 1e-8 if observed.arrays else 100 * observed.rounding  # for eight digits, or two if there is no X
    if values.min(initial=1) > margin:
        along = vectors.T @ (data.xty[used] / lengths)
        residual = data.yty - np.sum(along**2 / values)
        if residual > margin * (data.yty + np.sum((along / values) ** 2)):
            return float(residual / (data.n - len(used)))
    if not observed.arrays:
        raise InputError(
            "these statistics have too few digits for `residual`: the columns are collinear, or fit y almost exactly. "
            "Give σ² as a number, or give x and y.",
            "sigma2",
        )
    x, y = observed.arrays[0][:, used] / lengths, observed.arrays[1]
    fit, _, rank, _ = np.linalg.lstsq(x, y, rcond=regression.ROUNDING)
    if (residual := np.sum((y - x @ fit) ** 2)) <= regression.ROUNDING**2 * (data.yty + fit @ fit):
        raise InputError("X fits y exactly, so `residual` is zero. Is y among the predictors?", "sigma2")
    return float(residual / (data.n - rank))


def check_digits(observed: Observed, ridge: float) -> None:
    """Refuse summary statistics whose rounding is over a hundredth of XᵀX + ridge·I, the posterior's precision."""
    matrix = observed.data.gram.dense() + np.diag(observed.data.diagonal * (1 - 100 * observed.rounding) + ridge)
    try:
        np.linalg.cholesky(matrix)
    except np.linalg.LinAlgError:
        raise InputError(
            "xtx has too few digits: its columns are so collinear that, under this prior and σ², rounding would decide "
            "the answer. Compute it again from X in double precision (x.astype(float)), or give x and y.",
            "file",
        ) from None


def _matrix_of_arrays(path: Path) -> tuple[Array, tuple[str, ...] | None]:
    arrays = arrayfiles.load(path)
    names = arrays.pop("names", None)
    if "x" not in arrays and len(arrays) != 1:
        raise InputError(f"{path.name} must hold one matrix, or one named x, but has: {some(list(arrays))}.")
    matrix = arrayfiles.real(arrays["x"] if "x" in arrays else arrays.popitem()[1], path.name, 2)
    return matrix, arrayfiles.column_names(names, matrix.shape[1])


def _matrix_of_text(path: Path) -> tuple[Array, tuple[str, ...] | None]:
    from vireg.study.data.tables import read_table

    table = read_table(path, TextKeys(), "x")
    names, table.skip_key = tuple(table.frame.columns), None
    matrix = np.column_stack([table.numbers(name, "file", "Remove the column.") for name in names])
    if len(holes := np.argwhere(np.isnan(matrix))):
        raise InputError(f"{table.place(holes[0, 0], names[holes[0, 1]])} is missing. Fill it in.")
    return matrix, names if table.named else None


def _given(section: Roles, keys: Iterable[str]) -> list[str]:
    """Those of the keys that ask for something."""
    return [key for key in keys if getattr(section, key) not in (type(section).model_fields[key].default, False)]


def _refuse_keys(section: Roles, keys: Iterable[str], reason: str) -> None:
    for key in _given(section, keys):
        raise InputError(f"{reason}, to which `{key}` does not apply. Remove it.", key)


def _from_file_of_arrays(path: Path, arrays: dict[str, Array], source: DataSource) -> Observed:
    if not (arrays.keys() >= {"x", "y"} or arrays.keys() >= {"xtx", "xty", "n"}):
        raise InputError(
            f"{path.name} has the arrays: {some(list(arrays), 10) or 'none'}. "
            "It needs x and y; or xtx, xty, n and optionally yty. Use numpy.savez(file, x=x, y=y).",
            "file",
        )
    raw = arrays.keys() >= {"x", "y"}
    used = ["x", "y"] if raw else [name for name in ("xtx", "xty", "yty", "n") if name in arrays]
    if not raw:
        _refuse_keys(source, Roles.model_fields, f"{path.name} holds summary statistics")
    try:
        observed = _from_arrays(arrays["x"], arrays["y"], arrays.get("names"), source) if raw else _summary(arrays)
    except InputError as error:
        raise InputError(f"{path.name}: {error}", error.key) from None
    line = f"{path.name}: {', '.join(used)}, with n = {len(arrays['x']) if raw else observed.data.n:,}"
    line += f" and p = {len(observed.data.xty):,}"
    if unused := [name for name in arrays if name not in [*used, "names"]]:
        line += f"; not used: {some(unused)}"
    return observed._replace(account=[line + ".", *observed.account])


def _summary(arrays: dict[str, Array]) -> Observed:
    xtx, xty, n, yty = arrayfiles.statistics(arrays)
    names = arrayfiles.column_names(arrays.get("names"), len(xty))
    response = _digest(n, xty if np.isnan(yty) else yty)
    account = ["There is no yty, so gaps are given but `log_evidence` is not."] if np.isnan(yty) else []
    data, digest = Data.from_statistics(xtx, xty, n, yty, names), _digest(response, xtx, xty, names)
    return Observed(data, account, digest, response, rounding=arrayfiles.rounding(arrays["xtx"]))


def _from_arrays(x: Any, y: Any, names: Any, roles: Roles) -> Observed:
    plain = not _given(roles, Roles.model_fields)
    x, y = arrayfiles.real(x, "x", 2, missing=not plain), arrayfiles.real(y, "y", 1, missing=not plain)
    if len(x) != len(y):
        raise InputError(f"x has {plural(len(x), 'row')} and y has {len(y):,}. Is x transposed?", "file")
    names = arrayfiles.column_names(names, x.shape[1])
    if plain:
        columns = regression.Columns(x, y, np.empty((len(y), 0)), names or ())
        digests = _digests(columns, False, False)
        regression.refuse_copy_of_y(columns)
        return Observed(Data.from_arrays(x, y, names), [], *digests, (x, y))
    from vireg.study.data.tables import from_frame

    return _from_tables(from_frame("x", x, names), from_frame("y", y), roles, bool(roles.intercept))


def _from_tables(table: "Table", responses: "Table", roles: Roles, intercept: bool) -> Observed:
    account = table.account + responses.account * (responses is not table)
    columns = regression.choose(table, responses, roles, account)
    digests = _digests(columns, intercept, roles.standardize)
    n = regression.adjust(columns, roles, intercept, account)
    data = replace(Data.from_arrays(columns.x, columns.y, columns.names), n=n)
    return Observed(data, account, *digests, (columns.x, columns.y))


def _digests(columns: regression.Columns, intercept: bool, standardize: bool) -> tuple[str, str]:
    x, y, covariates, names = columns
    if (largest := max(max(part.max(initial=0), -part.min(initial=0)) for part in (x, y, covariates))) > LARGEST:
        raise InputError(f"a value of size {largest:.3g} is too large to square. Rescale its column.", "file")
    response = _digest(y, covariates, intercept)
    return _digest(response, x, names, standardize), response


def _digest(*parts: Any) -> str:
    digest = hashlib.sha256()
    for part in parts:
        digest.update(repr(part.shape if isinstance(part, np.ndarray) else part).encode())
        if isinstance(part, np.ndarray):
            for column in np.atleast_2d(part.T):
                digest.update(np.ascontiguousarray(column).data)
    return digest.hexdigest()[:32]
