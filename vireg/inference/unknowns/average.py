"""The posterior over all the hyperparameters: the mixture of the posteriors at the nodes of their integral."""

import math
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np

from vireg.inference.draws import compact, dense, thinned
from vireg.inference.unknowns.lattice import Integral
from vireg.inference.unknowns.surface import Surface
from vireg.methods.resampling import systematic
from vireg.methods.result import Draws
from vireg.methods.summaries import CDF, Summary, summarise
from vireg.model.arrays import Array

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


def averaged(surface: Surface, integral: Integral) -> Summary:
    """The statistics, which include the hyperparameters themselves, and the coefficients."""
    of_statistics: dict[str, _Mixture] = defaultdict(_Mixture)
    of_coefficients: dict[str, _Mixture] = defaultdict(_Mixture)
    for z, weight in _heavy(integral):
        result, noise = surface.result(z), surface(z, 0.0).se
        statistics, coefficients = result.statistics | surface.values(z), dict(result.coefficients)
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
    return statistics, coefficients


def _heavy(integral: Integral) -> Iterable[tuple[Array, float]]:
    count = 1 + int(np.searchsorted(np.cumsum(integral.weights), 1 - NEGLIGIBLE))
    return zip(integral.points[:count], integral.weights[:count], strict=True)


def _whole(mixtures: dict[str, _Mixture]) -> dict[str, _Mixture]:
    """Those that nearly every node gave."""
    return {name: mixture for name, mixture in mixtures.items() if mixture.mass > 0.999}


def joint_draws(surface: Surface, integral: Integral, rng: np.random.Generator) -> Draws | None:
    """Each draw's hyperparameters are those of a node. None if the method gives no draws."""
    from scipy.sparse import csr_array, vstack

    count = int(np.clip(DRAWN_NUMBERS / surface.problem.p, FEWEST_DRAWS, DRAWS))
    nodes, repeats = np.unique(systematic(integral.weights, count, rng), return_counts=True)
    parts, values = [], []
    for z, wanted in zip(integral.points[nodes], repeats.tolist(), strict=True):
        if (draws := surface.draws(z, wanted, rng)) is None:
            return None
        parts.append(thinned(draws, math.ceil(1.5 * wanted), rng))
        values.append(surface.values(z))
    if len(integral.points) == 1:
        fitted = {key: np.full(len(parts[0].weights), value) for key, value in values[0].items()}
        return replace(parts[0], unknowns=fitted)
    sizes = [len(part.weights) for part in parts]
    if isinstance(parts[0].states, np.ndarray):
        states = np.vstack([dense(part.states) for part in parts])
    else:
        states = vstack([csr_array(part.states) for part in parts], format="csr")
    weights = np.concatenate([part.weights * share for part, share in zip(parts, repeats / count, strict=True)])
    unknowns = {key: np.repeat([each[key] for each in values], sizes) for key in values[0]}
    return compact(Draws(states, weights, np.concatenate([part.batches for part in parts]), unknowns))
