"""Annealed importance sampling, with each coordinate integrated out as its terms are raised.

Chains anneal from a product law to the posterior: from mean field's where that is certified to be the only optimum,
and from the prior otherwise, since a start in one mode cannot vouch for the others. From the prior they also jump into
the modes that the search found. A pilot, whose draws are discarded, picks the schedule. Run backwards from a posterior
draw, the same sweeps bound L from above (Grosse, Ghahramani & Adams, arXiv:1511.02543).
"""

import math
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from vireg import progress
from vireg.compiled.lanes import WIDTH
from vireg.methods.approximate.diagnostics import certified, extreme_eigenvalues
from vireg.methods.approximate.nmf import from_truth, mean_field
from vireg.methods.result import Note, Result
from vireg.methods.sampling import paths
from vireg.methods.sampling.estimation import FEWEST_CHAINS, Plan, sample, to_result, under_bound
from vireg.methods.sampling.job import Job, Offer, sweep_time
from vireg.methods.sampling.sampler import Batch, Sampler
from vireg.methods.sampling.tilted import draw_tilted
from vireg.methods.sampling.weights import Estimate, estimate, log_mean, spread
from vireg.methods.search import Modes, modes
from vireg.model.arrays import Array
from vireg.model.problem import Problem

SPREAD = 0.4  # of the weights, that the pilot aims for: longer schedules gain next to nothing
USUAL_SWEEPS, MOST_SWEEPS = 500, 100_000  # from the prior
EXPLORATION = 2e7  # coordinate updates that a run from the prior spends at least, in search of rare modes
STRIDE = 2.0
OVERDRAFT = 8  # times the budget, that the least schedule for the modes may take
UNSEEN = 5.0  # nats above the usual weights, from which a chain is too rare for the run to have counted its like
SLACK = 3.0  # nats by which the ELBOs of two optima may misjudge the ratio of their modes' masses
MOST_CHECKED = 6  # optima
SETTLING = 4  # sweeps in which a draw from mean field becomes one from its mode
UNCERTIFIED = Note(
    "forced_start", "mean field's optimum is not certified unique, so a start there may miss other modes", "error"
)
COARSE = Note("coarse_schedule", "the budget allows too few sweeps to count the modes that were found", "error")
COLLINEAR = Note("forced_start", "the columns are too collinear for chains to leave mean field's start", "error")


@dataclass(frozen=True)
class Schedule:
    times: Array  # its shape, to be stretched to any number of sweeps
    finest: Array  # times that every schedule must be as fine as

    def stretched(self, sweeps: int) -> Array:
        """So many sweeps, and more wherever `finest` is finer."""
        knots = np.union1d(self.times, self.finest)
        own, least = (np.diff(np.interp(knots, times, np.arange(len(times)))) for times in (self.times, self.finest))
        count = np.append(0, np.cumsum(np.maximum(sweeps * own / own.sum(), least)))
        return np.interp(np.linspace(0, count[-1], max(round(count[-1]), 1) + 1), count, knots)


class Start(NamedTuple):
    path: paths.Path
    schedule: Schedule
    exploration: float = 0.0
    doubt: Note | None = None  # why the result could not be trusted, if the user insists on this start
    coarse: bool = False  # whether the budget cannot pay for a schedule that is fine enough


def ais(problem: Problem, rng: np.random.Generator, threads: int = 1, start: str = "auto", **goal: Any) -> Result:
    return anneal(Job(problem, rng, threads, **goal), start)


def anneal(job: Job, start: str = "auto") -> Result:
    return _measure(*_prepare(job, start))


def least_time(job: Job) -> float:
    sweeps = 1 if certified(job.problem) else USUAL_SWEEPS
    return FEWEST_CHAINS * sweeps * sweep_time(job.problem, job.problem.coupling)


def offer(job: Job) -> Offer:
    sampler, start, plan = _prepare(job, "auto")
    pilot = estimate(plan.pilot)
    chains = max(math.expm1(pilot.spread) / job.target(pilot.value) ** 2, plan.fewest, FEWEST_CHAINS)
    time = math.inf if plan.resampled else chains * (len(plan.times) - 1) * sampler.sweep_time
    return Offer(time, partial(_measure, sampler, start, plan))


def _prepare(job: Job, start: str) -> tuple[Sampler, Start, Plan]:
    chosen = _choose_start(job, start)
    sampler = Sampler(job, chosen.path)
    return sampler, chosen, _pilot(sampler, chosen.schedule, 1, chosen.exploration)


def _measure(sampler: Sampler, start: Start, plan: Plan) -> Result:
    """Try longer schedules while the result is in doubt, as far as the budget goes."""
    problem, (_, schedule, exploration, forced, coarse), bounds = sampler.problem, start, []
    while True:
        sweeps = len(plan.times) - 1
        if problem.truth is not None and problem.setting.well_specified and not forced:
            bounds.append(float(_reverse(sampler, plan.times, np.tile(problem.truth, (WIDTH, 1)))[0]))
        may_lengthen = not forced and 5 * sweeps <= _longest(sampler)
        outcome = sample(sampler, plan, may_give_up=may_lengthen)
        doubt = _doubt(sampler, plan, outcome.estimate, bounds[-1] if bounds else -math.inf)
        if (outcome.posterior and not doubt) or not may_lengthen or 2 * sweeps > _longest(sampler):
            break
        plan = _pilot(sampler, replace(schedule, times=plan.times), min(4 * sweeps, _longest(sampler)), exploration)
    # Resampling culls the chains that would gain most as the boost of a rare part fades, and leaves no sign of it.
    coarse = coarse or (plan.resampled and bool(sampler.boosts.any()))
    # Only the first schedule is chosen without sight of the truth, so only its reverse run is a bound.
    return replace(
        to_result(sampler, outcome, forced or doubt or (COARSE if coarse else None)),
        columns={"ais_upper": bounds[0]} if bounds else {},
    )


def _choose_start(job: Job, start: str) -> Start:
    problem = job.problem
    affordable = job.sweeps(sweep_time(problem, problem.coupling)) / (2 * FEWEST_CHAINS)  # sweeps
    if start == "nmf" or (start == "auto" and certified(problem)):
        finest, doubt = _finest_from_mean_field(problem), None
        if not certified(problem):
            doubt = UNCERTIFIED
        elif len(finest) - 1 > np.clip(affordable, 1, MOST_SWEEPS):
            finest, doubt = finest[[0, -1]], COLLINEAR
        if start == "nmf" or not doubt:
            return Start(paths.from_mean_field(problem), Schedule(np.array([0.0, 1.0]), finest), doubt=doubt)
    finest = _finest_from_prior(problem)
    coarse = len(finest) - 1 > OVERDRAFT * affordable
    schedule = Schedule(paths.prior_times(problem, 256), finest[:1] if coarse else finest)
    return Start(paths.from_prior(problem), schedule, EXPLORATION, coarse=coarse)


def _finest_from_prior(problem: Problem) -> Array:
    """Times fine enough that no mode's odds rise by more than STRIDE nats in a sweep, while they are near even.

    A mode that no chain holds at one time and many hold at the next is missing from the weights, with no sign of it.
    Its log odds are t times its fit, less its price in the prior, so they are even at t = price/fit.
    """
    if problem.prior.curvature is not None or not (found := modes(problem)).exchanges:
        return np.zeros(1)
    size = max(len(side) for exchange in found.exchanges for side in exchange)
    rarest = min(problem.shifts[np.concatenate(exchange)].min() for exchange in found.exchanges)
    price = 1.3 * size * max(math.log(problem.d.max() + 1 / found.scales.wide) / 2 - found.scales.penalty - rarest, 1.0)
    price = max(price, _price_in_the_tails(problem, found))
    fit = max(max(float(found.state(k) @ problem.h) / 2 for k in range(len(found.supports))), price)
    length = math.log1p(fit / price)
    times = np.expm1(np.linspace(0, length, math.ceil(length * price * 1.5 / STRIDE) + 1))
    return times / times[-1]


def _price_in_the_tails(problem: Problem, found: Modes) -> float:
    """The most that the true prior charges for one side of an exchange, which far out is more than its outline does."""
    b, d = np.array([found.state(k) for k in range(len(found.supports))]), problem.d
    each = (d * b**2 / 2 - problem.tilt(d * b, d).c + problem.tilt(0 * d, d).c).max(0)
    return max(float(each[side].sum()) for exchange in found.exchanges for side in exchange)


def _finest_from_mean_field(problem: Problem) -> Array:
    """Times fine enough for the posterior's softest direction to keep up. If it lags, the weights have no variance.

    In units of the tilted variances, that direction's precision falls from 1 to λ along the path, and a sweep
    relaxes it in proportion. So 1/precision may rise by only so much a sweep.
    """
    variance = mean_field(problem).variance
    variance = np.maximum(variance, (variance + 0.98 * problem.prior.largest_variance(problem.d)) / 2)  # for the tails
    least = 1 + extreme_eigenvalues(problem.coupling, np.sqrt(variance), 1e-3)[0]
    least = min(max(least, 0.25 / (1 + problem.d.max() / problem.prior.precision)), 0.999)  # the prior bounds it too
    sweeps = min(math.ceil(1.5 * (1 / least - 1)), MOST_SWEEPS + 1)
    times = 1 - 1 / np.linspace(1, 1 / least, sweeps + 1)
    return times / times[-1]


def _longest(sampler: Sampler) -> int:
    """The most sweeps for which the budget still pays a pilot and the fewest chains."""
    return int(np.clip(sampler.budget / (1.5 * FEWEST_CHAINS), 1, MOST_SWEEPS))


def _pilot(sampler: Sampler, schedule: Schedule, sweeps: int, exploration: float) -> Plan:
    """Lengthen the schedule while that pays, and move its sweeps to where the weights spread."""
    p = sampler.problem.p
    groups, cost = int(np.clip(400 / p, 2, 16)), math.inf
    if exploration:  # shared among eight times the fewest chains, if that leaves each a useful number of sweeps
        sweeps = max(sweeps, int(min(np.clip(exploration / (8 * FEWEST_CHAINS * p), 8, 256), _longest(sampler))))
    while True:
        times = schedule.stretched(sweeps)
        progress.report(f"trying {len(times) - 1} sweeps")
        batch, sweeps = sampler.run(times, groups), len(times) - 1
        found = spread(batch.log_w)
        measurable = found < math.log(batch.log_w.size / 12)  # there are a dozen effective chains
        before, cost = cost, sweeps * math.expm1(found) if measurable else math.inf
        at_limit = 1.3 * sweeps > _longest(sampler)
        if found <= 1.5 * SPREAD or (measurable and cost > 1.3 * before) or at_limit:
            caps = np.append(np.full(p - 1, np.nan), np.inf) if at_limit and not measurable and sweeps > 1 else None
            jolt = math.exp(STRIDE) / 2 if exploration and len(schedule.finest) > 1 else 0.0
            return Plan(times, batch.log_w, caps, exploration / (p * sweeps), jolt)
        if sweeps > 3:
            schedule = replace(schedule, times=_evened(times, batch))
        growth = np.clip((found if measurable else batch.log_w.var()) / SPREAD, 2, 8)
        sweeps = min(math.ceil(growth * sweeps), _longest(sampler))


def _evened(times: Array, batch: Batch) -> Array:
    """Times at which each sweep adds about as much spread, with some sweeps kept everywhere."""
    lengths = np.sqrt(np.maximum(batch.variances, 0))
    covered = np.append(0, np.cumsum(lengths + 0.3 * lengths.mean() + 1e-100))
    return np.interp(np.linspace(0, covered[-1], 4 * len(lengths)), covered, times)


def _doubt(sampler: Sampler, plan: Plan, found: Estimate, upper: float) -> Note | None:
    """Evidence, from the weights or from outside the chains, that they missed part of the posterior."""
    if doubt := found.doubt or under_bound(sampler.problem, found):
        return doubt
    ceiling = found.value + UNSEEN + (float(plan.pilot.var()) if plan.resampled else found.spread)
    if upper > ceiling:
        text = f"the reverse run from the true coefficients allows up to {upper - found.value:.3g} more"
        return Note("reverse_run", text, "error")
    if not certified(sampler.problem):
        states = _known_modes(sampler, found.se)
        if _reverse(sampler, np.append(plan.times, np.ones(SETTLING)), states).max() > ceiling:
            return Note("missed_mode", "the chains miss a mode that mean field found", "error")
    return None


def _known_modes(sampler: Sampler, se: float) -> Array:
    """WIDTH draws from each optimum of mean field that could matter.

    An ELBO is weighed against the best ELBO and never against log Z, since both lack the same gap.
    """
    problem, best = sampler.problem, mean_field(sampler.problem)
    optima = [best, *best.rivals[:MOST_CHECKED], *from_truth(problem)]
    thetas = [
        optimum.theta for optimum in optima if optimum.value >= best.value + math.log(se) - SLACK or optimum is best
    ]
    return draw_tilted(sampler.prior, np.repeat(thetas, WIDTH, axis=0), problem.d, sampler.job.rng, problem.shifts)


def _reverse(sampler: Sampler, times: Array, states: Array) -> Array:
    """For each WIDTH states, the typical log weight of forward chains that end there. At a posterior draw, a bound."""
    log_w = sampler.run(times[::-1].copy(), len(states) // WIDTH, start=states).log_w - sampler.path.constant
    return sampler.path.constant + sampler.first_c - log_mean(log_w, axis=1)
