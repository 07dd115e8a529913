"""The exact log Z of the ANOVA design, for any product prior, as an integral over a plane.

The two factors meet only through exp(−κS₁S₂), with S their sums. With g = √(κ/2), and a and b standard normal,

    exp(−κS₁S₂) = E exp(g [ia(S₁ + S₂) + b(S₁ − S₂)])

so given (a, b) the coordinates are independent, and their integral is a product of one-dimensional transforms.
Both directions take a trapezoid rule whose error is bounded in advance, since comparing two grids can miss a mode:

- For each b, the line of a is moved by it, onto its saddle point. The integrand's modulus there is at most its real
  value at a = 0, the *envelope*, and a Chernoff bound on the tails of S₁ + S₂ sets the step.
- What is left is the posterior law of g(S₁ − S₂) blurred by a unit normal, so one step suits every problem. It may
  be flat or have many modes. The log envelope is convex but for −b²/2, which lets a bisection rule out the rest.

Those bounds are relative to the envelope. Its peak is the mean-field value, which the integral cannot be under, so
little of it cancels, and each line adds at most about 1e-12 to the error of log Z.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from vireg.methods.exact.marginals import Marginals
from vireg.methods.result import Note, Result, skipped
from vireg.model.arrays import Array
from vireg.model.priors import Unresolved
from vireg.model.problem import Problem

MARGIN = 30.0  # every neglected term is below exp(−MARGIN) times the envelope
REACH = math.sqrt(2 * MARGIN)  # of a standard normal
B_STEP = 2 * math.pi / REACH
MAX_LINES = 20_000  # values of b
MAX_NODES = 2_000  # values of a on one line
MAX_SUMMARY = 10**8  # lines × coordinates × quadrature points, beyond which the marginals cost too much
BLOCK = 2**15  # numbers in one batch of work
FAILURE = "the ANOVA integral {} at so small a sigma2"


class TooSharp(Exception):
    """The integrand needs more nodes than the limits allow."""


class Plane(NamedTuple):
    problem: Problem
    g: float
    side: Array  # +1 in the first factor, −1 in the second

    def fields(self, b: Array, t: Array) -> Array:
        """The coordinates' tilts at a = it, a row for each pair (b, t)."""
        return self.problem.h + self.g * (np.multiply.outer(b, self.side) - t[:, None])

    def sums(self, b: Array, t: Array) -> Array:
        """Σc, Σċ and Σc̈ at each pair (b, t)."""
        prior, d = self.problem.prior, self.problem.d
        tilts = (prior.tilt(self.fields(b[rows], t[rows]), d) for rows in _blocks(len(b), len(d)))
        return np.hstack([np.sum(tilt[:3], axis=2) for tilt in tilts])


def plane_integral(problem: Problem, kappa: float) -> Result:
    """log Z and the posterior marginals, or `skipped` where the integrand is too sharp."""
    plane = Plane(problem, math.sqrt(kappa / 2), np.repeat([1.0, -1.0], problem.p // 2))
    try:
        return _integrate(plane)
    except (TooSharp, Unresolved):
        return skipped("unresolved", FAILURE.format("needs too many nodes"))


def _integrate(plane: Plane) -> Result:
    problem = plane.problem
    b, t, envelope = _find_lines(plane)
    steps = _steps(plane, b, t)
    top = envelope.max()
    scales = np.exp(envelope - top) * B_STEP / (2 * math.pi)
    summit = [envelope.argmax()]
    centre = problem.prior.tilt(plane.fields(b[summit], t[summit])[0], problem.d)
    cost = len(b) * problem.p * problem.prior.rule(0.0, 0.0, 0.0)[0].size
    marginals = Marginals(problem, centre.mean) if cost <= MAX_SUMMARY else None
    if marginals is not None and problem.setting.statistics:
        extremes = np.array([(f(b - t), f(-b - t)) for f in (np.min, np.max)]).T  # of each factor's tilts
        theta = problem.h[:, None] + plane.g * np.repeat(extremes, problem.p // 2, axis=0)
        marginals.fit_rules(theta, problem.d[:, None], len(b) * problem.p, MAX_SUMMARY)
    total = sum(_line(plane, *line, marginals) for line in zip(b, t, steps, scales, strict=True))

    if not total > 0.99:  # under the mean-field bound, by more than rough saddles explain
        return skipped("unresolved", FAILURE.format("is lost in rounding"))
    value = problem.scales.log_z(top + math.log(total))
    if marginals is None:
        return Result("ok", value, notes=[Note("no_summaries", "at this size it gives no posterior summaries")])
    statistics, coefficients = marginals.summary()
    return Result("ok", value, notes=marginals.notes, statistics=statistics, coefficients=coefficients)


def _find_lines(plane: Plane) -> tuple[Array, Array, Array]:
    """The multiples b of the step where the envelope is not negligible, with their saddles and log envelopes."""
    problem = plane.problem
    # No coefficient strays much beyond the prior's bulk and its own least-squares estimate together.
    bulk = np.abs(problem.prior.rule(0.0, 0.0)[0]).max()
    farthest = 2 * plane.g * problem.p * (bulk + np.abs(problem.h / problem.d).max()) + 2 * REACH
    if farthest > 1e15:
        raise TooSharp
    index = math.ceil(farthest / B_STEP) * np.array([-1, 0, 1])
    t, envelope = _saddles(plane, B_STEP * index, np.zeros(3))
    while True:
        floor = envelope.max() - MARGIN
        # A convex function less b²/2 lies at most (b − b₁)(b₂ − b)/2 above its chord from b₁ to b₂.
        width, rise = B_STEP * np.diff(index), np.abs(np.diff(envelope))
        ceiling = np.maximum(envelope[:-1], envelope[1:]) + np.maximum(width / 2 - rise / width, 0) ** 2 / 2
        split = np.flatnonzero((ceiling > floor) & (np.diff(index) > 1))
        if len(split) == 0:
            break
        if len(index) + len(split) > MAX_LINES:
            raise TooSharp
        middle = (index[split] + index[split + 1]) // 2
        new = (middle, *_saddles(plane, B_STEP * middle, (t[split] + t[split + 1]) / 2))
        index, t, envelope = (np.insert(a, split + 1, b) for a, b in zip((index, t, envelope), new, strict=True))
    keep = envelope > floor
    if keep[0] or keep[-1]:
        raise TooSharp
    return B_STEP * index[keep], t[keep], envelope[keep]


def _saddles(plane: Plane, b: Array, t: Array) -> tuple[Array, Array]:
    """For each b, the t that minimises the log envelope (t² − b²)/2 + Σc, and that minimum.

    Newton's method inside a bracket. Any t gives the same integral and a true bound, so a rough one will do.
    """
    t, envelope = t.copy(), np.empty(len(b))
    low, high = np.full(len(b), -np.inf), np.full(len(b), np.inf)
    last = np.full(len(b), np.inf)
    todo = np.arange(len(b))
    for _ in range(200):
        here = t[todo]
        c, mean, variance = plane.sums(b[todo], here)
        envelope[todo] = (here**2 - b[todo] ** 2) / 2 + c
        slope = here - plane.g * mean  # rises at a rate of at least 1, so the root lies between t and t − slope
        low[todo] = np.maximum(low[todo], np.minimum(here, here - slope))
        high[todo] = np.minimum(high[todo], np.maximum(here, here - slope))
        newton = np.clip(here - slope / (1 + plane.g**2 * variance), low[todo], high[todo])
        proposal = np.where(np.abs(slope) < last[todo] / 2, newton, (low[todo] + high[todo]) / 2)
        last[todo] = np.abs(slope)
        unsettled = np.abs(slope) > 0.1
        todo = todo[unsettled]
        if len(todo) == 0:
            return t, envelope
        t[todo] = proposal[unsettled]
    raise TooSharp


def _steps(plane: Plane, b: Array, t: Array) -> Array:
    """The step in a on each line.

    With X = g(S₁ + S₂) − t under the line's tilts, the integral is E exp(−X²/2), and a step of 2π/w adds the aliases
    E exp(−(X ± w)²/2). For any s > 0 they are below exp(s²/2 − sw) E exp(∓sX); three values of s are tried.
    """
    c, _, variance = plane.sums(b, t)
    best_for_normal = REACH / np.sqrt(1 + plane.g**2 * variance)
    frequency = np.full(len(b), np.inf)
    for s in best_for_normal / np.array([[1], [4], [16]]):
        tails = np.maximum(plane.sums(b, t - s)[0] - s * t, plane.sums(b, t + s)[0] + s * t) - c
        frequency = np.minimum(frequency, (MARGIN + tails) / s + s / 2)
    if frequency.max() / B_STEP > MAX_NODES:
        raise TooSharp
    return 2 * math.pi / frequency


def _line(plane: Plane, b: float, t: float, step: float, scale: float, marginals: Marginals | None) -> float:
    """The integral over a at one b, where the envelope is `scale`. Adds its share to the marginals."""
    prior, d = plane.problem.prior, plane.problem.d
    theta = plane.fields(np.array([b]), np.array([t]))[0]
    a = np.arange(0, REACH + step, step)  # −a gives the conjugate
    # exp(igaβ) is a power of exp(ig · step · β), which saves an exponential at every node.
    transforms = np.empty((len(a), len(d)), complex)  # each coordinate's characteristic function
    resolved = prior.resolved(d, theta)
    for rows in _blocks(len(d), 32):
        points, weights = resolved.rule(theta[rows], d[rows])
        turn, powers = np.exp(1j * plane.g * step * points), weights.astype(complex)
        for transform in transforms:
            transform[rows] = np.einsum("ik->i", powers)
            powers *= turn
    terms = scale * step * np.where(a > 0, 2, 1) * np.exp(-(a**2) / 2 - 1j * a * t) * transforms.prod(axis=1)

    if marginals is not None:
        for rows in _blocks(len(d), 128 + 32 * marginals.more.shape[1]):
            points, weights = marginals.rule(rows, theta[rows], d[rows])
            turn, factor = np.exp(1j * plane.g * step * points), np.zeros(points.shape, complex)
            for others in (terms[:, None] / transforms[:, rows])[::-1]:  # Horner's rule
                factor *= turn
                factor += others[:, None]
            marginals.add(rows, points, weights * factor.real)
    return float(terms.sum().real)


def _blocks(rows: int, width: int) -> Iterator[slice]:
    size = max(1, BLOCK // width)
    return (slice(start, start + size) for start in range(0, rows, size))
