"""From columns of numbers to the regression: project out the intercept and the covariates, and scale.

The intercept and the covariates Z are nuisance terms. With Q an orthonormal basis of what is orthogonal to Z,
Qᵀy = QᵀXβ + noise is a regression on n − rank Z rows. It needs only XᵀQQᵀX and so on, and QQᵀX is X's residual on Z.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from vireg.errors import InputError
from vireg.model.arrays import Array
from vireg.model.data import Data
from vireg.study.data.observed import Binary, Observed, digest
from vireg.study.data.training import Origin, Training
from vireg.study.phrases import plural, some
from vireg.study.statistics import ROUNDING
from vireg.study.syntax.formulas import LARGEST

SINGLE_ROUNDING = 2.0**-22  # two steps of a number in single precision, relative to its size
LEVELS = 3  # enough to show that a response has more than two
BLOCK_CELLS = 2**16  # columns are projected so many cells at a time, which stay in the cache


class Columns(NamedTuple):
    x: Array
    y: Array
    covariates: Array
    names: tuple[str, ...]  # of x's columns, if they have any
    origin: Origin
    event: str  # how y's largest value is spelled


class Fit(NamedTuple):
    """Of some columns on the nuisance terms."""

    centres: Array
    loadings: Array  # on an orthonormal basis of the centred covariates
    lengths: Array  # of the residuals


def as_they_stand(columns: Columns) -> Observed:
    """The regression of y on x, neither of which is written to."""
    x, y, _, names, origin, _ = columns
    digests = _checked_digests(columns, False, False)
    training = Training.unadjusted(origin, np.ones(x.shape[1]))
    binary = _binary(columns, np.empty((len(y), 0)))
    return Observed(Data.from_arrays(x, y, names or None), [], *digests, training, (x, y), 0.0, binary, _levels(y))


def adjusted(columns: Columns, intercept: bool, standardize: bool, account: list[str]) -> Observed:
    """The regression of y's residual on those of x, which replace them."""
    x, y, covariates, names, origin, _ = columns
    digests = _checked_digests(columns, intercept, standardize)
    basis, centres, whitening, independent = _orthonormal(covariates, intercept)
    levels = _levels(y)
    binary = _binary(columns, np.column_stack([np.ones((len(y), int(intercept))), covariates[:, independent]]))
    n = len(y) - basis.shape[1] - intercept
    terms = ["the intercept" if intercept else "", some(origin.inputs[: origin.covariates])]
    nuisance = " and ".join(filter(None, terms))
    if n < 1:
        raise InputError(f"{plural(len(y), 'row')} leave nothing once {nuisance} is fitted.", "covariates")
    of_y, of_x = _project(y[:, None], basis, intercept), _project(x, basis, intercept)
    scales = _standardize(x, of_x.lengths, intercept) if standardize else np.ones(len(names))

    if nuisance and not of_y.lengths[0]:
        account.append(f"Note: the response is fitted exactly by {nuisance}.")
    fitted = f"Projected out {nuisance}, so n = {n:,}" if nuisance else "There is no intercept"
    ending = "; scaled X to variance 1." if standardize else "."
    account.append(fitted + ending)
    if binary and nuisance:
        binary.reworded[fitted + ending] = f"Gave {nuisance} a flat prior{ending}"
    if flat := [names[j] for j in np.flatnonzero(of_x.lengths == 0)]:
        account.append(f"Nothing is left of {plural(len(flat), 'column')}, so the prior stays as it is: {some(flat)}.")
    training = Training(
        **vars(origin),
        rows=len(y),
        intercept=intercept,
        independent=independent,
        centres=np.concatenate([of_y.centres, centres, of_x.centres]),
        whitening=whitening,
        loadings=np.hstack([of_y.loadings, of_x.loadings]),
        scales=scales,
    )
    data = replace(Data.from_arrays(x, y, names), n=n)
    return Observed(data, account, *digests, training, (x, y), 0.0, binary, levels)


def _checked_digests(columns: Columns, intercept: bool, standardize: bool) -> tuple[str, str]:
    x, y, covariates, names, *_ = columns
    if (largest := max(max(part.max(initial=0), -part.min(initial=0)) for part in (x, y, covariates))) > LARGEST:
        raise InputError(f"a value of size {largest:.3g} is too large to square. Rescale its column.", "file")
    if len(y) * np.log(len(np.unique(y))) > np.log(1e6 * x.shape[1]):  # else a column could equal y by chance
        for j in np.flatnonzero((x[:20] == y[:20, None]).all(axis=0)):
            if np.array_equal(x[:, j], y):
                name = names[j] if names else f"x{j + 1}"
                raise InputError(f"the predictor `{name}` is the response itself. Set it aside with `drop`.", "drop")
    response = digest(y, covariates, intercept)
    return digest(response, x, names, standardize), response


def _binary(columns: Columns, z: Array) -> Binary | None:
    y = columns.y
    return Binary((y == y.max()).astype(float), z, columns.event, {}) if len(np.unique(y)) == 2 else None


def _levels(y: Array) -> tuple[float, ...]:
    return tuple(np.unique(y)[:LEVELS].tolist())


def _orthonormal(covariates: Array, intercept: bool) -> tuple[Array, Array, Array, list[int]]:
    """Gram–Schmidt: the basis, which is (covariates − centres) @ whitening, and the columns that added to it."""
    rows, count = covariates.shape
    basis, whitening = np.empty((rows, count), order="F"), np.zeros((count, count))
    centres, independent = np.empty(count), list[int]()
    for j in range(count):
        residual, rank = covariates[:, [j]], len(independent)
        fit = _project(residual, basis[:, :rank], intercept)
        centres[j], length = fit.centres[0], fit.lengths[0]
        if length:
            basis[:, rank] = residual[:, 0] / length
            whitening[:, rank] = ((np.arange(count) == j) - whitening[:, :rank] @ fit.loadings[:, 0]) / length
            independent.append(j)
    return basis[:, : len(independent)], centres, whitening[:, : len(independent)], independent


def _project(columns: Array, basis: Array, intercept: bool) -> Fit:
    """Replace each column by its residual, or by zero if that is only rounding."""
    rows, count = columns.shape
    fit = Fit(np.zeros(count), np.zeros((basis.shape[1], count)), np.empty(count))
    width = max(BLOCK_CELLS // rows, 1)
    for at in (slice(start, start + width) for start in range(0, count, width)):
        block = columns[:, at]
        given = block.copy("F")
        for _ in range(2):  # the second pass removes what rounding left in the first
            if intercept:
                block -= (centres := block.mean(axis=0))
                fit.centres[at] += centres
            if basis.size:
                block -= ((loadings := basis.T @ block).T @ basis.T).T
                fit.loadings[:, at] += loadings
        before, after = _lengths(given), _lengths(block)
        for j in np.flatnonzero(after <= SINGLE_ROUNDING * before):
            if after[j] <= ROUNDING * before[j] or _were_single(given[:, j]):
                block[:, j] = after[j] = 0.0
        fit.lengths[at] = after
    return fit


def _lengths(columns: Array) -> Array:
    return np.sqrt(np.vecdot(columns.T, columns.T))


def _were_single(values: Array) -> bool:
    """Whether they are fractions in single precision, widened or printed. Whole numbers are taken to be exact."""
    if np.array_equal(values, values.round()):
        return False
    single = values.astype(np.float32)
    return np.array_equal(values, single) or np.array_equal(values, single.astype(str).astype(float))


def _standardize(x: Array, lengths: Array, centred: bool) -> Array:
    """Scale the columns to variance 1, and return their scales. Zeros have none, and a constant has 1."""
    spreads = lengths if centred else _project(x.copy("F"), np.empty((len(x), 0)), True).lengths
    scales = np.where(spreads > 0, spreads / np.sqrt(len(x)), 1.0)
    x /= scales
    return np.where(lengths > 0, scales, np.nan)
