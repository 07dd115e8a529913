"""Mean field's optima under the logistic likelihood, each with the sites that suit it.

Sites are true to the likelihood only near their own mode, and may all but erase a rival that fits the rows in another
way. So the linear problem's search runs under sites that favour no mode, those of β = 0; under flatter ones, as those
underrate a strong effect; and under the best mode's. What it finds is given sites of its own before it is weighed.
"""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from vireg.methods.approximate.nmf import DISTINCT, mean_field
from vireg.methods.ascent import Optimum, ascend
from vireg.methods.logistic.sites import LEAST_WEIGHT, Linearised, Sites, bounding, matching
from vireg.methods.search import modes
from vireg.methods.shared import shared
from vireg.model.arrays import Array
from vireg.model.data import Data
from vireg.model.outcomes import Outcomes
from vireg.model.problem import Problem

SETTLED = 0.02  # nats of gain in a step, under which the sites are good enough
MOST_STEPS, SHORTEST_STEP = 40, 1 / 40
LONGEST_SHIFT = 8.0  # of η, in a Newton step for α
ELSEWHERE = 4.0  # the squared distance, in standard deviations, of two fits in different modes
MOST_RIVALS = 5  # that are followed from each search
HOPELESS = 30.0  # nats under the best optimum, which sites of its own would not make up for a rival
SEARCHES = 3  # under the best mode's sites, each of which may find a better one
# Shares of the curvature. A third restores the gain from a perfect separation, and a tenth its size.
FLATTENINGS = (1 / 3, 1 / 10)
SATURATING = 0.5  # one is tried if it leaves so much of the spread that one wide effect gives to η
MOST_STRONG = 3  # optima that are followed from each
ALIKE = 0.5  # nats by which sites may misjudge an optimum and still serve it


@dataclass(frozen=True)
class Fit:
    """A product law of β, with α normal given β as some sites have it."""

    model: Linearised
    linear: Problem
    optimum: Optimum

    @classmethod
    def of(cls, problem: Problem, sites: Sites, start: Array | None) -> "Fit":
        model = Linearised(rows_of(problem), sites)
        linear = model.under(problem)
        return cls(model, linear, ascend(linear, start))

    @cached_property
    def moments(self) -> tuple[Array, Array]:
        """Of η."""
        return self.model.moments(self.optimum.mean, self.optimum.variance)

    @cached_property
    def centred(self) -> tuple[Array, Sites]:
        """η's mean once α is moved to suit the likelihood, which foreign sites may miss by far; and the sites there."""
        (mean, variance), rows = self.moments, self.model.rows
        sites = matching(rows.y, mean, variance)
        for _ in range(MOST_STEPS if self.model.flat else 0):
            root, slope = np.sqrt(sites.w), sites.b - sites.w * mean
            basis = np.linalg.qr(root[:, None] * rows.z)[0] / root[:, None]
            step = basis @ (slope @ basis)
            if step @ slope < SETTLED:
                break
            step, height = step * min(LONGEST_SHIFT / np.abs(step).max(), 1.0), sites.expectation(mean, variance)
            while (sites := matching(rows.y, mean + step, variance)).expectation(mean + step, variance) < height - 1e-9:
                step /= 2
            mean = mean + step
        return mean, sites

    @property
    def matched(self) -> Sites:
        return self.centred[1]

    @cached_property
    def likelihood(self) -> float:
        """Its mean logarithm, if η were normal."""
        return self.matched.expectation(self.centred[0], self.moments[1])

    @property
    def of_sites(self) -> float:
        """The ELBO if the sites were the likelihood."""
        return self.model.evidence(self.linear, self.optimum.value)

    @cached_property
    def value(self) -> float:
        """The ELBO under the likelihood itself, if η were normal."""
        return self.of_sites + self.likelihood - self.model.sites.expectation(*self.moments)

    def with_rivals(self) -> list["Fit"]:
        """The optima that the linear problem's search finds under these sites."""
        best = mean_field(self.linear)
        return [Fit(self.model, self.linear, optimum) for optimum in (best, *best.rivals)]


def rows_of(problem: Problem) -> Outcomes:
    assert problem.data.outcomes is not None, "a binomial problem keeps its rows"
    return problem.data.outcomes


@shared
def without_effects(data: Data) -> Linearised:
    """Under the sites of β = 0."""
    rows = data.outcomes
    assert rows is not None
    alone, nothing = Outcomes(rows.x[:, :0], rows.y, rows.z), np.empty(0)
    sites = bounding(rows.y, np.zeros(len(rows.y)))
    for _ in range(MOST_STEPS):
        mean, variance = Linearised(alone, sites).moments(nothing, nothing)
        before, sites = sites, sites.towards(matching(rows.y, mean, variance), 0.5)
        if np.abs(sites.w - before.w).sum() < 1e-3 * sites.w.sum():
            break
    return Linearised(rows, sites)


@shared
def first_fit(problem: Problem) -> Fit:
    model = without_effects(problem.data)
    linear = model.under(problem)
    return Fit(model, linear, ascend(linear))


@shared
def fits(problem: Problem) -> list[Fit]:
    """The best first."""
    first = first_fit(problem)
    if problem.prior.curvature is not None:  # then the posterior is log-concave, and has one mode
        return [settled(problem, first)]
    candidates = _promising([first, *first.with_rivals()])
    found = _joined(problem, [settled(problem, candidates[0])], candidates[1:])
    for flatter in _flattened(problem, first):
        strong = [own for fit in _promising(flatter.with_rivals())[:MOST_STRONG] for own in _followed(problem, fit)]
        found = _ranked([*found, *strong], found[0])
    for _ in range(SEARCHES):
        best = found[0]
        found = _joined(problem, found, _promising(best.with_rivals()))
        if found[0].model is best.model:
            break
    return found


def _flattened(problem: Problem, first: Fit) -> Iterator[Fit]:
    """The sites of β = 0 with less curvature, where the prior allows effects so large that rows become certain."""
    sites, offset = first.model.sites, first.model.offset
    scales = modes(first.linear).scales
    reach = math.sqrt((scales.wide + scales.centre**2) * problem.data.diagonal.max() / len(offset))
    for share in FLATTENINGS:
        if share * reach >= SATURATING:
            w = np.maximum(share * sites.w, LEAST_WEIGHT)
            yield Fit.of(problem, Sites(sites.a, sites.b + (w - sites.w) * offset, w), None)


def settled(problem: Problem, fit: Fit) -> Fit:
    """Move the sites towards those that match the fit, by steps short enough to raise its ELBO."""
    share = 1.0
    for _ in range(MOST_STEPS):
        moved = Fit.of(problem, fit.model.sites.towards(fit.matched, share), fit.optimum.mean)
        gain = moved.value - fit.value
        if gain > 0:
            fit = moved
        if abs(gain) < SETTLED * share or share < SHORTEST_STEP:
            break
        share = min(1.5 * share, 1.0) if gain > 0 else share / 3
    return fit


def _followed(problem: Problem, candidate: Fit) -> list[Fit]:
    """Near a separation its own sites may overrate another mode, and lead there. Those of a lower bound hold it."""
    own = settled(problem, candidate)
    held = Fit.of(problem, bounding(rows_of(problem).y, candidate.centred[0]), candidate.optimum.mean)
    return [own, held] if _apart(own, held, ELSEWHERE) else [own]


def _promising(candidates: Iterable[Fit]) -> list[Fit]:
    return distinct(sorted(candidates, key=lambda fit: -fit.value))[: 1 + MOST_RIVALS]


def _joined(problem: Problem, found: list[Fit], candidates: list[Fit]) -> list[Fit]:
    """A candidate that the best mode's sites judge fairly shares them."""
    best, found = found[0], list(found)
    for candidate in candidates:
        if candidate.value < best.value - HOPELESS:
            continue
        near = Fit(best.model, best.linear, ascend(best.linear, candidate.optimum.mean))
        found.append(near)
        misjudged = candidate.likelihood - best.model.sites.expectation(candidate.centred[0], candidate.moments[1])
        if abs(misjudged) > ALIKE and _apart(candidate, best):
            found += _followed(problem, candidate)
    return _ranked(found, best)


def _ranked(found: list[Fit], best: Fit) -> list[Fit]:
    # What shares the best sites comes before a copy of it that is higher only by the tolerance of settling.
    ranked = sorted(found, key=lambda fit: -fit.value - (2 * SETTLED if fit.model is best.model else 0))
    return [fit for fit in distinct(ranked, SETTLED) if fit.value > ranked[0].value - HOPELESS]


def _apart(one: Fit, other: Fit, least: float = DISTINCT) -> bool:
    a, b = one.optimum, other.optimum
    return bool(np.sum((a.mean - b.mean) ** 2 / (a.variance + b.variance + 0.1 / (one.linear.d + 1e-300))) > least)


def distinct(ranked: Iterable[Fit], least: float = DISTINCT) -> list[Fit]:
    """Less those whose means lie within a squared distance of `least` standard deviations of an earlier one's."""
    found: list[Fit] = []
    for fit in ranked:
        if all(_apart(fit, other, least) for other in found):
            found.append(fit)
    return found
