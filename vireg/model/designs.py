"""Designs: laws for X, each able to draw XᵀX, Xᵀy and yᵀy exactly in law without forming X.

Those that Mukherjee & Sen (2022, §2.4) take to the limit also give the functions that describe XᵀX as p → ∞: the
diagonal tends to ψ(i/p), and p times the rest to W(i/p, j/p).
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from vireg.errors import InputError
from vireg.model import couplings, quadrature, thinning
from vireg.model.arrays import Array, Formula
from vireg.model.data import Data

_ROUNDING = 1e-5  # a file may keep only six digits


class Kernel(NamedTuple):
    """ψ and W at some points x, with W(x, y) = positive(x)·positive(y) − negative(x)·negative(y)."""

    psi: Array
    positive: Array  # a row for each point
    negative: Array


class Design(ABC):
    iid = False  # whether the entries are independent N(0, 1/n)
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
        return 8 * (2 * p * min(p, n) + 2 * self.entries(p, n))

    def entries(self, p: int, n: int) -> int:
        """Multiply-adds in one product with the coupling."""
        return p * min(p, 2 * n)

    @abstractmethod
    def draw(self, truth: Array, n: int, noise_sd: float, rng: Generator) -> Data:
        """One data set. X and the standardised noise depend on `rng` alone, not on `truth` or `noise_sd`."""

    def kernel(self, x: Array, level: int = 0) -> Kernel:
        """W and ψ at x. Where they are integrals, each `level` doubles the resolution."""
        raise NotImplementedError

    def features(self, x: Array) -> Array:
        """Columns of functions of x that are rough wherever W or ψ is."""
        return np.column_stack(self.kernel(x))


class _GaussianRows(Design):
    """Rows n^(-1/2) N(0, Γ). By Bartlett's decomposition, p rows carry all that n ≥ p rows say about β."""

    @abstractmethod
    def _correlate(self, rows: Array) -> Array:
        """Rows with covariance Γ from rows with covariance I, which it may overwrite."""

    def draw(self, truth: Array, n: int, noise_sd: float, rng: Generator) -> Data:
        p = len(truth)
        x = rng.standard_normal((min(n, p), p))
        if n >= p:
            x = np.triu(x)
            np.fill_diagonal(x, np.sqrt(rng.chisquare(n - np.arange(p))))
        x = self._correlate(x)
        x /= math.sqrt(n)
        data = Data.from_arrays(x, x @ truth + noise_sd * rng.standard_normal(len(x)))
        return replace(data, yty=data.yty + noise_sd**2 * _chi_square(n - len(x), rng), n=n)


@dataclass(frozen=True, eq=False)
class Gaussian(_GaussianRows):
    """Γ is the identity, or Γ_ij = correlation^|i − j|, or a given covariance."""

    correlation: float | None = None
    covariance: Array | None = None

    def __post_init__(self) -> None:
        if self.correlation is not None and self.covariance is not None:
            raise InputError("give `correlation` or `covariance`, not both.", "covariance")
        if self.correlation is not None and not -1 <= self.correlation <= 1:
            raise InputError(f"the correlation is {self.correlation:g}, but must lie between -1 and 1.", "correlation")

    @property
    def iid(self) -> bool:  # type: ignore[override]
        return not self.correlation and self.covariance is None

    def shape(self, p: int | None, n: int | None) -> tuple[int, int]:
        if self.covariance is not None:
            p = _implied("p", p, len(self._root), f"the covariance is {len(self._root)} × {len(self._root)}")
        return super().shape(p, n)

    def memory(self, p: int, n: int) -> int:
        return super().memory(p, n) + (0 if self.covariance is None else 32 * p * p)

    def _correlate(self, rows: Array) -> Array:
        if self.covariance is not None:
            return rows @ self._root
        if self.correlation:
            rows[:, 1:] *= math.sqrt(1 - self.correlation**2)
            for j in range(1, rows.shape[1]):
                rows[:, j] += self.correlation * rows[:, j - 1]
        return rows

    @cached_property
    def _root(self) -> Array:
        """R with RᵀR = Γ, by way of a symmetric root, which does not depend on the eigenvectors that LAPACK picks."""
        matrix = _checked_matrix(self.covariance, "the covariance", "covariance")
        if matrix.shape[0] != matrix.shape[1]:
            raise InputError("the covariance is {} × {}, but must be square.".format(*matrix.shape), "covariance")
        sd = np.sqrt(np.abs(np.diag(matrix)))
        scaled = matrix / np.outer(*[np.where(sd > 0, sd, 1)] * 2)  # so that the checks are free of units
        i, j = np.unravel_index(np.argmax(np.abs(scaled - scaled.T)), matrix.shape)
        if abs(scaled[i, j] - scaled[j, i]) > _ROUNDING:
            raise InputError(
                f"the covariance is not symmetric: row {i + 1}, column {j + 1} holds {matrix[i, j]:.8g}, "
                f"but row {j + 1}, column {i + 1} holds {matrix[j, i]:.8g}.",
                "covariance",
            )
        values, vectors = np.linalg.eigh((scaled + scaled.T) / 2)
        if values[0] < -_ROUNDING * math.sqrt(len(matrix)):
            lowest = np.linalg.eigvalsh(matrix)[0]
            raise InputError(
                f"the covariance is not positive semidefinite: it has the eigenvalue {lowest:.3g}.", "covariance"
            )
        values[values < 1e-14 * values[-1]] = 0
        return (vectors * np.sqrt(values)) @ vectors.T * sd


@dataclass(frozen=True)
class Spiked(_GaussianRows):
    """Γ = I + Σ vvᵀ, with v_i = G(i/p)/√p for each spike G. Then W(x, y) = Σ G(x)G(y) and ψ = 1."""

    spikes: Sequence[Formula]
    has_limit = True

    def __post_init__(self) -> None:
        object.__setattr__(self, "spikes", tuple(self.spikes))

    def kernel(self, x: Array, level: int = 0) -> Kernel:
        values = np.reshape([spike(x) for spike in self.spikes], (len(self.spikes), len(x)))
        return Kernel(np.ones(len(x)), values.T, np.empty((len(x), 0)))

    def _correlate(self, rows: Array) -> Array:
        p = rows.shape[1]
        v = self.kernel(np.arange(1, p + 1) / p).positive / math.sqrt(p)
        directions, lengths, _ = np.linalg.svd(v, full_matrices=False)
        rows += (rows @ directions * (np.hypot(1, lengths) - 1)) @ directions.T
        return rows


@dataclass(frozen=True)
class Bernoulli(Design):
    """X_ij = √(p/n) with probability G(i/n, j/p)/p, else 0. W(x, y) = ∫ G(t, x)G(t, y) dt and ψ(x) = ∫ G(t, x) dt."""

    intensity: Formula
    has_limit = True
    max_n = 2 * 10**9  # the draw takes time in proportion to n, and counts in 32 bits

    def shape(self, p: int | None, n: int | None) -> tuple[int, int]:
        p, n = super().shape(p, n)
        thinning.survey(self.intensity, p, n)
        return p, n

    def entries(self, p: int, n: int) -> int:
        filled = -math.expm1(-n * thinning.survey(self.intensity, p, n).pairs / p**2)
        return p * p if filled > 0.15 else p + int(filled * p * p)

    def memory(self, p: int, n: int) -> int:
        ones = self._chunk(p, n) * (1 + thinning.survey(self.intensity, p, n).ones)
        return int(28 * self.entries(p, n) + 64 * min(ones, thinning.BATCH) + 24 * ones + 200 * p)

    def draw(self, truth: Array, n: int, noise_sd: float, rng: Generator) -> Data:
        p = len(truth)
        if n * p <= 2**16:
            chances = thinning.intensities(self.intensity, np.arange(n)[:, None], np.arange(p), p, n) / p
            x = math.sqrt(p / n) * (rng.random((n, p)) < chances)
            return Data.from_arrays(x, x @ truth + noise_sd * rng.standard_normal(n))
        floor = thinning.survey(self.intensity, p, n).floor
        while True:
            try:
                return self._draw_sparse(truth, n, noise_sd, floor, rng)
            except thinning.Exceeded as exceeded:
                (floor,) = exceeded.args

    def kernel(self, x: Array, level: int = 0) -> Kernel:
        edges = quadrature.halved(quadrature.mesh_in_t(self.intensity), level)
        factors = quadrature.project(self.intensity, edges, x)
        return Kernel(factors[:, :: quadrature.ORDER] @ np.sqrt(np.diff(edges)), factors, np.empty((len(x), 0)))

    def features(self, x: Array) -> Array:
        return quadrature.moments(self.intensity, x)

    def _chunk(self, p: int, n: int) -> int:
        """Rows drawn at once: enough that adding their counts to the total is not the main cost."""
        ones = max(thinning.BATCH, self.entries(p, n) / 8)
        return min(n, math.ceil(ones / (1 + thinning.survey(self.intensity, p, n).ones)))

    def _draw_sparse(self, truth: Array, n: int, noise_sd: float, floor: float, rng: Generator) -> Data:
        from scipy import sparse

        p, chunk = len(truth), self._chunk(len(truth), n)
        scale = math.sqrt(p / n)
        counts, xty, yty = sparse.csr_array((p, p), dtype=np.int32), np.zeros(p), 0.0
        for start in range(0, n, chunk):
            rows = range(start, min(n, start + chunk))
            bits = thinning.draw_rows(self.intensity, rows, p, n, floor, rng)
            y = scale * (bits @ truth) + noise_sd * rng.standard_normal(len(rows))
            counts = counts + thinning.cooccurrences(bits)
            xty, yty = xty + scale * (y @ bits), yty + float(y @ y)
        if self.entries(p, n) == p * p:
            return Data.from_statistics(counts.toarray() * (p / n), xty, n, yty)
        diagonal = counts.diagonal()
        counts = counts - sparse.diags_array(diagonal, dtype=np.int32)
        counts.sort_indices()
        gram = sparse.csr_array((counts.data * (p / n), counts.indices, counts.indptr), shape=(p, p))
        return Data(couplings.Sparse(gram), diagonal * (p / n), xty, yty, n)


@dataclass(frozen=True)
class Anova(Design):
    """y_ij = (τ_i + γ_j)/√p + noise on a square table, with β = (τ, γ). W is 1 across the factors, and ψ = 1/2."""

    has_limit = True
    needs_tall = False

    def shape(self, p: int | None, n: int | None) -> tuple[int, int]:
        if p is not None:
            if p % 2:
                raise InputError(f"p is {p}, but the anova design needs an even p: two factors of p/2 levels.", "p")
            n = _implied("n", n, p * p // 4, f"the anova design with p = {p} has p²/4 observations")
        return super().shape(p, n)

    def memory(self, p: int, n: int) -> int:
        return 80 * p

    def entries(self, p: int, n: int) -> int:
        return 2 * p

    def draw(self, truth: Array, n: int, noise_sd: float, rng: Generator) -> Data:
        p, levels = len(truth), len(truth) // 2
        gram = couplings.Anova(p, 1 / p)
        signal = gram @ truth + truth / 2
        # The noise table's row and column sums over √levels are standard normal, and tied only by their common total.
        rows, columns = rng.standard_normal((2, levels))
        columns -= columns.mean()
        squares = rows @ rows + columns @ columns + _chi_square((levels - 1) ** 2, rng)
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
        return _implied("p", p, columns, reason), _implied("n", n, rows, reason)

    def memory(self, p: int, n: int) -> int:
        return super().memory(p, n) + 8 * n * p

    def draw(self, truth: Array, n: int, noise_sd: float, rng: Generator) -> Data:
        y = self._matrix @ truth + noise_sd * rng.standard_normal(n)
        return replace(self._without_response, xty=y @ self._matrix, yty=float(y @ y))

    @cached_property
    def _matrix(self) -> Array:
        return _checked_matrix(self.x, "the design matrix", "path")

    @cached_property
    def _without_response(self) -> Data:
        return Data.from_arrays(self._matrix, np.zeros(len(self._matrix)), self.names)


def _chi_square(freedom: int, rng: Generator) -> float:
    return 2 * rng.standard_gamma(freedom / 2)  # unlike rng.chisquare, this allows 0 degrees of freedom


def _implied(key: str, given: int | None, implied: int, reason: str) -> int:
    if given not in (None, implied):
        raise InputError(f"{key} is {given}, but {reason}. Leave `{key}` out, or set it to {implied}.", key)
    return implied


def _checked_matrix(values: Array | None, name: str, key: str) -> Array:
    matrix = np.asarray(values, dtype=float)
    if matrix.ndim != 2 or matrix.size == 0:
        raise InputError(f"{name} must have rows and columns, but its shape is {matrix.shape}.", key)
    if not np.isfinite(matrix).all():
        row, column = np.argwhere(~np.isfinite(matrix))[0] + 1
        raise InputError(f"{name} has no finite number in row {row}, column {column}.", key)
    return matrix
