"""From log weights to an estimate, its standard error, and reasons to doubt both.

Groups of chains are independent and each gives an unbiased estimate of Z, so the error comes from their scatter.
"""

import math
from dataclasses import dataclass

import numpy as np

from vireg.model.arrays import Array

HEAVY_TAIL = 0.6  # a Pareto shape above ½ means weights without a variance
LARGEST_ERROR = 0.12  # beyond this relative error the mean is too skewed for its standard error to describe


@dataclass(frozen=True)
class Estimate:
    value: float
    se: float
    spread: float  # log of the chains' number over their effective number; var(log w) if that is normal
    tail: float  # the Pareto shape of the largest weights

    @property
    def doubt(self) -> str:
        """Why the standard error may understate the error; empty if nothing suggests so."""
        if not self.se <= LARGEST_ERROR:
            return "a few chains carry most of the weight"
        if self.tail > HEAVY_TAIL:
            return f"the weights have too heavy a tail for a standard error (Pareto shape {self.tail:.2f})"
        return ""


def log_mean(log_w: Array, axis: int | None = None) -> Array:
    top = log_w.max(axis, keepdims=True)
    return np.squeeze(top, axis) + np.log(np.exp(log_w - top).mean(axis))


def spread(log_w: Array) -> float:
    return math.log1p(np.expm1(log_w - log_mean(log_w)).var())


def estimate(log_w: Array, resampled: bool = False) -> Estimate:
    """`log_w` has a row a group. Where groups were resampled, a chain's own weight says nothing."""
    by_group, count = log_mean(log_w, axis=1), len(log_w)
    value = float(log_mean(by_group))
    excess = np.expm1(by_group - value)
    sd = float(excess.std(ddof=1))
    skew = float(np.mean((excess / (sd or 1.0)) ** 3))
    widening = 1 + (1.3 + min(skew**2, 9)) / count  # Edgeworth's correction, so that ± 1.96 se is a 95% interval
    units = by_group if resampled else log_w.ravel()
    return Estimate(value, widening * sd / math.sqrt(count), spread(units), _tail_shape(units))


def _tail_shape(log_w: Array) -> float:
    """Hill's estimate, from the largest √N weights."""
    count = int(math.sqrt(log_w.size))
    top = np.partition(log_w, -count - 1)[-count - 1 :]
    return float((top[1:] - top[0]).mean())
