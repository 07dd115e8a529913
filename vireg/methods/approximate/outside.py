"""Someone else's fit as a method. For a product law q with means m, and any product prior π,

    ELBO = hᵀm − mᵀCm/2 − Σ [d_j E_q β_j²/2 + KL(q_j ‖ π_j) + c(0, d_j)]

and log Z less the ELBO is q's divergence from the posterior. Nothing is optimised: q is judged as it was given. A fit
that is no product law, or whose divergence is infinite, has summaries but no value.
"""

import math
from typing import NamedTuple

import numpy as np
from scipy.special import entr, ndtr

from vireg.methods.result import NO_VALUE, Note, Result, skipped
from vireg.methods.summaries import Summary, integrands, product_summary, summarise
from vireg.model.arrays import Array
from vireg.model.densities import Density
from vireg.model.families import normal
from vireg.model.outside import OutsideFit
from vireg.model.priors import Prior, tanh_sinh
from vireg.model.problem import Problem
from vireg.model.tails import FINE

REACH = 9.0  # standard deviations of a slab, beyond which it has a mass of 1e-19
TANH_SINH = tanh_sinh(step=1 / 8, reach=2.5)  # good to 1e-7 nats a coefficient
CHUNK = 256  # coefficients whose rules are held at once
INCLUSIONS_ALONE = "it has no `slab_mean` and `slab_sd`, so it is judged by its inclusion probabilities alone"
OFF_THE_PRIOR = "it gives mass to values that this prior rules out, so it has no bound, and only its summaries count"


class Slabs(NamedTuple):
    """Those of the coefficients that may be other than 0."""

    rows: Array
    inclusion: Array
    mean: Array
    sd: Array


class Law(NamedTuple):
    """What is known of a product law without the prior or σ²."""

    slabs: Slabs
    energy: float  # E_q [yᵀXβ − βᵀXᵀXβ/2]
    entropy: float
    summary: Summary


def outside(problem: Problem, file: OutsideFit | None = None) -> Result:
    if (fit := file) is None:
        return skipped("no_file", "it needs a fit to judge: `outside: {file: fit.csv}`")
    if fit.slab_mean is None:
        return _without_value(_inclusions_alone(problem, fit), INCLUSIONS_ALONE)
    law = _law(problem, fit)
    if not math.isfinite(log_prior := _mean_log_prior(problem, fit.inclusion, law.slabs)):
        return _without_value(law.summary, OFF_THE_PRIOR)
    statistics, coefficients = law.summary
    value = problem.scales.log_z(law.energy / problem.sigma2 + law.entropy + log_prior)
    return Result("ok", value, statistics=statistics, coefficients=coefficients)


def _without_value(summary: Summary, reason: str) -> Result:
    return Result("ok", notes=[Note(NO_VALUE, reason, "info")], statistics=summary[0], coefficients=summary[1])


def _inclusions_alone(problem: Problem, fit: OutsideFit) -> Summary:
    unknown = np.full(problem.p, np.nan)
    statistics, _ = summarise(unknown, unknown, 1 - fit.inclusion, problem.truth, {})
    return {name: value for name, value in statistics.items() if math.isfinite(value)}, {"inclusion": fit.inclusion}


def _law(problem: Problem, fit: OutsideFit) -> Law:
    """Worked out once for all the values that unknown hyperparameters take."""
    data, inclusion = problem.data, fit.inclusion
    if (Law, fit) not in data.cache:
        assert fit.slab_mean is not None and fit.slab_sd is not None
        rows = np.flatnonzero((inclusion > 0) & np.isfinite(fit.slab_sd))
        slabs = Slabs(rows, inclusion[rows], fit.slab_mean[rows], fit.slab_sd[rows])
        mean, variance = np.zeros((2, problem.p))
        mean[rows] = slabs.inclusion * slabs.mean
        variance[rows] = slabs.inclusion * (slabs.sd**2 + (1 - slabs.inclusion) * slabs.mean**2)
        energy = mean @ (data.xty - data.gram @ mean / 2) - data.diagonal @ (variance + mean**2) / 2
        entropy = np.sum(entr(inclusion) + entr(1 - inclusion))
        entropy += slabs.inclusion @ (np.log(slabs.sd) + math.log(2 * math.pi * math.e) / 2)
        statistics, coefficients = summarise(mean, variance, 1 - inclusion, problem.truth, _below(problem, slabs))
        without_units = (inclusion > 0) & np.isnan(fit.slab_sd)
        coefficients |= {kind: np.where(without_units, np.nan, coefficients[kind]) for kind in ("mean", "sd")}
        summary = statistics | _own_statistics(problem, slabs), coefficients | {"inclusion": inclusion}
        data.cache[Law, fit] = Law(slabs, float(energy), float(entropy), summary)
    return data.cache[Law, fit]


def _below(problem: Problem, slabs: Slabs) -> dict[str, Array]:
    """P(β < β₀) and P(β ≤ β₀)."""
    if (truth := problem.truth) is None:
        return {}
    zero, slab = np.ones(problem.p), np.zeros(problem.p)
    zero[slabs.rows] -= slabs.inclusion
    slab[slabs.rows] = slabs.inclusion * ndtr((truth[slabs.rows] - slabs.mean) / slabs.sd)
    return {"<": slab + zero * (truth > 0), "<=": slab + zero * (truth >= 0)}


def _own_statistics(problem: Problem, slabs: Slabs) -> dict[str, float]:
    """The user's: the spikes' part, and that of the slabs, which are tilts of a normal law that is wider than all."""
    if not (statistics := problem.setting.statistics):
        return {}
    p, x, truth = problem.p, problem.setting.positions, problem.truth
    zero = np.ones(p)
    zero[slabs.rows] -= slabs.inclusion
    at_zero = integrands(np.zeros(p), np.full(p, np.nan) if truth is None else truth, x, statistics)
    sums = {name: float(np.sum(zero * at_zero[name], where=zero > 0)) for name in statistics if name in at_zero}
    if len(slabs.rows):
        widest, known = 2 * float(slabs.sd.max()), None if truth is None else truth[slabs.rows]
        tilts = slabs.mean / slabs.sd**2, slabs.sd**-2 - widest**-2
        means, _ = product_summary(normal(0, widest), *tilts, known, x[slabs.rows], statistics, slabs.inclusion)
        sums = {name: part + means[name] * float(slabs.inclusion.sum()) for name, part in sums.items() if name in means}
    return {name: total / p for name, total in sums.items()}


def _mean_log_prior(problem: Problem, inclusion: Array, slabs: Slabs) -> float:
    """E_q log π. A coefficient that has no slab of its own is given the prior's."""
    prior, shifts = problem.prior, problem.setting.shifts
    without_slab = float(inclusion.sum() - slabs.inclusion.sum()) if len(slabs.rows) < np.sum(inclusion > 0) else 0.0
    total = _times_log(float(np.sum(1 - inclusion)), prior.spike) + _times_log(without_slab, 1 - prior.spike)
    if shifts is not None:
        total += float(inclusion @ shifts - prior.log_shifted_mass(shifts).sum())
    return total + float(slabs.inclusion @ _mean_log_density(prior, slabs.mean, slabs.sd))


def _times_log(count: float, probability: float) -> float:
    if count == 0:
        return 0.0
    return count * math.log(probability) if probability > 0 else -math.inf


def _mean_log_density(prior: Prior, mean: Array, sd: Array) -> Array:
    """Of the prior's continuous parts, under each of these normal laws."""
    parts = prior.pieces + prior.curves
    if not _cover_the_line(parts):
        return np.full(len(mean), -np.inf)
    if len(parts) == 1 and not prior.curves:
        return parts[0].log_height + parts[0].slope * mean - parts[0].curvature * (mean**2 + sd**2) / 2
    tilts = sd**-2, mean / sd**2
    normals = [piece for part in prior.tails for piece in part.resolved(*tilts, FINE).as_pieces()]
    parts = (*prior.light.pieces, *prior.light.curves, *normals)
    corners = np.unique([0.0, *(end for part in parts for end in (part.low, part.high) if math.isfinite(end))])
    means = np.empty(len(mean))
    for rows in (slice(start, start + CHUNK) for start in range(0, len(mean), CHUNK)):
        points, weights = _rule(mean[rows], sd[rows], corners)
        means[rows] = np.vecdot(weights, np.where(weights > 0, _log_density(parts, points), 0.0))
    return means


def _cover_the_line(parts: tuple[Density, ...]) -> bool:
    reached = -math.inf
    for part in sorted(parts, key=lambda part: part.low):
        if part.low <= reached:
            reached = max(reached, part.high)
    return reached == math.inf


def _rule(mean: Array, sd: Array, corners: Array) -> tuple[Array, Array]:
    """A row of points and weights for each normal law. They crowd to the corners, where a density may spike or jump."""
    before, _, weights = TANH_SINH
    inner = np.hstack([np.tile([-REACH, -2.5, 2.5, REACH], (len(mean), 1)), (corners - mean[:, None]) / sd[:, None]])
    edges = np.sort(inner.clip(-REACH, REACH))[:, :, None]
    z = (edges[:, :-1] + np.diff(edges, axis=1) * before).reshape(len(mean), -1)
    masses = (np.diff(edges, axis=1) * weights).reshape(z.shape) * np.exp(-(z**2) / 2)
    return mean[:, None] + sd[:, None] * z, masses / masses.sum(1, keepdims=True)


def _log_density(parts: tuple[Density, ...], b: Array) -> Array:
    total = np.full(b.shape, -np.inf)
    for part in parts:
        inside = b.clip(part.low, part.high)
        height = part.log_height + inside * (part.slope - part.curvature * inside / 2)
        height += part.shape(inside - part.low, part.high - inside)
        total = np.logaddexp(total, np.where(inside == b, height, -np.inf))
    return total
