"""What the rungs of the `ladder` give together: the evidence along it, the dense part of the posterior, and errors."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from vireg.compiled import gibbs
from vireg.compiled.gibbs import Prior, State, Tally
from vireg.methods.result import Draws
from vireg.methods.supports.strata import Stratum, jackknife, standard_error
from vireg.model.arrays import Array
from vireg.model.sparse import EXPLAINED, INCLUSION

POINTS = 1000  # at which the evidence is summed
HEAVIEST = 0.25  # the share of the posterior between two rungs, above which another should go between them
WIDENING = 1.1  # for Student's t, and the fitted multiple of the score
DOWN, UP = slice(0, None, 2), slice(1, None, 2)  # the chains, by the way that they came


@dataclass(eq=False)
class Rung:
    x: float
    prior: Prior
    states: list[State]
    recent: list[tuple[int, Tally]]  # the sweeps and tallies of its last two stretches; the others were its burn-in

    @property
    def sweeps(self) -> int:
        return sum(sweeps for sweeps, _ in self.recent)

    def mean(self, field: int) -> Array:
        """Of one field of the tallies, for each chain."""
        return np.sum([tally[field] for _, tally in self.recent], axis=0) / self.sweeps

    @property
    def slopes(self) -> Array:
        """In r, for each chain, less the multiple of the score that most steadies them."""
        slope, score = self.mean(0)[:, [gibbs.SLOPE, gibbs.SCORE]].T
        (_, link), (_, variance) = np.cov(slope, score)
        return slope + score * np.clip(-link / variance, 0, 1 / (1 + self.prior.odds))


class Errors(NamedTuple):
    """Of the whole log evidence."""

    scatter: float
    lag: float  # half the difference between the two ways
    rule: float

    @property
    def se(self) -> float:
        """By chance alone the lag is about as large as the scatter."""
        return math.hypot(max(self.scatter, self.lag - self.scatter), self.rule)


class Curve:
    def __init__(self, rungs: list[Rung], unit: float, top: float, rest: Callable[[Array], Array]) -> None:
        """`top` is the log evidence at a = 1. `rest` gives the sparse part's log mass from that at the last rung."""
        self.rungs, self.top, self.rest = rungs, top, rest
        self.knots, p = np.array([rung.x for rung in rungs]), len(rungs[0].prior.factors)
        edges, step = np.linspace(0, self.knots[-1], POINTS + 1, retstep=True)
        self.grid = np.append(edges[1:] - step / 2, edges[-1])  # the middle of each cell, and then the last rung
        self.inclusions = 1 / (1 + unit * np.expm1(self.grid[:-1]))
        self.log_prior = np.log(unit * step * self.inclusions / math.log(2 * p)) + self.grid[:-1]
        self.slopes = np.transpose([rung.slopes for rung in rungs]) * unit * np.exp(self.knots)  # in x, a row a chain
        self.cubic, self.quintic = self._integrals(3), self._integrals(5)
        self.heights = top + jackknife(self.slopes) @ self.quintic
        self.log_mass = self._log_mass(self.heights)
        self.share = math.exp(self.log_mass[0] - self._total(self.heights)[0])
        self.posterior = np.exp(self.heights[:, :-1] + self.log_prior - self.log_mass[:, None])
        hats = [np.interp(self.grid[:-1], self.knots, unit) for unit in np.eye(len(rungs))]
        self.weights = self.posterior @ np.transpose(hats)  # of the rungs, between which summaries are interpolated

    def _integrals(self, degree: int) -> Array:
        """From the slopes at the rungs to the rise at each point of the grid."""
        from scipy.interpolate import make_interp_spline

        return make_interp_spline(self.knots, np.eye(len(self.knots)), degree).antiderivative()(self.grid).T

    def _log_mass(self, heights: Array) -> Array:
        return np.logaddexp.reduce(heights[..., :-1] + self.log_prior, axis=-1)

    def _total(self, heights: Array) -> Array:
        return np.logaddexp(self._log_mass(heights), self.rest(heights[..., -1]))

    @cached_property
    def _bearing(self) -> Array:
        """Of each point's height on the whole log evidence."""
        tied = np.diff(self.rest(np.array([0.0, 1.0])))[0]
        return np.append(self.share * self.posterior[0], (1 - self.share) * tied)

    @cached_property
    def errors(self) -> Errors:
        down, up = (self._total(self.top + self.slopes[way].mean(0) @ self.quintic) for way in (DOWN, UP))
        rough = self._total(self.top + self.slopes.mean(0) @ self.cubic)
        values = self._total(self.heights)
        return Errors(
            WIDENING * float(standard_error(values)), float(abs(down - up) / 2), float(abs(rough - values[0]))
        )

    @property
    def variances(self) -> Array:
        """Each rung's part in that of the whole log evidence."""
        lag = (self.slopes[DOWN].mean(0) - self.slopes[UP].mean(0)) / 2
        return (self.quintic @ self._bearing) ** 2 * np.maximum(self.slopes.var(0) / len(self.slopes), lag**2 / 4)

    @cached_property
    def inclusion_variances(self) -> Array:
        """Each rung's part in that of the least certain inclusion probability."""
        each = np.array([rung.mean(1)[:, 0].var(0) for rung in self.rungs]) / len(self.slopes)
        each *= (self.share * self.weights[0, :, None]) ** 2
        return each[:, each.sum(0).argmax()]

    @property
    def crowded(self) -> int | None:
        """A rung that is too far from the next for summaries to be interpolated."""
        masses = self.share * np.histogram(self.grid[:-1], self.knots, weights=self.posterior[0])[0]
        return int(masses.argmax()) if masses.max() > HEAVIEST else None

    @property
    def roughest(self) -> int:
        """The rung after which the two splines differ most, where that matters."""
        parting = np.abs(np.diff(self.slopes.mean(0) @ (self.quintic - self.cubic), prepend=0))
        beyond = np.cumsum(self._bearing[::-1])[::-1]
        return int(np.histogram(self.grid, self.knots, weights=parting * beyond)[0].argmax())

    def stratum(self, draws: Callable[[float], Draws]) -> Stratum:
        def averaged(field: int) -> Array:
            pairs = zip(self.weights.T, self.rungs, strict=True)
            return np.transpose(sum(jackknife(rung.mean(field)).T * weights for weights, rung in pairs))

        numbers = averaged(0).T
        means = {"sigma2": numbers[gibbs.SIGMA2], EXPLAINED: numbers[gibbs.EXPLAINED]}
        return Stratum(self.log_mass, averaged(1), means | {INCLUSION: self.posterior @ self.inclusions}, draws)
