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
from vireg.methods.result import Note, Result
from vireg.methods.shared import shared
from vireg.methods.summaries import tilted_summary
from vireg.model.arrays import Array
from vireg.model.problem import Problem

TOLERANCE = 1e-4  # of the moments, in standard deviations; the value's error is of second order in it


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
    if mean_field(problem).rivals:
        text = "mean field has several optima, and it can follow only one"
        return Result("unreliable", fit.value, notes=[Note("several_optima", text, "error")])
    notes = (
        [] if certified(problem) else [Note("uncertified", "without the certificate it may have missed other modes")]
    )
    return Result("ok", fit.value, notes=notes, statistics=statistics, coefficients=coefficients)


@shared
def propagate(problem: Problem) -> Fit:
    """Parallel updates from the prior's sites, damped more whenever they overshoot."""
    most = 1.0 if certified(problem) else 0.5
    damping, precision = most, problem.precision()
    best = fit = _fit(problem, precision, prior_sites(problem))
    for _ in range(int(np.clip(1e11 / problem.p**3, 20, 300))):
        if fit.residual <= TOLERANCE:
            break
        before, fit = fit, _fit(problem, precision, fit.sites + damping * (fit.update - fit.sites))
        damping = min(1.2 * damping, most) if fit.residual < before.residual else max(0.7 * damping, 0.15)
        best = min(best, fit, key=lambda candidate: candidate.residual)
    return best


def prior_sites(problem: Problem) -> Array:
    """The sites with the prior's own mean and variance."""
    return np.outer([problem.prior.mean, 1.0], np.full(problem.p, problem.prior.precision))


def factor(precision: Array, lam: Array) -> Array:
    """The lower Cholesky factor of precision + diag(λ)."""
    matrix = precision.copy()
    matrix[np.diag_indices(len(lam))] += lam
    lower, failed = lapack.dpotrf(matrix.T, lower=True, overwrite_a=True)
    if failed:
        raise ArithmeticError("XᵀX/σ² is singular to rounding at the prior's scale; rescale the columns or the prior")
    return lower


def _fit(problem: Problem, precision: Array, sites: Array) -> Fit:
    (g, lam), prior_precision = sites, problem.prior.precision
    inverse = lapack.dtrtri(factor(precision, lam), lower=True, overwrite_c=True)[0]
    m, s = (inverse @ (problem.h + g)) @ inverse, np.einsum("ij,ij->j", inverse, inverse)
    theta, d = m / s - g, np.maximum(1 / s - lam, 0.0)
    c, mean, variance, _ = problem.prior.tilt(theta, d)
    log_integral = (m * (problem.h + g - m / s) / 2 + np.log(inverse.diagonal()) + c - np.log(s) / 2).sum()
    # A tilt that settles on one atom has no variance, and a negative λ would make some later cavity improper.
    variance = np.maximum(variance, 1e-4 / (problem.d + prior_precision))
    new_lam = np.maximum(1 / variance - d, 1e-3 * prior_precision)
    residual = max(np.abs((mean - m) / np.sqrt(s)).max(), np.abs(s * (d + new_lam) - 1).max())
    update = np.array([mean * (d + new_lam) - theta, new_lam])
    return Fit(float(problem.scales.log_z(log_integral)), sites, np.array([theta, d]), float(residual), update)
