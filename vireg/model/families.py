"""The named priors of a config. A new one is a function here and a line in PRIORS."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from vireg.errors import InputError
from vireg.model.arrays import Formula
from vireg.model.densities import LARGEST_RANGE, Beta, Density, Potential
from vireg.model.priors import Prior, Sphere
from vireg.model.tails import Horseshoe, Student

FEWEST_DF, MOST_DF = 0.5, 1000.0  # below, draws outrun double precision; above, the rule grows long


def uniform(low: float = -1.0, high: float = 1.0) -> Prior:
    return _of_pieces([Density(*_interval(low, high))], curvature=0.0)


def discrete(values: Sequence[float], weights: Sequence[float] | None = None) -> Prior:
    if len(values) == 0 or not np.isfinite(values).all():
        raise InputError("values must be one or more finite numbers", "values")
    atoms = [Prior((float(value) + 0.0,), (0.0,)) for value in values]
    return mixture([1 / len(atoms)] * len(atoms) if weights is None else weights, atoms)


def rademacher() -> Prior:
    return discrete([-1.0, 1.0])


def normal(mean: float = 0.0, sd: float = 1.0, low: float = -math.inf, high: float = math.inf) -> Prior:
    curvature = _positive(sd, "sd") ** -2
    return _of_pieces([Density(*_interval(low, high, False), 0.0, mean * curvature, curvature)], curvature)


def laplace(scale: float = 1.0, low: float = -math.inf, high: float = math.inf) -> Prior:
    slope = 1 / _positive(scale, "scale")
    low, high = _interval(low, high, False)
    sides = Density(low, min(high, 0.0), 0.0, slope), Density(max(low, 0.0), high, 0.0, -slope)
    return _of_pieces([side for side in sides if side.low < side.high], curvature=0.0)


def student_t(df: float, scale: float = 1.0) -> Prior:
    if not FEWEST_DF <= df <= MOST_DF:
        raise InputError(f"df must lie between {FEWEST_DF:g} and {MOST_DF:g}, not {df:g}", "df")
    return Prior(curves=(Student(unit=_positive(scale, "scale"), df=float(df)),))


def horseshoe(scale: float = 1.0) -> Prior:
    """N(0, scale²λ²), where λ is half-Cauchy."""
    return Prior(curves=(Horseshoe(unit=_positive(scale, "scale")),))


def beta(a: float, b: float, low: float = -1.0, high: float = 1.0) -> Prior:
    curve = Beta(*_interval(low, high), a=_positive(a, "a"), b=_positive(b, "b"))
    least = (np.cbrt(a - 1) + np.cbrt(b - 1)) ** 3 / (high - low) ** 2  # of (a − 1)/x² + (b − 1)/(1 − x)²
    return Prior(curves=(curve,), curvature=float(least) if min(a, b) >= 1 else None)


def potential(v: Formula, low: float = -1.0, high: float = 1.0) -> Prior:
    """The density proportional to exp(−v(b))."""
    curve = Potential(*_interval(low, high), v=v)
    b, step = np.linspace(low, high, 4099, retstep=True)
    heights = v(b[1:-1])
    if not np.isfinite(heights).all():
        raise InputError(f"v is not finite everywhere on [{low:g}, {high:g}]", "v")
    if not curve.depth <= LARGEST_RANGE:
        raise InputError(f"v may vary by at most {LARGEST_RANGE:g}: bring low and high closer together", "v")
    bend, rounding = np.diff(heights, 2).min(), 1e-14 * np.abs(heights).max()
    curvature = max(0.99 * float(bend - rounding) / float(step) ** 2, 0.0)
    return Prior(curves=(curve,), curvature=curvature if bend >= -rounding else None)


def spike_slab(inclusion: float, slab: Prior) -> Prior:
    if not 0 <= inclusion <= 1:
        raise InputError(f"inclusion is a probability, so it cannot be {inclusion:g}", "inclusion")
    return mixture([1 - inclusion, inclusion], [discrete([0.0]), slab])


def mixture(weights: Sequence[float], components: Sequence[Prior]) -> Prior:
    if not all(isinstance(component, Prior) for component in components):
        raise InputError("the sphere is not a law of one coefficient, so it cannot be part of a mixture")
    if len(weights) != len(components):
        raise InputError(f"{len(components)} weights are needed, not {len(weights)}", "weights")
    if not all(weight >= 0 for weight in weights):
        raise InputError("weights cannot be negative", "weights")
    if abs((total := math.fsum(weights)) - 1) > 1e-5:
        raise InputError(f"weights must sum to 1, not {total:.9g}: divide them by that", "weights")
    parts = [(math.log(w / total), component) for w, component in zip(weights, components, strict=True) if w > 0]
    if len(parts) == 1:
        return parts[0][1]
    atoms: dict[float, float] = {}
    for share, part in parts:
        for value, log_weight in zip(part.values, part.log_weights, strict=True):
            atoms[value] = float(np.logaddexp(atoms.get(value, -math.inf), share + log_weight))
    return Prior(
        tuple(sorted(atoms)),
        tuple(atoms[value] for value in sorted(atoms)),
        tuple(_raised(piece, share) for share, part in parts for piece in part.pieces),
        tuple(_raised(curve, share) for share, part in parts for curve in part.curves),
    )


def sphere() -> Sphere:
    return Sphere()


PRIORS: dict[str, Callable[..., Prior | Sphere]] = {
    make.__name__: make
    for make in (
        *(uniform, discrete, rademacher, normal, laplace, student_t, horseshoe, beta, potential),
        *(spike_slab, mixture, sphere),
    )
}


def _of_pieces(pieces: Sequence[Density], curvature: float) -> Prior:
    """The prior in proportion to these pieces."""
    log_mass = float(np.logaddexp.reduce([piece.log_mass for piece in pieces]))
    return Prior(pieces=tuple(_raised(piece, -log_mass) for piece in pieces), curvature=curvature)


def _raised(density: Density, log_factor: float) -> Density:
    return replace(density, log_height=density.log_height + log_factor)


def _interval(low: float, high: float, bounded: bool = True) -> tuple[float, float]:
    if not low < high:
        raise InputError(f"low ({low:g}) must be below high ({high:g})", "low")
    if bounded and not math.isfinite(high - low):
        raise InputError("low and high must be finite", "low")
    return float(low), float(high)


def _positive(value: float, key: str) -> float:
    if not 1e-100 < value < 1e100:
        raise InputError(f"{key} must be a positive number between 1e-100 and 1e100, not {value:g}", key)
    return float(value)
