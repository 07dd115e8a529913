"""What `ais` and `sis` share once a pilot has fixed the path: run chains until the errors are met, and judge them."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from vireg.methods.diagnostics import certified
from vireg.methods.nmf import mean_field
from vireg.methods.posterior import Posterior, summarise
from vireg.methods.result import Result
from vireg.methods.sampler import WIDTH, Sampler, draw_tilted
from vireg.methods.weights import Estimate, estimate, spread
from vireg.model.arrays import Array
from vireg.model.problem import Problem

GROUPS = 32  # the fewest that give a standard error
FEWEST_CHAINS, MOST_CHAINS = GROUPS * WIDTH, 2**24
KEPT_NUMBERS = 2**24  # in the final states that are held for summaries


@dataclass(frozen=True)
class Plan:
    times: Array
    pilot: Array  # its log weights, a row a group
    resample_every: int = 0
    fewest: float = 0  # chains, however small the error looks


@dataclass(frozen=True)
class Sample:
    estimate: Estimate
    target: float
    posterior: Posterior | None


def sample(sampler: Sampler, plan: Plan, se: float | None, patience: float = math.inf) -> Sample:
    """Add groups until the target is met, or the budget ends, or the weights spread beyond `patience`."""
    problem, sweeps = sampler.problem, len(plan.times) - 1
    pilot = estimate(plan.pilot)
    target = se or max(0.01, 0.005 * (pilot.value - mean_field(problem).value))
    variance = math.expm1(spread(plan.pilot))

    def affordable() -> float:
        return min(sampler.budget / sweeps, MOST_CHAINS - log_w.size)

    log_w = np.empty((0, 0))
    wanted = min(max(variance / target**2 / 2, plan.fewest), affordable())
    size = 2 ** int(math.log2(max(wanted / GROUPS, WIDTH)))
    groups = max(int(wanted / size), GROUPS)
    tolerance = math.sqrt(variance / (groups * size)) / 16
    keep = int(np.clip(KEPT_NUMBERS / (4 * problem.p * groups), 1, min(size, 256)))
    log_w, states = np.empty((0, size)), np.empty((0, keep, problem.p), np.float32)
    while True:
        draws = sampler.run(plan.times, groups, size, tolerance, plan.resample_every, keep * _room(states))
        log_w = np.vstack([log_w, draws.log_w])
        states = np.concatenate([states, draws.states]) if draws.states.size else states
        found, posterior = estimate(log_w, plan.resample_every > 0), None
        growth = max((found.se / target) ** 2, 2.0 if found.doubt else 0.0)
        last = affordable() < size or found.spread > patience
        if not found.doubt and (growth <= 1 or last):
            posterior = summarise(problem, log_w[: len(states)], states, sampler.rng)
            growth = max(growth, posterior.shortfall * _room(states))
        if growth <= 1 or last:
            floor = math.hypot(sampler.precision(tolerance, sweeps)[2], _unseen(problem) / log_w.size)
            return Sample(
                Estimate(found.value, math.hypot(found.se, floor), found.spread, found.doubt), target, posterior
            )
        groups = int(min(len(log_w) * (min(1.3 * growth, 8) - 1), affordable() / size))


def _room(states: Array) -> bool:
    return states.size < KEPT_NUMBERS


def _unseen(problem: Problem) -> float:
    """The relative change in a weight that a rare state might bring, for one chain in all to have missed."""
    return 0.0


def contradiction(sampler: Sampler, found: Estimate, slack: float, weigh: Callable[[Array], float]) -> str:
    """Evidence from outside the chains that they missed part of the posterior; empty if there is none.

    `weigh` gives the log weight that a chain would carry if it ended among the given states. Where that is far above
    the weights seen, chains go there too rarely to have been counted.
    """
    problem, optimum = sampler.problem, mean_field(sampler.problem)
    if optimum.value > found.value + 4 * found.se + 1e-9 * abs(found.value):
        return f"the estimate lies {optimum.value - found.value:.3g} under mean field's lower bound"
    matters = optimum.value - found.value > math.log(found.se + 1e-300) or optimum.informed
    if matters and not problem.shared(certified):
        states = draw_tilted(sampler.prior, np.tile(optimum.theta, (WIDTH, 1)), problem.d, sampler.rng)
        if weigh(states) > found.value + slack:
            return "the chains miss the mode that mean field found"
    return ""


def to_result(outcome: Sample, doubt: str, remedy: str, budget: int, columns: dict[str, float]) -> Result:
    found = outcome.estimate
    if doubt or outcome.posterior is None:
        return Result("unreliable", found.value, found.se, f"{doubt}; {remedy}", columns)
    statistics, coefficients = outcome.posterior.statistics, outcome.posterior.coefficients
    if found.se <= outcome.target:
        return Result("ok", found.value, found.se, "", columns, statistics, coefficients)
    needed = 1.3 * budget * (found.se / outcome.target) ** 2
    note = (
        f"the budget ended at a standard error of {found.se:.2g}; {outcome.target:.2g} needs a budget of {needed:.1e}"
    )
    return Result("imprecise", found.value, found.se, note, columns, statistics, coefficients)
