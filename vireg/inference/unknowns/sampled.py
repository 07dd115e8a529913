"""The log evidence by a sampler. It runs at a few points, the anchors, whose draws are reweighted to the rest.

A point that no anchor can serve as precisely as its share of the integral needs becomes an anchor itself. Draws
cannot show a mode that only matters elsewhere, so the anchors check each other, and more are set at the edges.
"""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from vireg.inference.draws import compact, dense, numbers_each, thinned
from vireg.inference.unknowns.gaussian import LocalSurface
from vireg.inference.unknowns.logistic import linear_near
from vireg.inference.unknowns.reweighting import Anchor
from vireg.inference.unknowns.surface import Height, Part, Slope, Surface, differences, height_of, place
from vireg.methods.method import Method, is_binomial
from vireg.methods.result import SOUND, Draws, Result
from vireg.methods.sampling.job import Job, sweep_time
from vireg.model.arrays import Array
from vireg.model.problem import Problem
from vireg.model.unknowns import Values

NOISE_SHARE = 0.7  # of the target, for the points' own errors; the rest is for the rule and the ascent
LOOSEST = 0.15  # beyond this standard error a sampler saves little, and judges its weights less well
LEAST_BUDGET = 0.01  # of a sampler's default, for the lightest points
START_BUDGET = 0.04  # and for a point whose share is not yet known
SUMMARY_SE = 0.02  # by default, and over all the points, in an inclusion probability
NUMBERS, FEWEST_DRAWS = 2**20, 100  # that an anchor keeps
FULL_ANCHORS = 24  # later ones keep an eighth as many, which bounds the memory
SLOPE_NUMBERS = 2**18  # conditional laws that a gradient averages
LONG_STEP = 0.2  # of differences between noisy values, for a sampler that gives no draws
# Reweighting, to a point that matters and to one in the tails: how far in any coordinate, the least share of the
# draws' worth that must be left, and the largest standard error as a multiple of the target.
NEAR, FAR = (1.1, 0.15, 0.7), (1.8, 0.04, 2.5)
TAIL = 0.01  # the share of a point in the tails
EDGE = 1e-3  # and of the lightest that is checked
FEWEST_FOLDS, TRIED = 16, 3  # independent batches that an anchor needs; and anchors that are tried, nearest first


class SampledSurface(Surface):
    noisy = True

    def __init__(
        self, method: Method, problem: Problem, rng: np.random.Generator, target: float, **options: Any
    ) -> None:
        super().__init__(method, problem, rng=rng, **options)
        self.rng, self.target = rng, target
        self.shares: dict[bytes, float] = {}  # for which each point was measured
        self.trust = 1.0  # the share of its usual reach that reweighting has
        self.anchors: list[Anchor] = []
        self.sources: dict[bytes, tuple[Anchor, Array]] = {}  # a point's anchor, and the draws' weights there

    def __call__(self, z: Array, share: float = 0.0) -> Height:
        known = self.heights.get(place(z))
        if known and known.sound and share > 3 * self.shares[place(z)] and known.se > self._error(share):
            del self.heights[place(z)]
        return super().__call__(z, share)

    def anchor(self, z: Array, share: float = 0.0) -> Height:
        trust, self.trust = self.trust, 0.0
        height, self.trust = self(z, share), trust
        return height

    def afresh(self, z: Array) -> None:
        """Forget all, and anchor here: an ascent may have stopped at z by the luck of a high value."""
        self.heights.clear()
        self.anchors.clear()
        self(z, 1.0)

    def _error(self, share: float) -> float:
        """With these, Σ share² · error² is the square of the noise that is allowed."""
        return min(NOISE_SHARE * self.target / math.sqrt(max(share, 1e-9)), LOOSEST)

    def measured(self, values: Values, se: float, share: float = 0.0) -> Result:
        goals = {"se": se, "summary_se": self.options.get("summary_se", SUMMARY_SE) / math.sqrt(max(share, 1e-4))}
        if not self.options.get("budget"):  # a hard point in the tails may fail, and then counts as an error
            fixed = self.problem.at(values)
            whole = Job(fixed, self.rng).sweeps(sweep_time(fixed, fixed.given_coupling))
            goals["budget"] = math.ceil(whole * max(share or START_BUDGET, LEAST_BUDGET))
        return self.run(values, **{name: goal for name, goal in goals.items() if name in self.method.options})

    def measure(self, z: Array, share: float) -> Height:
        self.shares[place(z)] = share
        self.sources.pop(place(z), None)
        return self._reweighted(z, share) or self._anchored(z, share)

    def _reweighted(self, z: Array, share: float) -> Height | None:
        if self.problem.setting.statistics or not self.trust:  # the user's statistics come from the sampler alone
            return None
        reach, evenness, error = FAR if share < TAIL else NEAR
        error = error * self.target if share else LOOSEST
        near = [anchor for anchor in self.anchors if np.abs(anchor.z - z).max() <= FAR[0]]
        fixed, offers = self.at(z), []
        for anchor in sorted(near, key=lambda anchor: self._distance(anchor, z))[:TRIED]:
            if anchor.folds.max() >= FEWEST_FOLDS and (found := anchor.reweighted(fixed)):
                offers.append((Height(anchor.result.value + found[0], anchor.se(found[1])), anchor, found[1]))
        for height, anchor, weights in sorted(offers, key=lambda offer: offer[0].se):
            close = np.abs(anchor.z - z).max() <= reach * self.trust
            if close and height.se <= error and anchor.evenness(weights) >= evenness:
                if any(_above(other, height) for other, _, _ in offers):
                    return None
                self.sources[place(z)], self.results[place(z)] = (anchor, weights), anchor.result
                return height
        return None

    def confirms(self, points: Array, weights: Array) -> bool:
        """Anchor the outermost points that matter. If one was too low, drop what was reweighted, and reach less."""
        heavy, wrong = points[weights > min(EDGE, weights.max() / 2)], False
        for z in heavy[np.unique([heavy.argmin(0)[self.integrated], heavy.argmax(0)[self.integrated]]).astype(int)]:
            if place(z) in self.sources and place(self.sources[place(z)][0].z) != place(z):
                before, source = self.heights.pop(place(z)), self.sources[place(z)]
                wrong |= _above(after := self.anchor(z, EDGE), before)
                if not after.sound:  # a check that fails refutes nothing
                    self.heights[place(z)], self.sources[place(z)] = before, source
                    self.results[place(z)] = source[0].result
        if wrong:
            self.trust /= 2
            for key in [key for key, (anchor, _) in self.sources.items() if place(anchor.z) != key]:
                self.heights.pop(key, None)
        return not wrong

    def _distance(self, anchor: Anchor, z: Array) -> float:
        """A change in σ² tells through every row."""
        scales = [self.problem.n / 2 if key == "sigma2" else 4.0 for key in self.unknowns.keys]
        return float(scales @ (anchor.z - z) ** 2)

    def _anchored(self, z: Array, share: float) -> Height:
        share = min(4 * share, 1.0)  # it will serve its neighbours too
        result = self.measured(self.values(z), self._error(share), share)
        self.results[place(z)] = replace(result, draws=None)
        if result.draws and result.status in SOUND:
            draws = compact(result.draws)
            room = NUMBERS / numbers_each(draws) / (1 if len(self.anchors) < FULL_ANCHORS else 8)
            draws = thinned(draws, int(max(room, FEWEST_DRAWS)), self.rng)
            self.anchors.append(Anchor(z, self.at(z), self.results[place(z)], draws))
            self.sources[place(z)] = self.anchors[-1], draws.weights
        return height_of(result)

    def slope(self, z: Array, axes: Sequence[int]) -> Slope:
        if self.result(z).se == 0:
            return super().slope(z, axes)
        if place(z) not in self.sources:
            return differences(lambda moved: self(moved, 1.0).value, z, axes, LONG_STEP)
        anchor, weights = self.sources[place(z)]
        count = max(SLOPE_NUMBERS // self.problem.p, FEWEST_DRAWS)
        draws = thinned(replace(anchor.draws, weights=weights), count, self.rng)
        fixed = linear_near(self.at(z)) if is_binomial(self.problem.setting) else self.at(z)
        return LocalSurface(self, fixed, dense(draws.states).astype(float), draws.weights).slope(z, axes)

    def noise(self, points: Array, weights: Array) -> float:
        errors = []
        for anchor, nodes in self._by_anchor(points):
            se = anchor.se(self._mixed(points[nodes], weights[nodes]).sum(0)) if anchor else self(points[nodes[0]]).se
            errors.append(weights[nodes].sum() * se)
        return float(np.linalg.norm(errors))

    def parts(self, points: Array, weights: Array) -> Iterator[Part]:
        """One for each anchor, since the points that it serves have the same errors."""
        for anchor, nodes in self._by_anchor(points):
            if anchor is None:
                yield from super().parts(points[nodes], weights[nodes])
                continue
            joint = self._mixed(points[nodes], weights[nodes])
            mixed, values = joint.sum(0), [self.values(z) for z in points[nodes]]
            moved = len(nodes) > 1 or place(anchor.z) != place(points[nodes[0]])
            result, unknowns = anchor.summarised(mixed) if moved else anchor.result, {}
            for key in self.unknowns.keys:
                given_draw = [each[key] for each in values] @ joint / np.maximum(mixed, 1e-300)
                unknowns[key], unknowns[f"{key}_se"] = anchor.mean(mixed, given_draw)
            result = replace(result, statistics=result.statistics | unknowns)
            yield Part(weights[nodes].sum(), anchor.se(mixed), result, partial(_joint_draws, anchor, joint, values))

    def _by_anchor(self, points: Array) -> list[tuple[Anchor | None, list[int]]]:
        served: dict[Anchor | int, list[int]] = defaultdict(list)
        for index, z in enumerate(points):
            served[self.sources[place(z)][0] if place(z) in self.sources else index].append(index)
        return [(key if isinstance(key, Anchor) else None, nodes) for key, nodes in served.items()]

    def _mixed(self, points: Array, weights: Array) -> Array:
        """The joint law of some points and the draws of their anchor."""
        return np.array([self.sources[place(z)][1] for z in points]) * (weights / weights.sum())[:, None]


def _above(one: Height, other: Height) -> bool:
    """Clearly so. An uneven reweighting errs low, so it is believed when it is high."""
    return one.value - other.value > 3.5 * math.hypot(one.se, other.se) + 0.02


def _joint_draws(anchor: Anchor, joint: Array, values: Sequence[Values], count: int, rng: np.random.Generator) -> Draws:
    """Each draw is given one of the points, by its chance there."""
    mixed = joint.sum(0)
    nodes = (np.cumsum(joint, axis=0)[:-1] < rng.random(len(mixed)) * mixed).sum(0)
    unknowns = {key: np.array([each[key] for each in values])[nodes] for key in values[0]}
    return thinned(replace(anchor.draws, weights=mixed, unknowns={**anchor.draws.unknowns, **unknowns}), 2 * count, rng)
