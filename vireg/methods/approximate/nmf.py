"""Naive mean field (Mukherjee & Sen, Definition 5): the best product law, and the lower bound on log Z that it gives.

    M(u) = hᵀu − uᵀCu/2 − Σ [θ_i u_i − c(θ_i, d_i) + c(0, d_i)],  where ċ(θ_i, d_i) = u_i

Stationary points have θ = h − Cu. Iterating that in parallel diverges, so M is climbed one coordinate at a time, with
Newton steps where that is slow. Unless M is certified concave, several starts compete.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from vireg.compiled.tilts import coordinate_ascent
from vireg.methods.approximate.diagnostics import certified, conditions, gap_bound
from vireg.methods.result import Note, Result, Status
from vireg.methods.shared import shared
from vireg.methods.summaries import tilted_summary
from vireg.model.arrays import Array
from vireg.model.couplings import Coupling
from vireg.model.priors import Tilt
from vireg.model.problem import Problem

TOLERANCE = 1e-13  # nats a coordinate, between the product law and its undamped update
PASSES, ROUNDS = 30, 60  # a round is that many passes over the coordinates, and a Newton step
RANDOM_STARTS = 8
TRUTH = "the true coefficients"
STOPPED_SHORT = Note(
    "not_converged", "the ascent stopped short of an optimum; its value is still a lower bound", "error"
)


@dataclass(frozen=True)
class Optimum:
    value: float
    theta: Array
    mean: Array
    variance: Array
    converged: bool = False
    start: str = ""  # the one that won
    rivals: tuple["Optimum", ...] = ()  # the other optima that were found

    @property
    def informed(self) -> bool:
        """Whether only a start from the truth found it."""
        return self.start == TRUTH


def nmf(problem: Problem, checks: bool = True) -> Result:
    """Without `checks`: one ascent, and no certificate or diagnostics."""
    best = mean_field(problem) if checks else ascend(problem)
    notes = [] if best.converged else [STOPPED_SHORT]
    columns = {}
    if checks:
        columns = {"certified": certified(problem), "nmf_optima": 1 + len(best.rivals), **conditions(problem)}
        if best.converged and np.isfinite(bound := gap_bound(problem, best.variance)):
            columns["gap_bound"] = bound
        if not columns["certified"]:
            found = f"{1 + len(best.rivals)} were found, the best by starting from {best.start}"
            code, text = ("several_optima", found) if best.rivals else ("uncertified", "all starts reached this one")
            notes.append(Note(code, f"the optimum may not be unique; {text}", "warning" if best.rivals else "info"))
    statistics, coefficients = tilted_summary(problem, best.theta, problem.d)
    status: Status = "ok" if best.converged else "not_converged"
    return Result(status, best.value, np.nan, notes, columns, statistics, coefficients)


def ascend(
    problem: Problem, start: Array | None = None, order: Array | None = None, coupling: Coupling | None = None
) -> Optimum:
    """Climb from the means `start`, by default the prior's."""
    p, h, d, coupling = problem.p, problem.h, problem.d, coupling or problem.given_coupling
    u = np.full(p, problem.prior.mean) if start is None else start.astype(float)
    order = np.arange(p) if order is None else np.ascontiguousarray(order)
    rows, theta = coupling.rows(), h.copy()
    for _ in range(ROUNDS):
        tables = problem.prior.resolved(d, theta).tables
        sums = u @ rows.right if rows.right.size and u.any() else np.zeros(rows.right.shape[1])
        for count in range(PASSES):
            if coordinate_ascent(*tables, rows, h, d, order, theta, u, sums) <= TOLERANCE * p and count:
                break
        here, field = _evaluate(problem, coupling, theta)
        if (field - theta) @ (problem.prior.tilt(field, d).mean - here.mean) <= TOLERANCE * p:
            return replace(here, converged=True)
        here = _newton_step(problem, coupling, here, field)
        theta, u = here.theta.copy(), here.mean.copy()
    return here


def objective(problem: Problem, theta: Array, tilt: Tilt, field: Array) -> Array:
    """M at the means of `tilt`, where field = h − C·means. Coordinates run along the last axis."""
    return problem.scales.log_z((tilt.mean * ((problem.h + field) / 2 - theta) + tilt.c).sum(-1))


def _evaluate(problem: Problem, coupling: Coupling, theta: Array) -> tuple[Optimum, Array]:
    tilt = problem.prior.tilt(theta, problem.d)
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


@shared
def mean_field(problem: Problem) -> Optimum:
    """The best optimum found, which methods share."""
    if certified(problem):
        return ascend(problem, coupling=problem.coupling)
    found: list[Optimum] = []
    for name, start, order in _starts(problem):
        new = replace(ascend(problem, start, order, problem.coupling), start=name)
        if all((new.theta - old.theta) @ (new.mean - old.mean) > 1e-4 for old in found):
            found.append(new)
    best, *rivals = sorted(found, key=lambda optimum: -optimum.value)
    return replace(best, rivals=tuple(rivals))


def _starts(problem: Problem) -> Iterator[tuple[str, Array | None, Array | None]]:
    rng, strength = np.random.default_rng(0), problem.h**2 / (problem.d + 1 / problem.prior.variance)
    yield "the prior mean", None, None
    yield "the prior mean with the strongest columns first", None, np.argsort(-strength)
    yield "the ridge estimate", _ridge(problem), None
    for index in range(RANDOM_STARTS):
        if index % 2:
            yield "a draw from the prior", problem.prior.draw(rng, problem.p), rng.permutation(problem.p)
        else:
            yield "the prior mean with the columns shuffled", None, rng.permutation(problem.p)
    if problem.truth is not None:
        yield TRUTH, problem.truth, None


def _ridge(problem: Problem) -> Array:
    """The posterior mean under the normal prior with this prior's mean and variance."""
    from vireg.model.families import normal

    matched = normal(problem.prior.mean, problem.prior.variance**0.5)
    return ascend(problem.varied(matched), coupling=problem.coupling).mean
