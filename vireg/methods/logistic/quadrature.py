"""The exact log evidence of the logistic model, for very few coefficients.

Each coefficient lies in one of the prior's atoms or pieces. For each such assignment the integral over the continuous
coefficients and α is a product rule, in which each coordinate is m + s·sinh(x), with m and s its mean and sd given
those before it. That reaches far into the tails, and so bears a separation. The rule is refined until it settles.
"""

import itertools
import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from vireg.methods.logistic.averages import FOLDS, Weighted, summary
from vireg.methods.logistic.fits import rows_of, without_effects
from vireg.methods.logistic.states import States
from vireg.methods.resampling import systematic
from vireg.methods.result import Result, skipped
from vireg.methods.summaries import summarise
from vireg.model.arrays import Array
from vireg.model.densities import Density
from vireg.model.outcomes import Outcomes, logistic
from vireg.model.priors import Prior
from vireg.model.problem import Problem

MOST_DIMENSIONS, MOST_ASSIGNMENTS = 4, 256
MOST_WORK, MOST_POINTS = 1e9, 4e6  # terms of the likelihood in all, at about 5 ns each; and points in one rule
FIRST_NODES, GROWTH = 12, 1.35  # along each axis
AIM, ACCEPTED = 1e-6, 1e-4  # of the change in the log evidence at the last refinement, which far exceeds the error
STRETCH, REACH = 1.5, 24.0  # in sds: where sinh starts to spread the nodes, and where an exponential tail is spent
DRAWS = 20_000


def exact(problem: Problem, rng: np.random.Generator) -> Result:
    prior, rows = problem.prior, rows_of(problem)
    if prior.curves:
        return skipped("no_exact_route", "there is no exact value for this prior under the logistic likelihood")
    parts, flat = len(prior.values) + len(prior.pieces), rows.z.shape[1]
    if flat + (problem.p if prior.pieces else 0) > MOST_DIMENSIONS or problem.p * math.log(parts) > math.log(
        MOST_ASSIGNMENTS
    ):
        limits = f"{MOST_DIMENSIONS} continuous coefficients, with the intercept, and {MOST_ASSIGNMENTS} supports"
        return skipped("too_large", f"quadrature of the logistic likelihood takes at most {limits}")
    cells = [_Cell.of(problem, choice) for choice in itertools.product(range(parts), repeat=problem.p)]
    if (rules := _refined(cells)) is None:
        return skipped("too_large", "the quadrature did not settle within its limit of work")
    value = float(np.logaddexp.reduce([rule.value for rule in rules]))
    shares = np.exp([rule.value - value for rule in rules])
    mean = shares @ [rule.mean[: problem.p] for rule in rules]
    variance = shares @ [
        rule.covariance.diagonal()[: problem.p] + (rule.mean[: problem.p] - mean) ** 2 for rule in rules
    ]
    zero = shares @ [~rule.cell.free[: problem.p] & (rule.mean[: problem.p] == 0) for rule in rules]
    statistics, coefficients = summarise(mean, variance, zero, problem.truth, {})
    weighted = _draws(rules, shares, problem.p, rng)
    sampled = summary(problem, weighted)[0]  # for what moments do not settle
    statistics |= {name: own for name, own in sampled.items() if name.removesuffix("_se") not in statistics}
    return Result("ok", value, statistics=statistics, coefficients=coefficients, draws=weighted.draws())


@dataclass(frozen=True)
class _Cell:
    """One assignment. Its arrays run over β and then α, whose density is exp(height + slope·b − curvature·b²/2)."""

    rows: Outcomes
    free: Array
    height: float
    low: Array
    high: Array
    slope: Array
    curvature: Array
    centre: Array  # the atoms' values, and a guess at the means of the rest
    covariance: Array  # a guess, among the free ones

    @classmethod
    def of(cls, problem: Problem, choice: tuple[int, ...]) -> "_Cell":
        prior, rows = problem.prior, rows_of(problem)
        atoms = [Density(value, value, height) for value, height in zip(prior.values, prior.log_weights, strict=True)]
        own = [(*atoms, *prior.pieces)[k] for k in choice]
        spike = np.array([atom.low == 0 for atom in atoms] + [False] * len(prior.pieces))
        height = (
            sum(part.log_height for part in own) + problem.setting.reweighting(spike)[range(problem.p), choice].sum()
        )
        parts = own + [Density(-math.inf, math.inf)] * rows.z.shape[1]
        low, high, slope, curvature = np.array([(x.low, x.high, x.slope, x.curvature) for x in parts]).T
        return cls(rows, low < high, height, low, high, slope, curvature, *_laplace(problem, own, low < high))

    def placed(self, u: Array, nodes: int) -> tuple[Array, Array]:
        """The points for these rows of numbers in [0, nodes], and the log of the integrand times a cell's volume."""
        points, log_w = np.tile(self.centre, (len(u), 1)), np.full(len(u), self.height)
        root, z = np.linalg.cholesky(self.covariance), np.zeros(u.shape)
        for k, j in enumerate(np.flatnonzero(self.free)):
            mean, sd = self.centre[j] + z @ root[k], root[k, k]
            ends = [
                np.arcsinh(((end - mean) / sd).clip(-REACH, REACH) / STRETCH) for end in (self.low[j], self.high[j])
            ]
            share, width = _spacing(u[:, k] / nodes, math.isfinite(self.low[j]) or math.isfinite(self.high[j]))
            x = ends[0] + (ends[1] - ends[0]) * share
            z[:, k] = STRETCH * np.sinh(x)
            b = points[:, j] = mean + sd * z[:, k]
            log_w += np.log(sd * STRETCH * np.cosh(x) * (ends[1] - ends[0]) * width / nodes + 1e-300)
            log_w += b * (self.slope[j] - self.curvature[j] * b / 2)
        states = States(*np.hsplit(points, [self.rows.x.shape[1]]))
        return points, log_w + states.each(self.rows, self.rows.log_likelihood)


def _spacing(u: Array, bounded: bool) -> tuple[Array, Any]:
    """A map of [0, 1] onto itself, and its slope. The midpoint rule needs an integrand that fades at both ends."""
    if not bounded:
        return u, 1.0
    angle = 2 * np.pi * u
    return u - (8 * np.sin(angle) - np.sin(2 * angle)) / (12 * np.pi), 8 / 3 * np.sin(angle / 2) ** 4


def _laplace(problem: Problem, parts: list[Density], free: Array) -> tuple[Array, Array]:
    """The mode and the inverse curvature there, with a normal in place of each piece."""
    rows, model = rows_of(problem), without_effects(problem.data)
    laws = [Prior(pieces=(part,)) if part.low < part.high else Prior((part.low,), (0.0,)) for part in parts]
    means, matrix = np.array([law.mean for law in laws]), np.hstack([rows.x, rows.z])
    point = centre = np.append(means, model.alpha(means, np.zeros(model.flat)))
    precision = np.append([law.precision for law in laws], np.zeros(model.flat))

    def height(at: Array) -> float:
        return float(rows.log_likelihood(matrix @ at) - precision @ (at - centre) ** 2 / 2)

    for _ in range(100):
        chance, step = logistic(matrix @ point), np.zeros(len(point))
        weights = chance * (1 - chance) + 1e-9
        covariance = np.linalg.inv(((matrix.T * weights) @ matrix + np.diag(precision))[np.ix_(free, free)])
        gradient = (rows.y - chance) @ matrix - precision * (point - centre)
        step[free] = covariance @ gradient[free]
        if step @ gradient < 1e-3:
            break
        point = next((new for k in range(40) if height(new := point + step / 2**k) > height(point)), point)
    return point.clip(
        [x.low for x in parts] + [-np.inf] * model.flat, [x.high for x in parts] + [np.inf] * model.flat
    ), covariance


@dataclass(frozen=True)
class _Rule:
    cell: _Cell
    nodes: int
    weights: Array  # of its points, summing to 1
    value: float
    mean: Array
    covariance: Array
    change: float  # of its value from that of the rule before

    @classmethod
    def of(cls, cell: _Cell, nodes: int, before: float = -math.inf) -> "_Rule":
        shape = (nodes,) * int(cell.free.sum())
        points, log_w = cell.placed(np.indices(shape).reshape(len(shape), math.prod(shape)).T + 0.5, nodes)
        weights = np.exp(log_w - log_w.max())
        value, weights = float(log_w.max() + np.log(weights.sum())), weights / weights.sum()
        mean = np.where(cell.free, weights @ points, cell.centre)
        covariance = ((points - mean).T * weights) @ (points - mean)
        return cls(cell, nodes, weights, value, mean, covariance, min(abs(value - before), 1.0) if shape else 0.0)

    @property
    def next_points(self) -> float:
        return math.ceil(GROWTH * self.nodes) ** self.cell.free.sum()

    def finer(self) -> "_Rule":
        """While it is rough it is also centred anew. A little of the old spread keeps it from closing on one point."""
        cell = self.cell
        if self.change > 1e-3:
            covariance = self.covariance[np.ix_(cell.free, cell.free)] + cell.covariance / 20
            cell = replace(cell, centre=self.mean, covariance=covariance)
        finer = _Rule.of(cell, math.ceil(GROWTH * self.nodes), self.value)
        # Two rules may agree by chance, so a change counts as no less than a hundredth of the one before.
        return replace(finer, change=max(finer.change, self.change / 100))


def _refined(cells: list[_Cell]) -> list[_Rule] | None:
    """Refine the rule with the largest error, until all are small enough or the work is spent."""
    n = len(cells[0].rows.y) + 20  # a point's own work counts as so many rows
    if sum(n * (GROWTH**2 * FIRST_NODES) ** cell.free.sum() for cell in cells) > MOST_WORK:
        return None
    rules, work = [_Rule.of(cell, FIRST_NODES) for cell in cells], 0.0
    while True:
        values = np.array([rule.value for rule in rules])
        errors = np.exp(values - np.logaddexp.reduce(values)) * [rule.change for rule in rules]
        worst = rules[place := int(errors.argmax())]
        work += n * worst.next_points
        if errors.sum() <= AIM or work > MOST_WORK or worst.next_points > MOST_POINTS:
            return rules if errors.sum() <= ACCEPTED else None
        if errors.sum() <= ACCEPTED and work > MOST_WORK / 10:
            return rules
        rules[place] = worst.finer()


def _draws(rules: list[_Rule], shares: Array, p: int, rng: np.random.Generator) -> Weighted:
    """A point anywhere in the cell of a node, weighted by its integrand over the node's."""
    counts, points, log_w = np.bincount(systematic(shares, DRAWS, rng), minlength=len(rules)), [], []
    for rule, count in zip(rules, counts, strict=True):
        if count:
            chosen, dimensions = systematic(rule.weights, count, rng), int(rule.cell.free.sum())
            corners = chosen[:, None] // rule.nodes ** np.arange(dimensions)[::-1] % rule.nodes
            own, heights = rule.cell.placed(corners + rng.random(corners.shape), rule.nodes)
            points.append(own)
            log_w.append(heights - rule.value - np.log(rule.weights[chosen]))
    return Weighted(States(*np.hsplit(np.vstack(points), [p])), np.concatenate(log_w), rng.integers(FOLDS, size=DRAWS))
