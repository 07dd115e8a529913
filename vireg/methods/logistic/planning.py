"""How to reweight: under which sites, and with how many sweeps of tempering.

Weights cannot show what the sites leave out, so before they are believed:

- their spread and their tail must be small;
- Markov chains under the likelihood itself must seldom reach a state that would weigh more than the cap;
- no mode that the search found, and that could matter, may weigh more than that.

Failing the first two, the likelihood is tempered in by ever more sweeps. Failing the third, that mode's own sites join
the mixture.
"""

import math
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from vireg import progress
from vireg.compiled.lanes import WIDTH
from vireg.methods.apply import apply
from vireg.methods.exact.draws import exact_draws
from vireg.methods.logistic.averages import Weighted
from vireg.methods.logistic.chains import Chains
from vireg.methods.logistic.fits import Fit, fits
from vireg.methods.logistic.parts import Mixture, Part, log_total
from vireg.methods.logistic.sites import bounding, matching
from vireg.methods.logistic.states import States
from vireg.methods.method import Method
from vireg.methods.resampling import systematic
from vireg.methods.result import SOUND, Draws, Note, Result
from vireg.methods.sampling.job import DEFAULT_TIME, LEAST_TARGET, TARGET_SHARE
from vireg.methods.sampling.weights import log_mean, spread
from vireg.model.problem import Problem

PILOT_ERROR, PILOT = 0.1, 512  # of the linear method's first runs; and the states that judge a plan
FEWEST, MOST = 1024, 8192  # states in a round
NUMBERS = 2**23  # in the states that are held at once
LINEAR_SHARE = 0.6  # of the standard error
WORTH_REFITTING, REFITS = 0.3, 3  # the weights' spread from which the sites are matched to the draws, and how often
WIDEST = 0.8  # spread of the weights, beyond which more sweeps cost less than more states
UNUSABLE = 3.0  # spread, at which a pilot has only 25 effective states
PATIENCE = 40  # sweeps, from which more of them must show a gain
MOST_SWEEPS = 1000
CAP = math.log(20)  # over the mean weight, with the weights' spread on top
UNSEEN = 1.0  # the chains may have missed a share of so many over the looks taken at them
LOOKS_PER_ERROR = 8  # so that this share is an eighth of the target
LOOKS, CHECK_TIME = 8, 3e9  # at each chain, if so many nanoseconds allow it
MODE_SLACK = 5.0  # nats by which two fits may misjudge the ratio of their modes' masses
UNCOVERED_SHARE = 0.15  # of a mode, over the cap; less is left to the chains' check
CAUTION = (0.0, 0.25, 1.0)  # how far a mode's sites move towards a lower bound, in each try
SETTLING = 3  # sweeps in which a draw from a fit becomes one from its mode
ROUGH = 0.03  # the target beyond which the default budget shrinks, since rough values are asked for by the hundred
MOST_PARTS = 8
UNEVEN = Note("uneven_weights", "the likelihood is too far from any Gaussian fit, as near a separation", "error")
UNCOVERED = Note("missed_mode", "the draws miss a mode of the logistic posterior that the search found", "error")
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


class Planner:
    def __init__(
        self,
        method: Method,
        problem: Problem,
        rng: np.random.Generator,
        threads: int,
        se: float | None,
        options: dict[str, Any],
    ) -> None:
        self.method, self.problem, self.rng, self.threads, self.options = method, problem, rng, threads, options
        self.modes = fits(self.problem)
        first = self.first = self._refitted(self.part(self.modes[0], max(PILOT_ERROR, LINEAR_SHARE * (se or 0))))
        self.tried = {id(self.modes[0]): [first]}  # the parts that were made for each mode
        self.target = se or max(LEAST_TARGET, TARGET_SHARE * (first.log_z - first.fit.of_sites))
        time = DEFAULT_TIME / 2 * min(ROUGH / self.target, 1.0)
        self.budget = self.options.get("budget") or time / first.chains.sweep_time  # sweeps × chains

    # The linear problems

    def part(self, fit: Fit, se: float, chains: Chains | None = None) -> Part:
        result = apply(self.method, fit.linear, self.rng, self.threads, se=se, **self.options)
        if result.status not in SOUND:
            raise GaveUp(
                replace(result, value=self.modes[0].value if np.isfinite(result.value) else math.nan, columns={})
            )
        if (draws := result.draws or self._exact_draws(fit)) is None:
            raise GaveUp(Result("skipped", notes=[NO_DRAWS]))
        return Part(fit, chains or Chains(fit, self.rng, self.threads), result, draws)

    def _exact_draws(self, fit: Fit) -> Draws | None:
        count = int(np.clip(NUMBERS / 2 / self.problem.p, FEWEST, MOST))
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
            part = self.part(Fit.of(self.problem, sites, part.fit.optimum.mean), max(PILOT_ERROR, part.se))
            sample, before = part.sample(PILOT, 0, self.rng), sample
            if (found := spread(sample.log_w)) < best[0]:
                best = found, part
            if sample.log_w.std() > 0.85 * before.log_w.std():
                break
        return best[1]

    # The plan

    def planned(self, mixture: Mixture, sweeps: int) -> Plan:
        """Add sweeps and parts until the checks are passed."""
        while True:
            plan = self._tempered(mixture, sweeps)
            if wider := self._widened(plan):
                mixture = wider
            elif plan.spread > UNUSABLE:
                raise GaveUp(Result("unreliable", log_total(plan.pilot), notes=[UNEVEN]))
            elif (missed := self._missed(plan)) is None:
                sweeps = self.longer(plan, 3)
            else:
                return plan._replace(missed=missed)

    def _tempered(self, mixture: Mixture, sweeps: int) -> Plan:
        """Lengthen the schedule while that pays. It cannot even out the weights of modes that chains do not leave."""
        plan = self._tried(mixture, sweeps)
        while plan.spread > WIDEST + math.log(len(mixture.parts)) and self._affords(plan, 2):
            before, plan = plan, self._tried(mixture, self.longer(plan, float(np.clip(plan.spread / WIDEST, 2, 4))))
            if (
                before.sweeps >= PATIENCE
                and plan.roughness > 0.85 * before.roughness
                and plan.spread > 0.7 * before.spread
            ):
                return min(before, plan, key=lambda each: each.sweeps * math.expm1(each.spread))
        return plan

    def _tried(self, mixture: Mixture, sweeps: int) -> Plan:
        progress.report(f"trying the likelihood with {sweeps} sweeps")
        self.budget -= sweeps * PILOT * len(mixture.parts)
        return Plan(mixture, sweeps, mixture.sample(mixture.parts, PILOT, sweeps, self.rng))

    def _affords(self, plan: Plan, growth: float) -> bool:
        sweeps = max(growth * plan.sweeps, 4)
        return sweeps <= MOST_SWEEPS and sweeps * (PILOT + FEWEST) * len(plan.mixture.parts) <= self.budget

    def longer(self, plan: Plan, growth: float) -> int:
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
            shares.append(plan.mixture.over(plan.ceiling, states, plan.sweeps).mean())
        self.budget -= count * (looks + 2 * plan.sweeps)
        share = max(np.mean(shares), np.mean(shares[looks // 2 :]))  # it may still be rising
        return float(share + UNSEEN / (count * looks)) if share < self.target / 6 else None

    def _widened(self, plan: Plan) -> Mixture | None:
        """With sites for the heaviest mode that the mixture's samples would all but miss, if there is one."""
        mixture, ceiling = plan.mixture, log_total(plan.pilot) + CAP
        for mode in self.modes if self.problem.prior.curvature is None else ():
            if mode.value < self.modes[0].value + math.log(self.target) - MODE_SLACK:
                break
            states = mixture.parts[0].chains.run(np.ones(1 + SETTLING), self._drawn_from(mode))[1]
            if mixture.over(ceiling, states, plan.sweeps).mean() > UNCOVERED_SHARE:
                return self._with_sites_for(mode, states, plan)
        return None

    def _drawn_from(self, mode: Fit) -> States:
        """Under another mode's sites α may be far out, and states that fit so badly would pass any check of weights."""
        states, shift = States.of_fit(mode, WIDTH, self.rng), mode.centred[0] - mode.moments[0]
        return states._replace(alpha=states.alpha + np.linalg.lstsq(mode.model.rows.z, shift)[0])

    def _with_sites_for(self, mode: Fit, states: States, plan: Plan) -> Mixture:
        """Its own. If those were tried, they favour other states, so they give way to some nearer to a lower bound."""
        rows, eta, tried = mode.model.rows, states.eta(mode.model.rows), self.tried.setdefault(id(mode), [])
        if len(tried) >= len(CAUTION) or len(plan.mixture.parts) >= MOST_PARTS:
            raise GaveUp(Result("unreliable", log_total(plan.pilot), notes=[UNCOVERED]))
        bound = bounding(rows.y, np.sqrt((eta**2).mean(0)))
        sites = matching(rows.y, eta.mean(0), eta.var(0)).towards(bound, CAUTION[len(tried)])
        kept = [part for part in plan.mixture.parts if not any(part is other for other in tried)]
        tried.append(self.part(Fit.of(self.problem, sites, mode.optimum.mean), PILOT_ERROR))
        return Mixture([*kept, tried[-1]])
