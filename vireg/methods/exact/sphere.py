"""The exact log Z under the uniform prior on the sphere of radius √p.

The constraint ‖β‖² = p is written as an inverse Laplace transform, which leaves a Gaussian integral over β:

    L = log[(1/2πi) ∫ exp f(s) ds] + log Γ(p/2) − (p/2 − 1) log(p/2)
    f(s) = ps/2 − ½ Σ log(s + λ_i) + ½ Σ h_i²/(s + λ_i)        in the basis of J's eigenvectors
"""

import math

import numpy as np

from vireg.methods.exact.marginals import summarise
from vireg.methods.result import Result, failed
from vireg.methods.spectrum import bisect, spectrum
from vireg.model.arrays import Array
from vireg.model.problem import Problem

CONTOUR_STEPS = (0.1, 0.05, 0.025, 0.0125)  # tried in turn
TOLERANCE = 1e-6  # between a trapezoid rule and its every other node; the finer rule's error is about the square


def exact(problem: Problem) -> Result:
    """The contour integral, through the real saddle point of f."""
    values, vectors, h = spectrum(problem)
    p, rise = problem.p, values - values[0]
    # s₀ + λ_min lies between these ends, and f′ rises through 0 there.
    gap = bisect(lambda a: p >= np.sum(1 / (a + rise) + (h / (a + rise)) ** 2), 1 / p, 1 + math.sqrt(h @ h / p))
    poles = gap + rise
    for step in CONTOUR_STEPS:
        offsets, weights = _contour(poles, h, step)
        total = weights.sum().real
        if abs(2 * weights[::2].sum().real / total - 1) < TOLERANCE:
            break
    else:
        return failed("not_converged", "the contour integral did not converge")
    peak = (p * (gap - values[0]) - np.log(poles).sum() + h @ (h / poles)) / 2
    value = peak + math.log(total / math.pi) + math.lgamma(p / 2) - (p / 2 - 1) * math.log(p / 2)

    # Given s, β is a (complex) normal with covariance (J + sI)⁻¹ and mean (J + sI)⁻¹h.
    weights /= total
    spread = 1 / (poles[:, None] + offsets)
    centres = h[:, None] * spread
    centre = (centres @ weights).real
    centres -= centre[:, None]
    swing = vectors @ centres.real + 1j * (vectors @ centres.imag)
    variance = (vectors**2 @ (spread @ weights).real) + (swing**2 @ weights).real
    statistics, coefficients = summarise(vectors @ centre, variance, np.zeros(p), problem.truth, {})
    return Result("ok", value, statistics=statistics, coefficients=coefficients)


def _contour(poles: Array, h: Array, step: float) -> tuple[Array, Array]:
    """Nodes s − s₀ on the upper half of the contour, and their trapezoid weights exp(f(s) − f(s₀)) ds/i.

    `poles` is s₀ + λ. Straight up from s₀ the integrand falls only like t^(−p/2), so the contour bends left, where
    exp(ps/2) vanishes. With t = width · sinh u, few nodes cover both the saddle and that tail.
    """
    p, bend = len(poles), poles[0]
    width = min(bend, np.sum(1 / (2 * poles**2) + h**2 / poles**3) ** -0.5)

    def path(u: Array) -> tuple[Array, Array]:
        t = width * np.sinh(u)
        root = np.hypot(t, bend)
        offset = 1j * t - t**2 / (2 * (root + bend))
        ratio = offset[:, None] / poles
        exponent = (p * offset - np.log1p(ratio).sum(axis=1) - ratio / (1 + ratio) @ (h**2 / poles)) / 2
        return offset, np.exp(exponent) * (1 + 0.5j * t / root) * np.cosh(u)

    end = 3.0
    while abs(path(np.array([end]))[1][0]) > 1e-17:
        end += 1
    offsets, weights = path(np.arange(0, end, step))
    weights[0] /= 2
    return offsets, weights * width * step
