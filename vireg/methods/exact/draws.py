"""Independent draws from the posterior, for the routes of `exact` that give them cheaply.

They are made on request and not with log Z, since they can cost more than it does.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from vireg.methods.exact import enumeration, is_gaussian_mixture
from vireg.methods.exact.routes import is_uncoupled, largest_enumerated
from vireg.methods.resampling import systematic, white_noise
from vireg.methods.result import Draws
from vireg.model.arrays import Array
from vireg.model.cholesky import cholesky
from vireg.model.couplings import LARGEST_DENSE, LowRank
from vireg.model.priors import Prior
from vireg.model.problem import Problem

BATCHES = 20
PANELS = 16  # of each marginal's quadrature rule, whose nodes then lie a few hundredths of its width apart
PIECE = 2048  # draws, or states, worked on at once


def exact_draws(problem: Problem, rng: np.random.Generator, count: int, matched: bool = True) -> Draws | None:
    """None where there is no cheap way. Call it only where `exact` is `ok`.

    Normal draws that are `matched` have exactly the posterior's two moments, and so are not quite independent.
    """
    prior = problem.prior
    if not isinstance(prior, Prior):
        return None
    if prior.is_normal and (root := _covariance_root(problem)):
        return replace(_equal(_normal(problem, *root, rng, count, matched)), normal=True)
    if is_uncoupled(problem):
        return _equal(product_draws(problem, problem.h, problem.d, rng, count))
    if is_gaussian_mixture(prior) and problem.p <= largest_enumerated(prior):
        return _equal(rng.permutation((_supports if prior.pieces else _states)(problem, rng, count)))
    return None


def _equal(states: Array) -> Draws:
    count = len(states)
    return Draws(states, np.full(count, 1 / count), np.arange(count) % BATCHES)


Map = Callable[[Array], Array]


def _covariance_root(problem: Problem) -> tuple[Map, Map] | None:
    """The products with A and with Aᵀ, where AAᵀ = (J + λI)⁻¹ and λ is the prior's precision."""
    from scipy.linalg import solve_triangular

    coupling, precision = problem.given_coupling, problem.prior.pieces[0].curvature
    diagonal = problem.d + precision
    if isinstance(coupling, LowRank) and coupling.left is coupling.right and coupling.left.shape[1] < problem.p:
        # With D what the factor leaves of the diagonal, J + λI = D^½ (I + UUᵀ) D^½, and UᵀU is small.
        scale = (problem.d - coupling.factor * coupling.diagonal + precision)[:, None] ** -0.5
        factor = coupling.left * (scale * coupling.factor**0.5)
        values, vectors = np.linalg.eigh(factor.T @ factor)
        growth = np.sqrt(1 + values.clip(0))
        core = vectors / (growth * (1 + growth)) @ vectors.T

        def shrink(z: Array) -> Array:
            return z - factor @ (core @ (factor.T @ z))

        return lambda z: scale * shrink(z), lambda z: shrink(scale * z)
    if problem.p > LARGEST_DENSE:
        return None
    upper = cholesky(problem.coupling.dense(), diagonal).T
    return (
        lambda z: solve_triangular(upper, z, check_finite=False),
        lambda z: solve_triangular(upper, z, trans="T", check_finite=False),
    )


def _normal(problem: Problem, root: Map, transposed: Map, rng: np.random.Generator, count: int, matched: bool) -> Array:
    field = problem.h + problem.prior.pieces[0].slope
    noise = white_noise(problem.p, count, rng) if matched else rng.standard_normal((problem.p, count))
    return root(noise + transposed(field[:, None])).T


def product_draws(problem: Problem, thetas: Array, ds: Array, rng: np.random.Generator, count: int) -> Array:
    """Of independent coefficients, each from the prior under its own tilt."""
    prior, states = problem.prior, np.empty((problem.p, count))
    for part in np.array_split(np.arange(problem.p), 1 + problem.p // (4 if prior.tails else 256)):  # to bound memory
        theta, d = thetas[part], ds[part]
        cuts = [np.linspace(low, high, PANELS)[:, :, 0].T for low, high in prior.spans(theta[:, None], d[:, None])]
        points, weights = prior.rule(
            theta, d, 0.0, np.hstack([np.empty((len(part), 0)), *cuts]), problem.setting.shifts_of(part)
        )
        for row, own_points, own_weights in zip(part, points, weights, strict=True):
            states[row] = own_points[systematic(own_weights, count, rng)]
    return rng.permuted(states, axis=1).T


def _states(problem: Problem, rng: np.random.Generator, count: int) -> Array:
    """The first half of a state from its marginal law, and then the second given that."""
    halves = enumeration.halves(problem)
    _, first_mass, _ = enumeration.row_and_column_sums(halves.left, halves.right)
    first = systematic(first_mass, count, rng)
    second = []
    for row, repeats in zip(*np.unique(first, return_counts=True), strict=True):
        log_weights = halves.left[row] @ halves.right
        second.append(systematic(np.exp(log_weights - log_weights.max()), repeats, rng))
    return problem.prior.atoms[0][np.hstack([halves.first[first], halves.second[np.concatenate(second)]])]


def _supports(problem: Problem, rng: np.random.Generator, count: int) -> Array:
    """Each coefficient's component, with centre m and sd s; then β = m + su, where u has the precision I + sJs."""
    components, precision = enumeration.components(problem)[0], problem.precision()
    log_weights = enumeration.support_log_weights(problem)
    chosen = systematic(np.exp(log_weights - log_weights.max()), count, rng)
    states = []
    for piece in np.array_split(chosen, 1 + count // PIECE):
        supports, which = np.unique(piece, return_inverse=True)
        digits = np.transpose(np.unravel_index(supports, (components.shape[1],) * problem.p, order="F"))
        centre, sd = components[1, digits, 0], np.sqrt(components[2, digits, 0])
        whitener = np.linalg.inv(np.linalg.cholesky(np.eye(problem.p) + sd[:, :, None] * precision * sd[:, None]))
        pull = np.einsum("kij,kj->ki", whitener, sd * (problem.h - centre @ precision))
        u = np.einsum("kij,ki->kj", whitener[which], pull[which] + rng.standard_normal((len(piece), problem.p)))
        states.append(centre[which] + sd[which] * u)
    return np.vstack(states)
