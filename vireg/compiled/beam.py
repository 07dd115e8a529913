"""One pass of the beam: a depth-first walk through a random tree of supports, each a column larger than its parent.

A support's mass flows to it from all its parents, in proportion to their weights. An edge is followed with a chance
in proportion to its flow, and its flow is divided by that chance, so the sums are unbiased. The chances of each size
are met systematically (Fearnhead & Clifford, 2003), in two stages: a bound picks edges to weigh exactly and count, and
the exact flow picks those to go on from. A support shares its parent's Cholesky factor, and adds one row to it.

No one choice may come to carry much of a pass. So a flow is cut off at a cap, and so is a support's family: the weight
that a lucky choice among its ancestors would have grown to by now, if all their descendants had grown as they did.
"""

import math
from typing import NamedTuple

import numpy as np

from vireg.compiled import kernel, routine
from vireg.compiled.lanes import WIDTH, double, like, load, single, store, total
from vireg.compiled.special import exp
from vireg.compiled.supports import NEVER, Array, Columns, log_shrinkage, uniform

WEIGH, FOLLOW, CAP = np.arange(3)  # rows of `Rules.bars`. As NumPy integers, they do not each compile a routine anew
DRAW = CAP  # the third row of `Stack.offsets`
FLOWS, BOUNDS = range(2)  # rows of `Tally.levels`
ROWS, EDGES, DEFERRED, DRAWN, WORST = np.arange(5)  # the places in `Tally.counts`
BOUNDING_ROWS = 16  # the work of bounding a support's edges, in passes over a row
HIGHEST = 300.0  # nats over its unit, at which a pilot's flow is held, so that sums stay finite
RISE = 2.0  # in a support's growth, no edge counts for more than its weakest member's gain and this many nats
MEAN, VARIANCE, INVERSE = range(3)  # the planes of `Stack.small`


class Supports(NamedTuple):
    members: Array
    sizes: Array
    log_weights: Array
    log_families: Array


class Rules(NamedTuple):
    bars: Array  # by size: the log flows at which an edge is sure to be weighed, is sure to be followed, and is cut off
    slacks: Array  # by size: the log of the factor by which bounds overstate growth, on average
    keys: Array  # a support's key is the sum of its members'
    known: Array  # a hash table of the keys of supports that are counted exactly, and so take no flow
    reference: float  # the log of the unit of `Tally.moments`
    draw: float  # the log flow at which an edge is sure to be drawn
    deepest: int  # supports of this size are deferred, not followed


class Stack(NamedTuple):
    """One thread's workspace. Row k describes the first k members, or the member that comes next."""

    members: Array
    factor: Array  # L⁻¹ P_S·, where L Lᵀ = P_SS
    s: Array
    r: Array
    small: Array  # the coefficients' means and variances, and L⁻¹
    log_odds: Array  # NEVER at the members
    chances: Array  # of the edges out of each depth
    cursors: Array  # the next column to look at, from each depth
    log_weights: Array
    log_families: Array  # of the children
    offsets: Array  # of the systematic samples: weighing and following by size, and drawing


class Tally(NamedTuple):
    levels: Array  # by size, in units of the bar to weigh: the flows counted, and the bounds of all edges
    moments: Array  # by column: the sums of the flows times 1, β and β²
    log_growths: Array  # of the roots
    deferred: Supports
    drawn: Supports
    worst: Supports  # the one whose flow most exceeded the cap, with the log of that ratio
    counts: Array


@routine
def _extend(stack: Stack, depth: int, j: int) -> None:
    """The means, variances and L⁻¹ of the first `depth` members with column j."""
    small, room = stack.small, stack.small.shape[2]
    plane, root = small.shape[1] * room, math.sqrt(stack.s[depth, j])
    z = stack.r[depth, j] / root
    for first in range(0, depth + 1, WIDTH):
        row = like(load(small, 0), 0.0)
        for m in range(first, depth):
            row -= stack.factor[m, j] * load(small, INVERSE * plane + m * room + first)
        row, here = row * (1 / root), depth * room + first
        store(small, INVERSE * plane + here, row)
        store(small, MEAN * plane + here + room, load(small, MEAN * plane + here) + row * z)
        store(small, VARIANCE * plane + here + room, load(small, VARIANCE * plane + here) + row * row)
    small[INVERSE, depth, depth], small[MEAN, depth + 1, depth] = 1 / root, z / root
    small[VARIANCE, depth + 1, depth], stack.members[depth] = 1 / stack.s[depth, j], j


@routine
def _push(columns: Columns, ridge: float, stack: Stack, depth: int, j: int) -> None:
    _extend(stack, depth, j)
    factor, width, row = stack.factor, len(stack.log_odds), columns.slots[j]
    inverse = stack.small[INVERSE, depth, depth]
    for column in range(len(columns.slots)):
        factor[depth, column] = columns.rows[row, column]
    factor[depth, j], z = columns.diagonal[j] + ridge, stack.r[depth, j] * inverse
    for first in range(0, width, WIDTH):
        here = depth * width + first
        v = load(factor, here)
        for m in range(depth):
            v -= factor[m, j] * load(factor, m * width + first)
        v *= inverse
        store(factor, here, v)
        store(stack.s, here + width, max(load(stack.s, here) - v * v, ridge))
        store(stack.r, here + width, load(stack.r, here) - v * z)


@routine
def _gain(columns: Columns, stack: Stack, size: int, m: int) -> float:
    """The log gain of a member, less ½ log(ridge · its variance)."""
    mean = stack.small[MEAN, size, m]
    return columns.log_odds[stack.members[m]] + 0.5 * mean * mean / stack.small[VARIANCE, size, m]


@routine
def _log_parents(columns: Columns, ridge: float, stack: Stack, size: int) -> float:
    """log Σ w(parent)/w."""
    least, whole = -NEVER, 0.0
    for m in range(size):
        least = min(least, _gain(columns, stack, size, m))
    for m in range(size):
        excess = _gain(columns, stack, size, m) - least
        if excess < 50:
            whole += math.exp(-excess) / math.sqrt(ridge * stack.small[VARIANCE, size, m])
    return math.log(whole) - least


@routine
def _bound_edges(columns: Columns, ridge: float, stack: Stack, size: int, lift: float) -> tuple[float, float]:
    """Bound each edge's flow by counting two of the child's parents: this support, and that without its weakest.

    Returns the sum of the bounds, and the log of the factor by which the children outweigh this support.
    """
    width, weakest, least = len(stack.log_odds), size, -NEVER
    for m in range(size):
        gain = _gain(columns, stack, size, m)
        if gain < least:
            weakest, least = m, gain
        stack.log_odds[stack.members[m]] = NEVER
    inverse, mean = 0.0, 0.0
    if size:
        inverse, mean = 1 / stack.small[VARIANCE, size, weakest], stack.small[MEAN, size, weakest]
        least += 0.5 * math.log(ridge / inverse)
    whole, highest = like(load(stack.log_odds, 0), 0.0), math.exp(min(least + RISE + lift, 60.0))
    growth = whole
    for first in range(0, width, WIDTH):
        s, r, odds = (
            load(stack.s, size * width + first),
            load(stack.r, size * width + first),
            load(stack.log_odds, first),
        )
        slope = like(s, 0.0)
        for m in range(weakest, size):
            slope += stack.small[INVERSE, m, weakest] * load(stack.factor, m * width + first)
        gain = odds + log_shrinkage(s, ridge) + r * r / s * 0.5
        s, r = s + slope * slope * inverse, r + slope * (mean * inverse)
        rival = odds + log_shrinkage(s, ridge) + r * r / s * 0.5
        bound = exp(single(min(max(gain - max(rival - least, 0.0) + lift, -100.0), 60.0)))
        whole, growth = whole + double(bound), growth + min(double(bound), highest)
        store(stack.chances, size * width + first, min(bound, 1.0))
    for m in range(size):
        stack.log_odds[stack.members[m]] = columns.log_odds[stack.members[m]]
    return total(whole), math.log(total(growth) + 1e-300) - lift


@routine
def _next_edge(stack: Stack, size: int, p: int) -> int:
    """The next column that the systematic sample picks; −1 when there is no more."""
    width, j, left = len(stack.log_odds), stack.cursors[size], stack.offsets[WEIGH, size]
    while j < p:
        if j % WIDTH == 0:
            block = total(double(load(stack.chances, size * width + j)))
            if block < left:
                left, j = left - block, j + WIDTH
                continue
        left, j = left - stack.chances[size, j], j + 1
        if left < 0:
            stack.cursors[size], stack.offsets[WEIGH, size] = j, left + 1
            return j - 1
    stack.offsets[WEIGH, size] = left
    return -1


@routine
def _is_picked(offsets: Array, row: int, place: int, log_chance: float) -> bool:
    if log_chance >= 0:
        return True
    offsets[row, place] -= math.exp(log_chance)
    picked = offsets[row, place] < 0
    offsets[row, place] += picked
    return picked


@routine
def _is_known(rules: Rules, stack: Stack, size: int, j: int) -> bool:
    key, mask = rules.keys[j], len(rules.known) - 1
    for m in range(size):
        key += rules.keys[stack.members[m]]
    place = key & mask
    while rules.known[place] and rules.known[place] != key:
        place = (place + 1) & mask
    return rules.known[place] == key


@routine
def _write(out: Supports, counts: Array, which: int, stack: Stack, size: int, log_weight: float, family: float) -> None:
    """The count goes on past the room, so that the caller can tell."""
    row = counts[which]
    counts[which] += 1
    if row < len(out.sizes):
        out.sizes[row], out.log_weights[row], out.log_families[row] = size, log_weight, family
        for m in range(size):
            out.members[row, m] = stack.members[m]


@routine
def _count(rules: Rules, stack: Stack, tally: Tally, size: int, log_flow: float) -> None:
    tally.levels[FLOWS, size] += math.exp(min(log_flow - rules.bars[WEIGH, size], HIGHEST))
    flow = math.exp(min(log_flow - rules.reference, HIGHEST))
    for m in range(size):
        j, mean = stack.members[m], stack.small[MEAN, size, m]
        tally.moments[0, j] += flow
        tally.moments[1, j] += flow * mean
        tally.moments[2, j] += flow * (mean * mean + stack.small[VARIANCE, size, m])
    if _is_picked(stack.offsets, DRAW, WEIGH, log_flow - rules.draw):
        _write(tally.drawn, tally.counts, DRAWN, stack, size, max(log_flow, rules.draw), log_flow)


@kernel
def descend(
    columns: Columns, ridge: float, rules: Rules, roots: Supports, stack: Stack, tally: Tally, stream: Array, most: int
) -> int:
    """Count all that flows from the roots. Returns how many it finished before it had weighed `most` edges."""
    for row in range(3):
        for size in range(stack.offsets.shape[1]):
            stack.offsets[row, size] = uniform(stream)
    for j in range(len(stack.log_odds)):
        stack.s[0, j], stack.r[0, j] = columns.diagonal[j] + ridge, columns.field[j]
        stack.log_odds[j] = columns.log_odds[j]
    base = 0
    for root in range(len(roots.sizes)):
        size = 0
        while size < min(base, roots.sizes[root]) and stack.members[size] == roots.members[root, size]:
            size += 1
        base, fresh = roots.sizes[root], True
        while size < base:
            _push(columns, ridge, stack, size, roots.members[root, size])
            size += 1
            tally.counts[ROWS] += size
        stack.log_weights[size], family = roots.log_weights[root], roots.log_families[root]
        while size >= base:
            child = size + 1
            if fresh:
                lift = stack.log_weights[size] - rules.bars[WEIGH, child]
                bounds, log_growth = _bound_edges(columns, ridge, stack, size, lift)
                tally.levels[BOUNDS, child] += bounds
                tally.counts[ROWS] += BOUNDING_ROWS
                log_growth -= rules.slacks[size]
                stack.log_families[size], stack.cursors[size], fresh = family + log_growth, 0, False
                if size == base:
                    tally.log_growths[root] = log_growth
            j = _next_edge(stack, size, len(columns.slots))
            if j < 0:
                size -= 1
                continue
            if _is_known(rules, stack, size, j):
                continue
            tally.counts[EDGES] += 1
            if tally.counts[EDGES] > most:
                return root
            _extend(stack, size, j)
            log_flow = stack.log_weights[size] - _log_parents(columns, ridge, stack, child)
            cap, family = rules.bars[CAP, child], stack.log_families[size]
            if log_flow - cap > tally.worst.log_weights[0]:
                tally.counts[WORST] = 0
                _write(tally.worst, tally.counts, WORST, stack, child, log_flow - cap, family)
            log_flow = min(log_flow - max(family - cap, 0.0), cap) - math.log(stack.chances[size, j])
            _count(rules, stack, tally, child, log_flow)
            if _is_picked(stack.offsets, FOLLOW, child, log_flow - rules.bars[FOLLOW, child]):
                log_flow = max(log_flow, rules.bars[FOLLOW, child])
                family = max(min(family, cap), log_flow)
                if child >= rules.deepest or columns.slots[j] < 0:
                    _write(tally.deferred, tally.counts, DEFERRED, stack, child, log_flow, family)
                else:
                    _push(columns, ridge, stack, size, j)
                    stack.log_weights[child], size, fresh = log_flow, child, True
                    tally.counts[ROWS] += size
    return len(roots.sizes)
