"""What every kind of input comes to."""

import hashlib
from typing import Any, NamedTuple

import numpy as np

from vireg.model.arrays import Array
from vireg.model.data import Data
from vireg.study.data.training import Training


class Binary(NamedTuple):
    """A response with two values, before anything is projected out of it."""

    y: Array  # 1 for the event, else 0
    z: Array  # a column of ones if there is an intercept, then those covariates that add to the rank
    event: str  # as the table spells it
    reworded: dict[str, str]  # the lines of the account that read otherwise under the logistic model


class Observed(NamedTuple):
    data: Data
    account: list[str]  # what was read, dropped and imputed, a sentence a line
    digest: str  # of the values and of what was done to them; not of paths, layout or the rounding in XᵀX
    response_digest: str  # equal where `log_evidence` is the density of the same thing
    training: Training
    arrays: tuple[Array, Array] | None = None  # X and y as they enter the regression
    rounding: float = 0.0  # of summary statistics, relative to their size
    binary: Binary | None = None
    levels: tuple[float, ...] = ()  # the response's least few values
    shifts: Array | None = None  # for `Setting`, from `inclusion_weights`


def digest(*parts: Any) -> str:
    hashed = hashlib.sha256()
    for part in parts:
        hashed.update(repr(part.shape if isinstance(part, np.ndarray) else part).encode())
        if isinstance(part, np.ndarray):
            for column in np.atleast_2d(part.T):
                hashed.update(np.ascontiguousarray(column).data)
    return hashed.hexdigest()[:32]
