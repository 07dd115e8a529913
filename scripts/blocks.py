"""Exact answers where J is block diagonal, at any p. Each block is enumerated here, with no code of vireg's."""

import itertools
import math
from typing import NamedTuple

import numpy as np
from scipy.special import logsumexp, ndtr

from vireg.model.arrays import Array

Parts = list[tuple[float, float, float]]  # a prior's components: weight, mean and sd, which is 0 for an atom


class Mixture(NamedTuple):
    """One block's posterior. A row is a choice of one of the prior's parts for each column."""

    log_integral: float
    mass: Array
    means: Array
    sds: Array

    @classmethod
    def of(cls, j: Array, h: Array, parts: Parts) -> "Mixture":
        weight, mean, sd = np.array(list(itertools.product(parts, repeat=len(h)))).transpose(2, 0, 1)
        matrix, field = np.eye(len(h)) + sd[:, :, None] * j * sd[:, None], sd * (h - mean @ j)
        covariance = np.linalg.inv(matrix)
        shift = np.vecdot(covariance, field[:, None])
        fit = np.vecdot(field, shift) - np.linalg.slogdet(matrix)[1] - np.vecdot(mean @ j, mean)
        terms = np.log(weight).sum(1) + mean @ h + fit / 2
        total = float(np.logaddexp.reduce(terms))
        return cls(total, np.exp(terms - total), mean + sd * shift, sd * covariance.diagonal(0, 1, 2) ** 0.5)

    @property
    def held(self) -> Array:
        return (self.sds > 0) | (self.means != 0)

    def below(self, b: Array) -> Array:
        """Two rows: P(β < b) and P(β ≤ b). Draws in single precision may miss an atom by rounding."""
        distance = b - self.means
        ends = [ndtr((distance + slack) / (self.sds + 1e-300)) for slack in np.outer([-1e-6, 1e-6], 1 + np.abs(b))]
        return self.mass @ np.array(ends)


class Product(NamedTuple):
    """The whole posterior."""

    places: list[Array]
    blocks: list[Mixture]

    @classmethod
    def of(cls, j: Array, h: Array, places: list[Array], parts: Parts) -> "Product":
        return cls(places, [Mixture.of(j[np.ix_(own, own)], h[own], parts) for own in places])

    @property
    def log_integral(self) -> float:
        return sum(block.log_integral for block in self.blocks)

    def moments(self) -> Array:
        """Three rows: the means, standard deviations and inclusion probabilities."""
        mean, square, inclusion = self._joined([b.mass @ [b.means, b.means**2 + b.sds**2, b.held] for b in self.blocks])
        return np.array([mean, np.sqrt(np.maximum(square - mean**2, 0)), inclusion])

    def below(self, b: Array) -> Array:
        return self._joined([block.below(b[own]) for own, block in zip(*self, strict=True)])

    def holds(self, members: Array) -> float:
        """The chance that some member's coefficient is not 0."""
        empty = (block.mass @ ~(block.held & members[own]).any(1) for own, block in zip(*self, strict=True))
        return 1 - math.prod(empty)

    def _joined(self, pieces: list[Array]) -> Array:
        return np.hstack(pieces)[:, np.argsort(np.concatenate(self.places))]


def under_sparse(gram: Array, xty: Array, yty: float, n: int, places: list[Array]) -> tuple[float, Array]:
    """The log evidence and the inclusion probabilities under `prior: sparse`, for columns of variance 1.

    Given a, g and σ², the evidence is a product over the blocks. A rough grid finds the mass, and a fine one sums it.
    """
    p, log_noise = len(xty), math.log(yty / n)
    blocks = [_Supports(gram[np.ix_(own, own)], xty[own]) for own in places]
    steps = np.array([min(0.4, 1.5 / math.sqrt(p)), 1.4 / math.sqrt(n)])  # in log g and log σ²
    rough = np.arange(-22, 9, 0.7), np.arange(log_noise - 6, log_noise + 0.7, 3 * steps[1])
    heights = _heights(blocks, *rough, 16, yty, n)[0].max(2)
    heavy = np.nonzero(heights > heights.max() - 20)
    ranges = [
        (grid[own.min()] - 2 * gap, grid[own.max()] + 2 * gap)
        for grid, own, gap in zip(rough, heavy, (0.7, 3 * steps[1]), strict=True)
    ]
    fine = [np.arange(*ends, step) for ends, step in zip(ranges, steps, strict=True)]
    heights, a = _heights(blocks, *fine, 64, yty, n)
    total, inclusion = float(logsumexp(heights)), np.zeros(p)
    for own, block in zip(places, blocks, strict=True):
        inclusion[own] = block.inclusion(*fine, a, np.exp(heights - total))
    return total + math.log(steps.prod()), inclusion


def _heights(blocks: list, log_g: Array, log_sigma2: Array, count: int, yty: float, n: int) -> tuple[Array, Array]:
    """On these grids, and on Gauss's nodes in log a with their weights."""
    p, (nodes, weights) = sum(block.held.shape[1] for block in blocks), np.polynomial.legendre.leggauss(count)
    a = (2 * p) ** ((nodes - 1) / 2)
    odds = log_g[:, None, None] + np.log(a * p)
    heights = np.log(weights / 2) - np.logaddexp(0, odds) - np.logaddexp(0, -odds)
    heights = heights - (yty * np.exp(-log_sigma2) + n * (log_sigma2 + math.log(math.tau)))[:, None] / 2
    for block in blocks:
        top, relative = block.weights(log_g, log_sigma2)
        heights += top + np.log(relative @ block.priors(a))
    return heights, a


class _Supports:
    def __init__(self, gram: Array, xty: Array) -> None:
        self.held = np.array(list(itertools.product([0, 1], repeat=len(xty))))
        values, vectors = np.linalg.eigh(self.held[:, :, None] * gram * self.held[:, None])
        self.values, self.squares = np.maximum(values, 0), np.einsum("si,sik->sk", self.held * xty, vectors) ** 2

    def weights(self, log_g: Array, log_sigma2: Array) -> tuple[Array, Array]:
        """For each g and σ²: the largest log Bayes factor of a support, and each one's factor over that."""
        g = np.exp(log_g)[:, None, None]
        fit, volume = (g * self.squares / (1 + g * self.values)).sum(2), np.log1p(g * self.values).sum(2)
        logs = (fit[:, None] * np.exp(-log_sigma2)[:, None] - volume[:, None]) / 2
        return logs.max(2, keepdims=True), np.exp(logs - logs.max(2, keepdims=True))

    def priors(self, a: Array) -> Array:
        return np.where(self.held[..., None], a, 1 - a).prod(1)

    def inclusion(self, log_g: Array, log_sigma2: Array, a: Array, mass: Array) -> Array:
        relative, priors = self.weights(log_g, log_sigma2)[1], self.priors(a)
        return (relative * (mass / (relative @ priors) @ priors.T)).sum((0, 1)) @ self.held
