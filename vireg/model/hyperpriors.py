"""What may be said of a number that nobody knows: a hyperprior, or only the range in which to fit it.

Each is a map from a coordinate z, in which the evidence is smooth and has no edge that matters, to the number itself.
A hyperprior also gives the log density of z. `unit` is the size that the data suggest for the number.
"""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar

from vireg.errors import InputError

PROBIT_REACH = 7.0  # Φ(z) is then within 1e-12 of its end, and still apart from it in double precision
RESOLUTION = 1.5  # in the logarithm of a number: even a nearly flat evidence changes its course over such a step


class Law(ABC):
    fitted: ClassVar[bool] = False
    limits: tuple[float, float] = (-math.inf, math.inf)  # of z
    usual: tuple[float, float] = (-2.0, 2.0)  # the interval of z in which a search begins
    resolution: float = RESOLUTION  # the longest step in z that an integral may take

    @abstractmethod
    def value(self, z: float, unit: float) -> float: ...

    def log_density(self, z: float) -> float:
        return 0.0

    def inside(self, z: float) -> float:
        """z, moved off any boundary at which the gradient in z vanishes."""
        return z


@dataclass(frozen=True)
class Positive(Law):
    """Fitted between these multiples of its unit. The search begins between the `likely` ones."""

    least: float
    most: float
    likely: tuple[float, float]
    fitted: ClassVar[bool] = True

    def __post_init__(self) -> None:
        object.__setattr__(self, "limits", (math.log(self.least), math.log(self.most)))
        object.__setattr__(self, "usual", tuple(map(math.log, self.likely)))

    def value(self, z: float, unit: float) -> float:
        return unit * min(max(math.exp(z), self.least), self.most)

    def inside(self, z: float) -> float:
        return min(max(z, self.usual[0] - 1), self.usual[1] + 3)


@dataclass(frozen=True)
class Location(Law):
    """Fitted anywhere on the line."""

    fitted: ClassVar[bool] = True
    limits = (-15.0, 15.0)
    usual = (-3.0, 3.0)

    def value(self, z: float, unit: float) -> float:
        return unit * math.sinh(z)


@dataclass(frozen=True)
class Probability(Law):
    """Fitted as sin²z. Then 0 and 1 are ordinary maxima, and the information in z is about the same everywhere."""

    fitted: ClassVar[bool] = True
    usual = (0.02, 1.4)

    def value(self, z: float, unit: float) -> float:
        return math.sin(z) ** 2

    def inside(self, z: float) -> float:
        return min(max(math.asin(abs(math.sin(z))), self.usual[0]), self.usual[1])


@dataclass(frozen=True)
class Weight(Law):
    """One of several that are fitted as z², and then divided by their sum."""

    fitted: ClassVar[bool] = True
    usual = (0.02, 1.0)

    def value(self, z: float, unit: float) -> float:
        return z * z

    def inside(self, z: float) -> float:
        return max(abs(z), self.usual[0])


@dataclass(frozen=True)
class Reciprocal(Law):
    """The improper density 1/x, for the noise variance."""

    limits = (math.log(1e-11), math.log(1e30))
    usual = (math.log(0.02), 0.0)

    def value(self, z: float, unit: float) -> float:
        return unit * math.exp(z)


@dataclass(frozen=True)
class Hyperprior(Law):
    """A proper law with two parameters."""

    a: float
    b: float

    @property
    @abstractmethod
    def support(self) -> tuple[float, float]: ...


@dataclass(frozen=True)
class Uniform(Hyperprior):
    """z is standard normal, and Φ(z) is the place between the ends."""

    limits = (-PROBIT_REACH, PROBIT_REACH)
    resolution = 1.2

    def __post_init__(self) -> None:
        if not self.a < self.b:
            raise InputError(f"the lower end ({self.a:g}) must be below the upper one ({self.b:g}).")

    @property
    def support(self) -> tuple[float, float]:
        return self.a, self.b

    def value(self, z: float, unit: float) -> float:
        return self.a * _normal_cdf(-z) + self.b * _normal_cdf(z)

    def log_density(self, z: float) -> float:
        return -(z * z + math.log(2 * math.pi)) / 2


@dataclass(frozen=True)
class LogUniform(Uniform):
    def __post_init__(self) -> None:
        super().__post_init__()
        if self.a <= 0:
            raise InputError(f"the lower end must be positive, not {self.a:g}.")
        steepest = math.log(self.b / self.a) / math.sqrt(2 * math.pi)
        object.__setattr__(self, "resolution", min(self.resolution, RESOLUTION / steepest))

    def value(self, z: float, unit: float) -> float:
        return self.b * (self.a / self.b) ** _normal_cdf(-z)


@dataclass(frozen=True)
class Beta(Hyperprior):
    """z is the logit, so that a shape under 1 has its mass within reach."""

    def __post_init__(self) -> None:
        _require_shapes(self.a, self.b)
        centre, spread = math.log(self.a / self.b), 2 * min(math.sqrt(1 / self.a + 1 / self.b), 3)
        object.__setattr__(self, "usual", (centre - spread, centre + spread))

    @property
    def support(self) -> tuple[float, float]:
        return 0.0, 1.0

    def value(self, z: float, unit: float) -> float:
        return max(math.exp(-_softplus(-z)), 1e-90)

    def log_density(self, z: float) -> float:
        log_beta = math.lgamma(self.a) + math.lgamma(self.b) - math.lgamma(self.a + self.b)
        return -self.a * _softplus(-z) - self.b * _softplus(z) - log_beta


@dataclass(frozen=True)
class InverseGamma(Hyperprior):
    """Of shape a and scale b. z is log(x/b)."""

    limits = (-100.0, 100.0)

    def __post_init__(self) -> None:
        _require_shapes(self.a, self.b)
        centre, spread = -math.log(max(self.a, 1)), 2 * min(self.a**-0.5, 4)
        object.__setattr__(self, "usual", (centre - spread, centre + spread))

    @property
    def support(self) -> tuple[float, float]:
        return 0.0, math.inf

    def value(self, z: float, unit: float) -> float:
        return self.b * math.exp(z)

    def log_density(self, z: float) -> float:
        return -self.a * z - math.exp(-z) - math.lgamma(self.a)


HYPERPRIORS: dict[str, type[Hyperprior]] = {
    "uniform": Uniform,
    "log_uniform": LogUniform,
    "beta": Beta,
    "inverse_gamma": InverseGamma,
}


def _require_shapes(a: float, b: float) -> None:
    if min(a, b) <= 0:
        raise InputError(f"both numbers must be positive, not {a:g} and {b:g}.")


def _normal_cdf(z: float) -> float:
    return math.erfc(-z / math.sqrt(2)) / 2


def _softplus(z: float) -> float:
    return max(z, 0.0) + math.log1p(math.exp(-abs(z)))
