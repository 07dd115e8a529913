"""The posterior under `prior: sparse` in parts, each for a range of the inclusion.

A leading axis runs over the estimate from all the chains, and then over those without each chain in turn.
"""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from vireg.methods.result import Draws, mixture
from vireg.model.arrays import Array


class Stratum(NamedTuple):
    log_mass: Array
    moments: Array  # three rows: P(β ≠ 0), E β and E β²
    hyperparameters: dict[str, Array]  # their means
    draws: Callable[[float], Draws]  # given its share of the posterior


def joined(strata: Sequence[Stratum]) -> Stratum:
    log_masses = np.array([stratum.log_mass for stratum in strata])
    total = np.logaddexp.reduce(log_masses)
    parts = list(zip(np.exp(log_masses - total), strata, strict=True))
    keys = strata[0].hyperparameters
    return Stratum(
        total,
        np.sum([share[:, None, None] * stratum.moments for share, stratum in parts], axis=0),
        {key: np.sum([share * each.hyperparameters[key] for share, each in parts], axis=0) for key in keys},
        lambda whole: mixture([(share[0], stratum.draws(whole * share[0])) for share, stratum in parts]),
    )


def jackknife(folds: Array) -> Array:
    """From an estimate by each chain."""
    whole = folds.mean(0)
    return np.concatenate([whole[None], whole + (whole - folds) / (len(folds) - 1)])


def pseudo_values(estimates: Array) -> Array:
    """The jackknife's, moved so that their mean is the estimate from all the chains."""
    whole, rests = estimates[0], estimates[1:]
    return whole + (len(rests) - 1) * (rests.mean(0) - rests)


def standard_error(estimates: Array) -> Array:
    return pseudo_values(estimates).std(0, ddof=1) / math.sqrt(len(estimates) - 1)
