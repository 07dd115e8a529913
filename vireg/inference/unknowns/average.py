"""The posterior over all the hyperparameters: the mixture of the posteriors at the nodes of their integral."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any

import numpy as np

from vireg.inference.draws import compact
from vireg.inference.unknowns.lattice import Integral
from vireg.inference.unknowns.surface import Part, Surface
from vireg.methods.resampling import systematic
from vireg.methods.result import Draws, mixture
from vireg.methods.summaries import CDF, Summary, summarise

NEGLIGIBLE = 1e-7  # of the mass, in the lightest nodes, which are left out
MOMENT_ERROR = 3  # the rule's error in a mean, in standard deviations over the nodes, for each nat in the integral
DRAWS, DRAWN_NUMBERS, FEWEST_DRAWS = 8000, 2**21, 200
# What is no average over the posterior, or has no meaning over several values of the hyperparameters.
NOT_LINEAR = ("mse", "fdr", "power", "coverage", "coverage_nonzero")
DROPPED = ("conditional_gap_per_p",)


class _Mixture:
    """The mean of a quantity over the nodes, its variance between them, and its standard error."""

    def __init__(self) -> None:
        self.origin: Any = None
        self.mass, self.sums = 0.0, np.zeros(1)

    def add(self, weight: float, noise: float, value: Any, se: Any = 0.0) -> None:
        """`noise` is the standard error of the weight's logarithm."""
        self.origin = value if self.origin is None else self.origin
        shift, jitter = np.asarray(value - self.origin), (weight * noise) ** 2
        terms = weight * shift, weight * shift**2, jitter, jitter * shift, jitter * shift**2, (weight * se) ** 2
        self.mass, self.sums = self.mass + weight, self.sums + np.stack(np.broadcast_arrays(*terms), axis=-1)

    @property
    def mean(self) -> Any:
        return self.origin + self.sums[..., 0] / self.mass

    @property
    def variance(self) -> Any:
        return np.maximum(self.sums[..., 1] / self.mass - (self.sums[..., 0] / self.mass) ** 2, 0.0)

    def se(self, rule: float) -> Any:
        shift, _, jitter, first, second, own = np.moveaxis(self.sums, -1, 0)
        weights = np.maximum(second - 2 * shift * first + shift**2 * jitter, 0.0)
        return np.sqrt(own + weights + (MOMENT_ERROR * rule) ** 2 * self.variance)


def averaged(surface: Surface, integral: Integral, rng: np.random.Generator | None) -> tuple[Summary, Draws | None]:
    """The statistics, which include the hyperparameters themselves, and the coefficients; with `rng`, draws too."""
    count = 1 + int(np.searchsorted(np.cumsum(integral.weights), 1 - NEGLIGIBLE))
    parts = surface.parts(integral.points[:count], integral.weights[:count])
    if rng is None:
        return _summary(surface, integral, parts), None
    kept = list(parts)
    return _summary(surface, integral, kept), _joint_draws(kept, surface.problem.p, rng)


def _summary(surface: Surface, integral: Integral, parts: Iterable[Part]) -> Summary:
    of_statistics: dict[str, _Mixture] = defaultdict(_Mixture)
    of_coefficients: dict[str, _Mixture] = defaultdict(_Mixture)
    for weight, noise, result, _ in parts:
        statistics, coefficients = result.statistics, dict(result.coefficients)
        if "sd" in coefficients:
            coefficients["variance"] = coefficients["sd"] ** 2
        for mixtures, numbers in ((of_statistics, statistics), (of_coefficients, coefficients)):
            for name in (name for name in numbers if not name.endswith("_se") and name not in DROPPED):
                mixtures[name].add(weight, noise, numbers[name], numbers.get(f"{name}_se", 0.0))
    of_statistics, of_coefficients = _whole(of_statistics), _whole(of_coefficients)
    statistics = {name: float(mixture.mean) for name, mixture in of_statistics.items() if name not in NOT_LINEAR}
    coefficients = {}
    if of_coefficients.keys() >= {"mean", "variance", "inclusion"}:
        mean, variance, inclusion = (of_coefficients[name] for name in ("mean", "variance", "inclusion"))
        below = {name: of_coefficients[name].mean for name in CDF if name in of_coefficients}
        moments = mean.mean, variance.mean + mean.variance, 1 - inclusion.mean.clip(0, 1)
        own, coefficients = summarise(*moments, surface.problem.truth, below)
        statistics = own | statistics
        if surface.noisy:
            coefficients |= {"mean_se": mean.se(integral.error), "inclusion_se": inclusion.se(integral.error)}
    if surface.noisy:
        statistics |= {f"{name}_se": float(of_statistics[name].se(integral.error)) for name in of_statistics}
        if "distance_se" in statistics:  # the two differ by the posterior's variance, which is the more precise
            statistics["mse_se"] = statistics["distance_se"]
    return statistics, coefficients


def _whole(mixtures: dict[str, _Mixture]) -> dict[str, _Mixture]:
    """Those that nearly every node gave."""
    return {name: mixture for name, mixture in mixtures.items() if mixture.mass > 0.999}


def _joint_draws(parts: list[Part], p: int, rng: np.random.Generator) -> Draws | None:
    """Each draw's hyperparameters are those of a node. None if the method gives no draws."""
    count = int(np.clip(DRAWN_NUMBERS / p, FEWEST_DRAWS, DRAWS))
    if len(parts) == 1:
        return parts[0].draws(count, rng)
    weights = np.array([part.weight for part in parts])
    chosen, repeats = np.unique(systematic(weights, count, rng), return_counts=True)
    drawn = []
    for index, wanted in zip(chosen, repeats.tolist(), strict=True):
        if (draws := parts[index].draws(wanted, rng)) is None:
            return None
        drawn.append((wanted, draws))
    return compact(mixture(drawn))
