"""Three ways to find columns that are worth adding together, though none is alone. Each fails in its own way."""

import numpy as np
from scipy.linalg import get_lapack_funcs

from vireg.methods.search.surrogate import Support, Surrogate, TwoScales
from vireg.model.arrays import Array

NEGLIGIBLE = 14.0  # nats under the best support: a mode so light is under a millionth of the mass
MOST_GROUPS = 48  # that one scan proposes
SINGLE_PRECISION = 1e5  # the condition number up to which it serves to rank columns
TIED = 0.5  # the posterior correlation at which two coefficients stand or fall together


def from_the_top(model: Surrogate) -> Array:
    """Start with every column and drop the weakest, until each that is left earns its place."""
    covariance = _inverse(model)
    columns, mean = np.arange(len(model.h)), (covariance @ model.h.astype(covariance.dtype)).astype(float)
    while len(columns):
        # The covariance itself is updated once a batch, by one matrix product.
        variance, kept = covariance.diagonal().astype(float), np.ones(len(columns), bool)
        dropped = np.empty((min(max(len(columns) // 8, 64), len(columns)), len(columns)), covariance.dtype)
        for count in range(len(dropped)):
            s = 1 / np.maximum(variance, 1e-30 * model.scales.wide)
            gains = np.where(kept, model.scales.gain(mean * s, s) + model.shifts[columns], np.inf)
            if gains[weakest := gains.argmin()] > 0:
                return columns[kept]
            row = dropped[count] = (covariance[weakest] - dropped[:count, weakest] @ dropped[:count]) * s[
                weakest
            ] ** 0.5
            mean, variance, kept[weakest] = mean - row * (mean[weakest] * s[weakest] ** 0.5), variance - row**2, False
        columns, mean, dropped = columns[kept], mean[kept], dropped[:, kept]
        covariance = covariance[kept].compress(kept, axis=1)
        covariance -= dropped.T @ dropped
    return columns


def tied(support: Support) -> list[Array]:
    """The groups among a support's members."""
    scale = np.maximum(support.covariance.diagonal(), 1e-300) ** -0.5
    links = np.abs(support.covariance * scale * scale[:, None]) > TIED
    return [support.members[row] for row in np.unique(links[links.sum(1) > 1], axis=0)]


def pairs(support: Support) -> list[Array]:
    """Each column with the partner that fits the residual best, out of all columns."""
    model, p = support.model, len(support.s)
    s = np.maximum(support.s, 1 / model.scales.wide)
    scale = s**-0.5
    scale[support.members] = 0.0
    z, singles = support.r * scale, support.outside_gains()
    rows, slopes = model.precision[support.members] * scale, support.slopes * scale
    partner, gain = np.empty(p, int), np.empty(p)
    height = max(2**15 // p, 8)  # rows that stay in the cache
    for first in range(0, p, height):
        own = np.arange(first, min(first + height, p))
        correlation = model.precision[own] * scale * scale[own, None] - rows[:, own].T @ slopes
        correlation[own - first, own] = 0.0
        free = np.maximum(1 - correlation**2, 1e-12)
        fit = (z - correlation * z[own, None]) ** 2 / free
        fit[own - first, own] = -1.0
        partner[own] = best = fit.argmax(1)
        left = s[best] * free[own - first, best]
        gain[own] = singles[own] + model.scales.gain(np.sqrt(np.abs(fit[own - first, best]) * left), left)
        gain[own] += model.shifts[best]
    hidden = (gain > np.maximum(singles, singles[partner])) & (partner != np.arange(p))
    return _best(np.column_stack([np.arange(p), partner])[hidden], gain[hidden])


def pairs_in_place_of(rest: Support, among: Array, least: float) -> list[Array]:
    """The best few pairs among these columns that gain at least so much, and more than either does alone."""
    model, singles = rest.model, rest.outside_gains()[among]
    r, s = rest.r[among], np.maximum(rest.s[among], 1 / model.scales.wide)
    links = model.precision[np.ix_(among, among)] - model.precision[np.ix_(among, rest.members)] @ rest.slopes[:, among]
    second = model.scales.gain(r - links * (r / s)[:, None], s - links**2 / s[:, None]) + model.shifts[among]
    gains = np.where(np.tri(len(among), dtype=bool), -np.inf, singles[:, None] + second)
    first, other = np.nonzero(gains > np.maximum(np.maximum.outer(singles, singles), least))
    return list(np.column_stack([among[first], among[other]])[np.argsort(-gains[first, other], kind="stable")[:3]])


def neighbourhoods(support: Support, blocks: Array) -> list[Array]:
    """The best group within each row of `blocks`, which is a column and those most correlated with it."""
    model, across = support.model, (blocks[:, :, None], blocks[:, None])
    explained = model.precision[support.members].T[blocks] @ support.slopes.T[blocks].transpose(0, 2, 1)
    outside = np.where(np.isin(blocks, support.members), -1, blocks)
    precision = model.precision[across] - explained
    kept, gain = prune_blocks(precision, support.r[blocks], model.scales, outside, model.shifts[blocks])
    several = kept.sum(1) > 1
    return _best(np.where(kept, blocks, -1)[several], gain[several])


def prune_blocks(precision: Array, r: Array, scales: TwoScales, columns: Array, shifts: Array) -> tuple[Array, Array]:
    """`from_the_top` on many small regressions at once: the places kept in each, and their joint gain.

    A place is void if its column is −1, or repeats the first.
    """
    allowed = (columns >= 0) & ((columns != columns[:, :1]) | (np.arange(r.shape[1]) == 0))
    precision = np.where(allowed[:, :, None] & allowed[:, None], precision, np.eye(r.shape[1]) / scales.wide)
    r = r * allowed
    covariance = np.linalg.inv(precision)
    mean = np.einsum("bij,bj->bi", covariance, r)
    total = r.shape[1] * scales.penalty + (np.vecdot(mean, r) - np.linalg.slogdet(precision)[1]) / 2
    total += shifts.sum(1)
    kept, each = np.ones(r.shape, bool), np.arange(len(r))
    for _ in range(r.shape[1]):
        s = 1 / np.maximum(np.einsum("bii->bi", covariance), 1e-30 * scales.wide)
        gains = scales.gain(mean * s, s) + shifts
        rank = np.where(kept, np.where(allowed, gains, -np.inf), np.inf)
        weakest = each, rank.argmin(1)
        drop = rank[weakest] < 0
        link = covariance[weakest] * (s[weakest] * drop)[:, None]
        mean, covariance = (
            mean - link * mean[weakest][:, None],
            covariance - link[:, :, None] * covariance[weakest][:, None],
        )
        total -= np.where(drop, gains[weakest], 0.0)
        kept[weakest] &= ~drop
    return kept, total


def _best(groups: Array, gains: Array) -> list[Array]:
    """The distinct rows of most gain, less their fillers of −1."""
    groups, first = np.unique(np.sort(groups, axis=1), axis=0, return_index=True)
    order = np.argsort(-gains[first], kind="stable")[:MOST_GROUPS]
    return [groups[k][groups[k] >= 0] for k in order if gains[first[k]] > -NEGLIGIBLE]


def _inverse(model: Surrogate) -> Array:
    condition = model.scales.wide * np.linalg.norm(model.precision, np.inf)
    single = condition < SINGLE_PRECISION and 1e-15 < model.scales.wide < 1e15
    matrix = model.precision.astype(np.float32 if single else float)
    factor, invert = get_lapack_funcs(("potrf", "potri"), (matrix,))
    lower, failed = factor(matrix.T, lower=True, overwrite_a=True)
    if failed:  # XᵀX is indefinite from rounding
        return np.linalg.inv(model.precision)
    lower = invert(lower, lower=True, overwrite_c=True)[0]
    return lower.T + np.tril(lower, -1)
