"""log Z as a sum over supports: a beam measures it, and Markov chains count what the beam cannot see.

The beam is blind behind a barrier, where a heavy support has only light ancestors. It seldom gets there, and then
with a huge weight. So its weights are capped, which makes its scatter an honest error, and exactly

    Σ w = E[capped beam] / E_posterior[share of a path that the cap leaves]

The chains estimate the divisor. They start from the search's modes and from the beam's own finds. What they visit
first is counted exactly, with its ancestors, and that usually leaves the cap next to nothing to cut.
"""

import functools
import math
from dataclasses import dataclass, field

import numpy as np

from vireg import progress
from vireg.methods.result import Draws, Note, Result, Status
from vireg.methods.search import modes
from vireg.methods.summaries import Summary
from vireg.methods.supports.chains import Chains, TooLarge, Walked, are_stuck, frequencies
from vireg.methods.supports.exchanges import Scale, differences, moves
from vireg.methods.supports.passes import Overgrown, Pass, Weighted
from vireg.methods.supports.posterior import summarise
from vireg.methods.supports.space import WORST_CONDITION, Slab, Space, rounded, stacked
from vireg.methods.supports.tree import OVERSHOOT, Known, Tree
from vireg.model.arrays import Array
from vireg.model.problem import Problem

FOLDS = 24  # chains, and the fewest passes
LARGEST_SUPPORT = 100  # beyond it, routes that draw the coefficients are far cheaper
NARROWEST, WIDEST = 32, 2**15  # supports followed at each size
LESSONS = 3  # the most rounds in which what the beam missed is made known
SMALL_SHARE = 0.02  # missed by the beam, that the chains measure more cheaply than another round would remove it
LEAST_SEEN = 0.02  # below this share, too few of the chains' draws bear on the result
SIGHTINGS = 8  # the draws expected of a mode that holds a standard error's worth of the mass
LARGEST_ERROR = 0.1  # beyond it, the passes' mean is too skewed for its standard error to describe
FEW_FAMILIES = 3  # so many are all absent one time in twenty
DENSE = Note("dense", f"the posterior has supports of over {LARGEST_SUPPORT} columns", "error")
FEW_DRAWS = 8  # a chain, at a time, where rows are formed on demand
DRAWS = 4096
MOST_PATHS = 2**23  # members of the chains' draws that are held


def applies(problem: Problem) -> bool:
    slab = Slab.of(problem.prior)
    return slab is not None and problem.d.max() < WORST_CONDITION * slab.ridge


def sound(value: float, se: float, target: float, searched: str, summary: Summary, draws: Draws | None) -> Result:
    notes = [Note("budget", f"the budget ended at a standard error of {se:.2g}")] if se > target else []
    status: Status = "imprecise" if notes else "ok"
    return Result(status, value, se, [*notes, Note("searched", searched, "info")], {}, *summary, draws=draws)


@dataclass
class Passes:
    """Independent passes at one width, added up in folds."""

    width: float
    moments: Array
    totals: list[float] = field(default_factory=list)
    drawn: list[Weighted] = field(default_factory=list)  # from the first pass of each fold
    worst: list[Weighted] = field(default_factory=list)
    work: float = 0.0


@dataclass(frozen=True)
class Estimate:
    value: float  # log Σ w
    seen: float
    beam_variance: float
    chain_variance: float

    @property
    def se(self) -> float:
        return math.sqrt(self.beam_variance + self.chain_variance)


class Beam:
    """Making one runs the pilot. Then `doubt` says why the route is unsound here, or `work` what it would cost."""

    def __init__(self, problem: Problem, rng: np.random.Generator, threads: int = 1, se: float = 0.01) -> None:
        slab, shifts = Slab.of(problem.prior), problem.setting.shifts
        assert slab is not None, "the beam needs a spike and a centred normal slab"
        shifts = np.zeros(problem.p) if shifts is None else shifts
        self.problem, self.rng, self.ridge, self.found = problem, rng, slab.ridge, modes(problem)
        self.offset = problem.p * slab.log_spike - float(problem.prior.log_shifted_mass(shifts).sum())
        self.space = Space(problem.coupling, problem.d, problem.h, slab.log_odds + shifts, threads)
        self.count = int(np.clip(SIGHTINGS / se / FOLDS, 16, 256))  # draws a chain in a round
        self.doubt: Note | None = None
        try:
            self._explore()
            self._learn()
        except (TooLarge, Overgrown) as error:
            self.doubt = _DOUBTS[type(error)]

    @property
    def spent(self) -> float:
        """The work so far, in estimated nanoseconds."""
        return self.space.work

    @property
    def log_z(self) -> float:
        """The estimate so far."""
        return float(self.problem.scales.log_z(self._estimate().value + self.offset))

    def work(self, se: float) -> float:
        """The further work that this standard error needs."""
        if self.doubt:
            return math.inf
        beam, chains = self._growth(self._estimate(), min(se, LARGEST_ERROR))
        return (beam - 1) * self.passes.work + (chains - 1) * self.chain_work

    def run(self, se: float, budget: float, summary_se: float = 0.01) -> Result:
        """Go on until the standard errors of log Z and of the inclusions are met, or `spent` would pass the budget."""
        aim = min(se, 0.8 * LARGEST_ERROR)
        for attempt in range(LESSONS + 1):
            try:
                if not self.doubt:
                    self._refine(aim, budget)
                    if attempt < LESSONS and self._follow_up():
                        continue
            except (TooLarge, Overgrown) as error:
                self.doubt = _DOUBTS[type(error)]
            if self.doubt:
                return Result("unreliable", notes=[self.doubt])
            result = self._result(se)
            shortfall = np.max(result.coefficients.get("inclusion_se", 0.0)) / summary_se
            if shortfall <= 1 or result.se > aim:
                break
            aim = 0.9 * result.se / shortfall
        return result

    def _moves(self, further: list[Array]) -> Array:
        best, *others = self.found.supports
        exchanges = [*differences(best, further), *self.found.exchanges, *differences(best, others)]
        return moves(self.space, Scale(self.ridge), best, exchanges)

    def _explore(self) -> None:
        """Half of the chains start at the search's modes, and the rest where a narrow beam finds mass."""
        supports = self.found.supports
        if len(supports[0]) > LARGEST_SUPPORT:
            raise TooLarge
        self.chains = Chains(self.space, self._moves([]), LARGEST_SUPPORT)
        self.chains.start([supports[index % len(supports)] for index in range(FOLDS // 2)], self.rng)
        self.spacing = self.chains.spacing(len(supports[0]) + 1)
        self.lessons = self.chains.walk(self.count if self.space.whole else FEW_DRAWS, self.spacing, self.ridge)
        self.spacing = self.chains.spacing(np.sum(self.lessons.members >= 0, axis=1).mean())
        self._survey()
        sample = self.tree.sample
        chances = np.exp(sample.log_weights - np.logaddexp.reduce(sample.log_weights))
        chosen = rounded(chances * FOLDS, self.rng)[::2]
        self.chains.start(list(sample.members[np.resize(chosen, FOLDS // 2)]), self.rng)
        self.chains.walk(4, self.spacing, self.ridge)

    def _traced(self, count: int) -> Walked:
        """Where rows are formed on demand, a few draws at a time, so that they are traced while theirs are at hand."""
        counts = [count] if self.space.whole else [FEW_DRAWS] * math.ceil(count / FEW_DRAWS)
        walks = (self.tree.traced(self.chains.walk(each, self.spacing, self.ridge), self.rng) for each in counts)
        return functools.reduce(Walked.joined, walks)

    def _survey(self) -> None:
        self.tree = Tree.surveyed(self.space, self.ridge, Known(self.space, self.lessons), self.rng)

    def _learn(self) -> None:
        """Make known what the chains see and the beam does not, for as long as that helps. Then try narrow passes."""
        missed = math.inf
        for lesson in range(LESSONS + 1):
            begun = self.spent
            self.audit = self._traced(self.count)
            self.chain_work = self.spent - begun
            missed, before = 1 - self.tree.sees(self.audit, NARROWEST)[0].mean(), missed
            if missed < SMALL_SHARE or missed > 0.7 * before or lesson == LESSONS:
                break
            self.lessons = self.lessons.joined(self.audit)
            self._survey()
        self._restart(NARROWEST)
        if self._estimate().seen < LEAST_SEEN:
            self.doubt = Note("barrier", "most of the posterior lies where the beam over supports is blind", "error")

    def _restart(self, width: float) -> None:
        self.passes = Passes(width, np.zeros((FOLDS, 3, self.space.p)))
        self._add_passes(1)

    def _add_passes(self, rounds: int) -> None:
        passes, begun = self.passes, self.spent

        def run(rng: np.random.Generator) -> tuple[float, Pass]:
            return self.tree.run(passes.width, 0 if passes.drawn else 2 * DRAWS // FOLDS, rng)

        for _ in range(rounds):
            totals, found = zip(*self.space.map(run, self.rng.spawn(FOLDS)), strict=True)
            passes.totals += totals
            passes.moments += [each.moments for each in found]
            passes.drawn = passes.drawn or [each.drawn for each in found]
            passes.worst += [each.worst for each in found]
            self.space.work += sum(each.work for each in found)
        passes.work += self.spent - begun

    def _add_draws(self, count: int) -> None:
        begun = self.spent
        self.audit = self.audit.joined(self._traced(count))
        self.chain_work += self.spent - begun

    def _totals(self) -> Array:
        """Each pass's estimate, over the pilot's."""
        return np.exp(self.tree.known.supports.log_weights - self.tree.log_total).sum() + np.array(self.passes.totals)

    def _estimate(self) -> Estimate:
        totals, audit, width = self._totals(), self.audit, self.passes.width
        seen, peaks = self.tree.sees(audit, width)
        by_chain = np.bincount(audit.chains, seen) / np.bincount(audit.chains)
        share = max(float(by_chain.mean()), 1e-300)
        beam = float(np.var(totals / totals.mean(), ddof=1)) / len(totals) * (1 + 4 / len(totals))
        # The chains show the large families too. Where the passes should have met only a few, they may have met none.
        order = np.argsort(-peaks)
        masses, lumps = np.cumsum(seen[order]) / (share * len(seen)), peaks[order] / len(totals)
        beam = max(beam, float(np.max(np.minimum(masses * lumps, FEW_FAMILIES * lumps**2))))
        if are_stuck(frequencies(audit.members, audit.chains, self.space.p), 2):
            scatter = float(np.max((by_chain - share) ** 2))  # any one of them may be in the mode that matters
        else:
            scatter = float(by_chain.var(ddof=1)) / FOLDS * (1 + 4 / FOLDS)
        unsighted = (3 / len(seen)) ** 2  # the rule of three, since the draws are worth about half their number
        value = self.tree.log_total + math.log(totals.mean() / share)
        return Estimate(value, share, beam, (scatter + unsighted) / max(share, 1e-9) ** 2)

    def _growth(self, now: Estimate, se: float) -> tuple[float, float]:
        """The factors by which the passes and the chains should grow, for the least work in all."""
        if now.se <= se:
            return 1.0, 1.0
        variances, works = np.array([now.beam_variance, now.chain_variance]), [self.passes.work, self.chain_work]
        allowed = np.sqrt(variances * works)
        allowed *= se**2 / allowed.sum()
        slack = np.maximum(allowed - variances, 0)  # one part is already good enough, which leaves the other more
        beam, chains = np.maximum(variances / np.maximum(allowed + slack[::-1], 1e-300), 1.0)
        return float(beam), float(chains)

    def _refine(self, se: float, budget: float) -> None:
        while (now := self._estimate()).se > se:
            progress.report(f"standard error {now.se:.2g}, target {se:.2g}")
            beam, chains = self._growth(now, se)
            wanted = 1.2 * (beam - 1) * self.passes.work + 1.2 * (chains - 1) * self.chain_work
            affordable = min((budget - self.spent) / max(wanted, 1.0), 1.0)
            beam, chains = 1 + (beam - 1) * affordable, 1 + (chains - 1) * affordable
            passes, begun = self.passes, self.spent
            rounds = len(passes.totals) // FOLDS
            if beam > 3 and passes.width < WIDEST:  # a wider beam is cheaper, and leaves less to the chains
                self._restart(min(passes.width * rounds * min(beam, 32), WIDEST))
                continue
            if beam > 1 and (affordable == 1 or (beam - 1) * rounds >= 1):
                self._add_passes(math.ceil(min(beam - 1, 3) * rounds))
            count = len(self.audit.chains) // FOLDS
            if chains > 1 and (affordable == 1 or chains > 1.2) and self.audit.members.size < MOST_PATHS:
                self._add_draws(math.ceil(np.clip(1.2 * (chains - 1), 0.2, 3) * count))
            if self.spent == begun:
                return

    def _follow_up(self) -> bool:
        """If the cap cut off more than the chains allow for, send some there, and begin again. Say whether it did."""
        now, worst = self._estimate(), Weighted.joined(self.passes.worst)
        allowed = (1 - now.seen + now.se) * len(self.passes.totals) * self.passes.width / OVERSHOOT
        if worst.log_weights.max(initial=0) <= math.log1p(20 * allowed):
            return False
        members = worst.members[worst.log_weights.argmax()]
        self.chains.moves = self._moves([members[members >= 0]])
        del self.chains.each[-FOLDS // 6 :]
        self.chains.start([members] * (FOLDS - len(self.chains.each)), self.rng)
        self.lessons = self.lessons.joined(self.chains.walk(self.count, self.spacing, self.ridge))
        self._survey()
        self._learn()
        return True

    def _result(self, se: float) -> Result:
        now, value = self._estimate(), self.log_z
        if now.se > LARGEST_ERROR:
            note = Note("uneven", "too many supports share the mass for the beam to count them", "error")
            return Result("unreliable", value, now.se, [note])
        missed = self._missed()
        draws = self._draws(missed)
        return sound(
            value, now.se, se, self.found.account, summarise(self.problem, self._moments(missed), draws, {}), draws
        )

    def _missed(self) -> list[tuple[Array, Array]]:
        """For each chain, supports and their shares of the posterior that the cap cut off."""
        every = 1 + len(self.audit.chains) // (4 * DRAWS)
        audit = Walked(*(values[::every] for values in self.audit))
        shares = (1 - self.tree.sees(audit, self.passes.width)[0]) / np.bincount(audit.chains)[audit.chains]
        places = [np.flatnonzero((audit.chains == fold) & (shares > 0)) for fold in range(FOLDS)]
        return [(audit.members[own], shares[own]) for own in places]

    def _moments(self, missed: list[tuple[Array, Array]]) -> Array:
        """Each fold's estimate. The ratio is linearised about the whole, so that the folds' mean is the whole's."""
        known, totals = self.tree.known.supports, self._totals().reshape(-1, FOLDS).mean(0)
        weights = np.exp(known.log_weights - self.tree.log_total)
        exact = self.space.moments(known.members[weights > 1e-12], weights[weights > 1e-12], self.ridge)
        sums = exact + self.passes.moments * (FOLDS / len(self.passes.totals))
        centre, seen = sums.mean(0) / totals.mean(), np.array([1 - shares.sum() for _, shares in missed])
        departures = (sums - np.multiply.outer(totals, centre)) * (seen.mean() / totals.mean())
        rest = [self.space.moments(members, shares, self.ridge) for members, shares in missed]
        return np.multiply.outer(seen, centre) + departures + rest

    def _draws(self, missed: list[tuple[Array, Array]]) -> Draws:
        chosen, masses = [], []
        seen = 1 - np.mean([shares.sum() for _, shares in missed])
        for drawn, (members, shares) in zip(self.passes.drawn, missed, strict=True):
            parts = [self.tree.known.supports, drawn]
            weights = [np.exp(part.log_weights - self.tree.log_total) * seen / self._totals().mean() for part in parts]
            masses.append(sum(each.sum() for each in (*weights, shares)))
            pools = zip((parts[0].members, drawn.members, members), (*weights, shares), strict=True)
            chosen.append(stacked(pool[rounded(each * (DRAWS / FOLDS / masses[-1]), self.rng)] for pool, each in pools))
        batches = np.repeat(np.arange(FOLDS), [len(each) for each in chosen])
        weights = (np.array(masses) / np.bincount(batches))[batches]
        return Draws(self.space.coefficients(stacked(chosen), self.ridge, self.rng), weights / weights.sum(), batches)


_DOUBTS: dict[type, Note] = {
    TooLarge: DENSE,
    Overgrown: Note("barrier", "the beam over supports met far more mass than its pilot did", "error"),
}
