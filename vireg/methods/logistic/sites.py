"""Gaussian sites, which stand in for the rows' log likelihoods ℓ_i(η) = y_i η − log(1 + e^η), and their linear problem.

With sites b_i η − w_i η²/2, let B be a basis of Z's columns that is orthonormal under the weights W, and X̃ what is left
of X once B is projected out under them. Then η = X̃β + B(Bᵀb + u), where under the sites u is standard normal and
independent of β, and β has the posterior of a linear problem with J = X̃ᵀWX̃ and h = X̃ᵀb.
"""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from vireg.model.arrays import Array
from vireg.model.data import Data
from vireg.model.outcomes import GAUSSIAN, Outcomes
from vireg.model.problem import Problem

LEAST_WEIGHT = 1e-9  # of a row, so that it can be divided by


class Sites(NamedTuple):
    """Row i has a_i + b_i η − w_i η²/2."""

    a: Array
    b: Array
    w: Array

    def towards(self, other: "Sites", share: float) -> "Sites":
        return Sites(*(own + share * (theirs - own) for own, theirs in zip(self, other, strict=True)))

    def at(self, eta: Array) -> Array:
        """Summed over the last axis."""
        return self.a.sum() + eta @ self.b - eta**2 @ self.w / 2

    def expectation(self, mean: Array, variance: Array) -> float:
        return float(self.a.sum() + self.b @ mean - self.w @ (mean**2 + variance) / 2)


def bounding(y: Array, xi: Array) -> Sites:
    """Those that lie under ℓ and touch it at η = ±ξ (Jaakkola & Jordan, 2000). The best ξ² is E η²."""
    xi = np.maximum(np.abs(xi), 1e-8)
    w = np.tanh(xi / 2) / (2 * xi)
    return Sites(w * xi**2 / 2 - np.logaddexp(xi / 2, -xi / 2), y - 0.5, w)


def matching(y: Array, mean: Array, variance: Array) -> Sites:
    """Those with ℓ's mean value, slope and curvature, for a normal η. They leave ℓ − site the least variance."""
    from scipy.special import ndtr

    sd = np.sqrt(variance + _NOISE_SDS[:, None] ** 2)
    chance, density = ndtr(mean / sd), np.exp(-((mean / sd) ** 2) / 2) / math.sqrt(2 * math.pi)
    value = y * mean - _NOISE_SHARES @ (mean * chance + sd * density)
    w = np.maximum(_NOISE_SHARES @ (density / sd), LEAST_WEIGHT)
    b = y - _NOISE_SHARES @ chance + w * mean
    return Sites(value - b * mean + w * (mean**2 + variance) / 2, b, w)


def _noise_mixture() -> tuple[Array, Array]:
    """A logistic variable is normal with sd 2K, where K has Kolmogorov's law (Andrews & Mallows, 1974)."""
    k, j = np.exp(np.arange(-1.2, 1.3, 0.2)), np.arange(1, 21)[:, None]
    shares = k**2 * (-((-1.0) ** j) * j**2 * np.exp(-2 * (j * k) ** 2)).sum(0)
    return 2 * k, shares / shares.sum()


_NOISE_SDS, _NOISE_SHARES = _noise_mixture()


class Linearised:
    """The rows under some sites. No prior enters, so every prior can share it and what is derived from its `data`."""

    def __init__(self, rows: Outcomes, sites: Sites) -> None:
        self.rows, self.sites, self._root = rows, sites, np.sqrt(sites.w)
        basis, self._triangle = np.linalg.qr(self._root[:, None] * rows.z)
        weighted = np.multiply(rows.x.T, self._root, order="C")
        self._loadings = weighted @ basis
        if basis.size:
            weighted -= self._loadings @ basis.T
        self._weighted, self._basis = weighted, basis / self._root[:, None]
        self._centre = sites.b @ self._basis
        self.offset = self._basis @ self._centre  # η at β = 0 and u = 0
        self._response = sites.b / self._root - self._root * self.offset
        self.data = Data.from_arrays(weighted.T, self._response)
        self.flat = len(self._centre)
        # With the linear problem's L, this makes the log evidence of the sites.
        volume = self.flat * math.log(2 * math.pi) / 2 - np.log(np.abs(self._triangle.diagonal())).sum()
        self.constant = float(sites.a.sum() + self._centre @ self._centre / 2 + volume)

    def with_noise(self, sigma2: float) -> Data:
        """Data that have the same likelihood under this σ²."""
        return Data.from_arrays(sigma2**0.5 * self._weighted.T, sigma2**0.5 * self._response)

    def under(self, problem: Problem) -> Problem:
        """The linear problem with that problem's prior."""
        setting = replace(problem.setting, family=GAUSSIAN, design=None, statistics={})
        return Problem(setting, self.data, problem.truth)

    def evidence(self, linear: Problem, log_z: float) -> float:
        return log_z + linear.scales.baseline + self.constant

    def moments(self, mean: Array, variance: Array) -> tuple[Array, Array]:
        """Of η, where the coefficients are independent with these moments."""
        spread = np.einsum("j,ji,ji->i", variance, self._weighted, self._weighted) / self.sites.w
        return self.offset + mean @ self._weighted / self._root, spread + (self._basis**2).sum(1)

    def columns(self) -> Array:
        """Those of X̃ and of B, as the rows of a new array."""
        return np.vstack([self._weighted / self._root, self._basis.T])

    def alpha(self, beta: Array, u: Array) -> Array:
        return np.linalg.solve(self._triangle, (self._centre + u - beta @ self._loadings).T).T

    def u(self, beta: Array, alpha: Array) -> Array:
        return alpha @ self._triangle.T + beta @ self._loadings - self._centre
