"""Quick surfaces and gradients, for normal noise.

By Fisher's identity the gradient of the log evidence in the hyperparameters η is that of

    Q(η) = Σ_i E c_η(θ_i, d_i) − E‖y − Xβ‖²/2σ² − (n/2) log σ²

where θ = h − Cβ and d stay as they are at the present η, and E is over the posterior. Each coefficient is integrated
out of its own term, so it holds for atoms and ends that move with η. Over mean field's law it is the ELBO's gradient.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, cast

import numpy as np

from vireg.inference.unknowns.surface import Height, Slope, Surface, evidence, place
from vireg.methods.approximate.nmf import mean_field
from vireg.methods.ascent import TOLERANCE, Optimum, ascend
from vireg.methods.exact import EXACT
from vireg.methods.method import Method
from vireg.methods.resampling import white_noise
from vireg.methods.result import Draws, Result
from vireg.methods.shared import shared
from vireg.methods.spectrum import thin_spectrum
from vireg.methods.summaries import tilted_summary
from vireg.methods.units import in_standard_units
from vireg.model.arrays import Array
from vireg.model.hyperpriors import Reciprocal
from vireg.model.problem import Problem
from vireg.model.sparse import log_likelihood

LATTICE_TOLERANCE = 1e-9  # nats a coordinate, for an ascent whose gradient no fit rests on
BETTER = 1e-3  # nats by which a search must beat the optimum that was followed


class LocalSurface(Surface):
    """Q, from some weighted states of a problem at fixed hyperparameters."""

    def __init__(self, surface: Surface, fixed: Problem, states: Array, weights: Array, variance: Any = 0.0) -> None:
        super().__init__(surface.method, surface.problem)
        self.theta, self.d, self.weights = fixed.h - (fixed.given_coupling @ states.T).T, fixed.d, weights
        explained = weights @ np.vecdot(states, fixed.h + self.theta - fixed.d * states) - np.sum(fixed.d * variance)
        self.residual = np.nan_to_num(fixed.data.yty) - fixed.sigma2 * explained

    def measure(self, z: Array, share: float) -> Height:
        moved = self.at(z)
        noise = self.residual / moved.sigma2 + moved.n * math.log(moved.sigma2)
        return Height(float(self.weights @ moved.tilt(self.theta, self.d).c.sum(1)) - noise / 2)


class MeanFieldSurface(Surface):
    """The ELBO, where each ascent starts from the optimum at the nearest point that has been visited."""

    def __init__(self, method: Method, problem: Problem, start: Array | None = None) -> None:
        super().__init__(method, problem)
        self.start = start
        self.checked: Problem | None = None  # where the full search last ran
        self.optima: dict[bytes, Optimum] = {}
        self.points = np.empty((0, len(self.unknowns.each)))

    def measure(self, z: Array, share: float) -> Height:
        fixed, start = self.at(z), self.start
        if len(self.points):
            distances = ((self.points - z) ** 2).sum(1)
            nearest = np.argmax(distances <= 1.001 * distances.min())  # on a lattice, rounding must not settle ties
            start = self.optimum(self.points[nearest]).mean
        return self._keep(z, fixed, self._ascended(fixed, start))

    def _ascended(self, fixed: Problem, start: Array | None) -> Optimum:
        """In units of β in which J is that of one σ², so that XᵀX is not copied for each. A curve's rules would be."""
        tolerance = TOLERANCE if self.fitted else LATTICE_TOLERANCE
        if fixed.prior.curves:
            return ascend(fixed, start, coupling=fixed.coupling, tolerance=tolerance)
        usual = _at_usual_noise(self.problem)
        factor, data = math.sqrt(usual.sigma2 / fixed.sigma2), fixed.data
        setting = replace(fixed.setting, prior=fixed.prior.scaled(factor), sigma2=usual.sigma2)
        scaled = Problem(setting, replace(data, xty=factor * data.xty))
        best = ascend(scaled, None if start is None else factor * start, coupling=usual.coupling, tolerance=tolerance)
        return replace(best, theta=best.theta * factor, mean=best.mean / factor, variance=best.variance / factor**2)

    def _keep(self, z: Array, fixed: Problem, optimum: Optimum) -> Height:
        if not math.isfinite(optimum.value):
            return Height(-math.inf, sound=False)
        self.optima[place(z)], self.points = optimum, np.vstack([self.points, z])
        return Height(evidence(fixed, optimum.value))  # a bound, converged or not

    def optimum(self, z: Array) -> Optimum:
        return self.optima[place(z)]

    def adopt(self, z: Array, optimum: Optimum) -> bool:
        """Follow this optimum near z, if it is the better one there."""
        self(z)
        if place(z) in self.optima and optimum.value < self.optima[place(z)].value + BETTER:
            return False
        height = self._keep(z, self.at(z), optimum)
        self.heights[place(z)] = height._replace(value=height.value + self.unknowns.log_density(z))
        return True

    def searched(self, z: Array) -> "MeanFieldSurface | None":
        """A surface that follows a better optimum, if the full search finds one at z."""
        self.checked = self.at(z)
        standard, unit = in_standard_units(self.checked)  # as `nmf` will see it, so that the two share the search
        best = mean_field(cast(Problem, standard))
        if best.value < self.optima[place(z)].value + BETTER:
            return None
        return MeanFieldSurface(self.method, self.problem, unit * best.mean)

    def slope(self, z: Array, axes: Sequence[int]) -> Slope:
        optimum = self.optima[place(z)]
        return LocalSurface(self, self.at(z), optimum.mean[None], np.ones(1), optimum.variance).slope(z, axes)

    def result(self, z: Array) -> Result:
        if (optimum := self.optima.get(place(z))) is None:
            return super().result(z)
        fixed = self.at(z)
        statistics, coefficients = tilted_summary(fixed, optimum.theta, fixed.d)
        return Result("ok", optimum.value, statistics=statistics, coefficients=coefficients)


@shared
def _at_usual_noise(problem: Problem) -> Problem:
    return problem.varied()


class NormalSurface(Surface):
    """The exact evidence of a normal prior, at a cost of O(p) a point. Another prior is taken by its two moments."""

    def __init__(self, problem: Problem) -> None:
        super().__init__(EXACT, problem)
        self.spectrum = thin_spectrum(problem.data)
        self.ones = self.spectrum.rotated(np.ones(problem.p))

    def _moments(self, z: Array) -> tuple[float, float, float]:
        prior, sigma2 = self.unknowns.member(self.values(z), self.problem.data)
        return prior.mean, max(prior.variance, 1e-300), sigma2

    def measure(self, z: Array, share: float) -> Height:
        mean, variance, sigma2 = self._moments(z)
        values, xty, ones = self.spectrum.values, self.spectrum.xty, self.ones
        data, pull = self.problem.data, xty - mean * values * ones
        explained = mean * ones @ (xty + pull) + pull @ (pull * variance / (sigma2 + variance * values))
        log_integral = (explained / sigma2 - np.log1p(variance / sigma2 * values).sum()) / 2
        constant = 0.0 if math.isnan(data.yty) else data.yty / sigma2 + data.n * math.log(2 * math.pi * sigma2)
        return Height(float(log_integral - constant / 2))

    def _posterior(self, z: Array) -> tuple[Array, Array, float]:
        """Its mean, its variance along each eigenvector, and that in the rest of the space."""
        mean, variance, sigma2 = self._moments(z)
        values, vectors, xty, ones = self.spectrum.values, self.spectrum.vectors, self.spectrum.xty, self.ones
        variances = variance * sigma2 / (sigma2 + variance * values)
        rest = variance if len(values) < len(vectors) else 0.0
        return mean + vectors @ (variances * (xty - mean * values * ones) / sigma2), variances, rest

    def result(self, z: Array) -> Result:
        fixed, (mean, variances, rest), vectors = self.at(z), self._posterior(z), self.spectrum.vectors
        precision = 1 / (rest + np.einsum("ik,ik,k->i", vectors, vectors, variances - rest))
        (density,) = fixed.prior.pieces
        cavity = np.maximum(precision - density.curvature, 0.0)
        statistics, coefficients = tilted_summary(fixed, mean * (cavity + density.curvature) - density.slope, cavity)
        return Result("ok", self(z).value, statistics=statistics, coefficients=coefficients)

    def draws(self, z: Array, count: int, rng: np.random.Generator) -> Draws:
        (mean, variances, rest), vectors = self._posterior(z), self.spectrum.vectors
        noise = white_noise(len(mean), count, rng).T
        states = mean + rest**0.5 * noise + (noise @ vectors * (variances**0.5 - rest**0.5)) @ vectors.T
        return Draws(states, np.full(count, 1 / count), rng.integers(20, size=count), normal=True)


def null_evidence(problem: Problem) -> float:
    """The log evidence of β = 0, with σ² treated as the problem treats it."""
    unknowns, data = problem.setting.unknowns, problem.data
    assert unknowns is not None
    law = next((law for key, law, _ in unknowns.each if key == "sigma2"), None)
    if math.isnan(data.yty):
        return 0.0

    def at(sigma2: float) -> float:
        return -(data.yty / sigma2 + data.n * math.log(2 * math.pi * sigma2)) / 2

    if law is None or law.fitted:
        return at(problem.sigma2 if law is None else data.yty / data.n)
    if isinstance(law, Reciprocal):
        return float(log_likelihood(data.n, data.yty, 0.0))
    z, step = np.linspace(max(law.limits[0], -30), min(law.limits[1], 30), 2001, retstep=True)
    return float(np.logaddexp.reduce([at(law.value(each, 1.0)) + law.log_density(each) for each in z]) + math.log(step))
