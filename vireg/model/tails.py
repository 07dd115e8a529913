"""Heavy-tailed parts of a prior. Each is a scale mixture of normals: b = unit·√v·Z, with a law of its own for v.

The mixture's density is smooth in x = log v, so the trapezoid rule on a lattice in x converges exponentially, and its
error is known in advance. The lattice is kept over the scales that the data can tell apart. Each of its two ends, where
the tilted mass is nearly a polynomial in v or in 1/√v, gives way to a short Gauss rule. Some 40 normals remain.
"""

import cmath
import math
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import Any, Self

import numpy as np

from vireg.model.arrays import Array
from vireg.model.densities import Density, Unresolved, jacobi_matrix

ERROR = 1e-9  # of the trapezoid rule, relative
END_NODES = 4  # of each Gauss rule
NEGLIGIBLE = 46.0  # nats
MARGIN = 4.0  # how much larger a coefficient may turn out than the tilts suggest, with no loss of accuracy
FARTHEST = 1e30  # of a coefficient, or of the data's precision, from `unit`
COARSE, FINE = -6.0, -24.0  # log v down to which the lattice is always kept: for moments, and for quantiles too
TYPICAL = 100.0  # the cap on v under which a part's typical variance is taken


@dataclass(frozen=True)
class ScaleMixture(Density):
    """`kept` is the range of the lattice, once `resolved` has chosen it."""

    low: float = -math.inf
    high: float = math.inf
    unit: float = 1.0
    kept: tuple[int, int] = (0, 0)

    @property
    def index(self) -> float:
        """P(|b| > t) falls as t to the power −index."""
        raise NotImplementedError

    def log_mixing(self, x: Array) -> Array:
        """The log density of x = log v, up to a constant."""
        raise NotImplementedError

    def draw_variances(self, rng: np.random.Generator, count: int) -> Array:
        raise NotImplementedError

    @property
    def scale(self) -> float:
        return self.unit

    def scaled(self, factor: float) -> Self:
        return replace(self, unit=self.unit * factor)

    def draw(self, u: Array, rng: np.random.Generator) -> Array:
        return self.unit * np.sqrt(self.draw_variances(rng, len(u))) * rng.standard_normal(len(u))

    def gauss_rule(self, count: int) -> tuple[Array, Array]:
        raise Unresolved("averages over a heavy-tailed signal need not exist; give `signal` a formula or a lighter law")

    @property
    def step(self) -> float:
        return _step((self.index + 1) / 2)

    def resolved(self, d: Any, theta: Any, finest: float = COARSE) -> Self:
        """With enough of the lattice for these tilts."""
        d, theta = np.broadcast_arrays(np.asarray(d, float) * self.unit**2, np.asarray(theta, float) * self.unit)
        seen = np.where(d > 0, d, np.inf)
        reach = MARGIN * np.nanmax(np.abs(theta) / seen + 8 / np.sqrt(seen), initial=0)
        reach = max(reach, 10 + 100 / self.index)  # where columns are collinear, only the prior holds a coefficient in
        sharpest = max(10 * d.max(initial=0), math.exp(-finest))
        if not max(reach, math.sqrt(sharpest)) < FARTHEST:
            raise Unresolved(f"the prior's scale and the data's differ by over {FARTHEST:g}; change `scale`")
        stride = 4 * self.step  # so that near tilts share a rule
        first, last = math.floor(-math.log(sharpest) / stride), math.ceil(math.log(reach**2 / 2) / stride)
        return replace(self, kept=(4 * first, 4 * last))

    @cached_property
    def normals(self) -> Array:
        """Two rows: the normals' precisions, ascending, and their log masses."""
        variances, log_weights = _rule(replace(self, log_height=0.0, unit=1.0))
        return np.array([1 / (self.unit**2 * variances), self.log_height + log_weights])

    def as_pieces(self) -> tuple[Density, ...]:
        return tuple(_normal(precision, log_mass) for precision, log_mass in self.normals.T)

    def stand_in(self) -> Density:
        """A normal of the same mass and about the same width, whose variance is finite."""
        precisions, log_masses = self.resolved(0.0, 0.0).normals
        variance = np.exp(log_masses - self.log_height) @ np.minimum(1 / precisions, TYPICAL * self.unit**2)
        return _normal(1 / variance, self.log_height)

    @property
    def variance(self) -> float:
        return math.inf

    def log_blurred(self, y: Array, noise: float) -> Array:
        """The log density at y of this part plus N(0, noise)."""
        precisions, log_masses = self.resolved(1 / noise, y / noise).normals
        variances = noise + 1 / precisions
        heights = log_masses - (np.log(2 * math.pi * variances) + y[:, None] ** 2 / variances) / 2
        top = heights.max(1)
        return top + np.log(np.exp(heights - top[:, None]).sum(1))

    def below(self, theta: Array, d: Array, b: Array) -> tuple[Array, Array]:
        """The log of the tilted mass, and the share of it that lies under b."""
        from scipy.special import ndtr

        precisions, log_masses = self.resolved(d, theta, FINE).normals
        variances = 1 / (d[:, None] + precisions)
        widest = theta**2 * variances[:, 0] / 2  # taken out, since it may be so large as to round the rest away
        heights = log_masses + np.log(precisions * variances) / 2
        heights -= widest[:, None] * (precisions - precisions[0]) * variances
        top = heights.max(1)
        masses = np.exp(heights - top[:, None])
        shares = ndtr((b[:, None] - theta[:, None] * variances) / np.sqrt(variances))
        return widest + top + np.log(masses.sum(1)), np.vecdot(masses, shares) / masses.sum(1)


@dataclass(frozen=True)
class Student(ScaleMixture):
    """df/v is chi-square with df degrees of freedom."""

    df: float = 1.0

    @property
    def index(self) -> float:
        return self.df

    @property
    def variance(self) -> float:
        return self.unit**2 * self.df / (self.df - 2) if self.df > 2 else math.inf

    def log_mixing(self, x: Array) -> Array:
        return -self.df / 2 * (x + np.expm1(-x))

    def draw_variances(self, rng: np.random.Generator, count: int) -> Array:
        return self.df / rng.chisquare(self.df, count)


@dataclass(frozen=True)
class Horseshoe(ScaleMixture):
    """√v is half-Cauchy (Carvalho, Polson & Scott, 2010)."""

    @property
    def index(self) -> float:
        return 1.0

    def log_mixing(self, x: Array) -> Array:
        return -np.logaddexp(x / 2, -x / 2)

    def draw_variances(self, rng: np.random.Generator, count: int) -> Array:
        return rng.standard_cauchy(count) ** 2


def _normal(precision: float, log_mass: float) -> Density:
    return Density(-math.inf, math.inf, log_mass + math.log(precision / (2 * math.pi)) / 2, 0.0, precision)


@lru_cache(maxsize=64)
def _step(shape: float) -> float:
    """Far out the integrand is a gamma density in 1/v, on which a step of 2π/ω errs by 2|Γ(shape + iω)|/Γ(shape)."""

    def log_error(z: complex) -> float:
        return ((z - 0.5) * cmath.log(z) - z).real + math.log(8 * math.pi) / 2 - math.lgamma(shape)  # Stirling

    frequency = 10.0
    while log_error(complex(shape, frequency)) > math.log(ERROR):
        frequency *= 1.02
    return 2 * math.pi / frequency


@lru_cache(maxsize=1024)
def _rule(law: ScaleMixture) -> tuple[Array, Array]:
    """Values of v, descending, and their log weights."""
    (first, last), step = law.kept, law.step
    place = np.arange(last + math.ceil(2 * NEGLIGIBLE / law.index / step), first - math.ceil(2 * NEGLIGIBLE / step), -1)
    x = step * place
    log_weights = law.log_mixing(x)
    log_weights -= np.logaddexp.reduce(log_weights)
    matters = (x > 0) | (log_weights - x / 2 > math.log(ERROR) - 3)  # to the density at 0
    wide, narrow = place > last, (place < first) & matters
    middle = matters & ~wide & ~narrow
    roots, wide_weights = _shortened(np.exp(-x[wide] / 2), log_weights[wide])
    small, narrow_weights = _shortened(np.exp(x[narrow]), log_weights[narrow])
    variances = np.concatenate([roots**-2, np.exp(x[middle]), small])
    order = np.argsort(-variances)
    return variances[order], np.concatenate([wide_weights, log_weights[middle], narrow_weights])[order]


def _shortened(points: Array, log_weights: Array) -> tuple[Array, Array]:
    """The Gauss rule of these weighted points."""
    if len(points) <= END_NODES:
        return points, log_weights
    log_mass, largest = np.logaddexp.reduce(log_weights), points.max()
    diagonal, beside = jacobi_matrix(points / largest, log_weights - log_mass, END_NODES)
    nodes, vectors = np.linalg.eigh(np.diag(diagonal) + np.diag(beside, -1))
    return largest * nodes, log_mass + 2 * np.log(np.abs(vectors[0]))
