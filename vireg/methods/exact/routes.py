"""The exact log Z and posterior summaries of a product prior, wherever the problem's structure gives them.

    a prior of one value            L is the exponent there
    orthogonal columns, or p = 1    the coefficients are independent, and L = Σ c(h_i, d_i)
    a normal prior                  a Gaussian integral
    the ANOVA design                an integral over a plane (`plane`)
    a discrete prior                a sum over its states (`enumeration`)
    atoms and normals               a sum over the supports (`enumeration`)

The sphere has its own, in `sphere`.
"""

import math
from collections.abc import Iterator

import numpy as np

from vireg.methods.exact import is_gaussian_mixture
from vireg.methods.exact.enumeration import WORST_CONDITION, sum_states, sum_supports
from vireg.methods.exact.plane import plane_integral
from vireg.methods.result import Result, skipped
from vireg.methods.summaries import tilted_summary
from vireg.model.arrays import Array
from vireg.model.cholesky import cholesky
from vireg.model.couplings import LARGEST_DENSE, Anova, LowRank
from vireg.model.priors import Prior
from vireg.model.problem import Problem

STATE_BITS = 26  # at most 2^26 states
SUPPORT_BITS = 21
SINGULAR = (
    "XᵀX is singular or indefinite from rounding, and the prior too wide to mend that; give X itself or XᵀX in double "
    "precision, drop dependent columns, or narrow the prior"
)


def exact(problem: Problem) -> Result:
    """The first route that succeeds, or else the reason why the first one did not."""
    failures = []
    try:
        for result in _routes(problem):
            if result.status == "ok":
                return result
            failures.append(result)
    except np.linalg.LinAlgError:
        return skipped("singular", SINGULAR)
    return failures[0]


def _routes(problem: Problem) -> Iterator[Result]:
    prior, p, coupling = problem.prior, problem.p, problem.given_coupling
    count = len(prior.values) + len(prior.pieces)
    if prior.low == prior.high:
        b = np.full(p, prior.low)
        yield _from_tilts(problem, b @ (problem.h - (coupling @ b + problem.d * b) / 2), problem.h, problem.d)
    if is_uncoupled(problem):
        yield _from_tilts(problem, problem.tilt(problem.h, problem.d).c.sum(), problem.h, problem.d)
    if prior.is_normal:
        yield _normal(problem)
        return
    if isinstance(coupling, Anova) and problem.setting.shifts is None:
        yield plane_integral(problem, coupling.strength)
    if not is_gaussian_mixture(prior):
        yield skipped(
            "no_exact_route", "there is no exact value for this prior, except on the ANOVA design or orthogonal columns"
        )
        return
    route, terms = (sum_supports, "supports") if prior.pieces else (sum_states, "states")
    if p <= (largest := largest_enumerated(prior)):
        yield route(problem)
    else:
        yield skipped(
            "too_large", f"{count}^{p} {terms} are too many to enumerate: with this prior the limit is p = {largest}"
        )


def exact_time(problem: Problem) -> float:
    """Roughly the nanoseconds that `exact` takes; infinite where it has no route."""
    prior, p, coupling = problem.prior, problem.p, problem.given_coupling
    if prior.low == prior.high or is_uncoupled(problem):
        return 0.0
    if prior.is_normal:
        rank = min(coupling.left.shape[1], p) if isinstance(coupling, LowRank) else p
        return 0.02 * p * rank**2 if 2 * rank < p or p <= LARGEST_DENSE else math.inf
    if isinstance(coupling, Anova) and problem.setting.shifts is None:
        return 3e5 * p
    if not is_gaussian_mixture(prior) or p > largest_enumerated(prior):
        return math.inf
    return (len(prior.values) + len(prior.pieces)) ** p * (50.0 * p if prior.pieces else 4.0)


def largest_enumerated(prior: Prior) -> int:
    bits = SUPPORT_BITS if prior.pieces else STATE_BITS
    return int(bits / math.log2(max(len(prior.values) + len(prior.pieces), 2)))


def is_uncoupled(problem: Problem) -> bool:
    """Whether the columns' correlations are 0 but for rounding. One product with a generic vector tells."""
    lengths = np.sqrt(problem.d)
    probe = np.random.default_rng(0).standard_normal(problem.p) / np.where(lengths > 0, lengths, 1)
    return bool(np.all(np.abs(problem.given_coupling @ probe) <= 1e-13 * lengths))


def _from_tilts(problem: Problem, log_integral: float, theta: Array, d: Array) -> Result:
    """The result where each coefficient's marginal is a tilted prior."""
    statistics, coefficients = tilted_summary(problem, theta, d)
    return Result("ok", float(problem.scales.log_z(log_integral)), statistics=statistics, coefficients=coefficients)


def _normal(problem: Problem) -> Result:
    """With the prior's density exp(a + gb − λb²/2), the posterior has precision P = J + λI and mean P⁻¹(h + g)."""
    (density,), coupling = problem.prior.pieces, problem.given_coupling
    field, diagonal = problem.h + density.slope, problem.d + density.curvature
    low_rank = isinstance(coupling, LowRank) and 2 * coupling.left.shape[1] < problem.p
    if not low_rank and problem.p > LARGEST_DENSE:
        return skipped(
            "too_large",
            f"the normal prior's closed form needs a dense factor, for which p = {LARGEST_DENSE} is the limit",
        )
    log_det, mean, variance = (_solve_low_rank if low_rank else _solve_dense)(problem, diagonal, field)
    if not np.all((variance > 0) & (diagonal * variance < WORST_CONDITION)):
        raise np.linalg.LinAlgError
    peak = mean @ (field - (coupling @ mean + diagonal * mean) / 2)  # an error in the mean enters only squared
    log_integral = peak - log_det / 2 + problem.p * (density.log_height + math.log(2 * math.pi) / 2)
    cavity = np.maximum(1 / variance - density.curvature, 0)
    return _from_tilts(problem, log_integral, mean * (cavity + density.curvature) - density.slope, cavity)


def _solve_dense(problem: Problem, diagonal: Array, field: Array) -> tuple[float, Array, Array]:
    """log det P, P⁻¹ · field and the diagonal of P⁻¹, where P is C with this diagonal."""
    from scipy.linalg import lapack

    lower = cholesky(problem.coupling.dense(), diagonal)
    log_det = 2 * np.log(lower.diagonal()).sum()
    inverse, _ = lapack.dtrtri(lower, lower=True, overwrite_c=True)
    return log_det, (inverse @ field) @ inverse, np.einsum("ij,ij->j", inverse, inverse)


def _solve_low_rank(problem: Problem, diagonal: Array, field: Array) -> tuple[float, Array, Array]:
    """The same by Woodbury's identity, for P = diag(rest) + factor · left · rightᵀ."""
    coupling = problem.given_coupling
    assert isinstance(coupling, LowRank)
    rest = diagonal - coupling.factor * coupling.diagonal
    if rest.min() * WORST_CONDITION < diagonal.max():
        raise np.linalg.LinAlgError
    left = coupling.left * (coupling.factor / rest[:, None])
    core = np.eye(left.shape[1]) + coupling.right.T @ left
    left = left @ np.linalg.inv(core)
    mean = np.zeros(problem.p)
    for _ in range(3):  # the identity subtracts large numbers, so refine
        step = (field - coupling @ mean - diagonal * mean) / rest
        mean += step - left @ (step @ coupling.right)
    return np.log(rest).sum() + np.linalg.slogdet(core)[1], mean, (1 - np.vecdot(left, coupling.right)) / rest
