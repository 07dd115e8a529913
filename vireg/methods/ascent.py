"""Coordinate ascent (CAVI) on mean field's lower bound, the ELBO (Mukherjee & Sen, Definition 5):

    M(u) = hᵀu − uᵀCu/2 − Σ [θ_i u_i − c(θ_i, d_i) + c(0, d_i)],  where ċ(θ_i, d_i) = u_i

Stationary points have θ = h − Cu. Iterating that in parallel diverges, so M is climbed one coordinate at a time, with
Newton steps where that is slow.
"""

from dataclasses import dataclass, replace

import numpy as np

from vireg.compiled.tilts import coordinate_ascent
from vireg.model.arrays import Array
from vireg.model.couplings import Coupling
from vireg.model.priors import Tilt
from vireg.model.problem import Problem

TOLERANCE = 1e-13  # nats a coordinate, between the product law and its undamped update
PASSES, ROUNDS = 30, 60  # a round is that many passes over the coordinates, and a Newton step


@dataclass(frozen=True)
class Optimum:
    value: float
    theta: Array
    mean: Array
    variance: Array
    converged: bool = False
    start: str = ""  # the one that reached it
    rivals: tuple["Optimum", ...] = ()  # the other optima that were found, the highest first


def ascend(
    problem: Problem,
    start: Array | None = None,
    order: Array | None = None,
    coupling: Coupling | None = None,
    rounds: int = ROUNDS,
    tolerance: float = TOLERANCE,
) -> Optimum:
    """Climb from the means `start`, by default the prior's."""
    p, h, d, coupling = problem.p, problem.h, problem.d, coupling or problem.given_coupling
    u = np.full(p, problem.prior.mean) if start is None else start.astype(float)
    order = np.arange(p) if order is None else np.ascontiguousarray(order)
    rows, theta, factors = coupling.rows(), h.copy(), np.exp(problem.shifts)
    for _ in range(rounds):
        tables = problem.prior.resolved(d, np.array([theta, d * u])).tables  # a start may lie far from h/d
        sums = u @ rows.right if rows.right.size and u.any() else np.zeros(rows.right.shape[1])
        for count in range(PASSES):
            if coordinate_ascent(*tables, factors, rows, h, d, order, theta, u, sums) <= tolerance * p and count:
                break
        here, field = _evaluate(problem, coupling, theta)
        if (field - theta) @ (problem.tilt(field, d).mean - here.mean) <= tolerance * p:
            return replace(here, converged=True)
        here = _newton_step(problem, coupling, here, field)
        theta, u = here.theta.copy(), here.mean.copy()
    return here


def objective(problem: Problem, theta: Array, tilt: Tilt, field: Array) -> Array:
    """M at the means of `tilt`, where field = h − C·means. Coordinates run along the last axis."""
    return problem.scales.log_z((tilt.mean * ((problem.h + field) / 2 - theta) + tilt.c).sum(-1))


def _evaluate(problem: Problem, coupling: Coupling, theta: Array) -> tuple[Optimum, Array]:
    tilt = problem.tilt(theta, problem.d)
    field = problem.h - coupling @ tilt.mean
    return Optimum(float(objective(problem, theta, tilt, field)), theta, tilt.mean, tilt.variance), field


def _newton_step(problem: Problem, coupling: Coupling, here: Optimum, field: Array) -> Optimum:
    """Solve (I + C diag(c̈)) Δθ = field − θ by conjugate gradients, and keep as much of the step as gains."""
    sd, residual = np.sqrt(here.variance), field - here.theta
    solution, remainder = np.zeros(problem.p), sd * residual
    direction, size = remainder, remainder @ remainder
    enough = 1e-8 * size
    for _ in range(300):
        image = direction + sd * (coupling @ (sd * direction))
        if size <= enough or (bend := direction @ image) <= 1e-12 * (direction @ direction):
            break
        solution, remainder = solution + size / bend * direction, remainder - size / bend * image
        direction, size = remainder + (remainder @ remainder) / size * direction, remainder @ remainder
    step = residual - coupling @ (sd * solution)
    for halvings in range(20):
        there, _ = _evaluate(problem, coupling, here.theta + step / 2**halvings)
        if there.value >= here.value:
            return there
    return here
