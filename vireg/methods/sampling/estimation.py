"""What the samplers share once a pilot has fixed the path: run chains until the errors are met, and give the result."""

import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from vireg import progress
from vireg.compiled.lanes import WIDTH
from vireg.methods.approximate.diagnostics import certified
from vireg.methods.approximate.nmf import mean_field
from vireg.methods.result import Note, Result
from vireg.methods.sampling.job import Job
from vireg.methods.sampling.posterior import Posterior, summarise
from vireg.methods.sampling.sampler import Batch, Sampler
from vireg.methods.sampling.weights import HEAVY_TAIL, LARGEST_ERROR, Estimate, estimate, log_mean
from vireg.methods.search import modes
from vireg.model.arrays import Array
from vireg.model.problem import Problem

GROUPS = 32  # the fewest that give a standard error
FEWEST_CHAINS, MOST_CHAINS = GROUPS * WIDTH, 2**24
SATURATED = 0.4  # a relative error so near its ceiling of 1 that the true one may be far larger
KEPT_STATES, KEPT_NUMBERS = 2**16, 2**24  # the most that are held for summaries
ROUNDING_SHARE = 1 / 5  # of the expected standard error, that rounding may take
ROUNDING = 1e-9  # nats by which two exact values may differ
MARGIN, FASTEST_GROWTH = 1.3, 8  # a run grows by a little more than seems needed, but by no more than this at once
UNEVEN = Note("uneven_weights", "the weights are too uneven", "error")


class Missed(NamedTuple):
    """The share of the posterior that the weights leave out, measured in some other way."""

    share: float = 0.0
    se: float = 0.0  # of log(1 − share)
    restore: Callable[[Array], Array] = lambda states: states  # puts that share of draws from it among the states


@dataclass(frozen=True)
class Plan:
    times: Array
    pilot: Array  # its log weights, a row a group
    caps: Array | None = None  # as in `Chains`, if chains are resampled or their weights capped
    fewest: float = 0  # chains, however small the error looks
    jolt: float = 0  # what one chain in a rare mode could add to the weights, over their mean
    missed: Missed = Missed()  # noqa: RUF009  (it is immutable)

    @property
    def resampled(self) -> bool:
        return self.caps is not None and (len(self.times) > 2 or not np.isnan(self.caps[:-1]).all())


@dataclass(frozen=True)
class Sample:
    estimate: Estimate
    target: float
    posterior: Posterior | None  # None if the estimate is in doubt or was given up


def sample(sampler: Sampler, plan: Plan, may_give_up: bool = False) -> Sample:
    """Add groups until the errors are met or the budget ends. Give up early if a longer schedule would do better."""
    job, sweeps, pilot = sampler.job, len(plan.times) - 1, estimate(plan.pilot, plan.resampled)
    target = job.target(pilot.value)
    aim = min(math.sqrt(max(target**2 - plan.missed.se**2, target**2 / 4)), 0.8 * LARGEST_ERROR)
    variance, most = (
        math.expm1(estimate(plan.pilot).spread),
        float(np.clip(sampler.budget / sweeps, FEWEST_CHAINS, MOST_CHAINS)),
    )
    # Resampled chains may show at once that the budget is not worth spending. Lattices often halve the variance.
    wanted = max(variance / aim**2 / 2, plan.fewest)
    groups, size = _layout(job.problem.p, sweeps, wanted, most / GROUPS if plan.resampled else most)
    tolerance = ROUNDING_SHARE * math.sqrt(variance / (groups * size))
    rounding = sampler.precision(tolerance, sweeps)[2]
    room = min(KEPT_STATES, KEPT_NUMBERS // job.problem.p)
    keep = int(np.clip(room / (2 * groups), 1, size))
    batch = sampler.run(plan.times, groups, size, tolerance, plan.caps, keep)
    for attempt in itertools.count():
        found, posterior, chains = estimate(batch.log_w, plan.resampled), None, batch.log_w.size
        unseen = _least_error(job.problem, chains) + plan.jolt / chains
        progress.report(f"standard error {found.se:.2g}, target {target:.2g}")
        off_plan = may_give_up and attempt < 2 and chains < most / 2 and _worse(found, pilot)
        if off_plan or _hopeless(found, min(chains / most, 1), plan.resampled):
            break
        growth = (found.se**2 + (unseen + min(rounding, aim / 2)) ** 2) / aim**2  # more chains cure no rounding
        if found.doubt and attempt == 0:  # a few more chains often settle it
            growth = max(growth, 3)
        left = (most - chains) / size
        if not found.doubt and (growth <= 1 or left < 1):
            posterior = _summaries(job, plan, batch)
            growth = max(growth, min(posterior.shortfall, room / chains))
        if growth <= 1 or left < 1:
            break
        groups = math.ceil(min(len(batch.log_w) * (min(MARGIN * growth, FASTEST_GROWTH) - 1), left // 1))
        kept = keep if batch.states[..., 0].size < room else 0
        batch = batch.joined(sampler.run(plan.times, groups, size, tolerance, plan.caps, kept))
    value, se = found.value - math.log1p(-plan.missed.share), math.hypot(found.se, unseen + rounding, plan.missed.se)
    return Sample(replace(found, value=value, se=se), target, posterior)


def _layout(p: int, sweeps: int, wanted: float, most: float) -> tuple[int, int]:
    """Groups, and chains a group. Large groups make the lattice fine; few coordinates make a group's mean skewed."""
    groups = max(min(4096 / p, 512, 1e6 / (p * sweeps), most / WIDTH), GROUPS)
    size = 2 ** int(math.log2(max(min(wanted, most) / groups, WIDTH)))
    return int(max(min(wanted, most) / size, groups)), size


def _worse(found: Estimate, pilot: Estimate) -> bool:
    return found.tail > 0.9 * HEAVY_TAIL or found.spread > 1.5 * pilot.spread + 0.5


def _hopeless(found: Estimate, spent: float, resampled: bool) -> bool:
    """Whether the whole budget, of which this share is spent, would still leave the estimate in doubt."""
    return found.se * math.sqrt(spent) > LARGEST_ERROR or (resampled and found.se > SATURATED)


def _summaries(job: Job, plan: Plan, batch: Batch) -> Posterior:
    by_group = log_mean(batch.log_w[: len(batch.states)], axis=1)
    return summarise(job.problem, by_group, plan.missed.restore(batch.states), job.rng, job.summary_se)


def _least_error(problem: Problem, chains: int) -> float:
    """What the scatter cannot show: a jump between parts of the prior that no chain made, and a curve's quadrature."""
    error = 1e-9 * problem.p if problem.prior.curves else 0.0
    if problem.prior.curvature is None or problem.prior.curves:
        largest = problem.prior.largest_variance(problem.d)
        effect = min(2 * float(np.max(largest * problem.coupling.powers(2, largest))), 1.0)  # of a jump, on log w
        error += 1.5 * effect**2 / chains
    return error


def under_bound(problem: Problem, found: Estimate) -> Note | None:
    shortfall = mean_field(problem).value - found.value
    if shortfall > 4 * found.se + ROUNDING + 1e-13 * abs(found.value):
        return Note("under_bound", f"the estimate lies {shortfall:.3g} under mean field's lower bound", "error")
    return None


def to_result(sampler: Sampler, outcome: Sample, doubt: Note | None) -> Result:
    found, posterior = outcome.estimate, outcome.posterior
    if doubt or posterior is None:
        return Result("unreliable", found.value, found.se, [doubt or UNEVEN])
    return sound_result(sampler.job, found.value, found.se, outcome.target, sampler.allowed, posterior)


def sound_result(job: Job, value: float, se: float, target: float, budget: float, posterior: Posterior) -> Result:
    """The result of any route that has passed its checks."""
    notes = list(searched(job.problem))
    if se > target:
        needed = MARGIN * budget * (se / target) ** 2
        text = f"the budget ended at a standard error of {se:.2g}; {target:.2g} needs about {needed:.0e}"
        notes.append(Note("budget", text))
    return Result(
        "imprecise" if se > target else "ok",
        value,
        se,
        notes,
        statistics=posterior.statistics,
        coefficients=posterior.coefficients,
        draws=posterior.draws,
    )


def searched(problem: Problem) -> Sequence[Note]:
    return [] if certified(problem) else [Note("searched", modes(problem).account, "info")]
