"""One run of the linear method under each set of sites, and the weights that turn its draws into logistic ones.

With Z_k the evidence of sites k, q_k their posterior and any shares ρ_k(state) that sum to 1,

    evidence = Σ_k Z_k · E_k[w ρ_k],        w = likelihood / sites, or the weight of annealing from one to the other

The shares are q_k/Σ q_j, in which the prior cancels. The likelihood's tails are heavier than the sites', so where it is
not annealed in, α is drawn from a Student t given β.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from vireg.compiled.lanes import WIDTH
from vireg.methods.logistic.averages import FOLDS, Weighted
from vireg.methods.logistic.chains import Chains
from vireg.methods.logistic.fits import Fit
from vireg.methods.logistic.states import States
from vireg.methods.resampling import systematic
from vireg.methods.result import Draws, Result
from vireg.methods.sampling.weights import log_mean
from vireg.model.arrays import Array

FEWEST_DF, USUAL_DF = 3, 12  # of the Student t: with next to no events; and from which its cost in variance is under 1%


@dataclass(frozen=True)
class Part:
    """Some sites, and what the linear method made of them."""

    fit: Fit
    chains: Chains
    result: Result
    draws: Draws

    @property
    def log_z(self) -> float:
        return self.fit.model.evidence(self.fit.linear, self.result.value)

    @property
    def se(self) -> float:
        return float(np.nan_to_num(self.result.se))

    @cached_property
    def _df(self) -> float:
        """The sum of the sites' weights is about the number of the rarer class."""
        flat = max(self.fit.model.flat, 1)
        return min(FEWEST_DF + float(self.fit.model.sites.w.sum()) / flat, USUAL_DF + 3 * flat)

    def sample(self, count: int, sweeps: int, rng: np.random.Generator) -> Weighted:
        """About so many states, whose mean weight is the evidence."""
        model, count = self.fit.model, WIDTH * math.ceil(count / WIDTH)
        order = rng.permutation(len(self.draws.weights))
        chosen = order[systematic(self.draws.weights[order], count, rng)]
        beta = self.draws.states[chosen]
        beta = np.asarray(beta if isinstance(beta, np.ndarray) else beta.toarray(), float)
        folds = np.unique(self.draws.batches, return_inverse=True)[1][chosen] % FOLDS
        u = rng.standard_normal((count, model.flat))
        if sweeps:
            log_w, states = self.chains.run(self.chains.schedule(sweeps), States(beta, model.alpha(beta, u)))
            return Weighted(states, self.log_z + log_w, folds)
        states = States(beta, model.alpha(beta, u * np.sqrt(self._df / rng.chisquare(self._df, (count, 1)))))
        unknowns = {key: values[chosen] for key, values in self.draws.unknowns.items()}
        return Weighted(states, self.log_weights(states, 0), folds, unknowns)

    def log_weights(self, states: States, sweeps: int) -> Array:
        """Those of a sample's states that lie here. With sweeps they are random, from annealing backwards."""
        if sweeps:
            return self.log_z - self.chains.run(self.chains.schedule(sweeps)[::-1], states)[0]
        model, df = self.fit.model, self._df
        term = states.each(model.rows, lambda eta: model.rows.log_likelihood(eta) - model.sites.at(eta))
        square, power = (model.u(*states) ** 2).sum(1), (df + model.flat) / 2
        constant = math.lgamma(power) - math.lgamma(df / 2) - model.flat / 2 * math.log(df / 2)
        return self.log_z + term - square / 2 + power * np.log1p(square / df) - constant


class Mixture:
    """The parts, with shares that stay as they were first set, whatever later runs find."""

    def __init__(self, parts: Sequence[Part]) -> None:
        self.parts = list(parts)

    def log_shares(self, states: States) -> Array:
        """A column for each part."""
        if len(self.parts) == 1:
            return np.zeros((len(states.beta), 1))

        def densities(eta: Array) -> Array:
            return np.column_stack([part.fit.model.sites.at(eta) - part.log_z for part in self.parts])

        values = states.each(self.parts[0].fit.model.rows, densities)
        return values - np.logaddexp.reduce(values, axis=1, keepdims=True)

    def sample(self, parts: Sequence[Part], count: int, sweeps: int, rng: np.random.Generator) -> list[Weighted]:
        """From a run of each part. The evidence is the sum of their mean weights."""
        each = [part.sample(count, sweeps, rng) for part in parts]
        return [own._replace(log_w=own.log_w + self.log_shares(own.states)[:, k]) for k, own in enumerate(each)]

    def over(self, ceiling: float, states: States, sweeps: int) -> Array:
        """The share of each state's weight that lies over exp(ceiling). Samples seldom hold a state that has much."""
        log_shares = self.log_shares(states)
        log_w = log_shares + np.column_stack([part.log_weights(states, sweeps) for part in self.parts])
        return np.vecdot(np.exp(log_shares), -np.expm1(np.minimum(ceiling - log_w, 0)))


def log_total(samples: Sequence[Weighted]) -> float:
    return float(np.logaddexp.reduce([log_mean(sample.log_w) for sample in samples]))


def relative_error(sample: Weighted) -> float:
    """Of the mean weight, from the scatter between folds. It is widened as Edgeworth's series asks."""
    folds, sizes = np.unique(sample.folds, return_inverse=True, return_counts=True)[1:]
    excess = np.bincount(folds, sample.weights) - sizes / sizes.sum()
    count, error = len(sizes), float(np.linalg.norm(excess))
    skew = math.sqrt(count) * float(np.sum((excess / (error or 1.0)) ** 3))
    return error * (1 + (1.8 + min(skew**2, 9)) / count)
