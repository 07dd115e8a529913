"""New rows in the model's columns: matched by name, then coded, imputed, projected and scaled as in training."""

import os
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from vireg.errors import InputError
from vireg.model.arrays import Array
from vireg.study.data import coding
from vireg.study.data.files import arrayfiles
from vireg.study.data.files.formats import open_without_keys
from vireg.study.data.files.matrices import from_arrays
from vireg.study.data.files.tables import Table, from_frame
from vireg.study.data.training import Training
from vireg.study.phrases import numbered, plural, some


class NewRows(NamedTuple):
    """y = offset + xβ + N(0, σ²(1 + leverage))"""

    ids: list[str]  # the rows' names, or else their numbers from 1
    x: Array
    offset: Array
    leverage: Array
    z: Array  # as in `Binary`
    account: list[str]


def new_rows(training: Training, source: Any) -> NewRows:
    """From a file, a DataFrame or an array. Columns that the model does not use are passed over."""
    if not training.inputs:
        raise InputError("z-scores do not show their columns' centres, so they cannot predict. Fit the table itself.")
    table = _table(training, source)
    names = _match(training, table)
    values = np.empty((len(table.frame), len(names)), order="F")
    plain = _plain(training, table, names)
    values[:, plain] = table.frame[[name for name, kept in zip(names, plain, strict=True) if kept]].to_numpy(float)
    for j in np.flatnonzero(~plain | ~np.isfinite(values).all(axis=0)):
        levels = training.levels.get(training.inputs[j])
        values[:, j] = _column(table, names[j], levels, imputed=bool(training.fills.size))
    values = coding.indicators(values, training.inputs, training.levels, training.intercept)
    if (missing := np.isnan(values)).any():
        values = np.where(missing, training.fills, values)
        table.account.append(f"Imputed {plural(int(missing.sum()), 'missing cell')} by the training table's means.")

    count = len(training.whitening)
    centred = values - training.centres[1:]
    basis = centred[:, :count] @ training.whitening
    fits = basis @ training.loadings
    x = np.nan_to_num((centred[:, count:] - fits[:, 1:]) / training.scales, copy=False)
    leverage = np.sum(basis**2, axis=1) + (1 / training.rows if training.intercept else 0)
    z = np.column_stack([np.ones((len(x), int(training.intercept))), values[:, training.independent]])
    return NewRows(_ids(training, table), x, training.centres[0] + fits[:, 0], leverage, z, table.account)


def _table(training: Training, source: Any) -> Table:
    if hasattr(source, "iloc"):
        one_row = source.ndim == 1 and len(training.inputs) > 1
        return from_frame("x", source.to_frame().T.infer_objects() if one_row else source)
    if not isinstance(source, str | os.PathLike):
        x = arrayfiles.real(source, "x", 2, missing=True)
        return from_frame("x", x.T if np.ndim(source) == 1 and len(training.inputs) > 1 else x)
    path = Path(source)
    if arrayfiles.is_numpy(path):
        return from_frame("x", *from_arrays(path, missing=True))
    return open_without_keys(path, "x", [*training.ids, *training.inputs], training.ids, list(training.levels))


def _match(training: Training, table: Table) -> list[str]:
    """What this table calls each input. Columns without names must be as in training, or be just the inputs."""
    own = table.frame.columns.tolist()
    if table.named:
        found = table.lookup_all(training.inputs)
        if absent := [name for name, column in zip(training.inputs, found, strict=True) if column is None]:
            raise InputError(
                f"{table.source} lacks {plural(len(absent), 'column')} that the model uses: {some(absent)}."
            )
        return [column for column in found if column]
    if not training.named and own == training.table_columns:
        return training.inputs
    own, inputs = [name for name in own if name not in training.ids], set(training.inputs)
    order = [name for name in training.table_columns if name in inputs]
    if len(own) != len(order):
        raise InputError(
            f"{table.source} has {plural(len(own), 'column')} and no names. The model uses {len(order):,}, in this "
            f"order: {some(order)}."
        )
    called = dict(zip(order, own, strict=True))
    return [called[name] for name in training.inputs]


def _plain(training: Training, table: Table, names: list[str]) -> Array:
    """Which columns are numbers as they stand. Taking those all at once is far quicker."""
    dtypes = table.frame.dtypes[names]
    numeric = np.array([isinstance(dtype, np.dtype) and dtype.kind in "biuf" for dtype in dtypes])
    return numeric & ~np.isin(training.inputs, list(training.levels)) & (not table.pedigree)


def _column(table: Table, name: str, levels: list[str] | None, imputed: bool) -> Array:
    if levels is None:
        values = table.numbers(name, "file", "It held numbers in the training table.")
    else:
        codes, found = table.categories(name)
        for code, level in enumerate(found):
            if level not in levels:
                place = table.place(int(np.argmax(codes == code)), name)
                raise InputError(
                    f"{place}: the training table has no level `{repr(level)[1:-1]}`. It has {some(levels, 10)}."
                )
        known = np.array([*map(levels.index, found), np.nan])
        values = known[np.nan_to_num(codes, nan=-1).astype(int)]
    if not imputed and (missing := np.isnan(values)).any():
        place = table.place(int(missing.argmax()), name)
        raise InputError(f"{place} is missing. Fill it in, or fit the model with `impute: mean`.")
    return values


def _ids(training: Training, table: Table) -> list[str]:
    if training.ids and all(found := table.lookup_all(training.ids)):
        table.label([name for name in found if name])
    return numbered(len(table.frame), "") if table.labels is None else table.labels.tolist()
