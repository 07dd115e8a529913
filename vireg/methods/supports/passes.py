"""One pass of the compiled beam, from given roots."""

from typing import NamedTuple

import numpy as np

from vireg.compiled import beam as compiled
from vireg.compiled.beam import DEFERRED, EDGES, ROWS, Rules, Stack, Supports, Tally
from vireg.compiled.lanes import WIDTH
from vireg.methods.supports.space import Space, new_stream, rounded, stacked
from vireg.model.arrays import Array

ROW_NS, EDGE_NS, MEMBER_NS, CALL_NS = 0.14, 100, 14, 1e5  # an entry of a row; an edge; each of its members; a call
MOST_KEPT = 2**17  # supports that a call may defer


class Overgrown(Exception):
    """A pass met far more mass than its bars allow for."""


class Weighted(NamedTuple):
    members: Array
    log_weights: Array
    log_families: Array

    @classmethod
    def joined(cls, parts: "list[Weighted]") -> "Weighted":
        members, log_weights, log_families = zip(*parts, strict=True)
        return cls(stacked(members), np.concatenate(log_weights), np.concatenate(log_families))

    @property
    def sizes(self) -> Array:
        return (self.members >= 0).sum(1)

    def at(self, places: Array | slice) -> "Weighted":
        return Weighted._make(values[places] for values in self)

    def thinned(self, bar: Array | float, rng: np.random.Generator) -> "Weighted":
        """Those under the bar are kept by chance, at the bar's weight, and each begins a family."""
        kept = np.unique(rounded(np.exp(np.minimum(self.log_weights - bar, 0)), rng))
        return Weighted(self.members, np.maximum(self.log_weights, bar), bar + np.zeros(len(self.members))).at(kept)


class Pass(NamedTuple):
    """What flowed beyond the known supports. The fields are those of `Tally`."""

    levels: Array
    moments: Array
    log_growths: Array
    deferred: Weighted
    drawn: Weighted
    worst: Weighted
    work: float


def descend(space: Space, ridge: float, rules: Rules, roots: Weighted, most: int, rng: np.random.Generator) -> Pass:
    """Follow the roots down to `rules.deepest`, weighing at most `most` edges in a call.

    The kernel also defers supports for which it lacks a row or the room. They are the roots of the next call.
    """
    levels, moments, growths = np.zeros((2, rules.bars.shape[1])), np.zeros((3, space.p)), []
    nothing, kept = roots.at(slice(0)), min(most, MOST_KEPT)
    deferred, drawn, worst, work = [nothing], [nothing], [nothing], 0.0
    while len(roots.members):
        order, largest = np.lexsort(roots.members.T[::-1]), int(roots.sizes.max())  # so that they share factors
        roots, waiting, room = roots.at(order), [nothing], (largest + 8) // WIDTH * WIDTH + WIDTH
        local, log_growths = rules._replace(deepest=min(rules.deepest, room - 2)), np.zeros(len(order))
        for part in space.pieces(roots.members):
            some, outputs = roots.at(part), (_supports(kept, room), _supports(kept, room), _supports(1, room))
            outputs[2].log_weights[0] = 0.0
            tally = Tally(levels, moments, log_growths[part], *outputs, np.zeros(5, int))
            given, stack = Supports(some.members, some.sizes, *some[1:]), _stack(room, space.width)
            finished = compiled.descend(space.columns, ridge, local, given, stack, tally, new_stream(rng), most)
            if finished < len(given.sizes) or tally.counts[DEFERRED] > kept:
                raise Overgrown
            for parts, out, count in zip((waiting, drawn, worst), outputs, tally.counts[DEFERRED:], strict=True):
                parts.append(_written(out, count))
            work += CALL_NS + ROW_NS * space.width * tally.counts[ROWS]
            work += (EDGE_NS + MEMBER_NS * largest) * tally.counts[EDGES]
        growths.append(log_growths[np.argsort(order)])
        roots = Weighted.joined(waiting)
        deepest = roots.sizes >= rules.deepest
        deferred.append(roots.at(deepest))
        roots = roots.at(~deepest)
    first = growths[0] if growths else np.empty(0)
    return Pass(levels, moments, first, Weighted.joined(deferred), Weighted.joined(drawn), Weighted.joined(worst), work)


def _supports(count: int, room: int) -> Supports:
    return Supports(np.empty((count, room), int), np.empty(count, int), np.empty(count), np.empty(count))


def _written(out: Supports, count: int) -> Weighted:
    sizes = out.sizes[:count]
    along = np.arange(sizes.max(initial=1))
    members = np.where(along < sizes[:, None], out.members[:count, : len(along)], -1)
    return Weighted(members, out.log_weights[:count].copy(), out.log_families[:count].copy())


def _stack(room: int, width: int) -> Stack:
    factor, s, r = np.zeros((3, room, width))
    small, chances = np.zeros((3, room, room)), np.zeros((room, width), np.float32)
    (members, cursors), (weights, families) = np.zeros((2, room), int), np.zeros((2, room))
    return Stack(
        members, factor, s, r, small, np.zeros(width), chances, cursors, weights, families, np.zeros((3, room))
    )
