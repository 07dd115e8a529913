"""The sufficient statistics of a regression."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from vireg.model.arrays import Array
from vireg.model.couplings import Coupling, Dense, Factored
from vireg.model.outcomes import Outcomes


@dataclass(frozen=True, eq=False)
class Data:
    """All that the methods need of X and y."""

    gram: Coupling  # XᵀX less its diagonal
    diagonal: Array
    xty: Array
    yty: float  # NaN if unknown
    n: int
    names: tuple[str, ...] | None = None
    outcomes: Outcomes | None = None  # the rows, under the logistic model
    cache: dict[Any, Any] = field(default_factory=dict, init=False, repr=False)  # what methods have derived from these

    def xtx(self) -> Array:
        """As a new dense array."""
        return self.gram.dense() + np.diag(self.diagonal)

    @classmethod
    def from_arrays(cls, x: Array, y: Array, names: Sequence[str] | None = None) -> "Data":
        x, y = np.asarray(x, float), np.asarray(y, float)
        n, p = x.shape
        if p < 256 or n > 16 * p:  # XᵀX is then cheap, or much the smaller
            return cls.from_statistics(x.T @ x, y @ x, n, float(y @ y), names)
        gram = Factored(x)
        return cls(gram, gram.diagonal, y @ x, float(y @ y), n, None if names is None else tuple(names))

    @classmethod
    def from_statistics(
        cls, xtx: Array, xty: Array, n: int, yty: float = math.nan, names: Sequence[str] | None = None
    ) -> "Data":
        gram = np.array(xtx, float)
        diagonal = gram.diagonal().copy()
        np.fill_diagonal(gram, 0.0)
        labels = None if names is None else tuple(names)
        return cls(Dense(gram), diagonal, np.array(xty, float), float(yty), int(n), labels)
