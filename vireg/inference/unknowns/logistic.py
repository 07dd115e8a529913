"""What the way over the unknowns needs under a logistic likelihood.

The linear problem of the sites at β = 0 suggests where to start. Gradients are those of the linear problem of a point's
own sites, which for mean field's bound is exact, since the sites are at their optimum.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from vireg.inference.unknowns.climb import Summit
from vireg.inference.unknowns.gaussian import BETTER
from vireg.inference.unknowns.starts import ROUGH, SEARCHES, ascend, mean_field_peaks, peaks, scan
from vireg.inference.unknowns.surface import Height, Slope, Surface, place
from vireg.methods.logistic import bound
from vireg.methods.logistic.fits import Fit, first_fit, rows_of, settled, without_effects
from vireg.methods.logistic.sites import bounding
from vireg.methods.method import Method
from vireg.methods.result import Result
from vireg.methods.shared import shared
from vireg.methods.summaries import tilted_summary
from vireg.model.arrays import Array
from vireg.model.families import discrete
from vireg.model.problem import Problem
from vireg.model.unknowns import Units

TOLERANCE = 1e-6  # nats, of the bound at each point
LARGEST_SCANNED = 20_000  # entries of X, up to which the bound is also tried all over the usual hyperparameters


class Point(NamedTuple):
    """An optimum of the bound, without its linear problem, which is as large as X."""

    value: float
    xi: Array
    mean: Array
    tilts: tuple[Array, Array]


class BoundSurface(Surface):
    """Mean field's bound, where each ascent starts from the optimum at the nearest point that has been visited."""

    def __init__(self, method: Method, problem: Problem, start: Point | None = None) -> None:
        super().__init__(method, problem)
        self.start = start
        self.optima: dict[bytes, Point] = {}
        self.points = np.empty((0, len(self.unknowns.each)))

    def measure(self, z: Array, share: float) -> Height:
        fixed, near = self.at(z), self.start
        if len(self.points):
            near = self.optima[place(self.points[((self.points - z) ** 2).sum(1).argmin()])]
        start = first_fit(fixed) if near is None else Fit.of(fixed, bounding(rows_of(fixed).y, near.xi), near.mean)
        found = _point(bound.climb(fixed, start, TOLERANCE).fit)
        if not math.isfinite(found.value):
            return Height(-math.inf, sound=False)
        self.optima[place(z)], self.points = found, np.vstack([self.points, z])
        return Height(found.value)  # a bound, converged or not

    def searched(self, z: Array) -> "BoundSurface | None":
        """A surface that follows a better optimum, if the full search finds one at z."""
        best = _point(bound.peaks(self.at(z))[0].fit)
        better = best.value > self.optima[place(z)].value + BETTER
        return BoundSurface(self.method, self.problem, best) if better else None

    def slope(self, z: Array, axes: Sequence[int]) -> Slope:
        return _Tilted(self, *self.optima[place(z)].tilts).slope(z, axes)

    def result(self, z: Array) -> Result:
        if (point := self.optima.get(place(z))) is None:
            return super().result(z)
        statistics, coefficients = tilted_summary(self.at(z), *point.tilts)
        return Result("ok", point.value, statistics=statistics, coefficients=coefficients)


class _Tilted(Surface):
    """Σ c(θ_i, d_i), which is all of the bound that depends on the prior."""

    def __init__(self, surface: Surface, theta: Array, d: Array) -> None:
        super().__init__(surface.method, surface.problem)
        self.theta, self.d = theta, d

    def measure(self, z: Array, share: float) -> Height:
        return Height(float(self.at(z).tilt(self.theta, self.d).c.sum()))


def _point(fit: Fit) -> Point:
    return Point(fit.of_sites, bound.best_xi(fit), fit.optimum.mean, (fit.optimum.theta, fit.linear.d))


@shared
def guide(problem: Problem) -> Problem:
    """The linear problem of the sites at β = 0, with the same unknowns."""
    linear, data, unknowns = without_effects(problem.data).under(problem), problem.data, problem.setting.unknowns
    assert unknowns is not None
    # Its coordinates must mean the same priors. With σ² known, yᵀy does nothing but set their units.
    tied = replace(unknowns, member=lambda values, _: unknowns.member(values, data))
    yty = Units.of(data).coefficient ** 2 * (float(linear.data.diagonal.sum()) or 1.0)
    return Problem(replace(linear.setting, unknowns=tied), replace(linear.data, yty=yty))


def bound_peaks(method: Method, problem: Problem, tolerance: float, checks: bool) -> tuple[Surface, list[Summit]]:
    """As `mean_field_peaks`."""
    best = BoundSurface(method, problem)
    starts = [peak.z for peak in mean_field_peaks(guide(problem), ROUGH, checks)[1]]
    scanned = scan(best) if checks and rows_of(problem).x.size <= LARGEST_SCANNED else []
    if not (found := peaks(best, [*map(best.unknowns.inside, starts), *scanned], tolerance)):
        raise ArithmeticError("the ELBO is not finite at any of the hyperparameters that were tried")
    for _ in range(SEARCHES if checks else 0):
        if (better := best.searched(found[0].z)) is None:
            break
        best, found = better, [ascend(better, found[0].z, tolerance)]
    return best, found


def linear_near(fixed: Problem) -> Problem:
    """For a gradient from posterior draws, in which each coefficient's law given the rest is taken from the sites."""
    return settled(fixed, first_fit(fixed)).linear


def null_evidence(problem: Problem) -> float:
    """Nearly: the ELBO of a normal law for the intercept and covariates."""
    return first_fit(problem.varied(discrete([0.0]))).value
