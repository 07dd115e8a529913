"""The exact log Z as a finite sum: over the states of a discrete prior, or the supports of a spike and normal slab."""

import math
from typing import NamedTuple

import numpy as np

from vireg.methods.exact.marginals import LEFT_OUT, Marginals, summarise
from vireg.methods.result import Result
from vireg.model.arrays import Array
from vireg.model.problem import Problem

BLOCK = 2**16  # states weighed at once, which then stay in the cache
NEGLIGIBLE = 60.0  # nats below the largest term: even 2^26 such terms are lost in rounding
MAX_RULES, MAX_POINTS = 50_000, 5e7  # quadrature rules, and points in them, that the user's statistics may cost
WORST_CONDITION = 1e11  # beyond it, rounding in J moves a log determinant by more than 1e-5


class Halves(NamedTuple):
    """A state is a pair of half states, and the log weights of all pairs are the product left @ right."""

    first: Array  # a row for each half state, of indices into the atoms
    second: Array
    left: Array
    right: Array


def halves(problem: Problem) -> Halves:
    values = problem.prior.atoms[0]
    log_weights = problem.prior.atoms[1] + problem.setting.reweighting(values == 0)
    precision, half = problem.precision(), problem.p // 2

    def half_states(part: slice) -> tuple[Array, Array, Array]:
        size = len(problem.h[part])
        digits = np.indices((len(values),) * size).reshape(size, len(values) ** size).T
        b = values[digits]
        return (
            digits,
            b,
            log_weights[part][np.arange(size), digits].sum(axis=1)
            + np.vecdot(b, problem.h[part] - b @ precision[part, part] / 2),
        )

    first_digits, first, first_own = half_states(slice(half))
    second_digits, second, second_own = half_states(slice(half, None))
    left = np.column_stack([-first @ precision[:half, half:], first_own, np.ones(len(first))])
    right = np.vstack([second.T, np.ones(len(second)), second_own])
    return Halves(first_digits, second_digits, left, right)


def sum_states(problem: Problem) -> Result:
    values, (first, second, left, right) = problem.prior.atoms[0], halves(problem)
    top, first_mass, second_mass = row_and_column_sums(left, right)
    sides = (first, first_mass), (second, second_mass)
    table = np.array([np.bincount(column, mass) for digits, mass in sides for column in digits.T])
    marginals = Marginals(problem, values[table.argmax(axis=1)])
    marginals.add(slice(None), np.broadcast_to(values, table.shape), table)
    statistics, coefficients = marginals.summary()
    value = problem.scales.log_z(top + math.log(first_mass.sum()))
    return Result("ok", value, statistics=statistics, coefficients=coefficients)


def row_and_column_sums(left: Array, right: Array) -> tuple[float, Array, Array]:
    """The largest entry of left @ right, and the sums of exp(left @ right − that entry), a few rows at a time."""
    top, rows, columns = -math.inf, np.zeros(len(left)), np.zeros(right.shape[1])
    height = max(BLOCK // len(columns), 8)
    for start in range(0, len(rows), height):
        block = left[start : start + height] @ right
        peak = block.max()
        if peak < top - NEGLIGIBLE:
            continue
        if peak > top:
            rows *= math.exp(top - peak)
            columns *= math.exp(top - peak)
            top = peak
        block -= top
        np.exp(block.clip(-700, None, out=block), out=block)  # underflow is slow
        rows[start : start + height] = block.sum(axis=1)
        columns += block.sum(axis=0)
    return top, rows, columns


class Branches(NamedTuple):
    """The regression on the coefficients that are left. The last axis runs over the choices made for the others."""

    precision: Array
    h: Array
    log_weight: Array
    d: Array  # J's own diagonal, which sets the size of the rounding in `precision`


def sum_supports(problem: Problem) -> Result:
    """For a mixture of atoms and normals. Given each coefficient's component, the integral is Gaussian.

    Integrating out one coefficient is a step of Gaussian elimination, which all supports that agree so far share, so
    a support costs a few operations and not a factorisation. The coefficient left to the last has its marginal at
    hand, as a mixture of tilted priors, so each takes that place in turn.
    """
    p, atoms, parts = problem.p, len(problem.prior.values), components(problem)
    precision, moments = problem.precision(), []
    tilts: list[Array] = []  # kept for the user's statistics
    for i in range(p):
        order = np.roll(np.arange(p), -1 - i)
        branches = Branches(
            precision[np.ix_(order, order)][..., None], problem.h[order, None], np.zeros(1), problem.d[order]
        )
        for j in order[:-1]:
            branches = _eliminate(branches, parts[j])
        log_weight, mean, variance = _choose(branches, parts[i])
        top = log_weight.max()
        weight = np.exp((log_weight - top).clip(-700))
        total = weight.sum()
        weight /= total
        moments.append(_moments(weight, mean, variance, atoms, None if problem.truth is None else problem.truth[i]))
        if problem.setting.statistics and sum(map(len, tilts)) <= MAX_RULES:
            share = weight.sum(axis=0)
            tilts.append(np.column_stack([share, branches.h[0], branches.precision[0, 0]])[share > 1e-10 / len(share)])

    mean, variance, zero, *tails = np.transpose(moments)
    statistics, coefficients = summarise(
        mean, variance, zero, problem.truth, dict(zip(("<", "<="), tails, strict=False))
    )
    notes = []
    if sum(map(len, tilts)) > MAX_RULES:
        notes = [LEFT_OUT]
    elif tilts:
        marginals = _mixture_marginals(problem, tilts, mean)
        statistics, notes = marginals.summary()[0] | statistics, marginals.notes
    value = problem.scales.log_z(top + math.log(total))
    return Result("ok", value, notes=notes, statistics=statistics, coefficients=coefficients)


def components(problem: Problem) -> Array:
    """For each coefficient: the log weights, means and variances of the atoms and then the normals, as columns."""
    prior = problem.prior
    normals = [(piece.log_mass, piece.slope / piece.curvature, 1 / piece.curvature) for piece in prior.pieces]
    atoms = [(log_weight, value, 0.0) for value, log_weight in prior.atoms.T]
    parts = np.tile(np.transpose(atoms + normals), (problem.p, 1, 1))
    parts[:, 0] += problem.setting.reweighting(~parts[0, 1:].any(axis=0))
    return parts[..., None]


def support_log_weights(problem: Problem) -> Array:
    """Of every choice of components, in which the first coefficient's changes fastest."""
    branches = Branches(problem.precision()[..., None], problem.h[:, None], np.zeros(1), problem.d)
    *others, last = components(problem)
    for parts in others:
        branches = _eliminate(branches, parts)
    return _choose(branches, last)[0].ravel()


def _choose(branches: Branches, components: Array) -> tuple[Array, Array, Array]:
    """For each component and branch: the log weight, mean and variance of the next coefficient if the rest are 0."""
    log_weight, centre, spread = components
    h, d = branches.h[0], branches.precision[0, 0]
    pull, growth = h - d * centre, 1 + spread * d
    if np.any(growth.min(axis=1) * WORST_CONDITION <= spread[:, 0] * branches.d[0]):
        raise np.linalg.LinAlgError
    variance = spread / growth
    gain = log_weight + (centre * (h + pull) + variance * pull**2 - np.log(growth)) / 2
    return branches.log_weight + gain, centre + variance * pull, variance


def _eliminate(branches: Branches, components: Array) -> Branches:
    """Split every branch by the next coefficient's component, and integrate that coefficient out."""
    log_weight, mean, variance = _choose(branches, components)
    link = branches.precision[0, 1:, None]
    precision = branches.precision[1:, 1:, None] - link[:, None] * (link * variance)
    h = branches.h[1:, None] - link * mean
    return Branches(precision.reshape(len(h), len(h), -1), h.reshape(len(h), -1), log_weight.ravel(), branches.d[1:])


def _moments(weight: Array, mean: Array, variance: Array, atoms: int, truth: float | None) -> list:
    """A mixture's mean, variance, mass at 0 and mass below and up to the truth. Its first rows are atoms."""
    average = np.vdot(weight, mean)
    values, masses = mean[:atoms, 0], weight[:atoms].sum(axis=1)
    moments = [average, np.vdot(weight, variance + (mean - average) ** 2), masses @ (values == 0)]
    if truth is None:
        return moments
    from scipy.special import ndtr

    below = np.vdot(weight[atoms:], ndtr((truth - mean[atoms:]) / np.sqrt(variance[atoms:])))
    return [*moments, below + masses @ (values < truth), below + masses @ (values <= truth)]


def _mixture_marginals(problem: Problem, tilts: list[Array], mean: Array) -> Marginals:
    """From each coefficient's rows of (weight, θ, d)."""
    marginals, longest = Marginals(problem, mean), max(map(len, tilts))
    _, theta, d = np.array([np.resize(tilt, (longest, 3)) for tilt in tilts]).transpose(2, 0, 1)
    marginals.fit_rules(theta, d, sum(map(len, tilts)), MAX_POINTS)
    for i, tilt in enumerate(tilts):
        row = slice(i, i + 1)
        for share, theta, d in np.array_split(tilt.T, 1 + len(tilt) // 256, axis=1):
            points, weights = marginals.rule(row, theta, d)
            marginals.add(row, points.reshape(1, -1), (share[:, None] * weights).reshape(1, -1))
    return marginals
