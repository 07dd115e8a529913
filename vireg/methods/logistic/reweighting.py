"""The log evidence of the logistic model, by any estimate that gives draws of a linear one.

The method runs on the linear problem of the best mode's sites, and its draws are reweighted (`parts`). Weights cannot
show what the sites leave out, so before they are believed:

- their spread and their tail must be small;
- Markov chains under the likelihood itself must seldom reach a state that would weigh more than the cap;
- no mode that the search found, and that could matter, may weigh more than that.

Failing the first two, the likelihood is annealed in, by ever more sweeps. Failing the third, that mode's own sites join
the mixture. The errors of the linear evidence and of the mean weight are added, since they may be correlated.
"""

import math
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from vireg import progress
from vireg.compiled.lanes import WIDTH
from vireg.methods.apply import apply
from vireg.methods.exact.draws import exact_draws
from vireg.methods.logistic.averages import Weighted, summary
from vireg.methods.logistic.chains import Chains
from vireg.methods.logistic.fits import Fit, fits
from vireg.methods.logistic.parts import Mixture, Part, log_total, relative_error
from vireg.methods.logistic.sites import bounding, matching
from vireg.methods.logistic.states import States
from vireg.methods.method import Method
from vireg.methods.resampling import systematic
from vireg.methods.result import SOUND, Note, Result, Status
from vireg.methods.sampling.job import DEFAULT_TIME, LEAST_TARGET, TARGET_SHARE
from vireg.methods.sampling.weights import HEAVY_TAIL, LARGEST_ERROR, log_mean, spread, tail_shape
from vireg.model.arrays import Array
from vireg.model.problem import Problem

PILOT_ERROR, PILOT = 0.1, 512  # of the linear method's first runs; and the states that judge a plan
FEWEST, MOST = 1024, 8192  # states in a round
KEPT, KEPT_NUMBERS = 2**15, 2**23  # for the summaries
LINEAR_SHARE = 0.6  # of the standard error
WORTH_REFITTING, REFITS = 0.3, 3  # the weights' spread from which the sites are matched to the draws, and how often
WIDEST = 0.8  # spread of the weights, beyond which more sweeps cost less than more states
UNUSABLE = 3.0  # spread, at which a pilot has only 25 effective states
PATIENCE = 12  # sweeps, from which more of them must show a gain
MOST_SWEEPS = 1000
CAP = math.log(20)  # over the mean weight, with the weights' spread on top
UNSEEN = 1.0  # the chains may have missed a share of so many over the looks taken at them
LOOKS_PER_ERROR = 8  # so that this share is an eighth of the target
LOOKS, CHECK_TIME = 8, 3e9  # at each chain, if so many nanoseconds allow it
MODE_SLACK = 5.0  # nats by which two fits may misjudge the ratio of their modes' masses
SETTLING = 3  # sweeps in which a draw from a fit becomes one from its mode
ROUGH = 0.03  # the target beyond which the default budget shrinks, since rough values are asked for by the hundred
MOST_PARTS, MOST_ROUNDS = 8, 64
UNEVEN = Note("uneven_weights", "the likelihood is too far from any Gaussian fit, as near a separation", "error")
UNCOVERED = Note("missed_mode", "the draws miss a mode of the logistic posterior that the search found", "error")
SEARCHED = Note("searched", "hidden modes were sought under several Gaussian fits to the likelihood", "info")
NO_DRAWS = Note("no_draws", "its route on the linear problem gives no draws to reweight", "error")


class GaveUp(Exception):
    def __init__(self, result: Result) -> None:
        self.result = result


class Plan(NamedTuple):
    mixture: Mixture
    sweeps: int
    pilot: list[Weighted]
    missed: float = 0.0  # the share of the posterior that lies over the cap, or could unseen

    @property
    def spread(self) -> float:
        return spread(np.concatenate([sample.log_w for sample in self.pilot]))

    @property
    def roughness(self) -> float:
        """The sd of the log weights in the heaviest part. Unlike their spread, it has no ceiling."""
        return float(max(self.pilot, key=lambda sample: float(log_mean(sample.log_w))).log_w.std())

    @property
    def ceiling(self) -> float:
        """The log of the cap."""
        return log_total(self.pilot) + CAP + max(self.spread - math.log(len(self.pilot)), 0)


class Round(NamedTuple):
    parts: list[Part]
    samples: list[Weighted]


def reweighted(
    method: Method, problem: Problem, rng: np.random.Generator, threads: int, se: float | None = None, **options: Any
) -> Result:
    try:
        return _Estimate(method, problem, rng, threads, se, options).result()
    except GaveUp as stopped:
        return stopped.result


@dataclass
class _Estimate:
    method: Method
    problem: Problem
    rng: np.random.Generator
    threads: int
    se: float | None
    options: dict[str, Any]

    def result(self) -> Result:
        self.modes = fits(self.problem)
        self.tried = self.modes[:1]  # the modes whose sites have joined the mixture
        first = self._refitted(self._part(self.modes[0], max(PILOT_ERROR, LINEAR_SHARE * (self.se or 0))))
        self.target = self.se or max(LEAST_TARGET, TARGET_SHARE * (first.log_z - first.fit.of_sites))
        time = DEFAULT_TIME / 2 * min(ROUGH / self.target, 1.0)
        self.budget = self.options.get("budget") or time / first.chains.sweep_time  # sweeps × chains
        plan = self._planned(Mixture([first]), 0)
        while (rounds := self._rounds(plan)) is None:
            plan = self._planned(plan.mixture, self._longer(plan, 4))
        return self._finished(plan, rounds)

    # The linear problems

    def _part(self, fit: Fit, se: float, chains: Chains | None = None) -> Part:
        result = apply(self.method, fit.linear, self.rng, self.threads, se=se, **self.options)
        if result.status not in SOUND:
            raise GaveUp(
                replace(result, value=self.modes[0].value if np.isfinite(result.value) else math.nan, columns={})
            )
        if (draws := result.draws or self._exact_draws(fit)) is None:
            raise GaveUp(Result("skipped", notes=[NO_DRAWS]))
        return Part(fit, chains or Chains(fit, self.rng, self.threads), result, draws)

    def _exact_draws(self, fit: Fit) -> Any:
        count = int(np.clip(KEPT_NUMBERS / 2 / self.problem.p, FEWEST, MOST))
        return exact_draws(fit.linear, self.rng, count, matched=False)

    def _refitted(self, part: Part) -> Part:
        """Mean field misjudges the spread of η. The draws show it, and any ill-fitting states that the sites favour."""
        rows, sample = part.fit.model.rows, part.sample(PILOT, 0, self.rng)
        best = spread(sample.log_w), part
        for _ in range(REFITS):
            if best[0] < WORTH_REFITTING:
                break
            progress.report("refitting the sites")
            eta = sample.states.eta(rows)
            sites = part.fit.model.sites.towards(matching(rows.y, eta.mean(0), eta.var(0)), 0.7)
            part = self._part(Fit.of(self.problem, sites, part.fit.optimum.mean), max(PILOT_ERROR, part.se))
            sample, before = part.sample(PILOT, 0, self.rng), sample
            if (found := spread(sample.log_w)) < best[0]:
                best = found, part
            if sample.log_w.std() > 0.85 * before.log_w.std():
                break
        return best[1]

    # The plan

    def _planned(self, mixture: Mixture, sweeps: int) -> Plan:
        """Add sweeps and parts until the checks are passed."""
        while True:
            plan = self._tempered(mixture, sweeps)
            if fit := self._uncovered(plan):
                mixture = Mixture([*mixture.parts, self._part(fit, PILOT_ERROR)])
            elif plan.spread > UNUSABLE:
                raise GaveUp(Result("unreliable", log_total(plan.pilot), notes=[UNEVEN]))
            elif (missed := self._missed(plan)) is None:
                sweeps = self._longer(plan, 3)
            else:
                return plan._replace(missed=missed)

    def _tempered(self, mixture: Mixture, sweeps: int) -> Plan:
        """Lengthen the schedule while that pays. It cannot even out the weights of modes that chains do not leave."""
        plan = self._tried(mixture, sweeps)
        while plan.spread > WIDEST + math.log(len(mixture.parts)) and self._affords(plan, 2):
            before, plan = plan, self._tried(mixture, self._longer(plan, float(np.clip(plan.spread / WIDEST, 2, 4))))
            if before.sweeps >= PATIENCE and plan.roughness > 0.85 * before.roughness:
                return min(before, plan, key=lambda each: each.sweeps * math.expm1(each.spread))
        return plan

    def _tried(self, mixture: Mixture, sweeps: int) -> Plan:
        progress.report(f"trying the likelihood with {sweeps} sweeps")
        self.budget -= sweeps * PILOT * len(mixture.parts)
        return Plan(mixture, sweeps, mixture.sample(mixture.parts, PILOT, sweeps, self.rng))

    def _affords(self, plan: Plan, growth: float) -> bool:
        sweeps = max(growth * plan.sweeps, 4)
        return sweeps <= MOST_SWEEPS and sweeps * (PILOT + FEWEST) * len(plan.mixture.parts) <= self.budget

    def _longer(self, plan: Plan, growth: float) -> int:
        if not self._affords(plan, growth := growth if self._affords(plan, growth) else 2):
            raise GaveUp(Result("unreliable", log_total(plan.pilot), notes=[UNEVEN]))
        return max(math.ceil(growth * plan.sweeps), 4)

    def _missed(self, plan: Plan) -> float | None:
        """E (1 − cap/w)₊ over chains under the likelihood itself. None if it is too large to leave out."""
        chains, pilot = plan.mixture.parts[0].chains, Weighted.joined(plan.pilot)
        wanted = LOOKS_PER_ERROR * UNSEEN / self.target
        looks = 1 if plan.sweeps else int(np.clip(CHECK_TIME / (wanted * chains.sweep_time) * LOOKS, 2, LOOKS))
        count = WIDTH * int(np.clip(wanted / looks / WIDTH, 2, MOST / WIDTH))
        states, shares = pilot.states.take(systematic(pilot.weights, count, self.rng)), []
        for _ in range(looks):
            states = chains.run(np.ones(2 + min(2 * plan.sweeps, 2 * LOOKS)), states)[1]
            shares.append(-np.expm1(np.minimum(plan.ceiling - plan.mixture.log_weights(states, plan.sweeps), 0)).mean())
        self.budget -= count * (looks + 2 * plan.sweeps)
        share = max(np.mean(shares), np.mean(shares[looks // 2 :]))  # it may still be rising
        return float(share + UNSEEN / (count * looks)) if share < self.target / 6 else None

    def _uncovered(self, plan: Plan) -> Fit | None:
        """Sites for the heaviest mode that the mixture's samples would all but miss."""
        if self.problem.prior.curvature is not None:
            return None
        mixture = plan.mixture
        for mode in self.modes:
            if mode.value < self.modes[0].value + math.log(self.target) - MODE_SLACK:
                break
            states = mixture.parts[0].chains.run(np.ones(1 + SETTLING), States.of_fit(mode, WIDTH, self.rng))[1]
            if np.mean(mixture.log_weights(states, plan.sweeps) > plan.ceiling) > 0.2:
                return self._sites_for(mode, states, plan)
        return None

    def _sites_for(self, mode: Fit, states: States, plan: Plan) -> Fit:
        """Its own. If those were tried, they favour other states, which sites under the likelihood cannot do."""
        rows, eta = mode.model.rows, states.eta(mode.model.rows)
        tried = sum(mode is other for other in self.tried)
        self.tried.append(mode)
        if tried > 1 or len(plan.mixture.parts) >= MOST_PARTS:
            raise GaveUp(Result("unreliable", log_total(plan.pilot), notes=[UNCOVERED]))
        sites = matching(rows.y, eta.mean(0), eta.var(0))
        if tried:
            sites = sites.towards(bounding(rows.y, np.sqrt((eta**2).mean(0))), 0.5)
        return Fit.of(self.problem, sites, mode.optimum.mean)

    # The measurement

    def _rounds(self, plan: Plan) -> list[Round] | None:
        """Independent rounds, until the target is met. None if the weights prove worse than in the pilot."""
        parts, rounds = plan.mixture.parts, list[Round]()
        wanted = math.expm1(plan.spread) / (0.7 * (1 - LINEAR_SHARE) * self.target) ** 2
        summary_se = self.options.get("summary_se") or 0.01
        wanted = max(wanted, min(0.25 * math.exp(plan.spread) / summary_se**2, 40 / self.target))
        most = min(MOST, KEPT_NUMBERS / self.problem.p)
        linear_se = LINEAR_SHARE * self.target * math.sqrt(max(wanted / most, 1))
        while True:
            count = int(max(min(wanted, most, self.budget / max(plan.sweeps, 1) / len(parts)), FEWEST))
            if rounds or any(part.se > linear_se for part in parts):
                parts = [self._part(part.fit, linear_se, part.chains) for part in parts]
            rounds.append(Round(parts, plan.mixture.sample(parts, count, plan.sweeps, self.rng)))
            self.budget -= max(plan.sweeps, 1) * count * len(parts)
            if _heavy(rounds):
                return None
            se = _pooled(rounds)[1] + plan.missed
            progress.report(f"standard error {se:.2g}, target {self.target:.2g}")
            spent = self.budget < max(plan.sweeps, 1) * FEWEST * len(parts) or len(rounds) >= MOST_ROUNDS
            if se <= self.target or spent or any(part.result.status != "ok" for part in parts):
                return rounds

    def _finished(self, plan: Plan, rounds: list[Round]) -> Result:
        value, se = _pooled(rounds)
        se += plan.missed
        if se > 2 * max(LARGEST_ERROR, self.target):
            return Result("unreliable", value, se, [UNEVEN])
        size = sum(len(sample.log_w) for sample in rounds[0].samples)
        kept = rounds[: max(min(KEPT, KEPT_NUMBERS // self.problem.p) // size, 1)]
        weighted = Weighted.joined([sample for each in kept for sample in each.samples])
        as_drawn = not plan.sweeps and len(plan.mixture.parts) == 1
        statistics, coefficients = summary(self.problem, weighted, [each.parts[0].result for each in kept if as_drawn])
        notes = [
            _account(plan, bool(self.method.routes)),
            *([SEARCHED] if self.problem.prior.curvature is None else []),
        ]
        if se > self.target:
            notes.append(
                Note("budget", f"the budget ended at a standard error of {se:.2g}, for a target of {self.target:.2g}")
            )
        status: Status = "imprecise" if se > self.target else "ok"
        return Result(status, value, se, notes, {}, statistics, coefficients, draws=weighted.draws())


def _heavy(rounds: list[Round]) -> bool:
    log_w = np.concatenate([sample.log_w for each in rounds for sample in each.samples])
    return tail_shape(log_w) > HEAVY_TAIL


def _pooled(rounds: list[Round]) -> tuple[float, float]:
    """The log of the rounds' mean, and its standard error."""
    values = np.array([[float(log_mean(sample.log_w)) for sample in each.samples] for each in rounds])
    errors: Array = np.array(
        [[part.se + relative_error(sample) for part, sample in zip(*each, strict=True)] for each in rounds]
    )
    total = float(np.logaddexp.reduce(values.ravel()))
    return total - math.log(len(rounds)), float(np.linalg.norm(np.exp(values - total) * errors))


def _account(plan: Plan, as_route: bool) -> Note:
    count = len(plan.mixture.parts)
    source = "one Gaussian fit" if count == 1 else f"{count} Gaussian fits"
    how = f"tempering in {plan.sweeps} sweeps" if plan.sweeps else "reweighting"
    code = ("route_" if as_route else "") + ("tempering" if plan.sweeps else "reweighting")
    return Note(code, f"by {how} from {source} to the likelihood", "info")
