"""Capped importance sampling: `sis` measures the bulk of the posterior, and Markov chains measure what it misses.

The sweep is cut into stages, and a weight may grow by at most a cap in each. With ρ(β) = Π min(1, cap/w_stage), exactly

    Z = E_proposal[w ρ] / E_posterior[ρ]

The numerator has bounded weights, and so an honest standard error. The denominator is near 1, so a few hundred chains
give it well. They come from the prior and from each optimum of mean field, and jump by the search's exchanges. They
count as posterior draws only while every one of them keeps returning to where the proposal reaches.
"""

import math
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from vireg import progress
from vireg.compiled.lanes import WIDTH
from vireg.methods.approximate.ep import Fit, fitted, with_moments
from vireg.methods.approximate.nmf import from_truth, mean_field
from vireg.methods.result import SOUND, Result
from vireg.methods.sampling import paths
from vireg.methods.sampling.estimation import GROUPS, KEPT_NUMBERS, Missed, Plan, sample, to_result, under_bound
from vireg.methods.sampling.job import LEAST_TARGET, Job, Offer, factor_time, sweep_time
from vireg.methods.sampling.posterior import FOLDS
from vireg.methods.sampling.sampler import ONE_SWEEP, Sampler
from vireg.methods.sampling.tilted import draw_tilted, log_partition
from vireg.methods.sampling.weights import estimate
from vireg.model.arrays import Array
from vireg.model.problem import Problem

FIT_TOLERANCE = 0.03  # of EP's moments; a closer fit makes no better proposal
FIT_UPDATES = 20
PILOT_GROUPS, GROUP = 4, 128  # the pilot's chains, in groups large enough to resample
STAGE_VARIANCE = 1.0  # of log w, after which chains are resampled
CAP = math.log(30)  # above a stage's usual log weight, at least
CAP_SDS = 5.0  # and at least so many of its standard deviations
UNSEEN = 1.0  # the chains may have missed a share of so many over their number
FEWEST_CHAINS = 256
UPDATES = 3e6  # of coordinates, which small problems spend at least on more chains
ANNEALING, FIRST_ROUND = 24, 8  # sweeps; each later round is twice as long
MOST_LOOKS = 16  # at the chains in a round
MOST_MISSED = 0.6
PATIENCE = 64  # sweeps in a round, from which chains that stay away must become fewer


@dataclass(frozen=True)
class Proposal:
    sampler: Sampler
    plan: Plan
    cost: float  # about the variance of its estimate times the nanoseconds

    def coverage(self, states: Array) -> Array:
        """ρ of each state."""
        assert self.plan.caps is not None
        ends = np.flatnonzero(~np.isnan(self.plan.caps))
        gains = np.diff(_terms(self.sampler, states).cumsum(1)[:, ends], prepend=0.0)
        return np.exp(np.minimum(self.plan.caps[ends] - gains, 0).sum(1))


def least_time(job: Job) -> float:
    problem = job.problem
    return FIT_UPDATES * factor_time(problem.p) + _check_time(job, job.se or LEAST_TARGET)


def _check_time(job: Job, target: float) -> float:
    return _chains(job, target) * (ANNEALING + 4 * FIRST_ROUND) * sweep_time(job.problem, job.problem.coupling)


def offer(job: Job) -> Offer:
    """Burn the chains in, and take the fit whose weights vary least among their states."""
    problem = job.problem
    fit, walker = fitted(problem, FIT_TOLERANCE, FIT_UPDATES), Sampler(job, paths.from_prior(problem))
    target = job.target(fit.value)
    affordable = max(FEWEST_CHAINS, walker.budget // (8 * ANNEALING) // WIDTH * WIDTH)
    states = walker.advance(np.ones(FIRST_ROUND), _first_states(walker, min(_chains(job, target), affordable)))
    sampler, spread = _tried(job, paths.from_fit(problem, fit), states)
    if spread > STAGE_VARIANCE:
        refitted = _tried(job, _refitted(problem, fit, states), states)
        sampler, spread = refitted if refitted[1] < spread else (sampler, spread)
    plan = _plan(sampler, target)
    proposal = Proposal(sampler, plan, spread * (1 + spread / 2) * sampler.sweep_time)
    time = max(proposal.cost / target**2, plan.fewest * sampler.sweep_time) + _check_time(job, target) / 2
    return Offer(time, partial(_measure, proposal, walker, states))


def _tried(job: Job, path: paths.Path, states: Array) -> tuple[Sampler, float]:
    """With the variance of log w among the states."""
    sampler = Sampler(job, path)
    return sampler, float(_terms(sampler, states[:FEWEST_CHAINS]).sum(1).var())


def _refitted(problem: Problem, fit: Fit, states: Array) -> paths.Path:
    """With the moments that the chains show, in place of EP's. The coordinates that vary most go first."""
    tilt = problem.tilt(problem.h - (problem.coupling @ states[: 2 * FEWEST_CHAINS].T).T, problem.d)
    variance = tilt.variance.mean(0) + tilt.mean.var(0)
    sites = with_moments(problem, fit.sites, tilt.mean.mean(0), variance, FIT_UPDATES // 2)
    return paths.from_sites(problem, sites, variance**0.25)


def _plan(sampler: Sampler, target: float) -> Plan:
    """The caps come from the proposal's own draws, so that they cut off whatever it does not reach."""
    p = sampler.problem.p
    often = np.where(np.arange(p)[::-1] % 4, np.nan, np.inf)
    states = sampler.run(ONE_SWEEP, PILOT_GROUPS, GROUP, caps=often, keep=GROUP // 2).states
    caps = _caps(_terms(sampler, states.reshape(-1, p)))
    jolt = math.exp(CAP)  # a mode just under the cap is left to the proposal, which may seldom reach it
    fewest = max(3 * jolt / target, GROUPS * GROUP)
    return Plan(ONE_SWEEP, sampler.run(ONE_SWEEP, PILOT_GROUPS, GROUP, caps=caps).log_w, caps, fewest, jolt)


def _measure(proposal: Proposal, walker: Sampler, states: Array) -> Result | None:
    """None if the chains cannot vouch for the proposal."""
    if (missed := _missed(proposal, walker, states)) is None:
        return None
    sampler = proposal.sampler
    outcome = sample(sampler, replace(proposal.plan, missed=missed))
    result = to_result(sampler, outcome, outcome.estimate.doubt or under_bound(sampler.problem, outcome.estimate))
    return result if result.status in SOUND else None


def _terms(sampler: Sampler, states: Array) -> Array:
    """What each coordinate, in the path's order, would add to the log weight of a chain that ends at each state."""
    path = sampler.path
    below = (path.coupling @ (states[:, path.order] - path.centre).T).T
    c = log_partition(sampler.prior, path.end[0] - below, path.end[1], sampler.shifts)
    return c + below * (path.centre - path.square * below)


def _caps(terms: Array) -> Array:
    caps, first = np.full(terms.shape[1], np.nan), 0
    while first < len(caps):
        gains = terms[:, first:].cumsum(1)
        wide = gains.var(0) > STAGE_VARIANCE
        last = int(wide.argmax()) if wide.any() else len(wide) - 1
        usual, sd = np.median(gains[:, last]), gains[:, last].std()
        caps[first + last] = usual + np.clip(CAP_SDS * sd, CAP, 2 * CAP)
        first += last + 1
    return caps


def _chains(job: Job, target: float) -> int:
    wanted = max(2 * UNSEEN / target, FEWEST_CHAINS, min(UPDATES / (job.problem.p * 2 * ANNEALING), 8192))
    return WIDTH * math.ceil(min(wanted, KEPT_NUMBERS / job.problem.p / 2) / WIDTH)


def _missed(proposal: Proposal, walker: Sampler, states: Array) -> Missed | None:
    """Run the chains for ever longer rounds, until they have mixed and give 1 − E ρ precisely enough."""
    job, count = walker.job, len(states)
    target, sweeps, astray = job.target(estimate(proposal.plan.pilot).value), FIRST_ROUND, count
    rounds: list[_Round] = []
    while True:
        progress.report(f"checking the fit with {count} chains of {sweeps} sweeps")
        seen = _Round.run(walker, proposal, states, sweeps)
        states, before, astray = seen.states, astray, seen.astray
        affordable = walker.budget > 2 * sweeps * count + walker.allowed / 2
        rounds = [] if astray else [*rounds, seen]
        if len(rounds) > 1:  # the first round after which all have mixed is the burn-in
            missed = _pooled(rounds[1:][-2:], job.rng)
            if missed.share > MOST_MISSED:
                return None
            # Another round would halve the scatter's variance, and so leave more of the target to the proposal.
            scatter, room = missed.se**2 - (UNSEEN / count) ** 2, target**2 - missed.se**2
            saving = proposal.cost * (1 / room - 1 / (room + scatter / 2)) if room > target**2 / 4 else math.inf
            if saving < 2 * sweeps * count * walker.sweep_time or scatter < missed.se**2 / 4 or not affordable:
                return missed
        elif not affordable or (sweeps >= PATIENCE and astray > 0.7 * before):
            return None
        sweeps *= 2


def _first_states(walker: Sampler, count: int) -> Array:
    """Annealed from the prior, but for a few from each optimum of mean field."""
    problem, best = walker.problem, mean_field(walker.problem)
    states = walker.advance(paths.prior_times(problem, ANNEALING), np.zeros((count, problem.p)))
    thetas = np.repeat([optimum.theta for optimum in (*from_truth(problem), best, *best.rivals)], 2, axis=0)[
        : count // 8
    ]
    drawn = draw_tilted(walker.prior, thetas, problem.d, walker.job.rng, problem.shifts)
    states[:: count // len(thetas)][: len(thetas)] = drawn
    return states


@dataclass(frozen=True)
class _Round:
    states: Array  # at its end
    sweeps: int
    astray: int  # chains that were never where the caps cut nothing
    missed: Array  # each chain's mean of 1 − ρ
    outside: Array  # and one of its states, drawn in proportion to 1 − ρ

    @classmethod
    def run(cls, walker: Sampler, proposal: Proposal, states: Array, sweeps: int) -> "_Round":
        looks, outside = min(sweeps // 4, MOST_LOOKS), states.copy()
        missed, nearest = np.zeros((2, len(states)))
        for _ in range(looks):
            states = walker.advance(np.ones(sweeps // looks + 1), states)
            coverage = proposal.coverage(states)
            missed, nearest = missed + (1 - coverage), np.maximum(nearest, coverage)
            chosen = walker.job.rng.random(len(states)) * missed < 1 - coverage
            outside[chosen] = states[chosen]
        return cls(states, sweeps, int((nearest < 1).sum()), missed / looks, outside)


def _pooled(rounds: list[_Round], rng: np.random.Generator) -> Missed:
    missed = np.average([each.missed for each in rounds], axis=0, weights=[each.sweeps for each in rounds])
    share, count = float(missed.mean()), len(missed)
    se = math.hypot(missed.std(ddof=1) / math.sqrt(count) / (1 - share), UNSEEN / count)
    return Missed(share, se, partial(_restore, rounds[-1], rng))


def _restore(seen: _Round, rng: np.random.Generator, states: Array) -> Array:
    """Each fold of the states takes its share from chains of its own, so that the folds stay independent."""
    states = states.copy()
    for fold in range(FOLDS):
        own, missed = states[fold::FOLDS], seen.missed[fold::FOLDS]
        places = rng.random(own.shape[:2]) < missed.mean()
        if places.any():
            own[places] = seen.outside[fold::FOLDS][rng.choice(len(missed), places.sum(), p=missed / missed.sum())]
    return states
