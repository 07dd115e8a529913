"""The uniform prior on the sphere of radius √p. One eigendecomposition of J serves three methods.

`tap` is Theorem 1 of Qiu & Sen (arXiv:2203.07539). Over centres a inside the sphere, with v = 1 − ‖a‖²/p,

    L ≈ sup  hᵀa − aᵀJa/2 − (n/2) log(1 + pv/nσ²) + (p/2) log v

and `nmf` is its naive version, with the first order of the middle (Onsager) term, −v tr(J)/2. At a stationary point
of either, a is a ridge estimate (J + kI)⁻¹h whose penalty k is a function of v, so the search is over v alone.

`exact` writes the constraint ‖β‖² = p as an inverse Laplace transform, which leaves a Gaussian integral over β:

    L = log[(1/2πi) ∫ exp f(s) ds] + log Γ(p/2) − (p/2 − 1) log(p/2)
    f(s) = ps/2 − ½ Σ log(s + λ_i) + ½ Σ h_i²/(s + λ_i)        in the basis of J's eigenvectors
"""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from vireg.methods.approximate.tap import heuristic_notes
from vireg.methods.exact.marginals import summarise
from vireg.methods.result import Note, Result, failed
from vireg.methods.shared import shared
from vireg.methods.summaries import product_summary
from vireg.model.arrays import Array
from vireg.model.families import normal
from vireg.model.problem import Problem

SEARCH_POINTS = 300  # values of v, evenly spaced in log v, between which stationary points are bracketed
CONTOUR_STEPS = (0.1, 0.05, 0.025, 0.0125)  # tried in turn
TOLERANCE = 1e-6  # between a trapezoid rule and its every other node; the finer rule's error is about the square


class Spectrum(NamedTuple):
    values: Array  # J's eigenvalues, rising
    vectors: Array
    h: Array  # in their basis


def naive(problem: Problem, **options: bool) -> Result:
    """Theorem 1's functional without the Onsager correction."""
    trace = problem.d.sum()
    return _maximise(problem, lambda v: trace * v / 2, lambda v: trace / 2)


def tap(problem: Problem, **options: bool) -> Result:
    """Theorem 1's functional at its global optimum."""
    p, n, design = problem.p, problem.n, problem.setting.design
    # The theorem's columns have a squared length of 1, up to sampling error. Others need their own scale.
    length = problem.d.mean() * problem.sigma2
    if (design is not None and design.iid) or abs(length - 1) < min(0.1, 4 * math.sqrt(2 / n / p)):
        length = 1
    rate = length * p / (n * problem.sigma2)
    result = _maximise(problem, lambda v: n / 2 * np.log1p(rate * v), lambda v: n / 2 * rate / (1 + rate * v))
    if heuristic := heuristic_notes(problem):
        return replace(result, status="imprecise", notes=[*heuristic, *result.notes])
    return result


def exact(problem: Problem) -> Result:
    """The contour integral, through the real saddle point of f."""
    values, vectors, h = _spectrum(problem)
    p, rise = problem.p, values - values[0]
    # s₀ + λ_min lies between these ends, and f′ rises through 0 there.
    gap = _bisect(lambda a: p >= np.sum(1 / (a + rise) + (h / (a + rise)) ** 2), 1 / p, 1 + math.sqrt(h @ h / p))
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


@shared
def _spectrum(problem: Problem) -> Spectrum:
    values, vectors = np.linalg.eigh(problem.precision())
    return Spectrum(values, vectors, problem.h @ vectors)


def _maximise(problem: Problem, cost: Callable, cost_slope: Callable) -> Result:
    """The global maximum of hᵀa − aᵀJa/2 − cost(v) + (p/2) log v.

    The best a of a given length is a ridge estimate with k ≥ −λ_min. So the maximum over the shell at v falls as v
    grows exactly where the ridge estimate for k(v) reaches that shell, and each local maximum is where it first does.
    """
    values, vectors, h = _spectrum(problem)
    p = problem.p

    def penalty(v: float) -> float:
        return 1 / v - 2 * cost_slope(v) / p

    def reaches(v: float) -> bool:
        poles = values + penalty(v)
        return bool(poles[0] <= 0 or np.sum((h / poles) ** 2) >= p * (1 - v))

    def height(v: float) -> float:
        k = penalty(v)
        return (h @ (h / (values + k)) + k * p * (1 - v) + p * math.log(v)) / 2 - cost(v)

    least = 1 / (2 + 2 * cost_slope(0) / p + 2 * math.sqrt(h @ h / p) + abs(values[0]))  # here ‖a‖²/p ≤ 1/4
    grid = np.geomspace(least, 1, SEARCH_POINTS)
    reached = np.array([reaches(v) for v in grid])
    maxima = [_bisect(reaches, grid[i], grid[i + 1]) for i in np.flatnonzero(~reached[:-1] & reached[1:])]
    v = max(maxima, key=height)

    centre, notes = h / (values + penalty(v)), []
    missing = p * (1 - v) - centre @ centre
    if missing > 1e-8 * p:  # k = −λ_min: h has no part along the lowest eigenvector, which supplies the length
        centre[0] = math.copysign(math.sqrt(centre[0] ** 2 + missing), centre[0])
        text = "the value is unique but the means are not: the data leave a direction free, and one was picked"
        notes.append(Note("tied_optima", text))
    if len(maxima) > 1:
        notes.append(Note("several_optima", f"this is the best of {len(maxima)} local maxima", "info"))
    # A coordinate of the band round a is nearly N(a_i, v), which is a tilt of the standard normal.
    setting = problem.setting
    statistics, coefficients = product_summary(
        normal(), vectors @ centre / v, np.full(p, 1 / v - 1), problem.truth, setting.positions, setting.statistics
    )
    return Result("ok", height(v), notes=notes, statistics=statistics, coefficients=coefficients)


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


def _bisect(is_past: Callable[[float], bool], low: float, high: float) -> float:
    """The last positive number before `is_past` turns true."""
    while low < (middle := math.sqrt(low * high)) < high:
        low, high = (low, middle) if is_past(middle) else (middle, high)
    return low
