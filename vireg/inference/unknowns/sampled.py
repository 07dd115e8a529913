"""The log evidence by a sampler. Each point is measured only as precisely as its share of the integral needs."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from vireg.inference.draws import compact, dense, numbers_each, thinned
from vireg.inference.unknowns.gaussian import LocalSurface
from vireg.inference.unknowns.surface import Height, Slope, Surface, differences, height_of, place
from vireg.methods.method import Method
from vireg.methods.result import Result
from vireg.model.arrays import Array
from vireg.model.problem import Problem
from vireg.model.unknowns import Values

NOISE_SHARE = 0.7  # of the target, for the points' own errors; the rest is for the rule and the ascent
SUMMARY_SE = 0.02  # by default, and over all the points, in an inclusion probability
LOOSEST = 0.15  # beyond this standard error a sampler saves little, and judges its weights less well
DRAWS, NUMBERS, FEWEST_DRAWS = 12_000, 2**23, 100  # kept over all the points, each by its share
SLOPE_NUMBERS = 2**18  # conditional laws that a gradient averages
LONG_STEP = 0.2  # of differences between noisy values, for a sampler that gives no draws


class SampledSurface(Surface):
    noisy = True

    def __init__(
        self, method: Method, problem: Problem, rng: np.random.Generator, target: float, **options: Any
    ) -> None:
        super().__init__(method, problem, rng=rng, **options)
        self.rng, self.target = rng, target
        self.asked: dict[bytes, float] = {}

    def __call__(self, z: Array, share: float = 0.0) -> Height:
        known = self.heights.get(place(z))
        if known and known.sound and min(known.se, self.asked[place(z)]) > 1.3 * self._error(share):
            self.forget(z)
        return super().__call__(z, share)

    def forget(self, z: Array) -> None:
        self.heights.pop(place(z), None)

    def _error(self, share: float) -> float:
        """With these, Σ share² · error² is the square of the noise that is allowed."""
        return min(NOISE_SHARE * self.target / math.sqrt(max(share, 1e-9)), LOOSEST)

    def measured(self, values: Values, se: float, share: float = 0.0) -> Result:
        goals = {"se": se, "summary_se": self.options.get("summary_se", SUMMARY_SE) / math.sqrt(max(share, 1e-4))}
        return self.run(values, **{name: goal for name, goal in goals.items() if name in self.method.options})

    def measure(self, z: Array, share: float) -> Height:
        se = self.asked[place(z)] = self._error(share)
        result = self.measured(self.values(z), se, share)
        if result.draws:
            draws = compact(result.draws)
            most = min(DRAWS, NUMBERS / numbers_each(draws))
            result = replace(result, draws=thinned(draws, int(max(most * (share or 0.2), FEWEST_DRAWS)), self.rng))
        self.results[place(z)] = result
        return height_of(result)

    def slope(self, z: Array, axes: Sequence[int]) -> Slope:
        result = self.result(z)
        if result.se == 0:
            return super().slope(z, axes)
        if result.draws is None:
            return differences(lambda moved: self(moved, 1.0).value, z, axes, LONG_STEP)
        draws = thinned(result.draws, max(SLOPE_NUMBERS // self.problem.p, FEWEST_DRAWS), self.rng)
        return LocalSurface(self, self.at(z), dense(draws.states).astype(float), draws.weights).slope(z, axes)
