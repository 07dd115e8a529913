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
from typing import TYPE_CHECKING, Annotated, Any, NamedTuple

import numpy as np
from pydantic import AfterValidator

from vireg.errors import InputError
from vireg.model.arrays import Array
from vireg.model.problem import Data
from vireg.study import statistics
from vireg.study.data import arrayfiles, regression
from vireg.study.data.delimited import Skip, TextKeys
from vireg.study.data.regression import Roles
from vireg.study.phrases import plural, some
from vireg.study.syntax.fields import validate
from vireg.study.syntax.formulas import LARGEST

if TYPE_CHECKING:  # pandas is not imported for arrays
    from vireg.study.data.tables import Table


def _second_file(value: Any) -> "str | TextFile":
    return value if isinstance(value, str) else TextFile.model_validate(value)


class TextFile(TextKeys):
    file: str


class Files(TextFile):
    response_file: Annotated[Any, AfterValidator(_second_file)] = None  # a path, or a TextFile with its own layout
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
            source, [*sorted(Files.model_fields.keys() - {"file"}), "response", "id"], f"{path.name} has arrays"
        )
        return _from_file_of_arrays(path, arrays, source)
    from vireg.study.data.tables import read_table

    wanted = [name for name in (source.response, *source.ids, *source.drop, *source.covariates) if name]
    table = responses = read_table(path, source, "x", wanted, source.ids)
    if (second := source.response_file) is None:
        _refuse_keys(source, ["response_skip"], "there is one table")
    else:
        keys = source.model_copy(update={"file": second}) if isinstance(second, str) else second
        keys = keys.model_copy(update={"skip": source.response_skip or (keys.skip if keys is second else 0)})
        try:
            responses = read_table(folder / Path(keys.file).expanduser(), keys, "y", wanted, source.ids)
            responses.skip_key = "response_skip"
        except InputError as error:
            own = f" For this file alone, write `response_file: {{file: {keys.file}, {error.key}: …}}`."
            message = str(error).replace("`skip", "`response_skip") + ("" if error.key in ("file", "skip") else own)
            raise InputError(message, "response_file") from None
    return _from_tables(table, responses, source, source.intercept is not False)


def prepare(x: Any, y: Any = None, *, names: Sequence[str] | None = None, **keys: Any) -> Observed:
    """Data from memory, which is left as it was.

    A DataFrame is a table, and y is one of its columns' names, a Series, a second DataFrame or an array. An array x
    is used as it stands unless `keys`, those of `Roles`, say otherwise.
    """
    if isinstance(y, str):
        y, keys = None, keys | {"response": y}
    roles = validate(Roles, {key: value for key, value in keys.items() if value is not None})
    if not hasattr(x, "columns") and not hasattr(x, "iloc"):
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
        raise InputError(str(error) + (remedy if error.key in TextKeys.model_fields else "")) from None


def residual_variance(observed: Observed) -> float:
    return statistics.residual_variance(observed.data, observed.arrays, observed.rounding)


def check_summary(observed: Observed, sigma2: float, prior_variance: float) -> Observed:
    """The checks of summary statistics that depend on the model. Without yᵀy, σ² is all that shows y's scale."""
    data = observed.data
    statistics.check_digits(data, observed.rounding, sigma2 / max(prior_variance, 1 / LARGEST))
    warnings = statistics.flips(data, sigma2) if np.isnan(data.yty) else []
    return observed._replace(account=list(dict.fromkeys(observed.account + warnings)))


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
    names, table.keys = tuple(table.frame.columns), None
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
    account: list[str] = []
    xtx, xty = arrayfiles.real(arrays["xtx"], "xtx", 2), arrayfiles.real(arrays["xty"], "xty", 1)
    n, yty = (float(arrayfiles.real(arrays[name], name, 0)) if name in arrays else np.nan for name in ("n", "yty"))
    data = statistics.checked(xtx, xty, n, yty, arrayfiles.column_names(arrays.get("names"), len(xty)), account)
    response = _digest(data.n, data.xty if np.isnan(data.yty) else data.yty)
    digest = _digest(response, data.gram.dense() + np.diag(data.diagonal), data.xty, data.names)
    return Observed(data, account, digest, response, rounding=statistics.rounding(arrays["xtx"]))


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

    intercept = bool(roles.standardize or roles.covariates) if roles.intercept is None else roles.intercept
    return _from_tables(from_frame("x", x, names), from_frame("y", y), roles, intercept)


def _from_tables(table: "Table", responses: "Table", roles: Roles, intercept: bool) -> Observed:
    account = table.account + ([] if responses is table else responses.account)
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
