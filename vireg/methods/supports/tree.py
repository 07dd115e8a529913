"""The beam's random tree: its roots, the bars that thin it, one pass through it, and what a pass cannot see.

Given the bars, the weight that a pass would put on a path is not random. So for a path that a chain has traced, the
share of its mass that the cap cuts off is known exactly.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from vireg.compiled import beam as compiled
from vireg.compiled.beam import BOUNDS, CAP, DEFERRED, EDGES, FLOWS, FOLLOW, ROWS, WEIGH, Rules, Stack, Supports
from vireg.compiled.lanes import WIDTH
from vireg.methods.supports.chains import Walked
from vireg.methods.supports.space import Space, new_stream, stacked, systematic
from vireg.model.arrays import Array

WEIGHED = 4  # edges for each that is followed: weighing one costs O(size²), and following it O(size · p)
OVERSHOOT = 32  # the cap, over the bar to follow
PILOT_WIDTH = 64
LAST_SHARE = 1e-4  # of the mass so far; the pilot stops at a size that adds less
ROW_NS, EDGE_NS, MEMBER_NS, CALL_NS = 0.14, 100, 14, 1e5  # for an entry of a row; an edge; each of its members; a call
UNREACHED = 1e300


class Overgrown(Exception):
    """A pass met far more mass than its bars allow for."""


class Weighted(NamedTuple):
    members: Array
    log_weights: Array

    @classmethod
    def joined(cls, parts: "list[Weighted]") -> "Weighted":
        return cls(stacked(part.members for part in parts), np.concatenate([part.log_weights for part in parts]))

    @property
    def sizes(self) -> Array:
        return (self.members >= 0).sum(1)

    def at(self, places: Array | slice) -> "Weighted":
        return Weighted(self.members[places], self.log_weights[places])

    def thinned(self, bar: Array | float, rng: np.random.Generator) -> "Weighted":
        """Those under the bar are kept by chance, at the bar's weight."""
        kept = np.unique(systematic(np.exp(np.minimum(self.log_weights - bar, 0)), rng))
        return Weighted(self.members[kept], np.maximum(self.log_weights, bar)[kept])


class Known:
    """The supports that are counted exactly: those that chains have visited, and their ancestors."""

    def __init__(self, space: Space, walked: Walked) -> None:
        rows, last = np.nonzero(walked.members.T >= 0)[::-1]
        prefixes = np.cumsum(space.keys[walked.members], axis=1)[rows, last]
        self.keys, first, self.counts = np.unique(np.append(0, prefixes), return_index=True, return_counts=True)
        rows, sizes = np.append(0, rows)[first], np.append(0, last + 1)[first]
        members = np.where(np.arange(walked.members.shape[1]) < sizes[:, None], walked.members[rows], -1)
        self.supports = Weighted(members, np.where(sizes > 0, walked.log_w[rows, sizes - 1], 0.0))
        self.sizes, self.draws = sizes, len(walked.members)
        self.order = np.lexsort((*members.T[::-1], sizes))
        self.table = _hash_table(self.keys[self.keys != 0])
        self.at_least = np.bincount(last + 1, minlength=1) / self.draws  # the share of the draws of this size or more
        self.at_least[0] = 1.0

    def bars(self, follow: Array, width: float) -> Array:
        """To be followed. An ancestor of many draws is followed as often as they deserve, however light it is."""
        promise = np.log(np.maximum((self.counts - 1) / self.draws * width, 1e-300))
        return np.minimum(follow[self.sizes], self.supports.log_weights - promise)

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


class Pass(NamedTuple):
    """What flowed beyond the known supports."""

    levels: Array  # `Tally.levels`
    moments: Array
    deferred: Weighted
    drawn: Weighted
    worst: Weighted
    work: float


def descend(space: Space, ridge: float, rules: Rules, roots: Weighted, most: int, rng: np.random.Generator) -> Pass:
    """Follow the roots down to `rules.deepest`, weighing at most about `most` edges in a call."""
    levels, moments = np.zeros((2, rules.bars.shape[1])), np.zeros((3, space.p))
    nothing = roots.at(np.arange(0))
    deferred, drawn, worst, work = [nothing], [nothing], [nothing], 0.0
    while len(roots.members):
        roots, waiting = roots.at(np.lexsort(roots.members.T[::-1])), [nothing]
        room = (roots.members.shape[1] + 8) // WIDTH * WIDTH + WIDTH
        local = rules._replace(deepest=min(rules.deepest, room - 2))
        for part in space.pieces(roots.members):
            outputs = _supports(most, room), _supports(most, room), _supports(1, room)
            outputs[2].log_weights[0] = 0.0
            tally, some = compiled.Tally(levels, moments, *outputs, np.zeros(5, int)), roots.at(part)
            given, stack = Supports(some.members, some.sizes, some.log_weights), _stack(room, space.width)
            finished = compiled.descend(space.columns, ridge, local, given, stack, tally, new_stream(rng), most)
            if finished < len(given.sizes):
                raise Overgrown
            for kept, out, count in zip((waiting, drawn, worst), outputs, tally.counts[DEFERRED:], strict=True):
                kept.append(_written(out, count))
            size = roots.members.shape[1]
            work += (
                CALL_NS + ROW_NS * space.width * tally.counts[ROWS] + (EDGE_NS + MEMBER_NS * size) * tally.counts[EDGES]
            )
        roots = Weighted.joined(waiting)
        deepest = roots.sizes >= rules.deepest
        deferred.append(roots.at(deepest))
        roots = roots.at(~deepest)
    return Pass(levels, moments, Weighted.joined(deferred), Weighted.joined(drawn), Weighted.joined(worst), work)


def _supports(count: int, room: int) -> Supports:
    return Supports(np.empty((count, room), int), np.empty(count, int), np.empty(count))


def _written(out: Supports, count: int) -> Weighted:
    sizes = out.sizes[:count]
    along = np.arange(sizes.max(initial=1))
    return Weighted(
        np.where(along < sizes[:, None], out.members[:count, : len(along)], -1), out.log_weights[:count].copy()
    )


def _stack(room: int, width: int) -> Stack:
    factor, s, r = np.zeros((3, room, width))
    small, chances = np.zeros((3, room, room)), np.zeros((room, width), np.float32)
    members, cursors = np.zeros((2, room), int)
    return Stack(members, factor, s, r, small, np.zeros(width), chances, cursors, np.zeros(room), np.zeros((3, room)))


@dataclass(frozen=True)
class Tree:
    space: Space
    ridge: float
    known: Known
    log_total: float  # the pilot's log Σ w
    units: Array  # by size: the log weight of supports from which the whole posterior descends
    sample: Weighted  # the pilot's

    @classmethod
    def surveyed(cls, space: Space, ridge: float, known: Known, rng: np.random.Generator) -> "Tree":
        """Find each size's total weight by a narrow beam that goes one size at a time."""
        bars, largest = np.full((3, space.p + 2), UNREACHED), len(known.at_least) - 1
        totals, kept = [0.0], [known.supports.at(known.sizes == 0)]
        roots, most = kept[0], 64 * WEIGHED * PILOT_WIDTH
        for size in range(1, space.p + 1):
            exact = np.logaddexp.reduce(known.supports.log_weights[known.sizes == size])
            rules = Rules(bars, space.keys, known.table, UNREACHED, UNREACHED, size)
            bars[:CAP, size] = _log_bounds(space, ridge, rules, roots, exact, rng) - math.log(WEIGHED * PILOT_WIDTH)
            found = descend(space, ridge, rules, roots, most, rng)
            space.work += found.work
            totals.append(np.logaddexp(exact, bars[WEIGH, size] + math.log(found.levels[FLOWS, size] or 1e-300)))
            bars[FOLLOW, size] = totals[-1] - math.log(PILOT_WIDTH)
            kept.append(found.deferred.thinned(bars[FOLLOW, size], rng))
            roots = Weighted.joined([known.roots(bars[FOLLOW], PILOT_WIDTH, rng, size), kept[-1]])
            faded = totals[-1] < np.logaddexp.reduce(totals) + math.log(LAST_SHARE)
            if not len(roots.members) or (size >= largest and faded):
                break
        log_total = float(np.logaddexp.reduce(totals))
        units = np.full(space.p + 2, log_total)
        surveyed = min(len(totals), largest + 1)
        units[:surveyed] = np.minimum(totals[:surveyed] - np.log(known.at_least[:surveyed]), log_total)
        return cls(space, ridge, known, log_total, units, Weighted.joined([known.supports, *kept[1:]]))

    def bars(self, width: float) -> Array:
        return self.units + np.log(np.array([[1 / WEIGHED], [1], [OVERSHOOT]]) / width)

    def run(self, width: float, draws: int, rng: np.random.Generator) -> tuple[float, Pass]:
        """An unbiased estimate of the weight that is neither known nor cut off, over the pilot's total."""
        bars, draw = self.bars(width), self.log_total - math.log(draws) if draws else UNREACHED
        rules = Rules(bars, self.space.keys, self.known.table, self.log_total, draw, self.space.p + 1)
        most = int(16 * WEIGHED * width * (len(self.known.at_least) + 4))
        found = descend(self.space, self.ridge, rules, self.known.roots(bars[FOLLOW], width, rng), most, rng)
        return float(found.levels[FLOWS] @ np.exp(bars[WEIGH] - self.log_total)), found

    def sees(self, walked: Walked, width: float) -> tuple[Array, Array]:
        """For each path: the share of it that passes count, and the largest share of a pass that it would take."""
        bars, known = self.bars(width), self.known
        followed = np.maximum(known.supports.log_weights, known.bars(bars[FOLLOW], width))
        log_seen, weight, peak = np.zeros((3, len(walked.members)))
        peak -= math.inf
        for last, keys in enumerate(np.cumsum(self.space.keys[walked.members], axis=1).T):
            size, going = last + 1, walked.members[:, last] >= 0
            place = np.minimum(np.searchsorted(known.keys, keys), len(known.keys) - 1)
            exact, flow = known.keys[place] == keys, np.where(going, weight - walked.log_parents[:, last], -np.inf)
            capped = np.minimum(flow, bars[CAP, size])
            log_seen = np.where(exact, 0.0, log_seen - np.maximum(flow - bars[CAP, size], 0))
            peak = np.where(exact, -np.inf, np.maximum(peak, capped - self.units[size]))
            weight = np.where(exact, followed[place], np.maximum(capped, bars[FOLLOW, size]))
        return np.exp(log_seen), np.exp(peak)


def _log_bounds(
    space: Space, ridge: float, rules: Rules, roots: Weighted, guess: float, rng: np.random.Generator
) -> float:
    """The log of the sum of the bounds on the roots' edges, from passes whose bar is too high for them to pick any."""
    size, margin = rules.deepest, 40.0
    bar = (guess if guess > -math.inf else np.logaddexp.reduce(roots.log_weights)) + margin
    for _ in range(64):
        rules.bars[:CAP, size] = bar
        try:
            found = descend(space, ridge, rules, roots, 64, rng)
        except Overgrown:
            bar, margin = bar + margin, 2 * margin
            continue
        space.work += found.work
        if found.levels[BOUNDS, size] < 1e20:
            break
        bar += 60
    return bar + math.log(max(found.levels[BOUNDS, size], 1e-30))
