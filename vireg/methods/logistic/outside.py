"""Someone else's product law of β, judged by the same bound as mean field: with the sites that suit that law best."""

from dataclasses import replace

import numpy as np

from vireg.methods.approximate import outside as linear
from vireg.methods.logistic.fits import rows_of, without_effects
from vireg.methods.logistic.sites import Linearised, bounding
from vireg.methods.result import NO_VALUE, Result
from vireg.model.arrays import Array
from vireg.model.outside import OutsideFit
from vireg.model.problem import Problem

TOLERANCE = 1e-5  # of ξ in a step; the bound's error is of second order in it
MOST_STEPS = 1000


def outside(problem: Problem, file: OutsideFit | None = None) -> Result:
    result = linear.outside(problem, file)  # its summaries do not depend on the likelihood
    if result.status != "ok" or NO_VALUE in result.codes:
        return result
    if (key := (outside, file)) not in problem.data.cache:  # nor do the sites on the prior
        mean, sd = (np.nan_to_num(result.coefficients[name]) for name in ("mean", "sd"))
        problem.data.cache[key] = _suiting(problem, mean, sd**2)
    model = problem.data.cache[key]
    under_sites = model.under(problem)
    return replace(result, value=model.evidence(under_sites, linear.outside(under_sites, file).value))


def _suiting(problem: Problem, mean: Array, variance: Array) -> Linearised:
    rows, model, xi = rows_of(problem), without_effects(problem.data), np.zeros(1)
    for _ in range(MOST_STEPS):
        centre, spread = model.moments(mean, variance)
        before, xi = xi, np.sqrt(centre**2 + spread)
        model = Linearised(rows, bounding(rows.y, xi))
        if np.abs(xi - before).max() < TOLERANCE:
            break
    return model
