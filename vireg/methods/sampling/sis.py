"""Sequential importance sampling from a Gaussian approximation, such as expectation propagation's.

With sites (g, λ), factor P = J + diag(λ) as RᵀR, R lower triangular, and let m = P⁻¹(h + g). Each coordinate in turn
is drawn from the true prior, tilted by the Gaussian's law for it given those before:

    q = R_ii²     μ = m_i − Σ_{j<i} R_ij (β_j − m_j)/R_ii
    log w += c(qμ − g_i, q − λ_i) − qμ²/2          β_i ~ π tilted by (qμ − g_i, q − λ_i)

Starting log w at (h + g)ᵀm/2, mean(w) is unbiased for e^L whatever the sites. Fitted sites can settle on one mode, so
they are used only where mean field is certified. Otherwise the sites are the prior's own. Even then one pass can be
blind to a mode, with no sign of it in the weights, so annealing from the prior must agree, and shares the estimate.
"""

import math
from dataclasses import replace

import numpy as np
from scipy.linalg import cho_solve

from vireg.methods.approximate.diagnostics import certified
from vireg.methods.approximate.ep import factor, prior_sites, propagate
from vireg.methods.result import SOUND, Note, Result, Status
from vireg.methods.sampling.ais import ais
from vireg.methods.sampling.estimation import Plan, contradiction, default_target, sample, to_result
from vireg.methods.sampling.sampler import ONE_SWEEP, Path, Sampler, default_budget
from vireg.methods.sampling.weights import log_mean, spread
from vireg.model.arrays import Array
from vireg.model.couplings import Dense
from vireg.model.problem import Problem

RESAMPLE_ABOVE = 2.0  # the weights' spread
SEARCH = 1e7  # coordinate updates that a run from the prior's sites spends at least, in search of rare modes


def sis(
    problem: Problem, rng: np.random.Generator, threads: int = 1, se: float | None = None, budget: int | None = None
) -> Result:
    if certified(problem):
        return _sample(problem, _from_fit(problem), rng, threads, se, budget, 0)
    own = _sample(problem, _from_prior(problem), rng, threads, se, budget, SEARCH / problem.p)
    if own.status not in SOUND:
        return own
    target = se or default_target(problem, own.value)
    return _confirmed(own, ais(problem, rng, threads, 1.7 * target, budget, "prior"), target)


def _sample(
    problem: Problem,
    path: Path,
    rng: np.random.Generator,
    threads: int,
    se: float | None,
    budget: int | None,
    fewest: float,
) -> Result:
    budget = budget or default_budget(problem, path.coupling)
    sampler = Sampler(problem, path, rng, threads, budget)
    pilot = sampler.run(ONE_SWEEP, int(np.clip(4000 / problem.p, 4, 32))).log_w
    resample = spread(pilot) > RESAMPLE_ABOVE
    plan = Plan(ONE_SWEEP, pilot, 2 * resample, max(8192 * resample, fewest))
    outcome = sample(sampler, plan, se)
    found = outcome.estimate
    doubt = found.doubt or contradiction(sampler, plan, found, lambda states: _weigh(sampler, states))
    return to_result(outcome, doubt, "try `ais`, which copes with harder problems", budget, {})


def _confirmed(own: Result, annealed: Result, target: float) -> Result:
    """The mean of the two, whose error is never far below what annealing confirms, and annealing's summaries."""
    se = math.hypot(own.se, annealed.se) / 2
    if annealed.status not in SOUND:
        note = f"annealing from the prior cannot confirm it: {annealed.note}"
        return Result("unreliable", own.value, own.se, [Note("unconfirmed", note, "error")])
    if abs(difference := annealed.value - own.value) > 7 * se:
        note = f"annealing from the prior differs by {difference:+.3g}, so one of them missed a mode; try `ais`"
        return Result("unreliable", own.value, own.se, [Note("disagrees", note, "error")])
    notes = () if se <= target else annealed.notes or own.notes
    status: Status = "ok" if se <= target else "imprecise"
    return replace(annealed, status=status, value=own.value + difference / 2, se=se, notes=notes, columns={})


def _from_fit(problem: Problem) -> Path:
    """The most skewed coordinates go first, where the fields, and so their share of log w, vary least."""
    fit = propagate(problem)
    theta, d = fit.cavity
    reach = 0.7 * np.sqrt(np.maximum(problem.d - d, 0) + 1e-3 * problem.d)  # of a field, across chains
    low, middle, high = problem.prior.tilt(theta + np.outer([-1, 0, 1], reach), d).variance
    return _path(problem, fit.sites, (high - low) ** 2 / (middle + 1e-3 * (low + high) + 1e-300))


def _from_prior(problem: Problem) -> Path:
    """Sites wide enough to cover the prior's tails. The coordinates that the data move furthest go first."""
    prior = problem.prior
    theta = np.outer([-1, 1], np.geomspace(0.1, 8, 20)) / prior.variance**0.5
    covering = np.nanmax(2 * (prior.tilt(theta, 0.0).c - theta * prior.mean) / theta**2)  # its sub-Gaussian variance
    sites = prior_sites(problem) / np.clip(covering / prior.variance, 1, 30)
    mean = cho_solve((factor(problem.precision(), sites[1]), True), problem.h + sites[0], check_finite=False)
    return _path(problem, sites, np.abs(mean - problem.prior.mean))


def _path(problem: Problem, sites: Array, priority: Array) -> Path:
    backwards = np.argsort(np.round(priority / (priority.max() + 1e-300), 6), kind="stable")
    (g, lam), h = sites[:, backwards], problem.h[backwards]
    lower = factor(problem.precision().take(backwards, 0).take(backwards, 1), lam)
    m, q = cho_solve((lower, True), h + g, check_finite=False), lower.diagonal() ** 2
    matrix = (lower * lower.diagonal()).T[::-1, ::-1].copy()  # diag(R)·R, of which the sweep reads only j < i
    np.fill_diagonal(matrix, 0.0)
    tilt = np.array([q * m - g, np.maximum(q - lam, 0.0)])[:, ::-1]
    constant = problem.scales.log_z(m @ (h + g - q * m) / 2)
    return Path(Dense(matrix), m[::-1], tilt, tilt, constant, 0.5 / q[::-1], backwards[::-1], antithetic=True)


def _weigh(sampler: Sampler, states: Array) -> float:
    """The typical log weight of chains that end at these states."""
    path = sampler.path
    below = (path.coupling @ (states[:, path.order] - path.centre).T).T
    terms = sampler.prior.tilt(path.end[0] - below, path.end[1]).c + below * (path.centre - path.square * below)
    return path.constant - float(log_mean(-terms.sum(1)))
