"""From log weights to an estimate, its standard error, and reasons to doubt both.

Groups of chains are independent and each gives an unbiased estimate of Z, so the error comes from their scatter.
"""

import math
import threading
from dataclasses import dataclass
from typing import Any

import numpy as np

from vireg.methods.result import Note
from vireg.model.arrays import Array

HEAVY_TAIL = 0.5  # a tail index above this means weights without a variance
LARGEST_ERROR = 0.12  # beyond this relative error the mean is too skewed for its standard error to describe


@dataclass(frozen=True)
class Estimate:
    value: float
    se: float
    spread: float  # log of the chains' number over their effective number; var(log w) if that is normal
    tail: float  # Hill's estimate of the weights' tail index

    @property
    def doubt(self) -> Note | None:
        """Why the standard error may understate the error."""
        if not self.se <= LARGEST_ERROR:
            return Note("few_chains", "a few chains carry most of the weight", "error")
        if self.tail > HEAVY_TAIL:
            text = f"the weights have too heavy a tail for a standard error (Hill's tail index {self.tail:.2f})"
            return Note("heavy_tail", text, "error")
        return None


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
    return Estimate(value, widening * sd / math.sqrt(count), spread(units), tail_shape(units))


def tail_shape(log_w: Array) -> float:
    """Hill's estimate, from the largest √N weights."""
    count = int(math.sqrt(log_w.size))
    top = np.partition(log_w, -count - 1)[-count - 1 :]
    return float((top[1:] - top[0]).mean())


class Reservoir:
    """A few states of each group, each drawn in proportion to the weights from chains that arrive in any order."""

    def __init__(self, groups: int, keep: int, p: int, dtype: Any) -> None:
        self.states, self._scores = np.empty((groups, keep, p), dtype), np.full((groups, keep), -np.inf)
        self._lock = threading.Lock()

    def offer(self, group: int, log_w: Array, states: Array, rng: np.random.Generator) -> None:
        """Chains of consecutive groups: a row of `log_w` a group, and a column of `states` a chain."""
        (count, size), keep = log_w.shape, self._scores.shape[1]
        level = log_mean(log_w, axis=1)[:, None]
        scores = level + rng.gumbel(size=(count, keep))  # the highest of a group's is a draw by weight
        places = size * (np.arange(count)[:, None] + (rng.random((count, 1)) + rng.permutation(keep)) / keep)
        chosen = np.searchsorted(np.exp(log_w - level).cumsum()[:-1], places)
        with self._lock:
            won = scores > self._scores[group : group + count]
            self._scores[group : group + count][won] = scores[won]
            self.states[group : group + count][won] = states.T[chosen[won]]
