"""What `ais` and `sis` share once a pilot has fixed the path: run chains until the errors are met, and judge them."""

import itertools
import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from vireg.methods.approximate.diagnostics import certified
from vireg.methods.approximate.nmf import mean_field
from vireg.methods.result import Note, Result
from vireg.methods.sampling.posterior import Posterior, summarise
from vireg.methods.sampling.sampler import WIDTH, Sampler, draw_tilted
from vireg.methods.sampling.weights import HEAVY_TAIL, LARGEST_ERROR, Estimate, estimate, log_mean
from vireg.model.arrays import Array
from vireg.model.problem import Problem

GROUPS = 32  # the fewest that give a standard error
FEWEST_CHAINS, MOST_CHAINS = GROUPS * WIDTH, 2**24
SATURATED = 0.4  # a relative error so near its ceiling of 1 that the true one may be far larger
KEPT_STATES, KEPT_NUMBERS = 2**16, 2**24  # the most that are held for summaries


@dataclass(frozen=True)
class Plan:
    times: Array
    pilot: Array  # its log weights, a row a group
    resample_every: int = 0
    fewest: float = 0  # chains, however small the error looks

    def ceiling(self, found: Estimate) -> float:
        """The log weight above which chains are too rare for this run to have counted them."""
        return found.value + (5 + (float(self.pilot.var()) if self.resample_every else found.spread))


@dataclass(frozen=True)
class Sample:
    estimate: Estimate
    target: float
    posterior: Posterior | None  # None if the estimate is in doubt or was given up


def sample(sampler: Sampler, plan: Plan, se: float | None, may_give_up: bool = False) -> Sample:
    """Add groups until the errors are met or the budget ends. Give up early if a longer schedule would do better."""
    problem, sweeps, resampled = sampler.problem, len(plan.times) - 1, plan.resample_every > 0
    pilot = estimate(plan.pilot)
    target = se or default_target(problem, pilot.value)
    aim, variance = min(target, 0.8 * LARGEST_ERROR), math.expm1(pilot.spread)
    most = min(sampler.budget / sweeps, MOST_CHAINS)
    first = most / 32 if resampled else most  # such a pilot cannot tell whether the budget is worth spending
    groups, size = _layout(problem.p, sweeps, max(variance / aim**2 / 2, plan.fewest), first)
    tolerance = math.sqrt(variance / (groups * size)) / 16
    room = min(KEPT_STATES, KEPT_NUMBERS // problem.p)
    keep = int(np.clip(room / (2 * groups), 1, size))
    draws = sampler.run(plan.times, groups, size, tolerance, plan.resample_every, keep)
    for attempt in itertools.count():
        found, posterior, spent = estimate(draws.log_w, resampled), None, min(draws.log_w.size / most, 1)
        worse_than_planned = found.tail > 0.9 * HEAVY_TAIL or found.spread > 1.5 * pilot.spread + 0.5
        hopeless = found.se * math.sqrt(spent) > LARGEST_ERROR or (resampled and found.se > SATURATED)
        if hopeless or (may_give_up and attempt < 2 and spent < 0.5 and worse_than_planned):
            break
        growth = max((found.se / aim) ** 2, 3.0 if found.doubt and attempt == 0 else 0.0)
        left = (most - draws.log_w.size) / size
        if not found.doubt and (growth <= 1 or left < 1):
            by_group = log_mean(draws.log_w[: len(draws.states)], axis=1)
            posterior = summarise(problem, by_group, draws.states, sampler.rng)
            growth = max(growth, min(posterior.shortfall, room / draws.log_w.size))
        if growth <= 1 or left < 1:
            break
        groups = int(min(len(draws.log_w) * (min(1.3 * growth, 8) - 1), left))
        kept = keep if draws.states[..., 0].size < room else 0
        draws = draws.joined(sampler.run(plan.times, groups, size, tolerance, plan.resample_every, kept))
    floor = _least_error(problem, draws.log_w.size) + sampler.precision(tolerance, sweeps)[2]
    return Sample(replace(found, se=math.hypot(found.se, floor)), target, posterior)


def default_target(problem: Problem, log_z: float) -> float:
    return max(0.01, 0.005 * (log_z - mean_field(problem).value))


def _layout(p: int, sweeps: int, wanted: float, most: float) -> tuple[int, int]:
    """Groups, and chains a group. Large groups make the lattice fine; few coordinates make a group's mean skewed."""
    groups = max(min(4096 / p, 512, 1e6 / (p * sweeps), most / WIDTH), GROUPS)
    size = 2 ** int(math.log2(max(min(wanted, most) / groups, WIDTH)))
    return int(max(min(wanted, most) / size, groups)), size


def _least_error(problem: Problem, chains: int) -> float:
    """What the scatter cannot show: a jump between parts of the prior that no chain made, and a curve's quadrature."""
    error = 1e-9 * problem.p * bool(problem.prior.curves)
    if problem.prior.curvature is None or problem.prior.curves:
        largest = problem.prior.largest_variance(problem.d)
        effect = min(2 * float(np.max(largest * problem.coupling.powers(2, largest))), 1.0)  # of a jump, on log w
        error += 1.5 * effect**2 / chains
    return error


def contradiction(sampler: Sampler, plan: Plan, found: Estimate, weigh: Callable[[Array], float]) -> str:
    """Evidence from outside the chains that they missed part of the posterior; empty if there is none.

    `weigh` gives the log weight that a chain would carry if it ended among the given states. Where that is far above
    the weights seen, chains go there too rarely to have been counted.
    """
    problem = sampler.problem
    best = mean_field(problem)
    if best.value > found.value + 4 * found.se + 1e-13 * abs(found.value):
        return f"the estimate lies {best.value - found.value:.3g} under mean field's lower bound"
    for optimum in () if certified(problem) else (best, *best.rivals):
        if optimum.value - found.value > math.log(found.se) or (optimum is best and best.informed):
            states = draw_tilted(sampler.prior, np.tile(optimum.theta, (WIDTH, 1)), problem.d, sampler.rng)
            if weigh(states) > plan.ceiling(found):
                return "the chains miss a mode that mean field found"
    return ""


def to_result(outcome: Sample, doubt: str, remedy: str, budget: int, columns: dict[str, float]) -> Result:
    found = outcome.estimate
    if doubt or outcome.posterior is None:
        doubt = doubt or "the weights are too uneven"
        return Result("unreliable", found.value, found.se, [Note("in_doubt", f"{doubt}; {remedy}", "error")], columns)
    statistics, coefficients = outcome.posterior.statistics, outcome.posterior.coefficients
    if found.se <= outcome.target:
        return Result("ok", found.value, found.se, (), columns, statistics, coefficients)
    needed = 1.3 * budget * (found.se / outcome.target) ** 2
    note = f"the budget ended at a standard error of {found.se:.2g}; {outcome.target:.2g} needs about {needed:.0e}"
    return Result("imprecise", found.value, found.se, [Note("budget", note)], columns, statistics, coefficients)
