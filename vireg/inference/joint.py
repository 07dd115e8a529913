"""What an analyst asks of a result beyond its moments: intervals, credible sets, and few enough draws to keep."""

from dataclasses import replace

import numpy as np

from vireg.inference.draws import TAILS, compact, dense, intervals, numbers_each, thinned
from vireg.inference.sets import credible_sets
from vireg.methods.method import Method, is_binomial, on_sphere
from vireg.methods.result import SOUND, Draws, Result
from vireg.model.arrays import Array
from vireg.model.problem import Problem

# Draws, and numbers in them all. The first limit puts the error in an interval's end at 0.02 sd; the second is memory.
USED, USED_NUMBERS = 20_000, 2**22
KEPT, KEPT_NUMBERS = 4000, 2**21  # 17 MB
FEWEST = 200


def with_answers(method: Method, problem: Problem, result: Result, rng: np.random.Generator) -> Result:
    """Adds the coefficients `low`, `high` and `set` (from 1; 0 for none), and each set's coverage and purity."""
    if result.status not in SOUND or (draws := result.draws or _exact_draws(method, problem, result, rng)) is None:
        return replace(result, draws=None)
    draws = compact(draws)
    low, high = _intervals(problem, result, _at_most(draws, USED, USED_NUMBERS, rng), rng)
    inclusion = result.coefficients["inclusion"]
    sets = (
        credible_sets(problem.data, draws, inclusion, _prior_inclusion(problem, draws), result.se > 0)
        if inclusion.min() < 1
        else []
    )
    membership = np.zeros(problem.p)
    for number, each in enumerate(sets, 1):
        membership[each.members] = number
    arrays = {f"set_{name}": np.array([getattr(each, name) for each in sets]) for name in ("coverage", "purity")}
    return replace(
        result,
        coefficients=result.coefficients | {"low": low, "high": high, "set": membership},
        arrays=result.arrays | arrays,
        draws=_at_most(draws, KEPT, KEPT_NUMBERS, rng),
    )


def _exact_draws(method: Method, problem: Problem, result: Result, rng: np.random.Generator) -> Draws | None:
    from vireg.methods.exact.draws import exact_draws

    if not (method.role == "exact" or result.se == 0) or on_sphere(problem.setting) or problem.setting.unknowns:
        return None
    count, numbers = (KEPT, KEPT_NUMBERS) if problem.prior.is_normal else (USED, USED_NUMBERS)
    return exact_draws(problem, rng, _count(count, numbers, problem.p))


def _count(most: int, numbers: int, each: float) -> int:
    return int(np.clip(numbers / each, FEWEST, most))


def _at_most(draws: Draws, most: int, numbers: int, rng: np.random.Generator) -> Draws:
    if draws.normal and draws.states.size <= numbers:  # thinning would spoil their exact moments
        return draws
    return thinned(draws, _count(most, numbers, numbers_each(draws)), rng)


def _intervals(problem: Problem, result: Result, draws: Draws, rng: np.random.Generator) -> Array:
    from scipy.special import ndtri

    if draws.normal:
        return result.coefficients["mean"] + ndtri(TAILS)[:, None] * result.coefficients["sd"]
    at_nodes = result.draws is not None and len(problem.prior.curves) > len(problem.prior.tails)
    keys = problem.setting.unknowns.keys if problem.setting.unknowns else []
    if at_nodes and not any(np.ptp(draws.unknowns[key]) for key in keys):
        fitted = {key: draws.unknowns[key][0] for key in keys}
        draws = _refined(problem.at(fitted) if fitted else problem, draws, rng)
    return intervals(draws)


def _refined(problem: Problem, draws: Draws, rng: np.random.Generator) -> Draws:
    """Samplers hold a curve at nodes about one sd apart. These draws lie on finer ones, but are not joint."""
    from vireg.methods.sampling.posterior import redraw

    if is_binomial(problem.setting):  # the sites stand in for the likelihood over so short a way
        from vireg.methods.logistic.fits import fits

        problem = fits(problem)[0].linear
    theta = problem.h - (problem.coupling @ dense(draws.states).T.astype(float)).T
    return replace(draws, states=redraw(problem, theta, rng))


def _prior_inclusion(problem: Problem, draws: Draws) -> Array:
    """Where it is unknown, its posterior mean: a set must stand out from the background that the data show."""
    if problem.setting.unknowns:
        problem = problem.at({key: float(draws.weights @ values) for key, values in draws.unknowns.items()})
    inclusion = 1 - problem.prior.spike
    gain = inclusion * np.exp(problem.shifts)
    return gain / (1 - inclusion + gain)
