"""The logistic `prior: sparse` by one set of sites, which serves all values of the hyperparameters at once.

The sites make a linear problem with σ² known. With so many rows of pure noise added that they fix σ², it is one for the
linear `prior: sparse`, whose draws are then reweighted to the likelihood. Weights cannot show what the sites leave out.
So the whole method, with all its checks, also runs at a typical point and under a rare and wide slab, and the sites
must cover what it finds there.
"""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from vireg.inference.draws import dense
from vireg.methods.logistic.averages import Weighted, summary
from vireg.methods.logistic.chains import Chains
from vireg.methods.logistic.fits import Fit, fits
from vireg.methods.logistic.parts import Mixture, Part, log_total, relative_error
from vireg.methods.logistic.planning import CAP, LINEAR_SHARE, NUMBERS, WIDEST, WORTH_REFITTING
from vireg.methods.logistic.reweighting import SEARCHED
from vireg.methods.logistic.sites import Sites, matching
from vireg.methods.logistic.states import States
from vireg.methods.result import SOUND, Note, Result
from vireg.methods.sampling.weights import HEAVY_TAIL, spread, tail_shape
from vireg.model.outcomes import flat_key
from vireg.model.problem import Problem
from vireg.model.sparse import EXPLAINED, INCLUSION, Sparse, log_likelihood
from vireg.model.unknowns import Values

ROWS = 10**9  # the error in log Z is then χ⁴/4 over this
STATES = 8192
STRETCH, MOST_STRETCH = 2.5, 1.5  # of the signal: in posterior standard deviations, and at most as a factor
BY_ONE_FIT = Note("route_reweighting", "by reweighting from one Gaussian fit to the likelihood", "info")

Solver = Callable[[Problem, float], Result]  # of a linear problem under `prior: sparse`, to a standard error


def at_once(
    problem: Problem,
    guess: Values,
    linear: Solver,
    fixed: Callable[[Values], Result],
    se: float,
    rng: np.random.Generator,
) -> Result | None:
    """None if one set of sites does not serve. `fixed` gives the method's result at some hyperparameters."""
    if (found := _sampled(problem, guess, linear, LINEAR_SHARE * se, rng)) is None:
        return None
    part, sample = found
    statistics, coefficients = summary(problem, sample, [part.result])
    for key in INCLUSION, EXPLAINED:
        values = sample.unknowns[key]
        statistics[key] = part.result.statistics[key] + float(sample.weights @ values - values.mean())
        change = np.bincount(sample.folds, (sample.weights - 1 / len(values)) * (values - values.mean()))
        statistics[f"{key}_se"] = math.hypot(part.result.statistics[f"{key}_se"], np.linalg.norm(change))
    points = {key: statistics[key] for key in guess}, {INCLUSION: 1 / (problem.p + 1), EXPLAINED: 0.8}
    missed = sum(_missed(part, sample, fixed(point)) for point in points)
    if not (error := part.se + relative_error(sample) + missed) <= se or missed > se / 6:
        return None
    notes = [BY_ONE_FIT, SEARCHED]
    return Result("ok", log_total([sample]), error, notes, {}, statistics, coefficients, draws=sample.draws())


def _sampled(
    problem: Problem, guess: Values, linear: Solver, se: float, rng: np.random.Generator
) -> tuple[Part, Weighted] | None:
    """Under the sites that suit the guess or, unless their weights are very even, under flatter ones."""
    fit = fits(problem.at(guess))[0]
    for widest, heaviest in (WORTH_REFITTING, HEAVY_TAIL / 2), (WIDEST, HEAVY_TAIL):
        if (part := _solved(problem, fit, linear, se, rng)) is None:
            break
        sample = part.sample(min(STATES, NUMBERS // problem.p), 0, rng)
        if spread(sample.log_w) < widest and tail_shape(sample.log_w) < heaviest:
            return part, sample
        fit = Fit.of(problem.at(guess), _flatter(fit, sample), fit.optimum.mean)
    return None


def _flatter(fit: Fit, sample: Weighted) -> Sites:
    """Sites for a signal near the top of its posterior. Those for the middle give the strongest draws huge weights."""
    eta = sample.states.eta(fit.model.rows)
    centre, sizes = eta.mean(), eta.std(1)
    stretch = min(1 + STRETCH * sizes.std() / sizes.mean(), MOST_STRETCH)
    return matching(fit.model.rows.y, centre + stretch * (eta.mean(0) - centre), stretch**2 * eta.var(0))


def _solved(problem: Problem, fit: Fit, linear: Solver, se: float, rng: np.random.Generator) -> Part | None:
    noise = problem.at({INCLUSION: 1.0, EXPLAINED: 0.5}).prior.variance * problem.p  # the σ² that gives the same slabs
    data = replace(fit.model.with_noise(noise), yty=noise * ROWS, n=ROWS)
    setting = replace(fit.linear.setting, sigma2=noise, n=ROWS, unknowns=Sparse.of(problem.p))
    result = linear(Problem(setting, data), se)
    if result.status not in SOUND or result.draws is None:
        return None
    log_z = fit.linear.scales.log_z(result.value - log_likelihood(ROWS, data.yty, 0.0))
    draws = replace(result.draws, unknowns={key: result.draws.unknowns[key] for key in (INCLUSION, EXPLAINED)})
    return Part(fit, Chains(fit, rng, 1), replace(result, value=float(log_z)), draws)


def _missed(part: Part, sample: Weighted, there: Result) -> float:
    """The share of the evidence that may lie near this point, in states that would weigh more than the cap."""
    total = log_total([sample])
    near = math.exp(min(there.value - total, 0.0)) if math.isfinite(there.value) else 1.0
    if there.status not in SOUND or there.draws is None:
        return near
    alpha = np.array([there.draws.unknowns[flat_key(index)] for index in range(part.fit.model.flat)])
    states = States(dense(there.draws.states), alpha.reshape(-1, len(there.draws.weights)).T)
    return near * float(there.draws.weights @ Mixture([part]).over(total + CAP, states, 0))
