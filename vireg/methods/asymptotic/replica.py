"""The replica prediction for an iid Gaussian design with n = αp and a well-specified model:

    lim free_energy = −α/2 − min_τ { I(τ) + (α/2) [log(τ/σ²) + σ²/τ − 1] }        stationary at τ = σ² + mmse(τ)/α

I and mmse belong to the scalar channel Y = β + √τ Z, and the sphere behaves as N(0, 1). The global minimiser gives the
Bayes error. Message passing descends from τ = ∞ and stops at the largest stationary point, which in the hard phase is
another one.
"""

import math
from collections.abc import Callable
from functools import cache, lru_cache
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from vireg.methods.result import Note, Result
from vireg.model import quadrature
from vireg.model.arrays import Array
from vireg.model.families import normal
from vireg.model.priors import Prior
from vireg.model.problem import Setting

TOLERANCE = 1e-6  # a larger error, in the free energy or relative to an mse, is reported
_STEP = 0.05  # in log τ, of the search for stationary points
_TAIL = 16  # a heavy tail is followed until its mass has fallen by 4 to this power


class _Channel(NamedTuple):
    information: float
    mmse: float
    error: float


def replica(setting: Setting) -> Result:
    prior = setting.prior if isinstance(setting.prior, Prior) else normal()
    value, bayes, reached = _solve(prior, setting.n / setting.p, setting.sigma2)
    error, notes = max(bayes.error, reached.error), []
    if bayes != reached:
        notes.append(Note("hard_phase", "hard phase: message passing stops short of the Bayes error"))
    if error > TOLERANCE:
        text = f"good only to about {error:.0e}, because sigma2 is so small beside the prior's values"
        notes.append(Note("coarse_quadrature", text))
    columns = {"replica_mse": bayes.mmse, "replica_amp_mse": reached.mmse}
    return Result("imprecise" if error > TOLERANCE else "ok", value, notes=notes, columns=columns)


@lru_cache(maxsize=256)
def _solve(prior: Prior, alpha: float, sigma2: float) -> tuple[float, _Channel, _Channel]:
    """The free energy, and the channels at the global minimum and at the last one. Here u = log(τ/σ²)."""

    @cache
    def channel(u: float) -> _Channel:
        return _channel(prior, sigma2 * math.exp(u))

    def update(mmse: float) -> float:
        return math.log1p(mmse / (alpha * sigma2))

    def potential(u: float) -> float:
        return channel(u).information + alpha / 2 * (u + math.expm1(-u))

    end = 1.001 * update(prior.variance) + 1e-9
    while prior.tails and (beyond := update(channel(end + 1).mmse)) > end:  # no variance bounds the mmse
        end = beyond + 1
    # Under a log-concave prior no posterior variance exceeds τ, which makes the map a contraction.
    step = _STEP if prior.curvature is None else math.inf
    minima = _stable_points(lambda u: update(channel(u).mmse), end, step)
    best = min(minima, key=potential)
    return -alpha / 2 - potential(best), channel(best), channel(minima[-1])


def _stable_points(update: Callable[[float], float], end: float, step: float) -> list[float]:
    """The attracting fixed points, ascending, of an increasing map of [0, end] into itself."""
    from scipy.optimize import brentq, minimize_scalar

    def drift(u: float, sign: float = 1.0) -> float:
        return sign * (update(u) - u)

    def cover(a: float, b: float) -> list[float]:
        """Points of (a, b], close together except where the map, being increasing, can have no fixed point."""
        if b - a < step or update(a) > b or update(b) < a:
            return [b]
        return cover(a, (a + b) / 2) + cover((a + b) / 2, b)

    grid = [0.0, *cover(0.0, end)]
    # Near the edge of the hard phase two fixed points lie between grid points, where the drift turns back from 0.
    for a, u, b in list(zip(grid, grid[1:], grid[2:], strict=False)):
        sign = math.copysign(1, drift(u))
        if drift(u, sign) < min(drift(a, sign), drift(b, sign), step):
            grid.append(minimize_scalar(drift, bounds=(a, b), args=(sign,), method="bounded").x)
    return [brentq(drift, a, b, xtol=1e-12 * end) for a, b in pairwise(sorted(grid)) if drift(a) >= 0 > drift(b)]


def _channel(prior: Prior, tau: float) -> _Channel:
    """One integral over s = Y/√τ, whose density is exp(c(s/√τ, 1/τ) − s²/2)/√(2π). Its total of 1 is the check."""
    sd = math.sqrt(tau)

    def integrands(s: Array) -> Array:
        tilt = prior.tilt(s / sd, 1 / tau)
        # Far out in a heavy tail c and s²/2 cancel to nothing, so those parts give their density directly.
        heights = [part.log_blurred(s * sd, tau) + math.log(2 * math.pi * tau) / 2 for part in prior.tails]
        if not prior.light.empty:
            heights.append((prior.light.tilt(s / sd, 1 / tau) if prior.tails else tilt).c - s * s / 2)
        height = np.logaddexp.reduce(heights)
        return np.exp(height)[:, None] * np.column_stack([np.ones_like(s), 1 - height, tilt.variance])

    parts = prior.light.pieces + prior.light.curves
    landmarks = np.concatenate([prior.values, *(np.linspace(*quadrature.bulk(part), 9) for part in parts)])
    for part in prior.tails:
        far = max(part.unit, sd) * 4.0 ** np.arange(-1, 4 + _TAIL / part.index)
        landmarks = np.concatenate([landmarks, -far, [0], far])
    edges = np.unique(np.round(landmarks[:, None] / sd) + np.array([-12, -6, -3, -1, 1, 3, 6, 12]))
    rounding = 2e-16 * (prior.mean**2 + prior.variance) / tau  # c and s²/2 cancel
    mass, entropy, mmse = quadrature.integrate(integrands, edges, max(1e-8, 10 * rounding))
    error = max(abs(mass / math.sqrt(2 * math.pi) - 1), rounding)
    return _Channel(float(entropy / mass - 1.5), float(mmse / mass), error)
