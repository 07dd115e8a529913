"""The evidence and the posterior under `prior: sparse`, by chains on the supports S and the slab's variance g.

The chains give the posterior up to a constant. Any other route gives the evidence Z₀ = Σ w₀(S) at one typical value of
the hyperparameters, and then, after Chib (1995),

    evidence = Z₀ / E_posterior[w₀(S) / w(S)]

where w(S) has the hyperparameters integrated out. So the standard error includes that integral.
"""

import math
from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import numpy as np

from vireg import progress
from vireg.methods.result import SOUND, Note, Result
from vireg.methods.search import modes
from vireg.methods.spectrum import thin_spectrum
from vireg.methods.supports.beam import DENSE, LARGEST_ERROR, LARGEST_SUPPORT, sound
from vireg.methods.supports.chains import Chain, Chains, TooLarge, are_stuck, frequencies
from vireg.methods.supports.exchanges import Scale, differences, log_weights, moves
from vireg.methods.supports.measures import FOLDS
from vireg.methods.supports.posterior import summarise
from vireg.methods.supports.roaming import Model, Posterior, Sample, pseudo_values, sample, standard_error
from vireg.methods.supports.space import Space, new_stream, stacked
from vireg.model.arrays import Array
from vireg.model.couplings import LARGEST_DENSE, Factored
from vireg.model.families import normal, spike_slab
from vireg.model.problem import Problem
from vireg.model.sparse import Sparse

LARGEST_WHOLE = 127  # columns: up to this many, the chains may go to the full model. They cross k sizes in k² steps
DENSE_SHARE = 0.2  # of the target error: the most that unvisited dense models may hold
NEGLIGIBLE = 14.0  # nats under the best mode
SEARCHES, LOWERED = 3, 0.8  # the search is repeated while what it finds lowers σ² by this factor, and so shows more
ALIKE = (0.4, 1.0, 0.05)  # differences in the logs of a Point's values, at which it serves as well as an anchor
MOST_NUMBERS = 2**22  # members of the draws that are held; beyond it they are thinned
COUNT = 32  # draws a chain in a round of the pilot
WIDENING = 1.1  # for Student's t on FOLDS − 1 degrees of freedom, and the jackknife's own noise
UNMIXED = Note("unmixed", "the chains on the supports did not mix", "error")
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
    posterior: Posterior
    value: float
    se: float
    unvisited: float  # the share of the evidence that dense models may hold beyond the chains' reach
    shortfall: float  # the factor by which the chains are too short for the errors
    mixed: bool


def applies(problem: Problem) -> bool:
    data, is_sparse = problem.data, isinstance(problem.setting.unknowns, Sparse)
    has_spectrum = problem.p <= LARGEST_DENSE or (isinstance(data.gram, Factored) and data.n <= LARGEST_DENSE)
    return is_sparse and has_spectrum and data.n > 4 and data.diagonal.max() > 0


def run(problem: Problem, rng: np.random.Generator, threads: int, goal: Goal) -> Result:
    """The value is the log evidence."""
    try:
        route = _Route(problem, rng, threads, goal)
        return route.measure(route.explore())
    except TooLarge:
        return Result("unreliable", notes=[DENSE])
    except Declined as reason:
        return Result("unreliable", notes=list(reason.args))


class _Route:
    def __init__(self, problem: Problem, rng: np.random.Generator, threads: int, goal: Goal) -> None:
        data, self.problem, self.rng, self.goal = problem.data, problem, rng, goal
        self.space = Space(data.gram, data.diagonal, data.xty, problem.shifts, threads)
        largest = problem.p if problem.p <= LARGEST_WHOLE else LARGEST_SUPPORT
        self.fixed = cache(lambda point: point.fixed(problem))  # each keeps its search
        self.model = Model(problem, self.space, largest)
        self.chains = Chains(self.space, moves(self.space, Scale(1.0), np.empty(0, int), []), largest)
        self.spacing, self.account, self.aim = 16, "", min(goal.se, 0.8 * LARGEST_ERROR)

    def explore(self) -> Point:
        """Leave the chains settled, with moves between the modes. Returns a typical point."""
        point = self._settle(np.full((FOLDS // 4, 1), -1))
        for _ in range(SEARCHES):
            heavy, searched = self._search(point), point
            point = self._settle(heavy[np.arange(FOLDS) % len(heavy)])
            if point.sigma2 > LOWERED * searched.sigma2:
                break
        ratios = np.divide(point, searched)
        return searched if np.all(np.abs(np.log(ratios)) < ALIKE) else point  # which spares the anchor a search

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
            drawn = sample(self.model, self.chains, COUNT, self.spacing)
            self.spacing = 2 * self.chains.spacing(drawn.sizes.mean())
        size = int(np.median(drawn.sizes))
        near = np.argsort(np.abs(drawn.sizes - size), kind="stable")[: len(drawn.sizes) // 4]
        node, fit = int(np.median(drawn.nodes[near])), float(np.median(drawn.fits[near]))
        inclusion = self.model.sizes.inclusion[node, size]
        return Point(inclusion, 1 / self.model.ridges[node], (self.problem.data.yty - fit) / self.problem.n)

    def _search(self, point: Point) -> Array:
        """Give the chains their moves, and return the heavy modes. A hidden group may need a far wider slab."""
        problem, data = self.problem, self.problem.data
        widest = max(data.yty / (point.sigma2 * data.diagonal.mean()), point.g)
        points = [Point(min(point.inclusion, 2 / problem.p), widest, point.sigma2)]
        if widest > 4 * point.g and point.inclusion < 0.5:
            points.append(point)
        found = [modes(self.fixed(each)) for each in points]
        supports = stacked(support for each in found for support in each.supports)
        if supports.shape[1] > self.chains.largest:
            raise TooLarge
        weights = np.logaddexp.reduce(self.model.log_weights(supports), axis=1)
        order = np.argsort(-weights, kind="stable")
        heavy = supports[order[weights[order] > weights.max() - NEGLIGIBLE]]
        best, *others = (own[own >= 0] for own in heavy)
        tables = [
            moves(self.space, at.scale, each.supports[0], each.exchanges)
            for at, each in zip(points, found, strict=True)
        ]
        tables.append(moves(self.space, points[0].scale, best, differences(best, others)))
        self.chains.moves, self.account = np.unique(np.concatenate(tables), axis=0), found[0].account
        return heavy

    def measure(self, point: Point) -> Result:
        """Run the chains on until the errors are met."""
        goal, anchor = self.goal, self._anchor(point, self.aim / 2)
        begun, drawn = self.space.work, sample(self.model, self.chains, 2 * COUNT, self.spacing)
        now = self._estimate(drawn, point, anchor)
        if now.unvisited > DENSE_SHARE * self.aim:
            self._spread()
            begun, drawn = self.space.work, sample(self.model, self.chains, 2 * COUNT, self.spacing)
            now = self._estimate(drawn, point, anchor)
        while now.shortfall > 1 or not now.mixed:
            progress.report(f"standard error {now.se:.2g}, target {goal.se:.2g}")
            affordable = (goal.budget - self.space.work) / (self.space.work - begun)
            if (more := min(np.clip(1.3 * now.shortfall - 1, 0.5, 3), affordable)) < 0.25:
                break
            while drawn.members.size * (1 + more) > MOST_NUMBERS:
                drawn, self.spacing = drawn.every(2), 2 * self.spacing
            count = math.ceil(more * len(drawn.nodes) / FOLDS)
            drawn = drawn.joined(sample(self.model, self.chains, count, self.spacing))
            now = self._estimate(drawn, point, anchor)
        if not now.mixed or not now.se <= LARGEST_ERROR:
            raise Declined(UNMIXED)
        draws, means = now.posterior.draws(self.rng), now.posterior.hyperparameters()
        others = {name: pseudo_values(values) for name, values in means.items()}
        summary = summarise(self.problem, pseudo_values(now.posterior.moments), draws, others)
        return sound(now.value, now.se, goal.se, self.account, summary, draws)

    def _estimate(self, drawn: Sample, point: Point, anchor: tuple[float, float]) -> Estimate:
        model, posterior = self.model, Posterior(self.model, drawn)
        if posterior.weights[0] @ (model.log_g[drawn.nodes] > model.log_g[-1] - 2) > 1e-3:
            raise Declined(ROUNDING)
        estimates = anchor[0] - self._log_ratios(posterior, point)
        unvisited = self._unvisited(posterior.log_laws.shape[1] - 1, estimates[0])
        own = WIDENING * float(standard_error(estimates)) if np.isfinite(estimates).all() else math.inf
        others = math.hypot(anchor[1], unvisited)
        inclusion_se = standard_error(posterior.moments[:, 0]).max()
        shortfall = max(
            own**2 / max(self.aim**2 - others**2, self.aim**2 / 9), (inclusion_se / self.goal.summary_se) ** 2
        )
        held = frequencies(drawn.members, drawn.chains, self.problem.p)
        mixed = unvisited <= DENSE_SHARE * self.aim and not are_stuck(held, 4)
        return Estimate(posterior, float(estimates[0]), math.hypot(own, others), unvisited, shortfall, mixed)

    def _anchor(self, point: Point, se: float) -> tuple[float, float]:
        fixed = self.fixed(point)
        self.space.release()
        found = self.goal.anchor(fixed, se)
        if found.status not in SOUND:
            raise Declined(*found.notes)
        return float(fixed.scales.log_evidence(found.value)), found.se

    def _log_ratios(self, posterior: Posterior, point: Point) -> Array:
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
        """The share of the evidence in supports larger than any visited, if they fit as the full model does."""
        model, p = self.model, self.problem.p
        log_odds = np.arange(-8, 12, 0.1)  # of the explained share
        log_density = -np.logaddexp(0, log_odds) - np.logaddexp(0, -log_odds) + math.log(0.1)
        ridges = model.prior.total_variance(model.data) * np.exp(-log_odds)
        spectrum = thin_spectrum(model.data)
        full = np.logaddexp.reduce(model.log_likelihoods(spectrum.values, spectrum.xty, ridges) + log_density)
        share = math.exp(min(full - log_evidence, 30)) * model.prior.chance_above(largest)
        if share > DENSE_SHARE * self.aim and p > LARGEST_WHOLE:
            raise TooLarge
        return share
