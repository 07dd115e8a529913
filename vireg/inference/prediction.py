"""The posterior predictive law of new responses.

Given β and σ², a new y is normal with mean offset + xᵀβ and variance σ²(1 + leverage). The offset and the leverage are
those of the intercept and the covariates, which have a flat prior. Over the draws, y is a mixture of these normals.
"""

from typing import NamedTuple

import numpy as np

from vireg.inference.draws import PIECE, TAILS, quantiles
from vireg.methods.result import Draws
from vireg.model.arrays import Array
from vireg.model.outcomes import flat_key

TOLERANCE = 1e-3  # of a last Newton step, in noise sds; the error that it leaves is about its square
MOST_STEPS = 60


class Prediction(NamedTuple):
    mean: Array
    low: Array
    high: Array


def predict(draws: Draws, mean: Array, sigma2: float, x: Array, offset: Array, leverage: Array) -> Prediction:
    """`mean` is the method's own posterior mean, which is more precise than the draws' average."""
    from scipy.special import ndtri

    noise_sd = np.sqrt(draws.unknowns.get("sigma2", np.full(len(draws.weights), sigma2)))
    centre, ends = offset + x @ mean, np.empty((2, len(x)))
    for rows in np.array_split(np.arange(len(x)), 1 + len(x) * len(noise_sd) // PIECE):
        inflation = np.sqrt(1 + leverage[rows])
        signal = draws.states @ (x[rows].T / inflation)
        signal -= draws.weights @ signal
        quantiles = ndtri(TAILS)[:, None] * np.sqrt(draws.weights @ signal**2 + draws.weights @ noise_sd**2)
        if not draws.normal:
            quantiles = [
                _quantile(signal, noise_sd, draws.weights, *pair) for pair in zip(TAILS, quantiles, strict=True)
            ]
        ends[:, rows] = centre[rows] + inflation * quantiles
    return Prediction(centre, *ends)


def predict_chance(draws: Draws, x: Array, z: Array) -> Prediction:
    """Under the logistic model: the probability of the event, and that probability's central 95% interval."""
    from scipy.special import expit

    alpha = np.array([draws.unknowns[flat_key(index)] for index in range(z.shape[1])]).reshape(-1, len(draws.weights))
    found = np.empty((3, len(x)))
    for rows in np.array_split(np.arange(len(x)), 1 + len(x) * len(draws.weights) // PIECE):
        chances = expit((draws.states @ x[rows].T).T + z[rows] @ alpha)
        found[:, rows] = chances @ draws.weights, *quantiles(chances, draws.weights)
    return Prediction(*found)


def _quantile(means: Array, sds: Array, weights: Array, level: float, guess: Array) -> Array:
    """Of each column's mixture of normals, by Newton's method within a bracket, which bisection shrinks if it must."""
    from scipy.special import ndtr, ndtri

    own = means + ndtri(level) * sds[:, None]
    low, high = own.min(axis=0), own.max(axis=0)
    point, open_ = guess.clip(low, high), np.arange(len(guess))
    for _ in range(MOST_STEPS):
        here = point[open_]
        z = (here - means[:, open_]) / sds[:, None]
        excess = weights @ ndtr(z) - level
        density = (weights / sds) @ np.exp(-(z**2) / 2) / np.sqrt(2 * np.pi)
        low[open_], high[open_] = np.where(excess < 0, [here, high[open_]], [low[open_], here])
        newton = here - excess / np.maximum(density, 1e-30 / sds.max())
        inside = (low[open_] <= newton) & (newton <= high[open_])
        point[open_] = np.where(inside, newton, (low[open_] + high[open_]) / 2)
        if not len(open_ := open_[np.abs(point[open_] - here) > TOLERANCE * sds.min()]):
            break
    return point
