"""The log evidence as a function of the hyperparameters' coordinates z, as one method sees it.

Its values include the hyperpriors' log density. This module asks a method only for results, so it holds for any
likelihood. `gaussian` has quicker surfaces for normal noise.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from vireg.errors import InputError
from vireg.methods.apply import apply
from vireg.methods.method import Method
from vireg.methods.result import SOUND, Draws, Result, skipped
from vireg.model.arrays import Array
from vireg.model.problem import Problem
from vireg.model.unknowns import Units, Values

STEP = 1e-4  # of central differences: their error is then about 1e-8, from the third derivative and from rounding


class Height(NamedTuple):
    value: float
    se: float = 0.0
    sound: bool = True


class Slope(NamedTuple):
    """Along some of the coordinates."""

    gradient: Array
    curvature: Array  # roughly minus the Hessian's diagonal, to scale the first step


class Part(NamedTuple):
    """Of the posterior over all the hyperparameters."""

    weight: float
    noise: float  # the standard error of its logarithm
    result: Result  # whose statistics include the hyperparameters' means
    draws: Callable[[int, np.random.Generator], Draws | None]  # about so many, with their hyperparameters


OUTSIDE = Height(-math.inf, sound=False)


class Surface:
    """A method that draws no random numbers. Each point is computed once."""

    noisy = False

    def __init__(self, method: Method, problem: Problem, **options: Any) -> None:
        assert problem.setting.unknowns is not None
        self.method, self.problem, self.options = method, problem, options
        self.unknowns, self.units = problem.setting.unknowns, Units.of(problem.data)
        self.limits = self.unknowns.limits
        self.fitted = [axis for axis, unknown in enumerate(self.unknowns.each) if unknown.law.fitted]
        self.integrated = [axis for axis in range(len(self.unknowns.each)) if axis not in self.fitted]
        self.heights: dict[bytes, Height] = {}
        self.results: dict[bytes, Result] = {}

    def __call__(self, z: Array, share: float = 1.0) -> Height:
        """`share` is about how much of an integral rests on this point."""
        if (key := place(z)) not in self.heights:
            self.heights[key] = self._height(z, share)
        return self.heights[key]

    def values(self, z: Array) -> dict[str, float]:
        return self.unknowns.values(z, self.units)

    def at(self, z: Array) -> Problem:
        return self.problem.at(self.values(z))

    def result(self, z: Array) -> Result:
        """At a point that has been visited."""
        return self.results.get(place(z)) or skipped("no_prior", "the hyperparameters make no prior")

    def run(self, values: Values, **options: Any) -> Result:
        """The method's own result at these hyperparameters, with the log evidence as its value."""
        fixed = self.problem.at(values)
        result = apply(self.method, fixed, **self.options | options)
        return replace(result, value=evidence(fixed, result.value))

    def slope(self, z: Array, axes: Sequence[int]) -> Slope:
        return differences(lambda moved: self(moved).value, z, axes)

    def noise(self, points: Array, weights: Array) -> float:
        """The standard error that the points' own errors give to the log of their sum."""
        return 0.0

    def confirms(self, points: Array, weights: Array) -> bool:
        """Whether the heights in this integral stand. If not, it must be done again."""
        return True

    def parts(self, points: Array, weights: Array) -> Iterator[Part]:
        for z, weight in zip(points, weights, strict=True):
            result = self.result(z)
            result = replace(result, statistics=result.statistics | self.values(z))
            yield Part(weight, self(z, 0.0).se, result, partial(self._draws_with_values, z))

    def _draws_with_values(self, z: Array, count: int, rng: np.random.Generator) -> Draws | None:
        if (draws := self.draws(z, count, rng)) is None:
            return None
        values = {key: np.full(len(draws.weights), x) for key, x in self.values(z).items()}
        return replace(draws, unknowns={**draws.unknowns, **values})

    def draws(self, z: Array, count: int, rng: np.random.Generator) -> Draws | None:
        from vireg.methods.exact.draws import exact_draws

        result = self.result(z)
        is_exact = self.method.role == "exact" or result.se == 0
        return result.draws or (exact_draws(self.at(z), rng, count) if is_exact else None)

    def measure(self, z: Array, share: float) -> Height:
        """The log evidence alone."""
        result = self.results[place(z)] = self.run(self.values(z))
        return height_of(result)

    def _height(self, z: Array, share: float) -> Height:
        if np.any(z < self.limits[0]) or np.any(z > self.limits[1]):
            return OUTSIDE
        try:
            height = self.measure(z, share)
        except InputError:  # such as `low` above `high`
            return OUTSIDE
        return height._replace(value=height.value + self.unknowns.log_density(z))


def place(z: Array) -> bytes:
    """A key that is the same for points that differ only by rounding."""
    return (z.round(11) + 0.0).tobytes()


def height_of(result: Result) -> Height:
    if not np.isfinite(result.value):
        return OUTSIDE
    return Height(result.value, float(np.nan_to_num(result.se)), result.status in SOUND)


def evidence(fixed: Problem, log_z: float) -> float:
    """Without yᵀy, σ² is known, and what is left out is a constant."""
    scales = fixed.scales
    return float(log_z + scales.baseline if math.isnan(scales.yty) else scales.log_evidence(log_z))


def differences(function: Callable[[Array], float], z: Array, axes: Sequence[int], length: float = STEP) -> Slope:
    """Central differences, or one-sided ones at an edge."""
    centre, rows = function(z), []
    for step in length * np.eye(len(z))[list(axes)]:
        before, after = centre - function(z - step), function(z + step) - centre
        rises = [rise for rise in (before, after) if math.isfinite(rise)] or [0.0]
        rows.append((sum(rises) / len(rises) / length, (rises[0] - rises[-1]) / length**2))
    return Slope(*np.transpose(rows))
