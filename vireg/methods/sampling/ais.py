"""Annealed importance sampling, with each coordinate integrated out as its terms are raised.

For any centre u, with θ = h − Cu and δ = β − u,

    L = uᵀCu/2 + log ∫ exp(−δᵀCδ/2) Π exp(θ_i β_i − d_i β_i²/2) dπ(β_i)

Chains anneal from a product law to this one: from mean field's where that is certified to be the only optimum, and
from the prior otherwise, since a start in one mode cannot vouch for the others. A pilot, whose draws are discarded,
picks the schedule. Run backwards from a posterior draw, the same sweeps bound L from above (Grosse, Ghahramani &
Adams, arXiv:1511.02543).
"""

import math
from dataclasses import dataclass, replace

import numpy as np

from vireg.methods.approximate.diagnostics import certified, extreme_eigenvalues
from vireg.methods.approximate.nmf import mean_field
from vireg.methods.result import Result
from vireg.methods.sampling.estimation import FEWEST_CHAINS, Plan, contradiction, sample, to_result
from vireg.methods.sampling.sampler import WIDTH, Path, Sampler, default_budget
from vireg.methods.sampling.weights import Estimate, log_mean, spread
from vireg.model.arrays import Array
from vireg.model.couplings import LARGEST_DENSE, Dense
from vireg.model.problem import Problem

SPREAD = 0.4  # of the weights, that the pilot aims for: longer schedules gain next to nothing
MOST_SWEEPS = 100_000
SEARCH = 3e7  # coordinate updates that a run from the prior spends at least, in search of rare modes
RARE_PARTS = 3.0  # coordinates that each part of the prior holds at the start, at least
PARTNERS, CORRELATED = 12, 0.6  # a column swaps with at most so many others, of at least this correlation


@dataclass(frozen=True)
class Schedule:
    times: Array  # its shape, to be stretched to any number of sweeps
    guard: Array  # times that every schedule must be as fine as; from the prior, just 0

    def stretched(self, sweeps: int) -> Array:
        """So many sweeps, and more wherever the guard is finer."""
        knots = np.union1d(self.times, self.guard)
        own, guarded = (np.diff(np.interp(knots, times, np.arange(len(times)))) for times in (self.times, self.guard))
        count = np.append(0, np.cumsum(np.maximum(sweeps * own / own.sum(), guarded)))
        return np.interp(np.linspace(0, count[-1], max(round(count[-1]), 1) + 1), count, knots)


def ais(
    problem: Problem,
    rng: np.random.Generator,
    threads: int = 1,
    se: float | None = None,
    budget: int | None = None,
    start: str = "auto",
) -> Result:
    budget = budget or default_budget(problem, problem.coupling)
    path, schedule, doubt = _choose_start(problem, start, budget)
    sampler = Sampler(problem, path, rng, threads, budget)
    plan, bounds = _pilot(sampler, schedule, 1), []
    while True:
        sweeps = len(plan.times) - 1
        if problem.truth is not None and problem.setting.well_specified and not doubt:
            bounds.append(_reverse(sampler, plan.times, np.tile(problem.truth, (WIDTH, 1))))
        may_lengthen = not doubt and 5 * sweeps <= _longest(sampler)
        outcome = sample(sampler, plan, se, may_give_up=may_lengthen)
        flaw = _flaw(sampler, plan, outcome.estimate, bounds[-1] if bounds else -math.inf)
        if (outcome.posterior and not flaw) or not may_lengthen or 2 * sweeps > _longest(sampler):
            break
        plan = _pilot(sampler, replace(schedule, times=plan.times), min(4 * sweeps, _longest(sampler)))
    remedy = "use `start: auto`" if doubt else f"try `ais: {{budget: {10 * budget:.0e}}}`, or `exact` if it applies"
    # Only the first schedule is chosen without sight of the truth, so only its reverse run is a bound.
    return to_result(outcome, doubt or flaw, remedy, budget, {"ais_upper": bounds[0]} if bounds else {})


def _choose_start(problem: Problem, start: str, budget: int) -> tuple[Path, Schedule, str]:
    """The path, its first schedule, and why its result could not be trusted, if the user insists on it."""
    if start == "nmf" or (start == "auto" and certified(problem)):
        guard = _guard(problem)
        doubt = ""
        if not certified(problem):
            doubt = "mean field's optimum is not certified unique, so a start there may miss other modes"
        elif len(guard) - 1 > min(max(budget / (2 * FEWEST_CHAINS), 1), MOST_SWEEPS):
            doubt = "the columns are too collinear for chains to leave mean field's start in time"
            guard = guard[[0, -1]]
        if start == "nmf" or not doubt:
            return _from_mean_field(problem), Schedule(np.array([0.0, 1.0]), guard), doubt
    # Evenly in log(1 + t·signal), as the likelihood overtakes the prior.
    signal = 1e-9 + float(np.mean(problem.d * (problem.prior.variance + mean_field(problem).mean ** 2)))
    times = np.expm1(np.linspace(0, 1, 257) * math.log1p(signal))
    return _from_prior(problem), Schedule(times / times[-1], np.zeros(1)), ""


def _from_mean_field(problem: Problem) -> Path:
    u = mean_field(problem).mean
    pull = problem.coupling @ u
    tilt = np.array([problem.h - pull, problem.d])
    return Path(problem.coupling, u, tilt, tilt, problem.scales.log_z(u @ pull / 2))


def _from_prior(problem: Problem) -> Path:
    """A part of the prior that starts too rare for any chain to try hides the modes in which it acts twice or more."""
    end, constant = np.array([problem.h, problem.d]), problem.scales.log_z(0.0)
    path = Path(problem.coupling, np.zeros(problem.p), 0 * end, end, constant)
    if problem.prior.curvature is not None:  # there is one mode
        return path
    return replace(path, least_weight=RARE_PARTS / problem.p, partners=_partners(problem))


def _guard(problem: Problem) -> Array:
    """Times fine enough for the posterior's softest direction to keep up. If it lags, the weights have no variance.

    In units of the tilted variances, that direction's precision falls from 1 to λ along the path, and a sweep
    relaxes it in proportion. So 1/precision may rise by only so much a sweep.
    """
    variance = mean_field(problem).variance
    variance = np.maximum(variance, (variance + 0.98 * problem.prior.largest_variance(problem.d)) / 2)  # for the tails
    least = 1 + extreme_eigenvalues(problem.coupling, np.sqrt(variance), 1e-3)[0]
    least = min(max(least, 0.25 / (1 + problem.d.max() * problem.prior.variance)), 0.999)  # the prior bounds it too
    sweeps = min(math.ceil(1.5 * (1 / least - 1)), MOST_SWEEPS + 1)
    times = 1 - 1 / np.linspace(1, 1 / least, sweeps + 1)
    return times / times[-1]


def _partners(problem: Problem) -> tuple[Array, Array] | None:
    """For each column, those most correlated with it."""
    prior, coupling = problem.prior, problem.coupling
    if problem.p > (LARGEST_DENSE if isinstance(coupling, Dense) else 2000):
        return None
    scale, partners = np.where(problem.d > 0, problem.d, np.inf) ** -0.5, []
    for rows, strip in coupling.strips():
        correlation = scale[rows, None] * strip * scale
        correlation = np.abs(correlation) if prior.symmetric else correlation
        for row in correlation:
            close = np.flatnonzero(row >= CORRELATED)
            partners.append(close[np.argsort(-row[close].round(9), kind="stable")[:PARTNERS]])
    starts = np.cumsum([0, *map(len, partners)])
    return (starts, np.concatenate(partners)) if starts[-1] else None


def _longest(sampler: Sampler) -> int:
    """The most sweeps for which the budget still pays a pilot and the fewest chains."""
    return int(np.clip(sampler.budget / (1.5 * FEWEST_CHAINS), 1, MOST_SWEEPS))


def _pilot(sampler: Sampler, schedule: Schedule, sweeps: int) -> Plan:
    """Lengthen the schedule while that pays, and move its sweeps to where the weights spread."""
    p, searching = sampler.problem.p, len(schedule.guard) == 1
    groups, cost = int(np.clip(400 / p, 2, 16)), math.inf
    sweeps = max(sweeps, int(min(np.clip(SEARCH / (8192 * p), 8, 256), _longest(sampler))) if searching else 1)
    while True:
        times = schedule.stretched(sweeps)
        draws, sweeps = sampler.run(times, groups), len(times) - 1
        found, variance = spread(draws.log_w), float(draws.log_w.var())
        measurable = found < math.log(draws.log_w.size / 12)
        before, cost = cost, sweeps * math.expm1(found) if measurable else math.inf
        if sweeps > 3:
            lengths = np.sqrt(np.maximum(draws.variances, 0))
            progress = np.append(0, np.cumsum(lengths + 0.3 * lengths.mean() + 1e-100))
            schedule = replace(schedule, times=np.interp(np.linspace(0, progress[-1], 4 * sweeps), progress, times))
        if found <= 1.5 * SPREAD or (measurable and cost > 1.3 * before) or 1.3 * sweeps > _longest(sampler):
            resample_every = p if not measurable and 1.3 * sweeps > _longest(sampler) and sweeps > 1 else 0
            return Plan(times, draws.log_w, resample_every, searching * SEARCH / (p * sweeps))
        growth = np.clip((found if measurable else variance) / SPREAD, 2, 8)
        sweeps = min(math.ceil(growth * sweeps), _longest(sampler))


def _flaw(sampler: Sampler, plan: Plan, found: Estimate, upper: float) -> str:
    if found.doubt:
        return found.doubt
    if upper > plan.ceiling(found):
        return f"the reverse run from the true coefficients allows up to {upper - found.value:.3g} more"
    settle = np.append(plan.times, np.ones(4))
    return contradiction(sampler, plan, found, lambda states: _reverse(sampler, settle, states))


def _reverse(sampler: Sampler, times: Array, states: Array) -> float:
    """The typical log weight of forward chains that end at these states. At a posterior draw, an upper bound."""
    log_w = sampler.run(times[::-1].copy(), 1, start=states).log_w - sampler.path.constant
    return sampler.path.constant + sampler.first_c - float(log_mean(log_w))
