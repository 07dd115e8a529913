"""Designs whose rows are independent, with one covariance."""

import math
from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.random import Generator

from vireg.errors import InputError
from vireg.model.arrays import Array, Formula
from vireg.model.data import Data
from vireg.model.designs.base import Design, Kernel, checked_matrix, implied, respond
from vireg.model.designs.entries import Entries

_ROUNDING = 1e-5  # a file may keep only six digits
_CHUNK = 2**22  # entries held at once, where X has to be drawn
_MOST_ENTRIES = 10**10  # a few minutes of random numbers


class _GaussianRows(Design):
    """Rows n^(-1/2) N(0, Γ). By Bartlett's decomposition, p rows carry all that n ≥ p rows say about β."""

    @abstractmethod
    def _correlate(self, rows: Array) -> Array:
        """Rows with covariance Γ from rows with covariance I, which it may overwrite."""

    def draw_matrix(self, n: int, p: int, rng: Generator) -> Array:
        return self._correlate(rng.standard_normal((n, p))) / math.sqrt(n)

    def draw(self, truth: Array, n: int, noise_sd: float, rng: Generator) -> Data:
        p = len(truth)
        x = rng.standard_normal((min(n, p), p))
        if n >= p:
            x = np.triu(x)
            np.fill_diagonal(x, np.sqrt(rng.chisquare(n - np.arange(p))))
        x = self._correlate(x)
        x /= math.sqrt(n)
        return respond(x, truth, n, noise_sd, rng)


@dataclass(frozen=True, eq=False)
class Gaussian(_GaussianRows):
    """Γ is the identity, or Γ_ij = correlation^|i − j|, or a given covariance.

    With a `law`, the rows are made from entries of that law in place of normal ones, and X has to be drawn in full.
    """

    correlation: float | None = None
    covariance: Array | None = None
    law: Entries | None = None

    def __post_init__(self) -> None:
        if self.correlation is not None and self.covariance is not None:
            raise InputError("give `correlation` or `covariance`, not both.", "covariance")
        if self.correlation is not None and not -1 <= self.correlation <= 1:
            raise InputError(f"the correlation is {self.correlation:g}, but must lie between -1 and 1.", "correlation")

    @property
    def iid(self) -> bool:  # type: ignore[override]
        return not self.correlation and self.covariance is None and (self.law is None or self.law.light)

    def shape(self, p: int | None, n: int | None) -> tuple[int, int]:
        if self.covariance is not None:
            p = implied("p", p, len(self._root), f"the covariance is {len(self._root)} × {len(self._root)}")
        p, n = super().shape(p, n)
        if self.law and n * p > _MOST_ENTRIES:
            limit = f"n × p can be at most {_MOST_ENTRIES:.0e}, not {n * p:.1e}"
            raise InputError(f"with `entries`, X is drawn in full, so {limit}.", "n")
        return p, n

    def memory(self, p: int, n: int) -> int:
        drawn = 24 * p * min(n, max(p, _CHUNK // p)) if self.law else 0
        return super().memory(p, n) + drawn + (0 if self.covariance is None else 32 * p * p)

    def draw_matrix(self, n: int, p: int, rng: Generator) -> Array:
        if self.law is None:
            return super().draw_matrix(n, p, rng)
        return self._correlate(self.law.draw(rng, (n, p))) / math.sqrt(n)

    def draw(self, truth: Array, n: int, noise_sd: float, rng: Generator) -> Data:
        if self.law is None:
            return super().draw(truth, n, noise_sd, rng)
        p = len(truth)
        height = max(p, _CHUNK // p)
        shapes = ((min(height, n - start), p) for start in range(0, n, height))
        chunks = (self._correlate(self.law.draw(rng, shape)) / math.sqrt(n) for shape in shapes)
        if n <= height:
            return respond(next(chunks), truth, n, noise_sd, rng)
        xtx, xty, yty = np.zeros((p, p)), np.zeros(p), 0.0
        for x in chunks:
            y = x @ truth + noise_sd * rng.standard_normal(len(x))
            xtx, xty, yty = xtx + x.T @ x, xty + y @ x, yty + float(y @ y)
        return Data.from_statistics(xtx, xty, n, yty)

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
        matrix = checked_matrix(self.covariance, "the covariance", "covariance")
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
