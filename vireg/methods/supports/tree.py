"""The beam's random tree: its roots, the bars that thin it, and what its passes cannot see.

Given the bars, the weight that a pass would put on a path is not random. So for a path that a chain has traced, the
share of its mass that the cap cuts off is known exactly.
"""

import math
from dataclasses import dataclass

import numpy as np

from vireg.compiled.beam import BOUNDS, CAP, FLOWS, FOLLOW, HIGHEST, WEIGH, Rules
from vireg.methods.supports.chains import Walked
from vireg.methods.supports.passes import Overgrown, Pass, Weighted, descend
from vireg.methods.supports.space import Space
from vireg.model.arrays import Array

WEIGHED = 4  # edges for each that is followed: weighing one costs O(size²), and following it O(size · p)
OVERSHOOT = 32  # the cap, over the bar to follow
PILOT_WIDTH = 64
LAST_SHARE = 1e-4  # of the mass so far; the pilot stops at a size that adds less
MARGIN = 40.0  # nats: a bar so far above the edges picks none of them, and still leaves their sum its digits
MOST_SLACK = 2.5  # nats; more comes from a few loose bounds, and is no measure of the rest
UNREACHED = 1e300
PIECE = 2048  # paths whose ancestors are listed at once


def _ancestors(space: Space, members: Array) -> tuple[Array, Array, Array, Array]:
    """The distinct ones' keys, members and first paths, and each path's places among them, by size."""
    keys = np.cumsum(np.pad(space.keys[members], ((0, 0), (1, 0))), axis=1)
    distinct, first, places = np.unique(keys, return_index=True, return_inverse=True)
    rows, sizes = np.divmod(first, keys.shape[1])
    return distinct, np.where(np.arange(members.shape[1]) < sizes[:, None], members[rows], -1), rows, places


class Known:
    """The supports that are counted exactly: those that chains have visited, and their ancestors."""

    def __init__(self, space: Space, walked: Walked) -> None:
        self.keys, members, rows, places = _ancestors(space, walked.members)
        self.sizes, held = (members >= 0).sum(1), walked.members >= 0
        log_w = np.where(self.sizes > 0, walked.log_w[rows, self.sizes - 1], 0.0)
        self.supports = Weighted(members, log_w, log_w)
        self.order = np.lexsort((*members.T[::-1], self.sizes))
        self.table = _hash_table(self.keys[self.keys != 0])
        # The share of the draws that descend from each, less the one that made it known; and of each size or more.
        self.promises = np.maximum(np.bincount(places[:, 1:][held], minlength=len(log_w)) - 1, 0) / len(held)
        self.at_least = np.trim_zeros(np.append(1.0, held.mean(0)))

    def bars(self, follow: Array, width: float) -> Array:
        """To be followed. An ancestor of many draws is followed as often as they deserve, however light it is."""
        return np.minimum(follow[self.sizes], self.supports.log_weights - np.log(self.promises * width + 1e-300))

    def roots(self, follow: Array, width: float, rng: np.random.Generator, size: int | None = None) -> Weighted:
        order = self.order if size is None else self.order[self.sizes[self.order] == size]
        return self.supports.at(order).thinned(self.bars(follow, width)[order], rng)


def _hash_table(keys: Array) -> Array:
    """With linear probing, and 0 in the empty places."""
    table = np.zeros(4 << len(keys).bit_length(), np.int64)
    places = keys % len(table)
    while len(keys):
        empty = table[places] == 0
        table[places[empty]] = keys[empty]
        waiting = table[places] != keys
        keys, places = keys[waiting], (places[waiting] + 1) % len(table)
    return table


@dataclass(frozen=True)
class Tree:
    space: Space
    ridge: float
    known: Known
    log_total: float  # the pilot's log Σ w
    units: Array  # by size: the log weight of supports from which the whole posterior descends
    slacks: Array
    sample: Weighted  # the pilot's

    @classmethod
    def surveyed(cls, space: Space, ridge: float, known: Known, rng: np.random.Generator) -> "Tree":
        """Find each size's total weight by a narrow beam that goes one size at a time."""
        bars, largest = np.full((3, space.p + 2), UNREACHED), len(known.at_least) - 1
        totals, kept = [0.0], [known.supports.at(known.sizes == 0)]
        roots, slacks = kept[0], np.zeros(space.p + 2)
        for size in range(1, space.p + 1):
            exact = float(np.logaddexp.reduce(known.supports.log_weights[known.sizes == size]))
            rules = Rules(bars, slacks, space.keys, known.table, UNREACHED, UNREACHED, size)
            total, found = _next_size(space, ridge, rules, roots, exact, rng)
            totals.append(total)
            if total == -math.inf:
                break
            slacks[size - 1] = max(np.logaddexp.reduce(roots.log_weights + found.log_growths) - total, 0.0)
            bars[FOLLOW, size] = total - math.log(PILOT_WIDTH)
            kept.append(found.deferred.thinned(bars[FOLLOW, size], rng))
            roots = Weighted.joined([known.roots(bars[FOLLOW], PILOT_WIDTH, rng, size), kept[-1]])
            if size >= largest and total < np.logaddexp.reduce(totals) + math.log(LAST_SHARE):
                break
        log_total = float(np.logaddexp.reduce(totals))
        units = np.full(space.p + 2, log_total)
        units[: largest + 1] = np.minimum(totals[: largest + 1] - np.log(known.at_least), log_total)
        return cls(
            space,
            ridge,
            known,
            log_total,
            units,
            np.minimum(slacks, MOST_SLACK),
            Weighted.joined([known.supports, *kept[1:]]),
        )

    def bars(self, width: float) -> Array:
        return self.units + np.log(np.array([[1 / WEIGHED], [1], [OVERSHOOT]]) / width)

    def run(self, width: float, draws: int, rng: np.random.Generator) -> tuple[float, Pass]:
        """An unbiased estimate of the weight that is neither known nor cut off, over the pilot's total."""
        bars, draw = self.bars(width), self.log_total - math.log(draws) if draws else UNREACHED
        rules = Rules(bars, self.slacks, self.space.keys, self.known.table, self.log_total, draw, self.space.p + 1)
        most = int(64 * WEIGHED * width * (len(self.known.at_least) + 4))
        found = descend(self.space, self.ridge, rules, self.known.roots(bars[FOLLOW], width, rng), most, rng)
        return float(found.levels[FLOWS] @ np.exp(bars[WEIGH] - self.log_total)), found

    def traced(self, walked: Walked, rng: np.random.Generator) -> Walked:
        """With the growth of each ancestor, as a pass would reckon it."""
        bars = np.array([self.units + MARGIN] * 3)
        rules, growths = (
            Rules(bars, self.slacks, self.space.keys, self.known.table, UNREACHED, UNREACHED, self.space.p + 1),
            [],
        )
        for first in range(0, len(walked.members), PIECE):
            _, members, _, places = _ancestors(self.space, walked.members[first : first + PIECE])
            units = self.units[(members >= 0).sum(1)]
            # A cap of −∞ leaves nothing to follow, should a loose bound pass even this bar.
            bars[CAP] = -UNREACHED
            found = descend(self.space, self.ridge, rules, Weighted(members, units, units), 2**20, rng)
            growths.append(found.log_growths[places[:, :-1]])
            self.space.work += found.work
        return walked._replace(log_growths=np.concatenate(growths))

    def sees(self, walked: Walked, width: float) -> tuple[Array, Array]:
        """For each traced path: the share of it that passes count, and its family's largest share of a pass."""
        bars, known = self.bars(width), self.known
        root_bars = known.bars(bars[FOLLOW], width)
        root_weights = np.maximum(known.supports.log_weights, root_bars)
        log_seen, peak = np.zeros(len(walked.members)), np.full(len(walked.members), -np.inf)
        weight, family = root_weights[known.sizes == 0], root_bars[known.sizes == 0]
        for last, keys in enumerate(np.cumsum(self.space.keys[walked.members], axis=1).T):
            size, going, cap = last + 1, walked.members[:, last] >= 0, bars[CAP, last + 1]
            place = np.minimum(np.searchsorted(known.keys, keys), len(known.keys) - 1)
            exact, flow = known.keys[place] == keys, weight - walked.log_parents[:, last]
            family = family + walked.log_growths[:, last]
            capped, family = np.minimum(flow - np.maximum(family - cap, 0), cap), np.minimum(family, cap)
            log_seen = np.where(exact, 0.0, log_seen + going * (capped - flow))
            peak = np.where(going, np.maximum(peak, np.maximum(capped, family) - self.units[size]), peak)
            peak[exact] = -np.inf
            weight = np.where(exact, root_weights[place], np.maximum(capped, bars[FOLLOW, size]))
            family = np.where(exact, root_bars[place], np.maximum(family, weight))
        return np.exp(log_seen), np.exp(peak)


def _next_size(
    space: Space, ridge: float, rules: Rules, roots: Weighted, exact: float, rng: np.random.Generator
) -> tuple[float, Pass]:
    """The log of the total weight at `rules.deepest`, and the pass that measured it.

    The first bar picks nothing. The sum of its bounds sets the next, which is lowered again if they prove loose.
    """
    size, fineness = rules.deepest, math.log(WEIGHED * PILOT_WIDTH)
    bar = first = max(exact, np.logaddexp.reduce(roots.log_weights)) + MARGIN
    too_low, total, best = -math.inf, exact, None
    for _ in range(24):
        rules.bars[:CAP, size] = bar
        try:
            found = descend(space, ridge, rules, roots, 64 * WEIGHED * PILOT_WIDTH, rng)
        except Overgrown:
            too_low, bar = bar, bar + max(MARGIN, bar - first)
            continue
        space.work += found.work
        with np.errstate(divide="ignore"):
            flows, bounds = bar + np.log(found.levels[[FLOWS, BOUNDS], size])
        if flows > bar + HIGHEST - 1:
            too_low, bar = bar, bar + max(HIGHEST, bar - first)
            continue
        total, best = float(np.logaddexp(exact, flows)), found
        if total - fineness > bar - 1.5 or bounds == -math.inf == total or bar - too_low < 2:
            break
        lower = (
            bounds - fineness
            if bounds - fineness < bar - 1 and bounds > -math.inf
            else max(total - fineness, bar - 1e3)
        )
        bar = max(lower, (bar + too_low) / 2)
    if best is None:
        raise Overgrown
    return total, best
