"""Choosing by weight, with less noise than independent choices have."""

import numpy as np

from vireg.model.arrays import Array


def systematic(weights: Array, count: int, rng: np.random.Generator) -> Array:
    """Ascending indices, each of which occurs within 1 of its expected number of times. Weights may have any sum."""
    below = np.cumsum(weights)
    return np.searchsorted(below[:-1], (rng.random() + np.arange(count)) * (below[-1] / count), side="right")
