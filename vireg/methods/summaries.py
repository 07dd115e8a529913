"""Posterior statistics, averaged over coordinates (Mukherjee & Sen, Corollary 22 and Remark 23).

    distance   E (β − β₀)²          mse        (E β − β₀)²
    zeros      P(β = 0)             coverage   whether the central 95% interval holds β₀

and E ζ(β, β₀, x) for each of the user's `statistics`.
"""

from collections.abc import Mapping

import numpy as np

from vireg.model.arrays import Array, Formula
from vireg.model.priors import Prior

JUMPS = 4  # in b, besides those at 0 and β₀, across which a statistic is integrated exactly
_GUESSES = (0.0, 0.37, -0.61, 1e9, -1e9)  # of β₀, to see whether a statistic depends on it
Summary = tuple[dict[str, float], dict[str, Array]]


def product_summary(
    prior: Prior,
    theta: Array,
    d: Array,
    truth: Array | None,
    x: Array,
    statistics: Mapping[str, Formula],
    weights: Array | None = None,
) -> Summary:
    """The statistics and coefficients of independent tilted priors. `weights` makes the average a quadrature."""
    _, mean, variance, zero = prior.tilt(theta, d)
    terms, coefficients = moment_terms(mean, variance, zero, truth)
    if truth is not None or statistics:
        theta, d, b0, x = np.broadcast_arrays(theta, d, np.nan if truth is None else truth, x)
        chunks = []
        for part in (slice(start, start + 1024) for start in range(0, len(theta), 1024)):
            cut, known = np.nan_to_num(b0[part]), (b0[part, None], x[part, None])
            points, mass = prior.rule(theta[part], d[part], cut)
            values = integrands(points, *known, statistics)
            chunks.append({name: np.einsum("ik,ik->i", mass, value) for name, value in values.items()})
            for name in statistics.keys() & values.keys() if prior.pieces or prior.curves else ():
                jumps = _jumps(statistics[name], points, mass, cut[:, None], known[1])
                finer, weight = prior.rule(theta[part], d[part], cut, jumps.T)
                chunks[-1][name] = np.einsum("ik,ik->i", weight, statistics[name](finer, cut[:, None], known[1]))
        terms |= with_coverage({name: np.concatenate([chunk[name] for chunk in chunks]) for name in chunks[0]})
    return {name: float(np.average(term, weights=weights)) for name, term in terms.items()}, coefficients


def moment_terms(
    mean: Array, variance: Array, zero: Array, truth: Array | None
) -> tuple[dict[str, Array], dict[str, Array]]:
    """Each coordinate's term of the statistics that moments settle, and the coefficients."""
    terms = {"zeros": zero}
    if truth is not None:
        terms |= {"distance": (mean - truth) ** 2 + variance, "mse": (mean - truth) ** 2}
    return terms, {"mean": mean, "sd": np.sqrt(np.maximum(variance, 0.0)), "inclusion": 1 - zero}


def integrands(b: Array, b0: Array, x: Array, statistics: Mapping[str, Formula]) -> dict[str, Array]:
    """What the other statistics average over b. Where b0 is unknown (NaN), those that need it are left out."""
    if not np.isnan(b0).any():
        return {"<": b < b0, "<=": b <= b0} | {name: zeta(b, b0, x) for name, zeta in statistics.items()}
    probes = [{name: zeta(b, np.full_like(b0, guess), x) for name, zeta in statistics.items()} for guess in _GUESSES]
    return {
        name: value
        for name, value in probes[0].items()
        if all(np.array_equal(value, other[name]) for other in probes[1:])
    }


def with_coverage(averages: dict[str, Array]) -> dict[str, Array]:
    """Turn the averaged `integrands` into terms: the probabilities below β₀ become its coverage."""
    terms = {name: value for name, value in averages.items() if name not in ("<", "<=")}
    if "<" in averages:
        terms["coverage"] = 1.0 * ((averages["<="] >= 0.025) & (averages["<"] <= 0.975))
    return terms


def _jumps(zeta: Formula, points: Array, mass: Array, b0: Array, x: Array) -> Array:
    """The places in each row where ζ changes most for the mass there, bisected so that a rule can be cut at them."""
    order = np.argsort(points, axis=1)
    points, mass = np.take_along_axis(points, order, 1), np.take_along_axis(mass, order, 1)
    change = np.abs(np.diff(zeta(points, b0, x))) * (mass[:, 1:] + mass[:, :-1])
    steepest = np.argsort(change, axis=1)[:, -JUMPS:]
    low, high = (np.take_along_axis(points, steepest + side, 1) for side in (0, 1))
    for _ in range(26):
        middle = (low + high) / 2
        left, centre, right = zeta(np.array([low, middle, high]), b0, x)
        first_half = np.abs(centre - left) > np.abs(right - centre)
        low, high = np.where(first_half, low, middle), np.where(first_half, middle, high)
    return low
