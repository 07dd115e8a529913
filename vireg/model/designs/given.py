"""Designs whose XᵀX is given, wholly or up to a rotation."""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.random import Generator

from vireg.errors import InputError
from vireg.model import couplings
from vireg.model.arrays import Array, Formula
from vireg.model.data import Data
from vireg.model.designs.base import Design, Kernel, checked_matrix, chi_square, implied, respond


@dataclass(frozen=True)
class Anova(Design):
    """y_ij = (τ_i + γ_j)/√p + noise on a square table, with β = (τ, γ). W is 1 across the factors, and ψ = 1/2."""

    has_limit = True
    needs_tall = False

    def shape(self, p: int | None, n: int | None) -> tuple[int, int]:
        if p is not None:
            if p % 2:
                raise InputError(f"p is {p}, but the anova design needs an even p: two factors of p/2 levels.", "p")
            n = implied("n", n, p * p // 4, f"the anova design with p = {p} has p²/4 observations")
        return super().shape(p, n)

    def memory(self, p: int, n: int) -> int:
        return 80 * p

    def entries(self, p: int, n: int) -> int:
        return 2 * p

    def draw_matrix(self, n: int, p: int, rng: Generator) -> Array:
        levels = np.eye(p // 2) / math.sqrt(p)
        return np.hstack([np.repeat(levels, p // 2, axis=0), np.tile(levels, (p // 2, 1))])

    def draw(self, truth: Array, n: int, noise_sd: float, rng: Generator) -> Data:
        p, levels = len(truth), len(truth) // 2
        gram = couplings.Anova(p, 1 / p)
        signal = gram @ truth + truth / 2
        # The noise table's row and column sums over √levels are standard normal, and tied only by their common total.
        rows, columns = rng.standard_normal((2, levels))
        columns -= columns.mean()
        squares = rows @ rows + columns @ columns + chi_square((levels - 1) ** 2, rng)
        noise = noise_sd * np.concatenate([rows, columns + rows.mean()]) / math.sqrt(2)
        yty = truth @ (signal + 2 * noise) + noise_sd**2 * squares
        return Data(gram, np.full(p, 0.5), signal + noise, float(yty), n)

    def kernel(self, x: Array, level: int = 0) -> Kernel:
        common = np.full((len(x), 1), math.sqrt(0.5))
        return Kernel(np.full(len(x), 0.5), common, np.where(x[:, None] <= 0.5, common, -common))


@dataclass(frozen=True, eq=False)
class Fixed(Design):
    """A given X, with y simulated."""

    x: Array
    names: tuple[str, ...] | None = None

    def shape(self, p: int | None, n: int | None) -> tuple[int, int]:
        rows, columns = self._matrix.shape
        reason = f"the design matrix has {rows} rows and {columns} columns"
        return implied("p", p, columns, reason), implied("n", n, rows, reason)

    def memory(self, p: int, n: int) -> int:
        return super().memory(p, n) + 8 * n * p

    def draw_matrix(self, n: int, p: int, rng: Generator) -> Array:
        return self._matrix

    def draw(self, truth: Array, n: int, noise_sd: float, rng: Generator) -> Data:
        y = self._matrix @ truth + noise_sd * rng.standard_normal(n)
        return replace(self._without_response, xty=y @ self._matrix, yty=float(y @ y))

    @cached_property
    def _matrix(self) -> Array:
        return checked_matrix(self.x, "the design matrix", "path")

    @cached_property
    def _without_response(self) -> Data:
        return Data.from_arrays(self._matrix, np.zeros(len(self._matrix)), self.names)


@dataclass(frozen=True)
class Spectrum(Design):
    """XᵀX has the eigenvalues λ(i/p), and uniformly random eigenvectors V. The rows of √λ Vᵀ stand for X."""

    eigenvalues: Formula

    def shape(self, p: int | None, n: int | None) -> tuple[int, int]:
        p, n = super().shape(p, n)
        if (rank := len(self._positive(p))) > n:
            raise InputError(
                f"{rank} eigenvalues are above 0, but with n = {n} rows at most {n} can be. "
                "Raise n, or write where(x <= n/p, …, 0).",
                "eigenvalues",
            )
        return p, n

    def draw_matrix(self, n: int, p: int, rng: Generator) -> Array:
        rows = self._rows(p, rng)
        return _orthonormal(n, len(rows), rng) @ rows

    def draw(self, truth: Array, n: int, noise_sd: float, rng: Generator) -> Data:
        return respond(self._rows(len(truth), rng), truth, n, noise_sd, rng)

    def _rows(self, p: int, rng: Generator) -> Array:
        values = self._positive(p)
        return (_orthonormal(p, len(values), rng) * np.sqrt(values)).T

    def _positive(self, p: int) -> Array:
        values = self.eigenvalues(np.arange(1, p + 1) / p)
        values = np.where(np.abs(values) < 1e-14 * np.abs(values).max(), 0, values)  # as sin(pi*x) is at 1
        if len(bad := np.flatnonzero(~((values >= 0) & (values < math.inf)))):
            message = f"the eigenvalue at x = {(bad[0] + 1) / p:g} is {values[bad[0]]:g}"
            raise InputError(f"{message}, but must be finite and not negative.", "eigenvalues")
        if not values.any():
            raise InputError("every eigenvalue is 0.", "eigenvalues")
        return values[values > 0]


def _orthonormal(length: int, count: int, rng: Generator) -> Array:
    vectors, triangle = np.linalg.qr(rng.standard_normal((length, count)))
    return vectors * np.copysign(1.0, triangle.diagonal())  # these signs make the columns uniform
