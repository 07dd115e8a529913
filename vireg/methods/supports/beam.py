"""log Z as a sum over supports: a beam measures it, and Markov chains count what the beam cannot see.

The beam is blind behind a barrier, where a heavy support has only light ancestors. It seldom gets there, and then
with a huge weight. So its weights are capped, which makes its scatter an honest error, and exactly

    Σ w = E[capped beam] / E_posterior[share of a path that the cap leaves]

The chains estimate the divisor. They start from the search's modes and from the beam's own finds. What they visit
first is counted exactly, with its ancestors, and that usually leaves the cap next to nothing to cut.
"""

import functools
import math

import numpy as np

from vireg import progress
from vireg.methods.approximate.nmf import mean_field
from vireg.methods.result import Draws, Note, Result, Status
from vireg.methods.search import REMOTE_DEPTH, modes
from vireg.methods.summaries import Summary
from vireg.methods.supports.chains import Chains, TooLarge, Walked
from vireg.methods.supports.exchanges import Scale, differences, moves
from vireg.methods.supports.measures import DRAWS, FOLDS, Measure, Passes
from vireg.methods.supports.passes import Overgrown, Pass, Weighted
from vireg.methods.supports.posterior import summarise
from vireg.methods.supports.space import WORST_CONDITION, Slab, Space, rounded
from vireg.methods.supports.tree import OVERSHOOT, Known, Tree
from vireg.model.arrays import Array
from vireg.model.problem import Problem

LARGEST_SUPPORT = 100  # beyond it, routes that draw the coefficients are far cheaper
NARROWEST, WIDEST = 32, 2**15  # supports followed at each size
LESSONS = 3  # the most rounds in which what the beam missed is made known
SMALL_SHARE = 0.02  # missed by the beam, that the chains measure more cheaply than another round would remove it
PROGRESS = 0.7  # a round must cut the missed share to this much of what it was, or it is the last
LEAST_SEEN = 0.02  # below this share, too few of the chains' draws bear on the result
SIGHTINGS = 8  # the draws expected of a mode that holds a standard error's worth of the mass
SURPRISE = 20  # one cut that is so many times all that is expected comes by chance at most one time in as many
LARGEST_ERROR = 0.1  # beyond it, the passes' mean is too skewed for its standard error to describe
DENSE = Note("dense", f"the posterior has supports of over {LARGEST_SUPPORT} columns", "error")
FEW_DRAWS = 8  # a chain, at a time, where rows are formed on demand
MOST_PATHS = 2**22  # members of the chains' draws that are held


def applies(problem: Problem) -> bool:
    slab = Slab.of(problem.prior)
    return slab is not None and problem.d.max() < WORST_CONDITION * slab.ridge


def least_time(problem: Problem) -> float:
    """The nanoseconds of a pilot, which grow steeply with the size of the supports."""
    size = problem.p - problem.tilt(mean_field(problem).theta, problem.d).zero.sum()
    return 5e7 + 50 * problem.p * size**3


def sound(value: float, se: float, target: float, searched: str, summary: Summary, draws: Draws) -> Result:
    notes = [Note("budget", f"the budget ended at a standard error of {se:.2g}")] if se > target else []
    status: Status = "imprecise" if notes else "ok"
    return Result(status, value, se, [*notes, Note("searched", searched, "info")], {}, *summary, draws=draws)


def _supports_of_mean_field(problem: Problem) -> list[Array]:
    """Of its heavy optima that the search lacks. Its shuffled starts sometimes find one."""
    best, known = mean_field(problem), {tuple(support) for support in modes(problem).supports}
    heavy = (optimum for optimum in (best, *best.rivals) if optimum.value > best.value - REMOTE_DEPTH)
    found = {tuple(np.flatnonzero(problem.tilt(optimum.theta, problem.d).zero < 0.5)) for optimum in heavy}
    return [np.array(support, int) for support in sorted(found - known) if len(support) <= LARGEST_SUPPORT]


class Beam:
    """Making one runs the pilot. Then `doubt` says why the route is unsound here, or `work` what it would cost."""

    def __init__(self, problem: Problem, rng: np.random.Generator, threads: int = 1, se: float = 0.01) -> None:
        slab, shifts = Slab.of(problem.prior), problem.setting.shifts
        assert slab is not None, "the beam needs a spike and a centred normal slab"
        shifts = np.zeros(problem.p) if shifts is None else shifts
        self.problem, self.rng, self.ridge, self.found = problem, rng, slab.ridge, modes(problem)
        self.optima = [*self.found.supports, *_supports_of_mean_field(problem)]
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
        return float(self.problem.scales.log_z(self.now.value + self.offset))

    def work(self, se: float) -> float:
        """The further work that this standard error needs."""
        if self.doubt:
            return math.inf
        beam, chains = self._growth(min(se, LARGEST_ERROR))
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
        best, *others = self.optima
        exchanges = [*differences(best, further), *self.found.exchanges, *differences(best, others)]
        return moves(self.space, Scale(self.ridge), best, exchanges)

    def _explore(self) -> None:
        """Half of the chains start at the known modes, and the rest where a narrow beam finds mass."""
        supports = self.optima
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
            if missed < SMALL_SHARE or missed > PROGRESS * before or lesson == LESSONS:
                break
            self.lessons = self.lessons.joined(self.audit)
            self._survey()
        self._restart(NARROWEST)
        if self.now.seen < LEAST_SEEN:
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
        self.now = Measure(self.tree, passes, self.audit)

    def _add_draws(self, count: int) -> None:
        begun = self.spent
        self.audit = self.audit.joined(self._traced(count))
        self.chain_work += self.spent - begun
        self.now = Measure(self.tree, self.passes, self.audit)

    def _growth(self, se: float) -> tuple[float, float]:
        """The factors by which the passes and the chains should grow, for the least work in all."""
        if self.now.se <= se:
            return 1.0, 1.0
        variances, works = self.now.variances, [self.passes.work, self.chain_work]
        allowed = np.sqrt(variances * works)
        allowed *= se**2 / allowed.sum()
        slack = np.maximum(allowed - variances, 0)  # one part is already good enough, which leaves the other more
        beam, chains = np.maximum(variances / np.maximum(allowed + slack[::-1], 1e-300), 1.0)
        return float(beam), float(chains)

    def _refine(self, se: float, budget: float) -> None:
        """Grow the passes and the chains in stages, a fifth beyond what seems needed, so that few stages do."""
        while self.now.se > se:
            progress.report(f"standard error {self.now.se:.2g}, target {se:.2g}")
            beam, chains = self._growth(se)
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
        now, worst = self.now, Weighted.joined(self.passes.worst)
        allowed = (1 - now.seen + now.se) * len(self.passes.totals) * self.passes.width / OVERSHOOT
        if worst.log_weights.max(initial=0) <= math.log1p(SURPRISE * allowed):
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
        now, value = self.now, self.log_z
        if now.se > LARGEST_ERROR:
            note = Note("uneven_weights", "too many supports share the mass for the beam to count them", "error")
            return Result("unreliable", value, now.se, [note])
        draws = now.draws(self.rng)
        return sound(value, now.se, se, self.found.account, summarise(self.problem, now.moments(), draws, {}), draws)


_DOUBTS: dict[type, Note] = {
    TooLarge: DENSE,
    Overgrown: Note("barrier", "the beam over supports met far more mass than its pilot did", "error"),
}
