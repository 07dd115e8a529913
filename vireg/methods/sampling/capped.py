"""Capped importance sampling: `sis` measures the bulk of the posterior, and Markov chains measure what it misses.

With ρ(β) = min(1, cap/w), exactly

    Z = E_proposal[w ρ] / E_posterior[ρ]

The numerator has bounded weights, and so an honest standard error. The denominator is near 1, so a few hundred chains
give it well. They come from the prior and from each optimum of mean field, and jump by the search's exchanges. Now and
then a chain is renewed, with chance ρ, by a draw from the capped weights. That leaves the posterior as it is, and
carries chains between all the modes that the proposal reaches. They count only while every one keeps being renewed.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from vireg import progress
from vireg.compiled.lanes import WIDTH
from vireg.methods.approximate.ep import Fit, fitted, weakened, with_moments
from vireg.methods.approximate.nmf import from_truth, mean_field
from vireg.methods.result import SOUND, Result
from vireg.methods.sampling import paths
from vireg.methods.sampling.estimation import GROUPS, KEPT_NUMBERS, Missed, Plan, sample, to_result, under_bound
from vireg.methods.sampling.job import LEAST_TARGET, Job, Offer, factor_time, sweep_time
from vireg.methods.sampling.posterior import FOLDS
from vireg.methods.sampling.sampler import ONE_SWEEP, Sampler
from vireg.methods.sampling.tilted import draw_tilted, log_partition
from vireg.methods.sampling.weights import estimate, log_mean
from vireg.model.arrays import Array
from vireg.model.priors import Tilt
from vireg.model.problem import Problem

FIT_TOLERANCE = 0.03  # of EP's moments; a closer fit makes no better proposal
FIT_UPDATES = 20
LOOSE = 0.6  # the share of their precision that loosened sites keep
PILOT_GROUPS, GROUP = 4, 128
GOOD_ENOUGH = (0.3, 1.0, 0.0)  # the variance of log w that spares another proposal, after each of the three
CAP = math.log(30)  # above the mean weight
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
        return np.exp(np.minimum(self.plan.caps[-1] - _gains(self.sampler, states), 0))

    def draws(self, count: int) -> Array:
        """In proportion to the capped weights."""
        size = 2 ** math.ceil(math.log2(2 * count))
        return self.sampler.run(ONE_SWEEP, 1, size, caps=self.plan.caps, keep=count).states[0]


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
    sampler, spread = _best_fit(job, fit, states)
    plan = _plan(sampler, target)
    proposal = Proposal(sampler, plan, math.expm1(min(spread, 30)) * sampler.sweep_time)
    time = max(proposal.cost / target**2, plan.fewest * sampler.sweep_time) + _check_time(job, target) / 2
    return Offer(time, partial(_measure, proposal, walker, states))


def _best_fit(job: Job, fit: Fit, states: Array) -> tuple[Sampler, float]:
    """With its variance of log w among the states. Their mean weight is the second moment of its own weights.

    A state far above the cap costs no more than one just above it, so the weights are clipped.
    """
    tried = []
    for path, enough in zip(_proposals(job.problem, fit, states), GOOD_ENOUGH, strict=True):
        sampler = Sampler(job, path)
        log_w = _gains(sampler, states[:FEWEST_CHAINS]) + sampler.path.constant
        tried.append((sampler, log_w))
        clip = np.quantile(tried[0][1], 0.25) + 1.5 * CAP
        sampler, log_w = min(tried, key=lambda pair: float(log_mean(np.minimum(pair[1], clip))))
        if (spread := float(np.minimum(log_w, clip).var())) <= enough:
            break
    return sampler, spread


def _proposals(problem: Problem, fit: Fit, states: Array) -> Iterator[paths.Path]:
    """The cheapest first."""
    yield paths.from_fit(problem, fit)
    tilt = problem.tilt(problem.h - (problem.coupling @ states[: 2 * FEWEST_CHAINS].T).T, problem.d)
    yield _loosened(problem, fit, tilt)
    yield _refitted(problem, fit, tilt)


def _loosened(problem: Problem, fit: Fit, tilt: Tilt) -> paths.Path:
    """EP's means with weaker sites, which allow for the prior's tails. The least certain inclusions go first."""
    zero = tilt.zero.mean(0)
    return paths.from_sites(problem, weakened(problem, fit.sites, LOOSE), zero * (1 - zero))


def _refitted(problem: Problem, fit: Fit, tilt: Tilt) -> paths.Path:
    """With the moments that the chains show, in place of EP's. The coordinates that vary most go first."""
    variance = tilt.variance.mean(0) + tilt.mean.var(0)
    sites = with_moments(problem, fit.sites, tilt.mean.mean(0), variance, FIT_UPDATES // 2)
    return paths.from_sites(problem, sites, variance**0.25)


def _plan(sampler: Sampler, target: float) -> Plan:
    """The cap comes from the proposal's own draws, so that it cuts off whatever they do not reach."""
    cap, caps = (
        CAP + estimate(sampler.run(ONE_SWEEP, PILOT_GROUPS, GROUP).log_w).value,
        np.full(sampler.problem.p, np.nan),
    )
    caps[-1] = cap - sampler.path.constant
    pilot = sampler.run(ONE_SWEEP, PILOT_GROUPS, GROUP, caps=caps).log_w
    jolt = math.exp(min(cap - estimate(pilot).value, 30))  # a mode just under the cap may seldom be reached
    return Plan(ONE_SWEEP, pilot, caps, max(3 * jolt / target, GROUPS * GROUP), jolt)


def _measure(proposal: Proposal, walker: Sampler, states: Array) -> Result | None:
    """None if the chains cannot vouch for the proposal."""
    if (missed := _missed(proposal, walker, states)) is None:
        return None
    sampler = proposal.sampler
    outcome = sample(sampler, replace(proposal.plan, missed=missed))
    result = to_result(sampler, outcome, outcome.estimate.doubt or under_bound(sampler.problem, outcome.estimate))
    return result if result.status in SOUND else None


def _gains(sampler: Sampler, states: Array) -> Array:
    """The log weight, less the path's constant, of a chain that ends at each state."""
    path = sampler.path
    below = (path.coupling @ (states[:, path.order] - path.centre).T).T
    c = log_partition(sampler.prior, path.end[0] - below, path.end[1], sampler.shifts)
    return np.sum(c + below * (path.centre - path.square * below), axis=1)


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
        rounds += [seen] if rounds or not astray else []
        if len(rounds) > 1 and not astray:  # the first round after which all have mixed is the burn-in
            missed = _pooled(rounds[1:][-2:], job.rng)
            if missed.share > MOST_MISSED:
                return None
            # Another round would halve the scatter's variance, and so leave more of the target to the proposal.
            scatter, room = missed.se**2 - (UNSEEN / count) ** 2, target**2 - missed.se**2
            saving = proposal.cost * (1 / room - 1 / (room + scatter / 2)) if room > target**2 / 4 else math.inf
            if saving < 2 * sweeps * count * walker.sweep_time or scatter < missed.se**2 / 4 or not affordable:
                return missed
        elif not affordable or (sweeps >= PATIENCE and astray > 0.7 * before > 0):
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
    astray: int  # chains that were never renewed
    missed: Array  # each chain's mean of 1 − ρ
    outside: Array  # and one of its states, drawn in proportion to 1 − ρ

    @classmethod
    def run(cls, walker: Sampler, proposal: Proposal, states: Array, sweeps: int) -> "_Round":
        looks, outside = min(sweeps // 4, MOST_LOOKS), states.copy()
        missed, astray, rng = np.zeros(len(states)), np.ones(len(states), bool), walker.job.rng
        for _ in range(looks):
            states = walker.advance(np.ones(sweeps // looks + 1), states)
            coverage = proposal.coverage(states)
            missed += 1 - coverage
            chosen = rng.random(len(states)) * missed < 1 - coverage
            outside[chosen] = states[chosen]
            renewed = rng.random(len(states)) < coverage
            states[renewed], astray[renewed] = proposal.draws(len(states))[renewed], False
        return cls(states, sweeps, int(astray.sum()), missed / looks, outside)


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
