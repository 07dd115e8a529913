"""The TAP free energy of a product prior (Qiu & Sen, Conjecture 1.1, after Krzakala et al., arXiv:1402.1384).

Over tilts (θ_i, e_i) of the prior, with means m and variances v, and with V = dᵀv/n:

    L ≈ sup  hᵀm − mᵀJm/2 − (n/2) log(1 + V) − Σ [θ_i m_i − e_i(v_i + m_i²)/2 − c(θ_i, e_i)]
    stationary points:  e = d/(1 + V),   θ = h − Jm + e∘m

Mean field is the same with V in place of log(1 + V). Iterating these equations diverges, so message passing finds
the optimum's neighbourhood and natural-gradient ascent (Celentano, Fan, Lin & Mei, arXiv:2311.08442) finishes.
"""

from collections import deque
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from vireg.methods.approximate.nmf import mean_field
from vireg.methods.ascent import Optimum
from vireg.methods.result import Note, Result, Status
from vireg.methods.summaries import tilted_summary
from vireg.model.arrays import Array
from vireg.model.cholesky import cholesky
from vireg.model.couplings import Coupling
from vireg.model.priors import Unresolved
from vireg.model.problem import Problem

TOLERANCE = 1e-8  # on the undamped residual
MESSAGE_STEPS = 500
PATIENCE = 15  # message passing gives up after this many steps without a higher value
ASCENT_STEPS = 2000
LARGEST_NEWTON = 3000  # the largest p at which a slow ascent gets help from a dense factorisation
LARGEST_CHECKED = 500  # beyond this p, in TAP's own model, message passing needs no help from mean field's starts
CLEARLY = 0.01  # nats under mean field's bound
DISTINCT = 1e-3  # two optima differ if a mean does by this many of the prior's standard deviations


class Point(NamedTuple):
    """A product of tilted priors, and what the functional says of it."""

    theta: Array
    e: Array
    mean: Array
    variance: Array
    field: Array  # h − Jm
    reaction: float  # V
    value: float  # the functional, on the scale of L
    rounding: float  # how much of `value` may be rounding error
    residual: float  # the largest relative error in a stationarity equation

    @property
    def push(self) -> Array:
        """How far θ is from its stationary value at this e."""
        return self.field + self.e * self.mean - self.theta


def tap(problem: Problem, oracle: bool = False) -> Result:
    """The best stationary point of the TAP functional that the starts reach. Only an `oracle` starts at the truth."""
    ends = {"the prior": _ascend(problem, _pass_messages(problem, np.zeros(problem.p), np.zeros(problem.p)))}
    bound, derived = None, problem.setting.well_specified and not heuristic_notes(problem)
    if problem.prior.curvature is None:  # not log-concave, so a better optimum may lie out of that start's reach
        if oracle and problem.truth is not None:
            ends["the true coefficients"] = _from_means(problem, problem.truth)
        with suppress(Unresolved):
            bound = None if derived and problem.p > LARGEST_CHECKED else mean_field(problem)
        if bound:
            ends["the mean-field optimum"] = _from_means(problem, bound.mean)
    distinct = _distinct(problem, ends)
    winner = max(distinct, key=lambda name: distinct[name].value)
    best = distinct[winner]

    notes = heuristic_notes(problem)
    status: Status = "imprecise" if notes else "ok"
    if not best.residual <= TOLERANCE:
        status = "not_converged"
        text = f"the residual is still {best.residual:.1e} after {ASCENT_STEPS} steps; `ep` suits any design"
        notes.append(Note("not_converged", text, "error"))
    elif bound and _under(problem, best, bound):
        status = "unreliable"
        notes.append(Note("under_bound", "it lies under mean field's lower bound", "error"))
    if len(distinct) > 1:
        lead = best.value - sorted(point.value for point in distinct.values())[-2]
        text = f"two starts ended at different points; this one, from {winner}, is higher by {lead:.3g} nats"
        notes.append(Note("several_optima", text))
    if bound and bound.rivals and not derived:
        notes.append(Note("uncertified", "mean field has several optima, so there may be modes that no start reached"))
    statistics, coefficients = tilted_summary(problem, best.theta, best.e)
    return Result(
        status,
        problem.scales.log_z(best.value),
        notes=notes,
        columns={"tap_optima": sum(point.residual <= TOLERANCE for point in distinct.values())},
        statistics=statistics,
        coefficients=coefficients,
        tilts=(best.theta, best.e),
    )


def heuristic_notes(problem: Problem) -> list[Note]:
    """A warning, unless the design is the one for which TAP was derived."""
    design = problem.setting.design
    if design is not None and design.iid:
        return []
    return [Note("heuristic", "TAP is derived for an iid design; on any other it is a heuristic, and may be far out")]


def _pass_messages(problem: Problem, theta: Array, e: Array) -> Point:
    """The best point on the path of approximate message passing from these tilts."""
    coupling = problem.given_coupling  # so few products are to come that forming XᵀX would not pay
    best = point = _at(problem, theta, e, coupling)
    z = theta - e * point.mean
    waited = 0
    for _ in range(MESSAGE_STEPS):
        z = (point.field + point.reaction * z) / (1 + point.reaction)
        e = problem.d / (1 + point.reaction)
        point = _at(problem, z + e * point.mean, e, coupling)
        best, waited = (point, 0) if point.value >= best.value - best.rounding else (best, waited + 1)
        if best.residual <= TOLERANCE or waited == PATIENCE:
            break
    return best


def _ascend(problem: Problem, point: Point) -> Point:
    """Natural-gradient ascent: move the tilts toward the right-hand sides of the stationarity equations.

    Step lengths are Barzilai and Borwein's, in the Fisher metric, which saves most of the steps when J is
    ill-conditioned. They need room to overshoot, so a step must only beat the worst of the last few values. Where
    that is still slow, Newton's method gets a turn about as often as its cost allows.
    """
    recent = deque([point.value], maxlen=20)
    length = 0.5
    for step in range(1, ASCENT_STEPS + 1):
        if point.residual > TOLERANCE and step % (50 + problem.p // 10) == 0 and problem.p <= LARGEST_NEWTON:
            point = _newton(problem, point)
        if point.residual <= TOLERANCE:
            break
        shift = min(length, 1) * (problem.d / (1 + point.reaction) - point.e)  # so that e stays between 0 and d
        trial = _at(problem, point.theta + length * point.push + shift * point.mean, point.e + shift)
        if not trial.value >= min(recent) - point.rounding:
            length /= 4
            continue
        move = trial.mean - point.mean
        slope, end_slope = move @ point.push, move @ trial.push
        length = length * slope / (slope - end_slope) if slope > max(end_slope, 0) else 1
        point = trial
        recent.append(point.value)
    return point


def _newton(problem: Problem, point: Point) -> Point:
    """A few Newton steps, in e and then in the means, for as long as the functional is concave in those."""
    from scipy.linalg import cho_solve

    for _ in range(10):
        before = point.value
        # e(1 + V) = d, with ∂v/∂e = −v² as for a normal law. Halving e at most keeps it positive.
        slope = max(1 + point.reaction - (problem.d * point.e) @ point.variance**2 / problem.n, 1e-3)
        shift = np.clip((problem.d - point.e * (1 + point.reaction)) / slope, -point.e / 2, problem.d - point.e)
        point = _backtrack(problem, point, shift * point.mean, shift)
        sd, bend = np.sqrt(point.variance), problem.precision() - np.diag(point.e)
        try:
            factor = cholesky(sd[:, None] * bend * sd, 1 + point.variance * bend.diagonal()), True
        except np.linalg.LinAlgError:
            break
        point = _backtrack(problem, point, point.push - bend @ (sd * cho_solve(factor, sd * point.push)), 0.0)
        if point.residual <= TOLERANCE or point.value <= before:
            break
    return point


def _backtrack(problem: Problem, point: Point, theta_step: Array, e_step: Array | float) -> Point:
    """The first of this step's halvings that does not lower the functional."""
    trials = (_at(problem, point.theta + theta_step / 2**k, point.e + e_step / 2**k) for k in range(12))
    return next((trial for trial in trials if trial.value >= point.value - point.rounding), point)


def _from_means(problem: Problem, means: Array) -> Point:
    return _ascend(problem, _pass_messages(problem, problem.h - problem.given_coupling @ means, problem.d))


def _under(problem: Problem, point: Point, bound: Optimum) -> bool:
    """Then it is not TAP's maximum, which is never below mean field's."""
    return problem.scales.log_z(point.value) < bound.value - CLEARLY - point.rounding


def _distinct(problem: Problem, ends: dict[str, Point]) -> dict[str, Point]:
    """One start's end for each optimum, and a converged end where there is one."""
    kept: dict[str, Point] = {}
    apart = DISTINCT * problem.prior.precision**-0.5
    for name, point in sorted(ends.items(), key=lambda end: end[1].residual > TOLERANCE):
        if all(np.abs(point.mean - other.mean).max() > apart for other in kept.values()):
            kept[name] = point
    return kept


def _at(problem: Problem, theta: Array, e: Array, coupling: Coupling | None = None) -> Point:
    """Evaluate the functional and its stationarity equations, with one product with J."""
    c, mean, variance, _ = problem.prior.tilt(theta, e)
    field = problem.h - (coupling or problem.coupling) @ mean - problem.d * mean
    reaction = problem.d @ variance / problem.n
    terms = np.array(
        [
            (problem.h + field) @ mean / 2,
            -problem.n / 2 * np.log1p(reaction),
            -theta @ mean,
            e @ (variance + mean**2) / 2,
            c.sum(),
        ]
    )
    target = problem.d / (1 + reaction)
    precision = target + problem.prior.precision
    residual = max(
        (np.abs(field + target * mean - theta) / (np.abs(theta) + np.sqrt(precision))).max(),
        (np.abs(target - e) / precision).max(),
    )
    return Point(theta, e, mean, variance, field, reaction, terms.sum(), 1e-13 * np.abs(terms).sum(), residual)
