"""What a design is, and the checks that designs share."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from vireg.errors import InputError
from vireg.model.arrays import Array
from vireg.model.data import Data
from vireg.model.outcomes import Outcomes, logistic


class Kernel(NamedTuple):
    """ψ and W at some points x, with W(x, y) = positive(x)·positive(y) − negative(x)·negative(y)."""

    psi: Array
    positive: Array  # a row for each point
    negative: Array


class Design:
    iid = False  # whether the entries are independent, of mean 0, variance 1/n and a finite fourth moment
    has_limit = False  # whether `kernel` and `features` exist
    needs_tall = True  # whether that limit rests on the user's choosing n ≫ p
    max_n = 10**18

    def shape(self, p: int | None, n: int | None) -> tuple[int, int]:
        """The sizes, filled in where the design implies them. Refuses those that it cannot draw."""
        if p is None or n is None:
            key, example = ("p", "100") if p is None else ("n", "p^1.5")
            raise InputError(f"this design needs `{key}`. Add a line such as `{key}: {example}`.", key)
        if p < 1:
            raise InputError(f"p is {p}, but must be at least 1.", "p")
        if not 1 <= n <= self.max_n:
            raise InputError(f"n is {n}, but for this design it must lie between 1 and {self.max_n:.0e}.", "n")
        return p, n

    def memory(self, p: int, n: int) -> int:
        """Peak bytes of drawing the data and holding them."""
        rows = n if type(self).draw is Design.draw else min(p, n)
        return 8 * (2 * p * rows + 2 * self.entries(p, n))

    def entries(self, p: int, n: int) -> int:
        """Multiply-adds in one product with the coupling."""
        return p * min(p, 2 * n)

    def draw_matrix(self, n: int, p: int, rng: Generator) -> Array:
        """X itself. A design defines this, and also `draw` if the linear model can do without forming X."""
        raise NotImplementedError(f"{type(self).__name__} must define draw_matrix(self, n, p, rng)")

    def draw(self, truth: Array, n: int, noise_sd: float, rng: Generator) -> Data:
        """One data set. X and the standardised noise depend on `rng` alone, not on `truth` or `noise_sd`."""
        return respond(self._checked_matrix(n, len(truth), rng), truth, n, noise_sd, rng)

    def draw_outcomes(self, truth: Array, n: int, intercept: float | None, rng: Generator) -> Data:
        """One data set of the logistic model, which needs X itself."""
        x = self._checked_matrix(n, len(truth), rng)
        y = 1.0 * (rng.random(n) < logistic(x @ truth + (intercept or 0.0)))
        if intercept is not None and not np.ptp(y):
            raise InputError("y took only one value, which leaves a flat intercept no posterior. Raise n.", "n")
        rows = Outcomes(x, y, np.ones((n, int(intercept is not None))))
        return replace(Data.from_arrays(x, y, getattr(self, "names", None)), outcomes=rows)

    def _checked_matrix(self, n: int, p: int, rng: Generator) -> Array:
        x = checked_matrix(self.draw_matrix(n, p, rng), "X", "design")
        if x.shape != (n, p):
            raise InputError(f"X has the shape {x.shape}, and not (n, p) = {n, p}.", "design")
        return x

    def kernel(self, x: Array, level: int = 0) -> Kernel:
        """W and ψ at x. Where they are integrals, each `level` doubles the resolution."""
        raise NotImplementedError

    def features(self, x: Array) -> Array:
        """Columns of functions of x that are rough wherever W or ψ is."""
        return np.column_stack(self.kernel(x))


def respond(x: Array, truth: Array, n: int, noise_sd: float, rng: Generator) -> Data:
    """The data of n rows that a rotation turns into these and rows of zeros."""
    data = Data.from_arrays(x, x @ truth + noise_sd * rng.standard_normal(len(x)))
    return replace(data, yty=data.yty + noise_sd**2 * chi_square(n - len(x), rng), n=n)


def chi_square(freedom: int, rng: Generator) -> float:
    return 2 * rng.standard_gamma(freedom / 2)  # unlike rng.chisquare, this allows 0 degrees of freedom


def implied(key: str, given: int | None, size: int, reason: str) -> int:
    if given not in (None, size):
        raise InputError(f"{key} is {given}, but {reason}. Leave `{key}` out, or set it to {size}.", key)
    return size


def checked_matrix(values: Array | None, name: str, key: str) -> Array:
    matrix = np.asarray(values, dtype=float)
    if matrix.ndim != 2 or matrix.size == 0:
        raise InputError(f"{name} must have rows and columns, but its shape is {matrix.shape}.", key)
    if not np.isfinite(matrix).all():
        row, column = np.argwhere(~np.isfinite(matrix))[0] + 1
        raise InputError(f"{name} has no finite number in row {row}, column {column}.", key)
    return matrix
