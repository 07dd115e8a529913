"""Mean field for the logistic model, with the bound of Jaakkola and Jordan, as varbvs has it.

Each row's likelihood gives way to a Gaussian site that lies under it, so the linear problem's ELBO is a lower bound on
the log evidence. β has a product law, and α is integrated out exactly under the sites. The gap has two parts:

    log evidence − bound = KL(that law ‖ posterior) + slack,        slack = E Σ (ℓ_i − site_i) ≥ 0

The bound plus the slack is the plain ELBO of the same law. The slack is found by Monte Carlo, from a fixed seed.
"""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from vireg.methods.approximate.nmf import DISTINCT, STOPPED_SHORT, uniqueness
from vireg.methods.logistic import SLACK
from vireg.methods.logistic.fits import Fit, distinct, first_fit, fits, rows_of
from vireg.methods.logistic.sites import bounding
from vireg.methods.logistic.states import States
from vireg.methods.result import Result, Status
from vireg.methods.shared import shared
from vireg.methods.summaries import tilted_summary
from vireg.model.arrays import Array
from vireg.model.problem import Problem

TOLERANCE = 1e-8  # nats of gain in a cycle
MOST_CYCLES = 200
NEAR = 15.0  # nats under the best mode, within which the bound may rank another first
SLACK_ERROR, SLACK_DRAWS, SLACK_WORK = 0.01, 512, 2e10  # its aim; a round of draws; multiply-adds in all rounds


class Peak(NamedTuple):
    fit: Fit
    converged: bool


def nmf(problem: Problem, checks: bool = True, oracle: bool = False) -> Result:
    """Without `checks`: one ascent, and no slack. `oracle` adds a start from the truth."""
    found = peaks(problem) if checks else [climb(problem, first_fit(problem))]
    if oracle and problem.truth is not None:
        xi = rows_of(problem).x @ problem.truth + first_fit(problem).model.offset
        found = _ranked([*found, climb(problem, Fit.of(problem, bounding(rows_of(problem).y, xi), problem.truth))])
    fit, converged = found[0]
    notes, columns = [] if converged else [STOPPED_SHORT], {}
    if checks:
        certified = problem.prior.curvature is not None  # then the bound is concave along quantile paths
        columns = {"certified": certified, "nmf_optima": len(found), **slack(fit)}
        if not certified:
            others = tuple(peak.fit.optimum for peak in found[1:])
            notes.append(uniqueness(replace(fit.optimum, start="a mode that the search found", rivals=others)))
    tilts = fit.optimum.theta, fit.linear.d
    statistics, coefficients = tilted_summary(problem, *tilts)
    status: Status = "ok" if converged else "not_converged"
    return Result(status, fit.of_sites, math.nan, notes, columns, statistics, coefficients, tilts=tilts)


@shared
def peaks(problem: Problem) -> list[Peak]:
    """From each of the likelihood's modes, and from the best that the search finds under the bound's own sites."""
    modes = fits(problem)
    found = _ranked([climb(problem, fit) for fit in modes if fit.value > modes[0].value - NEAR])
    if problem.prior.curvature is None:
        found = _ranked([*found, climb(problem, found[0].fit.with_rivals()[0])])
    return found


def _ranked(found: list[Peak]) -> list[Peak]:
    found = sorted(found, key=lambda peak: -peak.fit.of_sites)
    kept = distinct((peak.fit for peak in found), 10 * DISTINCT)
    return [peak for peak in found if any(peak.fit is fit for fit in kept)]


def climb(problem: Problem, start: Fit, tolerance: float = TOLERANCE) -> Peak:
    """Set ξ² = E η² and ascend, in turn. That is slow for rare events, so each cycle extrapolates from two such steps
    (Varadhan & Roland, 2008).
    """

    def at(xi: Array, near: Fit) -> tuple[Fit, Array]:
        fit = Fit.of(problem, bounding(rows_of(problem).y, xi), near.optimum.mean)
        return fit, best_xi(fit)

    xi = best_xi(start)
    fit, once = at(xi, start)
    for _ in range(MOST_CYCLES):
        plain, twice = at(once, fit)
        first, second = once - xi, twice - 2 * once + xi
        length = max(math.sqrt(first @ first / (second @ second + 1e-300)), 1.0)
        before, leap = fit, xi + 2 * length * first + length**2 * second
        fit, after = at(leap, plain)
        xi, fit, once = (np.abs(leap), fit, after) if fit.of_sites >= plain.of_sites else (once, plain, twice)
        if (fit.of_sites - before.of_sites) * min(length, 100) < tolerance + 1e-14 * abs(fit.of_sites):
            return Peak(fit, fit.optimum.converged)
    return Peak(fit, False)


def best_xi(fit: Fit) -> Array:
    mean, variance = fit.moments
    return np.sqrt(mean**2 + variance)


def slack(fit: Fit) -> dict[str, float]:
    """Most of the scatter in ℓ − site is that of a parabola in η, whose mean is known."""
    rng, rows, values = np.random.default_rng(0), fit.model.rows, np.empty(0)
    parabola = fit.matched
    known = parabola.expectation(*fit.moments) - fit.model.sites.expectation(*fit.moments)
    for _ in range(int(np.clip(SLACK_WORK / (SLACK_DRAWS * (rows.x.size + 300 * len(rows.y))), 1, 64))):
        rest = States.of_fit(fit, SLACK_DRAWS, rng).each(rows, lambda eta: rows.log_likelihood(eta) - parabola.at(eta))
        values = np.append(values, rest)
        if (se := float(values.std(ddof=1)) / math.sqrt(len(values))) <= SLACK_ERROR:
            break
    value, p = max(known + float(values.mean()), 0.0), fit.linear.p
    return {SLACK: value, f"{SLACK}_se": se, f"{SLACK}_per_p": value / p, f"{SLACK}_per_p_se": se / p}
