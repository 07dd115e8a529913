"""The user's own data: the `data:` section of a config, and its counterpart for arrays and DataFrames.

    files or a DataFrame → roles → joins → columns ─┬→ regression ─┐
                                             arrays ─┘              ├→ Observed, with an account of all that was done
                    summary statistics; z-scores and LD (scores) ───┘

An InputError's key is one of the section's own. pandas is imported only for tables.
"""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from vireg.errors import InputError
from vireg.model.arrays import Array
from vireg.model.data import Data
from vireg.study import statistics
from vireg.study.data import keys, regression
from vireg.study.data.files import arrayfiles
from vireg.study.data.files.delimited import TextKeys
from vireg.study.data.files.matrices import read_matrix
from vireg.study.data.keys import DataSource, File, Roles, Scores
from vireg.study.data.observed import Binary, Observed, digest
from vireg.study.data.training import Origin, Training
from vireg.study.phrases import plural, some
from vireg.study.syntax.fields import validate
from vireg.study.syntax.formulas import LARGEST

if TYPE_CHECKING:
    from vireg.study.data.files.tables import Table
    from vireg.study.data.prediction import NewRows

__all__ = [
    "Binary",
    "DataSource",
    "Observed",
    "Training",
    "check_summary",
    "new_rows",
    "prepare",
    "read_data",
    "read_matrix",
    "residual_variance",
]

TABLE_KEYS = [*(key for key in File.model_fields if key != "file"), "response_file", "response_skip", "response", "id"]


def read_data(source: DataSource, folder: Path) -> Observed:
    """Paths are relative to `folder`."""
    path = source.path(folder)
    if arrayfiles.is_numpy(path):
        keys.refuse(source, [*TABLE_KEYS, *Scores.model_fields], f"{path.name} holds arrays")
        observed = _from_file_of_arrays(path, source)
    elif keys.given(source, Scores.model_fields):
        from vireg.study.data.scores import read_scores

        observed = read_scores(source, folder)
    else:
        observed = _from_files_of_tables(source, folder)
    if source.inclusion_weights is None or observed.shifts is not None:
        return observed
    from vireg.study.data.weights import read_weights, weighted

    return weighted(observed, read_weights(keys.as_file(source.inclusion_weights), folder))


def prepare(
    x: Any, y: Any = None, *, names: Sequence[str] | None = None, inclusion_weights: Any = None, **given: Any
) -> Observed:
    """Data from memory, which is left as it was.

    A DataFrame is a table, and y is one of its columns' names, a Series, a second DataFrame or an array. An array x
    is used as it stands unless the keys, those of `Roles`, say otherwise.
    """
    if inclusion_weights is not None:
        from vireg.study.data.weights import read_weights, weighted

        if isinstance(inclusion_weights, str | os.PathLike):
            inclusion_weights = read_weights(File(file=os.fspath(inclusion_weights)), Path())
        return weighted(prepare(x, y, names=names, **given), inclusion_weights)
    if isinstance(y, str):
        y, given = None, given | {"response": y}
    roles = validate(Roles, {key: value for key, value in given.items() if value is not None})
    if not hasattr(x, "columns") and not hasattr(x, "iloc"):
        if y is None:
            raise InputError("y is missing. Give an array with an entry for each row of x.", "y")
        return _from_arrays(x, y, names, roles)
    if names is not None:
        raise InputError("a DataFrame's columns have their own names. Leave `names` out.", "names")
    from vireg.study.data.files.tables import from_frame

    table = from_frame("x", x)
    responses = table if y is None else from_frame("y", y if hasattr(y, "iloc") else _vector(y, missing=True))
    return _from_tables(table, responses, roles, roles.intercept is not False)


def new_rows(training: Training, source: Any) -> "NewRows":
    """A file, a DataFrame or an array, in the columns of the model that was fitted to `training`."""
    from vireg.study.data import prediction

    return prediction.new_rows(training, source)


def residual_variance(observed: Observed) -> float:
    return statistics.residual_variance(observed.data, observed.arrays, observed.rounding)


def check_summary(observed: Observed, sigma2: float, prior_variance: float) -> Observed:
    """The checks of summary statistics that depend on the model. Without yᵀy, σ² is all that shows y's scale."""
    data = observed.data
    statistics.check_digits(data, observed.rounding, sigma2 / max(prior_variance, 1 / LARGEST))
    warnings = statistics.flip_warnings(data, sigma2) if np.isnan(data.yty) else []
    return observed._replace(account=list(dict.fromkeys(observed.account + warnings)))


def _from_files_of_tables(source: DataSource, folder: Path) -> Observed:
    from vireg.study.data.files.formats import blamed_on, open_table

    wanted = [*filter(None, [source.response]), *source.ids, *source.drop, *source.covariates, *source.factors]
    table = responses = open_table(source.path(folder), source, "x", wanted, source.ids, source.factors)
    if (second := source.response_file) is None:
        keys.refuse(source, ["response_skip"], "there is one table")
    else:
        if isinstance(second, str):
            second = source.model_copy(update={"file": second, "skip": 0, "sheet": None})
        if source.response_skip:
            rows = {*second.skipped, *TextKeys(skip=source.response_skip).skipped}
            second = second.model_copy(update={"skip": tuple(rows)})
        with blamed_on("response_file", second.file):
            responses = open_table(second.path(folder), second, "y", wanted, source.ids, source.factors)
        responses.skip_key = "response_skip"
    return _from_tables(table, responses, source, source.intercept is not False)


def _from_tables(table: "Table", responses: "Table", roles: Roles, intercept: bool) -> Observed:
    from vireg.study.data.columns import choose

    account = table.account + ([] if responses is table else responses.account)
    columns = choose(table, responses, roles, intercept, account)
    return regression.adjusted(columns, intercept, roles.standardize, account)


def _from_file_of_arrays(path: Path, source: DataSource) -> Observed:
    arrays = arrayfiles.load(path)
    raw = arrays.keys() >= {"x", "y"}
    if not (raw or arrays.keys() >= {"xtx", "xty", "n"}):
        raise InputError(
            f"{path.name} has the arrays: {some(list(arrays), 10) or 'none'}. "
            "It needs x and y; or xtx, xty, n and optionally yty. Use numpy.savez(file, x=x, y=y).",
            "file",
        )
    used = ["x", "y"] if raw else [name for name in ("xtx", "xty", "yty", "n") if name in arrays]
    if not raw:
        keys.refuse(
            source, [key for key in Roles.model_fields if key != "standardize"], f"{path.name} holds summary statistics"
        )
    try:
        observed = (
            _from_arrays(arrays["x"], arrays["y"], arrays.get("names"), source)
            if raw
            else _summary(arrays, source.standardize)
        )
    except InputError as error:
        raise InputError(f"{path.name}: {error}", error.key) from None
    line = f"{path.name}: {', '.join(used)}, with n = {len(arrays['x']) if raw else observed.data.n:,}"
    line += f" and p = {len(observed.data.xty):,}"
    if unused := [name for name in arrays if name not in [*used, "names"]]:
        line += f"; not used: {some(unused)}"
    return observed._replace(account=[line + ".", *observed.account])


def _summary(arrays: dict[str, Array], standardize: bool) -> Observed:
    account: list[str] = []
    xtx, xty = arrayfiles.real(arrays["xtx"], "xtx", 2), arrayfiles.real(arrays["xty"], "xty", 1)
    n, yty = (float(arrayfiles.real(arrays[name], name, 0)) if name in arrays else np.nan for name in ("n", "yty"))
    data = statistics.checked(xtx, xty, n, yty, arrayfiles.column_names(arrays.get("names"), len(xty)), account)
    scales = np.ones(len(xty))
    if standardize:
        scales = np.sqrt(np.where(data.diagonal > 0, data.diagonal / data.n, 1.0))
        scaled = data.xtx() / scales / scales[:, None]
        data = Data.from_statistics(scaled, data.xty / scales, data.n, data.yty, data.names)
        account.append("Scaled the columns to a mean square of 1.")
    response = digest(data.n, data.xty if np.isnan(data.yty) else data.yty)
    contents = digest(response, data.xtx(), data.xty, data.names)
    training = Training.unadjusted(Origin.of_matrix(data.names, len(xty)), scales)
    return Observed(data, account, contents, response, training, rounding=statistics.rounding(arrays["xtx"]))


def _vector(y: Any, missing: bool) -> Array:
    """y as numbers, unless it is words."""
    words = np.ndim(y) == 1 and np.asarray(y).dtype.kind in "UO"
    return np.asarray(y) if words else arrayfiles.real(y, "y", 1, missing)


def _from_arrays(x: Any, y: Any, names: Any, roles: Roles) -> Observed:
    plain = not keys.given(roles, Roles.model_fields)
    x, y = arrayfiles.real(x, "x", 2, missing=not plain), _vector(y, missing=not plain)
    if len(x) != len(y):
        raise InputError(f"x has {plural(len(x), 'row')} and y has {len(y):,}. Is x transposed?", "file")
    names = arrayfiles.column_names(names, x.shape[1])
    if plain and y.dtype == float:
        origin = Origin.of_matrix(names, x.shape[1])
        return regression.as_they_stand(regression.Columns(x, y, x[:, :0], names or (), origin, f"{y.max():g}"))
    from vireg.study.data.files.tables import from_frame

    intercept = bool(roles.standardize or roles.covariates) if roles.intercept is None else roles.intercept
    return _from_tables(from_frame("x", x, names), from_frame("y", y), roles, intercept)
