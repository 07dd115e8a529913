"""Exact values under `prior: sparse`: a sum over every support, and the trapezoid rule in log g.

In the eigenvectors of X_SᵀX_S, with eigenvalues λ and X_Sᵀy = b, every g costs a few operations a column:

    Q = yᵀy − Σ b²/(λ + 1/g)        det = Π (1 + gλ)        β | σ² ~ N(b/(λ + 1/g), σ²/(λ + 1/g))
"""

import math
from collections.abc import Iterator
from itertools import combinations
from typing import NamedTuple, cast

import numpy as np

from vireg.inference.unknowns.findings import PERFECT_FIT
from vireg.methods.resampling import systematic
from vireg.methods.result import Draws, Result
from vireg.methods.summaries import summarise
from vireg.model.arrays import Array
from vireg.model.problem import Problem
from vireg.model.sparse import EXPLAINED, INCLUSION, Sparse, log_likelihood

LARGEST = 16  # columns, whose supports take about 2 s
STEP = 0.5  # in log g. Its posterior has a variance of at least 2/p, so the rule's error is under 1e-4 even at p = 16
REACH = (-17.0, 30.0)  # of log(g·p·v). Below, e is under 1e-7; above, Q is lost in rounding
FAINT = 1e-10  # the share of the mass under which a value of g is left out
PIECE, DRAWS, BATCHES = 1024, 20_000, 20


class Supports(NamedTuple):
    """Some of one size."""

    members: Array
    values: Array
    vectors: Array
    xty: Array  # in their basis


def applies(problem: Problem) -> bool:
    """The user's statistics need quadrature over each marginal, which the general route has."""
    return problem.p <= LARGEST and not problem.setting.statistics


def exact(problem: Problem, rng: np.random.Generator) -> Result:
    model, data = _model(problem), problem.data
    pieces = list(_supports(problem))
    log_g = np.arange(*REACH, 4 * STEP) - math.log(model.total_variance(data))
    rough = np.logaddexp.reduce([np.logaddexp.reduce(part) for part in _log_weights(problem, pieces, log_g)])
    if rough[-1] > rough.max() - 7:
        return Result("unreliable", float(rough.max()), notes=[PERFECT_FIT])
    low, high = log_g[np.flatnonzero(rough > rough.max() + math.log(FAINT))[[0, -1]]]
    log_g = np.arange(low - 4 * STEP, high + 4 * STEP, step := STEP * min(1, 3 / math.sqrt(problem.p)))
    logs = list(_log_weights(problem, pieces, log_g))
    top = max(part.max() for part in logs)
    weights = [np.exp(part - top, out=part) for part in logs]
    total = sum(part.sum() for part in weights)
    statistics, coefficients = _summary(problem, pieces, [part / total for part in weights], log_g)
    draws = _draws(problem, pieces, weights, log_g, rng) if problem.setting.design is None else None
    value = top + math.log(total * step)
    return Result("ok", value, statistics=statistics, coefficients=coefficients, draws=draws)


def _model(problem: Problem) -> Sparse:
    return cast(Sparse, problem.setting.unknowns).shifted(problem.setting.shifts)


def _supports(problem: Problem) -> Iterator[Supports]:
    data = problem.data
    gram = data.xtx()
    for size in range(problem.p + 1):
        every = np.array(list(combinations(range(problem.p), size)), int)
        for members in np.array_split(every, 1 + len(every) // PIECE):
            values, vectors = np.linalg.eigh(gram[members[:, :, None], members[:, None]])
            real = values > 1e-14 * data.diagonal.max()
            yield Supports(members, values * real, vectors, np.einsum("si,sik->sk", data.xty[members], vectors) * real)


def _given_g(problem: Problem, piece: Supports, log_g: Array) -> tuple[Array, Array]:
    """1/(λ + 1/g) for each support, g and eigenvector; and Q."""
    variances = 1 / (piece.values[:, None] + np.exp(-log_g)[:, None])
    q = problem.data.yty - np.vecdot(variances, piece.xty[:, None] ** 2)
    return variances, np.maximum(q, 1e-15 * problem.data.yty)


def _log_weights(problem: Problem, pieces: list[Supports], log_g: Array) -> Iterator[Array]:
    """A row for each support, and a column for each g."""
    model = _model(problem)
    log_prior = model.sizes(problem.data, log_g).log_prior
    for piece in pieces:
        variances, q = _given_g(problem, piece, log_g)
        log_det = -np.log((variances * np.exp(-log_g)[:, None]).prod(2))
        yield (
            log_likelihood(problem.n, q, log_det) + log_prior[:, piece.members.shape[1]] + model.log_odds(piece.members)
        )


def _summary(
    problem: Problem, pieces: list[Supports], weights: list[Array], log_g: Array
) -> tuple[dict[str, float], dict[str, Array]]:
    model = _model(problem)
    sizes, n, truth = model.sizes(problem.data, log_g), problem.n, problem.truth
    sums, unknowns = np.zeros((4, problem.p)), np.zeros(3)
    for piece, weight in zip(pieces, weights, strict=True):
        size, (variances, q) = piece.members.shape[1], _given_g(problem, piece, log_g)
        by_g = weight.sum(0)
        unknowns += np.vdot(weight, q) / (n - 2), by_g @ sizes.inclusion[:, size], by_g @ sizes.explained[:, size]
        means, spreads = (variances * piece.xty[:, None]) @ piece.vectors.mT, variances @ piece.vectors.mT**2
        terms = [np.ones_like(means), means, means**2 + spreads * q[..., None] / (n - 2)]
        if truth is not None:
            terms.append(_student(n, truth[piece.members][:, None] - means, spreads * q[..., None] / n, weight))
        for row, term in zip(sums, terms, strict=False):
            row += np.bincount(piece.members.ravel(), np.einsum("sg,sgi->si", weight, term).ravel(), problem.p)
    inclusion, mean, square, below = sums
    zero = 1 - inclusion.clip(0, 1)
    cdf = {} if truth is None else {"<": below + zero * (truth > 0), "<=": below + zero * (truth >= 0)}
    statistics, coefficients = summarise(mean, square - mean**2, zero, truth, cdf)
    return statistics | dict(zip(("sigma2", INCLUSION, EXPLAINED), unknowns.tolist(), strict=True)), coefficients


def _student(n: int, distance: Array, square_scale: Array, weight: Array) -> Array:
    """Student's distribution function, which is slow, where the weight makes it matter."""
    from scipy.special import stdtr

    below, heavy = np.zeros_like(distance), weight > 1e-9
    below[heavy] = stdtr(n, distance[heavy] / np.sqrt(square_scale[heavy]))
    return below


def _draws(
    problem: Problem, pieces: list[Supports], weights: list[Array], log_g: Array, rng: np.random.Generator
) -> Draws:
    model = _model(problem)
    counts = np.bincount(systematic(np.array([part.sum() for part in weights]), DRAWS, rng), minlength=len(pieces))
    states, rows = np.zeros((DRAWS, problem.p)), np.split(rng.permutation(DRAWS), np.cumsum(counts)[:-1])
    sigma2, drawn_g, sizes = np.zeros(DRAWS), np.zeros(DRAWS), np.zeros(DRAWS, int)
    for piece, weight, own in zip(pieces, weights, rows, strict=True):
        if not len(own):
            continue
        support, node = np.divmod(systematic(weight.ravel(), len(own), rng), len(log_g))
        variances, xty = 1 / (piece.values[support] + np.exp(-log_g[node, None])), piece.xty[support]
        sigma2[own] = (problem.data.yty - np.vecdot(variances, xty**2)) / rng.chisquare(problem.n, len(own))
        rotated = variances * xty + np.sqrt(variances * sigma2[own, None]) * rng.standard_normal(xty.shape)
        states[own[:, None], piece.members[support]] = np.vecdot(piece.vectors[support], rotated[:, None])
        drawn_g[own], sizes[own] = log_g[node], piece.members.shape[1]
    unknowns = {"sigma2": sigma2} | model.draw(problem.data, rng, sizes, drawn_g)
    return Draws(states, np.full(DRAWS, 1 / DRAWS), np.arange(DRAWS) % BATCHES, unknowns)
