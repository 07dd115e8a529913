"""Random choices with less noise than independent ones have."""

import numpy as np

from vireg.model.arrays import Array

FEWEST_WHITENED = 100  # fewer would no longer look normal


def systematic(weights: Array, count: int, rng: np.random.Generator) -> Array:
    """Ascending indices, each of which occurs within 1 of its expected number of times. Weights may have any sum."""
    below = np.cumsum(weights)
    return np.searchsorted(below[:-1], (rng.random() + np.arange(count)) * (below[-1] / count), side="right")


def white_noise(p: int, count: int, rng: np.random.Generator) -> Array:
    """p × count standard normals. Given enough of them, their mean is exactly 0 and their covariance exactly I."""
    from scipy.linalg import solve_triangular

    noise = rng.standard_normal((p, count))
    if count <= max(p + 1, FEWEST_WHITENED):
        return noise
    noise -= noise.mean(axis=1, keepdims=True)
    return solve_triangular(np.linalg.cholesky(noise @ noise.T / count), noise, lower=True, check_finite=False)
