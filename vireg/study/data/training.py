"""What was done to the training table, as a plain value that can be stored and done again to new rows.

Under their flat prior, the coefficients of the intercept and covariates Z given β are normal about the least-squares
fit of y − Xβ on Z, with covariance σ²(ZᵀZ)⁻¹. So a new row (z, x) has

    y = (y's fit at z) + (x − X's fit at z)·β/scales + N(0, σ²(1 + zᵀ(ZᵀZ)⁻¹z))
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from vireg.model.arrays import Array
from vireg.study.phrases import numbered


@dataclass(frozen=True, eq=False)
class Origin:
    """Where the model's columns came from. Fields are arrays of floats, or what JSON holds."""

    response: str
    ids: list[str]
    inputs: list[str]  # the table's columns in use: the covariates, then the predictors. z-scores have none
    covariates: int  # how many of them are covariates
    levels: dict[str, list[str]]  # of those that are factors
    table_columns: list[str]  # all of the table's, in its order
    named: bool  # whether those names are the user's
    fills: Array  # what stands for a missing cell in each coded input; empty if nothing may be imputed

    @staticmethod
    def of_matrix(names: Sequence[str] | None, p: int) -> "Origin":
        columns = list(names or numbered(p))
        return Origin("y", [], columns, 0, {}, columns, bool(names), np.empty(0))


@dataclass(frozen=True, eq=False)
class Training(Origin):
    rows: int
    intercept: bool
    independent: list[int]  # the coded covariates that add to the rank
    centres: Array  # of y, the coded covariates and X; zeros if there is no intercept
    whitening: Array  # takes the centred covariates to an orthonormal basis
    loadings: Array  # of y and of X on that basis
    scales: Array  # β/scales is in the table's own units. NaN for a column of which nothing was left to standardize

    @staticmethod
    def unadjusted(origin: Origin, scales: Array) -> "Training":
        p = len(scales)
        return Training(
            **vars(origin),
            rows=0,
            intercept=False,
            independent=[],
            centres=np.zeros(1 + p),
            whitening=np.empty((0, 0)),
            loadings=np.empty((0, 1 + p)),
            scales=scales,
        )
