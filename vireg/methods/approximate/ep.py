"""Expectation propagation, also known as adaptive TAP: an approximation to log Z for any design.

Each prior factor gives way to a Gaussian site exp(g_i b − λ_i b²/2). With P = J + diag(λ), m = P⁻¹(h + g) and
s = diag(P⁻¹), coordinate i's cavity is d̃ = 1/s − λ, θ̃ = m/s − g. The sites are updated until m and s are the mean
and variance of the prior tilted by its cavity, and then

    L ≈ (h + g)ᵀm/2 − ½ log det P + Σ [c(θ̃_i, d̃_i) − m_i²/2s_i − ½ log s_i]
"""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import lapack

from vireg.methods.approximate.diagnostics import certified
from vireg.methods.approximate.nmf import mean_field
from vireg.methods.ascent import Optimum
from vireg.methods.result import Note, Result
from vireg.methods.shared import shared
from vireg.methods.summaries import tilted_summary
from vireg.model.arrays import Array
from vireg.model.cholesky import cholesky
from vireg.model.problem import Problem

TOLERANCE = 1e-4  # of the moments, in standard deviations; the value's error is of second order in it
NEGLIGIBLE = 12.0  # nats under mean field's best optimum, from which another's mode cannot matter
MOST_RIVALS = 2
LEAST_VARIANCE = 1e-4  # as a share of a normal prior's, since a tilt that settles on one atom has none
LEAST_PRECISION = 1e-3  # of a site, as a share of the prior's: a negative λ would make some later cavity improper


@dataclass(frozen=True)
class Fit:
    value: float
    sites: Array  # two rows: g and λ
    cavity: Array  # two rows: θ̃ and d̃
    residual: float
    update: Array  # the sites that an undamped step would give


def ep(problem: Problem) -> Result:
    fit = propagate(problem)
    statistics, coefficients = tilted_summary(problem, fit.cavity[0], fit.cavity[1])
    if fit.residual > TOLERANCE:
        text = f"the moments still differ by {fit.residual:.1g} standard deviations"
        return Result("not_converged", fit.value, notes=[Note("not_converged", text, "error")])
    if fit.value < mean_field(problem).value - 0.01:
        text = "it lies under mean field's lower bound"
        return Result("unreliable", fit.value, notes=[Note("under_bound", text, "error")])
    if not _stands_alone(mean_field(problem)):
        text = "mean field has several optima, and it can follow only one"
        return Result("unreliable", fit.value, notes=[Note("several_optima", text, "error")])
    notes = (
        [] if certified(problem) else [Note("uncertified", "without the certificate it may have missed other modes")]
    )
    return Result("ok", fit.value, notes=notes, statistics=statistics, coefficients=coefficients)


def _stands_alone(best: Optimum) -> bool:
    """Where nearly every start finds another optimum, a still higher one is likely."""
    return len(best.rivals) <= MOST_RIVALS and all(rival.value < best.value - NEGLIGIBLE for rival in best.rivals)


@shared
def propagate(problem: Problem) -> Fit:
    return fitted(problem, TOLERANCE, int(np.clip(1e11 / problem.p**3, 20, 300)))


def fitted(problem: Problem, tolerance: float, updates: int) -> Fit:
    """Parallel updates, damped more whenever they overshoot."""
    most = 1.0 if certified(problem) else 0.5
    damping = most
    best = fit = _fit(problem, _first_sites(problem))
    for _ in range(updates):
        if fit.residual <= tolerance:
            break
        before, fit = fit, _fit(problem, fit.sites + damping * (fit.update - fit.sites))
        damping = min(1.2 * damping, most) if fit.residual < before.residual else max(0.7 * damping, 0.15)
        best = min(best, fit, key=lambda candidate: candidate.residual)
    return best


def with_moments(problem: Problem, sites: Array, mean: Array, variance: Array, updates: int) -> Array:
    """Sites, from these onwards, whose Gaussian has given means and comes near given variances."""
    lam, wanted = sites[1], 1 / np.maximum(variance, LEAST_VARIANCE / (problem.d + problem.prior.precision))
    for _ in range(updates):
        inverse = _inverse_factor(problem, lam)
        lam = lam + 0.6 * (wanted - 1 / np.einsum("ij,ij->j", inverse, inverse))  # damped, since all move at once
        lam = np.maximum(lam, LEAST_PRECISION * problem.prior.precision)
    return np.array([problem.coupling @ mean + (problem.d + lam) * mean - problem.h, lam])


def weakened(problem: Problem, sites: Array, share: float) -> Array:
    """Sites with this share of the precision, whose Gaussian has the same mean."""
    (g, lam), inverse = sites, _inverse_factor(problem, sites[1])
    return np.array([g - (1 - share) * lam * ((inverse @ (problem.h + g)) @ inverse), share * lam])


def _inverse_factor(problem: Problem, lam: Array) -> Array:
    return lapack.dtrtri(cholesky(problem.coupling.dense(), problem.d + lam), lower=True, overwrite_c=True)[0]


def _first_sites(problem: Problem) -> Array:
    """Under the certificate, the prior's own mean and variance. Otherwise those of the best mode that is known."""
    if certified(problem):
        return np.outer([problem.prior.mean, 1.0], np.full(problem.p, problem.prior.precision))
    best = mean_field(problem)
    return _matched(problem, best.theta, problem.d, best.mean, best.variance)


def _matched(problem: Problem, theta: Array, d: Array, mean: Array, variance: Array) -> Array:
    """The sites that give these cavities these moments."""
    variance = np.maximum(variance, LEAST_VARIANCE / (problem.d + problem.prior.precision))
    lam = np.maximum(1 / variance - d, LEAST_PRECISION * problem.prior.precision)
    return np.array([mean * (d + lam) - theta, lam])


def _fit(problem: Problem, sites: Array) -> Fit:
    g, lam = sites
    inverse = _inverse_factor(problem, lam)
    m, s = (inverse @ (problem.h + g)) @ inverse, np.einsum("ij,ij->j", inverse, inverse)
    theta, d = m / s - g, np.maximum(1 / s - lam, 0.0)
    c, mean, variance, _ = problem.tilt(theta, d)
    log_integral = (m * (problem.h + g - m / s) / 2 + np.log(inverse.diagonal()) + c - np.log(s) / 2).sum()
    update = _matched(problem, theta, d, mean, variance)
    residual = max(np.abs((mean - m) / np.sqrt(s)).max(), np.abs(s * (d + update[1]) - 1).max())
    return Fit(float(problem.scales.log_z(log_integral)), sites, np.array([theta, d]), float(residual), update)
