"""The logistic model of a yes-or-no response: P(y_i = 1) = S(η_i), with η = Xβ + Zα and S(η) = 1/(1 + e^−η).

α, the coefficients of the intercept and the covariates Z, has a flat prior of density 1.
"""

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from vireg.model.arrays import Array

Family = Literal["gaussian", "binomial"]
GAUSSIAN: Family = "gaussian"
BINOMIAL: Family = "binomial"
LATENT_VARIANCE = np.pi**2 / 3  # y = 1 where η plus a logistic noise of this variance is above 0
PIECE = 2**18  # values of η that are held at once


def logistic(eta: Array) -> Array:
    return (1 + np.tanh(eta / 2)) / 2


def flat_key(index: int) -> str:
    """The name of α's entry among the `unknowns` of some draws."""
    return f"flat.{index}"


@dataclass(frozen=True, eq=False)
class Outcomes:
    """The rows themselves, since this likelihood has no smaller sufficient statistics."""

    x: Array
    y: Array  # 1 for an event, else 0
    z: Array  # of full column rank; it may have no columns

    def predictor(self, beta: Any, alpha: Array) -> Array:
        """η along the last axis. β may be a sparse array."""
        return beta @ self.x.T + alpha @ self.z.T

    def log_likelihood(self, eta: Array) -> Array:
        """Summed over the last axis."""
        size = np.abs(eta)
        return eta @ (self.y - 0.5) - (size / 2 + np.log1p(np.exp(-size))).sum(-1)

    def pieces(self, count: int) -> list[slice]:
        """So many states, in runs whose η fits the cache or pays for reading X."""
        height = max(PIECE // len(self.y), 128)
        return [slice(first, first + height) for first in range(0, count, height)]

    def separating(self) -> Array:
        """The columns of Z in a combination that is ≥ 0 for every event and ≤ 0 for the rest, if there is one.

        Along it the likelihood never falls, so under the flat prior there is no evidence (Albert & Anderson, 1984).
        """
        from scipy.optimize import linprog

        signed = np.unique((2 * self.y - 1)[:, None] * self.z / np.abs(self.z).max(0), axis=0)
        basis, triangle = np.linalg.qr(signed)
        basis *= np.sqrt(len(basis))
        found = linprog(-basis.mean(0), A_ub=-basis, b_ub=np.zeros(len(basis)), bounds=(-1, 1))
        if -found.fun * len(basis) < 1e-4:  # the solver's tolerance is far below this, and a separation far above
            return np.empty(0, int)
        # The combination of least absolute size names no more columns than it must.
        both = np.hstack([signed, -signed])
        least = linprog(np.ones(both.shape[1]), A_ub=-both, b_ub=np.zeros(len(both)), A_eq=[both.sum(0)], b_eq=[1])
        sizes = least.x.reshape(2, -1).sum(0) if least.success else np.abs(np.linalg.solve(triangle, found.x))
        return np.flatnonzero(sizes > 1e-6 * sizes.max())
