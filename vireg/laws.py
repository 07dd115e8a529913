"""From Python: the joint law that a method gives the coefficients, as draws or as a covariance."""

from typing import Any

import numpy as np

from vireg.api import solve
from vireg.errors import InputError
from vireg.inference.draws import dense, resampled
from vireg.methods.exact.draws import exact_draws, product_draws
from vireg.methods.result import SOUND, Draws, Result
from vireg.model.arrays import Array
from vireg.model.problem import Problem
from vireg.study.memory import require_memory
from vireg.study.syntax import fields

FOR_COVARIANCE = 20_000  # exact draws, which give each correlation to about 0.007


def draws(problem: Problem, method: str, count: int = 1000, *, seed: int = 0, **options: Any) -> Array:
    """count × p, equally weighted. A sampler's draws repeat once `count` nears its effective sample size."""
    count = fields.whole(count)
    require_memory(24 * count * problem.p, f"{count:,} draws")
    result, rng = _sound(problem, method, seed, options), np.random.default_rng([seed, 1])
    if result.tilts is not None and not problem.setting.unknowns:
        theta, d = result.tilts
        return product_draws(problem, theta, d, rng, count)
    return dense(resampled(_joint(problem, method, result, rng, count), count, rng).states).astype(float)


def covariance(problem: Problem, method: str, *, seed: int = 0, **options: Any) -> Array:
    """p × p. The diagonal is the method's `sd` squared; the correlations are those of its draws."""
    require_memory(24 * problem.p * max(problem.p, FOR_COVARIANCE), "the covariance")
    result, rng = _sound(problem, method, seed, options), np.random.default_rng([seed, 1])
    if "covariance" in result.arrays:
        return result.arrays["covariance"]
    if result.tilts is not None:
        return np.diag(result.coefficients["sd"] ** 2)
    joint = _joint(problem, method, result, rng, FOR_COVARIANCE)
    matrix = np.atleast_2d(np.cov(dense(joint.states), rowvar=False, aweights=joint.weights, ddof=0))
    spread = np.sqrt(matrix.diagonal())
    sd = result.coefficients.get("sd", spread)
    stretch = np.divide(sd, spread, out=np.zeros(problem.p), where=spread > 1e-9 * sd)
    matrix *= np.outer(stretch, stretch)
    np.fill_diagonal(matrix, sd**2)
    return matrix


def _sound(problem: Problem, method: str, seed: int, options: dict[str, Any]) -> Result:
    result = solve(problem, method, seed=seed, **options)
    if result.status not in SOUND:
        raise InputError(f"{method} is {result.status} on this problem: {result.note}.", "method")
    return result


def _joint(problem: Problem, method: str, result: Result, rng: np.random.Generator, count: int) -> Draws:
    joint = result.draws
    if joint is None and (method == "exact" or result.se == 0) and not problem.setting.unknowns:
        joint = exact_draws(problem, rng, count)
    if joint is None:
        raise InputError(f"{method} gives no joint law on this problem. A sampler such as `ais` does.", "method")
    return joint
