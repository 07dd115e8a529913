"""Posterior summaries from a sampler's final states, averaged through each coordinate's conditional law.

Standard errors come from a jackknife over folds of whole groups, which are independent.
"""

from dataclasses import dataclass, replace

import numpy as np

from vireg.methods import summaries
from vireg.methods.approximate.diagnostics import certified
from vireg.methods.approximate.nmf import mean_field
from vireg.methods.ascent import objective
from vireg.methods.result import Draws
from vireg.methods.sampling.tilted import draw_tilted
from vireg.methods.summaries import integrands
from vireg.model.arrays import Array
from vireg.model.priors import Unresolved
from vireg.model.problem import Problem

FOLDS = 16
# `summary_se` is the standard error to reach of an inclusion probability, and of `distance` and `mse` as a share of
# `distance`. That of a mean, in posterior standard deviations, may be so many times as large:
MEAN_ERROR = 5.0
MOST_DRAWS = 4096  # that a result holds


@dataclass(frozen=True)
class Posterior:
    statistics: dict[str, float]
    coefficients: dict[str, Array]
    shortfall: float  # the factor by which the states fall short of the errors above
    draws: Draws | None = None


def summarise(
    problem: Problem, by_group: Array, states: Array, rng: np.random.Generator, summary_se: float = 0.01
) -> Posterior:
    """Use as many of each group's states as the errors above need. `by_group` has their log weights."""
    weights = np.exp(by_group - by_group.max()) + 1e-100
    # Conditional laws smooth the moments within a mode. Other averages, and the shares of rare modes, need more states.
    smooth = problem.truth is None and not problem.setting.statistics and certified(problem)
    used = max(min(128 if smooth else 512, 2**21 // problem.p) // len(states), 1)
    while True:
        posterior = _summarise(problem, weights, states[:, :used], rng, summary_se)
        if posterior.shortfall <= 1 or used >= states.shape[1]:
            return replace(posterior, draws=_draws(weights, states))
        used = int(used * max(2, 1.3 * posterior.shortfall))


def _draws(weights: Array, states: Array) -> Draws:
    groups, p = len(states), states.shape[2]
    count = min(max(MOST_DRAWS // groups, 1), states.shape[1])
    weights = np.repeat(weights / (count * weights.sum()), count)
    return Draws(states[:, :count].reshape(-1, p), weights, np.repeat(np.arange(groups), count))


def _summarise(
    problem: Problem, weights: Array, states: Array, rng: np.random.Generator, summary_se: float
) -> Posterior:
    weights = weights / weights.sum()
    folds = [_sums(problem, weights[k::FOLDS], states[k::FOLDS], rng) for k in range(FOLDS)]
    sums = {name: sum((fold[name] for fold in folds[1:]), folds[0][name]) for name in folds[0]}
    statistics, coefficients = _from_averages(problem, sums)
    squares = dict.fromkeys([*statistics, " mean", " inclusion"], 0.0)
    rests = []
    for k in range(FOLDS):
        fold = folds.pop(0)  # at large p they are most of the memory
        rest = max(1 - weights[k::FOLDS].sum(), 1e-12)
        averages = {name: (sums[name] - fold[name]) / rest for name in sums}
        rests.append((averages[" zero"], {name: averages[name] for name in summaries.CDF if name in sums}))
        others, theirs = _from_averages(problem, averages)
        for name in statistics:
            squares[name] += (others[name] - statistics[name]) ** 2
        for name in "mean", "inclusion":
            squares[" " + name] += (theirs[name] - coefficients[name]) ** 2
    errors = {name: np.sqrt(square) for name, square in squares.items()}
    # A coefficient that is nearly always 0 has next to no spread, so judge it by what the data could resolve.
    spread = np.maximum(coefficients["sd"], (problem.d + problem.prior.precision) ** -0.5)
    ratios = [np.max(errors[" mean"] / spread) / MEAN_ERROR, np.max(errors[" inclusion"])]
    if problem.truth is not None:
        scale = max(statistics["distance"], float(np.mean(spread**2)))
        ratios.append(max(errors["distance"], errors["mse"]) / scale)
        statistics["mse"] = max(statistics["mse"] - float(np.mean(squares[" mean"])), 0.0)  # the noise's own share
    statistics |= {f"{name}_se": float(errors[name]) for name in statistics}
    statistics |= summaries.step_errors(problem.truth, (sums[" zero"], sums), rests)
    return Posterior(
        statistics,
        coefficients | {"mean_se": errors[" mean"], "inclusion_se": errors[" inclusion"]},
        float(max(ratios) / summary_se) ** 2,
    )


def _from_averages(problem: Problem, averages: dict[str, Array]) -> tuple[dict[str, float], dict[str, Array]]:
    shift, square, zero = (averages[name] for name in (" shift", " square", " zero"))
    others = {name: average for name, average in averages.items() if not name.startswith(" ")}
    return summaries.summarise(mean_field(problem).mean + shift, square - shift**2, zero, problem.truth, others)


def _sums(problem: Problem, weights: Array, states: Array, rng: np.random.Generator) -> dict[str, Array]:
    """Weighted sums over these groups' states. The names of the conditional moments start with a space."""
    weights, states = np.repeat(weights / states.shape[1], states.shape[1]), states.reshape(-1, problem.p)
    optimum, setting = mean_field(problem), problem.setting
    sums: dict[str, Array] = {}
    b0 = np.full(problem.p, np.nan) if problem.truth is None else problem.truth
    height = max(2**20 // problem.p, 1)
    for part in (slice(first, first + height) for first in range(0, len(states), height)):
        theta = problem.h - (problem.coupling @ states[part].T.astype(float)).T
        tilt = problem.tilt(theta, problem.d)
        shift = tilt.mean - optimum.mean
        values = {" shift": shift, " square": shift**2 + tilt.variance, " zero": tilt.zero}
        bound = objective(problem, theta, tilt, problem.h - (problem.coupling @ tilt.mean.T).T)
        values["conditional_gap_per_p"] = (optimum.value - bound) / problem.p
        if problem.truth is not None or setting.statistics:
            values |= integrands(redraw(problem, theta, rng), b0, setting.positions, setting.statistics)
        for name, value in values.items():
            sums[name] = sums.get(name, 0.0) + weights[part] @ value
    return sums


def redraw(problem: Problem, theta: Array, rng: np.random.Generator) -> Array:
    """Each coordinate from its conditional law. A curve's atoms are set close enough to stand for its quantiles."""
    try:
        prior = problem.prior.resolved(16 * np.maximum(problem.d, 16 / problem.prior.variance), theta)
    except Unresolved:
        prior = problem.prior.resolved(problem.d, theta)
    return draw_tilted(prior, theta, problem.d, rng, problem.shifts)
