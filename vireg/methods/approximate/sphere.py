"""Mean field and TAP under the uniform prior on the sphere of radius √p.

`tap` is Theorem 1 of Qiu & Sen (arXiv:2203.07539). Over centres a inside the sphere, with v = 1 − ‖a‖²/p,

    L ≈ sup  hᵀa − aᵀJa/2 − (n/2) log(1 + pv/nσ²) + (p/2) log v

and `nmf` is its naive version, with the first order of the middle (Onsager) term, −v tr(J)/2. At a stationary point
of either, a is a ridge estimate (J + kI)⁻¹h whose penalty k is a function of v, so the search is over v alone.
"""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from vireg.methods.approximate.tap import heuristic_notes
from vireg.methods.result import Note, Result
from vireg.methods.spectrum import bisect, spectrum
from vireg.methods.summaries import product_summary
from vireg.model.families import normal
from vireg.model.problem import Problem

SEARCH_POINTS = 300  # values of v, evenly spaced in log v, between which stationary points are bracketed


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


def _maximise(problem: Problem, cost: Callable, cost_slope: Callable) -> Result:
    """The global maximum of hᵀa − aᵀJa/2 − cost(v) + (p/2) log v.

    The best a of a given length is a ridge estimate with k ≥ −λ_min. So the maximum over the shell at v falls as v
    grows exactly where the ridge estimate for k(v) reaches that shell, and each local maximum is where it first does.
    """
    values, vectors, h = spectrum(problem)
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
    maxima = [bisect(reaches, grid[i], grid[i + 1]) for i in np.flatnonzero(~reached[:-1] & reached[1:])]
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
