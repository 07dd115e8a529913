"""A sampler's draws at one choice of the hyperparameters, the anchor, reweighted to choices nearby.

    p(y | η′) = p(y | η) · E[p(y, β | η′)/p(y, β | η)]        over the posterior at η

This needs priors with the same atoms and ends, and serves only while the ratios stay even. A mode that is absent from
the draws would stay absent, so the caller keeps η′ close to η as well.
"""

import math
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from vireg.methods.result import Draws, Result
from vireg.methods.summaries import CDF
from vireg.model.arrays import Array
from vireg.model.priors import Prior
from vireg.model.problem import Problem

# Where the data say little, the ratios to a normal that is √2 times as wide have no variance. They then look even, and
# err low.
WIDEST = 1.35
PIECE = 512  # draws that are made dense at once
FOLDS = 32  # into which the batches are gathered, for standard errors


class Anchor:
    def __init__(self, z: Array, fixed: Problem, result: Result, draws: Draws) -> None:
        self.z, self.fixed, self.result, self.draws = z, fixed, result, draws
        self.states = csr_array(draws.states, dtype=float)
        self.counts = np.diff(self.states.indptr)  # of the coefficients that are not 0
        self.rows = np.repeat(np.arange(len(self.counts)), self.counts)
        self.folds = np.unique(draws.batches, return_inverse=True)[1] % FOLDS
        self.own = self._log_joint(fixed)

    @cached_property
    def fit(self) -> Array:
        return _fit(self.fixed, self.states)

    def reweighted(self, other: Problem) -> tuple[float, Array] | None:
        """The rise in the log evidence, and the draws' new weights."""
        if _support(other.prior) != _support(self.fixed.prior):
            return None
        pieces = zip(other.prior.pieces, self.fixed.prior.pieces, strict=True)
        if any(new.scale > WIDEST * old.scale for new, old in pieces):
            return None
        ratios = self._log_joint(other) - self.own
        if not np.isfinite(ratios).all():
            return None
        weights = self.draws.weights * np.exp(ratios - ratios.max())
        return ratios.max() + math.log(weights.sum()), weights / weights.sum()

    def evenness(self, weights: Array) -> float:
        """The share of the draws' worth that these weights keep."""
        return float(1 / np.sum(weights**2 / np.maximum(self.draws.weights, 1e-300)))

    def se(self, weights: Array) -> float:
        """Of the log evidence that these weights come with."""
        return math.hypot(self.result.se, _scatter(np.bincount(self.folds, weights - self.draws.weights)))

    def mean(self, weights: Array, values: Array) -> tuple[float, float]:
        """Of a number for each draw, with its standard error."""
        mean = float(weights @ values)
        return mean, _scatter(np.bincount(self.folds, weights * (values - mean)))

    def summarised(self, weights: Array) -> Result:
        """The anchor's own coefficients, which are the more precise, plus the change that the weights make."""
        old, truth = self.result.coefficients, self.fixed.truth
        (mean, mean_se), (square, _), (inclusion, inclusion_se) = (
            self._change(weights, terms) for terms in (self.states, self.states.power(2), self.states.astype(bool))
        )
        new = {"mean": old["mean"] + mean, "inclusion": old["inclusion"] + inclusion}
        new["sd"] = np.sqrt(np.maximum(old["sd"] ** 2 + square - mean * (old["mean"] + new["mean"]), 0.0))
        new["mean_se"] = np.hypot(old.get("mean_se", 0.0), mean_se)
        new["inclusion_se"] = np.hypot(old.get("inclusion_se", 0.0), inclusion_se)
        statistics = {name: value for name, value in self.result.statistics.items() if name.endswith("_se")}
        statistics["zeros"] = 1 - float(new["inclusion"].mean())
        scatter = self.mean(weights, self.counts / self.fixed.p)[1]
        statistics["zeros_se"] = math.hypot(statistics.get("zeros_se", 0.0), scatter)
        if truth is not None:
            statistics["distance"] = float(np.mean((new["mean"] - truth) ** 2 + new["sd"] ** 2))
            states = self.states.toarray()
            for name, below in zip(CDF, (states < truth, states <= truth), strict=True):
                new[name] = (weights - self.draws.weights) @ below + old.get(name, self.draws.weights @ below)
        return replace(self.result, statistics=statistics, coefficients=new)

    def _change(self, weights: Array, terms: Any) -> tuple[Array, Array]:
        """In each column's mean, with its standard error."""
        places = self.folds, np.arange(len(weights))
        means, deviations = [], []
        for each in (weights, self.draws.weights):
            sums = (csr_array((each, places)) @ terms).toarray()
            means.append(sums.sum(0))
            deviations.append(sums - np.outer(np.bincount(self.folds, each), means[-1]))
        return means[0] - means[1], _scatter(deviations[0] - deviations[1])

    def _log_joint(self, problem: Problem) -> Array:
        """log p(y, β) of each draw, up to a constant that is the same for all hyperparameters."""
        prior, shifts, data = problem.prior, problem.setting.shifts, problem.data
        joint = np.bincount(self.rows, prior.log_density(self.states.data), len(self.counts))
        joint = joint + (problem.p - self.counts) * (prior.log_density(np.zeros(1))[0] if 0 in prior.values else 0.0)
        if shifts is not None:
            joint -= prior.log_shifted_mass(shifts).sum()
        if (ratio := self.fixed.sigma2 / problem.sigma2) != 1:
            joint += ((data.yty / self.fixed.sigma2 - self.fit) * (1 - ratio) + data.n * math.log(ratio)) / 2
        return joint


def _fit(fixed: Problem, states: csr_array) -> Array:
    """(yᵀy − ‖y − Xβ‖²)/σ² for each state. A few at a time use few columns, if they are sparse."""
    coupling, pieces = fixed.given_coupling, []
    for start in range(0, states.shape[0], PIECE):
        b = states[start : start + PIECE]
        used = np.unique(b.indices)
        used = used if len(used) ** 2 < coupling.cost else np.arange(fixed.p)
        b = b[:, used].toarray()
        coupled = b @ coupling.square(used) if len(used) < fixed.p else (coupling @ b.T).T
        pieces.append(np.vecdot(b, 2 * fixed.h[used] - fixed.d[used] * b - coupled))
    return np.concatenate(pieces)


def _support(prior: Prior) -> Any:
    return prior.values, [(piece.low, piece.high) for piece in prior.pieces], prior.curves


def _scatter(deviations: Array) -> Any:
    """The standard error of a sum, from its folds' deviations."""
    count = max(len(deviations), 2)
    return np.sqrt(np.sum(deviations**2, axis=0) * count / (count - 1))
