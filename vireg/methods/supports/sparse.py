"""The evidence and the posterior under `prior: sparse`, by chains on the supports S and the slab's variance g.

The chains give the posterior up to a constant. Any other route gives the evidence Z₀ = Σ w₀(S) at one typical value of
the hyperparameters, and then, after Chib (1995),

    evidence = Z₀ / E_posterior[w₀(S) / w(S)]

where w(S) has the hyperparameters integrated out. So the standard error includes that integral.

Where dense models matter too, the prior is cut at an inclusion that gives a few columns. The chains take the part
below, and the `ladder` the part above. Its evidence at the cut then serves as Z₀, if the chains often go there.
"""

import math
from collections.abc import Callable
from functools import cache, partial
from typing import NamedTuple

import numpy as np

from vireg import progress
from vireg.methods.result import SOUND, Note, Result
from vireg.methods.search import modes
from vireg.methods.search.neighbours import neighbours
from vireg.methods.supports.beam import DENSE, LARGEST_ERROR, LARGEST_SUPPORT, sound
from vireg.methods.supports.chains import Chain, Chains, TooLarge, are_stuck, frequencies
from vireg.methods.supports.curve import Curve
from vireg.methods.supports.exchanges import Scale, differences, log_weights, moves
from vireg.methods.supports.full import FullModel
from vireg.methods.supports.ladder import Ladder
from vireg.methods.supports.measures import FOLDS
from vireg.methods.supports.posterior import summarise
from vireg.methods.supports.roaming import REACH, Model, Posterior, Sample, sample
from vireg.methods.supports.space import Space, new_stream, stacked
from vireg.methods.supports.strata import Stratum, joined, pseudo_values, standard_error
from vireg.model.arrays import Array
from vireg.model.couplings import LARGEST_DENSE, Factored
from vireg.model.families import normal, spike_slab
from vireg.model.problem import Problem
from vireg.model.sparse import Sparse

LARGEST_WHOLE = 127  # columns: up to this many, the chains may go to the full model. They cross k sizes in k² steps
CUT_SIZE = 16  # columns that the prior expects at the cut
TIED = 0.1  # the error of a pilot's ratio at the cut, under which the ladder serves as the anchor
LADDER_SHARE = 0.7  # of the target errors
DENSE_SHARE = 0.2  # of the target error: the most that unvisited dense models may hold
NEGLIGIBLE = 14.0  # nats under the best mode
SEARCHES, LOWERED = 3, 0.8  # the search is repeated while what it finds lowers σ² by this factor, and so shows more
ALIKE = (0.4, 1.0, 0.05)  # differences in the logs of a Point's values, at which it serves as well as an anchor
MOST_NUMBERS = 2**22  # members of the draws that are held; beyond it they are thinned
COUNT = 32  # draws a chain in a round of the pilot
WIDENING = 1.1  # for Student's t on FOLDS − 1 degrees of freedom, and the jackknife's own noise
UNMIXED = Note("unmixed", "the chains on the supports did not mix", "error")
SLOW = Note(
    "slow_mixing", "many effects on highly correlated columns leave the chains too slow for the budget", "error"
)
ROUNDING = Note("rounding", "the columns fit the response to within rounding", "error")


class Declined(Exception):
    """With the Note that says why."""


class Goal(NamedTuple):
    se: float
    summary_se: float
    budget: float  # estimated nanoseconds, for the chains
    anchor: Callable[[Problem, float], Result]  # solves a problem with fixed hyperparameters to a standard error


class Point(NamedTuple):
    """Values of the hyperparameters."""

    inclusion: float
    g: float
    sigma2: float

    @property
    def scale(self) -> Scale:
        return Scale(1 / self.g, self.sigma2, math.log(self.inclusion / (1 - self.inclusion)))

    def fixed(self, problem: Problem) -> Problem:
        return problem.varied(spike_slab(self.inclusion, normal(sd=math.sqrt(self.g * self.sigma2))), self.sigma2)


class Estimate(NamedTuple):
    whole: Stratum
    se: float
    unvisited: float  # the share of the evidence that dense models may hold beyond the chains' reach
    shortfall: float  # the factor by which the chains are too short for the errors
    mixed: bool


class Anchor(NamedTuple):
    """Z₀, and what turns it into the mass of the chains' part."""

    value: float
    se: float
    log_ratios: Callable[[Posterior], Array]


class Dense(NamedTuple):
    """The ladder's part."""

    stratum: Stratum
    se: float  # that it gives to the whole log evidence


def applies(problem: Problem) -> bool:
    data, is_sparse = problem.data, isinstance(problem.setting.unknowns, Sparse)
    has_spectrum = problem.p <= LARGEST_DENSE or (isinstance(data.gram, Factored) and data.n <= LARGEST_DENSE)
    return is_sparse and has_spectrum and data.n > 4 and data.diagonal.max() > 0


def run(problem: Problem, rng: np.random.Generator, threads: int, goal: Goal) -> Result:
    """The value is the log evidence."""
    try:
        return _Route(problem, rng, threads, goal).solve()
    except TooLarge:
        return Result("unreliable", notes=[DENSE])
    except Declined as reason:
        return Result("unreliable", notes=list(reason.args))


def _too_slow(curve: Curve) -> Result:
    return Result("unreliable", float(curve.log_mass[0]) - math.log(curve.share), curve.errors.se, [SLOW])


class _Route:
    def __init__(self, problem: Problem, rng: np.random.Generator, threads: int, goal: Goal) -> None:
        data, self.problem, self.rng, self.goal = problem.data, problem, rng, goal
        self.space = Space(data.gram, data.diagonal, data.xty, problem.shifts, threads)
        largest = problem.p if problem.p <= LARGEST_WHOLE else LARGEST_SUPPORT
        self.fixed = cache(lambda point: point.fixed(problem))  # each keeps its search
        self.model = self.uncut = Model(problem, self.space, largest)
        self.full = FullModel(self.model)
        self.chains = Chains(self.space, moves(self.space, Scale(1.0), np.empty(0, int), []), largest)
        self.spacing, self.account, self.aim = 16, "", min(goal.se, 0.8 * LARGEST_ERROR)
        self.heavy = np.full((1, 1), -1)  # the search's modes

    def solve(self) -> Result:
        p = self.problem.p
        if p <= LARGEST_WHOLE:
            return self.measure(self._anchor(self.explore()))
        self.model = cut = Model(self.problem, self.space, LARGEST_SUPPORT, math.log(CUT_SIZE / (p - CUT_SIZE)))
        try:
            point = self.explore()
        except TooLarge:
            return self._dense_alone()
        if self._unvisited(LARGEST_SUPPORT, self._least()) <= DENSE_SHARE * self.aim:
            try:
                self.model = self.uncut
                return self.measure(self._anchor(self._settle(self._starts())))
            except TooLarge:
                self.model = cut
                point = self._settle(self._starts())
        return self._in_two_parts(point)

    def _in_two_parts(self, point: Point) -> Result:
        ladder = self._ladder()
        ratios = Posterior(self.model, self._sample(2 * COUNT)).log_ratios_at_cut()
        if standard_error(ratios) < TIED:
            curve = self._refined(ladder, lambda at_cut: at_cut - ratios[0])
            anchor = Anchor(curve.heights[0, -1], 0.0, Posterior.log_ratios_at_cut)
        else:
            anchor = self._anchor(point)
            log_mass = anchor.value - anchor.log_ratios(Posterior(self.model, self._sample(COUNT)))[0]
            curve = self._refined(ladder, lambda at_cut: 0 * at_cut + log_mass)
        if curve.errors.se > LARGEST_ERROR:
            return _too_slow(curve)
        return self.measure(anchor, Dense(ladder.stratum(curve, self.goal.summary_se), curve.errors.se))

    def _dense_alone(self) -> Result:
        """Even below the cut the supports are large, so that part's mass falls away from the cut at once."""
        ladder = self._ladder()
        curve = self._refined(ladder, lambda at_cut: at_cut - math.log(math.log(2 * self.problem.p)))
        if 1 - curve.share > DENSE_SHARE * self.aim:
            raise TooLarge
        if curve.errors.se > LARGEST_ERROR:
            return _too_slow(curve)
        return self._result(ladder.stratum(curve, self.goal.summary_se), curve.errors.se)

    def _ladder(self) -> Ladder:
        if self.full.chances[self.full.log_odds > REACH[1] - 2].sum() > 1e-3:
            raise Declined(ROUNDING)
        if self.problem.p > LARGEST_DENSE:
            raise TooLarge
        ladder = Ladder(self.model, self.full, neighbours(self.problem), self.rng)
        if not ladder.reaches:
            raise TooLarge
        ladder.build(self.chains.each[: FOLDS // 2])
        return ladder

    def _refined(self, ladder: Ladder, rest: Callable[[Array], Array]) -> Curve:
        return ladder.refine(rest, LADDER_SHARE * self.aim, LADDER_SHARE * self.goal.summary_se, self.goal.budget / 2)

    def _least(self) -> float:
        """A lower bound on the log evidence."""
        return float(np.logaddexp.reduce(self.uncut.log_weights(np.unique(self.heavy, axis=0)), axis=None))

    def _starts(self) -> Array:
        return self.heavy[np.arange(FOLDS) % len(self.heavy)]

    def _sample(self, count: int) -> Sample:
        return sample(self.model, self.chains, count, self.spacing)

    def explore(self) -> Point:
        """Leave the chains settled, with moves between the modes. Returns a typical point."""
        point = self._settle(np.full((FOLDS // 4, 1), -1))
        for _ in range(SEARCHES):
            self._search(point)
            self.searched, point = point, self._settle(self._starts())
            if point.sigma2 > LOWERED * self.searched.sigma2:
                break
        return point

    def _spread(self) -> None:
        """Start the chains again at all sizes, to which they would be slow to climb."""
        p, each = self.problem.p, enumerate(self.chains.each)
        self._settle(stacked(np.union1d(c.members, self.rng.permutation(p)[: p * k // FOLDS]) for k, c in each))

    def _settle(self, members: Array) -> Point:
        log_weights = self.model.log_weights(members)
        nodes = np.argmax(log_weights + self.rng.gumbel(size=log_weights.shape), axis=1)
        starts = zip(members, nodes.tolist(), strict=True)
        self.chains.each = [Chain(own[own >= 0], new_stream(self.rng), node) for own, node in starts]
        for _ in range(2):
            drawn = self._sample(COUNT)
            self.spacing = 2 * self.chains.spacing(drawn.sizes.mean())
        size = int(np.median(drawn.sizes))
        near = np.argsort(np.abs(drawn.sizes - size), kind="stable")[: len(drawn.sizes) // 4]
        node, fit = int(np.median(drawn.nodes[near])), float(np.median(drawn.fits[near]))
        inclusion = self.model.sizes.inclusion[node, size]
        return Point(inclusion, 1 / self.model.ridges[node], (self.problem.data.yty - fit) / self.problem.n)

    def _search(self, point: Point) -> None:
        """Find the heavy modes, and give the chains moves between them. A hidden group may need a far wider slab."""
        problem, data = self.problem, self.problem.data
        widest = max(data.yty / data.n / point.sigma2 * problem.p / self.model.prior.total_variance(data), point.g)
        points = [Point(min(point.inclusion, 2 / problem.p), widest, point.sigma2)]
        if widest > 4 * point.g and point.inclusion < 0.5:
            points.append(point)
        found = [modes(self.fixed(each)) for each in points]
        supports = stacked(support for each in found for support in each.supports)
        if supports.shape[1] > self.chains.largest:
            raise TooLarge
        weights = np.logaddexp.reduce(self.uncut.log_weights(supports), axis=1)
        order = np.argsort(-weights, kind="stable")
        self.heavy = supports[order[weights[order] > weights.max() - NEGLIGIBLE]]
        best, *others = (own[own >= 0] for own in self.heavy)
        tables = [
            moves(self.space, at.scale, each.supports[0], each.exchanges)
            for at, each in zip(points, found, strict=True)
        ]
        tables.append(moves(self.space, points[0].scale, best, differences(best, others)))
        self.chains.moves, self.account = np.unique(np.concatenate(tables), axis=0), found[0].account

    def measure(self, anchor: Anchor, dense: Dense | None = None) -> Result:
        """Run the chains on until the errors are met."""
        goal, begun, drawn = self.goal, self.space.work, self._sample(2 * COUNT)
        now = self._estimate(drawn, anchor, dense)
        if now.unvisited > DENSE_SHARE * self.aim:
            self._spread()
            begun, drawn = self.space.work, self._sample(2 * COUNT)
            now = self._estimate(drawn, anchor, dense)
        while now.shortfall > 1 or not now.mixed:
            progress.report(f"standard error {now.se:.2g}, target {goal.se:.2g}")
            affordable = (goal.budget - self.space.work) / (self.space.work - begun)
            if (more := min(np.clip(1.3 * now.shortfall - 1, 0.5, 3), affordable)) < 0.25:
                break
            while drawn.members.size * (1 + more) > MOST_NUMBERS:
                drawn, self.spacing = drawn.every(2), 2 * self.spacing
            drawn = drawn.joined(self._sample(math.ceil(more * len(drawn.nodes) / FOLDS)))
            now = self._estimate(drawn, anchor, dense)
        return self._result(now.whole, now.se if now.mixed else math.inf)

    def _result(self, whole: Stratum, se: float) -> Result:
        value = float(whole.log_mass[0])
        if not se <= LARGEST_ERROR or value < self._least() - 4 * se - 1e-3:
            raise Declined(UNMIXED)
        draws = whole.draws(1.0)
        others = {name: pseudo_values(values) for name, values in whole.hyperparameters.items()}
        summary = summarise(self.problem, pseudo_values(whole.moments), draws, others)
        return sound(value, se, self.goal.se, self.account, summary, draws)

    def _estimate(self, drawn: Sample, anchor: Anchor, dense: Dense | None) -> Estimate:
        model, posterior = self.model, Posterior(self.model, drawn)
        if posterior.weights[0] @ (model.log_g[drawn.nodes] > model.log_g[-1] - 2) > 1e-3:
            raise Declined(ROUNDING)
        own = posterior.stratum(anchor.value - anchor.log_ratios(posterior), self.rng)
        whole = joined([own, dense.stratum]) if dense else own
        share = math.exp(own.log_mass[0] - whole.log_mass[0])
        unvisited = 0.0 if dense else self._unvisited(posterior.log_laws.shape[1] - 1, own.log_mass[0])
        if unvisited > DENSE_SHARE * self.aim and self.problem.p > LARGEST_WHOLE:
            raise TooLarge
        finite = np.isfinite(own.log_mass).all()
        scatter = WIDENING * share * float(standard_error(own.log_mass)) if finite else math.inf
        others = math.hypot(share * anchor.se, unvisited, dense.se if dense else 0.0)
        inclusion_se = share * standard_error(own.moments[:, 0]).max() / (LADDER_SHARE if dense else 1)
        shortfall = max(
            scatter**2 / max(self.aim**2 - others**2, self.aim**2 / 9), (inclusion_se / self.goal.summary_se) ** 2
        )
        stuck = share > DENSE_SHARE * self.aim and are_stuck(frequencies(drawn.members, drawn.chains, self.space.p), 4)
        mixed = unvisited <= DENSE_SHARE * self.aim and not stuck
        return Estimate(whole, math.hypot(scatter, others), unvisited, shortfall, mixed)

    def _anchor(self, point: Point) -> Anchor:
        if np.all(np.abs(np.log(np.divide(point, self.searched))) < ALIKE):  # which spares it a search
            point = self.searched
        fixed = self.fixed(point)
        self.space.release()
        found = self.goal.anchor(fixed, self.aim / 2)
        if found.status not in SOUND:
            raise Declined(*found.notes)
        return Anchor(float(fixed.scales.log_evidence(found.value)), found.se, partial(self._log_ratios, point))

    def _log_ratios(self, point: Point, posterior: Posterior) -> Array:
        """log E[w₀/w]. The ratio depends on little but the size, so a share of the draws serves."""
        data, drawn, (a, _, sigma2), p = self.problem.data, posterior.drawn, point, self.problem.p
        some = np.arange(0, len(drawn.nodes), 1 + int(len(drawn.nodes) * self.goal.se**2 / 4))
        near = posterior.sizes[some] <= 3 * a * p + 20  # w₀ of a larger support is nothing
        members = drawn.members[some[near]]
        log_w = log_weights(self.space, point.scale, members) + p * math.log1p(-a)
        log_w -= point.fixed(self.problem).prior.log_shifted_mass(self.problem.shifts).sum()
        log_w -= (data.yty / sigma2 + data.n * math.log(2 * math.pi * sigma2)) / 2
        ratios = log_w - np.logaddexp.reduce(self.model.log_weights(members), axis=1)
        top = ratios.max(initial=-1e300)
        return top + np.log(posterior.reweighted(some)[:, near] @ np.exp(ratios - top) + 1e-300)

    def _unvisited(self, largest: int, log_evidence: float) -> float:
        """The share of the evidence in supports larger than this, if they fit as the full model does."""
        return math.exp(min(self.full.log_evidence - log_evidence, 30)) * self.model.prior.chance_above(largest)
