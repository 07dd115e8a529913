"""A coefficient whose column is empty keeps its prior. Under heavy tails its variance lies beyond any quadrature."""

from dataclasses import replace

import numpy as np

from vireg.methods.result import Result
from vireg.model.priors import Prior
from vireg.model.problem import Problem


def with_whole_tails(problem: Problem, result: Result) -> Result:
    """The result with those variances in closed form, which may be infinite."""
    prior, coefficients = problem.prior, result.coefficients
    if not (isinstance(prior, Prior) and prior.tails and {"sd", "inclusion"} <= coefficients.keys()):
        return result
    if not (empty := problem.data.diagonal == 0).any():
        return result
    square = coefficients["inclusion"] / (1 - prior.spike) * (prior.true_variance + prior.mean**2)
    variance = np.where(empty, square - coefficients["mean"] ** 2, coefficients["sd"] ** 2)
    statistics = dict(result.statistics)
    if "distance" in statistics:
        statistics["distance"] += float(np.mean(variance - coefficients["sd"] ** 2))
    return replace(result, statistics=statistics, coefficients=coefficients | {"sd": np.sqrt(variance)})
