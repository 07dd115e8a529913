"""The full model under `prior: sparse`: at inclusion 1 the prior is normal, and one eigendecomposition solves it."""

import math

import numpy as np

from vireg.methods.spectrum import thin_spectrum
from vireg.methods.supports.roaming import REACH, Model
from vireg.model.arrays import Array


class FullModel:
    """On a grid of the explained share's log odds, whose posterior has a variance of at least 2/min(n, p)."""

    def __init__(self, model: Model) -> None:
        self.data, self.spectrum = model.data, thin_spectrum(model.data)
        step = min(0.2, len(self.spectrum.values) ** -0.5)
        self.log_odds = np.arange(*REACH, step)
        self.ridges = model.prior.total_variance(self.data) * np.exp(-self.log_odds)
        heights = model.log_likelihoods(self.spectrum.values, self.spectrum.xty, self.ridges)
        heights += math.log(step) - np.logaddexp(0, self.log_odds) - np.logaddexp(0, -self.log_odds)
        self.log_evidence = float(np.logaddexp.reduce(heights))
        self.chances = (relative := np.exp(heights - heights.max())) / relative.sum()

    @property
    def g(self) -> float:
        """A typical variance of the slab, over σ²."""
        return math.exp(-self.chances @ np.log(self.ridges))

    def draws(self, count: int, rng: np.random.Generator) -> tuple[Array, Array, Array]:
        """β, σ² and 1/g."""
        nodes, spectrum = rng.choice(len(self.chances), count, p=self.chances), self.spectrum
        ridges = self.ridges[nodes, None]
        variances = 1 / (spectrum.values + ridges)
        sigma2 = (self.data.yty - variances @ spectrum.xty**2) / rng.chisquare(self.data.n, count)
        noise = rng.standard_normal((count, len(self.data.xty))) * np.sqrt(sigma2)[:, None]
        rotated = variances * spectrum.xty + spectrum.rotated(noise) * (variances**0.5 - ridges**-0.5)
        return noise * ridges**-0.5 + spectrum.unrotated(rotated), sigma2, ridges[:, 0]
